// Integers of 4, 8 or 16 bits as fields of i32 words, the first in the lowest bits.
//
// Every dot-product instruction takes its operands so, and to all the rest of the compiler and the
// runtime such weights are an ordinary tensor of i32.
#pragma once

#include "ir/tensor/builder.h"

enum { WORD_BITS = 32 };

// From [..., 1] to [..., WORD_BITS / bits].
Node *build_fields(Builder *builder, Node *words, int bits, bool is_signed);
// The inverse, which keeps the low bits of each field.
Node *build_words(Builder *builder, Node *fields, int bits);

// Two products of a byte with weights no larger than this add up within 16 bits.
enum { SMALL_WEIGHT = 64 };
// Clamps fields that are known to be that small, which tells a kernel so. It skips the clamp.
Node *build_small(Builder *builder, Node *fields);

// Whether the value is fields of words, perhaps less a zero point and times a scale.
bool is_unpacked(const Node *node);
// Whether it takes apart words that were laid out for a kernel. That is done anew in each call,
// since keeping the result would take the memory that the words save.
bool unpacks_in_kernel(const Node *node);
