// nnc plan: the launches of one call at given sizes, with what each holds and why it ends.
#include "cli/commands/commands.h"
#include "driver/driver.h"
#include "driver/sizes.h"

#include <string.h>

typedef struct {
    const Kernel *kernel;
    FunctionKind function;
    StringList layers;
    LaunchReport report;
    int64_t flops, bytes;
    int64_t repeats; // a loop on the host launches it this often
} Launch;

typedef struct {
    const LibraryTarget *target;
    StringList size_names;
    const int64_t *sizes;
    LIST(Launch) launches;
    int64_t launch_count, flops, bytes, workspace_bytes;
    double modelled_microseconds;
    size_t preparing_count; // launches that run only after the weights change
} Survey;

static int64_t evaluate(const Survey *survey, const Size *size)
{
    return size_at(survey->target->program->module, size, survey->sizes);
}

static const char *fill_in(Arena *arena, const char *text, const char *blank, int64_t value)
{
    const char *found = strstr(text, blank);
    return found ? arena_format(arena, "%.*s%lld%s", (int)(found - text), text, (long long)value,
                                fill_in(arena, found + strlen(blank), blank, value))
                 : text;
}

static bool check_requirements(Context *context, const Survey *survey)
{
    const Module *module = survey->target->program->module;
    FOR_EACH (requirement, module->requirements) {
        if (!context->options.train && (requirement.training_only || requirement.uses_targets))
            continue;
        const Symbol *chunk = context->options.stream ? module->streaming.time : NULL;
        if (chunk &&
            (size_depends_on(requirement.left, chunk) || size_depends_on(requirement.right, chunk)))
            continue;
        int64_t left = evaluate(survey, requirement.left);
        int64_t right = evaluate(survey, requirement.right);
        if (requirement.exact ? left == right : left >= right)
            continue;
        const char *message = fill_in(context->arena, requirement.message, "{left}", left);
        return fail(context, "at %s: %s",
                    sizes_text(context->arena, survey->size_names, survey->sizes),
                    fill_in(context->arena, message, "{right}", right));
    }
    return true;
}

static void add_launches(Arena *arena, Survey *survey, FunctionKind function)
{
    const Program *program = survey->target->program;
    Backend *backend = survey->target->backend;
    const Plan *plan = program_plan(program, function);
    if (!plan)
        return;
    FOR_EACH (kernel, plan->kernels) {
        Launch launch = {.kernel = kernel,
                         .function = function,
                         .layers = kernel_layers(arena, kernel),
                         .report = backend->report(backend, program, kernel, survey->sizes),
                         .flops = evaluate(survey, kernel_flops(program->module->sizes, kernel)),
                         .bytes = evaluate(survey, kernel_bytes(program->module->sizes, kernel)),
                         .repeats = kernel->loop ? evaluate(survey, kernel->loop->extent) : 1};
        LIST_PUSH(arena, survey->launches, launch);
        survey->launch_count += launch.repeats * (1 + launch.report.further_launches);
        survey->modelled_microseconds +=
            (double)launch.repeats * launch.report.modelled_microseconds;
        survey->flops += launch.flops;
        survey->bytes += launch.bytes;
    }
    int64_t workspace_bytes = evaluate(survey, plan->workspace_bytes);
    if (workspace_bytes > survey->workspace_bytes)
        survey->workspace_bytes = workspace_bytes;
}

static void print_launch(Arena *arena, size_t number, const Launch *launch)
{
    const LaunchReport *report = &launch->report;
    printf("\n%3zu  %s", number, launch->kernel->identifier);
    if (launch->repeats > 1)
        printf(", launched %lld times", (long long)launch->repeats);
    printf("\n     layers    %s\n", join_words(arena, launch->layers, ", "));
    printf("     schedule  %s\n", report->schedule);
    printf("     work      %s, %s\n", quantity_text(arena, (double)launch->flops, "FLOP"),
           quantity_text(arena, (double)launch->bytes, "B"));
    if (report->threads > 0)
        printf("     grid      %lld × %lld threads, %s shared\n", (long long)report->grid,
               (long long)report->threads, quantity_text(arena, (double)report->shared_bytes, "B"));
    else if (report->grid > 0)
        printf("     tasks     %lld\n", (long long)report->grid);
    if (report->registers > 0)
        printf("     registers %lld, %lld bytes spilled\n", (long long)report->registers,
               (long long)report->spill_bytes);
    if (report->modelled_microseconds > 0)
        printf("     modelled  %.1f µs\n", report->modelled_microseconds);
    if (launch->kernel->end_reason)
        printf("     ends      %s\n", launch->kernel->end_reason);
}

static void print_text(Context *context, const Survey *survey)
{
    Arena *arena = context->arena;
    printf("%s on %s, %s, %s\n", survey->target->program->module->name, context->options.device,
           context->options.train    ? "a training step"
           : context->options.stream ? "a chunk of a stream"
                                     : "inference",
           sizes_text(arena, survey->size_names, survey->sizes));
    FOR_EACH (launch, survey->launches)
        print_launch(arena, launch_index + 1, &launch);
    printf("\n%lld launch%s, %s, %s moved, %s of workspace\n", (long long)survey->launch_count,
           survey->launch_count == 1 ? "" : "es",
           quantity_text(arena, (double)survey->flops, "FLOP"),
           quantity_text(arena, (double)survey->bytes, "B"),
           quantity_text(arena, (double)survey->workspace_bytes, "B"));
    if (survey->modelled_microseconds > 0)
        printf("%.1f µs modelled, not measured\n", survey->modelled_microseconds);
    if (survey->preparing_count > 0)
        printf("%zu more to prepare the weights, once after each change\n",
               survey->preparing_count);
}

