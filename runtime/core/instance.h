// An instance of a model, and what the runtime's files offer each other for working on one.
#pragma once

#include "runtime/core/element.h"
#include "runtime/core/error.h"
#include "runtime/core/model.h"
#include "runtime/cpu/pool.h"
#include "runtime/cuda/gpu.h"
#include "runtime/weights/metadata.h"

// Repeated, it is NaN in both precisions.
enum { NNC_POISON_BYTE = 0xff };

// Weights of fewer bytes are not worth sharing, or keeping out of memory.
enum { NNC_LARGE_WEIGHTS = 1 << 20 };

typedef struct nnc_store nnc_store; // see runtime/weights/store.h

// Memory on the device that only grows.
typedef struct {
    char *data;
    size_t bytes;
    uint64_t born; // nnc_captures.count when it was allocated
} nnc_buffer;

// What the caller has captured into graphs, which it may launch at any time and unseen.
typedef struct {
    uint64_t count;        // of calls made during a capture
    bool changes_weights;  // so the derived variables are never known to match them
    bool reads_derived;    // without making them, so they must match after every call
    struct nnc_kept *kept; // memory that only those graphs still use
} nnc_captures;

// What an entry's latest sizes imply, kept so that repeating them costs one comparison each.
typedef struct {
    bool valid;
    bool empty;      // there are no samples
    int64_t *sizes;  // 1 for those that the entry does not take; a stream's position follows
    int64_t *values; // of the formulas
    const nnc_tensor_formulas *tensors;
} nnc_sizing;

// One of the caller's tensors during a call.
typedef struct {
    char *pointer;
    size_t bytes;
    bool on_device;       // always, on the CPU
    const char *readable; // in a stream, a tensor with a range as the host can read it; or NULL
    char *read_back;      // for that
    size_t read_back_bytes;
    nnc_buffer staging;
    nnc_buffer ahead; // two places, which training steps on the host's data take in turn
} nnc_binding;

// The statistics of one variable of `standardize`.
typedef struct {
    bool unfitted;
    struct nnc_moments *moments; // one for each element, while batches are being added
} nnc_fit;

typedef struct {
    int64_t position; // 0 until the first reset
    nnc_buffer state;
    size_t bytes; // of it in use
    bool started; // its `start` plan has run since the last reset of any sample
    int64_t samples;
    int64_t steps;     // since the reset; `position` wraps around, but this does not
    int64_t *lags;     // by sample: how many of those it has not taken
    int64_t least_lag; // that of the sample which is furthest on
} nnc_stream;

struct nnc_instance {
    nnc_call call; // first, so that its callbacks can find the instance
    const nnc_model *model;
    const nnc_descriptor *descriptor;
    const nnc_program *program;
    nnc_pool *pool; // on the CPU
    nnc_gpu *gpu;   // on CUDA
    int gpu_number; // -1 on the CPU
    nnc_status launch_status;
    char device_text[512]; // on the CPU

    nnc_buffer workspace;
    nnc_sizing sizings[NNC_ENTRY_COUNT];
    nnc_binding *bindings; // by tensor
    void **tensors;        // where the kernels find each
    char *results;         // on CUDA, the host's copy of the result arena …
    char *diverged;        // … and of that variable
    nnc_buffer picked_rows;
    nnc_captures captures;

    nnc_store *store;
    uint64_t seed;
    int data_file; // the descriptor of the file beside the library, or -1
    bool prepared; // the derived variables match the weights
    bool trained;
    bool poisons;  // NNC_POISON is set
    nnc_fit *fits; // by variable
    int unfitted_count;
    bool fitting; // some variable has moments
    nnc_metadata metadata;
    nnc_stream stream;
};

#define NNC_REQUIRE(pointer, what)                                   \
    do {                                                             \
        if (!(pointer))                                              \
            return NNC_FAIL(NNC_ERROR_ARGUMENT, "%s is NULL", what); \
    } while (0)

