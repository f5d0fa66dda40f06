#include "driver/export.h"

#include "codegen/onnx/export.h"
#include "driver/driver.h"
#include "driver/onnx.h"

#include <string.h>

bool exports_onnx(const Context *context)
{
    const Options *options = &context->options;
    return !options->emit && options->output && is_onnx_model(options->output);
}

static bool check_options(Context *context)
{
    static const char *const for_libraries[] = {"--target", "--arch",     "--cpu",      "--blas",
                                                "--tune",   "--quantize", "--calibrate"};
    for (size_t i = 0; i < COUNT_OF(for_libraries); i++)
        if (options_given(&context->options, for_libraries[i]))
            return misuse(context, "%s applies to a library, not to an ONNX file",
                          for_libraries[i]);
    const char *precision = context->options.precision;
    return strcmp(precision, "f32") == 0 || strcmp(precision, "f64") == 0 ||
           misuse(context, "an ONNX file is written in f32 or f64, not in %s", precision);
}

static bool check_weights(Context *context, const Module *module)
{
    FOR_EACH (variable, module->variables)
        if (variable->role == ROLE_PARAMETER && !variable->data && !context->options.weights)
            return misuse(context,
                          "an ONNX file holds the model's weights: give them with --weights");
    return true;
}

bool export_onnx(Context *context)
{
    context->options.no_stream = true;
    Driver driver;
    if (!check_options(context) ||
        !driver_start(&driver, context, false, context->options.weights) ||
        !check_weights(context, driver.module))
        return false;
    Bytes file;
    bool written = onnx_export(driver.module, &context->diagnostics, &file) &&
                   succeeded(context, file_write(context->arena, context->options.output, file.data,
                                                 file.size));
    end_steps(context);
    return written;
}
