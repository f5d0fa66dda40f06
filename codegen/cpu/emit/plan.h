// Turns a plan into functions: a task for each stage and each tiled part, and the entry.
#pragma once

#include "codegen/cpu/emit/routines.h"

typedef struct {
    const Program *program;
    const Processor *processor;
    bool optimize, profile;
    Routines *routines;
    Table *symbols; // by kernel: the names of its parts' functions, between commas
} PlanOptions;

// Returns the name of the function that runs the plan, given the call.
const char *emit_plan(const PlanOptions *options, const Plan *plan);
