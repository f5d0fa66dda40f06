// Takes a model's variables from a safetensors file, for the compiler and the runtime alike.
#pragma once

#include "runtime/weights/safetensors.h"

typedef struct nnc_norm_calls nnc_norm_calls;

typedef struct nnc_wanted {
    const nnc_variable *variable; // NULL for a place that is left empty, which must be optional
    bool optional;
    const nnc_stored_tensor *stored;     // set by matching; NULL if it is optional and absent
    const nnc_norm_calls *norms;         // set if it may be stored under a weight norm …
    const nnc_stored_tensor *magnitudes; // … and by matching if it is; `stored` is the direction
} nnc_wanted;

struct nnc_norm_calls {
    // For a variable that is not `stored` as itself, looks for both parts after `length`
    // characters of `prefix`. It marks the magnitudes as `used`, by tensor of the file.
    void (*find)(const nnc_safetensors *file, const char *prefix, size_t length, nnc_wanted *wanted,
                 bool *used);
    nnc_status (*read)(const nnc_wanted *wanted, size_t first, size_t count, void *to);
};

bool nnc_is_checkpoint(const nnc_safetensors *file);

// Fails with one message that lists what is missing, unexpected and misshapen. A prefix on
// every name is dropped if that makes them match. A checkpoint's training state, PyTorch's
// num_batches_tracked and what fits a pattern in `ignored`, which ends with NULL, may be left over.
nnc_status nnc_match_weights(const nnc_safetensors *file, const char *model,
                             const char *const *ignored, nnc_wanted *wanted, size_t count);

// Reads `count` elements from `first` on, of any numeric type. Floats round; any other change of
// value is an error.
nnc_status nnc_convert_weights(const nnc_stored_tensor *stored, size_t first, size_t count,
                               nnc_element element, void *to);

// The same for a variable that was matched.
static inline nnc_status nnc_read_matched(const nnc_wanted *wanted, size_t first, size_t count,
                                          void *to)
{
    return wanted->magnitudes
               ? wanted->norms->read(wanted, first, count, to)
               : nnc_convert_weights(wanted->stored, first, count, wanted->variable->element, to);
}

// As safetensors spells it: "F32".
const char *nnc_stored_type_name(nnc_element element);
