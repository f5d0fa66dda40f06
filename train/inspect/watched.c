#include "train/inspect/watched.h"

#include "driver/inspect/find_nan.h"
#include "driver/inspect/watch.h"
#include "ir/tensor/watch.h"
#include "support/columns.h"

#include <math.h>
#include <string.h>

static bool bind_watch(Model *model, Watch watch, DataBindingList *outputs)
{
    Context *context = model->context;
    const char *name = watched_output_name(context->arena, watch.name);
    if (watch.path && !*watch.path)
        return misuse(context, "--watch %s= names no file", watch.name);
    FOR_EACH (output, *outputs)
        if (strcmp(output->tensor->name, name) == 0)
            return misuse(context, "--watch gives '%s' twice", watch.name);
    DataBinding *binding = NEW(context->arena, DataBinding);
    for (int i = 0; i < model->library->tensor_count; i++)
        if (strcmp(model->library->tensors[i].name, name) == 0) {
            *binding = (DataBinding){i, &model->library->tensors[i], .argument = watch.path};
            LIST_PUSH(context->arena, *outputs, binding);
            return true;
        }
    return misuse(context, "--watch needs the model's source");
}

bool start_inspecting(Model *model, DataBindingList *outputs)
{
    Context *context = model->context;
    const Options *options = &context->options;
    if (options->find_nan && !model->reference)
        return misuse(context, "--find-nan needs the model's source");
    if (options->find_nan && options->stream)
        return misuse(context, "give --stream or --find-nan, not both: a whole run has the same "
                               "results, and can be looked into");
    if (options->find_nan)
        model->inspector = nan_inspector(context->arena);
    FOR_EACH (argument, options->watches)
        if (!bind_watch(model, parse_watch(context->arena, argument), outputs))
            return false;
    return true;
}

// Of the finite elements, by Welford's method.
typedef struct {
    int64_t count, zeros, nans, infinities;
    double least, most, mean, squares;
} Statistics;

static bool add_values(const double *values, int64_t count, void *context)
{
    Statistics *statistics = context;
    for (int64_t i = 0; i < count; i++) {
        double value = values[i], distance = value - statistics->mean;
        statistics->nans += isnan(value) != 0;
        statistics->infinities += isinf(value) != 0;
        if (!isfinite(value))
            continue;
        statistics->zeros += value == 0;
        statistics->least = fmin(statistics->least, value);
        statistics->most = fmax(statistics->most, value);
        statistics->mean += distance / (double)++statistics->count;
        statistics->squares += distance * (value - statistics->mean);
    }
    return true;
}

static void add_summary(Columns *table, const char *name, const Array *array)
{
    Arena *arena = table->arena;
    Statistics of = {.least = INFINITY, .most = -INFINITY};
    array_visit(array, add_values, &of);
    columns_add(table, "%s", name);
    columns_add(table, "%s", extents_text(arena, array->rank, array->shape));
    double figures[] = {of.least, of.most, of.mean, sqrt(of.squares / (double)of.count)};
    for (size_t i = 0; i < COUNT_OF(figures); i++)
        columns_add(table, "%s", of.count ? arena_format(arena, "%.4g", figures[i]) : "-");
    columns_add(table, "%.1f%%", 100 * (double)of.zeros / fmax(1, (double)array_count(array)));
    columns_add(table, "%lld", (long long)of.nans);
    columns_add(table, "%lld", (long long)of.infinities);
}

const char *summarize_watched(Arena *arena, DataBindingList outputs)
{
    Columns table =
        columns_create(arena, "value shape >least >most >mean >deviation >zeros >NaN >infinite");
    FOR_EACH (output, outputs)
        if (watched_value_name(output->tensor->name))
            add_summary(&table, watched_value_name(output->tensor->name), &output->array);
    return columns_text(&table);
}
