// The cost model behind every choice of tile, team, split and fusion. It counts clock cycles from
// published properties of the GPUs, and has not been fitted to measurements.
#pragma once

#include "codegen/common/backend.h"
#include "codegen/cuda/nest.h"
#include "runtime/core/call.h"

enum {
    THREADS = 256, // in a block, unless a stage that has a launch to itself chooses otherwise
    WARP = 32,
    SECTOR_ELEMENTS = 8, // global memory moves 32 bytes at a time
    CYCLES_PER_MICROSECOND = 1750,
    // Published for an H100.
    LAUNCH_CYCLES = 2275,        // 1.3 µs, between dependent launches in a graph
    STREAM_LAUNCH_CYCLES = 3675, // 2.1 µs, without a graph
    COLD_READ_CYCLES = 3238,     // 1.85 µs, before device memory gives a kernel its first bytes
    // Modelled times count LAUNCH_CYCLES. But a choice that adds a launch must save what one costs
    // at worst: cutting a chain is decided stage by stage, and cannot be undone if later stages
    // then have more to store, and each further kernel adds to the compile time.
    LAUNCH_PRICE = STREAM_LAUNCH_CYCLES + COLD_READ_CYCLES,
    PART_SCRATCH_BYTES = 32 * 1024,  // of shared memory for the stages of a tiled part
    LOOP_SCRATCH_BYTES = 8 * 1024,   // for those of a loop that keeps weights on chip
    STAGE_SCRATCH_BYTES = 48 * 1024, // for a stage that has its blocks to itself
};

// A kernel gets a variant for the small or the large batch if that is this much quicker there,
// since each adds to the compile time.
#define VARIANT_GAIN 1.4
#define DIRECT_VARIANT_GAIN 1.2

typedef struct {
    int arch;
    int processors;
    int64_t shared_bytes; // that a block gets on every GPU that can run this architecture's code
    int64_t cache_bytes;  // L2
    double memory_bytes_per_cycle; // of a copy in device memory
} Gpu;

// The table's entry for that architecture, or for the nearest older one.
Gpu gpu_for_arch(int arch);
// For work that touches that many bytes. What fits in the L2 cache is taken to be there.
double memory_cycles(const Gpu *gpu, double bytes);

// Run-time sizes are unknown, so costs are compared at a small, a medium and a large batch.
enum { SCENARIO_COUNT = 3 };

typedef struct {
    // From 1 to 4096. Sizes with expected values, the batch among them, follow it from their lowest
    // to their highest instead.
    int64_t batch;
    int64_t chunk; // the steps of a stream's call, or 0 for whole sequences
    // If set, every size is known instead, in the order of the module's symbols.
    const Module *module;
    const int64_t *sizes;
} Scenario;

typedef struct {
    Scenario at[SCENARIO_COUNT];
} Scenarios;

bool function_trains(FunctionKind function);
Scenarios typical_scenarios(FunctionKind function);
// In a full tile. Run-time sizes that the scenario lacks count as typical ones.
double size_in_scenario(const Size *size, Scenario sizes);

typedef struct {
    double groups, rows, columns, depth;
    double tiles; // copies of the stage that run side by side
} Extents;

// What a run of scalars asks of a thread, for one point.
typedef struct {
    double instructions;
    double bytes; // to and from global memory
} Effort;

// What one thread has for the weights that a stage of a recurrence keeps on chip.
typedef struct {
    int64_t register_bytes, shared_bytes;
    int64_t most_rows; // that tensor cores may take at once
} Room;

// A stage as the model sees it.
typedef struct {
    Anchor anchor;
    int element_bytes;
    int epilogue_loads;
    Effort term, epilogue;
    Effort operands[2];
    int operand_widths[2];
    bool plain_loads[2];  // whether the operand comes from global memory as it is
    bool narrow_loads[2]; // and if so, in 16 bits
    bool direct;          // whether both are plain, and can be copied 16 bytes at a time
    bool on_bytes;        // whether they are words of four bytes, which the depth then counts
    bool has_warpgroups;  // whether the architecture has wgmma
    bool along;     // whether memory is contiguous along a reduced axis, and not a parallel one
    int width;      // of the lanes along that axis
    bool one_block; // for each tile; otherwise each job gets a block
    bool streams;
    bool steady;         // see has_steady_weights
    Room room;           // if so
    int64_t spare_bytes; // of shared memory beside the locals
    OperandFormat format;
    Extents extents[SCENARIO_COUNT];
} Work;

