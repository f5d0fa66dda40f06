// Prints an attention: it describes each head to the kernels in prelude/attention.h, and gives them
// functions for the bounds and for whatever changes the scores.
#include "codegen/cpu/emit/emitter.h"

#include <inttypes.h>

static const char *extent_code(const Stage *stage, AttentionAxis axis)
{
    return size_code(attention_axis(stage, axis)->extent);
}

static void emit_head_and_group(Emitter *emitter)
{
    const Stage *stage = &emitter->nest->stage;
    emit_digits(emitter->writer, stage->axes, "head");
    writer_line(emitter->writer, "const int64_t %s = group;",
                attention_axis(stage, ALONG_GROUP)->name);
}

void emit_attention_bounds(Emitter *emitter)
{
    const Stage *stage = &emitter->nest->stage;
    const char *query = attention_axis(stage, ALONG_QUERIES)->name;
    emit_head_and_group(emitter);
    open_loop(emitter, query, (Range){"query", "query + count"}, 1);
    const char *first = natural_code(emitter, stage->operands.items[ATTEND_FIRST]);
    const char *end = natural_code(emitter, stage->operands.items[ATTEND_END]);
    writer_line(emitter->writer, "*first++ = %s;\n*end++ = %s;", first, end);
    writer_close_block(emitter->writer);
}

void emit_attention_tile(Emitter *emitter, const AttentionSchedule *schedule, AttendOperand which)
{
    static const char *const assignments[] = {
        [ATTEND_SCORED] = "&=", [ATTEND_BIAS] = "+=", [ATTEND_FACTOR] = "*="};
    Writer *writer = emitter->writer;
    int depth = writer->depth;
    const Stage *stage = &emitter->nest->stage;
    bool owns_keys = stage_sweep(stage) == SWEEP_KEYS;
    const Symbol *own = attention_axis(stage, owns_keys ? ALONG_KEYS : ALONG_QUERIES);
    const Symbol *other = attention_axis(stage, owns_keys ? ALONG_QUERIES : ALONG_KEYS);
    emit_head_and_group(emitter);
    emitter->vector_axis = own;
    open_loop(emitter, own->name, (Range){"own", "own_end"}, emitter->lanes);
    emit_lane_count(emitter);
    const Scalar *modifier = stage->operands.items[which];
    ScalarList scalars = {0};
    scalar_collect(emitter->arena, modifier, &scalars);
    ScalarList turned = turned_loads(emitter->nest, scalars, own, other);
    if (turned.count)
        open_turns(emitter, other, (Range){"other", "other_end"}, turned);
    else
        open_loop(emitter, other->name, (Range){"other", "other_end"}, 1);
    const char *value = vector_code(emitter, modifier);
    writer_line(writer, "*(%s *)(tile + (%s - other) * %d + (%s - own)) %s %s;",
                vector_type(emitter, modifier->element), other->name, schedule->own_rows, own->name,
                assignments[which], value);
    while (writer->depth > depth)
        writer_close_block(writer);
}

static void emit_matrix(Emitter *emitter, const char *field, HeadMatrix matrix)
{
    if (matrix.buffer)
        writer_line(emitter->writer, ".%s = {%s + %s, %s, %s, %s},", field,
                    buffer_name(emitter->arena, matrix.buffer), size_operand_code(matrix.start),
                    size_code(matrix.group_step), size_code(matrix.row_step),
                    storage_code(matrix.buffer->layout.stored));
}

static void emit_description(Emitter *emitter, const char *const *sources)
{
    Writer *writer = emitter->writer;
    const Stage *stage = &emitter->nest->stage;
    const char *next_slot = stage_has_past(stage)
                                ? natural_code(emitter, stage->operands.items[ATTEND_NEXT_SLOT])
                                : NULL;
    KeyReach reach = stage_reach(stage);
    writer_line(writer, "const nnc_attention attention = {");
    writer->depth++;
    writer_line(writer,
                ".given = given, .head = head, .groups = %s, .query_count = %s, .key_count = %s,",
                extent_code(stage, ALONG_GROUP), extent_code(stage, ALONG_QUERIES),
                extent_code(stage, ALONG_KEYS));
    writer_line(writer, ".depth = %s, .value_depth = %s, .scale = %s,",
                extent_code(stage, ALONG_DEPTH), extent_code(stage, ALONG_VALUE_DEPTH),
                number_code(emitter->arena, emitter->nest->real, (Number){.real = stage->scale}));
    writer_line(writer, ".bounds = %s, .earliest = %" PRId64 ", .latest = %" PRId64 ",",
                sources[ATTEND_FIRST], reach.earliest, reach.latest);
    if (next_slot)
        writer_line(writer, ".slots = %s, .next_slot = %s,", extent_code(stage, ALONG_SLOTS),
                    next_slot);
    for (size_t i = 0; i < stage->operands.count; i++)
        if (stage_operand_is_matrix(stage, i))
            emit_matrix(emitter, stage_operand_name(stage, i), operand_matrix(stage, i));
        else if (i >= ATTEND_SCORED && i <= ATTEND_FACTOR && sources[i])
            writer_line(writer, ".%s = %s,", stage_operand_name(stage, i), sources[i]);
    for (int yield = 0; yield < YIELD_COUNT; yield++)
        emit_matrix(emitter, yield_names[yield], result_matrix(stage, yield));
    writer->depth--;
    writer_line(writer, "};");
}

void emit_attention(Emitter *emitter, const AttentionSchedule *schedule, const char *const *sources)
{
    Writer *writer = emitter->writer;
    const Stage *stage = &emitter->nest->stage;
    const char *blocks = size_operand_code(schedule->blocks),
               *groups = size_operand_code(schedule->group_items);
    open_loop(emitter, "item", (Range){"begin", "end"}, 1);
    writer_line(writer, "const int64_t row = item %% %s * %d, group = item / %s %% %s * %d;",
                blocks, schedule->item_rows, blocks, groups, schedule->item_groups);
    writer_line(writer, "const int64_t head = item / %s / %s;", blocks, groups);
    emit_digits(writer, stage->axes, "head");
    emit_description(emitter, sources);
    if (stage_sweep(stage) == SWEEP_KEYS) {
        writer_line(writer, "nnc_key_gradients(&attention, row, scratch);");
    } else if (stage_sweep(stage) == SWEEP_QUERIES) {
        writer_line(writer, "nnc_query_gradient(&attention, group, row, scratch);");
    } else {
        if (schedule->takes_single)
            writer_print(
                writer,
                "if (attention.query_count == 1)\n    nnc_attend_single(&attention, group, "
                "nnc_minimum(attention.groups - group, %d), scratch);\nelse\n    ",
                schedule->item_groups);
        writer_line(writer, "nnc_attend_block(&attention, group, row, scratch);");
    }
    writer_close_block(writer);
}
