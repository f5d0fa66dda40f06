// Trains an ensemble with sgd, adam, adamw or rmsprop, so that each member takes the steps that it
// would take alone with the seed + its number.
//
// A member that has stopped, or has run out of samples in this epoch, is given none. The state at
// each member's best epoch is kept on the host; a resumed member waits until the run is back there.
#include "train/members/cohort.h"
#include "train/single/pass.h"
#include "train/single/schedule.h"

#include <math.h>
#include <string.h>

static const char samples_name[] = "training.samples", rate_name[] = "training.learning_rate";

// The calls on one part of the data.
typedef struct {
    Batch batch;
    int64_t batch_count; // of the member that has the most
    int64_t *sizes;      // of each call
    bool gathered;       // there is one batch, and it is in place
} Round;

// Arrays are by this rank's members.
typedef struct {
    Method method;
    Cohort *cohort;
    int64_t fewest; // samples that a training step can take
    Round rounds[PART_UNUSED];
    Subset *shuffled, *taken;
    int64_t *order;
    double *samples, *samples_set, *rates, *rates_set, *base_rates, *losses, *sums;
    Values live, kept;
} Descent;

static Record *record_of(const Descent *descent, int64_t i)
{
    return &descent->cohort->records[descent->cohort->first + i];
}

static Subset part_of(const Descent *descent, int64_t i, SplitPart part)
{
    return descent->cohort->parts[descent->cohort->first + i][part];
}

static bool is_running(const Descent *descent, int64_t i)
{
    const Record *record = record_of(descent, i);
    return record->end == END_NONE && record->epochs == descent->cohort->standing.epoch;
}

// ---- Batches ----

// A remainder too short to train on joins the batch before it.
static int64_t count_batches(const Descent *descent, SplitPart part, int64_t samples)
{
    int64_t batch = descent->cohort->context->options.batch;
    int64_t fewest = part == PART_TRAINING && samples > batch ? descent->fewest : 1;
    return samples / batch + (samples % batch >= fewest);
}

static Subset batch_of(const Descent *descent, SplitPart part, Subset subset, int64_t number)
{
    int64_t batch = descent->cohort->context->options.batch;
    int64_t count = count_batches(descent, part, subset.count);
    if (number >= count)
        return (Subset){0};
    return (Subset){subset.rows + number * batch,
                    number + 1 < count ? batch : subset.count - number * batch};
}

// The sizes follow from all the members, so that they do not depend on the number of ranks.
static bool plan_round(Descent *descent, SplitPart part)
{
    const Cohort *cohort = descent->cohort;
    Round *round = &descent->rounds[part];
    for (int64_t member = 0; member < cohort->total; member++) {
        int64_t count = count_batches(descent, part, cohort->parts[member][part].count);
        round->batch_count = count > round->batch_count ? count : round->batch_count;
    }
    round->sizes = NEW_ARRAY(cohort->context->arena, int64_t, (size_t)round->batch_count);
    int64_t capacity = 0;
    for (int64_t member = 0; member < cohort->total; member++)
        for (int64_t number = 0; number < round->batch_count; number++) {
            int64_t size = batch_of(descent, part, cohort->parts[member][part], number).count;
            round->sizes[number] = size > round->sizes[number] ? size : round->sizes[number];
            capacity = size > capacity ? size : capacity;
            if (part == PART_TRAINING && size > 0 && size < descent->fewest)
                return model_ok(cohort->model,
                                cohort->model->library->check_sizes(
                                    NNC_ENTRY_TRAIN_STEP, dataset_sizes(cohort->dataset, size)));
        }
    round->batch = batch_create(cohort, capacity);
    return true;
}

static bool set_if_changed(const Descent *descent, const char *name, const double *wanted,
                           double *known)
{
    size_t bytes = (size_t)descent->cohort->count * sizeof(double);
    if (memcmp(wanted, known, bytes) == 0)
        return true;
    memcpy(known, wanted, bytes);
    return set_each(descent->cohort->model, name, wanted);
}

