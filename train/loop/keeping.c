// Which weights a run keeps, and when it saves them.
//
// A member keeps the weights with its lowest validation loss, counting those that it started from,
// or else its latest. A run is deterministic, so resuming from them retraces the later epochs.
// Under scg and lm the model's parameters are always those weights; otherwise they are in `kept`.
#include "driver/extract.h"
#include "train/methods/method.h"

#include <math.h>

static const double seconds_between_saves = 60;

static bool has_best(const MemberRecord *record)
{
    return isfinite(record->best.loss);
}

// The samples on which weights are compared with the starting ones.
static SplitPart judging_part(const Trainer *trainer)
{
    return trainer->parts[PART_VALIDATION]->count ? PART_VALIDATION : PART_SAMPLED;
}

// A checkpoint's own best loss is not trusted, since it may be that of other data.
bool keep_start(Trainer *trainer)
{
    const Cohort *cohort = &trainer->cohort;
    SplitPart part = judging_part(trainer);
    if (!snapshot_take(cohort, cohort->model, &trainer->kept))
        return false;
    bool some_finite = false;
    for (int64_t i = 0; i < cohort->count; i++) {
        if (snapshot_is_finite(cohort, &trainer->kept, cohort->first + i))
            some_finite = true;
        else
            own_records(trainer)[i].stop = NNC_STOP_DIVERGED;
    }
    if (!ranks_any(&trainer->context->ranks, some_finite))
        return fail(trainer->context, "the weights to start from hold NaN or infinity");
    if (!trainer->full_batch && !trainer->method->score(trainer->method, part))
        return false;
    trainer_share_records(trainer);
    for (int64_t member = 0; member < cohort->total; member++) {
        MemberRecord *record = &trainer->records[member];
        record->first_epoch = record->kept_epoch;
        record->first_loss = record->stop == NNC_STOP_DIVERGED ? NAN : record->scores[part].loss;
        record->best = record->scores[PART_VALIDATION];
    }
    trainer->kept_standing = trainer->standing;
    return true;
}

bool is_out_of_patience(const MemberRecord *record, int64_t patience)
{
    return patience > 0 && record->epochs - record->kept_epoch >= patience;
}

void keep_best(Trainer *trainer)
{
    const Cohort *cohort = &trainer->cohort;
    for (int64_t member = 0; member < cohort->total; member++) {
        MemberRecord *record = &trainer->records[member];
        if (record->stop != NNC_STOP_NONE || record->epochs != trainer->standing.epoch)
            continue;
        if (!has_best(record) || record->scores[PART_VALIDATION].loss < record->best.loss) {
            record->best = record->scores[PART_VALIDATION];
            record->kept_epoch = record->epochs;
            trainer->kept_standing = trainer->standing;
            snapshot_copy_member(cohort, &trainer->kept, &trainer->live, member);
        } else if (is_out_of_patience(record, trainer->context->options.patience)) {
            record->stop = NNC_STOP_PATIENCE;
        }
    }
}

// ---- Judging ----

// Of the weights in the model. Unless they are the best, it matters only if a file is in their way.
static bool judge(Trainer *trainer, bool are_latest, Merit *merit)
{
    int64_t total = trainer->cohort.total;
    bool moved = are_latest && trainer->standing.step != trainer->first_step,
         are_best = !are_latest;
    for (int64_t member = 0; member < total; member++) {
        const MemberRecord *record = &trainer->records[member];
        moved |= record->kept_epoch != record->first_epoch;
        are_best &= trainer->full_batch || has_best(record) ||
                    (record->stop == NNC_STOP_DIVERGED && judging_part(trainer) == PART_VALIDATION);
    }
    *merit = !moved ? MERIT_UNCHANGED : are_best ? MERIT_BETTER : MERIT_NO_BETTER;
    if (*merit != MERIT_NO_BETTER || !trainer->destination.occupied)
        return true;
    SplitPart part = judging_part(trainer);
    if (!trainer_score(trainer, part))
        return false;
    bool some_left = !all_diverged(trainer);
    double before = 0, after = 0;
    for (int64_t member = 0; member < total; member++) {
        const MemberRecord *record = &trainer->records[member];
        // In a sweep from initial values, some members are expected to diverge.
        bool lost = record->stop == NNC_STOP_DIVERGED && some_left;
        if (isnan(record->first_loss) || (lost && !trainer->destination.starts_trained))
            continue;
        before += record->first_loss;
        after += lost ? INFINITY : record->scores[part].loss;
    }
    *merit = judge_loss(&trainer->destination, before, after);
    return true;
}

// ---- Saving ----

static bool list_diverged(const Trainer *trainer)
{
    const Model *whole = trainer->cohort.whole;
    if (!whole->library->members || all_diverged(trainer))
        return true;
    json_t *diverged = json_array();
    for (int64_t member = 0; member < trainer->cohort.total; member++)
        if (trainer->records[member].stop == NNC_STOP_DIVERGED)
            json_array_append_new(diverged, json_integer(member));
    const char *text = json_text(trainer->context->arena, diverged);
    return model_ok(whole, whole->library->set_metadata(whole->instance, DIVERGED_KEY, text));
}

