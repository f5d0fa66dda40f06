// The run of a cohort: sharing the members among the ranks, epochs, and what is saved when.
#include "driver/driver.h"
#include "train/members/cohort.h"
#include "train/members/summary.h"
#include "train/single/destination.h"
#include "train/single/progress.h"
#include "train/single/signals.h"

#include <math.h>
#include <string.h>

static const double seconds_between_saves = 60;
// Leaps grow until they take this long, which keeps Ctrl-C prompt.
static const double seconds_per_leap = 0.1;

typedef struct {
    Cohort cohort;
    Method *method;
    Destination destination;
    Progress progress;
    Record *start; // by member
    Values kept, live;
    double saved_at; // a time
    int64_t stride;  // the epochs that the next leap may take
} Run;

static bool is_full_batch(const Model *model)
{
    return model_variable(model, "training.stopped") != NULL;
}

bool trains_by_members(const Model *model)
{
    return model->library->members > 0 || is_full_batch(model);
}

static int64_t count_ends(const Cohort *cohort, End end)
{
    int64_t count = 0;
    for (int64_t member = 0; member < cohort->total; member++)
        count += cohort->records[member].end == end;
    return count;
}

static void exchange_records(Cohort *cohort)
{
    ranks_exchange(&cohort->context->ranks, cohort->records, cohort->total, sizeof(Record));
}

// ---- Saving ----

// Then no member's kept weights are worse than its starting ones.
static bool keeps_best(const Cohort *cohort)
{
    return cohort->full_batch || cohort->parts[0][PART_VALIDATION].count > 0;
}

static bool note_start(Run *run)
{
    Cohort *cohort = &run->cohort;
    if (run->destination.occupied && !keeps_best(cohort) && !run->method->measure(run->method))
        return false;
    exchange_records(cohort);
    run->start =
        arena_copy(cohort->context->arena, cohort->records, (size_t)cohort->total * sizeof(Record));
    return true;
}

static Verdict judge(const Run *run)
{
    const Cohort *cohort = &run->cohort;
    bool moved = false;
    double before = 0, after = 0;
    for (int64_t member = 0; member < cohort->total; member++) {
        const Record *start = &run->start[member], *now = &cohort->records[member];
        moved |= now->best_epoch != start->best_epoch;
        // In a sweep from initial values, some members are expected to diverge.
        bool lost = now->end == END_DIVERGED;
        if (start->end == END_DIVERGED || (lost && !run->destination.starts_trained))
            continue;
        before += start->losses[PART_TRAINING];
        after += lost ? INFINITY : now->losses[PART_TRAINING];
    }
    if (!moved)
        return VERDICT_UNCHANGED;
    return keeps_best(cohort) ? VERDICT_BETTER : judge_loss(&run->destination, before, after);
}

static bool describe_members(const Cohort *cohort)
{
    const Model *whole = cohort->whole;
    Arena *arena = cohort->context->arena;
    if (!whole->library->members)
        return true;
    json_t *diverged = json_array();
    for (int64_t member = 0; member < cohort->total; member++)
        if (cohort->records[member].end == END_DIVERGED)
            json_array_append_new(diverged, json_integer(member));
    return model_ok(whole, whole->library->set_metadata(whole->instance, DIVERGED_KEY,
                                                        json_text(arena, diverged)));
}

// Leaves the weights to keep in the whole model.
static bool gather_kept(Run *run)
{
    Cohort *cohort = &run->cohort;
    if (!run->method->get_kept(run->method, &run->kept))
        return false;
    values_exchange(cohort, &run->kept);
    return values_set(cohort, cohort->whole, &run->kept) && describe_members(cohort);
}

static bool save_and_go_on(Run *run)
{
    const Cohort *cohort = &run->cohort;
    run->saved_at = seconds_now();
    return values_get(cohort, cohort->model, &run->live) && gather_kept(run) &&
           destination_save_progress(&run->destination, &cohort->standing, judge(run)) &&
           values_set(cohort, cohort->model, &run->live);
}

