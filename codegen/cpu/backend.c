// The CPU back end as the rest of the compiler sees it.
#include "codegen/cpu/dispatch.h"
#include "codegen/cpu/emit/plan.h"
#include "codegen/cpu/profile.h"
#include "codegen/cpu/schedule/schedule.h"
#include "codegen/cpu/schedule/tile_memory.h"
#include "runtime/core/extensions.h"

#include <string.h>

enum { BF16_EXTENSIONS = NNC_AVX512_BF16 | NNC_ARM_BF16 }; // each bf16 kernel needs one

typedef struct {
    Backend base;
    Arena *arena;
    ProcessorList processors; // widest first; that one decides layouts and tiles
    unsigned extensions;      // that the library is to use where it finds them
    bool optimize, profile;
    Table symbols; // see PlanOptions
} CpuBackend;

static int64_t panel_width(const Target *target, Element element, int64_t columns)
{
    const CpuBackend *backend = (const CpuBackend *)target;
    const Processor *processor = backend->processors.items[0];
    if (!backend->optimize || columns < 2)
        return 0;
    return (int64_t)product_vectors(processor, element, columns) *
           processor_lanes(processor, element);
}

static bool takes_attention(const Target *target, Element element, int64_t depth,
                            int64_t value_depth)
{
    enum { DEEPEST = 1 << 14 }; // bounds each thread's scratch memory, at about 40 MB
    const CpuBackend *backend = (const CpuBackend *)target;
    (void)element;
    return backend->optimize && depth <= DEEPEST && value_depth <= DEEPEST;
}

static Tiling tile_chain(const Target *target, const Chain *chain)
{
    (void)target;
    return tiling_for_caches(chain);
}

// Derived weights and the line searches of scg and lm need all the digits of f32.
static Arithmetic arithmetic_for(const CpuBackend *backend, const Program *program,
                                 const Plan *plan, const Processor *processor)
{
    unsigned extensions = backend->extensions & (packed_stand_in() ? ~0U : processor->extensions);
    if (plan->function == FUNCTION_PREPARE ||
        (optimizer_is_full_batch(program->module->optimizer.kind) &&
         plan->function >= FUNCTION_EVALUATE))
        extensions &= ~BF16_EXTENSIONS;
    return (Arithmetic){extensions, program->rounds_rows};
}

// The entry that the runtime calls. Each version for a processor does without the rarest extension
// that the one before used, until one uses none. They share all their other functions.
static void write_plan(CpuBackend *backend, Writer *writer, PlanOptions options, const Plan *plan)
{
    VersionList versions = {0};
    Table unreported = {.arena = backend->arena};
    FOR_EACH (processor, backend->processors) {
        options.processor = processor;
        options.symbols = &backend->symbols;
        options.arithmetic = arithmetic_for(backend, options.program, plan, processor);
        for (;;) {
            options.needs->extensions = 0;
            const char *name = emit_plan(&options, plan);
            unsigned used = packed_stand_in() ? 0 : options.needs->extensions;
            LIST_PUSH(backend->arena, versions, (Version){name, processor, used});
            if (!used)
                break;
            options.arithmetic.extensions &= ~(1U << (31 - __builtin_clz(used)));
            options.symbols = &unreported;
        }
    }
    write_dispatch(writer, entry_name(options.program->module, "cpu", plan), "nnc_call", "call",
                   versions);
}

static void write_profile(CpuBackend *backend, Writer *writer, const PlanOptions *options)
{
    const char *peak_loop = "nnc_peak";
    VersionList versions = {0};
    FOR_EACH (processor, backend->processors)
        LIST_PUSH(backend->arena, versions,
                  (Version){emit_peak_loop(options->routines, processor), processor, 0});
    write_dispatch(writer, peak_loop, "double", "operations", versions);
    write_profile_definitions(writer, options->program, peak_loop);
}

static int64_t most_local_bytes(const Plan *plan, int64_t most)
{
    FOR_EACH (kernel, plan->kernels)
        FOR_EACH (part, kernel->parts) {
            const Stage *first = part->stages.items[0];
            int64_t bytes = first->anchor == ANCHOR_ATTEND
                                ? attention_scratch_bytes(first) - SUMS_BYTES
                                : place_locals(part, NULL);
            most = bytes > most ? bytes : most;
        }
    return most;
}

