// Encodes tensor maps, with the checks that cuda.h documents.
#include "tests/gpusim/driver/driver.h"

#include <string.h>

_Static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap), "a tensor map fits its container");

enum { ALIGNMENT = 16, MAX_BOX = 256, MAX_PIXELS = 1024, MAX_STEP = 8 };

// The arguments that both kinds of map have.
typedef struct {
    CUtensorMap *result;
    CUtensorMapDataType type;
    cuuint32_t rank;
    void *address;
    const cuuint64_t *sizes, *strides;
    const cuuint32_t *steps;
    CUtensorMapInterleave interleave;
    CUtensorMapSwizzle swizzle;
    CUtensorMapL2promotion promotion;
    CUtensorMapFloatOOBfill fill;
} Arguments;

// 0 for a type that is not simulated.
static unsigned element_bytes(CUtensorMapDataType type)
{
    static const uint8_t sizes[] = {
        [CU_TENSOR_MAP_DATA_TYPE_UINT8] = 1,    [CU_TENSOR_MAP_DATA_TYPE_UINT16] = 2,
        [CU_TENSOR_MAP_DATA_TYPE_UINT32] = 4,   [CU_TENSOR_MAP_DATA_TYPE_INT32] = 4,
        [CU_TENSOR_MAP_DATA_TYPE_UINT64] = 8,   [CU_TENSOR_MAP_DATA_TYPE_INT64] = 8,
        [CU_TENSOR_MAP_DATA_TYPE_FLOAT16] = 2,  [CU_TENSOR_MAP_DATA_TYPE_FLOAT32] = 4,
        [CU_TENSOR_MAP_DATA_TYPE_FLOAT64] = 8,  [CU_TENSOR_MAP_DATA_TYPE_BFLOAT16] = 2,
        [CU_TENSOR_MAP_DATA_TYPE_TFLOAT32] = 4,
    };
    return type < COUNT_OF(sizes) ? sizes[type] : 0;
}