static void set_integer(json_t *object, const char *key, int64_t value)
{
    json_object_set_new(object, key, json_integer(value));
}

// The CPU has no cost model.
static void set_modelled_time(json_t *object, double microseconds)
{
    if (microseconds > 0)
        json_object_set_new(object, "modelled_us", json_real(microseconds));
}

static json_t *launch_json(const Launch *launch)
{
    json_t *layers = json_array();
    FOR_EACH (layer, launch->layers)
        json_array_append_new(layers, json_string(layer));
    json_t *object = json_pack("{ss ss so ss? ss?}", "name", launch->kernel->identifier, "function",
                               function_name(launch->function), "layers", layers, "schedule",
                               launch->report.schedule, "end_reason", launch->kernel->end_reason);
    set_integer(object, "flops", launch->flops);
    set_integer(object, "bytes", launch->bytes);
    set_integer(object, "grid", launch->report.grid);
    set_integer(object, "threads", launch->report.threads);
    set_integer(object, "shared_bytes", launch->report.shared_bytes);
    set_integer(object, "registers", launch->report.registers);
    set_integer(object, "spill_bytes", launch->report.spill_bytes);
    set_integer(object, "repeats", launch->repeats);
    set_modelled_time(object, launch->report.modelled_microseconds);
    return object;
}

static void print_json(Context *context, const Survey *survey)
{
    json_t *launches = json_array();
    FOR_EACH (launch, survey->launches)
        json_array_append_new(launches, launch_json(&launch));
    json_t *object = json_pack("{ss ss so so}", "model", survey->target->program->module->name,
                               "device", context->options.device, "sizes",
                               sizes_json(survey->size_names, survey->sizes), "launches", launches);
    set_integer(object, "launch_count", survey->launch_count);
    set_integer(object, "prepare_launch_count", (int64_t)survey->preparing_count);
    set_integer(object, "flops", survey->flops);
    set_integer(object, "bytes", survey->bytes);
    set_integer(object, "workspace_bytes", survey->workspace_bytes);
    set_modelled_time(object, survey->modelled_microseconds);
    puts(json_text(context->arena, object));
}

// Registers and spills are known only once the code is assembled.
static bool assemble(Context *context, const LibraryTarget *target)
{
    if (!target->backend->assemble)
        return true;
    if (!cuda_unavailable())
        return succeeded(context, target->backend->assemble(target->backend, target->code));
    notify(context, "registers and spills are left out: %s", cuda_unavailable());
    return true;
}

static bool find_sizes(Context *context, const Module *module, Survey *survey)
{
    FOR_EACH (symbol, module->symbols)
        if (symbol != module->streaming.position)
            LIST_PUSH(context->arena, survey->size_names, symbol->name);
    const int64_t *chosen = choose_sizes(context, module);
    if (!chosen)
        return false;
    // A stream's position comes last. It is planned at its first chunk.
    size_t count = survey->size_names.count;
    int64_t *sizes = NEW_ARRAY(context->arena, int64_t, count + 1);
    memcpy(sizes, chosen, count * sizeof *sizes);
    sizes[count] = 1;
    survey->sizes = sizes;
    return true;
}

static FunctionKind stream_function(const Survey *survey)
{
    const Module *module = survey->target->program->module;
    const Symbol *batch = module_batch(module);
    bool single = size_at(module, module->streaming.time->value, survey->sizes) == 1 &&
                  (!batch || size_at(module, batch->value, survey->sizes) == 1);
    return single && module_function(module, FUNCTION_STREAM_STEP) ? FUNCTION_STREAM_STEP
                                                                   : FUNCTION_STREAM;
}

bool command_plan(Context *context)
{
    const Options *options = &context->options;
    Driver driver;
    if (!driver_start(&driver, context, options->train, NULL))
        return false;
    if (options->train && !module_function(driver.module, FUNCTION_GRADIENT))
        return fail(context, "%s has no train statement, so no training step", options->path);
    if (options->stream && !module_function(driver.module, FUNCTION_STREAM))
        return refuse_stream(context, driver.module->streaming.refusal);
    Survey survey = {0};
    if (!find_sizes(context, driver.module, &survey))
        return false;
    bool cuda = strcmp(options->device, "cuda") == 0;
    survey.target = driver_add_target(&driver, cuda ? DEVICE_CUDA : DEVICE_CPU);
    if (!survey.target || !check_requirements(context, &survey) ||
        !assemble(context, survey.target))
        return false;

    const Plan *preparing = program_plan(survey.target->program, FUNCTION_PREPARE);
    if (options->train && program_plan(survey.target->program, FUNCTION_STEP)) {
        add_launches(context->arena, &survey, FUNCTION_STEP);
    } else if (options->train) {
        add_launches(context->arena, &survey, FUNCTION_GRADIENT);
        add_launches(context->arena, &survey, FUNCTION_UPDATE);
    } else {
        add_launches(context->arena, &survey,
                     options->stream ? stream_function(&survey) : FUNCTION_RUN);
        survey.preparing_count = preparing ? preparing->kernels.count : 0;
    }
    (options->json ? print_json : print_text)(context, &survey);
    return true;
}
