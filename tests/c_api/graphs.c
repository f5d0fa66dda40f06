// How calls reach a GPU: as graphs, inside the caller's capture, and from the host's memory.
#include "flow.h"
#include "recall.h"
#include "tests/c_api/common.h"
#include "wide.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { INPUTS = BATCH * TIME * FEATURES, OUTPUTS = BATCH * CLASSES };
static const int32_t labels[BATCH] = {0, 1, 2, 0, 1, 2};

// ---- The caller's side of the driver ----

#define DRIVER(name, ...)                                                        \
    do {                                                                         \
        void *words[4] = {__VA_ARGS__};                                          \
        int (*function)(void *, void *, void *, void *) = driver_function(name); \
        ck_assert_int_eq(function(words[0], words[1], words[2], words[3]), 0);   \
    } while (0)
#define NUMBER(value) ((void *)(uintptr_t)(value)) // NOLINT(performance-no-int-to-ptr)

static void *stream;

static nnc_options start_stream(void)
{
    enum { NON_BLOCKING = 1 };
    void *context;
    DRIVER("cuInit", NULL);
    DRIVER("cuDevicePrimaryCtxRetain", &context, NULL);
    DRIVER("cuCtxSetCurrent", context);
    DRIVER("cuStreamCreate", &stream, NUMBER(NON_BLOCKING));
    nnc_options options = test_options();
    options.stream = stream;
    return options;
}

static void *on_gpu(const void *data, size_t bytes)
{
    void *memory;
    DRIVER("cuMemAlloc_v2", &memory, NUMBER(bytes));
    if (data)
        DRIVER("cuMemcpyHtoDAsync_v2", memory, (void *)data, NUMBER(bytes), stream);
    return memory;
}

static float *data_on_gpu(size_t count, int seed)
{
    float *data = make_data(count, seed), *memory = on_gpu(data, count * sizeof *data);
    free(data);
    return memory;
}

static void assert_holds(void *memory, const float *expected, size_t count)
{
    float actual[count];
    DRIVER("cuMemcpyDtoHAsync_v2", actual, memory, NUMBER(sizeof actual), stream);
    DRIVER("cuStreamSynchronize", stream);
    ck_assert_mem_eq(actual, expected, sizeof actual);
}

// In the strictest mode, so that the capture ends in an error after any call that it forbids.
static void begin_capture(void)
{
    DRIVER("cuStreamBeginCapture_v2", stream, NULL);
}

static void *end_capture(void)
{
    void *graph, *executable;
    DRIVER("cuStreamEndCapture", stream, &graph);
    DRIVER("cuGraphInstantiateWithFlags", &executable, graph, NULL);
    return executable;
}

// Checks how often the call was made since the last check of it. A real driver does not say.
static void assert_calls(const char *name, long *seen, long expected)
{
    long (*count)(const char *) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "gpusim_count_calls");
    long now = count ? count(name) : 0;
    ck_assert_msg(!count || expected < 0 || now - *seen == expected, "%ld calls of %s, not %ld",
                  now - *seen, name, expected);
    *seen = now;
}

enum { ANY = -1 };

static void assert_launches(long kernels, long graphs, long instantiations, long updates)
{
    static long seen[4];
    assert_calls("cuLaunchKernelEx", &seen[0], kernels);
    assert_calls("cuGraphLaunch", &seen[1], graphs);
    assert_calls("cuGraphInstantiateWithFlags", &seen[2], instantiations);
    assert_calls("cuGraphExecKernelNodeSetParams", &seen[3], updates);
}

// ---- A model on that stream, and its twin, which launches kernel by kernel ----

typedef struct {
    net_model *net, *twin;
    float *x, *probs, *loss;
    int32_t *labels;
} Pair;

static Pair make_pair(void)
{
    nnc_options options = start_stream();
    Pair pair = {.x = data_on_gpu(INPUTS, 0),
                 .probs = on_gpu(NULL, sizeof(float[OUTPUTS])),
                 .loss = on_gpu(NULL, sizeof(float)),
                 .labels = on_gpu(labels, sizeof labels)};
    ASSERT_OK(net, net_create(&pair.net, &options));
    setenv("NNC_GRAPHS", "0", true);
    pair.twin = make_net(0);
    unsetenv("NNC_GRAPHS");
    return pair;
}

static void destroy_pair(Pair pair)
{
    ck_assert_msg(!strstr(net_device_text(pair.net), "without"), "%s", net_device_text(pair.net));
    net_destroy(pair.net);
    net_destroy(pair.twin);
}

