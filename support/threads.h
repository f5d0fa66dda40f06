// Shares out independent tasks among the cores that this process may use.
#pragma once

#include "support/rescue.h"
#include "support/watcher.h"

#include <locale.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

enum { MOST_THREADS = 16 };

size_t usable_cores(void);

// Does tasks [0, count), starting them in order, and returns when all are done. The watcher hears
// of them as the parts of `step`.
typedef void NumberedTask(size_t number, void *context);
void run_side_by_side(size_t count, NumberedTask *task, void *context, Watcher watcher,
                      const char *step);

// The same in two halves, between which the caller does other work.
typedef struct {
    NumberedTask *task;
    void *context;
    size_t count;
    locale_t locale; // the caller's, where a new thread would have the process's
    pthread_t threads[MOST_THREADS];
    size_t started;
    atomic_size_t next, done, threads_ended;
    sem_t news; // of a task or a thread that has ended
    atomic_bool abandoned;
    Emergency emergency; // the first
} TaskQueue;

void start_tasks(TaskQueue *queue, size_t count, NumberedTask *task, void *context, size_t threads);
void finish_tasks(TaskQueue *queue, Watcher watcher, const char *step);
// Waits only for the tasks that have begun. A zeroed or finished queue has none.
void cancel_tasks(TaskQueue *queue);
