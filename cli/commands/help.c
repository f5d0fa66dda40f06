// The table of commands, and the help that is made from it.
#include "cli/commands/commands.h"

#include <string.h>

const Command commands[COMMAND_COUNT] = {
    [COMMAND_COMPILE] = {"[compile] MODEL.nn -o MODEL.so",
                         "Compile a model to a library and its header",
                         "  nnc stem.nn -o stem.so --weights trained.safetensors\n"
                         "  nnc stem.nn -o stem.a --target cpu --cpu x86-64-v3 -D classes=4\n"
                         "  nnc stem.nn -o stem.so --tune --batch 64\n"
                         "  nnc stem.nn --emit cuda\n",
                         command_compile},
    [COMMAND_CHECK] = {"check MODEL.nn",
                       "Show kinds, shapes, inserted preprocessors, parameters and FLOPs",
                       "  nnc check stem.nn --graph stem.svg\n"
                       "  nnc check stem.nn --strict -D classes=4\n",
                       command_check},
    [COMMAND_FMT] = {"fmt MODEL.nn...", "Rewrite models with even spaces and indents",
                     "  nnc fmt stem.nn blocks.nn\n"
                     "  nnc fmt --check stem.nn\n"
                     "  nnc fmt - < stem.nn\n",
                     command_fmt},
    [COMMAND_PLAN] = {"plan MODEL.nn", "Show what is fused into each launch, and why",
                      "  nnc plan stem.nn --device cuda --batch 64\n"
                      "  nnc plan unet.nn --train --size height=128,width=128 --json\n",
                      command_plan},
    [COMMAND_EXPLORE] = {"explore MODEL.nn -o PAGE.html",
                         "Link each source line to its layers, IR, kernels and code, in one page",
                         "  nnc explore stem.nn -o stem.html --batch 64 --profile\n"
                         "  nnc explore stem.nn -o stem.html --device cuda --train\n",
                         command_explore},
    [COMMAND_RUN] = {"run MODEL --input NAME=FILE...", "Run a library, or a .nn file, on data",
                     "  nnc run stem.so --input signal=x.npy --output probs=p.npy\n"
                     "  nnc run fit.nn --weights fit.safetensors --input cars.csv:1..7\n"
                     "  nnc run stem.nn --input x.npy --watch trunk probs=p.npy --find-nan\n"
                     "  nnc run pets.nn --weights pets.safetensors --input new/*.jpg --classes\n",
                     command_run},
    [COMMAND_TRAIN] =
        {"train MODEL --data NAME=FILE... -o FILE",
         "Train a library, or a .nn file, and save its weights",
         "  nnc train stem.so --data signal=x.npy label=y.npy -o stem.safetensors\n"
         "  nnc train iris.nn --data x=iris.csv:1..4 y=iris.csv:species \\\n"
         "      --split 70/15/15 --epochs 200 --log iris.jsonl -o iris.safetensors\n"
         "  nnc train pets.nn --data pets/train --test pets/test -o pets.safetensors\n",
         command_train},
    [COMMAND_EVALUATE] = {"evaluate MODEL --weights FILE --data NAME=FILE...",
                          "Give the loss, accuracy and metrics of weights on data",
                          "  nnc evaluate pets.nn --weights pets.safetensors --data pets/test\n"
                          "  nnc evaluate stem.so --data signal=x.npy label=y.npy --json\n",
                          command_evaluate},
    [COMMAND_VERIFY] = {"verify MODEL.nn --input NAME=FILE...",
                        "Compare a build with the float64 interpreter, layer by layer",
                        "  nnc verify stem.nn --weights stem.safetensors --input x.npy\n"
                        "  nnc verify stem.nn --library stem.so --device cuda --input x.npy\n",
                        command_verify},
    [COMMAND_BENCH] = {"bench MODEL", "Time one call of a library, or of a .nn file",
                       "  nnc bench stem.so --batch 64 --time 128 --threads 1\n"
                       "  nnc bench stem.nn --train --batch 64 --json\n"
                       "  nnc bench stem.nn --batch 64 --threads 1 --profile\n",
                       command_bench},
    [COMMAND_INFO] = {"info MODEL.so", "Show a library's tensors, weights, calls and devices",
                      "  nnc info stem.so\n"
                      "  nnc info stem.so --json\n",
                      command_info},
    [COMMAND_EXTRACT] = {"extract WEIGHTS --member K -o FILE",
                         "Save one member of an ensemble as ordinary weights",
                         "  nnc extract fit.safetensors --member 17 -o best.safetensors\n",
                         command_extract},
    [COMMAND_REPORT] = {"report LOG.jsonl -o PAGE.html",
                        "Draw the curves of a training log in one page",
                        "  nnc report stats.jsonl -o report.html\n", command_report},
};

void print_overview(FILE *stream)
{
    fputs("nnc compiles a neural network to one library for CUDA and the CPU.\n\n", stream);
    for (int command = 0; command < COMMAND_COUNT; command++)
        fprintf(stream, "  nnc %s\n      %s\n", commands[command].usage, commands[command].summary);
    fputs("\nnnc help dense shows how a layer is defined, and nnc help functions lists them all.",
          stream);
    fputs("\nnnc help COMMAND lists a command's options, with examples; nnc --version gives the\n"
          "version. Exit status: 0 for success, 1 for a bad model or data, 2 for bad usage.\n",
          stream);
}

const char *option_synopsis(Arena *arena, const Option *option)
{
    if (option->kind == OPTION_OPTIONAL_TEXT)
        return arena_format(arena, "%s[=%s]", option->name, option->value);
    return option->value ? arena_format(arena, "%s %s", option->name, option->value) : option->name;
}

const char *option_meaning(Arena *arena, const Option *option)
{
    return option->preset ? arena_format(arena, "%s (default: %s)", option->help, option->preset)
                          : option->help;
}

static void print_option(Arena *arena, const Option *option)
{
    enum { SYNOPSIS_WIDTH = 20 };
    const char *synopsis = option_synopsis(arena, option);
    if (strlen(synopsis) > SYNOPSIS_WIDTH) {
        printf("  %s\n", synopsis);
        synopsis = "";
    }
    printf("  %-*s  %s\n", SYNOPSIS_WIDTH, synopsis, option_meaning(arena, option));
}

void print_help(Arena *arena, CommandKind command)
{
    printf("%s.\n\nUsage: nnc %s [options]\n\n", commands[command].summary,
           commands[command].usage);
    for (const Option *option = option_table; option->name; option++)
        if (option_applies(option, command))
            print_option(arena, option);
    printf("\nExamples:\n%s", commands[command].examples);
}
