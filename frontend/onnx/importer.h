// What the importer's files share.
//
// Every ONNX value becomes an IR node at once, shapes and axis lists too. Small nodes that follow
// from constants and run-time sizes are also evaluated (fold.c), so an operator is written once and
// serves for shape arithmetic as well.
#pragma once

#include "frontend/onnx/onnx.h"
#include "ir/tensor/builder.h"

#include <onnx.pb-c.h>
#include <setjmp.h>

// The forms that went out before opset 6 fail the checks of inputs and attributes.
enum { OLDEST_OPSET = 1, NEWEST_OPSET = 29 };

// An integer type that the IR lacks. Its values lie in [low, end), and are held in a wider type.
typedef struct {
    int64_t low, end;
    Element element;
} Narrow;

// Of uint64's values, only those below this are held.
#define UINT64_END (INT64_C(1) << 62)

typedef struct Demand Demand;
typedef struct Past Past;
typedef struct Survey Survey;
typedef struct Step Step;
typedef struct Stored Stored;

typedef struct {
    Node *node;               // a tensor …
    const NodeList *sequence; // … or a sequence of them; neither if its node was refused
    const Narrow *narrow;
    StoredAs half;    // the 16-bit float that the file has where the node is wider, or STORED_FULL
    bool is_left_out; // an input that a function was not given
    Demand *demand;   // of the NonMaxSuppression whose rows it has (demand.h)
    Step *maker;      // in a survey: the node that computes it …
    Stored *stored;   // … or the tensor that it is
} OnnxValue;

static inline bool is_imported(OnnxValue value)
{
    return value.node || value.sequence;
}

// What a call is to report if any element of the condition is true.
typedef struct {
    Node *is_bad;
    const char *message;
} Check;

typedef LIST(Check) CheckList;

// One element of a folded node: size / divisor if it depends on run-time sizes, or else `number`.
typedef struct {
    Number number;
    const Size *size;
    int64_t divisor; // 1, except in floats
} Cell;

typedef struct {
    const Cell *cells; // row-major; NULL if the node does not fold
    bool from_weights;
    bool from_inputs;
} Facts;

// One reason for refusing the model, and where it applies.
typedef struct {
    const char *text;
    StringList places;
} Problem;

enum { MOST_SYMBOLS = 256 };

// A length that the call finds (found.h).
typedef struct {
    const Symbol *symbol;
    Node *count, *guard;
    Origin origin;
} FoundSize;

// The places of a mask's true elements.
typedef struct {
    const Node *mask, *guard;
    Node *places;
} Selection;

// The names of a graph, a branch or a call of a function.
typedef struct Scope Scope;
struct Scope {
    const Scope *outer; // whose names are visible too
    Table values, initializers;
    int64_t opset;
    const Onnx__NodeProto *caller; // in a function: the node whose attributes it refers to …
    const Scope *callers_scope;    // … and where that node stands
    const char *prefix;            // of its nodes' names
    int depth;
};

typedef struct {
    Arena *arena;
    const char *path;
    const Onnx__ModelProto *model;
    const OnnxOptions *options;
    Module *module;
    Builder *builder;
    Table reserved;            // the outputs' names
    LIST(Facts) facts;         // by node id
    size_t node_count;         // of the ONNX nodes seen so far
    bool widened;              // a 16-bit float was met
    const Size *widened_batch; // the outer model's batch, if it stands where the file has 1
    Survey *survey;            // for a layer (tuning/tuning.h), or NULL
    const Past *past;          // what a first import found (past.h), or NULL
    bool stretches;            // symbolic axes broadcast (broadcast.c) …
    bool could_stretch;        // … or would have, if they did
    int squeeze_count;         // of the symbolic axes that are squeezed if they are 1 …
    uint64_t squeezed;         // … and, by their numbers, those that are taken to be
    bool has_other_ranks;      // an output's rank is not the one that the file declares
    Table *decoded;            // the elements of each stored tensor that has been read
    Table formulas;            // the defs of formulas.h, once one is needed
    Table inspected;           // the bodies that inspect_bodies has been through
    Node *guard;               // if set, checks apply only where this scalar is true
    CheckList *postponed;      // if set, checks are put here: a loop's body is being traced
    bool *has_failed;          // if set, refusals only set it: another way is left to try
    LIST(FoundSize) found;
    LIST(Selection) selections;
    Table demands; // by ONNX node (demand.h) …
    LIST(Demand *) demand_list;
    const Table *earlier_demands; // … and those of a first import
    Diagnostics *diagnostics;

    LIST(Problem *) problems;
    Table problems_by_text;
    StringList warnings;
    StringList *files; // each one that is read is added
    const char *place; // "node 'conv1'", "input 'x'"
    jmp_buf *failure;
} Importer;

