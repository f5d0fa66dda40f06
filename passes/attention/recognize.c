// Makes an `attend` of attention that is written out, and bounds the keys of one that has only a
// mask. Runs before gradients are taken. A query whose scores are all -∞ keeps its result, be it
// NaN or 0. But a NaN in a key that the bounds hide no longer spreads, and one in a score is not
// cleared.
#include "ir/tensor/recurrence.h"
#include "passes/attention/bounds.h"
#include "passes/attention/groups.h"
#include "passes/attention/pattern.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

#include <math.h>

typedef struct {
    Pattern **patterns; // these two by the old node's id
    Node **rebuilt;
} Recognizer;

// An attention as far as the links so far make it. Its operands have no axis of groups yet.
typedef struct {
    Builder *builder;
    Node *const *rebuilt;
    Node *operands[ATTEND_MOST_OPERANDS];
    double scale;
    bool clears_nan, drops_weights;
} Draft;

static Node *operand_of(const Draft *draft, const Node *node, int position)
{
    return draft->rebuilt[node->operands[position]->id];
}

// A product's operand as a matrix of this shape, whose axis places[a] is the product's axis a.
static Node *read_as(Builder *builder, Node *operand, IndexMap map, Shape shape,
                     const Size *const *places)
{
    for (int d = 0; d < map.rank; d++)
        map.index[d] = size_apply(map.index[d], places);
    return build_view(builder, operand, shape, map, 0);
}

// An exporter may store the keys' scale as a tensor of one element. On the queries, it no longer
// stands between the keys and their repeats.
static void move_stored_scale(Builder *builder, Node **queries, Node **keys)
{
    Node *scale = (*keys)->opcode == OP_MULTIPLY ? (*keys)->operands[1] : NULL;
    if (!scale || scale->opcode == OP_CONSTANT ||
        !size_is(shape_count(builder->module->sizes, &scale->shape), 1) ||
        !shape_equal(&(*keys)->operands[0]->shape, &(*keys)->shape))
        return;
    *queries = build_multiply(builder, *queries, build_reshape(builder, scale, (Shape){0}));
    *keys = (*keys)->operands[0];
}

static void read_queries_and_keys(Draft *draft, const Pattern *pattern)
{
    const Node *scores = pattern->scores;
    int rank = scores->shape.rank, sides[] = {pattern->query_side, 1 - pattern->query_side};
    Node *given[] = {operand_of(draft, scores, sides[0]), operand_of(draft, scores, sides[1])};
    move_stored_scale(draft->builder, &given[ATTEND_QUERIES], &given[ATTEND_KEYS]);
    for (int i = ATTEND_QUERIES; i <= ATTEND_KEYS; i++) {
        IndexMap places = index_map_identity(draft->builder->module->sizes, rank + 1);
        places.index[rank] = places.index[rank - 1];
        places.index[rank - 1] = places.index[rank - 2];
        Shape shape = scores->shape;
        shape.extents[rank + ROW_AXIS] = extent_from_end(scores, i == ATTEND_KEYS ? -1 : -2);
        shape.extents[rank + DEPTH_AXIS] = scores->summed.extents[0];
        draft->operands[i] =
            read_as(draft->builder, given[i], scores->maps[sides[i]], shape, places.index);
    }
}

// Where each axis of the second product is in the mix: [the weights' leading axes, query, depth].
static IndexMap mix_places(SizePool *sizes, const Pattern *pattern, const Size **depth)
{
    const Node *mix = pattern->mix;
    IndexMap places = {.rank = mix->shape.rank};
    for (int axis = 0; axis < places.rank; axis++) {
        int place = index_map_find(&pattern->mix->maps[1 - pattern->value_side], axis);
        if (place < 0 && !size_is(mix->shape.extents[axis], 1)) {
            place = places.rank + DEPTH_AXIS;
            *depth = mix->shape.extents[axis];
        }
        places.index[axis] = place < 0 ? size_constant(sizes, 0) : size_axis(sizes, place);
    }
    return places;
}

static void read_values(Draft *draft, const Pattern *pattern)
{
    SizePool *sizes = draft->builder->module->sizes;
    Shape shape = draft->operands[ATTEND_KEYS]->shape;
    IndexMap places = mix_places(sizes, pattern, &shape.extents[shape.rank + DEPTH_AXIS]);
    places.index[shape.rank] = size_axis(sizes, shape.rank + ROW_AXIS);
    draft->operands[ATTEND_VALUES] =
        read_as(draft->builder, operand_of(draft, pattern->mix, pattern->value_side),
                pattern->mix->maps[pattern->value_side], shape, places.index);
}

