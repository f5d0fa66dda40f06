// Threads that share one loop at a time.
//
// A loop is cut into a share for each thread, so that neighbouring loops find their data in the
// same cache. A thread that has done its share takes pieces from the others'. The caller can thus
// finish a loop alone, and never waits for a thread that is late, or that a fork left behind.
#include "runtime/cpu/pool.h"

#include <fcntl.h>
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    CACHE_LINE = 64,
    // Operations that take a few microseconds, well above the cost of handing them over.
    WORK_PER_PIECE = 1 << 17,
    MAX_PIECES_PER_SHARE = 4,
    // Long enough to bridge the gaps between a model's kernels.
    SPINS = 1 << 12,
};

typedef struct {
    _Alignas(CACHE_LINE) atomic_int unclaimed; // pieces of its share
    atomic_bool asleep;
    sem_t alarm;
    pthread_t thread;
    nnc_pool *pool;
} Worker;

// Stays as it is while any of its pieces is unfinished.
typedef struct {
    nnc_task *task;
    const void *arguments;
    int64_t count;
    int pieces_per_share, pieces;
    fenv_t mode;
} Loop;

struct nnc_pool {
    int threads;
    int running; // counts the caller; 0 until the others have been started
    pid_t process;
    char *scratch;
    size_t scratch_bytes;
    Loop loop;
    atomic_int shares;
    atomic_bool stopping;
    _Alignas(CACHE_LINE) atomic_int unfinished;
    Worker workers[]; // the first stands for the caller
};

static void pause_briefly(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

// Returns how many pieces of the share were left before this one, or 0 if there is none.
static int claim(Worker *owner)
{
    int left = atomic_load(&owner->unclaimed);
    while (left > 0 && !atomic_compare_exchange_weak(&owner->unclaimed, &left, left - 1))
        continue;
    return left;
}

// Returns the number of pieces that it did.
static int do_pieces(nnc_pool *pool, int self)
{
    const Loop *loop = &pool->loop;
    int done = 0, shares = atomic_load(&pool->shares);
    for (int i = 0; i < shares; i++) {
        int share = (self + i) % shares;
        for (int left; (left = claim(&pool->workers[share])) > 0;) {
            // The loop cannot end before this thread's count is in, so it is the same for all.
            if (done++ == 0 && self != 0)
                fesetenv(&loop->mode);
            int64_t piece = (share + 1) * loop->pieces_per_share - left;
            loop->task(loop->arguments, loop->count * piece / loop->pieces,
                       loop->count * (piece + 1) / loop->pieces,
                       pool->scratch + self * pool->scratch_bytes);
        }
    }
    atomic_fetch_sub(&pool->unfinished, done);
    return done;
}

static bool is_wanted(Worker *worker)
{
    return atomic_load(&worker->unclaimed) > 0 || atomic_load(&worker->pool->stopping);
}

static void wait_until_wanted(Worker *worker)
{
    for (int i = 0; i < SPINS; i++) {
        if (is_wanted(worker))
            return;
        pause_briefly();
    }
    // Whoever clears `asleep` decides: if that is the caller, a post is on its way.
    atomic_store(&worker->asleep, true);
    if (!is_wanted(worker) || !atomic_exchange(&worker->asleep, false))
        while (sem_wait(&worker->alarm) != 0)
            continue;
}

static void wake(Worker *worker)
{
    if (atomic_load(&worker->asleep) && atomic_exchange(&worker->asleep, false))
        sem_post(&worker->alarm);
}

static void *work_until_stopped(void *argument)
{
    Worker *worker = argument;
    nnc_pool *pool = worker->pool;
    while (!atomic_load(&pool->stopping)) {
        do_pieces(pool, (int)(worker - pool->workers));
        wait_until_wanted(worker);
    }
    return NULL;
}

// If the system refuses some threads, the pool makes do with fewer.
static void start_workers(nnc_pool *pool)
{
    // The host's signals are for its own threads.
    sigset_t all, earlier;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &earlier);
    pool->process = getpid();
    for (pool->running = 1; pool->running < pool->threads; pool->running++) {
        Worker *worker = &pool->workers[pool->running];
        worker->pool = pool;
        atomic_store(&worker->asleep, false);
        sem_init(&worker->alarm, 0, 0);
        if (pthread_create(&worker->thread, NULL, work_until_stopped, worker) != 0)
            break;
    }
    pthread_sigmask(SIG_SETMASK, &earlier, NULL);
}

