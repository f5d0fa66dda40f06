// Initialisation, and what the simulated cards say about themselves.
#include "tests/gpusim/driver/driver.h"

#include <stdio.h>

CUresult cuInit(unsigned flags)
{
    ENTER(NEEDS_NOTHING);
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (driver.forked)
        return CUDA_ERROR_NOT_INITIALIZED;
    driver.initialised = driver.settings.device_count > 0;
    return driver.initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version)
{
    ENTER(NEEDS_NOTHING);
    if (!version)
        return CUDA_ERROR_INVALID_VALUE;
    *version = driver.settings.driver_version;
    return CUDA_SUCCESS;
}

static CUresult check_query(const void *answer, CUdevice device)
{
    if (!answer)
        return CUDA_ERROR_INVALID_VALUE;
    bool exists = device >= 0 && device < driver.settings.device_count;
    return exists ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetCount(int *count)
{
    ENTER(NEEDS_INIT);
    TRY(check_query(count, 0));
    *count = driver.settings.device_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    ENTER(NEEDS_INIT);
    TRY(check_query(device, ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device)
{
    ENTER(NEEDS_INIT);
    TRY(check_query(length > 0 ? name : NULL, device));
    snprintf(name, length, "Simulated sm_%d", driver.settings.card.architecture);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
    ENTER(NEEDS_INIT);
    TRY(check_query(bytes, device));
    *bytes = driver.settings.memory_bytes;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    ENTER(NEEDS_INIT);
    TRY(check_query(value, device));
    Card card = driver.settings.card;
    int reserved = card.architecture >= 80 ? 1024 : 0;
    const struct {
        CUdevice_attribute attribute;
        int value;
    } answers[] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, card.architecture / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, card.architecture % 10},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, card.processors},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, card.threads_per_processor},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, MAX_THREADS},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, MAX_THREADS},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, MAX_THREADS},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 64},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, INT32_MAX},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, UINT16_MAX},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, UINT16_MAX},
        {CU_DEVICE_ATTRIBUTE_WARP_SIZE, LANES},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, DEFAULT_SHARED_BYTES},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, card.shared_kilobytes * 1024},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
         card.shared_kilobytes * 1024 + reserved},
        {CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK, reserved},
        {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 65536},
        {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 65536},
        {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
        {CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, 1},
        {CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 0},
        {CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, card.architecture >= 60},
    };
    for (size_t i = 0; i < COUNT_OF(answers); i++) {
        if (answers[i].attribute == attribute) {
            *value = answers[i].value;
            return CUDA_SUCCESS;
        }
    }
    return REFUSE(CUDA_ERROR_INVALID_VALUE, "device attribute %d is not simulated", attribute);
}

// NVRTC asks any driver it finds for private tables, and does without them when it is refused.
CUresult cuGetExportTable(const void **table, const CUuuid *identifier)
{
    (void)identifier;
    if (table)
        *table = NULL;
    return CUDA_ERROR_INVALID_VALUE;
}