// ---- Links ----

static Node *regroup(Builder *builder, Node *x, AttendOperand which, const Node *link)
{
    const Shape *from = &link->operands[0]->shape;
    Shape before = x->shape, after = link->shape;
    if (link->opcode == OP_VIEW) {
        after.extents[after.rank + ROW_AXIS] =
            extent_from_end(link, which == ATTEND_KEYS ? -1 : -2);
        for (int d = 0; d < after.rank; d++)
            if (size_is(before.extents[d], 1) || (which <= ATTEND_KEYS && d == after.rank - 1))
                after.extents[d] = before.extents[d];
        return build_view(builder, x, after, link->maps[0], 0);
    }
    for (int d = 0; d < from->rank + ROW_AXIS; d++)
        before.extents[d] = from->extents[d];
    for (int d = ROW_AXIS; d < 0; d++)
        after.extents[after.rank + d] = extent_from_end(x, d);
    return build_reshape(builder, build_broadcast(builder, x, before), after);
}

static void apply_scale(Draft *draft, Opcode opcode, Node *factor)
{
    Node **queries = &draft->operands[ATTEND_QUERIES], **bias = &draft->operands[ATTEND_BIAS];
    if (factor->opcode == OP_CONSTANT && isnormal(factor->number.real))
        draft->scale *= opcode == OP_DIVIDE ? 1 / factor->number.real : factor->number.real;
    else
        *queries = build_binary(draft->builder, opcode, *queries, factor);
    if (*bias)
        *bias = build_binary(draft->builder, opcode, *bias, factor);
}

// Joins `more` to an operand that may still be NULL.
static void join(Draft *draft, AttendOperand which, Opcode opcode, Node *more)
{
    Node **operand = &draft->operands[which];
    *operand = *operand ? build_binary(draft->builder, opcode, *operand, more) : more;
}

// The link's select, with `kept` for the scores or the weights.
static Node *select_again(const Draft *draft, Link link, Node *kept)
{
    Node *other = operand_of(draft, link.node, 3 - link.side);
    return build_select(draft->builder, operand_of(draft, link.node, 0),
                        link.side == 1 ? kept : other, link.side == 1 ? other : kept);
}

static void apply_link(Draft *draft, Link link)
{
    Builder *builder = draft->builder;
    Node **operands = draft->operands;
    const Node *node = link.node;
    Node *other = node->operand_count == 2 ? operand_of(draft, node, 1 - link.side) : NULL;
    switch (link.kind) {
    case LINK_REGROUP:
        for (int i = 0; i < ATTEND_OPERAND_COUNT; i++)
            if (operands[i] && operands[i]->shape.rank)
                operands[i] = regroup(builder, operands[i], i, node);
        break;
    case LINK_SCALE:
        apply_scale(draft, node->opcode, operand_of(draft, node, 1 - link.side));
        break;
    case LINK_SHIFT:
        join(draft, ATTEND_BIAS, OP_ADD,
             node->opcode == OP_ADD ? other : build_unary(builder, OP_NEGATE, other));
        break;
    case LINK_REPLACE:
        other = operand_of(draft, node, 0);
        join(draft, ATTEND_SCORED, OP_MINIMUM, link.side == 1 ? other : build_not(builder, other));
        other = operands[ATTEND_BIAS];
        operands[ATTEND_BIAS] =
            select_again(draft, link, other ? other : build_constant(builder, node->element, 0));
        break;
    case LINK_CLEAR_NAN:
        draft->clears_nan = true;
        break;
    case LINK_WEIGH:
        join(draft, ATTEND_FACTOR, OP_MULTIPLY, other);
        break;
    case LINK_DROP:
        join(draft, ATTEND_FACTOR, OP_MULTIPLY,
             select_again(draft, link, build_constant(builder, node->element, 1)));
        draft->drops_weights = true;
        break;
    }
}

// ---- The result ----

static Node *spoil_blank_rows(Builder *builder, Node *mix)
{
    Node *statistics = build_attend_sibling(builder, mix, YIELD_STATISTICS, NULL);
    Node *inverse = build_statistic(builder, statistics, STATISTIC_INVERSE);
    return build_select(builder, build_with_constant(builder, OP_EQUAL, inverse, 0),
                        build_constant(builder, mix->element, NAN), mix);
}

