// Cuts a contraction into blocks that fit the registers, and pieces and items that fit the caches.
#include "codegen/cpu/schedule/product.h"

#include <math.h>

enum {
    CACHED_RIGHT_BYTES = 384 * 1024, // of the right operand, that stay in a 512 KB second level
    NEAR_RIGHT_BYTES = 128 * 1024,
    BAND_BYTES = 256 * 1024,    // of the left operand, that stay there while the right passes by
    BAND_BLOCKS = 16,           // at least, or fetching the right again would cost more
    SLOWEST_PACE = 4,           // bytes that a step prefetches: about 2 GB/s
    ITEM_SUMS_BYTES = 8 * 1024, // that stay in the first level until the epilogue
    ITEM_PRODUCTS = 1 << 19,    // make an item worth its overhead
    REUSING_ROWS = 192,         // share a piece of the right operand that came from afar
    LONG_DEPTH = 128,           // makes one panel worth listing the segments for
    PIECE_DEPTH = 2048,
    STRIDED_PIECE_DEPTH = 64, // when each step of the left operand touches a new cache line
};

// The registers hold the sums, one step of the right operand, and one broadcast of the left.
static int most_rows(const Processor *processor, int vectors)
{
    return (int)smaller((processor->registers - vectors - 1) / vectors, 16);
}

// Half cycles for one step, with two multipliers of latency 4, and a little for the loop and for
// fetching the right operand. Ice Lake manages 1.15 loads of 64 bytes a cycle, and 2 narrower ones.
static double step_cost(const ProductSchedule *schedule, int64_t rows, int vector_bytes)
{
    if (rows == 0)
        return 0;
    int vectors = schedule->block_vectors;
    double loads = (double)(schedule->walk.pairing == PAIR_NONE ? rows : rows / 2) + vectors;
    double busiest =
        fmax((double)larger(rows * vectors, 8), loads * (vector_bytes == 64 ? 1.75 : 1));
    return busiest + 0.5 + 0.75 * vectors;
}

int product_vectors(const Processor *processor, Element real, int64_t columns)
{
    int64_t needed = over_up(columns, processor_lanes(processor, real));
    int widest = processor->registers >= 32 ? 4 : 2;
    if (needed <= widest + (widest == 2))
        return (int)needed;
    // Three at a time, if that avoids a narrow block at the end.
    return widest == 4 && needed % 4 != 0 && needed % 4 != 3 && needed % 3 != 1 ? 3 : widest;
}

static int choose_vectors(const Nest *nest, const Processor *processor,
                          const ProductSchedule *schedule)
{
    int lanes = processor_lanes(processor, nest->real);
    int vectors = product_vectors(processor, nest->real, likely_extent(schedule->column->extent));
    while (vectors > 1 &&
           !offset_is_contiguous(schedule->right->access.offset, schedule->column, vectors * lanes))
        vectors--;
    return vectors < 1 ? 1 : vectors;
}

const Size *product_line_length(SizePool *pool, const ProductSchedule *schedule)
{
    if (schedule->within_lines && schedule->rows.count)
        return LIST_LAST(schedule->rows)->extent;
    return axes_count(pool, schedule->rows);
}

const Size *product_blocks(SizePool *pool, const ProductSchedule *schedule)
{
    const Size *blocks = size_over_up(product_line_length(pool, schedule), schedule->block_rows);
    if (schedule->within_lines)
        for (size_t i = 0; i + 1 < schedule->rows.count; i++)
            blocks = size_multiply(blocks, schedule->rows.items[i]->extent);
    return blocks;
}

static int64_t right_bytes(const Nest *nest, const ProductSchedule *schedule)
{
    const Shape *shape = &schedule->right->access.buffer->shape;
    return smaller(size_upper_bound(shape_count(nest->pool, shape)), INT32_MAX) *
           element_bytes(nest->real);
}

