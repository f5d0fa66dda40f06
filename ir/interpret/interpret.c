// Evaluates a function one element at a time, with nothing clever in the way.
#include "ir/interpret/step.h"
#include "ir/tensor/recurrence.h"
#include "runtime/core/half.h"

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

int64_t index_at(const Size *index, const Point *point)
{
    return size_evaluate(index, symbol_value, (void *)point);
}

Box extend_box(const Machine *machine, Box box, const Shape *shape)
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

bool follow_map(const IndexMap *map, const Point *from, const Box *box, Point *to)
{
    for (int d = 0; d < map->rank; d++) {
        int64_t index = index_at(map->index[d], from);
        int64_t divisor = map->divisor[d] ? map->divisor[d] : 1;
        to->at[d] = index / divisor;
        if (index % divisor || index < 0 || to->at[d] >= box->extents[d])
            return false;
    }
    return true;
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

// ---- Operations that move elements ----

bool only_moves(Opcode opcode)
{
    return opcode == OP_VIEW || opcode == OP_RESHAPE || opcode == OP_COPY || opcode == OP_CONCAT ||
           opcode == OP_GATHER || opcode == OP_OVERWRITE || opcode == OP_SCAN;
}

static Place place_in(const Step *step, int which, const Point *point)
{
    return (Place){which, position_of(&operand(step, which)->box, point)};
}

static Place concat_source(const Step *step, Point point)
{
    int axis = step->node->axis, i = 0;
    while (point.at[axis] >= operand(step, i)->box.extents[axis])
        point.at[axis] -= operand(step, i++)->box.extents[axis];
    return place_in(step, i, &point);
}

static Place overwrite_source(const Step *step, Point point)
{
    int axis = step->node->axis;
    Point fresh = point;
    fresh.at[axis] = wrapped(point.at[axis] - element_at(operand(step, 2), &point).integer,
                             operand(step, 0)->box.extents[axis]);
    return fresh.at[axis] < operand(step, 1)->box.extents[axis] ? place_in(step, 1, &fresh)
                                                                : place_in(step, 0, &point);
}

static Place scan_source(const Step *step, Point point)
{
    int axis = step->node->axis;
    point.at[axis] += step->node->reverse ? 1 : -1;
    bool first = point.at[axis] < 0 || point.at[axis] >= operand(step, 1)->box.extents[axis];
    return place_in(step, first ? 0 : 1, &point);
}

Place moved_from(const Step *step, const Box *box, Point point)
{
    const Node *node = step->node;
    Point source = point;
    switch (node->opcode) {
    case OP_VIEW:
        return follow_map(&node->maps[0], &point, &operand(step, 0)->box, &source)
                   ? place_in(step, 0, &source)
                   : (Place){-1, 0};
    case OP_CONCAT:
        return concat_source(step, point);
    case OP_GATHER:
        source = table_point(step, &point, &operand(step, 0)->box);
        return place_in(step, 0, &source);
    case OP_OVERWRITE:
        return overwrite_source(step, point);
    case OP_SCAN:
        return scan_source(step, point);
    default: // a reshape or a copy
        return (Place){0, position_of(box, &point)};
    }
}

// ---- Operations that combine elements ----

void total_combine(Total *total, Opcode opcode, Element element, Number term)
{
    if (opcode == OP_ADD && element_is_float(element))
        total_add_real(total, term.real);
    else
        total->value =
            interpret_pointwise(opcode, element, element, (Number[]){total->value, term});
}

Number total_result(Total total)
{
    if (isnormal(total.lost))
        total.value.real += total.lost;
    return total.value;
}

Box reduced_box(const Step *step)
{
    Box box = operand(step, 0)->box;
    box.count = 1;
    for (int d = 0; d < box.rank; d++)
        box.count *= box.extents[d] = step->node->axes >> d & 1 ? box.extents[d] : 1;
    return box;
}

Point reduced_point(const Step *step, const Box *reduced, const Point *result, int64_t position)
{
    Point point = point_at(step->machine, reduced, position);
    for (int d = 0; d < reduced->rank; d++)
        point.at[d] += result->at[d];
    return point;
}

static Number reduced_element(const Step *step, const Point *point)
{
    const Node *node = step->node;
    Total total = {.value = combiner_identity(node->combiner, node->element)};
    Box reduced = reduced_box(step);
    for (int64_t i = 0; i < reduced.count; i++) {
        Point term = reduced_point(step, &reduced, point, i);
        total_combine(&total, combiner_opcode(node->combiner), node->element,
                      element_at(operand(step, 0), &term));
    }
    return total_result(total);
}

static void scatter(Arena *scratch, const Step *step, const Box *box, Number *result)
{
    const Tensor *terms = operand(step, 0);
    Total *totals = NEW_ARRAY(scratch, Total, box->count);
    for (int64_t i = 0; i < terms->box.count; i++) {
        Point point = point_at(step->machine, &terms->box, i);
        point = table_point(step, &point, box);
        total_combine(&totals[position_of(box, &point)], OP_ADD, step->node->element,
                      terms->elements[i]);
    }
    for (int64_t i = 0; i < box->count; i++)
        result[i] = total_result(totals[i]);
}

// ---- Nodes ----

// `ready` has the elements of an operation that finds them all together.
static Number compute_element(const Step *step, const Box *box, const Point *point,
                              const Contraction *contraction, const Number *ready)
{
    const Node *node = step->node;
    switch (node->opcode) {
        POINTWISE_CASES
        return pointwise_element(step, point);
    case OP_CONSTANT:
        return node->number;
    case OP_INDEX:
        return interpret_pointwise(OP_CAST, node->element, ELEMENT_I64,
                                   &(Number){.integer = index_at(node->index, point)});
    case OP_VIEW:
    case OP_RESHAPE:
    case OP_COPY:
    case OP_CONCAT:
    case OP_GATHER:
    case OP_OVERWRITE:
    case OP_SCAN: {
        Place place = moved_from(step, box, *point);
        return place.operand < 0 ? node->number
                                 : operand(step, place.operand)->elements[place.position];
    }
    case OP_REDUCE:
        return reduced_element(step, point);
    case OP_CONTRACT:
        return contraction_element(contraction, *point);
    case OP_LOAD:
    case OP_SCATTER_ADD:
    case OP_ATTEND:
        return ready[position_of(box, point)];
    }
    abort();
}

static const Number *compute_together(Arena *scratch, const Step *step, const Box *box)
{
    const Node *node = step->node;
    if (node->opcode == OP_LOAD)
        return machine_variable(step->machine, node->variable);
    bool is_together = node->opcode == OP_ATTEND || node->opcode == OP_SCATTER_ADD;
    Number *result = NEW_ARRAY(scratch, Number, is_together ? box->count : 0);
    if (node->opcode == OP_ATTEND)
        interpret_attention(step, box, result);
    if (node->opcode == OP_SCATTER_ADD)
        scatter(scratch, step, box, result);
    return result;
}

static double round_to_bits(double value, int bits)
{
    int exponent;
    double fraction = frexp(value, &exponent);
    return ldexp(rint(ldexp(fraction, bits)), exponent - bits);
}

static Number rounded(const Machine *machine, Element element, Number number)
{
    if (machine->bits && element_is_float(element))
        number.real = round_to_bits(number.real, machine->bits);
    if (machine->rounds_single && element == ELEMENT_F32)
        number.real = (float)number.real;
    return number;
}

enum { EVERY_STEP = -1 };

// The elements at one place along an axis, or all of them. Returns whether any changed.
static bool compute(const Step *step, Tensor *tensor, int axis, int64_t place)
{
    Arena *scratch = arena_create();
    const Node *node = step->node;
    const Box *box = &tensor->box;
    const Contraction *contraction =
        node->opcode == OP_CONTRACT ? contraction_create(scratch, step, box) : NULL;
    const Number *ready = compute_together(scratch, step, box);
    Box part = *box;
    if (axis != EVERY_STEP) {
        part.count /= part.extents[axis];
        part.extents[axis] = 1;
    }
    bool changed = false;
    for (int64_t i = 0; i < part.count; i++) {
        Point point = point_at(step->machine, &part, i);
        if (axis != EVERY_STEP)
            point.at[axis] = place;
        Number *element = &tensor->elements[position_of(box, &point)];
        Number result = rounded(step->machine, node->element,
                                compute_element(step, box, &point, contraction, ready));
        changed |= element->integer != result.integer;
        *element = result;
    }
    arena_destroy(scratch);
    return changed;
}

// ---- Functions ----

static bool is_stale(const Step *step, int sweep)
{
    for (int i = 0; i < step->node->operand_count; i++)
        if (operand(step, i)->changed_in >= sweep - (step->node->operands[i]->id >= step->node->id))
            return true;
    return sweep == 1;
}

// A scan reads a value from further down, so the function is swept until nothing changes: each
// sweep settles at least one more step of some recurrence. That relies on no analysis.
static void run_in_sweeps(Machine *machine, const Function *function, Tensor *tensors)
{
    int64_t sweeps = 1;
    FOR_EACH (node, function->nodes)
        sweeps += node->opcode == OP_SCAN ? tensors[node->id].box.extents[node->axis] : 0;
    for (int sweep = 1; sweep <= sweeps; sweep++)
        FOR_EACH (node, function->nodes) {
            Step step = {machine, node, tensors};
            if (is_stale(&step, sweep) && compute(&step, &tensors[node->id], EVERY_STEP, 0))
                tensors[node->id].changed_in = sweep;
        }
}

static void run_by_steps(Machine *machine, const Function *function, Tensor *tensors)
{
    Recurrences found = find_recurrences(machine->arena, machine->module, function);
    FOR_EACH (node, found.order) {
        const Recurrence *recurrence = found.recurrence_of[node->id];
        if (!recurrence)
            compute(&(Step){machine, node, tensors}, &tensors[node->id], EVERY_STEP, 0);
        if (!recurrence || node != recurrence->nodes.items[0])
            continue;
        const Node *scan = recurrence->scan;
        int64_t length = tensors[scan->id].box.extents[scan->axis];
        for (int64_t i = 0; i < length; i++)
            FOR_EACH (link, recurrence->nodes)
                compute(&(Step){machine, link, tensors}, &tensors[link->id],
                        found.step_axis[link->id], scan->reverse ? length - 1 - i : i);
    }
}

static void round_output(Machine *machine, const Variable *output, int64_t count)
{
    if (!stored_is_half(output->layout.stored) || !element_is_float(output->element))
        return;
    Number *numbers = machine_variable(machine, output);
    for (int64_t i = 0; i < count; i++)
        numbers[i].real = output->layout.stored == STORED_F16
                              ? nnc_from_f16(nnc_to_f16(numbers[i].real))
                              : nnc_from_bf16(nnc_to_bf16(numbers[i].real));
}

const Tensor *machine_run(Machine *machine, const Function *function)
{
    Tensor *tensors = NEW_ARRAY(machine->arena, Tensor, function->nodes.count);
    FOR_EACH (node, function->nodes) {
        Tensor *tensor = &tensors[node->id];
        tensor->box = box_of(machine, &node->shape);
        tensor->elements = NEW_ARRAY(machine->arena, Number, tensor->box.count);
    }
    (machine->goes_by_steps ? run_by_steps : run_in_sweeps)(machine, function, tensors);
    FOR_EACH (assignment, function->assignments) {
        const Tensor *value = &tensors[assignment.value->id];
        memcpy(machine_variable(machine, assignment.variable), value->elements,
               (size_t)value->box.count * sizeof(Number));
        if (assignment.variable->role == ROLE_OUTPUT)
            round_output(machine, assignment.variable, value->box.count);
    }
    return tensors;
}
