// Wraps stages and tiled parts as tasks, which take their buffers and sizes in an array.
#include "codegen/cpu/emit/plan.h"

#include "codegen/common/serials.h"
#include "codegen/cpu/emit/emitter.h"
#include "codegen/cpu/emit/packed.h"
#include "codegen/cpu/emit/steps.h"
#include "codegen/cpu/profile.h"
#include "codegen/cpu/schedule/tile_memory.h"

#include <inttypes.h>

#define TASK_PARAMETERS "const void *arguments, int64_t begin, int64_t end, char *scratch"

enum { BRIEF_WORK = 1 << 17 };

typedef struct {
    const PlanOptions *options;
    const Module *module;
    Arena *arena; // for one part, since nearly all parts of a deep model repeat an earlier one
    const Plan *plan;
    Table serials; // symbol → value
    Table offsets; // see write_entry_sizes
    size_t kernels_done;
    TaskList waiting; // for the entry to call them
} Context;

static const char *function_prefix(const Context *context)
{
    return arena_format(context->arena, "%s_%s", context->module->name,
                        context->options->processor->label);
}

static Routine routine_named(const Context *context, const char *name, const char *comment)
{
    FunctionKind function = context->plan->function;
    return (Routine){
        .name = arena_format(context->arena, "%s_%s", function_prefix(context), name),
        .comment = comment,
        .parameters = TASK_PARAMETERS,
        .processor = context->options->processor,
        // What only calls other functions shows in nothing but the shortest calls.
        .effort =
            function == FUNCTION_RUN || function_streams(function) ? EFFORT_USUAL : EFFORT_LIGHT,
    };
}

static const char *microkernel_source(const Microkernel *kernel, void *opaque)
{
    const Context *context = opaque;
    Arena *arena = context->arena;
    int lanes = processor_lanes(context->options->processor, context->module->real);
    Writer writer = {.arena = arena, .depth = 1};
    emit_microkernel(&writer, kernel, lanes);
    Routine routine = routine_named(
        context, arena_format(arena, "product_%dx%d", kernel->rows, kernel->vectors * lanes),
        "Sums the segments' products for a block that starts at `row` and, in the right operand, "
        "`shift`.");
    routine.parameters = microkernel_parameters(arena, kernel);
    routine.effort = EFFORT_USUAL;
    routine.body = writer_text(&writer);

    return routines_add(context->options->routines, routine);
}

// ---- Arguments ----

static const char *arguments_code(Arena *arena, const Task *task)
{
    Writer writer = {.arena = arena};
    writer_append(&writer, "(nnc_argument[]){");
    FOR_EACH (buffer, task->buffers)
        writer_print(&writer, "%s{%s}", buffer_index ? ", " : "", buffer_name(arena, buffer));
    FOR_EACH (size, task->sizes)
        writer_print(&writer, ", {.size = %s}", size->name);
    writer_append(&writer, "}");
    return writer_text(&writer);
}

static void unpack_buffer(Writer *writer, Routine *routine, const Buffer *buffer, bool writes,
                          size_t place)
{
    const char *name = buffer_name(writer->arena, buffer);
    const char *type = stored_c_type(buffer->element, &buffer->layout);
    if (writes)
        writer_line(writer, "%s *const %s = (%s *)given[%zu].pointer;", type, name, type, place);
    else
        writer_line(writer, "const %s *const %s = given[%zu].pointer;", type, name, place);
    LIST_PUSH(writer->arena, routine->own_names, name);
}

static void unpack_sizes(Writer *writer, Routine *routine, SymbolList sizes, size_t place)
{
    FOR_EACH (size, sizes) {
        writer_line(writer, "const int64_t %s = given[%zu].size;", size->name, place + size_index);
        LIST_PUSH(writer->arena, routine->own_names, size->name);
    }
}

// ---- Stages ----

static void unpack_nest(Writer *writer, Routine *routine, const Nest *nest)
{
    FOR_EACH (buffer, nest->buffers)
        unpack_buffer(writer, routine, buffer, nest_writes(nest, buffer), buffer_index);
    unpack_sizes(writer, routine, nest->parameters, nest->buffers.count);
}

