// Prints what the compiler has to say: results on standard output, and the rest on standard error.
#pragma once

#include "driver/context.h"

#include <pthread.h>

typedef struct {
    Listener listener;

    // On a terminal, a thread keeps one line up to date while a long compilation lasts.
    bool has_ticker;
    pthread_t ticker;
    pthread_mutex_t lock; // over the rest, and over standard error
    pthread_cond_t woken;
    const char *step; // NULL between compilations
    int64_t done, total;
    double start;
    bool line_is_drawn, closing;
} Terminal;

void terminal_open(Terminal *terminal);
void terminal_close(Terminal *terminal);
