// nnc MODEL.nn: a library and its header, or the form that --emit names.
#include "driver/compile.h"

#include "cli/commands/commands.h"
#include "driver/export.h"
#include "train/calibrate.h"

bool command_compile(Context *context)
{
    Options *options = &context->options;
    if (!options->output && !options->emit && !options->dump)
        options->output =
            arena_format(context->arena, "%s.so", path_stem(context->arena, options->path));
    return (options->calibration_data.count == 0 || exports_onnx(context) || calibrate(context)) &&
           compile(context);
}
