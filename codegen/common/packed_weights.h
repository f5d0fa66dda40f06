// Recognises weights that are fields of words, as the pass `pack-products` leaves them.
#pragma once

#include "ir/kernel/kernel.h"

typedef struct {
    const Symbol *field;        // the reduced axis that counts a word's; NULL for any other weights
    const Scalar *word;         // a load
    const Scalar *zero, *scale; // loads, for weights that are widened
    int bits;
    bool is_small; // build_small says so
} PackedWeights;

// Of a contraction of floats, whose weights are (field - zero) × scale.
PackedWeights find_widened_weights(const Stage *stage);
// Of a contraction of unsigned bytes, whose weights are signed ones.
PackedWeights find_byte_weights(const Stage *stage);

// Whether the scalar is a load, and no gather, of memory that is stored so.
bool is_load_of(const Scalar *scalar, StoredAs stored);
