// nnc info: what a compiled library takes, gives and needs.
#include "cli/commands/commands.h"
#include "driver/driver.h"
#include "driver/inventory.h"
#include "support/text.h"

#include <string.h>

static const char *const element_names[] = {
    [NNC_BOOL] = "bool", [NNC_I32] = "i32",   [NNC_I64] = "i64", [NNC_F32] = "f32",
    [NNC_F64] = "f64",   [NNC_BF16] = "bf16", [NNC_F16] = "f16", [NNC_U8] = "u8",
    [NNC_I8] = "i8",     [NNC_U16] = "u16",   [NNC_I16] = "i16",
};

static const char *const role_names[] = {
    [NNC_ROLE_INPUT] = "input",         [NNC_ROLE_TARGET] = "target",
    [NNC_ROLE_OUTPUT] = "output",       [NNC_ROLE_INPUT_GRADIENT] = "gradient",
    [NNC_ROLE_PARAMETER] = "parameter", [NNC_ROLE_STATISTIC] = "statistic",
};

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

static const char *weights_text(const Inventory *inventory)
{
    return inventory->problem                ? NULL
           : inventory->has_embedded_weights ? "embedded"
                                             : "initial values";
}

static void print_item(Arena *arena, const InventoryItem *item, int name_width)
{
    printf("%-11s %-*s  %-4s [", role_names[item->role], name_width,
           text_made_safe(arena, item->name, ""), element_names[item->element]);
    for (const nnc_axis *axis = item->axes; axis < item->axes + item->rank; axis++) {
        fputs(axis > item->axes ? ", " : "", stdout);
        if (axis->extent < 0)
            fputs(axis->text, stdout);
        else
            printf("%lld", (long long)axis->extent);
    }
    puts("]");
}

static void print_text(Arena *arena, const Inventory *inventory)
{
    const nnc_descriptor *library = inventory->library;
    const char *features = library->cpu_features;
    print_fact("model", library->name);
    print_fact("compiler", arena_format(arena, "nnc %s", library->compiler_version));
    print_fact("precision", element_names[library->precision]);
    print_fact("cpu", features && !*features ? "baseline" : features);
    print_fact("cuda", library->architectures);
    print_fact("runs here", inventory->problem ? arena_format(arena, "no: %s", inventory->problem)
                                               : inventory->device);
    print_fact("calls", join_words(arena, inventory->calls, ", "));
    print_fact("sizes", inventory->sizes.count ? join_words(arena, inventory->sizes, ", ") : NULL);
    print_fact("optimizer", library->optimizer);
    print_fact("streams", streaming_text(arena, library));
    if (library->members)
        print_fact("members", arena_format(arena, "%lld", (long long)library->members));
    print_fact("weights", weights_text(inventory));

    int name_width = 0;
    FOR_EACH (item, inventory->items)
        if ((int)strlen(item.name) > name_width)
            name_width = (int)strlen(item.name);
    putchar('\n');
    FOR_EACH (item, inventory->items)
        print_item(arena, &item, name_width);
    printf("\n%lld parameters and %lld statistics\n", (long long)inventory->parameter_count,
           (long long)inventory->statistic_count);
}

// Numbers, and formulas in the sizes.
static json_t *shape_json(const InventoryItem *item)
{
    json_t *shape = json_array();
    for (const nnc_axis *axis = item->axes; axis < item->axes + item->rank; axis++)
        json_array_append_new(shape, axis->extent < 0 ? json_string(axis->text)
                                                      : json_integer(axis->extent));
    return shape;
}

static void print_json(Arena *arena, const Inventory *inventory)
{
    const nnc_descriptor *library = inventory->library;
    json_t *tensors = json_array();
    FOR_EACH (item, inventory->items)
        json_array_append_new(
            tensors, json_pack("{ss ss ss so}", "name", item.name, "role", role_names[item.role],
                               "type", element_names[item.element], "shape", shape_json(&item)));
    // clang-format off
    puts(json_text(arena, json_pack("{ss ss ss ss? ss? ss? ss? so so ss? ss? sI ss? sI so}",
        "model", library->name,
        "compiler", library->compiler_version,
        "precision", element_names[library->precision],
        "cpu", library->cpu_features,
        "cuda", library->architectures,
        "device", inventory->device,
        "problem", inventory->problem,
        "calls", words_json(inventory->calls),
        "sizes", words_json(inventory->sizes),
        "optimizer", library->optimizer,
        "streams", streaming_text(arena, library),
        "members", (json_int_t)library->members,
        "weights", weights_text(inventory),
        "parameters", (json_int_t)inventory->parameter_count,
        "tensors", tensors)));
    // clang-format on
}

static bool describe(Model *model)
{
    Inventory inventory = take_inventory(model);
    (model->context->options.json ? print_json : print_text)(model->context->arena, &inventory);
    return true;
}

bool command_info(Context *context)
{
    const char *path = context->options.path;
    if (file_exists(path) && is_model_source(path))
        return fail(context, "'%s' is not a compiled library; nnc check describes a model", path);
    return with_library(context, describe);
}