static bool restore_kept(Trainer *trainer)
{
    return trainer->full_batch ||
           snapshot_restore(&trainer->cohort, trainer->cohort.model, &trainer->kept);
}

static bool tidy(Trainer *trainer)
{
    return !trainer->method->tidy || trainer->method->tidy(trainer->method);
}

// Makes the whole model what a checkpoint is to hold, from the kept weights in every rank's.
static bool publish(Trainer *trainer)
{
    const Cohort *cohort = &trainer->cohort;
    if (trainer->stepwise)
        return true; // its checkpoint keeps the rate of its latest step
    if (!tidy(trainer) || !list_diverged(trainer))
        return false;
    if (cohort->model == cohort->whole)
        return true;
    if (!snapshot_take(cohort, cohort->model, &trainer->kept))
        return false;
    snapshot_exchange(cohort, &trainer->kept);
    return snapshot_restore(cohort, cohort->whole, &trainer->kept);
}

// Before the first validation, the latest weights are all the work that there is to save.
static bool prefers_latest(const Trainer *trainer, nnc_stop stop)
{
    return trainer->stepwise &&
           (!has_best(trainer->records) || (trainer->standing.epoch == 0 && stop == NNC_STOP_NONE));
}

// A single model saves what it holds. An ensemble puts its work aside for the kept weights.
bool keep_saved(Trainer *trainer, bool improved)
{
    const Cohort *cohort = &trainer->cohort;
    bool stepwise = trainer->stepwise;
    bool due = seconds_now() - trainer->saved_at > seconds_between_saves &&
               (!stepwise || prefers_latest(trainer, NNC_STOP_NONE));
    if (!trainer->context->options.output ||
        !ranks_any(&trainer->context->ranks, due || (stepwise && improved)))
        return true;
    trainer->saved_at = seconds_now();
    if (!snapshot_take(cohort, cohort->model, &trainer->live))
        return false;
    if (stepwise && !snapshot_is_finite(cohort, &trainer->live, 0))
        return true;
    Merit merit;
    return (stepwise || restore_kept(trainer)) && judge(trainer, stepwise && !improved, &merit) &&
           publish(trainer) &&
           destination_save_progress(&trainer->destination, &trainer->standing, merit) &&
           (stepwise || snapshot_restore(cohort, cohort->model, &trainer->live));
}

// A single model may have much data, so it is scored only on the test samples, and only if it ran
// to its end.
static bool score_kept(Trainer *trainer, nnc_stop stop, bool are_latest)
{
    if (!trainer->stepwise)
        return trainer_score(trainer, PART_TRAINING) && trainer_score(trainer, PART_VALIDATION) &&
               trainer_score(trainer, PART_TEST);
    MemberRecord *record = trainer->records;
    record->scores[PART_TRAINING] = (nnc_score){NAN, NAN};
    record->scores[PART_VALIDATION] = are_latest ? (nnc_score){NAN, NAN} : record->best;
    return stop == NNC_STOP_NONE || stop == NNC_STOP_DIVERGED || trainer_score(trainer, PART_TEST);
}

static const char *describe_kept(const Trainer *trainer, bool are_latest)
{
    Arena *arena = trainer->context->arena;
    if (trainer->merit == MERIT_UNCHANGED)
        return "the starting weights";
    if (trainer->cohort.whole->library->members)
        return "the best weights of each member";
    return are_latest ? arena_format(arena, "the weights after step %lld",
                                     (long long)trainer->kept_standing.step)
                      : arena_format(arena, "the best weights, from epoch %lld,",
                                     (long long)trainer->records->kept_epoch);
}

bool keep_result(Trainer *trainer, nnc_stop stop)
{
    const Cohort *cohort = &trainer->cohort;
    bool are_latest = prefers_latest(trainer, stop);
    if (are_latest && !snapshot_take(cohort, cohort->model, &trainer->live))
        return false;
    are_latest = are_latest && snapshot_is_finite(cohort, &trainer->live, 0);
    if (are_latest)
        trainer->kept = trainer->live;
    if (are_latest || !trainer->stepwise)
        trainer->kept_standing = trainer->standing;
    if ((!are_latest && !restore_kept(trainer)) || !judge(trainer, are_latest, &trainer->merit) ||
        (!trainer->stepwise && !score_kept(trainer, stop, false)) || !publish(trainer) ||
        !destination_save(&trainer->destination, &trainer->kept_standing, trainer->merit, stop) ||
        (trainer->stepwise && !score_kept(trainer, stop, are_latest)))
        return false;
    trainer->kept_text = describe_kept(trainer, are_latest);
    return !trainer->stepwise || tidy(trainer);
}

void keep_what_is_left(Trainer *trainer)
{
    if (restore_kept(trainer))
        tidy(trainer);
}
