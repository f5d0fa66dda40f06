// Prints what the compiler has to say: results on standard output, and the rest on standard error.
#pragma once

#include "driver/context.h"

Listener terminal_listener(void);
