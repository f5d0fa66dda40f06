// What becomes of a call of libnnc that cannot go on.
#include "driver/call.h"
#include "support/hold_signals.h"
#include "support/scratch.h"
#include "tests/unit/suite.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    int way;
    char folder[4096];
} Doomed;

static bool fail_with_a_folder_open(Context *context, void *data)
{
    Doomed *doomed = data;
    Scratch scratch;
    ck_assert_pstr_eq(scratch_open(context->arena, &scratch), NULL);
    snprintf(doomed->folder, sizeof doomed->folder, "%s", scratch.path);
    hold_signals();
    assert(doomed->way != 0);
    if (doomed->way == 1)
        abort();
    arena_allocate(context->arena, SIZE_MAX / 4, 4);
    return true;
}

START_TEST(an_abandoned_call_returns_its_cause_and_leaves_nothing)
{
    static const char *const causes[] = {"'doomed->way != 0' does not hold", "impossible",
                                         "out of memory"};
    nnc_context *context = nnc_context_create();
    Doomed doomed = {.way = _i};
    ck_assert_int_eq(call_run(context, COMMAND_COMPILE, fail_with_a_folder_open, &doomed),
                     doomed.way == 2 ? NNC_ERROR_MEMORY : NNC_ERROR_FAILED);
    size_t count;
    const nnc_message *messages = nnc_messages(context, &count);
    ck_assert_uint_eq(count, 1);
    ck_assert_msg(strstr(messages->text, causes[doomed.way]), "%s", messages->text);
    ck_assert(*doomed.folder && !file_exists(doomed.folder));
    sigset_t held = hold_signals();
    release_signals(held);
    ck_assert(!sigismember(&held, SIGINT));
    nnc_context_destroy(context);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, an_abandoned_call_returns_its_cause_and_leaves_nothing, 0, 3);
}
