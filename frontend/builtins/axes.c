// Layers that work along any one axis: concat, slice, pad, reverse and cumsum.
#include "frontend/builtins/builtin.h"

// In the order of border_words.
typedef enum { BORDER_ZEROS, BORDER_REFLECT, BORDER_REPLICATE, BORDER_CIRCULAR } Border;

typedef struct {
    int axis;
    const Size *start; // of a slice
    int64_t shortest;  // the fewest steps that a masked slice takes
    int64_t before, after;
    Border border;
} Along;

static const Along *settings_of(const Lowering *at)
{
    return at->layer->settings;
}

static bool is_masked_time(const Layer *x, int axis)
{
    return x->type.mask && axis == kind_time_axis(x->type.kind);
}

bool check_axis(Call *call, const Layer *x, int axis)
{
    if (!call->failed && axis == AXIS_BATCH &&
        (x->type.mask || x->type.kind == KIND_STEP || x->fold))
        reject_operand(call, x, "pool the sequence first", "'%s' cannot run over the batch of %s",
                       call->function, x->type.mask ? "a masked sequence" : "separate steps");
    return !call->failed;
}

static Layer *add_along(Call *call, Lower *lower, Layer *x, Along along, const Size *extent)
{
    Type type = x->type;
    type.shape.extents[along.axis] = extent;
    if (kind_is_data(type.kind) && along.axis == AXIS_FEATURES && !size_is_constant(extent))
        return reject_operand(call, x, NULL, "'%s' must give a fixed number of features",
                              call->function);
    Layer *layer = add_moved(call, lower, type, x);
    layer->settings = KEEP(call, along);
    return layer;
}

// With 0 at the absent steps, if the axis is their own.
static Node *lower_cleared(Lowering *at, int axis)
{
    const Layer *x = at->layer->operands.items[0];
    return build_where_present(at->builder,
                               is_masked_time(x, axis) ? lower_presence(at, &x->type) : NULL,
                               at->operands.items[0], 0);
}

// `extent` elements along the axis, from `start` in steps of `stride`.
static Node *lower_run(Lowering *at, Node *x, int axis, const Size *start, int stride,
                       const Size *extent)
{
    Shape shape = x->shape;
    IndexMap map = index_map_identity(at->sizes, shape.rank);
    shape.extents[axis] = extent;
    map.index[axis] = size_add(start, size_times(map.index[axis], stride));
    return build_view(at->builder, x, shape, map, 0);
}

// ---- concat ----

static Node *lower_concat(Lowering *at)
{
    int axis = settings_of(at)->axis;
    NodeList parts = {0};
    FOR_EACH (operand, at->operands) {
        Shape shape = at->shape;
        shape.extents[axis] =
            operand->shape.rank ? operand->shape.extents[axis] : fixed_index(at, 1);
        LIST_PUSH(at->graph->arena, parts,
                  build_broadcast(at->builder, lower_merged(at, operand_index, &shape), shape));
    }
    return parts.count == 1 ? parts.items[0]
                            : build_concat(at->builder, parts.items, (int)parts.count, axis);
}

// The last sequence may be masked, behind others of fixed length.
static const Mask *join_masks(Call *call, const Layer *joined, int axis)
{
    Layer *last = LIST_LAST(joined->operands);
    const Size *lead =
        size_subtract(joined->type.shape.extents[axis],
                      last->type.mask ? extent_of(call, last, axis) : constant_size(call, 0));
    FOR_EACH (operand, joined->operands)
        if (operand->type.mask &&
            (operand_index + 1 < joined->operands.count || !size_is_constant(lead)))
            reject_operand(
                call, operand, "only the last may be masked, behind sequences of fixed length",
                "'%s' cannot join masked sequences end to end: absent steps would lie between",
                call->function);
    return last->type.mask && !call->failed
               ? derive_mask(call, last->type.mask, lead->constant, 1, 1)
               : NULL;
}

