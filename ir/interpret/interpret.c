// Evaluates a function one element at a time, with nothing clever in the way.
#include "ir/interpret/step.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static int64_t symbol_value(const Symbol *symbol, void *context)
{
    const Point *point = context;
    if (symbol->position >= 0)
        return point->at[symbol->position];
    FOR_EACH (known, point->machine->module->symbols)
        if (known == symbol)
            return point->machine->sizes[known_index];
    abort();
}

int64_t machine_size(const Machine *machine, const Size *size)
{
    return size_evaluate(size, symbol_value, &(Point){.machine = machine});
}

static Box extend_box(const Machine *machine, Box box, const Shape *shape)
{
    for (int d = 0; d < shape->rank; d++) {
        box.extents[box.rank] = machine_size(machine, shape->extents[d]);
        box.count *= box.extents[box.rank++];
    }
    return box;
}

static Box box_of(const Machine *machine, const Shape *shape)
{
    return extend_box(machine, (Box){.count = 1}, shape);
}

// False if the element is absent.
static bool follow_map(const IndexMap *map, Point *from, const Box *box, Point *to)
{
    for (int d = 0; d < map->rank; d++) {
        int64_t index = size_evaluate(map->index[d], symbol_value, from);
        int64_t divisor = map->divisor[d] ? map->divisor[d] : 1;
        to->at[d] = index / divisor;
        if (index % divisor || index < 0 || to->at[d] >= box->extents[d])
            return false;
    }
    return true;
}

static Number combine(Opcode opcode, Element element, Number left, Number right)
{
    return interpret_pointwise(opcode, element, element, (Number[]){left, right});
}

Number *machine_variable(Machine *machine, const Variable *variable)
{
    Number *elements = table_get_pointer(&machine->values, variable);
    if (elements)
        return elements;
    int64_t count = box_of(machine, &variable->shape).count;
    elements = NEW_ARRAY(machine->arena, Number, count);
    for (int64_t i = 0; i < count; i++)
        if (variable->data)
            elements[i] = number_load(variable->element, variable->data, i);
        else if (variable->initial.kind == INITIAL_CONSTANT)
            elements[i] = number_from(variable->element, variable->initial.first);
    table_put_pointer(&machine->values, variable, elements);
    return elements;
}

// Where in the table a gather reads, or a scatter adds, at this point.
static Point table_point(const Step *step, Point *point, const Box *table)
{
    const Node *node = step->node;
    Point in_table = *point, in_indices = *point;
    follow_map(&node->maps[0], point, table, &in_table);
    follow_map(&node->maps[1], point, &operand(step, 1)->box, &in_indices);
    int64_t index = element_at(operand(step, 1), &in_indices).integer;
    int64_t last = table->extents[node->axis] - 1;
    in_table.at[node->axis] = index < 0 ? 0 : index > last ? last : index;
    return in_table;
}

static Number pointwise_element(const Step *step, const Point *point)
{
    const Node *node = step->node;
    Number operands[3] = {{0}};
    for (int i = 0; i < node->operand_count; i++)
        operands[i] = element_at(operand(step, i), point);
    return interpret_pointwise(node->opcode, node->element,
                               node->operands[node->operand_count - 1]->element, operands);
}

static Number concat_element(const Step *step, Point point)
{
    int axis = step->node->axis, i = 0;
    while (point.at[axis] >= operand(step, i)->box.extents[axis])
        point.at[axis] -= operand(step, i++)->box.extents[axis];
    return element_at(operand(step, i), &point);
}

static Number overwritten_element(const Step *step, Point point)
{
    int axis = step->node->axis;
    Point fresh = point;
    fresh.at[axis] = wrapped(point.at[axis] - element_at(operand(step, 2), &point).integer,
                             operand(step, 0)->box.extents[axis]);
    return fresh.at[axis] < operand(step, 1)->box.extents[axis]
               ? element_at(operand(step, 1), &fresh)
               : element_at(operand(step, 0), &point);
}

static Number scan_element(const Step *step, Point point)
{
    int axis = step->node->axis;
    point.at[axis] += step->node->reverse ? 1 : -1;
    bool first = point.at[axis] < 0 || point.at[axis] >= operand(step, 1)->box.extents[axis];
    return element_at(operand(step, first ? 0 : 1), &point);
}

// An element of the result; for the accumulating operations, what it starts as.
static Number compute_element(const Step *step, Point point, int64_t position)
{
    const Node *node = step->node;
    Point source = point;
    switch (node->opcode) {
        POINTWISE_CASES
        return pointwise_element(step, &point);
    case OP_LOAD:
        return machine_variable(step->machine, node->variable)[position];
    case OP_CONSTANT:
        return node->number;
    case OP_INDEX:
        return interpret_pointwise(
            OP_CAST, node->element, ELEMENT_I64,
            &(Number){.integer = size_evaluate(node->index, symbol_value, &point)});
    case OP_VIEW:
        return follow_map(&node->maps[0], &point, &operand(step, 0)->box, &source)
                   ? element_at(operand(step, 0), &source)
                   : node->number;
    case OP_RESHAPE:
    case OP_COPY:
        return operand(step, 0)->elements[position];
    case OP_CONCAT:
        return concat_element(step, point);
    case OP_GATHER:
        source = table_point(step, &point, &operand(step, 0)->box);
        return element_at(operand(step, 0), &source);
    case OP_OVERWRITE:
        return overwritten_element(step, point);
    case OP_SCAN:
        return scan_element(step, point);
    case OP_REDUCE:
        return combiner_identity(node->combiner, node->element);
    case OP_CONTRACT:
    case OP_SCATTER_ADD:
    case OP_ATTEND:
        return number_from(node->element, 0);
    }
    abort();
}

