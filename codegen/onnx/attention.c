// Softmax, LogSoftmax and Attention.
#include "codegen/onnx/exporter.h"
#include "ir/tensor/written_out.h"

static const Node *operand_of(const Node *node, Opcode opcode)
{
    return node && node->opcode == opcode ? node->operands[0] : NULL;
}

// x, if `sum` is Σ exp(shifted) along one axis, and `shifted` is x less its maximum along that.
static const Node *softmax_input(const Node *shifted, const Node *sum)
{
    const Node *x = operand_of(shifted, OP_SUBTRACT);
    if (!x || operand_of(operand_of(sum, OP_REDUCE), OP_EXP) != shifted ||
        sum->combiner != COMBINE_SUM || axes_in(sum->axes).count != 1)
        return NULL;
    const Node *largest = shifted->operands[1];
    if (largest->opcode == OP_STOP_GRADIENT)
        largest = largest->operands[0];
    return operand_of(largest, OP_REDUCE) == x && largest->combiner == COMBINE_MAXIMUM &&
                   largest->axes == sum->axes
               ? x
               : NULL;
}

const char *try_softmax(Exporter *exporter, const Node *node)
{
    bool logarithmic = node->opcode == OP_SUBTRACT;
    const Node *left = node->operands[0], *right = node->operands[1];
    const Node *sum = logarithmic ? operand_of(right, OP_LOG) : right;
    const Node *x = sum ? softmax_input(logarithmic ? left : operand_of(left, OP_EXP), sum) : NULL;
    if (!x)
        return NULL;
    const char *result =
        APPLY(exporter, logarithmic ? "LogSoftmax" : "Softmax", value_of(exporter, x));
    set_integer(exporter, "axis", axes_in(sum->axes).items[0]);
    return result;
}

static bool is_causal(const Node *attend)
{
    const Node *end = attend->operands[ATTEND_END];
    const Size *queries = extent_from_end(attend, ROW_AXIS);
    return end->opcode == OP_INDEX && end->shape.rank == attend->shape.rank &&
           end->index == size_plus(size_axis(queries->pool, end->shape.rank + ROW_AXIS), 1) &&
           extent_from_end(end, ROW_AXIS) == queries &&
           extent_from_end(attend->operands[ATTEND_KEYS], ROW_AXIS) == queries;
}

// Runtimes differ on a query that sees no key, so other masks are written out.
static bool is_standard(const Node *attend)
{
    Node *const *operands = attend->operands;
    return attend->yield == YIELD_MIX && !attend_has_past(attend) &&
           attend->element == ELEMENT_F32 && attend->number.real > 0 &&
           is_number(operands[ATTEND_FIRST], 0) && is_number(operands[ATTEND_SCORED], 1) &&
           is_number(operands[ATTEND_BIAS], 0) && is_number(operands[ATTEND_FACTOR], 1) &&
           (is_number(operands[ATTEND_END], INT32_MAX) || is_causal(attend));
}

// [batch, heads, rows, depth], where the heads of a group are neighbours.
static Shape headed_shape(const Exporter *exporter, const Node *node)
{
    int rank = node->shape.rank;
    unsigned leading = (1U << (rank + ROW_AXIS)) - 1, batch = rank + GROUP_AXIS > 0;
    return SHAPE(count_along(exporter, &node->shape, axes_in(batch)),
                 count_along(exporter, &node->shape, axes_in(leading & ~batch)),
                 extent_from_end(node, ROW_AXIS), extent_from_end(node, DEPTH_AXIS));
}

static const char *write_out(Exporter *exporter, const Node *attend)
{
    const NodeList *nodes = &exporter->function->nodes;
    size_t first = nodes->count;
    Builder builder = {exporter->module, exporter->function, attend->origin};
    const Node *result = write_out_attention(&builder, attend);
    for (size_t i = first; i < nodes->count; i++)
        write_node(exporter, nodes->items[i]);
    return value_of(exporter, result);
}

const char *write_attention(Exporter *exporter, const Node *attend)
{
    // The importer cannot make a recurrence of a Scan that holds Attention.
    if (!is_standard(attend) || exporter->graph != &exporter->main)
        return write_out(exporter, attend);
    const char *inputs[ATTEND_VALUES + 1];
    for (int i = 0; i <= ATTEND_VALUES; i++) {
        const Node *operand = attend->operands[i];
        Shape shape = headed_shape(exporter, operand);
        inputs[i] = write_reshape(exporter, value_of(exporter, operand), &operand->shape, &shape);
    }
    const char *mix = add_operation(exporter, "Attention", inputs, COUNT_OF(inputs), 1)->output[0];
    set_real(exporter, "scale", attend->number.real);
    set_integer(exporter, "is_causal", is_causal(attend));
    exporter->opset = ATTENTION_OPSET;
    Shape shape = headed_shape(exporter, attend);
    return write_reshape(exporter, mix, &shape, &attend->shape);
}
