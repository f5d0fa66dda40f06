#include "driver/tuning_file.h"

#include "support/file.h"

#include <stdlib.h>
#include <string.h>

enum { VERSION = 1, LARGEST_FILE = 16 << 20 };

static const char *const calls[2] = {"inference", "training"};

const char *tuning_path(const Context *context)
{
    const Options *options = &context->options;
    return options->tuning ? options->tuning
                           : path_with_extension(context->arena, options->path, ".tuning.json");
}

static const char *text_of(const json_t *record, const char *key)
{
    return json_string_value(json_object_get(record, key));
}

static bool is_record(const json_t *record)
{
    static const char *const keys[] = {"model", "precision", "architectures", "call"};
    json_t *choices = json_object_get(record, "choices"), *answer;
    bool whole = json_is_object(choices);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        whole = whole && text_of(record, keys[i]);
    const char *question;
    json_object_foreach(choices, question, answer) whole = whole && json_is_string(answer);
    return whole;
}

static const char *file_problem(Arena *arena, const json_t *file)
{
    const json_t *version = json_object_get(file, "nnc_tuning");
    const json_t *records = json_object_get(file, "records");
    if (json_is_integer(version) && json_integer_value(version) != VERSION)
        return arena_format(arena, "it has version %lld, and this nnc reads version %d",
                            (long long)json_integer_value(version), VERSION);
    if (!json_is_integer(version) || !json_is_array(records))
        return "it is not a file that --tune wrote";
    for (size_t i = 0; i < json_array_size(records); i++)
        if (!is_record(json_array_get(records, i)))
            return arena_format(arena, "its record %zu is incomplete", i + 1);
    return NULL;
}

json_t *tuning_read_records(Context *context)
{
    Arena *arena = context->arena;
    const char *path = tuning_path(context);
    if (!file_exists(path) && (!context->options.tuning || context->options.tune))
        return json_hold(json_array());
    Bytes text;
    if (!succeeded(context, file_read(arena, path, LARGEST_FILE, &text)))
        return NULL;
    json_error_t error;
    json_t *file = json_loadb(text.data, text.size, JSON_REJECT_DUPLICATES, &error);
    // Where memory runs out, jansson either says so or says nothing.
    if (file || !*error.text || json_error_code(&error) == json_error_out_of_memory)
        json_hold(file);
    const char *problem = file ? file_problem(arena, file)
                               : arena_format(arena, "line %d: %s", error.line, error.text);
    json_t *records = problem ? NULL : json_hold(json_incref(json_object_get(file, "records")));
    json_let_go(file);
    if (problem) {
        fail(context, "cannot use the tuning in '%s': %s", path, problem);
        report_help(&context->diagnostics, "move the file away, or name another with --tuning");
    }
    return records;
}

static bool is_for(const json_t *record, Build build)
{
    return strcmp(text_of(record, "model"), build.model) == 0 &&
           strcmp(text_of(record, "precision"), build.precision) == 0 &&
           strcmp(text_of(record, "architectures"), build.architectures) == 0;
}

// Its place, or the number of records.
static size_t find_record(const json_t *records, Build build, bool training)
{
    size_t place = 0;
    while (place < json_array_size(records) &&
           !(is_for(json_array_get(records, place), build) &&
             strcmp(text_of(json_array_get(records, place), "call"), calls[training]) == 0))
        place++;
    return place;
}

static json_t *choices_for(const json_t *records, Build build, bool training)
{
    return json_object_get(json_array_get(records, find_record(records, build, training)),
                           "choices");
}

bool tuning_save(Context *context, Build build, bool training, json_t *facts, json_t *choices)
{
    json_t *records = tuning_read_records(context); // again, in case it has changed meanwhile
    if (!records)
        return false;
    json_t *record = json_pack("{ss ss ss ss}", "model", build.model, "precision", build.precision,
                               "architectures", build.architectures, "call", calls[training]);
    json_array_remove(records, find_record(records, build, training));
    if (json_array_append_new(records, record) != 0 || json_object_update(record, facts) != 0 ||
        json_object_set(record, "choices", choices) != 0)
        out_of_memory();
    json_t *file = json_pack("{si sO}", "nnc_tuning", VERSION, "records", records);
    if (!file)
        out_of_memory();
    const char *text = json_text_as(context->arena, file, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    json_let_go(records);
    const Bytes parts[] = {{text, strlen(text)}, {"\n", 1}};
    return succeeded(
        context, file_write_parts(context->arena, tuning_path(context), parts, COUNT_OF(parts)));
}

void tuning_add_answers(Tuning *tuning, bool training, json_t *choices)
{
    const char *question;
    json_t *answer;
    json_object_foreach(choices, question, answer)
        table_put_string(&tuning->answers[training], question,
                         arena_string(tuning->arena, json_string_value(answer)));
}

json_t *tuning_load(Context *context, Build build, Tuning *tuning)
{
    json_t *records = tuning_read_records(context);
    if (records && file_exists(tuning_path(context)))
        LIST_PUSH(context->arena, context->diagnostics.imported_files, tuning_path(context));
    for (int training = 0; records && training < 2; training++)
        tuning_add_answers(tuning, training, choices_for(records, build, training));
    return records;
}

static void report_foreign(Context *context, const json_t *records, Build build)
{
    report_warning(&context->diagnostics, (Span){0},
                   "'%s' has no tuning for %s in %s on %s, so the cost model chooses",
                   tuning_path(context), build.model, build.precision, build.architectures);
    for (size_t i = 0; i < json_array_size(records); i++) {
        const json_t *record = json_array_get(records, i);
        report_note(&context->diagnostics, (Span){0}, "it has %s of %s in %s on %s",
                    text_of(record, "call"), text_of(record, "model"), text_of(record, "precision"),
                    text_of(record, "architectures"));
    }
}

static void report_use(Context *context, json_t *choices, const Table *taken, const char *call)
{
    size_t count = json_object_size(choices);
    if (taken->count)
        notify(context, "using %zu tuned choice%s for %s from '%s'", taken->count,
               taken->count == 1 ? "" : "s", call, tuning_path(context));
    if (taken->count == count)
        return;
    report_warning(
        &context->diagnostics, (Span){0},
        "the tuning for %s in '%s' is stale: the cost model makes %zu of its %zu choices", call,
        tuning_path(context), count - taken->count, count);
    const char *question;
    json_t *answer;
    json_object_foreach(choices, question, answer) if (!table_get_string(taken, question))
        report_note(&context->diagnostics, (Span){0}, "no longer a candidate: %s: %s", question,
                    json_string_value(answer));
    report_help(&context->diagnostics, "the model or nnc has changed; run --tune again");
}

void tuning_report(Context *context, json_t *records, Build build, const Tuning *tuning,
                   const Module *module)
{
    bool built[2] = {module_function(module, FUNCTION_RUN),
                     module_function(module, FUNCTION_GRADIENT)};
    bool any = false;
    for (int training = 0; training < 2; training++) {
        json_t *choices = choices_for(records, build, training);
        any |= choices != NULL;
        if (choices && built[training])
            report_use(context, choices, &tuning->taken[training], calls[training]);
    }
    if (!any && json_array_size(records))
        report_foreign(context, records, build);
    json_let_go(records);
}
