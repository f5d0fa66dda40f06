// Prints a launch as a `__global__` function: its parameters, its parts, their tiles and loops.
#include "codegen/common/backend.h"
#include "codegen/cuda/copies.h"
#include "codegen/cuda/families/family.h"
#include "codegen/cuda/overlap.h"

static const char *name_buffer(Emitter *emitter, const Buffer *buffer)
{
    const char *name = emitter->anonymous
                           ? arena_format(emitter->arena, "buffer%zu", emitter->buffers.count)
                           : buffer->identifier;
    table_put_pointer(&emitter->buffers, buffer, name);
    return name;
}

static const char *rename_symbol(Emitter *emitter, const Symbol *symbol, const char *name)
{
    const Symbol *renamed = symbol_create_like(symbol, name, symbol->extent);
    table_put_pointer(&emitter->symbols, symbol, renamed->value);
    return name;
}

// A run-time size keeps its symbol, which the extents of axes refer to. See is_size_name.
static const char *name_size(Emitter *emitter, const Symbol *size)
{
    return size->extent ? rename_symbol(emitter, size, "step") : size->name;
}

// `__restrict__` lets the compiler carry a value across a barrier, so it must not be said of a
// buffer through which the threads of a block talk.
static void emit_signature(Emitter *emitter, const Launch *launch, const char *name)
{
    Writer *writer = emitter->writer;
    bool talks = false, hungry = false, waits = launch->overlaps_in_source && starts_early(launch);
    FOR_EACH (part, launch->parts) {
        talks |= !part.spread && !part.part->common;
        FOR_EACH (schedule, part.stages)
            hungry |= schedule.hungry;
    }
    // Unless it is told how many blocks must fit, the assembler spills to fit one more.
    writer_print(writer, "extern \"C\" __global__ void __launch_bounds__(%d, %d) %s(",
                 launch->threads,
                 ((hungry ? 1 : 2) * THREADS + launch->threads - 1) / launch->threads, name);
    writer->depth++;
    FOR_EACH (argument, launch->arguments)
        writer_print(writer, "%s\n%s%s *%s%s", argument_index ? "," : "",
                     argument.written ? "" : "const ", buffer_type(argument.buffer),
                     waits || (argument.written && talks) ? "" : "__restrict__ ",
                     name_buffer(emitter, argument.buffer));
    FOR_EACH (size, launch->kernel->sizes)
        writer_print(writer, ",%s%s %s", size_index ? " " : "\n", emitter->integer,
                     name_size(emitter, size));
    for (size_t map = 0; map < launch->maps.count; map++)
        writer_print(writer, ",\nconst __grid_constant__ TensorMap map%zu", map);
    writer->depth--;
    writer_line(writer, ")");
}

static void emit_job(Emitter *emitter, const Schedule *schedule)
{
    emitter->value_count = 0;
    schedule->family->emit(emitter, schedule);
}

static Snippet stage_snippet(Emitter *emitter, const Schedule *schedule, SnippetPrinter *print,
                             const void *subject)
{
    Snippet snippet = make_snippet(emitter, schedule->stage, print, subject);
    if (!emitter->anonymous)
        snippet.heading = arena_format(emitter->arena, "%s: %s",
                                       layers_comment(emitter->arena, schedule->stage->layers),
                                       schedule_text(emitter->arena, schedule));
    return snippet;
}

static void emit_all_jobs(Emitter *emitter, const Schedule *schedule)
{
    Writer *writer = emitter->writer;
    bool single = size_is(schedule->jobs, 1);
    if (single) {
        writer_open_block(writer, "%s", "");
        writer_line(writer, "const %s job = 0;", emitter->integer);
    } else {
        writer_line(writer, "#pragma unroll 1");
        writer_open_block(writer, "for (%s job = 0; job < %s; job++)", emitter->integer,
                          index_code(emitter, schedule->jobs));
    }
    emit_job(emitter, schedule);
    if (schedule->kind == SCHEDULE_GEMM)
        writer_line(writer, "__syncthreads();");
    writer_close_block(writer);
}

// One block does all of it. The last barrier publishes the stores and frees the scratch memory.
static void emit_stage(Emitter *emitter, const void *subject)
{
    const Schedule *schedule = subject;
    if (schedule->cooperative)
        writer_line(emitter->writer, "wait_for_slices<%s>(tile0, tile1);",
                    size_code(LIST_LAST(schedule->draft.setting.part->tiles)->extent));
    if (schedule->kind == SCHEDULE_ELEMENTWISE && schedule->units)
        emit_elementwise_walk(emitter, schedule);
    else
        emit_all_jobs(emitter, schedule);
    if (schedule->kind != SCHEDULE_GEMM && !schedule->runs_on)
        writer_line(emitter->writer, "__syncthreads();");
}

