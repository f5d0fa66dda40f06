// Runs one member's work on its samples a block at a time, so that the values in between have a
// fixed size and stay on chip whatever the batch is. Sums over the samples grow from block to
// block.
//
// Stages are sorted into phases: the odd ones are loops over the blocks, and the even ones run
// once. Each stage takes the first phase of its kind in which all that it needs is ready.
#include "passes/group/chain.h"
#include "passes/group/members.h"

enum {
    SMALLEST_BLOCK = 32, // a warp
    // With two samples for each of a block's threads, more would save few barriers.
    LARGEST_BLOCK = 512,
};

typedef struct {
    Stage *stage;
    const Symbol *samples; // its axis over them, or NULL if it runs once
    AccessList reads, writes;
    int phase;
} Task;

typedef LIST(Task) TaskList;

const Symbol *sample_axis(const Planner *planner, const Stage *stage)
{
    const Symbol *found = NULL;
    const SymbolList lists[] = {stage->axes, stage->reduced};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        FOR_EACH (axis, lists[i]) {
            if (axis->extent != planner->module->symbols.items[0]->value)
                continue;
            if (found)
                return NULL;
            found = axis;
        }
    return found;
}

// ---- Sums that grow ----

static Scalar read_total(Scalar scalar, void *totals)
{
    if (scalar.kind != SCALAR_ACCUMULATOR)
        return scalar;
    return (Scalar){SCALAR_LOAD, scalar.element, .access = ((Access *)totals)[scalar.accumulator]};
}

// The stage stores its bare accumulators, and returns one that takes over its epilogue.
static Stage *postpone_epilogue(Planner *planner, Stage *stage, const Symbol *member)
{
    ScalarPool *pool = &planner->scalars;
    Stage *finish = NEW(pool->arena, Stage);
    *finish = (Stage){.guards = stage->guards, .stores = stage->stores, .layers = stage->layers};
    Shape shape = SHAPE(member->extent);
    Access total = {.index = {member->value}};
    FOR_EACH (axis, stage->axes) {
        LIST_PUSH(pool->arena, finish->axes, axis);
        total.index[shape.rank] = axis->value;
        shape_append(&shape, axis->extent);
    }
    const char *label =
        arena_format(pool->arena, "%s.total", stage->layers.count ? stage->layers.items[0] : "sum");
    Access *totals = NEW_ARRAY(pool->arena, Access, stage->accumulators.count);
    stage->stores.items = NULL;
    stage->stores.count = stage->stores.capacity = 0;
    FOR_EACH (accumulator, stage->accumulators) {
        Scalar sum = {SCALAR_ACCUMULATOR, accumulator.term->element,
                      .accumulator = (int)accumulator_index};
        total.buffer = buffer_create(planner->arena, label, sum.element, shape, (Layout){0});
        totals[accumulator_index] = total;
        LIST_PUSH(pool->arena, stage->stores, (Store){total, scalar_make(pool, sum)});
    }
    stage_edit(pool, finish, read_total, totals);
    order_stage_axes(planner, finish);
    return finish;
}

// ---- Phases ----

// Whether both touch just their own sample of the buffer.
static bool are_aligned(const Task *first, const Access *one, const Task *second,
                        const Access *other)
{
    for (int d = 0; first->samples && second->samples && d < one->buffer->shape.rank; d++)
        if (one->index[d] == first->samples->value && other->index[d] == second->samples->value)
            return true;
    return false;
}

static void wait_for(Task *task, AccessList own, const Task *earlier, AccessList theirs)
{
    FOR_EACH (access, own)
        FOR_EACH (other, theirs) {
            if (access->buffer != other->buffer)
                continue;
            int phase =
                earlier->phase + (earlier->samples && !are_aligned(task, access, earlier, other));
            task->phase = phase > task->phase ? phase : task->phase;
        }
}

