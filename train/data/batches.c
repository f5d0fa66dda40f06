// Cuts each member's samples into batches, and calls the model on them.
#include "train/data/batches.h"

#include <math.h>

static const char accuracy_name[] = "training.accuracy";

static const int64_t *extents_for(Batches *batches, int64_t samples)
{
    int sample_size = batches->cohort->model->library->sample_size;
    if (sample_size >= 0)
        batches->extents[sample_size] = samples;
    return batches->extents;
}

static int64_t wanted_size(const Batches *batches)
{
    return batches->cohort->model->context->options.batch;
}

static int64_t size_of_batch(const Batches *batches, int64_t samples, int64_t count, int64_t number)
{
    int64_t wanted = wanted_size(batches);
    return number >= count ? 0 : number + 1 < count ? wanted : samples - number * wanted;
}

// Batch norm cannot train on one value for each feature, so such a remainder is no batch.
static bool count_batches(Batches *batches, nnc_entry_kind entry, int64_t samples, int64_t *count)
{
    const Model *model = batches->cohort->model;
    const nnc_descriptor *library = model->library;
    int64_t size = wanted_size(batches) < samples ? wanted_size(batches) : samples;
    int64_t remainder = samples % size;
    *count = samples / size +
             (remainder && library->check_sizes(entry, extents_for(batches, remainder)) == NNC_OK);
    return model_ok(model, library->check_sizes(entry, extents_for(batches, size)));
}

// The sizes follow from all the members, so that they do not depend on the number of ranks.
bool batches_create(Batches *batches, const Dataset *dataset, const Cohort *cohort,
                    const Subset *subsets, nnc_entry_kind entry, bool own_orders)
{
    Arena *arena = cohort->model->context->arena;
    *batches = (Batches){dataset, cohort, .subsets = subsets + cohort->first};
    if (subsets->count == 0)
        return true;
    batches->extents = dataset_sizes(dataset, 0);
    int64_t *counts = NEW_ARRAY(arena, int64_t, (size_t)cohort->total), longest = 0, capacity = 0;
    for (int64_t member = 0; member < cohort->total; member++) {
        if (!count_batches(batches, entry, subsets[member].count, &counts[member]))
            return false;
        batches->count = counts[member] > batches->count ? counts[member] : batches->count;
        longest = subsets[member].count > longest ? subsets[member].count : longest;
    }
    batches->sizes = NEW_ARRAY(arena, int64_t, (size_t)batches->count);
    for (int64_t member = 0; member < cohort->total; member++)
        for (int64_t number = 0; number < counts[member]; number++) {
            int64_t size = size_of_batch(batches, subsets[member].count, counts[member], number);
            batches->sizes[number] = size > batches->sizes[number] ? size : batches->sizes[number];
            capacity = size > capacity ? size : capacity;
        }
    batches->counts = counts + cohort->first;
    batches->stride = own_orders && batches->count > 1 ? longest : 0;
    batches->orders =
        NEW_ARRAY(arena, int64_t, (size_t)(longest + (cohort->count - 1) * batches->stride));
    batches_unshuffle(batches);
    batches->taken = NEW_ARRAY(arena, Batch, (size_t)cohort->count);
    batches->samples = cohort_numbers(cohort);
    batches->losses = cohort_numbers(cohort);
    batches->accuracies = cohort_numbers(cohort);
    batches->feeder =
        feeder_create(dataset, cohort, batches->subsets, capacity, batches->count == 1);
    return true;
}

void batches_destroy(Batches *batches)
{
    feeder_destroy(batches->feeder);
}

void batches_unshuffle(Batches *batches)
{
    for (int64_t i = 0; i < batches->cohort->count; i++)
        for (int64_t place = 0; place < batches->subsets[i].count; place++)
            batches->orders[i * batches->stride + place] = place;
}

void batches_shuffle(Batches *batches, int64_t seed, int64_t epoch)
{
    const Cohort *cohort = batches->cohort;
    for (int64_t i = 0; i < (batches->stride ? cohort->count : 1); i++)
        if (batches->counts[i] > 1)
            shuffle(batches->orders + i * batches->stride, batches->subsets[i].count,
                    seed + (batches->stride ? cohort->first + i : 0), epoch);
}

// The same part of the batch after the numbered one, if there is any.
static void foresee_next(Batches *batches, int64_t number, int64_t first, int64_t most)
{
    int64_t left =
        size_of_batch(batches, batches->subsets->count, *batches->counts, number + 1) - first;
    if (left > 0)
        feeder_foresee(batches->feeder,
                       (Batch){batches->orders + (number + 1) * wanted_size(batches) + first,
                               left < most ? left : most});
}

void **batches_prepare(Batches *batches, nnc_entry_kind entry, int64_t number, const bool *active)
{
    for (int64_t i = 0; i < batches->cohort->count; i++) {
        int64_t size =
            size_of_batch(batches, batches->subsets[i].count, batches->counts[i], number);
        int64_t first = i * batches->stride + number * wanted_size(batches);
        batches->taken[i] = (Batch){batches->orders + first, size};
        batches->samples[i] = !active || active[i] ? (double)size : 0;
    }
    int64_t size = batches->sizes[number];
    extents_for(batches, size);
    // Fitting leaves out what is not finite, and knows nothing of each member's count.
    void **tensors =
        cohort_set_samples(batches->cohort, batches->samples)
            ? feeder_tensors(batches->feeder, batches->taken, size, entry == NNC_ENTRY_FIT)
            : NULL;
    if (tensors)
        foresee_next(batches, number, 0, INT64_MAX);
    return tensors;
}

static bool call(Batches *batches, nnc_entry_kind entry, void **tensors)
{
    const Model *model = batches->cohort->model;
    if (!tensors)
        return false;
    void *losses = entry == NNC_ENTRY_FIT ? NULL : batches->losses;
    nnc_status status =
        model->library->call(model->instance, entry, batches->extents, tensors, losses);
    return read_losses(model, status, losses, losses ? batches->cohort->count : 0);
}

bool batches_call(Batches *batches, nnc_entry_kind entry, int64_t number)
{
    return call(batches, entry, batches_prepare(batches, entry, number, NULL));
}

bool batches_call_on_part(Batches *batches, nnc_entry_kind entry, int64_t number, int64_t first,
                          int64_t count)
{
    Batch part = {batches->orders + number * wanted_size(batches) + first, count};
    extents_for(batches, count);
    void **tensors = feeder_tensors(batches->feeder, &part, count, false);
    if (tensors)
        foresee_next(batches, number, first, count);
    return call(batches, entry, tensors);
}

bool read_losses(const Model *model, nnc_status status, double *losses, int64_t count)
{
    widen(losses, model->library->precision, count);
    return status == NNC_ERROR_DIVERGED || model_ok(model, status);
}

bool model_classifies(const Model *model)
{
    return model_variable(model, accuracy_name) != NULL;
}

bool read_accuracies(const Cohort *cohort, double *accuracies)
{
    for (int64_t i = 0; i < cohort->count; i++)
        accuracies[i] = NAN;
    return !model_classifies(cohort->model) || get_each(cohort->model, accuracy_name, accuracies);
}
