// Finds whether the samples of a stream can each have a position of their own, which resetting one
// alone needs, and so does a mask.
#include "ir/tensor/attention.h"
#include "passes/stream/stream.h"

static bool hides_absent(const StreamAnalysis *analysis, const Node *node)
{
    if (!node->operand_count || !analysis->flows[node->operands[0]->id].hides_absent)
        return false;
    const Node *first = node->operands[0];
    if (node->opcode == OP_SELECT)
        return first->element == ELEMENT_BOOL && node->operands[2]->opcode == OP_CONSTANT;
    return node->opcode == OP_CAST || node->opcode == OP_RESHAPE ||
           (node->opcode == OP_VIEW && !shifted_read(analysis, node, 0));
}

// A stream skips a sample's absent steps, so nothing that it gives may depend on them.
bool check_masked(StreamAnalysis *analysis, const Function *run)
{
    static const char cause[] = "sees the steps that the mask leaves out; mask its input first";
    FOR_EACH (node, run->nodes) {
        Flow *flow = &analysis->flows[node->id];
        flow->hides_absent |= hides_absent(analysis, node);
        if (flow->summary == node && flow->gives_output && !node->variable &&
            node->opcode != OP_GATHER &&
            !(node->opcode == OP_REDUCE && analysis->flows[node->operands[0]->id].hides_absent))
            return refuse_to_stream(analysis, node, cause);
    }
    FOR_EACH (assignment, run->assignments) {
        Flow flow = analysis->flows[assignment.value->id];
        if (flow.timing == TIMING_STEPS && !flow.hides_absent)
            return refuse_to_stream(analysis, assignment.value, cause);
    }
    return analysis->by_sample ||
           refuse_to_stream(analysis, run->nodes.items[0],
                            "has a mask, but its samples share their positions");
}

static bool is_remembered(const StreamAnalysis *analysis, const Node *node)
{
    Flow flow = analysis->flows[node->id];
    return flow.history || flow.cached || (flow.summary == node && node->opcode == OP_REDUCE);
}

// Positions that differ by sample can pass only through element-wise work, until they meet a value
// that has the samples anyway.
static bool keeps_samples_apart(StreamAnalysis *analysis, const Node *node, const Size *batch)
{
    Flow *flow = &analysis->flows[node->id];
    bool has_samples = node->shape.rank && node->shape.extents[0] == batch;
    bool has_room = !node->shape.rank || size_is(node->shape.extents[0], 1);
    bool varies = counts_steps(analysis, node) || table_axis(analysis, node) >= 0;
    for (int i = 0; i < node->operand_count; i++) {
        if (!analysis->flows[node->operands[i]->id].gains_samples)
            continue;
        if (!opcode_is_pointwise(node->opcode) && node->opcode != OP_ATTEND)
            return false;
        varies |= node->opcode != OP_ATTEND;
        if (node->opcode == OP_ATTEND && (i < ATTEND_FIRST || !has_samples))
            return false;
    }
    flow->gains_samples = varies && !has_samples;
    return has_samples || ((!varies || has_room) && !is_remembered(analysis, node));
}

void find_own_positions(StreamAnalysis *analysis, const Function *run)
{
    const Symbol *batch = module_batch(analysis->module);
    analysis->by_sample &= batch && batch != analysis->streaming.time;
    FOR_EACH (node, run->nodes)
        if (analysis->by_sample && analysis->flows[node->id].gives_output)
            analysis->by_sample = keeps_samples_apart(analysis, node, batch->value);
    FOR_EACH (assignment, run->assignments)
        analysis->by_sample &= !analysis->flows[assignment.value->id].gains_samples;
}
