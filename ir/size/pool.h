// What the size_*.c files share.
#pragma once

#include "ir/size/size.h"

struct SizePool {
    Arena *arena;
    Table sizes, atoms, signs;
    SizeList axes;
    int atom_count;
};

// Arithmetic sticks at this magnitude.
#define SIZE_LIMIT (INT64_C(1) << 62)

int64_t saturating_add(int64_t left, int64_t right);
int64_t saturating_multiply(int64_t left, int64_t right);
int64_t floor_divide(int64_t dividend, int64_t positive);

const Size *size_of_term(SizePool *pool, const Term *term);
// Of at least one addend. It leaves no partial sums behind in the pool.
const Size *size_sum(const Size *const *addends, int64_t count);
// An atom as it stands, with no simplification.
const Size *size_of_atom(AtomKind kind, const Size *left, const Size *right);
// Finds c and rest where size = c × atom + rest. False if the atom is squared.
bool size_split(const Size *size, const Atom *atom, const Size **coefficient, const Size **rest);
bool atom_depends_on(const Atom *atom, const Symbol *symbol);
