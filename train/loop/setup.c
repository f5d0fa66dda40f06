// Checks everything that can be checked, shares the members among the ranks, and splits the data.
#include "driver/driver.h"
#include "driver/outputs.h"
#include "passes/train/search.h"
#include "support/rescue.h"
#include "train/ensemble/settings.h"
#include "train/loop/agreement.h"
#include "train/loop/partial.h"
#include "train/methods/method.h"

#include <math.h>
#include <string.h>

// ---- Options ----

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

bool trainer_check_options(Context *context)
{
    const Options *options = &context->options;
    if (options->weights && options->resume)
        return misuse(context, "give --weights or --resume, not both: a checkpoint has weights");
    if (options->partial && !options->weights)
        return misuse(context, "--partial needs --weights FILE");
    if (options->samples && options->validation.count + options->test.count > 0)
        return misuse(context, "--samples counts only the samples of --data, so it cannot go with "
                               "--validation or --test; use --split");
    if (options->log && options->members &&
        file_is_same(context->arena, options->log, options->members))
        return misuse(context, "'%s' is named twice, so one use would be lost", options->log);
    Format log = {"the log", ".jsonl .json .txt"}, table = {"the table", ".csv .txt"};
    return check_split(context) &&
           (!options->output || check_output_as(context, options->output, weights_format)) &&
           (!options->log || context->ranks.rank > 0 || check_record(context, options->log, log)) &&
           (!options->members || check_record(context, options->members, table));
}

