// Gives an attention its stage. The matrices come from memory, where the kernels read them in
// place. Masks, biases and dropout are computed in the kernel, score by score.
#include "ir/kernel/attention.h"
#include "passes/fuse/fuser.h"

#include <string.h>

// A matrix's last two axes. ALONG_COUNT stands for an extent of 1.
typedef struct {
    AttentionAxis rows, columns;
} Sides;

static Sides operand_sides(Yield yield, AttendOperand which)
{
    static const Sides common[ATTEND_OPERAND_COUNT] = {
        [ATTEND_QUERIES] = {ALONG_QUERIES, ALONG_DEPTH},
        [ATTEND_KEYS] = {ALONG_KEYS, ALONG_DEPTH},
        [ATTEND_VALUES] = {ALONG_KEYS, ALONG_VALUE_DEPTH},
        [ATTEND_FIRST] = {ALONG_QUERIES, ALONG_COUNT},
        [ATTEND_END] = {ALONG_QUERIES, ALONG_COUNT},
        [ATTEND_SCORED] = {ALONG_QUERIES, ALONG_KEYS},
        [ATTEND_BIAS] = {ALONG_QUERIES, ALONG_KEYS},
        [ATTEND_FACTOR] = {ALONG_QUERIES, ALONG_KEYS},
    };
    static const Sides past[] = {
        {ALONG_SLOTS, ALONG_DEPTH}, {ALONG_SLOTS, ALONG_VALUE_DEPTH}, {ALONG_COUNT, ALONG_COUNT}};
    static const Sides saved[] = {{ALONG_QUERIES, ALONG_VALUE_DEPTH},
                                  {ALONG_QUERIES, ALONG_STATISTICS},
                                  {ALONG_QUERIES, ALONG_COUNT}};
    if (which < ATTEND_OPERAND_COUNT)
        return common[which];
    return (yield_is_gradient(yield) ? saved : past)[which - ATTEND_OPERAND_COUNT];
}

static Sides result_sides(Yield yield)
{
    return yield == YIELD_MIX          ? (Sides){ALONG_QUERIES, ALONG_VALUE_DEPTH}
           : yield == YIELD_STATISTICS ? (Sides){ALONG_QUERIES, ALONG_STATISTICS}
                                       : operand_sides(yield, yield - YIELD_QUERY_GRADIENT);
}

static Index index_for(const Fuser *fuser, const Site *site, const Node *node, Sides sides)
{
    Index index = site->index;
    int rank = node->shape.rank;
    AttentionAxis last[] = {ALONG_GROUP, sides.rows, sides.columns};
    for (int d = 0; d < rank; d++)
        if (size_is(node->shape.extents[d], 1))
            index.at[d] = size_constant(fuser->sizes, 0);
        else if (d >= rank + GROUP_AXIS)
            index.at[d] = attention_axis(site->stage, last[d - rank - GROUP_AXIS])->value;
    return index;
}

static bool is_matrix(const Fuser *fuser, const Stage *stage, const Access *access,
                      AttentionAxis columns)
{
    const Buffer *buffer = access->buffer;
    const Size *offset =
        layout_offset(fuser->sizes, &buffer->layout, &buffer->shape, access->index);
    FOR_EACH (axis, stage->reduced) {
        if (!size_depends_on(offset, axis)) {
            if (axis_index == columns && !size_is(axis->extent, 1))
                return false;
            continue;
        }
        const Size *step = size_coefficient(offset, axis);
        if (!step || (axis_index == columns && !size_is(step, 1)))
            return false;
        FOR_EACH (other, stage->reduced)
            if (size_depends_on(step, other))
                return false;
    }
    return !access->displacement;
}

static Place row_major_place(Fuser *fuser, const Node *node)
{
    return (Place){.buffer = buffer_create(fuser->arena, node_label(fuser->arena, node),
                                           node->element, node->shape, (Layout){0})};
}

static const Scalar *lower_matrix(Fuser *fuser, Site *site, Node *operand, Sides sides)
{
    provide(fuser, operand, USE_LOADED);
    Index index = index_for(fuser, site, operand, sides);
    const Scalar *load = lower_value(fuser, site, operand, &index);
    if (load->kind == SCALAR_LOAD && !load->guards.count &&
        is_matrix(fuser, site->stage, &load->access, sides.columns))
        return load;
    NodeState *state = state_of(fuser, operand);
    if (!state->matrix.buffer) {
        state->matrix = row_major_place(fuser, operand);
        store_into(fuser, operand, state->matrix);
    }
    return scalar_make(
        &fuser->planner->scalars,
        (Scalar){SCALAR_LOAD, operand->element, .access = access_at(state->matrix, &index)});
}

