// The training loop: epochs, validation, early stopping, and what is saved when.
//
// A checkpoint holds the weights that the run would keep: with validation the best so far, counting
// those that it started from, and otherwise the latest. A run is deterministic, so resuming from
// the best epoch retraces the later ones exactly.
#include "train/single/trainer.h"

#include "train/single/destination.h"
#include "train/single/parallel.h"
#include "train/single/schedule.h"
#include "train/single/signals.h"

#include <math.h>

enum { MOST_SAMPLED = 1000 };
static const double seconds_between_saves = 60;

// A GPU idles whenever the host waits for it, but the bar and Ctrl-C must stay prompt.
enum { FEWEST_QUEUED_STEPS = 4 };
static const double seconds_between_waits = 0.2;

typedef enum { GOING, OUT_OF_EPOCHS, OUT_OF_PATIENCE, INTERRUPTED, DIVERGED, FAILED } Outcome;

typedef struct {
    Context *context;
    const Model *model;
    Pass training, sampled, validation, test; // `sampled` is a part of `training`
    Parallel *parallel;                       // under mpirun, or NULL
    Standing standing;
    Snapshot good, spare, best; // `good` is from the latest end of an epoch
    Destination destination;
    Progress progress;
    double start_loss; // see `measure`
    double rate;       // at the latest step
    double saved_at;   // a time
    int window;        // steps to queue before reading their losses; 0 waits for each
} Trainer;

// Ranks on unlike devices could round differently, and then decide differently.
static bool evaluate(Trainer *trainer, Pass *pass, Score *score)
{
    const Ranks *ranks = &trainer->context->ranks;
    if (!pass_evaluate(pass, score))
        return false;
    score->loss = ranks->rank == 0 ? score->loss : 0;
    ranks_sum(ranks, &score->loss, 1, sizeof(double));
    return true;
}

// The loss by which weights are compared with the starting ones.
static bool measure(Trainer *trainer, double *loss)
{
    Score score;
    if (!evaluate(trainer, trainer->validation.count ? &trainer->validation : &trainer->sampled,
                  &score))
        return false;
    *loss = score.loss;
    return true;
}

// Of the weights in the instance. It matters only if a file is in their way.
static bool judge_latest(Trainer *trainer, Verdict *verdict)
{
    double loss;
    *verdict = VERDICT_NO_BETTER;
    if (!trainer->destination.occupied)
        return true;
    if (!measure(trainer, &loss))
        return false;
    *verdict = judge_loss(&trainer->destination, trainer->start_loss, loss);
    return true;
}

static bool save_progress(Trainer *trainer, Verdict verdict)
{
    trainer->saved_at = seconds_now();
    return destination_save_progress(&trainer->destination, &trainer->standing, verdict);
}

// Before the first validation, the latest weights are all the work that there is to save.
static bool keeps_latest(const Trainer *trainer)
{
    return !trainer->best.variables || trainer->standing.epoch == 0;
}

static bool save_latest_if_due(Trainer *trainer)
{
    bool due = seconds_now() - trainer->saved_at > seconds_between_saves;
    if (!keeps_latest(trainer) || !ranks_any(&trainer->context->ranks, due))
        return true;
    Verdict verdict;
    return snapshot_take(trainer->model, &trainer->standing, &trainer->spare) &&
           judge_latest(trainer, &verdict) &&
           (!trainer->spare.finite || save_progress(trainer, verdict));
}

static bool set_rate(Trainer *trainer, int64_t step)
{
    const Options *options = &trainer->context->options;
    const Model *model = trainer->model;
    double base =
        options->learning_rate > 0 ? options->learning_rate : model->library->learning_rate;
    double rate = base * schedule_factor(options, step, trainer->training.batch_count);
    bool changed = rate != trainer->rate;
    trainer->rate = rate;
    return !changed || model_ok(model, model->library->set_learning_rate(model->instance, rate));
}

static Outcome report_divergence(Trainer *trainer)
{
    fail(trainer->context, "%s is not finite at step %lld, in epoch %lld",
         model_divergence_cause(trainer->model, "the loss"), (long long)trainer->standing.step + 1,
         (long long)trainer->standing.epoch + 1);
    return DIVERGED;
}