static Node *as_product(Builder *builder, const Pattern *pattern, Node *mix)
{
    SizePool *sizes = builder->module->sizes;
    Shape shape = pattern->mix->operands[1 - pattern->value_side]->shape;
    IndexMap places = mix_places(sizes, pattern, &shape.extents[shape.rank + DEPTH_AXIS]);
    IndexMap map = {.rank = shape.rank};
    for (int d = 0; d < map.rank; d++) {
        int axis = index_map_find(&places, d);
        map.index[d] = axis < 0 ? size_constant(sizes, 0) : size_axis(sizes, axis);
    }
    return build_view(builder, build_reshape(builder, mix, shape), pattern->mix->shape, map, 0);
}

static Node *build_pattern(Builder *builder, const Pattern *pattern, Node *const *rebuilt)
{
    Draft draft = {builder, rebuilt, .scale = 1};
    Node **operands = draft.operands;
    read_queries_and_keys(&draft, pattern);
    FOR_EACH (link, pattern->links)
        apply_link(&draft, link);
    read_values(&draft, pattern);
    draft.scale *= form_groups(builder, operands);
    for (int i = ATTEND_SCORED; i <= ATTEND_FACTOR; i++)
        operands[i] = to_groups(builder, operands[i], operands[ATTEND_QUERIES]);
    bool gives_nan = bound_keys(builder, operands) && !draft.clears_nan;
    if (gives_nan && draft.drops_weights)
        return NULL; // whether a row's NaN is all dropped depends on each of its weights
    Node *mix = build_attend(builder, YIELD_MIX, draft.scale, operands);
    return as_product(builder, pattern, gives_nan ? spoil_blank_rows(builder, mix) : mix);
}

static bool has_only_mask(const Node *node)
{
    Node *const *operands = node->operands;
    return node->opcode == OP_ATTEND && node->operand_count == ATTEND_OPERAND_COUNT &&
           operands[ATTEND_BIAS]->shape.rank && operands[ATTEND_FIRST]->opcode == OP_CONSTANT &&
           operands[ATTEND_END]->opcode == OP_CONSTANT &&
           operands[ATTEND_FIRST]->number.integer <= 0 &&
           operands[ATTEND_END]->number.integer == INT32_MAX;
}

static Node *build_bounded(Builder *builder, const Node *attend, Node *const *given)
{
    Node *operands[ATTEND_MOST_OPERANDS] = {0};
    for (int i = 0; i < ATTEND_OPERAND_COUNT; i++)
        operands[i] = i == ATTEND_FIRST || i == ATTEND_END ? NULL : given[i];
    bound_keys(builder, operands);
    return build_attend(builder, attend->yield, attend->number.real, operands);
}

static Node *recognize(Builder *builder, const Node *node, Node *const *operands, void *context)
{
    Recognizer *recognizer = context;
    const Pattern *pattern = recognizer->patterns[node->id];
    Node *result = pattern               ? build_pattern(builder, pattern, recognizer->rebuilt)
                   : has_only_mask(node) ? build_bounded(builder, node, operands)
                                         : NULL;
    return recognizer->rebuilt[node->id] = result ? result : build_like(builder, node, operands);
}

// With weights for keys or values, these are dense layers, whose packed products are faster.
static bool is_worthwhile(const Pattern *pattern, const bool *fixed)
{
    return !fixed[pattern->scores->operands[1 - pattern->query_side]->id] &&
           !fixed[pattern->mix->operands[pattern->value_side]->id];
}

static void recognize_in(Module *module, Function *function)
{
    Arena *arena = module->arena;
    const int *uses = count_uses(arena, function);
    const bool *fixed = find_fixed_values(module, function);
    Recurrences recurrences = find_recurrences(arena, module, function);
    Recognizer recognizer = {NEW_ARRAY(arena, Pattern *, function->nodes.count),
                             NEW_ARRAY(arena, Node *, function->nodes.count)};
    bool found = false;
    FOR_EACH (node, function->nodes) {
        Pattern pattern;
        if (!recurrences.recurrence_of[node->id] && match_attention(module, uses, node, &pattern) &&
            is_worthwhile(&pattern, fixed))
            recognizer.patterns[node->id] = arena_copy(arena, &pattern, sizeof pattern);
        found |= recognizer.patterns[node->id] || has_only_mask(node);
    }
    if (found)
        rewrite_function(module, function, recognize, &recognizer);
}

void recognize_attention(Module *module)
{
    FOR_EACH (function, module->functions)
        recognize_in(module, function);
}
