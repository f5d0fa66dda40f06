// nnc verify: a build against the interpreter, on the user's data.
#pragma once

#include "driver/context.h"

// Gives the listener its tables, and fails if an output differs.
bool verify(Context *context);
