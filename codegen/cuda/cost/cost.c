// Estimates how long a stage takes under a mapping to threads.
#include "codegen/cuda/cost/rates.h"

#include <math.h>

enum {
    LOADS_IN_FLIGHT = 4, // for one thread, as far as its loop is unrolled
    MMA_LATENCY = 32,
    WARP_PRODUCTS_PER_CYCLE = 1290,                    // multiply-adds of 16 bits, by mma.sync
    MMA_BYTES_PER_CYCLE = WARP_PRODUCTS_PER_CYCLE / 4, // of the larger operand
    RESIDENT_TEAM_BLOCKS = 6, // on one processor, at some 40 registers a thread

    TYPICAL_TIME = 128,
    LARGE_BATCH = 4096,
};

// Megabytes of L2 cache, and gigabytes a second of device memory, as the data sheets have them.
static const struct {
    int arch, processors, shared_kilobytes, cache_megabytes, bandwidth;
} gpus[] = {
    {61, 20, 48, 2, 320},      // GTX 1080
    {70, 80, 64, 6, 900},      // V100
    {75, 40, 64, 4, 320},      // T4
    {80, 108, 99, 40, 2039},   // A100
    {86, 82, 99, 6, 936},      // RTX 3090
    {89, 128, 99, 72, 1008},   // RTX 4090
    {90, 132, 99, 50, 3350},   // H100
    {100, 148, 99, 126, 8000}, // B200
    {120, 170, 99, 96, 1792},  // RTX 5090
};

enum { REACHED_BANDWIDTH_PERCENT = 90 }; // an H100 copies at 3.0 TB/s

Gpu gpu_for_arch(int arch)
{
    bool for_hopper = arch == NNC_SM_90A;
    size_t i = COUNT_OF(gpus) - 1;
    while (i > 0 && gpus[i].arch > (for_hopper ? 90 : arch))
        i--;
    return (Gpu){gpus[i].arch, gpus[i].processors,
                 (int64_t)(for_hopper ? 227 : gpus[i].shared_kilobytes) << 10,
                 (int64_t)gpus[i].cache_megabytes << 20,
                 REACHED_BANDWIDTH_PERCENT / 100.0 * gpus[i].bandwidth * 1000 /
                     CYCLES_PER_MICROSECOND};
}

double memory_cycles(const Gpu *gpu, double bytes)
{
    return bytes > (double)gpu->cache_bytes ? bytes / gpu->memory_bytes_per_cycle : 0;
}

bool function_trains(FunctionKind function)
{
    return function == FUNCTION_GRADIENT || function == FUNCTION_STEP;
}

Scenarios typical_scenarios(FunctionKind function)
{
    if (function == FUNCTION_STREAM || function == FUNCTION_STREAM_STEP)
        return (Scenarios){{{1, .chunk = 1}, {1, .chunk = 2}, {8, .chunk = 2}}};
    int64_t small = function_trains(function) ? 8 : 1;
    return (Scenarios){{{.batch = small}, {.batch = TYPICAL_SIZE}, {.batch = LARGE_BATCH}}};
}

typedef struct {
    Scenario sizes;
    int64_t tile;
} Place;

static int64_t value_at(const Symbol *symbol, void *context)
{
    const Place *place = context;
    if (symbol->extent)
        return size_evaluate(symbol->extent, value_at, context) > place->tile ? place->tile : 0;
    const Module *module = place->sizes.module;
    if (module && symbol->expected.low && !symbols_contain(module->symbols, symbol))
        return symbol->expected.low; // it depends on the GPU, and not on the call
    if (module)
        return size_at(module, symbol->value, place->sizes.sizes);
    if (symbol->role == COUNTS_STEPS && place->sizes.chunk)
        return place->sizes.chunk;
    if (symbol->expected.low)
        return expected_at(symbol->expected, log2((double)place->sizes.batch) / log2(LARGE_BATCH));
    if (symbol->role == COUNTS_SAMPLES)
        return place->sizes.batch;
    return symbol->role == COUNTS_STEPS ? TYPICAL_TIME : TYPICAL_SIZE;
}