static Layer *finish_concat(Call *call, Layer *layer, int axis)
{
    if (!layer)
        return NULL;
    if (layer->type.kind == KIND_SCALAR) {
        call_error(call, call->site->span, "'%s' needs a value with features", call->function);
        return NULL;
    }
    const Size *extent = constant_size(call, 0);
    FOR_EACH (operand, layer->operands) {
        bool is_scalar = operand->type.kind == KIND_SCALAR;
        extent =
            size_add(extent, is_scalar ? constant_size(call, 1) : extent_of(call, operand, axis));
        check_axis(call, operand, axis);
    }
    if (size_lower_bound(extent) > INT32_MAX)
        call_error(call, call->site->span, "'%s' must give fewer than 2^31 features",
                   call->function);
    layer->type.shape.extents[axis] = extent;
    if (axis == kind_time_axis(layer->type.kind))
        layer->type.mask = join_masks(call, layer, axis);
    layer->settings = KEEP(call, ((Along){.axis = axis}));
    return layer;
}

Layer *add_concat(Call *call, Layer *const *operands, size_t count)
{
    return finish_concat(call, add_merge(call, lower_concat, MERGE_CONCAT, operands, count),
                         AXIS_FEATURES);
}

static Layer *concat_along(Call *call, LayerList operands)
{
    bool keeps_tensors = is_axis_number(call, take(call, "over"));
    FOR_EACH (operand, operands)
        keeps_tensors &= operand->type.kind == KIND_SCALAR || operand->type.kind == KIND_TENSOR;
    Layer *highest = operands.items[0];
    FOR_EACH (operand, operands) {
        Layer *x = operands.items[operand_index] = keeps_tensors ? operand : to_data(call, operand);
        if (!x)
            return NULL;
        highest = x->type.kind > highest->type.kind || !operand_index ? x : highest;
    }
    FOR_EACH (x, operands)
        if (keeps_tensors && x->type.kind == KIND_TENSOR &&
            x->type.shape.rank != highest->type.shape.rank)
            return reject_operand(call, x, NULL, "'%s' needs tensors of one rank", call->function);
    int axis = take_axis(call, highest, REQUIRED);
    return call->failed ? NULL
                        : finish_concat(call, add_join(call, lower_concat, operands, axis), axis);
}

static Value expand_concat(Call *call)
{
    ValueList values = further_arguments(call);
    LayerList operands = {0};
    bool is_whole = true;
    FOR_EACH (value, values) {
        LIST_PUSH(call->arena, operands, to_real(call, as_tensor(call, value)));
        is_whole &= LIST_LAST(operands) && LIST_LAST(operands)->wholeness;
    }
    if (operands.count < 2)
        call_error(call, call->site->span, "'%s' needs two or more values", call->function);
    if (operands.count < 2 || call->failed)
        return ERROR_VALUE;
    Layer *layer = is_given(call, "over") ? concat_along(call, operands)
                                          : add_concat(call, operands.items, operands.count);
    if (layer && is_whole)
        layer->wholeness = WHOLENESS_WHOLE;
    return tensor_value(layer);
}

// ---- slice ----

static Node *lower_slice(Lowering *at)
{
    const Along *slice = settings_of(at);
    lower_shortest(at, slice->shortest);
    return build_slice(at->builder, at->operands.items[0], slice->axis,
                       graph_resolve(at->graph, slice->start), at->shape.extents[slice->axis]);
}

// A negative number counts from the end.
static const Size *as_place(Call *call, Value value, const Size *extent)
{
    if (value.kind == VALUE_TENSOR)
        return as_extent(call, value);
    int64_t place = as_whole(call, value, -INT32_MAX);
    return place < 0 ? size_plus(extent, place) : constant_size(call, place);
}

