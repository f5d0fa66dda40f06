// Copies the stream function of a model with attention for one step of one sample. That is how a
// token is generated, and it needs quite other kernels than a prompt does. With every size known,
// its products have one row, and its norms can join them.
//
// The copy uses the same memory, under variables of the smaller shapes that are `part_of` the
// others.
#include "passes/passes.h"
#include "passes/rewrite.h"

typedef struct {
    Builder builder;
    const Symbol *time, *batch;
    Table parts; // by variable
} Stepper;

static const Size *as_one(const Symbol *symbol, void *context)
{
    const Stepper *stepper = context;
    return symbol == stepper->time || symbol == stepper->batch
               ? size_constant(symbol->value->pool, 1)
               : NULL;
}

static Shape shape_in_step(Stepper *stepper, Shape shape)
{
    for (int d = 0; d < shape.rank; d++)
        shape.extents[d] = size_map(shape.extents[d], as_one, stepper);
    return shape;
}

static Variable *variable_in_step(Stepper *stepper, Variable *variable)
{
    Module *module = stepper->builder.module;
    Shape shape = shape_in_step(stepper, variable->shape);
    Variable *part = table_get_pointer(&stepper->parts, variable);
    if (part || shape_equal(&shape, &variable->shape))
        return part ? part : variable;
    const char *name = variable->name;
    do
        name = arena_format(module->arena, "%s.step", name);
    while (module_find_variable(module, name));
    part = module_add_variable(module, name, variable->role, variable->element, shape);
    part->whole = variable->whole ? variable->whole : variable;
    part->layout = variable->layout;
    part->shared = variable->shared;
    table_put_pointer(&stepper->parts, variable, part);
    return part;
}

static Node *node_in_step(Stepper *stepper, const Node *original, Node **copies)
{
    Node node = *original;
    node.shape = shape_in_step(stepper, node.shape);
    node.summed = shape_in_step(stepper, node.summed);
    node.index = node.index ? size_map(node.index, as_one, stepper) : NULL;
    node.variable = node.variable ? variable_in_step(stepper, node.variable) : NULL;
    for (size_t i = 0; i < COUNT_OF(node.maps); i++)
        for (int d = 0; d < node.maps[i].rank; d++)
            node.maps[i].index[d] = size_map(node.maps[i].index[d], as_one, stepper);
    Node **operands = NEW_ARRAY(stepper->builder.module->arena, Node *, node.operand_count);
    for (int i = 0; i < (node.opcode == OP_SCAN ? 1 : node.operand_count); i++)
        operands[i] = copies[original->operands[i]->id];
    stepper->builder.origin = node.origin;
    if (node.opcode == OP_SCAN && size_is(node.shape.extents[node.axis], 1))
        return build_broadcast(&stepper->builder, operands[0], node.shape);
    return build_like(&stepper->builder, &node, operands);
}

void add_stream_step(Module *module)
{
    const Function *stream = module_function(module, FUNCTION_STREAM);
    if (!stream || !function_has(stream, OP_ATTEND) ||
        module_function(module, FUNCTION_STREAM_STEP))
        return;
    Stepper stepper = {
        {.module = module, .function = module_add_function(module, FUNCTION_STREAM_STEP)},
        module->streaming.time,
        module_batch(module),
        {.arena = module->arena}};
    Node **copies = NEW_ARRAY(module->arena, Node *, stream->nodes.count);
    FOR_EACH (node, stream->nodes)
        copies[node->id] = node_in_step(&stepper, node, copies);
    FOR_EACH (node, stream->nodes)
        if (node->opcode == OP_SCAN && !size_is(copies[node->id]->shape.extents[node->axis], 1))
            scan_set_next(copies[node->id], copies[node->operands[1]->id]);
    FOR_EACH (assignment, stream->assignments)
        build_assign(&stepper.builder, variable_in_step(&stepper, assignment.variable),
                     copies[assignment.value->id]);
}
