// How a program that was not compiled against a model's header finds and calls what is in it.
//
// Every library has NAME_descriptor(). A shared one also exports it as nnc_describe(), for dlsym;
// a static one does not, so that several can be linked together. Within one ABI version the
// descriptor only grows at its end, and the structs that it points to do not change.
#pragma once

#include "runtime/types.h"

#define NNC_ABI_VERSION 1
#define NNC_DESCRIBE_SYMBOL "nnc_describe"

typedef enum {
    NNC_BOOL,
    NNC_I32,
    NNC_I64,
    NNC_F32,
    NNC_F64,
    // Only tensors have these.
    NNC_BF16,
    NNC_F16,
    NNC_U8,
    NNC_I8,
    NNC_U16,
    NNC_I16
} nnc_element;

static inline size_t nnc_element_bytes(nnc_element element)
{
    static const uint8_t bytes[] = {1, 4, 8, 4, 8, 2, 2, 1, 1, 2, 2};
    return bytes[element];
}

typedef enum {
    // Tensors: the caller's, for one call.
    NNC_ROLE_INPUT,
    NNC_ROLE_TARGET,
    NNC_ROLE_OUTPUT,
    NNC_ROLE_INPUT_GRADIENT, // written by `gradient` unless its pointer is NULL
    // Variables: the instance's.
    NNC_ROLE_PARAMETER, // trained, and saved with the weights
    NNC_ROLE_STATISTIC, // saved with the weights
    NNC_ROLE_GRADIENT,  // "probs.weight.gradient"
    NNC_ROLE_STATE,     // saved in checkpoints: "training.step", "optimizer.…"
    NNC_ROLE_RESULT,    // of the latest call: "training.loss", "training.accuracy"
    NNC_ROLE_CONSTANT,  // never listed
} nnc_role;

// To infer the sizes from data, read each from an axis whose `size` names it, then compare every
// tensor with what `shape` gives.
typedef struct {
    int64_t extent;   // or -1 if it depends on the sizes
    int size;         // the size that it equals, or -1
    const char *text; // "483", "time", "(time + 1) / 2"
} nnc_axis;

// What a run-time size counts.
typedef enum { NNC_COUNTS_SAMPLES = 1, NNC_COUNTS_STEPS, NNC_COUNTS_ELEMENTS } nnc_size_role;

typedef struct {
    nnc_size_role role;
    int64_t expected; // the middle of the values that the model was compiled for, or 0
} nnc_size;

// Row-major, without padding.
typedef struct {
    const char *name;
    nnc_role role;
    nnc_element element;
    int rank;
    const nnc_axis *axes;
    int sample_axis, feature_axis; // or -1
    const char *type_text;         // as declared, "rnn(483)"; "logit" for such an output; or NULL
    const char *meaning;           // if its values have a `range`: "label", "token"; else NULL
    int subject;                   // the input that an input gradient belongs to, or -1
    int time_axis;                 // in a model that streams, the one that grows; else -1
} nnc_tensor;

typedef struct {
    const char *name;
    nnc_role role;
    nnc_element element;
    int rank;
    const int64_t *extents;
    size_t bytes;
    size_t offset; // bytes into its role's arena; see `gradients`
} nnc_variable;

// The calls that take data. A model's named entries, which work as `run` does, have the numbers
// from NNC_ENTRY_COUNT up to its entry_count.
typedef enum {
    NNC_ENTRY_RUN,        // inputs to outputs
    NNC_ENTRY_EVALUATE,   // inputs and targets to the loss, as inference computes it
    NNC_ENTRY_GRADIENT,   // inputs and targets to the loss, gradients and running statistics
    NNC_ENTRY_TRAIN_STEP, // the gradient, then the update
    NNC_ENTRY_FIT,        // adds inputs and targets to the statistics of `standardize`
    NNC_ENTRY_STREAM,     // the next steps of the inputs to those of the outputs, after `reset`
    NNC_ENTRY_COUNT
} nnc_entry_kind;

typedef struct {
    const char *name; // "train_step", "encode_run"; NULL if the model does not have it
    int size_count, tensor_count;
    const int *sizes, *tensors; // the ones that it reads, in the order of the typed call
} nnc_entry;

typedef struct nnc_instance nnc_instance;

// For a model that finds lengths during a call. Each such length of its outputs is one of the last
// sizes. It goes into `run` as the capacity that the outputs have, and comes back as the length.
typedef struct {
    int first_length; // among the sizes; size_count if the outputs have none
    // Fills in capacities for a first call, from the other sizes.
    void (*suggest)(int64_t *sizes);
    // In place of `call`. The outputs are dense at the lengths that come back. If one passes its
    // capacity, the lengths come back too, with NNC_ERROR_SIZE, and nothing is written.
    nnc_status (*run)(nnc_instance *instance, int64_t *sizes, void *const *tensors);
} nnc_finding;