static void choose_heights(const Nest *nest, ProductSchedule *schedule, int most, int vector_bytes)
{
    const Size *length = product_line_length(nest->pool, schedule);
    int64_t rows = size_upper_bound(length) <= INT32_MAX ? likely_extent(length) : 960;
    const Size *line = schedule->rows.count ? LIST_LAST(schedule->rows)->extent : length;
    double least = 0;
    for (int height = (int)smaller(most, rows); height > 0; height--) {
        int64_t whole_blocks = rows / height;
        double cost = (double)whole_blocks * step_cost(schedule, height, vector_bytes) +
                      step_cost(schedule, rows % height, vector_bytes);
        // Blocks that never cross a line are more often interior, and need no second microkernel.
        if (size_is_multiple(line, height))
            cost *= schedule->within_lines ? 0.99 : 0.97;
        if (schedule->walk.pairing == PAIR_ROWS && height % 2)
            cost *= 1.2;
        if (least == 0 || cost < least) {
            least = cost;
            schedule->block_rows = height;
        }
    }

    int *next = schedule->heights;
    *next++ = schedule->block_rows;
    if (size_is_constant(length)) {
        *next = (int)(length->constant % schedule->block_rows);
    } else if (!size_is_multiple(length, schedule->block_rows)) {
        if (schedule->block_rows > 4)
            *next++ = 4;
        // Each pass over weights that are not in the first level takes as long as two rows.
        if (schedule->block_rows > 2 && schedule->right->access.buffer->layout.panel &&
            right_bytes(nest, schedule) > NEAR_RIGHT_BYTES)
            *next++ = 2;
        *next = 1;
    }
}

static void choose_pieces(const Nest *nest, ProductSchedule *schedule)
{
    const Walk *walk = &schedule->walk;
    SymbolList axes = {0};
    FOR_EACH (tap, walk->taps)
        LIST_PUSH(nest->arena, axes, tap);
    Split by_segments = split_axes(axes, MOST_SEGMENTS, NULL, 1);
    LIST_PUSH(nest->arena, axes, walk->depth);
    bool streams = size_upper_bound(walk->left_step) <= 2 || most_points(axes) <= 256;
    Split by_depth = split_axes(axes, streams ? PIECE_DEPTH : STRIDED_PIECE_DEPTH, NULL, 1);

    bool segments_bind =
        by_segments.block &&
        (!by_depth.block || by_segments.position > by_depth.position ||
         (by_segments.position == by_depth.position && by_segments.block < by_depth.block));
    schedule->pieces = segments_bind ? by_segments : by_depth;
    schedule->pieces.axes = axes;
}

// Packed, and too large to be in the cache. A recurrence's are there from its last step, if they
// fit.
static bool has_far_weights(const Nest *nest, const ProductSchedule *schedule)
{
    int64_t near = nest->stage.loop ? CACHED_RIGHT_BYTES : NEAR_RIGHT_BYTES;
    return schedule->right->access.buffer->layout.panel && right_bytes(nest, schedule) > near;
}

static bool shares_far_weights(const Nest *nest, const ProductSchedule *schedule)
{
    return has_far_weights(nest, schedule) && schedule->block_rows > 1;
}

// Such weights pass through the cache one whole panel at a time.
static bool streams_panels(const Nest *nest, const ProductSchedule *schedule)
{
    return shares_far_weights(nest, schedule) && !schedule->pieces.block;
}

static void choose_items(const Nest *nest, ProductSchedule *schedule, int lanes)
{
    int64_t bytes = element_bytes(nest->real);
    int64_t width = (int64_t)schedule->block_vectors * lanes;
    int64_t rows = schedule->block_rows;
    int64_t depth = likely_count(nest->stage.reduced);
    int64_t panels = over_up(likely_extent(schedule->column->extent), width);
    int64_t panel_bytes = smaller(depth, PIECE_DEPTH) * width * bytes;

    int64_t item_panels = smaller(panels, larger(CACHED_RIGHT_BYTES / panel_bytes, 1));
    if (shares_far_weights(nest, schedule) && depth >= LONG_DEPTH)
        item_panels = 1;
    int64_t blocks;
    if (schedule->pieces.block) {
        blocks = over_up(smaller(likely_count(schedule->rows), REUSING_ROWS), rows);
        item_panels = smaller(item_panels, SUMS_BYTES / (blocks * rows * width * bytes));
    } else {
        int64_t fitting = larger(ITEM_SUMS_BYTES / (rows * width * bytes), 1);
        int64_t worthwhile = over_up(ITEM_PRODUCTS, rows * width * depth);
        item_panels = smaller(item_panels, smaller(2 * fitting, 2 * worthwhile));
        blocks = larger(smaller(fitting, worthwhile) / item_panels, 1);
    }
    schedule->item_columns = over_up(panels, over_up(panels, item_panels)) * width;
    const Size *all_blocks = product_blocks(nest->pool, schedule);
    if (size_is_constant(all_blocks))
        blocks = over_up(all_blocks->constant, over_up(all_blocks->constant, blocks));
    schedule->item_blocks = blocks;
}

