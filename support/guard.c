#include "support/guard.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

typedef struct {
    void *resource;
    void (*release)(void *resource); // NULL for a mapping
    size_t mapped_bytes;
} Held;

typedef struct Guard {
    struct Guard *outer;
    sigjmp_buf exit;
    Emergency *emergency;
    Held *held;
    size_t count, capacity;
} Guard;

// Each allocation would otherwise have to be told.
static _Thread_local Guard *innermost;

static bool run_under(Guard *guard, void (*work)(void *data), void *data)
{
    if (sigsetjmp(guard->exit, true)) // the work may be holding signals
        return false;
    work(data);
    return true;
}

bool guard_run(void (*work)(void *data), void *data, Emergency *emergency)
{
    Guard guard = {.outer = innermost, .emergency = emergency};
    innermost = &guard;
    bool finished = run_under(&guard, work, data);
    innermost = guard.outer;
    free(guard.held);
    return finished;
}

static void let_go(Held held)
{
    if (held.release)
        held.release(held.resource);
    else
        munmap(held.resource, held.mapped_bytes);
}

static void hold(Held held)
{
    Guard *guard = innermost;
    if (!guard)
        return;
    if (guard->count == guard->capacity) {
        size_t capacity = 2 * guard->capacity + 16;
        Held *grown = realloc(guard->held, capacity * sizeof *grown);
        if (!grown) {
            let_go(held);
            out_of_memory();
        }
        guard->held = grown;
        guard->capacity = capacity;
    }
    guard->held[guard->count++] = held;
}

void guard_add(void (*release)(void *resource), void *resource)
{
    hold((Held){resource, release, 0});
}

void guard_add_mapping(void *start, size_t bytes)
{
    hold((Held){start, NULL, bytes});
}

void guard_forget(const void *resource)
{
    for (Guard *guard = innermost; guard; guard = guard->outer)
        for (size_t i = guard->count; i-- > 0;)
            if (guard->held[i].resource == resource) {
                memmove(guard->held + i, guard->held + i + 1, (--guard->count - i) * sizeof(Held));
                return;
            }
}

void *guard_malloc(size_t bytes)
{
    void *memory = malloc(bytes);
    if (!memory)
        out_of_memory();
    guard_add(free, memory);
    return memory;
}

void guard_free(void *memory)
{
    guard_forget(memory);
    free(memory);
}

void abandon(const Emergency *emergency)
{
    Guard *guard = innermost;
    if (!guard) {
        fprintf(stderr, "nnc: %s\n", emergency->text);
        __builtin_trap(); // in libnnc, abort would come back here
    }
    *guard->emergency = *emergency;
    while (guard->count > 0)
        let_go(guard->held[--guard->count]);
    siglongjmp(guard->exit, 1);
}

void out_of_memory(void)
{
    abandon(&(Emergency){.text = "out of memory"});
}

void internal_error(const char *format, ...)
{
    Emergency emergency = {.is_bug = true, .text = "internal error: "};
    size_t used = strlen(emergency.text);
    va_list arguments;
    va_start(arguments, format);
    // NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it errs on a file that is built twice
    vsnprintf(emergency.text + used, sizeof emergency.text - used, format, arguments);
    va_end(arguments);
    abandon(&emergency);
}
