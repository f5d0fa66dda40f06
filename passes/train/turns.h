// A training step in which several losses take turns.
#pragma once

#include "ir/tensor/module.h"

typedef struct {
    Function *gradient, *update;
} Turn;

typedef LIST(Turn) TurnList;

// Adds the step, and removes the gradient functions but the main one.
void join_turns(Module *module, TurnList turns);
