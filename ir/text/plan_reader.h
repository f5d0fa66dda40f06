// What parse_plan.c and parse_stage.c share.
#pragma once

#include "ir/kernel/plan.h"
#include "ir/text/reader.h"

typedef struct {
    Reader *reader;
    Plan *plan;
    ScalarPool scalars;
    Table axes;
    Table buffers;          // by numbered name
    Table variable_buffers; // by variable
    Table identifiers;
    Table loops;  // those of the axes that are loops, by symbol
    Table values; // the stage's scalars, by name
} PlanReader;

// After '{' and after each line: whether the block has another. Takes the '}' if not.
bool block_goes_on(Reader *reader);
// "i0 < N, i1 < M" for the stem "i", or "one point". They are in scope until forget_axes.
SymbolList read_axes(PlanReader *plans, const char *stem);
void forget_axes(PlanReader *plans, SymbolList axes);
// As a size that is >= 0 where it holds.
const Size *read_condition(Reader *reader);
Buffer *read_variable_buffer(PlanReader *plans);
// What follows the word `for`.
Stage *read_stage(PlanReader *plans);
