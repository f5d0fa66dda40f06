// Layers that scale by statistics: of the batch, of groups of channels, or of the training data.
#include "frontend/builtins/builtin.h"

static Node *along_features(Lowering *at, Node *vector)
{
    return build_align(at->builder, vector, at->shape.rank, AXIS_FEATURES);
}

// ---- Batch norm ----

typedef struct {
    double decay, epsilon;
    bool frozen;
} BatchNorm;

enum { NORM_X, NORM_WEIGHT, NORM_BIAS, NORM_MEAN, NORM_VARIANCE }; // the operands

static void update_running(Lowering *at, Node *load, Node *observed, double decay)
{
    Builder *builder = at->builder;
    IndexMap map = {.rank = observed->shape.rank};
    for (int d = 0; d < map.rank; d++)
        map.index[d] = d == AXIS_FEATURES ? axis_index(at, 0) : fixed_index(at, 0);
    Node *kept = build_with_constant(builder, OP_MULTIPLY, lower_statistic(at, load), decay);
    Node *fresh = build_with_constant(
        builder, OP_MULTIPLY, build_view(builder, observed, load->shape, map, 0), 1 - decay);
    lower_update(at, load, build_add(builder, kept, fresh));
}

// Also updates the running statistics, whose variance is the unbiased one.
static Moments lower_batch_moments(Lowering *at, double decay)
{
    Builder *builder = at->builder;
    Node *x = at->operands.items[NORM_X];
    unsigned axes = ((1U << at->shape.rank) - 1) & ~(1U << AXIS_FEATURES);
    Node *present = lower_presence(at, &at->layer->type);
    Moments moments = build_moments(builder, x, axes, present);

    Node *count = build_present_count(builder, x, axes, present);
    if (present)
        build_fault(builder, build_with_constant(builder, OP_LESS, count, 2),
                    arena_format(builder->module->arena,
                                 "gives %s only one value per feature, too few to train on",
                                 builder->origin.layer));
    Node *freedom = build_with_constant(builder, OP_MAXIMUM,
                                        build_with_constant(builder, OP_SUBTRACT, count, 1), 1);
    Node *unbiased =
        build_multiply(builder, moments.variance, build_divide(builder, count, freedom));
    update_running(at, at->operands.items[NORM_MEAN], moments.mean, decay);
    update_running(at, at->operands.items[NORM_VARIANCE], unbiased, decay);
    return moments;
}

static Node *lower_batchnorm(Lowering *at)
{
    const BatchNorm *norm = at->layer->settings;
    Node *const *operands = at->operands.items;
    Moments moments;
    if (at->training && !norm->frozen) {
        moments = lower_batch_moments(at, norm->decay);
    } else {
        moments.mean = along_features(at, operands[NORM_MEAN]);
        moments.variance = along_features(at, operands[NORM_VARIANCE]);
    }
    Node *y = build_normalize(at->builder, operands[NORM_X], moments,
                              along_features(at, operands[NORM_WEIGHT]), norm->epsilon);
    return build_bias(at->builder, y, operands[NORM_BIAS]);
}

static Value expand_batchnorm(Call *call)
{
    Layer *x = take_features(call, "x");
    BatchNorm norm = {.decay = take_real(call, "decay", 0.9, RANGE_UNIT),
                      .frozen = call_is_frozen(call)};
    norm.epsilon = take_real(call, "eps", 1e-5, RANGE_NONNEGATIVE);
    if (call->failed || !check_not_recurrent(call, x))
        return ERROR_VALUE;

    Shape shape = SHAPE(constant_size(call, features_of(x)));
    Layer *weight = add_parameter(call, "weight", shape, constant_initializer(1));
    Layer *bias = add_parameter(call, "bias", shape, constant_initializer(0));
    Layer *mean = add_statistic(call, "running_mean", shape, 0);
    Layer *variance = add_statistic(call, "running_var", shape, 1);
    Layer *layer = ADD_LAYER(call, lower_batchnorm, x->type, x, weight, bias, mean, variance);
    layer->settings = KEEP(call, norm);
    count_flops(call, layer, layer, 2);
    if (!norm.frozen) {
        Type one_feature = with_features(call, x->type, 1);
        require_at_least(call, layer, shape_count(call->graph->sizes, &one_feature.shape),
                         constant_size(call, 2),
                         "needs at least {right} values per feature to train, but gets {left}");
        LIST_LAST(layer->requirements).training_only = true;
    }
    return tensor_value(layer);
}

