// nnc plan: the launches of one call at given sizes, with what each holds and why it ends.
#include "cli/commands/commands.h"
#include "driver/sizes.h"
#include "driver/survey.h"
#include "train/calibrate.h"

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
    if (report->floor_unit)
        printf("     floor     %.1f µs modelled, for %s\n", report->floor_microseconds,
               report->floor_unit);
    if (launch->kernel->end_reason)
        printf("     ends      %s\n", launch->kernel->end_reason);
}

static void print_text(Context *context, const Survey *survey)
{
    Arena *arena = context->arena;
    printf("%s on %s, %s, %s\n", survey->target.program->module->name, context->options.device,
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
    json_t *object =
        json_pack("{ss ss so ss? ss?}", "name", launch->kernel->identifier, "function",
                  function_name(launch->function), "layers", words_json(launch->layers), "schedule",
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
    if (launch->report.floor_unit) {
        json_object_set_new(object, "floor_us", json_real(launch->report.floor_microseconds));
        json_object_set_new(object, "floor_unit", json_string(launch->report.floor_unit));
    }
    if (launch->report.symbol)
        json_object_set_new(object, "symbol", json_string(launch->report.symbol));
    return object;
}

static void print_json(Context *context, const Survey *survey)
{
    json_t *launches = json_array();
    FOR_EACH (launch, survey->launches)
        json_array_append_new(launches, launch_json(&launch));
    json_t *object = json_pack("{ss ss so so}", "model", survey->target.program->module->name,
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

bool command_plan(Context *context)
{
    Survey survey;
    if ((context->options.calibration_data.count > 0 && !calibrate(context)) ||
        !survey_call(context, &survey))
        return false;
    (context->options.json ? print_json : print_text)(context, &survey);
    return true;
}
