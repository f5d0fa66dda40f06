// The tensor IR: named variables, and functions that compute new values for some from others.
#pragma once

#include "ir/tensor/primitives.h"
#include "ir/tensor/type.h"
#include "support/source.h"

typedef enum {
    // The caller's, for one call.
    ROLE_INPUT,
    ROLE_TARGET,
    ROLE_OUTPUT,
    // The instance's. Their shapes are constant, but for a stream's and a phase's.
    ROLE_PARAMETER, // trained, and saved with the weights
    ROLE_STATISTIC, // saved with the weights: running means, frozen parameters
    ROLE_GRADIENT,  // of the parameter `subject`, and named after it: "probs.weight.gradient"
    ROLE_STATE,     // saved in checkpoints: "optimizer.…", and the STATE_ names below
    ROLE_RESULT,    // left on the device until the host asks: the RESULT_ names below, and faults
    ROLE_DERIVED,  // made by FUNCTION_PREPARE, or packed from `subject` by the runtime; never saved
    ROLE_STREAM,   // what FUNCTION_STREAM remembers; zeros at a reset. Its shape has run-time sizes
    ROLE_KEPT,     // from one phase of a call to later ones (found.h); likewise
    ROLE_CONSTANT, // fixed `data`; never saved
} Role;
enum { ROLE_COUNT = ROLE_CONSTANT + 1 };

// Variables that the runtime knows by name. All have rank 0, or the member axis in an ensemble.
#define STATE_SEED "training.seed"                   // i32, set from the seed at creation
#define STATE_STEP "training.step"                   // i32: steps taken so far
#define STATE_DRAWS "training.draws"                 // i32: gradients taken so far; keys dropout
#define STATE_LEARNING_RATE "training.learning_rate" // may be set between steps
#define STATE_DIVERGED "training.diverged" // i32: the first step (from 1) whose loss was not finite
#define STATE_SAMPLES "training.samples"   // i32: how many of a call's samples a member takes
#define STATE_STOPPED "training.stopped"   // i32: 0, or why a full-batch optimizer is done
#define STATE_LOSS_SCALE "training.loss_scale" // see passes/precision/loss_scale.c
#define STATE_SKIPPED "training.skipped"       // i32: steps that it left without an update
#define RESULT_LOSS "training.loss"
#define RESULT_ACCURACY "training.accuracy" // from FUNCTION_EVALUATE, for classifiers

// A full-batch optimizer's own target: an i32 for each sample, saying what it is used for.
#define TARGET_SPLIT "training.split"
enum { SPLIT_TRAINING, SPLIT_VALIDATION, SPLIT_TEST, SPLIT_UNUSED };
enum { STOPPED_VALIDATION = 1, STOPPED_GRADIENT, STOPPED_DAMPING };

typedef enum {
    INITIAL_CONSTANT, // first
    INITIAL_UNIFORM,  // from first to second
    INITIAL_NORMAL,   // with mean first and deviation second
    INITIAL_SPHERE,   // rows of `second` elements, in any direction, of length first
    INITIAL_MEAN,     // of each feature of `subject` in the training data; unfitted until then
    INITIAL_DEVIATION,
} InitialKind;

typedef struct {
    InitialKind kind;
    double first, second;
} Initial;

typedef struct Variable Variable;
struct Variable {
    const char *name; // unique in the module; any text
    Role role;
    Element element;
    Shape shape;
    Layout layout; // row-major unless derived; a caller's tensor may be `stored` in fewer bits
    Span span;
    Variable *subject; // see ROLE_GRADIENT and INITIAL_MEAN; on an output, the input whose
                       // gradient FUNCTION_GRADIENT stores in it; on an imported weight, the one
                       // that stands in for it in a file that lacks it

    // In a stream's functions, the variable whose memory this is, under the shape of a chunk or
    // step.
    Variable *whole;

    Initial initial;
    const void *data; // row-major elements that replace `initial`, or NULL
    // If set, inference reads it only rounded in these groups, and a library embeds just the steps.
    const struct nnc_grouping *grouping;

    // The caller's tensors.
    const char *type_text; // as declared: "rnn(483)"; may be NULL
    bool shared;           // by all the members of an ensemble
    int feature_axis;      // or -1
    const Size *low, *end; // if set, the elements must be in [low, end) …
    const char *meaning;   // … and are called this in messages: "label", "token", "length"

    // A result that reports bad data found on the device: an i32 that starts at INT32_MAX and
    // falls to the first sample of which this is true: "has a token outside 0 to 28".
    const char *fault;

    int64_t offset;            // bytes from the start of its role's arena (plan_arenas) …
    const Size *stream_offset; // … or of the stream's
};

typedef enum { COMBINE_SUM, COMBINE_PRODUCT, COMBINE_MINIMUM, COMBINE_MAXIMUM } Combiner;
enum { COMBINER_COUNT = COMBINE_MAXIMUM + 1 };

