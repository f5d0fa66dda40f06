// An instance of a model, and what the runtime's files offer each other for working on one.
#pragma once

#include "runtime/core/calls.h"
#include "runtime/core/device.h"
#include "runtime/core/element.h"
#include "runtime/weights/metadata.h"

// Repeated, it is NaN in both precisions.
enum { NNC_POISON_BYTE = 0xff };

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
    const char *readable; // a tensor with a range, as the host can read it; or NULL
    char *read_back;      // for that
    size_t read_back_bytes;
    nnc_buffer staging;
    nnc_buffer ahead; // two places, which training steps on the host's data take in turn
} nnc_binding;

// A call on the caller's tensors.
struct nnc_request {
    nnc_entry_kind kind;
    const int64_t *sizes;
    void *const *tensors;
    void *loss; // or NULL
    bool loss_on_host;
    int64_t steps;    // of training
    nnc_server *work; // once the tensors are where kernels can use them
};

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
    nnc_extras extras; // the model's, but for those that the device has no use for
    const nnc_device_calls *device;
    const char *device_text;
    struct nnc_pool *pool; // on the CPU
    struct nnc_gpu *gpu;   // on CUDA
    int gpu_number;        // -1 on the CPU
    bool capturing;        // the caller is capturing the stream during this call
    nnc_status launch_status;

    nnc_buffer workspace;
    nnc_binding *bindings; // by tensor
    void **tensors;        // where the kernels find each
    char *results;         // on CUDA, the host's copy of the result arena …
    char *diverged;        // … and of that variable
    nnc_buffer picked_rows;
    nnc_captures captures;

    struct nnc_store *store; // for large weights
    uint64_t seed;
    int data_file; // the descriptor of the file beside the library, or -1
    bool prepared; // the derived variables match the weights
    bool trained;
    bool poisons;                // NNC_POISON is set
    struct nnc_fitting *fitting; // with `standardize`
    int unfitted_count;
    nnc_metadata metadata;
    nnc_stream stream;
    char cpu_text[512];
    nnc_sizing sizings[]; // by entry
};

// ---- The device (memory.c) ----

// Everything below that reaches the device goes between these two. Leaving passes on `status`.
nnc_status nnc_enter(nnc_instance *instance);
nnc_status nnc_leave(nnc_instance *instance, nnc_status status);
// Fails while the caller is capturing the stream, when nothing may wait or touch the host.
nnc_status nnc_forbid_capture(const nnc_instance *instance, const char *action);

nnc_status nnc_allocate(nnc_instance *instance, size_t bytes, char **memory);
// For a large model on the CPU, they take no memory until they are written.
nnc_status nnc_allocate_zeros(nnc_instance *instance, size_t bytes, char **memory);
void nnc_release(nnc_instance *instance, char *memory);
// Growing loses the contents.
nnc_status nnc_reserve(nnc_instance *instance, nnc_buffer *buffer, size_t bytes);
// These two are queued.
nnc_status nnc_fill(nnc_instance *instance, char *memory, unsigned char byte, size_t bytes);
nnc_status nnc_transfer(nnc_instance *instance, nnc_direction direction, void *to, const void *from,
                        size_t bytes);
nnc_status nnc_synchronize(nnc_instance *instance);
// Returns once the host's memory is no longer needed.
nnc_status nnc_copy_anywhere(nnc_instance *instance, void *to, const void *from, size_t bytes);

// ---- Many zeros, and the host's pages (pages.c) ----

// Queued. On the CPU they take no memory until they are written, if there are many …
nnc_status nnc_fill_with_zeros(nnc_instance *instance, char *memory, size_t bytes);
// … and here writing a few takes only a little.
nnc_status nnc_clear(nnc_instance *instance, char *memory, size_t bytes);
// The first of the whole pages within, and their size.
char *nnc_pages_within(char *memory, size_t bytes, size_t *page_bytes);
// For those: madvise, which says whether it worked …
bool nnc_advise(char *memory, size_t bytes, int advice);
// … and giving them back to the system, so that the contents are lost.
void nnc_vacate(char *memory, size_t bytes);

// ---- Variables (variables.c, weights/initial.c) ----

