// nnc info: what a compiled library takes, gives and needs.
#include "cli/commands/commands.h"
#include "driver/driver.h"
#include "driver/model.h"
#include "support/file.h"
#include "support/text.h"

#include <string.h>

static const char *const element_names[] = {
    [NNC_BOOL] = "bool", [NNC_I32] = "i32", [NNC_I64] = "i64", [NNC_F32] = "f32", [NNC_F64] = "f64",
};

static const char *const role_names[] = {
    [NNC_ROLE_INPUT] = "input",         [NNC_ROLE_TARGET] = "target",
    [NNC_ROLE_OUTPUT] = "output",       [NNC_ROLE_INPUT_GRADIENT] = "gradient",
    [NNC_ROLE_PARAMETER] = "parameter", [NNC_ROLE_STATISTIC] = "statistic",
};

// A tensor or a weight.
typedef struct {
    const char *name;
    nnc_role role;
    nnc_element element;
    json_t *shape; // numbers, and formulas in the sizes
} Item;

typedef struct {
    const nnc_descriptor *library;
    StringList calls, sizes;
    LIST(Item) items;
    int64_t parameter_count, statistic_count;
    // Only an instance can tell these, so they are NULL if there is a `problem`.
    const char *device, *weights;
    const char *problem;
} Summary;

static void list_tensors(Arena *arena, Summary *summary)
{
    for (int i = 0; i < summary->library->tensor_count; i++) {
        const nnc_tensor *tensor = &summary->library->tensors[i];
        json_t *shape = json_array();
        for (const nnc_axis *axis = tensor->axes; axis < tensor->axes + tensor->rank; axis++)
            json_array_append_new(shape, axis->extent < 0 ? json_string(axis->text)
                                                          : json_integer(axis->extent));
        LIST_PUSH(arena, summary->items,
                  (Item){tensor->name, tensor->role, tensor->element, shape});
    }
}

static void list_weights(Arena *arena, Summary *summary)
{
    for (int i = 0; i < summary->library->variable_count; i++) {
        const nnc_variable *weight = &summary->library->variables[i];
        bool trained = weight->role == NNC_ROLE_PARAMETER;
        if (!trained && weight->role != NNC_ROLE_STATISTIC)
            continue;
        json_t *shape = json_array();
        for (int axis = 0; axis < weight->rank; axis++)
            json_array_append_new(shape, json_integer(weight->extents[axis]));
        LIST_PUSH(arena, summary->items,
                  (Item){weight->name, weight->role, weight->element, shape});
        *(trained ? &summary->parameter_count : &summary->statistic_count) +=
            (int64_t)(weight->bytes / nnc_element_bytes(weight->element));
    }
}

static void try_instance(Model *model, Summary *summary)
{
    const nnc_descriptor *library = model->library;
    if (library->create(&model->instance, NULL) != NNC_OK) {
        summary->problem = arena_string(model->context->arena, library->error());
        return;
    }
    summary->device = library->device_text(model->instance);
    summary->weights = library->is_trained(model->instance) ? "embedded" : "initial values";
}

static void print_fact(const char *name, const char *text)
{
    if (text)
        printf("%-11s %s\n", name, text);
}

static const char *streaming_text(Arena *arena, const nnc_descriptor *library)
{
    if (library->stream_refusal)
        return arena_format(arena, "no: %s", library->stream_refusal);
    if (library->stream_capacity)
        return arena_format(arena, "up to %lld steps", (long long)library->stream_capacity);
    return library->time_size >= 0 ? "without end" : NULL;
}

static void print_item(Arena *arena, const Item *item, int name_width)
{
    printf("%-11s %-*s  %-4s [", role_names[item->role], name_width,
           text_made_safe(arena, item->name, ""), element_names[item->element]);
    for (size_t i = 0; i < json_array_size(item->shape); i++) {
        const json_t *extent = json_array_get(item->shape, i);
        fputs(i > 0 ? ", " : "", stdout);
        if (json_is_string(extent))
            fputs(json_string_value(extent), stdout);
        else
            printf("%lld", json_integer_value(extent));
    }
    puts("]");
}

static void print_text(Arena *arena, const Summary *summary)
{
    const nnc_descriptor *library = summary->library;
    const char *features = library->cpu_features;
    print_fact("model", library->name);
    print_fact("compiler", arena_format(arena, "nnc %s", library->compiler_version));
    print_fact("precision", element_names[library->precision]);
    print_fact("cpu", features && !*features ? "baseline" : features);
    print_fact("cuda", library->architectures);
    print_fact("runs here", summary->problem ? arena_format(arena, "no: %s", summary->problem)
                                             : summary->device);
    print_fact("calls", join_words(arena, summary->calls, ", "));
    print_fact("sizes", summary->sizes.count ? join_words(arena, summary->sizes, ", ") : NULL);
    print_fact("optimizer", library->optimizer);
    print_fact("streams", streaming_text(arena, library));
    if (library->members)
        print_fact("members", arena_format(arena, "%lld", (long long)library->members));
    print_fact("weights", summary->weights);

    int name_width = 0;
    FOR_EACH (item, summary->items)
        if ((int)strlen(item.name) > name_width)
            name_width = (int)strlen(item.name);
    putchar('\n');
    FOR_EACH (item, summary->items)
        print_item(arena, &item, name_width);
    printf("\n%lld parameters and %lld statistics\n", (long long)summary->parameter_count,
           (long long)summary->statistic_count);
}

static json_t *words_json(StringList words)
{
    json_t *array = json_array();
    FOR_EACH (word, words)
        json_array_append_new(array, json_string(word));
    return array;
}

static void print_json(Arena *arena, const Summary *summary)
{
    const nnc_descriptor *library = summary->library;
    json_t *tensors = json_array();
    FOR_EACH (item, summary->items)
        json_array_append_new(tensors, json_pack("{ss ss ss sO}", "name", item.name, "role",
                                                 role_names[item.role], "type",
                                                 element_names[item.element], "shape", item.shape));
    // clang-format off
    puts(json_text(arena, json_pack("{ss ss ss ss? ss? ss? ss? so so ss? ss? sI ss? sI so}",
        "model", library->name,
        "compiler", library->compiler_version,
        "precision", element_names[library->precision],
        "cpu", library->cpu_features,
        "cuda", library->architectures,
        "device", summary->device,
        "problem", summary->problem,
        "calls", words_json(summary->calls),
        "sizes", words_json(summary->sizes),
        "optimizer", library->optimizer,
        "streams", streaming_text(arena, library),
        "members", (json_int_t)library->members,
        "weights", summary->weights,
        "parameters", (json_int_t)summary->parameter_count,
        "tensors", tensors)));
    // clang-format on
}

static bool describe(Model *model)
{
    Arena *arena = model->context->arena;
    Summary summary = {.library = model->library, .sizes = model_size_names(model)};
    for (int i = 0; i < model->library->entry_count; i++)
        if (model->library->entries[i].name)
            LIST_PUSH(arena, summary.calls, model->library->entries[i].name);
    list_tensors(arena, &summary);
    list_weights(arena, &summary);
    try_instance(model, &summary);
    (model->context->options.json ? print_json : print_text)(arena, &summary);
    FOR_EACH (item, summary.items)
        json_decref(item.shape);
    return true;
}

bool command_info(Context *context)
{
    const char *path = context->options.path;
    if (file_exists(path) && is_model_source(path))
        return fail(context, "'%s' is not a compiled library; nnc check describes a model", path);
    return with_library(context, describe);
}