const char *combiner_name(Combiner combiner);
// The element-wise operation that a combiner applies, and the result over no elements.
Opcode combiner_opcode(Combiner combiner);
Number combiner_identity(Combiner combiner, Element element);

// What a node takes from an attention; see attention.h.
typedef enum {
    YIELD_MIX,
    YIELD_STATISTICS,
    YIELD_QUERY_GRADIENT,
    YIELD_KEY_GRADIENT,
    YIELD_VALUE_GRADIENT,
} Yield;
enum { YIELD_COUNT = YIELD_VALUE_GRADIENT + 1 };

// Where a node came from. `layer` is the model's own name for it: "trunk.0.1", "probs.softmax".
typedef struct {
    const char *layer;
    Span span;
} Origin;

typedef struct Node Node;
struct Node {
    Opcode opcode;
    Element element;
    Shape shape;
    int operand_count;
    Node **operands;

    Variable *variable; // load
    Number number;      // constant; view: what absent elements hold; attend: the scale
    const Size *index;  // index
    IndexMap maps[2];   // view, contract, gather, scatter_add
    Shape summed;       // contract: its axes after the result's
    Combiner combiner;  // reduce
    unsigned axes;      // reduce: bit d is set if axis d is reduced
    int axis;           // concat, gather, scatter_add, overwrite, scan
    bool reverse;       // scan
    Yield yield;        // attend

    Layout layout; // used if the value is stored (choose_layouts)
    Origin origin;
    const char *purpose; // within its layer: "scores", or LAYER_RESULT; may be NULL
    const char *name;    // as an earlier dump spelled it, so that later ones agree; may be NULL
    int id;              // its place in the function
};

// The purpose of the value that a layer gives, which therefore has the layer's own name.
#define LAYER_RESULT ""

// Gives the node that purpose, unless it has one.
Node *with_purpose(Node *node, const char *purpose);
// Its layer and any purpose: "y.scores". NULL if it belongs to no layer.
const char *node_label(Arena *arena, const Node *node);

typedef LIST(Node *) NodeList;
typedef LIST(Variable *) VariableList;

typedef struct {
    Variable *variable;
    Node *value;
} Assignment;

// What a function is for, which tells the passes how to treat it.
typedef enum {
    FUNCTION_PREPARE,      // derived variables; run before inference whenever weights changed
    FUNCTION_RUN,          // outputs
    FUNCTION_STREAM,       // the outputs for the next steps of a sequence; see Streaming
    FUNCTION_STREAM_START, // runs before the first chunk: what a stream computes only once
    FUNCTION_STREAM_STEP,  // if there is one, it takes one step of one sample
    FUNCTION_EVALUATE,     // the loss, as inference computes it
    FUNCTION_GRADIENT,     // the loss in training, gradients and running statistics
    FUNCTION_UPDATE,       // parameters and optimizer state, from the gradients
    FUNCTION_STEP,         // a whole training step; if there is none, the two above make one
} FunctionKind;
enum { FUNCTION_KIND_COUNT = FUNCTION_STEP + 1 };

// Every load sees the value from before the call; the assignments then take effect together.
// Operands come before their users, except a scan's second.
typedef struct {
    const char *name; // unique in the module. The main function of a kind has the kind's name
    FunctionKind kind;
    NodeList nodes;
    LIST(Assignment) assignments;
} Function;

typedef LIST(Function *) FunctionList;

// A condition on the run-time sizes, checked at each call.
typedef struct {
    const Size *left, *right;
    bool exact; // left == right; otherwise left >= right
    // The runtime puts the two values in place of {left} and {right}:
    // "trunk.0 needs at least {right} steps, but gets {left}".
    const char *message;
    bool training_only; // applies to FUNCTION_GRADIENT alone
    bool uses_targets;  // does not apply to FUNCTION_RUN
} Requirement;

typedef enum {
    OPTIMIZER_NONE,
    OPTIMIZER_SGD,
    OPTIMIZER_ADAM,
    OPTIMIZER_ADAMW,
    OPTIMIZER_RMSPROP,
    OPTIMIZER_SCG,
    OPTIMIZER_LM,
} OptimizerKind;

// As in PyTorch; beta2 is rmsprop's alpha. A clip_norm of 0 clips nothing.
typedef struct {
    OptimizerKind kind;
    double learning_rate, momentum, beta1, beta2, epsilon, weight_decay, clip_norm;
    // The full-batch ones'. `damping` is the first λ of scg, or μ of lm.
    double sigma, damping, damping_decrease, damping_increase, damping_limit, min_gradient;
} Optimizer;

// One of several optimizers, or one that has only some of the parameters.
typedef struct {
    Optimizer optimizer;
    const char *function; // the name of the gradient function that it follows
    StringList only;      // the names of its parameters
} OptimizerGroup;

