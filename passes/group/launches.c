// Groups parts into kernels: each part goes into the first launch after all that it waits for, so
// independent ones, such as sibling branches or the updates of all parameters, share a launch.
#include "passes/planner.h"

typedef struct {
    Planner *planner;
    Arena *arena;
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

static void add_argument(Arena *arena, Kernel *kernel, Argument argument)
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

static bool is_argument(const Kernel *kernel, const Buffer *buffer)
{
    FOR_EACH (argument, kernel->arguments)
        if (argument.buffer == buffer)
            return true;
    return false;
}

void add_part_to_kernel(Arena *arena, Kernel *kernel, Part *part)
{
    LIST_PUSH(arena, kernel->parts, part);
    FOR_EACH (stage, part->stages) {
        ScalarList loads = stage_loads(arena, stage);
        FOR_EACH (load, loads)
            add_argument(arena, kernel, (Argument){load->access.buffer, false});
        FOR_EACH (store, stage->stores)
            add_argument(arena, kernel, (Argument){store.access.buffer, true});
    }
}

static Kernel *kernel_for(Arena *arena, Part *part)
{
    Kernel *kernel = NEW(arena, Kernel);
    kernel->loop = part->tiles.count ? NULL : part->stages.items[0]->loop;
    add_part_to_kernel(arena, kernel, part);
    return kernel;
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
static size_t place(Launcher *launcher, Kernel *own, bool grouping, size_t first)
{
    Plan *plan = launcher->planner->plan;
    Part *part = own->parts.items[0];
    size_t position =
        grouping && !own->loop ? earliest_kernel(launcher, part) : plan->kernels.count;
    for (position = position < first ? first : position; position < plan->kernels.count;
         position++) {
        Kernel *kernel = plan->kernels.items[position];
        if (kernel->loop || kernel->arguments.count + own->arguments.count > MOST_ARGUMENTS)
            continue;
        LIST_PUSH(launcher->arena, kernel->parts, part);
        FOR_EACH (argument, own->arguments)
            add_argument(launcher->arena, kernel, argument);
        return position + 1;
    }
    LIST_PUSH(launcher->arena, plan->kernels, own);
    return plan->kernels.count;
}

static const char *end_reason(const Planner *planner, const Kernel *kernel, bool grouping)
{
    if (kernel == LIST_LAST(planner->plan->kernels))
        return "nothing follows it";
    FOR_EACH_REVERSED (part, kernel->parts)
        if (table_get_pointer(&planner->reasons, part))
            return table_get_pointer(&planner->reasons, part);
    if (!grouping)
        return "grouping is turned off";
    return kernel->loop ? "the recurrence needs all of it at each step"
                        : "the next launch needs all of its results";
}

// Whether it only reports bad data that the caller gave.
static bool only_checks(const Planner *planner, const Kernel *own)
{
    FOR_EACH (argument, own->arguments) {
        const Variable *variable = argument.buffer->variable;
        if (!variable ||
            !(variable->fault || (role_is_callers(variable->role) && !argument.written)))
            return false;
    }
    FOR_EACH (part, planner->parts)
        FOR_EACH (stage, part->stages) {
            ScalarList loads = stage_loads(planner->module->arena, stage);
            FOR_EACH (load, loads)
                if (part != own->parts.items[0] && load->access.buffer->variable &&
                    load->access.buffer->variable->fault && is_argument(own, load->access.buffer))
                    return false;
        }
    return true;
}

void form_kernels(Planner *planner, bool grouping)
{
    Arena *arena = planner->module->arena;
    Launcher launcher = {planner, arena, {.arena = arena}, {.arena = arena}};
    LIST(Kernel *) checks = {0};
    // A gradient's checks stay early, since the update waits for them.
    bool defers_checks = grouping && planner->plan->function != FUNCTION_GRADIENT;
    FOR_EACH (part, planner->parts) {
        Kernel *own = kernel_for(arena, part);
        if (defers_checks && only_checks(planner, own)) {
            LIST_PUSH(arena, checks, own);
            continue;
        }
        size_t done = place(&launcher, own, grouping, 0);
        FOR_EACH (argument, own->arguments) {
            if (argument.written)
                raise_barrier(&launcher.readable_after, argument.buffer, done);
            if (argument.buffer->variable && !role_is_callers(argument.buffer->variable->role))
                raise_barrier(&launcher.replaceable_after, argument.buffer, done);
        }
    }
    // They go last, so that the first kernels of `evaluate` are those of `run`, and compile once.
    size_t count = planner->plan->kernels.count;
    FOR_EACH (own, checks)
        place(&launcher, own, grouping, count ? count - 1 : 0);
    FOR_EACH (kernel, planner->plan->kernels)
        kernel->end_reason = end_reason(planner, kernel, grouping);
}
