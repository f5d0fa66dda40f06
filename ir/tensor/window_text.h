// Recognizes a convolution or a pool by its index maps, whichever front end made it.
#pragma once

#include "ir/tensor/module.h"

// "kernel 3×3, stride 2", or NULL if the node slides no window.
const char *window_text(Arena *arena, const Node *node);
