// Writes the file that --graph names.
#include "driver/picture.h"

#include "codegen/common/backend.h"
#include "driver/outputs.h"
#include "ir/text/text.h"
#include "passes/pipeline.h"
#include "support/file.h"
#include "support/process.h"
#include "support/scratch.h"

#include <string.h>

// The extension without its dot, which is also graphviz's name for the format.
static const char *choose_format(Context *context)
{
    static const char *const extensions[] = {".svg", ".png", ".pdf", ".dot"};
    const char *path = context->options.graph;
    for (size_t i = 0; i < COUNT_OF(extensions); i++)
        if (path_has_extension(path, extensions[i]))
            return check_output(context, path) ? extensions[i] + 1 : NULL;
    misuse(context, "--graph takes a .svg, .png, .pdf or .dot file, not '%s'", path);
    return NULL;
}

static const char *run_graphviz(Arena *arena, const char *format, Bytes *contents)
{
    Scratch scratch;
    const char *error = scratch_open(arena, &scratch), *folder = scratch.path;
    if (error)
        return error;
    Command command = {split_words(arena, arena_format(arena, "dot -T%s -o picture graph", format)),
                       folder, scratch.janitor};
    error =
        file_write(arena, arena_format(arena, "%s/graph", folder), contents->data, contents->size);
    if (!error)
        error = process_run(arena, command);
    if (!error)
        error = file_read(arena, arena_format(arena, "%s/picture", folder), SIZE_MAX, contents);
    scratch_close(&scratch);
    return error;
}

static bool save(Context *context, const Writer *dot)
{
    Arena *arena = context->arena;
    const char *format = choose_format(context);
    if (!format)
        return false;
    Bytes contents = {writer_text(dot), dot->length};
    if (strcmp(format, "dot") != 0 && !succeeded(context, run_graphviz(arena, format, &contents))) {
        report_help(&context->diagnostics, "pictures need graphviz; a .dot file does not");
        return false;
    }
    return succeeded(context,
                     file_write(arena, context->options.graph, contents.data, contents.size));
}

bool draw_layers(Context *context, const Graph *graph)
{
    Arena *arena = context->arena;
    const char *device = context->options.device, *error = NULL;
    BackendOptions *options = NEW(arena, BackendOptions);
    options->optimize = true;
    const Backend *backend =
        (strcmp(device, "cuda") == 0 ? cuda_backend : cpu_backend)(arena, options, &error);
    if (!backend)
        return succeeded(context, error);

    PassOptions passes = {.optimize = true};
    Module *module = graph_lower_for_drawing(graph);
    run_graph_passes(module, &passes);
    const Plan *plan =
        program_plan(run_target_passes(module, &backend->target, &passes), FUNCTION_RUN);
    LaunchList launches = {0};
    for (size_t i = 0; plan && i < plan->kernels.count; i++)
        LIST_PUSH(arena, launches, kernel_layers(arena, plan->kernels.items[i]));
    Writer dot = {.arena = arena};
    graph_draw(&dot, graph, launches, device);
    return save(context, &dot);
}

bool draw_operations(Context *context, const Module *module)
{
    Writer dot = {.arena = context->arena};
    module_print_dot(&dot, module);
    return save(context, &dot);
}
