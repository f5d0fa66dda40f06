// The way from a model's file to its library.
#include "driver/driver.h"

#include "driver/dump.h"
#include "driver/inspect/watch.h"
#include "driver/onnx.h"
#include "driver/sizes.h"
#include "ir/tensor/found.h"
#include "ir/tensor/samples.h"
#include "ir/text/text.h"
#include "passes/precision/calibration.h"
#include "support/file.h"

#include <string.h>

static const size_t largest_model = 16 << 20, largest_ir = 1 << 30;

static bool starts_with(const char *path, const char *magic)
{
    char start[8] = {0};
    FILE *file = file_is_regular(path) ? fopen(path, "rb") : NULL;
    if (!file)
        return false;
    size_t length = fread(start, 1, sizeof start, file);
    fclose(file);
    return length >= strlen(magic) && memcmp(start, magic, strlen(magic)) == 0;
}

bool is_model_source(const char *path)
{
    return !path_has_extension(path, ".so") && !path_has_extension(path, ".a") &&
           !starts_with(path, "\177ELF");
}

static Source *read_source(Context *context, size_t limit)
{
    const char *path = context->options.path, *text = context->options.source_text;
    if (!text && !is_model_source(path)) {
        fail(context, "'%s' is a compiled library; this needs the model's .nn file", path);
        return NULL;
    }
    const char *for_onnx = context->options.keep_past            ? "--keep-past"
                           : context->options.keep_types         ? "--keep-types"
                           : context->options.bindings.count > 0 ? "--bind"
                                                                 : NULL;
    if (for_onnx) {
        misuse(context, "%s applies only to an .onnx model", for_onnx);
        return NULL;
    }
    Source *source = NEW(context->arena, Source);
    const char *error = NULL;
    if (!text)
        error = file_read_source(context->arena, path, limit, source);
    else if (strlen(text) > limit)
        error =
            arena_format(context->arena, "'%s' is larger than the limit of %zu bytes", path, limit);
    else
        *source = (Source){path, text, strlen(text)};
    return succeeded(context, error) ? source : NULL;
}

Graph *driver_check(Context *context, bool training)
{
    const Options *options = &context->options;
    bool double_precision = strcmp(options->precision, "f64") == 0;
    FOR_EACH (definition, options->definitions) {
        if (!strchr(definition, '=')) {
            misuse(context, "-D takes NAME=VALUE, not '%s'", definition);
            return NULL;
        }
    }
    const Source *source = read_source(context, largest_model);
    if (!source)
        return NULL;
    FrontendOptions *frontend = NEW(context->arena, FrontendOptions);
    *frontend = (FrontendOptions){.definitions = options->definitions,
                                  .strict = options->strict,
                                  .double_precision = double_precision,
                                  .inference_only = !training};
    Graph *graph = frontend_check(context->arena, source, frontend, &context->diagnostics);
    deliver_messages(context);
    return graph;
}

static Module *read_ir(Context *context)
{
    if (context->options.definitions.count > 0 || options_given(&context->options, "--precision")) {
        misuse(context, "-D and --precision apply to a .nn file; in IR both are already settled");
        return NULL;
    }
    const Source *source = read_source(context, largest_ir);
    const char *error = NULL;
    Module *module = source ? module_parse(context->arena, source, &error) : NULL;
    const char *problem = module ? module_problem(module) : NULL;
    if (module && !problem)
        FOR_EACH (variable, module->variables)
            if (variable->role == ROLE_DERIVED && variable->subject && !context->options.emit)
                problem =
                    "its weights are already packed for one target; dump it before pack-weights";
    if (problem)
        error = arena_format(context->arena, "%s: %s", source->path, problem);
    return succeeded(context, error) ? module : NULL;
}

static Module *read_module(Driver *driver, bool training)
{
    Context *context = driver->context;
    const char *path = context->options.path;
    Graph *graph = NULL;
    Module *module = NULL;
    if (is_onnx_model(path))
        module = read_onnx(context);
    else if (path_has_extension(path, ".ir"))
        module = read_ir(context);
    else if ((graph = driver_check(context, training)) && watch_in_graph(context, graph))
        module = graph_lower(driver->graph = graph);
    return module && watch_in_module(context, module, graph) ? module : NULL;
}

static bool check_pass_name(Context *context, const char *name)
{
    StringList names = pass_names(context->arena);
    FOR_EACH (known, names)
        if (strcmp(known, name) == 0)
            return true;
    misuse(context, "no pass is called '%s'", name);
    return suggest(context, name, names);
}

static OperandFormat operand_format(const char *precision)
{
    return strcmp(precision, "tf32") == 0   ? FORMAT_TF32
           : strcmp(precision, "bf16") == 0 ? FORMAT_BF16
           : strcmp(precision, "f16") == 0  ? FORMAT_F16
                                            : FORMAT_FULL;
}

