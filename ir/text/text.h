// The IR as text (docs/ir.md), and its verifier.
#pragma once

#include "ir/kernel/kernel.h"
#include "support/writer.h"

void module_print(Writer *writer, const Module *module);
void plan_print(Writer *writer, const Module *module, const Plan *plan);
// For graphviz.
void module_print_dot(Writer *writer, const Module *module);

// Reads what module_print wrote, and any plans after it. On failure returns NULL, with
// "path:line:column: cause" in `error`.
Module *module_parse(Arena *arena, const Source *source, const char **error);

// What is wrong with it, or NULL.
const char *typing_problem(Opcode opcode, Element result, const Element *operands);
const char *layout_problem(const Layout *layout, Element element, int rank);
const char *node_problem(Arena *arena, const Node *node);
const char *module_problem(const Module *module);
const char *interface_problem(const Module *module);
const char *plan_problem(const Module *module, const Plan *plan);