// ---- Calls on a GPU, and the caller's capture (capture.c) ----

nnc_status nnc_enter_gpu(nnc_instance *instance);
nnc_status nnc_leave_gpu(nnc_instance *instance, nnc_status status);

// Everything below that reaches the device goes between these two. Leaving passes on `status`.
static inline nnc_status nnc_enter(nnc_instance *instance)
{
    return instance->gpu ? nnc_enter_gpu(instance) : NNC_OK;
}

static inline nnc_status nnc_leave(nnc_instance *instance, nnc_status status)
{
    return instance->gpu ? nnc_leave_gpu(instance, status) : status;
}

static inline bool nnc_is_capturing(const nnc_instance *instance)
{
    return instance->gpu && nnc_gpu_is_capturing(instance->gpu);
}

static inline nnc_status nnc_forbid_capture(const nnc_instance *instance, const char *action)
{
    return instance->gpu ? nnc_gpu_forbid_capture(instance->gpu, action) : NNC_OK;
}

// Refuses a call on bound tensors that a graph could not repeat.
nnc_status nnc_check_capture(nnc_instance *instance, nnc_entry_kind kind, bool loss_on_device);
// To be told before parameters or statistics change.
void nnc_note_change(nnc_instance *instance);
// Puts off releasing the memory until nnc_forget_captures.
nnc_status nnc_keep_for_captures(nnc_instance *instance, char *memory);
void nnc_forget_captures(nnc_instance *instance);

// ---- Memory on either device (memory.c) ----

static inline nnc_status nnc_locate(nnc_instance *instance, const void *pointer, bool *on_device)
{
    *on_device = true;
    return instance->gpu ? nnc_gpu_locate(instance->gpu, pointer, on_device) : NNC_OK;
}

nnc_status nnc_allocate(nnc_instance *instance, size_t bytes, char **memory);
// On the CPU, many zeros take no memory until they are written.
nnc_status nnc_allocate_zeros(nnc_instance *instance, size_t bytes, char **memory);
void nnc_release(nnc_instance *instance, char *memory);
// Growing loses the contents.
nnc_status nnc_reserve(nnc_instance *instance, nnc_buffer *buffer, size_t bytes);
// These two are queued.
// Zeros, which on the CPU take no memory until they are written if there are many.
nnc_status nnc_clear(nnc_instance *instance, char *memory, size_t bytes);
nnc_status nnc_fill(nnc_instance *instance, char *memory, unsigned char byte, size_t bytes);
nnc_status nnc_transfer(nnc_instance *instance, nnc_direction direction, void *to, const void *from,
                        size_t bytes);
nnc_status nnc_synchronize(nnc_instance *instance);
// These return once the host's memory is no longer needed.
nnc_status nnc_upload(nnc_instance *instance, void *to, const void *from, size_t bytes);
nnc_status nnc_download(nnc_instance *instance, void *to, const void *from, size_t bytes);
nnc_status nnc_copy_anywhere(nnc_instance *instance, void *to, const void *from, size_t bytes);

// On the host, for the whole pages within: madvise, which says whether it worked …
bool nnc_advise(char *memory, size_t bytes, int advice);
// … and giving them back to the system, so that the contents are lost.
void nnc_vacate(char *memory, size_t bytes);

// ---- Variables (variables.c, initial.c, sharing.c, fit.c) ----

nnc_arena nnc_arena_of(nnc_role role);
char *nnc_address_of(const nnc_instance *instance, const nnc_variable *variable);
nnc_status nnc_fill_variable(nnc_instance *instance, const nnc_variable *variable, double value);
// Whether a file of weights, or else a checkpoint, holds it.
bool nnc_is_saved(const nnc_variable *variable, bool checkpoint);
// Whether these of the variable's elements show statistics of `standardize` that need fitting.
bool nnc_is_unfitted(const nnc_model *model, int variable, const void *data, size_t bytes);
void nnc_note_fitted(nnc_instance *instance, int variable, bool fitted);
// Looks at the statistics in that variable, and notes whether they are fitted.
nnc_status nnc_note_statistics(nnc_instance *instance, int variable);

