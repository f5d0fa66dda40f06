// Groups parts into kernels: each part goes into the first launch after all that it waits for, so
// independent ones, such as sibling branches or the updates of all parameters, share a launch.
#include "passes/planner.h"

typedef struct {
    Planner *planner;
    Arena *arena;
    PartList parts;
    Table reasons; // by part: why its chain ends
    // By buffer: how many kernels must have run before it may be read, and before it may be
    // replaced.
    Table readable_after, replaceable_after;
} Launcher;

static size_t barrier_of(const Table *barriers, const Buffer *buffer)
{
    const size_t *count = table_get_pointer(barriers, buffer);
    return count ? *count : 0;
}

static void raise_barrier(Table *barriers, const Buffer *buffer, size_t count)
{
    if (count > barrier_of(barriers, buffer))
        table_put_pointer(barriers, buffer, arena_copy(barriers->arena, &count, sizeof count));
}

static bool is_argument(const Kernel *kernel, const Buffer *buffer)
{
    FOR_EACH (argument, kernel->arguments)
        if (argument.buffer == buffer)
            return true;
    return false;
}

static size_t earliest_kernel(const Launcher *launcher, const Part *part)
{
    size_t earliest = 0;
    FOR_EACH (stage, part->stages) {
        ScalarList loads = stage_loads(launcher->arena, stage);
        FOR_EACH (load, loads)
            if (barrier_of(&launcher->readable_after, load->access.buffer) > earliest)
                earliest = barrier_of(&launcher->readable_after, load->access.buffer);
        FOR_EACH (store, stage->stores) {
            // A scatter adds to what is there. A concat's writers need not wait for each other.
            const Table *barriers = stage->anchor == ANCHOR_SCATTER ? &launcher->readable_after
                                                                    : &launcher->replaceable_after;
            if (barrier_of(barriers, store.access.buffer) > earliest)
                earliest = barrier_of(barriers, store.access.buffer);
        }
    }
    return earliest;
}

// Returns how many kernels have run once the part has.
static size_t place(Launcher *launcher, Kernel *own, size_t first)
{
    Plan *plan = launcher->planner->plan;
    Part *part = own->parts.items[0];
    size_t position = own->loop ? plan->kernels.count : earliest_kernel(launcher, part);
    for (position = position < first ? first : position; position < plan->kernels.count;
         position++) {
        Kernel *kernel = plan->kernels.items[position];
        if (kernel->loop || kernel->arguments.count + own->arguments.count > MOST_ARGUMENTS)
            continue;
        LIST_PUSH(launcher->planner->arena, kernel->parts, part);
        FOR_EACH (argument, own->arguments)
            kernel_add_argument(launcher->planner->arena, kernel, argument);
        return position + 1;
    }
    LIST_PUSH(launcher->planner->arena, plan->kernels, own);
    return plan->kernels.count;
}

static const char last_reason[] = "nothing follows it";

static const char *end_reason(const Launcher *launcher, const Kernel *kernel)
{
    if (kernel == LIST_LAST(launcher->planner->plan->kernels))
        return last_reason;
    FOR_EACH_REVERSED (part, kernel->parts)
        if (table_get_pointer(&launcher->reasons, part))
            return table_get_pointer(&launcher->reasons, part);
    return kernel->loop ? "the recurrence needs all of it at each step"
                        : "the next launch needs all of its results";
}

// Whether it only reports bad data that the caller gave.
static bool only_checks(const Launcher *launcher, const Kernel *own)
{
    FOR_EACH (argument, own->arguments) {
        const Variable *variable = argument.buffer->variable;
        if (!variable ||
            !(variable->fault || (role_is_callers(variable->role) && !argument.written)))
            return false;
    }
    FOR_EACH (part, launcher->parts)
        FOR_EACH (stage, part->stages) {
            ScalarList loads = stage_loads(launcher->arena, stage);
            FOR_EACH (load, loads)
                if (part != own->parts.items[0] && load->access.buffer->variable &&
                    load->access.buffer->variable->fault && is_argument(own, load->access.buffer))
                    return false;
        }
    return true;
}

void share_launches(Planner *planner)
{
    Arena *arena = planner->scratch;
    Plan *plan = planner->plan;
    Launcher launcher = {
        planner,          arena,           plan_parts(arena, plan), {.arena = arena},
        {.arena = arena}, {.arena = arena}};
    KernelList separate = plan->kernels, checks = {0};
    plan->kernels = (KernelList){0};
    FOR_EACH (own, separate) {
        table_put_pointer(&launcher.reasons, own->parts.items[0], own->end_reason);
        // A gradient's checks stay early, since the update waits for them.
        if (plan->function != FUNCTION_GRADIENT && only_checks(&launcher, own)) {
            LIST_PUSH(arena, checks, own);
            continue;
        }
        size_t done = place(&launcher, own, 0);
        FOR_EACH (argument, own->arguments) {
            if (argument.written)
                raise_barrier(&launcher.readable_after, argument.buffer, done);
            if (argument.buffer->variable && !role_is_callers(argument.buffer->variable->role))
                raise_barrier(&launcher.replaceable_after, argument.buffer, done);
        }
    }
    // They go last, so that the first kernels of `evaluate` are those of `run`, and compile once.
    size_t count = plan->kernels.count;
    FOR_EACH (own, checks)
        place(&launcher, own, count ? count - 1 : 0);
    FOR_EACH (kernel, plan->kernels)
        kernel->end_reason = end_reason(&launcher, kernel);
}

void share_no_launches(Planner *planner)
{
    FOR_EACH (kernel, planner->plan->kernels)
        kernel->end_reason =
            kernel == LIST_LAST(planner->plan->kernels) ? last_reason : "grouping is turned off";
}
