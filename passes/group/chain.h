// Chains of stages that work on the same rows: finding the rows (rows.c, halos.c), choosing the
// chains (chain.c) and cutting them into tiles (tile.c).
#pragma once

#include "passes/planner.h"

// A stage with its loads, which are asked for often.
typedef struct {
    Stage *stage;
    ScalarList loads;
    bool combines_tiles; // it finishes a split reduction, and is not split again
} Participant;

typedef LIST(Participant) ParticipantList;

// One participant reads a buffer that another, or it itself a step earlier, writes.
typedef struct {
    size_t ends[2]; // the writer and the reader
    const Access *accesses[2];
} Link;

typedef LIST(Link) LinkList;

typedef struct {
    const Planner *planner;
    Arena *arena;       // for the chain and the search
    Table store_counts; // by buffer, before any stage is tiled
} RowFinder;

static inline bool has_halo(TileReach reach)
{
    return reach.before || reach.after;
}

// The axis of which the index is `height` times, plus less than `height`; or NULL.
const Symbol *window_axis(const Size *index, int64_t *height);

// Fills in the chain's stages and rows: the axes along which every participant reads just what the
// others wrote. False if there are none.
bool find_rows(const RowFinder *finder, ParticipantList participants, const bool *reduces_rows,
               Chain *chain);

// Appends a row that is `candidate` in the first participant, if halos make that possible.
bool add_halo_row(const RowFinder *finder, ParticipantList participants, LinkList links,
                  const Symbol *candidate, Chain *chain);
// Gives each tile along that row its own copy of what it computes with a halo and then reads.
void keep_halos_private(Planner *planner, const Chain *chain, const Symbol *tile,
                        const Size *height);

// The tile as an index, which is 0 if it is the only one.
const Size *tile_number(const Symbol *tile);
// Returns the part, and appends to `combining` the stages that finish its split reductions.
Part *tile_chain(Planner *planner, const Chain *chain, Tiling tiling, StageList *combining);
// For a stage that stores its accumulators at each step of its loop: combines them with what the
// earlier steps stored.
void add_to_earlier_blocks(ScalarPool *pool, Stage *stage);
// Leaves the stage with `height` points of the row: those of that tile.
void restrict_to_tile(ScalarPool *pool, Stage *stage, const Symbol *row, const Symbol *tile,
                      int64_t height);
