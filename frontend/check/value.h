// What an expression stands for while a model is expanded.
#pragma once

#include "frontend/graph/graph.h"
#include "frontend/syntax/syntax.h"

typedef enum {
    VALUE_ABSENT, // an argument that was left out
    VALUE_ERROR,  // already reported; whatever uses it fails silently
    VALUE_NONE,   // `none`, which passes for an argument that is left out
    VALUE_NUMBER,
    VALUE_FLAG,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_WORD, // an argument that names nothing visible, and so may be an option word
    VALUE_TENSOR,
    VALUE_PARTIAL,
    VALUE_TYPE,
    VALUE_INITIALIZER,
    VALUE_OPTIMIZER,
} ValueKind;

// The result of ff(…), rnn(…), cnn(…), cnn3d(…) or tensor(…).
typedef struct {
    Kind kind;
    int rank;
    const Size *extents[MAX_TENSOR_RANK]; // NULL where the size is left out
    StoredAs stored;
    bool indices, channels_last, wants_gradient, shared;
    bool has_port_options; // any that make sense only on an input or target
} Declared;

typedef enum { SCALING_NONE, SCALING_XAVIER, SCALING_HE, SCALING_NGUYEN_WIDROW } Scaling;

typedef struct {
    Scaling scaling;    // if any, the distribution follows from the parameter's shape
    bool is_transposed; // the matrix is [in, out]
    Initial initial;
} Initializer;

typedef struct Value Value;
typedef struct Partial Partial;
typedef LIST(Value) ValueList;

struct Value {
    ValueKind kind;
    Span span;            // always in the user's source
    const char *purpose;  // the parameter that the user passed it for
    const char *spelling; // the name it was passed by, if that is an option word too
    union {
        double number;
        const char *text; // a string or a word
        const ValueList *list;
        Layer *layer;
        const Partial *partial;
        const Declared *declared;
        const Initializer *initializer;
        const GivenOptimizer *optimizer;
    };
};

#define ERROR_VALUE ((Value){.kind = VALUE_ERROR})

static inline Value number_value(double number)
{
    return (Value){.kind = VALUE_NUMBER, .number = number};
}

// An error if the layer is NULL.
static inline Value tensor_value(Layer *layer)
{
    return (Value){.kind = layer ? VALUE_TENSOR : VALUE_ERROR, .layer = layer};
}

static inline bool value_is_numeric(Value value)
{
    return value.kind == VALUE_NUMBER || value.kind == VALUE_FLAG;
}
