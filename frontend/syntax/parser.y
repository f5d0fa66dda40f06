/* The grammar. Actions only build the tree, and an error costs one statement. */

%require "3.6"
%expect 0
%locations
%define api.pure full
%define api.prefix {nn_}
%define api.token.prefix {TOKEN_}
%define api.location.type {Span}
%define lr.default-reduction consistent
%define parse.error custom
%define parse.lac full
%param {void *scanner}
%parse-param {Parser *parser}

%code requires {
#include "frontend/syntax/parsing.h"
}

%code {
#include <stdlib.h>
#include <string.h>

#define YYLLOC_DEFAULT(whole, parts, count)                                        \
    ((whole) = (Span){parser->source,                                              \
                      (count) ? YYRHSLOC(parts, 1).begin : YYRHSLOC(parts, 0).end, \
                      YYRHSLOC(parts, count).end})

#define YYMALLOC rescue_malloc
#define YYFREE rescue_free

#define STATEMENT(kind, ...) syntax_statement(parser, (Statement){STATEMENT_##kind, __VA_ARGS__})
#define NO_NAME ((Name){0})
#define NO_ITEMS ((ItemList){0})

int nn_lex(NN_STYPE *value, Span *span, void *scanner);
static void nn_error(const Span *span, void *scanner, Parser *parser, const char *message);
}

%initial-action { @$ = (Span){parser->source, 0, 0}; }

%union {
    Name name;
    Expression *expression;
    ItemList items;
    Item item;
    Statement *statement;
    StatementList statements;
}

%token END 0 "the end of the file"
%token NEWLINE "the end of the line"
%token <name> NAME "a name" NUMBER "a number" STRING "a string"
%token <name> PLUS "'+'" MINUS "'-'" PRODUCT "'*' or '/'" POWER "'**'" COMPARISON "a comparison"
%token <name> TRUE "'true'" FALSE "'false'"
%token ARROW "'->'" WITH "'with'"
%token MODEL "'model'" CONST "'const'" INPUT "'input'" TARGET "'target'" OUTPUT "'output'"
%token METRIC "'metric'" STATISTIC "'statistic'"
%token PARAM "'param'" STATE "'state'" DEF "'def'" RETURN "'return'" TRAIN "'train'"
%token ENSEMBLE "'ensemble'" IGNORE "'ignore'" IMPORT "'import'" SIZE "'size'" REQUIRE "'require'"
%token ENTRY "'entry'" IF "'if'" THEN "'then'" ELSE "'else'"
%token <name> AND "'and'" OR "'or'" NOT "'not'"

%nterm <statements> lines block body
%nterm <statement> line statement
%nterm <expression> expression pipe conditional formula primary initial element list results
%nterm <expression> string advice parameter_type
%nterm <items> parameters parameter_list arguments argument_list elements element_list
%nterm <items> more_names expressions words
%nterm <item> parameter argument

%left OR
%left AND
%precedence NOT
%nonassoc COMPARISON
%left PLUS MINUS
%left PRODUCT
%precedence NEGATION
%right POWER

%%

file: lines { parser->statements = $1; };

lines:
  line                 { $$ = (StatementList){0}; if ($1) LIST_PUSH(parser->arena, $$, $1); }
| lines separator line { $$ = $1; if ($3) LIST_PUSH(parser->arena, $$, $3); }
;

separator: NEWLINE { yyerrok; };

line:
  %empty      { $$ = NULL; }
| statement
| error       { $$ = NULL; }
| error block { $$ = NULL; }
;

statement:
  MODEL NAME                               { $$ = STATEMENT(MODEL, @$, .name = $2); }
