// nnc bench: the time of one call, and with --profile, of each kernel.
#include "cli/commands/commands.h"
#include "driver/benchmark.h"
#include "driver/sizes.h"

static void print_timing(const KernelTiming *timing, const char *number, const char *layers)
{
    printf("%4s %11.2f %7.1f%% %8.1f %7.1f%%  %s\n", number, 1e6 * timing->seconds,
           100 * timing->share_of_time, 1e-9 * timing->flops_per_second,
           100 * timing->share_of_peak, layers);
}

static void print_profile(Arena *arena, const Profile *profile)
{
    printf("\n          min µs  of time  GFLOP/s  of peak  layers\n");
    FOR_EACH (timing, profile->timings)
        print_timing(&timing, arena_format(arena, "%zu", timing_index + 1),
                     timing.layers.count ? join_words(arena, timing.layers, ", ") : timing.name);
    if (profile->timings.count > 1)
        print_timing(&profile->total, "", "all kernels");
    printf("\nThe peak is %d × %.1f GFLOP/s, as measured on one core.\n", *profile->threads,
           1e-9 * profile->peak);
}

static void print_text(const Model *model, const Benchmark *benchmark)
{
    const nnc_descriptor *library = model->library;
    Arena *arena = model->context->arena;
    printf("%s_%s, %s, on %s\n", library->name, library->entries[benchmark->entry].name,
           sizes_text(arena, model_size_names(model), benchmark->sizes),
           library->device_text(model->instance));
    printf("min %.2f µs, median %.2f µs, over %lld calls\n", 1e6 * benchmark->least_seconds,
           1e6 * benchmark->median_seconds, (long long)benchmark->calls);
    if (benchmark->profile)
        print_profile(arena, benchmark->profile);
}

static json_t *timing_json(const KernelTiming *timing)
{
    return json_pack("{ss ss so sI sf sf sf}", "name", timing->name, "function", timing->function,
                     "layers", words_json(timing->layers), "flops", (json_int_t)timing->flops,
                     "min_us", 1e6 * timing->seconds, "gflops", 1e-9 * timing->flops_per_second,
                     "of_peak", timing->share_of_peak);
}

static void add_profile(json_t *object, const Profile *profile)
{
    json_t *kernels = json_array();
    FOR_EACH (timing, profile->timings)
        json_array_append_new(kernels, timing_json(&timing));
    json_object_set_new(object, "threads", json_integer(*profile->threads));
    json_object_set_new(object, "core_peak_gflops", json_real(1e-9 * profile->peak));
    json_object_set_new(object, "kernels", kernels);
}

static void print_json(const Model *model, const Benchmark *benchmark)
{
    const nnc_descriptor *library = model->library;
    // clang-format off
    json_t *object = json_pack("{sf sf sI ss ss ss so}",
        "min_us", 1e6 * benchmark->least_seconds,
        "median_us", 1e6 * benchmark->median_seconds,
        "calls", (json_int_t)benchmark->calls,
        "model", library->name,
        "entry", library->entries[benchmark->entry].name,
        "device", library->device_text(model->instance),
        "sizes", sizes_json(model_size_names(model), benchmark->sizes));
    // clang-format on
    if (benchmark->profile)
        add_profile(object, benchmark->profile);
    puts(json_text(model->context->arena, object));
}

static bool bench(Model *model)
{
    Benchmark benchmark;
    if (!benchmark_model(model, &benchmark))
        return false;
    (model->context->options.json ? print_json : print_text)(model, &benchmark);
    return true;
}

bool command_bench(Context *context)
{
    if (context->options.profile && !profile_check_options(context))
        return false;
    return with_model(context, context->options.train, bench);
}
