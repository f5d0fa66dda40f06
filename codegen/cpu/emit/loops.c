// Prints a stage as a loop nest, scalar or vector, with each value in the outermost loop it can be.
#include "codegen/cpu/emit/emitter.h"

typedef struct {
    Emitter *emitter;
    const Stage *stage;
    const LoopSchedule *schedule;
    ScalarList terms; // what the reduced loops need
    bool folds;       // whether the vector axis is a reduced one
} Loops;

// ---- Accumulators ----

static const char *accumulator_name(const Loops *loops, const char *role, size_t number, int copy)
{
    return arena_format(loops->emitter->arena, "%s%zu_%d", role, number, copy);
}

static const char *accumulator_type(const Loops *loops, Element element)
{
    return loops->schedule->vector_axis ? vector_type(loops->emitter, element)
                                        : scalar_type(element);
}

static const char *identity_code(const Loops *loops, Combiner combiner, Element element)
{
    Emitter *emitter = loops->emitter;
    Number identity = combiner_identity(combiner, element);
    const char *code = number_code(emitter->arena, element, identity);
    if (!emitter->vector_axis)
        return code;
    if (element == ELEMENT_BOOL)
        return arena_format(emitter->arena, "nnc_splat_bool(%d)", identity.integer != 0);
    return arena_format(emitter->arena, "NNC_SPLAT(%s, %s)", vector_type(emitter, element), code);
}

static bool sums_in_pieces(const Loops *loops, const Accumulator *accumulator)
{
    return loops->schedule->partial_sums.block && accumulator->combiner == COMBINE_SUM &&
           accumulator->term->element == ELEMENT_F32;
}

static const char *converted(const Loops *loops, Element element, const char *code)
{
    const char *format = loops->schedule->vector_axis ? "NNC_CONVERT(%s, %s)" : "(%s)%s";
    return arena_format(loops->emitter->arena, format, accumulator_type(loops, element), code);
}

static void declare_accumulators(const Loops *loops)
{
    Writer *writer = loops->emitter->writer;
    FOR_EACH (accumulator, loops->stage->accumulators)
        for (int copy = 0; copy < loops->schedule->unroll; copy++) {
            Element element = accumulator.term->element;
            writer_line(writer, "%s %s = %s;", accumulator_type(loops, element),
                        accumulator_name(loops, "running", accumulator_index, copy),
                        identity_code(loops, accumulator.combiner, element));
            if (sums_in_pieces(loops, &accumulator))
                writer_line(writer, "%s %s = {0};", accumulator_type(loops, ELEMENT_F64),
                            accumulator_name(loops, "total", accumulator_index, copy));
        }
}

static void emit_combination(const Loops *loops, const Accumulator *accumulator, const char *name,
                             const char *term)
{
    Emitter *emitter = loops->emitter;
    Element element = accumulator->term->element;
    Operation operation = {combiner_opcode(accumulator->combiner), element, element, {name, term}};
    const char *code = emitter->vector_axis ? vector_operation(emitter, &operation)
                                            : scalar_operation(emitter, &operation);
    writer_line(emitter->writer, "%s = %s;", name, code);
}

// Such a load leaves zeros in the spare lanes.
static bool is_vector_load(const Emitter *emitter, const Scalar *scalar)
{
    return scalar->kind == SCALAR_LOAD &&
           (emitter_value(emitter, scalar)->needs & axis_scope(emitter, emitter->vector_axis));
}

static void emit_step(const Loops *loops, size_t number, int copy)
{
    Emitter *emitter = loops->emitter;
    Arena *arena = emitter->arena;
    const Accumulator *accumulator = &loops->stage->accumulators.items[number];
    const Scalar *term = accumulator->term;
    const char *name = accumulator_name(loops, "running", number, copy);
    if (!emitter->vector_axis) {
        emit_combination(loops, accumulator, name, natural_code(emitter, term));
        return;
    }
    bool masks = loops->folds && emitter->partial;
    if (accumulator->combiner == COMBINE_SUM && term->kind == SCALAR_POINTWISE &&
        term->opcode == OP_MULTIPLY && term->element == emitter->nest->real &&
        (!masks || (is_vector_load(emitter, term->operands[0]) &&
                    is_vector_load(emitter, term->operands[1])))) {
        const char *left = vector_code(emitter, term->operands[0]);
        const char *right = vector_code(emitter, term->operands[1]);
        writer_line(emitter->writer, "%s = nnc_fma(%s, %s, %s);", name, left, right, name);
        return;
    }
    const char *code = vector_code(emitter, term);
    if (masks) {
        const char *identity = identity_code(loops, accumulator->combiner, term->element);
        Operation select = {
            OP_SELECT, term->element, term->element, {"nnc_first_lanes(count)", code, identity}};
        code = arena_format(arena, "(%s)", vector_operation(emitter, &select));
    }
    emit_combination(loops, accumulator, name, code);
}

