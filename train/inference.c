// Inference on a whole dataset. Batches and chunks are the same thing along different axes.
#include "train/inference.h"

#include "driver/finding.h"
#include "train/media/collection.h"
#include "train/media/gallery.h"

#include <assert.h>
#include <string.h>

// Without --batch, so that a folder of any size can be run.
enum { FILES_IN_A_BATCH = 32 };

typedef struct {
    const Dataset *dataset;
    DataBindingList outputs;
    void **tensors;
    void **buffers; // for inputs that need converting; the first part is the largest
} InferenceRun;

// Gives the input its part [first, first + count) along the axis, or all of it if that is -1.
static void feed(InferenceRun *inference, const DataBinding *input, int axis, int64_t first,
                 int64_t count)
{
    Array part = axis < 0 ? input->array : array_slice(&input->array, axis, first, count);
    Storage storage = storage_of(input->tensor->element);
    void **buffer = &inference->buffers[input->index];
    if (part.storage == storage && !part.swapped && array_is_contiguous(&part) &&
        (uintptr_t)part.data % (uintptr_t)storage_bytes(storage) == 0) {
        inference->tensors[input->index] = (void *)part.data;
        return;
    }
    if (!*buffer)
        *buffer = allocate_tensor(inference->dataset->model->context->arena,
                                  (size_t)(array_count(&part) * storage_bytes(storage)));
    array_copy(&part, storage, *buffer);
    inference->tensors[input->index] = *buffer;
}

// Copies one call's part into the whole result.
static void collect(const InferenceRun *inference, const DataBinding *output, int axis,
                    int64_t first, int64_t count)
{
    const Array *whole = &output->array;
    const char *part = inference->tensors[output->index];
    int64_t stride = whole->strides[axis];
    assert(first + count <= whole->shape[axis]);
    for (int64_t at = 0; at < (int64_t)array_bytes(whole); at += stride * whole->shape[axis]) {
        memcpy((char *)whole->data + at + first * stride, part, (size_t)(count * stride));
        part += count * stride;
    }
}

// Gives the output room for a call at these sizes, apart from its whole result.
static void allocate_part(InferenceRun *inference, const DataBinding *output, const int64_t *sizes)
{
    const Model *model = inference->dataset->model;
    Array part = model_tensor_layout(model, output->index, sizes);
    inference->tensors[output->index] = allocate_tensor(model->context->arena, array_bytes(&part));
}

static bool call(const InferenceRun *inference, nnc_entry_kind entry, const int64_t *sizes)
{
    const Model *model = inference->dataset->model;
    ModelCall made = {model, entry, sizes, inference->tensors};
    return model_ok(model,
                    model->library->call(model->instance, entry, sizes, made.tensors, NULL)) &&
           (!model->inspector || model->inspector->after_call(model->inspector, &made));
}

static bool run_at_once(InferenceRun *inference)
{
    FOR_EACH (input, inference->dataset->bindings)
        feed(inference, input, -1, 0, 0);
    return call(inference, inference->dataset->entry, inference->dataset->sizes);
}

// Once some outputs are named, nothing is done with the others, unless there is a summary to give.
static bool is_kept_whole(const Dataset *dataset, const DataBinding *output)
{
    const Options *options = &dataset->model->context->options;
    return options->watches.count > 0 ||
           (output->argument ? !output->gallery : options->outputs.count == 0);
}

static bool feed_samples(InferenceRun *inference, const DataBinding *input, int64_t first,
                         int64_t count)
{
    if (!binding_is_in_files(input)) {
        feed(inference, input, input->tensor->sample_axis, first, count);
        return true;
    }
    void **buffer = &inference->buffers[input->index];
    if (!*buffer)
        *buffer = allocate_tensor(inference->dataset->model->context->arena,
                                  array_bytes(&input->array) / (size_t)input->array.shape[0] *
                                      (size_t)count);
    inference->tensors[input->index] = *buffer;
    return collection_decode(input->collection, NULL, first, count, *buffer);
}

