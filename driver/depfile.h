// --depfile: the files that a result was made from, as a rule that Make and Ninja read.
#pragma once

#include "driver/context.h"

// Before compiling: whether the depfile can be written, and harms nothing.
bool depfile_check(Context *context);
// After compiling. Both do nothing without --depfile.
bool depfile_write(Context *context);
