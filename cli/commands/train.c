// nnc train: shows a run, and stops it on a signal. Lines go to standard output, and the bar to
// standard error.
#include "cli/commands/commands.h"
#include "support/text.h"
#include "train/ensemble/results.h"
#include "train/ensemble/spread.h"
#include "train/media/sources.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

// ---- Signals ----

// A signal handler has nowhere else to write.
static volatile sig_atomic_t caught_signal;

static void catch_signal(int number)
{
    caught_signal = number;
}

// A second Ctrl-C ends the process at once, which still leaves a whole file.
static void catch_signals(void)
{
    struct sigaction action = {.sa_handler = catch_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    // These may well come twice: from a terminal and its shell, or to a process and its group.
    action.sa_flags = SA_RESTART;
    static const int requests[] = {SIGTERM, SIGHUP, SIGXCPU, SIGUSR1, SIGUSR2};
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        struct sigaction earlier;
        if (sigaction(requests[i], NULL, &earlier) == 0 && earlier.sa_handler != SIG_IGN) // nohup
            sigaction(requests[i], &action, NULL);
    }
    signal(SIGPIPE, SIG_IGN);
}

// ---- Progress ----

static const double seconds_between_lines = 30;

typedef struct {
    const Trainer *trainer;
    bool on_terminal, bar_shown;
    double start, printed; // times
} TrainingDisplay;

static void erase_bar(TrainingDisplay *display)
{
    if (display->bar_shown)
        fputs("\r\033[K", stderr);
    display->bar_shown = false;
}

static void draw_bar(TrainingDisplay *display, double fraction, const char *status)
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
    display->bar_shown = true;
}

static void print_duration(char *text, size_t size, double seconds)
{
    long long whole = llround(seconds);
    if (whole >= 3600)
        snprintf(text, size, "%lld:%02lld:%02lld", whole / 3600, whole / 60 % 60, whole % 60);
    else
        snprintf(text, size, "%lld:%02lld", whole / 60, whole % 60);
}

static bool show_step(const nnc_step *step, void *data)
{
    TrainingDisplay *display = data;
    double now = seconds_now();
    double pace = (now - display->start) / (double)(step->step - display->trainer->first_step);
    char left[32], status[160];
    print_duration(left, sizeof left, pace * (double)(step->last_step - step->step));
    snprintf(status, sizeof status, "epoch %lld, step %lld/%lld, loss %.4g, %s left",
             (long long)step->epoch, (long long)step->step, (long long)step->last_step, step->loss,
             left);
    if (display->on_terminal) {
        draw_bar(display, (double)step->step / (double)step->last_step, status);
    } else if (now - display->printed >= seconds_between_lines) {
        fprintf(stderr, "%s\n", status);
        display->printed = now;
    }
    return !caught_signal;
}

static void print_score(const char *prefix, nnc_score score)
{
    if (!isnan(score.loss))
        printf("  %sloss %.6g", prefix, score.loss);
    if (!isnan(score.accuracy))
        printf("  %saccuracy %.4f", prefix, score.accuracy);
}

static bool show_epoch(const nnc_epoch *epoch, void *data)
{
    TrainingDisplay *display = data;
    erase_bar(display);
    display->printed = seconds_now();
    long long epochs = display->trainer->context->options.epochs;
    printf("epoch %*lld/%lld", snprintf(NULL, 0, "%lld", epochs), (long long)epoch->epoch, epochs);
    print_score("", epoch->training);
    for (const nnc_metric *metric = epoch->metrics; metric->name; metric++)
        printf("  %s %.6g", metric->name, metric->training);
    print_score("validation ", epoch->validation);
    for (const nnc_metric *metric = epoch->metrics; metric->name; metric++)
        if (!isnan(epoch->validation.loss))
            printf("  validation %s %.6g", metric->name, metric->validation);
    printf("  %.2f s%s\n", epoch->seconds, epoch->best ? "  best" : "");
    fflush(stdout);
    return !caught_signal;
}

// ---- The start and the end ----

