// libnnc's public calls. test_libnnc.py runs these in a folder of their own.
#include "tests/unit/suite.h"

#include <libnnc.h>

#include <fenv.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define SETTINGS(...) ((const nnc_setting[]){__VA_ARGS__, {0}})
#define ASSERT_OK(call) ck_assert_msg((call) == NNC_OK, "%s", nnc_messages_text(context))
#define ASSERT_HAS(text, part) ck_assert_msg(strstr(text, part), "no '%s' in: %s", part, text)

static const char scale[] = "const factor = 1\ninput x: ff(1)\noutput y = x * factor\n";
static nnc_context *context;
static int printed;

static void start_test(void)
{
    context = nnc_context_create();
    printed = memfd_create("printed", 0);
    dup2(printed, STDOUT_FILENO);
    dup2(printed, STDERR_FILENO);
}

static void end_test(void)
{
    nnc_context_destroy(context);
    fflush(NULL);
    char text[200] = "";
    ck_assert_msg(pread(printed, text, sizeof text - 1, 0) == 0, "it printed: %s", text);
    ck_assert_msg(waitpid(-1, NULL, WNOHANG) < 0, "it left a child");
}

static nnc_options test_options(void)
{
    nnc_options options = NNC_DEFAULT_OPTIONS;
    const char *device = getenv("NNC_TEST_DEVICE");
    options.device = device && strcmp(device, "cuda") == 0 ? NNC_DEVICE_CUDA : NNC_DEVICE_CPU;
    return options;
}

static nnc_status load(nnc_context *own, nnc_source source, nnc_model *model)
{
    nnc_options options = test_options();
    return nnc_load(own, &source, &options, model);
}

// NaN if the call fails.
static float result_for(nnc_model model, float x)
{
    float y = __builtin_nanf("");
    model.library->call(model.instance, NNC_ENTRY_RUN, (int64_t[]){1}, (void *[]){&x, &y}, NULL);
    return y;
}

START_TEST(a_faulty_model_comes_back_as_data)
{
    const char *text = "input x: ff(2)\n# é\noutput y = x -> dnese(3)\n";
    nnc_model model = {.handle = &model};
    ck_assert_int_eq(load(context, (nnc_source){.path = "typed.nn", .text = text}, &model),
                     NNC_ERROR_FAILED);
    ck_assert(!model.library && !model.instance && !model.handle);
    size_t count;
    const nnc_message *messages = nnc_messages(context, &count);
    ck_assert_uint_eq(count, 2);
    ck_assert_int_eq(messages[0].kind, NNC_MESSAGE_ERROR);
    ck_assert_str_eq(messages[0].path, "typed.nn");
    ck_assert(messages[0].line == 3 && messages[0].column == 17);
    ck_assert_mem_eq(text + messages[0].begin, "dnese", 5);
    ck_assert_uint_eq(messages[0].end, messages[0].begin + 5);
    ck_assert(messages[1].kind == NNC_MESSAGE_HELP && !messages[1].path);
    ck_assert_str_eq(messages[1].text, "did you mean 'dense'?");
    ASSERT_HAS(nnc_messages_text(context), "typed.nn:3:17: error: ");
}
END_TEST