// ---- Group norm ----

typedef struct {
    int64_t groups;
    double epsilon;
} GroupNorm;

static Node *lower_normalize(Lowering *at)
{
    const GroupNorm *norm = at->layer->settings;
    Builder *builder = at->builder;
    Shape shape = SHAPE(at->shape.extents[AXIS_BATCH], fixed_index(at, norm->groups),
                        size_over(at->shape.extents[AXIS_FEATURES], norm->groups));
    unsigned axes = 1U << (shape.rank - 1);
    for (int d = AXIS_TIME; d < at->shape.rank; d++) {
        axes |= 1U << shape.rank;
        shape_append(&shape, at->shape.extents[d]);
    }
    Node *x = build_reshape(builder, at->operands.items[0], shape);
    Node *present = lower_presence(at, &at->layer->type);
    if (present)
        present = build_reshape(builder, present,
                                SHAPE(present->shape.extents[AXIS_BATCH], fixed_index(at, 1),
                                      fixed_index(at, 1), present->shape.extents[AXIS_TIME]));
    return build_reshape(
        builder,
        build_normalize(builder, x, build_moments(builder, x, axes, present), NULL, norm->epsilon),
        at->shape);
}

static Value expand_normalize(Call *call)
{
    Layer *x = take_features(call, "x");
    GroupNorm norm = {.groups = take_count(call, "groups", REQUIRED)};
    norm.epsilon = take_real(call, "eps", REQUIRED, RANGE_POSITIVE);
    if (call->failed)
        return ERROR_VALUE;
    if (features_of(x) % norm.groups != 0)
        return tensor_value(reject_operand(call, x, NULL,
                                           "'%s' cannot split %d channels into %d groups",
                                           call->function, (int)features_of(x), (int)norm.groups));
    if (x->type.kind == KIND_STEP)
        x = fold_steps(call, x, fold_of_steps(call, x));
    Layer *layer = ADD_LAYER(call, lower_normalize, x->type, x);
    layer->settings = KEEP(call, norm);
    count_flops(call, layer, layer, 5);
    return tensor_value(layer);
}

// ---- Standardizing ----

static Node *lower_standardize(Lowering *at)
{
    Node *centred = build_subtract(at->builder, at->operands.items[0],
                                   along_features(at, at->operands.items[1]));
    return build_divide(at->builder, centred, along_features(at, at->operands.items[2]));
}

static Node *lower_unstandardize(Lowering *at)
{
    Node *scaled = build_multiply(at->builder, at->operands.items[0],
                                  along_features(at, at->operands.items[2]));
    return build_add(at->builder, scaled, along_features(at, at->operands.items[1]));
}

static Value expand_standardize(Call *call)
{
    bool undoes = call->variant;
    Layer *x = take_features(call, undoes ? "y" : "x");
    Layer *data = undoes ? take_features(call, "like") : x;
    if (call->failed)
        return ERROR_VALUE;
    if (!data->port)
        return tensor_value(reject_operand(
            call, data,
            data->type.mask ? "absent steps cannot be left out of the fit; use 'batchnorm'"
                            : "apply it before anything else, or use 'batchnorm'",
            "'%s' is fitted to the data, so it needs an input or target itself", call->function));
    if (features_of(x) != features_of(data)) {
        reject_operand(call, x, NULL, "'%s' needs equal features, but gets %d and %d",
                       call->function, (int)features_of(x), (int)features_of(data));
        note_operand(call, data);
        return ERROR_VALUE;
    }
    Layer *mean = add_fitted(call, data->port, INITIAL_MEAN);
    Layer *deviation = add_fitted(call, data->port, INITIAL_DEVIATION);
    Layer *layer = ADD_LAYER(call, undoes ? lower_unstandardize : lower_standardize, x->type, x,
                             mean, deviation);
    count_flops(call, layer, layer, 2);
    return tensor_value(layer);
}

const Builtin normalization_builtins[] = {
    {"batchnorm", "x, decay, eps", expand_batchnorm, 0},
    {"_normalize", "x, groups, eps", expand_normalize, 0},
    {"standardize", "x", expand_standardize, false},
    {"unstandardize", "y, like", expand_standardize, true},
    {0},
};
