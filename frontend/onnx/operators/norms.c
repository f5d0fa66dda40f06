// Normalisations.
#include "frontend/onnx/operator.h"
#include "ir/tensor/layers.h"

enum { CHANNELS = 1, SPATIAL = 2 }; // positions of axes

static double epsilon_of(const OnnxCall *call)
{
    return real_attribute(call, "epsilon", 1e-5F);
}

// An operand that has x's axes [CHANNELS, end), with x's rank.
static Node *channel_operand(const OnnxCall *call, int position, const Node *x, int end)
{
    Shape shape = {0};
    for (int d = CHANNELS; d < end; d++)
        shape_append(&shape, x->shape.extents[d]);
    operand(call, position);
    return insert_axes(call->importer, shaped_operand(call, position, x, shape),
                       1U | axis_range(end, x->shape.rank));
}

// Gives every operand x's type, which the statistics and scales of some opsets need not have.
static void convert_operands(OnnxCall *call)
{
    Element element = operand(call, 0)->element;
    size_t count = (size_t)call->operand_count;
    OnnxValue *operands =
        arena_copy(call->importer->arena, call->operands, count * sizeof(OnnxValue));
    for (OnnxValue *value = operands; value < operands + count; value++)
        if (value->node)
            value->node = build_cast(call->builder, value->node, element);
    call->operands = operands;
}

static Node *running_average(const OnnxCall *call, int position, Node *batch)
{
    Builder *builder = call->builder;
    double momentum = real_attribute(call, "momentum", 0.9F);
    Node *running = operand(call, position);
    Node *kept = build_with_constant(builder, OP_MULTIPLY, running, momentum);
    batch = reshape_to(call->importer, batch, running->shape);
    return build_add(builder, kept, build_with_constant(builder, OP_MULTIPLY, batch, 1 - momentum));
}

static Node *import_batch_norm(OnnxCall *call)
{
    enum { SCALE = 1, SHIFT, MEAN, VARIANCE };
    Builder *builder = call->builder;
    Node *x = operand_of_rank(call, 0, SPATIAL, MAX_RANK);
    for (int position = MEAN; position <= VARIANCE; position++) {
        Variable *variable = operand(call, position)->variable;
        if (variable && variable->role == ROLE_PARAMETER)
            variable->role = ROLE_STATISTIC;
    }
    convert_operands(call);
    int end = integer_attribute(call, "spatial", 1) ? SPATIAL : x->shape.rank;
    Moments moments = {channel_operand(call, MEAN, x, end),
                       channel_operand(call, VARIANCE, x, end)};
    if (integer_attribute(call, "training_mode", 0)) {
        moments = build_moments(builder, x, 1U | axis_range(end, x->shape.rank), NULL);
        set_result(call, 1, running_average(call, MEAN, moments.mean));
        set_result(call, 2, running_average(call, VARIANCE, moments.variance));
    }
    Node *normal = build_normalize(builder, x, moments, channel_operand(call, SCALE, x, end),
                                   epsilon_of(call));
    return build_add(builder, normal, channel_operand(call, SHIFT, x, end));
}

static Node *import_instance_norm(OnnxCall *call)
{
    Builder *builder = call->builder;
    Node *x = operand_of_rank(call, 0, SPATIAL + 1, MAX_RANK);
    Moments moments = build_moments(builder, x, axis_range(SPATIAL, x->shape.rank), NULL);
    Node *normal = build_normalize(builder, x, moments, channel_operand(call, 1, x, SPATIAL),
                                   epsilon_of(call));
    return build_add(builder, normal, channel_operand(call, 2, x, SPATIAL));
}

static Node *scale_and_shift(const OnnxCall *call, Node *x)
{
    x = build_multiply(call->builder, x, channel_operand(call, 1, x, SPATIAL));
    return build_add(call->builder, x, channel_operand(call, 2, x, SPATIAL));
}

// Before opset 21, the scale and the shift have one element for each group.
static Node *import_group_norm(OnnxCall *call)
{
    Importer *importer = call->importer;
    Node *x = operand_of_rank(call, 0, SPATIAL, MAX_RANK - 1);
    int64_t groups = required_integer(call, "num_groups");
    if (groups < 1)
        refuse(importer, "'num_groups' must be positive");
    Shape shape = SHAPE(x->shape.extents[0], fixed_size(importer, groups));
    for (int d = CHANNELS; d < x->shape.rank; d++)
        shape_append(&shape, size_over(x->shape.extents[d], d == CHANNELS ? groups : 1));
    Node *grouped = reshape_to(importer, x, shape);
    Moments moments = build_moments(call->builder, grouped, axis_range(SPATIAL, shape.rank), NULL);
    grouped = build_normalize(call->builder, grouped, moments, NULL, epsilon_of(call));
    if (call->opset < 21)
        return reshape_to(importer, scale_and_shift(call, grouped), x->shape);
    return scale_and_shift(call, reshape_to(importer, grouped, x->shape));
}

