// The public calls that train.
#include "train/train.h"

#include "driver/call.h"
#include "support/data/encoding.h"
#include "train/loop/trainer.h"

#include <math.h>
#include <string.h>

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

// ---- Options and arrays ----

// The others choose a library, a device or weights, which the model already has.
static bool check_options_apply(Context *context)
{
    for (const Option *option = option_table; option->name; option++) {
        bool opens = option->compiles || strcmp(option->name, "--device") == 0 ||
                     strcmp(option->name, "--threads") == 0 ||
                     (strcmp(option->name, "--weights") == 0 && !context->options.partial);
        if (opens && options_given(&context->options, option->name))
            return misuse(context, "%s does not apply here: the model is already loaded",
                          option->name);
    }
    return true;
}

static bool is_well_formed(const nnc_array *given)
{
    if ((unsigned)given->element > NNC_F64 || given->rank < 0 || given->rank > NNC_MAX_RANK)
        return false;
    int64_t bytes = (int64_t)nnc_element_bytes(given->element);
    for (int d = 0; d < given->rank; d++)
        if (given->shape[d] < 0 || __builtin_mul_overflow(bytes, given->shape[d], &bytes))
            return false;
    return given->data || bytes == 0;
}

static bool take_classes(Context *context, const char *const *classes, Array *array)
{
    for (; *classes; classes++) {
        Bytes text = {*classes, strlen(*classes)};
        if (!convert_to_utf8(context->arena, text, "UTF-8", &text))
            return misuse(context, "a class name of %s is not UTF-8", array->name);
        LIST_PUSH(context->arena, array->words, text.data);
    }
    for (int64_t place = 0; place < array_count(array); place++) {
        double value = array_element(array, place);
        if (!(value >= 0 && value < (double)array->words.count && value == floor(value)))
            return misuse(context, "%s holds %g, which is no place among its %zu class names",
                          array->name, value, array->words.count);
    }
    return true;
}

// "validation.x" is the x of --validation, unless a tensor has that whole name.
static const char *option_for(const nnc_descriptor *library, const char **name)
{
    static const char *const flags[] = {"--validation", "--test"};
    for (int i = 0; i < library->tensor_count; i++)
        if (strcmp(library->tensors[i].name, *name) == 0)
            return "--data";
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        const char *word = flags[i] + strlen("--");
        if (strncmp(*name, word, strlen(word)) == 0 && (*name)[strlen(word)] == '.') {
            *name += strlen(word) + 1;
            return flags[i];
        }
    }
    return "--data";
}

static bool take_array(Context *context, const nnc_descriptor *library, const nnc_array *given)
{
    const char *name = arena_format(context->arena, "the array '%s'", given->name);
    if (!is_well_formed(given))
        return misuse(context, "%s has no data, or an impossible type or shape", name);
    Array array = array_over(given->data, storage_of(given->element), given->rank, given->shape);
    array.name = name;
    const char *tensor = given->name, *option = option_for(library, &tensor);
    bool takes_words = false;
    for (int i = 0; i < library->tensor_count; i++)
        takes_words |=
            strcmp(library->tensors[i].name, tensor) == 0 && tensor_is_label(&library->tensors[i]);
    if (given->classes && !takes_words)
        return misuse(context, "%s holds class names, which only a target of labels takes", name);
    if (given->classes && !take_classes(context, given->classes, &array))
        return false;
    LIST_PUSH(context->arena, context->arrays, array);
    if (strcmp(given->name, "training.samples") == 0)
        return options_set(context, "--samples", name);
    return options_set(context, option, arena_format(context->arena, "%s=%s", tensor, name));
}

static bool take_source(Context *context, const nnc_training *training)
{
    static const nnc_options defaults = NNC_DEFAULT_OPTIONS;
    context->instance_options = training->instance_options ? training->instance_options : &defaults;
    if (!training->source || !ranks_are_many(&context->ranks))
        return true;
    return call_set_source(context, training->source);
}

static bool take_request(const TrainingRequest *request)
{
    Context *context = request->context;
    if (!request->model || !request->model->instance)
        return misuse(context, "the model is not loaded");
    const nnc_descriptor *library = request->model->library;
    if (!library->entries[NNC_ENTRY_TRAIN_STEP].name) {
        context->library_status = NNC_ERROR_STATE;
        return fail(context, "%s cannot train: it needs a train statement, and no --no-train",
                    library->name);
    }
    for (const nnc_array *array = request->training->arrays; array && array->name; array++)
        if (!take_array(context, library, array))
            return false;
    return call_set_options(context, request->training->options) && check_options_apply(context) &&
           trainer_check_options(context) && take_source(context, request->training);
}

// ---- The run ----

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
    if (!take_request(request))
        return false;
    const nnc_callbacks *given = &request->training->callbacks;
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
