// Prints an attention: it describes the job's head to the kernels in device/attention.cuh, and
// gives them lambdas for the bounds and for whatever changes the scores.
#include "codegen/cuda/families/attention.h"

#include <inttypes.h>

static const char *extent_code(Emitter *emitter, const Stage *stage, AttentionAxis axis)
{
    return index_operand(emitter, attention_axis(stage, axis)->extent);
}

static const char *computed(Emitter *emitter, const Scalar *scalar)
{
    ScalarList scalars = {0};
    scalar_collect(emitter->arena, scalar, &scalars);
    open_lanes(emitter, scalars, (Lanes){.width = 1});
    return value_code(emitter, scalar);
}

// Of the group, the query and, if `by_key`, the key.
static void open_lambda(Emitter *emitter, const Stage *stage, const char *name, bool by_key)
{
    Writer parameters = {.arena = emitter->arena};
    for (int axis = ALONG_GROUP; axis <= (by_key ? ALONG_KEYS : ALONG_QUERIES); axis++)
        writer_print(&parameters, "%s%s %s", axis ? ", " : "", emitter->integer,
                     attention_axis(stage, axis)->name);
    writer_line(emitter->writer, "const auto %s = [&](%s) {", name, writer_text(&parameters));
    emitter->writer->depth++;
}

static void close_lambda(Emitter *emitter, const char *result)
{
    writer_line(emitter->writer, "return %s;", result);
    emitter->writer->depth--;
    writer_line(emitter->writer, "};");
}

static void emit_lambdas(Emitter *emitter, const Stage *stage)
{
    open_lambda(emitter, stage, "bounds", false);
    const char *first = computed(emitter, stage->operands.items[ATTEND_FIRST]);
    close_lambda(emitter, arena_format(emitter->arena, "int2{int(%s), int(%s)}", first,
                                       computed(emitter, stage->operands.items[ATTEND_END])));
    for (int which = ATTEND_SCORED; which <= ATTEND_FACTOR; which++) {
        const char *name = stage_operand_name(stage, which);
        if (stage_operand_is_neutral(stage, which)) {
            writer_line(emitter->writer, "const Absent %s;", name);
            continue;
        }
        open_lambda(emitter, stage, name, true);
        close_lambda(emitter, computed(emitter, stage->operands.items[which]));
    }
}

static void emit_matrix(Emitter *emitter, HeadMatrix matrix, bool written)
{
    if (!matrix.buffer) {
        writer_append(emitter->writer, ",\nAbsent{}");
        return;
    }
    writer_print(emitter->writer, ",\nRows<%s%s>{%s + %s, int(%s), int(%s)}",
                 written ? "" : "const ", buffer_type(matrix.buffer),
                 (const char *)table_get_pointer(&emitter->buffers, matrix.buffer),
                 index_operand(emitter, matrix.start), index_code(emitter, matrix.group_step),
                 index_code(emitter, matrix.row_step));
}

static const struct {
    const char *name, *constant;
    Yield first, last;
} sweeps[] = {
    [SWEEP_FORWARD] = {"forward", "FORWARD", YIELD_MIX, YIELD_STATISTICS},
    [SWEEP_QUERIES] = {"query_gradient", "QUERY_GRADIENT", YIELD_QUERY_GRADIENT,
                       YIELD_QUERY_GRADIENT},
    [SWEEP_KEYS] = {"key_gradients", "KEY_GRADIENTS", YIELD_KEY_GRADIENT, YIELD_VALUE_GRADIENT},
};

static void emit_call(Emitter *emitter, const Stage *stage)
{
    Writer *writer = emitter->writer;
    Sweep sweep = stage_sweep(stage);
    Element real = stage->stores.items[0].value->element;
    writer_print(
        writer, "Kernels::%s(scratch, head, bounds, Kernels::modifiers(%s, scored, bias, factor)",
        sweeps[sweep].name, number_code(emitter->arena, real, (Number){.real = stage->scale}));
    writer->depth++;
    for (size_t i = 0; i < stage->operands.count; i++)
        if (stage_operand_is_matrix(stage, i))
            emit_matrix(emitter, operand_matrix(stage, i), false);
    if (stage->operands.count == ATTEND_OPERAND_COUNT)
        writer_append(writer, ",\nAbsent{}, Absent{}"); // no past
    for (Yield yield = sweeps[sweep].first; yield <= sweeps[sweep].last; yield++)
        emit_matrix(emitter, result_matrix(stage, yield), true);
    writer->depth--;
    writer_line(writer, ");");
}

static const char *products_code(Emitter *emitter, const Schedule *schedule)
{
    OperandFormat format = schedule->attention.format;
    if (format == FORMAT_FULL)
        return arena_format(emitter->arena, "ExactProducts<%s>",
                            element_c_type(schedule->stage->stores.items[0].value->element));
    if (schedule->attention.by_warpgroups)
        return arena_format(emitter->arena, "WarpgroupProducts<%s>", format_code(format));
    return format == FORMAT_TF32
               ? "Tf32Products"
               : arena_format(emitter->arena, "HalfProducts<%s>", format_code(format));
}

static const char *softmax_code(Emitter *emitter, const Schedule *schedule)
{
    const Stage *stage = schedule->stage;
    bool is_moderate = stage->scale > 1e-6 && stage->scale < 1e3; // so LOWEST times it is finite
    if (schedule->attention.format != FORMAT_FULL && is_moderate && !stage_modifies_scores(stage))
        return "FoldedSoftmax";
    return arena_format(emitter->arena, "ExactSoftmax<%s>",
                        element_c_type(stage->stores.items[0].value->element));
}

void emit_attention_job(Emitter *emitter, const Schedule *schedule)
{
    Writer *writer = emitter->writer;
    const Stage *stage = schedule->stage;
    AttentionShape shape = schedule->attention;
    writer_line(writer, "typedef Attention<%s, %d, %s, %s, %s, %s, %d, %s, %d, %s> Kernels;",
                sweeps[stage_sweep(stage)].constant, schedule->threads,
                products_code(emitter, schedule), softmax_code(emitter, schedule),
                extent_code(emitter, stage, ALONG_DEPTH),
                extent_code(emitter, stage, ALONG_VALUE_DEPTH), shape.step,
                shape.resident ? "true" : "false", shape.slice, shape.aligned ? "true" : "false");
    const char *blocks = index_operand(emitter, attention_blocks(schedule));
    writer_line(writer, "%s rest = job;", emitter->integer);
    writer_line(writer, "const int slice = peel(rest, %" PRId64 ");", attention_slices(schedule));
    // The last queries of a causal attention have the most keys, so they start first.
    writer_line(writer, "const int rows = %s%speel(rest, %s);",
                stage_sweep(stage) == SWEEP_KEYS ? "" : blocks,
                stage_sweep(stage) == SWEEP_KEYS ? "" : " - 1 - ", blocks);
    emit_coordinates(emitter, stage->axes, "rest");
    const char *next_slot =
        stage_has_past(stage) ? computed(emitter, stage->operands.items[ATTEND_NEXT_SLOT]) : "0";
    KeyReach reach = stage_reach(stage);
    writer_line(writer,
                "const Head head = {int(%s), int(%s), int(%s), %s, %s, %" PRId64 ", %" PRId64
                ", rows, slice};",
                extent_code(emitter, stage, ALONG_GROUP),
                extent_code(emitter, stage, ALONG_QUERIES), extent_code(emitter, stage, ALONG_KEYS),
                extent_code(emitter, stage, ALONG_SLOTS), next_slot, reach.earliest, reach.latest);
    emit_lambdas(emitter, stage);
    emit_call(emitter, stage);
}
