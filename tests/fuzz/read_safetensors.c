// A weights file, with each of its tensors matched to a variable and converted to every type.
#include "runtime/core/error.h"
#include "runtime/weights/weights.h"
#include "tests/fuzz/harness.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static void check_status(nnc_status status)
{
    assert(status == NNC_OK || (status == NNC_ERROR_FILE && *nnc_message()));
}

static void convert(Arena *arena, const nnc_safetensors *file, const nnc_stored_tensor *stored)
{
    static const nnc_element elements[] = {NNC_BOOL, NNC_I32, NNC_I64, NNC_F32, NNC_F64};
    assert(nnc_safetensors_find(file, stored->name) == stored);
    // A tensor with more elements than bytes must be refused before any is written.
    size_t room = stored->count <= stored->bytes ? stored->count : 0;
    for (size_t i = 0; i < COUNT_OF(elements); i++)
        check_status(nnc_convert_weights(stored, 0, stored->count, elements[i],
                                         NEW_ARRAY(arena, double, room)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Arena *arena = arena_create();
    nnc_safetensors file;
    char path[32];
    int descriptor = memfd_create("input", 0);
    ssize_t written = write(descriptor, data, size);
    assert(written == (ssize_t)size);
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    nnc_status status = nnc_safetensors_open(&file, path);
    close(descriptor);
    check_status(status);
    if (status == NNC_OK) {
        nnc_variable weight = {.name = "y.weight", .rank = 2, .extents = (int64_t[]){1, 2}};
        check_status(nnc_match_weights(&file, "model", (const char *[]){"*.a*b", NULL},
                                       &(nnc_wanted){.variable = &weight}, 1));
        for (size_t i = 0; i < file.tensor_count; i++)
            convert(arena, &file, &file.tensors[i]);
    }
    nnc_safetensors_close(&file);
    arena_destroy(arena);
    return 0;
}
