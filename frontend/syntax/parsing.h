// What the scanner and the parser share.
#pragma once

#include "frontend/syntax/syntax.h"

typedef struct {
    Arena *arena;
    const Source *source;
    Diagnostics *diagnostics;
    StatementList statements;

    uint32_t offset;     // of the next byte to scan
    LIST(Span) brackets; // the ( and [ that are open in this statement
    Span unclosed;       // the last that the statement before left open
    int token_count;     // in this statement
    Span token, previous_token;
    bool continues;  // a statement cannot end with the latest token
    bool recovering; // this statement has had an error
} Parser;

// ---- For the scanner ----

const char *span_text(Arena *arena, Span span);
// Notes that a token of the statement has been read.
void parser_accept(Parser *parser, Span span, bool continues);
// Whether the line breaks just scanned end the statement; if so, starts the next.
bool parser_ends_statement(Parser *parser);
// Whether the word just scanned opens a statement, and a name, a string or a list follows it.
bool parser_at_keyword(const Parser *parser);
void parser_reject_character(Parser *parser, Span span);
// Scans and parses the whole source.
void parser_run(Parser *parser);

// ---- For the grammar ----

Expression *syntax_leaf(Parser *parser, ExpressionKind kind, Name name, double number);
Expression *syntax_branch(Parser *parser, ExpressionKind kind, Span span, Name name,
                          ItemList items);
// `left` is NULL for a unary operator.
Expression *syntax_operator(Parser *parser, Span span, Name symbol, const Expression *left,
                            const Expression *right);
Expression *syntax_pipe(Parser *parser, Span span, Expression *left, const Expression *stage);
Statement *syntax_statement(Parser *parser, Statement statement);
ItemList syntax_append(Parser *parser, ItemList items, Name name, const Expression *value);

// `found` and `expected` describe tokens: "a name", "')'".
void syntax_error(Parser *parser, Span span, const char *found, StringList expected);
