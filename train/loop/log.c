// Writes the log, which nnc report reads.
#include "train/loop/log.h"

#include "support/file.h"

#include <errno.h>
#include <math.h>
#include <string.h>

// The lines of an earlier log that a resumed run will not repeat.
static const char *lines_to_keep(Arena *arena, const char *earlier, int64_t epochs_done)
{
    Writer kept = {.arena = arena};
    StringList lines = split_at(arena, earlier, '\n');
    FOR_EACH (line, lines) {
        json_t *record = json_loads(line, 0, NULL);
        json_int_t epoch = json_integer_value(json_object_get(record, "epoch"));
        if (epoch >= 1 && epoch <= epochs_done)
            writer_line(&kept, "%s", line);
        json_decref(record);
    }
    return writer_text(&kept);
}

bool log_open(TrainingLog *log, Context *context, int64_t epochs_done)
{
    *log = (TrainingLog){.context = context};
    const char *path = context->options.log;
    if (!path || context->ranks.rank > 0)
        return true;
    Bytes earlier = {"", 0};
    if (epochs_done > 0 && file_is_regular(path) &&
        !succeeded(context, file_read(context->arena, path, SIZE_MAX, &earlier)))
        return false;
    const char *kept = lines_to_keep(context->arena, earlier.data, epochs_done);
    if (!succeeded(context, file_write(context->arena, path, kept, strlen(kept))))
        return false;
    log->file = fopen(path, "ae");
    return log->file || fail(context, "cannot add to '%s': %s", path, strerror(errno));
}

static void set_measure(json_t *line, const char *key, double value)
{
    if (isfinite(value))
        json_object_set_new(line, key, json_real(value));
}

// Takes the reference. A failure is reported at the end, since the weights matter more.
static void write_line(TrainingLog *log, json_t *line)
{
    if (log->file) {
        json_dumpf(line, log->file, JSON_REAL_PRECISION(9));
        fputc('\n', log->file);
        if (fflush(log->file) != 0 || (ferror(log->file) && !log->failure))
            log->failure = errno;
    }
    json_decref(line);
}

void log_epoch(TrainingLog *log, const nnc_epoch *epoch)
{
    json_t *line =
        json_pack("{sI sI}", "epoch", (json_int_t)epoch->epoch, "step", (json_int_t)epoch->step);
    set_measure(line, "loss", epoch->training.loss);
    set_measure(line, "accuracy", epoch->training.accuracy);
    set_measure(line, "validation_loss", epoch->validation.loss);
    set_measure(line, "validation_accuracy", epoch->validation.accuracy);
    for (const nnc_metric *metric = epoch->metrics; metric->name; metric++) {
        Arena *arena = log->context->arena;
        set_measure(line, arena_format(arena, "metric_%s", metric->name), metric->training);
        set_measure(line, arena_format(arena, "validation_metric_%s", metric->name),
                    metric->validation);
    }
    set_measure(line, "learning_rate", epoch->learning_rate);
    set_measure(line, "seconds", epoch->seconds);
    write_line(log, line);
}

void log_outcome(TrainingLog *log, const Model *model, const nnc_outcome *outcome,
                 int64_t kept_step, json_t *details)
{
    static const char *const reasons[] = {
        [NNC_STOP_NONE] = "interrupted",   [NNC_STOP_PATIENCE] = "patience",
        [NNC_STOP_GRADIENT] = "converged", [NNC_STOP_DAMPING] = "converged",
        [NNC_STOP_DIVERGED] = "diverged",  [NNC_STOP_EPOCHS] = "epochs"};
    json_t *line = json_pack("{ss ss ss sI sI}", "stopped", reasons[outcome->stop], "model",
                             model->library->name, "device",
                             model->library->device_text(model->instance), "kept_epoch",
                             (json_int_t)outcome->kept_epoch, "kept_step", (json_int_t)kept_step);
    set_measure(line, "kept_validation_loss", outcome->validation.loss);
    set_measure(line, "test_loss", outcome->test.loss);
    set_measure(line, "test_accuracy", outcome->test.accuracy);
    json_object_update(line, details);
    write_line(log, line);
}

bool log_close(TrainingLog *log)
{
    if (!log->file)
        return true;
    int cause = fclose(log->file) == 0 ? log->failure : errno;
    log->file = NULL;
    return !cause || fail(log->context, "could not write all of '%s': %s",
                          log->context->options.log, strerror(cause));
}
