#include "train/predict.h"

#include "driver/outputs.h"
#include "ir/tensor/watch.h"
#include "train/data/classes.h"
#include "train/ensemble/summary.h"
#include "train/inference.h"
#include "train/inspect/watched.h"
#include "train/media/gallery.h"

#include <string.h>

static bool gives_classes(const Context *context, const DataBinding *output)
{
    return context->options.classes && !watched_value_name(output->tensor->name);
}

static bool deliver(const Dataset *dataset, DataBinding *output)
{
    const Model *model = dataset->model;
    Context *context = model->context;
    if (!output->array.data)
        return true;
    if (output->gallery)
        return gallery_write(output->gallery, &output->array, 0);
    if (gives_classes(context, output))
        return !output->argument || write_classes(dataset, output);
    output->array.titles = output_classes(model, output->tensor);
    if (context->options.summary)
        output->array = summarize_members(model, &output->array);
    return !output->argument ||
           data_write(context->arena, &context->diagnostics, output->argument, &output->array);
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
        if (!is_gallery_path(context, output->argument) &&
            !check_output_as(context, output->argument,
                             (Format){"an .npy array", ".npy .csv .tsv"}))
            return false;
        LIST_PUSH(context->arena, paths, output->argument);
    }
    return true;
}

// How each output is to be written, as far as that depends on the data.
static bool plan_outputs(const Dataset *dataset, DataBindingList outputs)
{
    Context *context = dataset->model->context;
    FOR_EACH (output, outputs) {
        if (!output->argument)
            continue;
        if (is_gallery_path(context, output->argument)) {
            if (!(output->gallery = gallery_create(dataset, output)))
                return false;
        } else if (gives_classes(context, output) && !check_class_output(dataset->model, output)) {
            return false;
        }
    }
    return true;
}

static bool run_on(const Dataset *dataset, DataBindingList outputs)
{
    const Options *options = &dataset->model->context->options;
    bool prints_classes = options->classes && options->outputs.count == 0;
    const DataBinding *printed = prints_classes ? find_class_output(dataset->model, outputs) : NULL;
    if ((prints_classes && !printed) || !plan_outputs(dataset, outputs) || !infer(dataset, outputs))
        return false;
    FOR_EACH (output, outputs)
        if (!deliver(dataset, output))
            return false;
    return !printed || write_classes(dataset, printed);
}

static bool is_streamed(const nnc_descriptor *library, nnc_entry_kind kind)
{
    const nnc_entry *entry = &library->entries[kind], *stream = &library->entries[NNC_ENTRY_STREAM];
    return entry->tensor_count == stream->tensor_count &&
           memcmp(entry->tensors, stream->tensors, entry->tensor_count * sizeof *entry->tensors) ==
               0;
}

// For --stream, the one whose results the stream gives.
static bool choose_entry(const Model *model, nnc_entry_kind *entry)
{
    const Options *options = &model->context->options;
    *entry = NNC_ENTRY_RUN;
    if (options->entry)
        return model_find_entry(model, options->entry, entry) &&
               (!options->stream || is_streamed(model->library, *entry) ||
                misuse(model->context, "the entry '%s' does not stream", options->entry));
    for (int named = NNC_ENTRY_COUNT; named < model->library->entry_count; named++)
        if (options->stream && !is_streamed(model->library, *entry))
            *entry = named;
    return true;
}

bool predict(Model *model, DataBindingList *outputs)
{
    Context *context = model->context;
    if (context->options.summary && !model->library->members)
        return misuse(context, "--summary needs an ensemble");
    if (context->options.classes && model->library->members)
        return misuse(context, "--classes needs a single model; nnc extract saves one member");
    nnc_entry_kind entry;
    if (!choose_entry(model, &entry))
        return false;
    if (!bind_arguments(model, entry, true, "--output", context->options.outputs, outputs) ||
        !start_inspecting(model, outputs) || !check_outputs(context, *outputs))
        return false;
    Dataset dataset;
    DataRequest request = {entry, "--input", context->options.data, false};
    bool done = dataset_open(&dataset, model, request) && run_on(&dataset, *outputs);
    dataset_close(&dataset);
    if (done)
        warn_if_untrained(model);
    return done;
}
