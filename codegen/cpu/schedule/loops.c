// Schedules any stage as a loop nest, with vectors along the axis where they cost least.
#include "codegen/cpu/schedule/schedule.h"

enum {
    WINDOW_POINTS = 9,
    UNROLLED_POINTS = 4,
    ITEM_STEPS = 1024,       // loop steps that make an item worth its overhead
    PARTIAL_SUM_TERMS = 256, // added in f32, per lane, before they go to an f64 total
    LONG_REDUCTION = 8,      // steps from which the latency of one accumulator shows
    MOST_UNROLLED_COST = 12, // a dearer step hides that latency by itself
};

static bool guards_cut_ends(const Nest *nest, SizeList guards, const Symbol *axis)
{
    FOR_EACH (guard, guards) {
        const Size *slope = nest_stride(nest, guard, axis);
        if (!slope || !size_is_constant(slope) || slope->constant < -1 || slope->constant > 1)
            return false;
    }
    return true;
}

LanePattern lane_pattern(const Nest *nest, const Access *access, SizeList guards,
                         const Symbol *axis, int lanes)
{
    if (access->displacement && scalar_depends_on(nest->arena, access->displacement, axis))
        return LANES_SCATTERED;
    bool guards_vary = sizes_depend_on(guards, axis);
    if (!size_depends_on(access->offset, axis))
        return guards_vary ? LANES_SCATTERED : LANES_UNIFORM;
    if (offset_is_contiguous(access->offset, axis, lanes))
        return guards_cut_ends(nest, guards, axis) ? LANES_CONTIGUOUS : LANES_SCATTERED;
    return !guards_vary && nest_stride(nest, access->offset, axis) ? LANES_STRIDED
                                                                   : LANES_SCATTERED;
}

// ---- Costs, in simple vector operations. They only have to rank the axes of one stage. ----

static double access_cost(const Nest *nest, const Access *access, SizeList guards,
                          const Symbol *axis, int lanes, double busy_lanes)
{
    double tests = (double)guards.count;
    if (!axis) // most tests leave the inner loop, which they cannot from a loop over lanes
        return 1 + tests / 2;
    switch (lane_pattern(nest, access, guards, axis, lanes)) {
    case LANES_UNIFORM:
        return 1 + tests;
    case LANES_CONTIGUOUS:
        if (access->buffer->element == nest->real)
            return 1 + tests;
        // Other types have no masks, so a vector that is never full goes lane by lane.
        if (size_upper_bound(axis->extent) >= lanes)
            return 4 + tests;
        break;
    case LANES_STRIDED:
        return 4 + 1.5 * busy_lanes + tests;
    case LANES_SCATTERED:
        break;
    }
    return 10 + (3 + tests) * busy_lanes;
}

static double operation_cost(const Scalar *scalar)
{
    static const double costs[OPCODE_COUNT] = {
        [OP_EXP] = 16,  [OP_LOG] = 30,   [OP_LOG1P] = 40,     [OP_SQRT] = 24,   [OP_SIGMOID] = 24,
        [OP_TANH] = 24, [OP_ERF] = 36,   [OP_DIVIDE] = 16,    [OP_RANDOM] = 24, [OP_SIN] = 60,
        [OP_COS] = 60,  [OP_POWER] = 60, [OP_NORMAL_CDF] = 28};
    if (scalar->kind != SCALAR_POINTWISE)
        return scalar->kind == SCALAR_CONSTANT ? 0 : 1;
    return costs[scalar->opcode] > 0 ? costs[scalar->opcode] : 1;
}

static double scalars_cost(const Nest *nest, ScalarList scalars, const Symbol *axis, int lanes,
                           double busy_lanes)
{
    double cost = 1;
    FOR_EACH (scalar, scalars)
        cost += scalar->kind == SCALAR_LOAD
                    ? access_cost(nest, &scalar->access, scalar->guards, axis, lanes, busy_lanes)
                    : operation_cost(scalar);
    return cost;
}

typedef struct {
    const Nest *nest;
    int lanes;
    ScalarList terms, epilogue;
} Costs;

