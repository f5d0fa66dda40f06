// Chooses how each value would lie in memory.
//
// A contraction runs its vectors along one axis of its right operand, so that axis goes innermost
// in the operand and in the result; for a convolution this makes channels last. The other values
// follow their operands. Guarantees a copy, packed for the target, where a right operand lies
// otherwise.
#include "ir/tensor/attention.h"
#include "ir/tensor/views.h"
#include "ir/tensor/words.h"
#include "passes/layout/groups.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

#include <math.h>

enum { NARROW = 4 }; // fewer columns than this leave most of any vector idle

// Roughly how far apart neighbours lie along each axis; 0 where it does not matter. Only their
// order counts, so 0.5 and 0.25 move an axis inside any that a layout has.
typedef struct {
    double along[MAX_RANK];
    bool chosen; // by a contraction, rather than by the caller's layout
} Strides;

typedef struct {
    const Module *module;
    const Target *target;
    const bool *fixed;
    bool inference;
    Table strides; // by new node
    bool slender;
    Table transposed; // by new node: its copy with the samples innermost
} Chooser;

// Axes that do not matter go outermost.
static Layout layout_from(const Strides *strides, const Shape *shape)
{
    Layout layout = {.permuted = true};
    double keys[MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++) {
        keys[axis] = strides->along[axis] == 0 || size_is(shape->extents[axis], 1)
                         ? INFINITY
                         : strides->along[axis];
        int position = axis;
        for (; position > 0 && keys[layout.order[position - 1]] < keys[axis]; position--)
            layout.order[position] = layout.order[position - 1];
        layout.order[position] = axis;
    }
    return layout_equal(&layout, &(Layout){0}, shape) ? (Layout){0} : layout;
}

static Strides strides_from(const Layout *layout, const Shape *shape, bool chosen)
{
    Strides strides = {.chosen = chosen};
    double stride = 1;
    for (int position = shape->rank - 1; position >= 0; position--) {
        int axis = layout_axis(layout, position);
        strides.along[axis] = size_is(shape->extents[axis], 1) ? 0 : stride;
        stride *= (double)size_typical(shape->extents[axis]);
    }
    return strides;
}

static const Strides *strides_of(const Chooser *chooser, const Node *node)
{
    return table_get_pointer(&chooser->strides, node);
}

static double stride_through(const Strides *operand, const IndexMap *map, int axis)
{
    int d = index_map_find(map, axis);
    if (d < 0)
        return 0;
    const Symbol *symbol = size_as_symbol(size_axis(map->index[d]->pool, axis));
    return operand->along[d] * fabs((double)size_coefficient(map->index[d], symbol)->constant);
}

static Strides strides_after_reshape(SizePool *pool, const Strides *operand, const Node *reshape)
{
    Strides strides = {.chosen = operand->chosen};
    AxisRun runs[MAX_RANK];
    int count = reshape_runs(pool, &reshape->operands[0]->shape, &reshape->shape, runs);
    for (const AxisRun *run = runs; run < runs + count; run++) {
        double stride = 0;
        for (int d = run->from_begin; d < run->from_end; d++)
            if (operand->along[d] != 0 && (stride == 0 || operand->along[d] < stride))
                stride = operand->along[d];
        for (int d = run->to_end - 1; d >= run->to_begin; d--) {
            strides.along[d] = stride;
            stride *= (double)size_typical(reshape->shape.extents[d]);
        }
    }
    return strides;
}

// The operand with a say in the most axes leads; among equals, one laid out by a contraction.
static Strides leading_strides(const Chooser *chooser, const Node *node)
{
    Strides best = {0};
    int best_score = -1;
    for (int i = 0; i < node->operand_count && node->operands[i]; i++) {
        const Strides *strides = strides_of(chooser, node->operands[i]);
        int score = strides->chosen;
        for (int d = 0; d < node->operands[i]->shape.rank; d++)
            score += 2 * (strides->along[d] != 0);
        if (score > best_score) {
            best_score = score;
            best = *strides;
        }
    }
    return best;
}

