// Reads safetensors files, trusting nothing in them.
#include "runtime/weights/safetensors.h"

#include "runtime/core/model.h"
#include "runtime/weights/json.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "safetensors are little-endian");

enum { MAX_TEXTS = 10000 };

typedef struct {
    nnc_safetensors *file;
    const nnc_shard *shard;
    nnc_json json;
    size_t data_start;
} Reader;

static nnc_status malformed(const nnc_shard *shard, const char *problem)
{
    return NNC_FAIL(NNC_ERROR_FILE, "'%s' is not a safetensors file: %s", shard->path, problem);
}

// ---- The header ----

static bool take_fields(nnc_json *json, nnc_stored_tensor *tensor, int64_t offsets[2])
{
    int offset_count = -1;
    tensor->rank = -1;
    for (int left = nnc_json_object(json); left > 0; left--) {
        const char *field = nnc_json_string(json);
        if (!field)
            return false;
        bool taken = true;
        if (strcmp(field, "dtype") == 0)
            tensor->type = nnc_json_string(json);
        else if (strcmp(field, "shape") == 0)
            taken = (tensor->rank = nnc_json_counts(json, tensor->extents, NNC_MAX_RANK)) >= 0;
        else if (strcmp(field, "data_offsets") == 0)
            taken = (offset_count = nnc_json_counts(json, offsets, 2)) >= 0;
        else
            nnc_json_skip(json);
        if (!taken)
            return false;
    }
    tensor->count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (__builtin_mul_overflow(tensor->count, tensor->extents[axis], &tensor->count))
            return false;
    return tensor->type && tensor->rank >= 0 && offset_count == 2 && offsets[0] <= offsets[1];
}

static nnc_status take_tensor(Reader *reader, const char *name)
{
    const nnc_shard *shard = reader->shard;
    nnc_stored_tensor *tensor = &reader->file->tensors[reader->file->tensor_count++];
    *tensor = (nnc_stored_tensor){.name = name, .shard = shard};
    int64_t offsets[2] = {0};
    if (!take_fields(&reader->json, tensor, offsets))
        return NNC_FAIL(NNC_ERROR_FILE,
                        "'%s' is not a safetensors file: %s lacks a valid dtype, shape or "
                        "data_offsets",
                        shard->path, name);
    size_t data_bytes = shard->status.st_size - reader->data_start;
    if ((size_t)offsets[1] > data_bytes)
        return NNC_FAIL(NNC_ERROR_FILE, "'%s' is truncated: %s ends at byte %zu of %zu",
                        shard->path, name, (size_t)offsets[1], data_bytes);
    tensor->offset = reader->data_start + offsets[0];
    tensor->bytes = offsets[1] - offsets[0];
    return NNC_OK;
}

static nnc_status take_metadata(Reader *reader)
{
    nnc_safetensors *file = reader->file;
    if (nnc_json_null(&reader->json))
        return NNC_OK;
    int count = nnc_json_object(&reader->json);
    if (count < 0 || file->text_count + count > MAX_TEXTS)
        return malformed(reader->shard, "its metadata is not one object of at most 10000 strings");
    nnc_stored_text *texts = realloc(file->texts, (file->text_count + count + 1) * sizeof *texts);
    if (!texts)
        return NNC_OUT_OF_MEMORY();
    file->texts = texts;
    for (int i = 0; i < count; i++) {
        const char *key = nnc_json_string(&reader->json),
                   *value = key ? nnc_json_string(&reader->json) : NULL;
        if (!value)
            return malformed(reader->shard, "its metadata holds something other than strings");
        if (!nnc_safetensors_text(file, key))
            texts[file->text_count++] = (nnc_stored_text){key, value};
    }
    return NNC_OK;
}

static nnc_status take_header(Reader *reader)
{
    nnc_safetensors *file = reader->file;
    int count = nnc_json_object(&reader->json); // it starts with a brace
    nnc_stored_tensor *tensors =
        realloc(file->tensors, (file->tensor_count + count + 1) * sizeof *tensors);
    if (!tensors)
        return NNC_OUT_OF_MEMORY();
    file->tensors = tensors;
    for (int i = 0; i < count; i++) {
        const char *name = nnc_json_string(&reader->json);
        if (!name)
            return malformed(reader->shard, "its header has an invalid name");
        NNC_TRY(strcmp(name, "__metadata__") == 0 ? take_metadata(reader)
                                                  : take_tensor(reader, name));
    }
    return NNC_OK;
}

// ---- One file ----

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static const char *guess_contents(const char *bytes, size_t size)
{
    if (starts_with(bytes, "PK") || starts_with(bytes, "\x80\x02"))
        return "it looks like the work of torch.save or numpy.savez; write the weights with "
               "safetensors.torch.save_file";
    if (starts_with(bytes, "version https://git-lfs"))
        return "it is a Git LFS pointer; fetch the file itself with `git lfs pull`";
    return size == 0 ? "it is empty" : "it does not start with a header";
}

static nnc_status unreadable(const nnc_shard *shard, int cause)
{
    return NNC_FAIL(NNC_ERROR_FILE, "cannot read '%s': %s", shard->path,
                    cause == ESPIPE    ? "it is not a regular file"
                    : cause == ENODATA ? "it changed while it was being read"
                                       : strerror(cause));
}

