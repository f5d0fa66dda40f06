// PyTorch's weight norm, which stores a weight as a direction and its magnitudes.
#include "runtime/core/element.h"
#include "runtime/core/error.h"
#include "runtime/core/extras.h"
#include "runtime/weights/weights.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

// There is one magnitude, or one for each place along one axis. Returns how many elements in a row
// share one, or 0 if the shapes do not go together.
static size_t run_length(const nnc_stored_tensor *direction, const nnc_stored_tensor *magnitudes)
{
    size_t run = 1;
    if (magnitudes->count == 1 || magnitudes->rank != direction->rank)
        return magnitudes->count == 1;
    for (int axis = direction->rank - 1; axis >= 0; run *= (size_t)direction->extents[axis--])
        if (magnitudes->extents[axis] != 1)
            return (size_t)direction->extents[axis] == magnitudes->count ? run : 0;
    return 0;
}

// "conv.weight" is "conv.weight_g" and "conv.weight_v", or else
// "conv.parametrizations.weight.original0" and "….original1".
static void find_parts(const nnc_safetensors *file, const char *prefix, size_t length,
                       nnc_wanted *wanted, bool *used)
{
    enum { LONGEST_NAME = 512 };
    const char *name = wanted->variable->name, *dot = strrchr(name, '.'),
               *leaf = dot ? dot + 1 : name;
    wanted->magnitudes = NULL;
    for (int is_new = 0; is_new < 2 && !wanted->stored; is_new++) {
        const nnc_stored_tensor *parts[2];
        for (int i = 0; i < 2; i++) {
            char spelled[LONGEST_NAME];
            int needed = snprintf(spelled, sizeof spelled,
                                  is_new ? "%.*sparametrizations.%s.original%c" : "%.*s%s_%c",
                                  (int)(leaf - name), name, leaf, (is_new ? "01" : "gv")[i]);
            parts[i] = needed < LONGEST_NAME
                           ? nnc_safetensors_find_under(file, prefix, length, spelled)
                           : NULL;
        }
        if (parts[0] && parts[1] && wanted->variable->element >= NNC_F32 &&
            run_length(parts[1], parts[0])) {
            wanted->magnitudes = parts[0];
            wanted->stored = parts[1];
            used[parts[0] - file->tensors] = true;
        }
    }
}

static nnc_status multiply_out(const nnc_wanted *wanted, size_t first, size_t count, void *to)
{
    const nnc_stored_tensor *stored = wanted->stored, *magnitudes = wanted->magnitudes;
    nnc_element element = wanted->variable->element;
    size_t groups = magnitudes->count, run = run_length(stored, magnitudes);
    if (!groups || !run) // it has no elements
        return NNC_OK;
    double *values = calloc(stored->count + 2 * groups, sizeof *values);
    if (!values)
        return NNC_OUT_OF_MEMORY();
    double *scales = values + stored->count, *squares = scales + groups;
    nnc_status status = nnc_convert_weights(stored, 0, stored->count, NNC_F64, values);
    if (status == NNC_OK)
        status = nnc_convert_weights(magnitudes, 0, groups, NNC_F64, scales);
    for (size_t i = 0; i < stored->count; i++)
        squares[i / run % groups] += values[i] * values[i];
    for (size_t i = first; status == NNC_OK && i < first + count; i++)
        nnc_write_element(element, to, i - first,
                          values[i] * scales[i / run % groups] / sqrt(squares[i / run % groups]));
    free(values);
    return status;
}

const nnc_norm_calls nnc_norm_code = {find_parts, multiply_out};
