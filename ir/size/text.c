// Prints sizes, for the IR and as C.
#include "ir/size/pool.h"
#include "support/writer.h"

#include <inttypes.h>
#include <stdlib.h>

typedef enum { SYNTAX_IR, SYNTAX_C } Syntax;

static void write_size(Writer *writer, const Size *size, Syntax syntax);

// C's `/` rounds toward zero, which is down only for dividends that are never negative.
static bool is_infix(const Atom *atom, Syntax syntax)
{
    return atom->kind == ATOM_QUOTIENT && (syntax == SYNTAX_IR || size_is_nonnegative(atom->left));
}

static bool is_single_atom(const Size *size)
{
    return size->term_count == 1 && !size->constant && size->terms[0].coefficient == 1 &&
           size->terms[0].factor_count == 1;
}

static void write_operand(Writer *writer, const Size *size, Syntax syntax)
{
    bool bare = size_is_constant(size)
                    ? size->constant >= 0
                    : is_single_atom(size) && !is_infix(size->terms[0].factors[0], syntax);
    writer_append(writer, bare ? "" : "(");
    write_size(writer, size, syntax);
    writer_append(writer, bare ? "" : ")");
}

static void write_atom(Writer *writer, const Atom *atom, Syntax syntax, bool alone)
{
    static const char *const functions[][2] = {
        [ATOM_QUOTIENT] = {NULL, "nnc_floor_divide"},
        [ATOM_MINIMUM] = {"min", "nnc_minimum"},
        [ATOM_MAXIMUM] = {"max", "nnc_maximum"},
    };
    if (atom->kind == ATOM_SYMBOL) {
        writer_append(writer, atom->symbol->name);
    } else if (is_infix(atom, syntax)) {
        writer_append(writer, alone ? "" : "(");
        write_operand(writer, atom->left, syntax);
        writer_append(writer, " / ");
        write_operand(writer, atom->right, syntax);
        writer_append(writer, alone ? "" : ")");
    } else {
        writer_print(writer, "%s(", functions[atom->kind][syntax]);
        write_size(writer, atom->left, syntax);
        writer_append(writer, ", ");
        write_size(writer, atom->right, syntax);
        writer_append(writer, ")");
    }
}

static void write_term(Writer *writer, const Term *term, Syntax syntax, bool first)
{
    bool negative = term->coefficient < 0;
    int64_t magnitude = llabs(term->coefficient);
    bool shows_coefficient = magnitude != 1 || !term->factor_count;
    writer_append(writer, first ? (negative ? "-" : "") : (negative ? " - " : " + "));
    if (shows_coefficient)
        writer_print(writer, "%" PRId64, magnitude);
    for (int f = 0; f < term->factor_count; f++) {
        writer_append(writer, f || shows_coefficient ? " * " : "");
        bool alone = !shows_coefficient && term->factor_count == 1 && !(first && negative);
        write_atom(writer, term->factors[f], syntax, alone);
    }
}

static void write_size(Writer *writer, const Size *size, Syntax syntax)
{
    int written = 0;
    for (int negative = 0; negative <= 1; negative++)
        for (int t = 0; t < size->term_count; t++)
            if ((size->terms[t].coefficient < 0) == negative)
                write_term(writer, &size->terms[t], syntax, !written++);
    if (size->constant || !written)
        write_term(writer, &(Term){.coefficient = size->constant}, syntax, !written);
}

static const char *spell(const Size *size, void (*write)(Writer *, const Size *, Syntax),
                         Syntax syntax)
{
    Writer writer = {.arena = size->pool->arena};
    write(&writer, size, syntax);
    return writer_text(&writer);
}

const char *size_text(const Size *size)
{
    return spell(size, write_size, SYNTAX_IR);
}

const char *size_code(const Size *size)
{
    return spell(size, write_size, SYNTAX_C);
}

const char *size_operand_code(const Size *size)
{
    return spell(size, write_operand, SYNTAX_C);
}

static const char *spell_condition(const Size *size, const char *(*side)(const Size *))
{
    SizePool *pool = size->pool;
    const Size *larger = size_constant(pool, 0);
    for (int t = 0; t < size->term_count; t++)
        if (size->terms[t].coefficient > 0)
            larger = size_add(larger, size_of_term(pool, &size->terms[t]));
    const Size *smaller = size_subtract(larger, size);
    if (size_is_constant(smaller))
        return arena_format(pool->arena, "%s >= %s", side(larger), side(smaller));
    larger = size_plus(larger, 1 - smaller->constant);
    smaller = size_plus(smaller, -smaller->constant);
    return arena_format(pool->arena, "%s < %s", side(smaller), side(larger));
}

const char *size_condition_text(const Size *size)
{
    return spell_condition(size, size_text);
}

const char *size_condition_code(const Size *size)
{
    return spell_condition(size, size_code);
}
