// Schedules: how each stage of a kernel is dealt to blocks and threads. The emitters print them.
#pragma once

#include "codegen/cuda/cost/cost.h"

typedef enum {
    SCHEDULE_GENERIC,       // a thread for each point, which runs any reduced loop alone
    SCHEDULE_ELEMENTWISE,   // a thread for each vector of points
    SCHEDULE_REDUCE_ALONG,  // a team of neighbouring threads walks contiguous reduced points
    SCHEDULE_REDUCE_ACROSS, // neighbouring threads take neighbouring points; teams lie across them
    SCHEDULE_SCATTER,       // each thread of a team owns some of the destinations
    SCHEDULE_MATRIX_VECTOR, // a team walks the words of quantized weights
    SCHEDULE_GEMM,
    SCHEDULE_RESIDENT, // in a recurrence: a few rows at a time, times weights that stay on chip
    SCHEDULE_ATTENTION,
    SCHEDULE_WARP_CHAIN, // with all the other stages of its part
} ScheduleKind;

// The parameters of device/attention.cuh.
typedef struct {
    OperandFormat format;
    int step, slice;
    bool resident, aligned, by_warpgroups;
} AttentionShape;

// One side of a GEMM.
typedef struct {
    const Scalar *value;
    SymbolList axes; // the rows or the columns
    SizeList guards; // those of the stage's that can be checked without the other side's axes
    bool exposed;    // some cannot, so its loads must check their own bounds
    bool along_depth;
    bool reread; // it may be made of overlapping windows, as in a convolution
    Lanes lanes;
    // If it has a prologue: the loads to start before the previous tiles are multiplied. The
    // prologue runs after that, so that nothing waits for them.
    ScalarList early;
} Operand;

// A matrix for the tensor memory accelerator; see nnc_tensor_map.
typedef struct {
    Matrix matrix;
    const Size *length, *lines;
    int box_lines;
} TensorMap;

// In a recurrence: a visit to each element of a product's input, or of a stage's results.
typedef struct {
    SymbolList rows, columns;
    int64_t width;         // the number of columns; 0 if the stage has no such walk
    int64_t first, gates;  // a thread takes the columns `first + gate × units + unit` that exist
    ScalarList scalars;    // that it computes
    ScalarList prefetched; // the loads among them that start a point early
} Walk;

// Where a stage runs.
typedef struct {
    const Part *part;
    bool one_block;         // does all of a tile's jobs
    bool alone;             // in its launch, so that it may choose the size of a block
    bool takes_maps;        // its launch has room for their parameters
    int64_t spare_bytes;    // of shared memory beside the locals; 0 keeps no weights on chip
    const Mapping *mapping; // if set, replaces the cost model's choice
} Setting;

// What is known of a stage before it has a family.
typedef struct {
    const Stage *stage;
    Setting setting;
    // A loop nest as the cost model sees it. Attention has none of these.
    const Work *work;
    Roles roles;
    Mapping mapping;
} Draft;

typedef struct Family Family;

// A stage's work comes in jobs, each for one block.
typedef struct {
    const Family *family;
    Draft draft;
    ScheduleKind kind;
    const Stage *stage;
    SymbolList axes; // parallel; in a GEMM, those that both operands use
    SymbolList reduced;
    Lanes lanes; // along the innermost reduced axis in SCHEDULE_REDUCE_ALONG, else the parallel one
    int team;
    int points;   // in a job; at most what its teams can take
    int unrolled; // steps of a team's loop
    GemmShape shape;
    Pipeline pipeline;
    Operand operands[2];
    LIST(TensorMap) maps; // for both operands, or for neither
    size_t first_map;     // among its launch's
    // A third warpgroup fetches, and the grid is persistent: a block on each processor takes job
    // after job.
    bool has_producer;
    ResidentShape resident;
    int units; // if not 0, the stage is dealt to threads by its walks; see recurrence.c
    Walk input, output;
    bool runs_on; // into the next stage of its loop, with no barrier
    AttentionShape attention;
    int64_t storage_offset; // into shared memory, of the resident weights
    int number;             // of the stage in its part
    const Size *jobs;
    int64_t scratch_bytes;
    bool hungry;          // for registers: it may need more than 128
    bool gains_on_hopper; // from its instructions, or from its larger shared memory
    bool cooperative;     // its blocks wait for each other, so they must all be on the GPU at once
    int threads;          // in a block; 0 for THREADS, which any stages can share
} Schedule;

