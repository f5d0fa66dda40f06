#include "driver/workload.h"

#include "driver/random.h"

#include <string.h>

// Fractions suit every loss as targets. Lengths are full, so that no work is skipped.
static double *make_up_values(const Workload *workload, int index, int64_t count)
{
    const nnc_descriptor *library = workload->model->library;
    const nnc_tensor *tensor = &library->tensors[index];
    int64_t low = 0, end = 1;
    library->range(index, workload->sizes, &low, &end);
    if (tensor->meaning && strcmp(tensor->meaning, "length") == 0)
        low = end - 1;
    double *values = NEW_ARRAY(workload->model->context->arena, double, (size_t)count);
    uint64_t state = (uint64_t)index;
    for (int64_t i = 0; i < count; i++)
        values[i] = (double)low + random_fraction(&state) * (double)(end - low);
    return values;
}

static bool make_tensor(Workload *workload, int index)
{
    Model *model = workload->model;
    Array layout = model_tensor_layout(model, index, workload->sizes);
    // A whole run on so few steps may give fewer than a chunk in mid-stream does, or none.
    int time_axis = model->library->tensors[index].time_axis;
    if (workload->entry == NNC_ENTRY_STREAM && time_axis >= 0 &&
        layout.shape[time_axis] < model->context->options.stream)
        layout.shape[time_axis] = model->context->options.stream;
    size_t bytes = array_bytes(&layout);
    if (!model_ok(model,
                  model->library->allocate(model->instance, bytes, &workload->tensors[index])))
        return false;
    if (model->library->tensors[index].role == NNC_ROLE_OUTPUT)
        return true;
    Array values = array_over(make_up_values(workload, index, array_count(&layout)), STORAGE_F64,
                              layout.rank, layout.shape);
    void *converted = allocate_tensor(model->context->arena, bytes);
    array_copy(&values, layout.storage, converted);
    return model_ok(
        model, model->library->copy(model->instance, workload->tensors[index], converted, bytes));
}

static bool prepare(Workload *workload, nnc_entry_kind kind)
{
    const nnc_descriptor *library = workload->model->library;
    const nnc_entry *entry = &library->entries[kind];
    if (!model_ok(workload->model, library->check_sizes(kind, workload->sizes)))
        return false;
    for (int i = 0; i < entry->tensor_count; i++) {
        int index = entry->tensors[i];
        if (!workload->tensors[index] && library->tensors[index].role != NNC_ROLE_INPUT_GRADIENT &&
            !make_tensor(workload, index))
            return false;
    }
    return true;
}

// A stream with a capacity starts again when it is full, which counts towards the time.
static nnc_status make_room_in_stream(Workload *workload)
{
    const Model *model = workload->model;
    int64_t chunk = model->context->options.stream, capacity = model->library->stream_capacity;
    bool restart =
        workload->streamed == 0 || (capacity > 0 && workload->streamed + chunk > capacity);
    workload->streamed = (restart ? 0 : workload->streamed) + chunk;
    return restart ? model->library->reset(model->instance, workload->sizes) : NNC_OK;
}

static nnc_status call_once(const Workload *workload, nnc_entry_kind entry)
{
    const nnc_descriptor *library = workload->model->library;
    nnc_instance *instance = workload->model->instance;
    if (!library->found)
        return library->call(instance, entry, workload->sizes, workload->tensors, NULL);
    int64_t lengths[library->size_count + 1];
    memcpy(lengths, workload->sizes, (size_t)library->size_count * sizeof *lengths);
    return library->found->run(instance, lengths, workload->tensors);
}

static bool time_calls(Workload *workload, nnc_entry_kind entry, int64_t count, double *seconds)
{
    const Model *model = workload->model;
    nnc_status status = NNC_OK;
    double start = seconds_now();
    for (int64_t i = 0; i < count && status == NNC_OK; i++) {
        if (entry == NNC_ENTRY_STREAM)
            status = make_room_in_stream(workload);
        if (status == NNC_OK)
            status = call_once(workload, entry);
        if (status == NNC_OK)
            status = model->library->wait(model->instance);
    }
    *seconds = (seconds_now() - start) / (double)count;
    return model_ok(model, status);
}

bool workload_start(Workload *workload, Model *model, nnc_entry_kind entry, const int64_t *sizes)
{
    const nnc_descriptor *library = model->library;
    *workload = (Workload){
        model, entry, sizes,
        .tensors = NEW_ARRAY(model->context->arena, void *, (size_t)library->tensor_count)};
    if (!prepare(workload, entry))
        return false;
    return library->is_fitted(model->instance) || !library->entries[NNC_ENTRY_FIT].name ||
           (prepare(workload, NNC_ENTRY_FIT) &&
            time_calls(workload, NNC_ENTRY_FIT, 1, &(double){0}));
}

bool workload_time(Workload *workload, int64_t count, double *seconds)
{
    return time_calls(workload, workload->entry, count, seconds);
}

void workload_end(Workload *workload)
{
    const Model *model = workload->model;
    for (int i = 0; model && i < model->library->tensor_count; i++)
        if (workload->tensors[i])
            model->library->release(model->instance, workload->tensors[i]);
}
