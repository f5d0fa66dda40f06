// The CUDA back end: one file of device code for the whole model, and host code that launches it.
#include "codegen/common/backend.h"

#include "codegen/cuda/assemble.h"
#include "codegen/cuda/cost/tiling.h"
#include "codegen/cuda/emit.h"
#include "codegen/cuda/families/attention.h"
#include "codegen/cuda/families/blas.h"

#include <stdlib.h>
#include <string.h>

// A launch, and the device function that does it. Equal launches share a function.
typedef struct {
    Launch launch;
    size_t number; // in Code.kernel_names
    const char *name;
} Call;

typedef struct {
    const Size *condition; // see Variant
    ProductList products;  // for cuBLAS, which the branch then needs too; they come first
    LIST(Call) calls;
} Branch;

typedef LIST(Branch) BranchList;

typedef struct {
    Backend backend;
    Arena *arena;
    bool optimize, blas;
    OperandFormat format;
    ArchList archs;
    Gpu gpu;
    Tiler *tiler;
    Tuning *tuning;
    Table branches;  // kernel → BranchList *
    StringList logs; // from the assembler
} CudaBackend;

// ---- Target ----

static int64_t panel_width(const Target *target, Element element, int64_t columns)
{
    (void)target, (void)element, (void)columns;
    return 0;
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

typedef struct {
    CudaBackend *cuda;
    const Program *program;
    Code *code;
    Writer functions;
    Table known; // anonymous source → the first Call that had it
    LaunchList launches;
} Device;

static Call add_function(Device *device, Launch launch, const char *name)
{
    Arena *arena = device->cuda->arena;
    SizePool *pool = device->program->module->sizes;
    const char *anonymous = launch_source(pool, &launch, NULL);
    const Call *same = table_get_string(&device->known, anonymous);
    if (same)
        return (Call){launch, same->number, same->name};

    Call call = {launch, device->code->kernel_names.count, name};
    LIST_PUSH(arena, device->code->kernel_names, name);
    table_put_string(&device->known, anonymous, arena_copy(arena, &call, sizeof call));
    writer_print(&device->functions, "\n%s", launch_source(pool, &launch, name));
    LIST_PUSH(arena, device->launches, launch);
    return call;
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

static void add_kernel(Device *device, const Scheduler *scheduler, const Kernel *kernel,
                       const char *function)
{
    Arena *arena = device->cuda->arena;
    BranchList *branches = NEW(arena, BranchList);
    VariantList variants = schedule_kernel(scheduler, kernel);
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
            variant.launches = tuned_launches(scheduler, kernel, &variant, tuning,
                                              is_being_tuned(tuning, *branches, variant.condition));
        FOR_EACH (launch, variant.launches) {
            const char *number = count++ ? arena_format(arena, "%d", count) : "";
            const char *name = arena_format(arena, "%s%s_%s", function, number, kernel->identifier);
            LIST_PUSH(arena, branch.calls, add_function(device, launch, name));
        }
        LIST_PUSH(arena, *branches, branch);
    }
    table_put_pointer(&device->cuda->branches, kernel, branches);
}

static void add_plan(Device *device, const Plan *plan)
{
    const CudaBackend *cuda = device->cuda;
    bool training = function_trains(plan->function);
    // Unscaled gradients would vanish in f16. tf32 has the same digits, and the range of f32.
    bool unscaled = training && !module_find_variable(device->program->module, STATE_LOSS_SCALE);
    OperandFormat format = unscaled && cuda->format == FORMAT_F16 ? FORMAT_TF32 : cuda->format;
    Scheduler scheduler = {device->program->module->sizes,
                           &cuda->gpu,
                           cuda->optimize,
                           format,
                           typical_scenarios(plan->function),
                           .varies = plan->function != FUNCTION_STREAM,
                           .function = plan->function};
    FOR_EACH (kernel, plan->kernels)
        if (!table_get_pointer(&cuda->branches, kernel)) // a step shares the gradient's
            add_kernel(device, &scheduler, kernel, function_name(plan->function));
}

static bool trains(const Program *program)
{
    return program->module->optimizer.kind != OPTIMIZER_NONE;
}

static const char *device_source(const Device *device)
{
    Writer writer = {.arena = device->cuda->arena};
    writer_line(&writer, "// The CUDA kernels of %s. Generated by nnc.\n",
                device->program->module->name);
    emit_device_library(&writer, device->launches, trains(device->program));
    writer_append(&writer, writer_text(&device->functions));
    return writer_text(&writer);
}

// ---- Host code ----

static void write_call(Writer *writer, const Call *call)
{
    const Launch *launch = &call->launch;
    bool may_be_empty = size_lower_bound(launch->blocks) < 1;
    if (may_be_empty)
        writer_open_block(writer, "if (%s > 0)", size_operand_code(launch->blocks));
    writer_line(writer, "call->launch(call, %zu /* %s */, %s, %d, %lld, %zu, (int64_t[]){",
                call->number, call->name, size_code(launch->blocks), THREADS,
                (long long)launch->shared_bytes,
                launch->arguments.count + launch->kernel->sizes.count);
    FOR_EACH (argument, launch->arguments)
        writer_line(writer, "    (intptr_t)%s,", argument.buffer->identifier);
    FOR_EACH (size, launch->kernel->sizes)
        writer_line(writer, "    %s,", size->name);
    writer_line(writer, "});");
    if (may_be_empty)
        writer_close_block(writer);
}

static void write_launch(Writer *writer, const Kernel *kernel, void *context)
{
    const CudaBackend *cuda = context;
    const BranchList *branches = table_get_pointer(&cuda->branches, kernel);
    FOR_EACH (branch, *branches) {
        const char *needs = branch.products.count ? " && call->has_blas(call)" : "";
        if (branch_index == 0 && branch.condition)
            writer_open_block(writer, "if (%s%s)", size_condition_code(branch.condition), needs);
        else if (branch.condition)
            writer_continue_block(writer, "else if (%s%s)", size_condition_code(branch.condition),
                                  needs);
        else if (branch_index > 0)
            writer_continue_block(writer, "else");
        FOR_EACH (product, branch.products)
            write_product(writer, &product);
        FOR_EACH (call, branch.calls)
            write_call(writer, &call);
    }
    if (branches->count > 1)
        writer_close_block(writer);
}

static Unit host_unit(CudaBackend *cuda, const Program *program)
{
    Writer writer = {.arena = cuda->arena};
    writer_line(&writer, "// Launches the CUDA kernels of %s. Generated by nnc.",
                program->module->name);
    writer_line(&writer, "#include \"runtime/core/call.h\"\n\n#include <stdbool.h>");
    for (int function = 0; function < FUNCTION_KIND_COUNT; function++)
        if (program->plans[function]) {
            writer_blank_line(&writer);
            write_entry(&writer, program, "cuda", program->plans[function], write_launch, cuda);
        }
    Unit unit = {.name = "cuda_launch.c", .text = writer_text(&writer)};
    LIST_PUSH(cuda->arena, unit.flags, "-O0");
    return unit;
}

// ---- Backend ----

static Code *emit(Backend *backend, const Program *program)
{
    CudaBackend *cuda = (CudaBackend *)backend;
    Device device = {cuda, program, NEW(cuda->arena, Code), .functions = {.arena = cuda->arena},
                     .known = {.arena = cuda->arena}};
    for (int function = 0; function < FUNCTION_KIND_COUNT; function++)
        if (program->plans[function])
            add_plan(&device, program->plans[function]);
    if (trains(program))
        LIST_PUSH(cuda->arena, device.code->kernel_names, "pick_rows");
    device.code->device_source = device_source(&device);
    LIST_PUSH(cuda->arena, device.code->units, host_unit(cuda, program));
    return device.code;
}

static const char *assemble(Backend *backend, Code *code)
{
    CudaBackend *cuda = (CudaBackend *)backend;
    // PTX for a GPU without cp.async and our mma.sync would keep the newer ones from using them.
    bool one_ptx = cuda->archs.items[0] >= 80 || LIST_LAST(cuda->archs) < 80;
    return assemble_images(cuda->arena, cuda->archs, one_ptx, code, &cuda->logs);
}

static LaunchReport report(Backend *backend, const Program *program, const Kernel *kernel,
                           const int64_t *sizes)
{
    const CudaBackend *cuda = (const CudaBackend *)backend;
    const Branch *branch = ((const BranchList *)table_get_pointer(&cuda->branches, kernel))->items;
    while (branch->condition && size_at(program->module, branch->condition, sizes) < 0)
        branch++;
    LaunchReport result = {.schedule = "",
                           .threads = branch->calls.count ? THREADS : 0,
                           .further_launches =
                               (int64_t)(branch->products.count + branch->calls.count) - 1};
    Scenario known = {.module = program->module, .sizes = sizes};
    FOR_EACH (product, branch->products) {
        result.schedule = arena_format(cuda->arena, "%s%s%s", result.schedule,
                                       product_index ? "; in another launch, " : "",
                                       product_text(cuda->arena, &product, known));
        result.modelled_microseconds +=
            product_cycles(&cuda->gpu, &product, known) / CYCLES_PER_MICROSECOND;
    }
    FOR_EACH (call, branch->calls) {
        result.schedule = arena_format(cuda->arena, "%s%s%s", result.schedule,
                                       *result.schedule ? "; in another launch, " : "",
                                       launch_text(cuda->arena, &call.launch));
        result.grid += size_at(program->module, call.launch.blocks, sizes);
        result.modelled_microseconds +=
            launch_cycles(&cuda->gpu, &call.launch, known) / CYCLES_PER_MICROSECOND;
        if (call.launch.shared_bytes > result.shared_bytes)
            result.shared_bytes = call.launch.shared_bytes;
        FOR_EACH (log, cuda->logs)
            read_usage(cuda->arena, log, call.name, &result);
    }
    return result;
}

// ---- Architectures ----

// 80 for "sm_80"; 0 for anything not of that form.
static int parse_arch(const char *name)
{
    if (strncmp(name, "sm_", 3) != 0)
        return 0;
    size_t digits = strspn(name + 3, "0123456789");
    return digits >= 2 && digits <= 3 && !name[3 + digits] ? (int)strtol(name + 3, NULL, 10) : 0;
}

static bool archs_contain(ArchList archs, int wanted)
{
    FOR_EACH (arch, archs)
        if (arch == wanted)
            return true;
    return false;
}

static int compare_archs(const void *left, const void *right)
{
    return *(const int *)left - *(const int *)right;
}

static const char *unsupported_arch(Arena *arena, int arch, ArchList supported)
{
    Writer writer = {.arena = arena};
    writer_print(&writer, "this NVRTC cannot compile for sm_%d; it knows", arch);
    FOR_EACH (known, supported)
        writer_print(&writer, "%s sm_%d", known_index ? "," : "", known);
    if (arch < supported.items[0])
        writer_print(&writer, ". For older GPUs, set NNC_NVRTC to the libnvrtc.so of CUDA 12");
    return writer_text(&writer);
}

// Without NVRTC, source can still be emitted for any architecture.
static const char *add_archs(CudaBackend *cuda, StringList names)
{
    Arena *arena = cuda->arena;
    const char *ignored = NULL;
    const Toolkit *toolkit = names.count ? toolkit_open(arena, &ignored) : NULL;
    ArchList supported = toolkit ? toolkit_archs(toolkit, arena) : (ArchList){0};
    FOR_EACH (name, names) {
        int arch = parse_arch(name);
        if (!arch)
            return arena_format(arena, "'%s' is not an architecture such as sm_80", name);
        if (supported.count && !archs_contain(supported, arch))
            return unsupported_arch(arena, arch, supported);
        if (!archs_contain(cuda->archs, arch))
            LIST_PUSH(arena, cuda->archs, arch);
    }
    return NULL;
}

Backend *cuda_backend(Arena *arena, const BackendOptions *options, const char **error)
{
    CudaBackend *cuda = NEW(arena, CudaBackend);
    *cuda = (CudaBackend){.arena = arena,
                          .optimize = options->optimize,
                          .blas = options->optimize && options->blas,
                          .format = options->format,
                          .tuning = options->tuning,
                          .branches = {.arena = arena}};
    *error = add_archs(cuda, options->archs);
    if (*error)
        return NULL;
    if (!cuda->archs.items) {
        LIST_PUSH(arena, cuda->archs, 80);
        LIST_PUSH(arena, cuda->archs, 90);
    }
    qsort(cuda->archs.items, cuda->archs.count, sizeof(int), compare_archs);

    // All architectures share one source: tuned for the newest, within the limits of the oldest.
    cuda->gpu = gpu_for_arch(LIST_LAST(cuda->archs));
    cuda->gpu.shared_bytes = gpu_for_arch(cuda->archs.items[0]).shared_bytes;
    cuda->gpu.oldest_arch = cuda->archs.items[0];
    cuda->tiler = NEW(arena, Tiler);
    *cuda->tiler = (Tiler){&cuda->gpu, cuda->format, cuda->tuning, .mappings.arena = arena};
    cuda->backend = (Backend){.target = {.name = "cuda",
                                         .fuses_contraction_prologues = true,
                                         .transposes_operands = true,
                                         .transposes_results = true,
                                         .joins_update = true,
                                         .stored = storage_for(cuda->format),
                                         .rounds_operands = true,
                                         .busy_heads = cuda->gpu.processors,
                                         .chains_pools = true,
                                         .takes_halos = true,
                                         .fewest_tiled_members = 16,
                                         .member_bytes = 32 << 10,
                                         .copies_member_operands = true,
                                         .has_narrow_indices = true,
                                         .local_bytes = cuda->gpu.shared_bytes - PART_SCRATCH_BYTES,
                                         .panel_width = panel_width,
                                         .takes_attention = takes_attention,
                                         .tile_chain = tile_chain},
                              .emit = emit,
                              .assemble = assemble,
                              .report = report};
    Writer names = {.arena = arena};
    FOR_EACH (arch, cuda->archs)
        writer_print(&names, "%ssm_%d", arch_index ? " " : "", arch);
    cuda->backend.architectures = writer_text(&names);
    return &cuda->backend;
}