// A sum of floats keeps what its additions round away, or a long one would drift further than the
// blocked sums of the back ends, which it is there to judge.
typedef struct {
    Number *values;
    double *lost;
} Totals;

static void accumulate(Totals totals, int64_t position, Opcode opcode, Element element, Number term)
{
    Number before = totals.values[position];
    Number after = totals.values[position] = combine(opcode, element, before, term);
    if (opcode != OP_ADD || !element_is_float(element))
        return;
    double added = after.real - before.real;
    totals.lost[position] += (before.real - (after.real - added)) + (term.real - added);
}

static void accumulate_operand(const Step *step, const Box *box, Totals totals)
{
    const Node *node = step->node;
    const Tensor *terms = operand(step, 0);
    Opcode opcode = node->opcode == OP_REDUCE ? combiner_opcode(node->combiner) : OP_ADD;
    for (int64_t i = 0; i < terms->box.count; i++) {
        Point point = point_at(step->machine, &terms->box, i);
        if (node->opcode == OP_SCATTER_ADD)
            point = table_point(step, &point, box);
        accumulate(totals, position_of(box, &point), opcode, node->element, terms->elements[i]);
    }
}

static void accumulate_products(const Step *step, const Box *box, Totals totals)
{
    const Node *node = step->node;
    const Tensor *left = operand(step, 0), *right = operand(step, 1);
    Box domain = extend_box(step->machine, *box, &node->summed);
    for (int64_t i = 0; i < domain.count; i++) {
        Point point = point_at(step->machine, &domain, i), in_left = point, in_right = point;
        if (!follow_map(&node->maps[0], &point, &left->box, &in_left) ||
            !follow_map(&node->maps[1], &point, &right->box, &in_right))
            continue;
        Number product = combine(OP_MULTIPLY, node->element, element_at(left, &in_left),
                                 element_at(right, &in_right));
        accumulate(totals, position_of(box, &point), OP_ADD, node->element, product);
    }
}

static void accumulate_terms(Arena *scratch, const Step *step, const Box *box, Number *result)
{
    Totals totals = {result, NEW_ARRAY(scratch, double, box->count)};
    if (step->node->opcode == OP_CONTRACT)
        accumulate_products(step, box, totals);
    else
        accumulate_operand(step, box, totals);
    for (int64_t i = 0; i < box->count; i++)
        if (isnormal(totals.lost[i]))
            result[i].real += totals.lost[i];
}

static double round_to_bits(double value, int bits)
{
    int exponent;
    double fraction = frexp(value, &exponent);
    return ldexp(rint(ldexp(fraction, bits)), exponent - bits);
}

// Returns whether the elements changed.
static bool compute(const Step *step, Tensor *tensor)
{
    Arena *scratch = arena_create();
    const Box *box = &tensor->box;
    Number *result = NEW_ARRAY(scratch, Number, box->count);
    for (int64_t i = 0; i < box->count; i++)
        result[i] = compute_element(step, point_at(step->machine, box, i), i);
    Opcode opcode = step->node->opcode;
    if (opcode == OP_REDUCE || opcode == OP_SCATTER_ADD || opcode == OP_CONTRACT)
        accumulate_terms(scratch, step, box, result);
    if (opcode == OP_ATTEND)
        interpret_attention(step, box, result);
    if (step->machine->bits && element_is_float(step->node->element))
        for (int64_t i = 0; i < box->count; i++)
            result[i].real = round_to_bits(result[i].real, step->machine->bits);

    size_t bytes = (size_t)box->count * sizeof(Number);
    bool changed = memcmp(tensor->elements, result, bytes) != 0;
    memcpy(tensor->elements, result, bytes);
    arena_destroy(scratch);
    return changed;
}

static bool is_stale(const Step *step, int sweep)
{
    for (int i = 0; i < step->node->operand_count; i++)
        if (operand(step, i)->changed_in >= sweep - (step->node->operands[i]->id >= step->node->id))
            return true;
    return sweep == 1;
}

// A scan reads a value from further down, so the function is swept until nothing changes: each
// sweep settles at least one more step of some recurrence.
void machine_run(Machine *machine, const Function *function)
{
    Tensor *tensors = NEW_ARRAY(machine->arena, Tensor, function->nodes.count);
    int64_t sweeps = 1;
    FOR_EACH (node, function->nodes) {
        Tensor *tensor = &tensors[node->id];
        tensor->box = box_of(machine, &node->shape);
        tensor->elements = NEW_ARRAY(machine->arena, Number, tensor->box.count);
        sweeps += node->opcode == OP_SCAN ? tensor->box.extents[node->axis] : 0;
    }
    for (int sweep = 1; sweep <= sweeps; sweep++)
        FOR_EACH (node, function->nodes) {
            Step step = {machine, node, tensors};
            if (is_stale(&step, sweep) && compute(&step, &tensors[node->id]))
                tensors[node->id].changed_in = sweep;
        }
    FOR_EACH (assignment, function->assignments) {
        const Tensor *value = &tensors[assignment.value->id];
        memcpy(machine_variable(machine, assignment.variable), value->elements,
               (size_t)value->box.count * sizeof(Number));
    }
}
