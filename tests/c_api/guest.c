// A model is a good guest in a process: among threads, forks, other models and the caller's modes.
#include "tests/c_api/common.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fenv.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __SANITIZE_THREAD__
static const bool under_thread_sanitizer = true;
#else
static const bool under_thread_sanitizer = false;
#endif

// Enough work for the thread pool.
enum { LARGE_BATCH = 128, LONG_TIME = 64 };

typedef struct {
    float loss, probs[LARGE_BATCH * CLASSES];
} Results;

static bool step_and_run(net_model *net, int64_t batch, int64_t time, Results *results)
{
    float *x = make_data(batch * time * FEATURES, 0);
    *results = (Results){0};
    bool worked = !net_train_step(net, batch, time, x, (int32_t[LARGE_BATCH]){1}, &results->loss) &&
                  !net_run(net, batch, time, x, results->probs);
    free(x);
    return worked;
}

static int count_entries(const char *path)
{
    DIR *folder = opendir(path);
    ck_assert_ptr_nonnull(folder);
    int count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static void *work_alone(void *results)
{
    net_model *net = make_net(0);
    ck_assert_str_eq(net_error(), "");
    ck_assert(step_and_run(net, BATCH, TIME, results));
    ASSERT_FAILS(net, net_run(net, -1, 1, NULL, NULL), NNC_ERROR_SIZE, "batch is -1");
    net_destroy(net);
    return NULL;
}

START_TEST(eight_threads_share_nothing)
{
    Results results[8];
    pthread_t threads[8];
    for (int i = 0; i < 8; i++)
        ck_assert(pthread_create(&threads[i], NULL, work_alone, &results[i]) == 0);
    for (int i = 0; i < 8; i++) {
        pthread_join(threads[i], NULL);
        ck_assert_mem_eq(&results[i], &results[0], sizeof *results);
    }
    ck_assert_str_eq(net_error(), "");
}
END_TEST

START_TEST(the_thread_count_changes_no_bit)
{
    Results results[2];
    for (int i = 0; i < 2; i++) {
        net_model *net;
        nnc_options options = test_options();
        options.threads = i ? 5 : 1;
        int before = count_entries("/proc/self/task");
        ASSERT_OK(net, net_create(&net, &options));
        ck_assert(step_and_run(net, LARGE_BATCH, LONG_TIME, &results[i]));
        int started = count_entries("/proc/self/task") - before;
        ck_assert(i ? started >= 4 : started == 0);
        net_destroy(net);
    }
    ck_assert_mem_eq(&results[0], &results[1], sizeof *results);
}
END_TEST

START_TEST(a_child_forked_after_a_threaded_run_goes_on)
{
    net_model *net = make_net(0);
    Results parents, childs;
    ck_assert(step_and_run(net, LARGE_BATCH, LONG_TIME, &parents));
    int channel[2], status;
    ck_assert(pipe(channel) == 0);
    pid_t child = fork();
    if (child == 0) {
        bool worked = step_and_run(net, LARGE_BATCH, LONG_TIME, &childs);
        net_destroy(net);
        _exit(!worked || write(channel[1], &childs, sizeof childs) != sizeof childs);
    }
    ck_assert(step_and_run(net, LARGE_BATCH, LONG_TIME, &parents));
    ck_assert(waitpid(child, &status, 0) == child && status == 0);
    ck_assert(read(channel[0], &childs, sizeof childs) == sizeof childs);
    ck_assert_mem_eq(&parents, &childs, sizeof parents);
    net_destroy(net);
}
END_TEST

static const nnc_descriptor *open_model(const char *name, void **library)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%s/model.so", getenv("NNC_TEST_MODELS"), name);
    *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    ck_assert_msg(*library, "%s", dlerror());
    const nnc_descriptor *descriptor =
        ((nnc_describe_function *)dlsym(*library, NNC_DESCRIBE_SYMBOL))();
    ck_assert_int_eq(descriptor->abi_version, NNC_ABI_VERSION);
    ck_assert_str_eq(descriptor->name, name);
    return descriptor;
}

// The shared net must agree with the static one, while another model.so is open beside it.
static void load_run_and_unload(const float *x, const float *expected)
{
    void *libraries[2];
    const nnc_descriptor *line = open_model("line", &libraries[0]);
    const nnc_descriptor *net = open_model("net", &libraries[1]);
    nnc_instance *instances[2];
    nnc_options options = test_options();
    ck_assert(!line->create(&instances[0], &options) && !net->create(&instances[1], &options));
    float probs[BATCH * CLASSES];
    void *tensors[] = {(void *)x, NULL, probs};
    ck_assert(!net->call(instances[1], NNC_ENTRY_RUN, (int64_t[]){BATCH, TIME}, tensors, NULL));
    ck_assert_mem_eq(probs, expected, sizeof probs);
    ck_assert(line->load(instances[0], "absent") == NNC_ERROR_FILE && !*net->error());
    line->destroy(instances[0]);
    net->destroy(instances[1]);
    ck_assert(dlclose(libraries[0]) == 0 && dlclose(libraries[1]) == 0);
}