static bool set_rates(Descent *descent, int64_t number)
{
    Cohort *cohort = descent->cohort;
    cohort->rate = 0;
    for (int64_t i = 0; i < cohort->count; i++) {
        int64_t steps =
            count_batches(descent, PART_TRAINING, part_of(descent, i, PART_TRAINING).count);
        descent->rates[i] = descent->base_rates[i] *
                            schedule_factor(&cohort->context->options,
                                            cohort->standing.epoch * steps + number, steps);
        cohort->rate += descent->rates[i] / (double)cohort->count;
    }
    return set_if_changed(descent, rate_name, descent->rates, descent->rates_set);
}

static bool ready_batch(Descent *descent, SplitPart part, nnc_entry_kind entry, int64_t number)
{
    const Cohort *cohort = descent->cohort;
    Round *round = &descent->rounds[part];
    bool trains = entry == NNC_ENTRY_TRAIN_STEP;
    for (int64_t i = 0; i < cohort->count; i++) {
        Subset subset = trains ? descent->shuffled[i] : part_of(descent, i, part);
        descent->taken[i] = batch_of(descent, part, subset, number);
        descent->samples[i] =
            trains && !is_running(descent, i) ? 0 : (double)descent->taken[i].count;
    }
    if (!round->gathered) {
        batch_gather(&round->batch, descent->taken, descent->taken[0], round->sizes[number],
                     entry == NNC_ENTRY_FIT);
        round->gathered = round->batch_count == 1 && entry != NNC_ENTRY_FIT;
        if (round->gathered && !batch_settle(&round->batch))
            return false;
    }
    return set_if_changed(descent, samples_name, descent->samples, descent->samples_set) &&
           (!trains || set_rates(descent, number));
}

// Leaves each member's mean loss in `sums`.
static bool run_round(Descent *descent, SplitPart part, nnc_entry_kind entry)
{
    int64_t count = descent->cohort->count;
    for (int64_t i = 0; i < count; i++)
        descent->sums[i] = part_of(descent, i, part).count ? 0 : NAN;
    for (int64_t number = 0; number < descent->rounds[part].batch_count; number++) {
        if (!ready_batch(descent, part, entry, number) ||
            !batch_call(&descent->rounds[part].batch, entry, descent->losses))
            return false;
        for (int64_t i = 0; i < count && entry != NNC_ENTRY_FIT; i++) {
            if (descent->samples[i] == 0)
                continue;
            descent->sums[i] +=
                descent->losses[i] * descent->samples[i] / (double)part_of(descent, i, part).count;
            if (entry == NNC_ENTRY_TRAIN_STEP && !isfinite(descent->losses[i]))
                record_of(descent, i)->end = END_DIVERGED;
        }
    }
    return true;
}

// ---- Epochs ----

static void shuffle_members(Descent *descent)
{
    const Cohort *cohort = descent->cohort;
    const Options *options = &cohort->context->options;
    for (int64_t i = 0; i < cohort->count; i++) {
        Subset training = part_of(descent, i, PART_TRAINING);
        descent->shuffled[i] = i > 0 && cohort->in_step ? descent->shuffled[0] : training;
        if (options->no_shuffle || (i > 0 && cohort->in_step) ||
            count_batches(descent, PART_TRAINING, training.count) == 1)
            continue;
        int64_t *order = descent->order + i * cohort->dataset->samples;
        shuffle(order, training.count, options->seed + (cohort->in_step ? 0 : cohort->first + i),
                cohort->standing.epoch + 1);
        for (int64_t place = 0; place < training.count; place++)
            order[place] = training.rows[order[place]];
        descent->shuffled[i].rows = order;
    }
}

static void judge_member(Descent *descent, int64_t i, double validation_loss)
{
    const Cohort *cohort = descent->cohort;
    Record *record = record_of(descent, i);
    if (!values_are_finite(cohort, &descent->live, cohort->first + i)) {
        record->end = END_DIVERGED;
        return;
    }
    record->epochs++;
    record->losses[PART_VALIDATION] = validation_loss;
    int64_t patience = cohort->context->options.patience;
    if (!part_of(descent, i, PART_VALIDATION).count || validation_loss < record->best_loss) {
        record->best_loss = validation_loss;
        record->best_epoch = record->epochs;
        values_copy_member(cohort, &descent->kept, &descent->live, cohort->first + i);
    } else if (patience && record->epochs - record->best_epoch >= patience) {
        record->end = END_VALIDATION;
    }
}

