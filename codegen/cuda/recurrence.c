// Finds the barriers that a persistent recurrence can do without, and the loads that it can start a
// step early.
//
// A product with weights on chip needs two barriers: after its input is laid out, and before its
// sums are read. Between one product and the next, threads work element by element. If every walk
// there gives column `gate × units + unit` of a row to the thread that has that row and unit, a
// thread mostly reads what it stored itself. A barrier goes only where the offsets prove that.
#include "codegen/cuda/schedule.h"

enum {
    MOST_GATES = 8,      // a thread's gates are unrolled, and more would leave most threads idle
    PREFETCH_BYTES = 64, // of a thread's registers, which the weights need too
};

typedef struct {
    SizePool *pool;
    Arena *arena;
    const Part *part;
    const Symbol *loop;
    Schedule *stages; // those of the loop
    size_t count;
    const Size *rows;
    int units;
    const Symbol *row, *unit;
} Recurrence;

// ---- Walks ----

// It has no width unless the axes are the recurrence's rows, and then a constant number of columns.
static Walk walk_over(const Recurrence *recurrence, SymbolList rows, SymbolList columns,
                      ScalarList scalars)
{
    const Size *width = axes_count(recurrence->pool, columns);
    if (axes_count(recurrence->pool, rows) != recurrence->rows || !size_is_constant(width))
        return (Walk){0};
    return (Walk){.rows = rows, .columns = columns, .width = width->constant, .scalars = scalars};
}

// Returns whether the stage can be dealt out by units.
static bool find_walks(const Recurrence *recurrence, Schedule *schedule)
{
    const Stage *stage = schedule->stage;
    ScalarList epilogue = epilogue_scalars(recurrence->arena, stage);
    if (schedule->kind == SCHEDULE_RESIDENT) {
        const Operand *operands = schedule->operands;
        ScalarList prologue = {0};
        scalar_collect(recurrence->arena, operands[0].value, &prologue);
        schedule->input = walk_over(recurrence, operands[0].axes, schedule->reduced, prologue);
        schedule->output = walk_over(recurrence, operands[0].axes, operands[1].axes, epilogue);
        return schedule->input.width && schedule->output.width;
    }
    if (schedule->kind != SCHEDULE_ELEMENTWISE || stage->guards.count)
        return false;
    for (size_t split = 0; split <= stage->axes.count && !schedule->output.width; split++) {
        SymbolList rows = {0}, columns = {0};
        FOR_EACH (axis, stage->axes) {
            SymbolList *side = axis_index < split ? &rows : &columns;
            LIST_PUSH(recurrence->arena, *side, axis);
        }
        schedule->output = walk_over(recurrence, rows, columns, epilogue);
    }
    return schedule->output.width;
}

static Walk *first_walk(Schedule *schedule)
{
    return schedule->input.width ? &schedule->input : &schedule->output;
}

// NULL if the walk does not read the buffer.
static const Access *load_of(const Walk *walk, const Buffer *buffer)
{
    FOR_EACH (scalar, walk->scalars)
        if (scalar->kind == SCALAR_LOAD && scalar->access.buffer == buffer)
            return &scalar->access;
    return NULL;
}

// A state may begin anywhere in a walk that has other columns too, as in concat(x, h). So if just
// one of a writer and its reader has whole gates, the other is lined up with it. A wrong guess only
// keeps a barrier.
static void line_up(int units, Schedule *writer, Walk *reader)
{
    Walk *written = &writer->output;
    if (!written->width || (written->width % units == 0) == (reader->width % units == 0))
        return;
    FOR_EACH (store, writer->stage->stores) {
        const Access *load = load_of(reader, store.access.buffer);
        if (!load)
            continue;
        int64_t lead = load->offset->constant - store.access.offset->constant;
        Walk *ragged = reader->width % units ? reader : written;
        ragged->first = -(((ragged == reader ? lead : -lead) % units + units) % units);
    }
}

static bool count_gates(int units, Walk *walk)
{
    walk->gates = (walk->width - walk->first + units - 1) / units;
    return walk->gates <= MOST_GATES;
}

