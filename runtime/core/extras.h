// The runtime's code that only some models need.
//
// The rest reaches it only through a model's `extras`, which name what that model uses and are
// otherwise NULL. So the linker leaves out whatever a model cannot call.
#pragma once

#include "runtime/core/source.h"

typedef struct nnc_request nnc_request; // see instance.h
typedef struct nnc_model nnc_model;     // see model.h
typedef struct nnc_initial nnc_initial;
typedef struct nnc_safetensors nnc_safetensors;
typedef struct nnc_wanted nnc_wanted;

// Answers a call on the caller's tensors.
typedef nnc_status nnc_server(nnc_instance *instance, nnc_request *request);

// ---- Devices (cpu/, cuda/) ----

typedef struct nnc_device_calls nnc_device_calls; // see device.h
extern const nnc_device_calls nnc_cpu_calls, nnc_cuda_calls;

// ---- Streams (stream/) ----

typedef struct {
    nnc_server *serve;
    // Refuses a chunk that a graph could not repeat.
    nnc_status (*check_capture)(const nnc_instance *instance);
} nnc_stream_calls;

extern const nnc_stream_calls nnc_stream_code;

// ---- Training, and the statistics of `standardize` (train/) ----

typedef struct {
    nnc_server *serve;
    // `steps` is the host's copy of the variable `diverged`.
    nnc_status (*check_divergence)(nnc_instance *instance, const char *steps);
} nnc_training_calls;

typedef struct {
    nnc_status (*open)(nnc_instance *instance);
    nnc_server *serve;
    // Once the statistics have been replaced: ends the fitting, and notes which still need it.
    nnc_status (*review)(nnc_instance *instance);
    nnc_status (*refuse_unfitted)(const nnc_instance *instance);
    void (*close)(nnc_instance *instance);
} nnc_fitting_calls;

extern const nnc_training_calls nnc_training_code;
extern const nnc_fitting_calls nnc_fitting_code;

// ---- Large weights (store/), which are then in a store and not in the instance's own arenas ----

typedef struct {
    nnc_status (*open)(nnc_instance *instance, bool may_be_captured);
    void (*close)(nnc_instance *instance);
    nnc_status (*fill_with_zeros)(nnc_instance *instance, char *memory, size_t bytes);
    nnc_status (*read)(nnc_instance *instance, nnc_piece piece);
    nnc_status (*get)(nnc_instance *instance, int variable, void *data);
    nnc_status (*set)(nnc_instance *instance, int variable, const void *data);
    // Replaces the parameters and statistics, and says in the instance whether they are prepared.
    nnc_status (*load)(nnc_instance *instance, nnc_source source, bool for_training);
    nnc_status (*prepare)(nnc_instance *instance);
    // Brings them all to arenas of the instance's own, for good.
    nnc_status (*make_trainable)(nnc_instance *instance);
} nnc_store_calls;

extern const nnc_store_calls nnc_store_code;

// ---- Weights that the runtime packs for the CPU (cpu/packing.c) ----

typedef struct {
    // Packs the piece into the derived arena, or else unpacks it from there.
    void (*move)(const nnc_instance *instance, char *derived, nnc_piece piece, bool packs);
    void (*pack_from_arenas)(nnc_instance *instance);
} nnc_packing_calls;

extern const nnc_packing_calls nnc_packing_code;

// ---- Embedded data, in the library or in a file beside it (weights/embedded.c, beside.c) ----

typedef struct {
    nnc_status (*open)(nnc_instance *instance); // or NULL
    nnc_status (*read)(const nnc_instance *instance, nnc_piece piece);
} nnc_data_calls;

extern const nnc_data_calls nnc_embedded_code, nnc_beside_code;

// ---- Files of the first release, which lack some of an ONNX model's tensors (stand_ins.c) ----

typedef struct {
    // Says whether the file is such a one, and if so makes what it lacks optional.
    bool (*allow)(const nnc_instance *instance, const nnc_safetensors *file, nnc_wanted *wanted);
    // In place of nnc_read_wanted.
    nnc_status (*read)(nnc_instance *instance, const nnc_wanted *wanted, nnc_piece piece);
} nnc_stand_in_calls;

extern const nnc_stand_in_calls nnc_stand_in_code;

// ---- PyTorch's weight norm (weight_norm.c) ----

typedef struct nnc_norm_calls nnc_norm_calls;

extern const nnc_norm_calls nnc_norm_code;

// ---- Single functions ----

// Elements [first, first + count) of one member of a variable, and the key of their random values.
typedef struct {
    uint64_t key;
    size_t first, count;
    nnc_element element;
    char *data;
} nnc_stretch;

// For initial values that come from a normal distribution.
void nnc_draw_normally(const nnc_initial *initial, const nnc_stretch *stretch);
// If they do not, it leaves a message. `values` are those of the formulas.
bool nnc_meets_requirements(const nnc_model *model, nnc_entry_kind kind, const int64_t *values);
// Refuses a label, token or length that is out of range, where the host can read it.
nnc_status nnc_check_ranges(nnc_instance *instance, const nnc_request *request);
// Waits for the device, and reports faults and divergence, each once. `loss` may be NULL.
nnc_status nnc_read_results(nnc_instance *instance, void *loss);

typedef struct {
    const nnc_device_calls *cpu, *cuda;
    const nnc_stream_calls *stream;
    const nnc_training_calls *training;
    const nnc_fitting_calls *fitting;
    const nnc_store_calls *store;
    const nnc_packing_calls *packing;
    const nnc_data_calls *data;
    const nnc_stand_in_calls *stand_ins;
    const nnc_norm_calls *norms;
    typeof(nnc_draw_normally) *draw_normally;
    typeof(nnc_meets_requirements) *meets_requirements;
    typeof(nnc_check_ranges) *check_ranges;
    typeof(nnc_read_results) *read_results;
} nnc_extras;