START_TEST(libraries_of_one_name_load_and_unload_without_leaks)
{
    net_model *net = make_net(0);
    float *x = make_data(BATCH * TIME * FEATURES, 0), expected[BATCH * CLASSES];
    run_net(net, expected);
    size_t bytes = 0;
    int files = count_entries("/proc/self/fd");
    for (int round = 0; round < (on_cuda() ? 3 : 60); round++) {
        load_run_and_unload(x, expected);
        if (round == 0 && on_cuda()) // the driver opens files of its own when it first needs them
            files = count_entries("/proc/self/fd");
        if (round == 20) // the loader's tables have grown by now
            bytes = mallinfo2().uordblks;
    }
    // The driver keeps memory of its own.
    ck_assert(on_cuda() || mallinfo2().uordblks <= bytes + 256);
    ck_assert_int_eq(count_entries("/proc/self/fd"), files);
    free(x);
    net_destroy(net);
}
END_TEST

static bool keeps_denormals(void)
{
    volatile float small = 0x1p-126F;
    return small / 4 * 4 != 0;
}

START_TEST(the_floating_point_mode_is_left_as_found)
{
    void *library;
    open_model("line", &library);
    ck_assert(keeps_denormals());
    fesetround(FE_UPWARD);
    net_model *net = make_net(0);
    Results results;
    ck_assert(step_and_run(net, on_cuda() ? BATCH : LARGE_BATCH, LONG_TIME, &results));
    net_destroy(net);
    ck_assert(keeps_denormals() && fegetround() == FE_UPWARD);
    dlclose(library);
}
END_TEST

#define DRIVER(name, type, ...) ck_assert(((type)driver_function(name))(__VA_ARGS__) == 0)
typedef int (*NumberCall)(int), (*HandleCall)(void *), (*CreateCall)(void **, int);

static void assert_current_context(void *expected)
{
    void *context = &context;
    DRIVER("cuCtxGetCurrent", HandleCall, &context);
    ck_assert_ptr_eq(context, expected);
}

START_TEST(the_callers_context_stays_current)
{
    // None, or that of the last GPU, which is not the model's if there are two.
    void *context = NULL;
    int gpus = 0;
    DRIVER("cuInit", NumberCall, 0);
    DRIVER("cuDeviceGetCount", HandleCall, &gpus);
    if (_i) {
        DRIVER("cuDevicePrimaryCtxRetain", CreateCall, &context, gpus - 1);
        DRIVER("cuCtxSetCurrent", HandleCall, context);
    }
    net_model *net = make_net(0);
    assert_current_context(context);
    step_net(net, 0);
    ck_assert(net_run(net, 1, TIME, NULL, NULL) != NNC_OK);
    assert_current_context(context);
    net_destroy(net);
    assert_current_context(context);
    if (_i)
        DRIVER("cuDevicePrimaryCtxRelease_v2", NumberCall, gpus - 1);
}
END_TEST

START_TEST(work_on_device_pointers_is_queued_on_the_callers_stream)
{
    enum { NON_BLOCKING = 1 };
    void *context, *stream, *x, *y;
    DRIVER("cuInit", NumberCall, 0);
    DRIVER("cuDevicePrimaryCtxRetain", CreateCall, &context, 0);
    DRIVER("cuCtxSetCurrent", HandleCall, context);
    DRIVER("cuStreamCreate", CreateCall, &stream, NON_BLOCKING);
    line_model *line;
    nnc_options options = test_options();
    options.stream = stream;
    ASSERT_OK(line, line_create(&line, &options));
    const nnc_descriptor *descriptor = line_descriptor();
    nnc_instance *instance = (nnc_instance *)line;
    ASSERT_OK(line, descriptor->allocate(instance, 2 * sizeof(float), &x));
    ASSERT_OK(line, descriptor->allocate(instance, sizeof(float), &y));
    ASSERT_OK(line, descriptor->copy(instance, x, (float[]){0, 0}, 2 * sizeof(float)));
    ASSERT_OK(line, line_set(line, "y.bias", &(float){3}, sizeof(float)));
    ASSERT_OK(line, line_run(line, 1, x, y));

    float result = 0;
    DRIVER("cuStreamSynchronize", HandleCall, stream);
    DRIVER("cuMemcpyDtoH_v2", int (*)(void *, void *, size_t), &result, y, sizeof result);
    ck_assert(result == 3);
    descriptor->release(instance, x);
    descriptor->release(instance, y);
    line_destroy(line);
    DRIVER("cuStreamDestroy_v2", HandleCall, stream);
    DRIVER("cuDevicePrimaryCtxRelease_v2", NumberCall, 0);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, eight_threads_share_nothing);
    tcase_add_test(tests, libraries_of_one_name_load_and_unload_without_leaks);
    tcase_add_test(tests, the_floating_point_mode_is_left_as_found);
    if (on_cuda()) {
        tcase_add_loop_test(tests, the_callers_context_stays_current, 0, 2);
        tcase_add_test(tests, work_on_device_pointers_is_queued_on_the_callers_stream);
    } else {
        tcase_add_test(tests, the_thread_count_changes_no_bit);
        if (!under_thread_sanitizer) // which cannot follow threads that start after such a fork
            tcase_add_test(tests, a_child_forked_after_a_threaded_run_goes_on);
    }
}