static bool take_samples(const InferenceRun *inference, const DataBinding *output, int64_t first,
                         int64_t count)
{
    if (output->array.data)
        collect(inference, output, output->tensor->sample_axis, first, count);
    if (output->array.data || !output->gallery)
        return true;
    Array part = output->array;
    part.data = inference->tensors[output->index];
    part.shape[0] = count;
    return gallery_write(output->gallery, &part, first);
}

static bool run_finding_lengths(InferenceRun *inference)
{
    const Dataset *dataset = inference->dataset;
    const Model *model = dataset->model;
    FOR_EACH (input, dataset->bindings)
        feed(inference, input, -1, 0, 0);
    int64_t *sizes = dataset_sizes(dataset, dataset->samples);
    if (!model_run_finding(model, sizes, inference->tensors))
        return false;
    FOR_EACH (output, inference->outputs) {
        output->array = model_tensor_layout(model, output->index, sizes);
        output->array.data = inference->tensors[output->index];
    }
    ModelCall made = {model, NNC_ENTRY_RUN, sizes, inference->tensors};
    return !model->inspector || model->inspector->after_call(model->inspector, &made);
}

static bool run_in_batches(InferenceRun *inference, int64_t batch)
{
    const Dataset *dataset = inference->dataset;
    FOR_EACH (output, inference->outputs) {
        allocate_part(inference, output, dataset_sizes(dataset, batch));
        output->array = model_tensor_layout(dataset->model, output->index, dataset->sizes);
        if (is_kept_whole(dataset, output))
            output->array.data =
                allocate_tensor(dataset->model->context->arena, array_bytes(&output->array));
    }
    for (int64_t first = 0; first < dataset->samples; first += batch) {
        int64_t count = dataset->samples - first < batch ? dataset->samples - first : batch;
        FOR_EACH (input, dataset->bindings)
            if (!feed_samples(inference, input, first, count))
                return false;
        if (!call(inference, dataset->entry, dataset_sizes(dataset, count)))
            return false;
        FOR_EACH (output, inference->outputs)
            if (!take_samples(inference, output, first, count))
                return false;
    }
    return true;
}

// A mask's lengths count the steps of each chunk.
static void feed_lengths(InferenceRun *inference, const DataBinding *input, int64_t first,
                         int64_t steps)
{
    int64_t count = array_count(&input->array);
    void **buffer = &inference->buffers[input->index];
    if (!*buffer)
        *buffer = NEW_ARRAY(inference->dataset->model->context->arena, int32_t, count);
    int32_t *lengths = inference->tensors[input->index] = *buffer;
    array_copy(&input->array, STORAGE_I32, lengths);
    for (int64_t i = 0; i < count; i++)
        lengths[i] = lengths[i] < first           ? 0
                     : lengths[i] - first < steps ? lengths[i] - first
                                                  : steps;
}

// Whether the most that it may hold follows the length of the stream's sequences.
static bool is_lengths(const Dataset *dataset, const DataBinding *input)
{
    const nnc_descriptor *library = dataset->model->library;
    int64_t longer[library->size_count], low, end, longer_end;
    memcpy(longer, dataset->sizes, sizeof longer);
    longer[library->time_size]++;
    return library->range(input->index, dataset->sizes, &low, &end) &&
           library->range(input->index, longer, &low, &longer_end) && end != longer_end;
}

// `made` counts each output's steps so far. One without a time axis is overwritten in place.
static bool stream_chunk(InferenceRun *inference, const int64_t *sizes, int64_t first,
                         int64_t *made, int64_t *coming)
{
    const Model *model = inference->dataset->model;
    int64_t steps = sizes[model->library->time_size];
    FOR_EACH (input, inference->dataset->bindings)
        if (is_lengths(inference->dataset, input))
            feed_lengths(inference, input, first, steps);
        else
            feed(inference, input, input->tensor->time_axis, first, steps);
    FOR_EACH (output, inference->outputs) {
        int64_t shape[NNC_MAX_RANK];
        if (!model_ok(model,
                      model->library->stream_shape(model->instance, output->index, steps, shape)))
            return false;
        coming[output_index] = output->tensor->time_axis < 0 ? 0 : shape[output->tensor->time_axis];
    }
    if (!call(inference, NNC_ENTRY_STREAM, sizes))
        return false;
    FOR_EACH (output, inference->outputs) {
        if (coming[output_index] > 0)
            collect(inference, output, output->tensor->time_axis, made[output_index],
                    coming[output_index]);
        made[output_index] += coming[output_index];
    }
    return true;
}

