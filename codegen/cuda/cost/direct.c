// The tiles that a direct GEMM can have, and how long each takes.
#include "codegen/cuda/cost/rates.h"

#include <math.h>

enum {
    LEAST_SIDE = 64,
    // In f32 the implicit GEMM has only a tenth more instructions than the largest tiles here, and
    // compiles sooner.
    LEAST_EXACT_EXTENT = 1024,
    MOST_SIDE = 256,
    // A thread holds from 32 to 128 sums.
    LEAST_AREA = 32 * THREADS,
    MOST_AREA = 128 * THREADS,
    MOST_REGISTERS = 256, // of a thread, in a block that has its processor to itself
    ADDRESS_REGISTERS = 28,
    CONSUMER_REGISTERS = 232, // beside a producer
    MOST_AHEAD = 4,
    ARRIVAL_BYTES = 128, // two mbarriers for each buffer
    ALIGNMENT = 1024,    // of the buffers, at which the swizzle repeats
};

static int format_bytes(OperandFormat format)
{
    return operand_bytes(format, sizeof(float));
}

double warpgroup_products_per_cycle(OperandFormat format)
{
    return 2.0 * WARPGROUP_PRODUCTS_PER_CYCLE / format_bytes(format);
}

static int64_t buffer_bytes(GemmShape shape)
{
    return (int64_t)format_bytes(shape.format) * (shape.rows + shape.columns) * shape.depth;
}

int64_t direct_scratch_bytes(Mapping mapping)
{
    return ALIGNMENT + mapping.buffers * buffer_bytes(mapping.shape) + ARRIVAL_BYTES;
}

// wgmma goes on reading one buffer while the next turn starts.
static int buffers_in_use(bool by_warpgroups)
{
    return by_warpgroups ? 2 : 1;
}

// The driver keeps 1024 bytes for each block.
static int64_t shared_for_each(const Work *work, int blocks)
{
    return (work->spare_bytes + 1024) / blocks - 1024;
}

// Beside its sums, a thread holds what the epilogue loads for one row, or its operands: those of
// two steps for mma.sync, and for wgmma in tf32 its share of a turn's.
static int registers(const Work *work, Mapping mapping)
{
    GemmShape shape = mapping.shape;
    int loaded = work->epilogue_loads * shape.breadth;
    int staged =
        shape.format == FORMAT_TF32 ? (shape.rows + shape.columns) * shape.depth / THREADS : 0;
    int operands = mapping.by_warpgroups
                       ? staged
                       : 4 * shape.height + (shape.format == FORMAT_FULL ? 4 : 2) * shape.breadth;
    return shape.height * shape.breadth + (loaded > operands ? loaded : operands) +
           ADDRESS_REGISTERS;
}

bool leaves_room_for_producer(const Work *work, Mapping mapping)
{
    return registers(work, mapping) <= CONSUMER_REGISTERS;
}

static double resident_blocks(const Work *work, Mapping mapping)
{
    return registers(work, mapping) <= MOST_REGISTERS / 2 &&
                   direct_scratch_bytes(mapping) <= shared_for_each(work, 2)
               ? 2
               : 1;
}

static bool takes_warpgroups(const Work *work)
{
    return work->has_warpgroups && work->format != FORMAT_FULL;
}

static void add_buffered(Mappings *mappings, const Work *work, GemmShape shape)
{
    Mapping mapping = {MAPPING_DIRECT, shape, .by_warpgroups = takes_warpgroups(work)};
    if (registers(work, mapping) > MOST_REGISTERS)
        return;
    int64_t besides = direct_scratch_bytes(mapping);
    int most = buffers_in_use(mapping.by_warpgroups) + MOST_AHEAD;
    for (int sharers = 2; sharers > 0; sharers--) {
        int64_t fitting = (shared_for_each(work, sharers) - besides) / buffer_bytes(shape);
        int known = mapping.buffers;
        mapping.buffers = fitting < most ? (int)fitting : most;
        if (mapping.buffers >= LEAST_DIRECT_BUFFERS && mapping.buffers > known)
            add_mapping(mappings, mapping);
    }
}

