// Chooses how each node is written, and writes the element-wise operations and reductions.
#include "codegen/onnx/exporter.h"

#include <math.h>
#include <stdlib.h>

const char *value_of(const Exporter *exporter, const Node *node)
{
    const char *value = table_get_pointer(&exporter->values, node);
    if (!value)
        internal_error("the export reads a %s before it is written",
                       primitives[node->opcode].spelling);
    return value;
}

Node *node_for(Exporter *exporter, const char *value, Element element, Shape shape)
{
    Node *node = NEW(exporter->arena, Node);
    *node = (Node){OP_LOAD, element, .shape = shape};
    table_put_pointer(&exporter->values, node, value);
    return node;
}

const char *refuse_node(Exporter *exporter, const char *cause)
{
    const char *layer = exporter->origin.layer;
    report_error(exporter->diagnostics, exporter->origin.span, "cannot write '%s' as ONNX: %s",
                 layer ? layer : exporter->module->name, cause);
    return "";
}

bool is_number(const Node *node, double value)
{
    return node->opcode == OP_CONSTANT && number_is(node->element, node->number, value);
}

static const char *write_load(Exporter *exporter, const Variable *variable)
{
    const char *written = table_get_pointer(&exporter->values, variable);
    if (written || variable->role == ROLE_INPUT)
        return written ? written : variable->name;
    if (!variable->data) {
        bool is_weight = variable->role == ROLE_PARAMETER || variable->role == ROLE_STATISTIC;
        return refuse_node(exporter,
                           arena_format(exporter->arena,
                                        is_weight ? "the weights have no value for '%s'"
                                                  : "it reads '%s', which only a library has",
                                        variable->name));
    }
    add_initializer(exporter, variable->name, variable->element, &variable->shape, variable->data);
    table_put_pointer(&exporter->values, variable, variable->name);
    return variable->name;
}

static const char *write_index_node(Exporter *exporter, const Node *node)
{
    const char *value = write_index(exporter, node->index, &node->shape);
    value = node->shape.rank ? write_expand(exporter, value, &node->shape)
                             : APPLY(exporter, "Squeeze", value, write_integer(exporter, 0));
    return write_cast(exporter, value, ELEMENT_I64, node->element);
}

// ---- Element by element ----

static const char *const operator_names[OPCODE_COUNT] = {
    [OP_NEGATE] = "Neg",     [OP_ABS] = "Abs",         [OP_RELU] = "Relu",
    [OP_FLOOR] = "Floor",    [OP_EXP] = "Exp",         [OP_LOG] = "Log",
    [OP_SQRT] = "Sqrt",      [OP_SIN] = "Sin",         [OP_COS] = "Cos",
    [OP_TANH] = "Tanh",      [OP_SIGMOID] = "Sigmoid", [OP_ERF] = "Erf",
    [OP_ADD] = "Add",        [OP_SUBTRACT] = "Sub",    [OP_MULTIPLY] = "Mul",
    [OP_DIVIDE] = "Div",     [OP_POWER] = "Pow",       [OP_MINIMUM] = "Min",
    [OP_MAXIMUM] = "Max",    [OP_LESS] = "Less",       [OP_LESS_EQUAL] = "LessOrEqual",
    [OP_EQUAL] = "Equal",    [OP_SELECT] = "Where",    [OP_ROUND] = "Round",
    [OP_AND] = "BitwiseAnd",
};

// log(1 + x) × x / ((1 + x) − 1), in which the rounding of the sum cancels.
static const char *write_log1p(Exporter *exporter, const char *x, Element element)
{
    const char *one = write_scalar(exporter, element, 1);
    const char *sum = APPLY(exporter, "Add", x, one), *kept = APPLY(exporter, "Sub", sum, one);
    const char *plain = APPLY(exporter, "Log", sum), *ratio = APPLY(exporter, "Div", x, kept);
    const char *corrected = APPLY(exporter, "Mul", plain, ratio);
    const char *is_tiny = APPLY(exporter, "Equal", sum, one);
    const char *rounded = APPLY(exporter, "Where", is_tiny, x, corrected);
    const char *is_exact = APPLY(exporter, "Equal", kept, x);
    return APPLY(exporter, "Where", is_exact, plain, rounded);
}

