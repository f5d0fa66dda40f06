// Takes the steps of sgd, adam, adamw and rmsprop, so that each member takes those that it would
// take alone with the seed + its number.
//
// A member that has stopped, or has run out of samples in this epoch, is given none. A checkpoint
// has each member at the epoch that it kept, so a resumed one waits until the run is back there.
#include "train/data/batches.h"
#include "train/methods/method.h"
#include "train/methods/parallel.h"
#include "train/methods/schedule.h"

#include <math.h>

// A GPU idles whenever the host waits for it, but progress and Ctrl-C must stay prompt.
enum { FEWEST_QUEUED_STEPS = 4, MOST_QUEUED_STEPS = 256 };
static const double seconds_between_waits = 0.2;

static const char step_name[] = "training.step", diverged_name[] = "training.diverged";

// Arrays are by this rank's members.
typedef struct {
    Method method;
    Trainer *trainer;
    const Cohort *cohort;
    const Model *model;
    Batches batches[PART_COUNT];
    bool *active; // it takes part in this epoch
    double *base_rates, *rates, *loss_sums, *numbers, *more_numbers;
    nnc_score *scores;

    // For a single model.
    Parallel *parallel;  // under mpirun, or NULL
    void *queued_losses; // on a GPU, or NULL
    int window;          // steps to queue before reading their losses
} Descent;

// ---- Steps ----

// The batch that the next step takes.
static int64_t next_batch(const Trainer *trainer)
{
    return trainer->standing.step - trainer->standing.epoch * trainer->steps_per_epoch;
}

static bool set_rates(Descent *descent, int64_t number)
{
    Trainer *trainer = descent->trainer;
    trainer->rate = 0;
    for (int64_t i = 0; i < descent->cohort->count; i++) {
        int64_t steps = descent->batches[PART_TRAINING].counts[i];
        descent->rates[i] = descent->base_rates[i] *
                            schedule_factor(&trainer->context->options,
                                            trainer->standing.epoch * steps + number, steps);
        trainer->rate += descent->rates[i] / (double)descent->cohort->count;
    }
    return cohort_set_rates(descent->cohort, descent->rates);
}

// Takes `count` steps on the numbered batch. `losses` may be on the GPU, and then nothing waits.
static bool call_steps(Descent *descent, int64_t number, int64_t count, void *losses,
                       nnc_status *status)
{
    const Model *model = descent->model;
    Batches *batches = &descent->batches[PART_TRAINING];
    void **tensors = batches_prepare(batches, NNC_ENTRY_TRAIN_STEP, number, descent->active);
    if (!tensors || !set_rates(descent, number))
        return false;
    *status = count == 1 ? model->library->call(model->instance, NNC_ENTRY_TRAIN_STEP,
                                                batches->extents, tensors, losses)
                         : model->library->train_steps(model->instance, count, batches->extents,
                                                       tensors, losses);
    return true;
}

static bool take_steps(Descent *descent, int64_t number, int64_t count)
{
    double *losses = descent->batches[PART_TRAINING].losses;
    nnc_status status;
    return call_steps(descent, number, count, losses, &status) &&
           read_losses(descent->model, status, losses, descent->cohort->count);
}

// Adds the next step's losses to the epoch's. A single model's step counts only if it was taken.
static void count_step(Descent *descent, const double *losses)
{
    Trainer *trainer = descent->trainer;
    const Batches *batches = &descent->batches[PART_TRAINING];
    int64_t size = batches->sizes[next_batch(trainer)];
    for (int64_t i = 0; i < descent->cohort->count; i++) {
        double samples = trainer->stepwise ? (double)size : batches->samples[i];
        if (samples > 0 && isfinite(losses[i])) {
            descent->loss_sums[i] += losses[i] * samples;
        } else if (samples > 0) {
            own_records(trainer)[i].stop = NNC_STOP_DIVERGED;
            descent->active[i] = false;
        }
    }
    if (trainer->stepwise && !*descent->active)
        return;
    trainer->standing.step++;
    trainer->standing.samples_done += size;
    trainer->standing.loss_sum = trainer->stepwise ? *descent->loss_sums : 0;
}

// Steps behind one that diverged change only the rate and the count of random draws. Putting those
// back keeps the checkpoint the same however many were queued.
static bool take_back_steps(Descent *descent, int count)
{
    static const char name[] = "training.draws";
    const Model *model = descent->model;
    uint32_t draws;
    if (!model_ok(model, model->library->get(model->instance, name, &draws, sizeof draws)))
        return false;
    draws -= (uint32_t)count;
    return model_ok(model, model->library->set(model->instance, name, &draws, sizeof draws)) &&
           set_rates(descent, next_batch(descent->trainer));
}