static void bank_partial_sums(const Loops *loops)
{
    FOR_EACH (accumulator, loops->stage->accumulators) {
        if (!sums_in_pieces(loops, &accumulator))
            continue;
        for (int copy = 0; copy < loops->schedule->unroll; copy++) {
            const char *running = accumulator_name(loops, "running", accumulator_index, copy);
            writer_line(loops->emitter->writer, "%s += %s;",
                        accumulator_name(loops, "total", accumulator_index, copy),
                        converted(loops, ELEMENT_F64, running));
            writer_line(loops->emitter->writer, "%s = %s;", running,
                        identity_code(loops, COMBINE_SUM, ELEMENT_F32));
        }
    }
}

// For integers and bools, which have no folds in the prelude.
static const char *folded_lane_by_lane(const Loops *loops, size_t number, int lanes)
{
    Emitter *emitter = loops->emitter;
    const Accumulator *accumulator = &loops->stage->accumulators.items[number];
    Element element = accumulator->term->element;
    const char *vector = accumulator_name(loops, "running", number, 0);
    const char *result = accumulator_name(loops, "folded", number, 0);
    const char *lane = arena_format(
        emitter->arena, element == ELEMENT_BOOL ? "(%s[lane] & 1)" : "%s[lane]", vector);
    Operation combine = {combiner_opcode(accumulator->combiner), element, element, {result, lane}};
    writer_line(
        emitter->writer, "%s %s = %s;", scalar_type(element), result,
        number_code(emitter->arena, element, combiner_identity(accumulator->combiner, element)));
    writer_line(emitter->writer, "for (int lane = 0; lane < %d; lane++)\n    %s = %s;", lanes,
                result, scalar_operation(emitter, &combine));
    return result;
}

static const char *folded(const Loops *loops, size_t number)
{
    Emitter *emitter = loops->emitter;
    const Accumulator *accumulator = &loops->stage->accumulators.items[number];
    const char *combiner = combiner_name(accumulator->combiner);
    const char *first = accumulator_name(loops, "running", number, 0);
    if (loops->schedule->fold_axis) {
        for (int copy = 0; copy < loops->schedule->unroll; copy++)
            writer_line(emitter->writer, "unfolded%zu[row - fold + %d] = %s;", number, copy,
                        accumulator_name(loops, "running", number, copy));
        return arena_format(emitter->arena, "nnc_fold_each_%s(unfolded%zu)", combiner, number);
    }
    for (int copy = 1; copy < loops->schedule->unroll; copy++)
        emit_combination(loops, accumulator, first,
                         accumulator_name(loops, "running", number, copy));
    int64_t extent = size_upper_bound(emitter->vector_axis->extent);
    int busy = extent < emitter->lanes ? (int)extent : emitter->lanes;
    if (accumulator->term->element != emitter->nest->real)
        return folded_lane_by_lane(loops, number, busy);
    return arena_format(emitter->arena, "nnc_fold_%s(%s, %d)", combiner, first, busy);
}

// Puts the copies in an array, so that the epilogue can loop over them and be printed once.
static const char *listed(const Loops *loops, size_t number)
{
    Writer *writer = loops->emitter->writer;
    Element element = loops->stage->accumulators.items[number].term->element;
    writer_print(writer, "const %s results%zu[] = {", accumulator_type(loops, element), number);
    for (int copy = 0; copy < loops->schedule->unroll; copy++)
        writer_print(writer, "%s%s", copy ? ", " : "",
                     accumulator_name(loops, "running", number, copy));
    writer_line(writer, "};");
    return arena_format(loops->emitter->arena, "results%zu[copy]", number);
}

static void finish_accumulators(const Loops *loops)
{
    Emitter *emitter = loops->emitter;
    int unroll = loops->schedule->unroll;
    FOR_EACH (accumulator, loops->stage->accumulators) {
        size_t number = accumulator_index;
        for (int copy = 0; sums_in_pieces(loops, &accumulator) && copy < unroll; copy++)
            writer_line(
                emitter->writer, "%s = %s;", accumulator_name(loops, "running", number, copy),
                converted(loops, ELEMENT_F32, accumulator_name(loops, "total", number, copy)));
        emitter->accumulators[number] = loops->folds ? folded(loops, number)
                                        : unroll > 1
                                            ? listed(loops, number)
                                            : accumulator_name(loops, "running", number, 0);
    }
}

