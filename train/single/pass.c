// Calls on the samples of one subset, a batch at a time.
#include "train/single/pass.h"

#include <assert.h>
#include <math.h>

static const char accuracy_name[] = "training.accuracy";

bool pass_create(Pass *pass, const Dataset *dataset, Subset subset, nnc_entry_kind entry,
                 bool shuffled)
{
    const Model *model = dataset->model;
    Arena *arena = model->context->arena;
    int64_t wanted = model->context->options.batch;
    *pass = (Pass){.dataset = dataset, .count = subset.count};
    if (subset.count == 0)
        return true;
    pass->batch = wanted < subset.count ? wanted : subset.count;
    pass->sizes = dataset_sizes(dataset, pass->batch);
    if (!model_ok(model, model->library->check_sizes(entry, pass->sizes)))
        return false;

    // Batch norm cannot train on one value for each feature.
    int64_t remainder = subset.count % pass->batch;
    bool joined = remainder > 0 &&
                  model->library->check_sizes(entry, dataset_sizes(dataset, remainder)) != NNC_OK;
    pass->batch_count = subset.count / pass->batch + (remainder > 0 && !joined);
    pass->feeder = feeder_create(dataset, subset, pass->batch + (joined ? remainder : 0),
                                 shuffled && pass->batch_count > 1);
    pass->order = count_up(arena, subset.count);
    pass->results = NEW_ARRAY(arena, double, (size_t)model->library->loss_count);
    return true;
}

void pass_destroy(Pass *pass)
{
    feeder_destroy(pass->feeder);
    if (pass->queued_losses)
        pass->dataset->model->library->release(pass->dataset->model->instance, pass->queued_losses);
}

int64_t pass_batch_size(const Pass *pass, int64_t done)
{
    return done / pass->batch == pass->batch_count - 1 ? pass->count - done : pass->batch;
}

// Over the members of an ensemble, but those that have diverged.
static double mean_of_finite(const Array *values)
{
    double sum = 0;
    int64_t finite = 0;
    for (int64_t i = 0; i < array_count(values); i++) {
        double value = array_element(values, i);
        sum += isfinite(value) ? value : 0;
        finite += isfinite(value) != 0;
    }
    return finite ? sum / (double)finite : INFINITY;
}

int64_t fewest_samples(const Dataset *dataset)
{
    const nnc_descriptor *library = dataset->model->library;
    return library->check_sizes(NNC_ENTRY_TRAIN_STEP, dataset_sizes(dataset, 1)) == NNC_OK ? 1 : 2;
}

nnc_status pass_call(Pass *pass, nnc_entry_kind entry, int64_t done, double *loss)
{
    return pass_call_on(pass, entry, done, pass_batch_size(pass, done), loss);
}

static nnc_status call(Pass *pass, nnc_entry_kind entry, int64_t done, int64_t count, void *losses)
{
    const Model *model = pass->dataset->model;
    const nnc_descriptor *library = model->library;
    void *const *tensors = feeder_batch(pass->feeder, pass->order + done, count);
    if (!tensors)
        return NNC_ERROR_DEVICE;
    if (library->sample_size >= 0)
        pass->sizes[library->sample_size] = count;
    nnc_status status = library->call(model->instance, entry, pass->sizes, tensors, losses);
    if (status != NNC_ERROR_DIVERGED)
        model_ok(model, status);
    return status;
}

nnc_status pass_call_on(Pass *pass, nnc_entry_kind entry, int64_t done, int64_t count, double *loss)
{
    const nnc_descriptor *library = pass->dataset->model->library;
    nnc_status status = call(pass, entry, done, count, loss ? pass->results : NULL);
    if (loss) {
        Array losses =
            array_over(pass->results, storage_of(library->precision), 1, &library->loss_count);
        *loss = mean_of_finite(&losses);
    }
    return status;
}

bool pass_queue_step(Pass *pass, int64_t done, int number)
{
    const Model *model = pass->dataset->model;
    assert(model->library->loss_count == 1 && number < MOST_QUEUED_STEPS);
    size_t bytes = nnc_element_bytes(model->library->precision);
    if (!pass->queued_losses &&
        !model_ok(model, model->library->allocate(model->instance, MOST_QUEUED_STEPS * bytes,
                                                  &pass->queued_losses)))
        return false;
    return call(pass, NNC_ENTRY_TRAIN_STEP, done, pass_batch_size(pass, done),
                (char *)pass->queued_losses + (size_t)number * bytes) == NNC_OK;
}

nnc_status pass_collect_losses(Pass *pass, int count, double *losses)
{
    const Model *model = pass->dataset->model;
    const nnc_descriptor *library = model->library;
    double stored[MOST_QUEUED_STEPS];
    nnc_status status = library->copy(model->instance, stored, pass->queued_losses,
                                      (size_t)count * nnc_element_bytes(library->precision));
    if (!model_ok(model, status))
        return status;
    Array values = array_over(stored, storage_of(library->precision), 1, &(int64_t){count});
    for (int i = 0; i < count; i++)
        losses[i] = array_element(&values, i);
    status = library->wait(model->instance);
    if (status != NNC_ERROR_DIVERGED)
        model_ok(model, status);
    return status;
}

bool pass_fit(Pass *pass)
{
    for (int64_t done = 0; done < pass->count; done += pass_batch_size(pass, done))
        if (pass_call(pass, NNC_ENTRY_FIT, done, NULL) != NNC_OK)
            return false;
    return true;
}

bool model_classifies(const Model *model)
{
    return model_variable(model, accuracy_name) != NULL;
}

bool pass_evaluate(Pass *pass, Score *score)
{
    const Model *model = pass->dataset->model;
    const nnc_variable *accuracy = model_variable(model, accuracy_name);
    *score = (Score){pass->count ? 0 : NAN, pass->count && accuracy ? 0 : NAN};
    for (int64_t done = 0; done < pass->count; done += pass_batch_size(pass, done)) {
        double loss = 0, weight = (double)pass_batch_size(pass, done) / (double)pass->count;
        if (pass_call(pass, NNC_ENTRY_EVALUATE, done, &loss) != NNC_OK)
            return false;
        score->loss += weight * loss;
        if (!accuracy)
            continue;
        if (!model_ok(model, model->library->get(model->instance, accuracy_name, pass->results,
                                                 accuracy->bytes)))
            return false;
        Array values = model_variable_over(accuracy, pass->results);
        score->accuracy += weight * mean_of_finite(&values);
    }
    return true;
}
