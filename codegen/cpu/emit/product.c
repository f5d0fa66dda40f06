// Prints a contraction around its microkernels: for each item, it lists the segments of each block
// of rows, multiplies them into sums in the scratch, and runs the epilogue over those.
#include "codegen/cpu/emit/product.h"

#include <inttypes.h>

enum { BLOCKS_AHEAD = 8 }; // a few microseconds

// ---- Segments ----

static const char *address(const Product *product, const Access *access, const Size *offset)
{
    return arena_format(product->arena, "&%s[%s]", buffer_name(product->arena, access->buffer),
                        size_code(offset));
}

// Defines the depth axis as where the segment starts, and `depth` as its length.
static void emit_depth(const Product *product, const Walk *walk)
{
    Arena *arena = product->arena;
    Range range = piece_range(product->emitter, &product->schedule->pieces, walk->depth);
    FOR_EACH (guard, walk->depth_guards) {
        int64_t slope = size_coefficient(guard, walk->depth)->constant;
        const Size *at_zero = size_substitute(guard, walk->depth, size_constant(product->pool, 0));
        if (slope > 0)
            range.begin = arena_format(arena, "nnc_maximum(%s, %s)", range.begin,
                                       size_code(size_over_up(size_times(at_zero, -1), slope)));
        else
            range.end = arena_format(arena, "nnc_minimum(%s, %s)", range.end,
                                     size_code(size_plus(size_over(at_zero, -slope), 1)));
    }
    const char *name = walk->depth->name;
    writer_line(product->writer, "const int64_t %s = %s, depth = %s - %s;", name, range.begin,
                range.end, name);
}

// Opens a block that runs once for each segment, and returns how many blocks that took.
static int open_segments(const Product *product, const Walk *walk)
{
    const Split *pieces = &product->schedule->pieces;
    int blocks = 0;
    FOR_EACH (tap, walk->taps)
        if (!pieces->block || tap_index >= pieces->position) {
            open_loop(product->emitter, tap->name, piece_range(product->emitter, pieces, tap), 1);
            blocks++;
        }
    if (!blocks++)
        writer_open_block(product->writer, "%s", "");
    else
        blocks--;
    emit_depth(product, walk);
    const char *test = guards_test(product->arena, walk->guards);
    if (walk->depth_guards.count)
        test = test ? arena_format(product->arena, "depth > 0 && %s", test) : "depth > 0";
    if (test)
        writer_open_block(product->writer, "if (%s)", test);
    return blocks + (test != NULL);
}

static void emit_segments(const Product *product, const Walk *walk)
{
    const ProductSchedule *schedule = product->schedule;
    Writer *writer = product->writer;
    int blocks = open_segments(product, walk);
    writer_line(writer, "segments[count].right = %s;",
                address(product, &schedule->right->access, walk->right));
    if (walk->row_step)
        writer_line(writer, "segments[count].left[0] = %s;",
                    address(product, &schedule->left->access, walk->left));
    if (walk->block_span)
        writer_line(writer,
                    "if (rows == %d)\n    nnc_prefetch((const nnc_real *)segments[count].left[0] + "
                    "%d, %d * NNC_REAL_BYTES);",
                    schedule->block_rows, BLOCKS_AHEAD * walk->block_span, walk->block_span);
    // A segment that is padding for every row stays empty.
    const char *inside = guards_test(product->arena, walk->row_guards);
    writer_line(writer, "segments[count++].depth = %s;", inside ? "0" : "depth");
    close_blocks(product, blocks);
    if (walk->row_step)
        return;

    open_loop(product->emitter, "row", (Range){"0", "rows"}, 1);
    emit_digits(product->writer, schedule->rows, "(first_row + row)");
    writer_line(writer, "nnc_segment *segment = segments;");
    blocks = open_segments(product, walk);
    const char *left = address(product, &schedule->left->access, walk->left);
    if (inside) {
        writer_line(writer, "segment->left[row] = zeros;");
        writer_open_block(writer, "if (%s)", inside);
        writer_line(writer, "segment->depth = depth;");
    }
    writer_line(writer, "segment->left[row] = %s;", left);
    close_blocks(product, inside != NULL);
    writer_line(writer, "segment++;");
    close_blocks(product, blocks + 1);
}

// ---- Calls of microkernels ----

