// The layer graph: what the user wrote, with defs inlined, kinds checked and preprocessors added.
#pragma once

#include "frontend/frontend.h"

// Whatever the caller's layout, the axes of the kinds from ff on are batch, features, and then time
// or the image's.
typedef enum {
    KIND_SCALAR, // []
    KIND_TENSOR, // exactly the axes that the user sees
    KIND_TERM,   // within index notation: an axis for each index, of extent 1 where it is not used
    KIND_FF,     // [batch, features]
    KIND_STEP,   // [batch, features, time]: to the user, the ff value of one step of a sequence
    KIND_RNN,    // [batch, features, time]
    KIND_CNN,    // [batch, channels, height, width]
    KIND_CNN3D,  // [batch, channels, depth, height, width]
} Kind;

enum { AXIS_BATCH, AXIS_FEATURES, AXIS_TIME, AXIS_HEIGHT = AXIS_TIME, AXIS_WIDTH };

// This leaves room below MAX_RANK for the axes that gradients, steps and ensembles add.
enum { MAX_TENSOR_RANK = 8 };

typedef struct Layer Layer;

// Each sample's length: the given one, or (the parent's + offset) / stride × factor.
//
// At absent steps a masked value holds something finite that does not depend on the absent data,
// and gets a gradient of zero. So only what mixes steps, or could overflow, looks at the mask.
typedef struct Mask {
    const Layer *lengths;
    const Size *formula; // in Graph.length; with `lengths`, decides whether two masks are the same
    const struct Mask *parent;
    int64_t offset, stride, factor;
} Mask;

typedef struct {
    Kind kind;
    Shape shape;
    bool indices;     // i32 instead of the model's precision
    const Mask *mask; // or NULL
} Type;

// Within `each_step` or `scan`, a value of any kind but ff has the steps folded into its batch, so
// that every layer takes them for samples. unfold.c parts them again in the IR.
typedef struct Fold {
    const Size *batch, *time;
    const Mask *mask;
    const struct Fold *outer; // if `batch` is folded too
} Fold;

// What is known about the real numbers that a layer gives.
typedef enum {
    WHOLENESS_NONE,
    WHOLENESS_WHOLE, // they are whole, and so may serve as indices
    WHOLENESS_EXACT, // and they come from i32, so arithmetic on them is done in integers
} Wholeness;

// A level of a dotted name. Whether a call gets a number is known only when its statement ends.
typedef struct Label {
    struct Label *parent;
    const char *part; // NULL adds no level
    bool is_explicit; // from `name =`
    bool holds_parameters;
    LIST(struct Label *) counted; // a statement's calls that may need numbers
    const char *path;             // cached by label_path
} Label;

// A use of a built-in, and one row of the layer table. One from the prelude has many layers.
typedef struct {
    const char *function; // "dense", "+"
    const char *title;    // the same, as a word: "dense", "add"
    Span span;
    Label *label;
    bool inserted; // a preprocessor that the user did not write
    bool failed;
    const Layer *last;
    LIST(Span) callers; // the calls of the defs that it is within, from the innermost
} Site;

// An input, target or output.
typedef struct {
    const char *name;
    Role role;
    Span span;
    Layer *layer;
    const char *type_text;
    bool channels_last; // in the caller's layout
    bool indices;       // the caller's elements are whole numbers …
    StoredAs stored;    // … and may have 8 or 16 bits
    bool wants_gradient, shared;
    const Size *low, *end; // see Variable
    const char *meaning;
    int64_t classes; // of a target that is a label, or 0
} Port;

typedef LIST(Port *) PortList;

// A further call, which computes only these outputs.
typedef struct {
    const char *name;
    Span span;
    PortList outputs;
} NamedEntry;

// A tensor that the instance holds.
typedef struct Parameter {
    const char *name; // the last part only, until its statement ends
    Label *owner;
    const Site *site;
    Role role;
    Shape shape;
    Initial initial;
    const Port *subject;  // what a mean or deviation is fitted to
    const double *values; // of a constant
    const void *data;     // imported initial values, in the model's precision
    const char *reason;   // why an imported one is, or is not, trained
    // If set, the first release had no such tensor, and computed with this one in its place; or if
    // that is itself, with the imported values.
    const struct Parameter *stand_in;
    bool is_shared; // an earlier one has the same name
} Parameter;

