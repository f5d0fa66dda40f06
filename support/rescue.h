// Abandons work that cannot go on, without ending the process or leaking what the work held.
//
// Allocation has no failure to test for: it leaves through the innermost rescue of its thread. So a
// thread that allocates runs under a rescue, and whatever is held across an allocation is added to
// it. Arenas, mapped files and scratch folders add themselves.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define PRINTF_LIKE(format_index, first_index) \
    __attribute__((format(printf, format_index, first_index)))

// Why work was abandoned. It needs no memory but its own.
typedef struct {
    bool is_bug; // or else memory ran out
    char text[1024];
} Emergency;

// Returns false, with the `emergency` filled in, if the work was abandoned. What is still held when
// the work returns becomes the caller's to release.
bool rescue_run(void (*work)(void *data), void *data, Emergency *emergency);

// If the work is abandoned, `release` is called, for the latest resource first, while the frames of
// the stack still stand. It must not allocate from an arena.
void rescue_add(void (*release)(void *resource), void *resource);
void rescue_add_mapping(void *start, size_t bytes);
// For a resource that is about to be released, or that must outlive an emergency.
void rescue_forget(const void *resource);

// As malloc and free, for code that cannot be given an arena. The first never returns NULL.
void *rescue_malloc(size_t bytes);
void rescue_free(void *memory);

// Outside any rescue, these print and crash.
_Noreturn void out_of_memory(void);
_Noreturn void internal_error(const char *format, ...) PRINTF_LIKE(1, 2);
// Passes on the emergency of another thread.
_Noreturn void abandon(const Emergency *emergency);
