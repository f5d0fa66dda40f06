// Kernels: what is left of a function after fusion, and all that the emitters see.
//
// A plan is a list of kernels, each one launch. A kernel runs independent parts side by side. A
// part runs a chain of stages. A stage is one loop nest: loads with their fused prologue, at most
// one kind of accumulation, and a fused epilogue that ends in stores.
//
// Fields marked "derived" follow from the others: plan_derive fills them in, and the IR's text
// leaves them out. The comments describe a finished plan; pass_order.h has the passes on the way.
#pragma once

#include "ir/kernel/pass_order.h"
#include "ir/tensor/module.h"

typedef enum {
    BUFFER_VARIABLE,
    BUFFER_WORKSPACE, // lives for part of one call
    BUFFER_LOCAL,     // lives within one tile of one part: shared memory, or a worker's scratch
} BufferKind;

enum { BUFFER_ALIGNMENT = 64 }; // a cache line, and the widest vector

// Every buffer starts at a multiple of 64 bytes (the caller's: 16 on CUDA, one element on the
// CPU), and has fewer than 2^31 elements. Two buffers of one kernel never overlap.
typedef struct Buffer {
    BufferKind kind;
    const char *identifier; // a C name after its label, unique in the plan
    Element element;
    Shape shape;
    Layout layout;
    const char *label; // the model's name for it, or NULL
    const Variable *variable;
    const Size *offset; // bytes into the workspace, or (a constant) into the part's local memory
    // Local: the index of the tile's first element along each axis, or NULL for 0.
    const Size *origin[MAX_RANK];
    // Never set in a plan. A back end may make a buffer that reads this one's bytes as words.
    const struct Buffer *bytes;
} Buffer;

static inline int buffer_element_bytes(const Buffer *buffer)
{
    return stored_bytes(buffer->element, &buffer->layout);
}

// Whether it holds floats in 16 bits.
static inline bool buffer_is_narrow(const Buffer *buffer)
{
    return stored_is_half(buffer->layout.stored) && buffer->element == ELEMENT_F32;
}

typedef LIST(Buffer *) BufferList;
typedef struct Scalar Scalar;

typedef struct {
    Buffer *buffer;
    const Size *index[MAX_RANK]; // for the passes; emitters use `offset`
    const Size *offset;          // in elements
    const Scalar *displacement;  // if set, an i32 to add to the offset: gathers and scatters
} Access;

typedef enum {
    SCALAR_CONSTANT,
    SCALAR_INDEX,       // `index`, converted to the element type
    SCALAR_INSIDE,      // bool: whether every guard is >= 0
    SCALAR_LOAD,        // from `access` if every guard is >= 0; otherwise 0, and nothing is read
    SCALAR_POINTWISE,   // never OP_STOP_GRADIENT
    SCALAR_ACCUMULATOR, // the finished accumulator of that number; only in the epilogue
} ScalarKind;

// A value at one point of a stage's loop nest. Within a stage, equal scalars are one object.
struct Scalar {
    ScalarKind kind;
    Element element;
    Number number;
    const Size *index;
    SizeList guards;
    Access access;
    Opcode opcode;
    const Scalar *operands[3];
    int accumulator;
};

typedef LIST(const Scalar *) ScalarList;

typedef struct {
    Combiner combiner;
    const Scalar *term; // in a contraction, OP_MULTIPLY of the left and the right operand
} Accumulator;

typedef struct {
    Access access;
    const Scalar *value;
} Store;

typedef enum {
    ANCHOR_NONE,     // no reduced axes
    ANCHOR_REDUCE,   // one or more accumulators over the reduced axes
    ANCHOR_CONTRACT, // one accumulator, a sum of products
    ANCHOR_SCATTER,  // no accumulator: at each reduced point in order, the one store adds its value
    ANCHOR_ATTEND,   // no accumulator and no epilogue: see attention.h
} Anchor;

// for each point of `axes` where every guard is >= 0:
//     for each point of `reduced`: combine each accumulator with its term
//     compute every store's value, then store them all
//
// Points of `axes` are independent. Either list may be empty, and both run from outermost to
// innermost in memory: the first store's for `axes`, the first operand's for `reduced`. Extents
// involve no axis of the stage itself; in a tiled part they involve its tiles, and have the
// constant bound size_upper_bound if they are the tiled axis.
typedef struct {
    Anchor anchor;
    SymbolList axes, reduced;
    SizeList guards; // where these fail, even a load without guards may be out of bounds
    LIST(Accumulator) accumulators;
    LIST(Store) stores;
    ScalarList operands; // of an attention
    double scale;        // of its scores
    // A step of a recurrence. Neighbours with the same `loop` run together, once for each of its
    // values in rising order: within their part, or from the host if it is the kernel's too.
    const Symbol *loop;
    bool repeated;     // see Part.steps
    StringList layers; // the model's names for what it computes
} Stage;