// The function that works out an attention's bounds, or a tile of one of its other operands.
static const char *attention_source(const Context *context, const Schedule *schedule,
                                    const char *name, AttendOperand which)
{
    const Stage *stage = &schedule->nest->stage;
    const char *what = which == ATTEND_FIRST ? "bounds" : stage_operand_name(stage, which);
    Routine routine = routine_named(context, arena_format(context->arena, "%s_%s", name, what),
                                    arena_format(context->arena, "An attention's `%s`.", what));
    Writer writer = {.arena = context->arena, .depth = 1};
    unpack_nest(&writer, &routine, schedule->nest);
    Emitter emitter = emitter_create(schedule, &writer);
    if (which == ATTEND_FIRST)
        emit_attention_bounds(&emitter);
    else
        emit_attention_tile(&emitter, &schedule->attention, which);
    routine.parameters = arena_format(
        context->arena, "const nnc_argument *given, int64_t head, int64_t group, %s",
        which == ATTEND_FIRST
            ? "int64_t query, int64_t count, int64_t *first, int64_t *end"
            : "int64_t own, int64_t own_end, int64_t other, int64_t other_end, nnc_real *tile");
    routine.effort = EFFORT_FULL;
    routine.body = writer_text(&writer);
    return routines_add(context->options->routines, routine);
}

static void write_attention(const Context *context, Emitter *emitter, const Schedule *schedule,
                            const char *name)
{
    const char *sources[ATTEND_OPERAND_COUNT] = {
        [ATTEND_FIRST] = attention_source(context, schedule, name, ATTEND_FIRST)};
    for (int which = ATTEND_SCORED; which <= ATTEND_FACTOR; which++)
        if (!stage_operand_is_neutral(&schedule->nest->stage, which))
            sources[which] = attention_source(context, schedule, name, which);
    emit_attention(emitter, &schedule->attention, sources);
}

static Effort stage_effort(const Context *context, const Schedule *schedule)
{
    FunctionKind function = context->plan->function;
    if (!context->options->optimize)
        return EFFORT_LIGHT;
    if (function == FUNCTION_RUN || schedule->kind == SCHEDULE_ATTENTION ||
        schedule->kind == SCHEDULE_PACKED)
        return EFFORT_FULL;
    // A stage with parameters may be one of many tiles or steps.
    bool is_brief = size_is_constant(schedule->work) && schedule->work->constant < BRIEF_WORK;
    FOR_EACH (argument, schedule->nest->arguments)
        is_brief &= table_get_pointer(&context->serials, argument) != NULL;
    return is_brief && !function_streams(function) ? EFFORT_LIGHT : EFFORT_USUAL;
}

static void note_needs(PlanNeeds *needs, const PackedSchedule *schedule)
{
    needs->extensions |= schedule->kernel->extensions;
    if (schedule->gathered_bytes > needs->gathered_bytes)
        needs->gathered_bytes = schedule->gathered_bytes;
}

static Task stage_task(Context *context, const Stage *stage, const char *name)
{
    const PlanOptions *options = context->options;
    Arena *arena = context->arena;
    stage = stage_without_serials(arena, context->module->sizes, stage, &context->serials);
    Schedule schedule = choose_schedule(arena, context->module, stage, options->processor,
                                        options->optimize, options->arithmetic);
    const Nest *nest = schedule.nest;
    Routine routine =
        routine_named(context, name,
                      arena_format(arena, "%s: %s", layers_comment(arena, stage->layers),
                                   schedule_summary(&schedule)));

    Writer writer = {.arena = arena, .depth = 1};
    writer_line(&writer, "const nnc_argument *given = arguments;");
    unpack_nest(&writer, &routine, nest);
    Emitter emitter = emitter_create(&schedule, &writer);
    switch (schedule.kind) {
    case SCHEDULE_LOOPS:
        emit_loops(&emitter, &schedule.loops);
        break;
    case SCHEDULE_PRODUCT:
        emit_product(&emitter, &schedule.product, microkernel_source, context);
        break;
    case SCHEDULE_PACKED:
        emit_packed(&emitter, &schedule.packed, options->gathered_offset);
        routine.packed = schedule.packed.kernel;
        note_needs(options->needs, &schedule.packed);
        break;
    case SCHEDULE_FILTER:
        emit_filter(&emitter, &schedule.filter);
        break;
    case SCHEDULE_ATTENTION:
        write_attention(context, &emitter, &schedule, name);
        routine.attends = true;
        break;
    }

    routine.body = writer_text(&writer);
    routine.effort = stage_effort(context, &schedule);
    return (Task){routines_add(options->routines, routine), nest->buffers, nest->arguments,
                  nest_export(nest, schedule.items), .work = nest_export(nest, schedule.work)};
}