START_TEST(bad_arguments_are_named)
{
    const struct {
        nnc_source source;
        const char *message;
    } cases[] = {
        {{0}, "neither a path nor a text"},
        {{.path = "m.onnx", .text = scale}, "ONNX is binary"},
        {{.text = scale, .constants = SETTINGS({"factor", NULL})}, "needs a value"},
        {{.text = scale, .options = SETTINGS({"--precison", "f64"})}, "mean '--precision'"},
        {{.text = scale, .options = SETTINGS({"--precision", NULL})}, "needs a value"},
        {{.text = scale, .options = SETTINGS({"--strict", "no"})}, "takes no value"},
        {{.text = scale, .options = SETTINGS({"--target", "cpu"})}, "nnc_options choose"},
        {{.text = scale, .options = SETTINGS({"--emit", "c"})}, "writes no file"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        ck_assert_int_eq(load(context, cases[i].source, &(nnc_model){0}), NNC_ERROR_ARGUMENT);
        ASSERT_HAS(nnc_messages_text(context), cases[i].message);
    }
    nnc_source good = {.text = scale};
    ck_assert_int_eq(load(context, good, NULL), NNC_ERROR_ARGUMENT);
    ck_assert_int_eq(nnc_compile(context, &good, NULL), NNC_ERROR_ARGUMENT);
    ck_assert_int_eq(nnc_compile(NULL, &good, "m.so"), NNC_ERROR_MEMORY);
    ASSERT_HAS(nnc_messages_text(NULL), "out of memory");
}
END_TEST

START_TEST(warnings_and_output_are_kept_and_output_can_be_the_next_source)
{
    const char *text = "input x: ff(1)\noutput y = x + x -> relu\n";
    nnc_source source = {.text = text, .options = SETTINGS({"--emit", "ir"})};
    ASSERT_OK(nnc_compile(context, &source, NULL));
    size_t count;
    const nnc_message *messages = nnc_messages(context, &count);
    ck_assert(count > 0 && messages[0].kind == NNC_MESSAGE_WARNING && messages[0].line == 2);

    nnc_model model;
    source = (nnc_source){"m.ir", nnc_output(context), .options = SETTINGS({"--dump-ir", "fuse"})};
    ASSERT_OK(load(context, source, &model));
    ASSERT_HAS(nnc_output(context), "fuse");
    ck_assert_str_eq(nnc_messages_text(context), "");
    ck_assert(result_for(model, 3) == 6);
    nnc_unload(&model);
}
END_TEST

START_TEST(a_library_that_is_written_again_loads_afresh)
{
    nnc_model models[2];
    const char *target = test_options().device == NNC_DEVICE_CUDA ? "cuda" : "cpu";
    for (int i = 0; i < 2; i++) {
        nnc_source source = {.text = scale,
                             .constants = SETTINGS({"factor", i ? "5" : "4"}),
                             .options = SETTINGS({"--target", target})};
        ASSERT_OK(nnc_compile(context, &source, "again/scale.so"));
        ASSERT_OK(load(context, (nnc_source){.path = "again/scale.so"}, &models[i]));
    }
    ck_assert_int_eq(access("again/scale.h", R_OK), 0);
    ck_assert(result_for(models[0], 1) == 4 && result_for(models[1], 1) == 5);
    nnc_unload(&models[0]);
    nnc_unload(&models[1]);
}
END_TEST

START_TEST(weights_are_loaded_and_a_missing_file_has_its_own_status)
{
    nnc_source source = {.text = "input x: ff(1)\noutput y = x -> dense(1, bias = false)"};
    nnc_model first, second;
    ASSERT_OK(load(context, source, &first));
    first.library->set(first.instance, "y.weight", &(float){7}, sizeof(float));
    first.library->save(first.instance, "seven.safetensors");
    nnc_unload(&first);
    source.options = SETTINGS({"--weights", "seven.safetensors"});
    ASSERT_OK(load(context, source, &second));
    ck_assert(result_for(second, 3) == 21);
    nnc_unload(&second);
    source.options = SETTINGS({"--weights", "absent.safetensors"});
    ck_assert_int_eq(load(context, source, &second), NNC_ERROR_FILE);
}
END_TEST

// ---- As a guest in a program ----

typedef struct {
    int factor;
    float result;
} Job;

static void *compile_own_factor(void *argument)
{
    Job *job = argument;
    char factor[16];
    snprintf(factor, sizeof factor, "%d", job->factor);
    nnc_context *own = nnc_context_create();
    nnc_model model;
    nnc_status status =
        load(own, (nnc_source){.text = scale, .constants = SETTINGS({"factor", factor})}, &model);
    nnc_context_destroy(own);
    job->result = status == NNC_OK ? result_for(model, 1) : 0;
    nnc_unload(&model);
    return NULL;
}

START_TEST(threads_compile_at_once)
{
    enum { THREADS = 4 };
    pthread_t threads[THREADS];
    Job jobs[THREADS];
    for (int i = 0; i < THREADS; i++) {
        jobs[i].factor = 10 + i;
        ck_assert_int_eq(pthread_create(&threads[i], NULL, compile_own_factor, &jobs[i]), 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++)
        ck_assert_float_eq(jobs[i].result, jobs[i].factor);
}
END_TEST

static void handle(int number)
{
    (void)number;
}

static atomic_bool watching = true, saw_another_handler;

static void *watch_signals(void *unused)
{
    for (struct sigaction own, other; watching; usleep(200)) {
        sigaction(SIGINT, NULL, &own);
        sigaction(SIGTERM, NULL, &other);
        if (own.sa_handler != handle || other.sa_handler != SIG_DFL)
            saw_another_handler = true;
    }
    return unused;
}

START_TEST(no_signal_handler_is_ever_replaced)
{
    signal(SIGINT, handle);
    signal(SIGTERM, SIG_DFL);
    pthread_t watcher;
    ck_assert_int_eq(pthread_create(&watcher, NULL, watch_signals, NULL), 0);
    nnc_model model;
    ASSERT_OK(load(context, (nnc_source){.text = scale, .options = SETTINGS({"--no-cache", NULL})},
                   &model));
    watching = false;
    pthread_join(watcher, NULL);
    ck_assert(!saw_another_handler);
    nnc_unload(&model);
}
END_TEST

static bool has_own_settings(void)
{
    return *localeconv()->decimal_point == ',' && fegetround() == FE_DOWNWARD;
}

static void note_step(const nnc_progress *progress, void *steps)
{
    ck_assert(has_own_settings());
    ck_assert_int_le(progress->done, progress->total);
    fprintf(steps, "%s%s\n", progress->step, progress->total ? " in parts" : "");
}

START_TEST(only_callbacks_see_the_locale_and_the_rounding)
{
    ck_assert_ptr_nonnull(setlocale(LC_NUMERIC, "comma"));
    fesetround(FE_DOWNWARD);
    char steps[4096] = "";
    FILE *stream = fmemopen(steps, sizeof steps - 1, "w");
    nnc_on_progress(context, note_step, stream);
    nnc_model model;
    nnc_source source = {.text = scale,
                         .constants = SETTINGS({"factor", "0.1"}),
                         .options = SETTINGS({"--no-cache", NULL})};
    ASSERT_OK(load(context, source, &model));
    ck_assert(has_own_settings());
    fclose(stream);
    ASSERT_HAS(steps, "reading the model\noptimizing\nplanning for ");
    if (test_options().device == NNC_DEVICE_CUDA)
        ASSERT_HAS(steps, "\ncompiling CUDA in parts\n");
    ASSERT_HAS(steps, "\ncompiling C in parts\nlinking\n");
    ck_assert(result_for(model, 1) == (float)0x1.99999ap-4); // 0.1, rounded up to the nearest
    nnc_unload(&model);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, start_test, end_test);
    tcase_add_test(tests, a_faulty_model_comes_back_as_data);
    tcase_add_test(tests, bad_arguments_are_named);
    tcase_add_test(tests, warnings_and_output_are_kept_and_output_can_be_the_next_source);
    tcase_add_test(tests, a_library_that_is_written_again_loads_afresh);
    tcase_add_test(tests, weights_are_loaded_and_a_missing_file_has_its_own_status);
    tcase_add_test(tests, threads_compile_at_once);
    tcase_add_test(tests, no_signal_handler_is_ever_replaced);
    tcase_add_test(tests, only_callbacks_see_the_locale_and_the_rounding);
}
