// Refuses labels, tokens and lengths that are out of range.
#include "runtime/core/instance.h"

#include <inttypes.h>

static nnc_status refuse_value(const nnc_tensor *tensor, const nnc_tensor_formulas *formulas,
                               const int64_t *values, int64_t element, double value)
{
    bool by_sample = tensor->sample_axis >= 0;
    for (int axis = tensor->rank - 1; by_sample && axis > tensor->sample_axis; axis--)
        element /= values[formulas->extents[axis]];
    if (by_sample)
        element %= values[formulas->extents[tensor->sample_axis]];
    return NNC_FAIL(NNC_ERROR_DATA,
                    "%s %" PRId64 " of %s has the %s %.0f, outside %" PRId64 " to %" PRId64,
                    by_sample ? "sample" : "element", element, tensor->name, tensor->meaning, value,
                    values[formulas->low], values[formulas->end] - 1);
}

static nnc_status check_range(const nnc_tensor *tensor, const nnc_tensor_formulas *formulas,
                              const int64_t *values, const void *data)
{
    double low = (double)values[formulas->low], end = (double)values[formulas->end];
    for (int64_t i = 0, count = values[formulas->count]; i < count; i++) {
        double value = nnc_read_element(tensor->element, data, i);
        if (!(value >= low && value < end))
            return refuse_value(tensor, formulas, values, i, value);
    }
    return NNC_OK;
}

nnc_status nnc_check_ranges(nnc_instance *instance, const nnc_request *request)
{
    const nnc_entry *entry = &instance->descriptor->entries[request->kind];
    const nnc_sizing *sizing = &instance->sizings[request->kind];
    for (int i = 0; i < entry->tensor_count; i++) {
        int index = entry->tensors[i];
        const nnc_tensor *tensor = &instance->descriptor->tensors[index];
        const char *data = instance->bindings[index].readable;
        if (tensor->meaning && data)
            NNC_TRY(check_range(tensor, &sizing->tensors[index], sizing->values, data));
    }
    return NNC_OK;
}
