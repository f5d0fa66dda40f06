// Text under keys, which travels with the weights.
#include "runtime/weights/metadata.h"

#include "runtime/core/error.h"
#include "runtime/core/utf8.h"

#include <stdlib.h>
#include <string.h>

static nnc_metadata_pair *find(const nnc_metadata *metadata, const char *key)
{
    for (size_t i = 0; i < metadata->count; i++)
        if (strcmp(metadata->pairs[i].key, key) == 0)
            return &metadata->pairs[i];
    return NULL;
}

const char *nnc_metadata_get(const nnc_metadata *metadata, const char *key)
{
    const nnc_metadata_pair *pair = find(metadata, key);
    return pair ? pair->value : NULL;
}

static nnc_metadata_pair *append(nnc_metadata *metadata, const char *key)
{
    nnc_metadata_pair *pairs = realloc(metadata->pairs, (metadata->count + 1) * sizeof *pairs);
    if (!pairs)
        return NULL;
    metadata->pairs = pairs;
    pairs[metadata->count] = (nnc_metadata_pair){strdup(key), NULL};
    return pairs[metadata->count].key ? &pairs[metadata->count++] : NULL;
}

nnc_status nnc_metadata_put(nnc_metadata *metadata, const char *key, const char *value)
{
    nnc_metadata_pair *pair = find(metadata, key);
    if (!value) {
        if (pair) {
            free(pair->key);
            free(pair->value);
            *pair = metadata->pairs[--metadata->count];
        }
        return NNC_OK;
    }
    char *copy = strdup(value);
    if (!copy || (!pair && !(pair = append(metadata, key)))) {
        free(copy);
        return NNC_OUT_OF_MEMORY();
    }
    free(pair->value);
    pair->value = copy;
    return NNC_OK;
}

void nnc_metadata_clear(nnc_metadata *metadata)
{
    for (size_t i = 0; i < metadata->count; i++) {
        free(metadata->pairs[i].key);
        free(metadata->pairs[i].value);
    }
    free(metadata->pairs);
    *metadata = (nnc_metadata){0};
}

bool nnc_metadata_is_reserved(const char *key)
{
    static const char reserved[][sizeof NNC_KEY_VERSION] = {
        NNC_KEY_FORMAT, NNC_KEY_VERSION, NNC_KEY_KIND, NNC_KEY_MODEL, NNC_KEY_OPTIMIZER};
    for (size_t i = 0; i < sizeof reserved / sizeof *reserved; i++)
        if (strcmp(key, reserved[i]) == 0)
            return true;
    return false;
}

nnc_status nnc_metadata_check(const char *key, const char *value)
{
    if (nnc_metadata_is_reserved(key))
        return NNC_FAIL(NNC_ERROR_ARGUMENT, "the metadata key '%s' is reserved", key);
    // Other readers would refuse the whole file.
    if (!nnc_is_utf8(key) || (value && !nnc_is_utf8(value)))
        return NNC_FAIL(NNC_ERROR_ARGUMENT, "the metadata under '%s' is not UTF-8", key);
    return NNC_OK;
}