nnc_status nnc_initialize_variables(nnc_instance *instance, bool may_be_captured);
// To be called before any weight changes. `whole` brings them all to their arenas, for good.
nnc_status nnc_own_weights(nnc_instance *instance, bool whole);
// Puts the weights where inference reads them, and makes the derived variables.
nnc_status nnc_ready_weights(nnc_instance *instance);

bool nnc_is_fitted_kind(nnc_initial_kind kind);
nnc_status nnc_fit_batch(nnc_instance *instance, const nnc_sizing *sizing);
void nnc_end_fitting(nnc_instance *instance);
nnc_status nnc_refuse_unfitted(const nnc_instance *instance);

// ---- One call (sizes.c, tensors.c, results.c) ----

nnc_status nnc_find_entry(const nnc_model *model, nnc_entry_kind kind, const nnc_entry **entry);
// Checks the sizes, and fills in `sizing`.
nnc_status nnc_work_out_sizes(const nnc_model *model, nnc_entry_kind kind, const int64_t *sizes,
                              nnc_sizing *sizing);

// Checks the caller's tensors, and notes where each one is.
nnc_status nnc_bind_tensors(nnc_instance *instance, nnc_entry_kind kind, void *const *tensors);
// Puts them where kernels can use them, and afterwards brings the outputs back. `ahead`
// copies the host's inputs while the previous training step runs.
nnc_status nnc_stage_tensors(nnc_instance *instance, nnc_entry_kind kind, bool ahead);
nnc_status nnc_return_tensors(nnc_instance *instance, nnc_entry_kind kind);
typedef enum { NNC_HOST_UNUSED, NNC_HOST_READ, NNC_HOST_WRITTEN } nnc_host_use;
nnc_host_use nnc_host_use_of(const nnc_instance *instance, nnc_entry_kind kind);

// Waits for the device, and reports faults and divergence, each once. `loss` may be NULL.
nnc_status nnc_collect_results(nnc_instance *instance, void *loss);

// Runs the `prepare` function (entries.c).
nnc_status nnc_derive_variables(nnc_instance *instance);
// Readies the weights, unless they have not changed since.
nnc_status nnc_prepare_weights(nnc_instance *instance);

// ---- One chunk of a stream (stream.c) ----

static inline const nnc_stream_plans *nnc_plans_of_stream(const nnc_instance *instance)
{
    return instance->gpu ? &instance->model->streaming->cuda : &instance->model->streaming->cpu;
}

static inline const nnc_plan *nnc_chunk_plan(const nnc_instance *instance, int64_t steps)
{
    const nnc_stream_plans *plans = nnc_plans_of_stream(instance);
    return steps == 1 && instance->stream.samples == 1 && plans->step.run ? &plans->step
                                                                          : &plans->chunk;
}

// Fails unless there has been a reset.
nnc_status nnc_require_stream(const nnc_instance *instance);
// The highest value of `position`.
int64_t nnc_last_position(const nnc_instance *instance);
// Whether the stream can take a chunk, as far as that is known without the lengths of a mask.
nnc_status nnc_check_room(const nnc_instance *instance, int64_t steps);
// Once the tensors are bound: whether every sample can take the steps that a mask gives it.
nnc_status nnc_admit_chunk(nnc_instance *instance);
void nnc_end_chunk(nnc_instance *instance);
void nnc_find_least_lag(nnc_stream *stream);
// Checks the sizes, and fills in the stream's sizing.
nnc_status nnc_begin_chunk(nnc_instance *instance, const int64_t *sizes);
// Where the stream will be after that chunk.
int64_t nnc_position_after_chunk(const nnc_instance *instance);
