// Gives a convolution with few channels a padded copy of its input, if many of its windows touch
// the border. Sorting out which of their taps exist costs more than so few products.
#include "passes/layout/groups.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

#include <math.h>

// With more channels, a tap's products outweigh finding it. A vector of AVX-512 has this many.
enum { MOST_CHANNELS = 16 };
// The copy costs every window something, so this share of them must gain. There it saves about a
// twentieth of the instructions for three channels.
static const double least_border_share = 1.0 / 16;

// Along one axis of the image.
typedef struct {
    int64_t low, high;  // the least and the greatest index that they read
    double inner_share; // of those that lie wholly inside
} Windows;

// The extent of the axis that the term steps along, or 0 if that is not constant.
static int64_t term_extent(const Node *contract, const Term *term)
{
    int axis = term->factors[0]->kind == ATOM_SYMBOL ? term->factors[0]->symbol->position : -1;
    int rank = contract->shape.rank;
    if (axis < 0 || term->coefficient < 0)
        return 0;
    const Size *extent =
        axis < rank ? contract->shape.extents[axis] : contract->summed.extents[axis - rank];
    return size_is_constant(extent) ? extent->constant : 0;
}

// False unless the index is stride × window + dilation × tap + a constant.
static bool find_windows(const Node *contract, const Size *index, int64_t length, Windows *windows)
{
    int64_t count = index->term_count == 2 ? term_extent(contract, &index->terms[0]) : 0;
    int64_t taps = count ? term_extent(contract, &index->terms[1]) : 0;
    if (!taps)
        return false;
    int64_t stride = index->terms[0].coefficient, span = index->terms[1].coefficient * (taps - 1);
    int64_t low = index->constant, high = low + stride * (count - 1) + span;
    int64_t before = low < 0 ? (stride - 1 - low) / stride : 0;
    int64_t after = high >= length ? (high - length + stride) / stride : 0;
    *windows = (Windows){low, high, fmax(0, 1 - (double)(before + after) / (double)count)};
    return true;
}

// The axis of the left operand that is summed over whole, if it is the only one and is short.
static int shallow_channels(const Node *contract)
{
    const Shape *shape = &contract->operands[0]->shape;
    int channels = -1;
    for (int d = 0; d < shape->rank; d++) {
        if (index_map_plain_axis(&contract->maps[0], d) < contract->shape.rank)
            continue;
        if (channels >= 0 || size_upper_bound(shape->extents[d]) > MOST_CHANNELS)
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

static Node *pad_input(Builder *builder, const Node *node, Node *const *operands, void *target)
{
    int channels = node->opcode == OP_CONTRACT ? shallow_channels(node) : -1;
    if (channels < 0 || narrow_group_axis(target, node) >= 0)
        return NULL;
    Node contract = *node;
    Shape padded = operands[0]->shape;
    IndexMap source = index_map_identity(builder->module->sizes, padded.rank);
    int bordered = 0;
    double inner_share = 1;
    for (int d = 0; d < padded.rank; d++) {
        const Size **index = &contract.maps[0].index[d];
        Windows windows;
        if (index_map_plain_axis(&node->maps[0], d) >= 0)
            continue;
        if (node->maps[0].divisor[d] ||
            !find_windows(node, *index, size_lower_bound(padded.extents[d]), &windows))
            return NULL;
        bordered += windows.inner_share < 1;
        inner_share *= windows.inner_share;
        padded.extents[d] = size_constant(builder->module->sizes, windows.high - windows.low + 1);
        source.index[d] = size_plus(source.index[d], windows.low);
        *index = size_plus(*index, -windows.low);
    }
    if (bordered < 2 || 1 - inner_share < least_border_share || is_depthwise(node, channels))
        return NULL;
    Node *copy = build_copy(builder, build_view(builder, operands[0], padded, source, 0),
                            with_innermost(padded.rank, channels));
    return build_like(builder, &contract, (Node *[]){copy, operands[1]});
}

void pad_inputs(Module *module, const Target *target)
{
    FOR_EACH (function, module->functions)
        if (!target->copies_operands && function->kind == FUNCTION_RUN)
            rewrite_function(module, function, pad_input, (void *)target);
}
