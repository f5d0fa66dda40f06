// Lets the part that takes a member through a training step take it through many, on the same
// batch. Where local memory is nearer than the cache, what the steps change stays there in between.
//
// Assumes that the locals are chosen, so that the values of a block of samples have had first pick.
#include "passes/group/members.h"
#include "passes/train/flaws.h"

#include <string.h>

static AccessList part_accesses(Arena *arena, const Part *part, bool with_reads)
{
    AccessList accesses = {0};
    FOR_EACH (stage, part->stages) {
        AccessList reads = with_reads ? stage_reads(arena, stage) : (AccessList){0};
        FOR_EACH (read, reads)
            LIST_PUSH(arena, accesses, read);
        for (size_t i = 0; i < stage->stores.count; i++)
            LIST_PUSH(arena, accesses, &stage->stores.items[i].access);
    }
    return accesses;
}

// The other parts work on shared data, and run once however many steps there are.
static bool others_keep_no_state(const Planner *planner, PartList parts, const Part *part)
{
    FOR_EACH (other, parts) {
        AccessList writes = part_accesses(planner->scratch, other, false);
        FOR_EACH (write, writes)
            if (other != part && write->buffer->variable)
                return false;
    }
    return true;
}

static bool can_stay(AccessList accesses, const Buffer *buffer)
{
    const Variable *variable = buffer->variable;
    if (!variable || role_is_callers(variable->role))
        return false;
    // Of the results, only this one is each member's own and lasts from step to step.
    if (variable->role == ROLE_RESULT && strcmp(variable->name, RESULT_CULPRIT) != 0)
        return false;
    FOR_EACH (access, accesses)
        if (access->buffer == buffer && access->displacement)
            return false;
    return true;
}

// One member's share of the variable, or NULL if there is no room.
static Buffer *add_resident(Planner *planner, Part *part, const Buffer *buffer)
{
    Buffer *local = buffer_create(planner->arena, buffer->variable->name, buffer->element,
                                  buffer->shape, buffer->layout);
    local->shape.extents[0] = size_constant(planner->module->sizes, 1);
    local->origin[0] = part->tiles.items[0]->value;
    return place_local(planner, part, local) ? local : NULL;
}

// Buffers of one shape share a stage, and so a barrier.
static void add_copy(ScalarPool *pool, StageList *copies, const Symbol *member, Buffer *from,
                     Buffer *to)
{
    const Shape *shape = &to->shape;
    Stage *stage = NULL;
    Access access = {.index = {member->value}};
    FOR_EACH (copy, *copies) {
        const Shape *known = &copy->stores.items[0].access.buffer->shape;
        if (known->rank == shape->rank &&
            memcmp(known->extents, shape->extents, (size_t)shape->rank * sizeof(Size *)) == 0) {
            stage = copy;
            access = copy->stores.items[0].access;
        }
    }
    if (!stage) {
        stage = NEW(pool->arena, Stage);
        LIST_PUSH(pool->arena, *copies, stage);
        for (int d = 1; d < shape->rank; d++)
            access.index[d] = axes_add(pool->sizes, &stage->axes, shape->extents[d]);
    }
    access.buffer = from;
    const Scalar *value = scalar_make(pool, (Scalar){SCALAR_LOAD, from->element, .access = access});
    access.buffer = to;
    LIST_PUSH(pool->arena, stage->stores, (Store){access, value});
}

static void keep_state_local(Planner *planner, Part *part)
{
    ScalarPool *pool = &planner->scalars;
    AccessList writes = part_accesses(pool->arena, part, false);
    AccessList accesses = part_accesses(pool->arena, part, true);
    Table residents = {.arena = pool->arena};
    StageList stages = {0}, after = {0};
    FOR_EACH (write, writes) {
        Buffer *buffer = write->buffer;
        if (table_get_pointer(&residents, buffer) || !can_stay(accesses, buffer))
            continue;
        Buffer *local = add_resident(planner, part, buffer);
        if (!local)
            continue;
        table_put_pointer(&residents, buffer, local);
        add_copy(pool, &stages, part->tiles.items[0], buffer, local);
        add_copy(pool, &after, part->tiles.items[0], local, buffer);
    }
    FOR_EACH (stage, part->stages) {
        stage_replace_buffers(pool, stage, &residents);
        LIST_PUSH(pool->arena, stages, stage);
    }
    FOR_EACH (stage, after)
        LIST_PUSH(pool->arena, stages, stage);
    part->stages = stages;
}

void repeat_steps(Planner *planner)
{
    PartList parts = plan_parts(planner->scratch, planner->plan);
    Part *part = parts.count ? LIST_LAST(parts) : NULL;
    if (planner->plan->function != FUNCTION_STEP || !part || !part->of_members ||
        !others_keep_no_state(planner, parts, part))
        return;
    part->steps = symbol_create(planner->module->sizes, "step_count", NULL);
    FOR_EACH (stage, part->stages)
        stage->repeated = true;
    if (planner->target->locals_are_nearer)
        keep_state_local(planner, part);
}