static bool take_queued_steps(Descent *descent)
{
    const Model *model = descent->model;
    size_t bytes = nnc_element_bytes(model->library->precision);
    double start = seconds_now(), losses[MOST_QUEUED_STEPS];
    int64_t first = next_batch(descent->trainer), left = descent->trainer->steps_per_epoch - first;
    int queued = left < descent->window ? (int)left : descent->window, counted = 0;
    for (int i = 0; i < queued; i++) {
        nnc_status status;
        if (!call_steps(descent, first + i, 1, (char *)descent->queued_losses + (size_t)i * bytes,
                        &status) ||
            !model_ok(model, status))
            return false;
    }
    if (!model_ok(model, model->library->copy(model->instance, losses, descent->queued_losses,
                                              (size_t)queued * bytes)) ||
        !read_losses(model, model->library->wait(model->instance), losses, queued))
        return false;
    while (counted < queued && *descent->active)
        count_step(descent, &losses[counted++]);
    double fitting = seconds_between_waits * queued / (seconds_now() - start);
    descent->window = (int)fmax(FEWEST_QUEUED_STEPS, fmin(fitting, MOST_QUEUED_STEPS));
    return counted == queued || take_back_steps(descent, queued - counted);
}

static bool take_next_steps(Descent *descent)
{
    if (descent->queued_losses)
        return take_queued_steps(descent);
    int64_t number = next_batch(descent->trainer);
    bool taken = descent->parallel
                     ? set_rates(descent, number) && parallel_step(descent->parallel, number)
                     : take_steps(descent, number, 1);
    if (taken)
        count_step(descent, descent->batches[PART_TRAINING].losses);
    return taken;
}

static bool next_call(Method *method, ModelCall *call)
{
    Descent *descent = (Descent *)method;
    Batches *batches = &descent->batches[PART_TRAINING];
    void **tensors =
        batches_prepare(batches, NNC_ENTRY_TRAIN_STEP, next_batch(descent->trainer), NULL);
    *call = (ModelCall){descent->model, NNC_ENTRY_TRAIN_STEP, batches->extents, tensors};
    return tensors;
}

// ---- Epochs ----

static bool score(Method *method, SplitPart part)
{
    Descent *descent = (Descent *)method;
    Trainer *trainer = descent->trainer;
    Batches *batches = &descent->batches[part];
    if (part == PART_TRAINING)
        batches_unshuffle(batches); // so that its rounding does not depend on the latest epoch
    if (!score_batches(batches, descent->scores, trainer->metrics, trainer->metric_means[part]))
        return false;
    for (int64_t i = 0; i < descent->cohort->count; i++)
        own_records(trainer)[i].scores[part] = descent->scores[i];
    return true;
}

// Whether an epoch ends with an evaluation on some of the training samples.
static bool measures_training(const Descent *descent)
{
    const Trainer *trainer = descent->trainer;
    return trainer->stepwise && (model_classifies(descent->model) || trainer->metrics->name);
}

static double loss_so_far(const Descent *descent)
{
    double sum = 0, samples = 0, done = (double)descent->trainer->standing.samples_done;
    for (int64_t i = 0; i < descent->cohort->count; i++)
        if (descent->active[i]) {
            sum += descent->loss_sums[i];
            samples += fmin(done, (double)descent->batches[PART_TRAINING].subsets[i].count);
        }
    return sum / samples;
}

static bool run_epoch(Descent *descent)
{
    Trainer *trainer = descent->trainer;
    const Options *options = &trainer->context->options;
    Batches *batches = &descent->batches[PART_TRAINING];
    if (!options->no_shuffle)
        batches_shuffle(batches, options->seed, trainer->standing.epoch + 1);
    while (next_batch(trainer) < batches->count) {
        if (trainer->stepwise && (trainer->interrupted || !*descent->active))
            break;
        if (!take_next_steps(descent) || !trainer_after_step(trainer, loss_so_far(descent)))
            return false;
    }
    return true;
}

// Every epoch must be the same call, with nothing to judge after it.
static bool may_leap(const Descent *descent)
{
    const Trainer *trainer = descent->trainer;
    for (int64_t member = 0; member < descent->cohort->total; member++)
        if (trainer->records[member].stop == NNC_STOP_NONE &&
            trainer->records[member].epochs != trainer->standing.epoch)
            return false;
    return trainer->steps_per_epoch == 1 && descent->batches[PART_VALIDATION].count == 0 &&
           schedule_is_steady(&trainer->context->options, trainer->standing.epoch);
}

