// The loop over the epochs: it counts them, reports them, and finds why and how the run ends.
#include "driver/inspect/find_nan.h"
#include "train/ensemble/results.h"
#include "train/methods/method.h"
#include "train/report/comparison.h"

#include <math.h>

// Leaps grow until they take this long, and `on_step` comes as often, which keeps Ctrl-C prompt.
static const double seconds_between_reports = 0.1;

int64_t count_stops(const Trainer *trainer, nnc_stop stop)
{
    int64_t count = 0;
    for (int64_t member = 0; member < trainer->cohort.total; member++)
        count += trainer->records[member].stop == stop;
    return count;
}

bool all_diverged(const Trainer *trainer)
{
    return count_stops(trainer, NNC_STOP_DIVERGED) == trainer->cohort.total;
}

// A single model's record comes from one rank too: on unlike devices they could round differently,
// and then decide differently.
void trainer_share_records(Trainer *trainer)
{
    ranks_exchange(&trainer->context->ranks, trainer->records, trainer->cohort.total,
                   sizeof(MemberRecord));
}

bool trainer_score(Trainer *trainer, SplitPart part)
{
    if (!trainer->method->score(trainer->method, part))
        return false;
    trainer_share_records(trainer);
    return true;
}

static nnc_score mean_score(const Trainer *trainer, SplitPart part)
{
    if (!trainer->cohort.whole->library->members)
        return trainer->records->scores[part];
    nnc_score sum = {0, 0};
    double count = 0;
    for (int64_t member = 0; member < trainer->cohort.total; member++) {
        const MemberRecord *record = &trainer->records[member];
        if (!record_has_loss(record, part))
            continue;
        sum.loss += record->scores[part].loss;
        sum.accuracy += record->scores[part].accuracy;
        count++;
    }
    return count > 0 ? (nnc_score){sum.loss / count, sum.accuracy / count} : (nnc_score){NAN, NAN};
}

// ---- Epochs ----

static void obey(Trainer *trainer, bool goes_on)
{
    trainer->interrupted |= ranks_any(&trainer->context->ranks, !goes_on);
}

static bool report_step(Trainer *trainer, int64_t epoch, double loss)
{
    double now = seconds_now();
    if (!ranks_any(&trainer->context->ranks, now - trainer->reported_at >= seconds_between_reports))
        return false;
    trainer->reported_at = now;
    const nnc_callbacks *callbacks = &trainer->callbacks;
    nnc_step step = {epoch, trainer->standing.step,
                     trainer->context->options.epochs * trainer->steps_per_epoch, loss};
    obey(trainer, !callbacks->on_step || callbacks->on_step(&step, callbacks->data));
    return true;
}

bool trainer_after_step(Trainer *trainer, double loss)
{
    const Standing *standing = &trainer->standing;
    if (trainer->stepwise && all_diverged(trainer))
        return true;
    bool within = standing->step < (standing->epoch + 1) * trainer->steps_per_epoch;
    return !report_step(trainer, standing->epoch + 1, loss) || !trainer->stepwise || !within ||
           keep_saved(trainer, false);
}

static void go_to_epoch(Trainer *trainer, int64_t epoch)
{
    Standing *standing = &trainer->standing;
    standing->epoch = epoch;
    standing->step = epoch * trainer->steps_per_epoch;
    standing->samples_done = 0;
    standing->loss_sum = 0;
}

// A leap may go on after the last member has stopped.
static int64_t epoch_reached(const Trainer *trainer, int64_t count)
{
    int64_t reached = trainer->standing.epoch + 1, most = trainer->standing.epoch + count;
    for (int64_t member = 0; member < trainer->cohort.total; member++)
        if (trainer->records[member].epochs > reached)
            reached = trainer->records[member].epochs;
    return count_stops(trainer, NNC_STOP_NONE) > 0 || reached > most ? most : reached;
}

