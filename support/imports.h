// Changes what a loaded library calls, and leaves the rest of the process alone.
#pragma once

// From now on, the calls that `library` (from dlopen) makes to `name` go to `replacement`.
void redirect_import(void *library, const char *name, void *replacement);
