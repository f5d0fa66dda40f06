// Reads the timers of a profiled library, and sets each against its kernel's arithmetic.
#include "driver/profile.h"

#include "codegen/cpu/profile.h"
#include "driver/driver.h"

#include <dlfcn.h>
#include <math.h>
#include <string.h>

enum { PEAK_MEASUREMENTS = 20 };

typedef struct {
    const Kernel *kernel;
    FunctionKind function;
    int64_t flops;
    double seconds; // the least in one call; infinite if it has not run
} Timing;

struct Profile {
    Arena *arena;
    LIST(Timing) timings; // one for each timer
    double *timers;
    const int *threads;
    PeakFunction *measure_peak;
    double peak; // of one core
};

bool profile_check_options(Context *context)
{
    Options *options = &context->options;
    if (strncmp(options->device, "cuda", 4) == 0)
        return misuse(context, "--profile is for the CPU; on CUDA, use a profiler such as nsys");
    if (options->stream)
        return misuse(context, "--profile times inference or a training step, not --stream");
    if (!is_model_source(options->path))
        return misuse(context,
                      "--profile compiles timers in, but '%s' is already compiled; give the "
                      "model's .nn or .onnx file",
                      options->path);
    if (strcmp(options->device, "auto") == 0)
        options->device = "cpu";
    return true;
}

static void add_timings(Profile *profile, const Module *module, const Plan *plan,
                        const int64_t *sizes)
{
    FOR_EACH (kernel, plan->kernels) {
        int64_t flops = size_at(module, kernel_flops(module->sizes, kernel), sizes);
        Timing timing = {kernel, plan->function, flops, INFINITY};
        LIST_PUSH(profile->arena, profile->timings, timing);
    }
}

static void raise_peak(Profile *profile)
{
    for (int i = 0; i < PEAK_MEASUREMENTS; i++)
        profile->peak = fmax(profile->peak, profile->measure_peak());
}

Profile *profile_start(const Model *model, const int64_t *sizes)
{
    Arena *arena = model->context->arena;
    Profile *profile = NEW(arena, Profile);
    *profile = (Profile){.arena = arena,
                         .timers = dlsym(model->handle, PROFILE_SECONDS_SYMBOL),
                         .threads = dlsym(model->handle, PROFILE_THREADS_SYMBOL),
                         .measure_peak = dlsym(model->handle, PROFILE_PEAK_SYMBOL)};
    if (!profile->timers || !profile->threads || !profile->measure_peak) {
        fail(model->context, "the library does not export its timers; check CC and CFLAGS");
        return NULL;
    }
    // A module may have one symbol more than its library has sizes: the position in a stream.
    const Program *program = model->cpu_program;
    size_t count = (size_t)model->library->size_count;
    int64_t *symbols = NEW_ARRAY(arena, int64_t, count + 1);
    memcpy(symbols, sizes, count * sizeof *symbols);
    FOR_EACH (plan, program->plans)
        add_timings(profile, program->module, plan, symbols);
    memset(profile->timers, 0, profile_timer_count(program) * sizeof *profile->timers);
    raise_peak(profile);
    return profile;
}

void profile_record(Profile *profile, int64_t calls)
{
    for (size_t i = 0; i < profile->timings.count; i++) {
        Timing *timing = &profile->timings.items[i];
        if (profile->timers[i] > 0)
            timing->seconds = fmin(timing->seconds, profile->timers[i] / (double)calls);
        profile->timers[i] = 0;
    }
}

void profile_finish(Profile *profile)
{
    raise_peak(profile);
    size_t kept = 0;
    FOR_EACH (timing, profile->timings)
        if (isfinite(timing.seconds))
            profile->timings.items[kept++] = timing;
    profile->timings.count = kept;
}

static double gigaflops(const Timing *timing)
{
    return 1e-9 * (double)timing->flops / timing->seconds;
}

static double share_of_peak(const Profile *profile, const Timing *timing)
{
    return 1e9 * gigaflops(timing) / (profile->peak * *profile->threads);
}

static void print_row(const Profile *profile, const Timing *timing, const Timing *total,
                      const char *number, const char *layers)
{
    printf("%4s %11.2f %7.1f%% %8.1f %7.1f%%  %s\n", number, 1e6 * timing->seconds,
           100 * timing->seconds / total->seconds, gigaflops(timing),
           100 * share_of_peak(profile, timing), layers);
}

void profile_print(const Profile *profile)
{
    Arena *arena = profile->arena;
    Timing total = {0};
    FOR_EACH (timing, profile->timings) {
        total.seconds += timing.seconds;
        total.flops += timing.flops;
    }
    printf("\n          min µs  of time  GFLOP/s  of peak  layers\n");
    FOR_EACH (timing, profile->timings) {
        StringList layers = kernel_layers(arena, timing.kernel);
        print_row(profile, &timing, &total, arena_format(arena, "%zu", timing_index + 1),
                  layers.count ? join_words(arena, layers, ", ") : timing.kernel->identifier);
    }
    if (profile->timings.count > 1)
        print_row(profile, &total, &total, "", "all kernels");
    printf("\nThe peak is %d × %.1f GFLOP/s, as measured on one core.\n", *profile->threads,
           1e-9 * profile->peak);
}

static json_t *timing_json(const Profile *profile, const Timing *timing)
{
    StringList names = kernel_layers(profile->arena, timing->kernel);
    json_t *layers = json_array();
    FOR_EACH (name, names)
        json_array_append_new(layers, json_string(name));
    return json_pack("{ss ss so sI sf sf sf}", "name", timing->kernel->identifier, "function",
                     function_name(timing->function), "layers", layers, "flops",
                     (json_int_t)timing->flops, "min_us", 1e6 * timing->seconds, "gflops",
                     gigaflops(timing), "of_peak", share_of_peak(profile, timing));
}

void profile_add_json(const Profile *profile, json_t *object)
{
    json_t *kernels = json_array();
    FOR_EACH (timing, profile->timings)
        json_array_append_new(kernels, timing_json(profile, &timing));
    json_object_set_new(object, "threads", json_integer(*profile->threads));
    json_object_set_new(object, "core_peak_gflops", json_real(1e-9 * profile->peak));
    json_object_set_new(object, "kernels", kernels);
}
