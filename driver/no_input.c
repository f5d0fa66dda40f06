// Debian builds its static jansson for programs, and so it reaches `stdin` in a way that a shared
// library cannot. libnnc never reads standard input, so the linker's --wrap gives it this instead.
#include <stdio.h>

FILE *__wrap_stdin; // NOLINT(bugprone-reserved-identifier): the linker chooses the name