typedef LIST(Stage *) StageList;

// Without tiles: one stage, which the emitter spreads over the device as it likes. With tiles: for
// each point of `tiles`, one thread block or worker runs all the stages in order, each seeing what
// the earlier ones stored for that tile. Tiles are independent.
typedef struct {
    SymbolList tiles;
    StageList stages;
    BufferList locals;
    int64_t local_bytes; // derived
    const Size *flops;   // of all its tiles, in one step; derived if it has none
    // Plan.steps, or NULL. Each tile runs its `repeated` stages, which are neighbours, that often.
    const Symbol *steps;
    // Only a kernel's first part, without tiles: every block runs all its stages before its own
    // part. It stores just to its locals, which the other parts read and count in `local_bytes`.
    bool common;
    bool has_halos;  // its tiles overlap: where two store the same element, it has the same bits
    bool of_members; // its tiles are the members of an ensemble
} Part;

typedef LIST(Part *) PartList;

typedef struct {
    Buffer *buffer;
    bool written;
} Argument;

typedef struct {
    const char *identifier; // a C name after its layers, unique in the plan
    PartList parts;
    const Symbol *loop;       // derived: see Stage.loop
    LIST(Argument) arguments; // derived: every buffer it uses but the locals
    SymbolList sizes;         // derived: the run-time sizes it uses, Part.steps, and `loop`
    const char *end_reason;   // why the next stage is not part of it
    const Size *excess;       // if set, its integers need 64 bits at sizes where this is >= 0
} Kernel;

typedef LIST(Kernel *) KernelList;

typedef struct Plan {
    const char *name; // of its function
    FunctionKind function;
    const char *target;   // by name
    KernelPass last_pass; // that it has been through
    KernelList kernels;
    // In a training step, the last this many kernels of the gradient's plan replace the one before
    // them. The emitters get two plans instead (take_step_plan).
    size_t step_kernels;
    BufferList buffers; // derived: all but the locals
    const Size *workspace_bytes;
    // In elements, or any index with only 32 bits. The runtime refuses sizes where it reaches 2^31.
    const Size *largest_buffer;
    const Symbol *steps; // derived: if one call can take many training steps, how many
} Plan;

// One target's version of a model. Its module adds the target's derived variables after the others.
typedef struct {
    Module *module;
    PlanList plans;
    int64_t
        arena_bytes[ROLE_COUNT]; // for the instance's roles; only ROLE_DERIVED's varies by target
    const Size *stream_bytes;
    bool rounds_rows; // under --quantize: a single row that quantized weights multiply may take 16
                      // bits
} Program;

// Of the main function of that kind; NULL if there is none.
Plan *program_plan(const Program *program, FunctionKind kind);

// Appends `root` and the scalars it needs that `scalars` lacks, operands (and displacements) first.
void scalar_collect(Arena *arena, const Scalar *root, ScalarList *scalars);
// Every scalar of the stage, operands first.
ScalarList stage_scalars(Arena *arena, const Stage *stage);
bool scalar_depends_on(Arena *arena, const Scalar *scalar, const Symbol *symbol);

// Whether the part's stage of that number is the first, or the last, of those that repeat.
bool begins_repeat(const Part *part, size_t stage);
bool ends_repeat(const Part *part, size_t stage);

// Whether the stage is a plain loop nest, which can be cut into tiles.
static inline bool stage_can_tile(const Stage *stage)
{
    return stage->anchor != ANCHOR_SCATTER && stage->anchor != ANCHOR_ATTEND;
}

// The number of points of some axes.
const Size *axes_count(SizePool *pool, SymbolList axes);
// Arithmetic, and bytes moved with each buffer counted once, in the run-time sizes.
const Size *stage_flops(SizePool *pool, const Stage *stage);
const Size *kernel_flops(SizePool *pool, const Kernel *kernel);
const Size *kernel_bytes(SizePool *pool, const Kernel *kernel);

// Appends the name unless it is there.
void add_layer(Arena *arena, StringList *layers, const char *layer);
StringList kernel_layers(Arena *arena, const Kernel *kernel);
