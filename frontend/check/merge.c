// Brings the operands of a merge to one kind, shape and mask, or says why that cannot be done.
#include "frontend/check/expander.h"

enum { MAX_OPERAND_NOTES = 6 };

typedef struct {
    Call *call;
    MergeRule rule;
    Layer *const *written; // the operands as the user gave them
    Layer **operands;
    size_t count;
    int joined; // the axis along which the operands may differ, or -1
    LIST(Requirement) requirements;
} Merge;

static bool reject_merge(Merge *merge, const char *problem, const char *fix)
{
    Call *call = merge->call;
    call_error(call, call->site->span, "'%s' %s", call->function, problem);
    for (size_t i = 0; i < merge->count && i < MAX_OPERAND_NOTES; i++)
        if (merge->written[i]->type.kind != KIND_SCALAR || merge->rule == MERGE_LOSS)
            note_operand(call, merge->written[i]);
    report_help(call->diagnostics, "%s", fix);
    return false;
}

// ---- Kinds ----

static bool has_kind(const Merge *merge, Kind kind)
{
    for (size_t i = 0; i < merge->count; i++)
        if (merge->operands[i]->type.kind == kind)
            return true;
    return false;
}

static Layer *highest_kind(const Merge *merge)
{
    Layer *highest = merge->operands[0];
    for (size_t i = 1; i < merge->count; i++)
        if (merge->operands[i]->type.kind > highest->type.kind)
            highest = merge->operands[i];
    return highest;
}

static bool check_loss_kinds(Merge *merge)
{
    for (size_t i = 0; i < merge->count && !merge->call->failed; i++)
        if (merge->operands[i]->type.kind == KIND_TENSOR &&
            kind_is_data(merge->operands[1 - i]->type.kind) &&
            has_batch(merge->call, merge->operands[i]))
            merge->operands[i] = to_data(merge->call, merge->operands[i]);
    if (merge->call->failed)
        return false;
    const Type *prediction = &merge->operands[0]->type;
    const Type *target = &merge->operands[1]->type;
    if (prediction->kind == target->kind && prediction->shape.rank == target->shape.rank)
        return true;
    const char *fix = "a loss never broadcasts or converts; give both the same kind and shape";
    if (prediction->kind == KIND_RNN && target->kind == KIND_FF)
        fix = "reduce the sequence with 'last_step' or 'global_avgpool', or declare an rnn target";
    else if (kind_is_image(prediction->kind) && target->kind == KIND_FF)
        fix = "reduce the image with 'global_avgpool' or 'flatten', or declare a cnn target";
    else if (prediction->kind == KIND_STEP)
        fix = "turn the steps back into a sequence with 'ff_to_rnn'";
    return reject_merge(merge,
                        arena_format(merge->call->arena, "cannot compare %s with %s",
                                     kind_name(prediction->kind), kind_name(target->kind)),
                        fix);
}

static bool check_kinds(Merge *merge)
{
    Kind highest = highest_kind(merge)->type.kind;
    if (has_kind(merge, KIND_CNN3D) && (has_kind(merge, KIND_RNN) || has_kind(merge, KIND_CNN)))
        return reject_merge(
            merge,
            has_kind(merge, KIND_RNN) ? "cannot merge rnn and cnn3d" : "cannot merge cnn and cnn3d",
            "line the axes up with 'reshape' or index notation, or pool both to ff");
    if (has_kind(merge, KIND_RNN) && has_kind(merge, KIND_CNN))
        return reject_merge(merge, "cannot merge rnn and cnn",
                            "convert one with 'cnn_to_rnn' or 'rnn_to_cnn', or pool both to ff");
    if (has_kind(merge, KIND_STEP) && highest != KIND_STEP)
        return reject_merge(
            merge, "cannot merge one step with a whole sequence or image",
            "'concat' the sequences first, and 'slice' them apart in the partial call");
    for (size_t i = 0; i < merge->count; i++)
        if (merge->operands[i]->type.kind == KIND_TENSOR &&
            !is_vector(merge->call, merge->operands[i]))
            return reject_merge(merge, "cannot line up the axes of this tensor",
                                "it has no batch to match the other's; 'linear(x, w)' "
                                "multiplies by a matrix, and index notation lines up any axes");
    return true;
}

static bool check_terms(Merge *merge)
{
    if (merge->rule != MERGE_ELEMENTWISE)
        return reject_merge(merge, "is not element-wise, so it cannot be used in index notation",
                            "give it a statement of its own");
    if (has_kind(merge, KIND_TENSOR) || kind_is_data(highest_kind(merge)->type.kind))
        return reject_merge(merge, "cannot merge one element with a whole value",
                            "in index notation, subscript every value that is not a scalar");
    return true;
}

