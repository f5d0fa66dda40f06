// Each trial changes one choice, compiles the model, and times the whole call in turns with the
// best library so far. So a choice is judged with its launches and its effect on the caches. The
// cost model only says which trials come first.
#include "driver/tune.h"

#include "driver/driver.h"
#include "driver/outputs.h"
#include "driver/sizes.h"
#include "driver/tuning_file.h"
#include "driver/workload.h"
#include "ir/tensor/found.h"
#include "support/file.h"

#include <math.h>
#include <string.h>

enum { ROUNDS = 7 };
static const double round_seconds = 5e-3;
static const double least_gain = 1.01; // less could be noise

// The model as some choices make it. Its context has an arena of its own.
typedef struct {
    Context context;
    json_t *choices;
    Driver driver;
    Model model;
    Workload workload;
    double seconds; // for a call
} Trial;

typedef LIST(double) Results;

typedef struct {
    Context *context;
    bool training;
    StringList size_names;
    const int64_t *sizes;
    Table tried; // by question and answer
    Trial *best;
    Results expected; // as the cost model's own choices compute them
    double gain;      // of the best over those
} Tuner;

// ---- Trials ----

static void close_trial(void *resource)
{
    Trial *trial = resource;
    workload_end(&trial->workload);
    model_close(&trial->model);
}

static void end_trial(Trial *trial)
{
    deliver_messages(&trial->context);
    rescue_forget(trial);
    close_trial(trial);
    json_let_go(trial->choices);
    arena_destroy(trial->context.arena);
}

// Takes the reference to `choices`. The warnings are left to the compilation that follows.
static Trial *begin_trial(const Tuner *tuner, json_t *choices)
{
    json_hold(choices);
    Arena *arena = arena_create();
    Trial *trial = NEW(arena, Trial);
    rescue_add(close_trial, trial);
    trial->choices = choices;
    trial->context = context_create(arena, tuner->context->listener);
    trial->context.diagnostics.muted = true;
    trial->context.options = tuner->context->options;
    trial->context.calibration = tuner->context->calibration;
    trial->context.options.no_stream = true;
    trial->context.options.dump = NULL;
    trial->model.context = &trial->context;
    return trial;
}

static bool choose_tuned_sizes(Tuner *tuner, const Module *module)
{
    Context *context = tuner->context;
    if (!module_function(module, tuner->training ? FUNCTION_GRADIENT : FUNCTION_RUN))
        return fail(context, "%s has no %s to tune", context->options.path,
                    tuner->training ? "train statement, so no training step" : "inference");
    if (module_finds_sizes(module))
        return fail(context, "%s finds a length from its data, so made-up data cannot tune it",
                    context->options.path);
    FOR_EACH (symbol, module->symbols)
        LIST_PUSH(context->arena, tuner->size_names, arena_string(context->arena, symbol->name));
    tuner->sizes = choose_sizes(context, module);
    return tuner->sizes;
}

static bool emit_trial(Tuner *tuner, Trial *trial)
{
    Driver *driver = &trial->driver;
    if (!driver_start(driver, &trial->context, tuner->training, NULL) ||
        (!tuner->sizes && !choose_tuned_sizes(tuner, driver->module)))
        return false;
    Tuning *tuning = driver->trial = tuning_create(trial->context.arena);
    tuning->module = driver->module;
    tuning->sizes = tuner->sizes;
    tuning->training = tuner->training;
    tuning_add_answers(tuning, tuner->training, trial->choices);
    return driver_add_target(driver, DEVICE_CUDA);
}

static bool have_same_code(const Trial *one, const Trial *other)
{
    const Code *codes[] = {one->driver.library.cuda.code, other->driver.library.cuda.code};
    return strcmp(codes[0]->device_source, codes[1]->device_source) == 0 &&
           strcmp(codes[0]->units.items[0].text, codes[1]->units.items[0].text) == 0;
}

static void append_results(Arena *arena, Results *results, const Array *array)
{
    for (int64_t i = 0; storage_kind(array->storage) == 'f' && i < array_count(array); i++)
        LIST_PUSH(arena, *results, array_element(array, i));
}

