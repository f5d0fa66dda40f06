// Finds whether stages can be a warp chain. Each must have the row and short, constant axes, and
// read the others' results only in its own row, and in the columns that its threads hold.
#include "codegen/cuda/families/warp_chain.h"

#include "codegen/cuda/families/family.h"
#include "ir/kernel/scalars.h"

enum { LONGEST_AXIS = 1024, MOST_WHOLE_AXES = 2 };

static const Store several_stores; // which no stage has, so that no load of them matches

typedef struct {
    Arena *arena;
    SizePool *pool;
    const Symbol *loop; // over a tile's strips; NULL before there are tiles
    WarpChain *chain;
    Table written;           // buffer → its Store, or `several_stores`
    const Symbol *places[2]; // to compare the offsets of different stages
} Matcher;

// ---- Offsets ----

static const Size *offset_of(const Matcher *matcher, const Access *access)
{
    const Buffer *buffer = access->buffer;
    return access->offset
               ? access->offset
               : layout_offset(matcher->pool, &buffer->layout, &buffer->shape, access->index);
}

// With the matcher's places for `first` and `second`, and 0 for the stage's other axes.
static const Size *comparable(const Matcher *matcher, const Access *access, const Stage *stage,
                              const Symbol *first, const Symbol *second)
{
    const Size *offset =
        size_substitute(offset_of(matcher, access), first, matcher->places[0]->value);
    if (second)
        offset = size_substitute(offset, second, matcher->places[1]->value);
    return at_origin(at_origin(offset, stage->axes), stage->reduced);
}

static bool moves_with_rows(const Matcher *matcher, const StripStage *strip, const Scalar *scalar)
{
    return scalar_depends_on(matcher->arena, scalar, strip->row) ||
           (matcher->loop && scalar_depends_on(matcher->arena, scalar, matcher->loop));
}

// Those beside the row, with the dealt ones last.
static SymbolList own_axes(Arena *arena, const StripStage *strip)
{
    SymbolList axes = {0};
    const StripAxes sides[] = {strip->parallel, strip->reduced};
    for (size_t i = 0; i < COUNT_OF(sides); i++)
        FOR_EACH (axis, sides[i].whole)
            LIST_PUSH(arena, axes, axis);
    const Symbol *dealt[] = {strip->lines, strip->parallel.dealt, strip->reduced.dealt};
    for (size_t i = 0; i < COUNT_OF(dealt); i++)
        if (dealt[i])
            LIST_PUSH(arena, axes, dealt[i]);
    return axes;
}

static SymbolList axes_used(const Matcher *matcher, const StripStage *strip, const Scalar *scalar)
{
    SymbolList axes = own_axes(matcher->arena, strip), used = {0};
    FOR_EACH (axis, axes)
        if (scalar_depends_on(matcher->arena, scalar, axis))
            LIST_PUSH(matcher->arena, used, axis);
    return used;
}

// ---- A stage's form ----

// A second dealt axis goes to `lines`.
static bool sort_axes(const Matcher *matcher, StripStage *strip, SymbolList axes, SymbolList tiled,
                      StripAxes *sorted)
{
    FOR_EACH (axis, axes) {
        if (axis == strip->row || symbols_contain(tiled, axis))
            continue;
        if (!size_is_constant(axis->extent) || axis_length(axis) < 1 ||
            axis_length(axis) > LONGEST_AXIS)
            return false;
        if (!is_dealt(axis)) {
            LIST_PUSH(matcher->arena, sorted->whole, axis);
            continue;
        }
        if (strip->lines)
            return false;
        strip->lines = sorted->dealt;
        sorted->dealt = axis;
    }
    return true;
}

// Finds the operands that do without each of these axes.
static bool find_operands(const Matcher *matcher, StripStage *strip, const Symbol *not_left,
                          const Symbol *not_right)
{
    const Scalar *product = strip->stage->accumulators.items[0].term;
    for (int left = 0; left < 2; left++) {
        strip->operands[0] = product->operands[left];
        strip->operands[1] = product->operands[!left];
        if (!scalar_depends_on(matcher->arena, strip->operands[0], not_left) &&
            !scalar_depends_on(matcher->arena, strip->operands[1], not_right))
            return product->element == ELEMENT_F32;
    }
    return false;
}