static const char *write_normal_cdf(Exporter *exporter, const char *x, Element element)
{
    x = APPLY(exporter, "Mul", x, write_scalar(exporter, element, M_SQRT1_2));
    x = APPLY(exporter, "Erf", x);
    x = APPLY(exporter, "Add", x, write_scalar(exporter, element, 1));
    return APPLY(exporter, "Mul", x, write_scalar(exporter, element, 0.5));
}

// ONNX shifts only unsigned integers, so this multiplies or divides by a power of two.
static const char *write_shift(Exporter *exporter, Opcode opcode, const char *x, const char *count)
{
    count = APPLY(exporter, "BitwiseAnd", count, write_scalar(exporter, ELEMENT_I32, 31));
    const char *power = APPLY(exporter, "Pow", write_scalar(exporter, ELEMENT_F64, 2), count);
    if (opcode == OP_SHIFT_RIGHT) {
        x = APPLY(exporter, "Div", write_cast(exporter, x, ELEMENT_I32, ELEMENT_F64), power);
        return write_cast(exporter, APPLY(exporter, "Floor", x), ELEMENT_F64, ELEMENT_I32);
    }
    x = write_cast(exporter, x, ELEMENT_I32, ELEMENT_I64);
    x = APPLY(exporter, "Mul", x, write_cast(exporter, power, ELEMENT_F64, ELEMENT_I64));
    return write_cast(exporter, x, ELEMENT_I64, ELEMENT_I32);
}

// ONNX has no bits of a float, but those that are only widened again can be a float of 16 bits.
static const char *write_half_cast(Exporter *exporter, const Node *node, const char *x)
{
    bool is_brain = node->opcode == OP_TO_BF16 || node->opcode == OP_FROM_BF16;
    Opcode narrow = is_brain ? OP_TO_BF16 : OP_TO_F16,
           widen = is_brain ? OP_FROM_BF16 : OP_FROM_F16;
    bool only_rounds = node->opcode == narrow || node->operands[0]->opcode == narrow;
    FOR_EACH (reader, exporter->function->nodes)
        for (int i = 0; i < reader->operand_count && node->opcode == narrow; i++)
            only_rounds &= reader->operands[i] != node || reader->opcode == widen;
    FOR_EACH (output, exporter->function->assignments)
        only_rounds &= output.value != node || node->opcode == widen;
    if (!only_rounds)
        return refuse_node(exporter, "it works on the bits of a float");
    const char *value = APPLY(exporter, "Cast", x);
    set_integer(exporter, "to",
                node->opcode == widen ? ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT
                : is_brain            ? ONNX__TENSOR_PROTO__DATA_TYPE__BFLOAT16
                                      : ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT16);
    return value;
}

static const char *write_pointwise(Exporter *exporter, const Node *node)
{
    const char *inputs[3] = {0};
    int count = node->operand_count;
    for (int i = 0; i < count; i++)
        inputs[i] = value_of(exporter, node->operands[i]);
    Opcode opcode = node->opcode;
    Element from = node->operands[count - 1]->element;
    if (opcode == OP_RANDOM)
        return refuse_node(exporter, "it draws random numbers, and ONNX's would be others");
    if (opcode_converts_halves(opcode))
        return write_half_cast(exporter, node, inputs[0]);
    if (opcode == OP_CAST || opcode == OP_STOP_GRADIENT)
        return write_cast(exporter, inputs[0], from, node->element);
    if (opcode == OP_NORMAL_CDF)
        return write_normal_cdf(exporter, inputs[0], from);
    if (opcode == OP_LOG1P)
        return write_log1p(exporter, inputs[0], from);
    if (opcode == OP_SHIFT_LEFT || opcode == OP_SHIFT_RIGHT)
        return write_shift(exporter, opcode, inputs[0], inputs[1]);
    if (from != ELEMENT_BOOL)
        return add_operation(exporter, operator_names[opcode], inputs, (size_t)count, 1)->output[0];
    if (opcode == OP_MINIMUM || opcode == OP_MAXIMUM)
        return APPLY(exporter, opcode == OP_MINIMUM ? "And" : "Or", inputs[0], inputs[1]);
    // Runtimes order and select numbers, but not bools.
    bool selects = opcode == OP_SELECT;
    for (int i = selects; i < count; i++)
        inputs[i] = write_cast(exporter, inputs[i], ELEMENT_BOOL, ELEMENT_I32);
    const char *result =
        add_operation(exporter, operator_names[opcode], inputs, (size_t)count, 1)->output[0];
    return selects ? write_cast(exporter, result, ELEMENT_I32, ELEMENT_BOOL) : result;
}

