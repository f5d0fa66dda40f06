#include "cli/terminal.h"

#include "support/hold_signals.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

// The line counts whole seconds, so a compilation of less than one shows nothing.
enum { SECONDS_BETWEEN_LINES = 1 };

// ---- The line of progress ----

static bool can_redraw_lines(void)
{
    const char *kind = getenv("TERM");
    return isatty(STDERR_FILENO) && !(kind && strcmp(kind, "dumb") == 0);
}

static void draw_line(Terminal *terminal, double seconds)
{
    char parts[64] = "", line[160];
    if (terminal->total > 0)
        snprintf(parts, sizeof parts, ", %lld of %lld", (long long)terminal->done,
                 (long long)terminal->total);
    snprintf(line, sizeof line, "nnc: %s%s (%.0f s)", terminal->step, parts, seconds);
    // A line that wrapped could not be erased.
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    fprintf(stderr, "\r%.*s\033[K", window.ws_col ? window.ws_col - 1 : (int)sizeof line, line);
    terminal->line_is_drawn = true;
}

static void erase_line(Terminal *terminal)
{
    if (terminal->line_is_drawn)
        fputs("\r\033[K", stderr);
    terminal->line_is_drawn = false;
}

static void *tick(void *argument)
{
    Terminal *terminal = argument;
    pthread_mutex_lock(&terminal->lock);
    while (!terminal->closing) {
        double seconds = seconds_now() - terminal->start;
        if (terminal->step && seconds >= SECONDS_BETWEEN_LINES)
            draw_line(terminal, seconds);
        struct timespec next;
        clock_gettime(CLOCK_MONOTONIC, &next);
        next.tv_sec += SECONDS_BETWEEN_LINES;
        pthread_cond_clockwait(&terminal->woken, &terminal->lock, CLOCK_MONOTONIC, &next);
    }
    pthread_mutex_unlock(&terminal->lock);
    return NULL;
}

static void note_progress(Listener *listener, const char *step, int64_t done, int64_t total)
{
    Terminal *terminal = (Terminal *)listener;
    pthread_mutex_lock(&terminal->lock);
    if (!terminal->step)
        terminal->start = seconds_now();
    terminal->step = step;
    terminal->done = done;
    terminal->total = total;
    if (!step)
        erase_line(terminal);
    pthread_mutex_unlock(&terminal->lock);
}

// ---- Messages and results ----

static void print(Terminal *terminal, const char *text, FILE *stream)
{
    pthread_mutex_lock(&terminal->lock);
    erase_line(terminal);
    fputs(text, stream);
    pthread_mutex_unlock(&terminal->lock);
}

static void print_messages(Listener *listener, const Diagnostics *diagnostics)
{
    const char *no_colour = getenv("NO_COLOR");
    Writer writer = {.arena = diagnostics->arena};
    diagnostics_write(diagnostics, &writer, can_redraw_lines() && !(no_colour && *no_colour));
    print((Terminal *)listener, writer_text(&writer), stderr);
}

static void print_output(Listener *listener, const char *text)
{
    print((Terminal *)listener, text, stdout);
}

void terminal_open(Terminal *terminal)
{
    *terminal = (Terminal){.listener = {print_messages, print_output, note_progress},
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .woken = PTHREAD_COND_INITIALIZER};
    // The ticker must take no signal that the main thread is holding back.
    sigset_t signals = hold_signals();
    terminal->has_ticker =
        can_redraw_lines() && pthread_create(&terminal->ticker, NULL, tick, terminal) == 0;
    release_signals(signals);
}

void terminal_close(Terminal *terminal)
{
    pthread_mutex_lock(&terminal->lock);
    erase_line(terminal);
    terminal->closing = true;
    pthread_cond_signal(&terminal->woken);
    pthread_mutex_unlock(&terminal->lock);
    if (terminal->has_ticker)
        pthread_join(terminal->ticker, NULL);
}