static void add_tile(Mappings *mappings, const Work *work, int rows, int columns)
{
    int sums = rows * columns / THREADS;
    // Two warpgroups lie one above the other where they can. A warp's share is as near to a square
    // as it can be, which reads the least.
    int height = takes_warpgroups(work) ? (rows == MOST_SIDE ? 4 : 2) : sums > 32 ? 8 : 4;
    for (int line = 128; line >= (takes_warpgroups(work) ? 128 : 64); line /= 2)
        add_buffered(mappings, work,
                     (GemmShape){rows, columns, line / format_bytes(work->format), height,
                                 sums / height, work->format});
}

void add_direct_mappings(Mappings *mappings, const Work *work)
{
    const Extents *largest = &work->extents[SCENARIO_COUNT - 1];
    bool narrow = format_bytes(work->format) == 2; // a copy can neither round nor widen
    if (!work->direct || work->one_block || work->narrow_loads[0] != narrow ||
        work->narrow_loads[1] != narrow ||
        fmin(fmin(largest->rows, largest->columns), largest->depth) <
            (work->format == FORMAT_FULL ? LEAST_EXACT_EXTENT : LEAST_SIDE))
        return;
    for (int rows = LEAST_SIDE; rows <= MOST_SIDE; rows *= 2)
        for (int columns = LEAST_SIDE; columns <= MOST_SIDE; columns *= 2)
            if (rows * columns >= (work->format == FORMAT_FULL ? MOST_AREA : LEAST_AREA) &&
                rows * columns <= MOST_AREA)
                add_tile(mappings, work, rows, columns);
}

// The copies, the reads of shared memory and the products overlap, so the slowest sets the pace.
Cost direct_cost(const Work *work, Mapping mapping, const Extents *extents)
{
    GemmShape shape = mapping.shape;
    double used[2] = {fmin(shape.rows, extents->rows), fmin(shape.columns, extents->columns)};
    double multiplying =
        (double)shape.rows * shape.columns * shape.depth /
        (mapping.by_warpgroups ? warpgroup_products_per_cycle(shape.format)
                               : multiply_adds_per_cycle(shape.format, work->element_bytes));
    if (shape.format == FORMAT_FULL) // its reads of shared memory take their turn too
        multiplying *= 1 + 0.4 * (shape.height + shape.breadth) / (shape.height * shape.breadth);
    // Each warp reads its own rows and columns, but a warpgroup its columns once for 64 rows.
    double columns = mapping.by_warpgroups ? shape.breadth * shape.height / 2.0 : 4 * shape.breadth;
    double bytes = format_bytes(shape.format);
    double read = bytes * THREADS / WARP * (8 * shape.height + columns) * shape.depth;
    double on_chip = (read + (double)buffer_bytes(shape)) / SHARED_BYTES_PER_CYCLE;
    double fetching = bytes * (used[0] + used[1]) * shape.depth / BYTES_PER_CYCLE;
    double turn = fmax(multiplying, fmax(on_chip, fetching)) + BARRIER_LATENCY;
    double turns = ceil(extents->depth / shape.depth);
    double waiting =
        fmax(0, (double)GLOBAL_LATENCY / (mapping.buffers - buffers_in_use(mapping.by_warpgroups)) -
                    turn);
    double busy = turns * turn + effort_cycles(work->epilogue, used[0] * used[1]);
    return (Cost){.blocks = extents->groups * ceil(extents->rows / shape.rows) *
                            ceil(extents->columns / shape.columns),
                  .latency = busy + turns * waiting + 2 * GLOBAL_LATENCY,
                  .busy = busy,
                  .resident = resident_blocks(work, mapping)};
}