nnc_status nnc_open_shard(nnc_safetensors *file, const char *folder, size_t folder_length,
                          const char *name)
{
    nnc_shard *shard = calloc(1, sizeof *shard + folder_length + strlen(name) + 1);
    if (!shard)
        return NNC_OUT_OF_MEMORY();
    memcpy(mempcpy(shard->path, folder, folder_length), name, strlen(name) + 1);
    shard->next = file->shards;
    file->shards = shard;
    shard->descriptor = open(shard->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (shard->descriptor < 0 || fstat(shard->descriptor, &shard->status) != 0)
        return unreadable(shard, errno);
    mode_t mode = shard->status.st_mode;
    return S_ISREG(mode) ? NNC_OK : unreadable(shard, S_ISDIR(mode) ? EISDIR : ESPIPE);
}

nnc_status nnc_read_shard(const nnc_shard *shard, size_t offset, void *to, size_t bytes)
{
    struct stat now;
    int cause = nnc_read_at(shard->descriptor, offset, to, bytes);
    if (!cause && fstat(shard->descriptor, &now) != 0)
        cause = errno;
    else if (!cause && (now.st_size != shard->status.st_size ||
                        now.st_mtim.tv_sec != shard->status.st_mtim.tv_sec ||
                        now.st_mtim.tv_nsec != shard->status.st_mtim.tv_nsec))
        cause = ENODATA;
    return cause ? unreadable(shard, cause) : NNC_OK;
}

nnc_status nnc_read_shard_text(nnc_shard *shard, size_t offset, size_t length)
{
    if (!(shard->text = calloc(length + 1, 1)))
        return NNC_OUT_OF_MEMORY();
    return nnc_read_shard(shard, offset, shard->text, length);
}

nnc_status nnc_add_tensors_of(nnc_safetensors *file, nnc_shard *shard)
{
    char start[32] = "";
    uint64_t length;
    size_t size = shard->status.st_size, known = nnc_minimum(size, sizeof start);
    NNC_TRY(nnc_read_shard(shard, 0, start, known));
    memcpy(&length, start, sizeof length);
    if (length == 0 || length > NNC_MAX_JSON_BYTES || start[sizeof length] != '{')
        return malformed(shard, guess_contents(start, known));
    if (length > size - sizeof length)
        return NNC_FAIL(NNC_ERROR_FILE, "'%s' is truncated: it ends within its header",
                        shard->path);
    NNC_TRY(nnc_read_shard_text(shard, sizeof length, length));
    Reader reader = {file, shard, .data_start = sizeof length + length};
    return nnc_json_open(&reader.json, shard->text)
               ? take_header(&reader)
               : malformed(shard, "its header is not valid JSON");
}

// ---- All of them ----

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const nnc_stored_tensor *)left)->name,
                  ((const nnc_stored_tensor *)right)->name);
}

static bool is_index(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot && strcmp(dot, ".json") == 0;
}

nnc_status nnc_safetensors_open(nnc_safetensors *file, const char *path)
{
    *file = (nnc_safetensors){.path = path};
    NNC_TRY(nnc_open_shard(file, "", 0, path));
    NNC_TRY((is_index(path) ? nnc_add_shards_of : nnc_add_tensors_of)(file, file->shards));
    qsort(file->tensors, file->tensor_count, sizeof *file->tensors, compare_names);
    for (size_t i = 1; i < file->tensor_count; i++)
        if (compare_names(&file->tensors[i - 1], &file->tensors[i]) == 0)
            return NNC_FAIL(NNC_ERROR_FILE, "'%s' holds %s twice", path, file->tensors[i].name);
    return NNC_OK;
}

void nnc_safetensors_close(nnc_safetensors *file)
{
    for (nnc_shard *shard = file->shards, *next; shard; shard = next) {
        next = shard->next;
        if (shard->descriptor >= 0)
            close(shard->descriptor);
        free(shard->text);
        free(shard);
    }
    free(file->tensors);
    free(file->texts);
}

typedef struct {
    const char *prefix, *rest;
    size_t prefix_length;
} SplitName;

static int compare_split_name(const void *key, const void *tensor)
{
    const SplitName *split = key;
    const char *name = ((const nnc_stored_tensor *)tensor)->name;
    int order = strncmp(split->prefix, name, split->prefix_length);
    return order ? order : strcmp(split->rest, name + split->prefix_length);
}

const nnc_stored_tensor *nnc_safetensors_find_under(const nnc_safetensors *file, const char *prefix,
                                                    size_t length, const char *name)
{
    return bsearch(&(SplitName){prefix, name, length}, file->tensors, file->tensor_count,
                   sizeof *file->tensors, compare_split_name);
}

const nnc_stored_tensor *nnc_safetensors_find(const nnc_safetensors *file, const char *name)
{
    return nnc_safetensors_find_under(file, "", 0, name);
}

const char *nnc_safetensors_text(const nnc_safetensors *file, const char *key)
{
    for (size_t i = 0; i < file->text_count; i++)
        if (strcmp(file->texts[i].key, key) == 0)
            return file->texts[i].value;
    return NULL;
}
