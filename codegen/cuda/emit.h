// Prints schedules as CUDA C++, on top of the device library in device/.
#pragma once

#include "codegen/cuda/schedule.h"
#include "support/writer.h"

// A buffer or a serial in a Snippet (copies.h).
typedef struct {
    const char *type; // as it goes before a variable's name
    const char *code;
    bool is_shared; // it points into shared memory
} Blank;

typedef LIST(Blank) BlankList;

typedef struct {
    Writer *writer;
    Arena *arena;
    SizePool *pool;
    bool anonymous;      // without the model's names, so that equal kernels have equal text
    const char *integer; // the type of sizes and indices
    int64_t largest;     // that they can be
    Table buffers;       // → name
    Table symbols;       // → the size that is printed in its place
    Table limits;        // a minimum or maximum that has a name in this part → that
    Table values;        // scalar → its code
    Table loaded;        // scalar → the vector that already holds it
    int value_count;
    bool checks_bounds; // see Operand.exposed
    Lanes lanes;        // inside open_lanes
    const Symbol *lane;
    BlankList *blanks; // of the snippet that is being made, if any
} Emitter;

// A set of the files in device/, in the order of cuda_device_files.
typedef unsigned DeviceFiles;

enum {
    FILE_PRELUDE = 1 << 0,
    FILE_COPIES = 1 << 1,
    FILE_GEMM = 1 << 2,
    FILE_FORMATS = 1 << 3,
    FILE_MMA = 1 << 4,
    FILE_RESIDENT = 1 << 5,
    FILE_MMA_ROWS = 1 << 6,
    FILE_ATTENTION_PRODUCTS = 1 << 7,
    FILE_ATTENTION = 1 << 8,
    FILE_PICK = 1 << 9,
    FILE_DIRECT = 1 << 10,
    FILE_DIRECT_WARPS = 1 << 11,
    FILE_WGMMA = 1 << 12,
    FILE_DIRECT_WARPGROUPS = 1 << 13,
    FILE_TENSOR_MAPS = 1 << 14,
    FILE_DIRECT_LANES = 1 << 15,
    FILE_ATTENTION_WARPGROUPS = 1 << 16,
    FILE_WARP_CHAIN = 1 << 17,
    FILE_SLICES = 1 << 18,
    FILE_FIELDS = 1 << 19,
};

// ---- emit_library.c and emit_kernel.c ----

void emit_device_library(Writer *writer, LaunchList launches, bool trains);
// The type in device/formats.cuh, or NULL for FORMAT_FULL.
const char *format_code(OperandFormat format);
// The same for one operand of a product, since bytes are signed on one side only.
const char *operand_format_code(OperandFormat format, const Scalar *operand);
// Of the buffer's elements in memory.
const char *buffer_type(const Buffer *buffer);

// The `__global__` function. Without a name it is anonymous. Given a `condition` for the
// preprocessor, its body is empty wherever that fails.
const char *launch_source(SizePool *pool, const Launch *launch, const char *name,
                          const char *condition);

// ---- copies.c ----

// Stands for the code of a serial (codegen/common/serials.h).
const char *serial_code(const Emitter *emitter, const char *type, const char *code);

// ---- emit_limits.c ----

// Declares the tiles from the variable `block`, and the extents that the stages have in them.
void emit_tile_coordinates(Emitter *emitter, const Part *part);

// ---- emit_teams.c, emit_gemm.c and emit_resident.c: the job numbered `job` ----

void emit_team_job(Emitter *emitter, const Schedule *schedule);
void emit_gemm_job(Emitter *emitter, const Schedule *schedule);
void emit_resident_job(Emitter *emitter, const Schedule *schedule);
// Before the loop.
void emit_resident_weights(Emitter *emitter, const Schedule *schedule);

// ---- emit_teams.c: accumulators, of which number n is the vector `total<n>` ----

const char *combiner_code(Combiner combiner);
void declare_totals(Emitter *emitter, const Stage *stage, int width);
// Combines them with their terms at the lanes, of which each has its own total if they are
// `parallel`.
void emit_terms(Emitter *emitter, const Stage *stage, Lanes lanes, bool parallel);

// ---- emit_warp_chain.c: a whole tile, with `step` for the loop over its strips ----

void emit_warp_chain(Emitter *emitter, const PartSchedule *part);

// ---- emit_units.c: stages that have `units` ----

// Before the loop.
void emit_prefetchers(Emitter *emitter, const Schedule *schedule);
// Opens loops over the thread's elements, which declare `row`, `column` and the walk's axes. A
// product visits only the rows of its job.
void open_walk(Emitter *emitter, const Schedule *schedule, const Walk *walk);
void close_walk(Emitter *emitter, const Schedule *schedule, const Walk *walk);
// The whole stage.
void emit_elementwise_walk(Emitter *emitter, const Schedule *schedule);

// ---- emit_values.c ----

const char *index_code(Emitter *emitter, const Size *size);
const char *index_operand(Emitter *emitter, const Size *size);
// Joins two conditions, of which either may be NULL for "always".
const char *both(Emitter *emitter, const char *left, const char *right);
// NULL if there are no guards.
const char *guards_code(Emitter *emitter, SizeList guards);
// "name < count", or NULL where the count is a multiple of `stride`.
const char *bound_code(Emitter *emitter, const char *name, const Size *count, int64_t stride);
const char *buffer_code(const Emitter *emitter, const Buffer *buffer);
const char *element_code(Emitter *emitter, const Access *access);
// Where the load of that many elements is allowed; NULL if everywhere.
const char *load_condition(Emitter *emitter, const Scalar *load, int width);
// Opens an `if`, or nothing for a NULL condition.
void open_if(Emitter *emitter, const char *condition);
void close_if(Emitter *emitter, const char *condition);
// Declares the axes from the variable `flat`, which it uses up.
void emit_coordinates(Emitter *emitter, SymbolList axes, const char *flat);

// Computes the scalars, and leaves open a loop over the lanes in which value_code names them.
void open_lanes(Emitter *emitter, ScalarList scalars, Lanes lanes);
void close_lanes(Emitter *emitter);
const char *value_code(const Emitter *emitter, const Scalar *scalar);
// The open lane of a vector.
const char *lane_code(const Emitter *emitter, const char *vector);
// Computes and stores, with accumulator n in the vector `total<n>`.
void emit_epilogue(Emitter *emitter, const Stage *stage, Lanes lanes);
