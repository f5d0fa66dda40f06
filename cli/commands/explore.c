// nnc explore: a page that links the source to its layers, IR, kernels and code.
#include "driver/explore/explore.h"

#include "cli/commands/commands.h"
#include "driver/outputs.h"
#include "driver/profile.h"

bool command_explore(Context *context)
{
    Options *options = &context->options;
    if (!options->output)
        options->output =
            arena_format(context->arena, "%s.html", path_stem(context->arena, options->path));
    if (!check_output_as(context, options->output, (Format){"a web page", ".html"}) ||
        (options->profile && !profile_check_options(context)))
        return false;
    const char *page = explore_page(context);
    return page && write_result(context, page);
}