static Code *emit(Backend *base, const Program *program)
{
    CpuBackend *backend = (CpuBackend *)base;
    Arena *arena = backend->arena;
    Routines routines = {arena, program->module->real, .by_meaning = {.arena = arena},
                         .by_name = {.arena = arena}};
    int64_t local_bytes = 0;
    FOR_EACH (plan, program->plans)
        local_bytes = most_local_bytes(plan, local_bytes);
    PlanNeeds needs = {0};
    PlanOptions options = {.program = program,
                           .gathered_offset = SUMS_BYTES + (local_bytes + CACHE_LINE - 1) /
                                                               CACHE_LINE * CACHE_LINE,
                           .needs = &needs,
                           .optimize = backend->optimize,
                           .profile = backend->profile,
                           .routines = &routines};
    Writer writer = {.arena = arena};
    writer_line(&writer, "// Generated by nnc: the entries for the CPU.");
    writer_line(&writer, "#include \"runtime/core/call.h\"");
    writer_line(&writer, "#include \"runtime/core/extensions.h\"\n");
    writer_line(&writer, "#define HIDDEN __attribute__((visibility(\"hidden\")))\n");
    FOR_EACH (plan, program->plans)
        write_plan(backend, &writer, options, plan);
    if (backend->profile)
        write_profile(backend, &writer, &options);

    Code *code = NEW(arena, Code);
    routines_write_units(&routines, code);
    Unit entries = {.name = "cpu_entries.c", .text = writer_text(&writer)};
    LIST_PUSH(arena, entries.flags, "-O1");
    LIST_PUSH(arena, code->units, entries);
    code->scratch_bytes = options.gathered_offset + needs.gathered_bytes;
    for (const char *const *feature = LIST_LAST(backend->processors)->features; *feature; feature++)
        LIST_PUSH(arena, code->features, *feature);
    return code;
}

static const Plan *plan_of(const Program *program, const Kernel *wanted)
{
    FOR_EACH (plan, program->plans)
        FOR_EACH (kernel, plan->kernels)
            if (kernel == wanted)
                return plan;
    return program->plans.items[0];
}

static LaunchReport report(Backend *base, const Program *program, const Kernel *kernel,
                           const int64_t *sizes)
{
    const CpuBackend *backend = (const CpuBackend *)base;
    const Module *module = program->module;
    const Processor *processor = backend->processors.items[0];
    Arithmetic arithmetic = arithmetic_for(backend, program, plan_of(program, kernel), processor);
    LaunchReport result = {.schedule = "", .symbol = table_get_pointer(&backend->symbols, kernel)};
    FOR_EACH (part, kernel->parts) {
        const Size *items = axes_count(module->sizes, part->tiles);
        FOR_EACH (stage, part->stages) {
            Schedule schedule = choose_schedule(backend->arena, module, stage, processor,
                                                backend->optimize, arithmetic);
            const char *text = schedule_summary(&schedule);
            if (!strstr(result.schedule, text))
                result.schedule = arena_format(backend->arena, "%s%s%s", result.schedule,
                                               result.schedule[0] ? ", " : "", text);
            if (!part->tiles.count)
                items = nest_export(schedule.nest, schedule.items);
        }
        result.grid += size_at(module, items, sizes);
        int64_t local_bytes = place_locals(part, NULL);
        if (local_bytes > result.shared_bytes)
            result.shared_bytes = local_bytes;
    }
    return result;
}

Backend *cpu_backend(Arena *arena, const BackendOptions *options, const char **error)
{
    CpuBackend *backend = NEW(arena, CpuBackend);
    const char *names = options->cpu ? options->cpu : "native";
    *error = processors_parse(arena, names, &backend->processors);
    if (*error)
        return NULL;
    // A named processor may or may not have extensions, so the passes count on none.
    bool is_known = packed_stand_in() || strcmp(names, "native") == 0;
    backend->extensions = !is_known           ? ~0U
                          : packed_stand_in() ? packed_stand_in()->extensions
                                              : native_extensions();
    if (options->format != FORMAT_BF16)
        backend->extensions &= ~BF16_EXTENSIONS;
    bool multiplies_halves = is_known && options->optimize && backend->extensions & BF16_EXTENSIONS;
    backend->arena = backend->symbols.arena = arena;
    backend->optimize = options->optimize;
    backend->profile = options->profile;
    backend->base = (Backend){
        .target = {.name = "cpu",
                   .vector_bytes = backend->processors.items[0]->vector_bytes,
                   .fewest_tiled_members = 4,
                   .member_bytes = 64 << 10,
                   .stored = storage_for(options->format),
                   .multiplies_halves = multiplies_halves,
                   .narrow_side = multiplies_halves ? LEAST_BF16_SIDE : LEAST_WIDENED_SIDE,
                   .busy_heads = 16,
                   .local_bytes = LOCAL_BYTES,
                   .panel_width = panel_width,
                   .packs_on_loading = true,
                   .takes_attention = takes_attention,
                   .tile_chain = tile_chain},
        .emit = emit,
        .report = report,
    };
    return &backend->base;
}
