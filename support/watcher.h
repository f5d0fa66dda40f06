// Whoever is to hear how long work is getting on. It is told on the thread that asked for the work.
#pragma once

#include <stddef.h>

// Zeroed, it is nobody.
typedef struct {
    void (*tell)(void *data, const char *step, size_t done, size_t total);
    void *data;
} Watcher;

// `total` is 0 for a step that has no parts to count.
static inline void watcher_tell(Watcher watcher, const char *step, size_t done, size_t total)
{
    if (watcher.tell)
        watcher.tell(watcher.data, step, done, total);
}
