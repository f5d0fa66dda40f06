// Prints a microkernel: a block of sums held in registers, to which each step adds the outer
// product of a column of the left operand, broadcast, and a row of the right, loaded as vectors.
#include "codegen/cpu/emit/emitter.h"

#include <inttypes.h>

// Two multipliers with a latency of 4 cycles need this many sums that do not wait for one another.
enum { INDEPENDENT_SUMS = 8 };
enum { UNROLLED_DEPTH = 4 }; // of a window

typedef struct {
    Writer *writer;
    const Microkernel *kernel;
    int lanes;
    int sets; // of sums, which take the steps in turn
} Printer;

const char *microkernel_parameters(Arena *arena, const Microkernel *kernel)
{
    return arena_format(arena,
                        "nnc_real *sums, int64_t sums_step,\n"
                        "    const nnc_segment *segments, int64_t count, int64_t row, "
                        "int64_t shift%s%s%s%s%s%s%s%s",
                        kernel->resumes ? ", int adds" : "",
                        kernel->has_bias ? ", const nnc_real *bias" : "",
                        kernel->has_addend ? ", const nnc_real *addend, int64_t addend_step" : "",
                        kernel->bytes_ahead ? ", int64_t ahead, int64_t pace" : "",
                        kernel->partial ? ", int64_t columns" : "",
                        kernel->row_step == MICROKERNEL_VARIABLE ? ", int64_t row_step" : "",
                        kernel->left_step == MICROKERNEL_VARIABLE ? ", int64_t left_step" : "",
                        kernel->right_step == MICROKERNEL_VARIABLE ? ", int64_t right_step" : "");
}

static const char *step_code(const Printer *printer, int64_t step, const char *parameter)
{
    return step == MICROKERNEL_VARIABLE ? parameter
                                        : arena_format(printer->writer->arena, "%" PRId64, step);
}

static const char *right_code(const Printer *printer, int vector, int ahead)
{
    Arena *arena = printer->writer->arena;
    int each =
        printer->kernel->panel_vectors ? printer->kernel->panel_vectors : printer->kernel->vectors;
    int64_t start = vector / each * printer->kernel->panel_step + vector % each * printer->lanes;
    const char *address =
        arena_format(arena, "right + %d * %s + %" PRId64, ahead,
                     step_code(printer, printer->kernel->right_step, "right_step"), start);
    if (printer->kernel->right_stored != STORED_FULL)
        return arena_format(arena, "nnc_widen_lanes(%s, %s, 0, %s)",
                            storage_code(printer->kernel->right_stored), address,
                            printer->kernel->partial ? arena_format(arena, "count%d", vector)
                                                     : "NNC_LANES");
    return printer->kernel->partial
               ? arena_format(arena, "nnc_load_lanes(%s, 0, count%d)", address, vector)
               : arena_format(arena, "nnc_load(%s)", address);
}

static const char *left_code(const Printer *printer, int row, int ahead)
{
    const Microkernel *kernel = printer->kernel;
    const char *left_step = step_code(printer, kernel->left_step, "left_step");
    if (!kernel->has_spacing)
        return arena_format(printer->writer->arena, "left%d[at + %d * %s]", row, ahead, left_step);
    return arena_format(printer->writer->arena, "left[%d * %s + %d * %s]", row,
                        step_code(printer, kernel->row_step, "row_step"), ahead, left_step);
}

// Adds `a` times b0, b1, … to as many sums from `first` on.
static void emit_products(const Printer *printer, int first, int count)
{
    for (int b = 0; b < count; b++)
        writer_print(printer->writer, " s%d = nnc_fma(a, b%d, s%d);", first + b, b, first + b);
    writer_append(printer->writer, "\n");
}

static void emit_step(const Printer *printer, int step)
{
    const Microkernel *kernel = printer->kernel;
    int set = step % printer->sets;
    for (int v = 0; v < kernel->vectors; v++)
        writer_line(printer->writer, "b%d = %s;", v, right_code(printer, v, step));
    for (int r = 0; r < kernel->rows; r++) {
        writer_print(printer->writer, "a = nnc_splat(%s);", left_code(printer, r, step));
        emit_products(printer, (set * kernel->rows + r) * kernel->vectors, kernel->vectors);
    }
}

// Each pair of lanes sums one column: its even steps and its odd ones.
static void emit_paired_steps(const Printer *printer)
{
    Writer *writer = printer->writer;
    writer_line(writer, "b0 = %s;", right_code(printer, 0, 0));
    writer_line(writer, "b1 = %s;", right_code(printer, 0, 1));
    writer_line(writer, "nnc_interleave(&b0, &b1);");
    for (int r = 0; r < printer->kernel->rows; r++) {
        writer_print(writer, "a = nnc_splat_pair(&%s);", left_code(printer, r, 0));
        emit_products(printer, 2 * r, 2);
    }
}

