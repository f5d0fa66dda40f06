// What a module's operations say about its run-time sizes.
#pragma once

#include "ir/tensor/module.h"

// A gather clamps its indices, so it needs a row to clamp them to. Requires one wherever a size
// that may be 0 could leave none.
void require_rows_to_gather(Module *module);
