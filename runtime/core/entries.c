// The calls that run generated code.
#include "runtime/core/instance.h"

nnc_status nnc_perform(nnc_instance *instance, const nnc_plan *first, const nnc_plan *last,
                       const nnc_sizing *sizing)
{
    nnc_buffer *workspace = &instance->workspace;
    size_t bytes = 0;
    for (const nnc_plan *plan = first; plan <= last; plan++)
        bytes = nnc_maximum(bytes, sizing->values[plan->workspace_bytes]);
    if (bytes > workspace->bytes || !workspace->data)
        NNC_TRY(nnc_reserve(instance, workspace, bytes));
    if (instance->poisons)
        NNC_TRY(nnc_fill(instance, workspace->data, NNC_POISON_BYTE, workspace->bytes));
    instance->call.sizes = sizing->sizes;
    instance->call.workspace = workspace->data;
    return instance->device->perform(instance, first, last);
}

nnc_status nnc_perform_at_any_sizes(nnc_instance *instance, nnc_function function)
{
    const nnc_model *model = instance->model;
    const nnc_plan *plan = &instance->program->plans[function];
    if (!plan->run)
        return NNC_OK;
    int64_t sizes[model->descriptor->size_count + 1], values[model->formula_count];
    for (int i = 0; i <= model->descriptor->size_count; i++)
        sizes[i] = 1;
    model->compute(sizes, values);
    return nnc_perform(instance, plan, plan, &(nnc_sizing){.sizes = sizes, .values = values});
}

nnc_status nnc_derive_variables(nnc_instance *instance)
{
    if (instance->extras.packing)
        instance->extras.packing->pack_from_arenas(instance);
    return nnc_perform_at_any_sizes(instance, NNC_FUNCTION_PREPARE);
}

static bool is_prepared(const nnc_instance *instance)
{
    return instance->prepared && !instance->captures.changes_weights;
}

nnc_status nnc_prepare_weights(nnc_instance *instance)
{
    const nnc_store_calls *store = instance->extras.store;
    if (!is_prepared(instance))
        NNC_TRY(store ? store->prepare(instance) : nnc_derive_variables(instance));
    // A capture runs nothing, so it can make up only for changes that are captured too.
    instance->prepared = !instance->capturing || instance->captures.changes_weights;
    return NNC_OK;
}

nnc_status nnc_infer(nnc_instance *instance, const nnc_plan *plan, const nnc_sizing *sizing)
{
    if (!is_prepared(instance))
        NNC_TRY(nnc_prepare_weights(instance));
    else
        instance->captures.reads_derived |= instance->capturing;
    return nnc_perform(instance, plan, plan, sizing);
}

static nnc_status run(nnc_instance *instance, nnc_request *request)
{
    return nnc_infer(instance, nnc_run_plan(instance->program, request->kind),
                     &instance->sizings[request->kind]);
}

nnc_status nnc_call_entry(nnc_instance *instance, nnc_entry_kind kind, const int64_t *sizes,
                          void *const *tensors, void *loss)
{
    NNC_REQUIRE(instance, "the model");
    NNC_TRY(nnc_check_entry(instance->descriptor, kind));
    nnc_request request = {kind, sizes, tensors, .steps = 1, .work = run};
    if (kind == NNC_ENTRY_STREAM)
        return instance->extras.stream->serve(instance, &request);
    NNC_TRY(nnc_take_sizes(instance, &request));
    if (kind == NNC_ENTRY_FIT)
        return instance->extras.fitting->serve(instance, &request);
    if (nnc_gives_outputs(kind))
        return instance->sizings[kind].empty ? NNC_OK : instance->device->serve(instance, &request);
    request.loss = loss;
    return instance->extras.training->serve(instance, &request);
}

nnc_status nnc_collect_results(nnc_instance *instance, void *loss)
{
    return instance->extras.read_results ? instance->extras.read_results(instance, loss)
                                         : nnc_synchronize(instance);
}

nnc_status nnc_wait_for_calls(nnc_instance *instance)
{
    NNC_REQUIRE(instance, "the model");
    NNC_TRY(nnc_enter(instance));
    nnc_status status = nnc_forbid_capture(instance, "wait");
    return nnc_leave(instance, status == NNC_OK ? nnc_collect_results(instance, NULL) : status);
}
