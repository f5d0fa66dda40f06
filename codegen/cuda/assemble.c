// Most of NVRTC's time goes into making PTX. Where nvJitLink is there to assemble it, each unit's
// PTX is made once, for the oldest architecture. Units and architectures are done side by side.
#include "codegen/cuda/assemble.h"

#include "codegen/cuda/overlap.h"
#include "runtime/core/call.h"
#include "support/threads.h"

#include <stdlib.h>
#include <string.h>

// One unit for one architecture.
typedef struct {
    DeviceUnit unit;
    int arch;
    bool to_cubin;
    bool is_shared;  // it makes PTX as NVRTC gives it, for others to start from
    const char *ptx; // if already made
    Arena *arena;
    Compiled compiled;
} Job;

typedef struct {
    const Toolkit *toolkit;
    Job *jobs;
} Jobs;

static bool is_done(const Job *job)
{
    return job->to_cubin ? job->compiled.cubin != NULL : job->compiled.ptx != NULL;
}

static void run_job(size_t number, void *context)
{
    const Jobs *all = context;
    Job *job = &all->jobs[number];
    if (job->arch >= 90 && job->arch != NNC_SM_90A && !job->is_shared &&
        toolkit_can_assemble(all->toolkit)) {
        if (!job->ptx)
            job->ptx =
                toolkit_compile(all->toolkit, job->arena, job->unit.source, job->arch, false).ptx;
        if (job->ptx)
            job->ptx = overlapping_ptx(job->arena, &job->unit, job->ptx);
    }
    if (job->ptx)
        job->compiled = job->to_cubin
                            ? toolkit_assemble(all->toolkit, job->arena, job->ptx, job->arch)
                            : (Compiled){.ptx = job->ptx, .log = ""};
    if (!is_done(job))
        job->compiled =
            toolkit_compile(all->toolkit, job->arena, job->unit.source, job->arch, job->to_cubin);
    if (job->arch == NNC_SM_90A && is_done(job))
        job->compiled.ptx = arena_format(job->arena, NNC_PTX_THAT_WAITS "%s", job->compiled.ptx);
}

static Image make_image(Arena *arena, const Job *job)
{
    const Compiled *compiled = &job->compiled;
    size_t ptx_offset = (compiled->cubin_size + 7) / 8 * 8;
    size_t ptx_size = strlen(compiled->ptx) + 1;
    char *data = arena_allocate(arena, ptx_offset + ptx_size, 1);
    if (job->to_cubin)
        memcpy(data, compiled->cubin, compiled->cubin_size);
    memcpy(data + ptx_offset, compiled->ptx, ptx_size);
    return (Image){job->arch,
                   data,
                   ptx_offset + ptx_size,
                   ptx_offset,
                   arena_format(arena, "sm_%s", arch_suffix(arena, job->arch)),
                   job->unit.kernel_count};
}

static const char *failure(Arena *arena, int arch, const Compiled *compiled)
{
    return arena_format(arena, "NVRTC failed for sm_%s: %s", arch_suffix(arena, arch),
                        compiled->log);
}

const char *assemble_images(Arena *arena, Cache *cache, Watcher watcher, ArchList archs,
                            bool one_ptx, Code *code, StringList *logs)
{
    const char *error = NULL;
    const Toolkit *toolkit = toolkit_open(arena, cache, &error);
    if (!toolkit)
        return error;
    LIST(DeviceUnit) units = {0}; // that every architecture has
    FOR_EACH (unit, code->device_units)
        if (unit.audience != ONLY_ON_HOPPER)
            LIST_PUSH(arena, units, unit);
    LIST(Job) jobs = {0};
    if (one_ptx && archs.count > 1 && toolkit_can_assemble(toolkit))
        FOR_EACH (unit, units)
            LIST_PUSH(arena, jobs,
                      (Job){unit, archs.items[0], .is_shared = true, .arena = arena_create()});
    run_side_by_side(jobs.count, run_job, &(Jobs){toolkit, jobs.items}, watcher,
                     "compiling CUDA to PTX");
    size_t portable = jobs.count;
    FOR_EACH (arch, archs)
        FOR_EACH (unit, units)
            LIST_PUSH(arena, jobs,
                      (Job){unit, arch, .to_cubin = arch != 90 || unit.audience == ON_ANY_GPU,
                            .arena = arena_create(),
                            .ptx = portable && !(unit.fills_registers && arch < 90)
                                       ? jobs.items[unit_index].compiled.ptx
                                       : NULL});
    FOR_EACH (unit, code->device_units)
        if (unit.audience == ONLY_ON_HOPPER)
            LIST_PUSH(arena, jobs,
                      (Job){unit, NNC_SM_90A, .to_cubin = true, .arena = arena_create()});
    run_side_by_side(jobs.count - portable, run_job, &(Jobs){toolkit, jobs.items + portable},
                     watcher, "compiling CUDA");

    for (const Job *job = jobs.items + portable; job < jobs.items + jobs.count; job++) {
        if (is_done(job)) {
            LIST_PUSH(arena, code->images, make_image(arena, job));
            LIST_PUSH(arena, *logs, arena_string(arena, job->compiled.log));
        } else if (!error) {
            error = failure(arena, job->arch, &job->compiled);
        }
    }
    FOR_EACH (job, jobs)
        arena_destroy(job.arena);
    cache_trim(cache, arena);
    return error;
}

const char *compile_to_ptx(Arena *arena, int arch, const char *source, const char **error)
{
    const Toolkit *toolkit = toolkit_open(arena, NULL, error);
    if (!toolkit)
        return NULL;
    Job job = {.unit.source = source, .arch = arch, .is_shared = true, .arena = arena};
    run_side_by_side(1, run_job, &(Jobs){toolkit, &job}, (Watcher){0}, NULL); // for the stack
    if (!job.compiled.ptx)
        *error = failure(arena, arch, &job.compiled);
    return job.compiled.ptx;
}

static int64_t number_after(const char *text, const char *label)
{
    const char *found = strstr(text, label);
    return found ? strtoll(found + strlen(label), NULL, 10) : 0;
}

// ptxas info    : Function properties for NAME
//     0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
// ptxas info    : Used 64 registers, …
void read_usage(Arena *arena, const char *log, const char *kernel, LaunchReport *report)
{
    const char *entry = strstr(log, arena_format(arena, "Function properties for %s\n", kernel));
    if (!entry)
        return;
    int64_t registers = number_after(entry, "Used ");
    int64_t spilled = number_after(entry, "stack frame, ");
    report->registers = registers > report->registers ? registers : report->registers;
    report->spill_bytes = spilled > report->spill_bytes ? spilled : report->spill_bytes;
}