static void assert_ran_as_twin(Pair pair)
{
    float expected[OUTPUTS];
    run_net(pair.twin, expected);
    assert_holds(pair.probs, expected, OUTPUTS);
}

static nnc_status run(Pair pair)
{
    return net_run(pair.net, BATCH, TIME, pair.x, pair.probs);
}

static nnc_status step(Pair pair)
{
    return net_train_step(pair.net, BATCH, TIME, pair.x, pair.labels, pair.loss);
}

// Moves the workspace, and the arenas too unless they are pinned down.
static void disturb(Pair pair)
{
    float *x = make_data(8 * INPUTS, 0), probs[4 * OUTPUTS];
    ASSERT_OK(net, net_gradient(pair.twin, 4 * BATCH, 2 * TIME, x, (int32_t[4 * BATCH]){0}, NULL));
    ASSERT_OK(net, net_gradient(pair.net, 4 * BATCH, 2 * TIME, x, (int32_t[4 * BATCH]){0}, NULL));
    ASSERT_OK(net, net_run(pair.net, 4 * BATCH, 2 * TIME, x, probs));
    step_net(pair.twin, 9);
    ASSERT_OK(net, net_save_checkpoint(pair.twin, "twin.safetensors"));
    ASSERT_OK(net, net_load_checkpoint(pair.net, "twin.safetensors"));
    free(x);
}

// ---- Graphs ----

START_TEST(a_step_is_one_launch_whatever_changes)
{
    Pair pair = make_pair();
    for (int number = 0; number < 5; number++) {
        if (number == 2)
            pair.x = data_on_gpu(INPUTS, number);
        if (number == 3) {
            ASSERT_OK(net, net_set_learning_rate(pair.net, 0.5));
            ASSERT_OK(net, net_set_learning_rate(pair.twin, 0.5));
        }
        if (number == 4)
            disturb(pair);
        assert_launches(ANY, ANY, ANY, ANY);
        ASSERT_OK(net, step(pair));
        assert_launches(0, 1, number == 0, number == 2 || number == 4 ? ANY : 0);
        assert_holds(pair.loss, &(float){step_net(pair.twin, number < 2 ? 0 : 2)}, 1);
    }
    pair.x = data_on_gpu(INPUTS, 0);
    ASSERT_OK(net, run(pair));
    assert_ran_as_twin(pair);
    destroy_pair(pair);
}
END_TEST

START_TEST(a_single_kernel_needs_no_graph)
{
    line_model *line = make_line();
    float y;
    ASSERT_OK(line, line_run(line, 1, (float[]){0, 0}, &y));
    assert_launches(ANY, ANY, ANY, ANY);
    ASSERT_OK(line, line_run(line, 1, (float[]){1, 1}, &y));
    assert_launches(1, 0, 0, 0);
    ck_assert(y == 1.5F);
    line_destroy(line);
}
END_TEST

START_TEST(a_full_cache_turns_its_graphs_to_new_sizes)
{
    enum { SIZES = 20, CACHED = 16 };
    Pair pair = make_pair();
    float *x = make_data(2 * (TIME + SIZES) * FEATURES, 0), losses[2];
    for (int time = TIME; time < TIME + SIZES; time++) {
        assert_launches(ANY, ANY, ANY, ANY);
        ASSERT_OK(net, net_gradient(pair.net, 2, time, x, labels, &losses[0]));
        assert_launches(0, 1, time < TIME + CACHED, ANY);
        ASSERT_OK(net, net_gradient(pair.twin, 2, time, x, labels, &losses[1]));
        ck_assert(losses[0] == losses[1]);
    }

    // Other kernels must wait until a graph has long been idle.
    ASSERT_OK(net, net_update(pair.net));
    assert_launches(ANY, ANY, ANY, ANY);
    ASSERT_OK(net, net_evaluate(pair.net, 1, TIME, x, labels, &losses[0]));
    assert_launches(ANY, 0, 0, 0);
    for (int i = 0; i < 256; i++)
        ASSERT_OK(net, net_evaluate(pair.net, 1, TIME, x, labels, &losses[1]));
    assert_launches(ANY, ANY, 1, ANY);
    ASSERT_OK(net, net_evaluate(pair.net, 1, TIME, x, labels, &losses[1]));
    assert_launches(0, 1, 0, 0);
    ck_assert(losses[0] == losses[1]);
    free(x);
    destroy_pair(pair);
}
END_TEST

