// The normal form of sizes, and their arithmetic but for division.
#include "ir/size/pool.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static int64_t saturate(int64_t value)
{
    return value > SIZE_LIMIT ? SIZE_LIMIT : value < -SIZE_LIMIT ? -SIZE_LIMIT : value;
}

int64_t saturating_add(int64_t left, int64_t right)
{
    if (llabs(left) >= SIZE_LIMIT || llabs(right) >= SIZE_LIMIT)
        return saturate(llabs(left) >= SIZE_LIMIT ? left : right);
    return saturate(left + right);
}

int64_t saturating_multiply(int64_t left, int64_t right)
{
    int64_t product;
    if (__builtin_mul_overflow(left, right, &product))
        return (left < 0) == (right < 0) ? SIZE_LIMIT : -SIZE_LIMIT;
    return saturate(product);
}

int64_t floor_divide(int64_t dividend, int64_t positive)
{
    return dividend / positive - (dividend % positive < 0);
}

SizePool *size_pool_create(Arena *arena)
{
    SizePool *pool = NEW(arena, SizePool);
    pool->arena = pool->sizes.arena = pool->atoms.arena = pool->signs.arena = arena;
    return pool;
}

Arena *size_pool_arena(const SizePool *pool)
{
    return pool->arena;
}

// ---- Order. It follows structure, not history, so that parsed IR prints as it was written. ----

#define COMPARE(left, right) (((left) > (right)) - ((left) < (right)))

static int compare_sizes(const Size *left, const Size *right);

static int compare_atoms(const Atom *left, const Atom *right)
{
    if (left == right)
        return 0;
    if (left->kind != right->kind)
        return COMPARE(left->kind, right->kind);
    if (left->kind != ATOM_SYMBOL) {
        int order = compare_sizes(left->left, right->left);
        return order ? order : compare_sizes(left->right, right->right);
    }
    const Symbol *a = left->symbol, *b = right->symbol;
    if (a->position != b->position)
        return COMPARE((unsigned)a->position, (unsigned)b->position);
    if (!a->extent != !b->extent)
        return a->extent ? -1 : 1;
    int order = a->extent ? 0 : strcmp(a->name, b->name);
    return order ? order : COMPARE(left->order, right->order);
}

static int compare_factors(const Term *left, const Term *right)
{
    for (int i = 0; i < left->factor_count && i < right->factor_count; i++) {
        int order = compare_atoms(left->factors[i], right->factors[i]);
        if (order)
            return order;
    }
    return COMPARE(right->factor_count, left->factor_count);
}

static int compare_sizes(const Size *left, const Size *right)
{
    for (int i = 0; i < left->term_count && i < right->term_count; i++) {
        int order = compare_factors(&left->terms[i], &right->terms[i]);
        if (!order)
            order = COMPARE(left->terms[i].coefficient, right->terms[i].coefficient);
        if (order)
            return order;
    }
    if (left->term_count != right->term_count)
        return COMPARE(left->term_count, right->term_count);
    return COMPARE(left->constant, right->constant);
}

// ---- Interning ----

static Size *draft_create(SizePool *pool, int64_t capacity)
{
    Size *draft = calloc(1, sizeof(Size) + (size_t)capacity * sizeof(Term));
    if (!draft)
        out_of_memory();
    draft->pool = pool;
    return draft;
}

// Adds a term in its place, joining it with a like one.
static void draft_add(Size *draft, const Term *term)
{
    if (!term->factor_count) {
        draft->constant = saturating_add(draft->constant, term->coefficient);
        return;
    }
    int64_t place = draft->term_count;
    while (place > 0 && compare_factors(&draft->terms[place - 1], term) >= 0)
        place--;
    Term *slot = &draft->terms[place];
    size_t after = (size_t)(draft->term_count - place);
    if (after && compare_factors(slot, term) == 0) {
        slot->coefficient = saturating_add(slot->coefficient, term->coefficient);
        if (!slot->coefficient) {
            memmove(slot, slot + 1, (after - 1) * sizeof(Term));
            draft->term_count--;
        }
    } else if (term->coefficient) {
        memmove(slot + 1, slot, after * sizeof(Term));
        *slot = (Term){term->coefficient, term->factor_count, {0}};
        memcpy(slot->factors, term->factors, (size_t)term->factor_count * sizeof(Atom *));
        draft->term_count++;
    }
}

static const Size *draft_finish(Size *draft)
{
    SizePool *pool = draft->pool;
    size_t bytes = sizeof(Size) + (size_t)draft->term_count * sizeof(Term);
    const Size *size = table_get(&pool->sizes, draft, bytes);
    if (!size) {
        size = arena_copy(pool->arena, draft, bytes);
        table_add(&pool->sizes, size, bytes, size);
    }
    free(draft);
    return size;
}

const Size *size_of_term(SizePool *pool, const Term *term)
{
    Size *draft = draft_create(pool, 1);
    draft_add(draft, term);
    return draft_finish(draft);
}

const Size *size_constant(SizePool *pool, int64_t value)
{
    return size_of_term(pool, &(Term){.coefficient = saturate(value)});
}

int64_t size_length(const Size *size)
{
    int64_t length = 0;
    for (int t = 0; t < size->term_count; t++)
        for (int f = 0; f < size->terms[t].factor_count; f++)
            length = saturating_add(length, size->terms[t].factors[f]->length);
    return length;
}

