// Decides how a GEMM's operands reach shared memory, and how much of it they take.
#include "codegen/cuda/cost/cost.h"

#include <math.h>

// Three turns cover the latency of global memory for all but the smallest tiles, and each further
// one adds a barrier to the start of every job.
enum { MOST_AHEAD = 3 };

int pipeline_operand_bytes(const Work *work, GemmShape shape, Pipeline pipeline, int side)
{
    return pipeline.copied[side] && !work->narrow_loads[side]
               ? work->element_bytes
               : operand_bytes(shape.format, work->element_bytes);
}

int64_t pipeline_bytes(const Work *work, GemmShape shape, Pipeline pipeline)
{
    int64_t bytes = 0;
    for (int side = 0; side < 2; side++)
        bytes += (int64_t)(pipeline.copied[side] ? pipeline.ahead + 1 : 2) *
                 (side ? shape.columns : shape.rows) * shape.depth *
                 pipeline_operand_bytes(work, shape, pipeline, side);
    return bytes;
}

Pipeline gemm_pipeline(const Work *work, GemmShape shape)
{
    int turns = (int)fmin(MOST_AHEAD, ceil(work->extents[SCENARIO_COUNT - 1].depth / shape.depth));
    Pipeline pipeline = {.ahead = turns};
    for (int side = 0; side < 2; side++) {
        // A copy cannot widen either, and moves at least 4 bytes.
        bool suits_tile =
            operand_bytes(shape.format, work->element_bytes) == 2 && work->operand_widths[side] > 1;
        pipeline.copied[side] =
            work->plain_loads[side] && (!work->narrow_loads[side] || suits_tile);
        // Each turn would still wait for an operand that comes from global memory by registers.
        if (!pipeline.copied[side] && work->operands[side].bytes > 0)
            pipeline.ahead = 1;
    }
    // A copy cannot round. Tiles that are twice as large pay only if they come earlier.
    bool narrows = operand_bytes(shape.format, work->element_bytes) < work->element_bytes &&
                   ((pipeline.copied[0] && !work->narrow_loads[0]) ||
                    (pipeline.copied[1] && !work->narrow_loads[1]));
    int least = narrows && turns > 1 ? 2 : 1;
    int64_t limit = scratch_limit(work);
    for (; pipeline.ahead >= least && (pipeline.copied[0] || pipeline.copied[1]); pipeline.ahead--)
        if (pipeline_bytes(work, shape, pipeline) <= limit)
            return pipeline;
    return (Pipeline){.ahead = 1};
}
