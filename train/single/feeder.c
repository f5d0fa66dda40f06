// Brings batches to the device. On a GPU, data that fits is uploaded once and stays there.
#include "train/single/feeder.h"

#include <string.h>

typedef struct {
    const Binding *binding;
    Storage storage;
    int64_t members;     // the extent of the axes before the sample axis
    size_t sample_bytes; // for one member
    char *staging;       // a batch on the host
    void *resident;      // the whole subset on the GPU, or NULL
    void *picked;        // a batch on the GPU, beside `resident`
} Supply;

struct Feeder {
    const Model *model;
    Subset subset;
    int64_t capacity, batches_served;
    bool shuffled;
    LIST(Supply *) supplies;
    void **tensors;
};

static Supply *create_supply(Arena *arena, const Binding *binding, int64_t capacity)
{
    int axis = binding->tensor->sample_axis;
    Supply *supply = NEW(arena, Supply);
    *supply = (Supply){binding, storage_of(binding->tensor->element), .members = 1};
    supply->sample_bytes = (size_t)storage_bytes(supply->storage);
    for (int d = 0; d < binding->array.rank; d++) {
        if (d < axis)
            supply->members *= binding->array.shape[d];
        else if (d > axis)
            supply->sample_bytes *= (size_t)binding->array.shape[d];
    }
    size_t samples = axis < 0 ? 1 : (size_t)(supply->members * capacity);
    supply->staging = allocate_tensor(arena, samples * supply->sample_bytes);
    if (axis < 0)
        array_copy(&binding->array, supply->storage, supply->staging);
    return supply;
}

Feeder *feeder_create(const Dataset *dataset, Subset subset, int64_t capacity, bool shuffled)
{
    Arena *arena = dataset->model->context->arena;
    Feeder *feeder = NEW(arena, Feeder);
    *feeder = (Feeder){.model = dataset->model, .subset = subset, .shuffled = shuffled};
    feeder->capacity = capacity < subset.count ? capacity : subset.count;
    feeder->tensors = NEW_ARRAY(arena, void *, (size_t)dataset->model->library->tensor_count);
    FOR_EACH (binding, dataset->bindings)
        LIST_PUSH(arena, feeder->supplies, create_supply(arena, binding, feeder->capacity));
    return feeder;
}

static void release_device_memory(const Feeder *feeder, Supply *supply)
{
    void **owned[] = {&supply->resident, &supply->picked};
    for (size_t i = 0; i < COUNT_OF(owned); i++) {
        if (*owned[i])
            feeder->model->library->release(feeder->model->instance, *owned[i]);
        *owned[i] = NULL;
    }
}

void feeder_destroy(Feeder *feeder)
{
    if (feeder)
        FOR_EACH (supply, feeder->supplies)
            release_device_memory(feeder, supply);
}

// How many of the numbers, from the first, rise by one.
static int64_t run_length(const int64_t *numbers, int64_t count)
{
    int64_t length = 1;
    while (length < count && numbers[length] == numbers[0] + length)
        length++;
    return length;
}

static void gather_on_host(const Feeder *feeder, const Supply *supply, const int64_t *places,
                           int64_t count)
{
    int axis = supply->binding->tensor->sample_axis;
    char *next = supply->staging;
    for (int64_t member = 0; member < supply->members; member++) {
        Array own = supply->binding->array;
        for (int64_t d = axis - 1, rest = member; d >= 0; d--) {
            int64_t extent = own.shape[d];
            own = array_slice(&own, (int)d, rest % extent, 1);
            rest /= extent;
        }
        Array sample = array_slice(&own, axis, 0, 1);
        bool as_it_is =
            own.storage == supply->storage && !own.swapped && array_is_contiguous(&sample);
        for (int64_t i = 0; i < count; i++, next += supply->sample_bytes) {
            sample.data = own.data + feeder->subset.rows[places[i]] * own.strides[axis];
            if (as_it_is)
                memcpy(next, sample.data, supply->sample_bytes);
            else
                array_copy(&sample, supply->storage, next);
        }
    }
}

static bool is_worth_keeping(const Feeder *feeder, const Supply *supply)
{
    const Model *model = feeder->model;
    if (model->library->device(model->instance) != NNC_DEVICE_CUDA ||
        supply->binding->tensor->sample_axis < 0)
        return false;
    return supply->members == 1 || (feeder->capacity == feeder->subset.count && !feeder->shuffled);
}

// Data fits if as much again stays free, for workspace that is yet to be asked for.
static bool reserve_device_memory(const Feeder *feeder, Supply *supply)
{
    const nnc_descriptor *library = feeder->model->library;
    nnc_instance *instance = feeder->model->instance;
    size_t bytes = (size_t)(supply->members * feeder->subset.count) * supply->sample_bytes;
    size_t batch_bytes = (size_t)feeder->capacity * supply->sample_bytes;
    void *spare = NULL;
    bool fits = library->allocate(instance, bytes, &supply->resident) == NNC_OK &&
                library->allocate(instance, batch_bytes, &supply->picked) == NNC_OK &&
                library->allocate(instance, bytes, &spare) == NNC_OK;
    if (fits)
        library->release(instance, spare);
    else
        release_device_memory(feeder, supply);
    return fits;
}

static bool upload(const Feeder *feeder, const Supply *supply)
{
    const Model *model = feeder->model;
    const int64_t *places = count_up(model->context->arena, feeder->subset.count);
    for (int64_t first = 0; first < feeder->subset.count; first += feeder->capacity) {
        int64_t left = feeder->subset.count - first;
        int64_t count = left < feeder->capacity ? left : feeder->capacity;
        gather_on_host(feeder, supply, places + first, count);
        char *to = (char *)supply->resident + (size_t)first * supply->sample_bytes;
        size_t bytes = (size_t)(supply->members * count) * supply->sample_bytes;
        if (!model_ok(model, model->library->copy(model->instance, to, supply->staging, bytes)))
            return false;
    }
    return true;
}

static void *pick_on_device(const Feeder *feeder, const Supply *supply, const int64_t *places,
                            int64_t count)
{
    const Model *model = feeder->model;
    size_t bytes = supply->sample_bytes;
    if (run_length(places, count) == count)
        return (char *)supply->resident + (size_t)places[0] * bytes;
    nnc_status status = model->library->pick(model->instance, supply->picked, supply->resident,
                                             bytes, places, count);
    return model_ok(model, status) ? supply->picked : NULL;
}

void *const *feeder_batch(Feeder *feeder, const int64_t *places, int64_t count)
{
    // By the second batch the model has taken its workspace, which matters more.
    bool settling = ++feeder->batches_served == 2;
    FOR_EACH (supply, feeder->supplies) {
        if (settling && is_worth_keeping(feeder, supply) && reserve_device_memory(feeder, supply) &&
            !upload(feeder, supply))
            return NULL;
        void *tensor = supply->staging;
        if (supply->resident && (supply->members == 1 || count == feeder->subset.count))
            tensor = pick_on_device(feeder, supply, places, count);
        else if (supply->binding->tensor->sample_axis >= 0)
            gather_on_host(feeder, supply, places, count);
        if (!tensor)
            return NULL;
        feeder->tensors[supply->binding->index] = tensor;
    }
    return feeder->tensors;
}
