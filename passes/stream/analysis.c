// Proves that no step depends on a later one, and finds how far back each reader looks.
#include "ir/tensor/attention.h"
#include "ir/tensor/views.h"
#include "passes/stream/stream.h"

static bool uses_time(const StreamAnalysis *analysis, const Size *size)
{
    return size_depends_on(size, analysis->streaming.time);
}

bool refuse_to_stream(StreamAnalysis *analysis, const Node *node, const char *cause)
{
    analysis->streaming.refusal =
        arena_format(analysis->module->arena, "%s %s",
                     node->origin.layer ? node->origin.layer : "a layer", cause);
    return false;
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
        return refuse_to_stream(
            analysis, node, "looks ahead: it reads steps after its own; causal padding does not");
    if (flow.timing != TIMING_STEPS) {
        int64_t distance = size_upper_bound(size_subtract(available, everywhere));
        look_back(analysis, operand, distance);
        return distance <= LONGEST_HISTORY ||
               refuse_to_stream(analysis, node, "needs the whole sequence");
    }
    const Size *length = length_of(analysis, node);
    const Size *stride = size_coefficient(index, size_as_symbol(size_axis(index->pool, flow.axis)));
    int64_t first =
        size_lower_bound(over_ranges(analysis, node, index, size_constant(index->pool, 0)));
    int64_t period = period_of(length) * period_of(available);
    if (uses_time(analysis, index) || stride->constant <= 0 || first < -LONGEST_HISTORY ||
        period > LONGEST_PERIOD)
        return refuse_to_stream(
            analysis, node,
            "looks ahead: which steps it reads depends on the length of the sequence");
    // The reader trails its operand the most just before one of its own steps, and that repeats.
    int64_t begun = steps_to_reach(analysis, length, 1);
    for (int64_t steps = begun ? begun - 1 : 0; steps <= begun + period; steps++)
        look_back(analysis, operand,
                  length_at(analysis, available, steps) -
                      stride->constant * length_at(analysis, length, steps) - first);
    return true;
}

static bool uses_step(const StreamAnalysis *analysis, const Node *node, const Size *index)
{
    Flow flow = analysis->flows[node->id];
    return flow.timing == TIMING_STEPS &&
           size_depends_on(index, size_as_symbol(size_axis(index->pool, flow.axis)));
}

bool counts_steps(const StreamAnalysis *analysis, const Node *node)
{
    return node->opcode == OP_INDEX &&
           (uses_time(analysis, node->index) || uses_step(analysis, node, node->index));
}

int table_axis(const StreamAnalysis *analysis, const Node *node)
{
    Flow flow = analysis->flows[node->id];
    if (node->opcode != OP_VIEW || flow.timing != TIMING_STEPS ||
        analysis->flows[node->operands[0]->id].timing != TIMING_STATIC)
        return -1;
    const IndexMap *map = &node->maps[0];
    int found = -1;
    for (int d = 0; d < map->rank; d++) {
        int axis = index_map_plain_axis(map, d);
        if (axis == flow.axis && found < 0)
            found = d;
        else if (axis < 0 ? !size_is(map->index[d], 0)
                          : node->shape.extents[axis] != node->operands[0]->shape.extents[d])
            return -1;
    }
    return found;
}

static bool comes_from_lengths(const StreamAnalysis *analysis, const Node *node)
{
    const Node *summary = analysis->flows[node->id].summary;
    return summary && summary->variable && summary->variable == analysis->lengths;
}

// As last_step does under a mask.
static bool picks_last_step(const StreamAnalysis *analysis, const Node *gather)
{
    const Node *step = gather->operands[1];
    return analysis->flows[gather->id].timing == TIMING_SUMMARY && step->opcode == OP_SUBTRACT &&
           comes_from_lengths(analysis, step->operands[0]) &&
           step->operands[1]->opcode == OP_CONSTANT && step->operands[1]->number.integer == 1;
}

static bool analyse_mapped(StreamAnalysis *analysis, const Node *node)
{
    if (uses_time(analysis, shape_count(analysis->module->sizes, &node->summed)) ||
        node->opcode == OP_SCATTER_ADD)
        return refuse_to_stream(analysis, node, "needs the whole sequence");
    for (int i = 0; i < node->operand_count; i++) {
        Flow read = analysis->flows[node->operands[i]->id];
        const Size *index = shifted_read(analysis, node, i);
        if (index && node->opcode == OP_GATHER) {
            look_back(analysis, node->operands[i], 1);
            return picks_last_step(analysis, node) ||
                   refuse_to_stream(analysis, node,
                                    "picks steps by the data, and so needs whole sequences");
        }
        if (index && !analyse_window(analysis, node, i, index))
            return false;
        for (int d = 0; d < node->maps[i].rank; d++) {
            if (read.timing == TIMING_STEPS && d == read.axis)
                continue;
            if (uses_time(analysis, node->maps[i].index[d]))
                return refuse_to_stream(analysis, node, "depends on the length of the sequence");
            if (uses_step(analysis, node, node->maps[i].index[d]) &&
                table_axis(analysis, node) < 0) {
                never_wrap(analysis);
                analysis->by_sample = false;
            }
        }
    }
    return true;
}

// How far after its query the bound lies, or INT64_MAX unless that is constant.
static int64_t distance_of(const Node *bound)
{
    if (!bound->index || !bound->shape.rank)
        return INT64_MAX;
    const Size *distance =
        size_subtract(bound->index, size_axis(bound->index->pool, bound->shape.rank + ROW_AXIS));
    return size_is_constant(distance) ? distance->constant : INT64_MAX;
}

