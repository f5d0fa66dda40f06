#include "support/threads.h"

#include <sched.h>

// NVIDIA's compilers recurse deeply on large kernels, and each call takes some 200 MB.
enum { STACK_BYTES = 64 << 20 };

size_t usable_cores(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (size_t)CPU_COUNT(&allowed) : 1;
}

static void take_tasks(void *argument)
{
    TaskQueue *queue = argument;
    for (size_t number; (number = atomic_fetch_add(&queue->next, 1)) < queue->count;) {
        queue->task(number, queue->context);
        atomic_fetch_add(&queue->done, 1);
        sem_post(&queue->news);
    }
}

static void *run_thread(void *argument)
{
    TaskQueue *queue = argument;
    uselocale(queue->locale);
    Emergency emergency;
    if (!rescue_run(take_tasks, queue, &emergency) && !atomic_exchange(&queue->abandoned, true)) {
        atomic_store(&queue->next, queue->count);
        queue->emergency = emergency;
    }
    atomic_fetch_add(&queue->threads_ended, 1);
    sem_post(&queue->news);
    return NULL;
}

static void join_threads(void *argument)
{
    TaskQueue *queue = argument;
    if (!queue->task)
        return;
    atomic_store(&queue->next, queue->count);
    for (size_t i = 0; i < queue->started; i++)
        pthread_join(queue->threads[i], NULL);
    sem_destroy(&queue->news);
    queue->task = NULL;
}

void start_tasks(TaskQueue *queue, size_t count, NumberedTask *task, void *context, size_t threads)
{
    *queue = (TaskQueue){task, context, count, .locale = uselocale(NULL)};
    sem_init(&queue->news, 0, 0);
    rescue_add(join_threads, queue);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    while (queue->started < count && queue->started < threads && queue->started < MOST_THREADS &&
           pthread_create(&queue->threads[queue->started], &attributes, run_thread, queue) == 0)
        queue->started++;
    pthread_attr_destroy(&attributes);
}

void cancel_tasks(TaskQueue *queue)
{
    rescue_forget(queue);
    join_threads(queue);
}

void finish_tasks(TaskQueue *queue, Watcher watcher, const char *step)
{
    if (!queue->started)
        take_tasks(queue);
    for (; atomic_load(&queue->threads_ended) < queue->started; sem_wait(&queue->news))
        watcher_tell(watcher, step, atomic_load(&queue->done), queue->count);
    cancel_tasks(queue);
    if (queue->abandoned)
        abandon(&queue->emergency);
}

void run_side_by_side(size_t count, NumberedTask *task, void *context, Watcher watcher,
                      const char *step)
{
    TaskQueue queue;
    start_tasks(&queue, count, task, context, usable_cores());
    finish_tasks(&queue, watcher, step);
}
