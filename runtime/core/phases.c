// Runs a model that finds some of its sizes during the call.
#include "runtime/core/phases.h"

#include "runtime/core/instance.h"

#include <inttypes.h>

typedef struct {
    nnc_request request; // first, so that its work can find the rest
    const nnc_phases *phases;
    int64_t *callers_sizes;
} PhasedRequest;

// Lengths differ from call to call, so memory grows in steps, and soon stops growing.
static nnc_status reserve_ample(nnc_instance *instance, nnc_buffer *buffer, size_t bytes)
{
    if (buffer->data && bytes <= buffer->bytes)
        return NNC_OK;
    return nnc_reserve(instance, buffer, buffer->data ? bytes + bytes / 4 : bytes);
}

static nnc_status run_phase(nnc_instance *instance, const nnc_phase *phase,
                            const nnc_sizing *sizing)
{
    const nnc_plan *plan = instance->gpu ? &phase->cuda : &phase->cpu;
    if (sizing->values[plan->largest_buffer] > INT32_MAX)
        return NNC_FAIL(NNC_ERROR_SIZE, "a tensor would have 2^31 elements or more, at the lengths "
                                        "that this call gives or finds");
    for (const nnc_kept_tensor *kept = phase->kept; kept < phase->kept + phase->kept_count;
         kept++) {
        nnc_buffer *buffer = &instance->bindings[kept->binding].staging;
        NNC_TRY(reserve_ample(instance, buffer, sizing->values[kept->bytes]));
        if (instance->poisons)
            NNC_TRY(nnc_fill(instance, buffer->data, NNC_POISON_BYTE, buffer->bytes));
        instance->tensors[kept->binding] = buffer->data;
    }
    NNC_TRY(reserve_ample(instance, &instance->workspace, sizing->values[plan->workspace_bytes]));
    return nnc_infer(instance, plan, sizing);
}

// Bad data is reported first, since it may be why a size is absurd.
static nnc_status read_found_sizes(nnc_instance *instance, const nnc_phase *phase, int64_t *sizes)
{
    const char *results = instance->call.arenas[NNC_ARENA_RESULT];
    if (instance->gpu && instance->model->fault_count == 0) // else they are fetched for the faults
        NNC_TRY(nnc_transfer(instance, NNC_TO_HOST, instance->results, results,
                             instance->program->arena_bytes[NNC_ARENA_RESULT]));
    NNC_TRY(nnc_collect_results(instance, NULL));
    results = instance->gpu ? instance->results : results;
    for (const nnc_found_size *found = phase->found; found < phase->found + phase->found_count;
         found++) {
        int64_t size = NNC_READ_AS(int64_t, results + found->result->offset, 0);
        if (size < found->least || size > INT32_MAX)
            return NNC_FAIL(NNC_ERROR_DATA,
                            "%s finds the length %" PRId64 ", which must be at least %" PRId64
                            " and below 2^31",
                            found->layer, size, found->least);
        sizes[found->size] = size;
    }
    return NNC_OK;
}

// Gives the caller every length, even if one passes its capacity: a second call then has room.
static nnc_status settle_outputs(nnc_instance *instance, const PhasedRequest *request,
                                 const int64_t *values)
{
    const nnc_descriptor *descriptor = instance->descriptor;
    nnc_status status = NNC_OK;
    for (int size = descriptor->size_count - 1; size >= descriptor->found->first_length; size--) {
        int64_t length = values[request->phases->lengths[size - descriptor->found->first_length]];
        if (length > request->callers_sizes[size])
            status =
                NNC_FAIL(NNC_ERROR_SIZE, "%s is %" PRId64 ", which passes its capacity of %" PRId64,
                         descriptor->size_names[size], length, request->callers_sizes[size]);
        request->callers_sizes[size] = length;
    }
    NNC_TRY(status);
    // Only what is written is brought back from a GPU.
    const nnc_model *model = instance->model;
    int64_t counts[model->formula_count];
    model->compute(request->callers_sizes, counts);
    for (int i = 0; i < descriptor->tensor_count; i++)
        instance->bindings[i].bytes =
            counts[model->tensors[i].count] * nnc_element_bytes(descriptor->tensors[i].element);
    return NNC_OK;
}

static nnc_status run_all_phases(nnc_instance *instance, nnc_request *plain)
{
    const PhasedRequest *request = (const PhasedRequest *)plain;
    const nnc_phases *phases = request->phases;
    const nnc_descriptor *descriptor = instance->descriptor;
    NNC_TRY(nnc_forbid_capture(instance, "wait for a length that the model finds"));
    // A GPU tells its graphs apart by the first size_count of the sizes.
    int count = (int)nnc_maximum(phases->size_count, descriptor->size_count);
    int64_t sizes[count], values[phases->formula_count];
    for (int i = 0; i < count; i++)
        sizes[i] =
            i < descriptor->found->first_length ? instance->sizings[NNC_ENTRY_RUN].sizes[i] : 1;
    nnc_sizing sizing = {.sizes = sizes, .values = values};
    for (const nnc_phase *phase = phases->phases;; phase++) {
        phases->compute(sizes, values);
        for (int i = 0; i < phase->requirement_count; i++)
            if (!nnc_meets_requirement(&phase->requirements[i], values))
                return NNC_ERROR_DATA;
        if (phase == phases->phases + phases->phase_count - 1) {
            NNC_TRY(settle_outputs(instance, request, values));
            return run_phase(instance, phase, &sizing);
        }
        NNC_TRY(run_phase(instance, phase, &sizing));
        NNC_TRY(read_found_sizes(instance, phase, sizes));
    }
}

nnc_status nnc_run_phases(const nnc_phases *phases, nnc_instance *instance, int64_t *sizes,
                          void *const *tensors)
{
    NNC_REQUIRE(instance, "the model");
    PhasedRequest request = {
        {NNC_ENTRY_RUN, sizes, tensors, .steps = 1, .work = run_all_phases}, phases, sizes};
    NNC_TRY(nnc_take_sizes(instance, &request.request));
    return instance->device->serve(instance, &request.request);
}

// NOLINTBEGIN(misc-unused-parameters): the descriptor's type
#pragma GCC diagnostic ignored "-Wunused-parameter"
nnc_status nnc_call_entry_refused(nnc_instance *instance, nnc_entry_kind kind, const int64_t *sizes,
                                  void *const *tensors, void *loss)
{
    NNC_REQUIRE(instance, "the model");
    NNC_TRY(nnc_check_entry(instance->descriptor, kind));
    return NNC_FAIL(NNC_ERROR_STATE,
                    "%s finds the lengths of its outputs, which `call` cannot give back; use the "
                    "descriptor's found->run",
                    instance->descriptor->name);
}
// NOLINTEND(misc-unused-parameters)
