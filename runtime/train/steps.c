// Evaluates the loss, takes gradients and updates the weights.
#include "runtime/train/train.h"

#include <math.h>

// Kernels count steps in 32 bits, and the estimate of their work must fit in 64.
enum { MOST_STEPS_AT_ONCE = 1 << 16 };

static nnc_status perform(nnc_instance *instance, nnc_function first, nnc_function last,
                          nnc_entry_kind kind)
{
    const nnc_plan *plans = instance->program->plans;
    return nnc_perform(instance, &plans[first], &plans[last], &instance->sizings[kind]);
}

static nnc_status evaluate(nnc_instance *instance, nnc_request *request)
{
    return nnc_infer(instance, &instance->program->plans[NNC_FUNCTION_EVALUATE],
                     &instance->sizings[request->kind]);
}

static nnc_status take_gradient(nnc_instance *instance, nnc_request *request)
{
    NNC_TRY(nnc_make_trainable(instance));
    nnc_end_fitting(instance);
    nnc_note_change(instance); // running statistics change
    return perform(instance, NNC_FUNCTION_GRADIENT, NNC_FUNCTION_GRADIENT, request->kind);
}

static void note_update(nnc_instance *instance)
{
    nnc_note_change(instance);
    instance->trained = true;
}

static nnc_status take_step(nnc_instance *instance, nnc_request *request)
{
    bool is_joined = instance->program->plans[NNC_FUNCTION_STEP].run;
    if (is_joined || instance->gpu) {
        nnc_end_fitting(instance);
        note_update(instance);
        _Static_assert(NNC_FUNCTION_UPDATE == NNC_FUNCTION_GRADIENT + 1, "one follows the other");
        return is_joined
                   ? perform(instance, NNC_FUNCTION_STEP, NNC_FUNCTION_STEP, request->kind)
                   : perform(instance, NNC_FUNCTION_GRADIENT, NNC_FUNCTION_UPDATE, request->kind);
    }
    NNC_TRY(take_gradient(instance, request));
    // On the CPU looking costs nothing, and a refused step then does not count as training.
    if (instance->model->fault_count > 0)
        NNC_TRY(nnc_read_results(instance, request->loss));
    note_update(instance);
    return perform(instance, NNC_FUNCTION_UPDATE, NNC_FUNCTION_UPDATE, request->kind);
}

// On the CPU an error ends the steps, as it would a caller's loop. Bad data shows in the first.
static nnc_status take_steps(nnc_instance *instance, nnc_request *request)
{
    NNC_TRY(nnc_make_trainable(instance));
    bool repeats = instance->program->plans[NNC_FUNCTION_STEP].repeats;
    bool checks_data = !instance->gpu && instance->model->fault_count > 0;
    for (int64_t taken = 0; taken < request->steps; taken += instance->call.steps) {
        if (taken > 0 && !instance->gpu)
            NNC_TRY(nnc_read_results(instance, request->loss));
        bool alone = !repeats || (checks_data && taken == 0);
        instance->call.steps = alone ? 1 : nnc_minimum(request->steps - taken, MOST_STEPS_AT_ONCE);
        NNC_TRY(take_step(instance, request));
    }
    return NNC_OK;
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

static nnc_status serve(nnc_instance *instance, nnc_request *request)
{
    if (instance->sizings[request->kind].empty) {
        NNC_TRY(nnc_enter(instance));
        return nnc_leave(instance, call_without_samples(instance, request->kind, request->loss));
    }
    request->work = request->kind == NNC_ENTRY_EVALUATE   ? evaluate
                    : request->kind == NNC_ENTRY_GRADIENT ? take_gradient
                                                          : take_steps;
    return instance->device->serve(instance, request);
}

const nnc_training_calls nnc_training_code = {serve, nnc_check_divergence};

nnc_status nnc_take_steps(nnc_instance *instance, int64_t count, const int64_t *sizes,
                          void *const *tensors, void *loss)
{
    NNC_REQUIRE(instance, "the model");
    if (count < 1)
        return NNC_FAIL(NNC_ERROR_ARGUMENT, "the count of steps must be at least 1, not %lld",
                        (long long)count);
    nnc_request request = {NNC_ENTRY_TRAIN_STEP, sizes, tensors, loss, .steps = count};
    NNC_TRY(nnc_take_sizes(instance, &request));
    return serve(instance, &request);
}

static nnc_status update(nnc_instance *instance)
{
    NNC_TRY(nnc_make_trainable(instance));
    note_update(instance);
    NNC_TRY(nnc_perform_at_any_sizes(instance, NNC_FUNCTION_UPDATE));
    return instance->gpu ? NNC_OK : nnc_read_results(instance, NULL);
}

nnc_status nnc_update_weights(nnc_instance *instance)
{
    NNC_REQUIRE(instance, "the model");
    if (!instance->program->plans[NNC_FUNCTION_UPDATE].run)
        return NNC_FAIL(NNC_ERROR_STATE, "%s takes its own gradients, so call train_step",
                        instance->descriptor->optimizer);
    NNC_TRY(nnc_enter(instance));
    return nnc_leave(instance, update(instance));
}

nnc_status nnc_set_rate(nnc_instance *instance, double rate)
{
    NNC_REQUIRE(instance, "the model");
    if (!instance->model->learning_rate)
        return NNC_FAIL(NNC_ERROR_STATE, "%s has no learning rate", instance->descriptor->name);
    if (!isfinite(rate) || rate < 0)
        return NNC_FAIL(NNC_ERROR_ARGUMENT, "a learning rate cannot be %g", rate);
    NNC_TRY(nnc_enter(instance));
    return nnc_leave(instance, nnc_fill_variable(instance, instance->model->learning_rate, rate));
}

void *nnc_gradient_arena(nnc_instance *instance, size_t *count)
{
    size_t bytes = instance ? instance->program->arena_bytes[NNC_ARENA_GRADIENT] : 0;
    if (count)
        *count = bytes ? bytes / nnc_element_bytes(instance->descriptor->precision) : 0;
    return bytes ? instance->call.arenas[NNC_ARENA_GRADIENT] : NULL;
}
