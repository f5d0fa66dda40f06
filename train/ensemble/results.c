// How the members fared: a table with a row for each, and the same as JSON.
#include "train/ensemble/results.h"

#include "train/ensemble/settings.h"

#include <math.h>

static const char *const stop_names[] = {
    [NNC_STOP_NONE] = "interrupted",  [NNC_STOP_PATIENCE] = "validation",
    [NNC_STOP_GRADIENT] = "gradient", [NNC_STOP_DAMPING] = "damping",
    [NNC_STOP_DIVERGED] = "diverged", [NNC_STOP_EPOCHS] = "epochs"};

bool record_has_loss(const MemberRecord *record, SplitPart part)
{
    return record->stop != NNC_STOP_DIVERGED && isfinite(record->scores[part].loss);
}

// ---- The table ----

typedef struct {
    const char *name;
    double *values;
} SettingColumn;

typedef LIST(SettingColumn) SettingColumnList;

static void write_row(Writer *writer, const Trainer *trainer, int64_t member,
                      SettingColumnList settings)
{
    const MemberRecord *record = &trainer->records[member];
    writer_print(writer, "%lld,%lld", (long long)member,
                 (long long)trainer->parts[PART_TRAINING][member].count);
    for (SplitPart part = 0; part <= PART_TEST; part++) {
        writer_append(writer, ",");
        if (record_has_loss(record, part))
            writer_print(writer, "%.9g", record->scores[part].loss);
    }
    writer_print(writer, ",%lld,%lld,%s", (long long)record->epochs, (long long)record->kept_epoch,
                 stop_names[record->stop]);
    FOR_EACH (setting, settings)
        writer_print(writer, ",%.7g", setting.values[member]);
    writer_blank_line(writer);
}

bool write_member_table(const Trainer *trainer, const char *path)
{
    Arena *arena = trainer->context->arena;
    Writer writer = {.arena = arena};
    writer_append(&writer, "member,training_samples,training_loss,validation_loss,test_loss,"
                           "epochs,best_epoch,stopped");
    SettingColumnList settings = {0};
    for (const MemberSetting *setting = member_settings; setting->name; setting++) {
        if (!model_variable(trainer->cohort.whole, setting->variable))
            continue;
        SettingColumn column = {setting->name,
                                NEW_ARRAY(arena, double, (size_t)trainer->cohort.total)};
        if (!get_each(trainer->cohort.whole, setting->variable, column.values))
            return false;
        LIST_PUSH(arena, settings, column);
        writer_print(&writer, ",%s", column.name);
    }
    writer_blank_line(&writer);
    for (int64_t member = 0; member < trainer->cohort.total; member++)
        write_row(&writer, trainer, member, settings);
    return succeeded(trainer->context,
                     file_write(arena, path, writer_text(&writer), writer.length));
}

// ---- JSON ----

json_t *members_json(const Trainer *trainer)
{
    json_t *ends = json_object(), *epochs = json_array();
    for (int64_t member = 0; member < trainer->cohort.total; member++)
        json_array_append_new(epochs, json_integer(trainer->records[member].epochs));
    for (nnc_stop stop = 0; stop < COUNT_OF(stop_names); stop++)
        if (count_stops(trainer, stop) > 0)
            json_object_set_new(ends, stop_names[stop], json_integer(count_stops(trainer, stop)));
    static const char *const keys[] = {"training_loss", "validation_loss", "test_loss"};
    json_t *spread = json_pack("{sI so so}", "count", (json_int_t)trainer->cohort.total, "stopped",
                               ends, "epochs", epochs);
    for (SplitPart part = 0; part <= PART_TEST; part++) {
        json_t *losses = json_array();
        for (int64_t member = 0; member < trainer->cohort.total; member++) {
            const MemberRecord *record = &trainer->records[member];
            json_array_append_new(losses, record_has_loss(record, part)
                                              ? json_real(record->scores[part].loss)
                                              : json_null());
        }
        json_object_set_new(spread, keys[part], losses);
    }
    return spread;
}
