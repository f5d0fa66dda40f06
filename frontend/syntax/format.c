// Only white space within and between lines changes. The result is scanned again to make sure.
#include "frontend/syntax/format.h"

#include "frontend/syntax/tokens.h"

#include <string.h>

enum { INDENT = 4, NO_COLUMN = -1 };

typedef struct {
    const Lexeme *code; // `count` of them
    size_t count;
    const char *comment; // at its end, or NULL
    bool after_blank;
    int padding[3]; // more spaces after its first lexemes, which line it up with its neighbours

    int indent;
    Writer text; // without the indent and the comment
} Line;

typedef LIST(Line) LineList;

static bool is(const Lexeme *lexeme, const char *text)
{
    return lexeme->kind == LEXEME_OTHER && strcmp(lexeme->text, text) == 0;
}

static bool opens_bracket(const Lexeme *lexeme)
{
    return is(lexeme, "(") || is(lexeme, "[");
}

static bool closes_bracket(const Lexeme *lexeme)
{
    return is(lexeme, ")") || is(lexeme, "]");
}

static int width_of(const char *text)
{
    int width = 0;
    for (; *text; text++)
        width += ((unsigned char)*text & 0xc0) != 0x80;
    return width;
}

static LineList split_into_lines(Arena *arena, LexemeList lexemes)
{
    LineList lines = {0};
    FOR_EACH (lexeme, lexemes) {
        if (!lines.count || lexeme.breaks)
            LIST_PUSH(arena, lines,
                      (Line){&lexemes.items[lexeme_index], .text.arena = arena,
                             .after_blank = lines.count && lexeme.breaks > 1});
        if (lexeme.kind == LEXEME_COMMENT)
            LIST_LAST(lines).comment = lexeme.text;
        else
            LIST_LAST(lines).count++;
    }
    return lines;
}

// ---- Columns ----

// Neighbours of one form are lined up.
typedef enum { FORM_OTHER, FORM_VALUE, FORM_CONST, FORM_DATA } Form;

static Form form_of(const Line *line)
{
    const Lexeme *code = line->code;
    if (line->count < 3 || !code->starts_statement)
        return FORM_OTHER;
    if (is(&code[1], "="))
        return FORM_VALUE;
    if (line->count > 3 && is(code, "const"))
        return FORM_CONST;
    return line->count > 3 && (is(code, "input") || is(code, "target")) ? FORM_DATA : FORM_OTHER;
}

// Pads after lexeme `padded`, as far as lexeme `measured` falls short of the widest.
static void line_up(Line *lines, size_t count, int measured, int padded)
{
    int widest = 0;
    for (size_t i = 0; i < count; i++)
        if (width_of(lines[i].code[measured].text) > widest)
            widest = width_of(lines[i].code[measured].text);
    for (size_t i = 0; i < count; i++)
        lines[i].padding[padded] = widest - width_of(lines[i].code[measured].text);
}

static void line_up_statements(LineList lines)
{
    for (size_t first = 0, end; first < lines.count; first = end) {
        Line *run = &lines.items[first];
        Form form = form_of(run);
        for (end = first + 1; end < lines.count && !lines.items[end].after_blank &&
                              form_of(&lines.items[end]) == form;)
            end++;
        if (form == FORM_VALUE || form == FORM_DATA)
            line_up(run, end - first, 0, 0);
        if (form == FORM_CONST || form == FORM_DATA)
            line_up(run, end - first, 1, form == FORM_DATA ? 2 : 1);
    }
}

// ---- Spaces and indents ----

// A statement, or a bracket within one.
typedef struct {
    int inside;  // the indent of the lines that it holds
    int closing; // and of one that starts by closing it
    int arrow;   // the column of its first ->, under which further ones go
} Nest;

typedef struct {
    Arena *arena;
    int depth; // of braces
    LIST(Nest) nests;
    const Lexeme *previous;
    bool after_sign; // `previous` is the minus of a negation
} Layout;

static bool ends_operand(const Lexeme *lexeme)
{
    return lexeme && (lexeme->kind == LEXEME_OPERAND || closes_bracket(lexeme));
}

static bool has_space_before(const Layout *layout, const Lexeme *lexeme)
{
    return !layout->after_sign && !opens_bracket(layout->previous) && !closes_bracket(lexeme) &&
           !is(lexeme, ",") && !is(lexeme, ":") &&
           !(opens_bracket(lexeme) && ends_operand(layout->previous));
}

static int indent_for(const Layout *layout, const Lexeme *first)
{
    if (is(first, "}"))
        return INDENT * (layout->depth - 1);
    if (first->starts_statement || is(first, "{"))
        return INDENT * layout->depth;
    const Nest *nest = &LIST_LAST(layout->nests);
    return closes_bracket(first)                         ? nest->closing
           : is(first, "->") && nest->arrow != NO_COLUMN ? nest->arrow
                                                         : nest->inside;
}

