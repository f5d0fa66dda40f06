// Schedules each kernel for each generation and each range of sizes, and shares equal functions.
#include "codegen/cuda/routes.h"

#include "codegen/cuda/architectures.h"
#include "codegen/cuda/emit.h"
#include "codegen/cuda/families/slices.h"
#include "ir/tensor/sizes.h"

typedef struct {
    Arena *arena;
    Routing *routing;
    const Program *program;
    int generation;   // that is being scheduled for
    KernelList steps; // if the kernel in hand is the first of a recurrence's step: all of that
    DeviceFunctionList functions;
    Table known; // anonymous source → DeviceFunction *
} Router;

static DeviceCall add_function(Router *router, Launch launch, const char *name)
{
    Arena *arena = router->arena;
    const char *anonymous = launch_source(router->program->module->sizes, &launch, NULL, NULL);
    int generation = router->generation;
    DeviceFunction *function = (DeviceFunction *)table_get_string(&router->known, anonymous);
    if (!function) {
        if (generation == NNC_SM_90A)
            name = arena_format(arena, "%s_on_hopper", name);
        else if (generation != router->routing->generations.items[0])
            name = arena_format(arena, "%s_before_sm_%d", name,
                                next_generation(router->routing->generations, generation));
        function = NEW(arena, DeviceFunction);
        *function = (DeviceFunction){launch, name, .oldest = generation, .newest = generation};
        LIST_PUSH(arena, router->functions, function);
        table_put_string(&router->known, anonymous, function);
    }
    function->oldest = generation < function->oldest ? generation : function->oldest;
    function->newest = generation > function->newest ? generation : function->newest;
    return (DeviceCall){launch, function};
}

static void add_delegation(Router *router, Delegation delegation, const char *name,
                           BranchList *branches)
{
    Arena *arena = router->arena;
    Branch branch = {.condition = delegation.condition, .products = delegation.products};
    FOR_EACH (launch, delegation.launches)
        LIST_PUSH(arena, branch.calls,
                  add_function(router, launch,
                               launch_index ? arena_format(arena, "%s_%zu", name, launch_index + 1)
                                            : name));
    if (branch.products.count)
        LIST_PUSH(arena, *branches, branch);
}

// A member of an ensemble must add as it does alone.
static void add_sliced_loop(Router *router, const Scheduler *scheduler, const char *name,
                            BranchList *branches)
{
    if (!router->steps.count || router->program->module->ensemble.members)
        return;
    SlicedLoop loop = slice_loop(scheduler, router->steps);
    if (!loop.slices)
        return;
    Branch branch = {loop.condition, .slices = loop.slices, .groups = loop.groups};
    LIST_PUSH(router->arena, branch.calls, add_function(router, loop.launch, name));
    LIST_PUSH(router->arena, *branches, branch);
}

// The general variant again, for sizes at which 32 bits would overflow.
static void add_wide_branch(Router *router, const Kernel *kernel, LaunchList launches,
                            const char *function, BranchList *branches)
{
    Arena *arena = router->arena;
    Branch branch = {.condition = kernel->excess};
    FOR_EACH (launch, launches) {
        Launch wide = launch;
        wide.wide = true;
        const char *number = launch_index ? arena_format(arena, "%zu", launch_index) : "";
        const char *name =
            arena_format(arena, "%s_wide%s_%s", function, number, kernel->identifier);
        LIST_PUSH(arena, branch.calls, add_function(router, wide, name));
    }
    LIST_PUSH(arena, *branches, branch);
}

// Whether the call that is being tuned takes the branch that comes after these.
static bool is_being_tuned(const Tuning *tuning, BranchList earlier, const Size *condition)
{
    if (!tuning->module)
        return false;
    FOR_EACH (branch, earlier)
        if (!branch.condition || size_at(tuning->module, branch.condition, tuning->sizes) >= 0)
            return false;
    return !condition || size_at(tuning->module, condition, tuning->sizes) >= 0;
}

// Only the newest route is tuned.
static BranchList kernel_branches(Router *router, const Scheduler *scheduler, const Kernel *kernel,
                                  VariantList variants, const char *function, bool is_newest)
{
    Arena *arena = router->arena;
    BranchList *branches = NEW(arena, BranchList);
    router->generation = scheduler->generation;
    add_sliced_loop(router, scheduler,
                    arena_format(arena, "%s_sliced_%s", function, kernel->identifier), branches);
    if (kernel->excess)
        add_wide_branch(router, kernel, LIST_LAST(variants).launches, function, branches);
    // A member of an ensemble must get the same bits however many others share its GPU.
    if (router->routing->blas && !router->program->module->ensemble.members)
        add_delegation(router, delegate_products(scheduler, kernel, variants),
                       arena_format(arena, "%s_after_blas_%s", function, kernel->identifier),
                       branches);
    int count = 0;
    FOR_EACH (variant, variants) {
        Branch branch = {.condition = variant.condition};
        Tuning *tuning = router->routing->tuning;
        if (tuning_concerns(tuning, scheduler->function))
            variant.launches =
                tuned_launches(scheduler, kernel, &variant, tuning,
                               is_newest && is_being_tuned(tuning, *branches, variant.condition));
        FOR_EACH (launch, variant.launches) {
            const char *number = count++ ? arena_format(arena, "%d", count) : "";
            const char *name = arena_format(arena, "%s%s_%s", function, number, kernel->identifier);
            LIST_PUSH(arena, branch.calls, add_function(router, launch, name));
        }
        LIST_PUSH(arena, *branches, branch);
    }
    return *branches;
}

