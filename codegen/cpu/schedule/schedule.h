// Schedules: how a stage's loops run on a CPU. They are chosen here, by structure, and only printed
// by the emitters. None depends on the number of threads.
#pragma once

#include "codegen/cpu/processor.h"
#include "codegen/cpu/schedule/nest.h"
#include "codegen/cpu/schedule/packed.h"
#include "ir/kernel/attention.h"
#include "ir/kernel/target.h"

// Cuts some axes into pieces. A piece is one point of each axis before `position`, `block` points
// of that one, and all of the others. With a block of 0 there is one piece.
typedef struct {
    SymbolList axes;
    size_t position;
    int64_t block;
} Split;

// The largest pieces that hold at most `points` points, taking `step` points of `stepped` as one.
Split split_axes(SymbolList axes, int64_t points, const Symbol *stepped, int64_t step);
const Size *split_count(SizePool *pool, const Split *split);

// ---- Loop nests (loops.c): any stage at all ----

typedef struct {
    const Symbol *vector_axis; // parallel or reduced; NULL for scalar code
    int unroll;  // copies of the accumulators: for neighbours along `fold_axis`, or else along that
    Split items; // of the parallel axes, in the order of their loops
    Split partial_sums; // of the reduced axes: each piece is summed, then added in f64
    // If set, the innermost axis of scalar code, which is short enough to write out.
    const Symbol *unrolled_axis;
    bool is_window; // a reduction short enough to write out
    // If set, a vector's worth of reductions along this parallel axis are folded together, and the
    // epilogue has its vectors along it.
    const Symbol *fold_axis;
    // If set, this is the innermost loop, and these loads are contiguous along it. They are fetched
    // in squares, which are transposed in registers.
    const Symbol *turn_axis;
    ScalarList turned;
} LoopSchedule;

// How the lanes of a vector along some axis lie in memory.
typedef enum {
    LANES_UNIFORM,    // all at one address
    LANES_CONTIGUOUS, // side by side; guards cut off lanes at the ends only
    LANES_STRIDED,    // at equal distances, and guards treat them alike
    LANES_SCATTERED,
} LanePattern;

LanePattern lane_pattern(const Nest *nest, const Access *access, SizeList guards,
                         const Symbol *axis, int lanes);
// The loads among the scalars that are strided along `axis`, but contiguous along `turn`.
ScalarList turned_loads(const Nest *nest, ScalarList scalars, const Symbol *axis,
                        const Symbol *turn);
LoopSchedule schedule_generic(const Nest *nest);
LoopSchedule schedule_vectors(const Nest *nest, int lanes);

// ---- Contractions (product.c) ----

enum {
    CACHE_LINE = 64,
    MOST_SEGMENTS = 64,
    MOST_WINDOW_TAPS = 3,
    MOST_ROW_POINTERS = 12, // nnc_segment.left; more would spill on x86-64
    // Each worker's scratch starts with this much for sums; a part's locals follow.
    SUMS_BYTES = 128 * 1024,
};

// A step that multiplies each broadcast by one vector is bound by its loads. Broadcasting two
// neighbouring elements at once halves them.
typedef enum {
    PAIR_NONE,
    PAIR_STEPS, // two steps of one row
    PAIR_ROWS,  // one step of two rows
} Pairing;

typedef struct {
    int64_t extent, left_step, right_step;
} WindowTap;

// Short segments at constant distances, which a microkernel steps through by itself. Listing them
// would take as long as multiplying them.
typedef struct {
    int depth;     // of each; 0 if there is no such window
    int tap_count; // outermost first
    WindowTap taps[MOST_WINDOW_TAPS];
} Window;

// One way through the reduced axes, as a list of segments: one for each point of `taps`, running
// along `depth`. A microkernel takes the list and a block of rows.
typedef struct {
    SymbolList taps;
    const Symbol *depth;
    const Size *left, *right;           // offsets
    const Size *left_step, *right_step; // along `depth`
    const Size *row_step;               // or NULL: each row has its own pointer
    SizeList guards;                    // on a whole segment
    SizeList depth_guards;              // that shorten it
    SizeList row_guards;                // where these fail, the row points at zeros
    Window window;                      // if set, it has taken the place of `taps`
    Pairing pairing;
    int left_ahead; // how many elements ahead to prefetch, or 0
    int block_span; // if not 0, a block's rows are this many elements in all, and it fetches more
} Walk;

// Elements that lie side by side along the columns, and at equal distances along a block's rows.
typedef struct {
    const Access *access; // NULL if there is none
    const Size *row_step;
} Matrix;

// An epilogue so plain that microkernels apply it in registers, and store the result themselves:
// sum + bias + addend, perhaps rectified.
typedef struct {
    Matrix store; // none if the epilogue is not of that kind
    Matrix bias, addend;
    bool rectifies;
} Finish;

