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
    pool->arena = pool->atoms.arena = arena;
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

static void draft_start(SizePool *pool, int64_t constant)
{
    pool->constant = constant;
    pool->terms.count = pool->factors.count = 0;
}

// Adds a term in its place, joining it with a like one.
static void draft_add(SizePool *pool, Term term)
{
    if (!term.factor_count) {
        pool->constant = saturating_add(pool->constant, term.coefficient);
        return;
    }
    size_t place = pool->terms.count;
    while (place > 0 && compare_factors(&pool->terms.items[place - 1], &term) >= 0)
        place--;
    size_t after = pool->terms.count - place;
    if (after && compare_factors(&pool->terms.items[place], &term) == 0) {
        Term *like = &pool->terms.items[place];
        like->coefficient = saturating_add(like->coefficient, term.coefficient);
        if (!like->coefficient) {
            memmove(like, like + 1, (after - 1) * sizeof term);
            pool->terms.count--;
        }
    } else if (term.coefficient) {
        LIST_PUSH(pool->arena, pool->terms, term);
        memmove(&pool->terms.items[place + 1], &pool->terms.items[place], after * sizeof term);
        pool->terms.items[place] = term;
    }
}

// For a term whose factors would not outlast the draft.
static void draft_add_copy(SizePool *pool, Term term)
{
    for (int f = 0; f < term.factor_count; f++)
        LIST_PUSH(pool->arena, pool->factors, term.factors[f]);
    if (term.factor_count) // a list that grows later leaves these where they are
        term.factors = &pool->factors.items[pool->factors.count - (size_t)term.factor_count];
    draft_add(pool, term);
}

static uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
    return hash ^ hash >> 32;
}

static Size **bucket_of(const SizePool *pool, int64_t constant, const Term *terms, size_t count)
{
    uint64_t hash = mix(count, (uint64_t)constant);
    for (size_t t = 0; t < count; t++) {
        hash = mix(hash, (uint64_t)terms[t].coefficient);
        for (int f = 0; f < terms[t].factor_count; f++)
            hash = mix(hash, (uintptr_t)terms[t].factors[f]);
    }
    return &pool->buckets[hash & (pool->bucket_count - 1)];
}

static void add_buckets(SizePool *pool)
{
    Size **old = pool->buckets;
    size_t old_count = pool->bucket_count;
    pool->bucket_count = old_count ? 2 * old_count : 256;
    pool->buckets = NEW_ARRAY(pool->arena, Size *, pool->bucket_count);
    for (size_t i = 0; i < old_count; i++)
        while (old[i]) {
            Size *size = old[i];
            Size **bucket = bucket_of(pool, size->constant, size->terms, (size_t)size->term_count);
            old[i] = size->same_bucket;
            size->same_bucket = *bucket;
            *bucket = size;
        }
}

static bool is_draft(const SizePool *pool, const Size *size)
{
    if (size->constant != pool->constant || (size_t)size->term_count != pool->terms.count)
        return false;
    FOR_EACH (term, pool->terms)
        if (term.coefficient != size->terms[term_index].coefficient ||
            compare_factors(&term, &size->terms[term_index]) != 0)
            return false;
    return true;
}

// A size is one block: its terms, and after them their factors.
static Size *copy_draft(SizePool *pool)
{
    size_t bytes = sizeof(Size);
    FOR_EACH (term, pool->terms)
        bytes += sizeof term + (size_t)term.factor_count * sizeof(Atom *);
    Size *size = arena_allocate(pool->arena, 1, bytes);
    *size = (Size){pool, .constant = pool->constant, .term_count = (int)pool->terms.count};
    const Atom **factors = (const Atom **)&size->terms[size->term_count];
    FOR_EACH (term, pool->terms) {
        size->terms[term_index] = (Term){term.coefficient, term.factor_count, factors};
        for (int f = 0; f < term.factor_count; f++)
            *factors++ = term.factors[f];
    }
    return size;
}

static const Size *draft_finish(SizePool *pool)
{
    if (pool->size_count >= pool->bucket_count)
        add_buckets(pool);
    Size **place = bucket_of(pool, pool->constant, pool->terms.items, pool->terms.count);
    while (*place && !is_draft(pool, *place))
        place = &(*place)->same_bucket;
    if (!*place) {
        *place = copy_draft(pool);
        pool->size_count++;
    }
    return *place;
}

