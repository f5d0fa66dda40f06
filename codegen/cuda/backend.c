// The CUDA back end: one file of device code for the whole model, and host code that launches it.
#include "codegen/common/backend.h"

#include "codegen/cuda/architectures.h"
#include "codegen/cuda/assemble.h"
#include "codegen/cuda/cost/tiling.h"
#include "codegen/cuda/emit.h"
#include "codegen/cuda/families/attention.h"
#include "codegen/cuda/routes.h"
#include "ir/tensor/sizes.h"

#include <string.h>

typedef struct {
    Backend backend;
    Arena *arena;
    bool optimize, blas;
    OperandFormat format;
    ArchList archs;
    ArchList generations; // of those, from the newest
    Gpu gpu;              // for what all generations share
    Tiler *tiler;
    Tuning *tuning;
    Cache *cache;
    Table routes;    // kernel → RouteList *
    StringList logs; // from the assembler
} CudaBackend;

// ---- Target ----

// One panel, so that each line of a wide matrix starts where vectors can be loaded.
static int64_t panel_width(const Target *target, Element element, int64_t columns)
{
    enum { WIDE = 256 };
    (void)target, (void)element;
    return columns > WIDE && columns % PADDED_LANES ? (columns / PADDED_LANES + 1) * PADDED_LANES
                                                    : 0;
}

static bool takes_attention(const Target *target, Element element, int64_t depth,
                            int64_t value_depth)
{
    const CudaBackend *cuda = (const CudaBackend *)target;
    return cuda->optimize && attention_fits(&cuda->gpu, element, depth, value_depth);
}

static Tiling tile_chain(const Target *target, const Chain *chain)
{
    return choose_tiling(((const CudaBackend *)target)->tiler, chain);
}

// ---- Device code ----

// 0 after the newest.
static int next_generation(const CudaBackend *cuda, int generation)
{
    int next = 0;
    FOR_EACH (newer, cuda->generations)
        if (newer > generation)
            next = newer;
    return next;
}

typedef struct {
    CudaBackend *cuda;
    const Program *program;
    Code *code;
    int generation; // that is being scheduled for
    LIST(DeviceFunction *) functions;
    Table known; // anonymous source → DeviceFunction *
} Device;

static DeviceCall add_function(Device *device, Launch launch, const char *name)
{
    Arena *arena = device->cuda->arena;
    const char *anonymous = launch_source(device->program->module->sizes, &launch, NULL, NULL);
    int generation = device->generation;
    DeviceFunction *function = (DeviceFunction *)table_get_string(&device->known, anonymous);
    if (!function) {
        if (generation == NNC_SM_90A)
            name = arena_format(arena, "%s_on_hopper", name);
        else if (generation != device->cuda->generations.items[0])
            name = arena_format(arena, "%s_before_sm_%d", name,
                                next_generation(device->cuda, generation));
        function = NEW(arena, DeviceFunction);
        *function = (DeviceFunction){launch, name, .oldest = generation, .newest = generation};
        LIST_PUSH(arena, device->functions, function);
        table_put_string(&device->known, anonymous, function);
    }
    function->oldest = generation < function->oldest ? generation : function->oldest;
    function->newest = generation > function->newest ? generation : function->newest;
    return (DeviceCall){launch, function};
}

static void add_delegation(Device *device, Delegation delegation, const char *name,
                           BranchList *branches)
{
    Arena *arena = device->cuda->arena;
    Branch branch = {.condition = delegation.condition, .products = delegation.products};
    FOR_EACH (launch, delegation.launches)
        LIST_PUSH(arena, branch.calls,
                  add_function(device, launch,
                               launch_index ? arena_format(arena, "%s_%zu", name, launch_index + 1)
                                            : name));
    if (branch.products.count)
        LIST_PUSH(arena, *branches, branch);
}

