// Any recurrence as a Scan. Its body is the cycle's nodes, each with a step axis of extent 1.
#include "codegen/onnx/exporter.h"

typedef struct {
    Exporter *exporter;
    const Recurrences *found;
    const Recurrence *recurrence;
    OnnxGraph body;
    StringList inputs; // of the Scan
    Table steps;       // by node of the cycle: that node for one step
} Scan;

static Shape one_step(Shape shape, int axis)
{
    shape.extents[axis] = size_constant(shape.extents[axis]->pool, 1);
    return shape;
}

static const char *write_initial(Exporter *exporter, const Node *scan)
{
    Shape shape = one_step(scan->shape, scan->axis);
    const char *initial = value_of(exporter, scan->operands[0]);
    return shape_equal(&scan->operands[0]->shape, &shape) ? initial
                                                          : write_expand(exporter, initial, &shape);
}

// A scan on no cycle only shifts its sequence by a step.
const char *write_delay(Exporter *exporter, const Node *scan)
{
    const char *initial = write_initial(exporter, scan);
    const char *next = value_of(exporter, scan->operands[1]);
    const char *both = scan->reverse ? APPLY(exporter, "Concat", next, initial)
                                     : APPLY(exporter, "Concat", initial, next);
    set_integer(exporter, "axis", scan->axis);
    const Size *steps = scan->shape.extents[scan->axis];
    return write_slice(exporter, both, scan->axis, size_constant(steps->pool, scan->reverse),
                       size_plus(steps, scan->reverse));
}

// Scan stacks its steps along a first axis. This swaps that with the step axis.
static const char *swap_steps(Exporter *exporter, const char *value, int rank, int axis)
{
    int64_t order[MAX_RANK + 1];
    for (int d = 0; d <= rank; d++)
        order[d] = d == 0 ? axis + 1 : d == axis + 1 ? 0 : d;
    return write_transpose(exporter, value, order, rank + 1);
}

static const char *in_running_order(const Scan *scan, const char *stack)
{
    return scan->recurrence->scan->reverse ? write_reversed(scan->exporter, stack, 0) : stack;
}

// Gives the Scan an input, and returns a node that stands for it in the body.
static Node *add_input(Scan *scan, const char *value, Element element, Shape shape)
{
    Exporter *exporter = scan->exporter;
    const char *name = claim_name(exporter, arena_format(exporter->arena, "%s/step", value));
    LIST_PUSH(exporter->arena, scan->inputs, value);
    add_port(exporter, &scan->body.inputs, name, element, &shape);
    return node_for(exporter, name, element, shape);
}

static Node *add_sequence(Scan *scan, const char *value, Element element, Shape shape, int axis)
{
    Exporter *exporter = scan->exporter;
    value = APPLY(exporter, "Unsqueeze", value, write_integer(exporter, 0));
    value = in_running_order(scan, swap_steps(exporter, value, shape.rank, axis));
    return add_input(scan, value, element, one_step(shape, axis));
}

// The axis along which an operand from outside the cycle changes with the steps, or -1.
static int changing_axis(Exporter *exporter, const Node *node, int which, int step_axis)
{
    const Shape *shape = &node->operands[which]->shape;
    if (!opcode_has_maps(node->opcode))
        return shape->rank && !size_is(shape->extents[step_axis], 1) ? step_axis : -1;
    const IndexMap *map = &node->maps[which];
    int axis = index_map_find(map, step_axis);
    for (int d = 0; d < map->rank; d++)
        if (axes_of_index(map->index[d]) >> step_axis & 1 &&
            (d != axis || index_map_plain_axis(map, d) != step_axis ||
             shape->extents[d] != node->shape.extents[step_axis]))
            refuse_node(exporter, "its recurrence reads a sequence at other steps than its own");
    return axis;
}

static Node *step_of(Scan *scan, const Node *node)
{
    Exporter *exporter = scan->exporter;
    int step_axis = scan->found->step_axis[node->id];
    Node *step = arena_copy(exporter->arena, node, sizeof *node);
    step->shape = one_step(node->shape, step_axis);
    step->operands = NEW_ARRAY(exporter->arena, Node *, (size_t)node->operand_count);
    for (int i = 0; i < node->operand_count; i++) {
        Node *operand = node->operands[i];
        step->operands[i] = table_get_pointer(&scan->steps, operand);
        if (step->operands[i])
            continue;
        int axis = changing_axis(exporter, node, i, step_axis);
        step->operands[i] = axis < 0 ? operand
                                     : add_sequence(scan, value_of(exporter, operand),
                                                    operand->element, operand->shape, axis);
    }
    return step;
}

static void add_output(Scan *scan, const Node *node)
{
    Exporter *exporter = scan->exporter;
    const Node *step = table_get_pointer(&scan->steps, node);
    add_port(exporter, &scan->body.outputs, APPLY(exporter, "Identity", value_of(exporter, step)),
             step->element, &step->shape);
}

static void write_body(Scan *scan, NodeList states, NodeList leaving)
{
    Exporter *exporter = scan->exporter;
    exporter->graph = &scan->body;
    FOR_EACH (node, scan->recurrence->nodes)
        if (node->opcode != OP_SCAN)
            write_node(exporter, table_get_pointer(&scan->steps, node));
    FOR_EACH (state, states)
        add_output(scan, state->operands[1]);
    FOR_EACH (node, leaving)
        add_output(scan, node);
    exporter->graph = &exporter->main;
}

void write_scan(Exporter *exporter, const Recurrences *found, const Recurrence *recurrence,
                NodeList leaving)
{
    Scan scan = {exporter, found, recurrence, .steps = {.arena = exporter->arena}};
    NodeList states = {0};
    FOR_EACH (node, recurrence->nodes)
        if (node->opcode == OP_SCAN) {
            LIST_PUSH(exporter->arena, states, node);
            table_put_pointer(&scan.steps, node,
                              add_input(&scan, write_initial(exporter, node), node->element,
                                        one_step(node->shape, node->axis)));
        }
    FOR_EACH (node, recurrence->nodes)
        if (node->opcode != OP_SCAN)
            table_put_pointer(&scan.steps, node, step_of(&scan, node));
    // Only a sequence tells a Scan how many steps to take.
    if (scan.inputs.count == states.count) {
        Shape steps = SHAPE(recurrence->scan->shape.extents[recurrence->scan->axis]);
        const char *zeros = write_expand(exporter, write_scalar(exporter, ELEMENT_I64, 0), &steps);
        add_sequence(&scan, zeros, ELEMENT_I64, steps, 0);
    }
    write_body(&scan, states, leaving);

    exporter->origin = recurrence->scan->origin;
    char **results = add_operation(exporter, "Scan", scan.inputs.items, scan.inputs.count,
                                   states.count + leaving.count)
                         ->output;
    set_integer(exporter, "num_scan_inputs", (int64_t)(scan.inputs.count - states.count));
    set_graph(exporter, "body", &scan.body);
    FOR_EACH (node, leaving) {
        const char *stack = in_running_order(&scan, results[states.count + node_index]);
        stack = swap_steps(exporter, stack, node->shape.rank, found->step_axis[node->id]);
        table_put_pointer(&exporter->values, node,
                          APPLY(exporter, "Squeeze", stack, write_integer(exporter, 0)));
    }
}