static int64_t baked(const Size *step, bool is_shared, Writer *arguments)
{
    if (size_is_constant(step) && !is_shared)
        return step->constant;
    writer_print(arguments, ", %s", size_code(step));
    return MICROKERNEL_VARIABLE;
}

static bool depth_is_cut(const Product *product, const Walk *walk)
{
    const Split *pieces = &product->schedule->pieces;
    return pieces->block && pieces->axes.items[pieces->position] == walk->depth;
}

// Of one segment.
static const Size *longest_depth(const Product *product, const Walk *walk)
{
    return depth_is_cut(product, walk)
               ? size_constant(product->pool, product->schedule->pieces.block)
               : walk->depth->extent;
}

// A long f32 sum rounds away more of each term as it grows.
static int run_depth(const Product *product, const Walk *walk)
{
    enum { RUN_DEPTH = 192 }; // shorter ones cost more than 2% of the time
    int64_t depth = size_upper_bound(longest_depth(product, walk));
    return product->emitter->nest->real == ELEMENT_F32 && depth > 2 * RUN_DEPTH ? RUN_DEPTH : 0;
}

// Fills in the rest of the microkernel, and returns the arguments that only some take.
static const char *specialise(const Product *product, const Walk *walk, Microkernel *kernel)
{
    const ProductSchedule *schedule = product->schedule;
    const Split *pieces = &schedule->pieces;
    const Access *bias = schedule->finish.bias.access;
    Writer more = {.arena = product->arena};
    kernel->resumes = pieces->block != 0;
    if (kernel->resumes)
        writer_append(&more, ", piece > 0");
    kernel->has_bias = bias != NULL;
    if (bias)
        writer_print(&more, ", %s", address(product, bias, bias->offset));
    const Matrix *addend = &schedule->finish.addend;
    kernel->has_addend = addend->access != NULL;
    if (addend->access)
        writer_print(&more, ", %s, %s", address(product, addend->access, addend->access->offset),
                     size_code(addend->row_step));
    kernel->bytes_ahead = schedule->lookahead.bytes;
    if (kernel->bytes_ahead)
        writer_append(&more, ", ahead, pace");
    if (kernel->partial)
        writer_print(&more, ", column_end - %s", schedule->column->name);
    kernel->has_spacing = walk->row_step != NULL;
    // Microkernels for the last few rows take their steps as arguments, so that stages share them.
    bool is_shared = kernel->rows <= 4 && kernel->rows < schedule->block_rows;
    kernel->row_step = walk->row_step ? baked(walk->row_step, is_shared, &more) : 0;
    kernel->left_step = baked(walk->left_step, is_shared && !size_is(walk->left_step, 1), &more);
    kernel->right_step = baked(
        walk->right_step,
        is_shared && !size_is(walk->right_step, kernel->vectors * product->emitter->lanes), &more);

    kernel->window = walk->window;
    kernel->panel_step = schedule->panel_step;
    kernel->panel_vectors = schedule->panel_vectors;
    kernel->right_stored = schedule->right->access.buffer->layout.stored;
    kernel->rectifies = schedule->finish.rectifies;
    kernel->left_ahead = is_shared ? 0 : walk->left_ahead;

    bool rows_pair = kernel->rows % 2 == 0 && !kernel->partial;
    if (kernel->rows >= 4 && !is_shared && (walk->pairing != PAIR_ROWS || rows_pair))
        kernel->pairing = walk->pairing;
    kernel->run_depth = run_depth(product, walk);
    kernel->even_depth = !walk->depth_guards.count && size_is_multiple(walk->depth->extent, 4) &&
                         size_is_multiple(longest_depth(product, walk), 4);
    kernel->is_unrolled = schedule->lookahead.is_dense && kernel->even_depth &&
                          kernel->pairing == PAIR_NONE && kernel->rows == schedule->block_rows;
    return writer_text(&more);
}

static void emit_call(const Product *product, const Walk *walk, Microkernel kernel, const char *row)
{
    const ProductSchedule *schedule = product->schedule;
    const char *more = specialise(product, walk, &kernel);
    const char *step = size_operand_code(
        schedule->finish.store.access ? schedule->finish.store.row_step
                                      : size_constant(product->pool, schedule->item_columns));
    writer_line(product->writer, "%s(block_sums + %s * %s, %s, segments, count, %s, shift%s);",
                product->source(&kernel, product->context), row, step, step, row, more);
}

