// Prints a step of a recurrence whose weights stay on chip. device/resident.cuh has the product.
#include "codegen/cuda/emit.h"

static const char *count_code(Emitter *emitter, SymbolList axes)
{
    return index_code(emitter, axes_count(emitter->pool, axes));
}

static const char *emit_operand(Emitter *emitter, const Operand *operand)
{
    ScalarList scalars = {0};
    scalar_collect(emitter->arena, operand->value, &scalars);
    open_lanes(emitter, scalars, (Lanes){.width = 1});
    return value_code(emitter, operand->value);
}

static void emit_resident(Emitter *emitter, const Schedule *schedule, const char *type)
{
    Writer *writer = emitter->writer;
    ResidentShape shape = schedule->resident;
    const char *format = format_code(shape.format);
    long long storage = schedule->storage_offset;
    writer_print(writer, "const Resident<%s<%s, %d, %d, %d", format ? "MmaRows" : "RowProduct",
                 format ? format : type, shape.across, shape.breadth, shape.steps);
    if (format)
        writer_print(writer, ", %d", shape.rows);
    writer_print(writer, ">, %d, %d> resident%d(weight%d, ", shape.in_registers, shape.in_shared,
                 schedule->number, schedule->number);
    if (format)
        writer_line(writer, "shared + %lld, shared + %lld);",
                    storage + resident_exchange_bytes(shape, sizeof(float)), storage);
    else
        writer_line(writer, "shared + %lld, scratch);", storage);
}

void emit_resident_weights(Emitter *emitter, const Schedule *schedule)
{
    Writer *writer = emitter->writer;
    const Operand *weight = &schedule->operands[1];
    const char *type = element_c_type(weight->value->element);

    writer_open_block(writer, "const auto weight%d = [&](%s depth, %s column) -> %s",
                      schedule->number, emitter->integer, emitter->integer, type);
    writer_line(writer, "if (depth >= %s || column >= %s)\n    return 0;",
                count_code(emitter, schedule->reduced), count_code(emitter, weight->axes));
    emit_coordinates(emitter, schedule->reduced, "depth");
    emit_coordinates(emitter, weight->axes, "column");
    writer_line(writer, "return %s;", emit_operand(emitter, weight));
    writer->depth--;
    writer_line(writer, "};");

    emit_resident(emitter, schedule, type);
}

// Opens a loop that deals out the job's rows, of `length` points each, `width` at a time.
static void open_points(Emitter *emitter, const Schedule *schedule, const char *rows,
                        const char *length, int width, const char *name)
{
    Writer *writer = emitter->writer;
    int most = schedule->resident.rows;
    const char *scale = width > 1 ? arena_format(emitter->arena, " * %d", width) : "";
    writer_open_block(writer, "for (int next = thread%s; next < %s; next += THREADS%s)", scale,
                      most > 1 ? arena_format(emitter->arena, "%s * %s", rows, length) : length,
                      scale);
    if (most > 1)
        writer_line(writer, "%s row = job * %d + next / %s, %s = next %% %s;", emitter->integer,
                    most, length, name, length);
    else
        writer_line(writer, "%s row = job, %s = next;", emitter->integer, name);
}

static void emit_input(Emitter *emitter, const Schedule *schedule, const char *resident)
{
    Writer *writer = emitter->writer;
    Arena *arena = emitter->arena;
    const Operand *input = &schedule->operands[0];
    int rows = schedule->resident.rows;
    open_points(emitter, schedule, arena_format(arena, "%d", rows),
                arena_format(arena, "%s.DEPTH", resident), 1, "depth");
    const char *inside = both(
        emitter, arena_format(arena, "depth < %s", count_code(emitter, schedule->reduced)),
        rows > 1 ? bound_code(emitter, "row", axes_count(emitter->pool, input->axes), rows) : NULL);
    if (schedule->units) {
        writer_open_block(writer, "if (!(%s))", inside);
    } else {
        writer_open_block(writer, "if (%s)", inside);
        emit_coordinates(emitter, input->axes, "row");
        emit_coordinates(emitter, schedule->reduced, "depth");
        writer_line(writer, "%s.put(next, %s);", resident, emit_operand(emitter, input));
        writer_continue_block(writer, "else");
    }
    writer_line(writer, "%s.put(next, 0);", resident);
    writer_close_block(writer);
    writer_close_block(writer);
    if (schedule->units) { // the loop above has only put the padding
        open_walk(emitter, schedule, &schedule->input);
        writer_line(writer, "%s.put(row %% %d * %s.DEPTH + column, %s);", resident, rows, resident,
                    emit_operand(emitter, input));
        close_walk(emitter, schedule, &schedule->input);
    }
}

static void emit_total(Emitter *emitter, const Schedule *schedule, const char *resident)
{
    if (schedule->resident.format == FORMAT_FULL)
        writer_line(emitter->writer, "const auto total0 = %s.result(column);", resident);
    else
        writer_line(emitter->writer, "const auto total0 = %s.result<%d>(row %% %d, column);",
                    resident, schedule->lanes.width, schedule->resident.rows);
}

void emit_resident_job(Emitter *emitter, const Schedule *schedule)
{
    Writer *writer = emitter->writer;
    Arena *arena = emitter->arena;
    const char *resident = arena_format(arena, "resident%d", schedule->number);
    emit_input(emitter, schedule, resident);
    writer_line(writer, "__syncthreads();\n%s.multiply(weight%d);\n__syncthreads();", resident,
                schedule->number);
    if (schedule->units) {
        open_walk(emitter, schedule, &schedule->output);
        emit_total(emitter, schedule, resident);
        emit_epilogue(emitter, schedule->stage, schedule->lanes);
        close_walk(emitter, schedule, &schedule->output);
        return;
    }

    int rows = schedule->resident.rows;
    writer_line(writer, "#pragma unroll 1");
    open_points(emitter, schedule,
                arena_format(arena, "nnc_minimum(%s - job * %d, %d)",
                             count_code(emitter, schedule->operands[0].axes), rows, rows),
                count_code(emitter, schedule->operands[1].axes), schedule->lanes.width, "column");
    emit_total(emitter, schedule, resident);
    emit_coordinates(emitter, schedule->operands[0].axes, "row");
    emit_coordinates(emitter, schedule->operands[1].axes, "column");
    emit_epilogue(emitter, schedule->stage, schedule->lanes);
    writer_close_block(writer);
}