static Value expand_slice(Call *call)
{
    Layer *x = take_along(call, "x");
    int axis = take_axis(call, x, AXIS_FEATURES);
    if (!x || !check_axis(call, x, axis))
        return ERROR_VALUE;
    const Size *extent = extent_of(call, x, axis),
               *from = as_place(call, take(call, "from"), extent);
    const Size *to = is_given(call, "to") ? as_place(call, take(call, "to"), extent) : extent;
    const Size *length = size_subtract(to, from), *dropped = size_subtract(extent, length);
    if (size_upper_bound(from) < 0 || size_upper_bound(length) < 1 || size_is_below(extent, to))
        reject_operand(call, x, "places count from 0, and 'to' is left out",
                       "cannot slice from %s to %s out of %s %s", size_text(from), size_text(to),
                       size_text(extent), is_given(call, "over") ? "elements" : "features");
    bool is_masked = is_masked_time(x, axis);
    Value first = take(call, "from"),
          last = is_given(call, "to") ? take(call, "to") : number_value(-1);
    if (is_masked && (first.kind != VALUE_NUMBER || first.number < 0 || last.kind != VALUE_NUMBER ||
                      last.number >= 0))
        reject_operand(
            call, x, "count 'from' from the start, and leave 'to' out or make it negative",
            "each sample has its own length, so '%s' can only drop steps at the two ends",
            call->function);
    if (call->failed)
        return ERROR_VALUE;

    Layer *layer =
        add_along(call, lower_slice, x,
                  (Along){axis, from, .shortest = is_masked ? dropped->constant + 1 : 0}, length);
    if (!layer)
        return ERROR_VALUE;
    if (is_masked)
        layer->type.mask = derive_mask(call, x->type.mask, -dropped->constant, 1, 1);
    require_at_least(call, layer, extent, to, "needs at least {right} elements, but gets {left}");
    require_at_least(call, layer, from, constant_size(call, 0),
                     "would start at {left}, which is below {right}");
    require_at_least(call, layer, length, constant_size(call, 1),
                     "must keep at least {right} element, but would keep {left}");
    return tensor_value(layer);
}

// ---- pad ----

static Node *lower_pad(Lowering *at)
{
    const Along *pad = settings_of(at);
    int axis = pad->axis;
    Node *x = lower_cleared(at, axis);
    if (pad->border == BORDER_ZEROS)
        return build_slice(at->builder, x, axis, fixed_index(at, -pad->before),
                           at->shape.extents[axis]);

    const Size *extent = x->shape.extents[axis], *before = fixed_index(at, pad->before);
    const Size *last = size_plus(extent, -1), *zero = fixed_index(at, 0);
    const struct {
        const Size *front, *back;
        int stride;
    } starts[] = {
        [BORDER_REFLECT] = {before, size_plus(last, -1), -1},
        [BORDER_REPLICATE] = {zero, last, 0},
        [BORDER_CIRCULAR] = {size_subtract(extent, before), zero, 1},
    };
    int stride = starts[pad->border].stride, count = 0;
    Node *parts[3];
    if (pad->before)
        parts[count++] = lower_run(at, x, axis, starts[pad->border].front, stride, before);
    parts[count++] = x;
    if (pad->after)
        parts[count++] =
            lower_run(at, x, axis, starts[pad->border].back, stride, fixed_index(at, pad->after));
    return count > 1 ? build_concat(at->builder, parts, count, axis) : x;
}

static Layer *pad_axis(Call *call, Layer *x, Along pad)
{
    if (!check_axis(call, x, pad.axis))
        return NULL;
    if (is_masked_time(x, pad.axis) && pad.border != BORDER_ZEROS)
        return reject_operand(call, x, NULL,
                              "'%s' can only add zeros to the steps of a masked sequence",
                              call->function);
    const Size *extent = extent_of(call, x, pad.axis);
    Layer *layer = add_along(call, lower_pad, x, pad, size_plus(extent, pad.before + pad.after));
    if (is_masked_time(x, pad.axis))
        layer->type.mask = derive_mask(call, x->type.mask, pad.before + pad.after, 1, 1);
    int64_t widest = pad.before > pad.after ? pad.before : pad.after;
    if (pad.border == BORDER_REFLECT || pad.border == BORDER_CIRCULAR)
        require_at_least(call, layer, extent,
                         constant_size(call, widest + (pad.border == BORDER_REFLECT)),
                         "needs at least {right} elements to pad with, but gets {left}");
    return layer;
}