static void count_step(Trainer *trainer, double loss)
{
    Standing *standing = &trainer->standing;
    int64_t count = pass_batch_size(&trainer->training, standing->samples_done);
    standing->loss_sum += loss * (double)count;
    standing->samples_done += count;
    standing->step++;
    progress_step(&trainer->progress, standing->epoch + 1, standing->step,
                  standing->loss_sum / (double)standing->samples_done);
}

static Outcome take_step(Trainer *trainer)
{
    const Standing *standing = &trainer->standing;
    if (!set_rate(trainer, standing->step))
        return FAILED;
    double loss = 0;
    nnc_status status =
        trainer->parallel
            ? parallel_step(trainer->parallel, standing->samples_done, &loss)
            : pass_call(&trainer->training, NNC_ENTRY_TRAIN_STEP, standing->samples_done, &loss);
    if (status != NNC_OK)
        return status == NNC_ERROR_DIVERGED ? report_divergence(trainer) : FAILED;
    count_step(trainer, loss);
    return GOING;
}

// Steps behind one that diverged change only the rate and the count of random draws. Putting those
// back keeps the checkpoint the same however many were queued.
static bool take_back_steps(Trainer *trainer, int count)
{
    static const char name[] = "training.draws";
    const Model *model = trainer->model;
    uint32_t draws;
    if (!model_ok(model, model->library->get(model->instance, name, &draws, sizeof draws)))
        return false;
    draws -= (uint32_t)count;
    return model_ok(model, model->library->set(model->instance, name, &draws, sizeof draws)) &&
           set_rate(trainer, trainer->standing.step);
}

static Outcome take_queued_steps(Trainer *trainer)
{
    Pass *pass = &trainer->training;
    double start = seconds_now(), losses[MOST_QUEUED_STEPS];
    int64_t done = trainer->standing.samples_done;
    int queued = 0, counted = 0;
    do {
        if (!set_rate(trainer, trainer->standing.step + queued) ||
            !pass_queue_step(pass, done, queued))
            return FAILED;
        done += pass_batch_size(pass, done);
    } while (++queued < trainer->window && done < pass->count && !signal_caught());

    nnc_status status = pass_collect_losses(pass, queued, losses);
    if (status != NNC_OK && status != NNC_ERROR_DIVERGED)
        return FAILED;
    while (counted < queued && isfinite(losses[counted]))
        count_step(trainer, losses[counted++]);
    if (counted < queued)
        return take_back_steps(trainer, queued - counted - 1) ? report_divergence(trainer) : FAILED;
    double fitting = seconds_between_waits * queued / (seconds_now() - start);
    trainer->window = (int)fmax(FEWEST_QUEUED_STEPS, fmin(fitting, MOST_QUEUED_STEPS));
    return GOING;
}

static Outcome take_steps(Trainer *trainer)
{
    const Options *options = &trainer->context->options;
    Pass *pass = &trainer->training;
    if (!options->no_shuffle && pass->batch_count > 1)
        shuffle(pass->order, pass->count, options->seed, trainer->standing.epoch + 1);
    while (trainer->standing.samples_done < pass->count) {
        if (ranks_any(&trainer->context->ranks, signal_caught() != 0))
            return INTERRUPTED;
        if (!save_latest_if_due(trainer))
            return FAILED;
        Outcome outcome = trainer->window ? take_queued_steps(trainer) : take_step(trainer);
        if (outcome != GOING)
            return outcome;
    }
    return GOING;
}

// Steps write only finite weights, but loaded ones, or those of an older library, may be anything.
static Outcome keep_if_finite(Trainer *trainer)
{
    if (!snapshot_take(trainer->model, &trainer->standing, &trainer->spare))
        return FAILED;
    if (!trainer->spare.finite) {
        fail(trainer->context, "the weights are not finite after step %lld",
             (long long)trainer->standing.step);
        return DIVERGED;
    }
    Snapshot older = trainer->good;
    trainer->good = trainer->spare;
    trainer->spare = older;
    return GOING;
}

static bool take_as_best(Trainer *trainer, double loss)
{
    trainer->standing.best_epoch = trainer->standing.epoch;
    trainer->standing.best_loss = loss;
    return snapshot_take(trainer->model, &trainer->standing, &trainer->best);
}