// The steps come one at a time, so their axis is never innermost.
static Strides strides_of_scan(const Chooser *chooser, const Node *scan)
{
    Strides strides = leading_strides(chooser, scan);
    Layout layout = layout_from(&strides, &scan->shape);
    int last = scan->shape.rank - 1;
    if (last < 1 || layout_axis(&layout, last) != scan->axis)
        return strides;
    strides = strides_from(&layout, &scan->shape, false);
    int inner = layout_axis(&layout, last - 1);
    strides.along[scan->axis] = (double)size_typical(scan->shape.extents[inner]);
    strides.along[inner] = 1;
    return strides;
}

// Each result lies as the matrix that it stands beside, with its depth innermost.
static Strides strides_of_attention(const Chooser *chooser, const Node *attend)
{
    int beside = yield_is_gradient(attend->yield) ? attend->yield - YIELD_QUERY_GRADIENT : 0;
    Strides strides = *strides_of(chooser, attend->operands[ATTEND_QUERIES + beside]);
    strides.along[attend->shape.rank + DEPTH_AXIS] = 0.25;
    strides.chosen = true;
    return strides;
}

static Strides preferred_strides(const Chooser *chooser, SizePool *pool, const Node *node)
{
    if (node->opcode == OP_LOAD || node->opcode == OP_COPY)
        return strides_from(node->variable ? &node->variable->layout : &node->layout, &node->shape,
                            !node->variable);
    if (node->opcode == OP_SCATTER_ADD)
        return strides_from(&(Layout){0}, &node->shape, false);
    if (node->opcode == OP_ATTEND)
        return strides_of_attention(chooser, node);
    if (node->opcode == OP_SCAN)
        return strides_of_scan(chooser, node);
    if (node->opcode == OP_RESHAPE)
        return strides_after_reshape(pool, strides_of(chooser, node->operands[0]), node);
    if (!opcode_has_maps(node->opcode))
        return leading_strides(chooser, node);
    const Strides *operand = strides_of(chooser, node->operands[0]);
    Strides strides = {.chosen = operand->chosen};
    for (int axis = 0; axis < node->shape.rank; axis++)
        strides.along[axis] = stride_through(operand, &node->maps[0], axis);
    return strides;
}

static Node *settle(Chooser *chooser, Node *node, Strides strides)
{
    if (node->opcode != OP_COPY && node->opcode != OP_LOAD)
        node->layout = layout_from(&strides, &node->shape);
    // What is stored is dense. Views keep their operand's strides, and broadcasts their
    // indifference.
    if (node->opcode == OP_CONTRACT || node->opcode == OP_REDUCE || node->opcode == OP_CONCAT ||
        node->opcode == OP_GATHER || node->opcode == OP_ATTEND)
        strides = strides_from(&node->layout, &node->shape, strides.chosen);
    for (int axis = 0; axis < node->shape.rank; axis++)
        if (size_is(node->shape.extents[axis], 1))
            strides.along[axis] = 0;
    table_put_pointer(&chooser->strides, node,
                      arena_copy(chooser->strides.arena, &strides, sizeof strides));
    return node;
}

static bool is_innermost(const Strides *strides, int d)
{
    return strides->along[d] == 1;
}

// Members never share a vector, so that each gets the same bits however many there are.
static bool counts_members(const Module *module, const Node *contract, int axis)
{
    return axis == 0 && module->ensemble.has_axis && contract->shape.rank > 0 &&
           size_is(contract->shape.extents[0], module->ensemble.members);
}

typedef struct {
    int axis, operand_axis; // -1 if there is none
    int64_t columns;
    bool shared; // the other operand varies along it too, as in a depthwise convolution
} Vector;

// The best axis for vectors if operand `side` is on the right.
static Vector find_vector(const Chooser *chooser, const Node *contract, int side, bool repacked)
{
    Vector best = {-1, -1, 0, false};
    double best_score = 0;
    for (int d = 0; d < contract->maps[side].rank; d++) {
        int axis = index_map_plain_axis(&contract->maps[side], d);
        if (axis < 0 || axis >= contract->shape.rank || size_is(contract->shape.extents[axis], 1) ||
            counts_members(chooser->module, contract, axis))
            continue;
        Vector vector = {axis, d, size_typical(contract->shape.extents[axis]),
                         index_map_find(&contract->maps[!side], axis) >= 0};
        if (vector.shared && stride_through(strides_of(chooser, contract->operands[!side]),
                                            &contract->maps[!side], axis) > NARROW)
            continue;
        double score = vector.shared ? NARROW - 0.5 : (double)vector.columns;
        if (side == 1 && axis == narrow_group_axis(chooser->target, contract))
            continue; // it lies just outside the filters
        if (!repacked && vector.columns >= NARROW &&
            is_innermost(strides_of(chooser, contract->operands[side]), d))
            score *= 1e6; // needing no copy outweighs any number of columns
        if (score > best_score) {
            best_score = score;
            best = vector;
        }
    }
    return best;
}

