#include "driver/compile.h"

#include "driver/depfile.h"
#include "driver/driver.h"
#include "driver/export.h"
#include "driver/outputs.h"
#include "driver/tune.h"
#include "ir/text/text.h"
#include "support/file.h"

#include <string.h>

typedef struct {
    bool cpu, cuda;
} Targets;

static bool emits(const Context *context, const char *form)
{
    return context->options.emit && strcmp(context->options.emit, form) == 0;
}

static bool choose_targets(Context *context, Targets *targets)
{
    const Options *options = &context->options;
    FOR_EACH (name, options->targets) {
        if (strcmp(name, "cpu") != 0 && strcmp(name, "cuda") != 0) {
            misuse(context, "--target does not take '%s'", name);
            return suggest(context, name, split_at(context->arena, "cuda,cpu", ','));
        }
        *(strcmp(name, "cpu") == 0 ? &targets->cpu : &targets->cuda) = true;
    }
    bool assembles = !options->emit || emits(context, "ptx") || emits(context, "c");
    if (options->tune && options->targets.count && !targets->cuda)
        return misuse(context, "--tune is for CUDA, which --target leaves out");
    bool asked = targets->cuda || emits(context, "ptx") ||
                 (options->archs.count > 0 && options->targets.count == 0);
    bool may_need_nvrtc = assembles && (asked || options->targets.count == 0);
    const char *reason = may_need_nvrtc ? cuda_unavailable() : NULL;
    if (reason && asked)
        return fail(context, "cannot compile for CUDA: %s", reason);
    if (options->targets.count == 0) {
        *targets = (Targets){.cpu = true, .cuda = !reason};
        if (reason)
            notify(context, "compiling for the CPU only: %s", reason);
    }
    return true;
}

static bool add_targets(Driver *driver, Targets targets)
{
    return (!targets.cpu || driver_add_target(driver, DEVICE_CPU)) &&
           (!targets.cuda || driver_add_target(driver, DEVICE_CUDA));
}

static bool emit_module(Driver *driver, void (*print)(Writer *, const Module *))
{
    Writer writer = {.arena = driver->context->arena};
    print(&writer, driver->module);
    return write_result(driver->context, writer_text(&writer));
}

static bool emit_device_code(Driver *driver, bool ptx)
{
    LibraryTarget *target = driver_add_target(driver, DEVICE_CUDA);
    if (!target)
        return false;
    if (!ptx)
        return write_result(driver->context, target->code->device_source);
    const char *error = NULL;
    begin_step(driver->context, "compiling CUDA to PTX");
    const char *text = target->backend->portable_code(target->backend, target->code, &error);
    return succeeded(driver->context, error) && write_result(driver->context, text);
}

static bool names_folder(const Context *context)
{
    const char *path = context->options.output;
    return emits(context, "c") && path && !path_has_extension(path, ".c");
}

static bool emit_c(Driver *driver, Targets targets)
{
    Context *context = driver->context;
    if (names_folder(context))
        return add_targets(driver, targets) &&
               succeeded(context, library_write_sources(context->arena, &driver->library,
                                                        context->options.output));
    const LibraryTarget *target = driver_add_target(driver, targets.cpu ? DEVICE_CPU : DEVICE_CUDA);
    if (!target)
        return false;
    Writer writer = {.arena = context->arena};
    FOR_EACH (unit, target->code->units)
        writer_print(&writer, "%s// ---- %s ----\n%s", unit_index ? "\n" : "", unit.name,
                     unit.text);
    return write_result(context, writer_text(&writer));
}

static Format output_format(const Context *context)
{
    static const struct {
        const char *form;
        Format format;
    } emitted[] = {
        {"ir", {"IR", ".ir .txt"}},
        {"dot", {"a graph", ".dot .txt"}},
        {"cuda", {"CUDA C", ".cu .c .cpp .txt"}},
        {"ptx", {"PTX", ".ptx .txt"}},
        {"c", {"C source", ".c"}},
    };
    for (size_t i = 0; i < COUNT_OF(emitted); i++)
        if (emits(context, emitted[i].form))
            return emitted[i].format;
    return (Format){"a library", ".so .a"};
}

// Without an extension, only the contents tell that a file is somebody's weights or model.
static bool is_in_the_way(const char *path)
{
    FILE *file = !*path_extension(path) && file_is_regular(path) ? fopen(path, "rbe") : NULL;
    if (!file)
        return false;
    bool empty = fgetc(file) == EOF;
    fclose(file);
    return !empty && is_model_source(path);
}

static bool check_outputs(Context *context)
{
    const Options *options = &context->options;
    if (!options->output || names_folder(context))
        return true;
    if (options->weights && file_is_same(context->arena, options->output, options->weights))
        return misuse(context, "writing '%s' would destroy the weights", options->output);
    if (exports_onnx(context))
        return check_output(context, options->output);
    if (!options->emit && path_has_extension(options->output, ".h"))
        return misuse(context, "-o names the library, such as model.so; its header goes beside it");
    if (!check_output_as(context, options->output, output_format(context)))
        return false;
    if (!options->emit && is_in_the_way(options->output))
        return misuse(context, "'%s' is not a library, and would be replaced by one",
                      options->output);
    return options->emit ||
           check_output(context, library_header_path(context->arena, options->output));
}

static bool produce(Driver *driver, Targets targets)
{
    Context *context = driver->context;
    const Options *options = &context->options;
    if (emits(context, "ir") || emits(context, "dot"))
        return emit_module(driver, emits(context, "ir") ? module_print : module_print_dot);
    if (emits(context, "cuda") || emits(context, "ptx"))
        return emit_device_code(driver, emits(context, "ptx"));
    if (emits(context, "c"))
        return emit_c(driver, targets);
    if (!add_targets(driver, targets))
        return false;
    return !options->output || driver_write_library(context, &driver->library, options->output);
}

bool compile(Context *context)
{
    const Options *options = &context->options;
    if (exports_onnx(context))
        return check_outputs(context) && depfile_check(context) && export_onnx(context) &&
               depfile_write(context);
    Targets targets = {0};
    Driver driver;
    if (!choose_targets(context, &targets) || !check_outputs(context) || !depfile_check(context) ||
        !tune(context) || !driver_start(&driver, context, !options->no_train, options->weights))
        return false;
    return produce(&driver, targets) && depfile_write(context);
}
