// Layers about a step's place in its sequence: masks, the last step and reversal.
#include "frontend/builtins/builtin.h"

static Layer *take_sequence(Call *call)
{
    return to_sequence(call, take_data(call, "x"));
}

// ---- Masks ----

static Node *lower_masked(Lowering *at)
{
    return build_where_present(at->builder, lower_presence(at, &at->layer->type),
                               lower_merged(at, 0, &at->shape), 0);
}

static Node *lower_mask(Lowering *at)
{
    Builder *builder = at->builder;
    Node *lengths = at->operands.items[1];
    Node *time = build_size(builder, ELEMENT_I32, at->shape.extents[AXIS_TIME]);
    Node *empty = build_with_constant(builder, OP_LESS, lengths, 1);
    build_fault(
        builder,
        build_binary(builder, OP_MAXIMUM, empty, build_binary(builder, OP_LESS, time, lengths)),
        "has a length below 1 or past the end of its sequence");
    return lower_masked(at);
}

static Value expand_mask(Call *call)
{
    Layer *x = take_sequence(call);
    Layer *lengths = to_indices(call, take_data(call, "lengths"));
    if (call->failed)
        return ERROR_VALUE;
    if (lengths->type.kind != KIND_FF || !lengths->type.indices || features_of(lengths) != 1)
        reject_operand(call, lengths, "declare them as 'ff(1, dtype = i32)'",
                       "'%s' needs one i32 length for each sample", call->function);
    else if (extent_of(call, x, AXIS_BATCH) != extent_of(call, lengths, AXIS_BATCH))
        reject_operand(call, x, NULL, "'%s' needs one sequence for each length", call->function);
    else if (x->type.mask && (x->type.mask->lengths != lengths || x->type.mask->parent))
        reject_operand(call, x, "a mask follows the value through every layer; apply it once",
                       "this sequence already has a different mask");
    if (call->failed || x->type.mask)
        return tensor_value(x);

    declare_range(lengths, constant_size(call, 1), size_plus(extent_of(call, x, AXIS_TIME), 1),
                  "length");
    Mask mask = {.lengths = lengths, .formula = call->graph->length->value};
    Type type = x->type;
    type.mask = KEEP(call, mask);
    return tensor_value(ADD_LAYER(call, lower_mask, type, x, lengths));
}

Layer *add_mask_like(Call *call, Layer *x, Layer *like)
{
    Type type = x->type;
    type.mask = like->type.mask;
    type.shape.extents[AXIS_BATCH] = like->type.shape.extents[AXIS_BATCH];
    Layer *layer = ADD_LAYER(call, lower_masked, type, x, like);
    layer->wholeness = x->wholeness;
    layer->is_recurrent = x->is_recurrent;
    return layer;
}

const Mask *derive_mask(Call *call, const Mask *mask, int64_t offset, int64_t stride,
                        int64_t factor)
{
    const Size *formula = size_times(size_over(size_plus(mask->formula, offset), stride), factor);
    Mask derived = {mask->lengths, formula, mask, offset, stride, factor};
    return formula == mask->formula ? mask : KEEP(call, derived);
}

// ---- last_step and reverse ----

// result[b, f, t] = x[b, f, steps[b, 0, t]], with no t if the result is ff.
static Node *gather_steps(Lowering *at, Node *steps)
{
    const Size *batch = axis_index(at, AXIS_BATCH);
    const Size *zero = fixed_index(at, 0);
    const Size *step = at->shape.rank > AXIS_TIME ? axis_index(at, AXIS_TIME) : zero;
    return build_gather(at->builder, at->operands.items[0],
                        INDEX_MAP(batch, axis_index(at, AXIS_FEATURES), zero), AXIS_TIME, steps,
                        INDEX_MAP(batch, zero, step), at->shape);
}

// The last step if the result is ff, and else all of them from the last to the first.
static Node *lower_from_end(Lowering *at)
{
    Builder *builder = at->builder;
    const Type *type = &at->layer->operands.items[0]->type;
    const Size *time = type->shape.extents[AXIS_TIME];
    bool reverses = at->shape.rank > AXIS_TIME;
    if (type->mask) {
        Node *steps = build_with_constant(builder, OP_SUBTRACT, lower_lengths(at, type->mask), 1);
        if (reverses)
            steps = build_subtract(
                builder, steps, lower_positions(at, ELEMENT_I32, at->shape.rank, AXIS_TIME, time));
        return gather_steps(at, steps);
    }
    IndexMap map = index_map_identity(at->sizes, type->shape.rank);
    map.index[AXIS_TIME] =
        size_subtract(size_plus(time, -1), reverses ? map.index[AXIS_TIME] : fixed_index(at, 0));
    return build_view(builder, at->operands.items[0], at->shape, map, 0);
}

static Value expand_last_step(Call *call)
{
    Layer *x = take_sequence(call);
    if (!x)
        return ERROR_VALUE;
    if (x->is_bidirectional) {
        call_warning(
            call,
            "at the last step, the reverse half of a bidirectional layer has seen only one step");
        report_help(call->diagnostics,
                    "use 'global_avgpool' or 'global_maxpool' instead of 'last_step'");
    }
    return tensor_value(ADD_LAYER(call, lower_from_end, flat_type(call, x, features_of(x)), x));
}

Layer *reverse_steps(Call *call, Layer *x)
{
    return x ? add_moved(call, lower_from_end, x->type, x) : NULL;
}

const Builtin sequence_builtins[] = {
    {"mask", "x, lengths", expand_mask, 0},
    {"last_step", "x", expand_last_step, 0},
    {0},
};
