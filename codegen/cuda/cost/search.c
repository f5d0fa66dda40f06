// Tries every mapping that a stage allows, and keeps the one that the cost model finds quickest.
#include "codegen/cuda/cost/rates.h"

#include <assert.h>
#include <math.h>

enum {
    MAX_FETCHES = 16,      // of one operand by one thread in one turn; each holds registers
    MIN_TENSOR_EXTENT = 8, // below this, tensor cores would mostly multiply padding
    MAX_RESIDENT_BREADTH = 6,
    MAX_RESIDENT_STEPS = 1 << 14, // their inputs alone would overfill shared memory
};

void add_mapping(Mappings *mappings, Mapping mapping)
{
    assert(mappings->count < COUNT_OF(mappings->items));
    mappings->items[mappings->count++] = mapping;
}

// Neighbouring threads must cover whole 32-byte sectors, where there are that many elements.
static void consider_teams(Mappings *mappings, const Work *work)
{
    const Extents *largest = &work->extents[SCENARIO_COUNT - 1];
    double per_sector = (double)SECTOR_ELEMENTS / work->width;
    double points = largest->groups * largest->rows * largest->columns;
    // Short rows that end inside a sector are read whole, so that the next row fills it.
    bool ragged = fmod(largest->depth, SECTOR_ELEMENTS) != 0;
    double least = work->along ? fmin(ragged ? WARP : per_sector, largest->depth / work->width) : 1;
    double most = work->along ? THREADS : THREADS / fmin(per_sector, ceil(points / work->width));
    if (work->anchor == ANCHOR_NONE || work->anchor == ANCHOR_SCATTER)
        least = most = 1;
    for (int team = 1; team <= most; team *= 2)
        if (team >= least)
            add_mapping(mappings, (Mapping){.team = team});
}

static void consider_depths(Mappings *mappings, const Work *work, GemmShape shape)
{
    int64_t limit = scratch_limit(work);
    int step_bytes = shape.format == FORMAT_FULL ? VECTOR_BYTES : 2 * VECTOR_BYTES;
    int least = gemm_slices(shape) * step_bytes / operand_bytes(shape.format, work->element_bytes);
    for (shape.depth = least < 8 ? 8 : least; shape.depth <= THREADS; shape.depth *= 2) {
        if (gemm_scratch_bytes(shape, work->element_bytes) > limit ||
            shape.rows * shape.depth > MAX_FETCHES * THREADS * work->operand_widths[0] ||
            shape.columns * shape.depth > MAX_FETCHES * THREADS * work->operand_widths[1])
            return;
        add_mapping(mappings, (Mapping){.kind = MAPPING_GEMM, .shape = shape});
    }
}

// Threads that make one access to shared memory together must be of one slice: 8, or a warp of 8
// × 4.
static void consider_tiles(Mappings *mappings, const Work *work, int height, int breadth,
                           OperandFormat format)
{
    bool warps = format != FORMAT_FULL;
    for (int rows = warps ? 8 * height : height; rows <= THREADS; rows *= 2)
        for (int columns = warps ? 4 * breadth : breadth; columns <= THREADS; columns *= 2) {
            int threads = rows / height * (columns / breadth);
            if (threads >= 8 && threads <= THREADS)
                consider_depths(mappings, work,
                                (GemmShape){rows, columns, 0, height, breadth, format});
        }
}

static OperandFormat format_for(const Work *work, double least_extent)
{
    bool single = work->element_bytes == sizeof(float);
    return single && least_extent >= MIN_TENSOR_EXTENT ? work->format : FORMAT_FULL;
}

static void consider_gemms(Mappings *mappings, const Work *work)
{
    const Extents *largest = &work->extents[SCENARIO_COUNT - 1];
    if (work->anchor != ANCHOR_CONTRACT || largest->rows < 2 || largest->columns < 2)
        return;
    bool single = work->element_bytes == sizeof(float);
    OperandFormat format =
        format_for(work, fmin(fmin(largest->rows, largest->columns), largest->depth));
    if (format != FORMAT_FULL)
        consider_tiles(mappings, work, 2, 4, format);
    consider_tiles(mappings, work, 4, 4, format);
    // Larger thread tiles would take too many registers in double precision, or beside other
    // stages.
    if (single)
        consider_tiles(mappings, work, format == FORMAT_FULL ? 8 : 4, format == FORMAT_FULL ? 4 : 8,
                       format);
    if (single && !work->one_block)
        consider_tiles(mappings, work, 8, 8, format);
}