static void emit_heights(const Product *product, const Walk *walk, Microkernel kernel)
{
    const int *heights = product->schedule->heights;
    kernel.rows = heights[0];
    if (!heights[1] || walk == &product->schedule->interior) {
        emit_call(product, walk, kernel, "0");
        return;
    }
    writer_line(product->writer, "int64_t row = 0;");
    for (; *heights; heights++) {
        kernel.rows = *heights;
        writer_line(product->writer, "for (; row + %d <= rows; row += %d)", *heights, *heights);
        product->writer->depth++;
        emit_call(product, walk, kernel, "row");
        product->writer->depth--;
    }
}

// The microkernel for the columns that do not fill a block. A panel's spare ones may be read.
static Microkernel last_columns(const Product *product)
{
    const ProductSchedule *schedule = product->schedule;
    int lanes = product->emitter->lanes;
    const Size *extent = schedule->column->extent;
    if (!size_is_constant(extent))
        return (Microkernel){.vectors = schedule->block_vectors, .partial = true};
    int columns = (int)(extent->constant % (schedule->block_vectors * lanes));
    const Access *right = &schedule->right->access;
    const Size *start =
        size_substitute(right->offset, schedule->column, size_constant(product->pool, 0));
    int64_t panel = right->buffer->layout.panel;
    bool padded = panel && panel % lanes == 0 && size_is_multiple(start, lanes);
    return (Microkernel){.vectors = (columns + lanes - 1) / lanes,
                         .partial = columns % lanes && !padded};
}

// Defines `pace` and `ahead`. Blocks that have no share prefetch only what they load anyway.
static void emit_lookahead(const Product *product, const Walk *walk)
{
    const ProductSchedule *schedule = product->schedule;
    const Lookahead *ahead = &schedule->lookahead;
    Writer *writer = product->writer;
    int bytes = buffer_element_bytes(schedule->right->access.buffer);
    const char *step_bytes = size_code(size_times(walk->right_step, bytes));
    writer_line(writer, "const int64_t turn = block - %s;",
                schedule->pieces.block ? "block_begin"
                : schedule->band_items ? "band_begin"
                                       : "0");
    writer_line(writer, "const int64_t sharers = nnc_minimum(%s, %d);",
                schedule->pieces.block ? "block_end - block_begin"
                                       : size_code(product_blocks(product->pool, schedule)),
                ahead->sharers);
    if (ahead->is_dense)
        writer_line(writer, "const int64_t pace = (%s - 1) / sharers + 1, share = pace * %s;",
                    step_bytes, size_operand_code(longest_depth(product, walk)));
    else
        writer_line(writer, "const int64_t pace = %s, share = %d;", step_bytes, CACHE_LINE);
    writer_append(writer, "const int64_t ahead = turn >= sharers ? 0 : turn * share + ");
    if (ahead->after_last == ahead->next)
        writer_line(writer, "%" PRId64 ";", bytes * ahead->next);
    else
        writer_line(writer, "(column_end < %s ? %" PRId64 " : %" PRId64 ");",
                    size_code(schedule->column->extent), bytes * ahead->next,
                    bytes * ahead->after_last);
}

// For the same columns of the next block. A processor drops prefetches that come in larger bursts.
static void emit_far_prefetches(const Product *product)
{
    const ProductSchedule *schedule = product->schedule;
    Emitter *emitter = product->emitter;
    FOR_EACH (matrix, schedule->far)
        for (int row = schedule->block_rows; row < 2 * schedule->block_rows; row++) {
            Access later = *matrix.access;
            later.offset = size_add(later.offset, size_times(matrix.row_step, row));
            emit_prefetch(emitter, &later, (int64_t)schedule->block_vectors * emitter->lanes);
        }
}