// The first tile lacks a halo, and the second may be the last and short.
double size_in_scenario(const Size *size, Scenario sizes)
{
    return fmax(1, fmax((double)size_evaluate(size, value_at, &(Place){sizes, 0}),
                        (double)size_evaluate(size, value_at, &(Place){sizes, 1})));
}

// ---- Effort ----

static int opcode_instructions(Opcode opcode)
{
    static const int long_ones[OPCODE_COUNT] = {
        [OP_EXP] = 8,      [OP_LOG] = 20,   [OP_LOG1P] = 24,  [OP_SQRT] = 8,
        [OP_SIN] = 24,     [OP_COS] = 24,   [OP_ERF] = 24,    [OP_TANH] = 16,
        [OP_SIGMOID] = 16, [OP_DIVIDE] = 8, [OP_RANDOM] = 18, [OP_POWER] = 60};
    return long_ones[opcode] ? long_ones[opcode] : 1;
}

static void add_access(Effort *effort, const Buffer *buffer, const Table *on_chip)
{
    effort->instructions += 2;
    if (buffer->kind != BUFFER_LOCAL &&
        !(on_chip && table_get_pointer(on_chip, whole_buffer(buffer))))
        effort->bytes += buffer_element_bytes(buffer);
}

Effort scalars_effort(ScalarList scalars, const Table *on_chip)
{
    Effort effort = {0};
    FOR_EACH (scalar, scalars) {
        effort.instructions += (double)scalar->guards.count;
        if (scalar->kind == SCALAR_LOAD)
            add_access(&effort, scalar->access.buffer, on_chip);
        if (scalar->kind == SCALAR_POINTWISE)
            effort.instructions += opcode_instructions(scalar->opcode);
    }
    return effort;
}

static bool has_whole_vectors(const Buffer *buffer)
{
    for (int position = buffer->shape.rank - 1; position >= 0; position--) {
        const Size *extent = buffer->shape.extents[layout_axis(&buffer->layout, position)];
        if (!size_is(extent, 1))
            return buffer->layout.panel || size_is_multiple(extent, chunk_lanes(buffer));
    }
    return true;
}

// For one weight, with its share of the loads of a word, a zero point and a scale.
static Effort widening_effort(Arena *arena, const Stage *stage, PackedWeights weights)
{
    double fields = (double)weights.field->extent->constant, block = 1;
    FOR_EACH (axis, stage->reduced)
        if (!scalar_depends_on(arena, weights.scale, axis))
            block *= (double)size_typical(axis->extent);
    return (Effort){2 + 6 / fields, sizeof(int32_t) / fields + (sizeof(float) + 1) / block};
}

Work stage_work(Arena *arena, const Stage *stage, const Table *on_chip)
{
    ScalarList ending = epilogue_scalars(arena, stage);
    Work work = {.anchor = stage->anchor,
                 .element_bytes = sizeof(float),
                 .term = scalars_effort(term_scalars(arena, stage), on_chip),
                 .epilogue = scalars_effort(ending, on_chip),
                 .width = 1,
                 .spare_bytes = STAGE_SCRATCH_BYTES};
    FOR_EACH (scalar, ending)
        work.epilogue_loads += scalar->kind == SCALAR_LOAD;
    FOR_EACH (store, stage->stores)
        add_access(&work.epilogue, store.access.buffer, on_chip);
    if (stage->anchor == ANCHOR_SCATTER)
        work.term = work.epilogue;
    if (stage->anchor != ANCHOR_CONTRACT)
        return work;

    const Scalar *product = stage->accumulators.items[0].term;
    work.on_bytes = multiplies_bytes(stage);
    if (!element_is_float(product->element) && !work.on_bytes) {
        work.anchor = ANCHOR_REDUCE;
        return work;
    }
    work.element_bytes = element_bytes(product->element);
    work.direct = work.element_bytes == sizeof(float);
    for (int side = 0; side < 2; side++) {
        ScalarList scalars = {0};
        scalar_collect(arena, product->operands[side], &scalars);
        work.operands[side] = scalars_effort(scalars, on_chip);
        work.plain_loads[side] = scalars.count == 1 && work.operands[side].bytes > 0;
        work.narrow_loads[side] =
            work.plain_loads[side] && buffer_is_narrow(product->operands[side]->access.buffer);
        work.direct &= work.plain_loads[side] &&
                       has_whole_vectors(whole_buffer(product->operands[side]->access.buffer));
        work.operand_widths[side] = VECTOR_BYTES / work.element_bytes;
    }
    PackedWeights weights = find_widening(arena, stage);
    if (weights.field) {
        work.operands[1] = widening_effort(arena, stage, weights);
        // A block's warps share the other operand in the L1 cache, which counts beside so few
        // bytes.
        Effort input = work.operands[0], weight = work.operands[1];
        work.term = (Effort){input.instructions / MAX_LANES + weight.instructions + 1,
                             input.bytes * WARP / THREADS + weight.bytes};
    }
    return work;
}

