#include "support/rescue.h"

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

typedef struct Rescue {
    struct Rescue *outer;
    sigjmp_buf exit;
    Emergency *emergency;
    Held *held;
    size_t count, capacity;
} Rescue;

// Each allocation would otherwise have to be told.
static _Thread_local Rescue *innermost;

static bool run_under(Rescue *rescue, void (*work)(void *data), void *data)
{
    if (sigsetjmp(rescue->exit, true)) // the work may be holding signals
        return false;
    work(data);
    return true;
}

bool rescue_run(void (*work)(void *data), void *data, Emergency *emergency)
{
    Rescue rescue = {.outer = innermost, .emergency = emergency};
    innermost = &rescue;
    bool finished = run_under(&rescue, work, data);
    innermost = rescue.outer;
    free(rescue.held);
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
    Rescue *rescue = innermost;
    if (!rescue)
        return;
    if (rescue->count == rescue->capacity) {
        size_t capacity = 2 * rescue->capacity + 16;
        Held *grown = realloc(rescue->held, capacity * sizeof *grown);
        if (!grown) {
            let_go(held);
            out_of_memory();
        }
        rescue->held = grown;
        rescue->capacity = capacity;
    }
    rescue->held[rescue->count++] = held;
}

void rescue_add(void (*release)(void *resource), void *resource)
{
    hold((Held){resource, release, 0});
}

void rescue_add_mapping(void *start, size_t bytes)
{
    hold((Held){start, NULL, bytes});
}

void rescue_forget(const void *resource)
{
    for (Rescue *rescue = innermost; rescue; rescue = rescue->outer)
        for (size_t i = rescue->count; i-- > 0;)
            if (rescue->held[i].resource == resource) {
                memmove(rescue->held + i, rescue->held + i + 1,
                        (--rescue->count - i) * sizeof(Held));
                return;
            }
}

void *rescue_malloc(size_t bytes)
{
    void *memory = malloc(bytes);
    if (!memory)
        out_of_memory();
    rescue_add(free, memory);
    return memory;
}

void rescue_free(void *memory)
{
    rescue_forget(memory);
    free(memory);
}

void abandon(const Emergency *emergency)
{
    Rescue *rescue = innermost;
    if (!rescue) {
        fprintf(stderr, "nnc: %s\n", emergency->text);
        __builtin_trap(); // in libnnc, abort would come back here
    }
    *rescue->emergency = *emergency;
    while (rescue->count > 0)
        let_go(rescue->held[--rescue->count]);
    siglongjmp(rescue->exit, 1);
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
