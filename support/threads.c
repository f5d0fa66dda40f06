#include "support/threads.h"

#include "support/rescue.h"

#include <locale.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>

// NVIDIA's compilers recurse deeply on large kernels, and each call takes some 200 MB.
enum { STACK_BYTES = 64 << 20, MOST_THREADS = 16 };

typedef struct {
    NumberedTask *task;
    void *context;
    size_t count;
    locale_t locale; // the caller's, where a new thread would have the process's
    atomic_size_t next, done, threads_ended;
    sem_t news; // of a task or a thread that has ended
    atomic_bool abandoned;
    Emergency emergency; // the first
} Queue;

size_t usable_cores(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (size_t)CPU_COUNT(&allowed) : 1;
}

static void take_tasks(void *argument)
{
    Queue *queue = argument;
    for (size_t number; (number = atomic_fetch_add(&queue->next, 1)) < queue->count;) {
        queue->task(number, queue->context);
        atomic_fetch_add(&queue->done, 1);
        sem_post(&queue->news);
    }
}

static void *run_thread(void *argument)
{
    Queue *queue = argument;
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

void run_side_by_side(size_t count, NumberedTask *task, void *context, Watcher watcher,
                      const char *step)
{
    Queue queue = {.task = task, .context = context, .count = count, .locale = uselocale(NULL)};
    sem_init(&queue.news, 0, 0);
    pthread_t threads[MOST_THREADS];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    size_t started = 0, cores = usable_cores();
    while (started < count && started < cores && started < MOST_THREADS &&
           pthread_create(&threads[started], &attributes, run_thread, &queue) == 0)
        started++;
    pthread_attr_destroy(&attributes);
    if (!started)
        take_tasks(&queue);
    for (; atomic_load(&queue.threads_ended) < started; sem_wait(&queue.news))
        watcher_tell(watcher, step, atomic_load(&queue.done), count);
    for (size_t i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    sem_destroy(&queue.news);
    if (queue.abandoned)
        abandon(&queue.emergency);
}