static bool run_epoch(Method *method)
{
    Descent *descent = (Descent *)method;
    Cohort *cohort = descent->cohort;
    shuffle_members(descent);
    if (!run_round(descent, PART_TRAINING, NNC_ENTRY_TRAIN_STEP))
        return false;
    for (int64_t i = 0; i < cohort->count; i++)
        if (is_running(descent, i))
            record_of(descent, i)->losses[PART_TRAINING] = descent->sums[i];
    if (!run_round(descent, PART_VALIDATION, NNC_ENTRY_EVALUATE) ||
        !values_get(cohort, cohort->model, &descent->live))
        return false;
    for (int64_t i = 0; i < cohort->count; i++)
        if (is_running(descent, i))
            judge_member(descent, i, descent->sums[i]);
    cohort->standing.step += descent->rounds[PART_TRAINING].batch_count;
    return true;
}

// Every epoch must be the same call, with nothing to judge after it.
static bool may_leap(const Descent *descent)
{
    const Cohort *cohort = descent->cohort;
    for (int64_t member = 0; member < cohort->total; member++)
        if (cohort->records[member].end == END_NONE &&
            cohort->records[member].epochs != cohort->standing.epoch)
            return false;
    return descent->rounds[PART_TRAINING].batch_count == 1 &&
           descent->rounds[PART_VALIDATION].batch_count == 0 &&
           schedule_is_steady(&cohort->context->options, cohort->standing.epoch);
}

// A step whose loss is not finite is not counted.
static bool took_all_steps(const Descent *descent, int64_t count)
{
    const Cohort *cohort = descent->cohort;
    const nnc_variable *step = model_variable(cohort->whole, "training.step");
    for (int64_t i = 0; i < cohort->count; i++) {
        int64_t member = cohort->first + i;
        int64_t before = *(int32_t *)values_of(cohort, &descent->kept, step, member);
        int64_t after = *(int32_t *)values_of(cohort, &descent->live, step, member);
        if (is_running(descent, i) &&
            (after != before + count || !values_are_finite(cohort, &descent->live, member)))
            return false;
    }
    return true;
}

// If a member diverges on the way, all go back, since only single epochs find its last finite
// weights. Without validation, the state kept is the latest.
static bool leap(Method *method, int64_t count, bool *done)
{
    Descent *descent = (Descent *)method;
    Cohort *cohort = descent->cohort;
    if (!may_leap(descent))
        return true;
    shuffle_members(descent);
    if (!ready_batch(descent, PART_TRAINING, NNC_ENTRY_TRAIN_STEP, 0) ||
        !batch_take_steps(&descent->rounds[PART_TRAINING].batch, count, descent->losses) ||
        !values_get(cohort, cohort->model, &descent->live))
        return false;
    *done = !ranks_any(&cohort->context->ranks, !took_all_steps(descent, count));
    if (!*done) {
        descent->samples_set[0] = descent->rates_set[0] = NAN;
        return values_set(cohort, cohort->model, &descent->kept);
    }
    for (int64_t i = 0; i < cohort->count; i++) {
        if (!is_running(descent, i))
            continue;
        record_of(descent, i)->losses[PART_TRAINING] = descent->losses[i];
        record_of(descent, i)->epochs += count - 1;
        judge_member(descent, i, NAN);
    }
    return true;
}

// What this file set for single calls is put back as a user of the checkpoint expects it.
static bool get_kept(Method *method, Values *values)
{
    Descent *descent = (Descent *)method;
    const Cohort *cohort = descent->cohort;
    const nnc_variable *samples = model_variable(cohort->whole, samples_name);
    const nnc_variable *rate = model_variable(cohort->whole, rate_name);
    const nnc_variable *step = model_variable(cohort->whole, "training.step");
    const nnc_variable *diverged = model_variable(cohort->whole, "training.diverged");
    for (int64_t i = 0; i < cohort->count; i++) {
        int64_t member = cohort->first + i;
        values_copy_member(cohort, values, &descent->kept, member);
        *(int32_t *)values_of(cohort, values, samples, member) = INT32_MAX;
        Array base = array_over(&descent->base_rates[i], STORAGE_F64, 0, NULL);
        array_copy(&base, storage_of(rate->element), values_of(cohort, values, rate, member));
        if (record_of(descent, i)->end == END_DIVERGED)
            *(int32_t *)values_of(cohort, values, diverged, member) =
                *(int32_t *)values_of(cohort, values, step, member) + 1;
    }
    return true;
}

