// Gives the members of an ensemble their own optimizer settings.
#include "train/ensemble/settings.h"

#include "train/data/dataset.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

const MemberSetting member_settings[] = {
    {"lr", "training.learning_rate", false},
    {"momentum", "optimizer.momentum", false},
    {"beta1", "optimizer.beta1", true},
    {"beta2", "optimizer.beta2", true},
    {"alpha", "optimizer.alpha", true},
    {"eps", "optimizer.eps", false},
    {"weight_decay", "optimizer.weight_decay", false},
    {"clip_norm", "optimizer.clip_norm", false},
    {"sigma", "optimizer.sigma", false},
    {"lambda", "optimizer.lambda", false},
    {"mu", "optimizer.mu", false},
    {"mu_decrease", "optimizer.mu_decrease", true},
    {"mu_increase", "optimizer.mu_increase", false},
    {"mu_max", "optimizer.mu_max", false},
    {"min_gradient", "optimizer.min_gradient", false},
    {0},
};

static const MemberSetting *find_setting(const Model *model, const char *name)
{
    Context *context = model->context;
    StringList names = {0};
    for (const MemberSetting *setting = member_settings; setting->name; setting++) {
        if (!model_variable(model, setting->variable))
            continue;
        if (strcmp(setting->name, name) == 0)
            return setting;
        LIST_PUSH(context->arena, names, setting->name);
    }
    misuse(context, "this %s has no setting '%s' to sweep; it has %s", model->library->optimizer,
           name, join_words(context->arena, names, ", "));
    report_help(&context->diagnostics,
                "momentum, weight_decay and clip_norm exist only if the model makes them above 0");
    return NULL;
}

typedef LIST(double) NumberList;

static bool parse_numbers(Arena *arena, const char *text, NumberList *numbers)
{
    StringList words = split_at(arena, text, ',');
    FOR_EACH (word, words) {
        char *end;
        LIST_PUSH(arena, *numbers, strtod(word, &end));
        if (end == word || *end)
            return false;
    }
    return numbers->count > 0;
}

// `period` is how many members the earlier lists take to show all their combinations.
static bool read_values(const Model *model, const char *text, int64_t *period, double *values)
{
    Context *context = model->context;
    NumberList numbers = {0};
    if (!parse_numbers(context->arena, text, &numbers))
        return read_one_each(context, text, model->library->members, values);
    int64_t count = (int64_t)numbers.count;
    if (*period * count > model->library->members)
        return misuse(context, "--sweep gives %lld combinations, but there are %lld members",
                      (long long)*period * count, (long long)model->library->members);
    for (int64_t member = 0; member < model->library->members; member++)
        values[member] = numbers.items[member / *period % count];
    *period *= count;
    return true;
}

static bool sweep(const Model *model, const char *argument, int64_t *period, double *values)
{
    Context *context = model->context;
    const char *equals = strchr(argument, '=');
    if (!equals)
        return misuse(context, "--sweep takes NAME=VALUES, such as lr=0.1,0.01, not '%s'",
                      argument);
    const MemberSetting *setting =
        find_setting(model, arena_substring(context->arena, argument, (size_t)(equals - argument)));
    if (!setting || !read_values(model, equals + 1, period, values))
        return false;
    for (int64_t member = 0; member < model->library->members; member++)
        if (!(values[member] >= 0 && values[member] < (setting->is_fraction ? 1 : INFINITY)))
            return misuse(context, "%s cannot be %g, as --sweep makes it for member %lld",
                          setting->name, values[member], (long long)member);
    return set_each(model, setting->variable, values);
}

bool apply_sweeps(const Model *model)
{
    Context *context = model->context;
    double *values = NEW_ARRAY(context->arena, double, (size_t)model->library->members);
    int64_t period = 1;
    FOR_EACH (argument, context->options.sweeps) {
        if (context->options.learning_rate > 0 && strncmp(argument, "lr=", strlen("lr=")) == 0)
            return misuse(context, "give --lr or --sweep lr=…, not both");
        if (!sweep(model, argument, &period, values))
            return false;
    }
    return true;
}