// ---- The caller's capture ----

// The case says which of the two graphs is captured first.
START_TEST(captured_calls_follow_the_weights)
{
    Pair pair = make_pair();
    ASSERT_OK(net, step(pair));
    ASSERT_OK(net, run(pair));
    step_net(pair.twin, 0);
    void *graphs[2] = {0};
    for (int i = 0; i < 2; i++) {
        begin_capture();
        ASSERT_OK(net, i == _i ? run(pair) : step(pair));
        graphs[i != _i] = end_capture();
    }
    for (int round = 0; round < 3; round++) {
        if (round == 2)
            disturb(pair);
        DRIVER("cuGraphLaunch", graphs[0], stream);
        assert_ran_as_twin(pair);
        DRIVER("cuGraphLaunch", graphs[1], stream);
        assert_holds(pair.loss, &(float){step_net(pair.twin, 0)}, 1);
        if (round == 1) {
            ASSERT_OK(net, run(pair));
            assert_ran_as_twin(pair);
        }
    }
    destroy_pair(pair);
}
END_TEST

// The case says whether the weights have changed just before the capture.
START_TEST(captured_inference_follows_later_calls)
{
    Pair pair = make_pair();
    ASSERT_OK(net, step(pair));
    step_net(pair.twin, 0);
    if (!_i)
        ASSERT_OK(net, run(pair));
    begin_capture();
    ASSERT_OK(net, run(pair));
    void *graph = end_capture();
    ASSERT_OK(net, run(pair));
    assert_ran_as_twin(pair);
    for (int change = 0; change < 3; change++) {
        if (change == 0) {
            ASSERT_OK(net, step(pair));
            step_net(pair.twin, 0);
        }
        for (int i = 0; change == 1 && i < 2; i++)
            ASSERT_OK(net, net_set(i ? pair.net : pair.twin, "hidden.1.running_mean",
                                   (float[8]){-1, -2}, sizeof(float[8])));
        if (change == 2)
            disturb(pair);
        DRIVER("cuGraphLaunch", graph, stream);
        assert_ran_as_twin(pair);
    }
    destroy_pair(pair);
}
END_TEST

START_TEST(what_a_graph_cannot_repeat_is_refused_and_spoils_nothing)
{
    Pair pair = make_pair();
    net_model *net = pair.net, *another;
    nnc_options options = test_options();
    options.stream = stream;
    float host[INPUTS] = {0};
    void *spare, *more;
    ASSERT_OK(net, net_descriptor()->allocate((nnc_instance *)net, 4, &spare));
    ASSERT_OK(net, run(pair));
    begin_capture();
    nnc_status refused = NNC_ERROR_STATE;
    ASSERT_FAILS(net, net_run(net, BATCH, TIME, host, pair.probs), refused, "x is on the host");
    ASSERT_FAILS(net, net_evaluate(net, BATCH, TIME, pair.x, pair.labels, host), refused,
                 "the loss is on the host");
    ASSERT_FAILS(net, step(pair), refused, "make the same call once before the capture");
    ASSERT_FAILS(net, net_wait(net), refused, "cannot wait while the stream is being captured");
    ASSERT_FAILS(net, net_get(net, "probs.bias", host, 12), refused, "the host");
    ASSERT_FAILS(net, net_set(net, "probs.bias", host, 12), refused, "the host");
    ASSERT_FAILS(net, net_save(net, "never.safetensors"), refused, "the host");
    ASSERT_FAILS(net, net_create(&another, &options), refused, "cannot create");
    ASSERT_FAILS(net, net_descriptor()->allocate((nnc_instance *)net, 4, &more), refused, "alloc");
    net_descriptor()->release((nnc_instance *)net, spare);
    ASSERT_OK(net, run(pair));
    void *graph = end_capture();
    DRIVER("cuMemsetD8Async", pair.probs, NULL, NUMBER(sizeof(float[OUTPUTS])), stream);
    DRIVER("cuGraphLaunch", graph, stream);
    assert_ran_as_twin(pair);
    destroy_pair(pair);
}
END_TEST

