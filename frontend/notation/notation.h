// Index notation. Within it, each part of the formula is a term: a layer with an axis for each
// index in scope, so that operators, element-wise functions and defs need to know nothing of
// indices.
#pragma once

#include "frontend/check/expander.h"

enum { MAX_INDICES = 9 };

// Each has its extent. A term's axis d belongs to symbols[d].
typedef struct {
    int count;
    const Symbol *symbols[MAX_RANK];
} Indices;

// The left side of a statement, or a reduction within it.
struct Scope {
    Indices indices;
    int result_rank;    // how many of them are the statement's own
    const Table *bases; // by subscript expression: the Value in front of its brackets
};

// The settings of a layer that subscripts its first operand.
typedef struct {
    Indices indices;
    // By that operand's axis. NULL where the next of the other operands gives the subscript.
    const Size *subscripts[MAX_RANK];
} Read;

// ---- prepare.c ----

// Whether it calls the built-in sum, mean, max or min with these many arguments, the last `over`.
bool is_reduction(const Expander *expander, const Expression *call, size_t arguments);
// A name or a range, or the items of a list of them.
ItemList list_indices(Arena *arena, const Expression *over);
bool mentions(const Expression *expression, const char *name);
// The formula with each `if` decided and each piped reduction made a call. Evaluates what it
// subscripts into `bases`. NULL after an error.
const Expression *prepare_formula(Call *call, ItemList indices, const Expression *formula,
                                  Table *bases);

// ---- read.c ----

// A term's type, if it varies along the indices whose bits are set.
Type term_type(const Call *call, const Indices *indices, unsigned used);
Layer *add_read(Call *call, const Scope *scope, Layer *x, ValueList subscripts);

// ---- access.c ----

// An element of the node, at subscripts that are formulas of a domain's indices.
typedef struct {
    Node *node;
    const Size *subscripts[MAX_RANK];
    Node *picks[MAX_RANK]; // the subscripts that come from data, where the above are NULL
} Access;

typedef struct {
    const Indices *written;
    const Size *values[MAX_RANK]; // of each written index, until the domain is refined
    Indices indices;
    int kept; // how many of them belong to the result; the others are summed
} Domain;

// Bit d is set if the size depends on index d.
unsigned indices_in(const Size *size, const Indices *indices);
Shape shape_of_indices(const Indices *indices);
// The indices that a term of that shape does not vary along get extent 1.
Domain make_domain(Lowering *at, const Indices *written, const Shape *shape, int kept);
Access access_of_read(Lowering *at, const Domain *domain, const Layer *read);
Access access_of_term(const Domain *domain, Node *term);
// Splits an index p into p // n and p % n, wherever the subscripts ask for one of those.
void refine_domain(Domain *domain, Access *accesses, size_t count);
// Gives the node an axis for each index of a subscript such as `4 * i + j`, where j < 4.
void split_digits(Lowering *at, const Indices *indices, Access *access);
bool access_is_affine(const Access *access, const Indices *indices);
IndexMap access_map(Lowering *at, const Access *access, const Indices *axes);
// A node with these axes.
Node *build_access(Lowering *at, Access access, const Indices *axes);
Node *lower_read(Lowering *at);

// ---- contraction.c ----

// Combines the term along the indices past the first `kept`. `function` is "sum", "mean", ….
Layer *add_index_reduction(Call *call, const char *function, const Indices *indices, int kept,
                           Layer *term);
