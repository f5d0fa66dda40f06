// A failed check in the compiler must not end a program that uses libnnc. The linker's --wrap sends
// the library's own assertions and aborts here, and they come back to the caller as errors.
#include "support/rescue.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
_Noreturn void __wrap___assert_fail(const char *condition, const char *file, unsigned line,
                                    const char *function);
_Noreturn void __wrap_abort(void);

void __wrap___assert_fail(const char *condition, const char *file, unsigned line,
                          const char *function)
{
    internal_error("%s:%u: in %s, '%s' does not hold", file, line, function, condition);
}

void __wrap_abort(void)
{
    internal_error("the compiler met a case that it took to be impossible");
}
// NOLINTEND(bugprone-reserved-identifier)
