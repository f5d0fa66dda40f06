// What a run shows. Lines go to standard output, and the bar to standard error.
#include "train/single/progress.h"

#include "support/file.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static const double seconds_between_bars = 0.1, seconds_between_lines = 30;

// ---- The log ----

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

static bool open_log(Progress *progress, int64_t epochs_done)
{
    Context *context = progress->context;
    const char *path = context->options.log;
    Bytes earlier = {"", 0};
    if (epochs_done > 0 && file_is_regular(path) &&
        !succeeded(context, file_read(context->arena, path, SIZE_MAX, &earlier)))
        return false;
    const char *kept = lines_to_keep(context->arena, earlier.data, epochs_done);
    if (!succeeded(context, file_write(context->arena, path, kept, strlen(kept))))
        return false;
    progress->log = fopen(path, "ae");
    return progress->log || fail(context, "cannot add to '%s': %s", path, strerror(errno));
}

static void set_measure(json_t *record, const char *key, double value)
{
    if (isfinite(value))
        json_object_set_new(record, key, json_real(value));
}

// Takes the reference. A failure is reported at the end, since the weights matter more.
static void log_record(Progress *progress, json_t *record)
{
    if (progress->log) {
        json_dumpf(record, progress->log, JSON_REAL_PRECISION(9));
        fputc('\n', progress->log);
        if (fflush(progress->log) != 0 || (ferror(progress->log) && !progress->log_failure))
            progress->log_failure = errno;
    }
    json_decref(record);
}

// ---- The screen ----

static void print_duration(char *text, size_t size, double seconds)
{
    long long whole = llround(seconds);
    if (whole >= 3600)
        snprintf(text, size, "%lld:%02lld:%02lld", whole / 3600, whole / 60 % 60, whole % 60);
    else
        snprintf(text, size, "%lld:%02lld", whole / 60, whole % 60);
}

static void erase_bar(Progress *progress)
{
    if (progress->bar_shown)
        fputs("\r\033[K", stderr);
    progress->bar_shown = false;
}

static void draw_bar(Progress *progress, double fraction, const char *status)
{
    enum { WIDEST = 30 };
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    int columns = window.ws_col ? window.ws_col : 80, room = columns - (int)strlen(status) - 3;
    int width = room < WIDEST ? room : WIDEST;
    char bar[3 * WIDEST + 1] = "", *end = bar;
    for (int i = 0; i < width; i++)
        end = stpcpy(end, i < fraction * width ? "█" : "░");
    fprintf(stderr, "\r%s %.*s\033[K", bar, columns - 2, status);
    progress->bar_shown = true;
}

static void print_score(const char *prefix, Score score)
{
    if (!isnan(score.loss))
        printf("  %sloss %.6g", prefix, score.loss);
    if (!isnan(score.accuracy))
        printf("  %saccuracy %.4f", prefix, score.accuracy);
}

bool progress_start(Progress *progress, Context *context, int64_t epochs_done, int64_t first_step,
                    int64_t last_step)
{
    const char *terminal = getenv("TERM");
    *progress = (Progress){.context = context,
                           .on_terminal = isatty(STDERR_FILENO) &&
                                          !(terminal && strcmp(terminal, "dumb") == 0),
                           .first_step = first_step,
                           .last_step = last_step,
                           .start = seconds_now()};
    progress->drawn = progress->on_terminal ? 0 : progress->start;
    return !context->options.log || open_log(progress, epochs_done);
}

void progress_step(Progress *progress, int64_t epoch, int64_t step, double loss)
{
    double now = seconds_now();
    if (now - progress->drawn <
        (progress->on_terminal ? seconds_between_bars : seconds_between_lines))
        return;
    progress->drawn = now;
    double pace = (now - progress->start) / (double)(step - progress->first_step);
    char left[32], status[160];
    print_duration(left, sizeof left, pace * (double)(progress->last_step - step));
    snprintf(status, sizeof status, "epoch %lld, step %lld/%lld, loss %.4g, %s left",
             (long long)epoch, (long long)step, (long long)progress->last_step, loss, left);
    if (progress->on_terminal)
        draw_bar(progress, (double)step / (double)progress->last_step, status);
    else
        fprintf(stderr, "%s\n", status);
}

void progress_epoch(Progress *progress, const EpochRecord *record)
{
    erase_bar(progress);
    if (!progress->on_terminal)
        progress->drawn = seconds_now();
    long long epochs = progress->context->options.epochs;
    printf("epoch %*lld/%lld", snprintf(NULL, 0, "%lld", epochs), (long long)record->epoch, epochs);
    print_score("", record->training);
    print_score("validation ", record->validation);
    printf("  %.2f s%s\n", record->seconds, record->best ? "  best" : "");
    fflush(stdout);

    json_t *line =
        json_pack("{sI sI}", "epoch", (json_int_t)record->epoch, "step", (json_int_t)record->step);
    set_measure(line, "loss", record->training.loss);
    set_measure(line, "accuracy", record->training.accuracy);
    set_measure(line, "validation_loss", record->validation.loss);
    set_measure(line, "validation_accuracy", record->validation.accuracy);
    set_measure(line, "learning_rate", record->learning_rate);
    set_measure(line, "seconds", record->seconds);
    log_record(progress, line);
}

static void show_run(Progress *progress, const RunRecord *record)
{
    if (!isnan(record->test.loss)) {
        printf("test");
        print_score("", record->test);
        putchar('\n');
    }
    json_t *line = json_pack("{ss ss ss sI sI}", "stopped", record->reason, "model", record->model,
                             "device", record->device, "kept_epoch", (json_int_t)record->kept_epoch,
                             "kept_step", (json_int_t)record->kept_step);
    set_measure(line, "kept_validation_loss", record->kept_validation_loss);
    set_measure(line, "test_loss", record->test.loss);
    set_measure(line, "test_accuracy", record->test.accuracy);
    if (record->members)
        json_object_set_new(line, "members", record->members);
    log_record(progress, line);
}

bool progress_finish(Progress *progress, const RunRecord *record)
{
    erase_bar(progress);
    if (record)
        show_run(progress, record);
    if (!progress->log)
        return true;
    int cause = fclose(progress->log) == 0 ? progress->log_failure : errno;
    return !cause || fail(progress->context, "could not write all of '%s': %s",
                          progress->context->options.log, strerror(cause));
}