// For one point of the parallel axes.
static double point_cost(const Costs *costs, const Symbol *axis)
{
    const Nest *nest = costs->nest;
    const Stage *stage = &nest->stage;
    int lanes = costs->lanes;
    int64_t extent = axis ? likely_extent(axis->extent) : 1;
    int64_t vectors = (extent + lanes - 1) / lanes;
    double busy = (double)extent / (double)vectors;
    double steps = (double)likely_count(stage->reduced);
    double terms = steps * scalars_cost(nest, costs->terms, axis, lanes, busy) / busy;

    bool folds = symbols_contain(stage->reduced, axis);
    if (folds) {
        axis = NULL;
        busy = 1;
    }
    double epilogue = scalars_cost(nest, costs->epilogue, axis, lanes, busy);
    FOR_EACH (store, stage->stores)
        epilogue += access_cost(nest, &store.access, (SizeList){0}, axis, lanes, busy);
    double folding = 0;
    FOR_EACH (accumulator, stage->accumulators)
        folding += accumulator.term->element == nest->real ? 8 : 2 * lanes;
    return terms + epilogue / busy + (folds ? folding : 0);
}

static bool can_vectorise(const Nest *nest, const Symbol *axis)
{
    const Stage *stage = &nest->stage;
    // Only vectors of the model's own float type have a minimum and a maximum.
    FOR_EACH (accumulator, stage->accumulators)
        if (element_is_float(accumulator.term->element) &&
            accumulator.term->element != nest->real &&
            (accumulator.combiner == COMBINE_MINIMUM || accumulator.combiner == COMBINE_MAXIMUM))
            return false;
    if (!symbols_contain(stage->reduced, axis))
        return !sizes_depend_on(stage->guards, axis);
    FOR_EACH (accumulator, stage->accumulators)
        if (element_is_float(accumulator.term->element) && accumulator.term->element != nest->real)
            return false;
    // A partial sum takes in all of the axes inside the vector's.
    SymbolList inner = stage->reduced;
    while (symbols_contain(inner, axis))
        inner = (SymbolList){inner.items + 1, inner.count - 1, 0};
    return stage->anchor != ANCHOR_SCATTER && most_points(inner) <= PARTIAL_SUM_TERMS;
}

static const Symbol *cheapest_axis(const Costs *costs)
{
    const Stage *stage = &costs->nest->stage;
    const Symbol *best = NULL;
    double least = point_cost(costs, NULL);
    const SymbolList lists[] = {stage->axes, stage->reduced};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        FOR_EACH_REVERSED (axis, lists[i]) {
            if (!can_vectorise(costs->nest, axis))
                continue;
            double cost = point_cost(costs, axis);
            if (cost < least) {
                least = cost;
                best = axis;
            }
        }
    return best;
}

static int choose_unroll(const Costs *costs, const Symbol *axis)
{
    const Stage *stage = &costs->nest->stage;
    int lanes = costs->lanes;
    if (!axis || !stage->accumulators.count ||
        scalars_cost(costs->nest, costs->terms, axis, lanes, lanes) > MOST_UNROLLED_COST)
        return 1;
    int64_t vectors = (likely_extent(axis->extent) + lanes - 1) / lanes;
    int64_t steps = likely_count(stage->reduced);
    if (symbols_contain(stage->reduced, axis))
        steps /= lanes;
    if (steps < LONG_REDUCTION)
        return 1;
    for (int unroll = 4; unroll > 1; unroll--)
        if (vectors % unroll == 0)
            return unroll;
    return vectors > 4 ? 4 : 1;
}

static bool is_window(const Costs *costs, const Symbol *axis)
{
    const Nest *nest = costs->nest;
    const Stage *stage = &nest->stage;
    const Size *points = axes_count(nest->pool, stage->reduced);
    return stage->accumulators.count && symbols_contain(stage->axes, axis) &&
           size_is_constant(points) && points->constant >= 1 && points->constant <= WINDOW_POINTS &&
           scalars_cost(nest, costs->terms, axis, costs->lanes, costs->lanes) <=
               2 * MOST_UNROLLED_COST;
}

// Long reductions are better shared out one by one.
static const Symbol *choose_fold_axis(const Nest *nest, const Symbol *axis, int lanes)
{
    const Stage *stage = &nest->stage;
    if (!symbols_contain(stage->reduced, axis) || !stage->axes.count || stage->guards.count ||
        likely_count(stage->reduced) > ITEM_STEPS)
        return NULL;
    FOR_EACH (accumulator, stage->accumulators)
        if (accumulator.term->element != nest->real)
            return NULL;
    const Symbol *last = LIST_LAST(stage->axes);
    return 2 * likely_extent(last->extent) >= lanes ? last : NULL;
}

