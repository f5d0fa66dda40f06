// Integer expressions over symbols: tensor extents, index maps and addresses all use them.
//
// A size is a polynomial in atoms, kept in a normal form and interned, so two sizes that the
// algebra can prove equal are the same pointer. Division rounds down.
#pragma once

#include "support/list.h"
#include "support/table.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct SizePool SizePool;
typedef struct Size Size;

// What a run-time size counts.
typedef enum { COUNTS_UNKNOWN, COUNTS_SAMPLES, COUNTS_STEPS, COUNTS_ELEMENTS } SizeRole;
enum { SIZE_ROLE_COUNT = COUNTS_ELEMENTS + 1 };

// The values that most calls will have. They steer schedules, and never change what is allowed.
typedef struct {
    int64_t low, high; // both 0 if nobody has said
} Expectation;

// Either a run-time size such as `batch`, which has no extent, or an axis in [0, extent).
typedef struct Symbol {
    const char *name; // a C identifier
    const Size *extent;
    const Size *value; // the symbol as an expression
    int position;      // which of an index map's axes it stands for (size_axis), or -1
    // Its least value: 0 for an axis, and 1 for a run-time size. A front end lowers that to 0
    // before it builds anything from the size, since proofs are remembered.
    int64_t least;
    SizeRole role;
    Expectation expected;
    bool is_found;    // by the call itself; see ir/tensor/found.h
    const Size *most; // that a found size can be, or NULL. No proof rests on it
} Symbol;

typedef LIST(const Symbol *) SymbolList;
typedef LIST(const Size *) SizeList;

typedef enum { ATOM_SYMBOL, ATOM_QUOTIENT, ATOM_MINIMUM, ATOM_MAXIMUM } AtomKind;

typedef struct {
    AtomKind kind;
    int order;      // of creation, which fixes the order of printing
    int64_t length; // see size_length
    const Symbol *symbol;
    const Size *left, *right;
} Atom;

enum { MAX_FACTORS = 11 };

typedef struct {
    int64_t coefficient;
    int64_t factor_count;
    const Atom *const *factors;
} Term;

struct Size {
    SizePool *pool;
    Size *same_bucket; // the next in the pool's hash table
    int64_t constant;
    int term_count;
    enum { SIGN_UNTRIED, SIGN_UNPROVED, SIGN_NONNEGATIVE } sign; // what range.c found
    Term terms[];
};

SizePool *size_pool_create(Arena *arena);
Arena *size_pool_arena(const SizePool *pool);

// Each call makes a distinct symbol. `extent` is NULL for a run-time size.
Symbol *symbol_create(SizePool *pool, const char *name, const Size *extent);
// A distinct symbol of which all that is known about `model` holds too.
Symbol *symbol_create_like(const Symbol *model, const char *name, const Size *extent);

// Sizes list their terms by the age of their axes.
bool symbol_is_older(const Symbol *symbol, const Symbol *other);

const Size *size_constant(SizePool *pool, int64_t value);
// The placeholder that index maps use for axis `position` of the node that holds them.
const Size *size_axis(SizePool *pool, int position);

// Arithmetic saturates, so that an absurd size fails a limit instead of wrapping around.
const Size *size_add(const Size *left, const Size *right);
const Size *size_subtract(const Size *left, const Size *right);
const Size *size_multiply(const Size *left, const Size *right);
const Size *size_divide(const Size *left, const Size *positive);
const Size *size_modulo(const Size *left, const Size *positive);
const Size *size_minimum(const Size *left, const Size *right);
const Size *size_maximum(const Size *left, const Size *right);
const Size *size_plus(const Size *size, int64_t addend);
const Size *size_times(const Size *size, int64_t factor);
const Size *size_over(const Size *size, int64_t divisor);
const Size *size_over_up(const Size *size, int64_t divisor);
// A quotient, a minimum or a maximum as it stands, with no simplification.
const Size *size_of_atom(AtomKind kind, const Size *left, const Size *right);

static inline bool size_is_constant(const Size *size)
{
    return size->term_count == 0;
}

static inline bool size_is(const Size *size, int64_t value)
{
    return size_is_constant(size) && size->constant == value;
}

// How many atoms it has when written out. Shared parts count each time, as they do in the work of
// printing it or substituting in it.
int64_t size_length(const Size *size);

bool symbols_contain(SymbolList symbols, const Symbol *symbol);
// The symbol, if that is all the size is; else NULL.
const Symbol *size_as_symbol(const Size *size);
bool size_depends_on(const Size *size, const Symbol *symbol);
bool size_depends_on_any(const Size *size, SymbolList symbols);
// Whether any of them does.
bool sizes_depend_on(SizeList sizes, const Symbol *symbol);
// The first symbol that passes the test, or NULL.
typedef bool SymbolTest(const Symbol *symbol, const void *context);
const Symbol *size_find_symbol(const Size *size, SymbolTest *test, const void *context);
// Appends the symbols that `symbols` lacks.
void size_collect_symbols(const Size *size, SymbolList *symbols);
// c where size = c × symbol + (something without it), or NULL if the size is not of that form.
const Size *size_coefficient(const Size *size, const Symbol *symbol);

// Replaces all the symbols at once, each by what `replacement` returns; NULL keeps it.
typedef const Size *SymbolMapping(const Symbol *symbol, void *context);
const Size *size_map(const Size *size, SymbolMapping *replacement, void *context);
// Appends each minimum and maximum in the size, after those that it holds.
void size_collect_limits(const Size *size, SizeList *limits);
// As size_map, and also replaces those of them that are keys of `limits` by their values.
const Size *size_map_limits(const Size *size, const Table *limits, SymbolMapping *replacement,
                            void *context);
const Size *size_substitute(const Size *size, const Symbol *symbol, const Size *value);
// Replaces size_axis(i) by values[i].
const Size *size_apply(const Size *size, const Size *const *values);

// The value when each symbol has the one that `value_of` gives it.
typedef int64_t SymbolValue(const Symbol *symbol, void *context);
int64_t size_evaluate(const Size *size, SymbolValue *value_of, void *context);

// For heuristics (expected.c). A run-time size is taken to be this unless more is known.
enum { TYPICAL_SIZE = 64 };
// The expected value at a place from 0, the lowest, to 1, on a logarithmic scale.
int64_t expected_at(Expectation expected, double place);
// The value when every run-time size is in the middle of its expected values, and every axis 0.
int64_t size_typical(const Size *size);
// Whether any run-time size in it has expected values.
bool size_is_expected(const Size *size);

// What holds for every value of the symbols (range.c). False means "not proved".
bool size_is_nonnegative(const Size *size);
bool size_is_below(const Size *size, const Size *limit);
// Whether every value is a multiple of `factor`.
bool size_is_multiple(const Size *size, int64_t factor);
// INT64_MAX or INT64_MIN when there is no bound.
int64_t size_upper_bound(const Size *size);
int64_t size_lower_bound(const Size *size);

// As the IR spells it (text.c): "(time + 1) / 2".
const char *size_text(const Size *size);
// The comparison that says `size >= 0`, such as "i1 + k0 < time".
const char *size_condition_text(const Size *size);
// As C. It may call nnc_floor_divide, nnc_minimum and nnc_maximum, and needs parentheses to be an
// operand, which size_operand_code adds.
const char *size_code(const Size *size);
const char *size_operand_code(const Size *size);
const char *size_condition_code(const Size *size);