// The first blocks that share a stretch of a right operand from afar each fetch a share of the next
// one. Asking for all of it in one block would outrun the memory, and stall.
typedef struct {
    // In elements: to the next piece or item of columns, and from the last of those to the next
    // outer point.
    int64_t next, after_last;
    // Of each segment, a block's share is a run of steps if those lie side by side, and otherwise
    // one cache line of every step.
    bool is_dense;
    int sharers; // at most
    int bytes;   // that a block has to fetch at each step; 0 if the operand is near
} Lookahead;

// The parallel axes are `outer`, `rows` (which the right operand ignores) and `column` (which the
// left ignores). An item is one outer point, `item_blocks` blocks of rows and `item_columns`
// columns. It gathers its sums in the scratch, one piece of `pieces` at a time, and then runs the
// epilogue over them.
typedef struct {
    const Scalar *left, *right;
    SymbolList outer, rows;
    const Symbol *column;
    // Blocks stay within one line of the last row axis, unless rows have their own pointers.
    bool within_lines;
    int block_rows, block_vectors;
    // If set, a block spans several panels of the right operand, this many elements apart.
    int64_t panel_step;
    int panel_vectors;
    int heights[5]; // falling from block_rows and ending with 0; they make up any shorter block
    int64_t item_blocks, item_columns;
    // If set, a band of this many items of rows meets all the columns before the next band starts.
    int64_t band_items;
    Split pieces;
    Walk walk;
    // If `has_interior`, a full block within one line on which every `interior_guard` holds needs
    // no padding, and takes this shorter way.
    bool has_interior;
    Walk interior;
    SizeList interior_guards;
    Finish finish;
    LIST(Matrix) far; // of the epilogue, which each block prefetches for the next
    Lookahead lookahead;
    // If set, the step of a recurrence. Odd steps take the columns in reverse, and so start with
    // the weights that the step before left in the cache.
    const Symbol *alternation;
    int64_t zeros; // elements that a row which points at zeros may read
} ProductSchedule;

// False if the stage is not a contraction that microkernels suit.
bool schedule_product(const Nest *nest, const Processor *processor, ProductSchedule *schedule);

// Blocks in each line (or in all the rows, if blocks cross lines), and in all.
const Size *product_line_length(SizePool *pool, const ProductSchedule *schedule);
const Size *product_blocks(SizePool *pool, const ProductSchedule *schedule);
// The widest block of columns, in vectors, that leaves few lanes idle.
int product_vectors(const Processor *processor, Element real, int64_t columns);

// ---- Depthwise convolutions (filter.c) ----

// Vectors run along the last axis. A block is `results` neighbours along `line`, and result r reads
// at tap t what the first would at t + stride × r.
typedef struct {
    const Scalar *image, *filter;
    const Symbol *line, *tap;
    int stride, results;
    bool prefetches; // the next block's pixels, which lie in one run
    Split items;     // of the axes but the last
} FilterSchedule;

bool schedule_filter(const Nest *nest, int lanes, FilterSchedule *schedule);
// The stage with the filters of all its groups as one axis, if it then suits that; otherwise NULL.
const Nest *nest_for_groups(Arena *arena, const Module *module, const Stage *stage, int lanes);

// ---- Attention (attention.c) ----

enum {
    TILE_ROWS = 48,   // with heads of 64, a tile and its two operands fit in 48 KiB of cache
    ITEM_BYTES = 512, // of one number for each query of a forward item; at least the longest line
    ROW_GROUPS = 8,   // heads of a group that take a single query together
};

// An item is `item_rows` of the own rows, in blocks of `own_rows`, for `item_groups` heads of a
// group.
typedef struct {
    int own_rows, item_rows, item_groups;
    const Size *blocks, *group_items;
    bool takes_single; // whether a call with one query uses prelude/decoding.h
} AttentionSchedule;

int attention_own_vectors(const Processor *processor);
AttentionSchedule schedule_attention(const Nest *nest, const Processor *processor);
int64_t attention_scratch_bytes(const Stage *stage);

// ---- Any of these (schedule.c) ----

typedef enum {
    SCHEDULE_LOOPS,
    SCHEDULE_PRODUCT,
    SCHEDULE_PACKED,
    SCHEDULE_FILTER,
    SCHEDULE_ATTENTION
} ScheduleKind;

typedef struct {
    const Nest *nest;
    int lanes;
    ScheduleKind kind;
    LoopSchedule loops;
    ProductSchedule product;
    PackedSchedule packed;
    FilterSchedule filter;
    AttentionSchedule attention;
    const Size *items; // independent pieces of work
    const Size *work;  // their operations, roughly
} Schedule;

Schedule choose_schedule(Arena *arena, const Module *module, const Stage *stage,
                         const Processor *processor, bool optimize, Arithmetic arithmetic);
const char *schedule_summary(const Schedule *schedule); // "microkernel 6×64"

// ---- Chains of stages (tiling.c) ----

enum { LOCAL_BYTES = 8 << 20 }; // of a part, before its locals share memory

Tiling tiling_for_caches(const Chain *chain);