static inline bool optimizer_is_full_batch(OptimizerKind kind)
{
    return kind == OPTIMIZER_SCG || kind == OPTIMIZER_LM;
}

typedef struct {
    int64_t members;   // 0 for a single model
    int64_t elsewhere; // more members, which other ranks have
    bool has_axis;     // until add_member_axis, the module describes one member
} Ensemble;

// How FUNCTION_STREAM is called. It takes the inputs of module_streamed(), with `time` the length
// of a chunk. Requirements that involve `time` do not apply. An output may get no steps from a
// chunk; one without a time axis holds the result for the sequence so far.
//
// `position` is the stream's clock, which sets the phase of strides and rings. Whatever needs a
// sample's own place in its sequence reads that from a stream variable, in 64 bits.
typedef struct {
    const char *entry; // the named entry that it streams, or NULL for the whole model
    const Symbol *time;
    const Symbol *position; // 1 + the steps streamed since the reset; last of the module's symbols
    // Once `position` passes horizon + period, subtracting any multiple of `period` that leaves
    // it above `horizon` changes nothing, so the clock can go on for ever. 0 if that is not so.
    int64_t horizon, period;
    int64_t capacity; // the most steps of one sample, or 0 if there is no limit
    // A sample may lag the clock by any multiple of this, and the stream variables have the batch
    // as their first axis. 0 if the samples must keep in step.
    int64_t stride;
    const char *refusal; // for a sequence model that cannot stream: "memory looks ahead: …"
} Streaming;

typedef LIST(struct Plan *) PlanList;

typedef struct {
    Arena *arena;
    SizePool *sizes;
    const char *name;   // the prefix of the C symbols
    Element real;       // the model's precision: f32 or f64
    SymbolList symbols; // the run-time sizes, in the order the typed calls take them
    bool mixes_samples; // what looks like the batch is not one: a call cannot be split along it
    LIST(Requirement) requirements;
    VariableList variables; // in order of declaration
    Table variables_by_name;
    StringList ignored; // patterns of names that a file of weights may hold besides the variables'
    FunctionList functions; // by kind
    NodeList *spare_nodes;  // memory that rewrites have left, for the next nodes of any clone
    Optimizer optimizer;
    // If there are any, they take its place, and their rates follow the state's in proportion to
    // its.
    LIST(OptimizerGroup) groups;
    Ensemble ensemble;
    Streaming streaming;
    PlanList plans; // only if it was read from a dump that has kernels
} Module;

Module *module_create(Arena *arena, SizePool *sizes, const char *name, Element real);
// Shares only sizes and constant data with the original.
Module *module_clone(const Module *module);

Variable *module_add_variable(Module *module, const char *name, Role role, Element element,
                              Shape shape);
Variable *module_find_variable(const Module *module, const char *name);
// The size that counts samples, unless the module mixes them or finds sizes. May be NULL.
const Symbol *module_batch(const Module *module);
// An empty function, which takes the place of any with that name.
Function *module_add_named_function(Module *module, const char *name, FunctionKind kind);
// The same for the main function of a kind.
Function *module_add_function(Module *module, FunctionKind kind);
void module_remove_function(Module *module, const Function *removed);
// These give NULL where the module has none.
Function *module_find_function(const Module *module, const char *name);
Function *module_function(const Module *module, FunctionKind kind);
// The function whose results the stream gives piece by piece.
Function *module_streamed(const Module *module);
// The group that trains the parameter by that gradient function, or NULL.
const OptimizerGroup *module_group_of(const Module *module, const Function *gradient,
                                      const Variable *parameter);
// Keeps the requirement unless it is proved or already there.
void module_require(Module *module, Requirement requirement);

// Appends a copy of `model` with these operands. builder.h has the checked ways to do so.
Node *function_append(Module *module, Function *function, const Node *model, Node *const *operands);
// One with nodes of its own, and the module's variables of the same names. It is not added.
Function *function_clone(Module *module, const Function *original);
// Drops what no assignment needs, and numbers the rest again.
void function_drop_dead_nodes(Function *function);

// What follows its last dot: "bias".
const char *variable_short_name(const Variable *variable);
const char *role_name(Role role);
bool role_is_callers(Role role);
bool role_is_read_only(Role role);
const char *function_name(FunctionKind kind);
bool function_streams(FunctionKind kind);
// The input that holds the lengths of a mask along that size, or NULL.
const Variable *module_lengths(const Module *module, const Symbol *time);
// Whether FUNCTION_PREPARE runs before it, so that it may read derived variables.
bool function_is_inference(FunctionKind kind);
// What the function assigns to the variable, or NULL.
Node *function_assigned(const Function *function, const Variable *variable);
bool function_uses(const Function *function, const Variable *variable);
bool function_has(const Function *function, Opcode opcode);
