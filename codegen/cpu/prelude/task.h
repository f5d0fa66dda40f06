// How generated functions call one another. Follows runtime/core/call.h.
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NNC_HIDDEN __attribute__((visibility("hidden")))

// A task's arguments are an array of these.
typedef union {
    const void *pointer;
    int64_t size;
} nnc_argument;

// A stretch of a contraction's sum: `depth` products for each row and column. Rows that lie at
// equal distances use left[0] alone.
typedef struct {
    const void *right;
    int64_t depth;
    const void *left[12];
} nnc_segment;

// Runs one stage of a tile: on this thread, or on all of them if given the call.
static inline void nnc_run_stage(nnc_call *call, nnc_task *task, const nnc_argument *arguments,
                                 int64_t items, int64_t work, char *scratch)
{
    if (call)
        call->parallel(call, task, arguments, items, work);
    else
        task(arguments, 0, items, scratch);
}

// Gives each thread whole tiles. Of those left over, the threads share each stage, if more of them
// can be busy that way. The arithmetic is the same. The task finds the call to pass to
// nnc_run_stage in its first argument.
static inline void nnc_run_tiles(nnc_call *call, nnc_task *task, nnc_argument *arguments,
                                 int64_t tiles, int64_t work, int64_t stage_runs)
{
    enum { WORK_FOR_A_THREAD = 1 << 18 };
    int64_t shared = call->threads > 1 ? tiles % call->threads : 0;
    if (shared > 1 && work / tiles < shared * stage_runs * WORK_FOR_A_THREAD)
        shared = 0;
    if (shared < tiles)
        call->parallel(call, task, arguments, tiles - shared, work);
    if (shared) {
        arguments[0].pointer = call;
        task(arguments, tiles - shared, tiles, call->scratch);
    }
}

// One call of a task, from an entry. Its operands are the items, the work, how many stages a tile
// runs, and then the task's arguments.
typedef struct {
    nnc_task *task;
    int operand_count;
    bool is_tiled;
} nnc_step;

// A size or an address: one of the call's `bases`, and a constant.
typedef struct {
    int64_t base, addend;
} nnc_operand;

static inline void nnc_run_steps(nnc_call *call, const nnc_step *steps, int count,
                                 const nnc_operand *operands, const int64_t *bases,
                                 nnc_argument *values)
{
    for (const nnc_step *step = steps; step < steps + count; step++) {
        for (int i = 0; i < step->operand_count; i++, operands++)
            values[i].size = bases[operands->base] + operands->addend;
        if (step->is_tiled)
            nnc_run_tiles(call, step->task, values + 3, values[0].size, values[1].size,
                          values[2].size);
        else
            call->parallel(call, step->task, values + 3, values[0].size, values[1].size);
    }
}
