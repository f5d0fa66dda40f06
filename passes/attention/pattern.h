// Attention as a file writes it out: a product, changes to the scores, a softmax over the last
// axis, changes to the weights, and another product. Nothing else reads what lies between.
#pragma once

#include "ir/tensor/module.h"

typedef enum {
    LINK_REGROUP, // a reshape of the leading axes, or a view between lengths that must be equal
    LINK_SCALE,   // of the scores, by what is the same for all keys
    LINK_SHIFT,
    LINK_REPLACE, // some of the scores
    LINK_CLEAR_NAN,
    LINK_WEIGH, // the weights are multiplied
    LINK_DROP,  // some of them become 0
} LinkKind;

typedef struct {
    LinkKind kind;
    const Node *node;
    int side; // the operand that carries the scores or the weights
} Link;

typedef struct {
    const Node *scores, *mix; // the products
    int query_side, value_side;
    LIST(Link) links; // from the one to the other
} Pattern;

// `uses` is from count_uses.
bool match_attention(const Module *module, const int *uses, const Node *mix, Pattern *pattern);