static Outcome run_epoch(Trainer *trainer)
{
    double start = seconds_now();
    Outcome outcome = take_steps(trainer);
    if (outcome != GOING)
        return outcome;
    Standing *standing = &trainer->standing;
    EpochRecord record = {.epoch = ++standing->epoch, .step = standing->step};
    record.training.accuracy = NAN;
    if ((model_classifies(trainer->model) && !pass_evaluate(&trainer->sampled, &record.training)) ||
        !evaluate(trainer, &trainer->validation, &record.validation))
        return FAILED;
    record.training.loss = standing->loss_sum / (double)standing->samples_done;
    standing->loss_sum = 0;
    standing->samples_done = 0;
    if ((outcome = keep_if_finite(trainer)) != GOING)
        return outcome;

    const Snapshot *best = &trainer->best;
    record.best = record.validation.loss < (best->variables ? standing->best_loss : INFINITY);
    if (record.best &&
        !(take_as_best(trainer, record.validation.loss) && save_progress(trainer, VERDICT_BETTER)))
        return FAILED;
    record.learning_rate = trainer->rate;
    record.seconds = seconds_now() - start;
    progress_epoch(&trainer->progress, &record);
    int64_t patience = trainer->context->options.patience;
    bool stale = best->variables && patience && standing->epoch - standing->best_epoch >= patience;
    return stale ? OUT_OF_PATIENCE : GOING;
}

// A checkpoint's own best loss is not trusted, since it may be that of other data.
static bool score_start(Trainer *trainer)
{
    bool validates = trainer->validation.count > 0;
    if (!validates && !trainer->destination.occupied)
        return true;
    if (!measure(trainer, &trainer->start_loss))
        return false;
    if (!validates || !isfinite(trainer->start_loss))
        return true;
    printf("the starting weights have validation loss %.6g\n", trainer->start_loss);
    return take_as_best(trainer, trainer->start_loss);
}

static Outcome run_epochs(Trainer *trainer)
{
    const Model *model = trainer->model;
    if (!model->library->is_fitted(model->instance) && !pass_fit(&trainer->training))
        return FAILED;
    if (!snapshot_take(model, &trainer->standing, &trainer->good))
        return FAILED;
    if (!trainer->good.finite) {
        fail(trainer->context, "the weights to start from hold NaN or infinity");
        return FAILED;
    }
    if (!score_start(trainer))
        return FAILED;
    if (ranks_are_many(&trainer->context->ranks) &&
        !(trainer->parallel = parallel_create(&trainer->training)))
        return FAILED;
    if (!trainer->parallel && model->library->device(model->instance) == NNC_DEVICE_CUDA)
        trainer->window = FEWEST_QUEUED_STEPS;
    Outcome outcome = GOING;
    while (outcome == GOING && trainer->standing.epoch < trainer->context->options.epochs)
        outcome = run_epoch(trainer);
    return outcome == GOING ? OUT_OF_EPOCHS : outcome;
}

// Leaves the weights to keep in the instance.
static bool choose_weights(Trainer *trainer, Outcome outcome, Verdict *verdict)
{
    const Model *model = trainer->model;
    Standing *standing = &trainer->standing;
    bool chosen;
    if (!trainer->best.variables || (outcome == INTERRUPTED && keeps_latest(trainer))) {
        chosen = snapshot_take(model, standing, &trainer->spare) &&
                 (trainer->spare.finite || snapshot_restore(model, &trainer->good, standing)) &&
                 judge_latest(trainer, verdict);
    } else {
        chosen = snapshot_restore(model, &trainer->best, standing);
        *verdict = VERDICT_BETTER;
    }
    if (standing->step == trainer->progress.first_step)
        *verdict = VERDICT_UNCHANGED;
    return chosen;
}

static const char *describe_kept(const Trainer *trainer, Verdict verdict)
{
    Arena *arena = trainer->context->arena;
    const Standing *kept = &trainer->standing;
    if (verdict == VERDICT_UNCHANGED)
        return "the starting weights";
    return kept->best_epoch
               ? arena_format(arena, "the best weights, from epoch %lld,", (long long)kept->epoch)
               : arena_format(arena, "the weights after step %lld", (long long)kept->step);
}