| CONST NAME '=' expression                { $$ = STATEMENT(CONST, @$, $2, .value = $4); }
| INPUT NAME ':' expression                { $$ = STATEMENT(INPUT, @$, $2, .type = $4); }
| TARGET NAME ':' expression               { $$ = STATEMENT(TARGET, @$, $2, .type = $4); }
| NAME '=' expression                      { $$ = STATEMENT(VALUE, @$, $1, .value = $3); }
| OUTPUT NAME '=' expression               { $$ = STATEMENT(OUTPUT, @$, $2, .value = $4); }
| OUTPUT NAME ':' expression '=' expression { $$ = STATEMENT(OUTPUT, @$, $2, $4, .value = $6); }
| NAME more_names '=' results              { $$ = STATEMENT(VALUE, @$, $1, .more_names = $2, .value = $4); }
| NAME list '=' expression                 { $$ = STATEMENT(VALUE, @$, $1, .indices = $2, .value = $4); }
| OUTPUT NAME list '=' expression          { $$ = STATEMENT(OUTPUT, @$, $2, .indices = $3, .value = $5); }
| METRIC NAME '=' expression               { $$ = STATEMENT(METRIC, @$, $2, .value = $4); }
| PARAM NAME ':' expression '=' expression { $$ = STATEMENT(PARAM, @$, $2, $4, .value = $6); }
| STATISTIC NAME ':' expression '=' expression { $$ = STATEMENT(STATISTIC, @$, $2, $4, .value = $6); }
| STATE NAME ':' expression initial        { $$ = STATEMENT(STATE, @$, $2, $4, .value = $5); }
| DEF NAME '(' parameters ')' body  { $$ = STATEMENT(DEF, @$, $2, .parameters = $4, .body = $6); }
| RETURN results                    { $$ = STATEMENT(RETURN, @$, .value = $2); }
| TRAIN expression WITH expressions { $$ = STATEMENT(TRAIN, @$, .value = $2, .optimizers = $4); }
| TRAIN NAME '=' expression WITH expressions { $$ = STATEMENT(TRAIN, @$, $2, .value = $4, .optimizers = $6); }
| ENSEMBLE expression               { $$ = STATEMENT(ENSEMBLE, @$, .value = $2); }
| ENTRY NAME '=' list               { $$ = STATEMENT(ENTRY, @$, $2, .value = $4); }
| IGNORE expression                 { $$ = STATEMENT(IGNORE, @$, .value = $2); }
| IMPORT string                     { $$ = STATEMENT(IMPORT, @$, .value = $2); }
| SIZE NAME                         { $$ = STATEMENT(SIZE, @$, .name = $2); }
| REQUIRE expression ELSE string advice { $$ = STATEMENT(REQUIRE, @$, .value = $2, .message = $4, .advice = $5); }
;

string: STRING { $$ = syntax_leaf(parser, EXPRESSION_STRING, $1, 0); };

advice: %empty { $$ = NULL; } | ',' string { $$ = $2; };

more_names:
  ',' NAME            { $$ = syntax_append(parser, NO_ITEMS, $2, NULL); }
| more_names ',' NAME { $$ = syntax_append(parser, $1, $3, NULL); }
;

results:
  expression
| expression ',' expressions { $$ = syntax_over(parser, EXPRESSION_LIST, @$, NO_NAME, $1, $3); }
;

expressions:
  expression                 { $$ = syntax_append(parser, NO_ITEMS, NO_NAME, $1); }
| expressions ',' expression { $$ = syntax_append(parser, $1, NO_NAME, $3); }
;

initial: %empty { $$ = NULL; } | '=' expression { $$ = $2; };

body:
  block
| '=' results {
      $$ = (StatementList){0};
      LIST_PUSH(parser->arena, $$, STATEMENT(RETURN, @2, .value = $2));
  }
;

block: '{' lines '}' { $$ = $2; };

parameters: %empty { $$ = NO_ITEMS; } | parameter_list | parameter_list ',' { $$ = $1; };
parameter_list:
  parameter                    { $$ = NO_ITEMS; LIST_PUSH(parser->arena, $$, $1); }
| parameter_list ',' parameter { $$ = $1; LIST_PUSH(parser->arena, $$, $3); }
;
parameter: NAME parameter_type initial { $$ = (Item){$1, $3, $2}; };
parameter_type:
  %empty    { $$ = NULL; }
| ':' words { $$ = syntax_branch(parser, EXPRESSION_LIST, @2, NO_NAME, $2); }
;
words:
  NAME       { $$ = syntax_append(parser, NO_ITEMS, NO_NAME, syntax_leaf(parser, EXPRESSION_NAME, $1, 0)); }
| words NAME { $$ = syntax_append(parser, $1, NO_NAME, syntax_leaf(parser, EXPRESSION_NAME, $2, 0)); }
;

expression:
  pipe
| conditional
| pipe ARROW conditional { $$ = syntax_pipe(parser, @$, $1, $3); }
;

conditional: IF expression THEN expression ELSE expression {
    ItemList branches = syntax_append(parser, syntax_append(parser, NO_ITEMS, NO_NAME, $4), NO_NAME, $6);
    $$ = syntax_over(parser, EXPRESSION_CONDITIONAL, @$, NO_NAME, $2, branches);
};

/* What follows an arrow is parsed as any formula, so that `x -> f + y` can get advice. */
pipe:
  formula
| pipe ARROW formula { $$ = syntax_pipe(parser, @$, $1, $3); }
;

formula:
  primary
| formula OR formula           { $$ = syntax_operator(parser, @$, $2, $1, $3); }
| formula AND formula          { $$ = syntax_operator(parser, @$, $2, $1, $3); }
| NOT formula                  { $$ = syntax_operator(parser, @$, $1, NULL, $2); }
| formula COMPARISON formula   { $$ = syntax_operator(parser, @$, $2, $1, $3); }
| formula PLUS formula         { $$ = syntax_operator(parser, @$, $2, $1, $3); }
| formula MINUS formula        { $$ = syntax_operator(parser, @$, $2, $1, $3); }
| formula PRODUCT formula      { $$ = syntax_operator(parser, @$, $2, $1, $3); }
| formula POWER formula        { $$ = syntax_operator(parser, @$, $2, $1, $3); }
| MINUS formula %prec NEGATION { $$ = syntax_operator(parser, @$, $1, NULL, $2); }
;