static bool end_epoch(Trainer *trainer, double seconds)
{
    const nnc_callbacks *callbacks = &trainer->callbacks;
    if (!trainer->full_batch)
        keep_best(trainer);
    for (size_t i = 0; trainer->metrics[i].name; i++) {
        trainer->metrics[i].training = trainer->metric_means[PART_SAMPLED][i];
        trainer->metrics[i].validation = trainer->metric_means[PART_VALIDATION][i];
    }
    nnc_epoch epoch = {.epoch = trainer->standing.epoch,
                       .step = trainer->standing.step,
                       .training = mean_score(trainer, PART_TRAINING),
                       .validation = mean_score(trainer, PART_VALIDATION),
                       .learning_rate = trainer->rate,
                       .seconds = seconds,
                       .metrics = trainer->metrics};
    epoch.best = !trainer->cohort.whole->library->members && isfinite(epoch.validation.loss) &&
                 trainer->records->kept_epoch == epoch.epoch;
    if (!keep_saved(trainer, epoch.best))
        return false;
    log_epoch(&trainer->log, &epoch);
    report_step(trainer, epoch.epoch, epoch.training.loss);
    obey(trainer, !callbacks->on_epoch || callbacks->on_epoch(&epoch, callbacks->data));
    return true;
}

static bool run_epochs(Trainer *trainer, bool leaps)
{
    const Options *options = &trainer->context->options;
    const Standing *standing = &trainer->standing;
    int64_t count = 1;
    while (standing->epoch < options->epochs && count_stops(trainer, NNC_STOP_NONE) > 0 &&
           !trainer->interrupted) {
        double start = seconds_now();
        if (count > options->epochs - standing->epoch)
            count = options->epochs - standing->epoch;
        if (!trainer->method->advance(trainer->method, &count))
            return false;
        trainer_share_records(trainer);
        if (count == 0 || all_diverged(trainer))
            return true;
        go_to_epoch(trainer, epoch_reached(trainer, count));
        double seconds = seconds_now() - start;
        if (!end_epoch(trainer, seconds))
            return false;
        if (leaps && !ranks_any(&trainer->context->ranks, seconds > seconds_between_reports))
            count *= 2;
    }
    return true;
}

// ---- The end ----

// The run's reason is the first of these that some member has.
static nnc_stop find_stop(Trainer *trainer)
{
    static const nnc_stop order[] = {NNC_STOP_NONE, NNC_STOP_EPOCHS, NNC_STOP_PATIENCE,
                                     NNC_STOP_GRADIENT, NNC_STOP_DAMPING};
    for (int64_t member = 0; member < trainer->cohort.total; member++)
        if (trainer->records[member].stop == NNC_STOP_NONE &&
            trainer->standing.epoch >= trainer->context->options.epochs)
            trainer->records[member].stop = NNC_STOP_EPOCHS;
    for (size_t i = 0; i < COUNT_OF(order); i++)
        if (count_stops(trainer, order[i]) > 0)
            return order[i];
    return NNC_STOP_DIVERGED;
}

static void report_divergence(Trainer *trainer)
{
    Context *context = trainer->context;
    const Model *model = trainer->cohort.model;
    long long step = trainer->standing.step, epoch = trainer->standing.epoch + 1;
    const char *cause = model_divergence_cause(
        model, model->library->members ? "the loss of every member" : "the loss");
    if (!trainer->stepwise)
        fail(context, "%s is not finite in epoch %lld", cause, epoch);
    else if (step < epoch * trainer->steps_per_epoch)
        fail(context, "%s is not finite at step %lld, in epoch %lld", cause, step + 1, epoch);
    else
        fail(context, "the weights are not finite after step %lld", step);
    ModelCall call;
    if (context->options.find_nan && step < epoch * trainer->steps_per_epoch &&
        trainer->method->next_call(trainer->method, &call))
        explain_failed_step(&call);
}

// On the samples that training had the least to do with.
static bool compare_kept(const Trainer *trainer, json_t *record)
{
    static const char *const names[] = {"training", "validation", "test"};
    nnc_stop stop = trainer->outcome.stop;
    if (!trainer->log.file || stop == NNC_STOP_NONE || stop == NNC_STOP_DIVERGED)
        return true;
    SplitPart part = PART_TEST;
    while (part > PART_TRAINING && trainer->parts[part]->count == 0)
        part--;
    Subset samples = *trainer->parts[part];
    return compare_with_truth(trainer->sources[part],
                              part == PART_TRAINING ? thin_out(trainer->context->arena, samples)
                                                    : samples,
                              names[part], record);
}

