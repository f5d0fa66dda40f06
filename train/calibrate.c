#include "train/calibrate.h"

#include "passes/precision/calibration.h"
#include "support/columns.h"
#include "train/inference.h"

#include <math.h>
#include <string.h>

enum { SAMPLES_IN_A_BATCH = 16 }; // so that data of any size fits in memory

static bool read_gauges(Inspector *inspector, const ModelCall *call)
{
    (void)inspector;
    const Model *model = call->model;
    FOR_EACH (gauge, model->context->calibration->gauges) {
        float value;
        if (!model_ok(model,
                      model->library->get(model->instance, gauge.variable, &value, sizeof value)))
            return false;
        if (gauge.combiner == COMBINE_SUM)
            *gauge.total += value;
        else if (isnan(value) ||
                 (gauge.combiner == COMBINE_MINIMUM ? value < *gauge.total : value > *gauge.total))
            *gauge.total = value;
    }
    return true;
}

static bool can_take_batches(const Model *model, DataBindingList outputs)
{
    FOR_EACH (output, outputs)
        if (output->tensor->sample_axis < 0)
            return false;
    return !model->library->mixing_layer;
}

static bool run_on_data(Model *model)
{
    Context *context = model->context;
    if (context->calibration->measured.count == 0)
        return fail(context,
                    "--calibrate finds nothing to quantize: '%s' has no large product with "
                    "weights in f32",
                    context->options.path);
    if (!has_trained_parameters(model))
        return misuse(context, "--calibrate needs the trained weights: give them with --weights");
    DataBindingList outputs;
    if (!bind_arguments(model, NNC_ENTRY_RUN, true, "--output", (StringList){0}, &outputs))
        return false;
    context->options.batch = can_take_batches(model, outputs) ? SAMPLES_IN_A_BATCH : 0;
    model->inspector = &(Inspector){read_gauges};
    Dataset dataset;
    DataRequest request = {NNC_ENTRY_RUN, "--calibrate", context->options.calibration_data, false};
    bool done = dataset_open(&dataset, model, request) &&
                (dataset.samples > 0 || fail(context, "the data of --calibrate has no samples")) &&
                infer(&dataset, outputs);
    FOR_EACH (input, dataset.bindings) // for --depfile
        if (done && input->argument)
            LIST_PUSH(context->arena, context->diagnostics.imported_files,
                      data_path(context->arena, input->argument));
    dataset_close(&dataset);
    model->inspector = NULL;
    return done;
}

// On this processor and in f32, whatever the library is to be for.
static bool run_stage(Context *context, CalibrationStage stage)
{
    Options given = context->options, *options = &context->options;
    options->device = "cpu";
    options->precision = "f32";
    options->cpu = options->dump = options->emit = NULL;
    options->no_stream = true;
    options->stream = 0;
    context->calibration->stage = stage;
    context->diagnostics.muted = true; // the last build repeats any warnings
    bool done = with_model(context, false, run_on_data);
    context->diagnostics.muted = false;
    *options = given;
    return done;
}

static bool check_ranges(Context *context)
{
    FOR_EACH (product, context->calibration->measured)
        if (!isfinite((float)(product->greatest - product->least)))
            return fail(context,
                        "--calibrate finds no range for '%s': its input is not finite on this data",
                        product->name);
    return true;
}

static void add_error(Columns *table, double error, double exact)
{
    columns_add(table, "%.2f%%", error == 0 ? 0 : 100 * sqrt(error / exact));
}

static const char *errors_text(Arena *arena, const Calibration *calibration)
{
    Columns layers = columns_create(arena, "layer weight >from >to >alone >in_all");
    Columns outputs = columns_create(arena, "output >error");
    FOR_EACH (measured, calibration->measured) {
        Columns *table = measured->weight ? &layers : &outputs;
        columns_add(table, "%s", measured->name);
        if (measured->weight) {
            columns_add(table, "%s", measured->weight);
            columns_add(table, "%.3g", measured->least);
            columns_add(table, "%.3g", measured->greatest);
            add_error(table, measured->own_error, measured->exact);
        }
        add_error(table, measured->error, measured->exact);
    }
    return arena_format(arena, "%s\n%s", columns_text(&layers), columns_text(&outputs));
}

bool calibrate(Context *context)
{
    Options *options = &context->options;
    if (options->quantize && strcmp(options->quantize, "int8") != 0)
        return misuse(context,
                      "--calibrate makes products of 8-bit integers, so it does not go with "
                      "--quantize %s",
                      options->quantize);
    if (strcmp(options->precision, "f64") == 0)
        return misuse(context, "--calibrate does not go with --precision f64");
    options->quantize = "int8";
    context->calibration = NEW(context->arena, Calibration);
    if (!run_stage(context, CALIBRATION_FINDS_RANGES) || !check_ranges(context) ||
        !run_stage(context, CALIBRATION_FINDS_ERRORS))
        return false;
    context->calibration->stage = CALIBRATION_DONE;
    end_steps(context);
    if (options->output) // otherwise the standard output is the result's
        context->listener->output(context->listener,
                                  errors_text(context->arena, context->calibration));
    return true;
}
