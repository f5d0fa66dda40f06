// From a model's source to a library and its header, or to the form that --emit names.
#pragma once

#include "driver/context.h"

// Without -o, a form goes to the listener, and a library is not written.
bool compile(Context *context);
