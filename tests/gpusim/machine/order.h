// What comes before what. One clock ticks whenever a warp starts a turn or synchronises. A warp
// knows up to what time each other agent's accesses are ordered before its own, and learns more at
// barriers: these are vector clocks, with a warp as the smallest agent.
#pragma once

#include "tests/gpusim/machine/heap.h"
#include "tests/gpusim/machine/kernel.h"

enum { MAX_WARPS = 32, GROUP_WARPS = 4, MAX_GROUPS = MAX_WARPS / GROUP_WARPS, MAX_MBARRIERS = 128 };

// What reads shared memory in the background: each warpgroup's wgmma, then each warp's bulk stores.
enum { READER_PRODUCTS = 0, READER_STORES = MAX_GROUPS, READER_COUNT = MAX_GROUPS + MAX_WARPS };

// Whatever began before the time in its entry is over.
typedef struct {
    Time warps[MAX_WARPS];
    Time fenced[MAX_WARPS]; // and a proxy fence has followed the warp's writes
    Time readers[READER_COUNT];
    Time copies[MAX_MBARRIERS]; // by the mbarrier on which they complete
    Time settled;               // by earlier kernels, and by the blocks of a cooperative launch
    Time acquired;              // what other blocks had published by then
} Knowledge;

void knowledge_join(Knowledge *into, const Knowledge *other);
// Leaves what both know.
void knowledge_meet(Knowledge *into, const Knowledge *other);

typedef struct Machine Machine;

// Returns the new time. The lanes of the running warp are ordered across a tick.
Time order_tick(Machine *machine);
void order_start_block(Machine *machine);
void order_start_turn(Warp *warp);
// Adds to `into` all that the warp has done and knows.
void order_release(Warp *warp, Knowledge *into);
void order_acquire(Warp *warp, const Knowledge *from);
// Everything that any warp has done is now ordered before whatever any will do.
void order_whole_block(Machine *machine);
