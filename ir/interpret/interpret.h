// The meaning of the IR: a deliberately simple interpreter that computes every float in float64.
#pragma once

#include "ir/tensor/module.h"

typedef struct {
    Arena *arena;
    const Module *module;
    const int64_t *sizes; // in the order of module->symbols
    Table values;         // by variable; set `arena` in it too
    int bits; // if set, each result keeps only this many, which shows what rounding can do
    // These two are for looking into a user's model.
    bool rounds_single; // f32 results are rounded to f32, and so overflow as they do on a device
    bool goes_by_steps; // a recurrence is computed a step at a time, as the compiler understands it
} Machine;

typedef struct Tensor Tensor;

int64_t machine_size(const Machine *machine, const Size *size);
// A variable's elements in row-major order, to read or write. They start as its data or its
// constant initial value, or else as zeros.
Number *machine_variable(Machine *machine, const Variable *variable);
// Gives the value of each node, by id.
const Tensor *machine_run(Machine *machine, const Function *function);

// One element-wise operation. `from` is the element type of the last operand.
Number interpret_pointwise(Opcode opcode, Element to, Element from, const Number *operands);