OperandFormat work_format(const Work *work, OperandFormat precision, int arch)
{
    if (!work->on_bytes)
        return precision;
    return arch >= 80 ? FORMAT_BYTES : FORMAT_FULL;
}

int64_t scratch_limit(const Work *work)
{
    int64_t usual = work->one_block ? PART_SCRATCH_BYTES : STAGE_SCRATCH_BYTES;
    return usual < work->spare_bytes ? usual : work->spare_bytes;
}

void give_room(Arena *arena, Work *work, const Stage *stage, StageList stages, int64_t shared_bytes)
{
    work->steady = has_steady_weights(arena, stage, stages);
    if (!work->steady)
        return;
    int64_t sharers = 1;
    FOR_EACH (other, stages)
        sharers += other != stage && other->loop == stage->loop &&
                   has_steady_weights(arena, other, stages);
    // Of a thread's 255 registers, this leaves enough for the arithmetic of a cell.
    int64_t registers = work->element_bytes == sizeof(float) ? 176 : 96;
    work->room = (Room){4 * registers / sharers,
                        (shared_bytes - LOOP_SCRATCH_BYTES) / THREADS / sharers, .most_rows = 8};
}

// ---- One job ----

double multiply_adds_per_cycle(OperandFormat format, int element_bytes)
{
    if (format == FORMAT_FULL)
        return LANES_PER_CYCLE * 4.0 / element_bytes;
    return 2.0 * WARP_PRODUCTS_PER_CYCLE / operand_bytes(format, element_bytes);
}

int gemm_slices(GemmShape shape)
{
    return THREADS / (shape.rows / shape.height * (shape.columns / shape.breadth));
}

static int64_t sums_bytes(GemmShape shape, int element_bytes)
{
    return (int64_t)THREADS * shape.height * shape.breadth * element_bytes;
}

int gemm_passes(GemmShape shape, int element_bytes)
{
    return (int)((sums_bytes(shape, element_bytes) - 1) / PART_SCRATCH_BYTES + 1);
}

int operand_bytes(OperandFormat format, int element_bytes)
{
    return format == FORMAT_BF16 || format == FORMAT_F16 ? 2 : element_bytes;
}

int64_t gemm_scratch_bytes(GemmShape shape, int element_bytes)
{
    int64_t tiles = (int64_t)2 * (shape.rows + shape.columns) * shape.depth *
                    operand_bytes(shape.format, element_bytes);
    int64_t sums = sums_bytes(shape, element_bytes) / gemm_passes(shape, element_bytes);
    return tiles > sums ? tiles : sums;
}

int resident_slices(ResidentShape shape)
{
    return (shape.format == FORMAT_FULL ? THREADS : THREADS / WARP * 16) / shape.across;
}

int64_t resident_exchange_bytes(ResidentShape shape, int element_bytes)
{
    int64_t slices = resident_slices(shape), columns = (int64_t)shape.across * shape.breadth;
    if (shape.format == FORMAT_FULL)
        return slices * (shape.steps * VECTOR_BYTES + columns * element_bytes);
    return shape.rows *
           ((slices * shape.steps | 1) * 2 * VECTOR_BYTES + slices * (columns + 4) * element_bytes);
}

