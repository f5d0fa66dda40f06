// Prints an implicit GEMM: the fetches with their prologues, the pipelined loop over the depth, and
// the epilogue. device/gemm.cuh has the rest.
#include "codegen/cuda/families/gemm.h"

const Side gemm_sides[2] = {{"Left", "left", "row"}, {"Right", "right", "column"}};

int tile_size(const Schedule *schedule, int side)
{
    return side == 0 ? schedule->shape.rows : schedule->shape.columns;
}

const Size *tiles_along(SizePool *pool, const Schedule *schedule, int side)
{
    return size_over_up(axes_count(pool, schedule->operands[side].axes), tile_size(schedule, side));
}

const char *position_bound(Emitter *emitter, const Schedule *schedule, int side)
{
    return bound_code(emitter, gemm_sides[side].position,
                      axes_count(emitter->pool, schedule->operands[side].axes),
                      tile_size(schedule, side));
}

static const char *tile_type(Emitter *emitter, const Schedule *schedule, int side)
{
    Arena *arena = emitter->arena;
    const Operand *operand = &schedule->operands[side];
    bool copied = schedule->pipeline.copied[side];
    const char *format = operand_format_code(schedule->shape.format, operand->value);
    const char *element = format && (!copied || buffer_is_narrow(operand->value->access.buffer))
                              ? arena_format(arena, "%s::Bits", format)
                              : element_c_type(operand->value->element);
    const char *tile = arena_format(arena, "%s%s, %d, %d, %s, %d>",
                                    format ? arena_format(arena, "MmaTile<%s, ", format) : "Tile<",
                                    element, tile_size(schedule, side), schedule->shape.depth,
                                    operand->along_depth ? "true" : "false", operand->lanes.width);
    return copied ? arena_format(arena, "Copied<%s, %d, %s>", tile, schedule->pipeline.ahead + 1,
                                 operand->reread ? "true" : "false")
                  : tile;
}

static void emit_declarations(Emitter *emitter, const Schedule *schedule)
{
    Writer *writer = emitter->writer;
    GemmShape shape = schedule->shape;
    Element element = schedule->operands[0].value->element;
    for (int side = 0; side < 2; side++)
        writer_line(writer, "typedef %s %s;", tile_type(emitter, schedule, side),
                    gemm_sides[side].type);
    const char *bytes = shape.format == FORMAT_FULL && multiplies_bytes(schedule->stage)
                            ? operand_format_code(FORMAT_BYTES, schedule->operands[0].value)
                            : NULL;
    writer_line(writer, "%s<Left, Right, %d, %d, %d%s%s> gemm(scratch);",
                shape.format == FORMAT_FULL ? "Gemm" : "Mma", shape.height, shape.breadth,
                gemm_passes(shape, element_bytes(element)), bytes ? ", " : "", bytes ? bytes : "");
}

// A product that is wide both ways takes its tiles in bands; see find_in_bands.
static bool takes_bands(SizePool *pool, const Schedule *schedule)
{
    enum { BAND = 8 };
    return schedule->draft.mapping.kind == MAPPING_DIRECT &&
           size_upper_bound(tiles_along(pool, schedule, 0)) > 1 &&
           size_upper_bound(tiles_along(pool, schedule, 1)) > 2 * BAND;
}

static void emit_banded_corner(Emitter *emitter, const Schedule *schedule)
{
    const Size *down = tiles_along(emitter->pool, schedule, 0);
    const Size *across = tiles_along(emitter->pool, schedule, 1);
    const char *tile = schedule->axes.count
                           ? arena_format(emitter->arena, "peel(group, %s)",
                                          index_code(emitter, size_multiply(down, across)))
                           : "group";
    writer_line(emitter->writer, "const auto corner = find_in_bands<%s>(%s, %s, %s);",
                emitter->integer, tile, index_code(emitter, down), index_code(emitter, across));
    writer_line(emitter->writer,
                "const %s first_row = corner.row * %d, first_column = corner.column * %d;",
                emitter->integer, schedule->shape.rows, schedule->shape.columns);
}