static bool conclude(Trainer *trainer, Outcome outcome)
{
    static const char *const reasons[] = {[OUT_OF_EPOCHS] = "epochs",
                                          [OUT_OF_PATIENCE] = "patience",
                                          [INTERRUPTED] = "interrupted",
                                          [DIVERGED] = "diverged"};
    const Model *model = trainer->model;
    Ending ending = outcome == INTERRUPTED ? ENDING_INTERRUPTED
                    : outcome == DIVERGED  ? ENDING_DIVERGED
                                           : ENDING_FINISHED;
    Verdict verdict;
    RunRecord record = {.test = {NAN, NAN}};
    if (outcome == FAILED || !choose_weights(trainer, outcome, &verdict) ||
        !destination_save(&trainer->destination, &trainer->standing, verdict, ending) ||
        (ending == ENDING_FINISHED && !pass_evaluate(&trainer->test, &record.test))) {
        progress_finish(&trainer->progress, NULL);
        return false;
    }
    record.model = model->library->name;
    record.device = model->library->device_text(model->instance);
    record.reason = reasons[outcome];
    record.kept_epoch = trainer->standing.epoch;
    record.kept_step = trainer->standing.step;
    bool is_best = trainer->best.variables && trainer->best.standing.step == record.kept_step;
    record.kept_validation_loss = is_best ? trainer->standing.best_loss : NAN;
    bool logged = progress_finish(&trainer->progress, &record);
    if (outcome == OUT_OF_PATIENCE)
        printf("stopped early: %lld epochs without a better validation loss\n",
               (long long)trainer->context->options.patience);
    bool succeeds = destination_explain(&trainer->destination, describe_kept(trainer, verdict),
                                        verdict, ending);
    return tell_of_skipped_steps(model) && succeeds && logged;
}

static bool create_passes(Trainer *trainer, const Dataset *dataset)
{
    Context *context = trainer->context;
    Split split;
    if (!split_samples(context, dataset->samples, context->options.seed, &split))
        return false;
    bool judges = trainer->destination.occupied && split.validation.count == 0;
    int64_t sampled = judges || model_classifies(trainer->model) ? MOST_SAMPLED : 0;
    if (!pass_create(&trainer->training, dataset, split.training, NNC_ENTRY_TRAIN_STEP,
                     !context->options.no_shuffle) ||
        !pass_create(&trainer->sampled, dataset, thin_out(context->arena, split.training, sampled),
                     NNC_ENTRY_EVALUATE, false) ||
        !pass_create(&trainer->validation, dataset, split.validation, NNC_ENTRY_EVALUATE, false) ||
        !pass_create(&trainer->test, dataset, split.test, NNC_ENTRY_EVALUATE, false))
        return false;
    if (context->options.split)
        printf("%lld samples train, %lld validate and %lld test\n", (long long)split.training.count,
               (long long)split.validation.count, (long long)split.test.count);
    return true;
}

static bool check_standing(Trainer *trainer, const Dataset *dataset)
{
    Context *context = trainer->context;
    Standing *standing = &trainer->standing;
    if (standing->samples && standing->samples != dataset->samples) {
        fail(context, "'%s' was training on %lld samples, but this data has %lld",
             context->options.resume, (long long)standing->samples, (long long)dataset->samples);
        report_help(&context->diagnostics, "to start anew from these weights, use --weights");
        return false;
    }
    if (standing->samples_done >= trainer->training.count ||
        standing->samples_done % trainer->training.batch != 0)
        return fail(context, "the record of the run in '%s' is damaged", context->options.resume);
    standing->samples = dataset->samples;
    if (standing->epoch >= context->options.epochs)
        notify(context, "%lld epochs are already done; give a larger --epochs to train on",
               (long long)standing->epoch);
    return true;
}

bool train_on(const Dataset *dataset, Standing standing)
{
    Context *context = dataset->model->context;
    Trainer trainer = {.context = context,
                       .model = dataset->model,
                       .standing = standing,
                       .destination = destination_create(dataset->model),
                       .saved_at = seconds_now()};
    // A resumed instance has the rate that it was left with, so that one is always set again.
    trainer.rate = context->options.resume ? NAN : dataset->model->library->learning_rate;
    bool done = create_passes(&trainer, dataset) && check_standing(&trainer, dataset) &&
                progress_start(&trainer.progress, context, standing.epoch, standing.step,
                               context->options.epochs * trainer.training.batch_count);
    if (done) {
        diagnostics_flush(&context->diagnostics, stderr);
        catch_signals();
        done = conclude(&trainer, run_epochs(&trainer));
    }
    Pass *passes[] = {&trainer.training, &trainer.sampled, &trainer.validation, &trainer.test};
    for (size_t i = 0; i < COUNT_OF(passes); i++)
        pass_destroy(passes[i]);
    return done;
}
