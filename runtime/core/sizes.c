// What follows from the run-time sizes: shapes, ranges, and whether the model can take them.
#include "runtime/core/instance.h"

#include <inttypes.h>

nnc_status nnc_refuse_entry(const nnc_descriptor *descriptor, nnc_entry_kind kind)
{
    if (kind == NNC_ENTRY_STREAM)
        return NNC_FAIL(
            NNC_ERROR_STATE, "%s cannot stream: %s", descriptor->name,
            descriptor->stream_refusal
                ? descriptor->stream_refusal
                : "it takes no sequence of free length, or was compiled without streaming");
    const char *lacking = kind == NNC_ENTRY_RUN   ? "outputs"
                          : kind == NNC_ENTRY_FIT ? "`standardize` to fit"
                                                  : "`train` statement";
    return NNC_FAIL(NNC_ERROR_STATE, "%s has no %s", descriptor->name, lacking);
}

nnc_status nnc_check_entry(const nnc_descriptor *descriptor, nnc_entry_kind kind)
{
    if ((unsigned)kind >= (unsigned)descriptor->entry_count)
        return NNC_FAIL(NNC_ERROR_ARGUMENT, "there is no entry number %d", (int)kind);
    return descriptor->entries[kind].name ? NNC_OK : nnc_refuse_entry(descriptor, kind);
}

// A call with no samples runs no kernel, so every model takes one. A chunk is never empty.
static int least_size(const nnc_model *model, nnc_entry_kind kind, int size)
{
    const nnc_descriptor *descriptor = model->descriptor;
    if (size == descriptor->sample_size)
        return kind == NNC_ENTRY_STREAM;
    if (size == descriptor->time_size && kind == NNC_ENTRY_STREAM)
        return 1;
    return (int)model->least_sizes[size];
}

static nnc_status copy_sizes(const nnc_model *model, nnc_entry_kind kind, const int64_t *sizes,
                             int64_t *taken)
{
    const nnc_descriptor *descriptor = model->descriptor;
    const nnc_entry *entry = &descriptor->entries[kind];
    NNC_REQUIRE(sizes || entry->size_count == 0, "the list of sizes");
    for (int i = 0; i <= descriptor->size_count; i++)
        taken[i] = 1;
    for (int i = 0; i < entry->size_count; i++) {
        int size = entry->sizes[i], least = least_size(model, kind, size);
        if (sizes[size] < least || sizes[size] > INT32_MAX)
            return NNC_FAIL(NNC_ERROR_SIZE,
                            "%s is %" PRId64 ", but must be at least %d and below 2^31",
                            descriptor->size_names[size], sizes[size], least);
        taken[size] = sizes[size];
    }
    return NNC_OK;
}

// Adds " (batch 64, time 128)" to the message.
static nnc_status name_sizes(const nnc_descriptor *descriptor, const nnc_entry *entry,
                             const int64_t *sizes)
{
    for (int i = 0; i < entry->size_count; i++)
        nnc_add_to_message("%s%s %" PRId64 "%s", i ? ", " : " (",
                           descriptor->size_names[entry->sizes[i]], sizes[entry->sizes[i]],
                           i + 1 == entry->size_count ? ")" : "");
    return NNC_ERROR_SIZE;
}

static int64_t largest_buffer(const nnc_program *program, nnc_entry_kind kind,
                              const int64_t *values)
{
    if (kind == NNC_ENTRY_FIT || kind == NNC_ENTRY_STREAM) // a stream checks each chunk
        return 0;
    if (nnc_gives_outputs(kind))
        return values[nnc_run_plan(program, kind)->largest_buffer];
    nnc_function function =
        kind == NNC_ENTRY_EVALUATE ? NNC_FUNCTION_EVALUATE : NNC_FUNCTION_GRADIENT;
    if (kind == NNC_ENTRY_TRAIN_STEP && program->plans[NNC_FUNCTION_STEP].run)
        function = NNC_FUNCTION_STEP;
    return values[program->plans[function].largest_buffer];
}

// See Plan.largest_buffer. Both targets count, so that the limit does not vary with the device.
static bool fits_indices(const nnc_model *model, nnc_entry_kind kind, const int64_t *values)
{
    const nnc_entry *entry = &model->descriptor->entries[kind];
    const char *name = NULL;
    if ((model->cpu && largest_buffer(&model->cpu->program, kind, values) > INT32_MAX) ||
        (model->cuda && largest_buffer(&model->cuda->program, kind, values) > INT32_MAX))
        name = "an intermediate tensor";
    for (int i = 0; i < entry->tensor_count; i++)
        if (values[model->tensors[entry->tensors[i]].count] > INT32_MAX)
            name = model->descriptor->tensors[entry->tensors[i]].name;
    if (name)
        nnc_set_message("%s would have 2^31 elements or more; use smaller batches", name);
    return !name;
}

