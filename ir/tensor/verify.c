// The IR's typing rules. They run on each node as it is built, and on the module after each pass.
#include "ir/tensor/attention.h"
#include "ir/tensor/recurrence.h"
#include "ir/text/text.h"

static bool element_fits(Opcode opcode, Element result, const Element *operands)
{
    Element operand = operands[primitives[opcode].arity - 1];
    switch (primitives[opcode].typing) {
    case TYPING_ANY:
    case TYPING_OWN:
        return result == operand;
    case TYPING_NUMBER:
        return result == operand && operand != ELEMENT_BOOL;
    case TYPING_FLOAT:
        return result == operand && element_is_float(operand);
    case TYPING_I32:
        return result == operand && operand == ELEMENT_I32;
    case TYPING_FROM_BITS:
        return result == ELEMENT_F32 && operand == ELEMENT_I32;
    case TYPING_TO_BITS:
        return result == ELEMENT_I32 && operand == ELEMENT_F32;
    case TYPING_COMPARISON:
        return result == ELEMENT_BOOL;
    case TYPING_SELECT:
        return result == operand && operands[0] == ELEMENT_BOOL;
    case TYPING_CAST:
        return true;
    }
    return false;
}

const char *typing_problem(Opcode opcode, Element result, const Element *operands)
{
    for (int i = primitives[opcode].typing == TYPING_SELECT ? 2 : 1; i < primitives[opcode].arity;
         i++)
        if (operands[i] != operands[i - 1])
            return "the operands' element types differ";
    return element_fits(opcode, result, operands)
               ? NULL
               : "the operation is not defined on these element types";
}

static const char *pointwise_problem(Arena *arena, const Node *node)
{
    Element elements[3] = {0};
    for (int i = 0; i < node->operand_count; i++)
        elements[i] = node->operands[i]->element;
    const char *problem = typing_problem(node->opcode, node->element, elements);
    if (problem)
        return problem;
    for (int i = 0; i < node->operand_count; i++)
        if (!shape_broadcasts_to(&node->operands[i]->shape, &node->shape))
            return arena_format(arena, "%s does not broadcast to %s",
                                shape_text(arena, &node->operands[i]->shape),
                                shape_text(arena, &node->shape));
    Shape inferred = broadcast_shape(node->operands, node->operand_count);
    return shape_equal(&inferred, &node->shape) ? NULL : "the result is larger than its operands";
}

static bool is_foreign_axis(const Symbol *symbol, const void *axis_count)
{
    return symbol->position >= *(const int *)axis_count || symbol->extent;
}

static bool axes_are_below(const Size *size, int axis_count)
{
    return !size_find_symbol(size, is_foreign_axis, &axis_count);
}

static bool has_varying_step(const Symbol *symbol, const void *index)
{
    if (symbol->position < 0)
        return false;
    const Size *coefficient = size_coefficient(index, symbol);
    return !coefficient || !size_is_constant(coefficient);
}

static const char *map_problem(const IndexMap *map, int operand_rank, int axis_count)
{
    if (map->rank != operand_rank)
        return "the map's rank is not its operand's";

    for (int d = 0; d < map->rank; d++) {
        if (!axes_are_below(map->index[d], axis_count))
            return "the map uses an axis that the node lacks";
        if (size_find_symbol(map->index[d], has_varying_step, map->index[d]))
            return "the map is not affine with constant coefficients";
    }
    return NULL;
}

// Gathers and scatters have no absent elements: each index is a whole axis or zero.
static const char *bare_map_problem(const IndexMap *map, const Shape *operand, const Shape *domain)
{
    const char *problem = map_problem(map, operand->rank, domain->rank);
    for (int d = 0; d < map->rank && !problem; d++) {
        int axis = index_map_plain_axis(map, d);
        if (axis < 0
                ? !size_is(map->index[d], 0)
                : !size_is_nonnegative(size_subtract(operand->extents[d], domain->extents[axis])))
            problem = "the map holds more than bare axes and zeros";
    }
    return problem;
}

