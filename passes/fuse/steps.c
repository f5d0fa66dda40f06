// Keeps only the steps of a recurrence that are still needed. A buffer that is read at the step
// that wrote it holds one step, and one that is carried to the next holds two, in turn. After the
// loop either still has the last step.
#include "passes/planner.h"

typedef struct {
    const Symbol *loop;
    int axis;
    const Size *index; // that the writer stores at
    int64_t depth;     // how many steps to keep; 0 for all
} History;

static History *history_of_store(Arena *arena, const Stage *stage, const Access *access)
{
    History *history = NEW(arena, History);
    for (int d = 0; stage->loop && !access->buffer->variable && d < access->buffer->shape.rank; d++)
        if (size_depends_on(access->index[d], stage->loop) &&
            access->buffer->shape.extents[d] == stage->loop->extent)
            *history = (History){stage->loop, d, access->index[d], 1};
    return history;
}

// Whether a gather may move along the steps, or along an axis whose stride depends on their number.
// Its own axis has the index 0.
static bool gathers_across_steps(const History *history, const Access *access)
{
    const Buffer *buffer = access->buffer;
    if (!access->displacement)
        return false;
    for (int d = 0; d <= history->axis; d++)
        if (size_is(access->index[d], 0) && !size_is(buffer->shape.extents[d], 1))
            return true;
    return !layout_equal(&buffer->layout, &(Layout){0}, &buffer->shape);
}

static void note_access(History *history, const Stage *stage, const Access *access)
{
    if (!history || !history->depth)
        return;
    const Symbol *loop = history->loop;
    const Size *index = access->index[history->axis];
    bool within = stage->loop == loop;
    if (within && index == size_substitute(history->index, loop, size_plus(loop->value, -1)))
        history->depth = 2;
    else if (gathers_across_steps(history, access) ||
             index != (within ? history->index
                              : size_substitute(history->index, loop, size_plus(loop->extent, -1))))
        history->depth = 0;
}

static Scalar wrap_step(Scalar scalar, void *histories)
{
    const History *history = table_get_pointer(histories, scalar.access.buffer);
    if (history && history->depth) {
        const Size **index = &scalar.access.index[history->axis];
        *index = size_modulo(*index, size_constant((*index)->pool, history->depth));
    }
    return scalar;
}

void forget_old_steps(Planner *planner)
{
    Arena *arena = planner->scratch;
    StageList stages = plan_stages(arena, planner->plan);
    Table histories = {.arena = arena};
    BufferList buffers = {0};
    FOR_EACH (stage, stages)
        FOR_EACH (store, stage->stores)
            if (stage->loop && !table_get_pointer(&histories, store.access.buffer)) {
                table_put_pointer(&histories, store.access.buffer,
                                  history_of_store(arena, stage, &store.access));
                LIST_PUSH(arena, buffers, store.access.buffer);
            }
    if (!buffers.count)
        return;
    FOR_EACH (stage, stages) {
        ScalarList loads = stage_loads(arena, stage);
        FOR_EACH (load, loads)
            note_access(table_get_pointer(&histories, load->access.buffer), stage, &load->access);
        FOR_EACH (store, stage->stores) {
            History *history = table_get_pointer(&histories, store.access.buffer);
            if (history && (stage->loop != history->loop ||
                            store.access.index[history->axis] != history->index))
                history->depth = 0;
        }
    }
    FOR_EACH (stage, stages)
        stage_edit(&planner->scalars, stage, wrap_step, &histories);
    FOR_EACH (buffer, buffers) {
        const History *history = table_get_pointer(&histories, buffer);
        if (history->depth)
            buffer->shape.extents[history->axis] =
                size_constant(planner->module->sizes, history->depth);
    }
}
