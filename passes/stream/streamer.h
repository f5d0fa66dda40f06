// The state of deriving one stream function, shared by:
//   stream.c     restates each node for a chunk;
//   memory.c     keeps what later chunks need, and recalls it;
//   positions.c  works out each sample's own place in its sequence.
#pragma once

#include "passes/stream/stream.h"

typedef struct {
    const Size *start, *count;
} Steps;

// What the stream remembers of one node. All of its functions share these.
typedef struct {
    Variable *ring, *cache, *total, *once;
} Memory;

typedef struct {
    StreamAnalysis analysis;
    Builder builder;
    SizePool *sizes;
    const Size *before, *after; // by the clock: the steps of input without and with this chunk
    StoredAs caches;
    Memory *memories; // by the run's node id
    Variable *taken;  // i64: each sample's steps of input so far, once anything asks

    Node **chunks;  // by the run's node id
    Node **totals;  // likewise, the running results that are to be kept
    Node *accepted; // bool, or NULL for true: whether the chunk is to count
} Streamer;

static inline Flow flow_of(const Streamer *streamer, const Node *node)
{
    return streamer->analysis.flows[node->id];
}

// Some steps of a value, as a shape whose time axis, and any axes after the value's own, pick them.
typedef struct {
    Shape shape;
    const Size *step; // by the clock, in size_axis(…)
} Selection;

// ---- stream.c ----

Steps steps_of(const Streamer *streamer, const Node *node);

// ---- positions.c. These give i64 values that broadcast to that rank, or have rank 1 if it is 0.

typedef enum { BEFORE_CHUNK, PASS_CHUNK, AS_KEPT } Moment;

Node *steps_taken(Streamer *streamer, Moment moment, int rank);
// How many steps the node has by then.
Node *own_length(Streamer *streamer, const Node *node, Moment moment, int rank);
// An index node that counts steps, for the chunk.
Node *own_index(Streamer *streamer, const Node *node, const Size *index, Shape chunk);
// Lines a value that has one element for each sample up with one of that rank.
Node *to_rank(Streamer *streamer, Node *value, int rank);
// An index of the chunk's own, with the extents of only those axes that it uses.
Node *index_within(Streamer *streamer, Element element, Shape shape, const Size *index);

// ---- memory.c ----

Variable *add_stream_variable(Streamer *streamer, const Node *node, Element element, Shape shape);
// The selected steps, whether in this chunk or an earlier one; `fill` before the first.
Node *recall(Streamer *streamer, const Node *node, Selection selection, Number fill);
// Each sample's last step so far.
Node *recall_latest(Streamer *streamer, const Node *node, Shape shape);
// Adds the rings of keys and values to an attention's operands, and restates its bounds.
void recall_past(Streamer *streamer, const Node *attend, Node **operands);
Node *resume_scan(Streamer *streamer, const Node *scan, Node *initial);
Node *keep_running(Streamer *streamer, const Node *reduce, Node *of_chunk);
// Assigns all that the next chunk needs of the node.
void remember(Streamer *streamer, const Node *node);