static bool write_results(Trainer *trainer)
{
    const Model *model = trainer->cohort.model;
    const Options *options = &trainer->context->options;
    bool is_ensemble = model->library->members > 0;
    int64_t kept_step =
        trainer->stepwise ? trainer->kept_standing.step : trainer->outcome.kept_epoch;
    json_t *details = json_hold(json_object());
    for (size_t i = 0; trainer->metrics[i].name; i++)
        if (isfinite(trainer->metric_means[PART_TEST][i]))
            json_object_set_new(
                details,
                arena_format(model->context->arena, "test_metric_%s", trainer->metrics[i].name),
                json_real(trainer->metric_means[PART_TEST][i]));
    if (is_ensemble)
        json_object_set_new(details, "members", members_json(trainer));
    bool compared = compare_kept(trainer, details);
    log_outcome(&trainer->log, model, &trainer->outcome, kept_step, details);
    json_let_go(details);
    return compared && (!options->members || trainer->context->ranks.rank > 0 ||
                        write_member_table(trainer, options->members));
}

static bool conclude(Trainer *trainer)
{
    Context *context = trainer->context;
    nnc_stop stop = find_stop(trainer);
    if (stop == NNC_STOP_DIVERGED)
        report_divergence(trainer);
    if (!keep_result(trainer, stop))
        return false;
    bool is_ensemble = trainer->cohort.whole->library->members > 0;
    trainer->outcome = (nnc_outcome){.stop = stop,
                                     .epochs = trainer->standing.epoch,
                                     .kept_epoch = is_ensemble ? 0 : trainer->records->kept_epoch,
                                     .training = mean_score(trainer, PART_TRAINING),
                                     .validation = mean_score(trainer, PART_VALIDATION),
                                     .test = mean_score(trainer, PART_TEST)};
    trainer->concluded = true;
    bool succeeds = destination_explain(&trainer->destination, trainer->kept_text, stop);
    int64_t diverged = count_stops(trainer, NNC_STOP_DIVERGED);
    if (!succeeds)
        report_help(&context->diagnostics, "%s",
                    !trainer->full_batch ? "try a lower --lr, clip_norm, or standardized inputs"
                    : diverged           ? "the starting weights must give a finite loss"
                                         : "try more --epochs or --patience");
    if (stop == NNC_STOP_DIVERGED && trainer->stepwise && !context->options.find_nan)
        report_help(&context->diagnostics, "--find-nan names the operation where it began");
    if (diverged > 0 && stop != NNC_STOP_DIVERGED && context->ranks.rank == 0)
        report_warning(&context->diagnostics, (Span){0},
                       "%lld of the %lld members diverged, and keep their last finite weights",
                       (long long)diverged, (long long)trainer->cohort.total);
    if (stop == NNC_STOP_DIVERGED)
        context->library_status = NNC_ERROR_DIVERGED;
    return write_results(trainer) && tell_of_skipped_steps(trainer->cohort.whole) && succeeds;
}

// Members go on from the epochs that they kept, so the run goes back to the earliest.
static void rewind_to_members(Trainer *trainer)
{
    int64_t epoch = trainer->standing.epoch;
    for (int64_t member = 0; member < trainer->cohort.total; member++)
        if (trainer->records[member].stop == NNC_STOP_NONE &&
            trainer->records[member].epochs < epoch)
            epoch = trainer->records[member].epochs;
    go_to_epoch(trainer, epoch);
}

bool trainer_run(Trainer *trainer, nnc_callbacks callbacks, bool leaps)
{
    Context *context = trainer->context;
    if (!trainer->stepwise)
        rewind_to_members(trainer);
    if (trainer->standing.epoch >= context->options.epochs)
        notify(context, "%lld epochs are already done; give a larger --epochs to train on",
               (long long)trainer->standing.epoch);
    trainer->callbacks = callbacks;
    trainer->first_step = trainer->standing.step;
    trainer->saved_at = seconds_now();
    leaps = leaps && trainer->cohort.whole->library->members && !context->options.log;
    bool done = log_open(&trainer->log, context, trainer->standing.epoch) &&
                run_epochs(trainer, leaps) && conclude(trainer);
    if (!trainer->concluded)
        keep_what_is_left(trainer);
    return log_close(&trainer->log) && done;
}