// ---- problems.c ----

// Records a problem at the current place, and leaves the innermost attempt.
_Noreturn void refuse(Importer *importer, const char *format, ...) PRINTF_LIKE(2, 3);
// Returns false if `work` refused.
bool attempt(Importer *importer, const char *place, void (*work)(Importer *, void *),
             void *context);
// Returns false, and leaves no problem, requirement or size behind, if `work` or any part of it
// refused.
bool try_quietly(Importer *importer, void (*work)(Importer *, void *), void *context);
// Returns whether there were no problems.
bool report_problems(const Importer *importer, Diagnostics *diagnostics);
// Text from the file, made fit for a message.
const char *printable(Arena *arena, const char *text);

// ---- file.c ----

const Onnx__ModelProto *read_model(Importer *importer);
// The tensor's bytes, from the file that it names.
void *read_external_data(Importer *importer, const Onnx__TensorProto *tensor, size_t bytes);

// ---- tensors.c ----

typedef struct {
    Element element;
    const Narrow *narrow;
    StoredAs half;
} Type;

// Some of TensorProto.DataType.
enum { TYPE_FLOAT = 1, TYPE_UINT8 };

Type type_from_code(Importer *importer, int64_t code);
Shape shape_from_extents(Importer *importer, size_t rank, const int64_t *extents);
// A float tensor with axes becomes a parameter if `is_weight`; anything else is a constant.
OnnxValue import_tensor(Importer *importer, const Onnx__TensorProto *tensor, const char *name,
                        bool is_weight);
Node *load_data(Importer *importer, const char *name, Role role, Element element, Shape shape,
                const void *data);
Node *constant_tensor(Importer *importer, const char *name, Element element, Shape shape,
                      const void *data);
// Converts `count` elements; the result is `data` itself if the types are the same.
const void *convert_elements(Arena *arena, const void *data, int64_t count, Element from,
                             Element to);

// ---- graph.c ----

int64_t find_opset(Importer *importer, size_t count, Onnx__OperatorSetIdProto *const *opsets);
Scope *open_scope(Importer *importer, const Scope *outer, const Onnx__GraphProto *graph);
void define_value(Importer *importer, Scope *scope, const char *name, OnnxValue value);
OnnxValue find_value(Importer *importer, const Scope *scope, const char *name);
// Goes on past the nodes that it refuses, so as to find every problem.
void import_nodes(Importer *importer, Scope *scope, size_t count, Onnx__NodeProto *const *nodes);

// ---- tuning/survey.c. Each does nothing outside the import that it is for. ----

void survey_initializer(Importer *importer, const char *name, OnnxValue *value);
void survey_output(Importer *importer, OnnxValue output);
// `number` counts the nodes, alike in both imports.
void replace_readings(Importer *importer, size_t number, OnnxValue *operands);

// ---- tuning/weights.c ----

Survey *survey_create(Arena *arena);
// Completes the survey, once the first import has dropped what the output does not need.
void judge_weights(Importer *importer);
OnnxWeightList list_weights(const Importer *importer);

// ---- fold.c ----

enum { MAX_FOLDED = 256 }; // elements

Facts facts_of(Importer *importer, const Node *node);
// The node's cells, or NULL. The weights that they follow from become constants, since the model's
// structure now depends on them.
const Cell *demand_cells(Importer *importer, const Node *node);
// The node as a literal, if it folds to one; so the arithmetic that led to it is dead.
Node *as_literal(Importer *importer, Node *node);
// A tensor of integers with these elements in row-major order.
Node *build_sizes(Importer *importer, Element element, Shape shape, const Size *const *sizes);

