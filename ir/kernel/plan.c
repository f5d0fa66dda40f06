#include "ir/kernel/plan.h"

#define AS_NAME(tag, name) name,
const char *const kernel_pass_names[KERNEL_PASS_COUNT] = {KERNEL_PASSES(AS_NAME)};

PartList plan_parts(Arena *arena, const Plan *plan)
{
    PartList parts = {0};
    FOR_EACH (kernel, plan->kernels)
        FOR_EACH (part, kernel->parts)
            LIST_PUSH(arena, parts, part);
    return parts;
}

StageList plan_stages(Arena *arena, const Plan *plan)
{
    StageList stages = {0};
    FOR_EACH (kernel, plan->kernels)
        FOR_EACH (part, kernel->parts)
            FOR_EACH (stage, part->stages)
                LIST_PUSH(arena, stages, stage);
    return stages;
}

Part *plain_part(Arena *arena, Stage *stage)
{
    Part *part = NEW(arena, Part);
    LIST_PUSH(arena, part->stages, stage);
    return part;
}

Kernel *plan_add_kernel(Arena *arena, Plan *plan, Part *part)
{
    Kernel *kernel = NEW(arena, Kernel);
    LIST_PUSH(arena, kernel->parts, part);
    LIST_PUSH(arena, plan->kernels, kernel);
    return kernel;
}

void kernel_add_argument(Arena *arena, Kernel *kernel, Argument argument)
{
    if (argument.buffer->kind == BUFFER_LOCAL)
        return;
    for (size_t i = 0; i < kernel->arguments.count; i++)
        if (kernel->arguments.items[i].buffer == argument.buffer) {
            kernel->arguments.items[i].written |= argument.written;
            return;
        }
    LIST_PUSH(arena, kernel->arguments, argument);
}

static void add_arguments(Arena *arena, Kernel *kernel, const Part *part)
{
    Arena *scratch = arena_create();
    FOR_EACH (stage, part->stages) {
        ScalarList scalars = stage_scalars(scratch, stage);
        FOR_EACH (scalar, scalars)
            if (scalar->kind == SCALAR_LOAD)
                kernel_add_argument(arena, kernel, (Argument){scalar->access.buffer, false});
        FOR_EACH (store, stage->stores)
            kernel_add_argument(arena, kernel, (Argument){store.access.buffer, true});
    }
    arena_destroy(scratch);
}

void kernel_add_part(Arena *arena, Kernel *kernel, Part *part)
{
    LIST_PUSH(arena, kernel->parts, part);
    add_arguments(arena, kernel, part);
}

Table count_stores(Arena *arena, StageList stages)
{
    Table counts = {.arena = arena};
    FOR_EACH (stage, stages)
        FOR_EACH (store, stage->stores) {
            int64_t *count = table_get_pointer(&counts, store.access.buffer);
            if (!count)
                table_put_pointer(&counts, store.access.buffer, count = NEW(arena, int64_t));
            ++*count;
        }
    return counts;
}

const Size *aligned_bytes(SizePool *sizes, Element element, const Shape *shape,
                          const Layout *layout)
{
    const Size *bytes =
        size_times(layout_span(sizes, layout, shape), stored_bytes(element, layout));
    return size_times(size_over_up(bytes, BUFFER_ALIGNMENT), BUFFER_ALIGNMENT);
}

const char *buffer_suffix(const Buffer *buffer)
{
    return buffer->variable               ? role_name(buffer->variable->role)
           : buffer->kind == BUFFER_LOCAL ? "local"
                                          : "buffer";
}

// ---- Derived fields ----

static void derive_local_bytes(SizePool *sizes, const Kernel *kernel, Part *part)
{
    const Part *first = kernel->parts.items[0];
    part->local_bytes = first->common && part != first ? first->local_bytes : 0;
    FOR_EACH (local, part->locals) {
        int64_t end = local->offset->constant +
                      aligned_bytes(sizes, local->element, &local->shape, &local->layout)->constant;
        part->local_bytes = end > part->local_bytes ? end : part->local_bytes;
    }
}