static void emit_plain_corner(Emitter *emitter, const Schedule *schedule)
{
    Writer *writer = emitter->writer;
    for (int side = 1; side >= 0; side--) {
        int size = tile_size(schedule, side);
        const Size *count = tiles_along(emitter->pool, schedule, side);
        const char *tile =
            arena_format(emitter->arena, "peel(group, %s)", index_code(emitter, count));
        if (size_upper_bound(count) <= 1)
            writer_line(writer, "const %s first_%s = 0;", emitter->integer,
                        gemm_sides[side].position);
        else
            writer_line(writer, "const %s first_%s = %s * %d;", emitter->integer,
                        gemm_sides[side].position,
                        side == 0 && !schedule->axes.count ? "group" : tile, size);
    }
}

void emit_tile_corner(Emitter *emitter, const Schedule *schedule)
{
    writer_line(emitter->writer, "%s group = job;", emitter->integer);
    if (takes_bands(emitter->pool, schedule))
        emit_banded_corner(emitter, schedule);
    else
        emit_plain_corner(emitter, schedule);
    emit_coordinates(emitter, schedule->axes, "group");
}

static void open_fetches(Emitter *emitter, int side, const char *count)
{
    writer_line(emitter->writer, "#pragma unroll");
    writer_open_block(emitter->writer, "for (int fetch = 0; fetch < %s::%s; fetch++)",
                      gemm_sides[side].type, count);
}

// A thread fetches the same rows or columns in every turn, so it finds their coordinates once.
void emit_positions(Emitter *emitter, const Schedule *schedule, int side, const char *count,
                    const char *has)
{
    Writer *writer = emitter->writer;
    const Operand *operand = &schedule->operands[side];
    const Side *names = &gemm_sides[side];
    writer_print(writer, "struct { bool inside;");
    FOR_EACH (axis, operand->axes)
        writer_print(writer, " %s %s;", emitter->integer, axis->name);
    writer_line(writer, " } %ss[%s::%s];", names->position, names->type, count);

    open_fetches(emitter, side, count);
    writer_line(writer, "%s %s = first_%s + %s::position(fetch);", emitter->integer,
                names->position, names->position, names->type);
    const char *inside = both(emitter, has, position_bound(emitter, schedule, side));
    writer_line(writer, "const bool inside = %s;", inside ? inside : "true");
    emit_coordinates(emitter, operand->axes, names->position);
    writer_print(writer, "%ss[fetch] = {%s", names->position,
                 both(emitter, "inside", guards_code(emitter, operand->guards)));
    FOR_EACH (axis, operand->axes)
        writer_print(writer, ", %s", axis->name);
    writer_line(writer, "};");
    writer_close_block(writer);
}

void recall_position(Emitter *emitter, const Schedule *schedule, int side)
{
    FOR_EACH (axis, schedule->operands[side].axes)
        writer_line(emitter->writer, "const %s %s = %ss[fetch].%s;", emitter->integer, axis->name,
                    gemm_sides[side].position, axis->name);
}

// By how many turns the operand is fetched before it is multiplied.
static int lead(const Schedule *schedule, int side)
{
    return schedule->pipeline.copied[side] ? schedule->pipeline.ahead : 1;
}

// Opens a loop over the thread's fetches, and finds their coordinates.
static void open_fetch_coordinates(Emitter *emitter, const Schedule *schedule, int side)
{
    Writer *writer = emitter->writer;
    const Side *names = &gemm_sides[side];
    open_fetches(emitter, side, "FETCHES");
    writer_line(writer, "%s depth = (turn + %d) * %d + %s::depth(fetch);", emitter->integer,
                lead(schedule, side), schedule->shape.depth, names->type);
    const char *bound = bound_code(emitter, "depth", axes_count(emitter->pool, schedule->reduced),
                                   schedule->shape.depth);
    writer_line(
        writer, "const bool inside = %s;",
        both(emitter, arena_format(emitter->arena, "%ss[fetch].inside", names->position), bound));
    emit_coordinates(emitter, schedule->reduced, "depth");
    recall_position(emitter, schedule, side);
    emitter->checks_bounds = schedule->operands[side].exposed;
}

