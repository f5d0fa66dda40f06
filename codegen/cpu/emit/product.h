// What product.c and product_epilogue.c share.
#pragma once

#include "codegen/cpu/emit/emitter.h"

typedef struct {
    Emitter *emitter;
    const ProductSchedule *schedule;
    MicrokernelSource *source;
    void *context;
    Arena *arena;
    Writer *writer;
    SizePool *pool;
    const Size *line_length;
    SymbolList lines; // the row axes that a block never steps along
} Product;

static inline void close_blocks(const Product *product, int blocks)
{
    while (blocks-- > 0)
        writer_close_block(product->writer);
}

// The row axes that vary within a block.
static inline SymbolList block_axes(const Product *product)
{
    SymbolList axes = {0};
    FOR_EACH (axis, product->schedule->rows)
        if (axis_index >= product->lines.count)
            LIST_PUSH(product->arena, axes, axis);
    return axes;
}

// For the sums of the open block of rows, from `column_begin` to `column_end`.
void emit_block_epilogue(const Product *product);
