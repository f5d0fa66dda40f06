// Rounds the weights that inference multiplies by or gathers from, under --quantize, and what it
// multiplies them by, under --calibrate.
//
// The rounded weights are a new value, so the parameters stay exact for `get`, `save` and training,
// and `prepare` rounds whatever has been loaded. Assumes that norms are folded into the weights.
// Embedded weights are stored in the same steps, so runtime/core/steps.h must agree with this.
#include "passes/precision/quantize.h"

#include "ir/tensor/views.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

#include <float.h>
#include <math.h>

enum { LEAST_WEIGHTS = 4096 }; // fewer would save nothing that shows

static Node *build_whole(Builder *builder, Node *value, double low, double high)
{
    value = build_with_constant(builder, OP_MAXIMUM, value, low);
    return build_cast(builder, build_with_constant(builder, OP_MINIMUM, value, high), ELEMENT_I32);
}

// A scale of 0 has only zeros to round. NaN and infinity stay in the scale, and so in the results.
static Node *build_steps(Builder *builder, Node *value, Node *scale)
{
    Node *is_zero = build_with_constant(builder, OP_EQUAL, scale, 0);
    Node *divisor = build_select(builder, is_zero, build_constant(builder, ELEMENT_F32, 1), scale);
    return build_unary(builder, OP_ROUND, build_divide(builder, value, divisor));
}

// Symmetric, so that products of integers need no sums of their rows.
static Node *round_to_8_bits(Builder *builder, Node *weights, unsigned summed)
{
    Node *largest =
        build_reduce(builder, COMBINE_MAXIMUM, build_unary(builder, OP_ABS, weights), summed);
    Node *scale = build_with_constant(builder, OP_DIVIDE, largest, INT8_MAX);
    Node *integers =
        build_whole(builder, build_steps(builder, weights, scale), -INT8_MAX, INT8_MAX);
    return build_multiply(builder, build_cast(builder, integers, ELEMENT_F32), scale);
}

// Sixteen steps from each block's least weight to its greatest, one of which is 0.
static Node *round_to_4_bits(Builder *builder, Node *weights, int depth)
{
    enum { LAST_STEP = 15 };
    SizePool *pool = builder->module->sizes;
    const Size *start = size_constant(pool, 0), *length = weights->shape.extents[depth];
    const Size *count = size_over_up(length, INT4_BLOCK);
    Node *padded = build_slice(builder, weights, depth, start, size_times(count, INT4_BLOCK));
    Shape shape = {0};
    for (int d = 0; d < weights->shape.rank; d++) {
        if (d == depth)
            shape_append(&shape, count);
        shape_append(&shape,
                     d == depth ? size_constant(pool, INT4_BLOCK) : weights->shape.extents[d]);
    }
    Node *blocks = build_reshape(builder, padded, shape);
    unsigned within = 1U << (depth + 1);
    Node *above =
        build_unary(builder, OP_RELU, build_reduce(builder, COMBINE_MAXIMUM, blocks, within));
    Node *below = build_unary(
        builder, OP_RELU,
        build_unary(builder, OP_NEGATE, build_reduce(builder, COMBINE_MINIMUM, blocks, within)));
    Node *scale =
        build_with_constant(builder, OP_DIVIDE, build_add(builder, above, below), LAST_STEP);
    Node *zero = build_steps(builder, below, scale);
    Node *integers = build_whole(
        builder, build_add(builder, build_steps(builder, blocks, scale), zero), 0, LAST_STEP);
    Node *centred = build_subtract(builder, integers, build_whole(builder, zero, 0, LAST_STEP));
    Node *rounded = build_multiply(builder, build_cast(builder, centred, ELEMENT_F32), scale);
    return build_slice(builder, build_reshape(builder, rounded, padded->shape), depth, start,
                       length);
}

// Beneath any transposition, so that a tied embedding is rounded once.
static Node *round_weights(Builder *builder, Node *weights, WeightAxes axes, int bits)
{
    int rank = weights->shape.rank, order[MAX_RANK];
    bool turns = weights->opcode == OP_VIEW && weights->operands[0]->shape.rank == rank &&
                 view_is_permutation(weights, order);
    for (int d = 0; turns && d < rank; d++)
        turns = order[d] >= 0;
    if (turns) {
        for (int place = 0; place < rank; place++)
            axes.order[place] = order[axes.order[place]];
        return build_permute(builder, round_weights(builder, weights->operands[0], axes, bits),
                             order);
    }
    if (bits == 4)
        return round_to_4_bits(builder, weights, axes.order[rank - 1]);
    unsigned summed = 0;
    for (int place = axes.column_place + 1; place < rank; place++)
        summed |= 1U << axes.order[place];
    return round_to_8_bits(builder, weights, summed);
}