// If a member diverges on the way, all go back, since only single epochs find its last finite
// weights. Without validation, the weights kept are those from before the leap.
static bool leap(Descent *descent, int64_t count, bool *landed)
{
    Trainer *trainer = descent->trainer;
    const double *losses = descent->batches[PART_TRAINING].losses;
    double *before = descent->numbers, *after = descent->more_numbers;
    if (!get_each(descent->model, step_name, before) || !take_steps(descent, 0, count) ||
        !get_each(descent->model, step_name, after))
        return false;
    bool fell = false;
    for (int64_t i = 0; i < descent->cohort->count; i++)
        fell |= descent->active[i] && after[i] != before[i] + (double)count;
    *landed = !ranks_any(&trainer->context->ranks, fell);
    if (!*landed)
        return snapshot_restore(descent->cohort, descent->model, &trainer->kept);
    count_step(descent, losses);
    return true;
}

// Steps write only finite weights, but those of an older library may be anything.
static bool finish_epochs(Descent *descent, int64_t count)
{
    Trainer *trainer = descent->trainer;
    const Cohort *cohort = descent->cohort;
    if (!score(&descent->method, PART_VALIDATION) ||
        (measures_training(descent) && !score(&descent->method, PART_SAMPLED)) ||
        !snapshot_take(cohort, descent->model, &trainer->live))
        return false;
    for (int64_t i = 0; i < cohort->count; i++) {
        MemberRecord *record = &own_records(trainer)[i];
        if (!descent->active[i])
            continue;
        if (!snapshot_is_finite(cohort, &trainer->live, cohort->first + i)) {
            record->stop = NNC_STOP_DIVERGED;
            continue;
        }
        record->epochs += count;
        record->scores[PART_TRAINING] = (nnc_score){
            descent->loss_sums[i] / (double)descent->batches[PART_TRAINING].subsets[i].count,
            trainer->stepwise ? record->scores[PART_SAMPLED].accuracy : NAN};
    }
    return true;
}

static bool advance(Method *method, int64_t *epochs)
{
    Descent *descent = (Descent *)method;
    Trainer *trainer = descent->trainer;
    for (int64_t i = 0; i < descent->cohort->count; i++) {
        const MemberRecord *record = &own_records(trainer)[i];
        descent->active[i] =
            record->stop == NNC_STOP_NONE && record->epochs == trainer->standing.epoch;
        descent->loss_sums[i] = trainer->standing.loss_sum;
    }
    bool landed = false;
    if ((*epochs > 1 && may_leap(descent) && !leap(descent, *epochs, &landed)) ||
        (!landed && !run_epoch(descent)))
        return false;
    if (!landed)
        *epochs = next_batch(trainer) == trainer->steps_per_epoch;
    return *epochs == 0 || finish_epochs(descent, *epochs);
}

// A member that diverged stays marked, unless all did: such a run may go on at a lower rate.
static bool tidy(Method *method)
{
    Descent *descent = (Descent *)method;
    const Trainer *trainer = descent->trainer;
    double *marks = descent->numbers, *steps = descent->more_numbers;
    if (!get_each(descent->model, diverged_name, marks) ||
        !get_each(descent->model, step_name, steps))
        return false;
    bool marking = !all_diverged(trainer);
    for (int64_t i = 0; i < descent->cohort->count; i++) {
        if (marking && own_records(trainer)[i].stop == NNC_STOP_DIVERGED)
            marks[i] = steps[i] + 1;
        steps[i] = INT32_MAX; // from here on, the samples that count
    }
    return set_each(descent->model, diverged_name, marks) &&
           cohort_set_samples(descent->cohort, steps) &&
           cohort_set_rates(descent->cohort, descent->base_rates);
}

// ---- The start ----

// A single model's checkpoint holds its scheduled rate, so the full one has to be a setting.
static bool find_base_rates(Descent *descent)
{
    Context *context = descent->trainer->context;
    const nnc_descriptor *library = descent->model->library;
    double *rates = descent->base_rates, declared = library->learning_rate;
    if (!get_each(descent->model, "training.learning_rate", rates))
        return false;
    if (!descent->trainer->stepwise)
        return true;
    if (context->options.learning_rate > 0)
        *rates = context->options.learning_rate;
    else if (context->options.resume || *rates == declared || *rates == (float)declared)
        *rates = declared;
    else // the program has set another
        return options_set(context, "--lr", arena_format(context->arena, "%.17g", *rates));
    return true;
}