static void open_loop(Emitter *emitter, const PartSchedule *part, const Symbol *loop)
{
    FOR_EACH (schedule, part->stages)
        if (schedule.stage->loop == loop && schedule.kind == SCHEDULE_RESIDENT)
            emit_resident_weights(emitter, &schedule);
    rename_symbol(emitter, loop, "step");
    FOR_EACH (schedule, part->stages)
        if (schedule.stage->loop == loop)
            emit_prefetchers(emitter, &schedule);
    writer_line(emitter->writer, "#pragma unroll 1");
    writer_open_block(emitter->writer, "for (%s step = 0; step < %s; step++)", emitter->integer,
                      index_code(emitter, loop->extent));
}

static void emit_locals(Emitter *emitter, const Part *part)
{
    FOR_EACH (local, part->locals) {
        const char *type = buffer_type(local);
        writer_line(emitter->writer, "%s *const %s = (%s *)(shared + %s);", type,
                    name_buffer(emitter, local), type, size_code(local->offset));
    }
}

static void emit_chain(Emitter *emitter, const Kernel *kernel, const PartSchedule *part)
{
    Writer *writer = emitter->writer;
    if (!part->part->common)
        emit_locals(emitter, part->part);
    const Symbol *loop = kernel->loop;
    SnippetList snippets = {0}; // since a block was last opened or closed
    FOR_EACH (schedule, part->stages) {
        if (begins_repeat(part->part, schedule_index) || schedule.stage->loop != loop) {
            emit_in_order(emitter, snippets);
            snippets.count = 0;
            writer_blank_line(writer);
        }
        if (begins_repeat(part->part, schedule_index)) {
            writer_line(writer, "#pragma unroll 1");
            writer_open_block(writer, "for (int taken = 0; taken < %s; taken++)",
                              index_code(emitter, part->part->steps->value));
        }
        if (schedule.stage->loop != loop)
            open_loop(emitter, part, schedule.stage->loop);
        loop = schedule.stage->loop;
        LIST_PUSH(emitter->arena, snippets,
                  stage_snippet(emitter, &schedule, emit_stage, &schedule));
        bool is_last = schedule_index + 1 == part->stages.count;
        bool ends_loop = loop != kernel->loop &&
                         (is_last || part->stages.items[schedule_index + 1].stage->loop != loop);
        if (is_last || ends_loop || ends_repeat(part->part, schedule_index)) {
            emit_in_order(emitter, snippets);
            snippets.count = 0;
        }
        if (ends_loop) {
            writer_close_block(writer);
            if (schedule.runs_on)
                writer_line(writer, "__syncthreads();");
            loop = kernel->loop;
        }
        if (ends_repeat(part->part, schedule_index))
            writer_close_block(writer);
    }
}

static void begin_part(Emitter *emitter, const PartSchedule *part)
{
    FOR_EACH (tile, part->part->tiles)
        rename_symbol(emitter, tile, arena_format(emitter->arena, "tile%zu", tile_index));
    emit_tile_coordinates(emitter, part->part);

    bool needs_scratch = false;
    FOR_EACH (schedule, part->stages)
        needs_scratch |=
            schedule.scratch_bytes > 0 || (schedule.team > 1 && schedule.kind != SCHEDULE_SCATTER);
    if (needs_scratch)
        writer_line(emitter->writer, "char *const scratch = shared + %lld;",
                    (long long)part->scratch_offset);
}

static void emit_spread_part(Emitter *emitter, const void *subject)
{
    const PartSchedule *part = subject;
    const Schedule *schedule = &part->stages.items[0];
    if (part->part->tiles.count)
        writer_line(emitter->writer, "const %s job = peel(block, %s);", emitter->integer,
                    index_code(emitter, schedule->jobs));
    else
        writer_line(emitter->writer, "const %s job = block;", emitter->integer);
    begin_part(emitter, part);
    emit_job(emitter, schedule);
    emitter->limits = (Table){.arena = emitter->arena};
}

static void emit_chained_part(Emitter *emitter, const Kernel *kernel, const PartSchedule *part)
{
    begin_part(emitter, part);
    if (part->warp_chain) {
        rename_symbol(emitter, part->stages.items[0].stage->loop, "step");
        emit_warp_chain(emitter, part);
    } else {
        emit_chain(emitter, kernel, part);
    }
    emitter->limits = (Table){.arena = emitter->arena};
}

