// The gradients of views and contractions, found by solving their index maps.
//
// Where a node reads operand[p] with p = map(axes), the operand's gradient at p sums over all the
// axes that give p. Each index is solved for one of its axes, the pivot; the others stay summed.
// A convolution reads x[s·o + k], so its gradient reads g[(p - k) / s], where that is whole.
#include "ir/gradient/gradient.h"

#include <stdlib.h>

typedef struct {
    int count;
    const Size *extents[2 * MAX_RANK];
} Domain;

typedef struct {
    // Each old axis is index / divisor in the new ones: first the operand's, then `summed`.
    const Size *index[2 * MAX_RANK];
    int64_t divisor[2 * MAX_RANK];
    int pivot_of[MAX_RANK]; // by the operand's axis; -1 where its index has no axis of its own
    Shape summed;
} Solution;

static const Symbol *axis_symbol(SizePool *pool, int axis)
{
    return size_as_symbol(size_axis(pool, axis));
}

// The longest axis, so that the short ones, a window's taps, are what is left to sum.
static int choose_pivot(SizePool *pool, const Size *index, const Domain *domain)
{
    int pivot = -1;
    for (int axis = 0; axis < domain->count; axis++)
        if (size_depends_on(index, axis_symbol(pool, axis)) &&
            (pivot < 0 ||
             size_upper_bound(domain->extents[axis]) > size_upper_bound(domain->extents[pivot])))
            pivot = axis;
    return pivot;
}

static bool repeats_an_axis(const IndexMap *map, int d)
{
    SymbolList symbols = {0};
    size_collect_symbols(map->index[d], &symbols);
    FOR_EACH (symbol, symbols)
        if (symbol->position >= 0 && index_map_find(map, symbol->position) < d)
            return true;
    return false;
}

// Only the first `candidates` axes may be pivots where an index holds any of them.
static Solution solve(SizePool *pool, const IndexMap *map, const Domain *domain, int candidates)
{
    Solution solution = {0};
    Domain preferred = *domain;
    preferred.count = candidates;
    for (int d = 0; d < map->rank; d++) {
        int pivot = choose_pivot(pool, map->index[d], &preferred);
        pivot = pivot >= 0 ? pivot : choose_pivot(pool, map->index[d], domain);
        solution.pivot_of[d] = pivot = repeats_an_axis(map, d) ? -1 : pivot;
        if (pivot >= 0)
            solution.index[pivot] = size_constant(pool, 0);
    }
    for (int axis = 0; axis < domain->count; axis++) {
        solution.divisor[axis] = 1;
        if (solution.index[axis])
            continue;
        bool single = size_is(domain->extents[axis], 1);
        solution.index[axis] =
            single ? size_constant(pool, 0) : size_axis(pool, map->rank + solution.summed.rank);
        if (!single)
            shape_append(&solution.summed, domain->extents[axis]);
    }
    for (int d = 0; d < map->rank; d++) {
        int pivot = solution.pivot_of[d];
        if (pivot < 0)
            continue;
        int64_t coefficient = size_coefficient(map->index[d], axis_symbol(pool, pivot))->constant;
        const Size *scaled = size_times(size_axis(pool, d), map->divisor[d] ? map->divisor[d] : 1);
        const Size *rest = size_apply(map->index[d], solution.index); // with the pivot still at 0
        solution.index[pivot] = size_times(size_subtract(scaled, rest), coefficient < 0 ? -1 : 1);
        solution.divisor[pivot] = llabs(coefficient);
    }
    return solution;
}

// The map that reads the cotangent, whose axes are the first of the old ones.
static IndexMap cotangent_map(const Solution *solution, int rank)
{
    IndexMap map = {.rank = rank};
    for (int d = 0; d < rank; d++) {
        map.index[d] = solution->index[d];
        map.divisor[d] = solution->divisor[d];
    }
    return map;
}

// A map in the new axes, with each index over one common divisor.
static IndexMap restate_map(SizePool *pool, const IndexMap *old, const Solution *solution,
                            int axis_count)
{
    IndexMap map = {.rank = old->rank};
    for (int d = 0; d < old->rank; d++) {
        int64_t common = 1;
        for (int axis = 0; axis < axis_count; axis++)
            if (size_depends_on(old->index[d], axis_symbol(pool, axis)))
                common *= solution->divisor[axis];
        const Size *rest = old->index[d], *moved = size_constant(pool, 0);
        for (int axis = 0; axis < axis_count; axis++) {
            int64_t coefficient =
                size_coefficient(old->index[d], axis_symbol(pool, axis))->constant;
            rest = size_subtract(rest, size_times(size_axis(pool, axis), coefficient));
            moved = size_add(moved, size_times(solution->index[axis],
                                               coefficient * common / solution->divisor[axis]));
        }
        map.index[d] = size_add(moved, size_times(rest, common));
        map.divisor[d] = common * (old->divisor[d] ? old->divisor[d] : 1);
    }
    return map;
}