// Each pair of lanes sums one column for two rows: the even columns, then the odd ones.
static void emit_paired_rows(const Printer *printer)
{
    const Microkernel *kernel = printer->kernel;
    for (int v = 0; v < kernel->vectors; v++) {
        int offset = v * printer->lanes;
        writer_line(printer->writer, "b%d = nnc_load_even_lanes(right + %d);", v, offset);
        writer_line(printer->writer, "b%d = nnc_load_odd_lanes(right + %d);", kernel->vectors + v,
                    offset);
    }
    for (int r = 0; r < kernel->rows; r += 2) {
        writer_print(printer->writer, "a = nnc_splat_pair(&%s);", left_code(printer, r, 0));
        emit_products(printer, r * kernel->vectors, 2 * kernel->vectors);
    }
}

static void emit_steps(const Printer *printer, int steps)
{
    const Microkernel *kernel = printer->kernel;
    bool unrolls = kernel->window.depth && kernel->window.depth <= UNROLLED_DEPTH;
    writer_open_block(printer->writer, "%sfor (; depth >= %d; depth -= %d)",
                      unrolls ? "NNC_UNROLLED " : "", steps, steps);
    // Windows overlap, and GCC would spill sums to keep an element for the next row that reads it.
    if (unrolls)
        writer_line(printer->writer, "__asm__(\"\" : \"+r\"(left));");
    for (int byte = 0; byte < steps * kernel->bytes_ahead; byte += CACHE_LINE)
        writer_line(printer->writer, "__builtin_prefetch(wanted + %d, 0, 2);", byte);
    if (kernel->bytes_ahead)
        writer_line(printer->writer, "wanted += %d * pace;", steps);
    if (kernel->left_ahead)
        writer_line(printer->writer, "__builtin_prefetch(left + %d);", kernel->left_ahead);
    switch (kernel->pairing) {
    case PAIR_NONE:
        for (int step = 0; step < steps; step++)
            emit_step(printer, step);
        break;
    case PAIR_STEPS:
        emit_paired_steps(printer);
        break;
    case PAIR_ROWS:
        emit_paired_rows(printer);
        break;
    }
    writer_line(printer->writer, "%s += %d * %s;", kernel->has_spacing ? "left" : "at", steps,
                step_code(printer, kernel->left_step, "left_step"));
    writer_line(printer->writer, "right += %d * %s;", steps,
                step_code(printer, kernel->right_step, "right_step"));
    writer_close_block(printer->writer);
}

static void emit_depth(const Printer *printer)
{
    const Microkernel *kernel = printer->kernel;
    int steps = printer->sets == 1 && kernel->is_unrolled ? 2 : printer->sets;
    emit_steps(printer, steps);
    if (steps > 1 && (!kernel->even_depth && kernel->pairing == PAIR_NONE))
        emit_steps(printer, 1);
}

static int sum_count(const Printer *printer)
{
    return printer->kernel->rows * printer->kernel->vectors * printer->sets;
}

// Opens a loop for each tap, and adds where it leads to the operands' offsets.
static void open_window(const Printer *printer, Writer *left, Writer *right)
{
    const Window *window = &printer->kernel->window;
    for (int i = 0; i < window->tap_count; i++) {
        WindowTap tap = window->taps[i];
        writer_open_block(printer->writer, "for (int64_t tap%d = 0; tap%d < %" PRId64 "; tap%d++)",
                          i, i, tap.extent, i);
        writer_print(left, " + tap%d * %" PRId64, i, tap.left_step);
        writer_print(right, " + tap%d * %" PRId64, i, tap.right_step);
    }
}

static void emit_segment(const Printer *printer)
{
    Writer *writer = printer->writer;
    const Microkernel *kernel = printer->kernel;
    const char *type = kernel->right_stored == STORED_FULL ? "nnc_real" : "uint16_t";
    Writer left = {.arena = writer->arena}, right = {.arena = writer->arena};
    writer_print(&left, "row * %s", step_code(printer, kernel->row_step, "row_step"));
    writer_append(&right, "shift");
    open_window(printer, &left, &right);
    writer_line(writer, "const %s *right = (const %s *)segment->right + %s;", type, type,
                writer_text(&right));
    if (kernel->bytes_ahead)
        writer_line(writer, "const char *wanted = (const char *)right + ahead;");
    if (kernel->has_spacing) {
        writer_line(writer, "const nnc_real *left = (const nnc_real *)segment->left[0] + %s;",
                    writer_text(&left));
    } else {
        for (int r = 0; r < kernel->rows; r++)
            writer_line(writer, "const nnc_real *left%d = segment->left[row + %d];", r, r);
        writer_line(writer, "int64_t at = 0;");
    }
    if (kernel->window.depth) {
        writer_line(writer, "int64_t depth = %d;", kernel->window.depth);
        emit_depth(printer);
        return;
    }
    if (!kernel->run_depth) {
        writer_line(writer, "int64_t depth = segment->depth;");
        emit_depth(printer);
        return;
    }
    writer_open_block(writer, "for (int64_t rest = segment->depth; rest > 0; rest -= %d)",
                      kernel->run_depth);
    writer_line(writer, "int64_t depth = nnc_minimum(rest, %d);", kernel->run_depth);
    emit_depth(printer);
    for (int sum = 0; sum < sum_count(printer); sum++)
        writer_line(writer, "totals[%d] += s%d; s%d = (nnc_vector){0};", sum, sum, sum);
    writer_close_block(writer);
}

