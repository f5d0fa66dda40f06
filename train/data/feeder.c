// Brings batches to the device. On a GPU, data that fits is uploaded once and stays there: all of a
// tensor whose first axis is its samples, and any other if it is one batch. Pictures and sounds
// stay in their files, and the next batch is decoded while the model works on this one.
#include "train/data/feeder.h"

#include "train/media/collection.h"

#include <string.h>

// Repeated, it is NaN in both precisions.
enum { BLANK_BYTE = 0xff };

typedef struct {
    int index;
    int axis;    // of the samples, or -1
    Array array; // this rank's members of it
    Storage storage;
    int64_t lanes;       // the extent of the axes before the samples
    size_t sample_bytes; // in one lane
    char *staging;       // a batch on the host
    bool settled;        // it was uploaded, or did not fit
    void *resident;      // on the GPU, or NULL
    void *picked;        // a shuffled batch on the GPU, beside `resident`
    Decoding *decoding;  // of pictures or sounds, into `ahead`; or NULL
    char *ahead;
} Supply;

struct Feeder {
    const Cohort *cohort;
    const Subset *subsets;
    int64_t capacity;
    bool one_batch, on_gpu;
    bool called;  // so the model has taken its workspace, which matters more than resident data
    bool repeats; // the latest call was on that one batch
    LIST(Supply *) supplies;
    void **tensors;
};

static Supply *create_supply(const Feeder *feeder, const DataBinding *binding)
{
    const Cohort *cohort = feeder->cohort;
    Arena *arena = cohort->model->context->arena;
    int axis = binding->tensor->sample_axis;
    Supply *supply = NEW(arena, Supply);
    *supply = (Supply){binding->index, axis, binding->array, storage_of(binding->tensor->element),
                       .lanes = 1};
    if (axis > 0 && cohort->whole->library->members)
        supply->array = array_slice(&binding->array, 0, cohort->first, cohort->count);
    supply->sample_bytes = (size_t)storage_bytes(supply->storage);
    for (int d = 0; d < supply->array.rank; d++) {
        if (d < axis)
            supply->lanes *= supply->array.shape[d];
        else if (d > axis)
            supply->sample_bytes *= (size_t)supply->array.shape[d];
    }
    size_t samples = axis < 0 ? 1 : (size_t)(supply->lanes * feeder->capacity);
    supply->staging = allocate_tensor(arena, samples * supply->sample_bytes);
    if (binding_is_in_files(binding)) {
        supply->decoding = decoding_create(arena, binding->collection, feeder->capacity);
        supply->ahead = allocate_tensor(arena, samples * supply->sample_bytes);
    }
    if (axis < 0)
        array_copy(&supply->array, supply->storage, supply->staging);
    return supply;
}

Feeder *feeder_create(const Dataset *dataset, const Cohort *cohort, const Subset *subsets,
                      int64_t capacity, bool one_batch)
{
    const Model *model = cohort->model;
    Arena *arena = model->context->arena;
    Feeder *feeder = NEW(arena, Feeder);
    *feeder = (Feeder){cohort,
                       subsets,
                       capacity,
                       one_batch,
                       .on_gpu = model->library->device(model->instance) == NNC_DEVICE_CUDA,
                       .tensors = NEW_ARRAY(arena, void *, (size_t)model->library->tensor_count)};
    FOR_EACH (binding, dataset->bindings)
        LIST_PUSH(arena, feeder->supplies, create_supply(feeder, binding));
    // Unless the caller marks them otherwise, all the samples count.
    for (int i = 0; i < model->library->tensor_count; i++)
        if (tensor_is_split(&model->library->tensors[i]))
            feeder->tensors[i] =
                allocate_tensor(arena, (size_t)(cohort->count * capacity) * sizeof(int32_t));
    return feeder;
}

static void release(const Model *model, void **memory)
{
    if (*memory)
        model->library->release(model->instance, *memory);
    *memory = NULL;
}

void feeder_destroy(Feeder *feeder)
{
    if (!feeder)
        return;
    FOR_EACH (supply, feeder->supplies) {
        if (supply->decoding)
            decoding_cancel(supply->decoding);
        release(feeder->cohort->model, &supply->resident);
        release(feeder->cohort->model, &supply->picked);
    }
}

static Array lane_of(const Supply *supply, int64_t lane)
{
    Array own = supply->array;
    for (int d = supply->axis - 1; d >= 0; d--) {
        int64_t extent = own.shape[d];
        own = array_slice(&own, d, lane % extent, 1);
        lane /= extent;
    }
    return own;
}

static void gather(const Feeder *feeder, const Supply *supply, const Batch *batches, int64_t size,
                   bool blank)
{
    int axis = supply->axis;
    size_t bytes = supply->sample_bytes;
    char *next = supply->staging;
    for (int64_t lane = 0; lane < supply->lanes; lane++) {
        int64_t member = lane * feeder->cohort->count / supply->lanes;
        int64_t count = axis == 0 ? size : batches[member].count;
        const int64_t *rows = feeder->subsets[member].rows, *places = batches[member].places;
        Array own = lane_of(supply, lane), sample = array_slice(&own, axis, 0, 1);
        bool as_it_is =
            own.storage == supply->storage && !own.swapped && array_is_contiguous(&sample);
        const char *first = own.data;
        int64_t stride = own.strides[axis];
        for (int64_t i = 0; i < size; i++, next += bytes) {
            sample.data = first + rows[i < count ? places[i] : 0] * stride;
            if (i >= count && blank)
                memset(next, BLANK_BYTE, bytes);
            else if (as_it_is && bytes == sizeof(float)) // a label or a number: spare it the call
                memcpy(next, sample.data, sizeof(float));
            else if (as_it_is)
                memcpy(next, sample.data, bytes);
            else
                array_copy(&sample, supply->storage, next);
        }
    }
}