// An index with no pivot reads one place, and the rest of that axis gets no gradient.
static Node *keep_places_read(Builder *builder, Node *terms, const IndexMap *map,
                              const Solution *solution, int axis_count)
{
    SizePool *pool = builder->module->sizes;
    IndexMap read = restate_map(pool, map, solution, axis_count);
    for (int d = 0; d < map->rank; d++) {
        if (solution->pivot_of[d] >= 0 ||
            (size_is(map->index[d], 0) && size_is(terms->shape.extents[d], 1)))
            continue;
        const Size *place = size_times(size_axis(pool, d), read.divisor[d]);
        Node *distance =
            build_index(builder, ELEMENT_I32, terms->shape, size_subtract(place, read.index[d]));
        terms = build_select(builder, build_with_constant(builder, OP_EQUAL, distance, 0), terms,
                             build_constant(builder, terms->element, 0));
    }
    return terms;
}

static Domain domain_of(const Node *node)
{
    Domain domain = {0};
    for (int d = 0; d < node->shape.rank; d++)
        domain.extents[domain.count++] = node->shape.extents[d];
    for (int d = 0; d < node->summed.rank; d++)
        domain.extents[domain.count++] = node->summed.extents[d];
    return domain;
}

// `cotangent` has an axis for each of the map's.
static Node *transpose_map(Builder *builder, const IndexMap *map, Shape shape, Node *cotangent)
{
    Domain domain = {cotangent->shape.rank, {0}};
    for (int d = 0; d < domain.count; d++)
        domain.extents[d] = cotangent->shape.extents[d];
    Solution solution = solve(builder->module->sizes, map, &domain, domain.count);

    Shape spread = shape;
    for (int d = 0; d < solution.summed.rank; d++)
        shape_append(&spread, solution.summed.extents[d]);
    Node *terms = build_view(builder, cotangent, spread, cotangent_map(&solution, domain.count), 0);
    terms = keep_places_read(builder, terms, map, &solution, domain.count);
    if (solution.summed.rank)
        terms = build_reduce(builder, COMBINE_SUM, terms, (1U << spread.rank) - (1U << shape.rank));
    return build_reshape(builder, terms, shape);
}

Node *view_gradient(Builder *builder, const Node *view, Node *cotangent)
{
    return transpose_map(builder, &view->maps[0], view->operands[0]->shape, cotangent);
}

static bool reads_whole_axis(const Node *contract, int which, int axis, const Size *extent)
{
    int d = index_map_find(&contract->maps[which], axis);
    return d >= 0 && index_map_plain_axis(&contract->maps[which], d) == axis &&
           contract->operands[which]->shape.extents[d] == extent;
}

// A pivot must stay whole and within its extent. Reading the cotangent sees to that for the
// result's axes; a summed axis relies on an operand that it indexes plainly.
static bool pivots_stay_in_range(const Node *contract, const Solution *solution, int which)
{
    for (int d = 0; d < contract->maps[which].rank; d++) {
        if (repeats_an_axis(&contract->maps[which], d))
            return false;
        int pivot = solution->pivot_of[d];
        const Size *extent = pivot < contract->shape.rank
                                 ? NULL
                                 : contract->summed.extents[pivot - contract->shape.rank];
        if (extent && !reads_whole_axis(contract, 0, pivot, extent) &&
            !reads_whole_axis(contract, 1, pivot, extent))
            return false;
    }
    return true;
}

// Always right, and slow: every product's share of the gradient, summed like a view's.
static Node *gradient_by_views(Builder *builder, const Node *contract, Node *cotangent, int which)
{
    Shape all = contract->shape;
    for (int d = 0; d < contract->summed.rank; d++)
        shape_append(&all, contract->summed.extents[d]);
    IndexMap leading = index_map_identity(builder->module->sizes, contract->shape.rank);
    Node *shares = build_multiply(
        builder, build_view(builder, cotangent, all, leading, 0),
        build_view(builder, contract->operands[!which], all, contract->maps[!which], 0));
    return transpose_map(builder, &contract->maps[which], contract->operands[which]->shape, shares);
}

Node *contract_gradient(Builder *builder, const Node *contract, Node *cotangent, int which)
{
    SizePool *pool = builder->module->sizes;
    const IndexMap *map = &contract->maps[which];
    Shape shape = contract->operands[which]->shape;
    Node *other = contract->operands[!which];
    Domain domain = domain_of(contract);
    Solution solution = solve(pool, map, &domain, contract->shape.rank);
    IndexMap own_map = cotangent_map(&solution, contract->shape.rank);
    IndexMap other_map = restate_map(pool, &contract->maps[!which], &solution, domain.count);

    if (!pivots_stay_in_range(contract, &solution, which))
        return gradient_by_views(builder, contract, cotangent, which);

    // The cotangent takes the operand's side, so weights stay on the right.
    Node *gradient =
        which
            ? build_contract(builder, other, other_map, cotangent, own_map, shape, solution.summed)
            : build_contract(builder, cotangent, own_map, other, other_map, shape, solution.summed);
    return keep_places_read(builder, gradient, map, &solution, domain.count);
}
