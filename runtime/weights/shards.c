// Reads the index of sharded weights: {"weight_map": {"TENSOR": "FILE", …}, …}. It only says which
// files to open; what they hold is then matched with the model, as for one file.
#include "runtime/core/error.h"
#include "runtime/weights/json.h"
#include "runtime/weights/safetensors.h"

#include <string.h>

static nnc_status malformed(const nnc_safetensors *file, const char *problem)
{
    return NNC_FAIL(NNC_ERROR_FILE, "'%s' is not an index of safetensors files: %s", file->path,
                    problem);
}

static nnc_status add_shard(nnc_safetensors *file, const char *name)
{
    if (strchr(name, '/'))
        return NNC_FAIL(NNC_ERROR_FILE, "'%s' names '%s', but its shards must be in its own folder",
                        file->path, name);
    const char *slash = strrchr(file->path, '/');
    size_t folder_length = slash ? slash + 1 - file->path : 0;
    for (const nnc_shard *shard = file->shards; shard->next; shard = shard->next) // not the index
        if (strcmp(shard->path + folder_length, name) == 0)
            return NNC_OK;
    NNC_TRY(nnc_open_shard(file, file->path, folder_length, name));
    return nnc_add_tensors_of(file, file->shards);
}

static nnc_status take_weight_map(nnc_safetensors *file, nnc_json *json)
{
    int count = nnc_json_object(json);
    if (count <= 0)
        return malformed(file, "its weight_map names no files");
    for (int i = 0; i < count; i++) {
        const char *name = nnc_json_string(json) ? nnc_json_string(json) : NULL;
        if (!name)
            return malformed(file, "its weight_map holds something other than names of files");
        NNC_TRY(add_shard(file, name));
    }
    return NNC_OK;
}

static nnc_status take_index(nnc_safetensors *file, nnc_json *json)
{
    for (int left = nnc_json_object(json); left > 0; left--) {
        const char *key = nnc_json_string(json);
        if (key && strcmp(key, "weight_map") == 0)
            return take_weight_map(file, json);
        nnc_json_skip(json);
    }
    return malformed(file, "it has no weight_map");
}

nnc_status nnc_add_shards_of(nnc_safetensors *file, nnc_shard *index)
{
    size_t length = index->status.st_size;
    if (length > NNC_MAX_JSON_BYTES)
        return malformed(file, "it is too large");
    NNC_TRY(nnc_read_shard_text(index, 0, length));
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    size_t start = strncmp(index->text, byte_order_mark, strlen(byte_order_mark)) == 0
                       ? strlen(byte_order_mark)
                       : 0;
    nnc_json json;
    return nnc_json_open(&json, index->text + start)
               ? take_index(file, &json)
               : malformed(file, "it is not valid JSON in UTF-8");
}
