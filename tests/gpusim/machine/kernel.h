// A decoded kernel: what the PTX reader makes and the machine runs.
#pragma once

#include "support/list.h"
#include "tests/gpusim/machine/tensor_map.h"

#include <stdbool.h>
#include <stdint.h>

enum { LANES = 32, MAX_VECTOR = 4 };

// One bit for each lane of a warp.
typedef uint32_t Mask;
#define ALL_LANES UINT32_MAX

// The byte offset, in a warp's register file, of one value for all of its lanes. Constants and
// special registers have rows too, so that instructions know one kind of operand.
typedef uint32_t Row;

// Bytes per lane. Values of 8 and 16 bits lie in narrow rows, with any bits above them.
// A predicate is a single Mask.
typedef enum { WIDTH_NONE = 0, WIDTH_PREDICATE = 1, WIDTH_NARROW = 4, WIDTH_WIDE = 8 } Width;

// Narrow rows at the start of every register file.
typedef enum {
    SPECIAL_THREAD,
    SPECIAL_BLOCK_SIZE = SPECIAL_THREAD + 3,
    SPECIAL_BLOCK = SPECIAL_BLOCK_SIZE + 3,
    SPECIAL_GRID_SIZE = SPECIAL_BLOCK + 3,
    SPECIAL_LANE = SPECIAL_GRID_SIZE + 3,
    SPECIAL_WARP,
    SPECIAL_DYNAMIC_SHARED_START,
    SPECIAL_DYNAMIC_SHARED_SIZE,
    SPECIAL_CARRY,
    SPECIAL_COUNT
} Special;
#define SPECIAL_ROW(special) ((Row)((special)*LANES * WIDTH_NARROW))

// Constant memory is global memory, and the parameters of functions are local memory.
typedef enum { SPACE_GENERIC, SPACE_GLOBAL, SPACE_SHARED, SPACE_LOCAL, SPACE_PARAMETER } Space;

// The generic address of the start of a space.
static inline uint64_t space_window(Space space)
{
    return space > SPACE_GLOBAL ? (uint64_t)(0x70 + space) << 56 : 0;
}

// How an instruction affects which lanes run next.
typedef enum {
    FLOW_NEXT,
    FLOW_BRANCH,
    FLOW_EXIT,
    FLOW_COLLECTIVE, // waits for the lanes that `members` names
    FLOW_BARRIER,    // waits for the whole warp, and ends its turn
    FLOW_POLL,       // may find that it has to wait for another warp
} Flow;

#define CATEGORIES(X)             \
    X(INTEGER, "integer")         \
    X(FLOAT, "float")             \
    X(FMA, "fma")                 \
    X(MOVE, "move")               \
    X(CONTROL, "control")         \
    X(BARRIER, "barrier")         \
    X(WARP, "warp")               \
    X(GLOBAL, "global")           \
    X(SHARED, "shared")           \
    X(LOCAL, "local")             \
    X(GENERIC, "generic")         \
    X(ATOMIC, "atomic")           \
    X(ASYNC_COPY, "async_copy")   \
    X(LOAD_MATRIX, "load_matrix") \
    X(MMA, "mma")                 \
    X(WGMMA, "wgmma")             \
    X(TMA, "tma")

// A PTX instruction may take several steps here. All but one of them are UNCOUNTED.
#define AS_CATEGORY(tag, name) CATEGORY_##tag,
typedef enum { CATEGORY_UNCOUNTED, CATEGORIES(AS_CATEGORY) CATEGORY_COUNT } Category;

typedef struct {
    Space space;
    Row row;
    Width width;
    int64_t offset;
} Address;

typedef struct Warp Warp;
typedef struct Instruction Instruction;
typedef void Handler(Warp *warp, const Instruction *instruction);

typedef enum { MATRIX_F16, MATRIX_BF16, MATRIX_TF32, MATRIX_S8, MATRIX_U8 } MatrixFormat;