static const char *indexed_problem(const Node *node, const Shape *table, const Shape *domain)
{
    const Node *indices = node->operands[1];
    if (indices->element != ELEMENT_I32 && indices->element != ELEMENT_I64)
        return "the indices are not integers";
    const char *problem = bare_map_problem(&node->maps[0], table, domain);
    if (!problem)
        problem = bare_map_problem(&node->maps[1], &indices->shape, domain);
    if (!problem && (node->axis < 0 || node->axis >= table->rank ||
                     !size_is(node->maps[0].index[node->axis], 0)))
        problem = "the table's map has no zero at the indexed axis";
    return problem;
}

static const char *concat_problem(const Node *node)
{
    if (node->axis < 0 || node->axis >= node->shape.rank)
        return "no such axis";
    const Size *remaining = node->shape.extents[node->axis];
    for (int i = 0; i < node->operand_count; i++) {
        Shape shape = node->operands[i]->shape;
        if (shape.rank != node->shape.rank || node->operands[i]->element != node->element)
            return "the operands' ranks or element types differ";
        remaining = size_subtract(remaining, shape.extents[node->axis]);
        shape.extents[node->axis] = node->shape.extents[node->axis];
        if (!shape_equal(&shape, &node->shape))
            return "the operands differ along another axis";
    }
    return size_is(remaining, 0) ? NULL : "the operands do not add up to the result";
}

static const char *reduce_problem(const Node *node)
{
    const Shape *operand = &node->operands[0]->shape;
    if (operand->rank != node->shape.rank || node->axes >> operand->rank)
        return "the ranks or the axes do not fit";
    for (int d = 0; d < operand->rank; d++)
        if (node->axes >> d & 1 ? !size_is(node->shape.extents[d], 1)
                                : node->shape.extents[d] != operand->extents[d])
            return "the result's shape does not follow from the operand's";
    return NULL;
}

static const char *contract_problem(const Node *node)
{
    int axis_count = node->shape.rank + node->summed.rank;
    if (node->operands[1]->element != node->element || node->element == ELEMENT_BOOL)
        return "the operands are not numbers of one type";
    const char *problem = map_problem(&node->maps[0], node->operands[0]->shape.rank, axis_count);
    return problem ? problem
                   : map_problem(&node->maps[1], node->operands[1]->shape.rank, axis_count);
}

static const char *overwrite_problem(const Node *node)
{
    const Node *ring = node->operands[0], *steps = node->operands[1], *start = node->operands[2];
    if (node->axis < 0 || node->axis >= node->shape.rank || steps->shape.rank != node->shape.rank)
        return "no such axis";
    const Size *slots = node->shape.extents[node->axis];
    if (ring->opcode != OP_LOAD || !shape_equal(&ring->shape, &node->shape) ||
        !size_is_constant(slots) || slots->constant < 1)
        return "the ring is not a variable of constant length";
    Shape shape = steps->shape;
    bool fits = size_is_nonnegative(size_subtract(slots, shape.extents[node->axis]));
    shape.extents[node->axis] = slots;
    if (!fits || steps->element != node->element || !shape_equal(&shape, &node->shape))
        return "the steps do not fit the ring";
    shape.extents[node->axis] = size_constant(slots->pool, 1);
    return start->element == ELEMENT_I32 && shape_broadcasts_to(&start->shape, &shape)
               ? NULL
               : "the start is not an i32 for each ring";
}

static const char *scan_problem(const Node *node)
{
    const Node *initial = node->operands[0], *next = node->operands[1];
    if (node->axis < 0 || node->axis >= node->shape.rank)
        return "no such axis";
    if (!shape_broadcasts_to(&initial->shape, &node->shape) ||
        (initial->shape.rank && !size_is(initial->shape.extents[node->axis], 1)))
        return "the initial value is not one step";
    if (next && (next->element != node->element || !shape_equal(&next->shape, &node->shape)))
        return "the next value's type is not the scan's";
    return NULL;
}

