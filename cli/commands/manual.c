// nnc --man-page: the tables of commands and options, in roff.
#include "cli/commands/commands.h"

typedef struct {
    const char *name, *meaning;
} Term;

static const Term variables[] = {
    {"CC, CFLAGS", "the C compiler that builds a library, in place of cc, and more flags for it"},
    {"AR, OBJCOPY", "the tools that make a static library"},
    {"NNC_NVRTC", "the path of libnvrtc.so, which compiles CUDA"},
    {"NO_COLOR", "if set, messages have no colour"},
    {"TMPDIR", "where temporary files go"},
    {"XDG_CACHE_HOME", "where the folder nnc holds the cache; otherwise in ~/.cache"},
};

static const Term statuses[] = {
    {"0", "success"},
    {"1", "a bad model, bad data, or a failure of the machine"},
    {"2", "bad usage"},
};

static const char *roff(Arena *arena, const char *text)
{
    Writer writer = {.arena = arena};
    if (*text == '.')
        writer_append(&writer, "\\&");
    for (; *text; text++) {
        if (*text == '\\')
            writer_append(&writer, "\\e");
        else if (*text == '\'')
            writer_append(&writer, "\\(aq");
        else
            writer_print(&writer, "%s%c", *text == '-' ? "\\" : "", *text);
    }
    return writer_text(&writer);
}

static void print_term(Arena *arena, Term term)
{
    printf(".TP\n\\fB%s\\fR\n%s\n", roff(arena, term.name), roff(arena, term.meaning));
}

static void print_terms(Arena *arena, const char *heading, const Term *terms, size_t count)
{
    printf(".SH %s\n", heading);
    for (size_t i = 0; i < count; i++)
        print_term(arena, terms[i]);
}

static void print_command(Arena *arena, CommandKind kind)
{
    const Command *command = &commands[kind];
    printf(".SS nnc %s\n%s.\n", roff(arena, command->usage), roff(arena, command->summary));
    for (const Option *option = option_table; option->name; option++)
        if (option_applies(option, kind))
            print_term(arena,
                       (Term){option_synopsis(arena, option), option_meaning(arena, option)});
    printf(".PP\nExamples:\n.PP\n.EX\n%s.EE\n", roff(arena, command->examples));
}

void print_manual(Arena *arena)
{
    printf(".TH NNC 1 \"\" \"nnc %s\"\n.nh\n.ad l\n", NNC_VERSION);
    puts(".SH NAME\nnnc \\- compile a neural network to one library for CUDA and the CPU");
    puts(".SH SYNOPSIS\n.nf");
    for (int command = 0; command < COMMAND_COUNT; command++)
        printf("\\fBnnc\\fR %s\n", roff(arena, commands[command].usage));
    puts("\\fBnnc\\fR help [COMMAND]");
    printf("\\fBnnc\\fR %s\n.fi\n", roff(arena, "--version | --man-page | --bash-completion"));
    puts(".SH DESCRIPTION\n"
         "nnc reads a model in its layer language or in ONNX, fuses the graph, and writes a\n"
         "library with a C header. The library infers and trains, on a GPU or on the CPU, and\n"
         "needs only libc and libm.\n"
         ".SH COMMANDS");
    for (int command = 0; command < COMMAND_COUNT; command++)
        print_command(arena, command);
    print_terms(arena, "ENVIRONMENT", variables, COUNT_OF(variables));
    print_terms(arena, "EXIT STATUS", statuses, COUNT_OF(statuses));
    puts(".SH SEE ALSO\n"
         "The language, the C API and the data formats are described in\n"
         "\\fIshare/doc/nnc/docs\\fR, under the prefix that nnc is installed in.");
}
