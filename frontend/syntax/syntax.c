// The parser's hand-written half: where statements end, tree nodes, and the wording of errors.
#include "frontend/syntax/parsing.h"

#include "parser.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

static const char *const statement_words[] = {"model", "const", "input",  "target", "output",
                                              "param", "def",   "return", "train",  "ensemble"};

const char *span_text(Arena *arena, Span span)
{
    return arena_substring(arena, span.source->text + span.begin, span.end - span.begin);
}

// ---- Where statements end ----

static bool starts_with_word(const char *text, const char *word)
{
    size_t length = strlen(word);
    return strncmp(text, word, length) == 0 && !isalnum((unsigned char)text[length]) &&
           text[length] != '_';
}

static bool starts_with_statement_word(const char *text)
{
    for (size_t i = 0; i < COUNT_OF(statement_words); i++)
        if (starts_with_word(text, statement_words[i]))
            return true;
    return false;
}

void parser_accept(Parser *parser, int kind, Span span, bool continues)
{
    parser->token_kind = kind;
    parser->divides |= kind == TOKEN_PRODUCT && span.end - span.begin == 2;
    parser->previous_token = parser->token;
    parser->token = span;
    parser->token_count++;
    parser->continues = continues;
}

// The first character that is not blank; a line break if the line has no more code.
static char next_character(const char *text)
{
    char next = text[strspn(text, " \t\f")];
    return strchr("\r#", next) ? '\n' : next;
}

bool parser_opens_statement(const Parser *parser, const char *after_name)
{
    return parser->token_count == 0 &&
           !strchr(after_name, next_character(parser->source->text + parser->offset));
}

bool parser_follows_operand(const Parser *parser)
{
    static const int endings[] = {TOKEN_NAME,  TOKEN_NUMBER, TOKEN_STRING, TOKEN_TRUE,
                                  TOKEN_FALSE, ')',          ']'};
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (parser->token_count > 0 && parser->token_kind == endings[i])
            return true;
    return false;
}

bool parser_at_prefix(const Parser *parser, bool *is_name)
{
    *is_name |= parser->token_count == 0 || parser->token_kind == TOKEN_DEF ||
                parser->token_kind == TOKEN_MODEL ||
                strchr("=:,)", next_character(parser->source->text + parser->offset));
    return !*is_name;
}

// `else = 3` names a value.
static bool starts_with_branch(const char *text)
{
    return (starts_with_word(text, "then") || starts_with_word(text, "else")) &&
           !strchr("=',", next_character(text + strlen("then")));
}

static bool statement_goes_on(const Parser *parser, const char *next)
{
    // Neither can be part of an expression, so a missing bracket spoils only its own statement.
    if (starts_with_statement_word(next) || *next == '}')
        return false;
    if (parser->continues || strncmp(next, "->", 2) == 0 || starts_with_word(next, "with") ||
        starts_with_branch(next) || *next == '{')
        return true;
    return parser->brackets.count > 0 && (!parser->recovering || *next == ')' || *next == ']');
}

bool parser_ends_statement(Parser *parser)
{
    if (statement_goes_on(parser, parser->source->text + parser->offset))
        return false;
    parser->unclosed = parser->brackets.count > 0 ? LIST_LAST(parser->brackets) : (Span){0};
    parser->brackets.count = 0;
    parser->token_count = 0;
    parser->continues = parser->recovering = parser->divides = false;
    return true;
}

// ---- The tree ----

Expression *syntax_leaf(Parser *parser, ExpressionKind kind, Name name, double number)
{
    if (isinf(number))
        report_error(parser->diagnostics, name.span, "this number is too large");
    if (kind == EXPRESSION_STRING)
        name.text = arena_substring(parser->arena, name.text + 1, strlen(name.text) - 2);
    Expression *leaf = NEW(parser->arena, Expression);
    *leaf = (Expression){.kind = kind, .span = name.span, .number = number, .name = name};
    return leaf;
}

static void grow_over(Parser *parser, Expression *parent, const Expression *child)
{
    if (child->height < parent->height)
        return;
    parent->height = child->height + 1;
    if (parent->height == MAX_NESTING + 1)
        report_error(parser->diagnostics, parent->span,
                     "this is nested too deeply: the limit is %d levels", MAX_NESTING);
}

Expression *syntax_branch(Parser *parser, ExpressionKind kind, Span span, Name name, ItemList items)
{
    Expression *branch = NEW(parser->arena, Expression);
    *branch = (Expression){.kind = kind, .span = span, .name = name, .items = items};
    FOR_EACH (item, items)
        grow_over(parser, branch, item.value);
    return branch;
}

ItemList syntax_append(Parser *parser, ItemList items, Name name, const Expression *value)
{
    LIST_PUSH(parser->arena, items, (Item){.name = name, .value = value});
    return items;
}

Expression *syntax_operator(Parser *parser, Span span, Name symbol, const Expression *left,
                            const Expression *right)
{
    ItemList operands = {0};
    if (left)
        operands = syntax_append(parser, operands, (Name){0}, left);
    else if (*symbol.text == '-')
        symbol.text = "unary -";
    operands = syntax_append(parser, operands, (Name){0}, right);
    return syntax_branch(parser, EXPRESSION_OPERATOR, span, symbol, operands);
}

Expression *syntax_pipe(Parser *parser, Span span, Expression *left, const Expression *partial)
{
    Expression *pipe = left;
    if (left->kind != EXPRESSION_PIPE || left->parenthesized)
        pipe = syntax_branch(parser, EXPRESSION_PIPE, span, (Name){0},
                             syntax_append(parser, (ItemList){0}, (Name){0}, left));
    pipe->items = syntax_append(parser, pipe->items, (Name){0}, partial);
    pipe->span = span;
    grow_over(parser, pipe, partial);
    return pipe;
}

