// A stream's clock: when its strides and rings repeat, and how far it can go.
#include "passes/stream/stream.h"

#include <stdlib.h>

// Kernels hold the clock in 32 bits, and add a chunk's length to it.
enum { LAST_TICK = 1 << 30 };

const Size *length_after(const Streaming *streaming, const Size *length, const Size *steps)
{
    // A factor stays outside, so that an upsampled value has a whole multiple of its source's
    // steps.
    int64_t factor = llabs(length->terms[0].coefficient);
    while (!size_is_multiple(length, factor))
        factor--;
    const Size *unit = size_substitute(size_over(length, factor), streaming->time, steps);
    return size_times(size_maximum(unit, size_constant(length->pool, 0)), factor);
}

int64_t length_at(const StreamAnalysis *analysis, const Size *length, int64_t steps)
{
    return length_after(&analysis->streaming, length, size_constant(length->pool, steps))->constant;
}

int64_t period_of(const Size *length)
{
    int64_t period = 1;
    for (int t = 0; t < length->term_count && period < LONGEST_PERIOD; t++) {
        const Atom *atom = length->terms[t].factors[0];
        if (atom->kind != ATOM_SYMBOL)
            period *=
                period_of(atom->left) *
                (atom->kind == ATOM_QUOTIENT ? size_typical(atom->right) : period_of(atom->right));
    }
    return period;
}

int64_t steps_to_reach(const StreamAnalysis *analysis, const Size *length, int64_t wanted)
{
    int64_t low = 0, high = INT32_MAX;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (length_at(analysis, length, middle) >= wanted)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

void limit_capacity(StreamAnalysis *analysis, int64_t steps)
{
    int64_t *capacity = &analysis->streaming.capacity;
    *capacity = *capacity && *capacity < steps ? *capacity : steps;
}

void never_wrap(StreamAnalysis *analysis)
{
    analysis->streaming.period = 0;
    limit_capacity(analysis, LAST_TICK);
}

// A requirement that long sequences break, such as a table of positions, caps the stream.
static void apply_requirement(StreamAnalysis *analysis, Requirement requirement)
{
    const Size *shortfall = size_subtract(requirement.right, requirement.left);
    SymbolList symbols = {0};
    size_collect_symbols(shortfall, &symbols);
    if (requirement.training_only || requirement.uses_targets || requirement.exact ||
        symbols.count != 1 || symbols.items[0] != analysis->streaming.time)
        return;
    int64_t broken = steps_to_reach(analysis, shortfall, 1);
    if (broken > 1 && broken < INT32_MAX)
        limit_capacity(analysis, broken - 1);
}

static int64_t least_common_multiple(int64_t left, int64_t right)
{
    int64_t multiple = left;
    while (multiple % right && multiple <= INT32_MAX)
        multiple += left;
    return multiple;
}

// Rings are a power of two long, which keeps the period short.
static void size_ring(StreamAnalysis *analysis, Flow *flow, const Size *length)
{
    Streaming *streaming = &analysis->streaming;
    int64_t slots = 1;
    while (slots < flow->history)
        slots *= 2;
    flow->history = flow->history > 0 ? slots : 0;
    int64_t filled = steps_to_reach(analysis, length, slots + 1);
    streaming->horizon = filled > streaming->horizon ? filled : streaming->horizon;
    if (streaming->period)
        streaming->period = least_common_multiple(streaming->period, slots * period_of(length));
    if (streaming->period > LAST_TICK / 2)
        never_wrap(analysis);
    if (streaming->capacity && flow->cached > length_at(analysis, length, streaming->capacity))
        flow->cached = length_at(analysis, length, streaming->capacity);
}

// Whether a sequence that starts a whole number of periods late gets its steps when the others do.
// After an unpadded window it does not, since its first steps give none.
static bool can_start_late(const StreamAnalysis *analysis, const Size *length)
{
    int64_t period = period_of(length);
    if (period > LONGEST_PERIOD)
        return false;
    int64_t late = (steps_to_reach(analysis, length, 1) / period + 1) * period;
    for (int64_t steps = 0; steps <= period; steps++)
        if (length_at(analysis, length, late + steps) !=
            length_at(analysis, length, late) + length_at(analysis, length, steps))
            return false;
    return true;
}

void set_clock(StreamAnalysis *analysis)
{
    Streaming *streaming = &analysis->streaming;
    FOR_EACH (requirement, analysis->module->requirements)
        apply_requirement(analysis, requirement);
    Table seen = {.arena = analysis->module->arena};
    streaming->stride = analysis->by_sample;
    FOR_EACH (node, analysis->run->nodes) {
        Flow *flow = &analysis->flows[node->id];
        if (flow->timing != TIMING_STEPS)
            continue;
        const Size *length = node->shape.extents[flow->axis];
        size_ring(analysis, flow, length);
        if (streaming->stride && !table_get_pointer(&seen, length))
            streaming->stride = can_start_late(analysis, length)
                                    ? least_common_multiple(streaming->stride, period_of(length))
                                    : 0;
        table_put_pointer(&seen, length, length);
    }
    if (!streaming->period || streaming->stride > LAST_TICK)
        streaming->stride = 0;
}
