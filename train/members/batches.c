// Gathers each member's own samples for a call.
#include "train/members/cohort.h"

#include <string.h>

// Repeated, it is NaN in both precisions.
enum { BLANK_BYTE = 0xff };

static size_t sample_bytes(const Binding *binding)
{
    size_t bytes = nnc_element_bytes(binding->tensor->element);
    for (int d = binding->tensor->sample_axis + 1; d < binding->array.rank; d++)
        bytes *= (size_t)binding->array.shape[d];
    return bytes;
}

static size_t tensor_bytes(const Cohort *cohort, const Binding *binding, int64_t samples)
{
    return (size_t)((binding->tensor->sample_axis ? cohort->count : 1) * samples) *
           sample_bytes(binding);
}

Batch batch_create(const Cohort *cohort, int64_t capacity)
{
    Arena *arena = cohort->context->arena;
    size_t tensor_count = (size_t)cohort->model->library->tensor_count;
    Batch batch = {cohort,
                   capacity,
                   dataset_sizes(cohort->dataset, capacity),
                   NEW_ARRAY(arena, void *, tensor_count),
                   NEW_ARRAY(arena, char *, tensor_count),
                   NEW_ARRAY(arena, void *, tensor_count),
                   NEW_ARRAY(arena, double, (size_t)cohort->count)};
    FOR_EACH (binding, cohort->dataset->bindings)
        batch.staged[binding->index] =
            allocate_tensor(arena, tensor_bytes(cohort, binding, capacity));
    return batch;
}

void batch_destroy(Batch *batch)
{
    const Model *model = batch->cohort ? batch->cohort->model : NULL;
    for (int i = 0; model && i < model->library->tensor_count; i++) {
        if (batch->resident[i])
            model->library->release(model->instance, batch->resident[i]);
        batch->resident[i] = NULL;
    }
}

// A filler of -1 is blank.
static void gather_rows(const Binding *binding, const Array *own, Subset subset, int64_t size,
                        int64_t filler, char *to)
{
    int axis = binding->tensor->sample_axis;
    Storage storage = storage_of(binding->tensor->element);
    size_t bytes = sample_bytes(binding);
    Array sample = array_slice(own, axis, 0, 1);
    bool as_it_is = own->storage == storage && !own->swapped && array_is_contiguous(&sample);
    for (int64_t i = 0; i < size; i++, to += bytes) {
        int64_t row = i < subset.count ? subset.rows[i] : filler;
        if (row < 0) {
            memset(to, BLANK_BYTE, bytes);
            continue;
        }
        sample.data = own->data + row * own->strides[axis];
        if (as_it_is)
            memcpy(to, sample.data, bytes);
        else
            array_copy(&sample, storage, to);
    }
}

void batch_gather(Batch *batch, const Subset *own, Subset shared, int64_t size, bool blank)
{
    const Cohort *cohort = batch->cohort;
    batch->sizes[cohort->model->library->sample_size] = size;
    FOR_EACH (binding, cohort->dataset->bindings) {
        char *to = batch->tensors[binding->index] = batch->staged[binding->index];
        bool is_shared = binding->tensor->sample_axis == 0;
        for (int64_t i = 0; i < (is_shared ? 1 : cohort->count); i++) {
            int64_t member = cohort->first + i;
            Array data = is_shared ? binding->array : array_slice(&binding->array, 0, member, 1);
            gather_rows(binding, &data, is_shared ? shared : own[i], size,
                        blank ? -1 : cohort->parts[member][PART_TRAINING].rows[0],
                        to + (size_t)(i * size) * sample_bytes(binding));
        }
    }
}

bool batch_settle(Batch *batch)
{
    const Model *model = batch->cohort->model;
    const nnc_descriptor *library = model->library;
    if (library->device(model->instance) != NNC_DEVICE_CUDA)
        return true;
    const nnc_entry *entry = &library->entries[NNC_ENTRY_TRAIN_STEP];
    for (int i = 0; i < entry->tensor_count; i++) {
        int index = entry->tensors[i];
        Array layout = model_tensor_layout(model, index, batch->sizes);
        size_t bytes = array_bytes(&layout);
        void **resident = &batch->resident[index];
        if (!batch->staged[index] ||
            (!*resident && library->allocate(model->instance, bytes, resident) != NNC_OK))
            continue;
        if (!model_ok(model,
                      library->copy(model->instance, *resident, batch->staged[index], bytes)))
            return false;
        batch->tensors[index] = *resident;
    }
    return true;
}

static bool read_losses(const Batch *batch, nnc_status status, double *losses)
{
    const Cohort *cohort = batch->cohort;
    const Model *model = cohort->model;
    if (status != NNC_ERROR_DIVERGED && !model_ok(model, status))
        return false;
    Array given =
        array_over(batch->losses, storage_of(model->library->precision), 1, &cohort->count);
    if (losses)
        array_copy(&given, STORAGE_F64, losses);
    return true;
}

bool batch_call(Batch *batch, nnc_entry_kind entry, double *losses)
{
    const Model *model = batch->cohort->model;
    nnc_status status = model->library->call(model->instance, entry, batch->sizes, batch->tensors,
                                             losses ? batch->losses : NULL);
    return read_losses(batch, status, losses);
}

bool batch_take_steps(Batch *batch, int64_t count, double *losses)
{
    const Model *model = batch->cohort->model;
    nnc_status status = model->library->train_steps(model->instance, count, batch->sizes,
                                                    batch->tensors, batch->losses);
    return read_losses(batch, status, losses);
}
