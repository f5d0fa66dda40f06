// Numbers as a data file holds them: any type, byte order and strides.
#pragma once

#include "support/list.h"

#include <stdbool.h>
#include <stdint.h>

// .npy has no bf16. It follows f16, so that a search by kind and bytes finds that.
//    tag    .npy kind  bytes  least and most finite value
#define STORAGES(X)                          \
    X(BOOL, 'b', 1, 0, 1)                    \
    X(I8, 'i', 1, INT8_MIN, INT8_MAX)        \
    X(I16, 'i', 2, INT16_MIN, INT16_MAX)     \
    X(I32, 'i', 4, INT32_MIN, INT32_MAX)     \
    X(I64, 'i', 8, -0x1p63, 0x1p63)          \
    X(U8, 'u', 1, 0, UINT8_MAX)              \
    X(U16, 'u', 2, 0, UINT16_MAX)            \
    X(U32, 'u', 4, 0, UINT32_MAX)            \
    X(U64, 'u', 8, 0, 0x1p64)                \
    X(F16, 'f', 2, -65504, 65504)            \
    X(BF16, 'f', 2, -0x1.fep127, 0x1.fep127) \
    X(F32, 'f', 4, -FLT_MAX, FLT_MAX)        \
    X(F64, 'f', 8, -DBL_MAX, DBL_MAX)        \
    X(LONG_DOUBLE, 'f', 16, -DBL_MAX, DBL_MAX)

#define AS_STORAGE(tag, ...) STORAGE_##tag,
typedef enum { STORAGES(AS_STORAGE) } Storage;
enum { STORAGE_COUNT = STORAGE_LONG_DOUBLE + 1 };

char storage_kind(Storage storage);
int storage_bytes(Storage storage);
double storage_least(Storage storage);
double storage_most(Storage storage);

enum { ARRAY_MAX_RANK = 12 };

typedef struct {
    const char *name; // for messages, as the user wrote it: "cars.csv:mpg"
    const char *data; // need not be aligned
    Storage storage;
    bool swapped; // the bytes are in the other order
    int rank;
    int64_t shape[ARRAY_MAX_RANK];
    int64_t strides[ARRAY_MAX_RANK]; // in bytes

    // If the file holds words, they are listed here, and the elements are places in this list.
    StringList words;
    // Of a table.
    const int64_t *lines; // of each row
    StringList titles;    // from its header, if it has one
    StringList columns;   // as messages call them: "column 'mpg'", "column 8"
} Array;

typedef LIST(Array) ArrayList;

// A row-major array over `data`.
Array array_over(const void *data, Storage storage, int rank, const int64_t *shape);
int64_t array_count(const Array *array);
bool array_is_contiguous(const Array *array);
Array array_slice(const Array *array, int axis, int64_t first, int64_t count);

// Writes the elements in row-major order, as any type that a model takes. They must fit it.
void array_copy(const Array *array, Storage storage, void *destination);
// The element at a place in row-major order.
double array_element(const Array *array, int64_t place);

// The indices of that place.
void array_point(const Array *array, int64_t place, int64_t *indices);

// Passes all the elements in row-major order, a run at a time, until `visit` returns false.
typedef bool RunVisitor(const double *values, int64_t count, void *context);
bool array_visit(const Array *array, RunVisitor *visit, void *context);

const char *extents_text(Arena *arena, int rank, const int64_t *extents); // "[128, 483]"