static LoopSchedule cut_loops(const Nest *nest, SymbolList order, const Symbol *axis, int lanes,
                              int unroll)
{
    const Stage *stage = &nest->stage;
    LoopSchedule schedule = {.vector_axis = axis, .unroll = unroll};
    schedule.fold_axis = choose_fold_axis(nest, axis, lanes);
    int64_t step = schedule.fold_axis ? lanes : lanes * unroll;
    int64_t steps = likely_count(stage->reduced);
    if (schedule.fold_axis)
        schedule.unroll = stage->anchor == ANCHOR_CONTRACT && lanes >= 4 ? 4 : 1;
    else
        steps = symbols_contain(stage->reduced, axis) ? steps / lanes + 1 : steps * unroll;
    schedule.items = split_axes(order, (ITEM_STEPS + steps - 1) / steps,
                                schedule.fold_axis ? schedule.fold_axis : axis, step);

    schedule.partial_sums = (Split){.axes = stage->reduced};
    FOR_EACH (accumulator, stage->accumulators)
        if (accumulator.combiner == COMBINE_SUM && accumulator.term->element == ELEMENT_F32)
            schedule.partial_sums = split_axes(stage->reduced, PARTIAL_SUM_TERMS, axis, step);
    return schedule;
}

static SymbolList with_innermost(const Nest *nest, const Symbol *innermost)
{
    SymbolList order = {0};
    FOR_EACH (axis, nest->stage.axes)
        if (axis != innermost)
            LIST_PUSH(nest->arena, order, axis);
    LIST_PUSH(nest->arena, order, innermost);
    return order;
}

static bool can_turn(const Nest *nest, const Scalar *load, const Symbol *axis, const Symbol *turn)
{
    if (load->kind != SCALAR_LOAD || load->element != nest->real || load->access.displacement ||
        buffer_is_narrow(load->access.buffer))
        return false;
    const Size *across = nest_stride(nest, load->access.offset, axis);
    const Size *along = nest_stride(nest, load->access.offset, turn);
    return across && along && size_is(along, 1) && !size_is(across, 0) && !size_is(across, 1) &&
           guards_cut_ends(nest, load->guards, axis) && !sizes_depend_on(load->guards, turn);
}

ScalarList turned_loads(const Nest *nest, ScalarList scalars, const Symbol *axis,
                        const Symbol *turn)
{
    ScalarList turned = {0};
    FOR_EACH (scalar, scalars)
        if (can_turn(nest, scalar, axis, turn))
            LIST_PUSH(nest->arena, turned, scalar);
    return turned;
}

// For element-wise work that stores along one axis what it loads along another.
static bool schedule_transposition(const Nest *nest, int lanes, LoopSchedule *schedule)
{
    const Stage *stage = &nest->stage;
    if (stage->anchor != ANCHOR_NONE || stage->guards.count || !stage->axes.count)
        return false;
    const Symbol *axis = LIST_LAST(stage->axes);
    FOR_EACH (store, stage->stores)
        if (lane_pattern(nest, &store.access, (SizeList){0}, axis, lanes) != LANES_CONTIGUOUS)
            return false;
    FOR_EACH (turn, stage->axes) {
        ScalarList turned = turned_loads(nest, nest->scalars, axis, turn);
        // Half of a square, or less, is quicker to gather.
        if (!turned.count || 2 * likely_extent(turn->extent) <= lanes ||
            2 * likely_extent(axis->extent) <= lanes)
            continue;
        *schedule = cut_loops(nest, with_innermost(nest, turn), axis, lanes, 1);
        schedule->turn_axis = turn;
        schedule->turned = turned;
        return true;
    }
    return false;
}

LoopSchedule schedule_generic(const Nest *nest)
{
    return cut_loops(nest, nest->stage.axes, NULL, 1, 1);
}

LoopSchedule schedule_vectors(const Nest *nest, int lanes)
{
    const Stage *stage = &nest->stage;
    LoopSchedule schedule;
    if (schedule_transposition(nest, lanes, &schedule))
        return schedule;
    Costs costs = {.nest = nest, .lanes = lanes};
    FOR_EACH (accumulator, stage->accumulators)
        scalar_collect(nest->arena, accumulator.term, &costs.terms);
    FOR_EACH (store, stage->stores)
        scalar_collect(nest->arena, store.value, &costs.epilogue);
    const Symbol *axis = cheapest_axis(&costs);
    bool window = is_window(&costs, axis);
    schedule = cut_loops(nest, stage->axes, axis, lanes, window ? 1 : choose_unroll(&costs, axis));
    schedule.is_window = window;
    if (!axis && !stage->accumulators.count && stage->axes.count > 1 &&
        size_is_constant(LIST_LAST(stage->axes)->extent) &&
        LIST_LAST(stage->axes)->extent->constant <= UNROLLED_POINTS)
        schedule.unrolled_axis = LIST_LAST(stage->axes);
    return schedule;
}
