// Notes the signals that ask training to stop.
#include "train/single/signals.h"

#include <signal.h>
#include <stddef.h>

// A signal handler has nowhere else to write.
static volatile sig_atomic_t caught_signal;

static void catch_signal(int number)
{
    caught_signal = number;
}

void catch_signals(void)
{
    struct sigaction action = {.sa_handler = catch_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
}

int signal_caught(void)
{
    return caught_signal;
}
