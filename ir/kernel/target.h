// What the passes ask of a back end: facts about its device and its kernels, from which each pass
// decides for itself. Back ends embed this as their first member.
#pragma once

#include "ir/kernel/kernel.h"

// Along a row with halos, the tile of the rows [start, end) has a stage's points from
// scale × start - before up to scale × end + after.
typedef struct {
    int64_t scale, before, after;
} TileReach;

// Stages that could share one part, because each works on the same rows and on no others.
typedef struct {
    StageList stages; // not yet tiled, and without offsets
    Shape rows;       // the axes that they share, outermost first; at least one
    // For each stage, its axes that are the rows. Where these are reduced axes, each tile makes a
    // partial result, and a later stage combines the tiles in order.
    SymbolList *row_axes;
    const bool *reduces_rows;
    const TileReach *reaches; // for each stage, if the last row has halos; else NULL
    // Of the buffers that would become local: for one point of all the rows, and for the halos.
    int64_t local_bytes_per_row, halo_bytes;
    FunctionKind function;
    bool has_members; // of an ensemble
} Chain;

// A tile is one point of each of the first `depth` - 1 rows, `height` points of the next, and all
// of the others. Results depend on it in their rounding, so it must not depend on the thread count.
typedef struct {
    int depth; // 0 declines
    int64_t height;
    // If this is a larger multiple of `height`, each call takes the least multiple that leaves no
    // more than about `most_tiles` tiles.
    int64_t tallest, most_tiles;
    // If not 0, it divides `height`, and a tile is a loop over strips of that many rows. Only a
    // strip's values then need room, and sums over the rows grow from strip to strip.
    int64_t strip;
    const char *reason; // for declining, shown by `nnc plan`: "the weights would not stay in cache"
} Tiling;

typedef struct Target Target;
struct Target {
    const char *name; // "cpu" or "cuda"

    // Whether contractions copy their operands and results through on-chip memory. They can then
    // compute a prologue, fill in padding and transpose on the way; otherwise they read plain loads
    // in place.
    bool copies_operands;
    // Of the vectors that contractions run along, or 0 if threads take their place.
    int64_t vector_bytes;
    StoredAs stored;      // for the operands of products
    bool rounds_operands; // both of them, in every product
    // Otherwise weights, keys and values gain from 16 bits. So do the operands of a product with at
    // least `narrow_side` columns and terms, if it has instructions that multiply them as they are;
    // without those, only very large ones in inference do.
    int64_t narrow_side;
    bool multiplies_halves;

    // Whether a launch costs so much that it pays to repeat work in order to save one. Such a
    // target takes tiles with halos, and kernels with a common part.
    bool launches_are_costly;
    // How many heads of attention it takes to keep the device busy.
    int64_t busy_heads;
    // With fewer members than this, a tile for each would leave too much of the device idle.
    int64_t fewest_tiled_members;

    // The most local memory for a part. What does not fit stays in the workspace.
    int64_t local_bytes;
    // As much of it as a member's block of samples should take.
    int64_t member_bytes;
    // Whether it is nearer than the cache, so that what is read again and again is worth a copy.
    bool locals_are_nearer;

    // Whether kernels index with 32 bits, except where Kernel.excess says that they cannot.
    bool has_narrow_indices;
    // Whether the runtime can pack weights itself, as it reads them.
    bool packs_on_loading;

    // A contraction's right operand is laid out with the result's innermost axis, of `columns`
    // elements, innermost too. Weights are repacked to that end, in panels this wide unless it is
    // 0.
    int64_t (*panel_width)(const Target *target, Element element, int64_t columns);
    // Whether it has attention kernels for heads of these sizes.
    bool (*takes_attention)(const Target *target, Element element, int64_t depth,
                            int64_t value_depth);
    // Asked each time a chain could grow by its last stage. A chain of one stage is offered only
    // with its reduced axes as the rows, which splits the reduction. A chain that is all of a
    // recurrence's loop is offered whole; declining it runs the loop from the host.
    Tiling (*tile_chain)(const Target *target, const Chain *chain);
};