// Each of these fills in its part of the map, and returns what is wrong or NULL.
static const char *encode_options(TensorMap *map, const Arguments *arguments)
{
    if (!arguments->result || (uintptr_t)arguments->result % TENSOR_MAP_ALIGNMENT)
        return "the map's own address must be a multiple of 64";
    if (!element_bytes(arguments->type))
        return "that type of element is not simulated";
    if (arguments->interleave != CU_TENSOR_MAP_INTERLEAVE_NONE)
        return "interleaving is not simulated";
    if (arguments->swizzle > CU_TENSOR_MAP_SWIZZLE_128B)
        return "that swizzle is not simulated";
    if (arguments->fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
        return "filling with NaN is not simulated";
    if (arguments->promotion > CU_TENSOR_MAP_L2_PROMOTION_L2_256B)
        return "there is no such promotion to L2";
    map->signature = TENSOR_MAP_SIGNATURE;
    map->element_bytes = element_bytes(arguments->type);
    map->rounds_to_tf32 = arguments->type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
    map->swizzle = arguments->swizzle ? ALIGNMENT << arguments->swizzle : 0;
    return NULL;
}

// Axes may overlap, as the driver allows: CUTLASS gives a stride of 0 to an axis of one element.
static const char *encode_tensor(TensorMap *map, const Arguments *arguments)
{
    unsigned rank = arguments->rank;
    if (rank < (map->is_im2col ? 3 : 1) || rank > MAX_TENSOR_RANK)
        return "the rank must be at most 5, and at least 1, or 3 for im2col";
    if (!arguments->sizes || !arguments->steps || (rank > 1 && !arguments->strides))
        return "an array is missing";
    map->rank = rank;
    map->address = (uintptr_t)arguments->address;
    if (map->address % ALIGNMENT)
        return "the tensor's address must be a multiple of 16";
    for (unsigned axis = 0; axis < rank; axis++) {
        map->sizes[axis] = arguments->sizes[axis];
        if (!map->sizes[axis] || map->sizes[axis] > (uint64_t)1 << 32)
            return "a size must be from 1 to 2^32";
        if (!arguments->steps[axis] || arguments->steps[axis] > MAX_STEP)
            return "an element stride must be from 1 to 8";
        map->steps[axis] = arguments->steps[axis];
    }
    for (unsigned axis = 0; axis + 1 < rank; axis++) {
        map->strides[axis] = arguments->strides[axis];
        if (map->strides[axis] % ALIGNMENT || map->strides[axis] >> 40)
            return "a stride must be a multiple of 16 bytes, below 2^40";
    }
    return NULL;
}

static const char *encode_box(TensorMap *map, const cuuint32_t *box)
{
    for (unsigned axis = 0; axis < map->rank; axis++) {
        if (!box || !box[axis] || box[axis] > MAX_BOX)
            return "a size of the box must be from 1 to 256";
        map->box[axis] = box[axis];
    }
    return NULL;
}

static const char *encode_window(TensorMap *map, const int *lower, const int *upper,
                                 cuuint32_t channels, cuuint32_t pixels)
{
    if (!channels || channels > MAX_BOX || !pixels || pixels > MAX_PIXELS)
        return "a box has from 1 to 256 channels, and from 1 to 1024 pixels";
    map->box[0] = channels;
    map->box[1] = pixels;
    // The axes of an image share 16 bits for each corner.
    int limit = 1 << (16 / (map->rank - 2) - 1);
    for (int axis = 0; axis < map->rank - 2; axis++) {
        if (!lower || !upper || lower[axis] < -limit || lower[axis] >= limit ||
            upper[axis] < -limit || upper[axis] >= limit)
            return "a corner is out of range";
        if ((int64_t)map->sizes[axis + 1] + upper[axis] <= lower[axis])
            return "the corners leave no pixels between them";
        map->lower_corner[axis] = (int16_t)lower[axis];
        map->upper_corner[axis] = (int16_t)upper[axis];
    }
    return NULL;
}

static const char *check_rows(const TensorMap *map)
{
    unsigned bytes = map->box[0] * map->element_bytes;
    if (bytes % ALIGNMENT)
        return "a row of the box must be a multiple of 16 bytes";
    if (map->swizzle && bytes > map->swizzle)
        return "a row of the box must be no longer than the swizzle";
    return bytes < map->swizzle ? "a row that is shorter than the swizzle is not simulated" : NULL;
}

static CUresult finish(CUtensorMap *result, const TensorMap *map, const char *problem)
{
    if (driver.settings.card.architecture < 90)
        return REFUSE(CUDA_ERROR_NOT_SUPPORTED, "tensor maps need sm_90 or later");
    problem = problem ? problem : check_rows(map);
    if (problem)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "bad tensor map: %s", problem);
    memset(result, 0, sizeof *result);
    memcpy(result, map, sizeof *map);
    return CUDA_SUCCESS;
}

static const char *encode_common(TensorMap *map, const Arguments *arguments)
{
    const char *problem = encode_options(map, arguments);
    return problem ? problem : encode_tensor(map, arguments);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *result, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *sizes, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill)
{
    ENTER(NEEDS_CONTEXT);
    TensorMap map = {0};
    const char *problem =
        encode_common(&map, &(Arguments){result, type, rank, address, sizes, strides, steps,
                                         interleave, swizzle, promotion, fill});
    return finish(result, &map, problem ? problem : encode_box(&map, box));
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *result, CUtensorMapDataType type, cuuint32_t rank,
                                 void *address, const cuuint64_t *sizes, const cuuint64_t *strides,
                                 const int *lower, const int *upper, cuuint32_t channels,
                                 cuuint32_t pixels, const cuuint32_t *steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill)
{
    ENTER(NEEDS_CONTEXT);
    TensorMap map = {.is_im2col = true};
    const char *problem =
        encode_common(&map, &(Arguments){result, type, rank, address, sizes, strides, steps,
                                         interleave, swizzle, promotion, fill});
    return finish(result, &map,
                  problem ? problem : encode_window(&map, lower, upper, channels, pixels));
}
