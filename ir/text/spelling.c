#include "ir/text/spelling.h"

#include "support/writer.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

const char *const optimizer_names[OPTIMIZER_KIND_COUNT] = {
    [OPTIMIZER_NONE] = "none",   [OPTIMIZER_SGD] = "sgd",         [OPTIMIZER_ADAM] = "adam",
    [OPTIMIZER_ADAMW] = "adamw", [OPTIMIZER_RMSPROP] = "rmsprop", [OPTIMIZER_SCG] = "scg",
    [OPTIMIZER_LM] = "lm",
};

const OptimizerSetting optimizer_settings[] = {
    {"learning_rate", offsetof(Optimizer, learning_rate)},
    {"momentum", offsetof(Optimizer, momentum)},
    {"beta1", offsetof(Optimizer, beta1)},
    {"beta2", offsetof(Optimizer, beta2)},
    {"epsilon", offsetof(Optimizer, epsilon)},
    {"weight_decay", offsetof(Optimizer, weight_decay)},
    {"clip_norm", offsetof(Optimizer, clip_norm)},
    {"sigma", offsetof(Optimizer, sigma)},
    {"damping", offsetof(Optimizer, damping)},
    {"damping_decrease", offsetof(Optimizer, damping_decrease)},
    {"damping_increase", offsetof(Optimizer, damping_increase)},
    {"damping_limit", offsetof(Optimizer, damping_limit)},
    {"min_gradient", offsetof(Optimizer, min_gradient)},
    {0},
};

const char *const initial_names[INITIAL_KIND_COUNT] = {
    [INITIAL_CONSTANT] = "filled", [INITIAL_UNIFORM] = "uniform", [INITIAL_NORMAL] = "normal",
    [INITIAL_SPHERE] = "sphere",   [INITIAL_MEAN] = "mean",       [INITIAL_DEVIATION] = "deviation",
};

const char *const size_role_names[SIZE_ROLE_COUNT] = {
    [COUNTS_SAMPLES] = "samples", [COUNTS_STEPS] = "steps", [COUNTS_ELEMENTS] = "elements"};

const char *const anchor_names[ANCHOR_ATTEND + 1] = {[ANCHOR_REDUCE] = "reduce",
                                                     [ANCHOR_CONTRACT] = "contract",
                                                     [ANCHOR_SCATTER] = "scatter",
                                                     [ANCHOR_ATTEND] = "attend"};

bool is_name_character(char character)
{
    return isalnum((unsigned char)character) || character == '_' || character == '.';
}

const char *name_text(Arena *arena, const char *name)
{
    Writer writer = {.arena = arena};
    const char *end = name;
    while (is_name_character(*end))
        end++;
    if (*name && !*end)
        return name;
    writer_quoted(&writer, name);
    return writer_text(&writer);
}

bool is_size_name(const char *name)
{
    static const char *const endings[] = {"batch", "time", "height", "width", "size", "length"};
    const char *last = strrchr(name, '_');
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (strcmp(last ? last + 1 : name, endings[i]) == 0)
            return true;
    return false;
}

const char *numbered_name(Table *counts, const char *name)
{
    const char *text = name_text(counts->arena, name ? name : "value");
    int *count = table_get_string(counts, text);
    if (!count)
        table_put_string(counts, text, count = NEW(counts->arena, int));
    return ++*count == 1 ? text : arena_format(counts->arena, "%s'%d", text, *count);
}

const char *layout_text(Arena *arena, const Layout *layout, int rank)
{
    Writer writer = {.arena = arena};
    if (layout->permuted) {
        writer_append(&writer, " order [");
        for (int position = 0; position < rank; position++)
            writer_print(&writer, "%s%d", position ? ", " : "", layout->order[position]);
        writer_append(&writer, "]");
    }
    if (layout->panel)
        writer_print(&writer, " panel %" PRId64, layout->panel);
    if (layout->stored != STORED_FULL)
        writer_print(&writer, " in %s", stored_name(layout->stored));
    return writer_text(&writer);
}

Element usual_element(Opcode opcode, const Scalar *const *operands)
{
    return primitives[opcode].typing == TYPING_COMPARISON
               ? ELEMENT_BOOL
               : operands[primitives[opcode].arity - 1]->element;
}
