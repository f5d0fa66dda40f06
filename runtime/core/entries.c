// The calls that run generated code.
#include "runtime/core/instance.h"

#include <math.h>

// Kernels count steps in 32 bits, and the estimate of their work must fit in 64.
enum { MOST_STEPS_AT_ONCE = 1 << 16 };

static nnc_status poison(nnc_instance *instance)
{
    if (instance->pool)
        nnc_pool_fill_scratch(instance->pool, NNC_POISON_BYTE);
    return nnc_fill(instance, instance->workspace.data, NNC_POISON_BYTE, instance->workspace.bytes);
}

// A stream's position is left out, so that its chunks share graphs.
static uint64_t key_of(const nnc_instance *instance, const nnc_plan *plan, const int64_t *sizes)
{
    uint64_t key = (uintptr_t)plan;
    for (int i = 0; i < instance->descriptor->size_count; i++)
        key = key * NNC_HASH_PRIME ^ sizes[i];
    return key;
}

// Runs the plans from `first` to `last`. On a GPU they become one launch.
static nnc_status perform_all(nnc_instance *instance, const nnc_plan *first, const nnc_plan *last,
                              const nnc_sizing *sizing)
{
    size_t workspace_bytes = 0;
    for (const nnc_plan *plan = first; plan <= last; plan++)
        workspace_bytes = nnc_maximum(workspace_bytes, sizing->values[plan->workspace_bytes]);
    if (workspace_bytes > instance->workspace.bytes || !instance->workspace.data)
        NNC_TRY(nnc_reserve(instance, &instance->workspace, workspace_bytes));
    if (instance->poisons)
        NNC_TRY(poison(instance));
    instance->call.sizes = sizing->sizes;
    instance->call.workspace = instance->workspace.data;
    instance->launch_status = NNC_OK;
    if (instance->gpu)
        nnc_gpu_begin_plan(instance->gpu);
    for (const nnc_plan *plan = first; plan <= last; plan++)
        plan->run(&instance->call);
    if (!instance->gpu || instance->launch_status != NNC_OK)
        return instance->launch_status;
    return nnc_gpu_end_plan(instance->gpu, key_of(instance, first, sizing->sizes));
}

static nnc_status perform(nnc_instance *instance, const nnc_plan *plan, const nnc_sizing *sizing)
{
    return perform_all(instance, plan, plan, sizing);
}

// For the functions of variables alone, whose shapes are constant.
static nnc_status perform_at_any_sizes(nnc_instance *instance, nnc_function function)
{
    const nnc_model *model = instance->model;
    int64_t sizes[model->descriptor->size_count + 1], values[model->formula_count];
    for (int i = 0; i <= model->descriptor->size_count; i++)
        sizes[i] = 1;
    model->compute(sizes, values);
    return perform(instance, &instance->program->plans[function],
                   &(nnc_sizing){.sizes = sizes, .values = values});
}

static bool is_prepared(const nnc_instance *instance)
{
    return instance->prepared && !instance->captures.changes_weights;
}

nnc_status nnc_derive_variables(nnc_instance *instance)
{
    bool has_any = instance->program->plans[NNC_FUNCTION_PREPARE].run;
    return has_any ? perform_at_any_sizes(instance, NNC_FUNCTION_PREPARE) : NNC_OK;
}

nnc_status nnc_prepare_weights(nnc_instance *instance)
{
    if (!is_prepared(instance))
        NNC_TRY(nnc_ready_weights(instance));
    // A capture runs nothing, so it can make up only for changes that are captured too.
    instance->prepared = !nnc_is_capturing(instance) || instance->captures.changes_weights;
    return NNC_OK;
}

static nnc_status infer(nnc_instance *instance, const nnc_plan *plan, const nnc_sizing *sizing)
{
    if (!is_prepared(instance))
        NNC_TRY(nnc_prepare_weights(instance));
    else if (nnc_is_capturing(instance))
        instance->captures.reads_derived = true;
    return perform(instance, plan, sizing);
}

static nnc_status perform_chunk(nnc_instance *instance, const nnc_sizing *sizing)
{
    const nnc_plan *start = &nnc_plans_of_stream(instance)->start;
    if (start->run && !instance->stream.started)
        NNC_TRY(infer(instance, start, sizing));
    return infer(instance, nnc_chunk_plan(instance, sizing->sizes[instance->descriptor->time_size]),
                 sizing);
}

static nnc_status stream_chunk(nnc_instance *instance, const nnc_sizing *sizing)
{
    NNC_TRY(nnc_admit_chunk(instance));
    if (!instance->prepared &&
        !nnc_is_capturing(instance)) // a failure here leaves the stream alone
        NNC_TRY(nnc_prepare_weights(instance));
    nnc_status status = perform_chunk(instance, sizing);
    if (status != NNC_OK && !nnc_is_capturing(instance))
        instance->stream.position = 0; // the state may be half way through the chunk
    // Only the kernels know which tokens a mask leaves. If one is bad, they keep the state.
    if (status == NNC_OK && instance->model->streaming->lengths >= 0 &&
        instance->model->fault_count > 0)
        status = nnc_collect_results(instance, NULL);
    if (status == NNC_OK)
        nnc_end_chunk(instance);
    return status;
}

