// Prints a direct GEMM: where its copies come from, and its epilogue. device/direct.cuh has the
// rest.
#include "codegen/cuda/families/gemm.h"

static void open_unrolled(Emitter *emitter, const char *counter, const char *scope,
                          const char *count)
{
    writer_line(emitter->writer, "#pragma unroll");
    writer_open_block(emitter->writer, "for (int %s = 0; %s < %s%s; %s++)", counter, counter, scope,
                      count, counter);
}

static void emit_tile_types(Emitter *emitter, const Schedule *schedule)
{
    GemmShape shape = schedule->shape;
    for (int side = 0; side < 2; side++) {
        const Operand *operand = &schedule->operands[side];
        const char *format = operand_format_code(shape.format, operand->value);
        const char *along = operand->along_depth ? "true" : "false", *type = gemm_sides[side].type;
        if (rounds_in_registers(schedule))
            writer_line(emitter->writer, "typedef RoundedLines<%d, %s> %s;",
                        tile_size(schedule, side), along, type);
        else
            writer_line(emitter->writer, "typedef Lines<%s, %d, %d, %s, %s> %s;",
                        format ? format : "Exact", tile_size(schedule, side), shape.depth, along,
                        operand->reread ? "true" : "false", type);
    }
}

static void emit_product(Emitter *emitter, const Schedule *schedule)
{
    GemmShape shape = schedule->shape;
    bool by_warpgroups = schedule->draft.mapping.by_warpgroups;
    writer_line(emitter->writer, "%s<Left, Right, %d, %d, %d, %d> gemm;",
                rounds_in_registers(schedule) ? "RoundingGemm"
                : by_warpgroups               ? "WarpgroupGemm"
                : shape.format != FORMAT_FULL ? "WarpGemm"
                                              : "LaneGemm",
                direct_buffers(schedule), schedule->lanes.width,
                (by_warpgroups ? 32 : 8) * shape.height, 4 * shape.breadth);
}

// Where a turn stays within one line of the innermost reduced axis, as in most convolutions, the
// whole block has the same outer coordinates, and finds them once. Returns the bound on the depth.
static const char *emit_depth(Emitter *emitter, const Schedule *schedule, int side)
{
    Writer *writer = emitter->writer;
    SymbolList outer = schedule->reduced;
    const Symbol *inner = outer.items[--outer.count];
    int depth = schedule->shape.depth;
    const Size *whole = axes_count(emitter->pool, schedule->reduced);
    const char *own = arena_format(emitter->arena, "%s::depth(line)", gemm_sides[side].type);
    if (outer.count && size_is_multiple(inner->extent, depth)) {
        writer_line(writer, "%s depth = turn;", emitter->integer);
        writer_line(writer, "const %s %s = peel(depth, %s) * %d + %s;", emitter->integer,
                    index_code(emitter, inner->value),
                    index_code(emitter, size_over(inner->extent, depth)), depth, own);
        emit_coordinates(emitter, outer, "depth");
    } else {
        writer_line(writer, "%s depth = turn * %d + %s;", emitter->integer, depth, own);
        emit_coordinates(emitter, schedule->reduced, "depth");
    }
    return size_is_multiple(whole, depth) ? "turn < turns"
                                          : arena_format(emitter->arena, "turn * %d + %s < %s",
                                                         depth, own, index_code(emitter, whole));
}

// The share of the operand's offset that is the same at every depth.
static const Size *line_start(const Schedule *schedule, int side)
{
    return at_origin(schedule->operands[side].value->access.offset, schedule->reduced);
}

// Left to itself, the compiler would add up all of a convolution's coordinates in every turn.
static void emit_starts(Emitter *emitter, const Schedule *schedule, int side)
{
    const Side *names = &gemm_sides[side];
    emit_positions(emitter, schedule, side, "POSITIONS", NULL);
    writer_line(emitter->writer, "%s %s_starts[%s::POSITIONS];", emitter->integer, names->position,
                names->type);
    open_unrolled(emitter, "fetch", names->type, "::POSITIONS");
    recall_position(emitter, schedule, side);
    writer_line(emitter->writer, "%s_starts[fetch] = %s;", names->position,
                index_code(emitter, line_start(schedule, side)));
    writer_close_block(emitter->writer);
}

static void emit_copies(Emitter *emitter, const Schedule *schedule, int side)
{
    const Operand *operand = &schedule->operands[side];
    const Side *names = &gemm_sides[side];
    open_unrolled(emitter, "line", names->type, "::DEPTHS");
    const char *within = emit_depth(emitter, schedule, side);
    open_unrolled(emitter, "fetch", names->type, "::POSITIONS");
    recall_position(emitter, schedule, side);
    emitter->checks_bounds = operand->exposed;
    const Access *access = &operand->value->access;
    writer_line(emitter->writer,
                "%s.copy(fetch, line, %s, %s_starts[fetch], %s, %ss[fetch].inside && %s);",
                names->tile, buffer_code(emitter, access->buffer), names->position,
                index_code(emitter, size_subtract(access->offset, line_start(schedule, side))),
                names->position,
                both(emitter, within,
                     load_condition(emitter, operand->value, chunk_lanes(access->buffer))));
    emitter->checks_bounds = false;
    writer_close_block(emitter->writer);
    writer_close_block(emitter->writer);
}

