// Errors and warnings as data, for editors.
#pragma once

#include "driver/context.h"

// An array with an object for each error and warning, which holds its notes and its help.
json_t *messages_json(const Diagnostics *diagnostics);