static bool analyse_attention(StreamAnalysis *analysis, const Node *node)
{
    Node *const *operands = node->operands;
    const Size *length = extent_from_end(operands[ATTEND_KEYS], ROW_AXIS);
    if (!uses_time(analysis, length))
        return true;
    const Node *first = operands[ATTEND_FIRST];
    bool windowed = distance_of(first) < INT64_MAX;
    if (extent_from_end(node, ROW_AXIS) != length || distance_of(operands[ATTEND_END]) > 1 ||
        (!windowed && (first->opcode != OP_CONSTANT || first->number.integer > 0)))
        return refuse_to_stream(
            analysis, node, "looks ahead: it attends to later steps; causal attention does not");
    for (int i = ATTEND_SCORED; i <= ATTEND_FACTOR; i++)
        if (operands[i]->shape.rank)
            return refuse_to_stream(analysis, node,
                                    "has a bias or a mask of its own for the earlier steps");
    int64_t reach = windowed ? -distance_of(first) : INT64_MAX;
    if (reach > LONGEST_HISTORY) {
        limit_capacity(analysis, analysis->attention_capacity);
        reach = length_at(analysis, length, analysis->attention_capacity);
    }
    // Keys and values share a slot number, so their rings have one length.
    Flow *keys = &analysis->flows[operands[ATTEND_KEYS]->id];
    Flow *values = &analysis->flows[operands[ATTEND_VALUES]->id];
    reach = reach > 1 ? reach : 1;
    if ((keys->cached && keys->cached != reach) || (values->cached && values->cached != reach))
        return refuse_to_stream(analysis, node,
                                "shares its keys or values with an attention of another window");
    keys->cached = values->cached = reach;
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
        return refuse_to_stream(analysis, node, "depends on the length of the sequence");
    if (node->opcode == OP_RESHAPE && flow.timing == TIMING_STEPS &&
        !keeps_steps_apart(analysis, node))
        return refuse_to_stream(analysis, node, "mixes the steps of the sequence");
    if (node->opcode == OP_CONCAT && along_time)
        return refuse_to_stream(analysis, node, "joins sequences end to end");
    if (node->opcode == OP_SCAN && along_time && node->reverse)
        return refuse_to_stream(analysis, node, "looks ahead: it runs backwards in time");
    if (node->opcode == OP_SCAN && along_time)
        look_back(analysis, node->operands[1], 1);
    return true;
}

// Whether a step is present never changes, although the length that says so grows.
static bool is_presence(const StreamAnalysis *analysis, const Node *node)
{
    return node->opcode == OP_LESS && counts_steps(analysis, node->operands[0]) &&
           analysis->flows[node->operands[0]->id].timing == TIMING_STEPS &&
           comes_from_lengths(analysis, node->operands[1]);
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
            return refuse_to_stream(analysis, node, "mixes the steps of the sequence");
        flow->timing = TIMING_STEPS;
        flow->axis = d;
    }
    if (is_presence(analysis, node))
        return flow->hides_absent = true;
    bool is_length = node->variable ? node->variable == analysis->lengths
                                    : counts_steps(analysis, node) && flow->timing != TIMING_STEPS;
    const Node *summary = is_length ? node : NULL;
    for (int i = 0; i < (node->opcode == OP_SCAN ? 1 : node->operand_count); i++) {
        Flow read = analysis->flows[node->operands[i]->id];
        if (!summary)
            summary =
                read.timing == TIMING_STEPS && flow->timing != TIMING_STEPS ? node : read.summary;
    }
    if (summary && flow->timing == TIMING_STEPS && node->opcode == OP_GATHER)
        return refuse_to_stream(analysis, node,
                                "picks steps by the data, and so needs whole sequences");
    if (summary && flow->timing == TIMING_STEPS && node->opcode == OP_ATTEND)
        return refuse_to_stream(
            analysis, node, "looks ahead: it attends to later steps; causal attention does not");
    if (summary && flow->timing == TIMING_STEPS)
        return refuse_to_stream(
            analysis, summary->variable ? node : summary,
            "looks ahead: every step would need its result for the whole sequence");
    if (summary)
        *flow = (Flow){TIMING_SUMMARY, .summary = summary, .gives_output = flow->gives_output};
    return true;
}

static void find_outputs(StreamAnalysis *analysis, const Function *run)
{
    NodeList reached = {0};
    FOR_EACH (assignment, run->assignments)
        if (!assignment.variable->fault)
            LIST_PUSH(analysis->module->arena, reached, assignment.value);
    FOR_EACH (node, reached) {
        for (int i = 0; i < node->operand_count && !analysis->flows[node->id].gives_output; i++)
            LIST_PUSH(analysis->module->arena, reached, node->operands[i]);
        analysis->flows[node->id].gives_output = true;
    }
}

bool analyse_stream(StreamAnalysis *analysis)
{
    const Function *run = analysis->run;
    analysis->flows = NEW_ARRAY(analysis->module->arena, Flow, run->nodes.count);
    analysis->lengths = module_lengths(analysis->module, analysis->streaming.time);
    analysis->streaming.period = 1;
    analysis->by_sample = true;
    find_outputs(analysis, run);
    FOR_EACH (node, run->nodes) {
        const Variable *variable = node->variable;
        if (variable && variable->end && uses_time(analysis, variable->end) &&
            variable != analysis->lengths)
            return refuse_to_stream(analysis, node,
                                    "is a second mask, but a sample has only one position");
        if (!find_timing(analysis, node) || (analysis->flows[node->id].timing != TIMING_STATIC &&
                                             !analyse_operation(analysis, node)))
            return false;
    }
    find_own_positions(analysis, run);
    if (analysis->lengths && !check_masked(analysis, run))
        return false;
    set_clock(analysis);
    return true;
}
