// What the emitters share while they print one stage. Every symbol is a C variable of its name.
#pragma once

#include "codegen/common/operations.h"
#include "codegen/cpu/schedule/schedule.h"
#include "support/writer.h"

// A set of the stage's axes, and whether the accumulators are finished.
typedef uint64_t Scope;
#define SCOPE_FINISHED ((Scope)1 << 63)

typedef struct {
    const char *name;
    Scope needs;
    bool is_defined, is_vector;
} EmittedScalar;

typedef struct {
    const Nest *nest;
    Arena *arena;
    Writer *writer;
    int lanes;
    const Symbol *vector_axis; // or NULL
    const Symbol *lane;
    bool partial;                  // whether `count` may be less than all the lanes
    SizeList assumed;              // guards that hold here, so that vector loads need not test them
    const char **accumulators;     // C for the finished ones
    Table values;                  // by scalar
    LIST(EmittedScalar *) defined; // innermost block last
} Emitter;

// ---- Blocks and loops (emitter.c) ----

Emitter emitter_create(const Schedule *schedule, Writer *writer);
EmittedScalar *emitter_value(const Emitter *emitter, const Scalar *scalar);
Scope axis_scope(const Emitter *emitter, const Symbol *axis);
// Forgets the values defined since `defined.count` was `mark`, because their block has ended.
void emitter_forget(Emitter *emitter, size_t mark);

const char *buffer_name(Arena *arena, const Buffer *buffer);
// As prelude/storage.h names it.
const char *storage_code(StoredAs stored);
// "a >= 0 && b >= 0"; NULL if there is nothing to test.
const char *guards_test(Arena *arena, SizeList guards);
// Defines the axes as the digits of `index`, a C operand.
void emit_digits(Writer *writer, SymbolList axes, const char *index);

typedef struct {
    const char *begin, *end;
} Range;

// Defines what piece number `index` fixes: the axes before the split, and the range of that one.
void emit_piece(Emitter *emitter, const Split *split, const char *index);
// The range within a piece of an axis that it does not fix.
Range piece_range(Emitter *emitter, const Split *split, const Symbol *axis);
void open_loop(Emitter *emitter, const char *variable, Range range, int64_t step);
// Sets `partial`, and defines `count` if so, for a vector that starts at the vector axis.
void emit_lane_count(Emitter *emitter);

// ---- Values (value.c, operations.c) ----

const char *scalar_type(Element element);
const char *vector_type(const Emitter *emitter, Element element);
// Defines those of the scalars, given operands first, that need nothing outside `scope`.
void emit_available(Emitter *emitter, ScalarList scalars, Scope scope);
// These define the scalar if need be, and return a C operand.
const char *natural_code(Emitter *emitter, const Scalar *scalar);
const char *vector_code(Emitter *emitter, const Scalar *scalar);
// Opens two loops that run through an axis a square at a time, and defines the turned loads in
// them.
void open_turns(Emitter *emitter, const Symbol *axis, Range range, ScalarList loads);
// Prefetches that many elements from the access on.
void emit_prefetch(Emitter *emitter, const Access *access, int64_t count);
// Computes every store's value, then stores them (or adds them, in a scatter).
void emit_stores(Emitter *emitter);

// Whether the stage's epilogue is quicker for that many points at once (interleave.c).
bool interleaving_pays(const Nest *nest, int copies);
// Like emit_stores, for that many points. `point` is C that defines the `varying` axes from `copy`.
// Two copies may be the same point.
void emit_interleaved_stores(Emitter *emitter, int copies, Scope varying, const char *point);

const char *scalar_operation(const Emitter *emitter, const Operation *operation);
// NULL if it has to go lane by lane.
const char *vector_operation(const Emitter *emitter, const Operation *operation);

// ---- Whole stages (loops.c, filter.c, product.c): the body of a task ----

void emit_loops(Emitter *emitter, const LoopSchedule *schedule);
void emit_filter(Emitter *emitter, const FilterSchedule *schedule);

// `sources` names the functions whose bodies the other two print: the bounds' at ATTEND_FIRST.
void emit_attention(Emitter *emitter, const AttentionSchedule *schedule,
                    const char *const *sources);
void emit_attention_bounds(Emitter *emitter);
void emit_attention_tile(Emitter *emitter, const AttentionSchedule *schedule, AttendOperand which);

// Sums a block of products over a list of segments (microkernel.c).
typedef struct {
    int rows, vectors;
    bool partial;     // the columns are counted at run time, and only those are read
    bool has_spacing; // the rows lie at equal distances
    // In elements. MICROKERNEL_VARIABLE makes a step a parameter.
    int64_t row_step, left_step, right_step;
    // If set, each run of this many vectors lies `panel_step` elements after the one before.
    int panel_vectors;
    int64_t panel_step;
    Window window;   // if set, each segment is the first of one
    int run_depth;   // if set, each run of this many steps is summed from zero, and then added up
    bool even_depth; // every segment has a multiple of 4 steps
    Pairing pairing;
    StoredAs right_stored;
    bool resumes;                         // if `adds` is set, it adds to the sums already there
    bool has_bias, has_addend, rectifies; // see Finish
    // What each step prefetches: at first `ahead` bytes after its segment's right operand, and then
    // `pace` further each time.
    int bytes_ahead;
    bool is_unrolled; // once
    int left_ahead;   // see Walk
} Microkernel;
#define MICROKERNEL_VARIABLE INT64_MIN

void emit_microkernel(Writer *writer, const Microkernel *kernel, int lanes);
const char *microkernel_parameters(Arena *arena, const Microkernel *kernel);

// Returns the name of a function that does what `kernel` says.
typedef const char *MicrokernelSource(const Microkernel *kernel, void *context);
void emit_product(Emitter *emitter, const ProductSchedule *schedule, MicrokernelSource *source,
                  void *context);
