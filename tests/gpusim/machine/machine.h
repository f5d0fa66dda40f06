// The state of a running kernel. The warps of a block take turns, each as far as its next barrier
// or wait. Blocks run one after another, except that in a cooperative launch each has a machine,
// and they run in rounds (grid.c). The race checks rely on this order.
#pragma once

#include "tests/gpusim/machine/launch.h"
#include "tests/gpusim/machine/order.h"

#include <setjmp.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))

// For loops whose turns are independent of one another.
#define VECTORISED _Pragma("omp simd")

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names being declared
#define ROW(type, warp, row) ((type *)((warp)->registers + (row)))
#define FOR_EACH_LANE(lane, mask)                                        \
    for (Mask lane##_rest = (mask), lane = 0;                            \
         lane##_rest && (lane = (Mask)__builtin_ctz(lane##_rest), true); \
         lane##_rest &= lane##_rest - 1)
#define FOR_EACH_WARP(warp, machine) \
    for (Warp *warp = (machine)->warps; warp < (machine)->warps + (machine)->warp_count; warp++)
// NOLINTEND(bugprone-macro-parentheses)
#define PREDICATE(warp, row) (*ROW(Mask, warp, row))

// Lanes that are at the same instruction.
typedef struct {
    uint32_t position;
    Mask lanes;
    bool blocked; // at a collective or a barrier, until more lanes arrive or exit
} Path;

// A cp.async that has been issued and not yet waited for.
typedef struct {
    Mask lanes;
    unsigned size;
    uint32_t address[LANES], group[LANES];
} PendingCopy;

// When and where something asynchronous began.
typedef struct {
    Time time;
    Warp *warp;
    const Instruction *instruction;
} Issue;

// A bulk store that has not been waited for.
typedef struct {
    Issue issue;
    uint32_t lane, group;
} PendingStore;

// What a register has to do with wgmma.
typedef struct {
    Time issued; // the last wgmma that used it
    uint32_t line;
    bool is_accumulator;
    bool is_written; // since then, when the warp had passed so many `fences`
    uint32_t fences;
} RegisterState;

// A warp's view of its wgmmas.
typedef struct {
    RegisterState *registers; // by row
    LIST(Time) groups;        // when each pending group was committed
    Time finished;            // all that it issued earlier have been waited for
    uint32_t fences;
    bool is_fenced; // since the last commit
} Products;

typedef struct {
    uint32_t number, address;
    uint32_t phase, count, pending;
    int64_t bytes; // expected, less those that have come
    bool is_seen;  // some wait has succeeded in this phase
    Knowledge gathered, completed;
    Issue last_copy;
} Mbarrier;

enum { BARRIER_COUNT = 16 };

typedef struct {
    const Instruction *first;
    unsigned expected;     // threads, or 0 for all
    Mask arrived, waiting; // a bit for each warp
    unsigned threads, votes;
    Knowledge *known;
} Barrier;

typedef enum {
    WARP_RUNNING,
    WARP_WAITING,  // after its instruction, until another warp lets it go
    WARP_STALLED,  // it will try the same instruction in its next turn
    WARP_SPINNING, // a test has failed, so its other paths run and then its turn ends
    WARP_YIELDING, // its turn goes on when the other blocks have run
} WarpState;

struct Warp {
    unsigned char *registers;
    Machine *machine;
    const Instruction *instruction;
    Mask active; // the lanes that execute `instruction`
    Mask alive;
    unsigned number, first_thread;
    WarpState state;
    bool yields; // at the end of this statement
    const Mbarrier *awaited;
    Path paths[LANES];
    unsigned path_count;
    unsigned char *local;
    LIST(PendingCopy) copies;
    LIST(PendingStore) stores;
    uint32_t committed_groups[LANES], committed_stores[LANES];
    Products products;
    int register_limit;
    Knowledge known;
};

// Every granule has a tag for its last write and one for its reads: see shared_tags.h.
typedef struct {
    unsigned char *data;
    uint32_t *writes, *reads;
    uint32_t size;
    unsigned granule_shift;
    // The tags at the block's last barrier, the start of this warp's turn, and its last __syncwarp.
    uint32_t barrier_time, turn_time, now;
    uint32_t kept_reads; // a read this soon after the barrier keeps its tag when another comes
    uint32_t granule_count;
    Time epoch;
    // In an asynchronous kernel, `reads` is the running warp's part of `all_reads`, and each reader
    // that has been used has a tag for each chunk.
    uint32_t *all_reads, *chunk_reads[READER_COUNT];
    uint64_t used_readers;
    Time last_turns[MAX_WARPS]; // when each warp last ran
} SharedMemory;

// A time in which one block runs: all of it, unless the launch is cooperative.
typedef struct {
    size_t block;
    Time start;
    size_t first_tick; // in the block's `warps_by_time`
    Time published;    // its accesses up to here came before a fence and an atomic
} Spell;

// What the blocks of a launch share.
typedef struct {
    LIST(Spell) spells;
    size_t first_private; // the first spell that no fence and atomic have followed
    unsigned idle_rounds; // since a block last wrote something for which another could wait
} Grid;

struct Machine {
    const Launch *launch;
    const Kernel *kernel;
    Arena *arena;
    Heap *heap;
    int device;
    Checks checks;
    Outcome *outcome;
    jmp_buf on_fault;

    Warp *warps;
    unsigned warp_count, running_warp;
    Mask alive_warps;
    unsigned idle_rounds; // of turns, since anything happened for which a warp could wait
    Grid *grid;
    size_t block_number;
    uint32_t block[3];
    SharedMemory shared;
    Barrier barriers[BARRIER_COUNT];
    struct {
        Mbarrier *items;
        size_t count;
    } mbarriers;
    Mask arrived_at_products[MAX_GROUPS];
    int spare_registers; // that setmaxnreg has given up, counting one thread of each warp

    LIST(size_t) private_spells; // the block's, since its last fence and atomic
    LIST(uint8_t) warps_by_time; // who ran at each tick of the block, in an asynchronous kernel
    Time overlap_time, launch_time, block_time, spell_time, barrier_time, turn_time;
    bool fenced;                  // by the running block
    bool waited, signalled_early; // its griddepcontrol.wait, and a launch_dependents before that
    LIST(Allocation *) touched;
};

// schedule.c: runs until the block has ended, or yields to the others.
void schedule_block(Machine *machine);

// grid.c
void grid_start_spell(Machine *machine);
// Notes an atomic, or an ordered store or load, in global memory.
void grid_synchronise(Warp *warp, bool writes, bool reads);
const Spell *grid_spell_at(const Grid *grid, Time time);
// Runs the started blocks of a cooperative launch, until all have ended or one has faulted.
void grid_run_together(Machine *machines, size_t count);

// warp.c: runs until every lane has exited, or the warp's turn ends.
void warp_run(Warp *warp);

// barrier.c
void barriers_start_block(Machine *machine);
void barriers_note_exit(Machine *machine);

// mbarrier.c
Mbarrier *mbarrier_at(Warp *warp, unsigned lane, const Address *operand);
void mbarrier_note_copy(Warp *warp, Mbarrier *barrier, uint32_t bytes);
const char *mbarrier_describe(const Machine *machine, const Mbarrier *barrier);

// async_copy.c: from now on, the lane's pending copies complete on an mbarrier.
void copies_hand_over(Warp *warp, unsigned lane, const Mbarrier *barrier);

// bulk_copy.c
void bulk_copies_end_block(Machine *machine);

// warpgroup.c
void warpgroups_start_block(Machine *machine);

// wgmma.c: for the four warps from `warps` on.
void wgmma_multiply(Warp *warps, const Instruction *instruction);

// Ends the launch with a message that names the kernel, block, thread and PTX line.
_Noreturn void warp_fault(const Warp *warp, unsigned lane, Fault fault, const char *format, ...)
    PRINTF_LIKE(4, 5);
// "(x, y, z)" for the position of the index-th thread or block.
const char *coordinates_text(const Machine *machine, uint64_t index, const uint32_t sizes[3]);

// Copies the lanes in `mask`.
ALWAYS_INLINE void blend_narrow(uint32_t *to, const uint32_t *from, Mask mask)
{
    VECTORISED
    for (unsigned lane = 0; lane < LANES; lane++) {
        uint32_t chosen = -(mask >> lane & 1);
        to[lane] = (from[lane] & chosen) | (to[lane] & ~chosen);
    }
}

ALWAYS_INLINE void blend_wide(uint64_t *to, const uint64_t *from, Mask mask)
{
    VECTORISED
    for (uint64_t lane = 0; lane < LANES; lane++) {
        uint64_t chosen = -((uint64_t)mask >> lane & 1);
        to[lane] = (from[lane] & chosen) | (to[lane] & ~chosen);
    }
}