// The outputs of the first call, or its loss and gradients.
static bool read_results(const Trial *trial, Arena *arena, Results *results)
{
    const Model *model = &trial->model;
    const nnc_descriptor *library = model->library;
    for (int i = 0; i < library->tensor_count; i++) {
        if (library->tensors[i].role != NNC_ROLE_OUTPUT || !trial->workload.tensors[i])
            continue;
        Array array = model_tensor_layout(model, i, trial->workload.sizes);
        void *data = allocate_tensor(trial->context.arena, array_bytes(&array));
        if (!model_ok(model, library->copy(model->instance, data, trial->workload.tensors[i],
                                           array_bytes(&array))))
            return false;
        array.data = data;
        append_results(arena, results, &array);
    }
    for (int i = 0; i < library->variable_count; i++) {
        const nnc_variable *variable = &library->variables[i];
        if (variable->role != NNC_ROLE_GRADIENT && strcmp(variable->name, RESULT_LOSS) != 0)
            continue;
        void *data = allocate_tensor(trial->context.arena, variable->bytes);
        if (!model_ok(model, library->get(model->instance, variable->name, data, variable->bytes)))
            return false;
        Array array = model_variable_over(variable, data);
        append_results(arena, results, &array);
    }
    return true;
}

// Many steps on made-up data must not diverge, so they hardly change the weights.
static bool run_trial(const Tuner *tuner, Trial *trial, Arena *arena, Results *results)
{
    Model *model = &trial->model;
    nnc_options options = NNC_DEFAULT_OPTIONS;
    options.device = NNC_DEVICE_CUDA;
    if (!model_load(model, &trial->driver.library))
        return false;
    if (model->library->create(&model->instance, &options) != NNC_OK)
        return fail(&trial->context, "--tune needs a GPU: %s", model->library->error());
    if (tuner->training && model->library->entries[NNC_ENTRY_GRADIENT].name &&
        model->library->learning_rate > 0 &&
        !model_ok(model, model->library->set_learning_rate(model->instance, 1e-12)))
        return false;
    return workload_start(&trial->workload, model,
                          tuner->training ? NNC_ENTRY_TRAIN_STEP : NNC_ENTRY_RUN, tuner->sizes) &&
           workload_time(&trial->workload, 1, &trial->seconds) &&
           read_results(trial, arena, results);
}

// Candidates add in other orders, and may differ in which products they round for tensor cores.
static bool agree(const Tuner *tuner, Results results)
{
    const char *precision = tuner->context->options.precision;
    double tolerance = strcmp(precision, "f32") == 0 || strcmp(precision, "f64") == 0 ? 1e-3 : 5e-2;
    double squares = 0, errors = 0;
    if (results.count != tuner->expected.count)
        return false;
    FOR_EACH (expected, tuner->expected)
        if (isfinite(expected)) {
            squares += expected * expected;
            errors += pow(results.items[expected_index] - expected, 2);
        }
    return errors <= tolerance * tolerance * squares;
}

// In turns, so that both see the same clocks.
static bool race(Trial *const *trials, size_t count)
{
    for (int round = 0; round <= ROUNDS; round++)
        for (size_t i = 0; i < count; i++) {
            Trial *trial = trials[i];
            int64_t calls = round ? (int64_t)ceil(round_seconds / trial->seconds) : 1;
            double seconds;
            if (!workload_time(&trial->workload, calls, &seconds))
                return false;
            trial->seconds = round > 1 ? fmin(trial->seconds, seconds) : seconds;
        }
    return true;
}

// ---- The search ----

// The most promising alternative to the best library's choices that has not been tried.
static bool next_change(Tuner *tuner, const char **question, const char **answer)
{
    Arena *arena = tuner->context->arena;
    double most = -INFINITY;
    *question = NULL;
    FOR_EACH (asked, tuner->best->driver.trial->questions)
        FOR_EACH (alternative, asked->alternatives)
            if (alternative.promise > most &&
                !table_get_string(&tuner->tried,
                                  arena_format(arena, "%s: %s", asked->text, alternative.answer))) {
                most = alternative.promise;
                *question = asked->text;
                *answer = alternative.answer;
            }
    if (!*question)
        return false;
    *question = arena_string(arena, *question);
    *answer = arena_string(arena, *answer);
    table_put_string(&tuner->tried, arena_format(arena, "%s: %s", *question, *answer), tuner);
    return true;
}