// ---- Loops ----

// Opens the loop over an axis, and returns the scope inside it. An unrolled axis gets its value
// later, in each copy.
static Scope open_axis(const Loops *loops, const Split *split, const Symbol *axis, Scope scope)
{
    Emitter *emitter = loops->emitter;
    Range range = piece_range(emitter, split, axis);
    int unroll = loops->schedule->unroll;
    if (axis != emitter->vector_axis) {
        if (axis == loops->schedule->unrolled_axis)
            writer_append(emitter->writer, "NNC_UNROLLED ");
        open_loop(emitter, axis->name, range, 1);
    } else if (unroll > 1 && !loops->schedule->fold_axis) {
        open_loop(emitter, "group", range, emitter->lanes * unroll);
        return scope;
    } else {
        open_loop(emitter, axis->name, range, emitter->lanes);
        emit_lane_count(emitter);
    }
    return scope | axis_scope(emitter, axis);
}

static void open_copy(const Loops *loops, const char *copy)
{
    Emitter *emitter = loops->emitter;
    const Symbol *axis = emitter->vector_axis;
    if (loops->schedule->fold_axis) {
        // Past the end, the last one is done again.
        writer_open_block(emitter->writer, "%s", "");
        writer_line(emitter->writer, "const int64_t %s = nnc_minimum(row + %s, fold_end - 1);",
                    loops->schedule->fold_axis->name, copy);
        return;
    }
    const char *start = arena_format(emitter->arena, "group + %s * NNC_LANES", copy);
    if (size_is_multiple(axis->extent, emitter->lanes * loops->schedule->unroll))
        writer_open_block(emitter->writer, "%s", "");
    else
        writer_open_block(emitter->writer, "if (%s < %s)", start, size_code(axis->extent));
    writer_line(emitter->writer, "const int64_t %s = %s;", axis->name, start);
    emit_lane_count(emitter);
}

static void emit_terms(const Loops *loops)
{
    Emitter *emitter = loops->emitter;
    if (loops->stage->anchor == ANCHOR_SCATTER) {
        emit_stores(emitter);
        return;
    }
    int unroll = loops->schedule->unroll;
    for (int copy = 0; copy < unroll; copy++) {
        size_t mark = emitter->defined.count;
        if (unroll > 1)
            open_copy(loops, arena_format(emitter->arena, "%d", copy));
        for (size_t number = 0; number < loops->stage->accumulators.count; number++)
            emit_step(loops, number, copy);
        if (unroll > 1) {
            writer_close_block(emitter->writer);
            emitter_forget(emitter, mark);
        }
    }
}

static Scope fixed_scope(const Emitter *emitter, const Split *split)
{
    Scope scope = 0;
    for (size_t i = 0; split->block && i < split->position; i++)
        scope |= axis_scope(emitter, split->axes.items[i]);
    return scope;
}

static void emit_reduced_loops(const Loops *loops, size_t position, Scope scope)
{
    Emitter *emitter = loops->emitter;
    SymbolList reduced = loops->stage->reduced;
    if (position == reduced.count) {
        if (loops->schedule->unroll > 1)
            emit_available(emitter, loops->terms, scope);
        emit_terms(loops);
        return;
    }
    emit_available(emitter, loops->terms, scope);
    size_t mark = emitter->defined.count;
    if (loops->schedule->is_window)
        writer_line(emitter->writer, "#pragma GCC unroll %s",
                    size_code(reduced.items[position]->extent));
    scope = open_axis(loops, &loops->schedule->partial_sums, reduced.items[position], scope);
    emit_reduced_loops(loops, position + 1, scope);
    writer_close_block(emitter->writer);
    emitter_forget(emitter, mark);
}

static void emit_reduction(const Loops *loops, Scope scope)
{
    Emitter *emitter = loops->emitter;
    const Split *pieces = &loops->schedule->partial_sums;
    declare_accumulators(loops);
    if (!pieces->block) {
        emit_reduced_loops(loops, 0, scope);
    } else {
        emit_available(emitter, loops->terms, scope);
        size_t mark = emitter->defined.count;
        open_loop(emitter, "piece",
                  (Range){"0", size_code(split_count(emitter->nest->pool, pieces))}, 1);
        emit_piece(emitter, pieces, "piece");
        emit_reduced_loops(loops, pieces->position, scope | fixed_scope(emitter, pieces));
        bank_partial_sums(loops);
        writer_close_block(emitter->writer);
        emitter_forget(emitter, mark);
    }
    finish_accumulators(loops);
}

