// Takes the steps of scg and lm. So that many can be one call, the rule that keeps the best weights
// and stops a member is compiled into the step (passes/train/search.c). All there is to do here is
// to mark each member's split, step, and read how they stand.
#include "train/data/batches.h"
#include "train/methods/method.h"

#include <math.h>
#include <string.h>

enum { MARK_UNUSED = PART_TEST + 1 };

static const char step_name[] = "training.step", stopped_name[] = "training.stopped";

// Arrays are by this rank's members.
typedef struct {
    Method method;
    Trainer *trainer;
    const Cohort *cohort;
    const Model *model;
    Feeder *feeder;
    Batch *batches; // every sample keeps its place in the files
    int64_t *extents;
    int split_index;
    void *split;      // [member, sample] on the device
    SplitPart marked; // for training, in `split`
    double *losses, *numbers, *steps, *best_steps, *stops;
} FullBatch;

static size_t split_bytes(const FullBatch *full)
{
    return (size_t)(full->cohort->count * full->trainer->dataset.samples) * sizeof(int32_t);
}

// A loss is taken over the samples marked for training, so `trained` gets that mark.
static bool mark_split(FullBatch *full, SplitPart trained)
{
    const Model *model = full->model;
    if (full->marked == trained)
        return true;
    full->marked = trained;
    int64_t samples = full->trainer->dataset.samples;
    Arena *scratch = arena_create();
    int32_t *split = allocate_tensor(scratch, split_bytes(full));
    for (int64_t i = 0; i < full->cohort->count; i++) {
        int32_t *marks = split + i * samples;
        for (int64_t sample = 0; sample < samples; sample++)
            marks[sample] = MARK_UNUSED;
        for (SplitPart part = trained; part <= PART_TEST; part++) {
            Subset subset = full->trainer->parts[part][full->cohort->first + i];
            for (int64_t place = 0; place < subset.count; place++)
                marks[subset.rows[place]] = (int32_t)(part - trained);
        }
    }
    nnc_status status =
        model->library->copy(model->instance, full->split, split, split_bytes(full));
    arena_destroy(scratch);
    return model_ok(model, status);
}

// Only a training step may have a `count` above 1.
static bool call(FullBatch *full, nnc_entry_kind entry, SplitPart part, int64_t count)
{
    const Model *model = full->model;
    const nnc_descriptor *library = model->library;
    void **tensors =
        feeder_tensors(full->feeder, full->batches, full->trainer->dataset.samples, false);
    if (!tensors || !mark_split(full, part))
        return false;
    tensors[full->split_index] = full->split;
    double *losses = entry == NNC_ENTRY_FIT ? NULL : full->losses;
    nnc_status status =
        count > 1 ? library->train_steps(model->instance, count, full->extents, tensors, losses)
                  : library->call(model->instance, entry, full->extents, tensors, losses);
    return read_losses(model, status, losses, losses ? full->cohort->count : 0);
}

static bool validates(const FullBatch *full)
{
    return full->trainer->parts[PART_VALIDATION]->count > 0;
}

static bool read_records(FullBatch *full)
{
    const Model *model = full->model;
    int64_t patience = model->context->options.patience;
    if (!get_each(model, "optimizer.validation_loss", full->numbers) ||
        !get_each(model, "optimizer.best_step", full->best_steps) ||
        !get_each(model, step_name, full->steps) || !get_each(model, stopped_name, full->stops))
        return false;
    for (int64_t i = 0; i < full->cohort->count; i++) {
        MemberRecord *record = &own_records(full->trainer)[i];
        record->scores[PART_TRAINING] = (nnc_score){full->losses[i], NAN};
        record->scores[PART_VALIDATION] =
            (nnc_score){validates(full) ? full->numbers[i] : NAN, NAN};
        record->epochs = (int64_t)fmax(full->steps[i] - 1, 0); // the first step only measures
        record->kept_epoch = (int64_t)full->best_steps[i];
        record->stop = full->steps[i] > 0 && isfinite(full->losses[i]) ? (nnc_stop)full->stops[i]
                                                                       : NNC_STOP_DIVERGED;
        if (record->stop == NNC_STOP_PATIENCE && !is_out_of_patience(record, patience))
            record->stop = NNC_STOP_NONE; // it was resumed with more
    }
    return true;
}

// A member that was resumed with more patience stays stopped until the run is back at its epoch.
static bool wake_members(FullBatch *full, int64_t *epochs)
{
    const Trainer *trainer = full->trainer;
    bool woken = false;
    for (int64_t member = 0; member < full->cohort->total; member++) {
        int64_t ahead = trainer->records[member].epochs - trainer->standing.epoch;
        int64_t i = member - full->cohort->first;
        if (trainer->records[member].stop != NNC_STOP_NONE)
            continue;
        if (ahead > 0 && ahead < *epochs)
            *epochs = ahead;
        if (ahead == 0 && i >= 0 && i < full->cohort->count && full->stops[i] != NNC_STOP_NONE) {
            full->stops[i] = NNC_STOP_NONE;
            woken = true;
        }
    }
    return !woken || set_each(full->model, stopped_name, full->stops);
}

