// The library saves the variables; the run's settings and standing ride along as its metadata.
#include "train/loop/checkpoint.h"

#include <stdlib.h>
#include <string.h>

static const char metadata_key[] = "run";

static const struct {
    const char *option;
    bool fixed; // it decides which samples come when, so a resumed run cannot change it
} settings[] = {
    {"--seed", true},    {"--batch", true},        {"--split", true},   {"--no-shuffle", true},
    {"--epochs", false}, {"--patience", false},    {"--lr", false},     {"--schedule", false},
    {"--decay", false},  {"--decay-every", false}, {"--warmup", false}, {"--samples", true},
};

bool checkpoint_save(const Model *model, const Standing *standing, const char *path)
{
    Context *context = model->context;
    if (context->ranks.rank > 0)
        return true;
    json_t *given = json_object();
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        const char *text = options_text(&context->options, settings[i].option);
        if (text)
            json_object_set_new(given, settings[i].option, json_string(text));
    }
    json_t *run = json_pack(
        "{sI sI sI sI sf so}", "samples", (json_int_t)standing->samples, "epoch",
        (json_int_t)standing->epoch, "step", (json_int_t)standing->step, "samples_done",
        (json_int_t)standing->samples_done, "loss_sum", standing->loss_sum, "settings", given);
    if (standing->earlier_steps) {
        json_t *steps = json_array();
        for (int64_t member = 0; member < model->library->members; member++)
            json_array_append_new(steps, json_real(standing->earlier_steps[member]));
        json_object_set_new(run, "earlier_steps", steps);
    }
    if (standing->has_validation)
        json_object_set_new(run, "validation", json_true());
    if (standing->checksum)
        json_object_set_new(run, "checksum", json_integer(standing->checksum));
    char *text = json_dumps(run, JSON_COMPACT); // with every digit
    json_decref(run);
    nnc_status status = model->library->set_metadata(model->instance, metadata_key, text);
    free(text);
    return model_ok(model, status) &&
           succeeded(context, folder_create(context->arena, path_folder(context->arena, path))) &&
           model_ok(model, model->library->save_checkpoint(model->instance, path));
}

static bool inherit_settings(Context *context, const json_t *saved)
{
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        const char *option = settings[i].option;
        const char *before = json_string_value(json_object_get(saved, option));
        const char *now = options_given(&context->options, option);
        if (!now && before && !options_set(context, option, arena_string(context->arena, before)))
            return false;
        if (now && settings[i].fixed && (!before || strcmp(now, before) != 0)) {
            misuse(context, "--resume cannot change %s, which was %s", option,
                   before ? before : "not given");
            report_help(&context->diagnostics, "to start anew from these weights, use --weights");
            return false;
        }
    }
    return true;
}

static int64_t count_in(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_integer(value) ? json_integer_value(value) : -1;
}

bool checkpoint_resume(const Model *model, Standing *standing)
{
    Context *context = model->context;
    const char *path = context->options.resume;
    if (!model_ok(model, model->library->load_checkpoint(model->instance, path)))
        return false;
    const char *text = model->library->get_metadata(model->instance, metadata_key);
    if (!text)
        return true; // a program saved it, so the epochs start afresh
    json_t *run = json_loads(text, 0, NULL);
    *standing =
        (Standing){.samples = count_in(run, "samples"),
                   .has_validation = json_is_true(json_object_get(run, "validation")),
                   .checksum = (uint32_t)json_integer_value(json_object_get(run, "checksum")),
                   .epoch = count_in(run, "epoch"),
                   .step = count_in(run, "step"),
                   .samples_done = count_in(run, "samples_done"),
                   .loss_sum = json_number_value(json_object_get(run, "loss_sum"))};
    const json_t *earlier = json_object_get(run, "earlier_steps");
    if (earlier)
        standing->earlier_steps =
            NEW_ARRAY(context->arena, double, (size_t)model->library->members);
    for (int64_t member = 0; earlier && member < model->library->members; member++)
        standing->earlier_steps[member] =
            json_number_value(json_array_get(earlier, (size_t)member));
    bool whole = standing->samples > 0 && standing->epoch >= 0 && standing->step >= 0 &&
                 standing->samples_done >= 0;
    bool resumed = whole ? inherit_settings(context, json_object_get(run, "settings"))
                         : fail(context, "the record of the run in '%s' is damaged", path);
    json_decref(run);
    return resumed;
}

bool tell_of_skipped_steps(const Model *model)
{
    const nnc_variable *variable = model_variable(model, "training.skipped");
    if (!variable)
        return true;
    int32_t *counts = arena_allocate(model->context->arena, variable->bytes, 1), most = 0;
    if (!model_ok(model,
                  model->library->get(model->instance, variable->name, counts, variable->bytes)))
        return false;
    for (size_t i = 0; i < variable->bytes / sizeof *counts; i++)
        most = counts[i] > most ? counts[i] : most;
    if (most > 0)
        notify(model->context,
               "%s%d step%s overflowed f16, and lowered the loss scale in place of an update",
               variable->bytes > sizeof *counts ? "in each member, up to " : "", most,
               most > 1 ? "s" : "");
    return true;
}