static void share_loop(nnc_pool *pool, int shares)
{
    fegetenv(&pool->loop.mode);
    atomic_store(&pool->shares, shares);
    atomic_store(&pool->unfinished, pool->loop.pieces);
    for (int i = 0; i < shares; i++) {
        atomic_store(&pool->workers[i].unclaimed, pool->loop.pieces_per_share);
        wake(&pool->workers[i]);
    }
    bool alone = do_pieces(pool, 0) == pool->loop.pieces;
    for (int spins = 0; atomic_load(&pool->unfinished) > 0;) {
        if (spins++ < SPINS)
            pause_briefly();
        else
            sched_yield();
    }
    // A forked child has no workers. It starts its own for the next loop.
    if (alone && getpid() != pool->process)
        pool->running = 0;
}

void nnc_pool_run(nnc_pool *pool, nnc_task *task, const void *arguments, int64_t count,
                  int64_t work)
{
    int64_t pieces = nnc_minimum(count, work / WORK_PER_PIECE);
    if (pool->threads == 1 || pieces < 2) {
        if (count > 0)
            task(arguments, 0, count, pool->scratch);
        return;
    }
    if (pool->running == 0)
        start_workers(pool);
    int shares = (int)nnc_minimum(pool->running, pieces);
    int each = (int)nnc_minimum(pieces / shares, MAX_PIECES_PER_SHARE);
    pool->loop = (Loop){.task = task,
                        .arguments = arguments,
                        .count = count,
                        .pieces_per_share = each,
                        .pieces = shares * each};
    share_loop(pool, shares);
}

// The workers' scratch memory follows them.
nnc_pool *nnc_pool_create(int threads, size_t scratch_bytes)
{
    size_t bytes = sizeof(nnc_pool) + threads * sizeof(Worker);
    size_t each = (scratch_bytes / CACHE_LINE + 1) * CACHE_LINE;
    void *block;
    if (posix_memalign(&block, CACHE_LINE, bytes + threads * each) != 0)
        return NULL;
    nnc_pool *pool = memset(block, 0, bytes);
    pool->threads = threads;
    pool->scratch_bytes = each;
    pool->scratch = (char *)block + bytes;
    return pool;
}

void nnc_pool_destroy(nnc_pool *pool)
{
    if (!pool)
        return;
    int running = pool->running > 1 && pool->process == getpid() ? pool->running : 0;
    atomic_store(&pool->stopping, true);
    for (int i = 1; i < running; i++)
        wake(&pool->workers[i]);
    for (int i = 1; i < running; i++) {
        pthread_join(pool->workers[i].thread, NULL);
        sem_destroy(&pool->workers[i].alarm);
    }
    free(pool);
}

char *nnc_pool_scratch(const nnc_pool *pool)
{
    return pool->scratch;
}

void nnc_pool_fill_scratch(nnc_pool *pool, unsigned char byte)
{
    memset(pool->scratch, byte, pool->threads * pool->scratch_bytes);
}

// Spinning threads beyond a container's quota would use it up and stall the caller.
static int64_t quota_in_cores(void)
{
    int file = open("/sys/fs/cgroup/cpu.max", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return NNC_MAX_THREADS;
    char line[64] = "", *rest = line;
    int64_t quota = pread(file, line, sizeof line - 1, 0) > 0 ? strtoll(line, &rest, 10) : 0;
    int64_t period = strtoll(rest, NULL, 10);
    close(file);
    return quota > 0 && period > 0 ? (quota + period - 1) / period : NNC_MAX_THREADS;
}

int nnc_available_cores(void)
{
    cpu_set_t allowed;
    int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : sysconf(_SC_NPROCESSORS_ONLN);
    cores = nnc_minimum(cores, nnc_minimum(quota_in_cores(), NNC_MAX_THREADS));
    return (int)nnc_maximum(cores, 1);
}