static bool advance(Method *method, int64_t *epochs)
{
    FullBatch *full = (FullBatch *)method;
    return wake_members(full, epochs) && call(full, NNC_ENTRY_TRAIN_STEP, PART_TRAINING, *epochs) &&
           read_records(full);
}

static bool score(Method *method, SplitPart part)
{
    FullBatch *full = (FullBatch *)method;
    if (full->trainer->parts[part]->count == 0)
        return true;
    if (!call(full, NNC_ENTRY_EVALUATE, part, 1) || !read_accuracies(full->cohort, full->numbers))
        return false;
    for (int64_t i = 0; i < full->cohort->count; i++)
        own_records(full->trainer)[i].scores[part] = (nnc_score){full->losses[i], full->numbers[i]};
    return true;
}

// ---- The start ----

// Whether the best weights of some member no longer have the loss that the checkpoint records.
static bool find_stale_loss(FullBatch *full, bool *stale)
{
    static const double rounding = 1e-3;
    double *recorded = full->numbers;
    if (!call(full, NNC_ENTRY_EVALUATE, validates(full) ? PART_VALIDATION : PART_TRAINING, 1) ||
        !get_each(full->model, "optimizer.best_loss", recorded))
        return false;
    for (int64_t i = 0; i < full->cohort->count; i++)
        *stale |= fabs(full->losses[i] - recorded[i]) > rounding * fabs(recorded[i]);
    *stale = ranks_any(&full->trainer->context->ranks, *stale);
    return true;
}

static bool start_search(FullBatch *full)
{
    memset(full->steps, 0, (size_t)full->cohort->count * sizeof *full->steps);
    return set_each(full->model, step_name, full->steps) &&
           call(full, NNC_ENTRY_TRAIN_STEP, PART_TRAINING, 1) && read_records(full);
}

// A search's losses, gradient and reason to stop hold only for the data that it was on. The
// checkpoint's record of that data decides or, if it has none, its loss.
static bool start(Method *method)
{
    FullBatch *full = (FullBatch *)method;
    Trainer *trainer = full->trainer;
    const Model *model = full->model;
    trainer->steps_per_epoch = 1;
    for (int64_t i = 0; i < full->cohort->count; i++)
        full->numbers[i] = (double)trainer->context->options.patience;
    if (!model_ok(model,
                  model->library->allocate(model->instance, split_bytes(full), &full->split)) ||
        !set_each(model, "optimizer.patience", full->numbers) ||
        (!model->library->is_fitted(model->instance) &&
         !call(full, NNC_ENTRY_FIT, PART_TRAINING, 1)))
        return false;
    uint32_t earlier = trainer->standing.checksum;
    trainer->standing.checksum = dataset_checksum(&trainer->dataset);
    if (trainer->standing.samples == 0)
        return start_search(full);
    bool other = earlier && earlier != trainer->standing.checksum;
    if (!earlier && !find_stale_loss(full, &other))
        return false;
    if (other)
        notify(trainer->context,
               "this is other data, so the search starts anew from these weights");
    return other ? start_search(full)
                 : get_each(model, "optimizer.loss", full->losses) && read_records(full);
}

static void destroy(Method *method)
{
    FullBatch *full = (FullBatch *)method;
    feeder_destroy(full->feeder);
    if (full->split)
        full->model->library->release(full->model->instance, full->split);
}

Method *full_batch_create(Trainer *trainer)
{
    const Cohort *cohort = &trainer->cohort;
    const Dataset *dataset = &trainer->dataset;
    Arena *arena = trainer->context->arena;
    FullBatch *full = NEW(arena, FullBatch);
    *full = (FullBatch){.method = {start, advance, score, .destroy = destroy},
                        .trainer = trainer,
                        .cohort = cohort,
                        .model = cohort->model,
                        .batches = NEW_ARRAY(arena, Batch, (size_t)cohort->count),
                        .extents = dataset_sizes(dataset, dataset->samples),
                        .marked = PART_COUNT};
    double **arrays[] = {&full->losses, &full->numbers, &full->steps, &full->best_steps,
                         &full->stops};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        *arrays[i] = cohort_numbers(cohort);
    while (!tensor_is_split(&cohort->model->library->tensors[full->split_index]))
        full->split_index++;

    const int64_t *all = count_up(arena, dataset->samples);
    Subset *subsets = NEW_ARRAY(arena, Subset, (size_t)cohort->count);
    for (int64_t i = 0; i < cohort->count; i++) {
        subsets[i] = (Subset){all, dataset->samples};
        full->batches[i] =
            (Batch){all, dataset->counts ? dataset->counts[cohort->first + i] : dataset->samples};
    }
    full->feeder = feeder_create(dataset, cohort, subsets, dataset->samples, true);
    return &full->method;
}
