// What the two back ends have in common: each turns a program into C that the library links.
#pragma once

#include "codegen/common/tuning.h"
#include "ir/kernel/target.h"
#include "support/cache.h"
#include "support/watcher.h"
#include "support/writer.h"

// What the operands of single-precision contractions may be rounded to, for tensor cores. The
// last is no option: quantized products have it.
typedef enum { FORMAT_FULL, FORMAT_TF32, FORMAT_BF16, FORMAT_F16, FORMAT_BYTES } OperandFormat;

static inline StoredAs storage_for(OperandFormat format)
{
    return format == FORMAT_BF16 ? STORED_BF16 : format == FORMAT_F16 ? STORED_F16 : STORED_FULL;
}

typedef struct {
    bool optimize;        // false under -O0: only the generic schedule
    bool profile;         // on the CPU, times each kernel; see cpu/profile.h
    const char *cpu;      // "native", "x86-64-v3", …; NULL for native
    StringList archs;     // "sm_80", …; empty for the default ones
    OperandFormat format; // on the CPU, only the 16-bit ones have an effect
    bool blas;            // whether CUDA code may use cuBLAS
    Tuning *tuning;       // may be NULL; the CPU ignores it
    Cache *cache;         // for device code; may be NULL
    Watcher watcher;      // of `assemble`
} BackendOptions;

// One C file. It includes only system headers and the runtime's.
typedef struct {
    const char *name; // "cpu_run.c"
    const char *text;
    StringList flags; // for the C compiler: "-O2", "-march=x86-64-v3"
} Unit;

// Which GPUs launch a kernel, in the order in which kernels are numbered.
typedef enum { ONLY_ON_HOPPER, REPLACED_ON_HOPPER, ON_ANY_GPU } Audience;

// Some kernels, which are compiled apart from the others.
typedef struct {
    const char *source;
    int kernel_count;
    Audience audience;
    StringList early, cooperative; // the names of the kernels that are launched so
    // Before sm_90, nvJitLink makes calls of shuffles, and a kernel that fills its registers spills
    // around them. NVRTC's own cubin has no such calls.
    bool fills_registers;
} DeviceUnit;

// A device unit for one architecture. A cubin is followed by the NUL-terminated PTX that it was
// assembled from, at the next multiple of 8 bytes, and `size` covers both. A unit that is
// replaced on Hopper has no cubin for sm_90, only the PTX that later GPUs need.
typedef struct {
    int arch; // 80 for sm_80
    const void *data;
    size_t size, ptx_offset;
    const char *arch_name; // "sm_80"
    int kernel_count;
} Image;

// The units define, with hidden visibility, `void MODEL_TARGET_FUNCTION(nnc_call *call)` for each
// plan (entry_name). There are several so that they compile side by side.
typedef struct {
    LIST(Unit) units;

    // CPU
    int64_t scratch_bytes; // for each worker
    StringList features;   // that the processor needs, as __builtin_cpu_supports names them

    // CUDA
    const char *device_source;     // all the kernels, for a reader
    LIST(DeviceUnit) device_units; // the same kernels in the same order
    StringList kernel_names;       // in a model that trains, the last is pick_rows
    LIST(Image) images;            // from `assemble`: oldest architecture first, and sm_90a last
} Code;

// One launch for `nnc plan`, at given sizes. Fields that do not apply are 0.
typedef struct {
    const char *schedule; // "implicit GEMM 64×32×16"
    int64_t grid, threads, shared_bytes;
    int64_t registers, spill_bytes; // the most over the architectures, once assembled
    double modelled_microseconds;   // by the cost model, with the launch itself
    double floor_microseconds;      // the least that it can take
    const char *floor_unit;         // that sets the floor: "device memory"
    const char *symbol;             // of its first function on the device
    int64_t further_launches;       // where the back end makes several of the kernel
    // The back end may make one launch of a recurrence that the host would loop over. The step's
    // first kernel then stands for it, and the others have nothing more in their reports.
    bool takes_all_steps, joins_previous;
} LaunchReport;

typedef struct Backend Backend;
struct Backend {
    Target target;
    const char *architectures; // on CUDA: "sm_80 sm_90"
    Code *(*emit)(Backend *backend, const Program *program);
    // Fills in the images; NULL on the CPU. Returns what went wrong, or NULL.
    const char *(*assemble)(Backend *backend, Code *code);
    // The PTX of `device_source` for the oldest architecture, or NULL with the cause in `error`.
    const char *(*portable_code)(Backend *backend, const Code *code, const char **error);
    // After emit and assemble. `sizes` are in the order of the module's symbols.
    LaunchReport (*report)(Backend *backend, const Program *program, const Kernel *kernel,
                           const int64_t *sizes);
};

// Return NULL, with the cause in `error`, for an unknown processor or architecture.
Backend *cpu_backend(Arena *arena, const BackendOptions *options, const char **error);
Backend *cuda_backend(Arena *arena, const BackendOptions *options, const char **error);
// Why this nnc cannot assemble CUDA, or NULL if it can.
const char *cuda_unavailable(void);

// ---- Shared by the back ends (host.c) ----

// "nnc_stem_cpu_run"
const char *entry_name(const Module *module, const char *target, const Plan *plan);

// Begins the plan's entry by naming the sizes. Returns the names of offsets in the workspace.
Table write_entry_sizes(Writer *writer, const Program *program, const Plan *plan);

typedef struct {
    const char *base; // a pointer, as a C operand
    int64_t bytes;
} Address;

// Its place in nnc_call.tensors, where the kept variables follow the caller's tensors.
int binding_number(const Module *module, const Variable *variable);
Address buffer_address(const Module *module, const Table *offsets, const Buffer *buffer);

// Calls `write_launch` for each kernel, inside any loop from the host.
typedef void LaunchWriter(Writer *writer, const Kernel *kernel, void *context);
void write_launches(Writer *writer, const Plan *plan, LaunchWriter *write_launch, void *context);

// A size at the given run-time sizes; axes count as 0.
int64_t size_at(const Module *module, const Size *size, const int64_t *sizes);
// The kernel's layers on one line that is safe inside a // comment.
const char *layers_comment(Arena *arena, StringList layers);