static void emit_point(const Loops *loops, Scope scope)
{
    Emitter *emitter = loops->emitter;
    if (loops->stage->anchor != ANCHOR_NONE)
        emit_reduction(loops, scope);
    if (loops->stage->anchor == ANCHOR_SCATTER)
        return;
    bool copies = loops->schedule->unroll > 1 && !loops->folds;
    if (copies) {
        writer_print(emitter->writer, "for (int copy = 0; copy < %d; copy++) ",
                     loops->schedule->unroll);
        open_copy(loops, "copy");
    }
    emit_stores(emitter);
    if (copies)
        writer_close_block(emitter->writer);
}

static void emit_folds(const Loops *loops, Scope scope)
{
    Emitter *emitter = loops->emitter;
    Writer *writer = emitter->writer;
    const Symbol *axis = loops->schedule->fold_axis;
    const char *extent = size_code(axis->extent);
    open_loop(emitter, "fold", piece_range(emitter, &loops->schedule->items, axis), emitter->lanes);
    writer_line(writer, "const int64_t fold_end = nnc_minimum(fold + NNC_LANES, %s);", extent);
    for (size_t number = 0; number < loops->stage->accumulators.count; number++) {
        writer_line(writer, "nnc_vector unfolded%zu[NNC_LANES];", number);
        writer_line(writer, "for (int64_t spare = fold_end - fold; spare < NNC_LANES; spare++)");
        writer_line(writer, "    unfolded%zu[spare] = nnc_splat(0);", number);
    }
    size_t mark = emitter->defined.count;
    open_loop(emitter, "row", (Range){"fold", "fold_end"}, loops->schedule->unroll);
    if (loops->schedule->unroll == 1) {
        writer_line(writer, "const int64_t %s = row;", axis->name);
        scope |= axis_scope(emitter, axis);
    }
    emit_reduction(loops, scope);
    writer_close_block(writer);
    emitter_forget(emitter, mark);

    writer_line(writer, "const int64_t %s = fold;", axis->name);
    emitter->vector_axis = axis;
    emit_lane_count(emitter);
    emit_stores(emitter);
    writer_close_block(writer);
}

static void emit_turns(const Loops *loops, Scope scope)
{
    Emitter *emitter = loops->emitter;
    Writer *writer = emitter->writer;
    const Symbol *axis = loops->schedule->turn_axis;
    open_turns(emitter, axis, (Range){"0", size_code(axis->extent)}, loops->schedule->turned);
    emit_point(loops, scope | axis_scope(emitter, axis));
    writer_close_block(writer);
    writer_close_block(writer);
}

static void emit_parallel_loops(const Loops *loops, size_t position, Scope scope)
{
    Emitter *emitter = loops->emitter;
    const Stage *stage = loops->stage;
    const char *guards = guards_test(emitter->arena, stage->guards);
    if (position == stage->axes.count) {
        if (guards)
            writer_open_block(emitter->writer, "if (%s)", guards);
        emit_point(loops, scope);
        if (guards)
            writer_close_block(emitter->writer);
        return;
    }
    // Where the guards fail, nothing may be loaded.
    if (!guards)
        emit_available(emitter, emitter->nest->scalars, scope);
    const Split *items = &loops->schedule->items;
    if (items->axes.items[position] == loops->schedule->fold_axis) {
        emit_folds(loops, scope);
        return;
    }
    if (items->axes.items[position] == loops->schedule->turn_axis) {
        emit_turns(loops, scope);
        return;
    }
    scope = open_axis(loops, items, items->axes.items[position], scope);
    emit_parallel_loops(loops, position + 1, scope);
    writer_close_block(emitter->writer);
}

void emit_loops(Emitter *emitter, const LoopSchedule *schedule)
{
    const Stage *stage = &emitter->nest->stage;
    Loops loops = {emitter, stage, schedule,
                   .folds = symbols_contain(stage->reduced, schedule->vector_axis)};
    FOR_EACH (accumulator, stage->accumulators)
        scalar_collect(emitter->arena, accumulator.term, &loops.terms);
    emitter->vector_axis = schedule->vector_axis;

    const Split *items = &schedule->items;
    if (!items->block) {
        emit_parallel_loops(&loops, 0, 0);
        return;
    }
    open_loop(emitter, "item", (Range){"begin", "end"}, 1);
    emit_piece(emitter, items, "item");
    emit_parallel_loops(&loops, items->position, fixed_scope(emitter, items));
    writer_close_block(emitter->writer);
}
