// The page's kernels, with their measured times and their generated functions.
#include "driver/benchmark.h"
#include "driver/explore/explore.h"

#include <ctype.h>
#include <string.h>

// ---- Code ----

static size_t word_length(const char *text)
{
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_')
        length++;
    return length;
}

// Both back ends print a function of theirs after a blank line, with `mark` on the line of its
// name, and its braces at the margin. A prototype reaches a ';' before any brace.
static void index_functions(Table *functions, const char *source, const char *mark)
{
    for (const char *at = source; (at = strstr(at, mark)); at++) {
        const char *open = strstr(at, "\n{\n"), *close = open ? strstr(open, "\n}\n") : NULL;
        const char *start = at, *name = at + strlen(mark);
        if (!close || at + strcspn(at, ";") < open)
            continue;
        if (strncmp(name, "__launch_bounds__", strlen("__launch_bounds__")) == 0)
            name = strchr(name, ')') + strlen(") ");
        while (start - source > 1 && strncmp(start - 2, "\n\n", 2) != 0)
            start--;
        table_put(
            functions, name, word_length(name),
            arena_substring(functions->arena, start, (size_t)(close + strlen("\n}") - start)));
    }
}

typedef struct {
    Table functions; // their text, by name
    json_t *texts;   // of those that the page has, by name
} Listing;

// Appends each function that `text` names, and then those that they name.
static void add_functions(Listing *listing, const char *text, StringList *names)
{
    Arena *arena = listing->functions.arena;
    for (size_t length; *text; text += length ? length : 1) {
        length = word_length(text);
        const char *body = length ? table_get(&listing->functions, text, length) : NULL;
        size_t known = names->count;
        if (body)
            add_layer(arena, names, arena_substring(arena, text, length));
        if (names->count == known)
            continue;
        json_object_set_new(listing->texts, LIST_LAST(*names), safe_string(arena, body));
        add_functions(listing, body, names);
    }
}

// ---- Times ----

// From a second compilation, which has timers. The profile lives as long as the context.
static const Profile *measure(Context *context)
{
    Model model = {.context = context};
    Benchmark benchmark;
    context->diagnostics.muted = true; // its warnings have been shown
    bool measured =
        model_open(&model, context->options.train) && benchmark_model(&model, &benchmark);
    context->diagnostics.muted = false;
    model_close(&model);
    return measured ? benchmark.profile : NULL;
}

static void add_timing(json_t *object, const Launch *launch, const Profile *profile)
{
    FOR_EACH (timing, profile->timings)
        if (strcmp(timing.name, launch->kernel->identifier) == 0 &&
            strcmp(timing.function, function_name(launch->function)) == 0)
            json_object_update_new(object, json_pack("{sf sf}", "measured_us", 1e6 * timing.seconds,
                                                     "of_peak", timing.share_of_peak));
}

static json_t *kernel_json(Arena *arena, const Launch *launch)
{
    const LaunchReport *report = &launch->report;
    json_t *layers = json_array();
    FOR_EACH (layer, launch->layers)
        json_array_append_new(layers, safe_string(arena, layer));
    return json_pack("{ss so ss? so sI sI sI sI sI sf}", "name", launch->kernel->identifier,
                     "layers", layers, "schedule", report->schedule, "ends",
                     safe_string(arena, launch->kernel->end_reason), "flops",
                     (json_int_t)launch->flops, "bytes", (json_int_t)launch->bytes, "repeats",
                     (json_int_t)launch->repeats, "grid", (json_int_t)report->grid, "threads",
                     (json_int_t)report->threads, "modelled_us", report->modelled_microseconds);
}

bool describe_kernels(json_t *page, const Survey *survey)
{
    Context *context = survey->driver.context;
    Arena *arena = context->arena;
    const Profile *profile = context->options.profile ? measure(context) : NULL;
    if (context->options.profile && !profile)
        return false;
    const Code *code = survey->target.code;
    Listing listing = {{.arena = arena}, json_object()};
    if (code->device_source)
        index_functions(&listing.functions, code->device_source, "__global__ void ");
    else
        FOR_EACH (unit, code->units)
            index_functions(&listing.functions, unit.text, "NNC_HIDDEN void ");

    json_t *kernels = json_array();
    FOR_EACH (launch, survey->launches) {
        json_t *object = kernel_json(arena, &launch);
        StringList names = {0};
        add_functions(&listing, launch.report.symbol ? launch.report.symbol : "", &names);
        json_object_set_new(object, "functions", words_json(names));
        if (profile)
            add_timing(object, &launch, profile);
        json_array_append_new(kernels, object);
    }
    json_object_set_new(page, "kernels", kernels);
    json_object_set_new(page, "functions", listing.texts);
    return true;
}