Expression *syntax_over(Parser *parser, ExpressionKind kind, Span span, Name name,
                        const Expression *first, ItemList rest)
{
    ItemList items = syntax_append(parser, (ItemList){0}, (Name){0}, first);
    FOR_EACH (item, rest)
        LIST_PUSH(parser->arena, items, item);
    return syntax_branch(parser, kind, span, name, items);
}

Statement *syntax_statement(Parser *parser, Statement statement)
{
    return arena_copy(parser->arena, &statement, sizeof statement);
}

// ---- Errors ----

void parser_reject_character(Parser *parser, Span span)
{
    parser_accept(parser, TOKEN_NN_error, span, false);
    if (parser->recovering)
        return;
    parser->recovering = true;

    Diagnostics *diagnostics = parser->diagnostics;
    unsigned char first = (unsigned char)parser->source->text[span.begin];
    if (first == '"')
        report_error(diagnostics, span, "this string has no closing quote");
    else if (isprint(first) || span.end - span.begin > 1)
        report_error(diagnostics, span, "unexpected character '%s'",
                     span_text(parser->arena, span));
    else
        report_error(diagnostics, span, "unexpected byte 0x%02x; a model is UTF-8 text", first);

    if (first == '^')
        report_help(diagnostics, "a power is written 'x ** 2'");
    else if (first == '\'')
        report_help(diagnostics, "strings take double quotes");
    else if (first == ';')
        report_help(diagnostics, "a line break ends a statement");
}

static const char *join_alternatives(Arena *arena, StringList words)
{
    Writer writer = {.arena = arena};
    FOR_EACH (word, words) {
        const char *separator = word_index + 1 == words.count ? " or " : ", ";
        writer_print(&writer, "%s%s", word_index ? separator : "", word);
    }
    return writer_text(&writer);
}

static void suggest_keyword(Parser *parser, const char *word)
{
    StringList keywords = {0};
    for (size_t i = 0; i < COUNT_OF(statement_words); i++)
        LIST_PUSH(parser->arena, keywords, statement_words[i]);
    LIST_PUSH(parser->arena, keywords, "state");
    LIST_PUSH(parser->arena, keywords, "require");
    report_suggestion(parser->diagnostics, word, keywords);
}

static bool is_reserved(const char *word)
{
    return starts_with_statement_word(word) || strcmp(word, "with") == 0 ||
           strcmp(word, "true") == 0 || strcmp(word, "false") == 0;
}

// For an error at a token, as opposed to the end of a line or of the file.
static void advise(Parser *parser, const char *found, const char *text)
{
    Diagnostics *diagnostics = parser->diagnostics;
    Span previous = parser->previous_token;
    const char *before = parser->token_count > 1 ? span_text(parser->arena, previous) : "";
    bool opens_line = parser->token_count > 1 && memchr(parser->source->text + previous.end, '\n',
                                                        parser->token.begin - previous.end);
    if (opens_line && parser->brackets.count > 0)
        report_note(diagnostics, LIST_LAST(parser->brackets), "this bracket is still open");
    else if (is_reserved(text) || (is_reserved(before) && strcmp(text, "=") == 0))
        report_help(diagnostics, "'%s' is a reserved word", is_reserved(text) ? text : before);
    else if (parser->token_count == 2 && strcmp(found, "a name") == 0)
        suggest_keyword(parser, before);
    else if (parser->token_count == 1 && strcmp(text, "//") == 0)
        report_help(diagnostics, "a comment starts with '#'");
    else if (parser->token_count == 1 && strchr("+-*/", *text))
        report_help(diagnostics, "to continue a statement, end the line before with the operator");
    else if (strcmp(found, "a comparison") == 0 && parser->token_count > 3)
        report_help(diagnostics, "comparisons do not chain; write 'a < b and b < c'");
    else if (strcmp(text, "if") == 0)
        report_help(diagnostics, "within a formula, put 'if ... then ... else ...' in parentheses");
    else if (parser->divides && strcmp(found, "a name") == 0)
        report_help(diagnostics, "'//' divides; a comment starts with '#'");
}

void syntax_error(Parser *parser, Span span, const char *found, StringList expected)
{
    bool at_token = span.end > span.begin;
    const char *text = span_text(parser->arena, span);
    report_error(parser->diagnostics, span, "expected %s, but found %s",
                 join_alternatives(parser->arena, expected),
                 at_token ? arena_format(parser->arena, "'%.40s'", text) : found);
    if (at_token) {
        parser->recovering = true;
        advise(parser, found, text);
        return;
    }
    Span open = parser->brackets.count > 0 ? LIST_LAST(parser->brackets) : parser->unclosed;
    if (open.source)
        report_note(parser->diagnostics, open, "this bracket is still open");
}

bool parse_source(Arena *arena, const Source *source, Diagnostics *diagnostics,
                  StatementList *statements)
{
    if (source->length > MAX_SOURCE_BYTES) {
        report_error(diagnostics, (Span){0}, "%s is too large for a model: the limit is %d MiB",
                     source->path, MAX_SOURCE_BYTES >> 20);
        return false;
    }
    if (memchr(source->text, 0, source->length)) {
        report_error(diagnostics, (Span){0}, "%s holds NUL bytes, as UTF-16 does; save it as UTF-8",
                     source->path);
        return false;
    }
    int errors_before = diagnostics->error_count;
    Parser parser = {.arena = arena, .source = source, .diagnostics = diagnostics};
    parser_run(&parser);
    *statements = parser.statements;
    return diagnostics->error_count == errors_before;
}