// ---- Sums ----

static const char *try_layer(Exporter *exporter, const Node *contract, const char *bias)
{
    const char *value = try_gemm(exporter, contract, bias);
    return value ? value : try_convolution(exporter, contract, bias);
}

static const char *try_layer_with_bias(Exporter *exporter, const Node *sum)
{
    const Node *contract = sum->operands[0], *bias = sum->operands[1];
    if (contract->opcode != OP_CONTRACT || contract->shape.rank < 2 || bias->opcode != OP_RESHAPE)
        return NULL;
    const Size *channels = contract->shape.extents[1];
    bool is_vector = shape_equal(&bias->operands[0]->shape, &SHAPE(channels)) &&
                     bias->shape.rank == contract->shape.rank && bias->shape.extents[1] == channels;
    return is_vector ? try_layer(exporter, contract, value_of(exporter, bias->operands[0])) : NULL;
}

static const char *write_reduction(Exporter *exporter, const Node *node)
{
    static const char *const names[COMBINER_COUNT] = {[COMBINE_SUM] = "ReduceSum",
                                                      [COMBINE_PRODUCT] = "ReduceProd",
                                                      [COMBINE_MINIMUM] = "ReduceMin",
                                                      [COMBINE_MAXIMUM] = "ReduceMax"};
    const char *value = value_of(exporter, node->operands[0]);
    Axes reduced = axes_in(node->axes);
    if (!reduced.count)
        return value;
    int64_t axes[MAX_RANK];
    for (int i = 0; i < reduced.count; i++)
        axes[i] = reduced.items[i];
    Element number = node->element == ELEMENT_BOOL ? ELEMENT_I32 : node->element;
    value = write_cast(exporter, value, node->element, number);
    value = APPLY(exporter, names[node->combiner], value,
                  write_integers(exporter, axes, reduced.count));
    return write_cast(exporter, value, number, node->element);
}

// ---- Any node ----

static const char *write_concat(Exporter *exporter, const Node *node)
{
    StringList parts = {0};
    for (int i = 0; i < node->operand_count; i++)
        LIST_PUSH(exporter->arena, parts, value_of(exporter, node->operands[i]));
    const char *value = add_operation(exporter, "Concat", parts.items, parts.count, 1)->output[0];
    set_integer(exporter, "axis", node->axis);
    return value;
}

static const char *try_standard_operator(Exporter *exporter, const Node *node)
{
    Opcode opcode = node->opcode;
    return opcode == OP_CONTRACT                          ? try_layer(exporter, node, NULL)
           : opcode == OP_ADD                             ? try_layer_with_bias(exporter, node)
           : opcode == OP_DIVIDE || opcode == OP_SUBTRACT ? try_softmax(exporter, node)
           : opcode == OP_REDUCE                          ? try_pool(exporter, node)
                                                          : NULL;
}

static const char *write_primitive(Exporter *exporter, const Node *node)
{
    switch (node->opcode) {
        POINTWISE_CASES
        return write_pointwise(exporter, node);
    case OP_LOAD:
        return write_load(exporter, node->variable);
    case OP_CONSTANT:
        return write_number(exporter, node->element, node->number);
    case OP_INDEX:
        return write_index_node(exporter, node);
    case OP_VIEW:
        return arrange_as(
            exporter,
            read_through(exporter, node->operands[0], &node->maps[0], &node->shape, node->number),
            &node->shape);
    case OP_RESHAPE:
    case OP_COPY:
        return write_reshape(exporter, value_of(exporter, node->operands[0]),
                             &node->operands[0]->shape, &node->shape);
    case OP_CONCAT:
        return write_concat(exporter, node);
    case OP_REDUCE:
        return write_reduction(exporter, node);
    case OP_CONTRACT:
        return write_matmul(exporter, node);
    case OP_GATHER:
        return write_gather(exporter, node);
    case OP_SCATTER_ADD:
        return write_scatter(exporter, node);
    case OP_ATTEND:
        return write_attention(exporter, node);
    case OP_OVERWRITE:
        return refuse_node(exporter, "it changes a variable in place");
    case OP_SCAN:
        return write_delay(exporter, node);
    }
    abort();
}

void write_node(Exporter *exporter, const Node *node)
{
    exporter->origin = node->origin;
    const char *value = try_standard_operator(exporter, node);
    table_put_pointer(&exporter->values, node, value ? value : write_primitive(exporter, node));
}
