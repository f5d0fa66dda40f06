// Plans memory: the instance's arenas, and one workspace for a call's temporaries.
//
// Sizes are only known at the call, so the workspace is a row of slots, each as large as the
// largest of the buffers that take turns in it. Guarantees that buffers in use together never
// overlap.
#include "passes/planner.h"

#include <stdlib.h>

typedef struct {
    const Size *bytes;
    int64_t typical_bytes;
    size_t busy_until; // the last kernel that uses its tenant
    BufferList tenants;
} Slot;

typedef LIST(Slot) SlotList;

// The last of the kernels that run together with this one, in a loop from the host.
static size_t end_of_loop(const Plan *plan, size_t position)
{
    const Symbol *loop = plan->kernels.items[position]->loop;
    while (loop && position + 1 < plan->kernels.count &&
           plan->kernels.items[position + 1]->loop == loop)
        position++;
    return position;
}

static Table find_last_uses(Arena *arena, const Plan *plan)
{
    Table last_uses = {.arena = arena};
    FOR_EACH (kernel, plan->kernels) {
        size_t *last = NEW(arena, size_t);
        *last = end_of_loop(plan, kernel_index);
        FOR_EACH (argument, kernel->arguments)
            table_put_pointer(&last_uses, argument.buffer, last);
    }
    return last_uses;
}

// The free slot nearest in size, or a new one.
static Slot *choose_slot(Arena *arena, SlotList *slots, const Size *bytes, size_t now)
{
    Slot *best = NULL;
    int64_t wanted = size_typical(bytes), best_gap = INT64_MAX;
    for (Slot *slot = slots->items; slot && slot < slots->items + slots->count; slot++) {
        int64_t gap = llabs(slot->typical_bytes - wanted);
        if (slot->busy_until < now && gap < best_gap) {
            best = slot;
            best_gap = gap;
        }
    }
    if (best)
        return best;
    LIST_PUSH(arena, *slots, (Slot){.bytes = bytes});
    return &LIST_LAST(*slots);
}

void plan_workspace(Planner *planner)
{
    Arena *arena = planner->scratch;
    SizePool *sizes = planner->module->sizes;
    Plan *plan = planner->plan;
    Table last_uses = find_last_uses(arena, plan), spans = {.arena = arena};
    SlotList slots = {0};
    plan->largest_buffer = plan->workspace_bytes = size_constant(sizes, 0);
    size_t loop_start = 0;
    FOR_EACH (kernel, plan->kernels) {
        if (!kernel->loop || !kernel_index ||
            plan->kernels.items[kernel_index - 1]->loop != kernel->loop)
            loop_start = kernel_index;
        FOR_EACH (argument, kernel->arguments) {
            Buffer *buffer = argument.buffer;
            const Size *span = layout_span(sizes, &buffer->layout, &buffer->shape);
            if (!table_get_pointer(&spans, span))
                plan->largest_buffer = size_maximum(plan->largest_buffer, span);
            table_put_pointer(&spans, span, span);
            if (buffer->kind != BUFFER_WORKSPACE || buffer->offset)
                continue;
            const Size *bytes = buffer->offset =
                aligned_bytes(sizes, buffer->element, &buffer->shape, &buffer->layout);
            Slot *slot = choose_slot(arena, &slots, bytes, loop_start);
            slot->bytes = size_maximum(slot->bytes, bytes);
            slot->typical_bytes = size_typical(slot->bytes);
            slot->busy_until = *(const size_t *)table_get_pointer(&last_uses, buffer);
            LIST_PUSH(arena, slot->tenants, buffer);
        }
    }
    FOR_EACH (slot, slots) {
        FOR_EACH (tenant, slot.tenants)
            tenant->offset = plan->workspace_bytes;
        plan->workspace_bytes = size_add(plan->workspace_bytes, slot.bytes);
    }
}

void plan_arenas(Program *program)
{
    Module *module = program->module;
    program->stream_bytes = size_constant(module->sizes, 0);
    FOR_EACH (variable, module->variables) {
        if (role_is_callers(variable->role) || variable->role == ROLE_GRADIENT ||
            variable->role == ROLE_KEPT || variable->whole)
            continue;
        const Size *bytes =
            aligned_bytes(module->sizes, variable->element, &variable->shape, &variable->layout);
        if (variable->role == ROLE_STREAM) {
            variable->stream_offset = program->stream_bytes;
            program->stream_bytes = size_add(program->stream_bytes, bytes);
        } else {
            variable->offset = program->arena_bytes[variable->role];
            program->arena_bytes[variable->role] += bytes->constant;
        }
    }
    FOR_EACH (variable, module->variables)
        if (variable->role == ROLE_GRADIENT) {
            variable->offset = variable->subject->offset;
            program->arena_bytes[ROLE_GRADIENT] = program->arena_bytes[ROLE_PARAMETER];
        }
}