// Fills in the efforts, and assumes vectors. Buffers in `on_chip`, and locals, cost no bytes.
Work stage_work(Arena *arena, const Stage *stage, const Table *on_chip);
// What tensor cores would multiply it in, given the precision that was asked for.
OperandFormat work_format(const Work *work, OperandFormat precision, int arch);
// The most scratch memory that the stage may have.
int64_t scratch_limit(const Work *work);
// If the stage has steady weights, gives it an equal share with the others of its loop that do, out
// of the registers and of `shared_bytes` less their scratch memory.
void give_room(Arena *arena, Work *work, const Stage *stage, StageList stages,
               int64_t shared_bytes);

typedef struct {
    int rows, columns, depth; // of a block's tile
    int height, breadth;      // of a thread's
    OperandFormat format;
} GemmShape;

// Of an operand in shared memory.
int operand_bytes(OperandFormat format, int element_bytes);
// On one processor.
double multiply_adds_per_cycle(OperandFormat format, int element_bytes);
int gemm_slices(GemmShape shape);
int gemm_passes(GemmShape shape, int element_bytes);
int64_t gemm_scratch_bytes(GemmShape shape, int element_bytes);

// Operands that are `copied` come by cp.async, `ahead` turns before they are multiplied. Others
// come through registers, one turn before.
typedef struct {
    bool copied[2];
    int ahead;
} Pipeline;

// pipeline.c: the deepest that pays, and fits in the scratch memory that the stage may have.
Pipeline gemm_pipeline(const Work *work, GemmShape shape);
int pipeline_operand_bytes(const Work *work, GemmShape shape, Pipeline pipeline, int side);
int64_t pipeline_bytes(const Work *work, GemmShape shape, Pipeline pipeline);

// See device/resident.cuh and device/mma_rows.cuh.
typedef struct {
    int across, breadth, steps;
    int in_registers, in_shared;
    int rows; // in a job
    OperandFormat format;
} ResidentShape;

int resident_slices(ResidentShape shape);
// The input and the sums pass through scratch memory, or on tensor cores, where they take more,
// through the start of the stage's own storage.
int64_t resident_exchange_bytes(ResidentShape shape, int element_bytes);
int64_t resident_scratch_bytes(ResidentShape shape, int element_bytes);
int64_t resident_storage_bytes(ResidentShape shape);

typedef enum { MAPPING_TEAMS, MAPPING_GEMM, MAPPING_DIRECT, MAPPING_RESIDENT } MappingKind;

// How a stage's points are dealt to threads.
typedef struct {
    MappingKind kind;
    GemmShape shape;
    ResidentShape resident;
    int team;
    // In a direct GEMM.
    int buffers;
    bool by_warpgroups;
} Mapping;

enum { LEAST_DIRECT_BUFFERS = 3 };

int64_t direct_scratch_bytes(Mapping mapping);
// Whether a direct GEMM's threads can spare the registers for a warpgroup that only fetches.
bool leaves_room_for_producer(const Work *work, Mapping mapping);

typedef struct {
    double blocks;
    double latency;  // of one block that is alone on its processor
    double busy;     // for how long one block occupies the processor's pipelines
    double resident; // blocks that fit on one processor
} Cost;

typedef struct {
    Mapping items[1024];
    size_t count;
} Mappings;

void list_mappings(Mappings *mappings, const Work *work);
Mapping best_mapping(const Gpu *gpu, const Work *work);
Cost mapping_cost(const Work *work, Mapping mapping, int scenario);
// Of blocks that do `first`, then `second` some times. `first` may be all zeros.
Cost cost_then(Cost first, Cost second, double repeats);
// From the first block's start to the last one's end.
double elapsed_cycles(const Gpu *gpu, Cost cost);
