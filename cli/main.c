// The nnc command: picks a subcommand, runs it, and turns the outcome into an exit status.
#include "cli/arguments.h"
#include "cli/commands/commands.h"
#include "cli/terminal.h"
#include "codegen/common/backend.h"
#include "frontend/definitions.h"
#include "support/file.h"
#include "support/scratch.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static bool is_word(const char *word, const char *expected)
{
    return word && strcmp(word, expected) == 0;
}

// Steps past the command's name. Without one, the command is to compile.
static bool find_command(Context *context, char ***words, CommandKind *command)
{
    const char *word = **words;
    StringList names = {0};
    for (*command = 0; (int)*command < COMMAND_COUNT; ++*command) {
        if (is_word(word, command_names[*command])) {
            ++*words;
            return true;
        }
        LIST_PUSH(context->arena, names, command_names[*command]);
    }
    *command = COMMAND_COMPILE;
    if (*word == '-' || strpbrk(word, "./") || file_exists(word))
        return true;
    misuse(context, "'%s' is neither a command nor a file", word);
    return suggest(context, word, names);
}

static bool is_command(const char *word)
{
    for (int command = 0; command < COMMAND_COUNT; command++)
        if (is_word(word, command_names[command]))
            return true;
    return false;
}

static bool print_function(Context *context, const char *name)
{
    const char *definition = describe_builtin(context->arena, name);
    if (definition)
        return fputs(definition, stdout) >= 0;
    StringList names = {0};
    for (int command = 0; command < COMMAND_COUNT; command++)
        LIST_PUSH(context->arena, names, command_names[command]);
    misuse(context, "'%s' is neither a command nor a function of the language", name);
    suggest_builtin(&context->diagnostics, name, names);
    return false;
}

static bool print_version(void)
{
    const char *reason = cuda_unavailable();
    printf("nnc %s\n", NNC_VERSION);
    if (reason)
        printf("targets: cpu (%s)\n", reason);
    else
        printf("targets: cuda, cpu\n");
    return true;
}

static bool dispatch(Context *context, char **words)
{
    if (!*words) {
        print_overview(stderr);
        context->failure_status = STATUS_MISUSED;
        return false;
    }
    if (is_word(*words, "--version"))
        return print_version();
    if (is_word(*words, "--man-page") || is_word(*words, "--bash-completion")) {
        (is_word(*words, "--man-page") ? print_manual : print_completion)(context->arena);
        return true;
    }
    bool help = is_word(*words, "help") || is_word(*words, "--help") || is_word(*words, "-h");
    words += help;
    if (!*words) {
        print_overview(stdout);
        return true;
    }
    if (help && !is_command(*words) && !strpbrk(*words, "-./"))
        return print_function(context, *words);
    CommandKind command;
    if (!find_command(context, &words, &command) || !parse_arguments(context, command, words))
        return false;
    if (help || context->options.help) {
        print_help(context->arena, command);
        return true;
    }
    if (!context->options.path)
        return misuse(context, "a file is missing; the usage is: nnc %s", commands[command].usage);
    return commands[command].run(context);
}

// jansson would pass over a failure, or take it for bad input.
static void *allocate_for_json(size_t bytes)
{
    void *memory = malloc(bytes);
    if (!memory)
        out_of_memory();
    return memory;
}

typedef struct {
    char **words;
    Terminal terminal;
    Context context;
    bool done;
} Invocation;

static void invoke(void *data)
{
    Invocation *invocation = data;
    Context *context = &invocation->context;
    *context = context_create(arena_create(), &invocation->terminal.listener);
    bool done = dispatch(context, invocation->words);
    if (fflush(stdout) != 0 || ferror(stdout))
        done = fail(context, "cannot write to standard output: %s", strerror(errno));
    deliver_messages(context);
    arena_destroy(context->arena);
    invocation->done = done;
}

int main(int argument_count, char **arguments)
{
    signal(SIGXFSZ, SIG_IGN); // so that the write fails, and is reported
    scratch_wait_at_signals();
    json_set_alloc_funcs(allocate_for_json, free);
    Invocation invocation = {.words = arguments + (argument_count > 0),

                             .context.failure_status = STATUS_FAILED};
    Emergency emergency;
    terminal_open(&invocation.terminal);
    bool finished = rescue_run(invoke, &invocation, &emergency);
    terminal_close(&invocation.terminal);
    if (!finished) {
        fprintf(stderr, "nnc: %s%s\n", emergency.is_bug ? "" : "error: ", emergency.text);
        if (emergency.is_bug)
            abort();
    }
    return invocation.done ? STATUS_OK : invocation.context.failure_status;
}
