// What the driver puts in a CUtensorMap for the machine to read. NVIDIA's own encoding is opaque.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MAX_TENSOR_RANK = 5, TENSOR_MAP_ALIGNMENT = 64, TENSOR_MAP_SIGNATURE = 0x70616d74 };

// Axis 0 is the innermost.
typedef struct {
    uint64_t address;
    uint64_t sizes[MAX_TENSOR_RANK];
    uint64_t strides[MAX_TENSOR_RANK - 1]; // in bytes, from axis 1 on
    uint32_t signature;
    // For im2col: the channels of a pixel, and the number of pixels.
    uint16_t box[MAX_TENSOR_RANK];
    // For im2col: how far the first and last places of a window lie from those of the image.
    int16_t lower_corner[MAX_TENSOR_RANK - 2], upper_corner[MAX_TENSOR_RANK - 2];
    uint8_t steps[MAX_TENSOR_RANK];
    uint8_t rank, element_bytes;
    uint8_t swizzle; // the bytes of a swizzled row, or 0
    bool is_im2col, rounds_to_tf32;
} TensorMap;
