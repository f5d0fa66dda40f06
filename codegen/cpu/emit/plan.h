// Turns a plan into functions: a task for each stage and each tiled part, and the entry.
#pragma once

#include "codegen/cpu/emit/routines.h"
#include "codegen/cpu/schedule/packed.h"

// What the functions of a plan turned out to need.
typedef struct {
    unsigned extensions;
    int64_t gathered_bytes;
} PlanNeeds;

typedef struct {
    const Program *program;
    const Processor *processor;
    Arithmetic arithmetic;
    int64_t gathered_offset; // in the scratch, beyond all the locals
    PlanNeeds *needs;
    bool optimize, profile;
    Routines *routines;
    Table *symbols; // by kernel: the names of its parts' functions, between commas
} PlanOptions;

// Returns the name of the function that runs the plan, given the call.
const char *emit_plan(const PlanOptions *options, const Plan *plan);