int64_t resident_scratch_bytes(ResidentShape shape, int element_bytes)
{
    return shape.format == FORMAT_FULL ? resident_exchange_bytes(shape, element_bytes) : 0;
}

int64_t resident_storage_bytes(ResidentShape shape)
{
    return (shape.format == FORMAT_FULL ? 0 : resident_exchange_bytes(shape, sizeof(float))) +
           (int64_t)THREADS * shape.in_shared * shape.breadth * VECTOR_BYTES;
}

double effort_cycles(Effort effort, double points)
{
    return points * fmax(effort.instructions / LANES_PER_CYCLE, effort.bytes / BYTES_PER_CYCLE);
}

static double effort_latency(Effort effort)
{
    return effort.bytes > 0 ? GLOBAL_LATENCY : SHARED_LATENCY;
}

// A processor has 256 registers for each thread of a block. Sums, operands and fetches fill them.
static double gemm_resident_blocks(const Work *work, GemmShape shape)
{
    int values = shape.height * shape.breadth + 4 * (shape.height + shape.breadth) +
                 (shape.rows + shape.columns) * shape.depth / THREADS;
    return fmax(1, floor(256 / (20 + values * (work->element_bytes / 4.0))));
}

// For one multiply-add, with its share of reading the operands from shared memory.
static double product_instructions(const Work *work, GemmShape shape, Pipeline pipeline)
{
    if (shape.format == FORMAT_FULL)
        return 1 + 1.5 * (shape.height + shape.breadth) / (shape.height * shape.breadth);
    double rows = 8.0 * shape.height, columns = 4.0 * shape.breadth;
    return LANES_PER_CYCLE / multiply_adds_per_cycle(shape.format, sizeof(float)) +
           pipeline_operand_bytes(work, shape, pipeline, 0) / columns +
           pipeline_operand_bytes(work, shape, pipeline, 1) / rows;
}

static Cost gemm_cost(const Work *work, GemmShape shape, const Extents *extents)
{
    Pipeline pipeline = gemm_pipeline(work, shape);
    double instructions = (double)shape.rows * shape.columns * shape.depth *
                          product_instructions(work, shape, pipeline);
    double sizes[2] = {shape.rows, shape.columns};
    double used[2] = {fmin(shape.rows, extents->rows), fmin(shape.columns, extents->columns)};
    double bytes = 0;
    for (int side = 0; side < 2; side++) {
        double addressing = 10.0 / work->operand_widths[side];
        double moving = pipeline.copied[side] ? 0 : work->operands[side].instructions;
        instructions += sizes[side] * shape.depth * (moving + addressing);
        bytes += used[side] * fmin(shape.depth, extents->depth) * work->operands[side].bytes;
    }
    // Computing and fetching overlap, but not fully.
    double turn = hypot(instructions / LANES_PER_CYCLE, bytes / BYTES_PER_CYCLE) + SHARED_LATENCY;
    double turns = ceil(extents->depth / shape.depth);
    double ending = effort_cycles(work->epilogue, used[0] * used[1]) +
                    2.0 * (double)sums_bytes(shape, work->element_bytes) / SHARED_BYTES_PER_CYCLE +
                    8.0 * gemm_slices(shape);
    double fetching = effort_latency(work->term);
    return (Cost){.blocks = extents->groups * ceil(extents->rows / shape.rows) *
                            ceil(extents->columns / shape.columns),
                  .latency = fetching + turns * turn +
                             (turns - 1) * fmax(0, fetching / pipeline.ahead - turn) + ending +
                             effort_latency(work->epilogue),
                  .busy = turns * turn + ending,
                  .resident = gemm_resident_blocks(work, shape)};
}

