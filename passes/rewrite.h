// Rebuilding a function node by node, and the analyses that several passes need for it.
#pragma once

#include "ir/tensor/builder.h"

// Returns what replaces `node`, whose operands have become `operands`, or NULL to keep it. The
// builder carries the node's origin. A scan's second operand is still NULL, and is filled in later.
typedef Node *Rule(Builder *builder, const Node *node, Node *const *operands, void *context);

// Rebuilds the function, if there is one, and drops what nothing uses any more. The memory of the
// old nodes goes to later ones, so no pointer to them may be kept.
void rewrite_function(Module *module, Function *function, Rule *rule, void *context);

// Of all the variables with a role whose shapes are constant.
int64_t count_elements(const Module *module, Role role);
// By node id: how many operands and assignments refer to it.
int *count_uses(Arena *arena, const Function *function);
// By node id: whether it follows from the weights alone, and so is the same in every call.
bool *find_fixed_values(const Module *module, const Function *function);

// The earlier node that is just like `node` with these operands, or else a new one.
Node *build_shared(Builder *builder, Table *known, const Node *node, Node *const *operands);