static bool is_contiguous(const Matcher *matcher, const Access *access, const Symbol *axis)
{
    const Size *stride = size_coefficient(offset_of(matcher, access), axis);
    return stride && size_is(stride, 1);
}

static bool find_kind(const Matcher *matcher, StripStage *strip)
{
    const Stage *stage = strip->stage;
    bool sums_rows = symbols_contain(stage->reduced, strip->row);
    size_t whole = strip->parallel.whole.count + strip->reduced.whole.count;
    int dealt = !!strip->lines + !!strip->parallel.dealt + !!strip->reduced.dealt;
    if (dealt < 2) {
        strip->kind = sums_rows ? STRIP_SUMS : STRIP_POINTS;
        FOR_EACH (accumulator, stage->accumulators)
            if (sums_rows &&
                (accumulator.combiner != COMBINE_SUM || accumulator.term->element != ELEMENT_F32))
                return false;
        return whole <= MOST_WHOLE_AXES;
    }
    if (stage->anchor != ANCHOR_CONTRACT || dealt > 2 || whole || !strip->parallel.dealt ||
        sums_rows != !!strip->lines)
        return false;
    strip->kind = sums_rows ? STRIP_GRADIENT : STRIP_PRODUCT;
    if (!sums_rows)
        return find_operands(matcher, strip, strip->parallel.dealt, strip->row) &&
               !moves_with_rows(matcher, strip, strip->operands[1]);
    const Symbol *lines = strip->lines;
    if (is_contiguous(matcher, &stage->stores.items[0].access, lines)) {
        strip->lines = strip->parallel.dealt;
        strip->parallel.dealt = lines;
    }
    return find_operands(matcher, strip, strip->parallel.dealt, strip->lines);
}

// ---- Stores ----

// As add_to_earlier_blocks leaves it.
static bool adds_to_earlier_strips(const Matcher *matcher, Store store, size_t number)
{
    const Scalar *sum = store.value;
    if (sum->kind != SCALAR_POINTWISE || sum->opcode != OP_ADD)
        return false;
    const Scalar *earlier = sum->operands[0], *total = sum->operands[1];
    return total->kind == SCALAR_ACCUMULATOR && (size_t)total->accumulator == number &&
           earlier->kind == SCALAR_LOAD && earlier->access.buffer == store.access.buffer &&
           earlier->access.offset == store.access.offset && earlier->guards.count == 1 &&
           earlier->guards.items[0] == size_plus(matcher->loop->value, -1) &&
           !size_depends_on(store.access.offset, matcher->loop) &&
           store.access.buffer->kind != BUFFER_LOCAL;
}

// Strips run side by side, so each must have its own elements.
static bool follows_the_strips(const Matcher *matcher, const StripStage *strip, Store store)
{
    const Size *per_row = size_coefficient(store.access.offset, strip->row);
    return store.access.buffer->kind == BUFFER_LOCAL ||
           (per_row && !size_is(per_row, 0) &&
            size_coefficient(store.access.offset, matcher->loop) == size_times(per_row, STRIP));
}

static bool check_stores(const Matcher *matcher, const StripStage *strip)
{
    FOR_EACH (store, strip->stage->stores) {
        if (store.access.displacement)
            return false;
        if (matcher->loop && !(symbols_contain(strip->stage->reduced, strip->row)
                                   ? adds_to_earlier_strips(matcher, store, store_index)
                                   : follows_the_strips(matcher, strip, store)))
            return false;
    }
    return true;
}

// ---- Loads ----

// NULL unless an earlier stage has that store, with at most one axis beside its row.
static Held *held_for(Matcher *matcher, const Store *store)
{
    WarpChain *chain = matcher->chain;
    FOR_EACH (held, chain->held)
        if (held->store == store)
            return held;
    FOR_EACH (strip, chain->stages) {
        if (strip.kind == STRIP_SUMS || strip.kind == STRIP_GRADIENT ||
            strip.parallel.whole.count + !!strip.parallel.dealt > 1)
            continue;
        for (size_t i = 0; i < strip.stage->stores.count; i++) {
            if (store != &strip.stage->stores.items[i])
                continue;
            Held *held = NEW(matcher->arena, Held);
            *held = (Held){store, strip.parallel.dealt, strip_index, .number = chain->held.count};
            FOR_EACH (axis, strip.parallel.whole)
                held->axis = axis;
            LIST_PUSH(matcher->arena, chain->held, held);
            return held;
        }
    }
    return NULL;
}

