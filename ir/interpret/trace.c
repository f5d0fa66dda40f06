#include "ir/interpret/trace.h"

#include "ir/interpret/step.h"

#include <math.h>
#include <string.h>

// Among the places that an element reads: a NaN, or else the first infinity.
typedef struct {
    const Step *step;
    Place place;
    bool found, is_nan;
} Suspect;

static void consider(Suspect *suspect, Place place)
{
    const Step *step = suspect->step;
    if (place.operand < 0 || !element_is_float(step->node->operands[place.operand]->element))
        return;
    double value = operand(step, place.operand)->elements[place.position].real;
    if (isnan(value) ? !suspect->is_nan : isinf(value) && !suspect->found)
        *suspect = (Suspect){step, place, true, isnan(value)};
}

static void consider_point(Suspect *suspect, int which, const Point *point)
{
    consider(suspect, (Place){which, position_of(&operand(suspect->step, which)->box, point)});
}

static void consider_products(Suspect *suspect, const Point *result)
{
    const Step *step = suspect->step;
    const Node *node = step->node;
    Box summed = extend_box(step->machine, (Box){.count = 1}, &node->summed);
    for (int64_t i = 0; i < summed.count; i++) {
        Point point = *result, term = point_at(step->machine, &summed, i), left, right;
        memcpy(&point.at[node->shape.rank], term.at, (size_t)summed.rank * sizeof *term.at);
        if (!follow_map(&node->maps[0], &point, &operand(step, 0)->box, &left) ||
            !follow_map(&node->maps[1], &point, &operand(step, 1)->box, &right))
            continue;
        consider_point(suspect, 0, &left);
        consider_point(suspect, 1, &right);
    }
}

static Suspect find_suspect(const Step *step, const Point *point)
{
    const Node *node = step->node;
    Suspect suspect = {.step = step};
    if (node->opcode == OP_SELECT) {
        consider_point(&suspect, element_at(operand(step, 0), point).integer ? 1 : 2, point);
    } else if (opcode_is_pointwise(node->opcode)) {
        for (int i = 0; i < node->operand_count; i++)
            consider_point(&suspect, i, point);
    } else if (only_moves(node->opcode)) {
        consider(&suspect, moved_from(step, &step->tensors[node->id].box, *point));
    } else if (node->opcode == OP_CONTRACT) {
        consider_products(&suspect, point);
    } else if (node->opcode == OP_REDUCE) {
        Box reduced = reduced_box(step);
        for (int64_t i = 0; i < reduced.count; i++) {
            Point term = reduced_point(step, &reduced, point, i);
            consider_point(&suspect, 0, &term);
        }
    } else { // an attention or a scatter may read any element
        for (int i = 0; i < node->operand_count; i++)
            for (int64_t position = 0; position < operand(step, i)->box.count; position++)
                consider(&suspect, (Place){i, position});
    }
    return suspect;
}

static Sighting sight(const Step *step, int64_t position)
{
    const Node *node = step->node;
    const Tensor *tensor = &step->tensors[node->id];
    Point point = point_at(step->machine, &tensor->box, position);
    Sighting sighting = {node, .value = tensor->elements[position].real};
    memcpy(sighting.at, point.at, sizeof sighting.at);
    for (int i = 0; opcode_is_pointwise(node->opcode) && i < node->operand_count; i++) {
        Number number = element_at(operand(step, i), &point);
        sighting.operands[i] =
            element_is_float(node->operands[i]->element) ? number.real : (double)number.integer;
    }
    return sighting;
}

Trail trace_not_finite(Machine *machine, const Tensor *values, const Node *root)
{
    Trail trail = {0};
    const Tensor *tensor = &values[root->id];
    int64_t position = 0;
    if (!element_is_float(root->element))
        return trail;
    while (position < tensor->box.count && isfinite(tensor->elements[position].real))
        position++;
    if (position == tensor->box.count)
        return trail;

    // Only an attention within a recurrence could lead round in a circle.
    Table visited = {.arena = machine->arena};
    for (Step step = {machine, root, values};;) {
        trail.origin = sight(&step, position);
        if (isnan(trail.origin.value))
            trail.first_nan = trail.origin;
        Point point = point_at(machine, &values[step.node->id].box, position);
        Suspect suspect = find_suspect(&step, &point);
        int64_t key[] = {step.node->id, position};
        if (!suspect.found || table_get(&visited, key, sizeof key))
            break;
        table_put(&visited, key, sizeof key, step.node);
        position = suspect.place.position;
        step.node = step.node->operands[suspect.place.operand];
    }
    if (isnan(trail.origin.value))
        trail.first_nan = (Sighting){0};
    return trail;
}

Sighting find_largest(Machine *machine, const Tensor *values, const Function *function)
{
    Sighting largest = {0};
    FOR_EACH (node, function->nodes) {
        const Tensor *tensor = &values[node->id];
        if (!element_is_float(node->element) || node->opcode == OP_CONSTANT)
            continue;
        for (int64_t i = 0; i < tensor->box.count; i++)
            if (isfinite(tensor->elements[i].real) &&
                fabs(tensor->elements[i].real) > fabs(largest.value))
                largest = sight(&(Step){machine, node, values}, i);
    }
    return largest;
}