// The room that a row of the left operand takes in the cache. Windows overlap their neighbours,
// unless a stride sets them apart, and what a stride skips leaves some of the cache's sets unused.
static int64_t left_share(const Nest *nest, const ProductSchedule *schedule)
{
    const Shape *shape = &schedule->left->access.buffer->shape;
    int64_t even = size_typical(shape_count(nest->pool, shape)) /
                   larger(likely_count(schedule->outer), 1) /
                   larger(likely_count(schedule->rows), 1);
    return larger(smaller(even, 2 * likely_count(nest->stage.reduced)),
                  likely_extent(schedule->walk.depth->extent));
}

static int64_t choose_band(const Nest *nest, const ProductSchedule *schedule)
{
    if (!streams_panels(nest, schedule))
        return 0;
    int64_t block_bytes =
        schedule->block_rows * left_share(nest, schedule) * element_bytes(nest->real);
    int64_t items = over_up(larger(BAND_BYTES / block_bytes, BAND_BLOCKS), schedule->item_blocks);
    const Size *all = size_over_up(product_blocks(nest->pool, schedule), schedule->item_blocks);
    if (!size_is_constant(all))
        return items;
    int64_t bands = (all->constant + items / 2) / items;
    return bands > 1 ? over_up(all->constant, bands) : 0;
}

// On Ice Lake, 16 columns went from 96 to 160 GFLOP/s.
Pairing choose_pairing(const ProductSchedule *schedule, const Walk *walk, int lanes)
{
    if (lanes != 16 || schedule->block_vectors > 2 ||
        buffer_is_narrow(schedule->right->access.buffer))
        return PAIR_NONE;
    if (walk->row_step && size_is(walk->row_step, 1))
        return PAIR_ROWS;
    const Split *pieces = &schedule->pieces;
    bool is_cut = pieces->block && pieces->axes.items[pieces->position] == walk->depth;
    bool even = size_is_multiple(walk->depth->extent, 2) && !walk->depth_guards.count &&
                !(is_cut && pieces->block % 2);
    bool pays = schedule->block_vectors == 1 && likely_count(pieces->axes) >= 16;
    return pays && even && size_is(walk->left_step, 1) ? PAIR_STEPS : PAIR_NONE;
}

static void choose_prefetches(const Nest *nest, ProductSchedule *schedule)
{
    Walk *walk = &schedule->walk;
    int64_t line = CACHE_LINE / element_bytes(nest->real);
    // The caller's rows come from afar, and short ones end before the processor sees a pattern.
    const Variable *source = schedule->left->access.buffer->variable;
    if (source && role_is_callers(source->role) && !walk->taps.count &&
        size_is(walk->left_step, 1) && walk->row_step == walk->depth->extent &&
        size_upper_bound(walk->row_step) <= 8 * line)
        walk->block_span = schedule->block_rows * (int)size_upper_bound(walk->row_step);
    // A block takes only the start of each long step, where no hardware prefetcher follows. The
    // next block takes what lies beside that.
    if (likely_count(nest->stage.reduced) < 64)
        return;
    if (walk->row_step && size_is(walk->row_step, 1) &&
        size_lower_bound(walk->left_step) > 4 * line)
        walk->left_ahead = (int)(2 * line);
}

static int64_t right_distance(const Nest *nest, const ProductSchedule *schedule, const Symbol *axis,
                              int64_t points)
{
    const Size *offset = schedule->right->access.offset;
    const Size *distance =
        size_subtract(size_substitute(offset, axis, size_constant(nest->pool, points)),
                      size_substitute(offset, axis, size_constant(nest->pool, 0)));
    return size_is_constant(distance) ? distance->constant : 0;
}

