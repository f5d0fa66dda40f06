// Sets options by their table, whether a command line or a program gave them.
#include "driver/context.h"
#include "support/data/encoding.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

StringList split_at(Arena *arena, const char *text, char separator)
{
    StringList words = {0};
    for (;;) {
        const char *end = strchrnul(text, separator);
        LIST_PUSH(arena, words, arena_substring(arena, text, (size_t)(end - text)));
        if (!*end)
            return words;
        text = end + 1;
    }
}

const char *options_given(const Options *options, const char *name)
{
    return table_get_string(&options->given, name);
}

const Option *find_option(const char *name, CommandKind command)
{
    for (const Option *option = option_table; option->name; option++)
        if (option_applies(option, command) && strcmp(option->name, name) == 0)
            return option;
    return NULL;
}

const char *options_text(const Options *options, const char *name)
{
    const char *given = options_given(options, name);
    const Option *option = find_option(name, options->command);
    return given || !option ? given : option->preset;
}

static bool report_unknown(Context *context, const char *name)
{
    StringList names = {0}, owners = {0};
    for (const Option *option = option_table; option->name; option++)
        if (option_applies(option, context->options.command))
            LIST_PUSH(context->arena, names, option->name);
    for (int command = 0; command < COMMAND_COUNT; command++)
        if (find_option(name, command))
            LIST_PUSH(context->arena, owners, command_names[command]);

    const char *command = command_names[context->options.command];
    misuse(context, "nnc %s has no option '%s'", command, name);
    if (owners.count > 0)
        report_note(&context->diagnostics, (Span){0}, "it is an option of %s",
                    join_words(context->arena, owners, ", "));
    if (owners.count > 0 || !report_suggestion(&context->diagnostics, name, names))
        report_help(&context->diagnostics, "see nnc %s --help", command);
    return false;
}

static bool parse_choice(Context *context, const Option *option, const char *text)
{
    StringList choices = split_at(context->arena, option->value, '|');
    FOR_EACH (choice, choices)
        if (strcmp(choice, text) == 0)
            return true;
    misuse(context, "%s does not take '%s'", option->name, text);
    return suggest(context, text, choices);
}

static bool parse_whole(Context *context, const Option *option, const char *text, int64_t *value)
{
    int least = option->kind == OPTION_COUNT;
    // Counts get multiplied together; a seed does not.
    long long most = option->offset == offsetof(Options, seed) ? INT64_MAX : INT32_MAX;
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    if (isdigit((unsigned char)*text) && !*end && errno == 0 && *value >= least && *value <= most)
        return true;
    return misuse(context, "%s takes a whole number from %d to %lld, not '%s'", option->name, least,
                  most, text);
}

static bool parse_real(Context *context, const Option *option, const char *text, double *value)
{
    char *end;
    *value = strtod(text, &end);
    return (!*end && *value > 0 && isfinite(*value)) ||
           misuse(context, "%s takes a number above 0, not '%s'", option->name, text);
}

static bool store(Context *context, const Option *option, const char *text)
{
    void *field = (char *)&context->options + option->offset;
    switch (option->kind) {
    case OPTION_FLAG:
        *(bool *)field = true;
        break;
    case OPTION_TEXT:
    case OPTION_OPTIONAL_TEXT:
    case OPTION_CHOICE:
        *(const char **)field = text;
        return option->kind != OPTION_CHOICE || parse_choice(context, option, text);
    case OPTION_LIST:
        LIST_PUSH(context->arena, *(StringList *)field, text);
        break;
    case OPTION_WORDS: {
        StringList words = split_at(context->arena, text, ',');
        FOR_EACH (word, words)
            LIST_PUSH(context->arena, *(StringList *)field, word);
        break;
    }
    case OPTION_COUNT:
    case OPTION_NUMBER:
        return parse_whole(context, option, text, field);
    case OPTION_REAL:
        return parse_real(context, option, text, field);
    }
    return true;
}

static bool give(Context *context, const Option *option, const char *text)
{
    table_put_string(&context->options.given, option->name, text);
    return store(context, option, text);
}

bool options_set(Context *context, const char *name, const char *text)
{
    const Option *option = find_option(name, context->options.command);
    if (!option)
        return report_unknown(context, name);
    if (option->kind == OPTION_FLAG)
        return text && *text ? misuse(context, "%s takes no value", name)
                             : give(context, option, "");
    if (!text && option->kind == OPTION_OPTIONAL_TEXT)
        text = "all";
    if (!text || !*text)
        return misuse(context, "%s needs a value: %s %s", name, name, option->value);
    return give(context, option, text);
}

// A misspelt path would leave its table to be judged as if nothing had been said.
static bool check_table_paths(Context *context, const char *name, const char *paths)
{
    if (!paths || strcmp(paths, "all") == 0 || file_exists(paths))
        return true;
    StringList listed = split_at(context->arena, paths, ',');
    FOR_EACH (path, listed)
        if (!file_exists(path))
            return misuse(context, "%s names '%s', but there is no such file", name, path);
    return true;
}

bool options_check(Context *context)
{
    const Options *options = &context->options;
    if (options->headed && options->headless && strcmp(options->headed, options->headless) == 0)
        return misuse(context, "give --header or --no-header, or name each one's files, as in "
                               "--header=x.csv");
    if (!options->dump && (options->dump_form || options->dump_function))
        return misuse(context, "%s needs --dump-ir",
                      options->dump_form ? "--dump-form" : "--dump-function");
    if (!check_table_paths(context, "--header", options->headed) ||
        !check_table_paths(context, "--no-header", options->headless))
        return false;
    return !options->encoding || encoding_is_known(options->encoding) ||
           misuse(context, "--encoding does not take '%s'; iconv --list has the names",
                  options->encoding);
}

void options_start(Context *context, CommandKind command)
{
    context->options = (Options){.command = command, .given.arena = context->arena};
    for (const Option *option = option_table; option->name; option++)
        if (option_applies(option, command) && option->preset)
            store(context, option, option->preset);
}
