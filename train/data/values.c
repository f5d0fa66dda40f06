// Finds elements that a tensor cannot take, and says where they are in the file.
#include "train/data/dataset.h"

#include <math.h>
#include <string.h>

typedef struct {
    const Dataset *dataset;
    const DataBinding *binding;
    bool whole, finite;
    double least, most;
    int64_t place; // of the next element; after a failed visit, of the bad one
} Inspection;

const char *place_text(Arena *arena, const Array *file, int64_t place)
{
    if (file->lines)
        return arena_format(arena, "%s:%lld, %s", data_path(arena, file->name),
                            (long long)file->lines[place / file->shape[1]],
                            file->columns.items[place % file->shape[1]]);
    int64_t index[ARRAY_MAX_RANK] = {0};
    for (int d = file->rank - 1; d >= 0; d--) {
        index[d] = place % file->shape[d];
        place /= file->shape[d];
    }
    const char *row = arena_format(arena, "%s, row %lld (from 0)", file->name, (long long)index[0]);
    return file->rank <= 1
               ? row
               : arena_format(arena, "%s, at %s", row, extents_text(arena, file->rank, index));
}

// Whether the element lies past the end of its sequence, where `mask` lets it hold anything. The
// library knows exactly which do; this errs towards yes, and leaves the rest to the library.
static bool may_be_absent(const Dataset *dataset, const DataBinding *binding, int64_t place)
{
    const nnc_tensor *tensor = binding->tensor;
    if (is_past_samples(dataset, binding, place))
        return true;
    if (tensor->sample_axis < 0 || tensor->rank != tensor->sample_axis + 3)
        return false;
    const int64_t *shape = binding->array.shape + tensor->sample_axis;
    bool time_is_last = tensor->feature_axis != tensor->rank - 1;
    int64_t steps = shape[time_is_last ? 2 : 1], sample = place / (shape[1] * shape[2]);
    int64_t step = (time_is_last ? place : place / shape[2]) % steps;
    FOR_EACH (lengths, dataset->bindings) {
        int64_t low, end;
        if (!tensor_is_length(lengths->tensor) ||
            !dataset->model->library->range(lengths->index, dataset->sizes, &low, &end))
            continue;
        double length = array_element(&lengths->array, sample % array_count(&lengths->array));
        // After a stride the tensor has fewer steps than the lengths count.
        if ((double)step >= floor(length * (double)steps / (double)(end - 1)))
            return true;
    }
    return false;
}

static bool is_acceptable(const Inspection *inspection, double value)
{
    if (!isfinite(value))
        return !inspection->finite && !inspection->whole;
    return value >= inspection->least && value <= inspection->most &&
           (!inspection->whole || value == trunc(value));
}

static bool inspect_run(const double *values, int64_t count, void *context)
{
    Inspection *inspection = context;
    for (int64_t i = 0; i < count; i++, inspection->place++)
        if (!is_acceptable(inspection, values[i]) &&
            !may_be_absent(inspection->dataset, inspection->binding, inspection->place))
            return false;
    return true;
}

static void set_limits(Inspection *inspection)
{
    const Dataset *dataset = inspection->dataset;
    Storage storage = storage_of(inspection->binding->tensor->element);
    int64_t low, end;
    bool ranged =
        dataset->model->library->range(inspection->binding->index, dataset->sizes, &low, &end);
    inspection->whole = storage_kind(storage) != 'f';
    inspection->least = fmax(ranged ? (double)low : -INFINITY, storage_least(storage));
    inspection->most = fmin(ranged ? (double)(end - 1) : INFINITY, storage_most(storage));
}

static bool report_value(const Inspection *inspection)
{
    Context *context = inspection->dataset->model->context;
    const DataBinding *binding = inspection->binding;
    const char *place = place_text(context->arena, &binding->file, inspection->place);
    const char *name = binding->tensor->name, *meaning = binding->tensor->meaning;
    double value = array_element(&binding->file, inspection->place);
    if (!isfinite(value))
        return fail(context, "%s: '%s' needs a finite number here, not %s", place, name,
                    isnan(value) ? "NaN" : "infinity");
    if (inspection->whole && value != trunc(value))
        return fail(context, "%s: '%s' takes whole numbers, not %.15g", place, name, value);
    fail(context, "%s: %s %.15g is out of range: '%s' takes %.10g to %.10g", place,
         meaning ? meaning : "the value", value, name, inspection->least, inspection->most);
    if (meaning && inspection->least == 0 && value == inspection->most + 1)
        report_help(&context->diagnostics, "%ss count from 0; if yours count from 1, subtract 1",
                    meaning);
    return false;
}

bool check_values(const Dataset *dataset, const DataBinding *binding, bool training)
{
    Inspection inspection = {.dataset = dataset, .binding = binding, .finite = training};
    set_limits(&inspection);
    // Spares a large mapped file one pass.
    Storage given = binding->file.storage;
    bool is_within =
        storage_least(given) >= inspection.least && storage_most(given) <= inspection.most;
    bool fits = storage_kind(given) != 'f' ||
                (!training && !inspection.whole && given != STORAGE_LONG_DOUBLE);
    if (is_within && fits)
        return true;
    return array_visit(&binding->file, inspect_run, &inspection) || report_value(&inspection);
}
