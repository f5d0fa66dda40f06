// The CUDA back end: one file of device code for the whole model, and host code that launches it.
#include "codegen/common/backend.h"

#include "codegen/cuda/architectures.h"
#include "codegen/cuda/assemble.h"
#include "codegen/cuda/cost/tiling.h"
#include "codegen/cuda/families/attention.h"
#include "codegen/cuda/families/family.h"
#include "codegen/cuda/routes.h"

typedef struct {
    Backend backend;
    Arena *arena;
    Routing routing;
    Gpu gpu; // for what all generations share
    Tiler *tiler;
    Cache *cache;
    Watcher watcher;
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
    return cuda->routing.optimize && attention_fits(&cuda->gpu, element, depth, value_depth);
}

static Tiling tile_chain(const Target *target, const Chain *chain)
{
    return choose_tiling(((const CudaBackend *)target)->tiler, chain);
}

// ---- Backend ----

static Code *emit(Backend *backend, const Program *program)
{
    CudaBackend *cuda = (CudaBackend *)backend;
    Code *code = NEW(cuda->arena, Code);
    DeviceFunctionList functions = route_program(cuda->arena, &cuda->routing, program);
    write_device_code(cuda->arena, program, cuda->routing.generations, functions, code);
    LIST_PUSH(cuda->arena, code->units, host_unit(cuda->arena, program, &cuda->routing.routes));
    return code;
}

static const char *assemble(Backend *backend, Code *code)
{
    CudaBackend *cuda = (CudaBackend *)backend;
    // PTX for an older generation would lack the kernels of the newer.
    bool one_ptx = cuda->routing.generations.count == 1;
    return assemble_images(cuda->arena, cuda->cache, cuda->watcher, cuda->routing.archs, one_ptx,
                           code, &cuda->logs);
}

static const char *portable_code(Backend *backend, const Code *code, const char **error)
{
    CudaBackend *cuda = (CudaBackend *)backend;
    return compile_to_ptx(cuda->arena, cuda->routing.archs.items[0], code->device_source, error);
}

static LaunchReport report(Backend *backend, const Program *program, const Kernel *kernel,
                           const int64_t *sizes)
{
    const CudaBackend *cuda = (const CudaBackend *)backend;
    const RouteList *routes = table_get_pointer(&cuda->routing.routes, kernel);
    const RouteList *first =
        kernel->loop ? table_get_pointer(&cuda->routing.routes, kernel->loop) : routes;
    Scenario known = {.module = program->module, .sizes = sizes};
    return report_route(cuda->arena, &cuda->gpu, kernel, routes->items, first->items, known,
                        cuda->logs);
}

Backend *cuda_backend(Arena *arena, const BackendOptions *options, const char **error)
{
    CudaBackend *cuda = NEW(arena, CudaBackend);
    *cuda = (CudaBackend){.arena = arena,
                          .routing = {.optimize = options->optimize,
                                      .blas = options->optimize && options->blas,
                                      .format = options->format,
                                      .tuning = options->tuning,
                                      .routes = {.arena = arena}},
                          .cache = options->cache,
                          .watcher = options->watcher};
    *error = read_archs(arena, options->archs, &cuda->routing.archs);
    if (*error)
        return NULL;
    cuda->routing.generations = generations_of(arena, cuda->routing.archs);

    // All generations share the chains' tiles and their locals: tuned for the newest, within the
    // limits of the oldest.
    cuda->gpu = gpu_for_arch(LIST_LAST(cuda->routing.archs));
    cuda->gpu.shared_bytes = gpu_for_arch(cuda->routing.archs.items[0]).shared_bytes;
    cuda->tiler = NEW(arena, Tiler);
    *cuda->tiler = (Tiler){&cuda->gpu, cuda->routing.format,
                           cuda->routing.archs.items[0] >= warp_chain_family.first_arch,
                           cuda->routing.tuning, .mappings.arena = arena};
    cuda->backend = (Backend){.target = {.name = "cuda",
                                         .copies_operands = true,
                                         .launches_are_costly = true,
                                         .stored = storage_for(cuda->routing.format),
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
    FOR_EACH (arch, cuda->routing.archs)
        writer_print(&names, "%ssm_%d", arch_index ? " " : "", arch);
    cuda->backend.architectures = writer_text(&names);
    return &cuda->backend;
}