// Of a product on tensor cores. Only bytes can differ between the sides, and their sums are s32.
typedef struct {
    MatrixFormat left, right;
    bool saturates;
} MatrixTypes;

static inline bool is_byte(MatrixFormat format)
{
    return format == MATRIX_S8 || format == MATRIX_U8;
}

// Of a whole product, which takes 32 bytes from each row and column.
static inline unsigned depth_of(MatrixFormat format)
{
    return format == MATRIX_TF32 ? 8 : is_byte(format) ? 32 : 16;
}

// The operands of the instructions that move memory or work on matrices.
typedef struct {
    Address address, source;
    unsigned element_bytes, count;
    unsigned unused_bytes; // a bit for each byte of a load that goes to a register nobody reads
    bool ordered;          // volatile, or with a memory order, and so no data race
    bool releases;
    bool read_only; // ld.global.nc
    Row values[MAX_VECTOR], left[MAX_VECTOR], right[MAX_VECTOR], addend[MAX_VECTOR];
    MatrixTypes types;
} Details;

enum { MAX_PRODUCT_COLUMNS = 256 };

// The operands of a wgmma.
typedef struct {
    MatrixTypes types;
    unsigned columns;
    bool left_is_in_registers, transposes_left, transposes_right;
    Row left[MAX_VECTOR], sums[MAX_PRODUCT_COLUMNS / 2];
} WarpgroupProduct;

// The operands of a cp.async.bulk. Without a rank it copies `size` bytes; with one, `global` is the
// address of a tensor map.
typedef struct {
    Address shared, global, barrier;
    bool is_store, is_im2col;
    unsigned rank;
    Row size, coordinates[MAX_TENSOR_RANK], offsets[MAX_TENSOR_RANK - 2];
} BulkCopy;

// What a PTX instruction does to registers that some wgmma uses. `run` is its first step.
typedef struct {
    Handler *run;
    LIST(Row) reads, writes;
    bool is_copy;
} Watch;

struct Instruction {
    Handler *run;
    Row d, a, b, c, e;
    Row guard;
    Mask guard_flip;
    // Among the diverged parts of a warp, the one with the lowest rank runs first.
    uint32_t rank;
    uint8_t flow, category;
    // When not WIDTH_NONE, `run` writes every lane of `d` and the machine restores the idle ones.
    uint8_t kept_width;
    uint32_t immediate; // a branch's target, or whatever `run` documents
    Row members;
    uint32_t line;
    union {
        const Details *details;
        const WarpgroupProduct *product;
        const BulkCopy *bulk;
        Handler *inner;
    };
};

typedef struct {
    Row row;
    Width width;
    uint64_t bits;
    unsigned parameter_bytes; // when not 0, the value is in the parameters, at the offset `bits`
} Constant;

typedef struct {
    uint32_t offset, size;
} Extent;

// Shared variables lie this far apart, so that an overrun is seen. Banks are unaffected.
enum { SHARED_GAP = 128 };

typedef struct {
    const char *name;
    const char *text; // the whole module, for quoting lines
    LIST(Instruction) code;
    LIST(Constant) constants;
    LIST(Extent) parameters, shared_variables;
    uint32_t register_bytes, parameter_bytes, local_bytes;
    uint32_t static_shared_bytes, dynamic_shared_start;
    unsigned smallest_shared_access;
    uint32_t max_threads, required_block[3]; // zero when not declared
    uint32_t register_limit;                 // of a thread, where the declarations imply one
    bool stores_bytes;                       // it may write part of a word of global memory
    // It has wgmma, TMA, mbarriers or barriers for a part of the block.
    bool is_asynchronous;
    const Watch **watches; // by step; NULL without wgmma
} Kernel;

static inline uint64_t align_up(uint64_t value, uint64_t alignment)
{
    return (value + alignment - 1) / alignment * alignment;
}