static bool measure(Method *method)
{
    Descent *descent = (Descent *)method;
    descent->samples_set[0] = NAN; // the model's variables were replaced
    for (SplitPart part = 0; part < PART_UNUSED; part++) {
        if (!run_round(descent, part, NNC_ENTRY_EVALUATE))
            return false;
        for (int64_t i = 0; i < descent->cohort->count; i++)
            record_of(descent, i)->losses[part] = descent->sums[i];
    }
    return true;
}

static void destroy(Method *method)
{
    for (SplitPart part = 0; part < PART_UNUSED; part++)
        batch_destroy(&((Descent *)method)->rounds[part].batch);
}

// ---- The start ----

// The starting weights are each member's best so far. A checkpoint has each at the epoch that it
// kept, which its count of steps tells.
static bool find_progress(Descent *descent)
{
    const Cohort *cohort = descent->cohort;
    double *steps = descent->rates;
    bool resumed = cohort->standing.epoch > 0;
    if (!run_round(descent, PART_VALIDATION, NNC_ENTRY_EVALUATE) ||
        !get_each(cohort->model, "training.step", steps))
        return false;
    const nnc_variable *marks = model_variable(cohort->whole, "training.diverged");
    for (int64_t i = 0; i < cohort->count; i++) {
        Record *record = record_of(descent, i);
        int32_t diverged = *(int32_t *)values_of(cohort, &descent->kept, marks, cohort->first + i);
        record->end = diverged ? END_DIVERGED : END_NONE;
        record->best_loss = isfinite(descent->sums[i]) ? descent->sums[i] : INFINITY;
        if (!resumed)
            continue;
        record->epochs = record->best_epoch =
            (int64_t)steps[i] /
            count_batches(descent, PART_TRAINING, part_of(descent, i, PART_TRAINING).count);
    }
    return true;
}

static Descent *create_descent(Cohort *cohort)
{
    Arena *arena = cohort->context->arena;
    size_t count = (size_t)cohort->count;
    Descent *descent = NEW(arena, Descent);
    *descent = (Descent){.method = {run_epoch, leap, get_kept, measure, destroy},
                         .cohort = cohort,
                         .fewest = fewest_samples(cohort->dataset),
                         .shuffled = NEW_ARRAY(arena, Subset, count),
                         .taken = NEW_ARRAY(arena, Subset, count),
                         .live = values_create(cohort),
                         .kept = values_create(cohort)};
    descent->order =
        NEW_ARRAY(arena, int64_t, (cohort->in_step ? 1 : count) * (size_t)cohort->dataset->samples);
    double **arrays[] = {&descent->samples,   &descent->samples_set, &descent->rates,
                         &descent->rates_set, &descent->losses,      &descent->sums,
                         &descent->base_rates};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        *arrays[i] = NEW_ARRAY(arena, double, count);
    descent->samples_set[0] = descent->rates_set[0] = NAN;
    return descent;
}

Method *start_descent(Cohort *cohort)
{
    const Model *model = cohort->model;
    Descent *descent = create_descent(cohort);
    bool started = get_each(model, rate_name, descent->base_rates);
    for (SplitPart part = 0; part < PART_UNUSED; part++)
        started = started && plan_round(descent, part);
    started = started &&
              (model->library->is_fitted(model->instance) ||
               run_round(descent, PART_TRAINING, NNC_ENTRY_FIT)) &&
              values_get(cohort, model, &descent->kept) && find_progress(descent);
    if (!started)
        destroy(&descent->method);
    return started ? &descent->method : NULL;
}
