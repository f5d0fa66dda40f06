// What differentiation and the update need of loss scaling.
#pragma once

#include "ir/tensor/builder.h"

// Where STATE_STEP goes on from the largest i32. STATE_SKIPPED stops well below it.
enum { STEP_PASS_LAST = 1 << 30, MOST_SKIPPED = 1 << 29 };

// The factor on the backward pass, or NULL in a module that has none.
Node *load_loss_scale(Builder *builder);

// What the gradients of a step turned out to be.
typedef struct {
    Node *finite;
    Node *hopeless; // not finite even at the least scale, so that overflow is not the cause
    Node *blame;    // without the mark
} Overflow;

// Marks a blame (passes/train/flaws.h) where the gradient overflowed, so that one maximum tells
// both.
Node *mark_overflow(Builder *builder, Node *blame, Node *gradient);

// Assigns the scale for the step after this one, whose number counts from 1, where it is `taken`.
Overflow adjust_loss_scale(Builder *builder, Node *blame, Node *step, Node *taken);
