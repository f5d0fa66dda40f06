// Finds the cheapest way through a contraction's sum in which no inner loop tests a guard.
#include "codegen/cpu/schedule/product.h"

enum {
    MOST_ZEROS = 1 << 20,
    USUAL_HEIGHT = 6,   // of a block
    POINTED_DEPTH = 64, // from which a pointer for each row costs next to nothing
    WINDOW_DEPTH = 32,
    LONG_SEGMENT = 256, // products for each row
};

static const Symbol *single_point(const Nest *nest, const char *name)
{
    return symbol_create(nest->pool, name, size_constant(nest->pool, 1));
}

static SizeList all_guards(const Nest *nest, const ProductSchedule *schedule)
{
    SizeList guards = {0};
    const SizeList lists[] = {nest->stage.guards, schedule->left->guards, schedule->right->guards};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        FOR_EACH (guard, lists[i])
            LIST_PUSH(nest->arena, guards, guard);
    return guards;
}

// Fails unless both operands step evenly along `depth`, and guards only cut off its ends.
static bool walk_along(const Nest *nest, const ProductSchedule *schedule, const Symbol *depth,
                       Walk *walk)
{
    *walk = (Walk){.depth = depth, .left = schedule->left->access.offset};
    walk->right = size_substitute(schedule->right->access.offset, schedule->column,
                                  size_constant(nest->pool, 0));
    walk->left_step = nest_stride(nest, walk->left, depth);
    walk->right_step = nest_stride(nest, walk->right, depth);
    FOR_EACH (axis, nest->stage.reduced)
        if (axis != depth)
            LIST_PUSH(nest->arena, walk->taps, axis);
    SizeList guards = all_guards(nest, schedule);
    FOR_EACH (guard, guards) {
        const Size *slope = nest_stride(nest, guard, depth);
        if (!slope || !size_is_constant(slope))
            return false;
        if (slope->constant)
            LIST_PUSH(nest->arena, walk->depth_guards, guard);
        else
            LIST_PUSH(nest->arena, walk->guards, guard);
    }
    return walk->left_step && walk->right_step;
}

// The rows of a block lie at equal distances along a line, and pass or fail the guards together.
static bool space_rows(const Nest *nest, const Symbol *line, Walk *walk)
{
    walk->row_step = nest_stride(nest, walk->left, line);
    return walk->row_step && !sizes_depend_on(walk->guards, line) &&
           !sizes_depend_on(walk->depth_guards, line);
}

static int64_t zeros_read(const Walk *walk)
{
    if (!walk->row_guards.count)
        return 0;
    if (!size_is_nonnegative(walk->left_step))
        return INT64_MAX;
    return size_upper_bound(size_plus(size_multiply(walk->left_step, walk->depth->extent), 1));
}

static bool point_at_rows(const Nest *nest, SymbolList rows, Walk *walk)
{
    SizeList guards = walk->guards;
    walk->guards = (SizeList){0};
    walk->row_step = NULL;
    FOR_EACH (guard, guards) {
        if (size_depends_on_any(guard, rows))
            LIST_PUSH(nest->arena, walk->row_guards, guard);
        else
            LIST_PUSH(nest->arena, walk->guards, guard);
    }
    FOR_EACH (guard, walk->depth_guards)
        if (size_depends_on_any(guard, rows))
            return false;
    return zeros_read(walk) <= MOST_ZEROS;
}

// Cycles for each row and step, roughly, or 0 if the rows cannot take this form.
static double try_rows(const Nest *nest, const ProductSchedule *schedule, RowForm form, Walk *walk)
{
    double depth = (double)likely_extent(walk->depth->extent);
    const Symbol *line = schedule->rows.count ? LIST_LAST(schedule->rows) : NULL;
    if (form == ROWS_SINGLY) {
        walk->row_step = size_constant(nest->pool, 0);
        return 3 + 12 / depth;
    }
    if (!line)
        return 0;
    if (form == ROWS_POINTED_AT && !point_at_rows(nest, schedule->rows, walk))
        return 0;
    if (form == ROWS_POINTED_AT)
        return (depth < POINTED_DEPTH ? 1.2 : 1.03) + 4 / depth;
    if (!space_rows(nest, line, walk))
        return 0;
    // Each line ends with a block that may be too short to keep the multipliers busy.
    int64_t length = likely_extent(line->extent);
    double height = (double)length / (double)over_up(length, USUAL_HEIGHT);
    if (schedule->rows.count == 1)
        height = USUAL_HEIGHT;
    return (1 + 1 / depth) * (0.75 + 0.25 * USUAL_HEIGHT / height);
}

RowForm choose_walk(const Nest *nest, ProductSchedule *schedule)
{
    SymbolList depths = {0};
    FOR_EACH_REVERSED (axis, nest->stage.reduced)
        LIST_PUSH(nest->arena, depths, axis);
    LIST_PUSH(nest->arena, depths, single_point(nest, "k"));

    RowForm best = ROWS_SINGLY;
    double least = 0;
    FOR_EACH (depth, depths)
        for (int form = 0; form <= ROWS_SINGLY; form++) {
            Walk walk;
            if (!walk_along(nest, schedule, depth, &walk))
                break;
            double cost = try_rows(nest, schedule, (RowForm)form, &walk);
            if (cost > 0 && (least == 0 || cost < least)) {
                least = cost;
                best = (RowForm)form;
                schedule->walk = walk;
            }
        }
    schedule->within_lines = best != ROWS_POINTED_AT;
    schedule->zeros = zeros_read(&schedule->walk);
    return best;
}