// The general variant again, for sizes at which 32 bits would overflow.
static void add_wide_branch(Device *device, const Kernel *kernel, LaunchList launches,
                            const char *function, BranchList *branches)
{
    Arena *arena = device->cuda->arena;
    Branch branch = {.condition = kernel->excess};
    FOR_EACH (launch, launches) {
        Launch wide = launch;
        wide.wide = true;
        const char *number = launch_index ? arena_format(arena, "%zu", launch_index) : "";
        const char *name =
            arena_format(arena, "%s_wide%s_%s", function, number, kernel->identifier);
        LIST_PUSH(arena, branch.calls, add_function(device, wide, name));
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
static BranchList kernel_branches(Device *device, const Scheduler *scheduler, const Kernel *kernel,
                                  VariantList variants, const char *function, bool is_newest)
{
    Arena *arena = device->cuda->arena;
    BranchList *branches = NEW(arena, BranchList);
    device->generation = scheduler->generation;
    if (kernel->excess)
        add_wide_branch(device, kernel, LIST_LAST(variants).launches, function, branches);
    // A member of an ensemble must get the same bits however many others share its GPU.
    if (device->cuda->blas && !device->program->module->ensemble.members)
        add_delegation(device, delegate_products(scheduler, kernel, variants),
                       arena_format(arena, "%s_after_blas_%s", function, kernel->identifier),
                       branches);
    int count = 0;
    FOR_EACH (variant, variants) {
        Branch branch = {.condition = variant.condition};
        Tuning *tuning = device->cuda->tuning;
        if (tuning_concerns(tuning, scheduler->function))
            variant.launches =
                tuned_launches(scheduler, kernel, &variant, tuning,
                               is_newest && is_being_tuned(tuning, *branches, variant.condition));
        FOR_EACH (launch, variant.launches) {
            const char *number = count++ ? arena_format(arena, "%d", count) : "";
            const char *name = arena_format(arena, "%s%s_%s", function, number, kernel->identifier);
            LIST_PUSH(arena, branch.calls, add_function(device, launch, name));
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

static Scheduler scheduler_for(const CudaBackend *cuda, Scheduler scheduler, int generation)
{
    Gpu gpu = generation_gpu(cuda->archs, generation);
    scheduler.gpu = arena_copy(cuda->arena, &gpu, sizeof gpu);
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
static void add_kernel(Device *device, Scheduler any, const Kernel *kernel, const char *function)
{
    CudaBackend *cuda = device->cuda;
    RouteList portable = {0}, *routes = NEW(cuda->arena, RouteList);
    bool for_hopper = false;
    FOR_EACH (generation, cuda->generations) {
        Scheduler scheduler = scheduler_for(cuda, any, generation);
        VariantList variants = schedule_kernel(&scheduler, kernel);
        bool is_newest = generation_index == 0;
        for_hopper |= is_newest && archs_contain(cuda->archs, 90) && gains_on_hopper(variants);
        LIST_PUSH(cuda->arena, portable,
                  (Route){generation, kernel_branches(device, &scheduler, kernel, variants,
                                                      function, is_newest && !for_hopper)});
    }
    if (for_hopper) {
        Scheduler scheduler = scheduler_for(cuda, any, NNC_SM_90A);
        VariantList variants = schedule_kernel(&scheduler, kernel);
        add_route(cuda->arena, routes,
                  (Route){NNC_SM_90A,
                          kernel_branches(device, &scheduler, kernel, variants, function, true)});
    }
    FOR_EACH (route, portable)
        add_route(cuda->arena, routes, route);
    table_put_pointer(&cuda->routes, kernel, routes);
}

static void add_plan(Device *device, const Plan *plan)
{
    const CudaBackend *cuda = device->cuda;
    bool training = function_trains(plan->function);
    // Unscaled gradients would vanish in f16. tf32 has the same digits, and the range of f32.
    bool unscaled = training && !module_find_variable(device->program->module, STATE_LOSS_SCALE);
    OperandFormat format = unscaled && cuda->format == FORMAT_F16 ? FORMAT_TF32 : cuda->format;
    FunctionKind function = function_scheduled_as(device->program->module, plan->function);
    Scheduler scheduler = {device->program->module->sizes,
                           &cuda->gpu,
                           cuda->optimize,
                           format,
                           typical_scenarios(function),
                           .varies = function != FUNCTION_STREAM,
                           .function = function};
    FOR_EACH (kernel, plan->kernels)
        if (!table_get_pointer(&cuda->routes, kernel)) // a step shares the gradient's
            add_kernel(device, scheduler, kernel, plan->name);
}

static bool trains(const Program *program)
{
    return program->module->optimizer.kind != OPTIMIZER_NONE;
}

// For the preprocessor; NULL if all generations launch it.
static const char *arch_condition(const CudaBackend *cuda, const DeviceFunction *function)
{
    if (function->oldest == NNC_SM_90A)
        return "defined(__CUDA_ARCH_FEAT_SM90_ALL)";
    int end = next_generation(cuda, function->newest);
    if (end)
        return arena_format(cuda->arena, "__CUDA_ARCH__ >= %d && __CUDA_ARCH__ < %d",
                            10 * function->oldest, 10 * end);
    return function->oldest == LIST_LAST(cuda->generations)
               ? NULL
               : arena_format(cuda->arena, "__CUDA_ARCH__ >= %d", 10 * function->oldest);
}

static const char *function_source(const Device *device, const DeviceFunction *function)
{
    return launch_source(device->program->module->sizes, &function->launch, function->name,
                         arch_condition(device->cuda, function));
}

static bool is_for_hopper(const Device *device, size_t number)
{
    return number < device->functions.count &&
           device->functions.items[number]->oldest == NNC_SM_90A;
}

// Functions [first, end), with what they need of the device library.
static DeviceUnit device_unit(const Device *device, StringList sources, size_t first, size_t end)
{
    Writer writer = {.arena = device->cuda->arena};
    writer_line(&writer, "// The CUDA kernels of %s. Generated by nnc.\n",
                device->program->module->name);
    LaunchList launches = {0};
    for (size_t i = first; i < end; i++)
        LIST_PUSH(writer.arena, launches, device->functions.items[i]->launch);
    bool picks_rows = trains(device->program) && end == sources.count;
    emit_device_library(&writer, launches, picks_rows);
    for (size_t i = first; i < end; i++) {
        writer_blank_line(&writer);
        writer_append(&writer, sources.items[i]);
    }
    return (DeviceUnit){writer_text(&writer), (int)(end - first) + picks_rows,
                        is_for_hopper(device, first)};
}

// Hopper's own come first, since they are compiled apart.
static void number_functions(Device *device)
{
    Arena *arena = device->cuda->arena;
    DeviceFunction **ordered = NEW_ARRAY(arena, DeviceFunction *, device->functions.count);
    for (int for_hopper = 1; for_hopper >= 0; for_hopper--)
        FOR_EACH (function, device->functions)
            if (is_for_hopper(device, function_index) == for_hopper) {
                function->number = device->code->kernel_names.count;
                ordered[function->number] = function;
                LIST_PUSH(arena, device->code->kernel_names, function->name);
            }
    device->functions.items = ordered;
}

static void write_device_units(const Device *device)
{
    // About a second's work for NVRTC, which takes a fiftieth of that to start. The cuts show in
    // the library, so they do not follow the machine's cores.
    enum { UNIT_BYTES = 96 * 1024 };
    Arena *arena = device->cuda->arena;
    Code *code = device->code;
    StringList sources = {0};
    FOR_EACH (function, device->functions)
        LIST_PUSH(arena, sources, function_source(device, function));
    code->device_source = device_unit(device, sources, 0, sources.count).source;
    size_t first = 0;
    do {
        size_t end = first;
        for (size_t bytes = 0; end < sources.count && bytes < UNIT_BYTES &&
                               is_for_hopper(device, end) == is_for_hopper(device, first);
             end++)
            bytes += strlen(sources.items[end]);
        LIST_PUSH(arena, code->device_units, device_unit(device, sources, first, end));
        first = end;
    } while (first < sources.count);
}

// ---- Backend ----

static Code *emit(Backend *backend, const Program *program)
{
    CudaBackend *cuda = (CudaBackend *)backend;
    Device device = {cuda, program, NEW(cuda->arena, Code), .known = {.arena = cuda->arena}};
    FOR_EACH (plan, program->plans)
        add_plan(&device, plan);
    number_functions(&device);
    if (trains(program))
        LIST_PUSH(cuda->arena, device.code->kernel_names, "pick_rows");
    write_device_units(&device);
    LIST_PUSH(cuda->arena, device.code->units, host_unit(cuda->arena, program, &cuda->routes));
    return device.code;
}

static const char *assemble(Backend *backend, Code *code)
{
    CudaBackend *cuda = (CudaBackend *)backend;
    // PTX for an older generation would lack the kernels of the newer.
    bool one_ptx = cuda->generations.count == 1;
    return assemble_images(cuda->arena, cuda->cache, cuda->archs, one_ptx, code, &cuda->logs);
}

static const char *portable_code(Backend *backend, const Code *code, const char **error)
{
    CudaBackend *cuda = (CudaBackend *)backend;
    return compile_to_ptx(cuda->arena, cuda->archs.items[0], code->device_source, error);
}

static LaunchReport report(Backend *backend, const Program *program, const Kernel *kernel,
                           const int64_t *sizes)
{
    const CudaBackend *cuda = (const CudaBackend *)backend;
    const RouteList *routes = table_get_pointer(&cuda->routes, kernel);
    Scenario known = {.module = program->module, .sizes = sizes};
    return report_route(cuda->arena, &cuda->gpu, kernel, routes->items, known, cuda->logs);
}

Backend *cuda_backend(Arena *arena, const BackendOptions *options, const char **error)
{
    CudaBackend *cuda = NEW(arena, CudaBackend);
    *cuda = (CudaBackend){.arena = arena,
                          .optimize = options->optimize,
                          .blas = options->optimize && options->blas,
                          .format = options->format,
                          .tuning = options->tuning,
                          .cache = options->cache,
                          .routes = {.arena = arena}};
    *error = read_archs(arena, options->archs, &cuda->archs);
    if (*error)
        return NULL;
    cuda->generations = generations_of(arena, cuda->archs);

    // All generations share the chains' tiles and their locals: tuned for the newest, within the
    // limits of the oldest.
    cuda->gpu = gpu_for_arch(LIST_LAST(cuda->archs));
    cuda->gpu.shared_bytes = gpu_for_arch(cuda->archs.items[0]).shared_bytes;
    cuda->tiler = NEW(arena, Tiler);
    *cuda->tiler = (Tiler){&cuda->gpu, cuda->format, cuda->tuning, .mappings.arena = arena};
    cuda->backend = (Backend){.target = {.name = "cuda",
                                         .copies_operands = true,
                                         .launches_are_costly = true,
                                         .stored = storage_for(cuda->format),
                                         .rounds_operands = true,
                                         .busy_heads = cuda->gpu.processors,
                                         .fewest_tiled_members = 16,
                                         .member_bytes = 32 << 10,
                                         .locals_are_nearer = true,
                                         .has_narrow_indices = true,
                                         .local_bytes = cuda->gpu.shared_bytes - PART_SCRATCH_BYTES,
                                         .panel_width = panel_width,
                                         .takes_attention = takes_attention,
                                         .tile_chain = tile_chain},
                              .emit = emit,
                              .assemble = assemble,
                              .portable_code = portable_code,
                              .report = report};
    Writer names = {.arena = arena};
    FOR_EACH (arch, cuda->archs)
        writer_print(&names, "%ssm_%d", arch_index ? " " : "", arch);
    cuda->backend.architectures = writer_text(&names);
    return &cuda->backend;
}
