// What the files in this folder share.
#pragma once

#include "ir/size/size.h"

struct SizePool {
    Arena *arena;
    Size **buckets;
    size_t size_count, bucket_count;
    Table atoms;
    SizeList axes;
    int atom_count;

    // The sum being formed, and the factors of its new terms. Only a finished sum takes memory.
    int64_t constant;
    LIST(Term) terms;
    LIST(const Atom *) factors;
};

// Arithmetic sticks at this magnitude.
#define SIZE_LIMIT (INT64_C(1) << 62)

int64_t saturating_add(int64_t left, int64_t right);
int64_t saturating_multiply(int64_t left, int64_t right);
int64_t floor_divide(int64_t dividend, int64_t positive);

const Size *size_of_term(SizePool *pool, const Term *term);
// Of weights[i] × addends[i], and the constant.
const Size *size_sum(SizePool *pool, const Size *const *addends, const int64_t *weights, int count,
                     int64_t constant);
// Finds c and rest where size = c × atom + rest. False if the atom is squared. `rest` may
// be NULL.
bool size_split(const Size *size, const Atom *atom, const Size **coefficient, const Size **rest);
bool atom_depends_on(const Atom *atom, const Symbol *symbol);
