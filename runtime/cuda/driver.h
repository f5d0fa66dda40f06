// The part of the CUDA driver API that the runtime uses, declared here so that no toolkit is
// needed.
#pragma once

#include "runtime/types.h"

typedef unsigned long long nnc_device_pointer;

// Values from cuda.h.
enum {
    NNC_CU_OUT_OF_MEMORY = 2,
    NNC_CU_STUB_LIBRARY = 34,
    NNC_CU_INSUFFICIENT_DRIVER = 35,
    NNC_CU_NO_DEVICE = 100,
    NNC_CU_NO_BINARY_FOR_GPU = 209,
    NNC_CU_UNSUPPORTED_PTX_VERSION = 222,

    NNC_CU_MULTIPROCESSOR_COUNT = 16,
    NNC_CU_COMPUTE_CAPABILITY_MAJOR = 75,
    NNC_CU_COMPUTE_CAPABILITY_MINOR = 76,
    NNC_CU_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    NNC_CU_POINTER_MEMORY_TYPE = 2,
    NNC_CU_POINTER_IS_MANAGED = 8,
    NNC_CU_POINTER_DEVICE_ORDINAL = 9,
    NNC_CU_MEMORY_TYPE_HOST = 1,
    NNC_CU_MEMORY_TYPE_DEVICE = 2,
    NNC_CU_STREAM_NON_BLOCKING = 1,
    NNC_CU_EVENT_DISABLE_TIMING = 2,
    NNC_CU_CAPTURE_STATUS_NONE = 0,
    NNC_CU_CAPTURE_MODE_RELAXED = 2,
    NNC_CU_LAUNCH_COOPERATIVE = 2,
    NNC_CU_LAUNCH_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
    NNC_CU_KERNEL_NODE_PORT_PROGRAMMATIC = 1,
    NNC_CU_DEPENDENCY_PROGRAMMATIC = 1,
    NNC_CU_TENSOR_MAP_UINT8 = 0,
    NNC_CU_TENSOR_MAP_UINT16 = 1,
    NNC_CU_TENSOR_MAP_TFLOAT32 = 11,
    NNC_CU_TENSOR_MAP_NOT_INTERLEAVED = 0,
    NNC_CU_TENSOR_MAP_SWIZZLE_128B = 3,
    NNC_CU_TENSOR_MAP_L2_PROMOTION_128B = 2,
    NNC_CU_TENSOR_MAP_FILL_ZEROS = 0,
};

// CUtensorMap
typedef struct {
    _Alignas(128) uint64_t opaque[16];
} nnc_encoded_map;

// CUDA_KERNEL_NODE_PARAMS_v2
typedef struct {
    void *function;
    unsigned grid[3], block[3], shared_bytes;
    void **arguments, **extra;
    void *kernel, *context;
} nnc_kernel_node;

// CUlaunchAttribute, of those whose value is an int.
typedef struct {
    int kind;
    _Alignas(8) int value[16];
} nnc_launch_attribute;

// CUlaunchConfig
typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    void *stream;
    const nnc_launch_attribute *attributes;
    unsigned attribute_count;
} nnc_launch_config;

// CUgraphEdgeData
typedef struct {
    unsigned char from_port, to_port, type, reserved[5];
} nnc_edge;