typedef struct {
    const Part *part;
    LIST(Schedule) stages;
    bool spread;            // a block for each job of each tile; otherwise one for each tile
    int64_t scratch_offset; // into shared memory, after the locals
    int64_t shared_bytes;
    const Size *blocks;
    const struct WarpChain *warp_chain; // if that is its stages' kind
} PartSchedule;

// Some or all of a kernel's parts, as one function on the device.
typedef struct {
    const Kernel *kernel;
    LIST(PartSchedule) parts;
    LIST(Argument) arguments;
    LIST(TensorMap) maps;
    const Size *blocks;
    const Size *bytes; // with each argument counted once
    int threads;
    int64_t shared_bytes;
    bool wide;               // whether its sizes and indices have 64 bits
    bool cooperative;        // some stage is
    bool overlaps_in_source; // and not in its PTX; see overlap.c
} Launch;

typedef LIST(Launch) LaunchList;

// A way to run a kernel: one launch, unless it has more buffers than a launch can have parameters.
typedef struct {
    LaunchList launches;
    // It is used where this is >= 0 and no earlier variant is. NULL in the last, which suits any
    // size.
    const Size *condition;
    Scenarios scenarios; // that it is scheduled for
    const char *name;    // for a Tuning's questions
} Variant;

typedef LIST(Variant) VariantList;

typedef struct {
    SizePool *pool;
    const Gpu *gpu;
    bool optimize;
    OperandFormat format;
    Scenarios scenarios;
    bool varies; // whether kernels may have variants
    FunctionKind function;
    int generation;
    // In tuned_launches.
    Tuning *tuning;
    const char *variant;
    bool asks;
} Scheduler;

// Where scratch memory starts in shared memory, after the part's locals.
int64_t scratch_offset(const Part *part);

// The oldest architecture that has the same families. All of one generation share their kernels.
int generation_of(int arch);
Schedule schedule_stage(const Scheduler *scheduler, const Stage *stage, Setting setting);
VariantList schedule_kernel(const Scheduler *scheduler, const Kernel *kernel);
// Whether it has at most a block for each processor, however many `blocks` it counts.
bool has_persistent_grid(const Launch *launch);
bool gains_on_hopper(VariantList variants);
// One of those scheduled again, with the tuning's answers. If it `asks`, its questions are listed.
LaunchList tuned_launches(const Scheduler *scheduler, const Kernel *kernel, const Variant *variant,
                          Tuning *tuning, bool asks);

// families/warp_chain.c: schedules the part's stages, if they can be one.
bool schedule_warp_chain(const Scheduler *scheduler, PartSchedule *part);

// recurrence.c
void schedule_recurrences(SizePool *pool, PartSchedule *part);

// estimate.c
Extents nest_extents(SizePool *pool, Roles roles, SymbolList reduced, SymbolList tiles,
                     Scenario sizes);
// What a loop nest would cost under that mapping.
Cost draft_cost(SizePool *pool, const Draft *draft, Mapping mapping, Scenario sizes);
double running_cycles(const Gpu *gpu, const Launch *launch, Scenario sizes);
// With LAUNCH_PRICE, for choosing between launches.
double launch_price(const Gpu *gpu, const Launch *launch, Scenario sizes);

// floor.c
typedef struct {
    double cycles;
    const char *unit; // "tensor cores"
} Floor;

Floor higher_floor(Floor left, Floor right);
Floor memory_floor(const Gpu *gpu, double bytes);
Floor arithmetic_floor(const Gpu *gpu, const Launch *launch, Scenario sizes);

// "implicit GEMM 64×32×16"
const char *schedule_text(Arena *arena, const Schedule *schedule);
const char *launch_text(Arena *arena, const Launch *launch);
