// The generated functions of a program: each is kept once, and they are shared out among units.
#pragma once

#include "codegen/common/backend.h"
#include "codegen/cpu/packed_kernels.h"

// How hard the C compiler tries. Each level takes half as long again as the one before; the last
// makes a stage only about 2% faster.
typedef enum { EFFORT_LIGHT, EFFORT_USUAL, EFFORT_FULL } Effort;

typedef struct {
    const char *name;
    const char *comment;    // one line
    const char *parameters; // in C
    const char *body;
    StringList own_names; // identifiers in the body that another function may spell differently
    const Processor *processor;
    Effort effort;
    bool attends;               // it calls the prelude's kernels for that
    const PackedKernel *packed; // that it calls, or NULL
} Routine;

// Set `arena` (in the tables too) and `real`, and zero the rest.
typedef struct {
    Arena *arena;
    Element real;
    LIST(Routine *) routines;
    Table by_meaning, by_name;
} Routines;

// Returns the name of a function that does this: an earlier one, or else a copy of this, numbered
// if its name is taken.
const char *routines_add(Routines *routines, Routine routine);
// Packs the functions into units of similar size.
void routines_write_units(const Routines *routines, Code *code);
