// The layer graph: what the user wrote, with defs inlined, kinds checked and preprocessors added.
#pragma once

#include "frontend/frontend.h"

// Whatever the caller's layout, a value's axes are batch, features, and then time or the image's.
typedef enum {
    KIND_SCALAR, // []
    KIND_WEIGHT, // a `param`, or arithmetic on such: any shape, and no batch
    KIND_FF,     // [batch, features]
    KIND_STEP,   // [batch, features, time]: to the user, the ff value of one step of a sequence
    KIND_RNN,    // [batch, features, time]
    KIND_CNN,    // [batch, channels, height, width]
} Kind;

enum { AXIS_BATCH, AXIS_FEATURES, AXIS_TIME, AXIS_HEIGHT = AXIS_TIME, AXIS_WIDTH };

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
} Site;

// An input, target or output.
typedef struct {
    const char *name;
    Role role;
    Span span;
    Layer *layer;
    const char *type_text;
    bool channels_last; // in the caller's layout
    bool wants_gradient, shared;
    const Size *low, *end; // see Variable
    const char *meaning;
} Port;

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

typedef struct Lowering Lowering;
typedef Node *Lower(Lowering *at);
typedef LIST(Layer *) LayerList;

struct Layer {
    int id; // its place in the graph
    Type type;
    Site *site;
    LayerList operands;
    Lower *lower;
    const void *settings;           // for `lower`
    Lower *accuracy;                // of a classifier's loss
    LIST(Requirement) requirements; // their messages lack the layer's name in front
    const Size *flops;              // or NULL
    // Reports what keeps a gradient from passing through it. May be NULL.
    bool (*check_training)(const Layer *layer, Diagnostics *diagnostics);

    const char *name; // the first that a statement gave it
    Port *port;       // of an input or target
    Parameter *parameter;
    const Port *target; // one that it depends on
    Layer *successor;   // of a cell's state: its value at the next step
    bool is_recurrent;  // inside a cell, and depends on its state
    bool is_bidirectional;
};

// A size that is chosen per call, unless the model turns out to fix it.
typedef struct {
    Symbol *symbol;
    const char *axis; // "time", "height" or "width"
    const Port *port;
    const Size *value; // what it must equal, or NULL while it is free
} FreeSize;

struct Graph {
    Arena *arena;
    SizePool *sizes;
    const char *name;
    FrontendOptions options;
    LayerList layers; // operands first
    LIST(Port *) ports;
    LIST(Parameter *) parameters;
    StringList ignored; // see Module
    const Symbol *batch;
    const Symbol *length; // stands for a sample's length in masks
    LIST(FreeSize *) free_sizes;
    Table free_sizes_by_symbol;
    Layer *loss; // or NULL
    Optimizer optimizer;
    int64_t members;         // of an ensemble, or 0
    bool has_unique_origins; // nodes get site_unique_name
};

// ---- graph.c ----

const char *kind_name(Kind kind);
// Whether values of the kind have a batch and features.
bool kind_is_data(Kind kind);
// "time", "channels", …; `axis` is a position in a value of that kind.
const char *kind_axis_name(Kind kind, int axis);
// Features move to the end, or stay in place.
Shape shape_in_layout(Shape shape, bool channels_last);
// In the caller's default layout: "[batch, time, 483]".
const char *type_shape_text(const Graph *graph, const Type *type);
// The dotted name. Call it only after the label's top-level statement has ended.
const char *label_path(Arena *arena, Label *label);
// "trunk.0.1", "probs.softmax".
const char *site_name(Arena *arena, const Site *site);

// ---- draw.c ----

const char *site_unique_name(Arena *arena, const Site *site);

// ---- lower.c ----

// By layer id: whether the roots depend on it.
bool *find_needed(const Graph *graph, LayerList roots);

// ---- training.c ----

// Reports what keeps the optimizer, named at `span`, from training the model.
void check_training(const Graph *graph, Span span, Diagnostics *diagnostics);

// ---- full_batch.c ----

// Reports what scg() or lm(), named at `span`, cannot train.
void check_full_batch(const Graph *graph, Span span, Diagnostics *diagnostics);

// ---- sizes.c ----

const Size *graph_add_free_size(Graph *graph, const Port *port, const char *axis);
// Replaces the free sizes that the model has fixed so far.
const Size *graph_resolve(const Graph *graph, const Size *size);

typedef enum { SIZES_EQUAL, SIZES_UNEQUAL, SIZES_UNDECIDED } Agreement;

// Makes two sizes equal by fixing a free one, if it can. What only training needs fixes only a
// target's size, so that inference stays as free as it can be.
Agreement graph_equate(Graph *graph, const Size *left, const Size *right, bool for_training);
// Resolves every size in the graph, and gives the free ones their final names.
void graph_settle_sizes(Graph *graph);
