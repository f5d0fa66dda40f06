// The thread pool does every item once, whatever the threads are up to.
#include "runtime/cpu/pool.h"
#include "tests/unit/suite.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_ITEMS = 1000, SCRATCH_BYTES = 100, MUCH_WORK = 1 << 30 };

typedef struct {
    int visits[MOST_ITEMS];
    atomic_int tasks, bad_scratch;
} Tally;

static void count_visits(const void *arguments, int64_t begin, int64_t end, char *scratch)
{
    Tally *tally = (Tally *)arguments;
    memset(scratch, (char)begin, SCRATCH_BYTES);
    for (int64_t i = begin; i < end; i++)
        tally->visits[i]++;
    tally->tasks++;
    tally->bad_scratch += (uintptr_t)scratch % 64 != 0 || scratch[SCRATCH_BYTES - 1] != (char)begin;
}

static bool visits_each_once(nnc_pool *pool, int count, int64_t work)
{
    Tally tally = {0};
    nnc_pool_run(pool, count_visits, &tally, count, work);
    for (int i = 0; i < MOST_ITEMS; i++)
        if (tally.visits[i] != (i < count))
            return false;
    return tally.bad_scratch == 0;
}

START_TEST(every_item_is_done_once)
{
    nnc_pool *pool = nnc_pool_create(_i, SCRATCH_BYTES);
    for (int count = 0; count <= MOST_ITEMS; count += 1 + count / 16) {
        ck_assert(visits_each_once(pool, count, (int64_t)count * 5000));
        ck_assert(visits_each_once(pool, count, MUCH_WORK));
        if (count % 7 == 0)
            usleep(1000); // the workers fall asleep
    }
    nnc_pool_destroy(pool);
}
END_TEST

START_TEST(small_work_is_one_task)
{
    nnc_pool *pool = nnc_pool_create(4, SCRATCH_BYTES);
    Tally tally = {0};
    nnc_pool_run(pool, count_visits, &tally, MOST_ITEMS, 10000);
    ck_assert_int_eq(tally.tasks, 1);
    nnc_pool_destroy(pool);
}
END_TEST

typedef struct {
    atomic_int arrived;
    int modes[2];
} Meeting;

// Ends only if two threads are in it at once.
static void meet(const void *arguments, int64_t begin, int64_t end, char *scratch)
{
    (void)end, (void)scratch;
    Meeting *meeting = (Meeting *)arguments;
    meeting->modes[begin] = fegetround();
    meeting->arrived++;
    while (meeting->arrived < 2)
        sched_yield();
}

START_TEST(workers_wake_and_take_the_callers_rounding_mode)
{
    nnc_pool *pool = nnc_pool_create(2, SCRATCH_BYTES);
    const int modes[] = {FE_TONEAREST, FE_UPWARD, FE_TONEAREST};
    for (int i = 0; i < 3; i++) {
        Meeting meeting = {0};
        fesetround(modes[i]);
        nnc_pool_run(pool, meet, &meeting, 2, MUCH_WORK);
        ck_assert(meeting.modes[0] == modes[i] && meeting.modes[1] == modes[i]);
        usleep(20000);
    }
    nnc_pool_destroy(pool);
}
END_TEST

START_TEST(a_forked_child_finishes_loops_and_destroys_the_pool)
{
    nnc_pool *pool = nnc_pool_create(4, SCRATCH_BYTES);
    ck_assert(visits_each_once(pool, MOST_ITEMS, MUCH_WORK));
    pid_t child = fork();
    if (child == 0) {
        bool right = _i == 0 || visits_each_once(pool, MOST_ITEMS, MUCH_WORK);
        nnc_pool_destroy(pool);
        _exit(!right);
    }
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
    ck_assert(visits_each_once(pool, MOST_ITEMS, MUCH_WORK));
    nnc_pool_destroy(pool);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, every_item_is_done_once, 1, 6);
    tcase_add_test(tests, small_work_is_one_task);
    tcase_add_test(tests, workers_wake_and_take_the_callers_rounding_mode);
    tcase_add_loop_test(tests, a_forked_child_finishes_loops_and_destroys_the_pool, 0, 2);
}
