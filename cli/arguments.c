// getopt_long pairs each option with its value, and the driver judges both.
#include "cli/arguments.h"

#include <ctype.h>
#include <getopt.h>
#include <string.h>

// The words stay in their order, since a list may go on after its first value. -O0 and -h are whole
// names, so they take the rest of their word.
static const char short_options[] = "-:o:D:O::h::";
enum { NOT_AN_OPTION = 1 };

static const struct option *long_options(Arena *arena, CommandKind command)
{
    LIST(struct option) list = {0};
    for (const Option *option = option_table; option->name; option++) {
        // A flag that is given a value is refused later, in our own words.
        bool alone = option->kind == OPTION_FLAG || option->kind == OPTION_OPTIONAL_TEXT;
        if (option_applies(option, command) && option->name[1] == '-')
            LIST_PUSH(arena, list,
                      (struct option){.name = option->name + 2,
                                      .has_arg = alone ? optional_argument : required_argument});
    }
    LIST_PUSH(arena, list, (struct option){0});
    return list.items;
}

// As it was typed, so that an abbreviation is refused: --member must not pass for --members.
static const char *name_in(Arena *arena, const char *word)
{
    if (strcmp(word, "-h") == 0)
        return "--help";
    size_t length = word[1] == '-' ? strcspn(word, "=") : strchr("oD", word[1]) ? 2 : strlen(word);
    return arena_substring(arena, word, length);
}

// In `-o --strict` the file's name is missing; in `--lr -1` the number is not.
static bool looks_like_option(const char *word)
{
    return word[0] == '-' && word[1] && !isdigit((unsigned char)word[1]);
}

// `latest` is the option before the word, or NULL.
static bool take_argument(Context *context, const Option *latest, const char *word)
{
    Options *options = &context->options;
    if (latest && latest->kind == OPTION_LIST && (options->path || strchr(word, '=')))
        return options_set(context, latest->name, word);
    if (options->path && options->command == COMMAND_FMT) {
        LIST_PUSH(context->arena, options->more_paths, word);
        return true;
    }
    if (options->path) {
        misuse(context, "'%s' is one argument too many, after '%s'", word, options->path);
        if (latest && latest->kind == OPTION_OPTIONAL_TEXT)
            report_help(&context->diagnostics, "write %s=%s", latest->name, word);
        else if (options->command == COMMAND_RUN || options->command == COMMAND_VERIFY)
            report_help(&context->diagnostics, "give data after --input");
        else if (options->command == COMMAND_TRAIN || options->command == COMMAND_EVALUATE)
            report_help(&context->diagnostics, "give data after --data");
        return false;
    }
    options->path = word;
    return true;
}

bool parse_arguments(Context *context, CommandKind command, char **words)
{
    options_start(context, command);
    const struct option *longs = long_options(context->arena, command);
    char **line = words - 1; // getopt_long passes over a program's name
    int count = 1;
    while (line[count])
        count++;

    const Option *latest = NULL;
    for (int at = optind, found;
         (found = getopt_long(count, line, short_options, longs, NULL)) != -1; at = optind) {
        if (found == NOT_AN_OPTION) {
            if (!take_argument(context, latest, line[at]))
                return false;
            continue;
        }
        const char *name = name_in(context->arena, line[at]);
        bool missing = optarg && optarg == line[at + 1] && looks_like_option(optarg);
        if (!options_set(context, name, missing || found == 'O' ? NULL : optarg))
            return false;
        latest = find_option(name, command);
    }
    for (char **word = line + optind; *word; word++) // after "--"
        if (!take_argument(context, NULL, *word))
            return false;
    return options_check(context);
}
