// Copies one function into another: as it is, or for many values of some variables at once.
#pragma once

#include "ir/tensor/builder.h"

// A node of the copy. If `mapped`, it has a new first axis before the original's.
typedef struct {
    Node *node;
    bool mapped;
} Copy;

typedef struct {
    Builder *builder;
    const Size *extent; // of the new axis; NULL if there is none
    Table bindings;     // by a variable's name: the node to use in place of loading it
    Copy *copies;       // by the original's node id
} Copier;

Copier copier_create(Builder *builder, const Size *extent);
// A variable, or a node bound in its place, is mapped if it has an axis more than its loads had.
void copier_bind(Copier *copier, const char *name, Node *value);
// Copies the nodes, and leaves the assignments to the caller.
void copy_function(Copier *copier, const Function *source);
// The copy of a node, with the new axis even if it does not vary along it.
Node *copy_of(Copier *copier, const Node *original);

Shape shape_with_first_axis(const Size *extent, const Shape *shape);
Layout layout_with_first_axis(Layout layout, int rank);
