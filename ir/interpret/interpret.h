// The meaning of the IR: a deliberately simple interpreter that computes every float in float64.
#pragma once

#include "ir/tensor/module.h"

typedef struct {
    Arena *arena;
    const Module *module;
    const int64_t *sizes; // in the order of module->symbols
    Table values;         // by variable; set `arena` in it too
    int bits; // if set, each result keeps only this many, which shows what rounding can do
} Machine;

int64_t machine_size(const Machine *machine, const Size *size);
// A variable's elements in row-major order, to read or write. They start as its data or its
// constant initial value, or else as zeros.
Number *machine_variable(Machine *machine, const Variable *variable);
void machine_run(Machine *machine, const Function *function);

// One element-wise operation. `from` is the element type of the last operand.
Number interpret_pointwise(Opcode opcode, Element to, Element from, const Number *operands);