static bool same_branches(BranchList left, BranchList right)
{
    if (left.count != right.count)
        return false;
    FOR_EACH (branch, left) {
        const Branch *other = &right.items[branch_index];
        if (branch.condition != other->condition || branch.calls.count != other->calls.count ||
            branch.products.count != other->products.count)
            return false;
        FOR_EACH (call, branch.calls)
            if (call.function != other->calls.items[call_index].function)
                return false;
    }
    return true;
}

static Scheduler scheduler_for(const Router *router, Scheduler scheduler, int generation)
{
    Gpu gpu = generation_gpu(router->routing->archs, generation);
    scheduler.gpu = arena_copy(router->arena, &gpu, sizeof gpu);
    scheduler.generation = generation;
    return scheduler;
}

static void add_route(Arena *arena, RouteList *routes, Route route)
{
    if (routes->count && same_branches(LIST_LAST(*routes).branches, route.branches))
        LIST_LAST(*routes).generation = route.generation;
    else
        LIST_PUSH(arena, *routes, route);
}

// Hopper's own route takes as long to compile as the others, so only a kernel that gains has one.
// It is scheduled last, so that it shares what it can of the portable functions.
static void add_kernel(Router *router, Scheduler any, const Kernel *kernel, const char *function)
{
    Routing *routing = router->routing;
    RouteList portable = {0}, *routes = NEW(router->arena, RouteList);
    bool for_hopper = false;
    FOR_EACH (generation, routing->generations) {
        Scheduler scheduler = scheduler_for(router, any, generation);
        VariantList variants = schedule_kernel(&scheduler, kernel);
        bool is_newest = generation_index == 0;
        for_hopper |= is_newest && archs_contain(routing->archs, 90) && gains_on_hopper(variants);
        LIST_PUSH(router->arena, portable,
                  (Route){generation, kernel_branches(router, &scheduler, kernel, variants,
                                                      function, is_newest && !for_hopper)});
    }
    if (for_hopper) {
        Scheduler scheduler = scheduler_for(router, any, NNC_SM_90A);
        VariantList variants = schedule_kernel(&scheduler, kernel);
        add_route(router->arena, routes,
                  (Route){NNC_SM_90A,
                          kernel_branches(router, &scheduler, kernel, variants, function, true)});
    }
    FOR_EACH (route, portable)
        add_route(router->arena, routes, route);
    FOR_EACH (branch, routes->items[0].branches)
        FOR_EACH (call, branch.calls)
            call.function->in_newest_route = true;
    table_put_pointer(&routing->routes, kernel, routes);
    if (router->steps.count)
        table_put_pointer(&routing->routes, kernel->loop, routes);
}

// None unless that kernel is the first in a loop of the host.
static KernelList step_from(KernelList kernels, size_t first)
{
    const Symbol *loop = kernels.items[first]->loop;
    KernelList step = {.items = kernels.items + first};
    if (!loop || (first > 0 && kernels.items[first - 1]->loop == loop))
        return step;
    while (first + step.count < kernels.count && step.items[step.count]->loop == loop)
        step.capacity = ++step.count;
    return step;
}

static void add_plan(Router *router, const Plan *plan)
{
    const Routing *routing = router->routing;
    bool training = function_trains(plan->function);
    // Unscaled gradients would vanish in f16. tf32 has the same digits, and the range of f32.
    bool unscaled = training && !module_find_variable(router->program->module, STATE_LOSS_SCALE);
    OperandFormat format =
        unscaled && routing->format == FORMAT_F16 ? FORMAT_TF32 : routing->format;
    FunctionKind function = function_scheduled_as(router->program->module, plan->function);
    Scheduler scheduler = {router->program->module->sizes,
                           .optimize = routing->optimize,
                           .format = format,
                           .scenarios = typical_scenarios(function),
                           .varies = function != FUNCTION_STREAM,
                           .function = function};
    FOR_EACH (kernel, plan->kernels) {
        router->steps = step_from(plan->kernels, kernel_index);
        if (!table_get_pointer(&routing->routes, kernel)) // a step shares the gradient's
            add_kernel(router, scheduler, kernel, plan->name);
    }
}

DeviceFunctionList route_program(Arena *arena, Routing *routing, const Program *program)
{
    Router router = {arena, routing, program, .known = {.arena = arena}};
    FOR_EACH (plan, program->plans)
        add_plan(&router, plan);
    return router.functions;
}
