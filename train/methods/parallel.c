// Data-parallel training. The loss, the gradient and the change in the running statistics are each
// the mean over the ranks, weighted by their shares of the batch. Every rank then takes the same
// update, so their weights stay the same.
#include "train/methods/parallel.h"

#include <math.h>
#include <string.h>

// Far above rounding, and far below what a sum or a mean over unequal lengths is off by.
static const double loss_tolerance = 1e-3;

struct Parallel {
    Batches *batches;
    const Model *model;
    const Ranks *ranks;
    size_t element_bytes;
    int64_t fewest; // samples that a call can take
    char *gradients;
    LIST(const nnc_variable *) statistics; // the running ones …
    LIST(char *) before;                   // … as they were before the step
    char *scratch;                         // for the largest
};

typedef struct {
    int64_t number, first, count; // the batch, and its samples
    double weight;
} Share;

static Share share_of(const Parallel *parallel, int64_t number)
{
    int64_t count = parallel->batches->sizes[number], most = count / parallel->fewest;
    int parts = most < parallel->ranks->count ? (int)most : parallel->ranks->count;
    int rank = parallel->ranks->rank;
    if (rank >= parts)
        return (Share){0};
    int64_t first = first_of_part(count, parts, rank), end = first_of_part(count, parts, rank + 1);
    return (Share){number, first, end - first, (double)(end - first) / (double)count};
}

// values = factor × values + sign × others
static void combine(const Parallel *parallel, void *values, size_t count, double factor,
                    double sign, const void *others)
{
    for (size_t i = 0; i < count && parallel->element_bytes == sizeof(float); i++)
        ((float *)values)[i] = (float)(factor * ((float *)values)[i] +
                                       (others ? sign * ((const float *)others)[i] : 0));
    for (size_t i = 0; i < count && parallel->element_bytes == sizeof(double); i++)
        ((double *)values)[i] =
            factor * ((double *)values)[i] + (others ? sign * ((const double *)others)[i] : 0);
}

static bool call_on_share(Parallel *parallel, nnc_entry_kind entry, Share share, double *loss)
{
    Batches *batches = parallel->batches;
    if (share.count &&
        !batches_call_on_part(batches, entry, share.number, share.first, share.count))
        return false;
    *loss = share.count ? share.weight * batches->losses[0] : 0;
    ranks_sum(parallel->ranks, loss, 1, sizeof *loss);
    return true;
}

static bool average_gradients(Parallel *parallel, Share share)
{
    const Model *model = parallel->model;
    size_t count;
    void *own = model->library->gradients(model->instance, &count);
    size_t bytes = count * parallel->element_bytes;
    if (share.count == 0)
        memset(parallel->gradients, 0, bytes);
    else if (!model_ok(model,
                       model->library->copy(model->instance, parallel->gradients, own, bytes)))
        return false;
    combine(parallel, parallel->gradients, count, share.weight, 0, NULL);
    ranks_sum(parallel->ranks, parallel->gradients, count, parallel->element_bytes);
    return model_ok(model, model->library->copy(model->instance, own, parallel->gradients, bytes));
}

// Changes are averaged rather than values, so that frozen statistics keep their bits.
static bool average_statistics(Parallel *parallel, Share share)
{
    const Model *model = parallel->model;
    FOR_EACH (variable, parallel->statistics) {
        char *before = parallel->before.items[variable_index], *change = parallel->scratch;
        size_t count = variable->bytes / parallel->element_bytes;
        if (!model_ok(model, model->library->get(model->instance, variable->name, change,
                                                 variable->bytes)))
            return false;
        combine(parallel, change, count, share.weight, -share.weight, before);
        ranks_sum(parallel->ranks, change, count, parallel->element_bytes);
        combine(parallel, before, count, 1, 1, change);
        if (!model_ok(model, model->library->set(model->instance, variable->name, before,
                                                 variable->bytes)))
            return false;
    }
    return true;
}

bool parallel_step(Parallel *parallel, int64_t number)
{
    const Model *model = parallel->model;
    Share share = share_of(parallel, number);
    double *loss = parallel->batches->losses;
    if (!call_on_share(parallel, NNC_ENTRY_GRADIENT, share, loss))
        return false;
    if (!isfinite(*loss))
        return true;
    if (!average_gradients(parallel, share) || !average_statistics(parallel, share))
        return false;
    // The ranks have the same gradients and weights, so they agree on whether it diverges.
    nnc_status status = model->library->update(model->instance);
    if (status == NNC_OK)
        status = model->library->wait(model->instance);
    *loss = status == NNC_OK ? *loss : NAN;
    return status == NNC_ERROR_DIVERGED || model_ok(model, status);
}

// Weighting by shares gives the batch's gradient only if the loss is a mean over the samples.
static bool check_loss_is_mean(Parallel *parallel)
{
    if (!batches_call(parallel->batches, NNC_ENTRY_EVALUATE, 0))
        return false;
    double whole = parallel->batches->losses[0], joined;
    if (!call_on_share(parallel, NNC_ENTRY_EVALUATE, share_of(parallel, 0), &joined))
        return false;
    // If either is not finite, the first step says so.
    return !isfinite(joined) || !(fabs(whole - joined) > loss_tolerance * fabs(whole) + 1e-6) ||
           fail(parallel->model->context,
                "ranks can share only a loss that is a mean over the samples, but the first batch "
                "gives %g as a whole and %g in parts",
                whole, joined);
}

static bool find_statistics(Parallel *parallel)
{
    const Model *model = parallel->model;
    Arena *arena = model->context->arena;
    size_t largest = 0;
    for (int i = 0; i < model->library->variable_count; i++) {
        const nnc_variable *variable = &model->library->variables[i];
        if (variable->role != NNC_ROLE_STATISTIC || !strstr(variable->name, "running_"))
            continue;
        LIST_PUSH(arena, parallel->statistics, variable);
        LIST_PUSH(arena, parallel->before, allocate_tensor(arena, variable->bytes));
        largest = variable->bytes > largest ? variable->bytes : largest;
        if (!model_ok(model, model->library->get(model->instance, variable->name,
                                                 LIST_LAST(parallel->before), variable->bytes)))
            return false;
    }
    parallel->scratch = allocate_tensor(arena, largest);
    return true;
}

// Batch norm cannot train on one value for each feature.
static int64_t fewest_samples(const Dataset *dataset)
{
    const nnc_descriptor *library = dataset->model->library;
    return library->check_sizes(NNC_ENTRY_TRAIN_STEP, dataset_sizes(dataset, 1)) == NNC_OK ? 1 : 2;
}

Parallel *parallel_create(Batches *batches)
{
    const Model *model = batches->dataset->model;
    Arena *arena = model->context->arena;
    Parallel *parallel = NEW(arena, Parallel);
    *parallel = (Parallel){.batches = batches,
                           .model = model,
                           .ranks = &model->context->ranks,
                           .element_bytes = nnc_element_bytes(model->library->precision),
                           .fewest = fewest_samples(batches->dataset)};
    size_t count;
    model->library->gradients(model->instance, &count);
    parallel->gradients = allocate_tensor(arena, count * parallel->element_bytes);
    return find_statistics(parallel) && check_loss_is_mean(parallel) ? parallel : NULL;
}
