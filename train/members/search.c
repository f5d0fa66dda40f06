// Trains with scg or lm. The device decides when a member stops and keeps its best weights, so all
// there is to do here is to mark each member's split, step, and read how they stand.
#include "train/members/cohort.h"

#include <math.h>
#include <string.h>

// Arrays are by this rank's members.
typedef struct {
    Method method;
    Cohort *cohort;
    Batch batch;
    int32_t *split; // [member, sample]
    double *losses, *validation_losses, *steps, *best_steps, *ends;
} Search;

// A loss is taken over the samples marked for training, so `trained` gets that mark.
static bool mark_split(Search *search, SplitPart trained)
{
    const Cohort *cohort = search->cohort;
    int64_t samples = cohort->dataset->samples;
    for (int64_t i = 0; i < cohort->count; i++) {
        int32_t *marks = search->split + i * samples;
        for (int64_t sample = 0; sample < samples; sample++)
            marks[sample] = PART_UNUSED;
        for (SplitPart part = trained; part < PART_UNUSED; part++) {
            Subset subset = cohort->parts[cohort->first + i][part];
            for (int64_t place = 0; place < subset.count; place++)
                marks[subset.rows[place]] = (int32_t)(part - trained);
        }
    }
    return batch_settle(&search->batch);
}

static bool read_records(Search *search)
{
    const Cohort *cohort = search->cohort;
    const Model *model = cohort->model;
    if (!get_each(model, "optimizer.validation_loss", search->validation_losses) ||
        !get_each(model, "optimizer.best_step", search->best_steps) ||
        !get_each(model, "training.step", search->steps) ||
        !get_each(model, "training.stopped", search->ends))
        return false;
    for (int64_t i = 0; i < cohort->count; i++) {
        bool validates = cohort->parts[cohort->first + i][PART_VALIDATION].count > 0;
        cohort->records[cohort->first + i] = (Record){
            .losses = {search->losses[i], validates ? search->validation_losses[i] : NAN, NAN},
            .epochs = (int64_t)fmax(search->steps[i] - 1, 0), // the first step only measures
            .best_epoch = (int64_t)search->best_steps[i],
            .end = search->steps[i] > 0 && isfinite(search->losses[i]) ? (End)search->ends[i]
                                                                       : END_DIVERGED};
    }
    return true;
}

static bool take_step(Search *search)
{
    return batch_call(&search->batch, NNC_ENTRY_TRAIN_STEP, search->losses) && read_records(search);
}

static bool run_epoch(Method *method)
{
    Search *search = (Search *)method;
    search->cohort->standing.step++;
    return take_step(search);
}

static bool leap(Method *method, int64_t count, bool *done)
{
    Search *search = (Search *)method;
    *done = true;
    return batch_take_steps(&search->batch, count, search->losses) && read_records(search);
}

static bool get_kept(Method *method, Values *values)
{
    const Cohort *cohort = ((Search *)method)->cohort;
    return values_get(cohort, cohort->model, values);
}

static bool measure(Method *method)
{
    Search *search = (Search *)method;
    const Cohort *cohort = search->cohort;
    for (SplitPart part = 0; part < PART_UNUSED; part++) {
        if (!mark_split(search, part) ||
            !batch_call(&search->batch, NNC_ENTRY_EVALUATE, search->losses))
            return false;
        for (int64_t i = 0; i < cohort->count; i++)
            cohort->records[cohort->first + i].losses[part] =
                cohort->parts[cohort->first + i][part].count ? search->losses[i] : NAN;
    }
    return true;
}

static void destroy(Method *method)
{
    batch_destroy(&((Search *)method)->batch);
}

