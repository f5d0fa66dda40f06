// The IR as text (docs/ir.md), and its verifier.
#pragma once

#include "ir/kernel/kernel.h"
#include "support/writer.h"

// Each node's name, by id: "y.scores", and then 'N where that is taken. Loads and constants have
// none, because they are written in place.
const char **name_nodes(Arena *arena, const Function *function);
// Makes the nodes keep their present names through later passes.
void keep_node_names(Module *module);

void module_print(Writer *writer, const Module *module);
// The pieces of that. The list of layers tells a reader where in a value's name its layer ends.
void declarations_print(Writer *writer, const Module *module);
void layers_print(Writer *writer, const Module *module);
void function_print(Writer *writer, const Function *function);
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