// ---- Epochs ----

// A leap may go on after the last member has stopped.
static int64_t epochs_used(const Cohort *cohort, int64_t count)
{
    int64_t used = 1;
    for (int64_t member = 0; member < cohort->total; member++)
        if (cohort->records[member].epochs - cohort->standing.epoch > used)
            used = cohort->records[member].epochs - cohort->standing.epoch;
    return count_ends(cohort, END_NONE) > 0 || used > count ? count : used;
}

// Runs one epoch or, for an ensemble whose curves are not logged, as many as it can leap.
static bool advance(Run *run)
{
    Cohort *cohort = &run->cohort;
    const Options *options = &cohort->context->options;
    double start = seconds_now();
    int64_t left = options->epochs - cohort->standing.epoch;
    int64_t count = run->stride < left ? run->stride : left;
    bool leapt = false;
    if ((count > 1 && !run->method->leap(run->method, count, &leapt)) ||
        (!leapt && !run->method->run_epoch(run->method)))
        return false;
    exchange_records(cohort);
    count = leapt ? epochs_used(cohort, count) : 1;
    cohort->standing.epoch += count;
    cohort->standing.step += leapt ? count : 0;
    bool holds_back = options->log || !cohort->whole->library->members ||
                      seconds_now() - start > seconds_per_leap;
    run->stride = ranks_any(&cohort->context->ranks, holds_back) ? count : 2 * count;
    return true;
}

static bool run_epoch(Run *run)
{
    Cohort *cohort = &run->cohort;
    double start = seconds_now();
    if (!advance(run))
        return false;
    EpochRecord record = {.epoch = cohort->standing.epoch,
                          .step = cohort->standing.step,
                          .training = {mean_loss(cohort, PART_TRAINING), NAN},
                          .validation = {mean_loss(cohort, PART_VALIDATION), NAN},
                          .learning_rate = cohort->rate,
                          .seconds = seconds_now() - start};
    progress_epoch(&run->progress, &record);
    bool due = seconds_now() - run->saved_at > seconds_between_saves;
    return !ranks_any(&cohort->context->ranks, due) || save_and_go_on(run);
}

static bool run_epochs(Run *run, bool *interrupted)
{
    Cohort *cohort = &run->cohort;
    while (cohort->standing.epoch < cohort->context->options.epochs &&
           count_ends(cohort, END_NONE) > 0) {
        *interrupted = ranks_any(&cohort->context->ranks, signal_caught() != 0);
        if (*interrupted)
            return true;
        if (!run_epoch(run))
            return false;
    }
    for (int64_t member = 0; member < cohort->total; member++)
        if (cohort->records[member].end == END_NONE)
            cohort->records[member].end = END_EPOCHS;
    return true;
}

static const char *reason_of(const Cohort *cohort, bool interrupted)
{
    if (interrupted)
        return "interrupted";
    if (count_ends(cohort, END_EPOCHS) > 0)
        return "epochs";
    if (count_ends(cohort, END_DIVERGED) == cohort->total)
        return "diverged";
    return count_ends(cohort, END_VALIDATION) > 0 ? "patience" : "converged";
}

static bool explain(const Run *run, Verdict verdict, Ending ending)
{
    const Cohort *cohort = &run->cohort;
    Context *context = cohort->context;
    int64_t diverged = count_ends(cohort, END_DIVERGED);
    if (ending == ENDING_FINISHED && diverged > 0 && context->ranks.rank == 0)
        report_warning(&context->diagnostics, (Span){0},
                       "%lld of the %lld members diverged, and keep their last finite weights",
                       (long long)diverged, (long long)cohort->total);
    bool is_ensemble = cohort->whole->library->members > 0;
    if (ending == ENDING_FINISHED && is_ensemble)
        print_spread(cohort);
    const char *weights = is_ensemble
                              ? "the best weights of each member"
                              : arena_format(context->arena, "the best weights, from epoch %lld,",
                                             (long long)cohort->records->best_epoch);
    return destination_explain(&run->destination, weights, verdict, ending);
}