static bool add_held_load(Matcher *matcher, StripStage *strip, const Scalar *load,
                          const Store *store)
{
    Held *held = held_for(matcher, store);
    SymbolList axes = axes_used(matcher, strip, load);
    if (!held || load->guards.count || load->access.displacement || axes.count > 1)
        return false;
    const StripStage *maker = &matcher->chain->stages.items[held->made];
    const Symbol *axis = innermost(axes);
    const Size *gap = size_subtract(
        comparable(matcher, &load->access, strip->stage, strip->row, axis),
        comparable(matcher, &store->access, maker->stage, maker->row, axis ? held->axis : NULL));
    if (!size_is_constant(gap) || is_dealt(axis) != is_dealt(held->axis))
        return false;
    int64_t shift = gap->constant;
    if (shift < 0 || shift + axis_length(axis) > axis_length(held->axis) ||
        (is_dealt(axis) && shift % STRIP) ||
        (shift && !is_contiguous(matcher, &store->access, held->axis)))
        return false;
    LIST_PUSH(matcher->arena, strip->held_loads, (HeldLoad){load, held, axis, shift});
    return true;
}

static bool sort_loads(Matcher *matcher, StripStage *strip)
{
    Arena *arena = matcher->arena;
    ScalarList scalars = {0};
    if (strip->kind == STRIP_PRODUCT)
        scalar_collect(arena, strip->operands[0], &scalars);
    else
        scalars = term_scalars(arena, strip->stage);
    if (strip->kind == STRIP_PRODUCT || strip->kind == STRIP_POINTS)
        FOR_EACH (store, strip->stage->stores)
            scalar_collect(arena, store.value, &scalars);
    FOR_EACH (scalar, scalars) {
        if (element_bytes(scalar->element) > (int)sizeof(float) &&
            element_is_float(scalar->element))
            return false;
        if (scalar->kind != SCALAR_LOAD)
            continue;
        const Store *store = table_get_pointer(&matcher->written, scalar->access.buffer);
        if (store ? !add_held_load(matcher, strip, scalar, store)
                  : scalar->access.buffer->kind == BUFFER_LOCAL)
            return false;
        SymbolList axes = axes_used(matcher, strip, scalar);
        if (!store && !moves_with_rows(matcher, strip, scalar) && is_dealt(innermost(axes)) &&
            scalar->element == ELEMENT_F32)
            LIST_PUSH(arena, strip->shared_loads, (SharedLoad){scalar, axes, 0});
    }
    return true;
}

// ---- Weights ----

static bool is_plain_load(const Scalar *scalar)
{
    return scalar->kind == SCALAR_LOAD && !scalar->guards.count && !scalar->access.displacement;
}

static bool same_weights(const Matcher *matcher, const StripStage *earlier, const Stage *stage,
                         Weights own)
{
    const Weights *known = earlier->weights;
    return known && is_plain_load(known->value) && is_plain_load(own.value) &&
           known->value->access.buffer == own.value->access.buffer &&
           known->lines->extent == own.lines->extent &&
           known->columns->extent == own.columns->extent &&
           comparable(matcher, &known->value->access, earlier->stage, known->lines,
                      known->columns) ==
               comparable(matcher, &own.value->access, stage, own.lines, own.columns);
}

static bool find_weights(Matcher *matcher, StripStage *strip)
{
    const Symbol *terms = strip->reduced.dealt, *results = strip->parallel.dealt;
    ScalarList scalars = {0};
    scalar_collect(matcher->arena, strip->operands[1], &scalars);
    FOR_EACH (scalar, scalars) {
        if (scalar->kind != SCALAR_LOAD)
            continue;
        if (table_get_pointer(&matcher->written, scalar->access.buffer) ||
            scalar->access.buffer->kind == BUFFER_LOCAL)
            return false;
        strip->transposed |= is_contiguous(matcher, &scalar->access, results) &&
                             scalar_depends_on(matcher->arena, scalar, terms);
    }
    Weights own = {strip->operands[1], strip->transposed ? terms : results,
                   strip->transposed ? results : terms, 0};
    FOR_EACH (earlier, matcher->chain->stages)
        if (same_weights(matcher, &earlier, strip->stage, own)) {
            strip->weights = earlier.weights;
            return true;
        }
    LIST_PUSH(matcher->arena, matcher->chain->weights,
              arena_copy(matcher->arena, &own, sizeof own));
    strip->weights = LIST_LAST(matcher->chain->weights);
    return true;
}