// The least that a guard gets over [0, last] of an axis, or NULL if that is not plain.
static const Size *least_over(const Nest *nest, const Size *guard, const Symbol *axis,
                              const Size *first, const Size *last)
{
    const Size *slope = guard ? nest_stride(nest, guard, axis) : NULL;
    if (!slope || !size_is_constant(slope))
        return NULL;
    return size_substitute(guard, axis, slope->constant < 0 ? last : first);
}

// Without guards, a tap that continues the depth in both operands joins it.
static void join_taps(const Nest *nest, Walk *walk)
{
    const Size *zero = size_constant(nest->pool, 0);
    SymbolList taps = walk->taps;
    walk->taps = (SymbolList){0};
    SymbolList kept = {0};
    FOR_EACH_REVERSED (tap, taps) {
        const Size *extent = walk->depth->extent;
        const Size *left_step = nest_stride(nest, walk->left, tap);
        const Size *right_step = nest_stride(nest, walk->right, tap);

        if (left_step != size_multiply(walk->left_step, extent) ||
            right_step != size_multiply(walk->right_step, extent)) {
            LIST_PUSH(nest->arena, kept, tap);
            continue;
        }
        // Offsets are only ever taken at the start of the depth, so the old one can go too.
        walk->left = size_substitute(size_substitute(walk->left, tap, zero), walk->depth, zero);
        walk->right = size_substitute(size_substitute(walk->right, tap, zero), walk->depth, zero);
        walk->depth = symbol_create(nest->pool, "k", size_multiply(extent, tap->extent));
    }
    FOR_EACH_REVERSED (tap, kept)
        LIST_PUSH(nest->arena, walk->taps, tap);
}

bool find_interior(const Nest *nest, ProductSchedule *schedule)
{
    const Symbol *line = LIST_LAST(schedule->rows);
    const Size *last_row = size_plus(line->value, schedule->block_rows - 1);

    // Long segments are quick enough as they are. With a block touching the padding at each end, a
    // short line has no interior.
    if (schedule->pieces.block ||
        likely_extent(schedule->walk.depth->extent) * schedule->block_vectors > LONG_SEGMENT ||
        likely_extent(line->extent) <= 2 * schedule->block_rows)
        return false;

    SizeList guards = all_guards(nest, schedule);
    LIST_PUSH(nest->arena, schedule->interior_guards,
              size_subtract(size_plus(line->extent, -1), last_row));
    FOR_EACH (guard, guards) {
        const Size *least = guard;
        FOR_EACH (axis, nest->stage.reduced)
            least = least_over(nest, least, axis, size_constant(nest->pool, 0),
                               size_plus(axis->extent, -1));
        least = least_over(nest, least, line, line->value, last_row);
        if (!least)
            return false;
        LIST_PUSH(nest->arena, schedule->interior_guards, least);
    }
    int64_t longest = 0;
    FOR_EACH_REVERSED (depth, nest->stage.reduced) {
        Walk walk;
        if (!walk_along(nest, schedule, depth, &walk))
            continue;
        walk.guards = walk.depth_guards = (SizeList){0};
        join_taps(nest, &walk);
        if (space_rows(nest, line, &walk) && likely_extent(walk.depth->extent) > longest &&
            most_points(walk.taps) <= most_points(schedule->walk.taps)) {
            longest = likely_extent(walk.depth->extent);
            schedule->interior = walk;
        }
    }
    return longest > 0;
}

void find_window(const Nest *nest, Walk *walk)
{
    const Size *depth = walk->depth->extent, *zero = size_constant(nest->pool, 0);
    if (!walk->row_step || !walk->taps.count || walk->taps.count > MOST_WINDOW_TAPS ||
        walk->depth_guards.count || !size_is_constant(depth) || depth->constant < 1 ||
        depth->constant > WINDOW_DEPTH)
        return;
    Walk shorter = *walk;
    shorter.taps = (SymbolList){0};
    shorter.window = (Window){(int)depth->constant, .tap_count = (int)walk->taps.count};
    FOR_EACH (tap, walk->taps) {
        const Size *left = nest_stride(nest, walk->left, tap);
        const Size *right = nest_stride(nest, walk->right, tap);
        if (sizes_depend_on(walk->guards, tap) || !size_is_constant(tap->extent) || !left ||
            !size_is_constant(left) || !right || !size_is_constant(right))
            return;
        shorter.window.taps[tap_index] =
            (WindowTap){tap->extent->constant, left->constant, right->constant};
        shorter.left = size_substitute(shorter.left, tap, zero);
        shorter.right = size_substitute(shorter.right, tap, zero);
    }
    *walk = shorter;
}