// Measuring changes some variables, so the kept ones are set again after it.
static bool save(Run *run, Ending ending, Verdict *verdict)
{
    Cohort *cohort = &run->cohort;
    if (!gather_kept(run) || !values_set(cohort, cohort->model, &run->kept) ||
        !run->method->measure(run->method))
        return false;
    exchange_records(cohort);
    *verdict = judge(run);
    return values_set(cohort, cohort->whole, &run->kept) &&
           destination_save(&run->destination, &cohort->standing, *verdict, ending);
}

static bool conclude(Run *run, bool interrupted)
{
    Cohort *cohort = &run->cohort;
    Context *context = cohort->context;
    const Model *model = cohort->model;
    bool is_ensemble = model->library->members > 0;
    bool lost = count_ends(cohort, END_DIVERGED) == cohort->total;
    Ending ending = interrupted ? ENDING_INTERRUPTED : ENDING_FINISHED;
    Verdict verdict = VERDICT_RUINED;
    if (!lost && !save(run, ending, &verdict))
        return false;
    RunRecord record = {.model = model->library->name,
                        .device = model->library->device_text(model->instance),
                        .reason = reason_of(cohort, interrupted),
                        .kept_epoch = is_ensemble ? 0 : cohort->records->best_epoch,
                        .kept_step = is_ensemble ? 0 : cohort->records->best_epoch,
                        .kept_validation_loss = mean_loss(cohort, PART_VALIDATION),
                        .test = {mean_loss(cohort, PART_TEST), NAN},
                        .members = is_ensemble ? spread_json(cohort) : NULL};
    const char *table = context->ranks.rank == 0 ? context->options.members : NULL;
    bool written =
        progress_finish(&run->progress, &record) && (!table || write_member_table(cohort, table));
    if (!lost)
        return explain(run, verdict, ending) && tell_of_skipped_steps(cohort->whole) && written;
    fail(context, "%s is not finite, so nothing is saved",
         model_divergence_cause(cohort->model,
                                is_ensemble ? "the loss of every member" : "the loss"));
    report_help(&context->diagnostics, "%s",
                cohort->full_batch ? "the starting weights must give a finite loss"
                                   : "try a lower --lr, clip_norm, or standardized inputs");
    return false;
}

static bool train(Run *run)
{
    Cohort *cohort = &run->cohort;
    Context *context = cohort->context;
    run->method = cohort->full_batch ? start_search(cohort) : start_descent(cohort);
    if (!run->method)
        return false;
    bool done = note_start(run), interrupted = false;
    // Members go on from the epochs that they kept, so the run goes back to the earliest.
    Standing *standing = &cohort->standing;
    int64_t steps_per_epoch = standing->epoch ? standing->step / standing->epoch : 0;
    for (int64_t member = 0; member < cohort->total; member++)
        if (cohort->records[member].end == END_NONE &&
            cohort->records[member].epochs < standing->epoch)
            standing->epoch = cohort->records[member].epochs;
    standing->step = standing->epoch * steps_per_epoch;
    standing->samples = cohort->dataset->samples;

    done = done && progress_start(&run->progress, context, standing->epoch, 0, 0);
    if (done) {
        diagnostics_flush(&context->diagnostics, stderr);
        catch_signals();
        done = run_epochs(run, &interrupted) && conclude(run, interrupted);
    }
    run->method->destroy(run->method);
    return done;
}

// ---- The start ----

