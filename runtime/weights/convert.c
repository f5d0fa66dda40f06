// Converts the tensors of a safetensors file to a model's element types.
#include "runtime/core/element.h"
#include "runtime/core/error.h"
#include "runtime/weights/weights.h"

#include <math.h>

static double from_f16(uint16_t bits)
{
    int exponent = (bits >> 10) & 0x1f, fraction = bits & 0x3ff;
    double magnitude = exponent == 0x1f ? (fraction ? NAN : INFINITY)
                       : exponent == 0  ? ldexp(fraction, -24)
                                        : ldexp(fraction + 0x400, exponent - 25);
    return bits & 0x8000 ? -magnitude : magnitude;
}

static double from_bf16(uint16_t bits)
{
    uint32_t widened = (uint32_t)bits << 16;
    return NNC_READ_AS(float, &widened, 0);
}

#define STORED_TYPES(X)          \
    X(BOOL, uint8_t, (double))   \
    X(U8, uint8_t, (double))     \
    X(I8, int8_t, (double))      \
    X(U16, uint16_t, (double))   \
    X(I16, int16_t, (double))    \
    X(U32, uint32_t, (double))   \
    X(I32, int32_t, (double))    \
    X(U64, uint64_t, (double))   \
    X(I64, int64_t, (double))    \
    X(F16, uint16_t, from_f16)   \
    X(BF16, uint16_t, from_bf16) \
    X(F32, float, (double))      \
    X(F64, double, (double))

#define AS_READER(name, type, convert)                        \
    static double read_##name(const char *data, size_t index) \
    {                                                         \
        return convert(NNC_READ_AS(type, data, index));       \
    }
STORED_TYPES(AS_READER)

typedef struct {
    const char *name;
    size_t bytes;
    double (*read)(const char *data, size_t index);
} StoredType;

#define AS_ROW(name, type, convert) {#name, sizeof(type), read_##name},
static const StoredType stored_types[] = {STORED_TYPES(AS_ROW)};

static const StoredType *find_type(const char *name)
{
    for (size_t i = 0; i < sizeof stored_types / sizeof *stored_types; i++)
        if (strcmp(stored_types[i].name, name) == 0)
            return &stored_types[i];
    return NULL;
}

const char *nnc_stored_type_name(nnc_element element)
{
    static const char *const names[] = {[NNC_BOOL] = "BOOL",
                                        [NNC_I32] = "I32",
                                        [NNC_I64] = "I64",
                                        [NNC_F32] = "F32",
                                        [NNC_F64] = "F64"};
    return names[element];
}

static bool fits(nnc_element element, double value)
{
    switch (element) {
    case NNC_BOOL:
        return value == 0 || value == 1;
    case NNC_I32:
        return value == floor(value) && value >= INT32_MIN && value <= INT32_MAX;
    case NNC_I64:
        return value == floor(value) && fabs(value) < 0x1p53;
    case NNC_F32:
        return !isfinite(value) || isfinite((float)value);
    case NNC_F64:
        break;
    }
    return true;
}

nnc_status nnc_convert_weights(const nnc_safetensors *file, const nnc_stored_tensor *stored,
                               nnc_element element, void *to)
{
    const StoredType *type = find_type(stored->type);
    if (!type)
        return NNC_FAIL(NNC_ERROR_FILE, "'%s' holds %s as %s, which nnc cannot read", file->path,
                        stored->name, stored->type);
    if (stored->bytes / type->bytes != stored->count || stored->bytes % type->bytes != 0)
        return NNC_FAIL(NNC_ERROR_FILE, "'%s' is damaged: %s has %zu bytes for %zu elements of %s",
                        file->path, stored->name, stored->bytes, stored->count, stored->type);
    if (strcmp(stored->type, nnc_stored_type_name(element)) == 0) {
        memcpy(to, stored->data, stored->bytes);
        return NNC_OK;
    }
    for (size_t i = 0; i < stored->count; i++) {
        double value = type->read(stored->data, i);
        if (!fits(element, value))
            return NNC_FAIL(NNC_ERROR_FILE, "in '%s', %s holds %g, which does not fit in %s",
                            file->path, stored->name, value, nnc_stored_type_name(element));
        nnc_write_element(element, to, i, value);
    }
    return NNC_OK;
}