// The epoch that each member of an ensemble kept follows from its count of steps.
static bool find_progress(Descent *descent)
{
    Trainer *trainer = descent->trainer;
    const Standing *standing = &trainer->standing;
    double *marks = descent->numbers, *steps = descent->more_numbers;
    if (!get_each(descent->model, diverged_name, marks) ||
        !get_each(descent->model, step_name, steps))
        return false;
    for (int64_t i = 0; i < descent->cohort->count; i++) {
        MemberRecord *record = &own_records(trainer)[i];
        double earlier =
            standing->earlier_steps ? standing->earlier_steps[descent->cohort->first + i] : 0;
        record->stop = marks[i] != 0 ? NNC_STOP_DIVERGED : NNC_STOP_NONE;
        record->epochs = record->kept_epoch =
            trainer->stepwise
                ? standing->epoch
                : (int64_t)fmax(0, steps[i] - earlier) / descent->batches[PART_TRAINING].counts[i];
    }
    return true;
}

static bool create_batches(Descent *descent)
{
    Trainer *trainer = descent->trainer;
    bool samples = trainer->destination.occupied || measures_training(descent);
    for (int64_t member = 0; samples && member < descent->cohort->total; member++)
        trainer->parts[PART_SAMPLED][member] =
            thin_out(trainer->context->arena, trainer->parts[PART_TRAINING][member]);
    for (SplitPart part = 0; part < PART_COUNT; part++) {
        bool trains = part == PART_TRAINING;
        if (!batches_create(&descent->batches[part], trainer->sources[part], descent->cohort,
                            trainer->parts[part],
                            trains ? NNC_ENTRY_TRAIN_STEP : NNC_ENTRY_EVALUATE,
                            trains && !trainer->in_step))
            return false;
    }
    trainer->steps_per_epoch = descent->batches[PART_TRAINING].count;

    const Standing *standing = &trainer->standing;
    int64_t done = next_batch(trainer);
    return (done >= 0 && done < trainer->steps_per_epoch &&
            standing->samples_done == done * trainer->context->options.batch) ||
           !trainer->stepwise ||
           fail(trainer->context, "the record of the run in '%s' is damaged",
                trainer->context->options.resume);
}

static bool start(Method *method)
{
    Descent *descent = (Descent *)method;
    Trainer *trainer = descent->trainer;
    const Model *model = descent->model;
    const nnc_descriptor *library = model->library;
    Batches *training = &descent->batches[PART_TRAINING];
    if (!create_batches(descent) || !find_base_rates(descent) || !find_progress(descent))
        return false;
    int64_t to_fit = library->is_fitted(model->instance) ? 0 : training->count;
    for (int64_t number = 0; number < to_fit; number++)
        if (!batches_call(training, NNC_ENTRY_FIT, number))
            return false;
    if (trainer->stepwise && ranks_are_many(&trainer->context->ranks))
        return (descent->parallel = parallel_create(training)) != NULL;
    size_t bytes = MOST_QUEUED_STEPS * nnc_element_bytes(library->precision);
    return !trainer->stepwise || library->device(model->instance) != NNC_DEVICE_CUDA ||
           model_ok(model, library->allocate(model->instance, bytes, &descent->queued_losses));
}

static void destroy(Method *method)
{
    Descent *descent = (Descent *)method;
    for (SplitPart part = 0; part < PART_COUNT; part++)
        batches_destroy(&descent->batches[part]);
    if (descent->queued_losses)
        descent->model->library->release(descent->model->instance, descent->queued_losses);
}

Method *descent_create(Trainer *trainer)
{
    const Cohort *cohort = &trainer->cohort;
    Descent *descent = NEW(trainer->context->arena, Descent);
    *descent =
        (Descent){.method = {start, advance, score, tidy, next_call, destroy},
                  .trainer = trainer,
                  .cohort = cohort,
                  .model = cohort->model,
                  .active = NEW_ARRAY(trainer->context->arena, bool, (size_t)cohort->count),
                  .base_rates = cohort_numbers(cohort),
                  .rates = cohort_numbers(cohort),
                  .loss_sums = cohort_numbers(cohort),
                  .numbers = cohort_numbers(cohort),
                  .more_numbers = cohort_numbers(cohort),
                  .scores = NEW_ARRAY(trainer->context->arena, nnc_score, (size_t)cohort->count),
                  .window = FEWEST_QUEUED_STEPS};
    return &descent->method;
}
