// What a module's operations say about its run-time sizes.
#pragma once

#include "ir/tensor/module.h"

// Gives a role to each size that has none, from how the inputs are shaped and used.
void infer_size_roles(Module *module);
void set_size_role(const Symbol *size, SizeRole role);
void set_expectation(const Symbol *size, Expectation expected);
// The function whose schedules suit this one. It is itself, except that where a stream has a
// function for single steps, its other chunks are prompts, and as long as the calls of `run`.
FunctionKind function_scheduled_as(const Module *module, FunctionKind kind);

// A gather clamps its indices, so it needs a row to clamp them to. Requires one wherever a size
// that may be 0 could leave none.
void require_rows_to_gather(Module *module);
