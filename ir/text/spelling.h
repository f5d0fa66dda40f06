// Words and rules that the IR's printer and parser must agree on.
#pragma once

#include "ir/kernel/kernel.h"

enum { OPTIMIZER_KIND_COUNT = OPTIMIZER_LM + 1, INITIAL_KIND_COUNT = INITIAL_DEVIATION + 1 };

typedef struct {
    const char *name;
    size_t offset; // of a double in Optimizer
} OptimizerSetting;

extern const char *const optimizer_names[OPTIMIZER_KIND_COUNT];
extern const OptimizerSetting optimizer_settings[]; // ends with a null name
extern const char *const initial_names[INITIAL_KIND_COUNT];
extern const char *const anchor_names[ANCHOR_ATTEND + 1]; // NULL for ANCHOR_NONE
extern const char *const size_role_names[SIZE_ROLE_COUNT];

// Names with other characters are quoted.
bool is_name_character(char character);
const char *name_text(Arena *arena, const char *name);

// Run-time sizes appear by name in generated code, which has no name of its own that ends as
// theirs do: in batch, time, height, width, size or length, alone or after a '_'.
bool is_size_name(const char *name);

// The name, or "value" for NULL, and then 'N from its second time on. `counts` starts empty.
const char *numbered_name(Table *counts, const char *name);
// Gives a node that has been read its layer and purpose. `layers` has the names that the module
// lists, each under itself.
void split_node_name(Arena *arena, Node *node, const char *stem, const Table *layers);
const char *layout_text(Arena *arena, const Layout *layout, int rank);
// The type of an element-wise operation on scalars where the text gives none.
Element usual_element(Opcode opcode, const Scalar *const *operands);
