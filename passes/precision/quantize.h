// The rounding of one function's nodes, which the `quantize` pass and calibration share.
#pragma once

#include "passes/precision/calibration.h"
#include "passes/precision/quantized.h"

enum { INT4_BLOCK = 32 }; // weights that share a scale and a zero point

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
// 8 or 4. `rank` is that of the node's operand.
int rounded_bits(const Quantizer *quantizer, const Variable *weight, const WeightAxes *axes,
                 int rank);
// A node like that one on rounded operands, or NULL if none is rounded.
Node *build_rounded(Builder *builder, const Quantizer *quantizer, const Node *node,
                    Node *const *operands);

// Before the pass: sets Variable.grouping where it can.
void find_groupings(Module *module, int bits);
// The pass. `calibration` may be NULL.
void quantize_module(Module *module, int bits, Calibration *calibration);

static inline const char *layer_name(const Node *node)
{
    return node->origin.layer ? node->origin.layer : "";
}