static const Size *size_of_new_atom(SizePool *pool, Atom atom)
{
    atom.length = 1;
    if (atom.kind != ATOM_SYMBOL)
        atom.length += saturating_add(size_length(atom.left), size_length(atom.right));
    atom.order = pool->atom_count++;
    return size_of_term(pool, &(Term){1, 1, {arena_copy(pool->arena, &atom, sizeof atom)}});
}

const Size *size_of_atom(AtomKind kind, const Size *left, const Size *right)
{
    if (kind != ATOM_QUOTIENT && compare_sizes(left, right) > 0)
        return size_of_atom(kind, right, left);
    SizePool *pool = left->pool;
    uintptr_t key[] = {kind, (uintptr_t)left, (uintptr_t)right};
    const Size *size = table_get(&pool->atoms, key, sizeof key);
    if (!size) {
        size = size_of_new_atom(pool, (Atom){.kind = kind, .left = left, .right = right});
        table_put(&pool->atoms, key, sizeof key, size);
    }
    return size;
}

Symbol *symbol_create(SizePool *pool, const char *name, const Size *extent)
{
    Symbol *symbol = NEW(pool->arena, Symbol);
    *symbol = (Symbol){.name = name, .extent = extent, .position = -1, .least = !extent};
    symbol->value = size_of_new_atom(pool, (Atom){.kind = ATOM_SYMBOL, .symbol = symbol});
    return symbol;
}

Symbol *symbol_create_like(const Symbol *model, const char *name, const Size *extent)
{
    Symbol *symbol = symbol_create(model->value->pool, name, extent);
    symbol->least = model->least;
    symbol->role = model->role;
    symbol->expected = model->expected;
    return symbol;
}

const Size *size_axis(SizePool *pool, int position)
{
    while (pool->axes.count <= (size_t)position) {
        Symbol *axis =
            symbol_create(pool, arena_format(pool->arena, "i%zu", pool->axes.count), NULL);
        axis->position = (int)pool->axes.count;
        axis->least = 0;
        LIST_PUSH(pool->arena, pool->axes, axis->value);
    }
    return pool->axes.items[position];
}

// ---- Arithmetic ----

const Size *size_sum(const Size *const *addends, int64_t count)
{
    int64_t capacity = 0;
    for (int i = 0; i < count; i++)
        capacity += addends[i]->term_count;
    Size *draft = draft_create(addends[0]->pool, capacity);
    for (int i = 0; i < count; i++) {
        draft->constant = saturating_add(draft->constant, addends[i]->constant);
        for (int t = 0; t < addends[i]->term_count; t++)
            draft_add(draft, &addends[i]->terms[t]);
    }
    return draft_finish(draft);
}

const Size *size_add(const Size *left, const Size *right)
{
    return size_sum((const Size *[]){left, right}, 2);
}

// The terms of a size, and after them its constant.
static Term term_at(const Size *size, int i)
{
    return i < size->term_count ? size->terms[i] : (Term){.coefficient = size->constant};
}

static Term multiply_terms(Term left, Term right)
{
    Term product = {saturating_multiply(left.coefficient, right.coefficient), 0, {0}};
    assert(left.factor_count + right.factor_count <= MAX_FACTORS);
    for (int l = 0, r = 0; l < left.factor_count || r < right.factor_count;) {
        bool from_left =
            r == right.factor_count ||
            (l < left.factor_count && compare_atoms(left.factors[l], right.factors[r]) <= 0);
        product.factors[product.factor_count++] =
            from_left ? left.factors[l++] : right.factors[r++];
    }
    return product;
}

const Size *size_multiply(const Size *left, const Size *right)
{
    Size *draft = draft_create(left->pool, (left->term_count + 1) * (right->term_count + 1));
    for (int l = 0; l <= left->term_count; l++)
        for (int r = 0; r <= right->term_count; r++) {
            Term product = multiply_terms(term_at(left, l), term_at(right, r));
            draft_add(draft, &product);
        }
    return draft_finish(draft);
}

const Size *size_subtract(const Size *left, const Size *right)
{
    return size_add(left, size_times(right, -1));
}

const Size *size_plus(const Size *size, int64_t addend)
{
    return addend ? size_add(size, size_constant(size->pool, addend)) : size;
}

const Size *size_times(const Size *size, int64_t factor)
{
    return factor == 1 ? size : size_multiply(size, size_constant(size->pool, factor));
}

const Size *size_minimum(const Size *left, const Size *right)
{
    if (size_is_nonnegative(size_subtract(right, left)))
        return left;
    if (size_is_nonnegative(size_subtract(left, right)))
        return right;
    return size_of_atom(ATOM_MINIMUM, left, right);
}

const Size *size_maximum(const Size *left, const Size *right)
{
    if (size_is_nonnegative(size_subtract(right, left)))
        return right;
    if (size_is_nonnegative(size_subtract(left, right)))
        return left;
    return size_of_atom(ATOM_MAXIMUM, left, right);
}

bool size_split(const Size *size, const Atom *atom, const Size **coefficient, const Size **rest)
{
    Size *with = draft_create(size->pool, size->term_count);
    Size *without = draft_create(size->pool, size->term_count);
    without->constant = size->constant;
    bool linear = true;
    for (int t = 0; t < size->term_count; t++) {
        const Term *term = &size->terms[t];
        Term others = {term->coefficient, 0, {0}};
        for (int f = 0; f < term->factor_count; f++)
            if (term->factors[f] != atom)
                others.factors[others.factor_count++] = term->factors[f];
        linear &= term->factor_count - others.factor_count <= 1;
        draft_add(others.factor_count < term->factor_count ? with : without, &others);
    }
    *coefficient = draft_finish(with);
    *rest = draft_finish(without);
    return linear;
}
