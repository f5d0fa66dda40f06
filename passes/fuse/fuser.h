// The state of fusion, shared by the files that make up form_stages:
//   fuse.c     walks the function, and opens a stage for each anchor;
//   store.c    decides which other values are stored, and in which stage;
//   trace.c    answers what a value needs, and where it could be computed;
//   indices.c  keeps the indices that views compose short;
//   lower.c    turns a value at an index into scalars;
//   attention.c opens the stage of an attention;
//   assign.c   gives results their variables' memory.
#pragma once

#include "ir/tensor/recurrence.h"
#include "passes/planner.h"

typedef struct {
    const Size *at[MAX_RANK];
} Index;

// A stage while it is being formed.
typedef struct {
    Stage *stage; // NULL for the mark that opens a recurrence
    size_t position;
    const Recurrence *recurrence;
    const Node *first; // the value that it was opened for …
    Index index;       // … and where it reads that, or for a reduction its operand
} Site;

// Where a value lies: all of a buffer, or its slice of a concat's.
typedef struct {
    Buffer *buffer;
    const Size *shift[MAX_RANK]; // NULL for none
} Place;

// What computing a value from stored ones would take.
typedef struct {
    Site *latest;   // the last stage that it needs, or NULL
    bool at_home;   // that stage's points are its elements, one to one, so it can join the epilogue
    bool pending;   // it needs a value that a stage computes, but does not store yet
    Index index;    // at home
    unsigned epoch; // it holds until the next store
} Trace;

// How a reader uses a value, from the least demanding.
typedef enum {
    USE_NONE,
    USE_ONCE,     // each element
    USE_PROLOGUE, // as a contraction's operand
    USE_REPEATED, // by a broadcast or a window
    USE_STORED,   // it must come from memory, through any views
    USE_LOADED,   // as that, and absent elements must be 0
} Use;

// What fusion has found out about a node, and decided for it.
typedef struct {
    // Once some stage computes it. Concats, scatters and attentions have no scalar: `site` only
    // completes them.
    Site *site;
    Index index;
    const Scalar *scalar;
    bool stored;

    Place place;
    Place matrix; // a row-major copy, for an attention that cannot read it where it lies
    Node *concat; // whose buffer it is to share
    BufferList assigned;
    bool carried;  // to the next step of a recurrence
    bool compared; // an extreme that is looked for among its terms, which must not round otherwise
    Trace trace;
    Use provided;
    unsigned visit;
    int users;
    LIST(Site *) readers;
} NodeState;

typedef struct {
    Planner *planner;
    Arena *arena, *scratch; // the planner's
    SizePool *sizes;
    bool fusing;
    NodeState *states; // by node id
    Recurrences recurrences;
    LIST(Site *) sites;
    StageList stages;   // of the sites, once all are known
    Site *opening;      // of the recurrence being formed, or NULL
    const Symbol *step; // its loop
    unsigned epoch, visit;
    int preparing_epilogue; // then no store may come later than it has to
    Table variable_buffers, staged_buffers;
    Table attentions; // their stages, by their operands
} Fuser;

static inline NodeState *state_of(const Fuser *fuser, const Node *node)
{
    return &fuser->states[node->id];
}

static inline const Recurrence *recurrence_of(const Fuser *fuser, const Node *node)
{
    return fuser->recurrences.recurrence_of[node->id];
}

// Whether the node belongs to the recurrence being formed.
static inline bool is_stepping(const Fuser *fuser, const Node *node)
{
    return fuser->opening && recurrence_of(fuser, node) == fuser->opening->recurrence;
}

// ---- fuse.c ----

// A stage over the node's elements, or over one step of them, placed right after `previous`.
Site *open_site(Fuser *fuser, const Node *node, Site *previous);
Site *append_site(Fuser *fuser, Site site);

// ---- attention.c ----

// Returns the stage that stores the node.
Site *fuse_attention(Fuser *fuser, Node *node);

// ---- store.c ----

Place place_of(Fuser *fuser, const Node *node);
Place slice_of_concat(Fuser *fuser, const Node *concat, int which);
// Stores whatever the node needs stored so that it can be used like this.
void provide(Fuser *fuser, Node *node, Use use);
// At its own place, where later stages will read it.
void store(Fuser *fuser, Node *node);
// Somewhere else, for another reader. Returns the stage that does it.
Site *store_into(Fuser *fuser, Node *node, Place place);
// An existing stage that is late enough for `operand`, reads what it would, and that `fits`
// accepts.
typedef bool SiteTest(const Site *site, const Node *node);
Site *find_sibling(Fuser *fuser, const Node *node, Node *operand, SiteTest *fits);

// ---- trace.c ----

const Trace *trace(Fuser *fuser, const Node *node);
// The work of computing the node from stored values, counted up to a little over `limit`.
// Appends those values to `sources`, if given.
int recompute_cost(Fuser *fuser, Node *node, int limit, NodeList *sources);
// The stage after which one for `node` can read `operand`, or NULL if it can come first.
Site *last_needed_site(Fuser *fuser, const Node *node, const Node *operand);
Site *later_site(Site *left, Site *right);
// The stage itself, or for a reader outside its recurrence, the last stage of that.
Site *site_seen_from(const Fuser *fuser, Site *site, const Recurrence *recurrence);

// ---- indices.c ----

// Whether an index into this shape is too long to go through further views.
bool index_is_too_long(const Index *index, const Shape *shape);
// Stores the operand of a view or a reshape, if reading through both would take too much indexing.
void bound_indices(Fuser *fuser, const Node *node);

// ---- lower.c ----

Access access_at(Place place, const Index *index);
const Scalar *lower_value(Fuser *fuser, Site *site, const Node *node, const Index *index);
// An operand read through the node's map, at a point of all its axes.
const Scalar *lower_mapped(Fuser *fuser, Site *site, const Node *node, int which,
                           const Size *const *point);
// What to add to an offset to move that many rows along the buffer's axis.
const Scalar *displacement_of(ScalarPool *pool, const Buffer *buffer, int axis, const Scalar *rows);
// The table's element that a gather or a scatter names at this point.
Access lower_table_access(Fuser *fuser, Site *site, const Node *node, const Index *point);

// ---- assign.c ----

Buffer *variable_buffer(Fuser *fuser, const Variable *variable);
// Where to store the variable's new value: its own buffer, unless the function reads that.
Buffer *assignment_buffer(Fuser *fuser, const Variable *variable);
// Adds the stages that write into rings, after all those that read them.
void fill_rings(Fuser *fuser, const Function *function);
// Writes in place where the stages' order allows it, and copies at the end where not.
void commit_assignments(Fuser *fuser, const Function *function);