static Node *inverse_deviation(const OnnxCall *call, Node *variance)
{
    Builder *builder = call->builder;
    Node *deviation = build_unary(builder, OP_SQRT,
                                  build_with_constant(builder, OP_ADD, variance, epsilon_of(call)));
    return build_divide(builder, build_constant(builder, variance->element, 1), deviation);
}

static Node *apply_operand(const OnnxCall *call, Opcode opcode, Node *x, int position,
                           const char *what)
{
    return build_binary(call->builder, opcode, x,
                        broadcast_toward(call->importer, operand(call, position), x->shape, what));
}

static Node *import_layer_norm(OnnxCall *call)
{
    Builder *builder = call->builder;
    convert_operands(call);
    Node *x = operand(call, 0);
    unsigned axes = axis_range(axis_attribute(call, -1, x->shape.rank), x->shape.rank);
    Moments moments = build_moments(builder, x, axes, NULL);
    Element stash =
        type_from_code(call->importer, integer_attribute(call, "stash_type", 1)).element;
    set_result(call, 1, build_cast(builder, moments.mean, stash));
    set_result(call, 2, build_cast(builder, inverse_deviation(call, moments.variance), stash));
    x = build_normalize(builder, x, moments, NULL, epsilon_of(call));
    x = apply_operand(call, OP_MULTIPLY, x, 1, "the scale");
    return has_operand(call, 2) ? apply_operand(call, OP_ADD, x, 2, "the shift") : x;
}

static Node *import_rms_norm(OnnxCall *call)
{
    Builder *builder = call->builder;
    convert_operands(call);
    Node *x = operand(call, 0);
    unsigned axes = axis_range(axis_attribute(call, -1, x->shape.rank), x->shape.rank);
    Node *factor =
        inverse_deviation(call, build_mean(builder, build_multiply(builder, x, x), axes));
    return apply_operand(call, OP_MULTIPLY, build_multiply(builder, x, factor), 1, "the scale");
}

// A vector of zeros stays so.
static Node *import_lp_norm(OnnxCall *call)
{
    Builder *builder = call->builder;
    Node *x = operand(call, 0);
    int64_t order = integer_attribute(call, "p", 2);
    if (order != 1 && order != 2)
        refuse(call->importer, "'p' must be 1 or 2");
    Node *terms = order == 1 ? build_unary(builder, OP_ABS, x) : build_multiply(builder, x, x);
    Node *sum =
        build_reduce(builder, COMBINE_SUM, terms, 1U << axis_attribute(call, -1, x->shape.rank));
    sum = build_select(builder, build_with_constant(builder, OP_EQUAL, sum, 0),
                       build_constant(builder, x->element, 1), sum);
    return build_divide(builder, x, order == 1 ? sum : build_unary(builder, OP_SQRT, sum));
}

static Node *import_lrn(OnnxCall *call)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    Node *x = operand_of_rank(call, 0, SPATIAL, MAX_RANK - 1);
    int rank = x->shape.rank;
    int64_t width = required_integer(call, "size");
    if (width < 1 || width > INT32_MAX)
        refuse(importer, "'size' cannot be %lld", (long long)width);
    Shape shape = x->shape;
    shape_append(&shape, fixed_size(importer, width));
    IndexMap map = index_map_identity(importer->module->sizes, rank);
    map.index[CHANNELS] =
        size_plus(size_add(map.index[CHANNELS], axis_size(importer, rank)), -(width - 1) / 2);
    Node *near = build_view(builder, x, shape, map, 0);
    Node *sum = build_reduce(builder, COMBINE_SUM, build_multiply(builder, near, near), 1U << rank);
    sum = build_with_constant(builder, OP_MULTIPLY, remove_axes(importer, sum, 1U << rank),
                              real_attribute(call, "alpha", 1e-4F) / (double)width);
    sum = build_with_constant(builder, OP_ADD, sum, real_attribute(call, "bias", 1));
    return build_divide(
        builder, x,
        build_with_constant(builder, OP_POWER, sum, real_attribute(call, "beta", 0.75)));
}

const Operator norm_operators[] = {
    {"BatchNormalization", import_batch_norm, TAKES_FLOATS, 5, 5,
     "epsilon momentum training_mode spatial is_test", 0},
    {"InstanceNormalization", import_instance_norm, TAKES_FLOATS, 3, 3, "epsilon", 0},
    {"GroupNormalization", import_group_norm, TAKES_FLOATS, 3, 3, "epsilon num_groups stash_type",
     0},
    {"LayerNormalization", import_layer_norm, TAKES_FLOATS, 2, 3, "axis epsilon stash_type", 0},
    {"RMSNormalization", import_rms_norm, TAKES_FLOATS, 2, 2, "axis epsilon stash_type", 0},
    {"LpNormalization", import_lp_norm, TAKES_FLOATS, 1, 1, "axis p", 0},
    {"LRN", import_lrn, TAKES_FLOATS, 1, 1, "alpha beta bias size", 0},
    {0},
};
