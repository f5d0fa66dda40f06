// The syntax tree, and the parser that builds it.
#pragma once

#include "support/diagnostics.h"

enum {
    MAX_SOURCE_BYTES = 16 << 20,
    MAX_NESTING = 1000, // of operators, calls and lists in one expression
};

typedef struct {
    const char *text; // NULL where a name is optional and left out
    Span span;
} Name;

typedef struct Expression Expression;

// An argument, an operand, an element of a list, a link of a pipe, or a parameter with its default.
typedef struct {
    Name name;
    const Expression *value;
    const Expression *type; // of a parameter: the list of the words after its colon, or NULL
} Item;

typedef LIST(Item) ItemList;

typedef enum {
    EXPRESSION_NUMBER,
    EXPRESSION_FLAG,
    EXPRESSION_STRING,
    EXPRESSION_NAME,
    EXPRESSION_LIST,
    EXPRESSION_CALL,
    EXPRESSION_OPERATOR,
    EXPRESSION_PIPE,        // a -> b -> c is one pipe of three items
    EXPRESSION_SUBSCRIPT,   // x[i, j]: the items are x, i and j
    EXPRESSION_RANGE,       // i: n has a name and one item
    EXPRESSION_CONDITIONAL, // the condition and the two branches
} ExpressionKind;

struct Expression {
    ExpressionKind kind;
    Span span;
    double number;
    Name name; // a name, a string's contents, the function called, or the operator
    ItemList items;
    bool parenthesized;
    int height;
};

typedef enum {
    STATEMENT_MODEL,
    STATEMENT_CONST,
    STATEMENT_INPUT,
    STATEMENT_TARGET,
    STATEMENT_VALUE,
    STATEMENT_OUTPUT,
    STATEMENT_PARAM,
    STATEMENT_STATISTIC,
    STATEMENT_STATE,
    STATEMENT_DEF,
    STATEMENT_RETURN,
    STATEMENT_TRAIN,
    STATEMENT_ENSEMBLE,
    STATEMENT_ENTRY,
    STATEMENT_IGNORE,
    STATEMENT_IMPORT,
    STATEMENT_SIZE,
    STATEMENT_REQUIRE,
    STATEMENT_METRIC,
} StatementKind;

typedef struct Statement Statement;
typedef LIST(const Statement *) StatementList;

struct Statement {
    StatementKind kind;
    Span span;
    Name name;
    const Expression *type;    // what follows the colon
    const Expression *value;   // what follows `=`, or the keyword of a statement that has none
    const Expression *indices; // the list in `y[i, j] = …`
    const Expression *message; // what follows the `else` of a `require`
    const Expression *advice;  // the string after that one, or NULL
    ItemList more_names;       // b and c in `a, b, c = …`
    ItemList optimizers;       // what follows `with`
    ItemList parameters;
    StatementList body; // `def f(x) = y` has the one statement `return y`
};

// Reports every syntax error, and returns whether there was none.
bool parse_source(Arena *arena, const Source *source, Diagnostics *diagnostics,
                  StatementList *statements);
