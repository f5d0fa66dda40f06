// Sizes that a call finds: the number of true elements, say, or of frames in a sentence.
//
// `run` assigns such a size to the result of the same name, and its other nodes use the size like
// any other. The pass split-phases then cuts it into phases, between which the host reads the
// results. So the work after a length is known has that length, and the usual schedules.
#pragma once

#include "ir/tensor/module.h"

bool size_is_found(const Size *size); // in any part
// An upper bound without found sizes, or NULL.
const Size *size_at_most(const Size *size);
bool module_finds_sizes(const Module *module);
// The size that the variable gives, or NULL.
const Symbol *found_size_of(const Module *module, const Variable *variable);

// Whether it is one of the phases before `run`, which is the last.
bool function_is_early_phase(const Module *module, const Function *function);
// `run` and the phases before it, in the order of a call.
FunctionList module_phases(const Module *module);

// By symbol, as a size_t: how many phases must run before each found size is known.
Table find_size_phases(const Module *module);
// The first phase in which all of the size is known.
size_t phase_of_size(const Table *phases, const Size *size);
// The same for the node's own sizes, without its operands'.
size_t phase_of_node(const Table *phases, const Node *node);
// What is wrong with the found sizes of a module that was read from text, or NULL.
const char *found_sizes_problem(const Module *module);

// An axis of some outputs that depends on found sizes. To the caller it is one more run-time size,
// which goes in as a capacity and comes back as the length.
typedef struct {
    const Symbol *symbol;
    const Size *extent;
    const Size *most; // in the caller's sizes, or NULL if the model does not bound it
} OutputLength;

typedef LIST(OutputLength) OutputLengthList;

// The module as its caller sees it, with those lengths as its last sizes and without the found
// sizes, their requirements and the early phases. It is only for describing the model.
const Module *callers_view(const Module *module, OutputLengthList *lengths);
