// Finds the nodes that must run step by step: those on a cycle through a scan.
#pragma once

#include "ir/tensor/module.h"

typedef struct {
    const Node *scan; // one of its scans; they agree in length and direction
    NodeList nodes;
} Recurrence;

typedef struct {
    NodeList order;             // operands first, and each recurrence's nodes together
    Recurrence **recurrence_of; // by node id; NULL off the cycles
    int *step_axis;             // by node id, on the cycles
    const Node *mixing; // one that fails to keep the steps apart, which the verifier refuses
} Recurrences;

Recurrences find_recurrences(Arena *arena, const Module *module, const Function *function);