static nnc_status take_gradient(nnc_instance *instance, const nnc_sizing *sizing)
{
    nnc_end_fitting(instance);
    nnc_note_change(instance); // running statistics change
    return perform(instance, &instance->program->plans[NNC_FUNCTION_GRADIENT], sizing);
}

static void note_update(nnc_instance *instance)
{
    nnc_note_change(instance);
    instance->trained = true;
}

static nnc_status compute(nnc_instance *instance, nnc_entry_kind kind)
{
    const nnc_sizing *sizing = &instance->sizings[kind];
    const nnc_plan *plans = instance->program->plans;
    if (kind == NNC_ENTRY_RUN)
        return infer(instance, &plans[NNC_FUNCTION_RUN], sizing);
    if (kind == NNC_ENTRY_STREAM)
        return stream_chunk(instance, sizing);
    if (kind == NNC_ENTRY_EVALUATE)
        return infer(instance, &plans[NNC_FUNCTION_EVALUATE], sizing);
    if (kind == NNC_ENTRY_TRAIN_STEP && (plans[NNC_FUNCTION_STEP].run || instance->gpu)) {
        nnc_end_fitting(instance);
        note_update(instance);
        if (plans[NNC_FUNCTION_STEP].run)
            return perform(instance, &plans[NNC_FUNCTION_STEP], sizing);
        _Static_assert(NNC_FUNCTION_UPDATE == NNC_FUNCTION_GRADIENT + 1, "one follows the other");
        return perform_all(instance, &plans[NNC_FUNCTION_GRADIENT], &plans[NNC_FUNCTION_UPDATE],
                           sizing);
    }
    NNC_TRY(take_gradient(instance, sizing));
    if (kind == NNC_ENTRY_GRADIENT)
        return NNC_OK;
    // On the CPU looking costs nothing, and a refused step then does not count as training.
    if (instance->model->fault_count > 0)
        NNC_TRY(nnc_collect_results(instance, NULL));
    note_update(instance);
    return perform(instance, &plans[NNC_FUNCTION_UPDATE], sizing);
}

// On the CPU an error ends the steps, as it would a caller's loop. Bad data shows in the first.
static nnc_status take_steps(nnc_instance *instance, int64_t count)
{
    bool repeats = instance->program->plans[NNC_FUNCTION_STEP].repeats;
    bool checks_data = !instance->gpu && instance->model->fault_count > 0;
    for (int64_t taken = 0; taken < count; taken += instance->call.steps) {
        if (taken > 0 && !instance->gpu)
            NNC_TRY(nnc_collect_results(instance, NULL));
        bool alone = !repeats || (checks_data && taken == 0);
        instance->call.steps = alone ? 1 : nnc_minimum(count - taken, MOST_STEPS_AT_ONCE);
        NNC_TRY(compute(instance, NNC_ENTRY_TRAIN_STEP));
    }
    return NNC_OK;
}

static bool gives_outputs(nnc_entry_kind kind)
{
    return kind == NNC_ENTRY_RUN || kind == NNC_ENTRY_STREAM;
}

// Waits only if the host's memory is involved, and reads back only what the caller needs now. A
// training step need not wait for its data's sake, since that has been copied.
static nnc_status finish(nnc_instance *instance, nnc_entry_kind kind, void *loss,
                         bool loss_on_device)
{
    const nnc_model *model = instance->model;
    bool may_fail = !gives_outputs(kind) || model->fault_count > 0;
    if (!instance->gpu)
        return may_fail ? nnc_collect_results(instance, loss) : NNC_OK;
    if (!loss_on_device)
        return nnc_collect_results(instance, loss);
    if (loss)
        NNC_TRY(nnc_transfer(instance, NNC_WITHIN_DEVICE, loss,
                             nnc_address_of(instance, model->loss), model->loss->bytes));
    nnc_host_use use = nnc_host_use_of(instance, kind);
    if (use == NNC_HOST_UNUSED || (use == NNC_HOST_READ && kind == NNC_ENTRY_TRAIN_STEP))
        return NNC_OK;
    return may_fail && gives_outputs(kind) ? nnc_collect_results(instance, NULL)
                                           : nnc_synchronize(instance);
}

// A mean over no samples is NaN, and they add nothing to a gradient.
static nnc_status call_without_samples(nnc_instance *instance, nnc_entry_kind kind, void *loss)
{
    if (kind == NNC_ENTRY_GRADIENT)
        NNC_TRY(nnc_fill(instance, instance->call.arenas[NNC_ARENA_GRADIENT], 0,
                         instance->program->arena_bytes[NNC_ARENA_GRADIENT]));
    if (!loss)
        return NNC_OK;
    nnc_element element = instance->model->loss->element;
    size_t bytes = nnc_element_bytes(element);
    char value[sizeof(double)];
    nnc_write_element(element, value, 0, NAN);
    for (size_t offset = 0; offset < instance->model->loss->bytes; offset += bytes)
        NNC_TRY(nnc_copy_anywhere(instance, (char *)loss + offset, value, bytes));
    return NNC_OK;
}

