#include "driver/finding.h"

#include <string.h>

static void allocate_outputs(const Model *model, const int64_t *sizes, void **tensors)
{
    for (int i = 0; i < model->library->tensor_count; i++) {
        Array layout = model_tensor_layout(model, i, sizes);
        if (model->library->tensors[i].role == NNC_ROLE_OUTPUT)
            tensors[i] = allocate_tensor(model->context->arena, array_bytes(&layout));
    }
}

// If a length passes the suggested capacity, the call says what it is, and is made again.
bool model_run_finding(const Model *model, int64_t *sizes, void **tensors)
{
    const nnc_descriptor *library = model->library;
    size_t bytes = (size_t)library->size_count * sizeof *sizes;
    library->found->suggest(sizes);
    while (model_ok(model, library->check_sizes(NNC_ENTRY_RUN, sizes))) {
        allocate_outputs(model, sizes, tensors);
        const int64_t *capacities = arena_copy(model->context->arena, sizes, bytes);
        nnc_status status = library->found->run(model->instance, sizes, tensors);
        if (status != NNC_ERROR_SIZE || memcmp(capacities, sizes, bytes) == 0)
            return model_ok(model, status);
    }
    return false;
}

int64_t model_found_size(const Model *model, const Symbol *size)
{
    int64_t value = 0;
    model->library->get(model->instance, size->name, &value, sizeof value);
    return value;
}
