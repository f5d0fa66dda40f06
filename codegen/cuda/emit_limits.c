// Names the minima and maxima that are the same throughout a tile, such as its height. Spelled out
// wherever they are used, they would fill most of a kernel's text.
#include "codegen/cuda/emit.h"

static bool is_known(const Size *size, SymbolList tiles)
{
    SymbolList symbols = {0};
    size_collect_symbols(size, &symbols);
    FOR_EACH (symbol, symbols)
        if (symbol->extent && !symbols_contain(tiles, symbol))
            return false;
    return true;
}

// A name stands for an axis, and so for nothing negative. Neither is an extent.
static void name_limits_of(Emitter *emitter, const Size *size, bool is_extent, SymbolList tiles)
{
    SizeList limits = {0};
    size_collect_limits(size, &limits);
    FOR_EACH (limit, limits) {
        if (table_get_pointer(&emitter->limits, limit) || !is_known(limit, tiles) ||
            !((is_extent && limit == size) || size_is_nonnegative(limit)))
            continue;
        const char *name = arena_format(emitter->arena, "limit%zu", emitter->limits.count);
        writer_line(emitter->writer, "const %s %s = %s;", emitter->integer, name,
                    index_code(emitter, limit));
        const Size *beyond = size_constant(emitter->pool, emitter->largest);
        table_put_pointer(&emitter->limits, limit,
                          symbol_create(emitter->pool, name, beyond)->value);
    }
}

void emit_tile_coordinates(Emitter *emitter, const Part *part)
{
    FOR_EACH (tile, part->tiles)
        name_limits_of(emitter, tile->extent, true, (SymbolList){0});
    emit_coordinates(emitter, part->tiles, "block");
    FOR_EACH (stage, part->stages) {
        const SymbolList lists[] = {stage->axes, stage->reduced};
        for (size_t i = 0; i < COUNT_OF(lists) && part->tiles.count; i++)
            FOR_EACH (axis, lists[i])
                name_limits_of(emitter, axis->extent, true, part->tiles);
    }
}