static nnc_status call_on_device(nnc_instance *instance, nnc_entry_kind kind, int64_t steps,
                                 void *const *tensors, void *loss)
{
    if (instance->sizings[kind].empty)
        return call_without_samples(instance, kind, loss);
    NNC_TRY(nnc_bind_tensors(instance, kind, tensors));
    bool loss_on_device = true;
    if (loss)
        NNC_TRY(nnc_locate(instance, loss, &loss_on_device));
    if (nnc_is_capturing(instance))
        NNC_TRY(nnc_check_capture(instance, kind, loss_on_device));
    if (!gives_outputs(kind) && kind != NNC_ENTRY_EVALUATE)
        NNC_TRY(nnc_own_weights(instance, true));
    if (kind == NNC_ENTRY_FIT)
        return nnc_fit_batch(instance, &instance->sizings[kind]);
    if (instance->unfitted_count > 0)
        return nnc_refuse_unfitted(instance);
    bool ahead = instance->gpu && kind == NNC_ENTRY_TRAIN_STEP && loss_on_device &&
                 nnc_host_use_of(instance, kind) == NNC_HOST_READ;
    NNC_TRY(nnc_stage_tensors(instance, kind, ahead));
    NNC_TRY(kind == NNC_ENTRY_TRAIN_STEP ? take_steps(instance, steps) : compute(instance, kind));
    NNC_TRY(nnc_return_tensors(instance, kind));
    return finish(instance, kind, loss, loss_on_device);
}

static bool repeats_sizes(const nnc_instance *instance, nnc_entry_kind kind, const int64_t *sizes)
{
    if ((unsigned)kind >= NNC_ENTRY_COUNT || !instance->sizings[kind].valid || !sizes)
        return false;
    const nnc_entry *entry = &instance->descriptor->entries[kind];
    for (int i = 0; i < entry->size_count; i++)
        if (sizes[entry->sizes[i]] != instance->sizings[kind].sizes[entry->sizes[i]])
            return false;
    return true;
}

static nnc_status call_entry(nnc_instance *instance, nnc_entry_kind kind, int64_t steps,
                             const int64_t *sizes, void *const *tensors, void *loss)
{
    NNC_REQUIRE(instance, "the model");
    if (kind == NNC_ENTRY_STREAM) {
        NNC_TRY(nnc_begin_chunk(instance, sizes));
    } else if (!repeats_sizes(instance, kind, sizes)) {
        const nnc_entry *entry;
        NNC_TRY(nnc_find_entry(instance->model, kind, &entry));
        NNC_TRY(nnc_work_out_sizes(instance->model, kind, sizes, &instance->sizings[kind]));
    }
    if (gives_outputs(kind) || kind == NNC_ENTRY_FIT)
        loss = NULL;
    NNC_TRY(nnc_enter(instance));
    return nnc_leave(instance, call_on_device(instance, kind, steps, tensors, loss));
}

nnc_status nnc_call_entry(nnc_instance *instance, nnc_entry_kind kind, const int64_t *sizes,
                          void *const *tensors, void *loss)
{
    return call_entry(instance, kind, 1, sizes, tensors, loss);
}

nnc_status nnc_take_steps(nnc_instance *instance, int64_t count, const int64_t *sizes,
                          void *const *tensors, void *loss)
{
    if (count < 1)
        return NNC_FAIL(NNC_ERROR_ARGUMENT, "the count of steps must be at least 1, not %lld",
                        (long long)count);
    return call_entry(instance, NNC_ENTRY_TRAIN_STEP, count, sizes, tensors, loss);
}

static nnc_status update_on_device(nnc_instance *instance)
{
    NNC_TRY(nnc_own_weights(instance, true));
    note_update(instance);
    NNC_TRY(perform_at_any_sizes(instance, NNC_FUNCTION_UPDATE));
    return instance->gpu ? NNC_OK : nnc_collect_results(instance, NULL);
}

nnc_status nnc_update_weights(nnc_instance *instance)
{
    NNC_REQUIRE(instance, "the model");
    const nnc_entry *entry;
    NNC_TRY(nnc_find_entry(instance->model, NNC_ENTRY_TRAIN_STEP, &entry));
    if (!instance->program->plans[NNC_FUNCTION_UPDATE].run)
        return NNC_FAIL(NNC_ERROR_STATE, "%s takes its own gradients, so call train_step",
                        instance->descriptor->optimizer);
    NNC_TRY(nnc_enter(instance));
    return nnc_leave(instance, update_on_device(instance));
}

nnc_status nnc_wait_for_calls(nnc_instance *instance)
{
    NNC_REQUIRE(instance, "the model");
    NNC_TRY(nnc_enter(instance));
    nnc_status status = nnc_forbid_capture(instance, "wait");
    return nnc_leave(instance, status == NNC_OK ? nnc_collect_results(instance, NULL) : status);
}
