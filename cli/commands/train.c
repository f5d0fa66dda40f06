// nnc train: checks everything that can be checked, and only then trains.
#include "cli/commands/commands.h"
#include "driver/outputs.h"
#include "train/members/cohort.h"
#include "train/single/sampling.h"
#include "train/single/trainer.h"

#include <string.h>

static bool check_record(Context *context, const char *path, Format format)
{
    const Options *options = &context->options;
    const char *others[] = {options->output, options->weights, options->resume};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (others[i] && file_is_same(context->arena, path, others[i]))
            return misuse(context, "%s would overwrite the weights in '%s'", format.name,
                          others[i]);
    return check_output_as(context, path, format);
}

static bool check_options(Context *context)
{
    const Options *options = &context->options;
    if (!options->output)
        return misuse(context, "-o FILE is missing: it names where the trained weights go");
    if (options->weights && options->resume)
        return misuse(context, "give --weights or --resume, not both: a checkpoint has weights");
    if (options->log && options->members &&
        file_is_same(context->arena, options->log, options->members))
        return misuse(context, "'%s' is named twice, so one use would be lost", options->log);
    Format log = {"the log", ".jsonl .json .txt"}, table = {"the table", ".csv .txt"};
    return check_split(context) && check_output_as(context, options->output, weights_format) &&
           (!options->log || check_record(context, options->log, log)) &&
           (!options->members || check_record(context, options->members, table));
}

static void warn_of_idle_options(Context *context)
{
    const Options *options = &context->options;
    if (options->resume)
        return; // its settings count as given
    if (options_given(options, "--patience") && !options->split)
        report_warning(&context->diagnostics, (Span){0},
                       "--patience has no effect without --split");
    if ((options_given(options, "--decay") || options_given(options, "--decay-every")) &&
        strcmp(options->schedule, "step") != 0)
        report_warning(&context->diagnostics, (Span){0},
                       "--decay and --decay-every have no effect without --schedule step");
}

static bool check_member_options(const Model *model)
{
    static const char *const names[] = {"--samples", "--sweep", "--members"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (!model->library->members && options_given(&model->context->options, names[i]))
            return misuse(model->context, "%s needs an ensemble", names[i]);
    return true;
}

static bool train(Model *model)
{
    if (!check_member_options(model))
        return false;
    Standing standing = {0};
    if (model->context->options.resume && !checkpoint_resume(model, &standing))
        return false;
    warn_of_idle_options(model->context);
    Dataset dataset;
    bool done = dataset_open(&dataset, model, NNC_ENTRY_TRAIN_STEP, "--data") &&
                (trains_by_members(model) ? train_members : train_on)(&dataset, standing);
    dataset_close(&dataset);
    return done;
}

bool command_train(Context *context)
{
    if (!succeeded(context, ranks_start(context->arena, &context->ranks)))
        return false;
    if (context->ranks.rank > 0)
        context->options.log = NULL;
    return check_options(context) && with_model(context, true, train);
}
