// Turns sizes into one straight-line C function that computes them all (runtime/core/model.h).
#pragma once

#include "ir/kernel/kernel.h"
#include "support/writer.h"

typedef struct {
    const Module *module;
    Table indices; // of sizes and atoms
    Writer body;
    int count;
} Formulas;

Formulas formulas_create(Arena *arena, const Module *module);
// Where the function will leave the size's value.
int formula_of(Formulas *formulas, const Size *size);
// Initialisers for an nnc_tensor_formulas and an nnc_plan.
const char *tensor_formulas_code(Formulas *formulas, const Variable *tensor);
const char *plan_code(Formulas *formulas, const Program *program, const char *target,
                      const Plan *plan);
// Defines the function, once every formula has been asked for.
void write_formulas(Writer *writer, const Formulas *formulas, const char *name);