const Size *size_of_term(SizePool *pool, const Term *term)
{
    draft_start(pool, 0);
    draft_add(pool, *term);
    return draft_finish(pool);
}

const Size *size_constant(SizePool *pool, int64_t value)
{
    draft_start(pool, saturate(value));
    return draft_finish(pool);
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
    const Atom *kept = arena_copy(pool->arena, &atom, sizeof atom);
    return size_of_term(pool, &(Term){1, 1, &kept});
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
    *symbol = (Symbol){.name = arena_string(pool->arena, name),
                       .extent = extent,
                       .position = -1,
                       .least = !extent};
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

bool symbol_is_older(const Symbol *symbol, const Symbol *other)
{
    return symbol->value->terms[0].factors[0]->order < other->value->terms[0].factors[0]->order;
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

// The terms of a size, and after them its constant.
static Term term_at(const Size *size, int i)
{
    return i < size->term_count ? size->terms[i] : (Term){.coefficient = size->constant};
}

const Size *size_sum(SizePool *pool, const Size *const *addends, const int64_t *weights, int count,
                     int64_t constant)
{
    draft_start(pool, 0);
    for (int i = 0; i < count; i++)
        for (int t = 0; t <= addends[i]->term_count; t++) {
            Term term = term_at(addends[i], t);
            term.coefficient = saturating_multiply(term.coefficient, saturate(weights[i]));
            draft_add(pool, term);
        }
    pool->constant = saturating_add(pool->constant, saturate(constant));
    return draft_finish(pool);
}

const Size *size_add(const Size *left, const Size *right)
{
    return size_sum(left->pool, (const Size *[]){left, right}, (int64_t[]){1, 1}, 2, 0);
}

static void draft_add_product(SizePool *pool, Term left, Term right)
{
    const Atom *factors[MAX_FACTORS];
    Term product = {saturating_multiply(left.coefficient, right.coefficient), 0, factors};
    assert(left.factor_count + right.factor_count <= MAX_FACTORS);
    for (int l = 0, r = 0; l < left.factor_count || r < right.factor_count;) {
        bool from_left =
            r == right.factor_count ||
            (l < left.factor_count && compare_atoms(left.factors[l], right.factors[r]) <= 0);
        factors[product.factor_count++] = from_left ? left.factors[l++] : right.factors[r++];
    }
    draft_add_copy(pool, product);
}

const Size *size_multiply(const Size *left, const Size *right)
{
    draft_start(left->pool, 0);
    for (int l = 0; l <= left->term_count; l++)
        for (int r = 0; r <= right->term_count; r++)
            draft_add_product(left->pool, term_at(left, l), term_at(right, r));
    return draft_finish(left->pool);
}

const Size *size_subtract(const Size *left, const Size *right)
{
    return size_sum(left->pool, (const Size *[]){left, right}, (int64_t[]){1, -1}, 2, 0);
}

const Size *size_plus(const Size *size, int64_t addend)
{
    return addend ? size_sum(size->pool, &size, &(int64_t){1}, 1, addend) : size;
}

const Size *size_times(const Size *size, int64_t factor)
{
    return factor == 1 ? size : size_sum(size->pool, &size, &factor, 1, 0);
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

// The terms that have the atom `power` times, without it.
static const Size *terms_with_power(const Size *size, const Atom *atom, int power)
{
    draft_start(size->pool, 0);
    for (int t = 0; t <= size->term_count; t++) {
        const Atom *factors[MAX_FACTORS];
        Term term = term_at(size, t), others = {term.coefficient, 0, factors};
        for (int f = 0; f < term.factor_count; f++)
            if (term.factors[f] != atom)
                factors[others.factor_count++] = term.factors[f];
        if (term.factor_count - others.factor_count == power)
            draft_add_copy(size->pool, others);
    }
    return draft_finish(size->pool);
}

bool size_split(const Size *size, const Atom *atom, const Size **coefficient, const Size **rest)
{
    for (int t = 0; t < size->term_count; t++)
        for (int f = 1; f < size->terms[t].factor_count; f++)
            if (size->terms[t].factors[f - 1] == atom && size->terms[t].factors[f] == atom)
                return false;
    *coefficient = terms_with_power(size, atom, 1);
    if (rest)
        *rest = terms_with_power(size, atom, 0);
    return true;
}