static Value expand_pad(Call *call)
{
    Layer *x = take_along(call, "x");
    Along pad = {.before = as_whole(call, take(call, "before"), 0)};
    pad.after = as_whole(call, take(call, "after"), 0);
    if (is_given(call, "mode"))
        pad.border = (Border)as_word(call, take(call, "mode"), border_words, NULL);
    unsigned axes = take_axes(call, x);
    for (pad.axis = 0; !call->failed && pad.axis < x->type.shape.rank; pad.axis++)
        if (axes >> pad.axis & 1)
            x = pad_axis(call, x, pad);
    return tensor_value(x);
}

// ---- reverse and cumsum ----

static Node *lower_reverse(Lowering *at)
{
    int axis = settings_of(at)->axis;
    const Size *extent = at->shape.extents[axis];
    return lower_run(at, at->operands.items[0], axis, size_plus(extent, -1), -1, extent);
}

static Value expand_reverse(Call *call)
{
    Layer *x = take_along(call, "x");
    if (!is_given(call, "over"))
        return tensor_value(reverse_steps(call, to_sequence(call, x)));
    if (x && x->type.mask && x->type.kind == KIND_TENSOR &&
        x->type.shape.rank == kind_rank(KIND_RNN))
        x = to_data(call, x);
    unsigned axes = take_axes(call, x);
    for (int axis = 0; x && !call->failed && axis < x->type.shape.rank; axis++) {
        if (!(axes >> axis & 1) || !check_axis(call, x, axis))
            continue;
        x = is_masked_time(x, axis) ? reverse_steps(call, to_data(call, x))
                                    : add_along(call, lower_reverse, x, (Along){.axis = axis},
                                                extent_of(call, x, axis));
    }
    return tensor_value(x);
}

// A recurrence cannot hold another, so within one each element sums all those before it.
static Node *lower_cumsum(Lowering *at)
{
    Builder *builder = at->builder;
    int axis = settings_of(at)->axis, rank = at->shape.rank;
    Node *x = lower_cleared(at, axis), *sums;
    if (at->layer->wholeness == WHOLENESS_EXACT)
        x = build_cast(builder, lower_whole(at, x), ELEMENT_I64);
    if (at->layer->is_recurrent) {
        Shape shape = at->shape;
        shape_append(&shape, shape.extents[axis]);
        IndexMap map = index_map_identity(at->sizes, rank);
        map.index[axis] = size_subtract(map.index[axis], axis_index(at, rank));
        sums = lower_to_rank(
            at,
            build_reduce(builder, COMBINE_SUM, build_view(builder, x, shape, map, 0), 1U << rank),
            rank);
    } else {
        Node *before =
            build_scan(builder, build_constant(builder, x->element, 0), at->shape, axis, false);
        sums = build_add(builder, before, x);
        scan_set_next(before, sums);
    }
    return build_cast(builder, sums, at->real);
}

static Value expand_cumsum(Call *call)
{
    Layer *x = to_real(call, take_along(call, "x"));
    if (!is_given(call, "over"))
        x = to_sequence(call, x);
    int axis = take_axis(call, x, AXIS_TIME);
    if (!x || !check_axis(call, x, axis))
        return ERROR_VALUE;
    Layer *layer =
        add_along(call, lower_cumsum, x, (Along){.axis = axis}, extent_of(call, x, axis));
    count_flops(call, layer, layer, 1);
    return tensor_value(layer);
}

const Builtin axis_builtins[] = {
    {"concat", "..., over", expand_concat, 0},
    {"slice", "x, from, to, over", expand_slice, 0},
    {"pad", "x, before, after, over, mode", expand_pad, 0},
    {"reverse", "x, over", expand_reverse, 0},
    {"cumsum", "x, over", expand_cumsum, 0},
    {0},
};
