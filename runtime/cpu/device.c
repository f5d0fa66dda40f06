// The CPU as an instance's device.
#include "runtime/core/instance.h"
#include "runtime/cpu/pool.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };

static void run_in_parallel(nnc_call *call, nnc_task *task, const void *arguments, int64_t count,
                            int64_t work)
{
    nnc_pool_run(((nnc_instance *)call)->pool, task, arguments, count, work);
}

static nnc_status open_cpu(nnc_instance *instance, const nnc_options *options)
{
    const nnc_cpu_code *code = instance->model->cpu;
    int threads = options->threads ? options->threads : nnc_available_cores();
    // Without a choice, the latest failure says why CUDA was passed over.
    snprintf(instance->cpu_text, sizeof instance->cpu_text,
             options->device == NNC_DEVICE_AUTO ? "cpu, %d thread%s (%.400s)" : "cpu, %d thread%s",
             threads, threads == 1 ? "" : "s", nnc_message());
    const char *missing = code->missing_feature();
    if (missing)
        return NNC_FAIL(NNC_ERROR_DEVICE,
                        "this processor lacks %s, which the library needs; compile the model again "
                        "on this machine, or with an older --cpu",
                        missing);
    instance->pool = nnc_pool_create(threads, code->scratch_bytes);
    if (!instance->pool)
        return NNC_OUT_OF_MEMORY();
    instance->program = &code->program;
    instance->device_text = instance->cpu_text;
    instance->call.threads = threads;
    instance->call.parallel = run_in_parallel;
    instance->call.scratch = nnc_pool_scratch(instance->pool);
    return NNC_OK;
}

static void close_cpu(nnc_instance *instance)
{
    nnc_pool_destroy(instance->pool);
}

// Large tensors span more small pages than the processor can keep track of. The system is free to
// ignore the advice.
static nnc_status allocate(nnc_instance *instance, size_t bytes, char **memory)
{
    (void)instance;
    void *block;
    if (posix_memalign(&block, bytes >= HUGE_PAGE ? HUGE_PAGE : CACHE_LINE, bytes) != 0)
        return NNC_FAIL(NNC_ERROR_MEMORY, "out of memory: cannot allocate %zu bytes", bytes);
    if (bytes >= HUGE_PAGE)
        madvise(block, bytes - bytes % HUGE_PAGE, MADV_HUGEPAGE);
    *memory = block;
    return NNC_OK;
}

static void release(nnc_instance *instance, char *memory)
{
    (void)instance;
    free(memory);
}

static nnc_status fill(nnc_instance *instance, char *memory, unsigned char byte, size_t bytes)
{
    (void)instance;
    memset(memory, byte, bytes);
    return NNC_OK;
}

static nnc_status transfer(nnc_instance *instance, nnc_direction direction, void *to,
                           const void *from, size_t bytes)
{
    (void)instance, (void)direction;
    memmove(to, from, bytes);
    return NNC_OK;
}

static nnc_status serve(nnc_instance *instance, nnc_request *request)
{
    NNC_TRY(nnc_admit_tensors(instance, request));
    NNC_TRY(nnc_work_on_tensors(instance, request));
    bool may_fail = !nnc_gives_outputs(request->kind) || instance->model->fault_count > 0;
    return may_fail ? nnc_collect_results(instance, request->loss) : NNC_OK;
}

static nnc_status perform(nnc_instance *instance, const nnc_plan *first, const nnc_plan *last)
{
    if (instance->poisons)
        nnc_pool_fill_scratch(instance->pool, NNC_POISON_BYTE);
    for (const nnc_plan *plan = first; plan <= last; plan++)
        plan->run(&instance->call);
    return NNC_OK;
}

const nnc_device_calls nnc_cpu_calls = {
    .open = open_cpu,
    .close = close_cpu,
    .allocate = allocate,
    .release = release,
    .fill = fill,
    .transfer = transfer,
    .serve = serve,
    .perform = perform,
};