// Leaves the results, row by row, in the first sums.
static void emit_gathering(const Printer *printer)
{
    Writer *writer = printer->writer;
    int vectors = printer->kernel->vectors;
    int block = printer->kernel->rows * vectors;
    switch (printer->kernel->pairing) {
    case PAIR_NONE:
        for (int sum = block * printer->sets; sum-- > block;)
            writer_line(writer, "s%d += s%d;", sum - block, sum);
        break;
    case PAIR_STEPS:
        for (int sum = 0; sum < block; sum++)
            writer_line(writer, "s%d = nnc_add_pairs(s%d, s%d);", sum, 2 * sum, 2 * sum + 1);
        break;
    case PAIR_ROWS:
        for (int sum = 0; sum < block; sum++)
            if (sum / vectors % 2 == 0)
                writer_line(writer, "nnc_transpose_pairs(&s%d, &s%d);", sum, sum + vectors);
        break;
    }
}

static void emit_results(const Printer *printer)
{
    Writer *writer = printer->writer;
    const Microkernel *kernel = printer->kernel;
    int block = kernel->rows * kernel->vectors;
    emit_gathering(printer);
    if (kernel->resumes) {
        writer_open_block(writer, "if (adds)");
        for (int sum = 0; sum < block; sum++)
            writer_line(writer, "s%d += nnc_load(sums + %d * sums_step + %d);", sum,
                        sum / kernel->vectors, sum % kernel->vectors * printer->lanes);
        writer_close_block(writer);
    }
    for (int v = 0; kernel->has_bias && v < kernel->vectors; v++)
        writer_line(writer, "b%d = nnc_load(bias + %d);", v, v * printer->lanes);
    for (int sum = 0; sum < block; sum++) {
        int v = sum % kernel->vectors;
        const char *value = arena_format(writer->arena, "s%d", sum);
        if (kernel->has_bias)
            value = arena_format(writer->arena, "%s + b%d", value, v);
        if (kernel->has_addend)
            value =
                arena_format(writer->arena, "%s + nnc_load(addend + (row + %d) * addend_step + %d)",
                             value, sum / kernel->vectors, v * printer->lanes);
        if (kernel->rectifies)
            value = arena_format(writer->arena, "nnc_relu(%s)", value);
        writer_line(writer, "nnc_store(sums + %d * sums_step + %d, %s);", sum / kernel->vectors,
                    v * printer->lanes, value);
    }
}

// The addend often comes from afar, and has the whole sum to arrive in.
static void emit_addend_prefetch(const Printer *printer)
{
    Writer *writer = printer->writer;
    writer_open_block(writer, "for (int64_t r = row; r < row + %d; r++)", printer->kernel->rows);
    for (int v = 0; v < printer->kernel->vectors; v++)
        writer_line(writer, "__builtin_prefetch(addend + r * addend_step + %d, 0, 2);",
                    v * printer->lanes);
    writer_close_block(writer);
}

void emit_microkernel(Writer *writer, const Microkernel *kernel, int lanes)
{
    int block = kernel->rows * kernel->vectors;
    Printer printer = {writer, kernel, lanes, .sets = kernel->pairing == PAIR_STEPS ? 2 : 1};
    while (kernel->pairing == PAIR_NONE && printer.sets < 4 &&
           2 * printer.sets * block <= INDEPENDENT_SUMS)
        printer.sets *= 2;

    writer_append(writer, "nnc_vector a");
    for (int v = 0; v < kernel->vectors * (kernel->pairing == PAIR_NONE ? 1 : 2); v++)
        writer_print(writer, ", b%d", v);
    writer_append(writer, ";\n");
    for (int sum = 0; sum < sum_count(&printer); sum++)
        writer_print(writer, "%ss%d = {0}%s", sum % kernel->vectors ? ", " : "nnc_vector ", sum,
                     (sum + 1) % kernel->vectors ? "" : ";\n");
    for (int v = 0; kernel->partial && v < kernel->vectors; v++)
        writer_line(writer, "const int count%d = nnc_clamp_lane(columns - %d);", v, v * lanes);
    if (kernel->run_depth) // volatile keeps them out of the registers
        writer_line(writer,
                    "volatile nnc_vector totals[%d];\nfor (int i = 0; i < %d; i++)\n    totals[i] "
                    "= (nnc_vector){0};",
                    sum_count(&printer), sum_count(&printer));
    if (kernel->has_addend)
        emit_addend_prefetch(&printer);
    int outside = writer->depth;
    writer_open_block(writer,
                      "for (const nnc_segment *segment = segments; segment < segments + count; "
                      "segment++)");
    emit_segment(&printer);
    while (writer->depth > outside)
        writer_close_block(writer);
    for (int sum = 0; kernel->run_depth && sum < sum_count(&printer); sum++)
        writer_line(writer, "s%d = totals[%d];", sum, sum);
    emit_results(&printer);
}
