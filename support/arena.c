#include "support/arena.h"

#include <stdalign.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// AddressSanitizer is told of each allocation, and of a gap after it, or it would see only blocks.
#ifdef NNC_SANITIZE
#include <sanitizer/asan_interface.h>
enum { GAP_BYTES = 16 };
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)0)
enum { GAP_BYTES = 0 };
#endif

// Blocks double in size, so that a short-lived arena costs little.
enum { FIRST_BLOCK_BYTES = 2048, BLOCK_BYTES = 256 * 1024 };

typedef struct Block {
    struct Block *next;
    alignas(max_align_t) char data[];
} Block;

struct Arena {
    Block *blocks;
    char *free;
    size_t free_bytes, block_bytes;
    size_t asked_bytes;
};

static void release_arena(void *arena)
{
    arena_destroy(arena);
}

Arena *arena_create(void)
{
    Arena *arena = calloc(1, sizeof *arena);
    if (!arena)
        out_of_memory();
    arena->block_bytes = FIRST_BLOCK_BYTES;
    rescue_add(release_arena, arena);
    return arena;
}

void arena_destroy(Arena *arena)
{
    rescue_forget(arena);
    while (arena && arena->blocks) {
        Block *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
    free(arena);
}

static char *add_block(Arena *arena, size_t bytes)
{
    Block *block = calloc(1, sizeof *block + bytes);
    if (!block)
        out_of_memory();
    block->next = arena->blocks;
    arena->blocks = block;
    ASAN_POISON_MEMORY_REGION(block->data, bytes);
    return block->data;
}

static char *take(Arena *arena, size_t bytes)
{
    // Even an empty request gets an address of its own.
    bytes = bytes ? (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1)
                  : alignof(max_align_t);
    if (bytes > arena->free_bytes) {
        if (bytes > arena->block_bytes / 2)
            return add_block(arena, bytes);
        arena->free = add_block(arena, arena->block_bytes);
        arena->free_bytes = arena->block_bytes;
        if (arena->block_bytes < BLOCK_BYTES)
            arena->block_bytes *= 2;
    }
    char *memory = arena->free;
    arena->free += bytes;
    arena->free_bytes -= bytes;
    return memory;
}

void *arena_allocate(Arena *arena, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2)
        out_of_memory();
    char *memory = take(arena, bytes + GAP_BYTES);
    ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
    arena->asked_bytes += bytes;
    return memory;
}

size_t arena_asked_bytes(const Arena *arena)
{
    return arena->asked_bytes;
}

void *arena_copy(Arena *arena, const void *data, size_t size)
{
    void *copy = arena_allocate(arena, 1, size);
    return size ? memcpy(copy, data, size) : copy;
}

char *arena_string(Arena *arena, const char *text)
{
    return arena_copy(arena, text, strlen(text) + 1);
}

char *arena_substring(Arena *arena, const char *text, size_t length)
{
    char *copy = arena_allocate(arena, 1, length + 1);
    return length ? memcpy(copy, text, length) : copy;
}

char *arena_vformat(Arena *arena, const char *format, va_list arguments)
{
    // Most texts are short, and so are formatted once.
    char start[256];
    va_list again;
    va_copy(again, arguments);
    int length = vsnprintf(start, sizeof start, format, again);
    va_end(again);
    if (length < 0)
        out_of_memory();
    if ((size_t)length < sizeof start)
        return arena_substring(arena, start, (size_t)length);
    char *text = arena_allocate(arena, (size_t)length + 1, 1);
    vsnprintf(text, (size_t)length + 1, format, arguments);
    return text;
}

char *arena_format(Arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = arena_vformat(arena, format, arguments);
    va_end(arguments);
    return text;
}
