// Finds the weights that inference only ever rounds, and in which groups, so that a library need
// embed no more than their steps (runtime/core/steps.h).
//
// A grouping is followed from each product or gather back to its variable. It passes through
// whatever keeps the groups whole, and through a scale that is the same within each group, such as
// a folded norm, since that changes no step.
#include "ir/tensor/views.h"
#include "passes/precision/quantize.h"
#include "runtime/core/steps.h"

// What the readers of a value need. Zeroed, it has none.
typedef struct {
    bool is_read;
    nnc_grouping grouping; // zeroed if one needs it exactly, or two disagree
} Need;

static const nnc_grouping exact = {0};

static void add_need(Need *need, nnc_grouping wanted)
{
    const nnc_grouping *known = &need->grouping;
    bool agrees = known->bits == wanted.bits && known->length == wanted.length &&
                  known->inner == wanted.inner && known->block == wanted.block;
    *need = (Need){true, !need->is_read || agrees ? wanted : exact};
}

// The same grouping along these axes, if only axes of extent 1 lie between them.
static nnc_grouping along_axes(nnc_grouping grouping, const Shape *shape, unsigned axes)
{
    grouping.length = grouping.inner = 1;
    for (int d = shape->rank - 1; d >= 0 && axes; d--) {
        const Size *extent = shape->extents[d];
        bool is_among = axes >> d & 1;
        if (!size_is_constant(extent) || (!is_among && grouping.length > 1 && extent->constant > 1))
            return exact;
        *(is_among ? &grouping.length : &grouping.inner) *= (size_t)extent->constant;
        axes &= ~(1U << d);
    }
    return grouping;
}

// The axes along which the groups lie, without those of extent 1; or 0 if they cut an axis.
static unsigned axes_of(nnc_grouping grouping, const Shape *shape)
{
    unsigned axes = 0;
    size_t stride = 1, length = 1;
    for (int d = shape->rank - 1; d >= 0 && size_is_constant(shape->extents[d]); d--) {
        size_t extent = (size_t)shape->extents[d]->constant;
        if (extent > 1 && stride == grouping.inner * length && length < grouping.length) {
            axes |= 1U << d;
            length *= extent;
        }
        stride *= extent;
    }
    return length == grouping.length ? axes : 0;
}

static nnc_grouping beneath_view(const Node *view, nnc_grouping grouping, unsigned axes)
{
    const Shape *from = &view->operands[0]->shape;
    unsigned sources = 0;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        if (!(axes >> axis & 1))
            continue;
        int d = index_map_find(&view->maps[0], axis);
        if (d < 0 || index_map_plain_axis(&view->maps[0], d) != axis || sources >> d ||
            from->extents[d] != view->shape.extents[axis])
            return exact;
        sources |= 1U << d;
    }
    return view_is_whole(view) ? along_axes(grouping, from, sources) : exact;
}

static bool is_even_along(const Node *scale, unsigned axes)
{
    for (int d = 0; d < scale->shape.rank; d++)
        if (axes >> d & 1 && !size_is(scale->shape.extents[d], 1))
            return false;
    return true;
}

static nnc_grouping for_operand(const Node *node, int which, nnc_grouping grouping)
{
    if (!grouping.bits || node->opcode == OP_RESHAPE)
        return grouping;
    const Shape *shape = &node->operands[which]->shape;
    unsigned axes = axes_of(grouping, &node->shape);
    if (axes && node->opcode == OP_VIEW)
        return beneath_view(node, grouping, axes);
    if (axes && node->opcode == OP_CONCAT && !(axes >> node->axis & 1))
        return along_axes(grouping, shape, axes);
    bool scales = node->opcode == OP_MULTIPLY || (node->opcode == OP_DIVIDE && which == 0);
    return axes && scales && shape_equal(shape, &node->shape) &&
                   is_even_along(node->operands[!which], axes)
               ? grouping
               : exact;
}

static nnc_grouping for_product(Builder *builder, const Quantizer *quantizer, const Node *node)
{
    const Variable *weight = rounded_weight(builder, quantizer, node, node->operands);
    WeightAxes axes;
    if (!weight || !find_weight_axes(node, quantizer->fixed, &axes))
        return exact;
    const Shape *shape = &node->operands[weight_operand(node)]->shape;
    int bits = rounded_bits(quantizer, weight, &axes, shape->rank);
    unsigned within = 0;
    for (int place = bits == 4 ? shape->rank - 1 : axes.column_place + 1; place < shape->rank;
         place++)
        within |= 1U << axes.order[place];
    size_t block = bits == 4 ? INT4_BLOCK : (size_t)(axes.taps * axes.depth);
    return along_axes((nnc_grouping){bits, .block = block}, shape, within);
}

static void survey(Module *module, Function *function, int bits, Table *variables)
{
    Quantizer quantizer = quantizer_create(module, function, bits, NULL);
    Builder builder = {.module = module, .function = function};
    NodeList nodes = function->nodes; // without those that looking at a product may add
    Need *needs = NEW_ARRAY(module->arena, Need, nodes.count);
    FOR_EACH (assignment, function->assignments)
        add_need(&needs[assignment.value->id], exact);
    FOR_EACH (node, nodes)
        for (int i = 0; !quantizer.fixed[node->id] && i < node->operand_count; i++)
            add_need(&needs[node->operands[i]->id],
                     i == weight_operand(node) ? for_product(&builder, &quantizer, node) : exact);
    FOR_EACH_REVERSED (node, nodes) {
        if (!quantizer.fixed[node->id])
            continue;
        nnc_grouping grouping = needs[node->id].grouping;
        for (int i = 0; i < node->operand_count; i++)
            add_need(&needs[node->operands[i]->id], for_operand(node, i, grouping));
        if (node->variable)
            add_need(table_get_pointer(variables, node->variable), grouping);
    }
}

void find_groupings(Module *module, int bits)
{
    Table needs = {.arena = module->arena};
    FOR_EACH (variable, module->variables)
        table_put_pointer(&needs, variable, NEW(module->arena, Need));
    FOR_EACH (function, module->functions)
        if (function_is_inference(function->kind))
            survey(module, function, bits, &needs);
    FOR_EACH (variable, module->variables) {
        const Need *need = table_get_pointer(&needs, variable);
        if (need->grouping.bits && variable->role == ROLE_PARAMETER)
            variable->grouping = &need->grouping;
    }
}