// What is as large as the scores is never stored for their sake, whatever it costs to compute.
static void provide_per_score(Fuser *fuser, Node *node, int64_t scores, Table *seen)
{
    const NodeState *state = state_of(fuser, node);
    if (state->stored || table_get_pointer(seen, node))
        return;
    table_put_pointer(seen, node, node);
    if (state->site || size_typical(shape_count(fuser->sizes, &node->shape)) < scores) {
        provide(fuser, node, USE_REPEATED);
        return;
    }
    for (int i = 0; i < node->operand_count; i++)
        if (node->opcode == OP_GATHER && i == 0)
            store(fuser, node->operands[i]);
        else
            provide_per_score(fuser, node->operands[i], scores, seen);
}

static Site *site_with_axes(Fuser *fuser, const Node *node)
{
    Site *site = NEW(fuser->arena, Site);
    *site = (Site){.stage = NEW(fuser->arena, Stage), .first = node};
    *site->stage = (Stage){.anchor = ANCHOR_ATTEND, .scale = node->number.real};
    for (int d = 0; d < node->shape.rank + GROUP_AXIS; d++)
        site->index.at[d] = axes_add(fuser->sizes, &site->stage->axes, node->shape.extents[d]);
    Node *const *operands = node->operands;
    const Size *extents[ALONG_COUNT] = {
        [ALONG_GROUP] = extent_from_end(operands[ATTEND_QUERIES], GROUP_AXIS),
        [ALONG_QUERIES] = extent_from_end(operands[ATTEND_QUERIES], ROW_AXIS),
        [ALONG_KEYS] = extent_from_end(operands[ATTEND_KEYS], ROW_AXIS),
        [ALONG_SLOTS] = attend_has_past(node)
                            ? extent_from_end(operands[ATTEND_PAST_KEYS], ROW_AXIS)
                            : size_constant(fuser->sizes, 0),
        [ALONG_DEPTH] = extent_from_end(operands[ATTEND_KEYS], DEPTH_AXIS),
        [ALONG_VALUE_DEPTH] = extent_from_end(operands[ATTEND_VALUES], DEPTH_AXIS),
        [ALONG_STATISTICS] = size_constant(fuser->sizes, STATISTIC_COUNT),
    };
    for (int axis = 0; axis < ALONG_COUNT; axis++)
        LIST_PUSH(fuser->arena, site->stage->reduced,
                  symbol_create(fuser->sizes, "axis", extents[axis]));
    if (node->origin.layer)
        add_layer(fuser->arena, &site->stage->layers, node->origin.layer);
    return site;
}

static Site *open_attention(Fuser *fuser, const Node *node)
{
    Site *site = site_with_axes(fuser, node);
    Stage *stage = site->stage;
    int64_t scores = size_typical(size_multiply(attention_axis(stage, ALONG_QUERIES)->extent,
                                                attention_axis(stage, ALONG_KEYS)->extent));
    for (int i = 0; i < node->operand_count; i++) {
        Node *operand = node->operands[i];
        Sides sides = operand_sides(node->yield, i);
        if (attend_operand_is_matrix(node->yield, i)) {
            LIST_PUSH(fuser->arena, stage->operands, lower_matrix(fuser, site, operand, sides));
            continue;
        }
        if (sides.columns == ALONG_KEYS)
            provide_per_score(fuser, operand, scores, &(Table){.arena = fuser->scratch});
        else
            provide(fuser, operand, USE_ONCE);
        Index index = index_for(fuser, site, operand, sides);
        LIST_PUSH(fuser->arena, stage->operands, lower_value(fuser, site, operand, &index));
    }
    return append_site(fuser, *site);
}

// The stage of an earlier node that has the same operands and sweep, or else a new one.
static Site *attention_site(Fuser *fuser, const Node *node)
{
    intptr_t key[ATTEND_MOST_OPERANDS + 2] = {sweep_for(node->yield), node->number.integer};
    memcpy(key + 2, node->operands, node->operand_count * sizeof *node->operands);
    Site *site = table_get(&fuser->attentions, key, sizeof key);
    bool is_free = site != NULL;
    for (size_t i = 0; site && i < site->stage->stores.count; i++)
        is_free &= site->stage->stores.items[i].value->accumulator != (int)node->yield;
    if (!is_free)
        table_put(&fuser->attentions, key, sizeof key, site = open_attention(fuser, node));
    return site;
}

Site *fuse_attention(Fuser *fuser, Node *node)
{
    Site *site = attention_site(fuser, node);
    Sides sides = result_sides(node->yield);
    Index index = index_for(fuser, site, node, sides);
    Access access = access_at(place_of(fuser, node), &index);
    if (!is_matrix(fuser, site->stage, &access, sides.columns)) {
        NodeState *state = state_of(fuser, node);
        state->concat = NULL;
        state->place = row_major_place(fuser, node);
        access = access_at(state->place, &index);
    }
    Scalar yielded = {SCALAR_ACCUMULATOR, node->element, .accumulator = (int)node->yield};
    LIST_PUSH(fuser->arena, site->stage->stores,
              (Store){access, scalar_make(&fuser->planner->scalars, yielded)});
    return site;
}