// ---- Tiled parts ----

static void collect_sizes(Arena *arena, const Part *part, const Size *size, SymbolList *sizes)
{
    SymbolList symbols = {0};
    size_collect_symbols(size, &symbols);
    FOR_EACH (symbol, symbols)
        if (!symbols_contain(part->tiles, symbol) && !symbols_contain(*sizes, symbol))
            LIST_PUSH(arena, *sizes, symbol);
}

static bool buffers_contain(BufferList buffers, const Buffer *buffer)
{
    FOR_EACH (candidate, buffers)
        if (candidate == buffer)
            return true;
    return false;
}

static const Symbol *own_loop(const Kernel *kernel, const Stage *stage)
{
    return stage->loop == kernel->loop ? NULL : stage->loop;
}

static const Size *first_point(const Symbol *symbol, void *context)
{
    (void)context;
    return symbol->extent ? size_constant(symbol->value->pool, 0) : NULL;
}

// What the part needs from its caller, and the work of all its tiles, going by the first.
static Task gather_stages(const Context *context, const Kernel *kernel, const Part *part,
                          const Task *stages)
{
    Arena *arena = context->arena;
    SizePool *pool = context->module->sizes;
    Task task = {.items = axes_count(pool, part->tiles),
                 .work = size_constant(pool, 0),
                 .stage_runs = size_constant(pool, 0)};
    collect_sizes(arena, part, task.items, &task.sizes);
    FOR_EACH (stage, part->stages) {
        const Task *inner = &stages[stage_index];
        const Symbol *loop = own_loop(kernel, stage);
        FOR_EACH (buffer, inner->buffers)
            if (buffer->kind != BUFFER_LOCAL && !buffers_contain(task.buffers, buffer))
                LIST_PUSH(arena, task.buffers, buffer);
        FOR_EACH (size, inner->sizes)
            if (size != loop)
                collect_sizes(arena, part, size->value, &task.sizes);
        if (loop)
            collect_sizes(arena, part, loop->extent, &task.sizes);
        const Size *runs =
            loop ? size_map(loop->extent, first_point, NULL) : size_constant(pool, 1);
        task.work =
            size_add(task.work, size_multiply(size_map(inner->work, first_point, NULL), runs));
        task.stage_runs = size_add(task.stage_runs, runs);
    }
    task.work = size_multiply(task.work, task.items);
    if (part->steps) {
        collect_sizes(arena, part, part->steps->value, &task.sizes);
        task.work = size_multiply(task.work, part->steps->value);
        task.stage_runs = size_multiply(task.stage_runs, part->steps->value);
    }
    return task;
}

static void write_stage_calls(Writer *writer, const Kernel *kernel, const Part *part,
                              const Task *stages)
{
    const Symbol *open = NULL;
    FOR_EACH (stage, part->stages) {
        const Symbol *loop = own_loop(kernel, stage);
        if (open && open != loop)
            writer_close_block(writer);
        if (begins_repeat(part, stage_index))
            writer_open_block(writer, "for (int64_t taken = 0; taken < %s; taken++)",
                              part->steps->name);
        if (loop && open != loop)
            writer_open_block(writer, "for (int64_t %s = 0; %s < %s; %s++)", loop->name, loop->name,
                              size_code(loop->extent), loop->name);
        open = loop;
        const Task *task = &stages[stage_index];
        writer_line(writer, "nnc_run_stage(call, %s,\n    %s,\n    %s, %s, scratch);", task->name,
                    arguments_code(writer->arena, task), size_code(task->items),
                    size_code(task->work));
        if (!ends_repeat(part, stage_index))
            continue;
        if (open)
            writer_close_block(writer);
        open = NULL;
        writer_close_block(writer);
    }
    if (open)
        writer_close_block(writer);
}

// Every tile of a run uses the first one's slices, which are then already in the cache.
static void write_reused_slices(Writer *writer, const Context *context, const Kernel *kernel,
                                const Part *part, const Task *task)
{
    SlicesList all = find_slices(context->arena, context->plan, kernel, part);
    FOR_EACH (slices, all)
        FOR_EACH (host, task->buffers)
            if (host == slices.host)
                writer_line(
                    writer,
                    "const void *const %s = (const %s *)given[%zu].pointer - (item - begin) * %s;",
                    buffer_name(context->arena, slices.buffer),
                    stored_c_type(host->element, &host->layout), 1 + host_index,
                    size_operand_code(slices.step));
}

