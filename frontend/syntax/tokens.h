// A source as the scanner sees it, with the comments and line breaks that the parser never gets.
#pragma once

#include "frontend/syntax/syntax.h"

typedef enum {
    LEXEME_OPERAND, // a name, a number, a string, true or false
    LEXEME_OTHER,   // a keyword, an operator or punctuation
    LEXEME_COMMENT, // without white space at its end
} LexemeKind;

typedef struct {
    LexemeKind kind;
    const char *text;
    int breaks;            // of lines, since the one before
    bool starts_statement; // never a comment
} Lexeme;

typedef LIST(Lexeme) LexemeList;

// Of a source that parses.
LexemeList scan_source(Arena *arena, const Source *source);
