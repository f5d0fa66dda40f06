// Messages and output, as every command gives them.
#include "driver/context.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

Context context_create(Arena *arena, Listener *listener)
{
    return (Context){
        arena, {.arena = arena}, .listener = listener, .failure_status = STATUS_FAILED};
}

bool fail(Context *context, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    report(&context->diagnostics, SEVERITY_ERROR, (Span){0},
           arena_vformat(context->arena, format, arguments));
    va_end(arguments);
    return false;
}

bool misuse(Context *context, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fail(context, "%s", arena_vformat(context->arena, format, arguments));
    va_end(arguments);
    context->failure_status = STATUS_MISUSED;
    return false;
}

bool succeeded(Context *context, const char *error)
{
    return !error || fail(context, "%s", error);
}

bool suggest(Context *context, const char *word, StringList candidates)
{
    if (!report_suggestion(&context->diagnostics, word, candidates) && candidates.count > 0)
        report_help(&context->diagnostics, "choose from %s",
                    join_words(context->arena, candidates, ", "));
    return false;
}

void deliver_messages(Context *context)
{
    if (context->diagnostics.messages.count > 0)
        context->listener->messages(context->listener, &context->diagnostics);
    context->diagnostics.messages.count = 0;
}

void notify(Context *context, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    report(&context->diagnostics, SEVERITY_NOTICE, (Span){0},
           arena_vformat(context->arena, format, arguments));
    va_end(arguments);
    deliver_messages(context);
}

void begin_step(Context *context, const char *step)
{
    context->listener->progress(context->listener, step, 0, 0);
}

void end_steps(Context *context)
{
    context->listener->progress(context->listener, NULL, 0, 0);
}

static void tell_listener(void *data, const char *step, size_t done, size_t total)
{
    Listener *listener = data;
    listener->progress(listener, step, (int64_t)done, (int64_t)total);
}

Watcher progress_watcher(Context *context)
{
    return (Watcher){tell_listener, context->listener};
}

DataReader data_reader(Context *context)
{
    const Options *options = &context->options;
    return (DataReader){.arena = context->arena,
                        .diagnostics = &context->diagnostics,
                        .encoding = options->encoding,
                        .headed = options->headed,
                        .headless = options->headless,
                        .in_memory = context->arrays};
}

bool write_result(Context *context, const char *text)
{
    const char *path = context->options.output;
    if (path)
        return succeeded(context, file_write(context->arena, path, text, strlen(text)));
    context->listener->output(context->listener, text);
    return true;
}

bool refuse_stream(Context *context, const char *refusal)
{
    return fail(context, "'%s' cannot stream: %s", context->options.path,
                refusal ? refusal : "it takes no sequence of free length, or has --no-stream");
}

const char *join_words(Arena *arena, StringList words, const char *separator)
{
    Writer writer = {.arena = arena};
    FOR_EACH (word, words)
        writer_print(&writer, "%s%s", word_index ? separator : "", word);
    return writer_text(&writer);
}

const char *quantity_text(Arena *arena, double amount, const char *unit)
{
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P"};
    size_t power = 0;
    for (; amount >= 999.5 && power + 1 < COUNT_OF(prefixes); power++)
        amount /= 1000;
    return arena_format(arena, "%.3g %s%s", amount, prefixes[power], unit);
}

static void release_json(void *value)
{
    json_decref(value);
}

json_t *json_hold(json_t *value)
{
    if (!value)
        out_of_memory();
    rescue_add(release_json, value);
    return value;
}

void json_let_go(json_t *value)
{
    rescue_forget(value);
    json_decref(value);
}

const char *json_text_as(Arena *arena, json_t *value, size_t flags)
{
    if (!value)
        return "null";
    size_t length = json_dumpb(json_hold(value), NULL, 0, flags);
    char *text = arena_allocate(arena, length + 1, 1);
    if (!length || json_dumpb(value, text, length, flags) != length)
        out_of_memory();
    json_let_go(value);
    return text;
}

const char *json_text(Arena *arena, json_t *value)
{
    return json_text_as(arena, value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
}

json_t *words_json(StringList words)
{
    json_t *array = json_array();
    FOR_EACH (word, words)
        json_array_append_new(array, json_string(word));
    return array;
}

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