// One element of a node, by its place in row-major order.
typedef struct {
    const Node *node;
    int64_t position;
} Spot;

// Where an element of a small node is computed, before whatever only moves it.
Spot trace_spot(const Importer *importer, Spot spot);
// What an element-wise operation reads there from one operand, traced likewise.
Spot operand_spot(const Importer *importer, Spot spot, int which);
// NULL unless the element is known when compiling.
const Cell *spot_cell(Importer *importer, Spot spot);

// ---- fold_cells.c ----

// An element-wise operation on cells. False if the result cannot be told at compile time.
bool combine_cells(Importer *importer, Opcode opcode, Element to, Element from,
                   const Cell *operands, Cell *result);
Cell cell_of_size(Element element, const Size *size, int64_t divisor);

// ---- shapes.c ----

const Size *fixed_size(const Importer *importer, int64_t value);
const Size *axis_size(const Importer *importer, int position);
// Whether size >= least follows from the algebra, or from a requirement that is already made.
bool is_at_least(const Importer *importer, const Size *size, int64_t least);
// These refuse what can never hold, and leave the rest to a check at each call.
void require_length(Importer *importer, const Size *size, int64_t least, const char *what);
// For a length that the work need not rely on. In a branch, only a call that takes the branch must
// meet it, and the result is the length raised to `least`, for the other calls to work on.
const Size *checked_length(Importer *importer, const Size *size, int64_t least, const char *what);
// Returns the simpler of the two. In a branch, it too applies only if the branch is taken.
const Size *require_equal(Importer *importer, const Size *left, const Size *right,
                          const char *what);
// The same with a message of its own, and nothing to return.
void check_equal(Importer *importer, const Size *left, const Size *right, const char *fault);
// ⌈distance / step⌉, or 0 if that is negative.
const Size *count_steps(Importer *importer, const Size *distance, int64_t step);

// Whether to take it that the next axis that is squeezed if its length is 1 has that length.
bool is_taken_as_single(Importer *importer);

void check_rank(Importer *importer, int64_t rank);
// Refuses a shape that is too large, or too involved, for the IR.
void check_shape(Importer *importer, const Shape *shape);
// The most factors in any term.
int size_degree(const Size *size);
// The product of the extents [begin, end).
const Size *extent_product(const Importer *importer, const Shape *shape, int begin, int end);

// The node with exactly this shape, which its own is required to equal.
Node *fit_shape(Importer *importer, Node *node, Shape shape, const char *what);
Node *reshape_to(Importer *importer, Node *node, Shape shape);
Node *move_axis(Importer *importer, Node *node, int from, int to);
// With axes of extent 1 in front.
Node *raise_rank(Importer *importer, Node *node, int rank);
Node *insert_axes(Importer *importer, Node *node, unsigned axes);
// Their extents are 1.
Node *remove_axes(Importer *importer, Node *node, unsigned axes);
Node *build_filled(Importer *importer, Element element, Shape shape, double value);
// Each element's index along one axis of `shape`; the other extents are 1.
Node *build_positions(Importer *importer, Element element, Shape shape, int axis);

// ---- broadcast.c ----

// The length that two axes broadcast to. Each must then go through stretch_axis.
const Size *broadcast_extent(Importer *importer, const Size *left, const Size *right);
// Repeats an axis that the caller chooses, in the calls where it is 1. Any other stays as it is.
Node *stretch_axis(Importer *importer, Node *node, int axis, const Size *target);
// As broadcast_extent, but only a constant 1 broadcasts.
const Size *shared_extent(Importer *importer, const Size *left, const Size *right);
// Makes the nodes fit operands for one element-wise operation, by NumPy's rules.
void broadcast_together(Importer *importer, Node **nodes, int count);
// As an operand beside one of this shape, which it must not enlarge.
Node *broadcast_toward(Importer *importer, Node *node, Shape shape, const char *what);
