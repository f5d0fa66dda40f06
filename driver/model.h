// A library that is loaded, with an instance on the chosen device.
#pragma once

#include "codegen/library/library.h"
#include "driver/context.h"
#include "runtime/descriptor.h"
#include "support/data/array.h"

typedef struct Inspector Inspector;

typedef struct {
    Context *context;
    void *handle;
    const nnc_descriptor *library;
    nnc_instance *instance;
    const Program *cpu_program; // if it was compiled for the CPU in this run
    const char *why_no_cuda;    // if it was compiled in this run, and CUDA was wanted but left out
    int64_t members; // if not 0, it is compiled with this many, as one rank's share of an ensemble
    const Module *reference; // see Driver
    Inspector *inspector;    // or NULL
} Model;

typedef struct {
    const Model *model;
    nnc_entry_kind entry;
    const int64_t *sizes;
    void *const *tensors;
} ModelCall;

// Sees each call that inference makes on a dataset, and may fail it.
struct Inspector {
    bool (*after_call)(Inspector *inspector, const ModelCall *call);
};

// Opens the command's library, compiling it first if it is a model's source, loads --weights, and
// passes it to `use`. With `training`, the model must have a training step.
bool with_model(Context *context, bool training, bool (*use)(Model *model));
// Its two halves. Close the model whatever the result.
bool model_open(Model *model, bool training);
void model_close(Model *model);
// Fails, for a model that must train or be evaluated and has no training step.
bool refuse_without_loss(Context *context, const char *name);
// The two steps of opening: the library, for that device; and its instance, with --weights.
bool model_obtain(Model *model, nnc_device device, bool training);
bool model_create_instance(Model *model, const nnc_options *options);

// Builds the library in a temporary folder and loads it, without an instance.
bool model_load(Model *model, const Library *library);
bool has_cuda_driver(void);

// As with_model, for a compiled library, without an instance. One that `use` creates is destroyed.
bool with_library(Context *context, bool (*use)(Model *model));

// Reports the library's error unless the status is NNC_OK.
bool model_ok(const Model *model, nnc_status status);
// What the library last found not to be finite, such as "the loss"; or `fallback` if nothing.
const char *model_divergence_cause(const Model *model, const char *fallback);
// Finds the number of a named entry, or reports that there is none.
bool model_find_entry(const Model *model, const char *name, nnc_entry_kind *entry);
// The variable of that name, or NULL.
const nnc_variable *model_variable(const Model *model, const char *name);
Array model_variable_over(const nnc_variable *variable, const void *data);
StringList model_size_names(const Model *model);
// A tensor's type and shape at these sizes, without data.
Array model_tensor_layout(const Model *model, int tensor, const int64_t *sizes);

Storage storage_of(nnc_element element);
size_t array_bytes(const Array *array);
// Aligned for vector loads.
void *allocate_tensor(Arena *arena, size_t bytes);