// The same, and in it the branch for those inside the operand.
static void open_fetch_points(Emitter *emitter, const Schedule *schedule, int side,
                              const char *zeroed)
{
    open_fetch_coordinates(emitter, schedule, side);
    if (zeroed)
        writer_line(emitter->writer, "%s = {};", zeroed);
    writer_open_block(emitter->writer, "if (inside)");
}

static void close_fetch_points(Emitter *emitter)
{
    emitter->checks_bounds = false;
    close_lanes(emitter);
    writer_close_block(emitter->writer);
    writer_close_block(emitter->writer);
}

static const char *early_name(Emitter *emitter, int side, size_t number)
{
    return arena_format(emitter->arena, "%s%zu", gemm_sides[side].tile, number);
}

static void declare_fetches(Emitter *emitter, const Schedule *schedule, int side)
{
    const Operand *operand = &schedule->operands[side];
    writer_line(emitter->writer, "%s %s;", gemm_sides[side].type, gemm_sides[side].tile);
    FOR_EACH (load, operand->early)
        writer_line(emitter->writer, "Vector<%s, %d> %s[%s::FETCHES];",
                    element_c_type(load->element), operand->lanes.width,
                    early_name(emitter, side, load_index), gemm_sides[side].type);
}

static void emit_early_loads(Emitter *emitter, const Schedule *schedule, int side)
{
    const Operand *operand = &schedule->operands[side];
    open_fetch_points(emitter, schedule, side, NULL);
    open_lanes(emitter, operand->early, operand->lanes);
    FOR_EACH (load, operand->early) {
        const char *vector =
            arena_format(emitter->arena, "%s[fetch]", early_name(emitter, side, load_index));
        writer_line(emitter->writer, "%s = %s;", lane_code(emitter, vector),
                    value_code(emitter, load));
    }
    close_fetch_points(emitter);
}

static void emit_operand(Emitter *emitter, const Schedule *schedule, int side)
{
    const Operand *operand = &schedule->operands[side];
    const char *fetched = arena_format(emitter->arena, "%s.fetched[fetch]", gemm_sides[side].tile);
    open_fetch_points(emitter, schedule, side, fetched);
    FOR_EACH (load, operand->early)
        table_put_pointer(
            &emitter->loaded, load,
            arena_format(emitter->arena, "%s[fetch]", early_name(emitter, side, load_index)));
    ScalarList scalars = {0};
    scalar_collect(emitter->arena, operand->value, &scalars);
    open_lanes(emitter, scalars, operand->lanes);
    writer_line(emitter->writer, "%s = %s;", lane_code(emitter, fetched),
                value_code(emitter, operand->value));
    close_fetch_points(emitter);
    emitter->loaded = (Table){.arena = emitter->arena};
}

static void emit_copies(Emitter *emitter, const Schedule *schedule, int side)
{
    const Operand *operand = &schedule->operands[side];
    const char *tile = gemm_sides[side].tile;
    open_fetch_coordinates(emitter, schedule, side);
    writer_line(
        emitter->writer, "%s.copy(gemm.%s_tile(turn + %d), fetch, &%s, %s);", tile, tile,
        lead(schedule, side), element_code(emitter, &operand->value->access),
        both(emitter, "inside", load_condition(emitter, operand->value, operand->lanes.width)));
    emitter->checks_bounds = false;
    writer_close_block(emitter->writer);
}

static void start_fetch(Emitter *emitter, const Schedule *schedule, int side)
{
    if (schedule->pipeline.copied[side])
        emit_copies(emitter, schedule, side);
    else if (schedule->operands[side].early.count)
        emit_early_loads(emitter, schedule, side);
    else
        emit_operand(emitter, schedule, side);
}

static void finish_fetch(Emitter *emitter, const Schedule *schedule, int side)
{
    const char *tile = gemm_sides[side].tile;
    if (schedule->operands[side].early.count)
        emit_operand(emitter, schedule, side);
    writer_line(emitter->writer, "%s.stash(gemm.%s_tile(turn + %d));", tile, tile,
                lead(schedule, side));
}

