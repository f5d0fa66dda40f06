// Proves that no step depends on a later one, and finds how far back each reader looks.
#include "ir/tensor/views.h"
#include "passes/stream/stream.h"

#include <stdlib.h>

// Bounds on the strides and windows that are searched; real models stay far below them.
enum { LONGEST_PERIOD = 1 << 20, LONGEST_HISTORY = 1 << 24 };

static bool uses_time(const StreamAnalysis *analysis, const Size *size)
{
    return size_depends_on(size, analysis->streaming.time);
}

static bool refuse(StreamAnalysis *analysis, const Node *node, const char *cause)
{
    analysis->streaming.refusal =
        arena_format(analysis->module->arena, "%s %s",
                     node->origin.layer ? node->origin.layer : "a layer", cause);
    return false;
}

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

static int64_t length_at(const StreamAnalysis *analysis, const Size *length, int64_t steps)
{
    return length_after(&analysis->streaming, length, size_constant(length->pool, steps))->constant;
}

// After how many steps of input the length's rounding repeats, or a multiple of that.
static int64_t period_of(const Size *length)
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

// The fewest steps of input after which the length is at least `wanted`.
static int64_t steps_to_reach(const StreamAnalysis *analysis, const Size *length, int64_t wanted)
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

static const Size *length_of(const StreamAnalysis *analysis, const Node *node)
{
    return node->shape.extents[analysis->flows[node->id].axis];
}

static void look_back(StreamAnalysis *analysis, const Node *node, int64_t steps)
{
    int64_t *history = &analysis->flows[node->id].history;
    *history = steps > *history ? steps : *history;
}

static void never_wrap(StreamAnalysis *analysis)
{
    analysis->streaming.period = 0;
}

const Size *shifted_read(const StreamAnalysis *analysis, const Node *node, int which)
{
    const Node *operand = node->operands[which];
    Flow own = analysis->flows[node->id], read = analysis->flows[operand->id];
    if (!opcode_has_maps(node->opcode) || read.timing != TIMING_STEPS)
        return NULL;
    bool same_step = own.timing == TIMING_STEPS &&
                     index_map_plain_axis(&node->maps[which], read.axis) == own.axis &&
                     length_of(analysis, node) == length_of(analysis, operand);
    return same_step ? NULL : node->maps[which].index[read.axis];
}

// An index in symbols whose ranges the size algebra knows, with the time axis at `step` if given.
static const Size *over_ranges(const StreamAnalysis *analysis, const Node *node, const Size *index,
                               const Size *step)
{
    const Size *axes[2 * MAX_RANK];
    Flow flow = analysis->flows[node->id];
    for (int a = 0; a < node->shape.rank + node->summed.rank; a++) {
        const Size *extent = a < node->shape.rank ? node->shape.extents[a]
                                                  : node->summed.extents[a - node->shape.rank];
        axes[a] = step && flow.timing == TIMING_STEPS && a == flow.axis
                      ? step
                      : symbol_create(index->pool, "axis", extent)->value;
    }
    return size_apply(index, axes);
}

static bool analyse_window(StreamAnalysis *analysis, const Node *node, int which, const Size *index)
{
    const Node *operand = node->operands[which];
    Flow flow = analysis->flows[node->id];
    const Size *available = length_of(analysis, operand),
               *everywhere = over_ranges(analysis, node, index, NULL);
    if (node->maps[which].divisor[analysis->flows[operand->id].axis] ||
        !size_is_below(everywhere, available))
        return refuse(analysis, node,
                      "looks ahead: it reads steps after its own; causal padding does not");
    if (flow.timing != TIMING_STEPS) {
        int64_t distance = size_upper_bound(size_subtract(available, everywhere));
        look_back(analysis, operand, distance);
        return distance <= LONGEST_HISTORY || refuse(analysis, node, "needs the whole sequence");
    }
    const Size *length = length_of(analysis, node);
    const Size *stride = size_coefficient(index, size_as_symbol(size_axis(index->pool, flow.axis)));
    int64_t first =
        size_lower_bound(over_ranges(analysis, node, index, size_constant(index->pool, 0)));
    int64_t period = period_of(length) * period_of(available);
    if (uses_time(analysis, index) || stride->constant <= 0 || first < -LONGEST_HISTORY ||
        period > LONGEST_PERIOD)
        return refuse(analysis, node,
                      "looks ahead: which steps it reads depends on the length of the sequence");
    // The reader trails its operand the most just before one of its own steps, and that repeats.
    int64_t begun = steps_to_reach(analysis, length, 1);
    for (int64_t steps = begun ? begun - 1 : 0; steps <= begun + period; steps++)
        look_back(analysis, operand,
                  length_at(analysis, available, steps) -
                      stride->constant * length_at(analysis, length, steps) - first);
    return true;
}