const char *layout_problem(const Layout *layout, Element element, int rank)
{
    if (stored_is_half(layout->stored) && !element_is_float(element) && element != ELEMENT_I32)
        return "only floats, and their bits as i32, are stored in bf16 and f16";
    if (stored_is_integer(layout->stored) && element != ELEMENT_I32)
        return "only i32 is stored as a smaller integer";
    unsigned seen = 0;
    for (int position = 0; position < rank; position++) {
        int axis = layout_axis(layout, position);
        seen |= axis >= 0 && axis < rank ? 1U << axis : 0;
    }
    return seen == (1U << rank) - 1 && layout->panel >= 0 && (rank || !layout->panel)
               ? NULL
               : "the layout is not an order of the axes";
}

static const char *operation_problem(Arena *arena, const Node *node)
{
    const Shape *first = node->operand_count ? &node->operands[0]->shape : &node->shape;
    switch (node->opcode) {
        POINTWISE_CASES
        return pointwise_problem(arena, node);
    case OP_LOAD:
        return node->element == node->variable->element &&
                       shape_equal(&node->shape, &node->variable->shape)
                   ? NULL
                   : "the type is not the variable's";
    case OP_CONSTANT:
        return node->shape.rank ? "a constant is a scalar" : NULL;
    case OP_INDEX:
        return axes_are_below(node->index, node->shape.rank) ? NULL : "no such axis";
    case OP_VIEW:
        return map_problem(&node->maps[0], first->rank, node->shape.rank);
    case OP_RESHAPE: {
        const Shape *longer = first->rank ? first : &node->shape;
        SizePool *pool = longer->rank ? longer->extents[0]->pool : NULL;
        return !pool || shape_count(pool, first) == shape_count(pool, &node->shape)
                   ? NULL
                   : arena_format(arena, "%s and %s differ in size", shape_text(arena, first),
                                  shape_text(arena, &node->shape));
    }
    case OP_COPY:
        return shape_equal(first, &node->shape) ? NULL : "the shape is not the operand's";
    case OP_CONCAT:
        return concat_problem(node);
    case OP_REDUCE:
        return reduce_problem(node);
    case OP_CONTRACT:
        return contract_problem(node);
    case OP_GATHER:
        return indexed_problem(node, first, &node->shape);
    case OP_SCATTER_ADD:
        return indexed_problem(node, &node->shape, first);
    case OP_ATTEND:
        return attend_problem(node);
    case OP_OVERWRITE:
        return overwrite_problem(node);
    case OP_SCAN:
        return scan_problem(node);
    }
    return "unknown operation";
}

const char *node_problem(Arena *arena, const Node *node)
{
    int arity = primitives[node->opcode].arity;
    if (arity == VARIADIC ? node->operand_count < 1 : node->operand_count != arity)
        return "wrong number of operands";
    if (!opcode_is_pointwise(node->opcode) && arity && node->operands[0]->element != node->element)
        return "the element type is not the operand's";
    for (int d = 0; d < node->shape.rank; d++)
        if (!axes_are_below(node->shape.extents[d], 0) ||
            size_upper_bound(node->shape.extents[d]) < 0)
            return "an extent is negative or uses an axis";
    const char *problem = layout_problem(&node->layout, node->element, node->shape.rank);
    return problem ? problem : operation_problem(arena, node);
}

static bool belongs(const Function *function, const Node *node)
{
    return node && (size_t)node->id < function->nodes.count &&
           function->nodes.items[node->id] == node;
}

