// Turns the nodes of one step into those of all the steps. A loop's body is imported on stand-ins
// for what varies. Whatever follows from those is then built again, with the steps as a first axis.
#pragma once

#include "frontend/onnx/importer.h"

typedef struct {
    Importer *importer;
    const Size *count;
    size_t begin, end; // the ids of the nodes of one step
    Node **spread;     // by id from `begin`: the node at every step, or NULL if it does not vary
    Node *number;
} Steps;

Steps open_steps(Importer *importer, const Size *count);
// A value like `model`, of which nothing is known.
Node *add_stand_in(const Steps *steps, const Node *model);
// The stand-in for the step's number, an i64.
Node *add_step_number(Steps *steps);
void close_steps(Steps *steps);

// Gives a stand-in its value at every step.
void set_steps(const Steps *steps, const Node *stand_in, Node *all);
// Refuses the operations that cannot run inside a recurrence.
void spread_steps(const Steps *steps);
Node *all_steps(const Steps *steps, Node *node);
