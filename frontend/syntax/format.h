// nnc fmt: one way to space, indent and align a model. Lines break where their author broke them.
#pragma once

#include "frontend/syntax/syntax.h"

// NULL after reporting a syntax error.
const char *format_source(Arena *arena, const Source *source, Diagnostics *diagnostics);