static void derive_flops(SizePool *sizes, Part *part)
{
    if (part->tiles.count)
        return;
    part->flops = size_constant(sizes, 0);
    FOR_EACH (stage, part->stages)
        part->flops = size_add(part->flops, stage_flops(sizes, stage));
}

static SizeList kernel_sizes(Arena *arena, const Kernel *kernel)
{
    SizeList all = {0};
    FOR_EACH (part, kernel->parts) {
        FOR_EACH (tile, part->tiles)
            LIST_PUSH(arena, all, tile->extent);
        FOR_EACH (stage, part->stages) {
            SizeList sizes = stage_sizes(arena, stage);
            FOR_EACH (size, sizes)
                LIST_PUSH(arena, all, size);
            FOR_EACH (axis, stage->axes)
                LIST_PUSH(arena, all, axis->extent);
            FOR_EACH (axis, stage->reduced)
                LIST_PUSH(arena, all, axis->extent);
            if (stage->loop)
                LIST_PUSH(arena, all, stage->loop->extent);
        }
    }
    return all;
}

static void derive_sizes(Arena *arena, const Module *module, Kernel *kernel)
{
    Arena *scratch = arena_create();
    SizeList sizes = kernel_sizes(scratch, kernel);
    kernel->sizes.count = 0;
    FOR_EACH (symbol, module->symbols)
        FOR_EACH (size, sizes)
            if (size_depends_on(size, symbol)) {
                LIST_PUSH(arena, kernel->sizes, symbol);
                break;
            }
    FOR_EACH (part, kernel->parts)
        if (part->steps)
            LIST_PUSH(arena, kernel->sizes, part->steps);
    if (kernel->loop)
        LIST_PUSH(arena, kernel->sizes, kernel->loop);
    arena_destroy(scratch);
}

static void derive_buffers(Arena *arena, Plan *plan)
{
    Table listed = {.arena = arena_create()};
    plan->buffers.count = 0;
    FOR_EACH (kernel, plan->kernels)
        FOR_EACH (argument, kernel->arguments)
            if (!table_get_pointer(&listed, argument.buffer)) {
                table_put_pointer(&listed, argument.buffer, kernel);
                LIST_PUSH(arena, plan->buffers, argument.buffer);
            }
    arena_destroy(listed.arena);
}

void plan_derive(Arena *arena, const Module *module, Plan *plan)
{
    bool named = plan->last_pass >= PASS_CHOOSE_NAMES; // no earlier pass needs what that adds
    FOR_EACH (kernel, plan->kernels) {
        const Part *first = kernel->parts.items[0];
        kernel->loop = first->tiles.count ? NULL : first->stages.items[0]->loop;
        kernel->arguments.count = 0;
        FOR_EACH (part, kernel->parts) {
            add_arguments(arena, kernel, part);
            derive_local_bytes(module->sizes, kernel, part);
            if (named)
                derive_flops(module->sizes, part);
            if (part->steps)
                plan->steps = part->steps;
        }
        if (named)
            derive_sizes(arena, module, kernel);
    }
    if (named)
        derive_buffers(arena, plan);
}

Plan *take_step_plan(Arena *arena, Plan *plan)
{
    size_t added = plan->step_kernels, replaced = plan->kernels.count - added - 1;
    Plan *step = NEW(arena, Plan);
    *step = (Plan){function_name(FUNCTION_STEP),
                   FUNCTION_STEP,
                   plan->target,
                   plan->last_pass,
                   .workspace_bytes = plan->workspace_bytes,
                   .largest_buffer = plan->largest_buffer};
    FOR_EACH (kernel, plan->kernels)
        if (kernel_index != replaced)
            LIST_PUSH(arena, step->kernels, kernel);
    plan->kernels.count -= added;
    plan->step_kernels = 0;
    derive_buffers(arena, plan);
    derive_buffers(arena, step);
    return step;
}