static const char *map_code(const Emitter *emitter, size_t number)
{
    return serial_code(emitter, "const TensorMap *",
                       arena_format(emitter->arena, "&map%zu", number));
}

// Where the ring's tiles come from.
static const char *sources_code(const Emitter *emitter, const Schedule *schedule)
{
    const char *left = map_code(emitter, schedule->first_map);
    return arena_format(emitter->arena, "%s, first_row, %s, first_column", left,
                        map_code(emitter, schedule->first_map + 1));
}

static void emit_turns(Emitter *emitter, const Schedule *schedule)
{
    Writer *writer = emitter->writer;
    if (schedule->maps.count) {
        writer_line(writer, "ring.run(gemm, turns, %s);", sources_code(emitter, schedule));
        return;
    }
    for (int side = 0; side < 2; side++)
        emit_starts(emitter, schedule, side);
    writer_open_block(writer, "const auto fetch_tiles = [&](%s turn, Left &left, Right &right)",
                      emitter->integer);
    emit_copies(emitter, schedule, 0);
    emit_copies(emitter, schedule, 1);
    writer->depth--;
    writer_line(writer, "};\ngemm.run(scratch, turns, fetch_tiles);");
}

// Even where it always holds, this keeps the assembler from starting the loads of all the rows at
// once, and spilling them.
static const char *row_bound(Emitter *emitter, const Schedule *schedule)
{
    const Size *rows = axes_count(emitter->pool, schedule->operands[0].axes);
    return arena_format(emitter->arena, "row < %s", index_code(emitter, rows));
}

// Unrolled, since the sums are in registers. So a row's loads are all under way at once.
static void emit_sums(Emitter *emitter, const Schedule *schedule)
{
    Writer *writer = emitter->writer;
    const char *bounds[] = {row_bound(emitter, schedule), position_bound(emitter, schedule, 1)};
    writer_line(writer, "gemm.form_runs();");
    for (int side = 0; side < 2; side++) {
        const char *position = gemm_sides[side].position, *counter = side ? "run" : "line";
        open_unrolled(emitter, counter, "gemm.", side ? "RUNS" : "ROWS");
        writer_line(writer, "%s %s = first_%s + gemm.%s(%s);", emitter->integer, position, position,
                    position, counter);
        open_if(emitter, bounds[side]);
        emit_coordinates(emitter, schedule->operands[side].axes, position);
    }
    const char *guards = guards_code(emitter, schedule->stage->guards);
    open_if(emitter, guards);
    writer_line(writer, "const auto total0 = gemm.total(line, run);");
    emit_epilogue(emitter, schedule->stage, schedule->lanes);
    close_if(emitter, guards);
    for (int side = 1; side >= 0; side--) {
        close_if(emitter, bounds[side]);
        writer_close_block(writer);
    }
}

// The grid may have fewer blocks than there are jobs.
static void open_jobs(Emitter *emitter, const Schedule *schedule)
{
    writer_line(emitter->writer, "#pragma unroll 1");
    writer_open_block(emitter->writer, "for (%s job = first_job; job < %s; job += gridDim.x)",
                      emitter->integer, index_code(emitter, schedule->jobs));
    emit_tile_corner(emitter, schedule);
}

static void emit_roles(Emitter *emitter, const Schedule *schedule)
{
    Writer *writer = emitter->writer;
    writer_line(writer, "const %s first_job = job;", emitter->integer);
    writer_open_block(writer, "if (ring.is_producer())");
    writer_open_block(writer, "if (ring.become_producer())");
    open_jobs(emitter, schedule);
    writer_line(writer, "ring.produce(turns, %s);", sources_code(emitter, schedule));
    writer_close_block(writer);
    writer_close_block(writer);
    writer_continue_block(writer, "else");
    writer_line(writer, "ring.become_consumer();");
    open_jobs(emitter, schedule);
    emit_product(emitter, schedule);
    writer_line(writer, "ring.consume(gemm, turns);");
    emit_sums(emitter, schedule);
    writer_close_block(writer);
    writer_close_block(writer);
}

void emit_direct_job(Emitter *emitter, const Schedule *schedule)
{
    const Size *depth = axes_count(emitter->pool, schedule->reduced);
    emit_tile_types(emitter, schedule);
    writer_line(emitter->writer, "const %s turns = %s;", emitter->integer,
                index_code(emitter, size_over_up(depth, schedule->shape.depth)));
    if (schedule->maps.count)
        writer_line(emitter->writer, "Ring<Left, Right, %d> ring(scratch);",
                    direct_buffers(schedule));
    if (schedule->has_producer) {
        emit_roles(emitter, schedule);
        return;
    }
    emit_product(emitter, schedule);
    emit_tile_corner(emitter, schedule);
    emit_turns(emitter, schedule);
    emit_sums(emitter, schedule);
}