START_TEST(a_chunk_is_captured_only_if_the_next_is_like_it)
{
    enum { CHUNK = 24, CHUNKS = 4, RESULTS = CHUNK / 3 * 3 };
    nnc_options options = start_stream();
    flow_model *flow;
    ASSERT_OK(flow, flow_create(&flow, &options));
    float *host = make_data(CHUNK * FEATURES, 0), expected[CHUNKS][RESULTS];
    float *x = data_on_gpu(CHUNK * FEATURES, 0), *y = on_gpu(NULL, sizeof *expected);
    ASSERT_OK(flow, flow_reset(flow, 1, CHUNK));
    for (int i = 0; i < CHUNKS; i++) {
        assert_launches(ANY, ANY, ANY, ANY);
        ASSERT_OK(flow, flow_stream(flow, 1, CHUNK, host, expected[i]));
        assert_launches(0, 1, i == 0, ANY);
    }

    ASSERT_OK(flow, flow_reset(flow, 1, CHUNK));
    ASSERT_OK(flow, flow_stream(flow, 1, CHUNK, x, y));
    begin_capture();
    ASSERT_FAILS(flow, flow_stream(flow, 1, 1, x, y), NNC_ERROR_STATE, "a multiple of");
    ASSERT_FAILS(flow, flow_reset(flow, 1, 1), NNC_ERROR_STATE, "cannot start new sequences");
    ASSERT_OK(flow, flow_stream(flow, 1, CHUNK, x, y));
    void *graph = end_capture();
    for (int i = 1; i < CHUNKS; i++) {
        DRIVER("cuGraphLaunch", graph, stream);
        assert_holds(y, expected[i], RESULTS);
    }
    flow_destroy(flow);

    recall_model *recall;
    ASSERT_OK(recall, recall_create(&recall, &options));
    ASSERT_OK(recall, recall_reset(recall, 1, 1));
    begin_capture();
    ASSERT_FAILS(recall, recall_stream(recall, 1, 1, x, y), NNC_ERROR_STATE, "remembers grows");
    end_capture();
    recall_destroy(recall);
    free(host);
}
END_TEST

// ---- cuBLAS ----

START_TEST(products_of_cublas_join_graphs_and_captures)
{
    enum { ROWS = 512, WIDTH = 2048, UNITS = 256 };
    nnc_options options = start_stream();
    wide_model *wide;
    ASSERT_OK(wide, wide_create(&wide, &options));
    float *x = data_on_gpu(ROWS * WIDTH, 0), *y[3], generated[UNITS], expected[UNITS];
    for (int i = 0; i < 3; i++)
        y[i] = on_gpu(NULL, sizeof(float[ROWS * UNITS]));
    ASSERT_OK(wide, wide_run(wide, 1, x, generated));
    begin_capture();
    ASSERT_FAILS(wide, wide_run(wide, ROWS, x, y[0]), NNC_ERROR_STATE, "cannot open cuBLAS");
    end_capture();

    for (int i = 0; i < 2; i++) {
        assert_launches(ANY, ANY, ANY, ANY);
        ASSERT_OK(wide, wide_run(wide, ROWS, x, y[i]));
        assert_launches(0, 1, i == 0, i);
    }
    begin_capture();
    ASSERT_OK(wide, wide_run(wide, ROWS, x, y[2]));
    DRIVER("cuGraphLaunch", end_capture(), stream);
    ASSERT_OK(wide, wide_descriptor()->copy((nnc_instance *)wide, expected, y[0], sizeof expected));
    assert_close(generated, expected, UNITS);
    assert_holds(y[1], expected, UNITS);
    assert_holds(y[2], expected, UNITS);
    ck_assert_msg(!strstr(wide_device_text(wide), "without"), "%s", wide_device_text(wide));
    wide_destroy(wide);
}
END_TEST

// ---- The host's memory ----

// The larger batch is more than the pinned pages hold, so its copies run during the call.
START_TEST(steps_on_the_hosts_data_do_not_wait)
{
    int64_t batch = _i ? 400000 : 3;
    line_model *lines[] = {make_line(), make_line()};
    float *data = make_data(3 * batch, 0), weights[2][2], loss;
    for (int waits = 0; waits < 2; waits++) {
        long waited = 0;
        for (int number = 0; number < 4; number++) {
            for (int64_t i = 0; i < 3 * batch; i++)
                data[i] = (float)((i + number) % (5 + number)) / 8;
            ASSERT_OK(line, line_set_learning_rate(lines[waits], 0.1 / (number + 1)));
            ASSERT_OK(line, line_train_step(lines[waits], batch, data, data + 2 * batch,
                                            waits ? &loss : NULL));
            assert_calls("cuStreamSynchronize", &waited, number ? waits : ANY);
        }
        memset(data, 0, 3 * batch * sizeof *data);
        ASSERT_OK(line, line_get(lines[waits], "y.weight", weights[waits], sizeof *weights));
        line_destroy(lines[waits]);
    }
    ck_assert(weights[0][0] != 2);
    ck_assert_mem_eq(weights[0], weights[1], sizeof *weights);
    free(data);
}
END_TEST

