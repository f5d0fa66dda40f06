/* Tokens. A run of line breaks becomes one token, and only where it ends a statement. */

%option reentrant bison-bridge bison-locations prefix="nn_" extra-type="Parser *"
%option 8bit never-interactive nodefault noinput nounput noyywrap warn
%option noyyalloc noyyrealloc noyyfree

%top{
#include "parser.h"

#define YYSTYPE NN_STYPE
#define YYLTYPE Span
#define YY_FATAL_ERROR(message) ((void)yy_fatal_error, out_of_memory())
}

%{
#define YY_USER_ACTION                                                                      \
    *yylloc = (Span){yyextra->source, yyextra->offset, yyextra->offset + (uint32_t)yyleng}; \
    yyextra->offset = yylloc->end;

#define EMIT(token, continues)                                          \
    int kind = (token);                                                 \
    yylval->name = (Name){span_text(yyextra->arena, *yylloc), *yylloc}; \
    parser_accept(yyextra, kind, *yylloc, continues);                   \
    return kind

#define WORD(token) EMIT(token, false)
#define OPERATOR(token) EMIT(token, true)
#define KEYWORD_IF(condition, token, continues) \
    bool is_keyword = (condition);              \
    EMIT(is_keyword ? (token) : TOKEN_NAME, is_keyword && (continues))
#define OPENING(token, after_name) KEYWORD_IF(parser_opens_statement(yyextra, after_name), token, false)
#define INFIX(token) KEYWORD_IF(parser_follows_operand(yyextra), token, true)
#define PREFIX(token, is_name) KEYWORD_IF(parser_at_prefix(yyextra, &yyextra->is_name), token, true)
#define STRAY() parser_reject_character(yyextra, *yylloc); return TOKEN_NN_error
%}

blank    [ \t\f]
break    [\r\n]
comment  #[^\r\n]*
name     [A-Za-z_][A-Za-z_0-9]*
number   ([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?

%%

\xef\xbb\xbf        { if (yylloc->begin > 0) { STRAY(); } }
{blank}+|{comment}  {}
{break}({blank}|{break}|{comment})*  {
    yylloc->end = yylloc->begin;
    if (parser_ends_statement(yyextra))
        return TOKEN_NEWLINE;
}

model     { WORD(TOKEN_MODEL); }
const     { WORD(TOKEN_CONST); }
input     { WORD(TOKEN_INPUT); }
target    { WORD(TOKEN_TARGET); }
output    { WORD(TOKEN_OUTPUT); }
param     { WORD(TOKEN_PARAM); }
def       { WORD(TOKEN_DEF); }
return    { WORD(TOKEN_RETURN); }
train     { WORD(TOKEN_TRAIN); }
ensemble  { WORD(TOKEN_ENSEMBLE); }
true      { WORD(TOKEN_TRUE); }
false     { WORD(TOKEN_FALSE); }
with      { OPERATOR(TOKEN_WITH); }

state     { OPENING(TOKEN_STATE, "=,["); }
statistic { OPENING(TOKEN_STATISTIC, "=,["); }
metric    { OPENING(TOKEN_METRIC, "=,["); }
size      { OPENING(TOKEN_SIZE, "=,[("); }
import    { OPENING(TOKEN_IMPORT, "=,["); }
require   { OPENING(TOKEN_REQUIRE, "=,["); }
entry     { OPENING(TOKEN_ENTRY, "=,["); }
ignore    { OPENING(TOKEN_IGNORE, "=,"); }
if        { PREFIX(TOKEN_IF, names_if); }
not       { PREFIX(TOKEN_NOT, names_not); }
then      { INFIX(TOKEN_THEN); }
else      { INFIX(TOKEN_ELSE); }
and       { INFIX(TOKEN_AND); }
or        { INFIX(TOKEN_OR); }

{name}'?     { WORD(TOKEN_NAME); }
{number}     { WORD(TOKEN_NUMBER); }
\"[^"\r\n]*\"  { WORD(TOKEN_STRING); }

"->"                         { OPERATOR(TOKEN_ARROW); }
"**"                         { OPERATOR(TOKEN_POWER); }
"<"|"<="|">"|">="|"=="|"!="  { OPERATOR(TOKEN_COMPARISON); }
"+"                          { OPERATOR(TOKEN_PLUS); }
"-"                          { OPERATOR(TOKEN_MINUS); }
"*"|"/"|"//"|"%"             { OPERATOR(TOKEN_PRODUCT); }
[=,]                         { OPERATOR(yytext[0]); }
[:}]                         { WORD(yytext[0]); }

"{"    { parser_accept(yyextra, '{', *yylloc, false); yyextra->token_count = 0; return '{'; }
[(\[]  { LIST_PUSH(yyextra->arena, yyextra->brackets, *yylloc); OPERATOR(yytext[0]); }
[)\]]  { yyextra->brackets.count -= yyextra->brackets.count > 0; WORD(yytext[0]); }

\"[^"\r\n]*|[\xc0-\xff][\x80-\xbf]*|.  { STRAY(); }

<<EOF>>  {
    *yylloc = (Span){yyextra->source, yyextra->token.end, yyextra->token.end};
    return TOKEN_END;
}

%%

// Its memory is the arena's, so nothing is left behind if the work is abandoned.
void *yyalloc(size_t bytes, yyscan_t scanner)
{
    return arena_allocate(yyget_extra(scanner)->arena, 1, bytes);
}

// Only for a stack of buffers, or one that is refilled. Here there is one, and it holds all.
void *yyrealloc(void *memory, size_t bytes, yyscan_t scanner)
{
    (void)memory, (void)bytes, (void)scanner;
    abort();
}

void yyfree(void *memory, yyscan_t scanner)
{
    (void)memory, (void)scanner;
}

void parser_run(Parser *parser)
{
    yyscan_t scanner = NULL;
    nn_lex_init_extra(parser, &scanner);
    nn__scan_bytes(parser->source->text, (int)parser->source->length, scanner);
    nn_parse(scanner, parser);
}
