// The plain driver is linked with this in place of getenv, so no setting reaches it.
#include <stddef.h>

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's name
char *__wrap_getenv(const char *name);

char *__wrap_getenv(const char *name)
{
    (void)name;
    return NULL;
}
// NOLINTEND(bugprone-reserved-identifier)
