// Writes a file so that, whatever happens, its path leads to the old contents or all the new.
#pragma once

#include "runtime/types.h"

#include <stdio.h>

// Returns 0, or -1 with errno set. ECANCELED says that it has left a message of its own. The
// stream is checked for errors afterwards.
typedef int nnc_contents_writer(FILE *stream, void *context);

// A symbolic link is written through, and an existing file keeps its permissions.
nnc_status nnc_replace_file(const char *path, nnc_contents_writer *write_contents, void *context);
