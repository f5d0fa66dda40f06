// nnc bench: times calls on made-up data that is already on the device.
#include "cli/commands/commands.h"
#include "driver/profile.h"
#include "driver/sizes.h"
#include "driver/workload.h"

#include <math.h>
#include <stdlib.h>

// Shorter calls are timed in groups, so that reading the clock costs under a thousandth.
static const double shortest_measurement = 50e-6;
enum { FEWEST_MEASUREMENTS = 3 };

typedef struct {
    Workload workload;
    LIST(double) seconds; // for one call, from each measurement
    int64_t group;        // calls in a measurement
    Profile *profile;     // or NULL
} Bench;

static bool measure(Bench *bench)
{
    const Model *model = bench->workload.model;
    double seconds;
    // The first call allocates and packs the weights; the second shows how long one takes.
    for (int i = 0; i < 2; i++)
        if (!workload_time(&bench->workload, 1, &seconds))
            return false;
    bench->group = (int64_t)ceil(shortest_measurement / fmax(seconds, 1e-8));
    if (model->context->options.profile) {
        bench->profile = profile_start(model, bench->workload.sizes);
        if (!bench->profile)
            return false;
    }
    double deadline = seconds_now() + model->context->options.seconds;
    while (bench->seconds.count < FEWEST_MEASUREMENTS || seconds_now() < deadline) {
        if (!workload_time(&bench->workload, bench->group, &seconds))
            return false;
        LIST_PUSH(model->context->arena, bench->seconds, seconds);
        if (bench->profile)
            profile_record(bench->profile, bench->group);
    }
    if (bench->profile)
        profile_finish(bench->profile);
    return true;
}

static int compare_seconds(const void *left, const void *right)
{
    double first = *(const double *)left, second = *(const double *)right;
    return (first > second) - (first < second);
}

static void print_result(Bench *bench)
{
    const Model *model = bench->workload.model;
    Context *context = model->context;
    qsort(bench->seconds.items, bench->seconds.count, sizeof(double), compare_seconds);
    double least = 1e6 * bench->seconds.items[0];
    double median = 1e6 * bench->seconds.items[bench->seconds.count / 2];
    json_int_t calls = (json_int_t)bench->seconds.count * bench->group;
    const char *device = model->library->device_text(model->instance);
    const char *entry = model->library->entries[bench->workload.entry].name;
    StringList names = model_size_names(model);
    if (context->options.json) {
        json_t *object =
            json_pack("{sf sf sI ss ss ss so}", "min_us", least, "median_us", median, "calls",
                      calls, "model", model->library->name, "entry", entry, "device", device,
                      "sizes", sizes_json(names, bench->workload.sizes));
        if (bench->profile)
            profile_add_json(bench->profile, object);
        puts(json_text(context->arena, object));
        return;
    }
    printf("%s_%s, %s, on %s\nmin %.2f µs, median %.2f µs, over %lld calls\n", model->library->name,
           entry, sizes_text(context->arena, names, bench->workload.sizes), device, least, median,
           (long long)calls);
    if (bench->profile)
        profile_print(bench->profile);
}

static bool run_bench(Model *model)
{
    Context *context = model->context;
    nnc_entry_kind entry = context->options.train    ? NNC_ENTRY_TRAIN_STEP
                           : context->options.stream ? NNC_ENTRY_STREAM
                                                     : NNC_ENTRY_RUN;
    const int64_t *sizes = choose_library_sizes(context, model->library);
    Bench bench = {0};
    bool done = sizes && workload_start(&bench.workload, model, entry, sizes) && measure(&bench);
    if (done)
        print_result(&bench);
    workload_end(&bench.workload);
    return done;
}

bool command_bench(Context *context)
{
    if (context->options.profile && !profile_check_options(context))
        return false;
    return with_model(context, context->options.train, run_bench);
}
