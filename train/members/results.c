// How the members fared: a table with a row for each, and their spread on screen and in the log.
#include "train/members/cohort.h"
#include "train/spread.h"

#include <math.h>

static const char *const end_names[END_COUNT] = {
    [END_NONE] = "interrupted", [END_VALIDATION] = "validation", [END_GRADIENT] = "gradient",
    [END_DAMPING] = "damping",  [END_DIVERGED] = "diverged",     [END_EPOCHS] = "epochs"};

static const char *const part_names[PART_UNUSED] = {"training", "validation", "test"};

static bool has_loss(const Record *record, SplitPart part)
{
    return record->end != END_DIVERGED && isfinite(record->losses[part]);
}

double mean_loss(const Cohort *cohort, SplitPart part)
{
    double sum = 0, count = 0;
    for (int64_t member = 0; member < cohort->total; member++) {
        if (has_loss(&cohort->records[member], part)) {
            sum += cohort->records[member].losses[part];
            count++;
        }
    }
    return count > 0 ? sum / count : NAN;
}

// ---- The table ----

typedef struct {
    const char *name;
    double *values;
} Column;

typedef LIST(Column) ColumnList;

static void write_row(Writer *writer, const Cohort *cohort, int64_t member, ColumnList settings)
{
    const Record *record = &cohort->records[member];
    writer_print(writer, "%lld,%lld", (long long)member,
                 (long long)cohort->parts[member][PART_TRAINING].count);
    for (SplitPart part = 0; part < PART_UNUSED; part++) {
        writer_append(writer, ",");
        if (has_loss(record, part))
            writer_print(writer, "%.9g", record->losses[part]);
    }
    writer_print(writer, ",%lld,%lld,%s", (long long)record->epochs, (long long)record->best_epoch,
                 end_names[record->end]);
    FOR_EACH (setting, settings)
        writer_print(writer, ",%.7g", setting.values[member]);
    writer_blank_line(writer);
}

bool write_member_table(const Cohort *cohort, const char *path)
{
    Arena *arena = cohort->context->arena;
    Writer writer = {.arena = arena};
    writer_append(&writer, "member,training_samples,training_loss,validation_loss,test_loss,"
                           "epochs,best_epoch,stopped");
    ColumnList settings = {0};
    for (const Setting *setting = member_settings; setting->name; setting++) {
        if (!model_variable(cohort->whole, setting->variable))
            continue;
        Column column = {setting->name, NEW_ARRAY(arena, double, (size_t)cohort->total)};
        if (!get_each(cohort->whole, setting->variable, column.values))
            return false;
        LIST_PUSH(arena, settings, column);
        writer_print(&writer, ",%s", column.name);
    }
    writer_blank_line(&writer);
    for (int64_t member = 0; member < cohort->total; member++)
        write_row(&writer, cohort, member, settings);
    return succeeded(cohort->context, file_write(arena, path, writer_text(&writer), writer.length));
}

// ---- The spread ----

json_t *spread_json(const Cohort *cohort)
{
    json_int_t counts[END_COUNT] = {0};
    json_t *ends = json_object(), *epochs = json_array();
    for (int64_t member = 0; member < cohort->total; member++) {
        counts[cohort->records[member].end]++;
        json_array_append_new(epochs, json_integer(cohort->records[member].epochs));
    }
    for (End end = 0; end < END_COUNT; end++)
        if (counts[end])
            json_object_set_new(ends, end_names[end], json_integer(counts[end]));
    json_t *spread = json_pack("{sI so so}", "count", (json_int_t)cohort->total, "stopped", ends,
                               "epochs", epochs);
    for (SplitPart part = 0; part < PART_UNUSED; part++) {
        json_t *losses = json_array();
        for (int64_t member = 0; member < cohort->total; member++) {
            const Record *record = &cohort->records[member];
            json_array_append_new(losses, has_loss(record, part) ? json_real(record->losses[part])
                                                                 : json_null());
        }
        json_object_set_new(
            spread, arena_format(cohort->context->arena, "%s_loss", part_names[part]), losses);
    }
    return spread;
}

void print_spread(const Cohort *cohort)
{
    Arena *arena = cohort->context->arena;
    json_t *members = spread_json(cohort), *count;
    const char *name, *separator = "";
    printf("%lld member%s stopped by", (long long)cohort->total, cohort->total == 1 ? "" : "s");
    json_object_foreach(json_object_get(members, "stopped"), name, count)
    {
        printf("%s %s: %lld", separator, name, (long long)json_integer_value(count));
        separator = ",";
    }
    putchar('\n');
    for (SplitPart part = 0; part < PART_UNUSED; part++) {
        const char *key = arena_format(arena, "%s_loss", part_names[part]);
        Spread spread = spread_of(arena, json_object_get(members, key));
        if (spread.count)
            printf("%-10s loss  least %.6g  median %.6g  most %.6g\n", part_names[part],
                   spread_quantile(&spread, 0), spread_quantile(&spread, 0.5),
                   spread_quantile(&spread, 1));
    }
    json_decref(members);
}
