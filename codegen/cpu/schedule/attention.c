// Cuts an attention into items for the kernels in prelude/attention.h and prelude/decoding.h.
#include "ir/kernel/attention.h"
#include "codegen/cpu/schedule/schedule.h"

int attention_own_vectors(const Processor *processor)
{
    return processor->registers >= 32 ? 4 : 2; // six rows of sums, and one of operands
}

AttentionSchedule schedule_attention(const Nest *nest, const Processor *processor)
{
    const Stage *stage = &nest->stage;
    Sweep sweep = stage_sweep(stage);
    const Size *groups = attention_axis(stage, ALONG_GROUP)->extent;
    const Size *rows =
        attention_axis(stage, sweep == SWEEP_KEYS ? ALONG_KEYS : ALONG_QUERIES)->extent;
    int own_rows = attention_own_vectors(processor) * processor_lanes(processor, nest->real);
    int item_rows = sweep == SWEEP_FORWARD ? ITEM_BYTES / element_bytes(nest->real) : own_rows;
    AttentionSchedule schedule = {own_rows, item_rows, .blocks = size_over_up(rows, item_rows)};
    // The gradients must find the very scores that the statistics came from.
    schedule.takes_single =
        sweep == SWEEP_FORWARD &&
        (stage_has_past(stage) || !result_matrix(stage, YIELD_STATISTICS).buffer) &&
        !stage_modifies_scores(stage) && !stage_modifies_weights(stage);
    schedule.item_groups = schedule.takes_single && size_is(rows, 1) ? ROW_GROUPS : 1;
    schedule.group_items = sweep == SWEEP_KEYS ? size_constant(nest->pool, 1)
                                               : size_over_up(groups, schedule.item_groups);
    return schedule;
}

int64_t attention_scratch_bytes(const Stage *stage)
{
    enum { LINE_BYTES = 256 }; // the longest
    int64_t depths = attention_axis(stage, ALONG_DEPTH)->extent->constant +
                     attention_axis(stage, ALONG_VALUE_DEPTH)->extent->constant;
    int64_t lines = 2 * TILE_ROWS + 2 * depths;
    return depths * ITEM_BYTES + lines * LINE_BYTES +
           2 * (TILE_ROWS * depths * (int64_t)sizeof(double) + LINE_BYTES);
}
