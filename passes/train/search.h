// The frame that the full-batch optimizers share (search.c), and the two of them (scg.c, lm.c).
//
// They see the parameters as one vector. A step measures the trial point that the step before
// proposed, moves there or stays, and proposes the next. So each point is measured once, and the
// first step only measures the starting weights.
#pragma once

#include "passes/train/copy.h"

// The default patience, in epochs. bench/patience.py measures it, as docs/ensembles.md says.
enum { SEARCH_PATIENCE = 100 };

typedef struct {
    Node *weights, *loss, *gradient;
} SearchPoint;

typedef struct {
    Builder *builder;
    VariableList parameters; // that the loss reaches, in the vector's order
    const Size *length;      // of the vector
    Node *first;             // whether the search starts at this step
    Node *running;           // whether this step changes anything
    Node *validates;         // whether any sample does
    Node *step;              // i32: how many came before
    SearchPoint old, trial;
    Node *accepted;  // set by `move`, as is …
    SearchPoint now; // … the one of the two that the search goes on from
} Search;

typedef struct {
    Node *change;  // from `now` to the next trial
    Node *stalled; // whether no step can help any more, or NULL
} Proposal;

// Each calls search_move once.
Proposal propose_by_scg(Search *search);
Proposal propose_by_lm(Search *search);

// Moves to the trial point if it is `better`, or the first.
void search_move(Search *search, Node *better);
// The loss and the gradient at other weights.
SearchPoint search_measure(Search *search, Node *weights);
// Makes the copier read the parameters from the vector.
void search_bind(Search *search, Copier *copier, Node *weights);

// Real state, "optimizer.NAME", as the last step left it; and its value for the next.
Node *search_recall(Search *search, const char *name, Shape shape);
void search_keep(Search *search, const Node *recalled, Node *value);
// A setting, which is state so that each member may have its own.
Node *search_setting(Search *search, const char *name, double value);

Node *build_dot(Builder *builder, Node *left, Node *right);
Node *build_is_finite(Builder *builder, Node *value);
