// nnc --bash-completion: the tables of commands and options, as functions for completion.bash.
#include "cli/commands/commands.h"
#include "passes/pipeline.h"
#include "support/embedded.h"

#include <ctype.h>
#include <string.h>

extern const EmbeddedFile completion_script[];

// The words that help shows as an option's value, as opposed to placeholders such as FILE.
static StringList known_values(Arena *arena, const Option *option)
{
    if (option->offset == offsetof(Options, dump) ||
        option->offset == offsetof(Options, skipped_passes))
        return pass_names(arena);
    StringList values = {0};
    if (!option->value)
        return values;
    StringList shown = split_at(arena, option->value, option->kind == OPTION_WORDS ? ',' : '|');
    FOR_EACH (word, shown)
        if (islower((unsigned char)*word))
            LIST_PUSH(arena, values, arena_substring(arena, word, strcspn(word, "[")));
    return values;
}

static void print_commands(void)
{
    printf("_nnc_commands() {\n    echo");
    for (int command = 0; command < COMMAND_COUNT; command++)
        printf(" %s", command_names[command]);
    puts("\n}\n");
}

static void print_options(void)
{
    puts("_nnc_options() {\n    case $1 in");
    for (int command = 0; command < COMMAND_COUNT; command++) {
        printf("    %s) echo", command_names[command]);
        for (const Option *option = option_table; option->name; option++)
            if (option_applies(option, command))
                printf(" %s", option->name);
        puts(" ;;");
    }
    puts("    esac\n}\n");
}

static void print_values(Arena *arena)
{
    puts("_nnc_values() {\n    case \"$1 $2\" in");
    for (const Option *option = option_table; option->name; option++) {
        StringList values = known_values(arena, option), patterns = {0};
        for (int command = 0; command < COMMAND_COUNT; command++)
            if (option_applies(option, command))
                LIST_PUSH(arena, patterns,
                          arena_format(arena, "'%s %s'", command_names[command], option->name));
        if (values.count > 0)
            printf("    %s) echo %s ;;\n", join_words(arena, patterns, " | "),
                   join_words(arena, values, " "));
    }
    puts("    esac\n}\n");
}

void print_completion(Arena *arena)
{
    print_commands();
    print_options();
    print_values(arena);
    fputs(completion_script->text, stdout);
}
