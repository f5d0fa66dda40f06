// Converts the tensors of a safetensors file to a model's element types.
#include "runtime/core/element.h"
#include "runtime/core/error.h"
#include "runtime/core/half.h"
#include "runtime/weights/weights.h"

#include <math.h>

typedef enum { UNSIGNED, SIGNED, HALF, BRAIN, SINGLE, DOUBLE } Encoding;

typedef struct {
    char name[5];
    uint8_t bytes, encoding;
} StoredType;

// The runtime's own come first, in the order of nnc_element.
static const StoredType stored_types[] = {
    {"BOOL", 1, UNSIGNED}, {"I32", 4, SIGNED},  {"I64", 8, SIGNED},   {"F32", 4, SINGLE},
    {"F64", 8, DOUBLE},    {"F16", 2, HALF},    {"BF16", 2, BRAIN},   {"I8", 1, SIGNED},
    {"I16", 2, SIGNED},    {"U8", 1, UNSIGNED}, {"U16", 2, UNSIGNED}, {"U32", 4, UNSIGNED},
    {"U64", 8, UNSIGNED},
};

// It reads a whole word, so there must be room for one after the last element.
static double decode(const StoredType *type, const char *element)
{
    int spare_bits = 64 - 8 * type->bytes;
    uint64_t word = NNC_READ_AS(uint64_t, element, 0), topmost = word << spare_bits;
    switch ((Encoding)type->encoding) {
    case UNSIGNED:
        return (double)(topmost >> spare_bits);
    case SIGNED:
        return (double)((int64_t)topmost >> spare_bits);
    case HALF:
        return nnc_from_f16((uint16_t)word);
    case BRAIN:
    case SINGLE:
        return NNC_READ_AS(float, &topmost, 1);
    case DOUBLE:
        break;
    }
    return NNC_READ_AS(double, &word, 0);
}

static const StoredType *find_type(const char *name)
{
    for (size_t i = 0; i < sizeof stored_types / sizeof *stored_types; i++)
        if (strcmp(stored_types[i].name, name) == 0)
            return &stored_types[i];
    return NULL;
}

const char *nnc_stored_type_name(nnc_element element)
{
    return stored_types[element].name;
}

static bool fits(nnc_element element, double value)
{
    switch (element) {
    case NNC_BOOL:
        return value == 0 || value == 1;
    case NNC_I32:
        return value >= INT32_MIN && value <= INT32_MAX && value == (int32_t)value;
    case NNC_I64:
        return fabs(value) < 0x1p53 && value == (double)(int64_t)value;
    case NNC_F32:
        return !isfinite(value) || isfinite((float)value);
    default:
        return true;
    }
}

static nnc_status convert(const nnc_stored_tensor *stored, const StoredType *type, const char *from,
                          size_t count, nnc_element element, char *to)
{
    if (type->encoding == BRAIN && element == NNC_F32) { // what most large models come as
        for (size_t i = 0; i < count; i++)
            NNC_WRITE_AS(uint32_t, to, i, (uint32_t)NNC_READ_AS(uint16_t, from, i) << 16);
        return NNC_OK;
    }
    for (size_t i = 0; i < count; i++) {
        double value = decode(type, from + i * type->bytes);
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
    if (type == &stored_types[element])
        return nnc_read_shard(shard, offset, to, count * type->bytes);
    enum { RAW_BYTES = 16 << 10 };
    char raw[RAW_BYTES + sizeof(uint64_t)];
    for (size_t done = 0, most = RAW_BYTES / type->bytes; done < count; done += most) {
        size_t some = count - done < most ? count - done : most;
        NNC_TRY(nnc_read_shard(shard, offset + done * type->bytes, raw, some * type->bytes));
        NNC_TRY(convert(stored, type, raw, some, element,
                        (char *)to + done * nnc_element_bytes(element)));
    }
    return NNC_OK;
}
