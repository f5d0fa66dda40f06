// Notes the signals that ask training to stop.
#include "train/single/signals.h"

#include "support/arena.h"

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

int signal_caught(void)
{
    return caught_signal;
}
