// Brings a dataset's samples into memory: some for a call, or all of them.
#include "train/data/dataset.h"
#include "train/media/collection.h"

#include <string.h>

bool binding_is_in_files(const DataBinding *binding)
{
    return binding->collection && !binding->array.data;
}

bool binding_gather(const DataBinding *binding, const int64_t *rows, int64_t count, void *batch)
{
    Storage storage = storage_of(binding->tensor->element);
    if (binding_is_in_files(binding))
        return collection_decode(binding->collection, rows, 0, count, batch);
    if (binding->tensor->sample_axis < 0) {
        array_copy(&binding->array, storage, batch);
        return true;
    }
    for (int64_t i = 0; i < count; i++) {
        Array sample = array_slice(&binding->array, 0, rows[i], 1);
        array_copy(&sample, storage,
                   (char *)batch + i * array_count(&sample) * storage_bytes(storage));
    }
    return true;
}

bool binding_load(DataBinding *binding)
{
    if (!binding_is_in_files(binding))
        return true;
    const Collection *collection = binding->collection;
    void *data = allocate_tensor(collection->context->arena, array_bytes(&binding->array));
    binding->array.data = binding->file.data = data;
    return collection_decode(collection, NULL, 0, binding->array.shape[0], data);
}

bool dataset_load(const Dataset *dataset)
{
    FOR_EACH (binding, dataset->bindings)
        if (!binding_load(binding))
            return false;
    return true;
}

// In an ensemble, each member's samples come after its own.
static void join_samples(Arena *arena, DataBinding *binding, const Array *more)
{
    int axis = binding->tensor->sample_axis;
    Storage storage = storage_of(binding->tensor->element);
    Array both[] = {binding->array, *more};
    binding->array.shape[axis] += more->shape[axis];
    binding->array = array_over(NULL, storage, more->rank, binding->array.shape);
    char *next = allocate_tensor(arena, array_bytes(&binding->array));
    binding->array.data = next;
    for (int64_t member = 0; member < (axis ? more->shape[0] : 1); member++)
        for (size_t i = 0; i < COUNT_OF(both); i++) {
            Array own = axis ? array_slice(&both[i], 0, member, 1) : both[i];
            array_copy(&own, storage, next);
            next += array_count(&own) * storage_bytes(storage);
        }
}

bool dataset_append(Dataset *dataset, const Dataset *more)
{
    Context *context = dataset->model->context;
    const nnc_descriptor *library = dataset->model->library;
    for (int size = 0; size < library->size_count; size++)
        if (size != library->sample_size && dataset->sizes[size] != more->sizes[size])
            return fail(context,
                        "%s takes all the samples in one call, but %s is %lld in %s and "
                        "%lld in %s",
                        library->optimizer, library->size_names[size],
                        (long long)dataset->sizes[size], dataset->flag,
                        (long long)more->sizes[size], more->flag);
    FOR_EACH (binding, dataset->bindings)
        if (binding->tensor->sample_axis < 0 || binding->tensor->sample_axis > 1)
            return misuse(context, "%s cannot take %s: '%s' is not a list of samples",
                          library->optimizer, more->flag, binding->tensor->name);
    if (!dataset_load(dataset) || !dataset_load(more))
        return false;
    FOR_EACH (binding, dataset->bindings)
        join_samples(context->arena, binding, &more->bindings.items[binding_index]->array);
    dataset->samples = dataset->sizes[library->sample_size] += more->samples;
    return true;
}
