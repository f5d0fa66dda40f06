// A contraction's elements. Its maps are affine, so along one summed axis each operand's elements
// lie a fixed distance apart, and those that are present are a range.
#include "ir/interpret/step.h"

enum { RUN_AXIS = 2 * MAX_RANK }; // stands in if no axis will do: nothing moves along it

// Index d of the operand is (offset[d] + Σ step[d][axis] × at[axis]) / divisor[d].
typedef struct {
    const Tensor *tensor;
    int64_t offset[MAX_RANK], divisor[MAX_RANK], step[MAX_RANK][RUN_AXIS + 1];
} Factor;

struct Contraction {
    Element element;
    Factor factors[2];
    int first_summed;
    int run_axis;
    int64_t run_length;
    Box domain; // the result's axes and the summed ones, with the run's cut to one place
    int64_t run_count;
};

typedef struct {
    int64_t first, end;
} Range;

// Of one operand: the element at place k of the run is at start + k × stride.
typedef struct {
    int64_t start, stride;
} Walk;

static void measure_factor(Factor *factor, const Step *step, int which, int axis_count)
{
    const IndexMap *map = &step->node->maps[which];
    factor->tensor = operand(step, which);
    for (int d = 0; d < map->rank; d++) {
        Point point = {.machine = step->machine};
        factor->divisor[d] = map->divisor[d] ? map->divisor[d] : 1;
        factor->offset[d] = index_at(map->index[d], &point);
        for (int axis = 0; axis < axis_count; axis++) {
            point.at[axis] = 1;
            factor->step[d][axis] = index_at(map->index[d], &point) - factor->offset[d];
            point.at[axis] = 0;
        }
    }
}

static bool is_divided(const Factor *factor, int axis)
{
    for (int d = 0; d < factor->tensor->box.rank; d++)
        if (factor->divisor[d] > 1 && factor->step[d][axis])
            return true;
    return false;
}

Contraction *contraction_create(Arena *arena, const Step *step, const Box *box)
{
    Contraction *contraction = NEW(arena, Contraction);
    *contraction = (Contraction){
        step->node->element,  .first_summed = box->rank,
        .run_axis = RUN_AXIS, .run_length = 1,
        .run_count = 1,       .domain = extend_box(step->machine, *box, &step->node->summed)};
    Box *domain = &contraction->domain;
    for (int which = 0; which < 2; which++)
        measure_factor(&contraction->factors[which], step, which, domain->rank);
    for (int axis = box->rank; axis < domain->rank; axis++)
        if (domain->extents[axis] > contraction->run_length &&
            !is_divided(&contraction->factors[0], axis) &&
            !is_divided(&contraction->factors[1], axis)) {
            contraction->run_axis = axis;
            contraction->run_length = domain->extents[axis];
        }
    if (contraction->run_axis != RUN_AXIS)
        domain->extents[contraction->run_axis] = 1;
    for (int axis = box->rank; axis < domain->rank; axis++)
        contraction->run_count *= domain->extents[axis];
    return contraction;
}

// Narrows the range to where the operand is present.
static Walk start_walk(const Contraction *contraction, const Factor *factor, const Point *point,
                       Range *range)
{
    const Box *box = &factor->tensor->box;
    Walk walk = {0, 0};
    for (int d = 0; d < box->rank; d++) {
        int64_t index = factor->offset[d], step = factor->step[d][contraction->run_axis];
        for (int axis = 0; axis < contraction->domain.rank; axis++)
            index += factor->step[d][axis] * point->at[axis];
        if (factor->divisor[d] > 1)
            index = index % factor->divisor[d] ? -1 : index / factor->divisor[d];
        uint64_t extent = (uint64_t)box->extents[d]; // which no negative index is below
        if (!step && (uint64_t)index >= extent)
            range->end = range->first;
        while (range->first < range->end && (uint64_t)(index + step * range->first) >= extent)
            range->first++;
        while (range->first < range->end && (uint64_t)(index + step * (range->end - 1)) >= extent)
            range->end--;
        walk = (Walk){walk.start * box->extents[d] + index, walk.stride * box->extents[d] + step};
    }
    return walk;
}

static void add_run(const Contraction *contraction, const Point *point, Total *total)
{
    Element element = contraction->element;
    Range range = {0, contraction->run_length};
    const Factor *factors = contraction->factors;
    Walk left = start_walk(contraction, &factors[0], point, &range);
    Walk right = start_walk(contraction, &factors[1], point, &range);
    bool is_real = element_is_float(element);
    Total sum = *total;
    for (int64_t k = range.first; k < range.end; k++) {
        Number x = factors[0].tensor->elements[left.start + k * left.stride];
        Number y = factors[1].tensor->elements[right.start + k * right.stride];
        if (is_real)
            total_add_real(&sum, x.real * y.real);
        else
            sum.value = interpret_pointwise(
                OP_ADD, element, element,
                (Number[]){sum.value,
                           interpret_pointwise(OP_MULTIPLY, element, element, (Number[]){x, y})});
    }
    *total = sum;
}

Number contraction_element(const Contraction *contraction, Point point)
{
    const Box *domain = &contraction->domain;
    Total total = {.lost = 0};
    for (int64_t run = 0; run < contraction->run_count; run++) {
        int64_t rest = run;
        for (int axis = domain->rank - 1; axis >= contraction->first_summed; axis--) {
            point.at[axis] = rest % domain->extents[axis];
            rest /= domain->extents[axis];
        }
        add_run(contraction, &point, &total);
    }
    return total_result(total);
}
