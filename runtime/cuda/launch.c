// Puts a launch as the driver wants it.
#include "runtime/cuda/state.h"

#include <inttypes.h>
#include <string.h>

// An empty matrix has no map, and no kernel asks for a box of it.
static nnc_status encode_map(nnc_gpu *gpu, const int64_t *words, nnc_encoded_map *encoded)
{
    enum { BOX_BYTES = 128 };
    nnc_tensor_map map;
    memcpy(&map, words, sizeof map);
    *encoded = (nnc_encoded_map){0};
    if (map.length == 0 || map.lines == 0)
        return NNC_OK;
    uint64_t extents[] = {map.length, map.lines}, line_bytes = map.leading * map.element_bytes;
    uint32_t box[] = {BOX_BYTES / map.element_bytes, map.box_lines}, steps[] = {1, 1};
    int type = map.element_bytes == 1   ? NNC_CU_TENSOR_MAP_UINT8
               : map.element_bytes == 2 ? NNC_CU_TENSOR_MAP_UINT16
                                        : NNC_CU_TENSOR_MAP_TFLOAT32;
    return CALL(gpu, cuTensorMapEncodeTiled, encoded, type, 2, map.address, extents, &line_bytes,
                box, steps, NNC_CU_TENSOR_MAP_NOT_INTERLEAVED, NNC_CU_TENSOR_MAP_SWIZZLE_128B,
                NNC_CU_TENSOR_MAP_L2_PROMOTION_128B, NNC_CU_TENSOR_MAP_FILL_ZEROS);
}

// The driver reads as many bytes as each parameter has, and every CUDA host is little-endian.
nnc_status nnc_gpu_point_to_parameters(nnc_gpu *gpu, const nnc_launch *launch, int64_t *words,
                                       nnc_encoded_map *maps, void **pointers)
{
    for (int64_t i = 0; i < launch->argument_count; i++)
        *pointers++ = words++;
    for (int64_t i = 0; i < launch->map_count; i++) {
        NNC_TRY(encode_map(gpu, words + i * NNC_MAP_WORDS, &maps[i]));
        pointers[i] = &maps[i];
    }
    return NNC_OK;
}

nnc_status nnc_gpu_describe_launch(nnc_gpu *gpu, const nnc_launch *launch, void **arguments,
                                   nnc_kernel_node *node)
{
    nnc_loaded_kernel *loaded = &gpu->kernels[launch->kernel];
    int shared_bytes = (int)launch->shared_bytes;
    if (launch->blocks > INT32_MAX)
        return NNC_FAIL(NNC_ERROR_SIZE, "%" PRId64 " blocks are too many", launch->blocks);
    if (shared_bytes > loaded->shared_bytes) {
        NNC_TRY(CALL(gpu, cuFuncSetAttribute, loaded->function,
                     NNC_CU_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes));
        loaded->shared_bytes = shared_bytes;
    }
    *node = (nnc_kernel_node){.function = loaded->function,
                              .grid = {launch->blocks, 1, 1},
                              .block = {launch->threads, 1, 1},
                              .shared_bytes = shared_bytes,
                              .arguments = arguments};
    return NNC_OK;
}

nnc_status nnc_gpu_launch(nnc_gpu *gpu, const nnc_launch *launch, void **arguments)
{
    nnc_launch_attribute attribute = {launch->attribute == NNC_LAUNCH_COOPERATIVE
                                          ? NNC_CU_LAUNCH_COOPERATIVE
                                          : NNC_CU_LAUNCH_PROGRAMMATIC_STREAM_SERIALIZATION,
                                      {true}};
    nnc_launch_config config = {.grid = {launch->blocks, 1, 1},
                                .block = {launch->threads, 1, 1},
                                .shared_bytes = launch->shared_bytes,
                                .stream = gpu->stream,
                                .attributes = &attribute,
                                .attribute_count = launch->attribute != 0};
    nnc_kernel_node node;
    nnc_status status = nnc_gpu_describe_launch(gpu, launch, arguments, &node);
    if (status == NNC_OK)
        status = CALL(gpu, cuLaunchKernelEx, &config, node.function, arguments, NULL);
    if (status != NNC_OK)
        nnc_add_to_message(" for the kernel %s (%d threads, %d bytes of shared memory)",
                           gpu->code->kernel_names[launch->kernel], (int)launch->threads,
                           (int)launch->shared_bytes);
    return status;
}