static const char *placement_problem(const Module *module, const Function *function,
                                     const Node *node)
{
    if (node->variable && module_find_variable(module, node->variable->name) != node->variable)
        return "the variable is not the module's";
    if (node->variable && node->variable->role == ROLE_OUTPUT)
        return "outputs cannot be read";
    if (node->layout.stored != STORED_FULL &&
        (module->real != ELEMENT_F32 || node->element == ELEMENT_F64 ||
         node->opcode == OP_SCATTER_ADD))
        return "it cannot be stored in 16 bits";
    for (int i = 0; i < node->operand_count; i++) {
        bool may_follow = node->opcode == OP_SCAN && i == 1;
        if (!belongs(function, node->operands[i]) ||
            (!may_follow && node->operands[i]->id >= node->id))
            return "an operand is not defined before its use";
        if (node->operands[i]->opcode == OP_OVERWRITE)
            return "an overwritten ring can only be assigned";
    }
    return NULL;
}

static const char *assignment_problem(const Function *function, Assignment assignment,
                                      Table *assigned)
{
    const Variable *variable = assignment.variable;
    if (!belongs(function, assignment.value))
        return "the value is not the function's";
    if (role_is_read_only(variable->role))
        return "it is read-only";
    const Node *value = assignment.value;
    if (value->opcode == OP_OVERWRITE && value->operands[0]->variable != variable)
        return "the value overwrites another variable";
    if (variable->element != value->element || !shape_equal(&variable->shape, &value->shape))
        return "the value has another type";
    if (table_get_pointer(assigned, variable))
        return "it is assigned twice";
    table_put_pointer(assigned, variable, variable);
    return NULL;
}

static const char *problem_at(Arena *arena, const Function *function, size_t number,
                              const char *problem)
{
    return arena_format(arena, "%s, node %zu (%s): %s", function->name, number,
                        primitives[function->nodes.items[number]->opcode].spelling, problem);
}

static const char *recurrence_problem(const Module *module, const Function *function)
{
    if (!function_has(function, OP_SCAN))
        return NULL;
    Arena *scratch = arena_create();
    const Node *mixing = find_recurrences(scratch, module, function).mixing;
    arena_destroy(scratch);
    return mixing ? problem_at(module->arena, function, (size_t)mixing->id,
                               "it mixes the steps of a recurrence")
                  : NULL;
}

static const char *function_problem(const Module *module, const Function *function)
{
    Arena *arena = module->arena;
    FOR_EACH (node, function->nodes) {
        const char *problem = (size_t)node->id == node_index
                                  ? placement_problem(module, function, node)
                                  : "it is misnumbered";
        if (problem || (problem = node_problem(arena, node)))
            return problem_at(arena, function, node_index, problem);
    }
    Table assigned = {.arena = arena_create()};
    const char *problem = NULL;
    FOR_EACH (assignment, function->assignments)
        if (!problem && (problem = assignment_problem(function, assignment, &assigned)))
            problem = arena_format(arena, "%s, assignment to %s: %s", function_name(function->kind),
                                   assignment.variable->name, problem);
    arena_destroy(assigned.arena);
    return problem ? problem : recurrence_problem(module, function);
}

const char *module_problem(const Module *module)
{
    FOR_EACH (variable, module->variables) {
        const char *problem =
            layout_problem(&variable->layout, variable->element, variable->shape.rank);
        if (!role_is_callers(variable->role) && variable->role != ROLE_STREAM &&
            variable->role != ROLE_KEPT &&
            !size_is_constant(shape_count(module->sizes, &variable->shape)))
            problem = "its shape is not constant";
        if (variable->layout.stored != STORED_FULL && !role_is_callers(variable->role) &&
            (module->real != ELEMENT_F32 || variable->element == ELEMENT_F64))
            problem = "only a model in f32 stores in 16 bits";
        if (problem)
            return arena_format(module->arena, "variable %s: %s", variable->name, problem);
    }
    FOR_EACH (function, module->functions) {
        const char *problem = function_problem(module, function);
        if (problem)
            return problem;
    }
    return NULL;
}
