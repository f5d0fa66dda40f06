// Bounds the integers that kernels compute. Fusion leaves tensors unstored, so a count or an index
// can be far larger than any buffer: the mean of a broadcast has one term for each pair.
//
// Assumes offsets in place of indices, and a plan whose `largest_buffer` covers its buffers.
// Guarantees that no integer overflows at sizes that the runtime accepts: on a target with narrow
// indices, one that can outgrow the buffers joins its kernel's `excess`, and any other joins the
// plan's limit.
#include "passes/planner.h"

enum {
    // How far a loop or a tile may step past the end of its count.
    OVERSHOOT = 4096,
    PADDING = 32768, // more than most windows and tiles add to a length
    NARROW_LIMIT = INT32_MAX - OVERSHOOT,
    SHALLOWEST_TURN = 8, // the fewest terms in a step of a contraction, whose steps are narrow
};

// A value is in [-below, above]. Both are in the run-time sizes alone, and never negative.
typedef struct {
    const Size *below, *above;
} Reach;

typedef struct {
    const Module *module;
    Arena *arena;
    const Size *zero;
    const Size *buffers; // the elements of the plan's largest
    const Size *limit;   // what must stay below 2^31
    const Size *widest;  // of the current kernel's integers that outgrow the buffers; or NULL
    const Size *lengths; // the sum of its run-time sizes, and PADDING
    Table reaches;       // atom → Reach
    Table noted, limited;
} Survey;

// ---- Intervals ----

static Reach reach_of(Survey *survey, const Size *size);

static bool is_axis(const Symbol *symbol, const void *context)
{
    (void)context;
    return symbol->extent;
}

static bool has_axes(const Size *size)
{
    return size_find_symbol(size, is_axis, NULL);
}

// What has no axes stays exact: a chunk's length is the difference of two large positions.
static const Size *longest(Survey *survey, const Size *extent)
{
    return has_axes(extent) ? reach_of(survey, extent).above : extent;
}

static Reach find_reach(Survey *survey, const Atom *atom)
{
    if (atom->kind == ATOM_SYMBOL) {
        const Size *extent = atom->symbol->extent;
        return (Reach){survey->zero, extent ? longest(survey, extent) : atom->symbol->value};
    }
    Reach left = reach_of(survey, atom->left), right = reach_of(survey, atom->right);
    left.above = longest(survey, atom->left);
    right.above = longest(survey, atom->right);
    if (atom->kind == ATOM_MINIMUM)
        return (Reach){size_maximum(left.below, right.below),
                       size_minimum(left.above, right.above)};
    if (atom->kind == ATOM_MAXIMUM)
        return (Reach){size_minimum(left.below, right.below),
                       size_maximum(left.above, right.above)};
    if (has_axes(atom->right))
        return left;
    return (Reach){size_is_nonnegative(atom->left)
                       ? survey->zero
                       : size_plus(size_divide(left.below, atom->right), 1),
                   size_divide(left.above, atom->right)};
}

static Reach reach_of_atom(Survey *survey, const Atom *atom)
{
    const Reach *known = table_get_pointer(&survey->reaches, atom);
    if (known)
        return *known;
    Reach reach = find_reach(survey, atom);
    table_put_pointer(&survey->reaches, atom, arena_copy(survey->arena, &reach, sizeof reach));
    return reach;
}

static Reach reach_of_number(const Survey *survey, int64_t number)
{
    const Size *size = size_constant(survey->module->sizes, number);
    return number < 0 ? (Reach){size_times(size, -1), survey->zero} : (Reach){survey->zero, size};
}

static Reach multiply_reaches(Reach left, Reach right)
{
    return (Reach){
        size_add(size_multiply(left.below, right.above), size_multiply(left.above, right.below)),
        size_add(size_multiply(left.below, right.below), size_multiply(left.above, right.above))};
}

// Terms never cancel here, so this also holds each side of a comparison that is made of them.
static Reach reach_of(Survey *survey, const Size *size)
{
    Reach sum = reach_of_number(survey, size->constant);
    for (const Term *term = size->terms; term < size->terms + size->term_count; term++) {
        Reach product = reach_of_number(survey, term->coefficient);
        for (int f = 0; f < term->factor_count; f++)
            product = multiply_reaches(product, reach_of_atom(survey, term->factors[f]));
        sum = (Reach){size_add(sum.below, product.below), size_add(sum.above, product.above)};
    }
    return sum;
}

// ---- Sorting the bounds ----

// One size is so long that it outweighs any constant factor, and the others are as usual.
static int64_t value_when_large(const Symbol *symbol, void *large)
{
    return symbol == large ? 1 << 24 : TYPICAL_SIZE;
}

// Only a guess, between compiling the kernel again and refusing sizes near the buffers' limit. A
// bound within half as much again as the buffers refuses few sizes that they would allow.
static bool outgrows_buffers(const Survey *survey, const Size *bound)
{
    FOR_EACH (symbol, survey->module->symbols) {
        int64_t value = size_evaluate(bound, value_when_large, (void *)symbol) / 3 * 2;
        if (value > size_evaluate(survey->buffers, value_when_large, (void *)symbol) &&
            value > size_evaluate(symbol->value, value_when_large, (void *)symbol))
            return true;
    }
    return size_is_constant(bound);
}

static bool is_new(Table *seen, const void *key)
{
    bool known = table_get_pointer(seen, key);
    table_put_pointer(seen, key, key);
    return !known;
}

