// Schedules a contraction in which each channel, or each small group of them, slides a filter of
// its own along a line.
#include "codegen/cpu/schedule/schedule.h"

enum {
    MOST_RESULTS = 8, // keep two multipliers of latency 4 busy
    MOST_TAPS = 31,
    MOST_POINTS = 1024, // of a filter, which is summed in one piece
    ITEM_PRODUCTS = 1 << 16,
};

// Whether one step along the line moves the size as far as `stride` taps do.
static bool slides(const Nest *nest, const FilterSchedule *schedule, const Size *size)
{
    const Size *along_line = nest_stride(nest, size, schedule->line);
    const Size *along_taps = nest_stride(nest, size, schedule->tap);
    return along_line && along_taps && along_line == size_times(along_taps, schedule->stride);
}

// Also finds the stride. The gradient of a convolution goes through its taps backwards.
static bool find_tap(const Nest *nest, FilterSchedule *schedule)
{
    FOR_EACH_REVERSED (tap, nest->stage.reduced) {
        if (!size_is_constant(tap->extent) || tap->extent->constant > MOST_TAPS)
            return false;
        schedule->tap = tap;
        for (int stride = -1; stride < tap->extent->constant; stride += stride < 0 ? 2 : 1) {
            schedule->stride = stride;
            bool fits = slides(nest, schedule, schedule->image->access.offset);
            FOR_EACH (guard, schedule->image->guards)
                fits &= slides(nest, schedule, guard);
            if (fits)
                return true;
        }
    }
    return false;
}

static bool has_adjacent_channels(const Nest *nest, const Scalar *operand, int lanes)
{
    const Symbol *channel = LIST_LAST(nest->stage.axes);
    const Access *access = &operand->access;
    if (operand->kind != SCALAR_LOAD || operand->element != nest->real || access->displacement)
        return false;
    return lane_pattern(nest, access, operand->guards, channel, lanes) == LANES_CONTIGUOUS ||
           (offset_repetition(access->offset, channel, lanes).times &&
            !buffer_is_narrow(access->buffer) && !sizes_depend_on(operand->guards, channel));
}

// As few blocks as will do, of equal length where the line's is known.
static int choose_results(const Size *length)
{
    int64_t longest = size_upper_bound(length);
    if (longest > INT32_MAX)
        return MOST_RESULTS;
    int64_t blocks = (longest + MOST_RESULTS - 1) / MOST_RESULTS;
    return (int)((longest + blocks - 1) / blocks);
}

bool schedule_filter(const Nest *nest, int lanes, FilterSchedule *schedule)
{
    const Stage *stage = &nest->stage;
    if (stage->anchor != ANCHOR_CONTRACT || stage->guards.count || stage->axes.count < 2 ||
        !stage->reduced.count || most_points(stage->reduced) > MOST_POINTS)
        return false;
    SymbolList outer = {stage->axes.items, stage->axes.count - 1, 0};
    const Symbol *line = LIST_LAST(outer);
    const Scalar *const *operands = stage->accumulators.items[0].term->operands;
    int side = scalar_depends_on(nest->arena, operands[1], line);
    *schedule = (FilterSchedule){operands[side], operands[!side], .line = line};
    if (likely_extent(line->extent) < 2 ||
        2 * likely_extent(LIST_LAST(stage->axes)->extent) < lanes ||
        scalar_depends_on(nest->arena, schedule->filter, line) ||
        !has_adjacent_channels(nest, operands[0], lanes) ||
        !has_adjacent_channels(nest, operands[1], lanes) || !find_tap(nest, schedule))
        return false;
    schedule->results = choose_results(line->extent);
    const Symbol *channel = LIST_LAST(stage->axes);
    const Access *image = &schedule->image->access;
    schedule->prefetches = schedule->stride > 0 && access_is_far(nest, image, channel) &&
                           nest_stride(nest, image->offset, schedule->tap) == channel->extent;
    int64_t products =
        schedule->results * likely_count(stage->reduced) * likely_extent(channel->extent);
    schedule->items = split_axes(outer, ITEM_PRODUCTS / products + 1, line, schedule->results);
    return true;
}

const Nest *nest_for_groups(Arena *arena, const Module *module, const Stage *stage, int lanes)
{
    if (stage->anchor != ANCHOR_CONTRACT || stage->axes.count < 3)
        return NULL;
    const Size *filters = LIST_LAST(stage->axes)->extent;
    if (!size_is_constant(filters) || filters->constant < 2 || filters->constant >= lanes)
        return NULL;
    const Nest *nest = nest_create_joined(arena, module, stage);
    return schedule_filter(nest, lanes, &(FilterSchedule){0}) ? nest : NULL;
}
