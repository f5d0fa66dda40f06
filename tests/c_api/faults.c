// Makes each allocation, thread start and step of a write fail in turn.
// It is linked with --wrap for each function below, which catches the static models' own calls.
#include "flow.h"
#include "recall.h"
#include "tests/c_api/common.h"

#include <errno.h>
#include <glob.h>
#include <pthread.h>
#include <stdlib.h>

static struct {
    bool counting;
    int calls, failing_call, live_blocks;
} plan;

static bool fails(int cause)
{
    if (!plan.counting || ++plan.calls != plan.failing_call)
        return false;
    errno = cause;
    return true;
}

static void *counted(void *block)
{
    plan.live_blocks += plan.counting && block;
    return block;
}

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses): the linker's names
#define WRAP(result, name, ...)        \
    result __real_##name(__VA_ARGS__); \
    result __wrap_##name(__VA_ARGS__); \
    result __wrap_##name(__VA_ARGS__)

WRAP(void *, malloc, size_t bytes)
{
    return fails(ENOMEM) ? NULL : counted(__real_malloc(bytes));
}

WRAP(void *, calloc, size_t count, size_t size)
{
    return fails(ENOMEM) ? NULL : counted(__real_calloc(count, size));
}

WRAP(void *, aligned_alloc, size_t alignment, size_t bytes)
{
    return fails(ENOMEM) ? NULL : counted(__real_aligned_alloc(alignment, bytes));
}

WRAP(int, posix_memalign, void **block, size_t alignment, size_t bytes)
{
    *block = __wrap_aligned_alloc(alignment, bytes + -bytes % alignment);
    return *block ? 0 : ENOMEM;
}

WRAP(char *, strdup, const char *text)
{
    return fails(ENOMEM) ? NULL : counted(__real_strdup(text));
}

WRAP(void *, realloc, void *block, size_t bytes)
{
    if (fails(ENOMEM))
        return NULL;
    return block ? __real_realloc(block, bytes) : counted(__real_realloc(NULL, bytes));
}

WRAP(void, free, void *block)
{
    plan.live_blocks -= plan.counting && block;
    __real_free(block);
}

WRAP(int, pthread_create, pthread_t *thread, void *attributes, void *start, void *argument)
{
    return fails(EAGAIN) ? EAGAIN : __real_pthread_create(thread, attributes, start, argument);
}

WRAP(int, fsync, int file)
{
    return fails(EIO) ? -1 : __real_fsync(file);
}

WRAP(int, renameat, int from_folder, const char *from, int to_folder, const char *to)
{
    return fails(ENOSPC) ? -1 : __real_renameat(from_folder, from, to_folder, to);
}
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)

enum { MOST_SAMPLES = 128, LONG_TIME = 32 };

typedef struct {
    int64_t batch, time;
    float *x, probs[MOST_SAMPLES * CLASSES];
    int32_t labels[MOST_SAMPLES];
} Data;

static Data make_batch(void)
{
    // On the CPU, enough to start the threads.
    Data data = {.batch = on_cuda() ? 2 : MOST_SAMPLES, .time = on_cuda() ? TIME : LONG_TIME};
    data.x = make_data(data.batch * data.time * FEATURES, 0);
    return data;
}

// Each call that fails is made again, and must then do what it would have done.
#define INSIST(failures, call)                                   \
    while ((call) != NNC_OK && *net_error() && (failures)++ < 2) \
    continue

static int live_one_life(Data *data)
{
    int failures = 0;
    net_model *net = NULL;
    nnc_options options = test_options();
    INSIST(failures, net_create(&net, &options));
    INSIST(failures, net_set_metadata(net, "key", "value"));
    INSIST(failures, net_run(net, 1, data->time, data->x, data->probs));
    INSIST(failures, net_evaluate(net, data->batch, data->time, data->x, data->labels, NULL));
    INSIST(failures, net_set_learning_rate(net, 0.1));
    INSIST(failures, net_save_checkpoint(net, "faults.safetensors"));
    INSIST(failures, net_train_step(net, data->batch, data->time, data->x, data->labels, NULL));
    INSIST(failures, net_load_checkpoint(net, "faults.safetensors"));
    INSIST(failures, net_run(net, data->batch, data->time, data->x, data->probs));
    net_destroy(net);
    return failures;
}

START_TEST(any_one_failure_is_survived_without_a_leak)
{
    // Or each life would start the GPU's context anew, which takes a real driver most of a second.
    line_model *bystander = make_line();
    Data expected = make_batch();
    ck_assert_int_eq(live_one_life(&expected), 0);
    int reported = 0;
    do {
        Data data = expected;
        data.probs[0] = -1;
        plan.calls = 0, plan.failing_call++, plan.counting = true;
        int failures = live_one_life(&data);
        plan.counting = false;
        ck_assert_msg(failures <= 1 && plan.live_blocks == 0, "call %d: %d failures, %d leaks: %s",
                      plan.failing_call, failures, plan.live_blocks, net_error());
        ck_assert_mem_eq(data.probs, expected.probs, sizeof data.probs);
        ck_assert(glob(".nnc-*", 0, NULL, &(glob_t){0}) == GLOB_NOMATCH);
        reported += failures;
    } while (plan.calls >= plan.failing_call);
    // Only two threads, and flushing the folder, can be done without.
    ck_assert_int_ge(reported, plan.calls - 3);
    ck_assert_int_gt(reported, 30);
    free(expected.x);
    line_destroy(bystander);
}
END_TEST

START_TEST(sizes_already_seen_allocate_nothing)
{
    Data data = make_batch();
    net_model *net = make_net(0);
    int failures = 0;
    for (int round = 0; round < 2; round++) {
        plan.counting = round == 1;
        for (int64_t batch = 1; batch <= data.batch; batch *= 2) {
            failures += net_run(net, batch, data.time, data.x, data.probs) != NNC_OK;
            failures +=
                net_train_step(net, batch, data.time, data.x, data.labels, data.probs) != NNC_OK;
        }
    }
    plan.counting = false;
    ck_assert(failures == 0 && plan.calls == 0);
    net_destroy(net);
    free(data.x);
}
END_TEST

START_TEST(no_step_of_a_stream_allocates)
{
    const nnc_descriptor *model = _i ? recall_descriptor() : flow_descriptor();
    nnc_instance *instance;
    nnc_options options = test_options();
    options.threads = 1;
    ck_assert(!model->create(&instance, &options) && !model->reset(instance, (int64_t[]){1, 4}));
    float x[4 * FEATURES] = {0}, y[4 * FEATURES];
    int failures = 0;
    plan.counting = true;
    for (int i = 0; i < 200; i++)
        failures += model->call(instance, NNC_ENTRY_STREAM, (int64_t[]){1, 1 + i * i % 7 % 4},
                                (void *[]){x, y}, NULL) != NNC_OK;
    plan.counting = false;
    ck_assert(failures == 0 && plan.calls == 0);
    model->destroy(instance);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, any_one_failure_is_survived_without_a_leak);
    tcase_add_test(tests, sizes_already_seen_allocate_nothing);
    if (!on_cuda())
        tcase_add_loop_test(tests, no_step_of_a_stream_allocates, 0, 2);
}
