// Gives a convolution over a small image with few channels a padded copy of its input. Most of its
// windows would touch the border, and sorting out which taps exist costs more than their products.
#include "passes/passes.h"
#include "passes/rewrite.h"

#include <stdlib.h>
#define WIDEST_IMAGE (getenv("X") ? 100000 : 64) // wider ones are mostly interior

typedef struct {
    int64_t low, high;
} Reach;

// The least and the greatest value of an index, if it is a window: a sum of axes of constant
// extent.
static bool find_reach(const Node *contract, const Size *index, Reach *reach)
{
    *reach = (Reach){index->constant, index->constant};
    for (int t = 0; t < index->term_count; t++) {
        const Term *term = &index->terms[t];
        int axis = term->factors[0]->kind == ATOM_SYMBOL ? term->factors[0]->symbol->position : -1;
        if (axis < 0 || term->coefficient < 0)
            return false;
        int rank = contract->shape.rank;
        const Size *extent =
            axis < rank ? contract->shape.extents[axis] : contract->summed.extents[axis - rank];
        if (!size_is_constant(extent))
            return false;
        reach->high += term->coefficient * (extent->constant - 1);
    }
    return index->term_count == 2;
}

// The axis of the left operand that is summed over whole, if it is the only one and is short.
static int shallow_channels(const Node *contract, int64_t most)
{
    const Shape *shape = &contract->operands[0]->shape;
    int channels = -1;
    for (int d = 0; d < shape->rank; d++) {
        if (index_map_plain_axis(&contract->maps[0], d) < contract->shape.rank)
            continue;
        if (channels >= 0 || size_upper_bound(shape->extents[d]) > most)
            return -1;
        channels = d;
    }
    return channels;
}

// A depthwise convolution walks its input differently, and has no such cost.
static bool is_depthwise(const Node *contract, int channels)
{
    if (!size_is(contract->operands[0]->shape.extents[channels], 1))
        return false;
    for (int axis = 0; axis < contract->shape.rank; axis++)
        if (index_map_find(&contract->maps[0], axis) >= 0 &&
            index_map_find(&contract->maps[1], axis) >= 0)
            return true;
    return false;
}

static Layout with_innermost(int rank, int axis)
{
    Layout layout = {.permuted = true};
    for (int position = 0; position < rank; position++)
        layout.order[position] = position == rank - 1 ? axis : position + (position >= axis);
    return layout;
}

static Node *pad_input(Builder *builder, const Node *node, Node *const *operands, void *context)
{
    const Target *target = context;
    int channels =
        node->opcode == OP_CONTRACT ? shallow_channels(node, target->padded_channels) : -1;
    if (channels < 0)
        return NULL;
    Node contract = *node;
    Shape padded = operands[0]->shape;
    IndexMap source = index_map_identity(builder->module->sizes, padded.rank);
    int bordered = 0;
    for (int d = 0; d < padded.rank; d++) {
        const Size **index = &contract.maps[0].index[d];
        Reach reach;
        if (index_map_plain_axis(&node->maps[0], d) >= 0)
            continue;
        if (node->maps[0].divisor[d] || !find_reach(node, *index, &reach) ||
            reach.high - reach.low >= WIDEST_IMAGE)
            return NULL;
        bordered += reach.low < 0 || reach.high >= size_lower_bound(padded.extents[d]);
        padded.extents[d] = size_constant(builder->module->sizes, reach.high - reach.low + 1);
        source.index[d] = size_plus(source.index[d], reach.low);
        *index = size_plus(*index, -reach.low);
    }
    if (bordered < 2 || is_depthwise(node, channels))
        return NULL;
    Node *copy = build_copy(builder, build_view(builder, operands[0], padded, source, 0),
                            with_innermost(padded.rank, channels));
    return build_like(builder, &contract, (Node *[]){copy, operands[1]});
}

void pad_inputs(Module *module, const Target *target)
{
    FOR_EACH (function, module->functions)
        if (target->padded_channels && function->kind == FUNCTION_RUN)
            rewrite_function(module, function, pad_input, (void *)target);
}
