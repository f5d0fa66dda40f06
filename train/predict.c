#include "train/predict.h"

#include "driver/outputs.h"
#include "train/ensemble/summary.h"
#include "train/inference.h"
#include "train/inspect/watched.h"

static bool deliver(const Model *model, DataBindingList outputs)
{
    Context *context = model->context;
    FOR_EACH (output, outputs) {
        output->array.titles = output_classes(model, output->tensor);
        if (context->options.summary)
            output->array = summarize_members(model, &output->array);
        if (output->argument &&
            !data_write(context->arena, &context->diagnostics, output->argument, &output->array))
            return false;
    }
    return true;
}

static bool check_outputs(Context *context, DataBindingList outputs)
{
    StringList paths = {0};
    if (context->options.weights)
        LIST_PUSH(context->arena, paths, context->options.weights);
    FOR_EACH (output, outputs) {
        if (!output->argument)
            continue;
        FOR_EACH (path, paths)
            if (file_is_same(context->arena, path, output->argument))
                return misuse(context, "'%s' is named twice, so one use would be lost", path);
        if (path_has_extension(output->argument, ".npz"))
            return misuse(context, "results are written as .npy or CSV, not as .npz");
        if (!check_output_as(context, output->argument,
                             (Format){"an .npy array", ".npy .csv .tsv"}))
            return false;
        LIST_PUSH(context->arena, paths, output->argument);
    }
    return true;
}

static void warn_if_untrained(const Model *model)
{
    Diagnostics *diagnostics = &model->context->diagnostics;
    for (int i = 0; i < model->library->variable_count; i++) {
        if (model->library->variables[i].role == NNC_ROLE_PARAMETER &&
            !model->library->is_trained(model->instance)) {
            report_warning(diagnostics, (Span){0}, "the weights are untrained initial values");
            report_help(diagnostics, "give trained ones with --weights FILE");
            return;
        }
    }
}

bool predict(Model *model, DataBindingList *outputs)
{
    Context *context = model->context;
    if (context->options.summary && !model->library->members)
        return misuse(context, "--summary needs an ensemble");
    if (context->options.stream && context->options.entry)
        return misuse(context, "give --stream or --entry, not both: an entry does not stream");
    nnc_entry_kind entry = NNC_ENTRY_RUN;
    if (context->options.entry && !model_find_entry(model, context->options.entry, &entry))
        return false;
    if (!bind_arguments(model, entry, true, "--output", context->options.outputs, outputs) ||
        !start_inspecting(model, outputs) || !check_outputs(context, *outputs))
        return false;
    Dataset dataset;
    bool done = dataset_open(&dataset, model, entry, "--input") && infer(&dataset, *outputs) &&
                deliver(model, *outputs);
    dataset_close(&dataset);
    if (done)
        warn_if_untrained(model);
    return done;
}
