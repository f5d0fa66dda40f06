// The tables of a model that finds some of its sizes during a call.
//
// Its `run` is a row of phases, and the host reads those sizes between them. The formulas here are
// their own: they take the caller's sizes, without the outputs' lengths, and then the found ones.
#pragma once

#include "runtime/core/model.h"

typedef struct {
    const nnc_variable *result; // an i64
    int size;
    int64_t least;
    const char *layer;
} nnc_found_size;

// A tensor that one phase leaves for later ones.
typedef struct {
    int binding;
    int bytes; // a formula
} nnc_kept_tensor;

typedef struct {
    nnc_plan cpu, cuda;
    int requirement_count, kept_count, found_count;
    const nnc_requirement *requirements; // on the sizes that the phase before has found
    const nnc_kept_tensor *kept;         // that it writes
    const nnc_found_size *found;
} nnc_phase;

typedef struct {
    int size_count, formula_count;
    void (*compute)(const int64_t *sizes, int64_t *values);
    int phase_count;
    const nnc_phase *phases;
    const int *lengths; // formulas, in the order of the descriptor's sizes
} nnc_phases;

nnc_status nnc_run_phases(const nnc_phases *phases, nnc_instance *instance, int64_t *sizes,
                          void *const *tensors);
