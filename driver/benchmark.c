#include "driver/benchmark.h"

#include "driver/sizes.h"
#include "driver/workload.h"

#include <math.h>
#include <stdlib.h>

// Shorter calls are timed in groups, so that reading the clock costs under a thousandth.
static const double shortest_measurement = 50e-6;
enum { FEWEST_MEASUREMENTS = 3 }; // that have a median

static int compare_seconds(const void *left, const void *right)
{
    double first = *(const double *)left, second = *(const double *)right;
    return (first > second) - (first < second);
}

static bool measure(Workload *workload, Benchmark *benchmark)
{
    Context *context = workload->model->context;
    double seconds;
    // The first call allocates and packs the weights; the second shows how long one takes.
    for (int i = 0; i < 2; i++)
        if (!workload_time(workload, 1, &seconds))
            return false;
    int64_t group = (int64_t)ceil(shortest_measurement / fmax(seconds, 1e-8));
    Profile *profile = NULL;
    if (context->options.profile && !(profile = profile_start(workload->model, workload->sizes)))
        return false;

    LIST(double) measured = {0};
    double deadline = seconds_now() + context->options.seconds;
    while (measured.count < FEWEST_MEASUREMENTS || seconds_now() < deadline) {
        if (!workload_time(workload, group, &seconds))
            return false;
        LIST_PUSH(context->arena, measured, seconds);
        if (profile)
            profile_record(profile, group);
    }
    if (profile)
        profile_finish(profile);
    qsort(measured.items, measured.count, sizeof(double), compare_seconds);
    *benchmark = (Benchmark){.entry = workload->entry,
                             .sizes = workload->sizes,
                             .least_seconds = measured.items[0],
                             .median_seconds = measured.items[measured.count / 2],
                             .calls = (int64_t)measured.count * group,
                             .profile = profile};
    return true;
}

bool benchmark_model(Model *model, Benchmark *benchmark)
{
    Context *context = model->context;
    nnc_entry_kind entry = context->options.train    ? NNC_ENTRY_TRAIN_STEP
                           : context->options.stream ? NNC_ENTRY_STREAM
                                                     : NNC_ENTRY_RUN;
    const int64_t *sizes = choose_library_sizes(context, model->library);
    if (!sizes)
        return false;
    Workload workload = {0};
    bool done = workload_start(&workload, model, entry, sizes) && measure(&workload, benchmark);
    workload_end(&workload);
    return done;
}
