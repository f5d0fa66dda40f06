// Random numbers. They follow from the instance's seed, and are new at each call.
#include "frontend/onnx/formulas.h"
#include "ir/tensor/noise.h"

#include <string.h>

// Nodes with the same `seed` draw the same numbers, except in a body, which may be used again.
static Node *draw(const OnnxCall *call, Distribution distribution, Element element, Shape shape)
{
    Importer *importer = call->importer;
    refuse_in_layer(call, call->row->name);
    if (importer->postponed)
        refuse(importer, "a recurrence would draw the same numbers at every step");
    if (!element_is_float(element))
        refuse(importer, "%s draws only floats", call->row->name);
    float seed = (float)real_attribute(call, "seed", 0);
    int32_t source;
    memcpy(&source, &seed, sizeof source);
    if (!ATTRIBUTE(call, "seed", FLOAT) || call->scope->depth > 1)
        source ^= -(int32_t)importer->node_count;
    return build_noise(call->builder, source, distribution, element, shape);
}

static Type type_attribute(OnnxCall *call)
{
    if (has_operand(call, 0) && !ATTRIBUTE(call, "dtype", INT))
        return (Type){operand(call, 0)->element, call->narrow, call->half};
    return result_type(call, integer_attribute(call, "dtype", TYPE_FLOAT));
}

static Node *import_random(OnnxCall *call)
{
    IntegerList extents = integers_attribute(call, "shape");
    Shape shape = call->operand_count
                      ? operand(call, 0)->shape
                      : shape_from_extents(call->importer, extents.count, extents.items);
    Distribution distribution = call->row->variant;
    bool is_normal = distribution == DISTRIBUTION_NORMAL;
    double offset = real_attribute(call, is_normal ? "mean" : "low", 0);
    double scale =
        is_normal ? real_attribute(call, "scale", 1) : real_attribute(call, "high", 1) - offset;
    return FORMULA(call, "Affine", draw(call, distribution, type_attribute(call).element, shape),
                   plain_number(call, scale), plain_number(call, offset));
}

static Node *import_bernoulli(OnnxCall *call)
{
    Node *chances = operand(call, 0);
    Type type = type_attribute(call);
    call->narrow = type.narrow;
    Node *draws = draw(call, DISTRIBUTION_UNIFORM, chances->element, chances->shape);
    return build_cast(call->builder, build_binary(call->builder, OP_LESS, draws, chances),
                      type.element);
}

// The class whose score is highest after Gumbel noise has the chance that a softmax gives it.
static Node *import_multinomial(OnnxCall *call)
{
    enum { TYPE_INT32 = 6 };
    Importer *importer = call->importer;
    Node *scores = insert_axes(importer, operand_of_rank(call, 0, 2, 2), 1U << 1);
    Shape shape = scores->shape;
    shape.extents[1] = fixed_size(importer, integer_attribute(call, "sample_size", 1));
    check_shape(importer, &shape);
    scores = FORMULA(call, "_with_gumbel_noise", scores,
                     draw(call, DISTRIBUTION_UNIFORM, scores->element, shape));
    return build_cast(
        call->builder,
        delegate(call, "ArgMax", SETTINGS({"axis", 2}, {"keepdims", 0}), NODES(scores)),
        type_from_code(importer, integer_attribute(call, "dtype", TYPE_INT32)).element);
}

const Operator random_operators[] = {
    {"RandomUniform", import_random, TAKES_ANY, 0, 0, "dtype high low seed shape",
     DISTRIBUTION_UNIFORM},
    {"RandomUniformLike", import_random, TAKES_ANY, 1, 1, "dtype high low seed",
     DISTRIBUTION_UNIFORM},
    {"RandomNormal", import_random, TAKES_ANY, 0, 0, "dtype mean scale seed shape",
     DISTRIBUTION_NORMAL},
    {"RandomNormalLike", import_random, TAKES_ANY, 1, 1, "dtype mean scale seed",
     DISTRIBUTION_NORMAL},
    {"Bernoulli", import_bernoulli, TAKES_FLOATS, 1, 1, "dtype seed", 0},
    {"Multinomial", import_multinomial, TAKES_FLOATS, 1, 1, "dtype sample_size seed", 0},
    {0},
};