static Cost team_cost(const Work *work, int team, const Extents *extents)
{
    double points = extents->groups * extents->rows * extents->columns;
    double per_block = (double)THREADS / team * (work->along ? 1 : work->width);
    double used = fmin(points, per_block);
    double steps = ceil(extents->depth / (team * (work->along ? work->width : 1)));
    double in_flight = work->anchor == ANCHOR_SCATTER ? 1 : LOADS_IN_FLIGHT;
    double combining = log2(team) * (work->along ? 1 : work->width);
    double busy = effort_cycles(work->term, used * extents->depth) +
                  effort_cycles(work->epilogue, used) + 8 * combining + 20;
    double chain = work->width * (steps * work->term.instructions + work->epilogue.instructions);
    double waiting = work->anchor == ANCHOR_NONE ? 0 : ceil(steps / in_flight);
    return (Cost){.blocks = ceil(points / per_block),
                  .latency = fmax(busy, 2 * chain) + waiting * effort_latency(work->term) +
                             SHARED_LATENCY * log2(team) + effort_latency(work->epilogue),
                  .busy = busy,
                  .resident = RESIDENT_TEAM_BLOCKS};
}

// On tensor cores a step takes as long for eight rows as for one, and waits for the step before.
static Cost resident_cost(const Work *work, ResidentShape shape, const Extents *extents)
{
    bool tensor = shape.format != FORMAT_FULL;
    double rows = fmin(shape.rows, extents->rows);
    double step_bytes = (double)THREADS * shape.breadth * VECTOR_BYTES;
    double step = tensor ? fmax(MMA_LATENCY, step_bytes / MMA_BYTES_PER_CYCLE)
                         : 1.25 * step_bytes / work->element_bytes / LANES_PER_CYCLE;
    double distant = shape.steps - shape.in_registers - shape.in_shared;
    double busy = shape.steps * step + shape.in_shared * step_bytes / SHARED_BYTES_PER_CYCLE +
                  distant * fmax(GLOBAL_LATENCY, step_bytes / BYTES_PER_CYCLE) +
                  2.0 * shape.steps * THREADS / WARP + 4.0 * rows * resident_slices(shape) +
                  effort_cycles(work->operands[0], rows * extents->depth) +
                  effort_cycles(work->epilogue, rows * extents->columns);
    double passes = tensor ? ceil(rows * extents->columns / (4 * THREADS)) : 1; // of the epilogue
    double held = (double)shape.in_registers * shape.breadth * 4;
    return (Cost){.blocks = ceil(extents->rows / shape.rows),
                  .latency = busy + effort_latency(work->operands[0]) + 2 * BARRIER_LATENCY +
                             passes * effort_latency(work->epilogue),
                  .busy = busy,
                  .resident = fmax(1, floor(256 / (48 + held)))};
}

static Cost job_cost(const Work *work, Mapping mapping, const Extents *extents)
{
    switch (mapping.kind) {
    case MAPPING_GEMM:
        return gemm_cost(work, mapping.shape, extents);
    case MAPPING_DIRECT:
        return direct_cost(work, mapping, extents);
    case MAPPING_RESIDENT:
        return resident_cost(work, mapping.resident, extents);
    case MAPPING_TEAMS:
        break;
    }
    return team_cost(work, mapping.team, extents);
}

Cost mapping_cost(const Work *work, Mapping mapping, int scenario)
{
    const Extents *extents = &work->extents[scenario];
    Cost job = job_cost(work, mapping, extents);
    if (work->one_block)
        return (Cost){extents->tiles, job.blocks * job.latency, job.blocks * job.busy,
                      job.resident};
    return (Cost){extents->tiles * job.blocks, job.latency, job.busy, job.resident};
}

Cost cost_then(Cost first, Cost second, double repeats)
{
    return (Cost){.blocks = second.blocks,
                  .latency = first.latency + repeats * (second.latency + BARRIER_LATENCY),
                  .busy = first.busy + repeats * second.busy,
                  .resident =
                      first.blocks ? fmin(first.resident, second.resident) : second.resident};
}

double elapsed_cycles(const Gpu *gpu, Cost cost)
{
    double queued = ceil(cost.blocks / gpu->processors);
    return fmax(queued * cost.busy, ceil(queued / cost.resident) * cost.latency);
}
