// nnc verify: a build against the float64 interpreter.
#include "train/inspect/verify.h"

#include "cli/commands/commands.h"

bool command_verify(Context *context)
{
    return verify(context);
}
