// Reads the timers of a profiled library, and sets each against its kernel's arithmetic.
#include "driver/profile.h"

#include "driver/driver.h"
#include "driver/finding.h"

#include <dlfcn.h>
#include <math.h>
#include <string.h>

enum { PEAK_MEASUREMENTS = 20 };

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
        KernelTiming timing = {.name = kernel->identifier,
                               .function = function_name(plan->function),
                               .layers = kernel_layers(module->arena, kernel),
                               .flops = flops,
                               .seconds = INFINITY};
        LIST_PUSH(module->arena, profile->timings, timing);
    }
}

static void raise_peak(Profile *profile)
{
    for (int i = 0; i < PEAK_MEASUREMENTS; i++)
        profile->peak = fmax(profile->peak, profile->measure_peak());
}

// Found sizes are those of the latest call. A stream's position counts as 0.
static int64_t *symbol_values(const Model *model, const int64_t *sizes)
{
    SymbolList symbols = model->cpu_program->module->symbols;
    int64_t *values = NEW_ARRAY(model->context->arena, int64_t, symbols.count);
    FOR_EACH (symbol, symbols)
        if (symbol->is_found)
            values[symbol_index] = model_found_size(model, symbol);
        else if ((int)symbol_index < model->library->size_count)
            values[symbol_index] = sizes[symbol_index];
    return values;
}

Profile *profile_start(const Model *model, const int64_t *sizes)
{
    Arena *arena = model->context->arena;
    Profile *profile = NEW(arena, Profile);
    *profile = (Profile){.timers = dlsym(model->handle, PROFILE_SECONDS_SYMBOL),
                         .threads = dlsym(model->handle, PROFILE_THREADS_SYMBOL),
                         .measure_peak = dlsym(model->handle, PROFILE_PEAK_SYMBOL)};
    if (!profile->timers || !profile->threads || !profile->measure_peak) {
        fail(model->context, "the library does not export its timers; check CC and CFLAGS");
        return NULL;
    }
    const Program *program = model->cpu_program;
    const int64_t *symbols = symbol_values(model, sizes);
    FOR_EACH (plan, program->plans)
        add_timings(profile, program->module, plan, symbols);
    memset(profile->timers, 0, profile_timer_count(program) * sizeof *profile->timers);
    raise_peak(profile);
    return profile;
}

void profile_record(Profile *profile, int64_t calls)
{
    for (size_t i = 0; i < profile->timings.count; i++) {
        KernelTiming *timing = &profile->timings.items[i];
        if (profile->timers[i] > 0)
            timing->seconds = fmin(timing->seconds, profile->timers[i] / (double)calls);
        profile->timers[i] = 0;
    }
}

static void work_out_rates(const Profile *profile, KernelTiming *timing)
{
    timing->flops_per_second = (double)timing->flops / timing->seconds;
    timing->share_of_peak = timing->flops_per_second / (profile->peak * *profile->threads);
    timing->share_of_time = timing->seconds / profile->total.seconds;
}

void profile_finish(Profile *profile)
{
    raise_peak(profile);
    size_t kept = 0;
    FOR_EACH (timing, profile->timings)
        if (isfinite(timing.seconds)) {
            profile->timings.items[kept++] = timing;
            profile->total.seconds += timing.seconds;
            profile->total.flops += timing.flops;
        }
    profile->timings.count = kept;
    for (size_t i = 0; i < kept; i++)
        work_out_rates(profile, &profile->timings.items[i]);
    work_out_rates(profile, &profile->total);
}