static bool run_as_stream(InferenceRun *inference, int64_t chunk)
{
    const Dataset *dataset = inference->dataset;
    const Model *model = dataset->model;
    Arena *arena = model->context->arena;
    int64_t *sizes = dataset_sizes(dataset, dataset->samples);
    int64_t *steps = &sizes[model->library->time_size], length = *steps;
    *steps = chunk < length ? chunk : length;
    if (!model_ok(model, model->library->reset(model->instance, sizes)))
        return false;
    FOR_EACH (output, inference->outputs)
        if (output->tensor->time_axis >= 0)
            allocate_part(inference, output, dataset->sizes);
    int64_t *made = NEW_ARRAY(arena, int64_t, inference->outputs.count);
    int64_t *coming = NEW_ARRAY(arena, int64_t, inference->outputs.count);
    for (int64_t first = 0; first < length; first += chunk) {
        *steps = length - first < chunk ? length - first : chunk;
        if (!stream_chunk(inference, sizes, first, made, coming))
            return false;
    }
    FOR_EACH (output, inference->outputs)
        assert(output->tensor->time_axis < 0 ||
               made[output_index] == output->array.shape[output->tensor->time_axis]);
    return true;
}

// --batch is there to save memory, and must not change the result. `batch` stays 0 for one call.
static bool choose_batches(const Dataset *dataset, DataBindingList outputs, int64_t *batch)
{
    Context *context = dataset->model->context;
    const nnc_descriptor *library = dataset->model->library;
    int64_t given = context->options.batch;
    bool has_files = dataset_collection(dataset) && !context->options.stream;
    int64_t wanted = given || !has_files ? given : FILES_IN_A_BATCH;
    if (wanted == 0 || wanted >= dataset->samples)
        return true;
    FOR_EACH (output, outputs)
        if (output->tensor->sample_axis < 0)
            return !given ||
                   misuse(context, "--batch cannot be used: '%s' is one result for all the samples",
                          output->tensor->name);
    const char *layer = library->mixing_layer;
    if (layer && given)
        notify(context, "all the samples run in one call despite --batch: %s may combine them",
               layer);
    *batch = layer ? 0 : wanted;
    return true;
}

bool infer(const Dataset *dataset, DataBindingList outputs)
{
    const Model *model = dataset->model;
    const Options *options = &model->context->options;
    Arena *arena = model->context->arena;
    int64_t batch = 0;
    if (!choose_batches(dataset, outputs, &batch))
        return false;
    const int64_t *sizes = batch ? dataset_sizes(dataset, batch) : dataset->sizes;
    if (!model_ok(model, model->library->check_sizes(dataset->entry, sizes)) ||
        (!batch && !dataset_load(dataset)))
        return false;

    size_t count = (size_t)model->library->tensor_count;
    InferenceRun inference = {dataset, outputs, NEW_ARRAY(arena, void *, count),
                              NEW_ARRAY(arena, void *, count)};
    if (batch)
        return run_in_batches(&inference, batch);
    if (model->library->found && !options->stream)
        return run_finding_lengths(&inference);
    FOR_EACH (output, outputs) {
        output->array = model_tensor_layout(model, output->index, dataset->sizes);
        output->array.data = inference.tensors[output->index] =
            allocate_tensor(arena, array_bytes(&output->array));
    }
    if (options->stream && dataset->samples > 0)
        return run_as_stream(&inference, options->stream);
    return run_at_once(&inference);
}