static Task tiled_task(Context *context, const Kernel *kernel, const Part *part)
{
    Arena *arena = context->arena;
    Task *stages = NEW_ARRAY(arena, Task, part->stages.count);
    FOR_EACH (stage, part->stages)
        stages[stage_index] = stage_task(
            context, stage, arena_format(arena, "%s_stage%zu", kernel->identifier, stage_index));
    Task task = gather_stages(context, kernel, part, stages);

    Routine routine =
        routine_named(context, kernel->identifier,
                      arena_format(arena, "%s: tile by tile",
                                   layers_comment(arena, kernel_layers(arena, kernel))));
    Writer writer = {.arena = arena, .depth = 1};
    writer_line(&writer, "const nnc_argument *given = arguments;");
    writer_line(&writer, "nnc_call *const call = (nnc_call *)given[0].pointer;");
    FOR_EACH (buffer, task.buffers)
        unpack_buffer(&writer, &routine, buffer, false, 1 + buffer_index);
    unpack_sizes(&writer, &routine, task.sizes, 1 + task.buffers.count);
    int64_t *offsets = NEW_ARRAY(arena, int64_t, part->locals.count);
    place_locals(part, offsets);
    FOR_EACH (local, part->locals) {
        LIST_PUSH(arena, routine.own_names, buffer_name(arena, local));
        writer_line(&writer, "const char *const %s = scratch + %" PRId64 ";",
                    LIST_LAST(routine.own_names), SUMS_BYTES + offsets[local_index]);
    }
    writer_open_block(&writer, "for (int64_t item = begin; item < end; item++)");
    emit_digits(&writer, part->tiles, "item");
    write_reused_slices(&writer, context, kernel, part, &task);
    write_stage_calls(&writer, kernel, part, stages);
    writer_close_block(&writer);

    routine.body = writer_text(&writer);
    task.name = routines_add(context->options->routines, routine);
    return task;
}

// ---- The entry ----

static Task copy_task(Arena *arena, Task task)
{
    Task copy = {task.name, .items = task.items, .work = task.work, .stage_runs = task.stage_runs};
    FOR_EACH (buffer, task.buffers)
        LIST_PUSH(arena, copy.buffers, buffer);
    FOR_EACH (size, task.sizes)
        LIST_PUSH(arena, copy.sizes, size);
    return copy;
}

static void note_symbol(Table *symbols, const Kernel *kernel, const char *name)
{
    const char *known = table_get_pointer(symbols, kernel);
    table_put_pointer(symbols, kernel,
                      known ? arena_format(symbols->arena, "%s, %s", known, name) : name);
}

static void write_launch(Writer *writer, const Kernel *kernel, void *opaque)
{
    Context *context = opaque;
    FOR_EACH (part, kernel->parts) {
        const Stage *first = part->stages.items[0];
        bool tiled = part->tiles.count || part->stages.count > 1 || own_loop(kernel, first);
        Arena *lasting = context->arena;
        context->arena = arena_create();
        Task task = tiled ? tiled_task(context, kernel, part)
                          : stage_task(context, first, kernel->identifier);
        LIST_PUSH(lasting, context->waiting, copy_task(lasting, task));
        note_symbol(context->options->symbols, kernel, task.name);
        arena_destroy(context->arena);
        context->arena = lasting;
    }
    const Plan *plan = context->plan;
    size_t next = ++context->kernels_done;
    if (next < plan->kernels.count && plan->kernels.items[next]->loop == kernel->loop &&
        !context->options->profile)
        return;
    write_steps(writer, context->module, &context->offsets, &context->serials, context->waiting);
    context->waiting.count = 0;
    if (context->options->profile)
        write_profile_lap(writer, context->options->program, kernel);
}

const char *emit_plan(const PlanOptions *options, const Plan *plan)
{
    const Module *module = options->program->module;
    Context context = {options, module, module->arena, plan, .serials.arena = module->arena};
    Writer writer = {.arena = module->arena, .depth = 1};
    if (options->profile)
        write_profile_start(&writer);
    context.offsets = write_entry_sizes(&writer, options->program, plan);
    write_launches(&writer, plan, write_launch, &context);
    Routine routine = routine_named(&context, arena_format(module->arena, "%s_entry", plan->name),
                                    "Runs the kernels in order.");
    routine.parameters = "nnc_call *call";
    routine.body = writer_text(&writer);
    return routines_add(options->routines, routine);
}