static void start_decoding(const Feeder *feeder, Supply *supply, Batch batch)
{
    decoding_cancel(supply->decoding);
    for (int64_t i = 0; i < batch.count; i++)
        supply->decoding->rows[i] = feeder->subsets->rows[batch.places[i]];
    decoding_start(supply->decoding, batch.count, supply->ahead);
}

static bool decode(const Feeder *feeder, Supply *supply, Batch batch)
{
    bool foreseen = supply->decoding->count == batch.count;
    for (int64_t i = 0; foreseen && i < batch.count; i++)
        foreseen = supply->decoding->rows[i] == feeder->subsets->rows[batch.places[i]];
    if (!foreseen)
        start_decoding(feeder, supply, batch);
    char *decoded = supply->ahead;
    supply->ahead = supply->staging;
    supply->staging = decoded;
    return decoding_finish(supply->decoding);
}

void feeder_foresee(Feeder *feeder, Batch batch)
{
    FOR_EACH (supply, feeder->supplies)
        if (supply->decoding && batch.count > 0)
            start_decoding(feeder, supply, batch);
}

// Data fits if as much again stays free, for workspace that is yet to be asked for.
static bool reserve(const Feeder *feeder, Supply *supply, int64_t samples)
{
    const Model *model = feeder->cohort->model;
    const nnc_descriptor *library = model->library;
    size_t bytes = (size_t)(supply->lanes * samples) * supply->sample_bytes;
    size_t batch_bytes = (size_t)feeder->capacity * supply->sample_bytes;
    void *spare = NULL;
    bool fits = library->allocate(model->instance, bytes, &supply->resident) == NNC_OK &&
                (feeder->one_batch ||
                 library->allocate(model->instance, batch_bytes, &supply->picked) == NNC_OK) &&
                library->allocate(model->instance, bytes, &spare) == NNC_OK;
    release(model, &spare);
    if (!fits) {
        release(model, &supply->resident);
        release(model, &supply->picked);
    }
    return fits;
}

static bool upload(const Feeder *feeder, const Supply *supply, int64_t first, int64_t count)
{
    const Model *model = feeder->cohort->model;
    char *to = (char *)supply->resident + (size_t)first * supply->sample_bytes;
    size_t bytes = (size_t)(supply->lanes * count) * supply->sample_bytes;
    return model_ok(model, model->library->copy(model->instance, to, supply->staging, bytes));
}

static bool settle(const Feeder *feeder, Supply *supply)
{
    supply->settled = true;
    int64_t samples = supply->axis == 0 ? feeder->subsets->count : feeder->capacity;
    if (!reserve(feeder, supply, samples))
        return true;
    if (supply->axis > 0)
        return upload(feeder, supply, 0, samples);
    const int64_t *places = count_up(feeder->cohort->model->context->arena, samples);
    for (int64_t first = 0; first < samples; first += feeder->capacity) {
        int64_t count = samples - first < feeder->capacity ? samples - first : feeder->capacity;
        gather(feeder, supply, &(Batch){places + first, count}, count, false);
        if (!upload(feeder, supply, first, count))
            return false;
    }
    return true;
}

static void *pick(const Feeder *feeder, const Supply *supply, const int64_t *places, int64_t count)
{
    const Model *model = feeder->cohort->model;
    int64_t in_order = feeder->one_batch ? count : 1;
    while (in_order < count && places[in_order] == places[0] + in_order)
        in_order++;
    if (in_order == count)
        return (char *)supply->resident + (size_t)places[0] * supply->sample_bytes;
    nnc_status status = model->library->pick(model->instance, supply->picked, supply->resident,
                                             supply->sample_bytes, places, count);
    return model_ok(model, status) ? supply->picked : NULL;
}

void **feeder_tensors(Feeder *feeder, const Batch *batches, int64_t size, bool blank)
{
    bool is_the_one = feeder->one_batch && size == feeder->capacity && !blank;
    bool repeated = is_the_one && feeder->repeats;
    FOR_EACH (supply, feeder->supplies) {
        if (supply->decoding) {
            if (!repeated && !decode(feeder, supply, (Batch){batches->places, size}))
                return NULL;
            feeder->tensors[supply->index] = supply->staging;
            continue;
        }
        bool may_stay = supply->axis == 0 || (supply->axis > 0 && repeated);
        if (may_stay && feeder->on_gpu && feeder->called && !supply->settled &&
            !settle(feeder, supply))
            return NULL;
        void *tensor = supply->staging;
        if (supply->resident && may_stay)
            tensor =
                supply->axis == 0 ? pick(feeder, supply, batches->places, size) : supply->resident;
        else if (supply->axis >= 0 && !repeated)
            gather(feeder, supply, batches, size, blank);
        if (!tensor)
            return NULL;
        feeder->tensors[supply->index] = tensor;
    }
    feeder->called = true;
    feeder->repeats = is_the_one;
    return feeder->tensors;
}