// ---- Chains ----

static void note_stores(Matcher *matcher, const Stage *stage)
{
    for (size_t i = 0; i < stage->stores.count; i++) {
        const Store *store = &stage->stores.items[i];
        bool again = table_get_pointer(&matcher->written, store->access.buffer);
        table_put_pointer(&matcher->written, store->access.buffer, again ? &several_stores : store);
    }
}

static bool add_stage(Matcher *matcher, const Stage *stage, const Symbol *row, SymbolList tiled)
{
    WarpChain *chain = matcher->chain;
    StripStage strip = {.stage = stage, .number = chain->stages.count, .row = row};
    if (!stage_can_tile(stage) || stage->guards.count || stage->loop != matcher->loop ||
        !sort_axes(matcher, &strip, stage->axes, tiled, &strip.parallel) ||
        !sort_axes(matcher, &strip, stage->reduced, tiled, &strip.reduced) ||
        !find_kind(matcher, &strip) || !check_stores(matcher, &strip) ||
        !sort_loads(matcher, &strip) ||
        (strip.kind == STRIP_PRODUCT && !find_weights(matcher, &strip)))
        return false;
    FOR_EACH (store, stage->stores) // since it may be a copy
        if (table_get_pointer(&matcher->written, store.access.buffer) != &several_stores)
            table_put_pointer(&matcher->written, store.access.buffer,
                              &stage->stores.items[store_index]);
    chain->has_gradients |= strip.kind == STRIP_GRADIENT;
    LIST_PUSH(matcher->arena, chain->stages, strip);
    return true;
}

static Matcher start_matching(Arena *arena, SizePool *pool, OperandFormat format, StageList stages)
{
    const Size *extent = size_constant(pool, INT32_MAX);
    Matcher matcher = {
        arena, pool, .chain = NEW(arena, WarpChain), .written.arena = arena,
        .places = {symbol_create(pool, "first", extent), symbol_create(pool, "second", extent)}};
    matcher.chain->format = format;
    FOR_EACH (stage, stages)
        note_stores(&matcher, stage);
    return matcher;
}

static bool reads_result_of(const StripStage *reader, const StripStage *maker)
{
    FOR_EACH (load, reader->held_loads)
        if (load.held->made == maker->number)
            return true;
    return false;
}

// A weight's gradient goes as early as it can. The product that passes the gradient back to the
// layer before is then the last to read their common operands, and can take their registers.
static void order_stages(WarpChain *chain)
{
    StripStage *stages = chain->stages.items;
    for (size_t i = 0; i < chain->stages.count; i++) {
        StripStage moved = stages[i];
        size_t place = i;
        for (; moved.kind == STRIP_GRADIENT && place > 0 &&
               !reads_result_of(&moved, &stages[place - 1]);
             place--)
            stages[place] = stages[place - 1];
        stages[place] = moved;
    }
    FOR_EACH (held, chain->held) {
        size_t place = 0;
        while (stages[place].number != held->made)
            place++;
        held->made = place;
    }
    for (size_t i = 0; i < chain->stages.count; i++) {
        stages[i].number = i;
        FOR_EACH (load, stages[i].held_loads)
            chain->held.items[load.held->number]->last_use = i;
    }
}

static const WarpChain *finished(WarpChain *chain, const Gpu *gpu)
{
    order_stages(chain);
    return (chain->weights.count || chain->has_gradients) && fit_warp_chain(chain, gpu) ? chain
                                                                                        : NULL;
}

const WarpChain *warp_chain_of_stages(Arena *arena, const Gpu *gpu, OperandFormat format,
                                      StageList stages, const SymbolList *row_axes, int depth)
{
    Matcher matcher = start_matching(arena, row_axes->items[0]->extent->pool, format, stages);
    FOR_EACH (stage, stages) {
        SymbolList tiled = {row_axes[stage_index].items, (size_t)depth, (size_t)depth};
        if (!add_stage(&matcher, stage, LIST_LAST(tiled), tiled))
            return NULL;
    }
    return finished(matcher.chain, gpu);
}

