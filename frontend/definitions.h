// How the built-in functions are defined, for users to read and copy.
#pragma once

#include "support/diagnostics.h"

// A def of the prelude with its comment, after the private defs that it uses; or the parameters of
// a primitive, and any def that is equivalent. The name "functions" gives a list of them all. NULL
// if there is no such function.
const char *describe_builtin(Arena *arena, const char *name);
// Adds a help to the latest error, which is about an unknown function.
void suggest_builtin(Diagnostics *diagnostics, const char *name, StringList other_names);
