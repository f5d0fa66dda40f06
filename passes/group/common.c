// Saves the launches of small work, such as a norm's statistics for one token, by having every
// block of the next kernel do that work for itself, as its common part.
#include "passes/planner.h"

enum {
    // A block repeats at most this many terms for each small part, 64 for each thread.
    MOST_TERMS = 16384,
    // Beyond about as many results, the blocks no longer all run at once, and each wave repeats it.
    MOST_RESULTS = 16384,
    // Every block has a copy, and more would leave room for fewer of them on a multiprocessor.
    MOST_LOCAL_BYTES = 16 << 10,
};

static bool uses(const Kernel *kernel, const Buffer *buffer, bool only_writing)
{
    FOR_EACH (argument, kernel->arguments)
        if (argument.buffer == buffer && (argument.written || !only_writing))
            return true;
    return false;
}

static bool is_plain(const Part *part)
{
    const Stage *stage = part->stages.items[0];
    return !part->tiles.count && part->stages.count == 1 && !stage->loop && stage_can_tile(stage);
}

static int64_t points_of(const Planner *planner, SymbolList axes)
{
    return size_upper_bound(axes_count(planner->module->sizes, axes));
}

static bool takes_common(const Planner *planner, const Kernel *kernel)
{
    int64_t results = 0;
    FOR_EACH (part, kernel->parts) {
        if (part->common)
            continue;
        int64_t own = points_of(planner, part->stages.items[0]->axes);
        if (!is_plain(part) || own > MOST_RESULTS)
            return false;
        results += own;
    }
    return results <= MOST_RESULTS;
}

// Whether the part is small, and nothing but the kernel `next` has to do with its results.
static bool can_be_common(const Planner *planner, const Table *store_counts, const Kernel *own,
                          const Part *part, const Kernel *next, int64_t *bytes)
{
    const Stage *stage = part->stages.items[0];
    int64_t points = points_of(planner, stage->axes), terms = points_of(planner, stage->reduced);
    if (points > MOST_TERMS || terms > MOST_TERMS || points * terms > MOST_TERMS ||
        stage->anchor == ANCHOR_CONTRACT)
        return false;
    ScalarList loads = stage_loads(planner->scratch, stage);
    FOR_EACH (load, loads)
        if (uses(next, load->access.buffer, true))
            return false;
    FOR_EACH (store, stage->stores) {
        const Buffer *buffer = store.access.buffer;
        const int64_t *stores = table_get_pointer(store_counts, buffer);
        const Size *count = shape_count(planner->module->sizes, &buffer->shape);
        if (buffer->kind != BUFFER_WORKSPACE || buffer->layout.panel || *stores > 1 ||
            !size_is_constant(count))
            return false;
        FOR_EACH (kernel, planner->plan->kernels)
            if (kernel != own && kernel != next && uses(kernel, buffer, false))
                return false;
        *bytes += (count->constant * element_bytes(buffer->element) / BUFFER_ALIGNMENT + 1) *
                  BUFFER_ALIGNMENT;
    }
    return true;
}

static bool can_run_beside(const Planner *planner, Part *part, const Kernel *next)
{
    Kernel alone = {0};
    kernel_add_part(planner->scratch, &alone, part);
    FOR_EACH (argument, alone.arguments)
        if (uses(next, argument.buffer, !argument.written))
            return false;
    return true;
}

// The two kernels as one, or NULL.
static Kernel *join(Planner *planner, const Table *store_counts, const Kernel *small,
                    const Kernel *next)
{
    Arena *arena = planner->arena;
    Part *common = next->parts.items[0]->common ? next->parts.items[0] : NULL;
    int64_t bytes = common ? common->local_bytes : 0;
    PartList folded = {0}, others = {0};
    FOR_EACH (part, next->parts)
        if (!part->common)
            LIST_PUSH(arena, others, part);
    FOR_EACH (part, small->parts) {
        if (!is_plain(part))
            return NULL;
        if (can_run_beside(planner, part, next))
            LIST_PUSH(arena, others, part);
        else if (can_be_common(planner, store_counts, small, part, next, &bytes))
            LIST_PUSH(arena, folded, part);
        else
            return NULL;
    }
    if (!folded.count || bytes > MOST_LOCAL_BYTES || bytes > planner->target->local_bytes ||
        small->arguments.count + next->arguments.count > MOST_ARGUMENTS)
        return NULL;

    if (!common) {
        common = NEW(arena, Part);
        common->common = true;
    }
    StageList later = common->stages;
    common->stages = (StageList){0};
    FOR_EACH (part, folded) {
        LIST_PUSH(arena, common->stages, part->stages.items[0]);
        FOR_EACH (store, part->stages.items[0]->stores)
            place_local(planner, common, store.access.buffer);
    }
    FOR_EACH (stage, later)
        LIST_PUSH(arena, common->stages, stage);

    Kernel *joined = NEW(arena, Kernel);
    joined->end_reason = next->end_reason;
    kernel_add_part(arena, joined, common);
    FOR_EACH (part, others)
        kernel_add_part(arena, joined, part);
    return joined;
}

// One token has no rows to share out, so its small stages are repeated rather than tiled.
bool folds_small_kernels(const Planner *planner)
{
    return planner->target->launches_are_costly && planner->plan->function == FUNCTION_STREAM_STEP;
}

void fold_small_kernels(Planner *planner)
{
    Plan *plan = planner->plan;
    if (!folds_small_kernels(planner))
        return;
    Table store_counts = count_stores(planner->scratch, plan_stages(planner->scratch, plan));
    for (size_t next = plan->kernels.count; next-- > 1;) {
        Kernel **kernels = plan->kernels.items;
        Kernel *joined = takes_common(planner, kernels[next])
                             ? join(planner, &store_counts, kernels[next - 1], kernels[next])
                             : NULL;
        if (!joined)
            continue;
        kernels[next - 1] = joined;
        plan->kernels.count--;
        for (size_t i = next; i < plan->kernels.count; i++)
            kernels[i] = kernels[i + 1];
    }
}