// The lexeme stands at that column of the line.
static void follow_nesting(Layout *layout, const Line *line, const Lexeme *lexeme, int column)
{
    layout->depth += is(lexeme, "{") - is(lexeme, "}");
    if (lexeme->starts_statement)
        LIST_LAST(layout->nests) = (Nest){INDENT * (layout->depth + 1), 0, NO_COLUMN};
    bool ends_line = lexeme == &line->code[line->count - 1];
    if (opens_bracket(lexeme))
        LIST_PUSH(layout->arena, layout->nests,
                  (Nest){ends_line ? line->indent + INDENT : column + 1, line->indent, NO_COLUMN});
    layout->nests.count -= closes_bracket(lexeme);
    Nest *nest = &LIST_LAST(layout->nests);
    if (is(lexeme, "->") && nest->arrow == NO_COLUMN)
        nest->arrow = column;
    if (is(lexeme, ","))
        nest->arrow = NO_COLUMN;
    layout->after_sign = is(lexeme, "-") && !ends_operand(layout->previous);
    layout->previous = lexeme;
}

static void lay_out(Layout *layout, Line *line)
{
    int column = line->indent = indent_for(layout, line->code);
    for (size_t i = 0; i < line->count; i++) {
        const Lexeme *lexeme = &line->code[i];
        int spaces = !i ? 0
                        : has_space_before(layout, lexeme) +
                              (i <= COUNT_OF(line->padding) ? line->padding[i - 1] : 0);
        writer_print(&line->text, "%*s%s", spaces, "", lexeme->text);
        follow_nesting(layout, line, lexeme, column + spaces);
        column += spaces + width_of(lexeme->text);
    }
}

// A comment of its own goes with the code below it, and stays inside what that closes.
static void indent_comments(LineList lines)
{
    int indent = 0;
    for (size_t i = lines.count; i-- > 0;) {
        Line *line = &lines.items[i];
        if (line->count)
            indent = line->indent + INDENT * (is(line->code, "}") || closes_bracket(line->code));
        else
            line->indent = indent;
    }
}

// ---- The text ----

static int end_column(const Line *line)
{
    return line->indent + width_of(writer_text(&line->text));
}

static bool has_remark(const Line *line)
{
    return line->count && line->comment;
}

// The comments at the ends of neighbouring lines, from `first` on, start in one column.
static int remark_column(LineList lines, size_t first)
{
    int column = 0;
    for (size_t i = first; i < lines.count && has_remark(&lines.items[i]) &&
                           (i == first || !lines.items[i].after_blank);
         i++)
        if (end_column(&lines.items[i]) > column)
            column = end_column(&lines.items[i]);
    return column + 1;
}

static const char *join_lines(Arena *arena, LineList lines, const char *line_end)
{
    Writer writer = {.arena = arena};
    int column = 0;
    FOR_EACH (line, lines) {
        const Line *above = line_index ? &lines.items[line_index - 1] : NULL;
        bool is_at_brace = (above && above->count && is(&above->code[above->count - 1], "{")) ||
                           is(line.code, "}");
        if (!above || !has_remark(above) || line.after_blank)
            column = remark_column(lines, line_index);
        writer_print(&writer, "%s%*s%s%*s%s%s", line.after_blank && !is_at_brace ? line_end : "",
                     line.indent, "", writer_text(&line.text),
                     has_remark(&line) ? column - end_column(&line) : 0, "",
                     line.comment ? line.comment : "", line_end);
    }
    return writer_text(&writer);
}

static bool are_the_same(LexemeList before, LexemeList after)
{
    for (size_t i = 0; before.count == after.count && i < before.count; i++) {
        const Lexeme *old = &before.items[i], *new = &after.items[i];
        if (old->kind != new->kind || old->starts_statement != new->starts_statement ||
            strcmp(old->text, new->text) != 0)
            return false;
    }
    return before.count == after.count;
}

const char *format_source(Arena *arena, const Source *source, Diagnostics *diagnostics)
{
    StatementList statements;
    if (!parse_source(arena, source, diagnostics, &statements))
        return NULL;
    LexemeList lexemes = scan_source(arena, source);
    LineList lines = split_into_lines(arena, lexemes);
    line_up_statements(lines);
    Layout layout = {.arena = arena};
    LIST_PUSH(arena, layout.nests, (Nest){0});
    for (size_t i = 0; i < lines.count; i++)
        if (lines.items[i].count)
            lay_out(&layout, &lines.items[i]);
    indent_comments(lines);
    const char *first_end = source->text + strcspn(source->text, "\r\n");
    const char *text = join_lines(arena, lines, strncmp(first_end, "\r\n", 2) == 0 ? "\r\n" : "\n");
    if (!are_the_same(lexemes, scan_source(arena, &(Source){source->path, text, strlen(text)})))
        internal_error("formatting would change what %s means", source->path);
    return text;
}