static void emit_columns(const Product *product, const Walk *walk)
{
    const ProductSchedule *schedule = product->schedule;
    Writer *writer = product->writer;
    const Symbol *column = schedule->column;
    int width = schedule->block_vectors * product->emitter->lanes;
    const Size *offset = schedule->right->access.offset;
    if (schedule->lookahead.bytes)
        emit_lookahead(product, walk);
    if (schedule->alternation) {
        open_loop(product->emitter, "done", (Range){"0", "column_end - column_begin"}, width);
        writer_line(
            writer,
            "const int64_t %s = %s & 1 ? (column_end - 1) / %d * %d - done : column_begin + done;",
            column->name, schedule->alternation->name, width, width);
    } else {
        open_loop(product->emitter, column->name, (Range){"column_begin", "column_end"}, width);
    }
    writer_line(writer, "const int64_t shift = %s;",
                size_code(size_subtract(
                    offset, size_substitute(offset, column, size_constant(product->pool, 0)))));
    emit_far_prefetches(product);
    const Access *store = schedule->finish.store.access;
    if (store)
        writer_line(writer, "nnc_real *block_sums = %s;", address(product, store, store->offset));
    else
        writer_line(writer,
                    "nnc_real *block_sums = sums + (block - block_begin) * %" PRId64
                    " + (%s - column_begin);",
                    schedule->block_rows * schedule->item_columns, column->name);

    Microkernel full = {.vectors = schedule->block_vectors};
    Microkernel last = last_columns(product);
    if (size_is_multiple(column->extent, width) ||
        (last.vectors == full.vectors && !last.partial)) {
        emit_heights(product, walk, full);
    } else if (size_upper_bound(column->extent) < width) {
        emit_heights(product, walk, last);
    } else {
        writer_open_block(writer, "if (%s + %d <= column_end)", column->name, width);
        emit_heights(product, walk, full);
        writer_continue_block(writer, "else");
        emit_heights(product, walk, last);
        writer_close_block(writer);
    }
    writer_close_block(writer);
}

// ---- Blocks of rows ----

// Defines `first_row` and `rows` within the block's line, and the axes of that first row.
static void open_blocks(const Product *product)
{
    const ProductSchedule *schedule = product->schedule;
    int height = schedule->block_rows;
    open_loop(product->emitter, "block", (Range){"block_begin", "block_end"}, 1);
    SymbolList digits = {0};
    FOR_EACH (axis, product->lines)
        LIST_PUSH(product->arena, digits, axis);
    LIST_PUSH(product->arena, digits,
              symbol_create(product->pool, "place", size_over_up(product->line_length, height)));
    emit_digits(product->writer, digits, "block");
    const char *rows = size_is_multiple(product->line_length, height)
                           ? arena_format(product->arena, "%d", height)
                           : arena_format(product->arena, "nnc_minimum(%s - first_row, %d)",
                                          size_code(product->line_length), height);
    writer_line(product->writer, "const int64_t first_row = place * %d, rows = %s;", height, rows);
    emit_digits(product->writer, block_axes(product), "first_row");
}

static void emit_products(const Product *product)
{
    const ProductSchedule *schedule = product->schedule;
    Writer *writer = product->writer;
    writer_line(writer, "int64_t count = 0;");
    if (schedule->has_interior) {
        const char *inside = guards_test(product->arena, schedule->interior_guards);
        writer_open_block(writer, "if (%s)", inside ? inside : "1");
        emit_segments(product, &schedule->interior);
        emit_columns(product, &schedule->interior);
        writer_continue_block(writer, "else");
    }
    emit_segments(product, &schedule->walk);
    emit_columns(product, &schedule->walk);
    close_blocks(product, schedule->has_interior);
}

// ---- Items ----

static void emit_bounds(const Product *product, const char *name, const Symbol *item,
                        int64_t length, const Size *extent)
{
    const Size *begin = size_is(item->extent, 1) ? size_constant(product->pool, 0)
                                                 : size_times(item->value, length);
    const Size *end = size_plus(begin, length);
    if (!size_is_multiple(extent, length))
        end = size_minimum(end, extent);
    writer_line(product->writer, "const int64_t %s_begin = %s, %s_end = %s;", name,
                size_code(begin), name, size_code(end));
}

