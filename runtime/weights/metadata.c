// Text under keys, which travels with the weights.
#include "runtime/weights/metadata.h"

#include "runtime/core/error.h"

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

static bool is_utf8(const char *text)
{
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
    for (const unsigned char *byte = (const unsigned char *)text; *byte;) {
        uint32_t code = *byte++;
        if (code < 0x80)
            continue;
        if (code < 0xc0 || code >= 0xf8)
            return false;
        int following = 1 + (code >= 0xe0) + (code >= 0xf0);
        code &= 0x3fU >> following;
        for (int i = 0; i < following; i++, byte++) {
            if ((*byte & 0xc0) != 0x80)
                return false;
            code = code << 6 | (*byte & 0x3f);
        }
        if (code < least[following] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000))
            return false;
    }
    return true;
}

nnc_status nnc_metadata_check(const char *key, const char *value)
{
    if (nnc_metadata_is_reserved(key))
        return NNC_FAIL(NNC_ERROR_ARGUMENT, "the metadata key '%s' is reserved", key);
    // Other readers would refuse the whole file.
    if (!is_utf8(key) || (value && !is_utf8(value)))
        return NNC_FAIL(NNC_ERROR_ARGUMENT, "the metadata under '%s' is not UTF-8", key);
    return NNC_OK;
}