// Every sample keeps its place in the files.
static void gather_samples(Search *search)
{
    const Cohort *cohort = search->cohort;
    const Dataset *dataset = cohort->dataset;
    Arena *arena = cohort->context->arena;
    Subset all = {count_up(arena, dataset->samples), dataset->samples};
    Subset *own = NEW_ARRAY(arena, Subset, (size_t)cohort->count);
    for (int64_t i = 0; i < cohort->count; i++)
        own[i] =
            (Subset){all.rows, dataset->counts ? dataset->counts[cohort->first + i] : all.count};
    search->batch = batch_create(cohort, all.count);
    batch_gather(&search->batch, own, all, all.count, false);

    search->split = allocate_tensor(arena, (size_t)(cohort->count * all.count) * sizeof(int32_t));
    for (int i = 0; i < cohort->model->library->tensor_count; i++)
        if (tensor_is_split(&cohort->model->library->tensors[i]))
            search->batch.tensors[i] = search->batch.staged[i] = (char *)search->split;
}

// Whether the best weights of some member no longer have the loss that the checkpoint records.
static bool find_stale_loss(Search *search, bool *stale)
{
    const Cohort *cohort = search->cohort;
    bool validates = cohort->parts[0][PART_VALIDATION].count > 0;
    double *recorded = search->validation_losses;
    if (!mark_split(search, validates ? PART_VALIDATION : PART_TRAINING) ||
        !batch_call(&search->batch, NNC_ENTRY_EVALUATE, search->losses) ||
        !get_each(cohort->model, "optimizer.best_loss", recorded))
        return false;
    static const double rounding = 1e-3;
    for (int64_t i = 0; i < cohort->count; i++)
        *stale |= fabs(search->losses[i] - recorded[i]) > rounding * fabs(recorded[i]);
    *stale = ranks_any(&cohort->context->ranks, *stale);
    return mark_split(search, PART_TRAINING);
}

// A search's losses, gradient and reason to stop hold only for the data that it was on. The
// checkpoint's record of that data decides or, if it has none, its loss.
static bool meets_other_data(Search *search, uint32_t checksum, bool *other)
{
    uint32_t earlier = search->cohort->standing.checksum;
    *other = earlier && earlier != checksum;
    return earlier || find_stale_loss(search, other);
}

static bool restart(Search *search)
{
    const Cohort *cohort = search->cohort;
    notify(cohort->context, "this is other data, so the search starts anew from these weights");
    memset(search->steps, 0, (size_t)cohort->count * sizeof *search->steps);
    return set_each(cohort->model, "training.step", search->steps) && take_step(search);
}

// A resumed search is read without a step.
static bool begin(Search *search)
{
    Cohort *cohort = search->cohort;
    const Model *model = cohort->model;
    for (int64_t i = 0; i < cohort->count; i++)
        search->losses[i] = (double)cohort->context->options.patience;
    if (!set_each(model, "optimizer.patience", search->losses) ||
        !mark_split(search, PART_TRAINING) ||
        (!model->library->is_fitted(model->instance) &&
         !batch_call(&search->batch, NNC_ENTRY_FIT, NULL)))
        return false;
    bool resumed = cohort->standing.samples > 0, other = false;
    uint32_t checksum = dataset_checksum(cohort->dataset);
    if (resumed && !meets_other_data(search, checksum, &other))
        return false;
    cohort->standing.checksum = checksum;
    if (!resumed || other)
        return other ? restart(search) : take_step(search);
    return get_each(model, "optimizer.loss", search->losses) && read_records(search);
}

Method *start_search(Cohort *cohort)
{
    Arena *arena = cohort->context->arena;
    Search *search = NEW(arena, Search);
    *search = (Search){.method = {run_epoch, leap, get_kept, measure, destroy}, .cohort = cohort};
    double **arrays[] = {&search->losses, &search->validation_losses, &search->steps,
                         &search->best_steps, &search->ends};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        *arrays[i] = NEW_ARRAY(arena, double, (size_t)cohort->count);
    gather_samples(search);
    if (begin(search))
        return &search->method;
    destroy(&search->method);
    return NULL;
}
