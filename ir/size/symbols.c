// Finding, replacing and evaluating the symbols of a size.
#include "ir/size/pool.h"

bool symbols_contain(SymbolList symbols, const Symbol *symbol)
{
    FOR_EACH (other, symbols)
        if (other == symbol)
            return true;
    return false;
}

const Symbol *size_as_symbol(const Size *size)
{
    if (size->term_count != 1)
        return NULL;
    const Symbol *symbol = size->terms[0].factors[0]->symbol;
    return symbol && symbol->value == size ? symbol : NULL;
}

bool atom_depends_on(const Atom *atom, const Symbol *symbol)
{
    if (atom->kind == ATOM_SYMBOL)
        return atom->symbol == symbol;
    return size_depends_on(atom->left, symbol) || size_depends_on(atom->right, symbol);
}

bool size_depends_on(const Size *size, const Symbol *symbol)
{
    for (int t = 0; t < size->term_count; t++)
        for (int f = 0; f < size->terms[t].factor_count; f++)
            if (atom_depends_on(size->terms[t].factors[f], symbol))
                return true;
    return false;
}

bool size_depends_on_any(const Size *size, SymbolList symbols)
{
    FOR_EACH (symbol, symbols)
        if (size_depends_on(size, symbol))
            return true;
    return false;
}

bool sizes_depend_on(SizeList sizes, const Symbol *symbol)
{
    FOR_EACH (size, sizes)
        if (size_depends_on(size, symbol))
            return true;
    return false;
}

const Symbol *size_find_symbol(const Size *size, SymbolTest *test, const void *context)
{
    const Symbol *found = NULL;
    for (int t = 0; t < size->term_count && !found; t++)
        for (int f = 0; f < size->terms[t].factor_count && !found; f++) {
            const Atom *atom = size->terms[t].factors[f];
            if (atom->kind == ATOM_SYMBOL)
                found = test(atom->symbol, context) ? atom->symbol : NULL;
            else if (!(found = size_find_symbol(atom->left, test, context)))
                found = size_find_symbol(atom->right, test, context);
        }
    return found;
}

static void collect_from_atom(Arena *arena, const Atom *atom, SymbolList *symbols)
{
    if (atom->kind != ATOM_SYMBOL) {
        size_collect_symbols(atom->left, symbols);
        size_collect_symbols(atom->right, symbols);
        return;
    }
    if (!symbols_contain(*symbols, atom->symbol))
        LIST_PUSH(arena, *symbols, atom->symbol);
}

void size_collect_symbols(const Size *size, SymbolList *symbols)
{
    for (int t = 0; t < size->term_count; t++)
        for (int f = 0; f < size->terms[t].factor_count; f++)
            collect_from_atom(size->pool->arena, size->terms[t].factors[f], symbols);
}

const Size *size_coefficient(const Size *size, const Symbol *symbol)
{
    for (int t = 0; t < size->term_count; t++)
        for (int f = 0; f < size->terms[t].factor_count; f++) {
            const Atom *atom = size->terms[t].factors[f];
            if (atom->kind != ATOM_SYMBOL && atom_depends_on(atom, symbol))
                return NULL;
        }
    const Size *coefficient;
    return size_split(size, symbol->value->terms[0].factors[0], &coefficient, NULL) ? coefficient
                                                                                    : NULL;
}

static bool is_limit(const Atom *atom)
{
    return atom->kind == ATOM_MINIMUM || atom->kind == ATOM_MAXIMUM;
}

static const Size *atom_as_size(const Atom *limit)
{
    return size_of_term(limit->left->pool, &(Term){1, 1, &limit});
}

void size_collect_limits(const Size *size, SizeList *limits)
{
    for (int t = 0; t < size->term_count; t++)
        for (int f = 0; f < size->terms[t].factor_count; f++) {
            const Atom *atom = size->terms[t].factors[f];
            if (atom->kind == ATOM_SYMBOL)
                continue;
            size_collect_limits(atom->left, limits);
            size_collect_limits(atom->right, limits);
            if (is_limit(atom))
                LIST_PUSH(size->pool->arena, *limits, atom_as_size(atom));
        }
}

static const Size *map_atom(const Atom *atom, const Table *limits, SymbolMapping *replacement,
                            void *context)
{
    const Size *value = atom->kind == ATOM_SYMBOL  ? replacement(atom->symbol, context)
                        : limits && is_limit(atom) ? table_get_pointer(limits, atom_as_size(atom))
                                                   : NULL;
    if (value || atom->kind == ATOM_SYMBOL)
        return value ? value : atom->symbol->value;
    const Size *left = size_map_limits(atom->left, limits, replacement, context);
    const Size *right = size_map_limits(atom->right, limits, replacement, context);
    if (atom->kind == ATOM_QUOTIENT)
        return size_divide(left, right);
    return atom->kind == ATOM_MINIMUM ? size_minimum(left, right) : size_maximum(left, right);
}

const Size *size_map_limits(const Size *size, const Table *limits, SymbolMapping *replacement,
                            void *context)
{
    if (size_is_constant(size))
        return size;
    const Size *addends[size->term_count];
    int64_t weights[size->term_count];
    for (int t = 0; t < size->term_count; t++) {
        const Term *term = &size->terms[t];
        const Size *product = map_atom(term->factors[0], limits, replacement, context);
        for (int f = 1; f < term->factor_count; f++)
            product =
                size_multiply(product, map_atom(term->factors[f], limits, replacement, context));
        addends[t] = product;
        weights[t] = term->coefficient;
    }
    return size_sum(size->pool, addends, weights, size->term_count, size->constant);
}

const Size *size_map(const Size *size, SymbolMapping *replacement, void *context)
{
    return size_map_limits(size, NULL, replacement, context);
}

typedef struct {
    const Symbol *symbol;
    const Size *value;
} Binding;

static const Size *replace_one(const Symbol *symbol, void *context)
{
    const Binding *binding = context;
    return symbol == binding->symbol ? binding->value : NULL;
}

const Size *size_substitute(const Size *size, const Symbol *symbol, const Size *value)
{
    return size_depends_on(size, symbol) ? size_map(size, replace_one, &(Binding){symbol, value})
                                         : size;
}

static const Size *replace_axis(const Symbol *symbol, void *context)
{
    return symbol->position < 0 ? NULL : ((const Size **)context)[symbol->position];
}

const Size *size_apply(const Size *size, const Size *const *values)
{
    return size_map(size, replace_axis, (void *)values);
}

static int64_t evaluate_atom(const Atom *atom, SymbolValue *value_of, void *context)
{
    if (atom->kind == ATOM_SYMBOL)
        return value_of(atom->symbol, context);
    int64_t left = size_evaluate(atom->left, value_of, context);
    int64_t right = size_evaluate(atom->right, value_of, context);
    if (atom->kind == ATOM_QUOTIENT)
        return right > 0 ? floor_divide(left, right) : 0;
    return (left < right) == (atom->kind == ATOM_MINIMUM) ? left : right;
}

int64_t size_evaluate(const Size *size, SymbolValue *value_of, void *context)
{
    int64_t sum = size->constant;
    for (int t = 0; t < size->term_count; t++) {
        const Term *term = &size->terms[t];
        int64_t product = term->coefficient;
        for (int f = 0; f < term->factor_count; f++)
            product =
                saturating_multiply(product, evaluate_atom(term->factors[f], value_of, context));
        sum = saturating_add(sum, product);
    }
    return sum;
}