primary:
  NUMBER                 { $$ = syntax_leaf(parser, EXPRESSION_NUMBER, $1, strtod($1.text, NULL)); }
| TRUE                   { $$ = syntax_leaf(parser, EXPRESSION_FLAG, $1, 1); }
| FALSE                  { $$ = syntax_leaf(parser, EXPRESSION_FLAG, $1, 0); }
| string
| NAME                   { $$ = syntax_leaf(parser, EXPRESSION_NAME, $1, 0); }
| NAME '(' arguments ')' { $$ = syntax_branch(parser, EXPRESSION_CALL, @$, $1, $3); }
| list
| primary list           { $$ = syntax_over(parser, EXPRESSION_SUBSCRIPT, @$, NO_NAME, $1, $2->items); }
| '(' expression ')'     { $$ = $2; $$->parenthesized = true; }
;

arguments: %empty { $$ = NO_ITEMS; } | argument_list | argument_list ',' { $$ = $1; };
argument_list:
  argument                   { $$ = syntax_append(parser, NO_ITEMS, $1.name, $1.value); }
| argument_list ',' argument { $$ = syntax_append(parser, $1, $3.name, $3.value); }
;
argument: element { $$ = (Item){.value = $1}; } | NAME '=' element { $$ = (Item){$1, .value = $3}; };

list: '[' elements ']' { $$ = syntax_branch(parser, EXPRESSION_LIST, @$, NO_NAME, $2); };
elements: %empty { $$ = NO_ITEMS; } | element_list | element_list ',' { $$ = $1; };
element_list:
  element                  { $$ = syntax_append(parser, NO_ITEMS, NO_NAME, $1); }
| element_list ',' element { $$ = syntax_append(parser, $1, NO_NAME, $3); }
;
element:
  expression
| NAME ':' expression { $$ = syntax_over(parser, EXPRESSION_RANGE, @$, $1, $3, NO_ITEMS); }
;

%%

/* Stands for a family of tokens by one word, and leaves out those that go without saying. */
static const char *describe_expected(yysymbol_kind_t symbol, const bool *expected)
{
    if (expected[YYSYMBOL_DEF])
        return symbol == YYSYMBOL_DEF ? "a statement" : NULL;
    if (symbol == YYSYMBOL_NUMBER)
        return "an expression";
    if (symbol == YYSYMBOL_PLUS)
        return "an operator";

    const char *name = yysymbol_name(symbol);
    if (symbol == YYSYMBOL_YYEOF || strcmp(name, "'}'") == 0)
        return expected[YYSYMBOL_NEWLINE] ? NULL : name;
    if (!expected[YYSYMBOL_NUMBER] && !expected[YYSYMBOL_PLUS])
        return strcmp(name, "'['") == 0 ? NULL : name;
    bool closes = symbol == YYSYMBOL_NEWLINE || symbol == YYSYMBOL_WITH ||
                  symbol == YYSYMBOL_THEN || symbol == YYSYMBOL_ELSE ||
                  (name[0] == '\'' && strchr(",)]=", name[1]));
    return closes ? name : NULL;
}

static int yyreport_syntax_error(const yypcontext_t *context, void *scanner, Parser *parser)
{
    (void)scanner;
    yysymbol_kind_t symbols[YYNTOKENS];
    int count = yypcontext_expected_tokens(context, symbols, YYNTOKENS);
    bool is_expected[YYNTOKENS] = {0};
    for (int i = 0; i < count; i++)
        is_expected[symbols[i]] = true;

    // After a name that opens a statement, `=` is likelier than indices or a further name.
    bool opens = parser->token_count == 2 && parser->brackets.count == 0;

    StringList expected = {0};
    yysymbol_kind_t found = yypcontext_token(context);
    if (found == YYSYMBOL_YYEOF && is_expected[YYSYMBOL_NEWLINE]) {
        LIST_PUSH(parser->arena, expected, "'}'");
        count = 0;
    }
    for (int i = 0; i < count; i++) {
        const char *description = describe_expected(symbols[i], is_expected);
        if (description && !(opens && strcmp(description, "','") == 0))
            LIST_PUSH(parser->arena, expected, description);
    }
    syntax_error(parser, *yypcontext_location(context), yysymbol_name(found), expected);
    return 0;
}

/* With custom errors, only a full stack ends up here. */
static void nn_error(const Span *span, void *scanner, Parser *parser, const char *message)
{
    (void)scanner;
    (void)message;
    report_error(parser->diagnostics, *span, "this is nested too deeply");
}
