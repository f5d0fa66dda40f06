// Schedules a contraction for register-blocked microkernels: finds its rows and columns, and
// whether microkernels can finish it.
#include "codegen/cpu/schedule/product.h"

// ---- Rows and columns ----

static bool is_plain_load(const Nest *nest, const Scalar *scalar)
{
    return scalar->kind == SCALAR_LOAD && !scalar->access.displacement &&
           scalar->element == nest->real;
}

static bool load_depends_on(const Scalar *load, const Symbol *axis)
{
    return size_depends_on(load->access.offset, axis) || sizes_depend_on(load->guards, axis);
}

static bool is_column(const Nest *nest, const ProductSchedule *schedule, const Symbol *axis,
                      int lanes)
{
    const Scalar *right = schedule->right;
    if (load_depends_on(schedule->left, axis) || sizes_depend_on(right->guards, axis) ||
        sizes_depend_on(nest->stage.guards, axis) ||
        !offset_is_contiguous(right->access.offset, axis, lanes))
        return false;
    // One list of segments serves every block of columns.
    const Size *first = size_substitute(right->access.offset, axis, size_constant(nest->pool, 0));
    return !size_depends_on_any(size_subtract(right->access.offset, first), nest->stage.reduced);
}

// Otherwise each lane of a sum is stored by itself, which costs a short sum more than its products.
static bool suits_store(const Nest *nest, const Symbol *axis, int lanes)
{
    return likely_extent(axis->extent) >= 4 * lanes &&
           offset_is_contiguous(nest->stage.stores.items[0].access.offset, axis, lanes);
}

// The longest axis that will do, with the operands either way round.
static bool find_column(const Nest *nest, ProductSchedule *schedule, int lanes, bool widens_left)
{
    const Scalar *const *operands = nest->stage.accumulators.items[0].term->operands;
    if (!is_plain_load(nest, operands[0]) || !is_plain_load(nest, operands[1]))
        return false;
    int64_t best = 0;
    FOR_EACH_REVERSED (axis, nest->stage.axes)
        for (int side = 0; side < 2; side++) {
            ProductSchedule candidate = {operands[side], operands[1 - side], .column = axis};
            int64_t score =
                smaller(likely_extent(axis->extent), lanes / 2) + suits_store(nest, axis, lanes);
            if (score > best && (widens_left || !buffer_is_narrow(candidate.left->access.buffer)) &&
                is_column(nest, &candidate, axis, lanes)) {
                best = score;
                *schedule = candidate;
            }
        }
    return best > 0;
}

static void find_rows(const Nest *nest, ProductSchedule *schedule)
{
    FOR_EACH (axis, nest->stage.axes) {
        if (axis == schedule->column)
            continue;
        if (load_depends_on(schedule->right, axis))
            LIST_PUSH(nest->arena, schedule->outer, axis);
        else
            LIST_PUSH(nest->arena, schedule->rows, axis);
    }
}

bool find_product_axes(const Nest *nest, int lanes, bool widens_left, ProductSchedule *schedule)
{
    const Stage *stage = &nest->stage;
    if (stage->anchor != ANCHOR_CONTRACT || !stage->reduced.count || most_points(stage->axes) < 1 ||
        most_points(stage->reduced) < 1 || !find_column(nest, schedule, lanes, widens_left))
        return false;
    find_rows(nest, schedule);
    return true;
}

// ---- Epilogues ----

// The distance between neighbouring rows of any block, or NULL if that varies.
static const Size *block_row_step(const Nest *nest, const ProductSchedule *schedule,
                                  const Size *offset)
{
    if (!schedule->rows.count)
        return size_constant(nest->pool, 0);
    const Size *step = nest_stride(nest, offset, LIST_LAST(schedule->rows));
    const Size *expected = step;
    if (step && !schedule->within_lines)
        FOR_EACH_REVERSED (axis, schedule->rows) {
            if (nest_stride(nest, offset, axis) != expected)
                return NULL;
            expected = size_multiply(expected, axis->extent);
        }
    return step;
}

static Matrix as_matrix(const Nest *nest, const ProductSchedule *schedule, const Access *access)
{
    const Size *column_step = nest_stride(nest, access->offset, schedule->column);
    const Size *row_step = block_row_step(nest, schedule, access->offset);
    bool fits = !access->displacement && !buffer_is_narrow(access->buffer) && row_step &&
                column_step && size_is(column_step, 1);
    return fits ? (Matrix){access, row_step} : (Matrix){0};
}

// Whether the value is the accumulator plus at most one bias and one addend.
static bool find_addends(const Nest *nest, const ProductSchedule *schedule, const Scalar *value,
                         Finish *finish)
{
    while (value->kind == SCALAR_POINTWISE && value->opcode == OP_ADD) {
        int side = value->operands[0]->kind != SCALAR_LOAD;
        const Scalar *load = value->operands[side];
        if (!is_plain_load(nest, load) || load->guards.count)
            return false;
        Matrix matrix = as_matrix(nest, schedule, &load->access);
        if (!matrix.access)
            return false;
        Matrix *role =
            size_is(matrix.row_step, 0) && !finish->bias.access ? &finish->bias : &finish->addend;
        if (role->access)
            return false;
        *role = matrix;
        value = value->operands[!side];
    }
    return value->kind == SCALAR_ACCUMULATOR;
}

static Finish find_finish(const Nest *nest, const ProductSchedule *schedule, int lanes)
{
    const Stage *stage = &nest->stage;
    if (stage->stores.count != 1 || stage->guards.count || schedule->pieces.block ||
        !size_is_multiple(schedule->column->extent, lanes))
        return (Finish){0};
    Finish finish = {.store = as_matrix(nest, schedule, &stage->stores.items[0].access)};
    const Scalar *value = stage->stores.items[0].value;
    finish.rectifies = value->kind == SCALAR_POINTWISE && value->opcode == OP_RELU;
    if (finish.rectifies)
        value = value->operands[0];
    return finish.store.access && find_addends(nest, schedule, value, &finish) ? finish
                                                                               : (Finish){0};
}

static void find_far(const Nest *nest, ProductSchedule *schedule)
{
    // From these depths on, the wait is little beside the sum. A microkernel that stores its own
    // results hardly waits for them.
    enum { FINISHED_DEPTH = 64, UNFINISHED_DEPTH = 1024 };
    int64_t depth = likely_count(nest->stage.reduced);
    if (schedule->pieces.block ||
        depth >= (schedule->finish.store.access ? FINISHED_DEPTH : UNFINISHED_DEPTH))
        return;
    AccessList accesses = far_accesses(nest, schedule->rows, schedule->column);
    FOR_EACH (access, accesses) {
        Matrix matrix = {access, block_row_step(nest, schedule, access->offset)};
        if (matrix.row_step)
            LIST_PUSH(nest->arena, schedule->far, matrix);
    }
}

bool schedule_product(const Nest *nest, const Processor *processor, ProductSchedule *schedule)
{
    int lanes = processor_lanes(processor, nest->real);
    if (!find_product_axes(nest, lanes, false, schedule))
        return false;
    RowForm form = choose_walk(nest, schedule);
    choose_blocks(nest, processor, form, schedule);
    schedule->finish = find_finish(nest, schedule, lanes);
    find_far(nest, schedule);
    schedule->has_interior = form == ROWS_POINTED_AT && find_interior(nest, schedule);
    if (schedule->has_interior) {
        schedule->interior.pairing = choose_pairing(schedule, &schedule->interior, lanes);
        find_window(nest, &schedule->interior);
    } else if (!schedule->pieces.block) {
        find_window(nest, &schedule->walk);
    }
    return true;
}