// Leaves the quicker of the two as the best, and the other in `trial`.
static bool challenge(Tuner *tuner, Trial **trial, const char *change)
{
    Trial *challenger = *trial, *best = tuner->best;
    Results results = {0};
    if (!run_trial(tuner, challenger, challenger->context.arena, &results))
        return false;
    if (!agree(tuner, results)) {
        notify(tuner->context, "%s: passed over, since the results differ", change);
        return true;
    }
    if (!race((Trial *[]){best, challenger}, 2))
        return false;
    bool wins = least_gain * challenger->seconds < best->seconds;
    notify(tuner->context, "%s: %.1f µs against %.1f%s", change, 1e6 * challenger->seconds,
           1e6 * best->seconds, wins ? ", kept" : "");
    if (wins) {
        tuner->gain *= best->seconds / challenger->seconds;
        tuner->best = challenger;
        *trial = best;
    }
    return true;
}

static bool search(Tuner *tuner)
{
    const char *question, *answer;
    for (int64_t left = tuner->context->options.trials;
         left > 0 && next_change(tuner, &question, &answer);) {
        Trial *trial = begin_trial(tuner, json_copy(tuner->best->choices));
        json_object_set_new(trial->choices, question, json_string(answer));
        bool done = emit_trial(tuner, trial);
        if (done && !have_same_code(trial, tuner->best)) {
            done = challenge(tuner, &trial,
                             arena_format(tuner->context->arena, "%s: %s", question, answer));
            left--;
        }
        end_trial(trial);
        if (!done)
            return false;
    }
    return true;
}

static bool save(const Tuner *tuner)
{
    Context *context = tuner->context;
    const Trial *best = tuner->best;
    // A later choice may have done away with an earlier one's question.
    const char *question;
    json_t *answer;
    void *next;
    json_object_foreach_safe(
        best->choices, next, question,
        answer) if (!table_get_string(&best->driver.trial->taken[tuner->training], question))
        json_object_del(best->choices, question);

    double tuned = 1e6 * best->seconds, untuned = tuner->gain * tuned;
    json_t *facts = json_hold(json_pack(
        "{ss so sf sf}", "device", best->model.library->device_text(best->model.instance), "sizes",
        sizes_json(tuner->size_names, tuner->sizes), "untuned_us", untuned, "tuned_us", tuned));
    bool saved =
        tuning_save(context, driver_build(&best->driver), tuner->training, facts, best->choices);
    json_let_go(facts);
    if (!saved)
        return false;
    notify(context, "a call at %s takes %.1f µs, from %.1f; saved in '%s'",
           sizes_text(context->arena, tuner->size_names, tuner->sizes), tuned, untuned,
           tuning_path(context));
    return true;
}

static bool check_options(Context *context)
{
    const Options *options = &context->options;
    if (options->unoptimized || (options->train && options->no_train))
        return misuse(context, "%s leaves nothing to tune",
                      options->unoptimized ? "-O0" : "--no-train with --train");
    if (cuda_unavailable())
        return fail(context, "--tune cannot compile for CUDA: %s", cuda_unavailable());
    if (!has_cuda_driver())
        return fail(context, "--tune needs a GPU, and there is no CUDA driver (libcuda.so.1)");
    const char *path = tuning_path(context);
    const char *others[] = {options->output, options->depfile};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (others[i] && file_is_same(context->arena, path, others[i]))
            return misuse(context, "'%s' cannot hold the tuning too", path);
    json_t *records = check_output(context, path) ? tuning_read_records(context) : NULL;
    json_let_go(records);
    return records != NULL;
}

bool tune(Context *context)
{
    static const char *const settings[] = {"--batch", "--time", "--size", "--train", "--trials"};
    for (size_t i = 0; i < COUNT_OF(settings) && !context->options.tune; i++)
        if (options_given(&context->options, settings[i]))
            return misuse(context, "when compiling, %s goes only with --tune", settings[i]);
    if (!context->options.tune)
        return true;
    if (!check_options(context))
        return false;
    Tuner tuner = {context, context->options.train, .tried.arena = context->arena, .gain = 1};
    tuner.best = begin_trial(&tuner, json_object());
    bool done = emit_trial(&tuner, tuner.best) &&
                run_trial(&tuner, tuner.best, context->arena, &tuner.expected) &&
                race(&tuner.best, 1) && search(&tuner) && save(&tuner);
    if (tuner.best->context.failure_status != STATUS_FAILED)
        context->failure_status = tuner.best->context.failure_status;
    end_trial(tuner.best);
    return done;
}