// Inference and training share one graph, in which `if training` chooses between two branches.
typedef enum { PHASE_INFERENCE, PHASE_TRAINING, PHASE_EITHER } Phase;

typedef struct Lowering Lowering;
typedef Node *Lower(Lowering *at);
typedef LIST(Layer *) LayerList;

struct Layer {
    int id;     // its place in the graph
    int number; // of the operations before it; its random numbers follow from this
    Type type;
    Site *site;
    LayerList operands;
    int reader_count; // of the layers that have it as an operand
    Lower *lower;
    const void *settings;           // for `lower`
    Lower *accuracy;                // of a classifier's loss
    LIST(Requirement) requirements; // their messages lack the layer's name in front
    const Size *flops;              // or NULL
    // Reports what keeps a gradient from passing through it. May be NULL.
    void (*check_training)(const Layer *layer, Diagnostics *diagnostics);

    const char *name;    // the first that a statement gave it
    const char *purpose; // the same, for a statement of the prelude
    Port *port;          // of an input or target
    Parameter *parameter;
    const Port *target; // one that it depends on
    Layer *successor;   // of a cell's state: its value at the next step
    Layer *update;      // of a statistic: its value after a training step
    const Fold *fold;
    const Size *formula; // of a whole number that follows from sizes and indices alone
    Wholeness wholeness;
    Layer *as_indices, *at_steps; // conversions, kept so that masks with the same lengths are equal
    bool is_phase;                // it follows from `training` and constants
    double in_phase[PHASE_EITHER];     // the value of such a layer, or of a constant
    bool chooses_by_phase;             // a `where` whose condition is one
    bool is_training_only;             // only a training step computes it; see mark_training_only
    const Layer *stands_in_for;        // probabilities, whose scores it holds for a loss
    bool is_source, is_differentiated; // the x of a `grad`; between its x and y
    bool stops_gradient;
    bool is_weights;   // a parameter, or elements of one that no data picks
    bool is_recurrent; // inside a cell, and depends on its state
    bool is_bidirectional;
    bool is_logit; // binary_cross_entropy takes it, or its sigmoid
};

// A size that is chosen per call, unless the model turns out to fix it.
typedef struct {
    Symbol *symbol;
    const char *axis; // "time", "height", …, or the name that `size` declared
    const Port *port; // the first that has it
    Span span;
    bool is_declared;
    const Size *value; // what it must equal, or NULL while it is free
} FreeSize;

// An optimizer as the model gives it.
typedef struct {
    Optimizer settings;
    Span span;
    StringList only;       // leading parts of names; none takes all that the others leave
    StringList parameters; // that it trains, once check_training has found them
} GivenOptimizer;

// A tensor that a statement names, or that a def gets as an argument.
typedef struct {
    Label *scope; // the def's call, or NULL at the top level
    const char *name;
    Layer *layer;
} NamedValue;

#define RESULT_METRIC "training.metric." // and its name

typedef struct {
    const char *name;
    Span span;
    Layer *layer;
} Metric;

// A `train` statement.
typedef struct {
    const char *name; // or NULL
    Span span;
    Layer *loss;
    LIST(GivenOptimizer) optimizers;
} Objective;

struct Graph {
    Arena *arena;
    SizePool *sizes;
    const char *name;
    FrontendOptions options;
    LayerList layers; // operands first
    PortList ports;
    LIST(NamedEntry) entries;
    LIST(Parameter *) parameters;
    LIST(NamedValue) named_values;
    StringList ignored; // see Module
    const Symbol *batch;
    const Symbol *length; // stands for a sample's length in masks
    LIST(FreeSize *) free_sizes;
    Table free_sizes_by_symbol;
    LIST(const Fold *) folds;
    int gradient_count; // of the calls of `grad`
    Layer *judge;       // gives the accuracy under a loss of the user's own; or NULL
    LIST(Objective) objectives;
    LIST(Metric) metrics;
    Layer *loss;             // the sum of theirs, or NULL
    Optimizer optimizer;     // the first, with the first learning rate that is not 0
    int64_t members;         // of an ensemble, or 0
    Diagnostics *trial;      // where lowering reports, under check_lowering; else NULL
    bool has_unique_origins; // nodes get site_unique_name
};

