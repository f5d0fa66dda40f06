// The report counts what can be worked out on paper.
#include "tests/gpusim/proofs/harness.h"

static Images images;

// Three warps read the same 32 floats, so far apart.
static const struct {
    int stride;
    const char *loads;
} gathers[] = {
    {0, "\"global_loads\": {\"sectors\": 3, \"bytes\": 12, \"unique_bytes\": 4}"},
    {1, "\"global_loads\": {\"sectors\": 12, \"bytes\": 384, \"unique_bytes\": 128}"},
    {2, "\"global_loads\": {\"sectors\": 24, \"bytes\": 384, \"unique_bytes\": 128}"},
    {9, "\"global_loads\": {\"sectors\": 96, \"bytes\": 384, \"unique_bytes\": 128}"},
};

START_TEST(sectors_and_instructions)
{
    ask_for_report();
    CUmodule module = start_with(images.ptx);
    CUdeviceptr in = allocate_zeros(4096), out = allocate(4096);
    OK(RUN(module, "gather", 3, 32, &in, &out, &(int){gathers[_i].stride}));
    expect_in_report("{\"name\": \"gather\", \"grid\": [3, 1, 1], \"block\": [32, 1, 1],");
    expect_in_report(gathers[_i].loads);
    expect_in_report("\"global_stores\": {\"sectors\": 12, \"bytes\": 384, \"unique_bytes\": 384}");
    expect_in_report("\"float\": 0, \"fma\": 3,");
    expect_in_report("\"global\": 6, \"shared\": 0,");
}
END_TEST

// One warp stores and loads elements of 4 or 16 bytes, so far apart.
static const struct {
    const char *kernel;
    int stride;
    const char *passes;
} banks[] = {
    {"banks_4", 0, "\"shared_transactions\": 2, \"bank_conflicts\": 0,"},
    {"banks_4", 1, "\"shared_transactions\": 2, \"bank_conflicts\": 0,"},
    {"banks_4", 2, "\"shared_transactions\": 4, \"bank_conflicts\": 2,"},
    {"banks_4", 32, "\"shared_transactions\": 64, \"bank_conflicts\": 62,"},
    {"banks_4", 33, "\"shared_transactions\": 2, \"bank_conflicts\": 0,"},
    {"banks_16", 1, "\"shared_transactions\": 8, \"bank_conflicts\": 0,"},
    {"banks_16", 8, "\"shared_transactions\": 64, \"bank_conflicts\": 56,"},
    {"banks_16", 9, "\"shared_transactions\": 8, \"bank_conflicts\": 0,"},
};

START_TEST(bank_conflicts)
{
    ask_for_report();
    CUmodule module = start_with(images.ptx);
    CUdeviceptr out = allocate(4096);
    OK(RUN(module, banks[_i].kernel, 1, 32, &out, &(int){banks[_i].stride}));
    expect_in_report(banks[_i].passes);
}
END_TEST

void add_tests(TCase *tests)
{
    images = compile("small.cu", "compute_80");
    tcase_add_loop_test(tests, sectors_and_instructions, 0, COUNT_OF(gathers));
    tcase_add_loop_test(tests, bank_conflicts, 0, COUNT_OF(banks));
}