static Lookahead choose_lookahead(const Nest *nest, const ProductSchedule *schedule, int lanes)
{
    const Split *pieces = &schedule->pieces;
    const Buffer *weights = schedule->right->access.buffer;
    Lookahead ahead = {0};
    if (streams_panels(nest, schedule)) {
        int64_t items = over_up(likely_extent(schedule->column->extent), schedule->item_columns);
        ahead.next = ahead.after_last =
            right_distance(nest, schedule, schedule->column, schedule->item_columns);
        if (schedule->outer.count)
            ahead.after_last = right_distance(nest, schedule, LIST_LAST(schedule->outer), 1) -
                               (items - 1) * ahead.next;
    } else if (pieces->block && schedule->item_blocks > 1 &&
               (weights->layout.panel || size_lower_bound(schedule->walk.right_step) > 64) &&
               right_bytes(nest, schedule) >= 2 * CACHED_RIGHT_BYTES) {
        ahead.next = ahead.after_last =
            right_distance(nest, schedule, pieces->axes.items[pieces->position], pieces->block);
    }
    if (!ahead.next)
        return ahead;
    int64_t width = (int64_t)schedule->block_vectors * lanes;
    int64_t step_bytes = width * buffer_element_bytes(weights);
    int64_t blocks = size_lower_bound(product_blocks(nest->pool, schedule));
    ahead.is_dense = size_is(schedule->walk.right_step, width);
    ahead.sharers = (int)over_up(step_bytes, ahead.is_dense ? SLOWEST_PACE : CACHE_LINE);
    ahead.bytes = CACHE_LINE;
    if (ahead.is_dense && blocks > 1 && blocks * CACHE_LINE < step_bytes)
        ahead.bytes *= 2;
    else if (ahead.is_dense && blocks * CACHE_LINE >= 2 * step_bytes)
        ahead.bytes /= 2;
    return ahead;
}

// A single row only waits for its weights. On Zen 3, one core reads a quarter more from two places
// in memory than from one, and a tenth more again from four.
static void join_panels(const Nest *nest, ProductSchedule *schedule, int lanes)
{
    int64_t width = (int64_t)schedule->block_vectors * lanes;
    if (schedule->block_rows > 1 || !has_far_weights(nest, schedule) ||
        schedule->right->access.buffer->layout.panel != width ||
        size_lower_bound(schedule->column->extent) < 2 * width)
        return;
    schedule->panel_step = right_distance(nest, schedule, schedule->column, width);
    if (!schedule->panel_step)
        return;
    schedule->panel_vectors = schedule->block_vectors;
    // Threads still need several blocks to share.
    schedule->block_vectors *= size_lower_bound(schedule->column->extent) < 12 * width ? 2 : 4;
}

void choose_blocks(const Nest *nest, const Processor *processor, RowForm form,
                   ProductSchedule *schedule)
{
    int lanes = processor_lanes(processor, nest->real);
    schedule->block_vectors = choose_vectors(nest, processor, schedule);

    int most = form == ROWS_SINGLY ? 1 : most_rows(processor, schedule->block_vectors);
    if (form == ROWS_POINTED_AT ||
        (form == ROWS_SPACED && !size_is_constant(schedule->walk.row_step)))
        most = (int)smaller(most, MOST_ROW_POINTERS);
    choose_pieces(nest, schedule);
    schedule->walk.pairing = choose_pairing(schedule, &schedule->walk, lanes);
    if (schedule->walk.pairing == PAIR_STEPS)
        most = (int)smaller(most, MOST_ROW_POINTERS);
    choose_heights(nest, schedule, most, processor->vector_bytes);
    join_panels(nest, schedule, lanes);
    choose_items(nest, schedule, lanes);
    schedule->band_items = choose_band(nest, schedule);
    choose_prefetches(nest, schedule);
    const Symbol *step = nest->stage.loop;
    if (step && !size_depends_on(schedule->right->access.offset, step))
        schedule->alternation = step;
    else
        schedule->lookahead = choose_lookahead(nest, schedule, lanes);
}