static bool choose_passes(Context *context, PassOptions *passes)
{
    const Options *options = &context->options;
    *passes = (PassOptions){.optimize = !options->unoptimized,
                            .skipped = options->skipped_passes,
                            .scales_loss = strcmp(options->precision, "f16") == 0,
                            .stored = storage_for(operand_format(options->precision)),
                            .history = dump_history(context)};
    if (options->quantize && strcmp(options->precision, "f64") == 0)
        return misuse(context, "--quantize does not go with --precision f64");
    if (options->calibration_data.count > 0 && !context->calibration)
        return misuse(context, "--calibrate is an option of the nnc command only");
    passes->calibration = context->calibration;
    if (options->quantize)
        passes->weight_bits = strcmp(options->quantize, "int4") == 0 ? 4 : 8;
    // A library that is made only to be loaded keeps the originals, with which it may be compared.
    bool is_measuring = context->calibration && context->calibration->stage != CALIBRATION_DONE;
    passes->embeds_steps = options->command == COMMAND_COMPILE && options->output && !is_measuring;
    if (options->command == COMMAND_COMPILE ? !options->no_stream : options->stream > 0)
        passes->stream_capacity = options->stream_capacity;
    FOR_EACH (name, passes->skipped)
        if (!check_pass_name(context, name))
            return false;
    return !passes->history || !passes->history->pass ||
           check_pass_name(context, passes->history->pass);
}

bool driver_start_share(Driver *driver, Context *context, bool training, int64_t members)
{
    *driver = (Driver){.context = context, .library.seed = (uint64_t)context->options.seed};
    if (!choose_passes(context, &driver->passes))
        return false;
    driver->library.cache = context->options.no_cache ? NULL : cache_open(context->arena);
    driver->library.watcher = progress_watcher(context);
    begin_step(context, "reading the model");
    driver->module = read_module(driver, training);
    if (!driver->module || !apply_expectations(context, driver->module))
        return false;
    driver->library.mixing_layer = find_mixing_layer(driver->module);
    Ensemble *ensemble = &driver->module->ensemble;
    if (ensemble->members && driver->passes.weight_bits)
        return misuse(context, "--quantize does not apply to an ensemble; extract a member first");
    if (members)
        *ensemble = (Ensemble){members, .elsewhere = ensemble->members - members};
    begin_step(context, "optimizing");
    CommandKind command = context->options.command;
    if (context->options.find_nan || command == COMMAND_VERIFY || command == COMMAND_EXPLORE) {
        if (module_finds_sizes(driver->module) && module_phases(driver->module).count > 1)
            return misuse(context, "'%s' is cut into phases; dump it before split-phases",
                          context->options.path);
        driver->reference = module_clone(driver->module);
        // The interpreter is told the sizes that the library found, so it needs no phases.
        if (!module_finds_sizes(driver->module))
            run_graph_passes(driver->reference,
                             &(PassOptions){.scales_loss = driver->passes.scales_loss});
    }
    run_graph_passes(driver->module, &driver->passes);
    return flush_dump(context, driver->passes.history);
}

bool driver_start(Driver *driver, Context *context, bool training, const char *weights)
{
    return driver_start_share(driver, context, training, 0) &&
           (!weights ||
            succeeded(context, embed_weights(driver->module, weights, &driver->library.metadata,
                                             &context->diagnostics.imported_files)));
}

Build driver_build(const Driver *driver)
{
    return (Build){driver->module->name, driver->context->options.precision,
                   driver->library.cuda.backend->architectures};
}

LibraryTarget *driver_add_target(Driver *driver, Device device)
{
    Context *context = driver->context;
    BackendOptions *options = NEW(context->arena, BackendOptions);
    *options =
        (BackendOptions){.optimize = driver->passes.optimize,
                         .profile = context->options.profile,
                         .cpu = context->options.cpu,
                         .archs = context->options.archs,
                         .format = operand_format(context->options.precision),
                         .blas = strcmp(context->options.blas, "auto") == 0,
                         .cache = driver->library.cache,
                         .watcher = driver->library.watcher,
                         .tuning = driver->trial ? driver->trial : tuning_create(context->arena)};
    const char *error = NULL;
    Backend *backend = device == DEVICE_CPU ? cpu_backend(context->arena, options, &error)
                                            : cuda_backend(context->arena, options, &error);
    if (!backend) {
        misuse(context, "%s", error);
        return NULL;
    }
    LibraryTarget *target = device == DEVICE_CPU ? &driver->library.cpu : &driver->library.cuda;
    target->backend = backend;
    bool reads_tuning = device == DEVICE_CUDA && options->optimize && !driver->trial;
    json_t *records =
        reads_tuning ? tuning_load(context, driver_build(driver), options->tuning) : NULL;
    if (reads_tuning && !records)
        return NULL;
    begin_step(context, device == DEVICE_CPU ? "planning for the CPU" : "planning for CUDA");
    target->program = run_target_passes(driver->module, &backend->target, &driver->passes);
    if (!flush_dump(context, driver->passes.history))
        return NULL;
    target->code = backend->emit(backend, target->program);
    if (records)
        tuning_report(context, records, driver_build(driver), options->tuning, driver->module);
    return target;
}

bool driver_write_library(Context *context, const Library *library, const char *path)
{
    begin_step(context, "writing the sources");
    bool written = succeeded(context, library_write(context->arena, library, path));
    end_steps(context);
    return written;
}
