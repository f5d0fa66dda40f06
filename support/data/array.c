// Numbers as a data file holds them, and their conversion to the types that models take.
#include "support/data/array.h"

#include "runtime/core/half.h"

#include "support/writer.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define AS_ROW(tag, ...) [STORAGE_##tag] = {__VA_ARGS__},
static const struct {
    char kind;
    int bytes;
    double least, most;
} storages[STORAGE_COUNT] = {STORAGES(AS_ROW)};

enum { RUN_LENGTH = 512 };

char storage_kind(Storage storage)
{
    return storages[storage].kind;
}

int storage_bytes(Storage storage)
{
    return storages[storage].bytes;
}

double storage_least(Storage storage)
{
    return storages[storage].least;
}

double storage_most(Storage storage)
{
    return storages[storage].most;
}

Array array_over(const void *data, Storage storage, int rank, const int64_t *shape)
{
    Array array = {.data = data, .storage = storage, .rank = rank};
    int64_t stride = storage_bytes(storage);
    for (int d = rank - 1; d >= 0; d--) {
        array.shape[d] = shape[d];
        array.strides[d] = stride;
        stride *= shape[d];
    }
    return array;
}

int64_t array_count(const Array *array)
{
    int64_t count = 1;
    for (int d = 0; d < array->rank; d++)
        count *= array->shape[d];
    return count;
}

bool array_is_contiguous(const Array *array)
{
    int64_t stride = storage_bytes(array->storage);
    for (int d = array->rank - 1; d >= 0; d--) {
        if (array->shape[d] != 1 && array->strides[d] != stride)
            return false;
        stride *= array->shape[d];
    }
    return true;
}

Array array_slice(const Array *array, int axis, int64_t first, int64_t count)
{
    Array slice = *array;
    slice.data += first * array->strides[axis];
    slice.shape[axis] = count;
    return slice;
}

static void load(void *element, const char *source, size_t bytes, bool swapped)
{
    if (!swapped) {
        memcpy(element, source, bytes);
        return;
    }
    for (size_t i = 0; i < bytes; i++)
        ((char *)element)[i] = source[bytes - 1 - i];
}

static void read_run(const Array *array, const char *source, int64_t stride, int64_t count,
                     double *values)
{
#define READ(type, convert)                                                  \
    for (int64_t i = 0; i < count; i++) {                                    \
        type element;                                                        \
        load(&element, source + i * stride, sizeof element, array->swapped); \
        values[i] = convert(element);                                        \
    }                                                                        \
    return

    switch (array->storage) {
    case STORAGE_BOOL:
        READ(uint8_t, (bool));
    case STORAGE_I8:
        READ(int8_t, (double));
    case STORAGE_I16:
        READ(int16_t, (double));
    case STORAGE_I32:
        READ(int32_t, (double));
    case STORAGE_I64:
        READ(int64_t, (double));
    case STORAGE_U8:
        READ(uint8_t, (double));
    case STORAGE_U16:
        READ(uint16_t, (double));
    case STORAGE_U32:
        READ(uint32_t, (double));
    case STORAGE_U64:
        READ(uint64_t, (double));
    case STORAGE_F16:
        READ(uint16_t, nnc_from_f16);
    case STORAGE_BF16:
        READ(uint16_t, nnc_from_bf16);
    case STORAGE_F32:
        READ(float, (double));
    case STORAGE_F64:
        READ(double, (double));
    case STORAGE_LONG_DOUBLE:
        READ(long double, (double));
    }
#undef READ
}

static const char *address_of(const Array *array, int64_t place)
{
    const char *address = array->data;
    for (int d = array->rank - 1; d >= 0; d--) {
        address += place % array->shape[d] * array->strides[d];
        place /= array->shape[d];
    }
    return address;
}

double array_element(const Array *array, int64_t place)
{
    double value = 0;
    read_run(array, address_of(array, place), 0, 1, &value);
    return value;
}

bool array_visit(const Array *array, RunVisitor *visit, void *context)
{
    // A row is a stretch of elements at one stride.
    int64_t count = array_count(array), row = count, stride = storage_bytes(array->storage);
    if (!array_is_contiguous(array)) {
        row = array->shape[array->rank - 1];
        stride = array->strides[array->rank - 1];
    }
    double values[RUN_LENGTH];
    for (int64_t place = 0; place < count;) {
        int64_t left = row - place % row, length = left < RUN_LENGTH ? left : RUN_LENGTH;
        read_run(array, address_of(array, place), stride, length, values);
        if (!visit(values, length, context))
            return false;
        place += length;
    }
    return true;
}

typedef struct {
    Storage storage;
    char *next;
} CopyTarget;

static bool write_run(const double *values, int64_t count, void *context)
{
    CopyTarget *target = context;
#define WRITE(type, convert)                                  \
    for (int64_t i = 0; i < count; i++)                       \
        ((type *)target->next)[i] = (type)convert(values[i]); \
    break

    switch (target->storage) {
    case STORAGE_BOOL:
        WRITE(bool, +);
    case STORAGE_I8:
        WRITE(int8_t, +);
    case STORAGE_I16:
        WRITE(int16_t, +);
    case STORAGE_I32:
        WRITE(int32_t, +);
    case STORAGE_I64:
        WRITE(int64_t, +);
    case STORAGE_U8:
        WRITE(uint8_t, +);
    case STORAGE_U16:
        WRITE(uint16_t, +);
    case STORAGE_F16:
        WRITE(uint16_t, nnc_to_f16);
    case STORAGE_BF16:
        WRITE(uint16_t, nnc_to_bf16);
    case STORAGE_F32:
        WRITE(float, +);
    case STORAGE_F64:
        WRITE(double, +);
    default:
        abort(); // no model takes the others
    }
#undef WRITE
    target->next += count * storage_bytes(target->storage);
    return true;
}

void array_copy(const Array *array, Storage storage, void *destination)
{
    int64_t count = array_count(array), bytes = storage_bytes(storage);
    if (storage == array->storage && !array->swapped && array_is_contiguous(array)) {
        memcpy(destination, array->data, (size_t)(count * bytes));
    } else if (storage == STORAGE_I64 && array->storage == STORAGE_I64) {
        // A double would round these.
        for (int64_t i = 0; i < count; i++)
            load((int64_t *)destination + i, address_of(array, i), sizeof(int64_t), array->swapped);
    } else {
        array_visit(array, write_run, &(CopyTarget){storage, destination});
    }
}

const char *extents_text(Arena *arena, int rank, const int64_t *extents)
{
    Writer writer = {.arena = arena};
    for (int d = 0; d < rank; d++)
        writer_print(&writer, "%s%lld", d ? ", " : "", (long long)extents[d]);
    return arena_format(arena, "[%s]", writer_text(&writer));
}

void array_point(const Array *array, int64_t place, int64_t *indices)
{
    for (int d = array->rank - 1; d >= 0; d--) {
        indices[d] = place % array->shape[d];
        place /= array->shape[d];
    }
}
