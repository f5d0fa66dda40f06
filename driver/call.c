// Keeps a call apart from the program that makes it, and turns what it has to say into data.
#include "driver/call.h"

#include "driver/onnx.h"
#include "support/rescue.h"

#include <fenv.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

// ---- What a context keeps ----

typedef struct {
    Arena *arena;
    LIST(nnc_message) messages;
    Writer messages_text, output;
} Results;

struct nnc_context {
    Results results;
    nnc_progress_function *on_progress;
    void *progress_data;

    // In place of the results, which there may be no memory for.
    Emergency emergency;
    nnc_message last_words;
};

static const nnc_message no_context = {.kind = NNC_MESSAGE_ERROR, .text = "out of memory"};

static void clear_results(nnc_context *context)
{
    arena_destroy(context->results.arena);
    context->results = (Results){0};
    context->last_words = (nnc_message){0};
}

nnc_context *nnc_context_create(void)
{
    return calloc(1, sizeof(nnc_context));
}

void nnc_context_destroy(nnc_context *context)
{
    if (context)
        clear_results(context);
    free(context);
}

static const nnc_message *last_words(const nnc_context *context)
{
    return !context ? &no_context : context->last_words.text ? &context->last_words : NULL;
}

const nnc_message *nnc_messages(const nnc_context *context, size_t *count)
{
    const nnc_message *only = last_words(context);
    *count = only ? 1 : context->results.messages.count;
    return only ? only : context->results.messages.items;
}

const char *nnc_messages_text(const nnc_context *context)
{
    const nnc_message *only = last_words(context);
    return only ? only->text : writer_text(&context->results.messages_text);
}

const char *nnc_output(const nnc_context *context)
{
    return context ? writer_text(&context->results.output) : "";
}

void nnc_on_progress(nnc_context *context, nnc_progress_function *function, void *data)
{
    if (context) {
        context->on_progress = function;
        context->progress_data = data;
    }
}

// ---- The caller's settings ----

// With a decimal comma, or another rounding, the compiler would read and write other numbers.
typedef struct {
    locale_t locale;
    fenv_t floating_point;
} Settings;

static Settings exchange_settings(locale_t locale, const fenv_t *floating_point)
{
    Settings earlier = {.locale = uselocale(locale)};
    fegetenv(&earlier.floating_point);
    fesetenv(floating_point);
    return earlier;
}

typedef struct {
    Listener listener;
    nnc_context *handle;
    Settings callers;
    CommandKind command;
    bool (*work)(Context *context, void *data);
    void *data;
    Results results;
    nnc_status status;
} PublicCall;

static PublicCall *call_of(Listener *listener)
{
    return (PublicCall *)listener;
}

static void run_as_caller(PublicCall *call, void (*function)(void *data), void *data)
{
    Settings own = exchange_settings(call->callers.locale, &call->callers.floating_point);
    function(data);
    call->callers = exchange_settings(own.locale, &own.floating_point);
}

void call_back(Context *context, void (*function)(void *data), void *data)
{
    run_as_caller(call_of(context->listener), function, data);
}

// ---- Listening ----

static nnc_message copy_message(Arena *arena, const Message *message)
{
    static const nnc_message_kind kinds[] = {
        [SEVERITY_ERROR] = NNC_MESSAGE_ERROR,   [SEVERITY_WARNING] = NNC_MESSAGE_WARNING,
        [SEVERITY_NOTE] = NNC_MESSAGE_NOTE,     [SEVERITY_HELP] = NNC_MESSAGE_HELP,
        [SEVERITY_NOTICE] = NNC_MESSAGE_NOTICE,
    };
    nnc_message copy = {.kind = kinds[message->severity],
                        .text = arena_string(arena, message->text)};
    if (message->span.source) {
        Position position = span_position(message->span);
        copy.path = arena_string(arena, message->span.source->path);
        copy.line = position.line;
        copy.column = position.column;
        copy.begin = message->span.begin;
        copy.end = message->span.end;
    }
    return copy;
}

