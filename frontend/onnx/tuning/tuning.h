// Tells a model's weights from its other stored tensors, for onnx(…), since ONNX does not.
//
// The model is imported twice. The first time, survey.c records which nodes read which stored
// tensors, and places.c where those readings end up. weights.c then judges them, and the second
// import gives each reading the tensor that it belongs to.
#pragma once

#include "frontend/onnx/operator.h"

// Where a tensor meets the data, as bits.
enum {
    PLACE_WEIGHT = 1 << 0,    // of a product, a convolution, a lookup or a recurrence
    PLACE_SCALE = 1 << 1,     // of a norm operator …
    PLACE_BIAS = 1 << 2,      // … and of any operator that has an input for it
    PLACE_GAIN = 1 << 3,      // a scale in a layer that is written out as arithmetic …
    PLACE_OFFSET = 1 << 4,    // … and a bias there, or in a recurrence
    PLACE_LIKELY = 1 << 5,    // a weight often stands here, but so do masks and fixed tables
    PLACE_STATE = 1 << 6,     // a recurrence's first
    PLACE_STATISTIC = 1 << 7, // a batch norm's
    PLACE_OTHER = 1 << 8,

    PLACES_OF_BIASES = PLACE_BIAS | PLACE_OFFSET,
    PLACES_OF_LAYERS = PLACE_WEIGHT | PLACE_SCALE | PLACE_GAIN | PLACES_OF_BIASES,
};

// How far a value has come through a layer that is written out as arithmetic.
typedef enum { PHASE_NONE, PHASE_DEVIATION, PHASE_NORMALIZED, PHASE_UNBIASED } Phase;

typedef struct Weight Weight;

// One of a node's operands that is a stored tensor.
typedef struct {
    const Step *step;
    unsigned places;
    Weight *weight; // NULL if it stays a constant
} Reading;

// A node, as the first import found it.
struct Step {
    const Onnx__NodeProto *node;
    int operand_count;
    const OnnxValue *operands;
    Reading *readings; // by operand
    const Node *result;
    bool from_inputs;
    Phase phase;
    bool is_needed;
    unsigned places; // of its results, unless they come from the inputs
};

// An initializer, a Constant node, or an Identity of either.
struct Stored {
    const char *name;
    Stored *original; // itself, but for an Identity
    bool is_initializer;
    const Node *node;
    LIST(Reading *) readings; // the needed ones, in order
    Weight *first_weight;
};

struct Weight {
    OnnxWeight public;
    const Stored *stored;
    Node *node; // in the second import
};

struct Survey {
    bool is_complete;
    LIST(Step *) steps;
    Table steps_by_number;
    LIST(Stored *) stored;
    LIST(Weight *) weights;
};

static inline bool step_is(const Step *step, const char *operators)
{
    return find_word(operators, step->node->op_type) >= 0;
}

// ---- places.c ----

Phase find_phase(const Step *step);
// Fills in the places of the readings that the output needs, and lists them with their tensors.
void find_places(Importer *importer);

// ---- torch.c ----

// What PyTorch's exporters reveal.
typedef struct {
    bool is_torch;
    bool marks_twins; // it stores equal tensors once, but gives each further one an Identity
    Table targets;   // "p_norm_weight" → "norm.weight", if the file has the newer one's notes …
    Table arguments; // … and the other way
} Exporter;

Exporter find_exporter(Importer *importer);
// The argument of the exported program that the reading stands for, or NULL if the notes do not
// say. A parameter's starts with "p_".
const char *find_owner(Importer *importer, const Exporter *exporter, const Stored *stored,
                       const Reading *reading);
// Whether the exporter made the name up, for something that was no tensor of the model.
bool is_made_up(const Exporter *exporter, const Stored *stored);
// Whether it names a Constant node that stands for a literal in the model's code.
bool is_literal(const Stored *stored);