// A depthwise filter that leaves the first-level cache comes back as one stream if it is in panels,
// and otherwise as one for each tap.
static bool is_large_filter(const Chooser *chooser, const Node *weights)
{
    enum { LEAST_ELEMENTS = 4096 };
    return chooser->target->vector_bytes &&
           size_typical(shape_count(chooser->module->sizes, &weights->shape)) >= LEAST_ELEMENTS;
}

// The right operand in the order that the contraction walks it: the left's, then the vector.
static Node *pack(Chooser *chooser, Builder *builder, const Node *contract, Vector vector,
                  bool weights)
{
    Node *right = contract->operands[1];
    const Strides *left = strides_of(chooser, contract->operands[0]);
    Strides strides = {0};
    for (int axis = 0; axis < contract->shape.rank + contract->summed.rank; axis++) {
        int d = index_map_find(&contract->maps[1], axis);
        if (d >= 0 && axis >= contract->shape.rank)
            strides.along[d] = 1 + stride_through(left, &contract->maps[0], axis);
    }
    strides.along[vector.operand_axis] = 0.5;
    int group = narrow_group_axis(chooser->target, contract);
    if (group >= 0)
        strides.along[index_map_find(&contract->maps[1], group)] = 0.75;
    Layout layout = layout_from(&strides, &right->shape);
    if (weights && (!vector.shared || is_large_filter(chooser, right)) && group < 0 &&
        layout_axis(&layout, right->shape.rank - 1) == vector.operand_axis)
        layout.panel =
            chooser->target->panel_width(chooser->target, right->element, vector.columns);
    else if (is_innermost(strides_of(chooser, right), vector.operand_axis))
        return right;
    Builder as_weights = *builder;
    if (builder->origin.layer)
        as_weights.origin.layer =
            arena_format(builder->module->arena, "%s.packed", builder->origin.layer);
    Node *copy = build_copy(&as_weights, right, layout);
    return settle(chooser, copy, strides_from(&layout, &right->shape, true));
}

// Whether both operands are contiguous along one summed axis. A recurrence is left out, because
// it loads its weights once, by columns.
static bool sums_contiguously(const Chooser *chooser, const Node *contract)
{
    const Strides *left = strides_of(chooser, contract->operands[0]);
    for (int d = 0; d < contract->maps[1].rank; d++) {
        int axis = index_map_plain_axis(&contract->maps[1], d);
        if (axis >= contract->shape.rank &&
            is_innermost(strides_of(chooser, contract->operands[1]), d) &&
            stride_through(left, &contract->maps[0], axis) == 1)
            return contract->operands[0]->opcode != OP_SCAN;
    }
    return false;
}

static Node *lay_out_contraction(Chooser *chooser, Builder *builder, const Node *old,
                                 Node *const *operands)
{
    Node contract = *old, *sides[] = {operands[0], operands[1]};
    contract.operands = sides;
    bool weights = chooser->fixed[old->operands[1]->id];
    Vector vector = find_vector(chooser, &contract, 1, weights);
    Vector turned = find_vector(chooser, &contract, 0, false);
    if (!weights && vector.columns < NARROW && turned.columns > vector.columns &&
        is_innermost(strides_of(chooser, sides[0]), turned.operand_axis)) {
        vector = turned;
        for (int side = 0; side < 2; side++) {
            sides[side] = operands[!side];
            contract.maps[side] = old->maps[!side];
        }
    }
    // Packing weights is free in inference; in training it must earn its keep at every step.
    bool transposed = chooser->target->copies_operands && sums_contiguously(chooser, &contract);
    // A product with one row streams its weights best a row at a time, which is how they lie.
    bool decodes = module_function(chooser->module, FUNCTION_STREAM_STEP) && transposed;
    if (vector.axis >= 0 && sides[1]->opcode != OP_COPY && !is_unpacked(sides[1]) &&
        ((weights && chooser->inference && !decodes) ||
         !(transposed || is_innermost(strides_of(chooser, sides[1]), vector.operand_axis))))
        sides[1] = pack(chooser, builder, &contract, vector, weights);

    Node *node = build_like(builder, &contract, sides);
    Strides strides = preferred_strides(chooser, builder->module->sizes, node);
    for (int axis = 0; axis < node->shape.rank; axis++)
        if (index_map_find(&node->maps[0], axis) < 0 || axis == vector.axis)
            strides.along[axis] = axis == vector.axis ? 0.25 : 0.5;
    strides.chosen = true;
    return settle(chooser, node, strides);
}

