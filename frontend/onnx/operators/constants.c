// Operators that make a tensor from attributes or from shapes.
#include "frontend/onnx/formulas.h"
#include "frontend/onnx/found.h"

#include <math.h>

static Node *stored_value(OnnxCall *call, const Onnx__AttributeProto *attribute)
{
    if (!attribute->t)
        refuse(call->importer, "the attribute 'value' holds no tensor");
    OnnxValue value =
        import_tensor(call->importer, attribute->t, call->builder->origin.layer, false);
    call->narrow = value.narrow;
    call->half = value.half;
    return value.node;
}

static Node *listed_value(const OnnxCall *call, Element stored, Element element, size_t count,
                          const void *data)
{
    Importer *importer = call->importer;
    int64_t length = (int64_t)count;
    return constant_tensor(importer, call->builder->origin.layer, element,
                           shape_from_extents(importer, 1, &length),
                           convert_elements(importer->arena, data, length, stored, element));
}

static Node *import_constant(OnnxCall *call)
{
    Element real = call->importer->module->real;
    const Onnx__AttributeProto *value = ATTRIBUTE(call, "value", TENSOR);
    if (value)
        return stored_value(call, value);
    if ((value = ATTRIBUTE(call, "value_float", FLOAT)))
        return build_constant(call->builder, real, value->f);
    if ((value = ATTRIBUTE(call, "value_int", INT)))
        return build_number(call->builder, ELEMENT_I64, (Number){.integer = value->i});
    if ((value = ATTRIBUTE(call, "value_floats", FLOATS)))
        return listed_value(call, ELEMENT_F32, real, value->n_floats, value->floats);
    if ((value = ATTRIBUTE(call, "value_ints", INTS)))
        return listed_value(call, ELEMENT_I64, ELEMENT_I64, value->n_ints, value->ints);
    refuse(call->importer, "Constant has no value");
}

static Node *import_constant_of_shape(OnnxCall *call)
{
    Importer *importer = call->importer;
    const Onnx__AttributeProto *attribute = ATTRIBUTE(call, "value", TENSOR);
    Node *value = attribute ? reshape_to(importer, stored_value(call, attribute), (Shape){0})
                            : build_constant(call->builder, importer->module->real, 0);
    return build_broadcast(call->builder, as_literal(importer, value), known_shape(call, 0));
}

static int clamp_axis(int64_t axis, int rank)
{
    axis += axis < 0 ? rank : 0;
    return axis < 0 ? 0 : axis > rank ? rank : (int)axis;
}

static Node *import_shape(OnnxCall *call)
{
    const Shape *shape = &operand(call, 0)->shape;
    call->narrow = NULL;
    int start = clamp_axis(integer_attribute(call, "start", 0), shape->rank);
    int end = clamp_axis(integer_attribute(call, "end", shape->rank), shape->rank);
    return build_sizes(call->importer, ELEMENT_I64,
                       SHAPE(fixed_size(call->importer, end > start ? end - start : 0)),
                       shape->extents + start);
}

static Node *import_size(OnnxCall *call)
{
    const Shape *shape = &operand(call, 0)->shape;
    call->narrow = NULL;
    return build_size(call->builder, ELEMENT_I64,
                      extent_product(call->importer, shape, 0, shape->rank));
}

// Floats are divided in f64, as NumPy and ONNX Runtime do it.
static const Size *find_range_length(const OnnxCall *call, Node *start, Node *limit, Node *delta)
{
    Builder *builder = call->builder;
    check_at_run_time(call->importer, build_with_constant(builder, OP_EQUAL, delta, 0),
                      "has a Range with a step of 0");
    bool real = element_is_float(start->element);
    Element own = real ? start->element : ELEMENT_I64, wide = real ? ELEMENT_F64 : ELEMENT_I64;
    Node *distance =
        build_subtract(builder, build_cast(builder, limit, own), build_cast(builder, start, own));
    Node *count = FORMULA(call, real ? "_real_steps" : "_steps_within",
                          build_cast(builder, distance, wide), build_cast(builder, delta, wide));
    return find_length(call, build_cast(builder, count, ELEMENT_I64), NULL);
}

// ⌈(limit - start) / delta⌉, which may be a run-time size.
static const Size *range_length(const OnnxCall *call, Node *start, Node *limit, Node *delta)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    const Cell *stride = facts_of(importer, delta).cells;
    if (!facts_of(importer, start).cells || !facts_of(importer, limit).cells || !stride ||
        stride->size)
        return find_range_length(call, start, limit, delta);
    double step = known_reals(call, 2).items[0];
    if (step == 0 || !(fabs(step) < 0x1p53))
        refuse(importer, "the step of Range cannot be %g", step);
    require_known(call, 0);
    require_known(call, 1);
    bool real = element_is_float(start->element);
    Node *distance = build_subtract(builder, limit, start);
    distance = real       ? build_ceiling(builder, build_divide(builder, distance, delta))
               : step < 0 ? build_unary(builder, OP_NEGATE, distance)
                          : distance;
    const Cell *cell = demand_cells(importer, build_cast(builder, distance, ELEMENT_I64));
    if (!cell)
        return find_range_length(call, start, limit, delta);
    return count_steps(importer,
                       cell->size ? cell->size : fixed_size(importer, cell->number.integer),
                       real ? 1 : (int64_t)fabs(step));
}

static Node *import_range(OnnxCall *call)
{
    Builder *builder = call->builder;
    Node *scalars[3];
    for (int i = 0; i < 3; i++) {
        operand_like(call, i, operand(call, 0));
        scalars[i] = scalar_operand(call, i);
    }
    Shape shape = SHAPE(range_length(call, scalars[0], scalars[1], scalars[2]));
    check_shape(call->importer, &shape);
    Node *steps = build_positions(call->importer, scalars[0]->element, shape, 0);
    return build_add(builder, build_multiply(builder, steps, scalars[2]), scalars[0]);
}

static Node *import_eye(OnnxCall *call)
{
    Builder *builder = call->builder;
    const Node *x = operand_of_rank(call, 0, 2, 2);
    Type type = ATTRIBUTE(call, "dtype", INT) ? result_type(call, required_integer(call, "dtype"))
                                              : (Type){x->element, call->narrow, call->half};
    call->narrow = type.narrow;
    const Size *offset = size_subtract(axis_size(call->importer, 1), axis_size(call->importer, 0));
    Node *diagonal =
        build_with_constant(builder, OP_EQUAL, build_index(builder, ELEMENT_I32, x->shape, offset),
                            (double)integer_attribute(call, "k", 0));
    return build_cast(builder, diagonal, type.element);
}

const Operator constant_operators[] = {
    {"Constant", import_constant, TAKES_ANY, 0, 0,
     "value value_float value_floats value_int value_ints", 0},
    {"ConstantOfShape", import_constant_of_shape, TAKES_ANY, 1, 1, "value", 0},
    {"Shape", import_shape, TAKES_ANY, 1, 1, "start end", 0},
    {"Size", import_size, TAKES_ANY, 1, 1, "", 0},
    {"Range", import_range, TAKES_NUMBERS, 3, 3, "stash_type", 0},
    {"EyeLike", import_eye, TAKES_ANY, 1, 1, "dtype k", 0},
    {0},
};