// `sizes` always has size_count elements and `tensors` tensor_count, in the descriptor's order;
// those that an entry does not take are ignored. docs/c-api.md describes each call.
typedef struct nnc_descriptor {
    uint32_t abi_version;
    uint32_t size; // of this struct
    const char *name;
    const char *compiler_version;
    nnc_element precision;     // of weights and losses
    const char *cpu_features;  // "avx2 fma"; NULL without CPU code
    const char *architectures; // "sm_80 sm_90"; NULL without CUDA code
    const char *optimizer;     // "adam"; NULL if the model does not train
    double learning_rate;      // as declared
    int64_t loss_count;        // 1, or one for each member of an ensemble; 0 without a loss

    int size_count;
    int sample_size; // the one that counts samples and may be 0, or -1
    const char *const *size_names;
    int tensor_count;
    const nnc_tensor *tensors; // in order of declaration
    int variable_count;
    const nnc_variable *variables;
    int entry_count;
    const nnc_entry *entries; // by nnc_entry_kind

    // These need no instance.
    const char *(*error)(void);
    nnc_status (*check_sizes)(nnc_entry_kind entry, const int64_t *sizes);
    // Fills in `rank` extents. They mean nothing at sizes that check_sizes refuses.
    void (*shape)(int tensor, const int64_t *sizes, int64_t *extents);
    // Whether the tensor's elements must lie in [*low, *end).
    bool (*range)(int tensor, const int64_t *sizes, int64_t *low, int64_t *end);

    nnc_status (*create)(nnc_instance **instance, const nnc_options *options);
    void (*destroy)(nnc_instance *instance);
    nnc_device (*device)(const nnc_instance *instance);
    // "cpu, 2 threads (no CUDA driver: …)"
    const char *(*device_text)(const nnc_instance *instance);
    bool (*is_trained)(const nnc_instance *instance); // false while the weights are initial values
    bool (*is_fitted)(const nnc_instance *instance);  // false while `standardize` needs `fit`

    // `loss` takes loss_count elements of `precision`. If it is NULL, nothing is read back.
    nnc_status (*call)(nnc_instance *instance, nnc_entry_kind entry, const int64_t *sizes,
                       void *const *tensors, void *loss);
    nnc_status (*update)(nnc_instance *instance);
    nnc_status (*wait)(nnc_instance *instance);

    nnc_status (*get)(nnc_instance *instance, const char *name, void *data, size_t bytes);
    nnc_status (*set)(nnc_instance *instance, const char *name, const void *data, size_t bytes);
    nnc_status (*set_learning_rate)(nnc_instance *instance, double rate);
    // The flat gradient arena, on the instance's device, as `count` elements of `precision`.
    void *(*gradients)(nnc_instance *instance, size_t *count);

    nnc_status (*save)(nnc_instance *instance, const char *path);
    nnc_status (*load)(nnc_instance *instance, const char *path); // takes checkpoints too
    nnc_status (*save_checkpoint)(nnc_instance *instance, const char *path);
    nnc_status (*load_checkpoint)(nnc_instance *instance, const char *path);
    // Text that is saved with the weights, replaced by each load, and embedded by --weights.
    // An absent key gives NULL, and a NULL value removes one.
    const char *(*get_metadata)(const nnc_instance *instance, const char *key);
    nnc_status (*set_metadata)(nnc_instance *instance, const char *key, const char *value);

    // Memory on the instance's device, to release before `destroy`. `copy` takes host or device
    // pointers; between two device pointers it is queued, and otherwise finished on return.
    nnc_status (*allocate)(nnc_instance *instance, size_t bytes, void **memory);
    void (*release)(nnc_instance *instance, void *memory);
    nnc_status (*copy)(nnc_instance *instance, void *to, const void *from, size_t bytes);

    // Streaming. In its sizes, the one numbered `time_size` is the length of a chunk.
    int time_size;              // -1 if the model does not stream …
    const char *stream_refusal; // … and then, if it takes sequences, why not; else NULL
    int64_t stream_capacity;    // the most steps between resets; 0 if there is no limit
    // Starts new sequences, with room for chunks of up to this length.
    nnc_status (*reset)(nnc_instance *instance, const int64_t *sizes);
    // The tensor's shape in the next call, if that has `steps` steps. An extent may be 0.
    nnc_status (*stream_shape)(nnc_instance *instance, int tensor, int64_t steps, int64_t *extents);
    // What the stream remembers, in host memory. Setting it needs a `reset` at the same sizes.
    size_t (*state_bytes)(const nnc_instance *instance);
    nnc_status (*get_state)(nnc_instance *instance, void *data, size_t bytes);
    nnc_status (*set_state)(nnc_instance *instance, const void *data, size_t bytes);

    // Of an ensemble, or 0. They are the first axis of every variable, and of every tensor that is
    // not shared.
    int64_t members;

    // For a model that trains on a GPU: queues a copy of the numbered rows of `from` to `to`, both
    // on the device. The numbers are the host's, and are read before it returns.
    nnc_status (*pick)(nnc_instance *instance, void *to, const void *from, size_t row_bytes,
                       const int64_t *rows, int64_t count);

    // `count` calls of NNC_ENTRY_TRAIN_STEP on the same batch. `loss` is that of the last.
    nnc_status (*train_steps)(nnc_instance *instance, int64_t count, const int64_t *sizes,
                              void *const *tensors, void *loss);

    // A layer through which one sample's outputs may depend on the others in the call, or NULL if
    // a batch may be split.
    const char *mixing_layer;

    // Starts a new sequence for one sample of a stream. The others go on.
    nnc_status (*reset_sample)(nnc_instance *instance, int64_t sample);
    // The steps that the sample has taken since its reset, or -1 if there is no such sample.
    int64_t (*position)(const nnc_instance *instance, int64_t sample);

    const nnc_size *sizes; // in the order of size_names

    const nnc_finding *found; // or NULL
} nnc_descriptor;

typedef const nnc_descriptor *nnc_describe_function(void);