// A tensor without a batch gains axes in front, as in NumPy, until it has those of the widest
// operand. Only where that has features does a vector line up with them instead.
static void widen_tensors(Merge *merge)
{
    Call *call = merge->call;
    Layer *widest = merge->operands[0];
    for (size_t i = 1; i < merge->count; i++)
        if (merge->operands[i]->type.shape.rank > widest->type.shape.rank)
            widest = merge->operands[i];
    int rank = widest->type.shape.rank - (widest->type.kind == KIND_STEP);
    if (rank < 2)
        return;
    bool has_features =
        kind_is_data(widest->type.kind) || kind_is_data(kind_taken_as(call, widest));
    for (size_t i = 0; i < merge->count; i++) {
        Layer *x = merge->operands[i];
        const Shape *shape = &x->type.shape;
        if (x->type.kind != KIND_TENSOR || shape->rank >= rank ||
            size_depends_on(extent_of(call, x, AXIS_BATCH), call->graph->batch))
            continue;
        if (has_features && is_vector(call, x) && widest->type.kind == KIND_TENSOR)
            merge->operands[i] = to_kind_of(call, x, widest);
        if (has_features && (is_vector(call, x) || kind_taken_as(call, x) == KIND_FF))
            continue;
        Type type = {KIND_TENSOR, .indices = x->type.indices};
        for (int d = shape->rank - rank; d < shape->rank; d++)
            shape_append(&type.shape, d < 0 ? constant_size(call, 1) : shape->extents[d]);
        merge->operands[i] = add_reshape(call, x, type);
    }
}

static bool are_tensors_of_one_rank(const Merge *merge)
{
    const Type *highest = &highest_kind(merge)->type;
    for (size_t i = 0; i < merge->count; i++)
        if (merge->operands[i]->type.kind != KIND_SCALAR &&
            merge->operands[i]->type.shape.rank != highest->shape.rank)
            return false;
    return highest->kind == KIND_TENSOR;
}

static bool convert_kinds(Merge *merge)
{
    Call *call = merge->call;
    if (has_kind(merge, KIND_TERM))
        return check_terms(merge);
    bool joins = merge->rule == MERGE_CONCAT && merge->joined < 0;
    if (merge->rule == MERGE_ELEMENTWISE)
        widen_tensors(merge);
    if (!joins && are_tensors_of_one_rank(merge))
        return true;
    for (size_t i = 0; i < merge->count && !call->failed; i++)
        if (merge->operands[i]->type.kind == KIND_TENSOR && has_batch(call, merge->operands[i]))
            merge->operands[i] = to_data(call, merge->operands[i]);
    if (call->failed || !check_kinds(merge))
        return false;
    bool flattens = joins && has_kind(merge, KIND_FF);
    bool joins_vectors = joins && !kind_is_data(highest_kind(merge)->type.kind);
    for (size_t i = 0; i < merge->count && !call->failed; i++) {
        Layer *x = merge->operands[i];
        if (flattens && kind_is_image(x->type.kind))
            merge->operands[i] = to_flat(call, x);
        else if (joins_vectors && x->type.kind == KIND_TENSOR)
            merge->operands[i] = vector_to_ff(call, x);
    }
    if (call->failed)
        return false;

    Layer *like = highest_kind(merge);
    for (size_t i = 0; i < merge->count && !call->failed; i++) {
        Layer *x = merge->operands[i];
        if (x->type.kind != KIND_SCALAR && x->type.kind != like->type.kind)
            merge->operands[i] = to_kind_of(call, x, like);
    }
    return !call->failed;
}

// ---- Sizes ----

static bool may_broadcast(const Merge *merge, size_t operand, int axis)
{
    const Layer *x = merge->operands[operand];
    if (merge->rule == MERGE_LOSS || !size_is(extent_of(merge->call, x, axis), 1))
        return false;
    return merge->rule == MERGE_ELEMENTWISE || axis == AXIS_BATCH || is_open_repeat(x);
}

static const char *fix_for_sizes(const Merge *merge, Kind kind, int axis)
{
    if (merge->rule == MERGE_LOSS)
        return "a loss never broadcasts; give the target the shape of the prediction";
    if (!kind_is_data(kind))
        return "give the tensors the same shape, or 1 along the axes that differ";
    if (axis == AXIS_BATCH)
        return "merge only values that have the same samples";
    if (axis != AXIS_FEATURES)
        return "give the branches the same strides, and 'padding = same' or 'padding = causal'";
    if (kind == KIND_CNN3D)
        return "match the channels with 'conv3d(n, 1)', or use 'concat'";
    return kind == KIND_CNN ? "match the channels with 'conv2d(n, 1)', or use 'concat'"
                            : "match the features with 'dense(n)', or use 'concat'";
}

