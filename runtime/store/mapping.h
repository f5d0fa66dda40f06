// Host memory whose pages can be handed to a temporary file, and so take no memory of the process.
//
// The file has no name and is never written again, so nobody can change it or cut it short. That
// is what makes it safe to map, which a user's file is not. Writing to the memory makes private
// pages, so a forked child and its parent do not affect each other.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Zeros, which take no memory until they are written. NULL if there is no room.
char *nnc_map(size_t bytes);
void nnc_unmap(char *memory, size_t bytes);

// Reading one page of a file maps this much around it.
enum { NNC_FAULT_BYTES = 64 << 10 };

static inline bool nnc_is_worth_paging(size_t bytes)
{
    return bytes >= NNC_FAULT_BYTES;
}

// For such a stretch of that memory. Its contents stay the same, whether or not this works.
bool nnc_page_out(char *memory, size_t bytes);
// Gives back the pages that reading has brought in. If it is worth paging, it must have been
// paged out and be unchanged.
void nnc_drop_pages(char *memory, size_t bytes);
// Lets go of that file, and so of the contents.
void nnc_forget_pages(char *memory, size_t bytes);
