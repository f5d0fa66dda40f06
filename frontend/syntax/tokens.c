#include "frontend/syntax/tokens.h"

#include "parser.h"

#include <ctype.h>
#include <string.h>

// From scanner.l.
int nn_lex_init_extra(Parser *parser, void **scanner);
struct yy_buffer_state *nn__scan_bytes(const char *bytes, int length, void *scanner); // NOLINT
int nn_lex(NN_STYPE *value, Span *span, void *scanner);

// Adds the comments between two tokens, and returns the line breaks after the last of them.
static int scan_gap(Arena *arena, LexemeList *lexemes, const char *at, const char *end)
{
    int breaks = 0;
    for (; at < end; at++) {
        breaks += *at == '\n' || (*at == '\r' && at[1] != '\n');
        if (*at != '#')
            continue;
        size_t length = strcspn(at, "\r\n"), kept = length;
        while (isspace((unsigned char)at[kept - 1]))
            kept--;
        LIST_PUSH(arena, *lexemes,
                  (Lexeme){LEXEME_COMMENT, arena_substring(arena, at, kept), .breaks = breaks});
        at += length - 1;
        breaks = 0;
    }
    return breaks;
}

LexemeList scan_source(Arena *arena, const Source *source)
{
    Parser parser = {
        .arena = arena, .source = source, .diagnostics = &(Diagnostics){.arena = arena}};
    void *scanner = NULL;
    nn_lex_init_extra(&parser, &scanner);
    nn__scan_bytes(source->text, (int)source->length, scanner);
    LexemeList lexemes = {0};
    const char *gap = source->text;
    bool starts = true;
    NN_STYPE value;
    Span span;
    for (int kind; (kind = nn_lex(&value, &span, scanner)) != TOKEN_END;) {
        if (kind == TOKEN_NEWLINE) {
            starts = true;
            continue;
        }
        int breaks = scan_gap(arena, &lexemes, gap, source->text + span.begin);
        bool is_operand = kind == TOKEN_NAME || kind == TOKEN_NUMBER || kind == TOKEN_STRING ||
                          kind == TOKEN_TRUE || kind == TOKEN_FALSE;
        LIST_PUSH(arena, lexemes,
                  (Lexeme){is_operand ? LEXEME_OPERAND : LEXEME_OTHER, span_text(arena, span),
                           breaks, starts});
        gap = source->text + span.end;
        starts = kind == '{';
    }
    scan_gap(arena, &lexemes, gap, source->text + source->length);
    return lexemes;
}