// Layers no wider than this would keep at most three quarters of a vector of f32 busy.
static int64_t slender_width(const Target *target)
{
    return target->vector_bytes / element_bytes(ELEMENT_F32) * 3 / 4;
}

// The one axis of run-time extent, if the contraction has no window and is narrow along every other
// axis but the members and those that both operands share; otherwise -1.
static int slender_axis(const Module *module, const Node *contract, int64_t width)
{
    int found = -1, rank = contract->shape.rank;
    for (int axis = 0; axis < rank + contract->summed.rank; axis++) {
        const Size *extent =
            axis < rank ? contract->shape.extents[axis] : contract->summed.extents[axis - rank];
        int users = 0;
        for (int side = 0; side < 2; side++) {
            int d = index_map_find(&contract->maps[side], axis);
            if (d >= 0 && index_map_plain_axis(&contract->maps[side], d) < 0)
                return -1;
            users += d >= 0;
        }
        bool apart = axis < rank && (users == 2 || counts_members(module, contract, axis));
        if (size_is_constant(extent) ? extent->constant > width && !apart : found >= 0)
            return -1;
        found = size_is_constant(extent) ? found : axis;
    }
    return found;
}

static bool is_slender(const Module *module, const Function *function, int64_t width)
{
    FOR_EACH (node, function->nodes)
        if (node->opcode == OP_CONTRACT && slender_axis(module, node, width) < 0)
            return false;
    return width > 0 && !function_is_inference(function->kind);
}

static Node *with_innermost(Chooser *chooser, Builder *builder, Node *node, int axis)
{
    if (axis < 0 || is_innermost(strides_of(chooser, node), axis))
        return node;
    Node *copy = table_get_pointer(&chooser->transposed, node);
    if (copy)
        return copy;
    Strides strides = *strides_of(chooser, node);
    strides.along[axis] = 0.5;
    Layout layout = layout_from(&strides, &node->shape);
    copy = settle(chooser, build_copy(builder, node, layout),
                  strides_from(&layout, &node->shape, true));
    table_put_pointer(&chooser->transposed, node, copy);
    return copy;
}

// Vectors run along the samples, which makes the weights' gradients dot products.
static Node *lay_out_slender(Chooser *chooser, Builder *builder, const Node *old,
                             Node *const *operands)
{
    int axis = slender_axis(chooser->module, old, slender_width(chooser->target));
    Node *sides[2];
    for (int side = 0; side < 2; side++)
        sides[side] = with_innermost(chooser, builder, operands[side],
                                     index_map_find(&old->maps[side], axis));
    Node *node = build_like(builder, old, sides);
    Strides strides = strides_from(&(Layout){0}, &node->shape, true);
    if (axis < node->shape.rank)
        strides.along[axis] = 0.25;
    return settle(chooser, node, strides);
}

static Node *lay_out(Builder *builder, const Node *old, Node *const *operands, void *context)
{
    if (old->opcode == OP_CONTRACT && ((const Chooser *)context)->slender)
        return lay_out_slender(context, builder, old, operands);
    if (old->opcode == OP_CONTRACT)
        return lay_out_contraction(context, builder, old, operands);
    Node *node = build_like(builder, old, operands);
    return settle(context, node, preferred_strides(context, builder->module->sizes, node));
}

void choose_layouts(Module *module, const Target *target)
{
    FOR_EACH (function, module->functions) {
        Chooser chooser = {module,
                           target,
                           find_fixed_values(module, function),
                           function_is_inference(function->kind),
                           {.arena = module->arena},
                           is_slender(module, function, slender_width(target)),
                           {.arena = module->arena}};
        rewrite_function(module, function, lay_out, &chooser);
    }
}
