// Between these two calls, signals to this thread wait, and so cannot leave a job half done.
#pragma once

#include <signal.h>
#include <stddef.h>

static inline sigset_t hold_signals(void)
{
    sigset_t all, earlier;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &earlier);
    return earlier;
}

static inline void release_signals(sigset_t earlier)
{
    pthread_sigmask(SIG_SETMASK, &earlier, NULL);
}