static void add_task(Arena *arena, TaskList *tasks, Stage *stage, const Symbol *samples)
{
    Task task = {stage, samples, .reads = stage_reads(arena, stage)};
    for (size_t i = 0; i < stage->stores.count; i++)
        LIST_PUSH(arena, task.writes, &stage->stores.items[i].access);
    FOR_EACH (earlier, *tasks) {
        wait_for(&task, task.reads, &earlier, earlier.writes);
        wait_for(&task, task.writes, &earlier, earlier.writes);
        wait_for(&task, task.writes, &earlier, earlier.reads);
    }
    task.phase += task.phase % 2 != (samples != NULL);
    // The stages of a recurrence stay together.
    FOR_EACH (earlier, *tasks)
        if (stage->loop && earlier.stage->loop == stage->loop && earlier.phase > task.phase)
            task.phase = earlier.phase;
    for (size_t i = 0; stage->loop && i < tasks->count; i++)
        if (tasks->items[i].stage->loop == stage->loop)
            tasks->items[i].phase = task.phase;
    LIST_PUSH(arena, *tasks, task);
}

// A reduction of the caller's data, such as a count of samples, gains nothing from a loop, and
// would hold up the stages there that need it.
static bool reduces_only_data(Arena *arena, const Stage *stage, const Symbol *samples)
{
    AccessList reads = stage_reads(arena, stage);
    FOR_EACH (read, reads)
        if (!read->buffer->variable || read->buffer->variable->role == ROLE_PARAMETER)
            return false;
    return stage->anchor == ANCHOR_REDUCE && symbols_contain(stage->reduced, samples);
}

static TaskList find_phases(Planner *planner, StageList stages, const Symbol *member)
{
    Arena *arena = planner->arena;
    TaskList tasks = {0};
    FOR_EACH (stage, stages) {
        const Symbol *samples = sample_axis(planner, stage);
        if (stage->loop || stage->anchor == ANCHOR_SCATTER ||
            reduces_only_data(arena, stage, samples))
            samples = NULL;
        Stage *finish = samples && symbols_contain(stage->reduced, samples)
                            ? postpone_epilogue(planner, stage, member)
                            : NULL;
        add_task(arena, &tasks, stage, samples);
        if (finish)
            add_task(arena, &tasks, finish, NULL);
    }
    return tasks;
}

// ---- Local copies ----

// Threads share each result of a sum, so those that finish one would read only parts of sectors.
static bool follows_a_sum(const Stage *stage, const Access *read)
{
    FOR_EACH (axis, stage->reduced)
        for (int d = 0; d < read->buffer->shape.rank; d++)
            if (size_depends_on(read->index[d], axis))
                return false;
    return stage->reduced.count > 0;
}

static bool is_written(TaskList loop, const Buffer *buffer)
{
    FOR_EACH (task, loop)
        FOR_EACH (write, task.writes)
            if (write->buffer == buffer)
                return true;
    return false;
}

// A member's weights and settings are read for every sample. Data, which must be read at the
// stage's own sample, is worth a copy if several stages read it, or an epilogue does.
static bool deserves_copy(TaskList loop, const Buffer *buffer, const Symbol *member)
{
    // The copies come first, so they would miss what the loop itself stores, such as an output.
    if (!buffer->variable || buffer->layout.panel || is_written(loop, buffer))
        return false;
    bool is_data = role_is_callers(buffer->variable->role);
    int sample_place = !buffer->variable->shared, readers = 0;
    FOR_EACH (task, loop)
        FOR_EACH (read, task.reads) {
            if (read->buffer != buffer)
                continue;
            if (read->displacement || buffer->shape.rank <= (is_data ? sample_place : 0) ||
                read->index[is_data ? sample_place : 0] != (is_data ? task.samples : member)->value)
                return false;
            readers += 1 + follows_a_sum(task.stage, read);
        }
    return readers > is_data;
}