// Defines the two items, and `band_begin`, from the place of the item within its outer point. The
// last band may be shorter.
static void emit_band(const Product *product, const Symbol *place, const Symbol *row_item,
                      const Symbol *column_item)
{
    const ProductSchedule *schedule = product->schedule;
    Writer *writer = product->writer;
    const char *each = size_operand_code(size_times(column_item->extent, schedule->band_items));
    writer_line(writer, "const int64_t band = %s / %s * %" PRId64 ", within = %s %% %s;",
                place->name, each, schedule->band_items, place->name, each);
    writer_line(writer, "const int64_t height = nnc_minimum(%s - band, %" PRId64 ");",
                size_code(row_item->extent), schedule->band_items);
    writer_line(writer, "const int64_t %s = within / height, %s = band + within %% height;",
                column_item->name, row_item->name);
    writer_line(writer, "const int64_t band_begin = %" PRId64 " * band;", schedule->item_blocks);
}

// Rows are innermost, so that neighbouring items find the right operand in the cache.
static void emit_item(const Product *product)
{
    const ProductSchedule *schedule = product->schedule;
    const Size *blocks = product_blocks(product->pool, schedule);
    const Size *columns = schedule->column->extent;
    const Symbol *row_item =
        symbol_create(product->pool, "row_item", size_over_up(blocks, schedule->item_blocks));
    const Symbol *column_item =
        symbol_create(product->pool, "column_item", size_over_up(columns, schedule->item_columns));
    SymbolList digits = {0};
    FOR_EACH (axis, schedule->outer)
        LIST_PUSH(product->arena, digits, axis);
    if (schedule->band_items)
        LIST_PUSH(product->arena, digits,
                  symbol_create(product->pool, "inner_item",
                                size_multiply(column_item->extent, row_item->extent)));
    if (!schedule->band_items && !size_is(column_item->extent, 1))
        LIST_PUSH(product->arena, digits, column_item);
    if (!schedule->band_items && !size_is(row_item->extent, 1))
        LIST_PUSH(product->arena, digits, row_item);
    emit_digits(product->writer, digits, "item");
    if (schedule->band_items)
        emit_band(product, LIST_LAST(digits), row_item, column_item);
    emit_bounds(product, "block", row_item, schedule->item_blocks, blocks);
    emit_bounds(product, "column", column_item, schedule->item_columns, columns);
}

void emit_product(Emitter *emitter, const ProductSchedule *schedule, MicrokernelSource *source,
                  void *context)
{
    SizePool *pool = emitter->nest->pool;
    Writer *writer = emitter->writer;
    Product product = {
        emitter,        schedule, source, context,
        emitter->arena, writer,   pool,   .line_length = product_line_length(pool, schedule)};
    for (size_t i = 0; schedule->within_lines && i + 1 < schedule->rows.count; i++)
        LIST_PUSH(emitter->arena, product.lines, schedule->rows.items[i]);

    if (schedule->zeros)
        writer_line(writer, "static nnc_real zeros[%" PRId64 "]; // never written",
                    schedule->zeros);
    if (!schedule->finish.store.access)
        writer_line(writer, "nnc_real *const sums = (nnc_real *)scratch;");
    int64_t taps = most_points(schedule->walk.taps);
    writer_line(writer, "nnc_segment segments[%d];",
                taps < MOST_SEGMENTS ? (int)taps : MOST_SEGMENTS);
    if (schedule->alternation) {
        open_loop(emitter, "next", (Range){"begin", "end"}, 1);
        writer_line(writer, "const int64_t item = %s & 1 ? begin + end - 1 - next : next;",
                    schedule->alternation->name);
    } else {
        open_loop(emitter, "item", (Range){"begin", "end"}, 1);
    }
    emit_item(&product);
    if (schedule->pieces.block) {
        const Size *pieces = split_count(pool, &schedule->pieces);
        if (size_lower_bound(pieces) < 1)
            writer_line(writer,
                        "if (%s < 1)\n    __builtin_memset(sums, 0, %" PRId64 " * sizeof *sums);",
                        size_operand_code(pieces),
                        schedule->item_blocks * schedule->block_rows * schedule->item_columns);
        open_loop(emitter, "piece", (Range){"0", size_code(pieces)}, 1);
        emit_piece(emitter, &schedule->pieces, "piece");
    }
    open_blocks(&product);
    emit_products(&product);
    // Straight after its own products, a block's epilogue waits for memory beside the next block's.
    if (schedule->pieces.block) {
        close_blocks(&product, 2);
        open_blocks(&product);
    }
    if (!schedule->finish.store.access)
        emit_block_epilogue(&product);
    close_blocks(&product, 2);
}
