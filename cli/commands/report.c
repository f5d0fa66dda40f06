// nnc report: from a training log to a page.
#include "cli/commands/commands.h"
#include "driver/outputs.h"
#include "support/file.h"
#include "train/report/log.h"

bool command_report(Context *context)
{
    Options *options = &context->options;
    if (!options->output)
        options->output = path_with_extension(context->arena, options->path, ".html");
    if (!check_output_as(context, options->output, (Format){"a web page", ".html"}))
        return false;
    const char *page = page_from_log(context, options->path);
    return page && write_result(context, page);
}
