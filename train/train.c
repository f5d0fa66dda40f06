// The public calls that train.
#include "train/train.h"

#include "driver/call.h"
#include "train/loop/trainer.h"
#include "train/request.h"

#include <math.h>

typedef struct {
    const nnc_model *model;
    const nnc_training *training;
    nnc_outcome *outcome;
    Context *context;

    // Of the callback in progress: one of the two, and its answer.
    const nnc_epoch *epoch;
    const nnc_step *step;
    bool goes_on;
} TrainingRequest;

static bool take_source(Context *context, const nnc_training *training)
{
    static const nnc_options defaults = NNC_DEFAULT_OPTIONS;
    context->instance_options = training->instance_options ? training->instance_options : &defaults;
    if (!training->source || !ranks_are_many(&context->ranks))
        return true;
    return call_set_source(context, training->source);
}

static void ask_caller(void *data)
{
    TrainingRequest *request = data;
    const nnc_callbacks *callbacks = &request->training->callbacks;
    request->goes_on = request->epoch ? callbacks->on_epoch(request->epoch, callbacks->data)
                                      : callbacks->on_step(request->step, callbacks->data);
}

static bool ask(TrainingRequest *request, const nnc_epoch *epoch, const nnc_step *step)
{
    request->epoch = epoch;
    request->step = step;
    call_back(request->context, ask_caller, request);
    return request->goes_on;
}

static bool pass_epoch_on(const nnc_epoch *epoch, void *data)
{
    return ask(data, epoch, NULL);
}

static bool pass_step_on(const nnc_step *step, void *data)
{
    return ask(data, NULL, step);
}

static void give_outcomes(const TrainingRequest *request, const Trainer *trainer)
{
    if (request->outcome)
        *request->outcome = trainer->outcome;
    nnc_outcome *members = request->training->members;
    for (int64_t member = 0; members && member < request->model->library->members; member++) {
        const MemberRecord *record = &trainer->records[member];
        members[member] = (nnc_outcome){record->stop,
                                        record->epochs,
                                        record->kept_epoch,
                                        record->scores[PART_TRAINING],
                                        record->scores[PART_VALIDATION],
                                        record->scores[PART_TEST]};
    }
}

static bool train_here(TrainingRequest *request)
{
    Context *context = request->context;
    const nnc_training *training = request->training;
    if (!take_request(context, request->model, training->arrays, training->options) ||
        !trainer_check_options(context) || !take_source(context, training))
        return false;
    const nnc_callbacks *given = &training->callbacks;
    nnc_callbacks callbacks = {given->on_epoch ? pass_epoch_on : NULL,
                               given->on_step ? pass_step_on : NULL, request};
    Model model = call_model(context, request->model);
    Trainer trainer;
    bool done =
        trainer_start(&trainer, &model) && trainer_run(&trainer, callbacks, !given->on_epoch);
    if (trainer.concluded)
        give_outcomes(request, &trainer);
    trainer_destroy(&trainer);
    return done;
}

static bool train(Context *context, void *data)
{
    TrainingRequest *request = data;
    request->context = context;
    if (!request->training)
        return misuse(context, "the training is NULL");
    if (request->training->on_all_ranks &&
        !succeeded(context, ranks_start(context->arena, &context->ranks)))
        return false;
    ranks_leave(&context->ranks, false); // in case memory runs out
    bool done = train_here(request);
    ranks_leave(&context->ranks, done);
    return done;
}

static bool join_ranks(Context *context, void *data)
{
    const Ranks *ranks = &context->ranks;
    if (!data)
        return misuse(context, "there is no place for the ranks: it is NULL");
    if (!succeeded(context, ranks_start(context->arena, &context->ranks)))
        return false;
    *(nnc_ranks *)data =
        (nnc_ranks){ranks->rank, ranks_are_many(ranks) ? ranks->count : 1, ranks_gpu(ranks)};
    return true;
}

nnc_status nnc_join_ranks(nnc_context *context, nnc_ranks *ranks)
{
    return call_run(context, COMMAND_TRAIN, join_ranks, ranks);
}

nnc_status nnc_train(nnc_context *context, const nnc_model *model, const nnc_training *training,
                     nnc_outcome *outcome)
{
    if (outcome)
        *outcome =
            (nnc_outcome){.training = {NAN, NAN}, .validation = {NAN, NAN}, .test = {NAN, NAN}};
    return call_run(context, COMMAND_TRAIN, train,
                    &(TrainingRequest){.model = model, .training = training, .outcome = outcome});
}
