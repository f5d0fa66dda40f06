// Reads the model's file, and the files beside it that hold its larger tensors.
#include "support/file.h"
#include "frontend/onnx/importer.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Arena *arena;
    uintptr_t frame; // where on the stack unpacking began
    bool too_deep;
} Unpacking;

// protobuf-c recurses as deep as the file nests, but allocates at every level: so this is the one
// place where a file can be stopped before it overflows the stack.
static void *allocate_message(void *context, size_t size)
{
    enum { MOST_STACK = 512 << 10 };
    Unpacking *unpacking = context;
    unpacking->too_deep |= unpacking->frame - (uintptr_t)__builtin_frame_address(0) > MOST_STACK;
    return unpacking->too_deep ? NULL : arena_allocate(unpacking->arena, size, 1);
}

static void keep_message(void *context, void *memory)
{
    (void)context, (void)memory;
}

const Onnx__ModelProto *read_model(Importer *importer)
{
    static const char pointer[] = "version https://git-lfs";
    Bytes file;
    const char *error = file_map(importer->arena, importer->path, &file);
    if (error)
        refuse(importer, "%s", error);
    LIST_PUSH(importer->arena, *importer->files, importer->path);
    bool is_pointer = file.size > strlen(pointer) && !memcmp(file.data, pointer, strlen(pointer));

    Unpacking unpacking = {importer->arena, (uintptr_t)__builtin_frame_address(0), false};
    ProtobufCAllocator allocator = {allocate_message, keep_message, &unpacking};
    const Onnx__ModelProto *model =
        file.size > 0 && file.size <= INT32_MAX
            ? onnx__model_proto__unpack(&allocator, file.size, (const uint8_t *)file.data)
            : NULL;
    file_unmap(file);
    if (is_pointer)
        refuse(importer, "this is a Git LFS pointer, not the model; fetch it with `git lfs pull`");
    if (unpacking.too_deep)
        refuse(importer, "the file is nested too deeply");
    if (!model || !model->graph)
        refuse(importer, "this is not an ONNX model, or it is cut short");
    return model;
}

static const char *external_setting(const Onnx__TensorProto *tensor, const char *key)
{
    for (size_t i = 0; i < tensor->n_external_data; i++)
        if (tensor->external_data[i]->key && strcmp(tensor->external_data[i]->key, key) == 0)
            return tensor->external_data[i]->value;
    return NULL;
}

static size_t external_number(Importer *importer, const Onnx__TensorProto *tensor, const char *key,
                              size_t fallback)
{
    const char *text = external_setting(tensor, key);
    if (!text)
        return fallback;
    char *end = NULL;
    size_t number = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)text[0]) || *end)
        refuse(importer, "the %s of its external data is not a number", key);
    return number;
}

// With every link followed; NULL if there is no such file.
static const char *resolve(Arena *arena, const char *path)
{
    return realpath(path, NEW_ARRAY(arena, char, PATH_MAX));
}

static bool is_inside(const char *path, const char *folder)
{
    size_t length = folder ? strlen(folder) : 0;
    return folder && strncmp(path, folder, length) == 0 && (path[length] == '/' || length == 1);
}

// A model that is itself a link, as in a download cache, has two folders: its data may be in
// either.
static const char *locate(Importer *importer, const char *location)
{
    Arena *arena = importer->arena;
    const char *folder = path_folder(arena, importer->path), *shown = printable(arena, location);
    bool climbs = location[0] == '/' || strstr(arena_format(arena, "/%s/", location), "/../");
    const char *path =
        climbs ? NULL : resolve(arena, arena_format(arena, "%s/%s", folder, location));
    if (!path && !climbs)
        refuse(importer, "cannot open the external data '%s': %s", shown, strerror(errno));
    const char *model = resolve(arena, importer->path);
    if (climbs || !model ||
        !(is_inside(path, resolve(arena, folder)) || is_inside(path, path_folder(arena, model))))
        refuse(importer, "the external data '%s' lies outside the model's folder", shown);
    if (!file_is_regular(path))
        refuse(importer, "the external data '%s' is not a regular file", shown);
    return path;
}

void *read_external_data(Importer *importer, const Onnx__TensorProto *tensor, size_t bytes)
{
    const char *location = external_setting(tensor, "location");
    if (!location)
        refuse(importer, "its external data has no location");
    size_t offset = external_number(importer, tensor, "offset", 0);
    if (external_number(importer, tensor, "length", bytes) != bytes)
        refuse(importer, "the length of its external data does not fit its shape");

    Bytes file;
    const char *path = locate(importer, location);
    LIST_PUSH(importer->arena, *importer->files, path);
    const char *error = file_map(importer->arena, path, &file);
    if (error)
        refuse(importer, "%s", error);
    bool whole = offset <= file.size && bytes <= file.size - offset;
    void *data = whole ? arena_copy(importer->arena, file.data + offset, bytes) : NULL;
    file_unmap(file);
    if (!whole)
        refuse(importer, "the external data '%s' is cut short",
               printable(importer->arena, location));
    return data;
}