// Each has its name, the suffix of the symbol that has this signature, and its parameters.
// The driver of CUDA 12.0 has them all.
#define NNC_DRIVER_FUNCTIONS(X)                                                                   \
    X(cuInit, "", unsigned flags)                                                                 \
    X(cuDriverGetVersion, "", int *version)                                                       \
    X(cuGetErrorName, "", int result, const char **name)                                          \
    X(cuDeviceGetCount, "", int *count)                                                           \
    X(cuDeviceGet, "", int *device, int ordinal)                                                  \
    X(cuDeviceGetName, "", char *name, int length, int device)                                    \
    X(cuDeviceGetAttribute, "", int *value, int attribute, int device)                            \
    X(cuDevicePrimaryCtxRetain, "", void **context, int device)                                   \
    X(cuDevicePrimaryCtxRelease, "_v2", int device)                                               \
    X(cuCtxPushCurrent, "_v2", void *context)                                                     \
    X(cuCtxPopCurrent, "_v2", void **context)                                                     \
    X(cuModuleLoadData, "", void **module, const void *image)                                     \
    X(cuModuleUnload, "", void *module)                                                           \
    X(cuModuleGetFunction, "", void **function, void *module, const char *name)                   \
    X(cuFuncSetAttribute, "", void *function, int attribute, int value)                           \
    X(cuLaunchKernelEx, "", const nnc_launch_config *config, void *function, void **arguments,    \
      void **extra)                                                                               \
    X(cuTensorMapEncodeTiled, "", nnc_encoded_map *map, int type, unsigned rank,                  \
      nnc_device_pointer address, const uint64_t *extents, const uint64_t *strides,               \
      const uint32_t *box, const uint32_t *steps, int interleave, int swizzle, int promotion,     \
      int fill)                                                                                   \
    X(cuMemAlloc, "_v2", nnc_device_pointer *memory, size_t bytes)                                \
    X(cuMemFree, "_v2", nnc_device_pointer memory)                                                \
    X(cuMemcpyHtoDAsync, "_v2", nnc_device_pointer to, const void *from, size_t bytes,            \
      void *stream)                                                                               \
    X(cuMemcpyDtoHAsync, "_v2", void *to, nnc_device_pointer from, size_t bytes, void *stream)    \
    X(cuMemcpyDtoDAsync, "_v2", nnc_device_pointer to, nnc_device_pointer from, size_t bytes,     \
      void *stream)                                                                               \
    X(cuMemsetD8Async, "", nnc_device_pointer to, unsigned char byte, size_t bytes, void *stream) \
    X(cuMemsetD32Async, "", nnc_device_pointer to, unsigned word, size_t count, void *stream)     \
    X(cuMemHostAlloc, "", void **memory, size_t bytes, unsigned flags)                            \
    X(cuMemFreeHost, "", void *memory)                                                            \
    X(cuEventCreate, "", void **event, unsigned flags)                                            \
    X(cuEventDestroy, "_v2", void *event)                                                         \
    X(cuEventRecord, "", void *event, void *stream)                                               \
    X(cuEventSynchronize, "", void *event)                                                        \
    X(cuGraphCreate, "", void **graph, unsigned flags)                                            \
    X(cuGraphDestroy, "", void *graph)                                                            \
    X(cuGraphAddKernelNode, "_v2", void **node, void *graph, void *const *dependencies,           \
      size_t dependency_count, const nnc_kernel_node *launch)                                     \
    X(cuGraphKernelNodeSetAttribute, "", void *node, int kind, const int *value)                  \
    X(cuGraphInstantiateWithFlags, "", void **executable, void *graph, unsigned long long flags)  \
    X(cuGraphExecKernelNodeSetParams, "_v2", void *executable, void *node,                        \
      const nnc_kernel_node *launch)                                                              \
    X(cuGraphAddChildGraphNode, "", void **node, void *graph, void *const *dependencies,          \
      size_t dependency_count, void *child)                                                       \
    X(cuGraphExecChildGraphNodeSetParams, "", void *executable, void *node, void *child)          \
    X(cuGraphExecDestroy, "", void *executable)                                                   \
    X(cuGraphLaunch, "", void *executable, void *stream)                                          \
    X(cuStreamCreate, "", void **stream, unsigned flags)                                          \
    X(cuStreamDestroy, "_v2", void *stream)                                                       \
    X(cuStreamBeginCapture, "_v2", void *stream, int mode)                                        \
    X(cuStreamEndCapture, "", void *stream, void **graph)                                         \
    X(cuStreamIsCapturing, "", void *stream, int *status)                                         \
    X(cuStreamWaitEvent, "", void *stream, void *event, unsigned flags)                           \
    X(cuStreamSynchronize, "", void *stream)                                                      \
    X(cuPointerGetAttributes, "", unsigned count, int *attributes, void **values,                 \
      nnc_device_pointer pointer)

// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared
#define NNC_AS_MEMBER(name, suffix, ...) int (*name)(__VA_ARGS__);
typedef struct {
    void *library;
    NNC_DRIVER_FUNCTIONS(NNC_AS_MEMBER)
    // NULL before CUDA 12.3.
    int (*cuGraphAddDependencies)(void *graph, void *const *from, void *const *to,
                                  const nnc_edge *edges, size_t count);
} nnc_driver;

// Opens libcuda.so.1 and initialises it. Close it whether or not that works.
nnc_status nnc_driver_open(nnc_driver *driver);
void nnc_driver_close(nnc_driver *driver);

nnc_status nnc_driver_check(const nnc_driver *driver, const char *function, int result);
#define NNC_DRIVER_CALL(driver, function, ...) \
    nnc_driver_check(driver, #function, (driver)->function(__VA_ARGS__))