static bool is_for_training(const Merge *merge)
{
    for (size_t i = 0; i < merge->count; i++)
        if (merge->operands[i]->target)
            return true;
    return merge->call->expander->in_train;
}

static bool equate(Merge *merge, Kind kind, int axis, const Size *left, const Size *right)
{
    Call *call = merge->call;
    Agreement agreement = graph_equate(call->graph, left, right, is_for_training(merge));
    if (agreement == SIZES_EQUAL)
        return true;
    const char *need = arena_format(call->arena, "needs operands of equal %s, but gets",
                                    kind_axis_name(kind, axis));
    if (agreement == SIZES_UNEQUAL ||
        size_depends_on(size_multiply(left, right), call->graph->batch))
        return reject_merge(
            merge,
            arena_format(call->arena, "%s %s and %s", need, size_text(left), size_text(right)),
            fix_for_sizes(merge, kind, axis));
    const char *message = arena_format(call->arena, "%s {left} and {right}", need);
    LIST_PUSH(call->arena, merge->requirements,
              (Requirement){.left = left, .right = right, .exact = true, .message = message});
    return true;
}

// The extent that the operands have in common, or NULL.
static const Size *agree_on_axis(Merge *merge, Kind kind, int axis)
{
    const Size *common = NULL;
    for (size_t i = 0; i < merge->count; i++) {
        if (merge->operands[i]->type.kind == KIND_SCALAR || may_broadcast(merge, i, axis))
            continue;
        const Size *extent = extent_of(merge->call, merge->operands[i], axis);
        if (common && !equate(merge, kind, axis, common, extent))
            return NULL;
        common = graph_resolve(merge->call->graph, common ? common : extent);
    }
    return common ? common : constant_size(merge->call, 1);
}

// ---- Masks ----

static bool spans_time(const Merge *merge, const Layer *x, const Type *type)
{
    int axis = kind_time_axis(type->kind);
    return x->type.kind == type->kind &&
           (!size_is(extent_of(merge->call, x, axis), 1) || size_is(type->shape.extents[axis], 1));
}

static bool agree_on_mask(Merge *merge, Type *type)
{
    Layer *masked = NULL;
    for (size_t i = 0; i < merge->count; i++) {
        Layer *x = merge->operands[i];
        if (!x->type.mask || !spans_time(merge, x, type))
            continue;
        if (masked && !masks_are_equal(masked->type.mask, x->type.mask))
            return reject_merge(merge, "cannot merge sequences with different masks",
                                "mask both with the same lengths and give them the same strides, "
                                "or pool each to ff first");
        masked = x;
    }
    type->mask = masked ? masked->type.mask : NULL;
    // What an unmasked sequence holds at the absent steps must not reach a gradient. Weights are
    // finite, and so do no harm.
    for (size_t i = 0; masked && i < merge->count; i++) {
        Layer *x = merge->operands[i];
        if (!x->type.mask && !x->is_weights && spans_time(merge, x, type))
            merge->operands[i] = add_mask_like(merge->call, x, masked);
    }
    return true;
}

static Layer *add_merged(Merge *merge, Lower *lower)
{
    Call *call = merge->call;
    if (call->failed)
        return NULL;
    merge->operands = arena_copy(call->arena, merge->written, merge->count * sizeof(Layer *));
    if (!(merge->rule == MERGE_LOSS ? check_loss_kinds(merge) : convert_kinds(merge)))
        return NULL;

    const Type *highest = &highest_kind(merge)->type;
    Type type = {.kind = highest->kind, .shape = highest->shape};
    int unequal = merge->joined;
    if (unequal < 0 && merge->rule != MERGE_ELEMENTWISE && kind_is_data(type.kind))
        unequal = AXIS_FEATURES;
    for (int axis = 0; axis < type.shape.rank; axis++) {
        if (axis == unequal)
            continue;
        type.shape.extents[axis] = agree_on_axis(merge, type.kind, axis);
        if (!type.shape.extents[axis])
            return NULL;
    }
    bool joins_steps = unequal == AXIS_BATCH || unequal == kind_time_axis(type.kind);
    if (!joins_steps && !agree_on_mask(merge, &type))
        return NULL;

    Layer *layer = add_layer_over(call, lower, type, merge->operands, merge->count);
    FOR_EACH (requirement, merge->requirements)
        LIST_PUSH(call->arena, layer->requirements, requirement);
    return layer;
}

Layer *add_merge(Call *call, Lower *lower, MergeRule rule, Layer *const *operands, size_t count)
{
    return add_merged(&(Merge){call, rule, operands, .count = count, .joined = -1}, lower);
}

Layer *add_join(Call *call, Lower *lower, LayerList operands, int axis)
{
    return add_merged(
        &(Merge){call, MERGE_CONCAT, operands.items, .count = operands.count, .joined = axis},
        lower);
}
