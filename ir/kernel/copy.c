// Copies a plan into other memory, which leaves behind all that the passes made on their way.
#include "ir/kernel/plan.h"

typedef struct {
    ScalarPool *pool;
    const Module *module;
    Table buffers;
} PlanCopier;

static const char *copy_text(const PlanCopier *copier, const char *text)
{
    return text ? arena_string(copier->pool->arena, text) : NULL;
}

static Buffer *copy_buffer(PlanCopier *copier, const Buffer *buffer)
{
    Buffer *copy = table_get_pointer(&copier->buffers, buffer);
    if (copy)
        return copy;
    copy = arena_copy(copier->pool->arena, buffer, sizeof *buffer);
    copy->label = copy_text(copier, buffer->label);
    copy->identifier = copy_text(copier, buffer->identifier);
    if (buffer->variable)
        copy->variable = module_find_variable(copier->module, buffer->variable->name);
    table_put_pointer(&copier->buffers, buffer, copy);
    return copy;
}

static Scalar use_copied_buffer(Scalar scalar, void *copier)
{
    if (scalar.access.buffer)
        scalar.access.buffer = copy_buffer(copier, scalar.access.buffer);
    return scalar;
}

static Part *copy_part(PlanCopier *copier, const Part *part)
{
    Arena *arena = copier->pool->arena;
    Part *copy = arena_copy(arena, part, sizeof *part);
    copy->tiles = (SymbolList){0};
    copy->locals = (BufferList){0};
    copy->stages = (StageList){0};
    FOR_EACH (tile, part->tiles)
        LIST_PUSH(arena, copy->tiles, tile);
    FOR_EACH (local, part->locals)
        LIST_PUSH(arena, copy->locals, copy_buffer(copier, local));
    FOR_EACH (stage, part->stages) {
        LIST_PUSH(arena, copy->stages, stage_copy(arena, stage));
        stage_edit(copier->pool, LIST_LAST(copy->stages), use_copied_buffer, copier);
    }
    return copy;
}

Plan *plan_copy(ScalarPool *pool, const Module *module, const Plan *plan)
{
    PlanCopier copier = {pool, module, {.arena = arena_create()}};
    Plan *copy = NEW(pool->arena, Plan);
    *copy = (Plan){plan->name,
                   plan->function,
                   plan->target,
                   plan->last_pass,
                   .step_kernels = plan->step_kernels,
                   .workspace_bytes = plan->workspace_bytes,
                   .largest_buffer = plan->largest_buffer};
    FOR_EACH (kernel, plan->kernels) {
        Kernel *own = NEW(pool->arena, Kernel);
        *own = (Kernel){.identifier = copy_text(&copier, kernel->identifier),
                        .end_reason = copy_text(&copier, kernel->end_reason),
                        .excess = kernel->excess};
        FOR_EACH (part, kernel->parts)
            LIST_PUSH(pool->arena, own->parts, copy_part(&copier, part));
        LIST_PUSH(pool->arena, copy->kernels, own);
    }
    arena_destroy(copier.buffers.arena);
    plan_derive(pool->arena, module, copy);
    return copy;
}
