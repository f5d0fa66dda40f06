// Element-wise formulas are written once, in the language: in the prelude if models can use them
// too, and otherwise in formulas.nn. The importer applies those defs to IR nodes.
#pragma once

#include "frontend/onnx/operator.h"

// A def of one tensor, with its further arguments. Those that are NULL take their defaults.
typedef struct {
    const char *name;
    Node *settings[2];
    Node *limit; // if set, the tensor is first clamped to ±limit
} Activation;

// A tensor, or else a function.
typedef struct {
    Node *node;
    Activation activation;
} Argument;

// Tensors broadcast as in NumPy. An f64 constant is a plain number, which takes the type of the
// tensor that it meets. An empty argument takes its default.
Node *apply_formula(const OnnxCall *call, const char *name, const Argument *arguments,
                    size_t count);
Node *apply_to_nodes(const OnnxCall *call, const char *name, Node *const *nodes, size_t count);
#define FORMULA(call, name, ...) apply_to_nodes(call, name, NODES(__VA_ARGS__))
Node *plain_number(const OnnxCall *call, double value);

// Each setting that the function has is taken from the front of its list, or else is the default.
Activation find_activation(const OnnxCall *call, const char *name, RealList *alphas,
                           RealList *betas);
Node *apply_activation(const OnnxCall *call, Activation activation, Node *x);

// For the row of an operator that is a def of its own name, without the domain. The inputs are its
// first arguments, and float attributes set the others.
Node *import_formula(OnnxCall *call);
