// What the passes ask of a back end. Back ends embed this as their first member.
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
    const char *reason; // for declining, shown by `nnc plan`: "the weights would not stay in cache"
} Tiling;

typedef struct Target Target;
struct Target {
    const char *name; // "cpu" or "cuda"
    // Whether a contraction can take any scalar as an operand; otherwise both are plain loads.
    bool fuses_contraction_prologues;
    // Whether a contraction is as quick with a right operand that is contiguous along its sum.
    bool transposes_operands;
    // Whether it can as well store a result that is contiguous along the left operand's last axis.
    bool transposes_results;
    // Whether launches cost so much that the update should share the gradient's last one. Such a
    // target takes kernels with a common part.
    bool joins_update;
    // Whether the runtime can pack weights itself, as it reads them.
    bool packs_on_loading;
    // Whether to offer a contraction and the pooling of its result as a chain.
    bool chains_pools;
    // Whether to offer chains whose tiles need halos.
    bool takes_halos;
    // A network trains with its samples innermost if no layer is wider than this. 0 means never.
    int64_t slender_width;
    // From this many small members on, each is one tile of one part; 0 means never. A block of its
    // samples may take `member_bytes` of local memory.
    int64_t fewest_tiled_members, member_bytes;
    // Whether what such a block reads again and again is first copied to local memory.
    bool copies_member_operands;
    // Whether 3×3 convolutions may trade products for additions and memory traffic.
    bool uses_winograd;
    // A small image with at most this many channels is padded before a convolution. 0 means never.
    int64_t padded_channels;
    // Whether kernels index with 32 bits, except where Kernel.excess says that they cannot.
    bool has_narrow_indices;
    StoredAs stored;      // for the operands of products
    bool rounds_operands; // both of them; otherwise only weights, keys and values gain from 16 bits
    // How many heads of attention it takes to keep the device busy.
    int64_t busy_heads;
    // The most local memory for a part. What does not fit stays in the workspace.
    int64_t local_bytes;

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