// Prints a half of each operand's fetch, for the turns that have one.
static void emit_fetches(Emitter *emitter, const Schedule *schedule,
                         void (*half)(Emitter *, const Schedule *, int))
{
    bool together = lead(schedule, 0) == lead(schedule, 1);
    for (int side = 0; side < 2; side++) {
        int own = lead(schedule, side);
        if (side == 0 || !together)
            writer_open_block(emitter->writer, "if (%sturn + %d < turns)",
                              own < schedule->pipeline.ahead ? "turn + 1 >= 0 && " : "", own);
        half(emitter, schedule, side);
        if (side == 1 || !together)
            writer_close_block(emitter->writer);
    }
}

// Each turn multiplies its tiles while those of later turns are on their way. Turns before the
// first only fetch, so that each operand's code is compiled once.
static void emit_turns(Emitter *emitter, const Schedule *schedule)
{
    Writer *writer = emitter->writer;
    Pipeline pipeline = schedule->pipeline;
    const Size *depth = axes_count(emitter->pool, schedule->reduced);
    writer_line(writer, "const %s turns = %s;", emitter->integer,
                index_code(emitter, size_over_up(depth, schedule->shape.depth)));
    writer_line(writer, "#pragma unroll 1");
    writer_open_block(writer, "for (%s turn = -%d; turn < turns; turn++)", emitter->integer,
                      pipeline.ahead);
    declare_fetches(emitter, schedule, 0);
    declare_fetches(emitter, schedule, 1);
    emit_fetches(emitter, schedule, start_fetch);
    writer_line(writer, "if (turn >= 0)\n    gemm.multiply(turn);");
    emit_fetches(emitter, schedule, finish_fetch);
    if (pipeline.copied[0] || pipeline.copied[1])
        writer_line(writer, "await_copies<%d>();", pipeline.ahead - 1);
    writer_line(writer, "__syncthreads();");
    writer_close_block(writer);
}

static void emit_strip(Emitter *emitter, const Schedule *schedule, int passes)
{
    Writer *writer = emitter->writer;
    int width = schedule->lanes.width, columns = schedule->shape.columns;
    int strip = schedule->shape.rows / passes;
    writer_line(writer, "gemm.publish(%s);\n__syncthreads();", passes > 1 ? "pass" : "0");
    writer_line(writer, "#pragma unroll 1");
    writer_open_block(writer, "for (int item = thread * %d; item < %d; item += %d)", width,
                      strip * columns, THREADS * width);
    writer_line(writer, "%s row = first_row + %sitem / %d, column = first_column + item %% %d;",
                emitter->integer,
                passes > 1 ? arena_format(emitter->arena, "pass * %d + ", strip) : "", columns,
                columns);
    const char *inside =
        both(emitter, position_bound(emitter, schedule, 0), position_bound(emitter, schedule, 1));
    open_if(emitter, inside);
    emit_coordinates(emitter, schedule->operands[0].axes, "row");
    emit_coordinates(emitter, schedule->operands[1].axes, "column");
    const char *guards = guards_code(emitter, schedule->stage->guards);
    open_if(emitter, guards);
    writer_line(writer, "const auto total0 = published<%d>(gemm, item / %d, item %% %d);", width,
                columns, columns);
    emit_epilogue(emitter, schedule->stage, schedule->lanes);
    close_if(emitter, guards);
    close_if(emitter, inside);
    writer_close_block(writer);
}

void emit_gemm_job(Emitter *emitter, const Schedule *schedule)
{
    Writer *writer = emitter->writer;
    emit_declarations(emitter, schedule);
    emit_tile_corner(emitter, schedule);
    emit_positions(emitter, schedule, 0, "FETCHES", "Left::has(fetch)");
    emit_positions(emitter, schedule, 1, "FETCHES", "Right::has(fetch)");
    emit_turns(emitter, schedule);

    int passes = gemm_passes(schedule->shape, element_bytes(schedule->operands[0].value->element));
    if (passes == 1) {
        emit_strip(emitter, schedule, passes);
        return;
    }
    writer_line(writer, "#pragma unroll 1");
    writer_open_block(writer, "for (int pass = 0; pass < %d; pass++)", passes);
    emit_strip(emitter, schedule, passes);
    writer_line(writer, "__syncthreads();");
    writer_close_block(writer);
}