// The units are the columns of the narrowest result. Returns whether there are enough.
static bool deal_units(Recurrence *recurrence)
{
    int units = 0;
    Schedule *stages = recurrence->stages, *end = stages + recurrence->count;
    for (Schedule *schedule = stages; schedule < end; schedule++)
        if (!find_walks(recurrence, schedule))
            schedule->input = schedule->output = (Walk){0};
        else if (!units || schedule->output.width < units)
            units = (int)schedule->output.width;
    if (!units)
        return false;
    for (Schedule *writer = stages; writer < end; writer++)
        for (Schedule *reader = stages; reader < end; reader++)
            line_up(units, writer, first_walk(reader));
    for (Schedule *schedule = stages; schedule < end; schedule++) {
        if (!count_gates(units, &schedule->input) || !count_gates(units, &schedule->output))
            return false;
        if (schedule->output.width) {
            schedule->units = units;
            schedule->lanes = (Lanes){.width = 1};
        }
    }
    SizePool *pool = recurrence->pool;
    recurrence->units = units;
    recurrence->row = symbol_create(pool, "row", recurrence->rows);
    recurrence->unit = symbol_create(pool, "unit", size_constant(pool, units));
    return true;
}

// ---- Barriers ----

// An access in one gate, with its offset in the recurrence's row and unit.
typedef struct {
    const Buffer *buffer;
    const Size *offset; // NULL if it depends on data
    int64_t low, high;  // the first and the last unit that the gate has
    bool stores;
} Touch;

typedef LIST(Touch) TouchList;

typedef struct {
    const Recurrence *recurrence;
    const Walk *walk;
    int64_t first_column;
    bool in_next_step;
} Place;

// As emit_coordinates has it.
static const Size *coordinate(SymbolList axes, const Symbol *wanted, const Size *flat)
{
    FOR_EACH_REVERSED (axis, axes) {
        if (axis == wanted)
            return axis_index ? size_modulo(flat, axis->extent) : flat;
        if (axis_index)
            flat = size_divide(flat, axis->extent);
    }
    return NULL;
}

static const Size *symbol_at(const Symbol *symbol, void *context)
{
    const Place *place = context;
    const Recurrence *recurrence = place->recurrence;
    if (symbol == recurrence->loop)
        return size_plus(symbol->value, place->in_next_step);
    if (symbols_contain(place->walk->rows, symbol))
        return coordinate(place->walk->rows, symbol, recurrence->row->value);
    return coordinate(place->walk->columns, symbol,
                      size_plus(recurrence->unit->value, place->first_column));
}

static void add_touch(TouchList *touches, Place *place, const Access *access, SizeList guards,
                      bool stores)
{
    const Size *zero = size_constant(place->recurrence->pool, 0);
    FOR_EACH (guard, guards)
        if (size_is_below(size_map(guard, symbol_at, place), zero))
            return;
    const Size *offset = access->displacement ? NULL : size_map(access->offset, symbol_at, place);
    int64_t units = place->recurrence->units, remaining = place->walk->width - place->first_column;
    Touch touch = {.buffer = access->buffer,
                   .offset = offset,
                   .low = place->first_column < 0 ? -place->first_column : 0,
                   .high = (remaining < units ? remaining : units) - 1,
                   .stores = stores};
    LIST_PUSH(place->recurrence->arena, *touches, touch);
}

static void add_touches(TouchList *touches, const Recurrence *recurrence, const Schedule *schedule,
                        const Walk *walk, bool in_next_step)
{
    Place place = {recurrence, walk, walk->first, in_next_step};
    for (; place.first_column < walk->width; place.first_column += recurrence->units) {
        FOR_EACH (scalar, walk->scalars)
            if (scalar->kind == SCALAR_LOAD)
                add_touch(touches, &place, &scalar->access, scalar->guards, false);
        if (walk == &schedule->output)
            FOR_EACH (store, schedule->stage->stores)
                add_touch(touches, &place, &store.access, (SizeList){0}, true);
    }
}

// Whether the offsets can be equal only at the same row and unit. Both must have the form
// `stride × row + unit + start`. If they are less than a stride apart within a row, then different
// rows never meet; and if the starts differ by whole gates, neither do different units.
static bool meet_in_one_thread(const Recurrence *recurrence, Touch left, Touch right)
{
    if (!left.offset || !right.offset)
        return false;
    const Size *gap = size_subtract(left.offset, right.offset);
    const Size *rest = size_subtract(left.offset, recurrence->unit->value);
    if (size_depends_on(gap, recurrence->row) || size_depends_on(gap, recurrence->unit) ||
        size_depends_on(rest, recurrence->unit) || !size_is_multiple(gap, recurrence->units))
        return false;
    const Size *stride = size_coefficient(rest, recurrence->row);
    return size_is(recurrence->rows, 1) ||
           (stride && size_is_below(size_plus(gap, left.high - right.low), stride) &&
            size_is_below(size_plus(size_times(gap, -1), right.high - left.low), stride));
}