// 256 steps over the range, which includes 0. Values beyond it get the nearest step.
static Node *round_activations(Builder *builder, Node *value, const Measured *range)
{
    float scale = (float)((range->greatest - range->least) / UINT8_MAX);
    scale = scale < FLT_MIN ? 1 : scale;
    double zero = rint(-range->least / scale);
    Node *steps =
        build_unary(builder, OP_ROUND, build_with_constant(builder, OP_MULTIPLY, value, 1 / scale));
    Node *integers =
        build_whole(builder, build_with_constant(builder, OP_ADD, steps, zero), 0, UINT8_MAX);
    Node *centred = build_with_constant(builder, OP_SUBTRACT, integers, zero);
    return build_with_constant(builder, OP_MULTIPLY, build_cast(builder, centred, ELEMENT_F32),
                               scale);
}

static int64_t element_count(const Module *module, const Variable *variable)
{
    return variable ? shape_count(module->sizes, &variable->shape)->constant : 0;
}

static Table find_embeddings(const Module *module)
{
    Table embeddings = {.arena = module->arena};
    FOR_EACH (function, module->functions)
        FOR_EACH (node, function->nodes)
            if (node->opcode == OP_GATHER && beneath_views(node->operands[0])->variable)
                table_put_pointer(&embeddings, beneath_views(node->operands[0])->variable, node);
    return embeddings;
}

Quantizer quantizer_create(const Module *module, const Function *function, int bits,
                           const Calibration *calibration)
{
    const Variable **weights = NEW_ARRAY(module->arena, const Variable *, function->nodes.count);
    FOR_EACH (node, function->nodes) {
        if (node->variable &&
            (node->variable->role == ROLE_PARAMETER || node->variable->role == ROLE_STATISTIC))
            weights[node->id] = node->variable;
        for (int i = 0; i < node->operand_count; i++) {
            const Variable *weight = weights[node->operands[i]->id];
            if (element_count(module, weight) > element_count(module, weights[node->id]))
                weights[node->id] = weight;
        }
    }
    return (Quantizer){bits, calibration, find_fixed_values(module, function), weights,
                       find_embeddings(module)};
}

// Tables that are no weights, such as a Fourier transform's, stay exact.
const Variable *rounded_weight(Builder *builder, const Quantizer *quantizer, const Node *node,
                               Node *const *operands)
{
    int which = weight_operand(node);
    WeightAxes axes;
    if (node->element != ELEMENT_F32 || !find_weight_axes(node, quantizer->fixed, &axes) ||
        axes.groups * axes.columns * axes.taps * axes.depth < LEAST_WEIGHTS ||
        take_apart(builder, operands[which], &(Quantized){0}))
        return NULL;
    return quantizer->weights[node->operands[which]->id];
}

int rounded_bits(const Quantizer *quantizer, const Variable *weight, const WeightAxes *axes,
                 int rank)
{
    // A tied embedding in 4 bits costs SmolLM2 nearly as much perplexity as all its other weights.
    bool has_blocks = axes->depth >= INT4_BLOCK && rank < MAX_RANK;
    return has_blocks && !table_get_pointer(&quantizer->embeddings, weight) ? quantizer->bits : 8;
}

Node *build_rounded(Builder *builder, const Quantizer *quantizer, const Node *node,
                    Node *const *operands)
{
    const Variable *weight = rounded_weight(builder, quantizer, node, operands);
    WeightAxes axes;
    if (!weight || !find_weight_axes(node, quantizer->fixed, &axes))
        return NULL;
    int which = weight_operand(node);
    Node *sides[] = {operands[0], operands[1]};
    int bits = rounded_bits(quantizer, weight, &axes, sides[which]->shape.rank);
    sides[which] = round_weights(builder, sides[which], axes, bits);
    const Measured *range =
        quantizer->calibration && node->opcode == OP_CONTRACT
            ? find_measured(quantizer->calibration, layer_name(node), weight->name)
            : NULL;
    if (range)
        sides[0] = round_activations(builder, sides[0], range);
    return build_like(builder, node, sides);
}

static Node *quantize(Builder *builder, const Node *node, Node *const *operands, void *quantizer)
{
    return build_rounded(builder, quantizer, node, operands);
}

void quantize_module(Module *module, int bits, Calibration *calibration)
{
    if (calibration && calibration->stage != CALIBRATION_DONE)
        add_gauges(module, calibration);
    else
        FOR_EACH (function, module->functions) {
            if (!function_is_inference(function->kind))
                continue;
            Quantizer quantizer = quantizer_create(module, function, bits, calibration);
            rewrite_function(module, function, quantize, &quantizer);
        }
    share_common_values(module);
}