START_TEST(a_copy_may_be_larger_than_the_pinned_pages)
{
    enum { COUNT = (9 << 18) + 3 };
    line_model *line = make_line();
    const nnc_descriptor *descriptor = line_descriptor();
    int32_t *sent = malloc(COUNT * sizeof *sent), *returned = calloc(COUNT, sizeof *sent);
    for (int i = 0; i < COUNT; i++)
        sent[i] = i;
    void *memory;
    ASSERT_OK(line, descriptor->allocate((nnc_instance *)line, COUNT * sizeof *sent, &memory));
    ASSERT_OK(line, descriptor->copy((nnc_instance *)line, memory, sent, COUNT * sizeof *sent));
    ASSERT_OK(line, descriptor->copy((nnc_instance *)line, returned, memory, COUNT * sizeof *sent));
    ck_assert(memcmp(sent, returned, COUNT * sizeof *sent) == 0);
    descriptor->release((nnc_instance *)line, memory);
    line_destroy(line);
    free(sent);
    free(returned);
}
END_TEST

START_TEST(the_callers_pinned_memory_is_read_in_the_streams_order)
{
    Pair pair = make_pair();
    float *pinned;
    DRIVER("cuMemAllocHost_v2", &pinned, NUMBER(sizeof(float[INPUTS])));
    for (int number = 0; number < 2; number++) {
        memset(pinned, 0, sizeof(float[INPUTS]));
        DRIVER("cuMemcpyDtoHAsync_v2", pinned, pair.x, NUMBER(sizeof(float[INPUTS])), stream);
        ASSERT_OK(net, net_train_step(pair.net, BATCH, TIME, pinned, labels, pair.loss));
        ck_assert(pinned[1] != 0);
        assert_holds(pair.loss, &(float){step_net(pair.twin, 0)}, 1);
    }
    destroy_pair(pair);
}
END_TEST

START_TEST(any_number_of_rows_is_picked_in_one_launch)
{
    enum { ROWS = 300 };
    int64_t count = _i ? ROWS : 7, rows[ROWS];
    Pair pair = make_pair();
    float *host = make_data(2 * ROWS, 0), *to = on_gpu(NULL, sizeof(float[2 * ROWS]));
    float expected[ROWS][2];
    for (int i = 0; i < count; i++)
        memcpy(expected[i], host + 2 * (rows[i] = (i * 7 + 3) % ROWS), sizeof *expected);
    assert_launches(ANY, ANY, ANY, ANY);
    ASSERT_OK(net, net_descriptor()->pick((nnc_instance *)pair.net, to, data_on_gpu(2 * ROWS, 0),
                                          sizeof *expected, rows, count));
    assert_launches(1, 0, 0, 0);
    memset(rows, 0, sizeof rows);
    assert_holds(to, *expected, 2 * count);
    free(host);
    destroy_pair(pair);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_step_is_one_launch_whatever_changes);
    tcase_add_test(tests, a_single_kernel_needs_no_graph);
    tcase_add_test(tests, a_full_cache_turns_its_graphs_to_new_sizes);
    tcase_add_loop_test(tests, captured_calls_follow_the_weights, 0, 2);
    tcase_add_loop_test(tests, captured_inference_follows_later_calls, 0, 2);
    tcase_add_test(tests, what_a_graph_cannot_repeat_is_refused_and_spoils_nothing);
    tcase_add_test(tests, a_chunk_is_captured_only_if_the_next_is_like_it);
    if (getenv("NNC_TEST_BLAS"))
        tcase_add_test(tests, products_of_cublas_join_graphs_and_captures);
    tcase_add_loop_test(tests, steps_on_the_hosts_data_do_not_wait, 0, 2);
    tcase_add_test(tests, a_copy_may_be_larger_than_the_pinned_pages);
    tcase_add_test(tests, the_callers_pinned_memory_is_read_in_the_streams_order);
    tcase_add_loop_test(tests, any_number_of_rows_is_picked_in_one_launch, 0, 2);
}
