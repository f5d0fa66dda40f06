// The rounding of one function's nodes, which the `quantize` pass and calibration share.
#pragma once

#include "passes/precision/calibration.h"
#include "passes/precision/quantized.h"

typedef struct {
    int bits;
    const Calibration *calibration; // may be NULL
    const bool *fixed;
    const Variable **weights; // by node id: the largest that goes into it, or NULL
    Table embeddings;         // the weights that are gathered from
} Quantizer;

Quantizer quantizer_create(const Module *module, const Function *function, int bits,
                           const Calibration *calibration);

// The weight that is rounded for the node, if any.
const Variable *rounded_weight(Builder *builder, const Quantizer *quantizer, const Node *node,
                               Node *const *operands);
// A node like that one on rounded operands, or NULL if none is rounded.
Node *build_rounded(Builder *builder, const Quantizer *quantizer, const Node *node,
                    Node *const *operands);

// The pass. `calibration` may be NULL.
void quantize_module(Module *module, int bits, Calibration *calibration);

static inline const char *layer_name(const Node *node)
{
    return node->origin.layer ? node->origin.layer : "";
}
