// From the words of a command line to options.
#pragma once

#include "driver/context.h"

// `words` follow the command's name, and end with NULL.
bool parse_arguments(Context *context, CommandKind command, char **words);
