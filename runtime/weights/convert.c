// Converts the tensors of a safetensors file to a model's element types.
#include "runtime/core/element.h"
#include "runtime/core/error.h"
#include "runtime/weights/weights.h"

#include <math.h>

static double from_f16(uint16_t bits)
{
    int exponent = (bits >> 10) & 0x1f, fraction = bits & 0x3ff;
    double magnitude = exponent == 0x1f ? (fraction ? NAN : INFINITY)
                       : exponent == 0  ? fraction * 0x1p-24
                                        : (fraction + 0x400) * 0x1p-25 * (1 << exponent);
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

static nnc_status convert(const nnc_stored_tensor *stored, const StoredType *type, const char *from,
                          size_t count, nnc_element element, char *to)
{
    if (type->read == read_BF16 && element == NNC_F32) { // what most large models come as
        for (size_t i = 0; i < count; i++)
            NNC_WRITE_AS(uint32_t, to, i, (uint32_t)NNC_READ_AS(uint16_t, from, i) << 16);
        return NNC_OK;
    }
    for (size_t i = 0; i < count; i++) {
        double value = type->read(from, i);
        if (!fits(element, value))
            return NNC_FAIL(NNC_ERROR_FILE, "in '%s', %s holds %g, which does not fit in %s",
                            stored->shard->path, stored->name, value,
                            nnc_stored_type_name(element));
        nnc_write_element(element, to, i, value);
    }
    return NNC_OK;
}

nnc_status nnc_convert_weights(const nnc_stored_tensor *stored, size_t first, size_t count,
                               nnc_element element, void *to)
{
    const nnc_shard *shard = stored->shard;
    const StoredType *type = find_type(stored->type);
    if (!type)
        return NNC_FAIL(NNC_ERROR_FILE, "'%s' holds %s as %s, which nnc cannot read", shard->path,
                        stored->name, stored->type);
    if (stored->bytes / type->bytes != stored->count || stored->bytes % type->bytes != 0)
        return NNC_FAIL(NNC_ERROR_FILE, "'%s' is damaged: %s has %zu bytes for %zu elements of %s",
                        shard->path, stored->name, stored->bytes, stored->count, stored->type);
    size_t offset = stored->offset + first * type->bytes;
    if (strcmp(stored->type, nnc_stored_type_name(element)) == 0)
        return nnc_read_shard(shard, offset, to, count * type->bytes);
    char raw[16 << 10];
    for (size_t done = 0, most = sizeof raw / type->bytes; done < count; done += most) {
        size_t some = count - done < most ? count - done : most;
        NNC_TRY(nnc_read_shard(shard, offset + done * type->bytes, raw, some * type->bytes));
        NNC_TRY(convert(stored, type, raw, some, element,
                        (char *)to + done * nnc_element_bytes(element)));
    }
    return NNC_OK;
}