static void show_start(const Trainer *trainer)
{
    const Options *options = &trainer->context->options;
    fputs(text_made_safe(trainer->context->arena, describe_media(&trainer->dataset), "\n"), stdout);
    if (trainer->cohort.whole->library->members ||
        (!options->split && options->validation.count + options->test.count == 0))
        return;
    printf("%lld samples train, %lld validate and %lld test\n",
           (long long)trainer->parts[PART_TRAINING]->count,
           (long long)trainer->parts[PART_VALIDATION]->count,
           (long long)trainer->parts[PART_TEST]->count);
    if (trainer->stepwise && isfinite(trainer->records->best.loss))
        printf("the starting weights have validation loss %.6g\n", trainer->records->best.loss);
}

static void show_spread(const Trainer *trainer)
{
    static const char *const parts[] = {"training", "validation", "test"};
    Arena *arena = trainer->context->arena;
    json_t *members = members_json(trainer), *count;
    const char *name, *separator = "";
    long long total = trainer->cohort.total;
    printf("%lld member%s stopped by", total, total == 1 ? "" : "s");
    json_object_foreach(json_object_get(members, "stopped"), name, count)
    {
        printf("%s %s: %lld", separator, name, (long long)json_integer_value(count));
        separator = ",";
    }
    putchar('\n');
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        const char *key = arena_format(arena, "%s_loss", parts[i]);
        Spread spread = spread_of(arena, json_object_get(members, key));
        if (spread.count)
            printf("%-10s loss  least %.6g  median %.6g  most %.6g\n", parts[i],
                   spread_quantile(&spread, 0), spread_quantile(&spread, 0.5),
                   spread_quantile(&spread, 1));
    }
    json_decref(members);
}

static void show_end(const Trainer *trainer)
{
    const Options *options = &trainer->context->options;
    const WeightsDestination *destination = &trainer->destination;
    if (!isnan(trainer->outcome.test.loss)) {
        printf("test");
        print_score("", trainer->outcome.test);
        for (size_t i = 0; trainer->metrics[i].name; i++)
            printf("  %s %.6g", trainer->metrics[i].name, trainer->metric_means[PART_TEST][i]);
        putchar('\n');
    }
    if (trainer->cohort.whole->library->members)
        show_spread(trainer);
    else if (trainer->outcome.stop == NNC_STOP_PATIENCE)
        printf("stopped early: %lld epochs without a better validation loss\n",
               (long long)options->patience);
    if (trainer->merit == MERIT_UNCHANGED)
        printf("no epoch did better than the starting weights\n");
    if (destination->saved == options->output)
        printf("saved %s to %s\n", trainer->kept_text, options->output);
    else if (!destination->saved && destination->holds_start)
        printf("%s is left as it is\n", options->output);
}

static bool run_and_show(Trainer *trainer)
{
    const char *terminal = getenv("TERM");
    TrainingDisplay display = {
        trainer, isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0),
        .start = seconds_now(), .printed = seconds_now()};
    deliver_messages(trainer->context);
    show_start(trainer);
    catch_signals();
    bool done = trainer_run(trainer, (nnc_callbacks){show_epoch, show_step, &display}, true);
    erase_bar(&display);
    if (!trainer->concluded || trainer->outcome.stop == NNC_STOP_DIVERGED)
        return false;
    if (trainer->outcome.stop == NNC_STOP_NONE) {
        trainer->context->failure_status = STATUS_SIGNALLED + caught_signal;
        return false;
    }
    show_end(trainer);
    return done;
}

static bool train(Model *model)
{
    Trainer trainer;
    bool done = trainer_start(&trainer, model) && run_and_show(&trainer);
    trainer_destroy(&trainer);
    return done;
}

bool command_train(Context *context)
{
    if (!succeeded(context, ranks_start(context->arena, &context->ranks)))
        return false;
    if (context->ranks.rank > 0 && !freopen("/dev/null", "w", stdout)) // rank 0 speaks for all
        return fail(context, "cannot open /dev/null");
    if (!context->options.output)
        return misuse(context, "-o FILE is missing: it names where the trained weights go");
    return trainer_check_options(context) && with_model(context, true, train);
}