// Doing nothing is right only if there is nothing to write.
static bool has_empty_outputs(const nnc_model *model, const nnc_entry *entry, const int64_t *values)
{
    for (int i = 0; i < entry->tensor_count; i++) {
        const nnc_tensor *tensor = &model->descriptor->tensors[entry->tensors[i]];
        if (tensor->role == NNC_ROLE_OUTPUT && values[model->tensors[entry->tensors[i]].count]) {
            nnc_set_message("%s cannot be computed from no samples", tensor->name);
            return false;
        }
    }
    return true;
}

static nnc_status work_out_sizes(const nnc_model *model, nnc_entry_kind kind, const int64_t *sizes,
                                 nnc_sizing *sizing)
{
    const nnc_descriptor *descriptor = model->descriptor;
    const nnc_entry *entry = &descriptor->entries[kind];
    sizing->valid = false;
    NNC_TRY(copy_sizes(model, kind, sizes, sizing->sizes));
    model->compute(sizing->sizes, sizing->values);
    sizing->empty = descriptor->sample_size >= 0 && sizing->sizes[descriptor->sample_size] == 0;
    typeof(nnc_meets_requirements) *meets_requirements = model->extras.meets_requirements;
    sizing->valid =
        sizing->empty ? has_empty_outputs(model, entry, sizing->values)
                      : (!meets_requirements || meets_requirements(model, kind, sizing->values)) &&
                            fits_indices(model, kind, sizing->values);
    return sizing->valid ? NNC_OK : name_sizes(descriptor, entry, sizing->sizes);
}

nnc_status nnc_take_sizes(nnc_instance *instance, const nnc_request *request)
{
    const nnc_entry *entry = &instance->descriptor->entries[request->kind];
    nnc_sizing *sizing = &instance->sizings[request->kind];
    bool repeated = sizing->valid && request->sizes;
    for (int i = 0; repeated && i < entry->size_count; i++)
        repeated = request->sizes[entry->sizes[i]] == sizing->sizes[entry->sizes[i]];
    return repeated ? NNC_OK
                    : work_out_sizes(instance->model, request->kind, request->sizes, sizing);
}

nnc_status nnc_check_sizes(const nnc_model *model, nnc_entry_kind kind, const int64_t *sizes)
{
    NNC_TRY(nnc_check_entry(model->descriptor, kind));
    int64_t taken[model->descriptor->size_count + 1], values[model->formula_count];
    return work_out_sizes(model, kind, sizes, &(nnc_sizing){.sizes = taken, .values = values});
}

void nnc_tensor_extents(const nnc_model *model, int tensor, const int64_t *sizes, int64_t *extents)
{
    int64_t values[model->formula_count];
    model->compute(sizes, values);
    for (int axis = 0; axis < model->descriptor->tensors[tensor].rank; axis++)
        extents[axis] = values[model->tensors[tensor].extents[axis]];
}

bool nnc_tensor_range(const nnc_model *model, int tensor, const int64_t *sizes, int64_t *low,
                      int64_t *end)
{
    if (!model->descriptor->tensors[tensor].meaning)
        return false;
    int64_t values[model->formula_count];
    model->compute(sizes, values);
    *low = values[model->tensors[tensor].low];
    *end = values[model->tensors[tensor].end];
    return true;
}

nnc_status nnc_named_extents(const nnc_model *model, const char *name, const int64_t *sizes,
                             int64_t *extents, int *rank)
{
    NNC_REQUIRE(name, "the name");
    const nnc_descriptor *descriptor = model->descriptor;
    int64_t found[NNC_MAX_RANK];
    int found_rank = -1;
    for (int i = 0; i < descriptor->tensor_count && found_rank < 0; i++) {
        if (strcmp(descriptor->tensors[i].name, name) != 0)
            continue;
        if (descriptor->entries[NNC_ENTRY_RUN].name)
            NNC_TRY(nnc_check_sizes(model, NNC_ENTRY_RUN, sizes));
        found_rank = descriptor->tensors[i].rank;
        nnc_tensor_extents(model, i, sizes, found);
    }
    for (int i = 0; i < descriptor->variable_count && found_rank < 0; i++) {
        if (strcmp(descriptor->variables[i].name, name) != 0)
            continue;
        found_rank = descriptor->variables[i].rank;
        for (int axis = 0; axis < found_rank; axis++)
            found[axis] = descriptor->variables[i].extents[axis];
    }
    if (found_rank < 0)
        return NNC_FAIL(NNC_ERROR_ARGUMENT, "%s has nothing called '%s'", descriptor->name, name);
    if (extents)
        memcpy(extents, found, found_rank * sizeof *found);
    if (rank)
        *rank = found_rank;
    return NNC_OK;
}