// ---- graph.c ----

const char *kind_name(Kind kind);
// Whether values of the kind have a batch and features.
bool kind_is_data(Kind kind);
bool kind_is_image(Kind kind);
// The kind that a tensor of that rank is taken as, or KIND_TENSOR if none; and the reverse.
Kind kind_of_rank(int rank);
int kind_rank(Kind kind);
// The axis of the steps that a mask is about.
int kind_time_axis(Kind kind);
// Where a value keeps the axis that is at `position` in its default layout.
int kind_axis_at(Kind kind, int position);
// "time", "channels", …; `axis` is a position in a value of that kind.
const char *kind_axis_name(Kind kind, int axis);
bool masks_are_equal(const Mask *left, const Mask *right);
// Features move to the end, or stay in place.
Shape shape_in_layout(Shape shape, bool channels_last);
// In the caller's default layout: "[batch, time, 483]".
Shape type_shape(const Graph *graph, const Type *type);
const char *type_shape_text(const Graph *graph, const Type *type);
// The dotted name. Call it only after the label's top-level statement has ended.
const char *label_path(Arena *arena, Label *label);
// "trunk.0.1", "probs.softmax".
const char *site_name(Arena *arena, const Site *site);

// ---- draw.c ----

const char *site_unique_name(Arena *arena, const Site *site);

// ---- phases.c ----

// Which operand a layer that chooses by phase gives.
size_t chosen_operand(const Layer *choice, Phase phase);
// By layer id: whether the roots depend on it, in that phase or in either.
bool *find_needed_in(const Graph *graph, LayerList roots, Phase phase);
bool *find_needed(const Graph *graph, LayerList roots);
// Once the graph is whole. The requirements of such layers then hold for training alone.
void mark_training_only(const Graph *graph);

// ---- lower.c ----

LayerList graph_outputs(const Graph *graph);
// The loss, the accuracy of a user's own, and the metrics.
LayerList graph_measures(const Graph *graph);

// Reports what shows only in the IR: a gradient that cannot be taken, or a cell that mixes steps.
void check_lowering(const Graph *graph, Diagnostics *diagnostics);

// ---- training.c ----

// Gives each optimizer its parameters, and reports what keeps it from training them.
void check_training(Graph *graph, Diagnostics *diagnostics);

// ---- full_batch.c ----

// Reports what scg() or lm(), named at `span`, cannot train.
void check_full_batch(const Graph *graph, Span span, Diagnostics *diagnostics);

// ---- sizes.c ----

const Size *graph_add_free_size(Graph *graph, const Port *port, const char *axis);
const Size *graph_declare_size(Graph *graph, const char *name, Span span);
// Notes that the port has the size, along that axis.
void graph_use_size(Graph *graph, const Port *port, const Size *size, bool counts_steps);
// Whether the size is the length of an axis of any port, or of an input.
bool graph_has_size(const Graph *graph, const Symbol *size, bool in_input);
// Replaces the free sizes that the model has fixed so far.
const Size *graph_resolve(const Graph *graph, const Size *size);

typedef enum { SIZES_EQUAL, SIZES_UNEQUAL, SIZES_UNDECIDED } Agreement;

// Makes two sizes equal by fixing a free one, if it can. What only training needs fixes only a
// target's size, so that inference stays as free as it can be.
Agreement graph_equate(Graph *graph, const Size *left, const Size *right, bool for_training);
// Resolves every size in the graph, and gives the free ones their final names.
void graph_settle_sizes(Graph *graph);
// Reports the sizes that a call could not tell from its tensors.
void check_sizes(const Graph *graph, Diagnostics *diagnostics);
