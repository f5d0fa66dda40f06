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
    int token_kind;
    bool continues;           // a statement cannot end with the latest token
    bool recovering;          // this statement has had an error
    bool divides;             // it has a `//`, which may have been meant as a comment
    bool names_if, names_not; // the file has given something that name
} Parser;

// ---- For the scanner ----

const char *span_text(Arena *arena, Span span);
// Notes that a token of the statement has been read.
void parser_accept(Parser *parser, int kind, Span span, bool continues);
// Whether the line breaks just scanned end the statement; if so, starts the next.
bool parser_ends_statement(Parser *parser);
// These say whether the word just scanned, which may also be a name, is a keyword here. The first
// is for a word that opens a statement, whose next character is then none of `after_name`.
bool parser_opens_statement(const Parser *parser, const char *after_name);
bool parser_follows_operand(const Parser *parser);
// For `if` and `not`, which are keywords until the file defines them, and sets `*is_name`.
bool parser_at_prefix(const Parser *parser, bool *is_name);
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
Expression *syntax_pipe(Parser *parser, Span span, Expression *left, const Expression *partial);
// An expression whose items have no names.
Expression *syntax_over(Parser *parser, ExpressionKind kind, Span span, Name name,
                        const Expression *first, ItemList rest);
Statement *syntax_statement(Parser *parser, Statement statement);
ItemList syntax_append(Parser *parser, ItemList items, Name name, const Expression *value);

// `found` and `expected` describe tokens: "a name", "')'".
void syntax_error(Parser *parser, Span span, const char *found, StringList expected);