static bool analyse_mapped(StreamAnalysis *analysis, const Node *node)
{
    Flow *flow = &analysis->flows[node->id];
    if (uses_time(analysis, shape_count(analysis->module->sizes, &node->summed)) ||
        node->opcode == OP_SCATTER_ADD)
        return refuse(analysis, node, "needs the whole sequence");
    for (int i = 0; i < node->operand_count; i++) {
        Flow read = analysis->flows[node->operands[i]->id];
        const Size *index = shifted_read(analysis, node, i);
        if (index && node->opcode == OP_GATHER)
            return refuse(analysis, node,
                          "picks steps by the data, as a mask does, and so needs whole sequences");
        if (index && !analyse_window(analysis, node, i, index))
            return false;
        for (int d = 0; d < node->maps[i].rank; d++) {
            if (read.timing == TIMING_STEPS && d == read.axis)
                continue;
            if (uses_time(analysis, node->maps[i].index[d]))
                return refuse(analysis, node, "depends on the length of the sequence");
            // A table of positions.
            if (flow->timing == TIMING_STEPS &&
                size_depends_on(node->maps[i].index[d],
                                size_as_symbol(size_axis(analysis->module->sizes, flow->axis))))
                never_wrap(analysis);
        }
    }
    return true;
}

static bool analyse_attention(StreamAnalysis *analysis, const Node *node)
{
    int along = node->shape.rank - 2;
    const Node *first = node->operands[3], *end = node->operands[4];
    const Size *query = size_axis(analysis->module->sizes, along),
               *length = node->shape.extents[along];
    bool causal = end->index && node->operands[1]->shape.extents[along] == length &&
                  uses_time(analysis, length) &&
                  size_is_nonnegative(size_plus(size_subtract(query, end->index), 1));
    if (!causal || (!first->index && (first->opcode != OP_CONSTANT || first->number.integer > 0)))
        return refuse(analysis, node,
                      "looks ahead: it attends to later steps; causal attention does not");
    int64_t reach = first->index ? size_upper_bound(size_subtract(query, first->index)) : INT64_MAX;
    if (reach > LONGEST_HISTORY) {
        never_wrap(analysis);
        if (analysis->attention_capacity < analysis->streaming.capacity)
            analysis->streaming.capacity = analysis->attention_capacity;
        reach = length_at(analysis, length, analysis->attention_capacity);
    }
    look_back(analysis, node->operands[1], reach);
    look_back(analysis, node->operands[2], reach);
    return true;
}

// Time must stay the outermost axis of what it is merged with or split into.
static bool keeps_steps_apart(const StreamAnalysis *analysis, const Node *reshape)
{
    const Node *operand = reshape->operands[0];
    AxisRun runs[MAX_RANK];
    int count = reshape_runs(analysis->module->sizes, &operand->shape, &reshape->shape, runs);
    for (const AxisRun *run = runs; run < runs + count; run++)
        if (run->from_begin == analysis->flows[operand->id].axis)
            return run->to_begin == analysis->flows[reshape->id].axis;
    return false;
}

static bool analyse_operation(StreamAnalysis *analysis, const Node *node)
{
    Flow flow = analysis->flows[node->id];
    bool along_time = flow.timing == TIMING_STEPS && node->axis == flow.axis;
    if (opcode_has_maps(node->opcode))
        return analyse_mapped(analysis, node);
    if (node->opcode == OP_ATTEND)
        return analyse_attention(analysis, node);
    if (node->opcode == OP_INDEX && flow.timing == TIMING_STEPS && uses_time(analysis, node->index))
        return refuse(analysis, node, "depends on the length of the sequence");
    if (node->opcode == OP_RESHAPE && flow.timing == TIMING_STEPS &&
        !keeps_steps_apart(analysis, node))
        return refuse(analysis, node, "mixes the steps of the sequence");
    if (node->opcode == OP_CONCAT && along_time)
        return refuse(analysis, node, "joins sequences end to end");
    if (node->opcode == OP_SCAN && along_time && node->reverse)
        return refuse(analysis, node, "looks ahead: it runs backwards in time");
    if (node->opcode == OP_SCAN && along_time)
        look_back(analysis, node->operands[1], 1);
    return true;
}