static void limit_to_32_bits(Survey *survey, const Size *bound)
{
    if (size_upper_bound(bound) > NARROW_LIMIT && is_new(&survey->limited, bound))
        survey->limit = size_maximum(survey->limit, bound);
}

static void note_bound(Survey *survey, const Size *bound)
{
    if (size_upper_bound(bound) <= NARROW_LIMIT || !is_new(&survey->noted, bound))
        return;
    if (size_is_below(bound, survey->lengths)) // as most are, and each call works out the limit
        limit_to_32_bits(survey, survey->lengths);
    else if (outgrows_buffers(survey, bound))
        survey->widest = survey->widest ? size_maximum(survey->widest, bound) : bound;
    else
        limit_to_32_bits(survey, bound);
}

// ---- What a kernel computes ----

static void note_value(Survey *survey, const Size *size);

// Sums and products may wrap around on their way to a result that fits. Other operations may not.
static void note_operands(Survey *survey, const Size *size)
{
    for (const Term *term = size->terms; term < size->terms + size->term_count; term++)
        for (int f = 0; f < term->factor_count; f++) {
            const Atom *atom = term->factors[f];
            if (atom->kind != ATOM_SYMBOL && is_new(&survey->noted, atom)) {
                note_value(survey, atom->left);
                note_value(survey, atom->right);
            }
        }
}

static void note_value(Survey *survey, const Size *size)
{
    Reach reach = reach_of(survey, size);
    note_bound(survey, reach.below);
    note_bound(survey, reach.above);
    note_operands(survey, size);
}

// Points are numbered by one flat index. Returns a bound on their count.
static const Size *note_axes(Survey *survey, SymbolList axes)
{
    const Size *count = size_constant(survey->module->sizes, 1);
    FOR_EACH (axis, axes) {
        count = size_multiply(count, longest(survey, axis->extent));
        note_operands(survey, axis->extent);
    }
    note_bound(survey, count);
    return count;
}

// An offset is inside its buffer wherever it is used.
static void note_stage(Survey *survey, const Stage *stage, ScalarList scalars)
{
    note_axes(survey, stage->axes);
    // An attention counts only the rows of its matrices, never the pairs of them.
    const Size *terms =
        note_axes(survey, stage->anchor == ANCHOR_ATTEND ? (SymbolList){0} : stage->reduced);
    if (stage->anchor == ANCHOR_CONTRACT && outgrows_buffers(survey, terms))
        limit_to_32_bits(survey, size_over(terms, SHALLOWEST_TURN));
    if (stage->loop)
        note_value(survey, stage->loop->extent);
    FOR_EACH (guard, stage->guards)
        note_value(survey, guard);
    FOR_EACH (store, stage->stores)
        note_operands(survey, store.access.offset);
    FOR_EACH (scalar, scalars) {
        FOR_EACH (guard, scalar->guards)
            note_value(survey, guard);
        if (scalar->kind == SCALAR_INDEX)
            note_value(survey, scalar->index);
        else if (scalar->kind == SCALAR_LOAD)
            note_operands(survey, scalar->access.offset);
    }
}

static bool is_random_counter(const Scalar *index, ScalarList scalars)
{
    FOR_EACH (scalar, scalars)
        if (scalar->kind == SCALAR_POINTWISE && scalar->opcode == OP_RANDOM &&
            scalar->operands[1] == index)
            return true;
    return false;
}

// An index that becomes an i32 must fit on every target. A random counter may wrap around.
static void limit_positions(Survey *survey, ScalarList scalars)
{
    const Size *end = size_constant(survey->module->sizes, INT32_MAX);
    FOR_EACH (scalar, scalars)
        if (scalar->kind == SCALAR_INDEX && scalar->element == ELEMENT_I32 &&
            !size_is_below(scalar->index, end) && !is_random_counter(scalar, scalars))
            limit_to_32_bits(survey, reach_of(survey, scalar->index).above);
}

static void survey_kernel(Survey *survey, Kernel *kernel, bool narrow)
{
    Arena *arena = survey->arena;
    survey->noted = (Table){.arena = arena};
    survey->widest = NULL;
    survey->lengths = size_plus(survey->zero, PADDING);
    FOR_EACH (symbol, survey->module->symbols)
        if (symbols_contain(kernel->sizes, symbol))
            survey->lengths = size_add(survey->lengths, symbol->value);
    FOR_EACH (part, kernel->parts) {
        if (narrow)
            note_axes(survey, part->tiles);
        FOR_EACH (stage, part->stages) {
            ScalarList scalars = stage_scalars(arena, stage);
            limit_positions(survey, scalars);
            if (narrow)
                note_stage(survey, stage, scalars);
        }
    }
    if (!survey->widest)
        return;
    kernel->excess = size_plus(survey->widest, -NARROW_LIMIT);
    limit_to_32_bits(survey, size_over(survey->widest, INT32_MAX)); // so that 64 bits do hold it
}

void prevent_overflow(Planner *planner)
{
    Plan *plan = planner->plan;
    Arena *arena = planner->scratch;
    Survey survey = {planner->module,
                     arena,
                     size_constant(planner->module->sizes, 0),
                     plan->largest_buffer,
                     plan->largest_buffer,
                     .reaches.arena = arena,
                     .limited.arena = arena};
    bool narrow = planner->target->has_narrow_indices;
    FOR_EACH (kernel, plan->kernels)
        survey_kernel(&survey, kernel, narrow);
    plan->largest_buffer = size_plus(survey.limit, narrow ? OVERSHOOT : 0);
}
