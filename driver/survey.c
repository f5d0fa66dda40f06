#include "driver/survey.h"

#include "driver/sizes.h"
#include "ir/tensor/found.h"

#include <string.h>

static int64_t evaluate(const Survey *survey, const Size *size)
{
    return size_at(survey->target.program->module, size, survey->sizes);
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
    const Module *module = survey->target.program->module;
    FOR_EACH (requirement, module->requirements) {
        if (!context->options.train && (requirement.training_only || requirement.uses_targets))
            continue;
        if (size_is_found(requirement.left) || size_is_found(requirement.right))
            continue; // such sizes are only guessed here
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

static void join_launch(Arena *arena, Launch *launch, const Launch *next)
{
    launch->flops += next->flops;
    launch->bytes += next->bytes;
    FOR_EACH (layer, next->layers)
        add_layer(arena, &launch->layers, layer);
}

static void add_plan(Arena *arena, Survey *survey, const Plan *plan)
{
    const Program *program = survey->target.program;
    Backend *backend = survey->target.backend;
    FOR_EACH (kernel, plan->kernels) {
        Launch launch = {.kernel = kernel,
                         .function = plan->function,
                         .layers = kernel_layers(arena, kernel),
                         .report = backend->report(backend, program, kernel, survey->sizes),
                         .flops = evaluate(survey, kernel_flops(program->module->sizes, kernel)),
                         .bytes = evaluate(survey, kernel_bytes(program->module->sizes, kernel)),
                         .repeats = kernel->loop ? evaluate(survey, kernel->loop->extent) : 1};
        survey->flops += launch.flops;
        survey->bytes += launch.bytes;
        if (launch.report.joins_previous) {
            join_launch(arena, &LIST_LAST(survey->launches), &launch);
            continue;
        }
        launch.repeats = launch.report.takes_all_steps ? 1 : launch.repeats;
        LIST_PUSH(arena, survey->launches, launch);
        survey->launch_count += launch.repeats * (1 + launch.report.further_launches);
        survey->modelled_microseconds +=
            (double)launch.repeats * launch.report.modelled_microseconds;
    }
    int64_t workspace_bytes = evaluate(survey, plan->workspace_bytes);
    if (workspace_bytes > survey->workspace_bytes)
        survey->workspace_bytes = workspace_bytes;
}

static void add_launches(Arena *arena, Survey *survey, FunctionKind function)
{
    const Program *program = survey->target.program;
    const Module *module = program->module;
    FOR_EACH (plan, program->plans)
        if (module_finds_sizes(module) &&
            function_is_early_phase(module, module_find_function(module, plan->name)))
            add_plan(arena, survey, plan);
    if (program_plan(program, function))
        add_plan(arena, survey, program_plan(program, function));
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
    SymbolList symbols = sizes_of_calls(module);
    FOR_EACH (symbol, symbols)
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
    const Module *module = survey->target.program->module;
    const Symbol *batch = module_batch(module);
    bool single = size_at(module, module->streaming.time->value, survey->sizes) == 1 &&
                  (!batch || size_at(module, batch->value, survey->sizes) == 1);
    return single && module_function(module, FUNCTION_STREAM_STEP) ? FUNCTION_STREAM_STEP
                                                                   : FUNCTION_STREAM;
}

static void add_call(Context *context, Survey *survey)
{
    const Options *options = &context->options;
    const Program *program = survey->target.program;
    if (options->train && program_plan(program, FUNCTION_STEP)) {
        add_launches(context->arena, survey, FUNCTION_STEP);
    } else if (options->train) {
        add_launches(context->arena, survey, FUNCTION_GRADIENT);
        add_launches(context->arena, survey, FUNCTION_UPDATE);
    } else {
        add_launches(context->arena, survey,
                     options->stream ? stream_function(survey) : FUNCTION_RUN);
        const Plan *preparing = program_plan(program, FUNCTION_PREPARE);
        survey->preparing_count = preparing ? preparing->kernels.count : 0;
    }
}

bool survey_call(Context *context, Survey *survey)
{
    const Options *options = &context->options;
    *survey = (Survey){0};
    Driver driver;
    if (!driver_start(&driver, context, options->train, NULL))
        return false;
    if (options->train && !module_function(driver.module, FUNCTION_GRADIENT))
        return fail(context, "%s has no train statement, so no training step", options->path);
    if (options->stream && !module_function(driver.module, FUNCTION_STREAM))
        return refuse_stream(context, driver.module->streaming.refusal);
    if (!find_sizes(context, driver.module, survey))
        return false;
    bool cuda = strcmp(options->device, "cuda") == 0;
    const LibraryTarget *target = driver_add_target(&driver, cuda ? DEVICE_CUDA : DEVICE_CPU);
    if (!target)
        return false;
    survey->driver = driver;
    survey->target = *target;
    if (!check_requirements(context, survey) || !assemble(context, target))
        return false;
    add_call(context, survey);
    end_steps(context);
    return true;
}