static void keep_messages(Listener *listener, const Diagnostics *diagnostics)
{
    Results *results = &call_of(listener)->results;
    FOR_EACH (message, diagnostics->messages)
        LIST_PUSH(results->arena, results->messages, copy_message(results->arena, &message));
    diagnostics_write(diagnostics, &results->messages_text, false);
}

static void keep_output(Listener *listener, const char *text)
{
    writer_append(&call_of(listener)->results.output, text);
}

typedef struct {
    const nnc_context *handle;
    nnc_progress progress;
} ProgressNews;

static void tell_progress(void *data)
{
    const ProgressNews *news = data;
    news->handle->on_progress(&news->progress, news->handle->progress_data);
}

static void pass_progress_on(Listener *listener, const char *step, int64_t done, int64_t total)
{
    PublicCall *call = call_of(listener);
    if (step && call->handle->on_progress)
        run_as_caller(call, tell_progress, &(ProgressNews){call->handle, {step, done, total}});
}

// ---- Calls ----

static void run_work(void *data)
{
    PublicCall *call = data;
    Arena *lasting = arena_create();
    call->results = (Results){lasting, .messages_text.arena = lasting, .output.arena = lasting};
    Context context = context_create(arena_create(), &call->listener);
    options_start(&context, call->command);
    bool done = call->work(&context, call->data);
    deliver_messages(&context);
    call->status = done                                       ? NNC_OK
                   : context.failure_status == STATUS_MISUSED ? NNC_ERROR_ARGUMENT
                   : context.library_status != NNC_OK         ? context.library_status
                                                              : NNC_ERROR_FAILED;
    arena_destroy(context.arena);
}

nnc_status call_run(nnc_context *handle, CommandKind command,
                    bool (*work)(Context *context, void *data), void *data)
{
    if (!handle)
        return NNC_ERROR_MEMORY;
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL); // a static object, so this cannot fail
    PublicCall call = {.listener = {keep_messages, keep_output, pass_progress_on},
                       .handle = handle,
                       .callers = exchange_settings(plain, FE_DFL_ENV),
                       .command = command,
                       .work = work,
                       .data = data};
    Emergency emergency;
    bool finished = rescue_run(run_work, &call, &emergency);
    exchange_settings(call.callers.locale, &call.callers.floating_point);
    freelocale(plain);

    // Only now, since the earlier output may have been this call's source.
    clear_results(handle);
    if (finished) {
        handle->results = call.results;
        return call.status;
    }
    handle->emergency = emergency;
    handle->last_words = (nnc_message){.kind = NNC_MESSAGE_ERROR, .text = handle->emergency.text};
    return emergency.is_bug ? NNC_ERROR_FAILED : NNC_ERROR_MEMORY;
}

bool call_set_options(Context *context, const nnc_setting *options)
{
    for (const nnc_setting *option = options; option && option->name; option++)
        if (!options_set(context, option->name, option->value))
            return false;
    return options_check(context);
}

static bool set_constant(Context *context, const nnc_setting *constant)
{
    if (!constant->value || strchr(constant->name, '='))
        return misuse(context, "the constant '%s' needs a value, apart from its name",
                      constant->name);
    return options_set(context, "-D",
                       arena_format(context->arena, "%s=%s", constant->name, constant->value));
}

bool call_set_source(Context *context, const nnc_source *source)
{
    if (!source || (!source->path && !source->text))
        return misuse(context, "the source has neither a path nor a text");
    Options *options = &context->options;
    options->path = source->path ? source->path : "model.nn";
    options->source_text = source->text;
    if (source->text && is_onnx_model(options->path))
        return misuse(context, "'%s' cannot be given as text: ONNX is binary", options->path);
    for (const nnc_setting *constant = source->constants; constant && constant->name; constant++)
        if (!set_constant(context, constant))
            return false;
    return call_set_options(context, source->options);
}

Model call_model(Context *context, const nnc_model *model)
{
    return (Model){.context = context,
                   .handle = model->handle,
                   .library = model->library,
                   .instance = model->instance};
}