static bool find_timing(StreamAnalysis *analysis, const Node *node)
{
    Flow *flow = &analysis->flows[node->id];
    for (int d = 0; d < node->shape.rank; d++) {
        const Size *extent = node->shape.extents[d];
        if (!uses_time(analysis, extent))
            continue;
        SymbolList symbols = {0};
        size_collect_symbols(extent, &symbols);
        if (flow->timing == TIMING_STEPS || symbols.count > 1)
            return refuse(analysis, node, "mixes the steps of the sequence");
        flow->timing = TIMING_STEPS;
        flow->axis = d;
    }
    const Node *summary =
        node->index && uses_time(analysis, node->index) && flow->timing != TIMING_STEPS ? node
                                                                                        : NULL;
    for (int i = 0; i < (node->opcode == OP_SCAN ? 1 : node->operand_count); i++) {
        Flow read = analysis->flows[node->operands[i]->id];
        if (!summary)
            summary =
                read.timing == TIMING_STEPS && flow->timing != TIMING_STEPS ? node : read.summary;
    }
    if (summary && flow->timing == TIMING_STEPS)
        return refuse(analysis, summary,
                      "looks ahead: every step would need its result for the whole sequence");
    if (summary)
        *flow = (Flow){TIMING_SUMMARY, .summary = summary};
    return true;
}

// Any but an attention's bounds, which are restated relative to the chunk.
static void note_positions(StreamAnalysis *analysis, const Node *node)
{
    for (int i = 0; i < (node->opcode == OP_ATTEND ? 3 : node->operand_count); i++) {
        const Node *operand = node->operands[i];
        Flow flow = analysis->flows[operand->id];
        if (operand->opcode == OP_INDEX &&
            (flow.timing == TIMING_SUMMARY ||
             (flow.timing == TIMING_STEPS &&
              size_depends_on(operand->index,
                              size_as_symbol(size_axis(analysis->module->sizes, flow.axis))))))
            never_wrap(analysis);
    }
}

static int64_t least_common_multiple(int64_t left, int64_t right)
{
    int64_t multiple = left;
    while (multiple % right && multiple <= INT32_MAX)
        multiple += left;
    return multiple;
}

// Rings are a power of two long, which keeps the period short.
static void size_rings(StreamAnalysis *analysis, const Function *run)
{
    Streaming *streaming = &analysis->streaming;
    FOR_EACH (node, run->nodes) {
        Flow *flow = &analysis->flows[node->id];
        if (flow->timing != TIMING_STEPS)
            continue;
        int64_t slots = 1;
        while (slots < flow->history)
            slots *= 2;
        flow->history = flow->history > 0 ? slots : 0;
        int64_t filled = steps_to_reach(analysis, length_of(analysis, node), slots + 1);
        streaming->horizon = filled > streaming->horizon ? filled : streaming->horizon;
        if (streaming->period)
            streaming->period = least_common_multiple(streaming->period,
                                                      slots * period_of(length_of(analysis, node)));
        if (streaming->period > streaming->capacity / 2)
            never_wrap(analysis);
    }
}

// A requirement that long sequences break, such as a table of positions, caps the stream.
static void apply_requirement(StreamAnalysis *analysis, Requirement requirement)
{
    const Size *shortfall = size_subtract(requirement.right, requirement.left);
    SymbolList symbols = {0};
    size_collect_symbols(shortfall, &symbols);
    if (requirement.training_only || requirement.uses_targets || symbols.count != 1 ||
        !uses_time(analysis, shortfall))
        return;
    int64_t broken = steps_to_reach(analysis, shortfall, 1);
    if (broken > 0 && broken - 1 < analysis->streaming.capacity && !requirement.exact) {
        analysis->streaming.capacity = broken - 1;
        never_wrap(analysis);
    }
}

bool analyse_stream(StreamAnalysis *analysis)
{
    const Function *run = analysis->module->functions[FUNCTION_RUN];
    analysis->flows = NEW_ARRAY(analysis->module->arena, Flow, run->nodes.count);
    analysis->streaming.period = 1;
    analysis->streaming.capacity = 1 << 30; // positions are 32-bit on the device
    FOR_EACH (node, run->nodes) {
        if (node->variable && node->variable->end && uses_time(analysis, node->variable->end))
            return refuse(analysis, node,
                          "holds the lengths of a mask, which needs whole sequences");
        if (!find_timing(analysis, node) || (analysis->flows[node->id].timing != TIMING_STATIC &&
                                             !analyse_operation(analysis, node)))
            return false;
        note_positions(analysis, node);
    }
    FOR_EACH (requirement, analysis->module->requirements)
        apply_requirement(analysis, requirement);
    size_rings(analysis, run);
    return true;
}