static bool split_members(Cohort *cohort)
{
    Context *context = cohort->context;
    const Dataset *dataset = cohort->dataset;
    FOR_EACH (binding, dataset->bindings)
        cohort->in_step |= binding->tensor->sample_axis == 0 && !cohort->full_batch;
    if (cohort->in_step && dataset->counts)
        return misuse(context, "with %s, --samples needs data that is not shared",
                      cohort->whole->library->optimizer);
    cohort->parts = arena_allocate(context->arena, (size_t)cohort->total, sizeof *cohort->parts);
    cohort->records = NEW_ARRAY(context->arena, Record, (size_t)cohort->total);
    Split split = {0};
    for (int64_t member = 0; member < cohort->total; member++) {
        int64_t samples = dataset->counts ? dataset->counts[member] : dataset->samples;
        if ((member == 0 || !cohort->in_step) &&
            !split_samples(context, samples, context->options.seed + member, &split))
            return false;
        cohort->parts[member][PART_TRAINING] = split.training;
        cohort->parts[member][PART_VALIDATION] = split.validation;
        cohort->parts[member][PART_TEST] = split.test;
        cohort->records[member] = (Record){.losses = {NAN, NAN, NAN}, .best_loss = INFINITY};
    }
    return true;
}

static bool check_options(const Cohort *cohort)
{
    static const char *const of_descent[] = {"--batch", "--lr",          "--schedule",
                                             "--decay", "--decay-every", "--warmup"};
    Context *context = cohort->context;
    const Options *options = &context->options;
    const Standing *standing = &cohort->standing;
    if (standing->samples && standing->samples != cohort->dataset->samples)
        return fail(context, "'%s' was training on %lld samples, but this data has %lld",
                    options->resume, (long long)standing->samples,
                    (long long)cohort->dataset->samples);
    if (!cohort->full_batch || options->resume)
        return true;
    for (size_t i = 0; i < COUNT_OF(of_descent); i++)
        if (options_given(options, of_descent[i]))
            report_warning(&context->diagnostics, (Span){0},
                           "%s has no effect on %s, which steps on all the samples at once",
                           of_descent[i], cohort->whole->library->optimizer);
    return options_given(options, "--patience") || options_set(context, "--patience", "6");
}

// A library has a fixed number of members, so each rank compiles one for its own.
static bool open_shard(Run *run, Model *shard)
{
    Cohort *cohort = &run->cohort;
    Context *context = cohort->context;
    const Ranks *ranks = &context->ranks;
    if (cohort->total < ranks->count)
        return misuse(context, "%d ranks cannot share %s", ranks->count,
                      cohort->whole->library->members
                          ? arena_format(context->arena, "%lld members", (long long)cohort->total)
                          : "a single model that trains with scg or lm");
    if (!is_model_source(context->options.path))
        return misuse(context, "ranks need an ensemble's .nn file, to compile their own shares");
    cohort->first = first_of_part(cohort->total, ranks->count, ranks->rank);
    cohort->count = first_of_part(cohort->total, ranks->count, ranks->rank + 1) - cohort->first;
    shard->members = cohort->count;
    cohort->model = shard;
    return model_open(shard, true) && values_get(cohort, cohort->whole, &run->live) &&
           values_set(cohort, shard, &run->live);
}

bool train_members(const Dataset *dataset, Standing standing)
{
    const Model *model = dataset->model;
    int64_t total = model->library->members ? model->library->members : 1;
    Run run = {.cohort = {.context = model->context,
                          .dataset = dataset,
                          .whole = model,
                          .model = model,
                          .count = total,
                          .total = total,
                          .full_batch = is_full_batch(model),
                          .standing = standing,
                          .rate = NAN},
               .destination = destination_create(model),
               .saved_at = seconds_now(),
               .stride = 1};
    Cohort *cohort = &run.cohort;
    run.kept = values_create(cohort);
    run.live = values_create(cohort);
    Model shard = {.context = model->context};
    bool done = check_options(cohort) && split_members(cohort) && apply_settings(cohort) &&
                (!ranks_are_many(&model->context->ranks) || open_shard(&run, &shard)) &&
                train(&run);
    model_close(&shard);
    return done;
}