// Fills the registers with weights, then shared memory.
static void consider_resident(Mappings *mappings, const Work *work, ResidentShape shape, Room room)
{
    const Extents *largest = &work->extents[SCENARIO_COUNT - 1];
    bool tensor = shape.format != FORMAT_FULL;
    int depth_per_step = resident_slices(shape) * (tensor ? 2 : 1) * VECTOR_BYTES /
                         operand_bytes(shape.format, work->element_bytes);
    double breadth = ceil(largest->columns / shape.across);
    double steps = ceil(largest->depth / depth_per_step);
    if (breadth > (tensor ? 2 : 1) * MAX_RESIDENT_BREADTH || steps > MAX_RESIDENT_STEPS)
        return;
    shape.breadth = (int)breadth;
    shape.steps = (int)steps;
    room.shared_bytes -= (resident_storage_bytes(shape) + THREADS - 1) / THREADS;
    if (tensor && shape.breadth > 4) // each has four sums, and the room allows for sixteen
        room.register_bytes -= (int64_t)(shape.breadth - 4) * VECTOR_BYTES;
    if (room.shared_bytes < 0 || room.register_bytes < 0 ||
        resident_scratch_bytes(shape, work->element_bytes) > LOOP_SCRATCH_BYTES)
        return;
    double step_bytes = (double)shape.breadth * VECTOR_BYTES;
    shape.in_registers = (int)fmin(shape.steps, (double)room.register_bytes / step_bytes);
    shape.in_shared =
        (int)fmin(shape.steps - shape.in_registers, (double)room.shared_bytes / step_bytes);
    add_mapping(mappings, (Mapping){.kind = MAPPING_RESIDENT, .resident = shape});
}

static void consider_residents(Mappings *mappings, const Work *work)
{
    const Extents *largest = &work->extents[SCENARIO_COUNT - 1];
    if (!work->steady || !work->one_block || largest->groups > 1)
        return;
    size_t others = mappings->count;
    OperandFormat format = format_for(work, fmin(largest->columns, largest->depth));
    for (int rows = 1;
         format != FORMAT_FULL && rows <= work->room.most_rows && rows < 2 * largest->rows;
         rows *= 2)
        for (int across = 16; across <= THREADS / 2; across *= 2)
            consider_resident(mappings, work,
                              (ResidentShape){across, .rows = rows, .format = format}, work->room);
    if (mappings->count > others)
        return;
    for (int across = 8; across <= THREADS; across *= 2)
        consider_resident(mappings, work, (ResidentShape){across, .rows = 1}, work->room);
}

void list_mappings(Mappings *mappings, const Work *work)
{
    mappings->count = 0;
    consider_teams(mappings, work);
    consider_gemms(mappings, work);
    add_direct_mappings(mappings, work);
    consider_residents(mappings, work);
}

// The product ranks as the geometric mean does, so that no scenario drowns the others. A GEMM,
// and a larger thread tile, take longer to compile, and must earn that: most of all in a stream,
// which every causal model gets unasked.
static double score(const Gpu *gpu, const Work *work, Mapping mapping)
{
    bool is_gemm = mapping.kind == MAPPING_GEMM || mapping.kind == MAPPING_DIRECT;
    double sums = fmin(64, mapping.shape.height * mapping.shape.breadth);
    double product = is_gemm ? (work->streams ? 3 : 1.15) + sums / 140 : 1;
    for (int scenario = 0; scenario < SCENARIO_COUNT; scenario++)
        product *= LAUNCH_PRICE + elapsed_cycles(gpu, mapping_cost(work, mapping, scenario));
    return product;
}

Mapping best_mapping(const Gpu *gpu, const Work *work)
{
    Mappings mappings;
    list_mappings(&mappings, work);
    Mapping best = {.team = 1};
    double best_score = INFINITY;
    FOR_EACH (mapping, mappings) {
        double its_score = score(gpu, work, mapping);
        if (its_score < best_score) {
            best = mapping;
            best_score = its_score;
        }
    }
    return best;
}
