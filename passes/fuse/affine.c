// Splits a stage's axes until its indices need no division.
//
// A flattening or an upsampling reads at a / s: with a = s·high + low, that is `high`. The gradient
// of a strided window reads at (p - k) / s where that is whole: with p = s·q + phase and
// k = s·j + phase, it is q - j, and the s - 1 of every s terms that were absent are gone.
#include "passes/planner.h"

typedef struct {
    const Symbol *point, *tap; // `tap` is NULL for a plain split
    const Size *shift;         // added to the point before the division
    int64_t divisor;
} Split;

// Not so where a window reads through a reshape: there (p - k) / s rounds down, and all terms
// count.
static bool sums_only_whole(const Stage *stage, const Atom *quotient)
{
    const Size *whole = size_times(size_modulo(quotient->left, quotient->right), -1);
    FOR_EACH (accumulator, stage->accumulators) {
        const Scalar *term = accumulator.term;
        bool absent = stage->anchor == ANCHOR_CONTRACT
                          ? scalar_is_zero_unless(term->operands[0], whole) ||
                                scalar_is_zero_unless(term->operands[1], whole)
                          : scalar_is_zero_unless(term, whole);
        if (!absent || accumulator.combiner != COMBINE_SUM)
            return false;
    }
    return true;
}

static bool split_for_quotient(const Stage *stage, const Atom *quotient, Split *split)
{
    if (!size_is_constant(quotient->right))
        return false;
    *split = (Split){.shift = quotient->left, .divisor = quotient->right->constant};
    SymbolList symbols = {0};
    size_collect_symbols(quotient->left, &symbols);
    FOR_EACH (symbol, symbols) {
        if (!symbol->extent)
            continue;
        const Size *coefficient = size_coefficient(quotient->left, symbol);
        bool reduced = symbols_contain(stage->reduced, symbol);
        if (coefficient && size_is(coefficient, 1) && !split->point &&
            (reduced || symbols_contain(stage->axes, symbol)))
            split->point = symbol;
        else if (coefficient && size_is(coefficient, -1) && !split->tap && reduced)
            split->tap = symbol;
        else
            return false;
        split->shift = size_substitute(split->shift, symbol, size_constant(coefficient->pool, 0));
    }
    if (!split->point || (split->tap && !sums_only_whole(stage, quotient)))
        return false;
    split->shift = size_modulo(split->shift, quotient->right);
    if (!split->tap && !size_is_constant(split->shift)) // a ring: few of its slots are visited
        return false;
    if (symbols_contain(stage->reduced, split->point))
        return !split->tap && size_is(split->shift, 0) &&
               size_is_multiple(split->point->extent, split->divisor);
    // A contraction's vectors stay whole; a scatter adds in the order of its axes.
    return stage->anchor != ANCHOR_CONTRACT || split->tap || split->point != LIST_LAST(stage->axes);
}

static bool find_split(const Stage *stage, const Size *size, Split *split)
{
    for (int t = 0; t < size->term_count; t++)
        for (int f = 0; f < size->terms[t].factor_count; f++) {
            const Atom *atom = size->terms[t].factors[f];
            if (atom->kind == ATOM_QUOTIENT &&
                (find_split(stage, atom->left, split) || split_for_quotient(stage, atom, split)))
                return true;
        }
    return false;
}

typedef struct {
    Arena *arena;
    const Symbol *tap;
    const Size *guard;
} TapGuard;

static Scalar guard_tap(Scalar scalar, void *context)
{
    const TapGuard *tap = context;
    if (scalar.kind == SCALAR_LOAD && scalar_depends_on(tap->arena, &scalar, tap->tap))
        scalar.guards = guards_with(tap->arena, scalar.guards, tap->guard);
    return scalar;
}

// Leaves out the terms at which `guard`, an expression in the new axes, fails.
static void guard_terms(ScalarPool *pool, Stage *stage, const Symbol *tap, const Size *guard)
{
    SizeList guards = guards_with(pool->arena, (SizeList){0}, guard);
    stage_edit(pool, stage, guard_tap, &(TapGuard){pool->arena, tap, guard});
    for (size_t i = 0; i < stage->accumulators.count; i++) {
        Accumulator *accumulator = &stage->accumulators.items[i];
        const Scalar *term = accumulator->term;
        const Scalar *nothing = scalar_constant(
            pool, term->element, combiner_identity(accumulator->combiner, term->element));
        if (stage->anchor != ANCHOR_CONTRACT) {
            accumulator->term = scalar_guarded(pool, guards, term, nothing);
            continue;
        }
        const Scalar *factors[2] = {term->operands[0], term->operands[1]};
        for (int side = 0; side < 2; side++)
            if (scalar_depends_on(pool->arena, factors[side], tap))
                factors[side] = scalar_guarded(pool, guards, factors[side], nothing);
        accumulator->term = scalar_binary(pool, OP_MULTIPLY, factors[0], factors[1]);
    }
}

static void apply_split(Planner *planner, Stage *stage, Split split)
{
    ScalarPool *pool = &planner->scalars;
    SymbolList *axes = symbols_contain(stage->axes, split.point) ? &stage->axes : &stage->reduced,
               unused = {0};
    const Size *high =
        axes_add(pool->sizes, &unused,
                 size_over_up(size_add(split.point->extent, split.shift), split.divisor));
    const Size *low = axes_add(pool->sizes, &unused, size_constant(pool->sizes, split.divisor));
    const Size *point = size_subtract(size_add(size_times(high, split.divisor), low), split.shift);
    *axes =
        axes_replace(pool->arena, *axes, split.point, size_as_symbol(high), size_as_symbol(low));
    stage_substitute(pool, stage, split.point, point);
    if (axes == &stage->axes) {
        stage->guards = guards_with(pool->arena, stage->guards, point);
        stage->guards = guards_with(pool->arena, stage->guards,
                                    size_plus(size_subtract(split.point->extent, point), -1));
    }
    if (!split.tap)
        return;
    const Size *group =
        axes_add(pool->sizes, &unused, size_over_up(split.tap->extent, split.divisor));
    const Size *tap = size_add(size_times(group, split.divisor), low);
    stage->reduced =
        axes_replace(pool->arena, stage->reduced, split.tap, size_as_symbol(group), NULL);
    guard_terms(pool, stage, split.tap, size_plus(size_subtract(split.tap->extent, tap), -1));
    stage_substitute(pool, stage, split.tap, tap);
}

static Scalar replace_accumulator(Scalar scalar, void *stage)
{
    return scalar.kind == SCALAR_ACCUMULATOR
               ? *((const Stage *)stage)->accumulators.items[scalar.accumulator].term
               : scalar;
}

void split_stage_axes(Planner *planner, Stage *stage)
{
    for (bool found = true; found;) {
        found = false;
        SizeList sizes = stage_sizes(planner->scratch, stage);
        Split split;
        for (size_t i = 0; i < sizes.count && !found; i++)
            found = find_split(stage, sizes.items[i], &split);
        if (found)
            apply_split(planner, stage, split);
    }
    if (stage->accumulators.count && !stage->reduced.count) { // one term is no sum
        stage_edit(&planner->scalars, stage, replace_accumulator, stage);
        stage->accumulators.count = 0;
        stage->anchor = ANCHOR_NONE;
    }
}

void make_indices_affine(Planner *planner)
{
    StageList stages = plan_stages(planner->scratch, planner->plan);
    FOR_EACH (stage, stages)
        if (stage->anchor != ANCHOR_ATTEND)
            split_stage_axes(planner, stage);
}
