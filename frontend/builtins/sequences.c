// Layers about a step's place in its sequence: masks, the last step, reversal and positions.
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
    Layer *lengths = take_data(call, "lengths");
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

static Value expand_reverse(Call *call)
{
    Layer *x = take_sequence(call);
    return tensor_value(x ? ADD_LAYER(call, lower_from_end, x->type, x) : NULL);
}

// ---- Positions ----

// Features 2i and 2i + 1 get the sine and cosine of step / base^(2i / features).
static Node *lower_sinusoidal(Lowering *at)
{
    Builder *builder = at->builder;
    Node *steps =
        lower_positions(at, at->real, at->shape.rank, AXIS_TIME, at->shape.extents[AXIS_TIME]);
    Node *rates = build_align(builder, at->operands.items[1], at->shape.rank, AXIS_FEATURES);
    Node *is_odd = build_align(builder, at->operands.items[2], at->shape.rank, AXIS_FEATURES);
    Node *angles = build_multiply(builder, steps, rates);
    Node *cosines = build_unary(builder, OP_COS, angles);
    Node *sines = build_unary(builder, OP_SIN, angles);
    return build_add(
        builder, at->operands.items[0],
        build_select(builder, build_cast(builder, is_odd, ELEMENT_BOOL), cosines, sines));
}

static Value expand_sinusoidal(Call *call)
{
    enum { MAX_FEATURES = 1 << 16 }; // bounds the tables below
    Layer *x = to_sequence(call, take_features(call, "x"));
    double base = take_real(call, "base", 10000, RANGE_POSITIVE);
    if (x && features_of(x) > MAX_FEATURES)
        reject_operand(call, x, NULL, "'%s' takes at most %d features", call->function,
                       MAX_FEATURES);
    if (!x || call->failed)
        return ERROR_VALUE;
    size_t features = (size_t)features_of(x);
    double *rates = NEW_ARRAY(call->arena, double, features);
    double *is_odd = NEW_ARRAY(call->arena, double, features);
    for (size_t i = 0; i < features; i++) {
        rates[i] = pow(base, -(double)(i - i % 2) / (double)features);
        is_odd[i] = (double)(i % 2);
    }
    Layer *rate_vector = add_vector(call, rates, features);
    Layer *layer = ADD_LAYER(call, lower_sinusoidal, x->type, x, rate_vector,
                             add_vector(call, is_odd, features));
    count_flops(call, layer, layer, 1);
    return tensor_value(layer);
}

static Node *lower_learned(Lowering *at)
{
    Shape shape = at->shape;
    shape.extents[AXIS_BATCH] = fixed_index(at, 1);
    IndexMap map = INDEX_MAP(axis_index(at, AXIS_TIME), axis_index(at, AXIS_FEATURES));
    return build_add(at->builder, at->operands.items[0],
                     build_view(at->builder, at->operands.items[1], shape, map, 0));
}

static Value expand_learned(Call *call)
{
    Layer *x = to_sequence(call, take_features(call, "x"));
    const Size *count = constant_size(call, take_count(call, "count", REQUIRED));
    if (call->failed)
        return ERROR_VALUE;
    Layer *table = add_parameter(call, "weight", SHAPE(count, constant_size(call, features_of(x))),
                                 (Initializer){.initial = {INITIAL_NORMAL, 0, 1}});
    Layer *layer = ADD_LAYER(call, lower_learned, x->type, x, table);
    require_at_least(call, layer, count, extent_of(call, x, AXIS_TIME),
                     "has {left} positions, but gets {right} steps");
    count_flops(call, layer, layer, 1);
    return tensor_value(layer);
}

const Builtin sequence_builtins[] = {
    {"mask", "x, lengths", expand_mask, 0},
    {"last_step", "x", expand_last_step, 0},
    {"reverse", "x", expand_reverse, 0},
    {"sinusoidal_positions", "x, base", expand_sinusoidal, 0},
    {"learned_positions", "x, count", expand_learned, 0},
    {0},
};