static Task copy_task(Planner *planner, TaskList loop, Buffer *buffer, const Symbol *member)
{
    ScalarPool *pool = &planner->scalars;
    Stage *stage = NEW(pool->arena, Stage);
    Access from = {.buffer = buffer};
    for (int d = 0; d < buffer->shape.rank; d++)
        from.index[d] = d == 0 && !buffer->variable->shared
                            ? member->value
                            : axes_add(pool->sizes, &stage->axes, buffer->shape.extents[d]);
    Access to = from;
    to.buffer = buffer_create(planner->arena, buffer->variable->name, buffer->element,
                              buffer->shape, buffer->layout);
    LIST_PUSH(
        pool->arena, stage->stores,
        (Store){to, scalar_make(pool, (Scalar){SCALAR_LOAD, buffer->element, .access = from})});
    Table replacement = {.arena = planner->scratch};
    table_put_pointer(&replacement, buffer, to.buffer);
    FOR_EACH (task, loop)
        stage_replace_buffers(pool, task.stage, &replacement);
    return (Task){stage, .samples = sample_axis(planner, stage)};
}

// The loop's tasks, after those that copy what it reads: first the ones that run once.
static TaskList with_copies(Planner *planner, TaskList loop, const Symbol *member)
{
    Arena *arena = planner->arena;
    TaskList tasks = {0}, each_block = {0};
    Table seen = {.arena = arena};
    FOR_EACH (task, loop)
        FOR_EACH (read, task.reads) {
            if (table_get_pointer(&seen, read->buffer) ||
                !deserves_copy(loop, read->buffer, member))
                continue;
            table_put_pointer(&seen, read->buffer, read);
            Task copy = copy_task(planner, loop, read->buffer, member);
            LIST_PUSH(arena, *(copy.samples ? &each_block : &tasks), copy);
        }
    FOR_EACH (task, each_block)
        LIST_PUSH(arena, tasks, task);
    FOR_EACH (task, loop)
        LIST_PUSH(arena, tasks, task);
    return tasks;
}

// ---- Loops ----

static int64_t block_height(const Planner *planner, TaskList tasks)
{
    int64_t bytes = 0; // for one sample
    FOR_EACH (task, tasks) {
        if (!task.samples || !symbols_contain(task.stage->axes, task.samples))
            continue;
        SymbolList others =
            axes_replace(planner->arena, task.stage->axes, task.samples, NULL, NULL);
        FOR_EACH (write, task.writes)
            if (!write->buffer->variable)
                bytes += size_typical(axes_count(planner->module->sizes, others)) *
                         element_bytes(write->buffer->element);
    }
    int64_t height = LARGEST_BLOCK;
    while (height > SMALLEST_BLOCK && height * bytes > planner->target->member_bytes)
        height /= 2;
    return height;
}

StageList loop_over_samples(Planner *planner, StageList stages, const Symbol *member)
{
    ScalarPool *pool = &planner->scalars;
    TaskList tasks = find_phases(planner, stages, member);
    int64_t height = block_height(planner, tasks);
    const Size *blocks = size_over_up(planner->module->symbols.items[0]->value, height);
    StageList ordered = {0};
    for (size_t phase = 0, done = 0; done < tasks.count; phase++) {
        TaskList now = {0};
        FOR_EACH (task, tasks)
            if ((size_t)task.phase == phase)
                LIST_PUSH(pool->arena, now, task);
        done += now.count;
        if (phase % 2 && planner->target->locals_are_nearer)
            now = with_copies(planner, now, member);
        const Symbol *loop = symbol_create(pool->sizes, "block", blocks);
        FOR_EACH (task, now) {
            LIST_PUSH(pool->arena, ordered, task.stage);
            if (!task.samples)
                continue;
            task.stage->loop = loop;
            if (symbols_contain(task.stage->reduced, task.samples))
                add_to_earlier_blocks(pool, task.stage);
            restrict_to_tile(pool, task.stage, task.samples, loop, height);
        }
    }
    return ordered;
}