static bool add_unmerged(Matcher *matcher, const Stage *stage, const Symbol *merged,
                         const Size *rows)
{
    Arena *arena = matcher->arena;
    int64_t width = size_upper_bound(merged->extent) / size_upper_bound(rows);
    if (width < 2 || width > LONGEST_AXIS || size_times(rows, width) != merged->extent)
        return false;
    Stage *copy = stage_copy(arena, stage);
    const Symbol *row = split_merged_axis(arena, copy, merged, rows, width);
    return add_stage(matcher, copy, row, (SymbolList){0});
}

// Any axis that passes the checks will do as the row.
static bool add_tiled_stage(Matcher *matcher, const Stage *stage, const Size *rows)
{
    const SymbolList lists[] = {stage->axes, stage->reduced};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        FOR_EACH (axis, lists[i])
            if (axis->extent == rows ? add_stage(matcher, stage, axis, (SymbolList){0})
                                     : add_unmerged(matcher, stage, axis, rows))
                return true;
    return false;
}

static const WarpChain *with_rows(Arena *arena, const Gpu *gpu, OperandFormat format,
                                  const Part *part, const Size *rows)
{
    if (size_upper_bound(rows) > STRIP || size_upper_bound(rows) < 1)
        return NULL;
    Matcher matcher = start_matching(arena, rows->pool, format, part->stages);
    matcher.loop = part->stages.items[0]->loop;
    FOR_EACH (stage, part->stages)
        if (!add_tiled_stage(&matcher, stage, rows))
            return NULL;
    return finished(matcher.chain, gpu);
}

// The rows are among the axes of any product.
static const WarpChain *chain_of_part(Arena *arena, const Gpu *gpu, OperandFormat format,
                                      const Part *part)
{
    if (!part->tiles.count || !part->stages.items[0]->loop || part->of_members || part->steps)
        return NULL;
    FOR_EACH (stage, part->stages) {
        const SymbolList lists[] = {stage->axes, stage->reduced};
        if (stage->anchor != ANCHOR_CONTRACT || stage->axes.count + stage->reduced.count != 3)
            continue;
        for (size_t i = 0; i < COUNT_OF(lists); i++)
            FOR_EACH (axis, lists[i]) {
                const WarpChain *chain = with_rows(arena, gpu, format, part, axis->extent);
                if (chain)
                    return chain;
            }
        break;
    }
    return NULL;
}

// ---- The family ----

static OperandFormat stage_format(const WarpChain *chain, size_t number)
{
    StripKind kind = chain->stages.items[number].kind;
    return kind == STRIP_PRODUCT || kind == STRIP_GRADIENT ? chain->format : FORMAT_FULL;
}

static const char *text(Arena *arena, const Schedule *schedule)
{
    return arena_format(arena, "warp chain%s", format_text(schedule->shape.format));
}

static DeviceFiles files(const Schedule *schedule)
{
    (void)schedule;
    return FILE_FORMATS | FILE_WARP_CHAIN;
}

// It is not in the table, and has none of the functions that work stage by stage.
const Family warp_chain_family = {80, .text = text, .files = files};

bool schedule_warp_chain(const Scheduler *scheduler, PartSchedule *part)
{
    Arena *arena = size_pool_arena(scheduler->pool);
    if (!scheduler->optimize || scheduler->format == FORMAT_FULL ||
        scheduler->generation < warp_chain_family.first_arch)
        return false;
    const WarpChain *chain = chain_of_part(arena, scheduler->gpu, scheduler->format, part->part);
    if (!chain)
        return false;
    part->warp_chain = chain;
    part->shared_bytes = chain->shared_bytes;
    FOR_EACH (strip, chain->stages)
        LIST_PUSH(arena, part->stages,
                  (Schedule){.family = &warp_chain_family,
                             .kind = SCHEDULE_WARP_CHAIN,
                             .stage = strip.stage,
                             .shape.format = stage_format(chain, strip_index),
                             .hungry = warp_chain_blocks(chain) == 1});
    return true;
}
