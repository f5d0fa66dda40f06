// The steps of schedule_product, in the order in which they are taken.
#pragma once

#include "codegen/cpu/schedule/schedule.h"

// How the rows of a block are found.
typedef enum { ROWS_SPACED, ROWS_POINTED_AT, ROWS_SINGLY } RowForm;

// product.c: the operands, the column, the rows and the outer axes. Unless the caller
// `widens_left`, an operand that is stored in 16 bits can only be on the right.
bool find_product_axes(const Nest *nest, int lanes, bool widens_left, ProductSchedule *schedule);

// product_walks.c
RowForm choose_walk(const Nest *nest, ProductSchedule *schedule);

// product_blocks.c
void choose_blocks(const Nest *nest, const Processor *processor, RowForm form,
                   ProductSchedule *schedule);
Pairing choose_pairing(const ProductSchedule *schedule, const Walk *walk, int lanes);

// product_walks.c again, now that the height of a block is known.
bool find_interior(const Nest *nest, ProductSchedule *schedule);
void find_window(const Nest *nest, Walk *walk);

static inline int64_t smaller(int64_t left, int64_t right)
{
    return left < right ? left : right;
}

static inline int64_t larger(int64_t left, int64_t right)
{
    return left > right ? left : right;
}

static inline int64_t over_up(int64_t dividend, int64_t divisor)
{
    return (dividend + divisor - 1) / divisor;
}
