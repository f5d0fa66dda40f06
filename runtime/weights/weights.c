// Takes a model's variables from a safetensors file.
#include "runtime/weights/weights.h"

#include "runtime/core/element.h"
#include "runtime/core/error.h"
#include "runtime/weights/metadata.h"

#include <math.h>
#include <stdlib.h>

// ---- Matching ----

// Each of the three lists gets this much of the message.
enum { LIST_BYTES = NNC_MESSAGE_BYTES / 4 };

typedef struct {
    const char *heading;
    size_t start, count, left_out;
} Listing;

// Returns whether there was room for it.
static bool list_name(Listing *listing, const char *name)
{
    if (listing->count++ == 0) {
        listing->start = strlen(nnc_message());
        nnc_add_to_message("\n  %s: %s", listing->heading, name);
    } else if (listing->left_out == 0 && strlen(nnc_message()) - listing->start < LIST_BYTES) {
        nnc_add_to_message(", %s", name);
    } else {
        listing->left_out++;
    }
    return listing->left_out == 0;
}

static size_t end_listing(const Listing *listing)
{
    if (listing->left_out > 0)
        nnc_add_to_message(" and %zu more", listing->left_out);
    return listing->count;
}

static size_t list_missing(const nnc_wanted *wanted, size_t count)
{
    Listing listing = {.heading = "missing"};
    for (size_t i = 0; i < count; i++)
        if (!wanted[i].stored && !wanted[i].optional)
            list_name(&listing, wanted[i].variable->name);
    return end_listing(&listing);
}

static bool may_be_left_over(const char *name, bool in_checkpoint)
{
    const char *dot = strrchr(name, '.');
    if (strcmp(dot ? dot + 1 : name, "num_batches_tracked") == 0)
        return true;
    return in_checkpoint && (strncmp(name, "optimizer.", strlen("optimizer.")) == 0 ||
                             strncmp(name, "training.", strlen("training.")) == 0);
}

static size_t list_unexpected(const nnc_safetensors *file, const bool *used)
{
    Listing listing = {.heading = "unexpected"};
    bool checkpoint = nnc_is_checkpoint(file);
    for (size_t i = 0; i < file->tensor_count; i++)
        if (!used[i] && !may_be_left_over(file->tensors[i].name, checkpoint))
            list_name(&listing, file->tensors[i].name);
    return end_listing(&listing);
}

static bool same_shape(const nnc_variable *variable, const nnc_stored_tensor *stored)
{
    for (int axis = 0; axis < variable->rank && axis < stored->rank; axis++)
        if (variable->extents[axis] != stored->extents[axis])
            return false;
    return variable->rank == stored->rank;
}

static size_t list_misshapen(const nnc_wanted *wanted, size_t count)
{
    Listing listing = {.heading = "wrong shape"};
    for (size_t i = 0; i < count; i++) {
        const nnc_variable *variable = wanted[i].variable;
        const nnc_stored_tensor *stored = wanted[i].stored;
        if (!stored || same_shape(variable, stored) || !list_name(&listing, variable->name))
            continue;
        nnc_add_to_message(" (");
        nnc_add_shape_to_message(stored->rank, stored->extents);
        nnc_add_to_message(" in the file, ");
        nnc_add_shape_to_message(variable->rank, variable->extents);
        nnc_add_to_message(" in the model)");
    }
    return end_listing(&listing);
}

bool nnc_is_checkpoint(const nnc_safetensors *file)
{
    const char *kind = nnc_safetensors_text(file, NNC_KEY_KIND);
    return kind && strcmp(kind, "checkpoint") == 0;
}

nnc_status nnc_match_weights(const nnc_safetensors *file, const char *model, nnc_wanted *wanted,
                             size_t count)
{
    const char *version = nnc_safetensors_text(file, NNC_KEY_VERSION);
    if (version && strcmp(version, NNC_FORMAT_VERSION) != 0)
        return NNC_FAIL(
            NNC_ERROR_FILE,
            "'%s' has format version %s, but this nnc reads version " NNC_FORMAT_VERSION,
            file->path, version);
    bool *used = calloc(file->tensor_count + 1, sizeof *used);
    if (!used)
        return NNC_OUT_OF_MEMORY();
    for (size_t i = 0; i < count; i++)
        if ((wanted[i].stored = nnc_safetensors_find(file, wanted[i].variable->name)))
            used[wanted[i].stored - file->tensors] = true;
    nnc_set_message("the weights in '%s' do not match the model %s", file->path, model);
    size_t problems = list_missing(wanted, count);
    problems += list_unexpected(file, used);
    problems += list_misshapen(wanted, count);
    free(used);
    if (problems > 0)
        return NNC_ERROR_FILE;
    nnc_set_message("%s", "");
    return NNC_OK;
}

// ---- Converting ----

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
