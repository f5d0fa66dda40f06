// Run-time sizes from the command line.
#include "driver/sizes.h"

#include "frontend/onnx/onnx.h"
#include "ir/tensor/sizes.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

// A size's own name, in either of ONNX's forms, comes first. Otherwise `batch` and `time` stand
// for all the sizes with that role. An empty list means that the misuse has been reported.
static SymbolList find_named(Context *context, SymbolList sizes, const char *name)
{
    SizeRole role = strcmp(name, "batch") == 0  ? COUNTS_SAMPLES
                    : strcmp(name, "time") == 0 ? COUNTS_STEPS
                                                : COUNTS_UNKNOWN;
    SymbolList named = {0}, alike = {0};
    StringList names = {0};
    FOR_EACH (size, sizes) {
        if (strcmp(size->name, name) == 0 ||
            strcmp(size->name, onnx_size_name(context->arena, name)) == 0)
            LIST_PUSH(context->arena, named, size);
        if (size->role == role)
            LIST_PUSH(context->arena, alike, size);
        LIST_PUSH(context->arena, names, size->name);
    }
    if (!named.count && !alike.count) {
        misuse(context, "the model has no run-time size called '%s'", name);
        suggest(context, name, names);
    }
    return named.count ? named : alike;
}

// Moves past a whole number below 2^31. Gives -1 if there is none.
static int64_t read_count(const char **text)
{
    if (!isdigit((unsigned char)**text))
        return -1;
    char *end;
    int64_t value = strtoll(*text, &end, 10);
    *text = end;
    return value > INT32_MAX ? -1 : value;
}

SymbolList sizes_of_calls(const Module *module)
{
    SymbolList sizes = {0};
    FOR_EACH (size, module->symbols)
        if (size != module->streaming.position)
            LIST_PUSH(module->arena, sizes, size);
    return sizes;
}

static bool apply_expectation(Context *context, const Module *module, const char *setting)
{
    StringList sides = split_at(context->arena, setting, '=');
    const char *text = sides.count == 2 ? sides.items[1] : "";
    Expectation expected = {.low = read_count(&text)};
    expected.high = expected.low;
    if (strncmp(text, "..", 2) == 0) {
        text += 2;
        expected.high = read_count(&text);
    }
    if (expected.low < 1 || expected.high < expected.low || *text)
        return misuse(context, "--expect takes NAME=N or NAME=LOW..HIGH, from 1 up, not '%s'",
                      setting);
    SymbolList named = find_named(context, sizes_of_calls(module), sides.items[0]);
    FOR_EACH (size, named)
        set_expectation(size, expected);
    return named.count > 0;
}

bool apply_expectations(Context *context, const Module *module)
{
    FOR_EACH (setting, context->options.expectations)
        if (!apply_expectation(context, module, setting))
            return false;
    return true;
}

static bool set_size(Context *context, SymbolList sizes, const char *setting, int64_t *values)
{
    StringList sides = split_at(context->arena, setting, '=');
    const char *text = sides.count == 2 ? sides.items[1] : "";
    int64_t value = read_count(&text);
    if (value < 1 || *text)
        return misuse(context, "--size takes NAME=N with N from 1, not '%s'", setting);
    SymbolList named = find_named(context, sizes, sides.items[0]);
    FOR_EACH (size, sizes)
        FOR_EACH (chosen, named)
            if (size == chosen)
                values[size_index] = value;
    return named.count > 0;
}

static int64_t usual_value(const Options *options, const Symbol *size)
{
    if (size->role == COUNTS_STEPS && options->stream)
        return options->stream;
    if (size->role == COUNTS_STEPS && (!size->expected.low || options_given(options, "--time")))
        return options->time;
    if (size->role == COUNTS_SAMPLES && (!size->expected.low || options_given(options, "--batch")))
        return options->batch;
    return size_typical(size->value);
}

static int64_t *choose_values(Context *context, SymbolList sizes)
{
    const Options *options = &context->options;
    int64_t *values = NEW_ARRAY(context->arena, int64_t, sizes.count);
    if (options->stream && (options->train || options_given(options, "--time"))) {
        misuse(context, "--stream goes with neither --train nor --time: it gives a chunk's length");
        return NULL;
    }
    bool has_time = false;
    FOR_EACH (size, sizes) {
        has_time |= size->role == COUNTS_STEPS;
        values[size_index] = usual_value(options, size);
    }
    if (options_given(options, "--time") && !has_time)
        report_warning(&context->diagnostics, (Span){0},
                       "--time has no effect: the model has no run-time length");
    FOR_EACH (setting, options->sizes)
        if (!set_size(context, sizes, setting, values))
            return NULL;
    return values;
}

int64_t *choose_sizes(Context *context, const Module *module)
{
    return choose_values(context, sizes_of_calls(module));
}

int64_t *choose_library_sizes(Context *context, const nnc_descriptor *library)
{
    static const SizeRole roles[] = {[NNC_COUNTS_SAMPLES] = COUNTS_SAMPLES,
                                     [NNC_COUNTS_STEPS] = COUNTS_STEPS,
                                     [NNC_COUNTS_ELEMENTS] = COUNTS_ELEMENTS};
    SizePool *pool = size_pool_create(context->arena);
    SymbolList sizes = {0};
    for (int i = 0; i < library->size_count; i++) {
        Symbol *size = symbol_create(pool, library->size_names[i], NULL);
        size->role = roles[library->sizes[i].role];
        size->expected = (Expectation){library->sizes[i].expected, library->sizes[i].expected};
        LIST_PUSH(context->arena, sizes, size);
    }
    int64_t *values = choose_values(context, sizes);
    if (!values || !library->found)
        return values;
    library->found->suggest(values);
    FOR_EACH (setting, context->options.sizes) // which may raise a capacity
        set_size(context, sizes, setting, values);
    return values;
}

const char *sizes_text(Arena *arena, StringList names, const int64_t *sizes)
{
    StringList parts = {0};
    FOR_EACH (name, names)
        LIST_PUSH(arena, parts, arena_format(arena, "%s %lld", name, (long long)sizes[name_index]));
    return parts.count ? join_words(arena, parts, ", ") : "fixed sizes";
}

json_t *sizes_json(StringList names, const int64_t *sizes)
{
    json_t *object = json_object();
    FOR_EACH (name, names)
        json_object_set_new(object, name, json_integer(sizes[name_index]));
    return object;
}