// A range of blocks: for one part, or for spread parts that are copies of each other.
typedef struct {
    const PartSchedule *part;
    SnippetList copies; // none unless it is spread
} Section;

typedef LIST(Section) SectionList;

static SectionList find_sections(Emitter *emitter, const Launch *launch)
{
    Arena *arena = emitter->arena;
    SectionList groups = {0}, sections = {0};
    for (size_t i = 0; i < launch->parts.count; i++) {
        const PartSchedule *part = &launch->parts.items[i];
        if (part->part->common)
            continue;
        Section own = {.part = part};
        if (part->spread)
            LIST_PUSH(arena, own.copies,
                      stage_snippet(emitter, part->stages.items, emit_spread_part, part));
        size_t found = 0;
        while (found < groups.count &&
               !(own.copies.count && groups.items[found].copies.count &&
                 groups.items[found].part->blocks == part->blocks &&
                 are_copies(groups.items[found].copies.items, own.copies.items)))
            found++;
        if (found < groups.count)
            LIST_PUSH(arena, groups.items[found].copies, own.copies.items[0]);
        else
            LIST_PUSH(arena, groups, own);
    }
    FOR_EACH (group, groups)
        if (group.copies.count >= FEWEST_COPIES || !group.copies.count)
            LIST_PUSH(arena, sections, group);
        else
            for (size_t i = 0; i < group.copies.count; i++)
                LIST_PUSH(arena, sections, (Section){group.part, {&group.copies.items[i], 1, 1}});
    return sections;
}

static void emit_section(Emitter *emitter, const Kernel *kernel, Section section)
{
    if (section.copies.count > 1) {
        const char *each = index_operand(emitter, section.part->blocks);
        writer_line(emitter->writer, "const int copy = block / %s;\nblock -= copy * %s;", each,
                    each);
        emit_copies(emitter, section.copies.items, section.copies.count, 1);
    } else if (section.copies.count) {
        emit_snippet(emitter, section.copies.items);
    } else {
        emit_chained_part(emitter, kernel, section.part);
    }
}

static void emit_parts(Emitter *emitter, const Launch *launch)
{
    Writer *writer = emitter->writer;
    FOR_EACH (part, launch->parts)
        if (part.part->common) {
            emit_locals(emitter, part.part);
            writer_open_block(writer, "%s", "");
            emit_chained_part(emitter, launch->kernel, &part);
            writer_close_block(writer);
            writer_blank_line(writer);
        }
    SectionList sections = find_sections(emitter, launch);
    FOR_EACH (section, sections) {
        if (section_index + 1 == sections.count) {
            emit_section(emitter, launch->kernel, section);
            break;
        }
        int64_t copies = section.copies.count ? (int64_t)section.copies.count : 1;
        const char *blocks = index_code(emitter, size_times(section.part->blocks, copies));
        writer_open_block(writer, "if (block < %s)", blocks);
        emit_section(emitter, launch->kernel, section);
        writer_line(writer, "return;");
        writer_close_block(writer);
        writer_line(writer, "block -= %s;", blocks);
        writer_blank_line(writer);
    }
}

const char *launch_source(SizePool *pool, const Launch *launch, const char *name,
                          const char *condition)
{
    Arena *arena = arena_create();
    Writer writer = {.arena = arena};
    Emitter emitter = {.writer = &writer,
                       .arena = arena,
                       .pool = pool,
                       .anonymous = !name,
                       .integer = launch->wide ? "int64_t" : "int",
                       .largest = launch->wide ? (int64_t)INT32_MAX * INT32_MAX : INT32_MAX,
                       .buffers = {.arena = arena},
                       .symbols = {.arena = arena},
                       .limits = {.arena = arena},
                       .values = {.arena = arena},
                       .loaded = {.arena = arena},
                       .lanes = {.width = 1},
                       .lane = symbol_create(pool, "lane", size_constant(pool, 4))};
    emit_signature(&emitter, launch, name ? name : "");
    writer_open_block(&writer, "%s", "");
    if (condition)
        writer_line(&writer, "#if %s", condition);
    if (launch->overlaps_in_source)
        write_overlap(&writer, launch);
    writer_line(&writer, "__builtin_assume(threadIdx.x < %d);", launch->threads);
    writer_line(&writer, "const int thread = threadIdx.x;\n%s block = blockIdx.x;",
                emitter.integer);
    emit_parts(&emitter, launch);
    if (condition)
        writer_line(&writer, "#endif");
    writer_close_block(&writer);
    const char *source = arena_string(size_pool_arena(pool), writer_text(&writer));
    arena_destroy(arena);
    return source;
}