nnc_arena nnc_arena_of(nnc_role role);
char *nnc_address_of(const nnc_instance *instance, const nnc_variable *variable);

static inline bool nnc_holds_weights(nnc_arena arena)
{
    return arena == NNC_ARENA_PARAMETER || arena == NNC_ARENA_STATISTIC ||
           arena == NNC_ARENA_CONSTANT || arena == NNC_ARENA_DERIVED;
}

// Whether the arena belongs to a store, and not to the instance.
bool nnc_is_in_store(const nnc_instance *instance, nnc_arena arena);

// Whether a file of weights, or else a checkpoint, holds it.
static inline bool nnc_is_saved(const nnc_variable *variable, bool checkpoint)
{
    return variable->role == NNC_ROLE_PARAMETER || variable->role == NNC_ROLE_STATISTIC ||
           (variable->role == NNC_ROLE_STATE && checkpoint);
}

// To be told when parameters or statistics change.
static inline void nnc_note_change(nnc_instance *instance)
{
    instance->prepared = false;
    instance->captures.changes_weights |= instance->capturing;
}

// Sources whose context is an instance: the value of any variable, wherever it is, and its first.
nnc_status nnc_read_current(void *context, nnc_piece piece);
nnc_status nnc_read_initial(void *context, nnc_piece piece);
// Writes it row-major, to the host's memory or the device's.
nnc_status nnc_write_variable(nnc_instance *instance, int variable, nnc_source source, char *to);
nnc_status nnc_initialize_variables(nnc_instance *instance, bool may_be_captured);

// ---- One call (sizes.c, tensors.c, entries.c, results.c) ----

// Fails unless the model has that entry …
nnc_status nnc_check_entry(const nnc_descriptor *descriptor, nnc_entry_kind kind);
// … and says why it has not.
nnc_status nnc_refuse_entry(const nnc_descriptor *descriptor, nnc_entry_kind kind);
// If it is not met, this leaves its message.
bool nnc_meets_requirement(const nnc_requirement *requirement, const int64_t *values);
// Checks the request's sizes, and fills in its entry's sizing.
nnc_status nnc_take_sizes(nnc_instance *instance, const nnc_request *request);

static inline bool nnc_gives_outputs(nnc_entry_kind kind)
{
    return kind == NNC_ENTRY_RUN || kind == NNC_ENTRY_STREAM || kind >= NNC_ENTRY_COUNT;
}

// For `run`, or a named entry.
static inline const nnc_plan *nnc_run_plan(const nnc_program *program, nnc_entry_kind kind)
{
    return kind == NNC_ENTRY_RUN ? &program->plans[NNC_FUNCTION_RUN]
                                 : &program->named_plans[kind - NNC_ENTRY_COUNT];
}

static inline bool nnc_is_written(const nnc_tensor *tensor)
{
    return tensor->role == NNC_ROLE_OUTPUT || tensor->role == NNC_ROLE_INPUT_GRADIENT;
}

// Checks the caller's tensors, and notes where each one is.
nnc_status nnc_admit_tensors(nnc_instance *instance, nnc_request *request);
// Puts them where kernels can use them, does the request's work, and brings the outputs back.
nnc_status nnc_work_on_tensors(nnc_instance *instance, nnc_request *request);

// Runs the plans from `first` to `last`. On a GPU they become one launch.
nnc_status nnc_perform(nnc_instance *instance, const nnc_plan *first, const nnc_plan *last,
                       const nnc_sizing *sizing);
// For the functions of variables alone, whose shapes are constant.
nnc_status nnc_perform_at_any_sizes(nnc_instance *instance, nnc_function function);
// Makes the derived variables, unless the weights have not changed since.
nnc_status nnc_prepare_weights(nnc_instance *instance);
// The same without a store, from weights that are all in their arenas.
nnc_status nnc_derive_variables(nnc_instance *instance);
// Prepares the weights, and runs a plan that only reads them.
nnc_status nnc_infer(nnc_instance *instance, const nnc_plan *plan, const nnc_sizing *sizing);

// nnc_read_results, or only its wait if the model has no results.
nnc_status nnc_collect_results(nnc_instance *instance, void *loss);
nnc_status nnc_fill_variable(nnc_instance *instance, const nnc_variable *variable, double value);