static bool check_member_options(const Model *model)
{
    static const char *const names[] = {"--samples", "--sweep", "--members"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (!model->library->members && options_given(&model->context->options, names[i]))
            return misuse(model->context, "%s needs an ensemble", names[i]);
    return true;
}

static void warn_of_idle_options(const Trainer *trainer)
{
    static const char *const of_descent[] = {"--batch", "--lr",          "--schedule",
                                             "--decay", "--decay-every", "--warmup"};
    const Options *options = &trainer->context->options;
    Diagnostics *diagnostics = &trainer->context->diagnostics;
    if (options_given(options, "--patience") && !options->split && options->validation.count == 0)
        report_warning(diagnostics, (Span){0},
                       "--patience has no effect without --split or --validation");
    if ((options_given(options, "--decay") || options_given(options, "--decay-every")) &&
        strcmp(options->schedule, "step") != 0)
        report_warning(diagnostics, (Span){0},
                       "--decay and --decay-every have no effect without --schedule step");
    for (size_t i = 0; trainer->full_batch && i < COUNT_OF(of_descent); i++)
        if (options_given(options, of_descent[i]))
            report_warning(diagnostics, (Span){0},
                           "%s has no effect on %s, which steps on all the samples at once",
                           of_descent[i], trainer->cohort.whole->library->optimizer);
}

static bool settle_options(Trainer *trainer)
{
    Context *context = trainer->context;
    const Model *model = trainer->cohort.whole;
    if (!context->options.resume)
        warn_of_idle_options(trainer);
    else if (!checkpoint_resume(model, &trainer->standing))
        return false;
    if (trainer->standing.has_validation && context->options.validation.count == 0)
        return misuse(context, "'%s' was validated on data of its own, so give --validation again",
                      context->options.resume);
    trainer->standing.has_validation = context->options.validation.count > 0;
    return !trainer->full_batch || options_given(&context->options, "--patience") ||
           options_set(context, "--patience", arena_format(context->arena, "%d", SEARCH_PATIENCE));
}

// ---- Data ----

// The tensors are those of a step for all three, so that the same arguments fit.
static bool open_data(Trainer *trainer, Model *model)
{
    const Options *options = &trainer->context->options;
    const DataRequest requests[] = {
        [PART_TRAINING] = {NNC_ENTRY_TRAIN_STEP, "--data", options->data, true},
        [PART_VALIDATION] = {NNC_ENTRY_TRAIN_STEP, "--validation", options->validation, false},
        [PART_TEST] = {NNC_ENTRY_TRAIN_STEP, "--test", options->test, false}};
    for (SplitPart part = 0; part < PART_COUNT; part++)
        trainer->sources[part] = &trainer->dataset;
    if (!dataset_open(&trainer->dataset, model, requests[PART_TRAINING]))
        return false;
    for (SplitPart part = PART_VALIDATION; part <= PART_TEST; part++) {
        Dataset *own = &trainer->held_out[part];
        if (requests[part].arguments.count == 0)
            continue;
        if (!dataset_open(own, model, requests[part]))
            return false;
        if (own->samples == 0)
            return fail(trainer->context, "the data of %s has no samples", own->flag);
        if (!trainer->full_batch)
            trainer->sources[part] = own;
        else if (!dataset_append(&trainer->dataset, own))
            return false;
    }
    return !trainer->full_batch || dataset_load(&trainer->dataset);
}

// Under scg and lm they are the last rows of the one dataset. Returns how many those are.
static int64_t take_held_out(const Trainer *trainer, Subset parts[PART_COUNT])
{
    int64_t appended = 0;
    for (SplitPart part = PART_TEST; part > PART_TRAINING; part--) {
        int64_t count = trainer->held_out[part].samples, first = 0;
        if (trainer->full_batch) {
            appended += count;
            first = trainer->dataset.samples - appended;
        }
        if (count > 0)
            parts[part] = (Subset){count_up(trainer->context->arena, first + count) + first, count};
    }
    return appended;
}

static void create_records(Trainer *trainer)
{
    Arena *arena = trainer->context->arena;
    int64_t total = trainer->cohort.total;
    trainer->metrics = metrics_of(trainer->cohort.whole);
    trainer->records = NEW_ARRAY(arena, MemberRecord, (size_t)total);
    for (SplitPart part = 0; part < PART_COUNT; part++) {
        trainer->parts[part] = NEW_ARRAY(arena, Subset, (size_t)total);
        trainer->metric_means[part] = NEW_ARRAY(arena, double, count_metrics(trainer->metrics));
        for (size_t i = 0; trainer->metrics[i].name; i++)
            trainer->metric_means[part][i] = NAN;
        for (int64_t member = 0; member < total; member++)
            trainer->records[member].scores[part] = (nnc_score){NAN, NAN};
    }
}

static bool split_data(Trainer *trainer)
{
    Context *context = trainer->context;
    const Dataset *dataset = &trainer->dataset;
    int64_t earlier = trainer->standing.samples, total = trainer->cohort.total;
    if (earlier && earlier != dataset->samples) {
        fail(context, "'%s' was training on %lld samples, but this data has %lld",
             context->options.resume, (long long)earlier, (long long)dataset->samples);
        report_help(&context->diagnostics, "to start anew from these weights, use --weights");
        return false;
    }
    FOR_EACH (binding, dataset->bindings)
        trainer->in_step |= binding->tensor->sample_axis == 0 && !trainer->full_batch;
    if (trainer->in_step && dataset->counts)
        return misuse(context, "with %s, --samples needs data that is not shared",
                      trainer->cohort.whole->library->optimizer);
    create_records(trainer);
    Subset parts[PART_COUNT] = {0}, held_out[PART_COUNT] = {0};
    int64_t to_split = dataset->samples - take_held_out(trainer, held_out);
    for (int64_t member = 0; member < total; member++) {
        int64_t samples = dataset->counts ? dataset->counts[member] : to_split;
        if ((member == 0 || !trainer->in_step) &&
            !split_samples(context, samples, context->options.seed + member, parts))
            return false;
        for (SplitPart part = 0; part < PART_COUNT; part++)
            trainer->parts[part][member] = held_out[part].count ? held_out[part] : parts[part];
    }
    return true;
}

// ---- Members ----

// Of an ensemble, before it is shared out.
static bool prepare_members(Trainer *trainer)
{
    const Model *model = trainer->cohort.whole;
    double rate = trainer->context->options.learning_rate;
    if (trainer->full_batch)
        return apply_sweeps(model);
    if (trainer->standing.samples == 0) {
        double *steps = cohort_numbers(&trainer->cohort);
        if (!get_each(model, "training.step", steps))
            return false;
        for (int64_t member = 0; member < trainer->cohort.total; member++)
            if (steps[member] != 0)
                trainer->standing.earlier_steps = steps;
    }
    return (rate == 0 ||
            model_ok(model, model->library->set_learning_rate(model->instance, rate))) &&
           apply_sweeps(model);
}

// A library has a fixed number of members, so each rank compiles one for its own.
static bool open_shard(Trainer *trainer)
{
    Cohort *cohort = &trainer->cohort;
    Context *context = trainer->context;
    const Ranks *ranks = &context->ranks;
    if (cohort->total < ranks->count)
        return misuse(context, "%d ranks cannot share %s", ranks->count,
                      cohort->whole->library->members
                          ? arena_format(context->arena, "%lld members", (long long)cohort->total)
                          : "a single model that trains with scg or lm");
    if (!context->options.path || !is_model_source(context->options.path))
        return misuse(context, "ranks need an ensemble's .nn file, to compile their own shares");
    cohort->first = first_of_part(cohort->total, ranks->count, ranks->rank);
    cohort->count = first_of_part(cohort->total, ranks->count, ranks->rank + 1) - cohort->first;
    trainer->shard = (Model){.context = context, .members = cohort->count};
    cohort->model = &trainer->shard;
    return model_open(&trainer->shard, true) &&
           snapshot_take(cohort, cohort->whole, &trainer->live) &&
           snapshot_restore(cohort, cohort->model, &trainer->live);
}

// The arena and the mapped files look after themselves.
static void release(void *resource)
{
    Trainer *trainer = resource;
    if (trainer->log.file)
        fclose(trainer->log.file);
    if (trainer->method)
        trainer->method->destroy(trainer->method);
    model_close(&trainer->shard);
}

static bool check_find_nan(const Trainer *trainer)
{
    Context *context = trainer->context;
    const Model *model = trainer->cohort.model;
    if (!context->options.find_nan ||
        (trainer->stepwise && model->reference && !ranks_are_many(&context->ranks)))
        return true;
    misuse(context,
           "--find-nan needs the source of a single model, which trains in batches on one rank");
    if (model->library->members)
        report_help(&context->diagnostics,
                    "to follow member K, remove the 'ensemble' line and add K to --seed");
    if (trainer->full_batch)
        report_help(&context->diagnostics,
                    "scg and lm diverge only at their starting weights, so one epoch of sgd with "
                    "all the samples in its --batch meets the same fault");
    return false;
}

bool trainer_start(Trainer *trainer, Model *model)
{
    Context *context = model->context;
    bool is_ensemble = model->library->members > 0;
    bool full_batch = model_variable(model, "training.stopped") != NULL;
    *trainer = (Trainer){.context = context,
                         .cohort = cohort_create(model),
                         .full_batch = full_batch,
                         .stepwise = !is_ensemble && !full_batch,
                         .rate = NAN};
    rescue_add(release, trainer);
    if (!check_find_nan(trainer) || !check_member_options(model) || !settle_options(trainer))
        return false;
    if (context->options.partial && !load_partial_weights(model, context->options.weights))
        return false;
    if (!open_data(trainer, model)) {
        context->library_status = NNC_ERROR_DATA;
        return false;
    }
    trainer->destination = destination_create(model);
    if (!check_ranks_agree(trainer) || !split_data(trainer) ||
        (is_ensemble && !prepare_members(trainer)) ||
        (!trainer->stepwise && ranks_are_many(&context->ranks) && !open_shard(trainer)))
        return false;
    trainer->method = full_batch ? full_batch_create(trainer) : descent_create(trainer);
    if (!trainer->method->start(trainer->method))
        return false;
    trainer->standing.samples = trainer->dataset.samples;
    return keep_start(trainer);
}

void trainer_destroy(Trainer *trainer)
{
    rescue_forget(trainer);
    release(trainer);
    dataset_close(&trainer->dataset);
    for (SplitPart part = 0; part < PART_COUNT; part++)
        dataset_close(&trainer->held_out[part]);
}