static bool may_race(const Recurrence *recurrence, TouchList earlier, TouchList later)
{
    FOR_EACH (one, earlier)
        FOR_EACH (other, later)
            if (one.buffer == other.buffer && (one.stores || other.stores) &&
                !meet_in_one_thread(recurrence, one, other))
                return true;
    return false;
}

// Goes once round the loop from a product's sums, which always follow a barrier. Returns whether
// any barrier went.
static bool drop_barriers(const Recurrence *recurrence, size_t product)
{
    TouchList pending = {0};       // since the last barrier
    const Schedule *holder = NULL; // a product whose sums may still be read from scratch memory
    bool any = false;
    for (size_t i = product; i < product + recurrence->count; i++) {
        Schedule *schedule = &recurrence->stages[i % recurrence->count];
        Schedule *next = &recurrence->stages[(i + 1) % recurrence->count];
        if (schedule->kind == SCHEDULE_RESIDENT) {
            pending.count = 0;
            holder = schedule->scratch_bytes ? schedule : NULL;
        }
        if (schedule->units && next->units && !(holder && next->scratch_bytes && next != holder)) {
            TouchList coming = {0};
            add_touches(&pending, recurrence, schedule, &schedule->output, i >= recurrence->count);
            add_touches(&coming, recurrence, next, first_walk(next), i + 1 >= recurrence->count);
            schedule->runs_on = !may_race(recurrence, pending, coming);
        }
        any |= schedule->runs_on;
        if (!schedule->runs_on) {
            pending.count = 0;
            holder = NULL;
        }
    }
    return any;
}

// ---- Prefetching ----

static void choose_prefetched(const Recurrence *recurrence, Walk *walk, int64_t *spare_bytes)
{
    FOR_EACH (scalar, walk->scalars) {
        const Access *access = &scalar->access;
        int64_t bytes = walk->gates * element_bytes(scalar->element);
        if (scalar->kind != SCALAR_LOAD || access->displacement || bytes > *spare_bytes ||
            access->buffer->kind == BUFFER_LOCAL ||
            !size_depends_on(access->offset, recurrence->loop) ||
            stored_in_loop(access->buffer, recurrence->loop, recurrence->part->stages))
            continue;
        LIST_PUSH(recurrence->arena, walk->prefetched, scalar);
        *spare_bytes -= bytes;
    }
}

// Leaves the stages as they are unless that saves a barrier.
static void schedule_loop(SizePool *pool, const Part *part, Schedule *stages, size_t count)
{
    size_t product = 0;
    while (product < count && stages[product].kind != SCHEDULE_RESIDENT)
        product++;
    if (product == count)
        return;
    Arena *arena = size_pool_arena(pool);
    Recurrence recurrence = {.pool = pool,
                             .arena = arena,
                             .part = part,
                             .loop = stages->stage->loop,
                             .stages = arena_copy(arena, stages, count * sizeof *stages),
                             .count = count,
                             .rows = axes_count(pool, stages[product].operands[0].axes)};
    if (!deal_units(&recurrence) || !drop_barriers(&recurrence, product))
        return;
    int64_t spare_bytes = PREFETCH_BYTES;
    for (size_t i = 0; i < count; i++) {
        stages[i] = recurrence.stages[i];
        choose_prefetched(&recurrence, &stages[i].input, &spare_bytes);
        choose_prefetched(&recurrence, &stages[i].output, &spare_bytes);
    }
}

void schedule_recurrences(SizePool *pool, PartSchedule *part)
{
    Schedule *stages = part->stages.items;
    for (size_t first = 0, end = 0; first < part->stages.count; first = end) {
        while (end < part->stages.count && stages[end].stage->loop == stages[first].stage->loop)
            end++;
        schedule_loop(pool, part->part, stages + first, end - first);
    }
}
