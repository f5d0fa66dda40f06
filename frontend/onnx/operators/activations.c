// Activation functions. Most are defs in formulas.nn.
#include "frontend/onnx/formulas.h"

static Node *import_selu(OnnxCall *call)
{
    if (call->opset < 6)
        refuse(call->importer, "Selu is not supported before opset 6, where its defaults differ");
    return import_formula(call);
}

static Node *import_gelu(OnnxCall *call)
{
    return FORMULA(call, "gelu", operand(call, 0),
                   plain_number(call, choice_attribute(call, "approximate", "none tanh")));
}

// Before opset 7, a vector of slopes lies along the channels.
static Node *import_prelu(OnnxCall *call)
{
    Node *x = operand(call, 0), *slope = operand_like(call, 1, x);
    if (call->opset < 7 && slope->shape.rank == 1 && x->shape.rank > 2)
        slope = build_align(call->builder, slope, x->shape.rank, 1);
    slope = broadcast_toward(call->importer, slope, x->shape, "the slope");
    return FORMULA(call, "leaky_relu", x, slope);
}

// Before opset 13, it runs over all the axes from `axis` on.
static Node *import_softmax(OnnxCall *call)
{
    Node *x = operand(call, 0);
    bool old = call->opset < 13;
    int axis = axis_attribute(call, old ? 1 : -1, x->shape.rank);
    unsigned axes = axis_range(axis, old ? x->shape.rank : axis + 1);
    return (call->row->variant ? build_log_softmax : build_softmax)(call->builder, x, axes);
}

static Node *import_hardmax(OnnxCall *call)
{
    Importer *importer = call->importer;
    Node *given = operand(call, 0);
    bool old = call->opset < 13;
    int axis = axis_attribute(call, old ? 1 : -1, given->shape.rank);
    Node *x = old ? delegate(call, "Flatten", SETTINGS({"axis", axis}), NODES(given)) : given;
    axis = old ? 1 : axis;
    Node *is_first = build_binary(call->builder, OP_EQUAL,
                                  delegate(call, "ArgMax", SETTINGS({"axis", axis}), NODES(x)),
                                  build_positions(importer, ELEMENT_I64, x->shape, axis));
    return reshape_to(importer, build_cast(call->builder, is_first, x->element), given->shape);
}

// An imported model computes as in inference, where dropout does nothing.
static Node *import_dropout(OnnxCall *call)
{
    Builder *builder = call->builder;
    Node *x = operand(call, 0);
    if (has_operand(call, 2)) {
        Node *ratio = has_operand(call, 1) ? scalar_operand(call, 1)
                                           : build_constant(builder, x->element, 0.5);
        Node *is_training = build_cast(builder, scalar_operand(call, 2), ELEMENT_BOOL);
        check_at_run_time(call->importer,
                          build_binary(builder, OP_MINIMUM, is_training,
                                       build_cast(builder, ratio, ELEMENT_BOOL)),
                          "asks for Dropout in training mode, which is not supported");
    }
    if (wants_result(call, 1))
        set_result(call, 1,
                   build_filled(call->importer, call->opset < 10 ? x->element : ELEMENT_BOOL,
                                x->shape, 1));
    return x;
}

const Operator activation_operators[] = {
    {"Relu", import_formula, TAKES_NUMBERS, 1, 1, "", 0},
    {"Sigmoid", import_formula, TAKES_FLOATS, 1, 1, "", 0},
    {"Tanh", import_formula, TAKES_FLOATS, 1, 1, "", 0},
    {"LeakyRelu", import_formula, TAKES_FLOATS, 1, 1, "alpha", 0},
    {"ThresholdedRelu", import_formula, TAKES_FLOATS, 1, 1, "alpha", 0},
    {"Elu", import_formula, TAKES_FLOATS, 1, 1, "alpha", 0},
    {"Celu", import_formula, TAKES_FLOATS, 1, 1, "alpha", 0},
    {"Selu", import_selu, TAKES_FLOATS, 1, 1, "alpha gamma", 0},
    {"HardSigmoid", import_formula, TAKES_FLOATS, 1, 1, "alpha beta", 0},
    {"HardSwish", import_formula, TAKES_FLOATS, 1, 1, "", 0},
    {"Swish", import_formula, TAKES_FLOATS, 1, 1, "alpha", 0},
    {"Softplus", import_formula, TAKES_FLOATS, 1, 1, "", 0},
    {"Mish", import_formula, TAKES_FLOATS, 1, 1, "", 0},
    {"Softsign", import_formula, TAKES_FLOATS, 1, 1, "", 0},
    {"Shrink", import_formula, TAKES_FLOATS, 1, 1, "lambd bias", 0},
    {"Gelu", import_gelu, TAKES_FLOATS, 1, 1, "approximate", 0},
    {"PRelu", import_prelu, TAKES_NUMBERS, 2, 2, "", 0},
    {"Softmax", import_softmax, TAKES_FLOATS, 1, 1, "axis", false},
    {"LogSoftmax", import_softmax, TAKES_FLOATS, 1, 1, "axis", true},
    {"Hardmax", import_hardmax, TAKES_FLOATS, 1, 1, "axis", 0},
    {"Dropout", import_dropout, TAKES_FLOATS, 1, 3, "ratio seed is_test", 0},
    {0},
};
