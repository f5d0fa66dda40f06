// The tiles that a direct GEMM can have, and how long each takes.
#include "codegen/cuda/cost/rates.h"

#include <math.h>

enum {
    LEAST_SIDE = 64,
    MOST_SIDE = 256,
    // A thread holds from 32 to 128 sums.
    LEAST_AREA = 32 * THREADS,
    MOST_AREA = 128 * THREADS,
    LEAST_BUFFERS = 3,
    MOST_BUFFERS = 5,
    ALIGNMENT = 1024, // of the buffers, at which the swizzle repeats
};

static int64_t buffer_bytes(GemmShape shape)
{
    return (int64_t)2 * (shape.rows + shape.columns) * shape.depth;
}

int64_t direct_scratch_bytes(Mapping mapping)
{
    return ALIGNMENT + mapping.buffers * buffer_bytes(mapping.shape);
}

// A block that has at most 64 sums in a thread, and half the shared memory, leaves room for
// another.
static double resident_blocks(const Work *work, Mapping mapping)
{
    bool few_sums = mapping.shape.rows * mapping.shape.columns <= MOST_AREA / 2;
    return few_sums && direct_scratch_bytes(mapping) < work->spare_bytes / 2 ? 2 : 1;
}

static void add_buffered(Mappings *mappings, const Work *work, GemmShape shape)
{
    int known = 0;
    for (int sharers = 2; sharers > 0; sharers--) {
        int64_t fitting = (work->spare_bytes / sharers - ALIGNMENT - 1) / buffer_bytes(shape);
        int buffers = fitting < MOST_BUFFERS ? (int)fitting : MOST_BUFFERS;
        if (buffers >= LEAST_BUFFERS && buffers > known)
            add_mapping(mappings, (Mapping){MAPPING_DIRECT, shape, .buffers = buffers});
        known = buffers;
    }
}

void add_direct_mappings(Mappings *mappings, const Work *work)
{
    const Extents *largest = &work->extents[SCENARIO_COUNT - 1];
    if (!work->direct || work->one_block ||
        fmin(fmin(largest->rows, largest->columns), largest->depth) < LEAST_SIDE)
        return;
    for (int rows = LEAST_SIDE; rows <= MOST_SIDE; rows *= 2)
        for (int columns = LEAST_SIDE; columns <= MOST_SIDE; columns *= 2) {
            int area = rows * columns;
            // A warp's share is as near to a square as it can be, which reads the least.
            int height = area > LEAST_AREA ? 8 : 4, breadth = area / THREADS / height;
            for (int depth = 64; depth >= 32 && area >= LEAST_AREA && area <= MOST_AREA; depth /= 2)
                add_buffered(mappings, work,
                             (GemmShape){rows, columns, depth, height, breadth, work->format});
        }
}

// The copies, the reads of shared memory and the products overlap, so the slowest sets the pace.
Cost direct_cost(const Work *work, Mapping mapping, const Extents *extents)
{
    GemmShape shape = mapping.shape;
    double used[2] = {fmin(shape.rows, extents->rows), fmin(shape.columns, extents->columns)};
    double multiplying = (double)shape.rows * shape.columns * shape.depth /
                         multiply_adds_per_cycle(shape.format, work->element_bytes);
    double read = 2.0 * THREADS / WARP * (8 * shape.height + 4 * shape.breadth) * shape.depth;
    double on_chip = (read + (double)buffer_bytes(shape)) / SHARED_BYTES_PER_CYCLE;
    double fetching = 2 * (used[0] + used[1]) * shape.depth / BYTES_PER_CYCLE;
    double turn = fmax(multiplying, fmax(on_chip, fetching)) + BARRIER_LATENCY;
    double turns = ceil(extents->depth / shape.depth);
    double waiting = fmax(0, (double)GLOBAL_LATENCY / (mapping.buffers - 1) - turn);
    double busy = turns * turn + effort_cycles(work->epilogue, used[0] * used[1]);
    return (Cost){.blocks = extents->groups * ceil(extents->rows / shape.rows) *
                            ceil(extents->columns / shape.columns),
                  .latency = busy + turns * waiting + 2 * GLOBAL_LATENCY,
                  .busy = busy,
                  .resident = resident_blocks(work, mapping)};
}
