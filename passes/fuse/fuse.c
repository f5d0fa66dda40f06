// Fusion: opens a stage for each contraction, reduction and scatter, in order, and has the values
// around them stored or computed in place.
//
// Guarantees stages in an order that can run, in which a recurrence's are neighbours, with every
// access given by its index. Each is a kernel of its own.
#include "ir/tensor/words.h"
#include "passes/fuse/fuser.h"

#include <string.h>

static Site *insert_site(Fuser *fuser, Site site, const Site *previous)
{
    Site *inserted = arena_copy(fuser->scratch, &site, sizeof site);
    LIST_PUSH(fuser->arena, fuser->sites, inserted);
    Site **sites = fuser->sites.items;
    inserted->position = previous ? previous->position + 1 : 0;
    for (size_t i = fuser->sites.count - 1; i > inserted->position; i--) {
        sites[i] = sites[i - 1];
        sites[i]->position = i;
    }
    fuser->epoch++;
    return sites[inserted->position] = inserted;
}

static Site *last_site(const Fuser *fuser)
{
    return fuser->sites.count ? LIST_LAST(fuser->sites) : NULL;
}

Site *append_site(Fuser *fuser, Site site)
{
    return insert_site(fuser, site, last_site(fuser));
}

Site *open_site(Fuser *fuser, const Node *node, Site *previous)
{
    Site site = {.stage = NEW(fuser->arena, Stage), .first = node};
    int step_axis = -1;
    if (is_stepping(fuser, node)) {
        site.recurrence = fuser->opening->recurrence;
        site.stage->loop = fuser->step;
        step_axis = fuser->recurrences.step_axis[node->id];
        site.index.at[step_axis] =
            site.recurrence->scan->reverse
                ? size_subtract(size_plus(fuser->step->extent, -1), fuser->step->value)
                : fuser->step->value;
    }
    for (int position = 0; position < node->shape.rank; position++) {
        int axis = layout_axis(&node->layout, position);
        if (axis != step_axis)
            site.index.at[axis] =
                axes_add(fuser->sizes, &site.stage->axes, node->shape.extents[axis]);
    }
    if (node->origin.layer)
        add_layer(fuser->arena, &site.stage->layers, node->origin.layer);
    return insert_site(fuser, site, previous);
}

static void add_accumulator(Fuser *fuser, const Node *node, Site *site, Accumulator accumulator)
{
    NodeState *state = state_of(fuser, node);
    state->site = site;
    for (int d = 0; d < node->shape.rank; d++)
        state->index.at[d] =
            node->axes >> d & 1 ? size_constant(fuser->sizes, 0) : site->index.at[d];
    state->scalar = scalar_make(&fuser->planner->scalars,
                                (Scalar){SCALAR_ACCUMULATOR, node->element,
                                         .accumulator = (int)site->stage->accumulators.count});
    LIST_PUSH(fuser->arena, site->stage->accumulators, accumulator);
    fuser->epoch++;
}

// Packed weights are taken apart by the contraction itself, whatever that costs.
static void provide_packed(Fuser *fuser, Node *node)
{
    if (!opcode_is_pointwise(node->opcode))
        provide(fuser, node, USE_REPEATED);
    else
        for (int i = 0; i < node->operand_count; i++)
            provide_packed(fuser, node->operands[i]);
}

static void fuse_contraction(Fuser *fuser, Node *node)
{
    for (int i = 0; i < 2; i++)
        if (is_unpacked(node->operands[i]))
            provide_packed(fuser, node->operands[i]);
        else
            provide(fuser, node->operands[i],
                    fuser->planner->target->copies_operands ? USE_PROLOGUE : USE_LOADED);
    Site *site = open_site(fuser, node, last_site(fuser));
    site->stage->anchor = ANCHOR_CONTRACT;
    const Size *point[2 * MAX_RANK];
    memcpy(point, site->index.at, sizeof site->index.at);
    for (int d = 0; d < node->summed.rank; d++)
        point[node->shape.rank + d] =
            axes_add(fuser->sizes, &site->stage->reduced, node->summed.extents[d]);
    const Scalar *left = lower_mapped(fuser, site, node, 0, point);
    const Scalar *right = lower_mapped(fuser, site, node, 1, point);
    add_accumulator(fuser, node, site,
                    (Accumulator){COMBINE_SUM, scalar_binary(&fuser->planner->scalars, OP_MULTIPLY,
                                                             left, right)});
}

static bool reduces_alike(const Site *site, const Node *node)
{
    return site->stage->anchor == ANCHOR_REDUCE && site->first->axes == node->axes &&
           shape_equal(&site->first->operands[0]->shape, &node->operands[0]->shape);
}

static void fuse_reduction(Fuser *fuser, Node *node)
{
    Node *operand = node->operands[0];
    provide(fuser, operand, state_of(fuser, node)->compared ? USE_STORED : USE_ONCE);
    Site *site = find_sibling(fuser, node, operand, reduces_alike);
    if (!site) {
        site = open_site(fuser, node, last_site(fuser));
        site->stage->anchor = ANCHOR_REDUCE;
        for (int d = 0; d < node->shape.rank; d++)
            if (node->axes >> d & 1)
                site->index.at[d] =
                    axes_add(fuser->sizes, &site->stage->reduced, operand->shape.extents[d]);
    }
    if (node->origin.layer)
        add_layer(fuser->arena, &site->stage->layers, node->origin.layer);
    add_accumulator(fuser, node, site,
                    (Accumulator){node->combiner, lower_value(fuser, site, operand, &site->index)});
}

static void complete(Fuser *fuser, const Node *node, Site *last_writer)
{
    state_of(fuser, node)->site = last_writer;
    state_of(fuser, node)->stored = true;
    fuser->epoch++;
}

static void fuse_scatter(Fuser *fuser, Node *node)
{
    Node *updates = node->operands[0];
    provide(fuser, updates, USE_ONCE);
    provide(fuser, node->operands[1], USE_REPEATED);
    Site *clearing = open_site(fuser, node, NULL);
    const Scalar *zero = scalar_constant(&fuser->planner->scalars, node->element, (Number){0});
    LIST_PUSH(fuser->arena, clearing->stage->stores,
              (Store){access_at(place_of(fuser, node), &clearing->index), zero});

    Stage *stage = NEW(fuser->arena, Stage);
    *stage = (Stage){.anchor = ANCHOR_SCATTER, .layers = clearing->stage->layers};
    stage->layers.capacity = stage->layers.count;
    Site *site = append_site(fuser, (Site){.stage = stage, .first = node});
    for (int d = 0; d < updates->shape.rank; d++)
        site->index.at[d] = axes_add(
            fuser->sizes, index_map_find(&node->maps[0], d) >= 0 ? &stage->axes : &stage->reduced,
            updates->shape.extents[d]);
    LIST_PUSH(fuser->arena, stage->stores,
              (Store){lower_table_access(fuser, site, node, &site->index),
                      lower_value(fuser, site, updates, &site->index)});
    complete(fuser, node, site);
}

static void fuse_concat(Fuser *fuser, Node *node)
{
    Site *last_writer = NULL;
    for (int i = 0; i < node->operand_count; i++) {
        Node *operand = node->operands[i];
        bool shares = state_of(fuser, operand)->concat == node;
        for (int earlier = 0; earlier < i; earlier++)
            shares &= node->operands[earlier] != operand;
        if (shares)
            store(fuser, operand);
        Site *writer = shares ? state_of(fuser, operand)->site
                              : store_into(fuser, operand, slice_of_concat(fuser, node, i));
        last_writer =
            later_site(last_writer, site_seen_from(fuser, writer, recurrence_of(fuser, node)));
    }
    complete(fuser, node, last_writer);
}

static void fuse_node(Fuser *fuser, Node *node)
{
    NodeState *state = state_of(fuser, node);
    if (node->opcode == OP_CONTRACT)
        fuse_contraction(fuser, node);
    else if (node->opcode == OP_REDUCE)
        fuse_reduction(fuser, node);
    else if (node->opcode == OP_SCATTER_ADD)
        fuse_scatter(fuser, node);
    else if (node->opcode == OP_CONCAT)
        fuse_concat(fuser, node);
    else if (node->opcode == OP_VIEW || node->opcode == OP_RESHAPE)
        bound_indices(fuser, node);
    else if (node->opcode == OP_ATTEND)
        complete(fuser, node, fuse_attention(fuser, node));
    else if (node->opcode == OP_OVERWRITE)
        return; // see fill_rings

    bool does_work = node->operand_count && node->opcode != OP_VIEW && node->opcode != OP_RESHAPE &&
                     node->opcode != OP_SCAN && node->opcode != OP_STOP_GRADIENT;
    if (state->carried || (does_work && !fuser->fusing))
        store(fuser, node);
    FOR_EACH (buffer, state->assigned)
        if (state->place.buffer == buffer)
            store(fuser, node);
        else
            store_into(fuser, node, (Place){.buffer = buffer});
}

// Notes what the rest of the function asks of each value, before any is stored.
static void survey(Fuser *fuser, const Function *function)
{
    FOR_EACH (node, function->nodes) {
        for (int i = 0; i < node->operand_count; i++)
            state_of(fuser, node->operands[i])->users +=
                !i || node->operands[i] != node->operands[i - 1];
        if (node->opcode == OP_LOAD)
            place_of(fuser, node);
        if (node->opcode == OP_SCAN && recurrence_of(fuser, node))
            state_of(fuser, node->operands[1])->carried = true;
        if (node->opcode == OP_EQUAL && node->operands[1]->opcode == OP_REDUCE &&
            element_is_float(node->operands[1]->element))
            state_of(fuser, node->operands[1])->compared = true;
    }
    FOR_EACH (assignment, function->assignments) {
        if (assignment.value->opcode == OP_OVERWRITE)
            continue;
        const Node *node = assignment.value;
        NodeState *state = state_of(fuser, node);
        Buffer *buffer = assignment_buffer(fuser, assignment.variable);
        LIST_PUSH(fuser->arena, state->assigned, buffer);
        bool sums_need_room = node->opcode == OP_SCATTER_ADD && buffer->layout.stored;
        if (!state->place.buffer && node->opcode != OP_CONSTANT && !sums_need_room &&
            (!state->users || layout_equal(&node->layout, &buffer->layout, &node->shape)))
            state->place.buffer = buffer;
    }
    FOR_EACH (node, function->nodes)
        for (int i = 0; node->opcode == OP_CONCAT && fuser->fusing && i < node->operand_count;
             i++) {
            const Node *operand = node->operands[i];
            NodeState *state = state_of(fuser, operand);
            bool computed =
                operand->operand_count && operand->opcode != OP_VIEW && operand->opcode != OP_COPY;
            if (computed && !state->place.buffer && !state->concat &&
                layout_equal(&operand->layout, &node->layout, &operand->shape))
                state->concat = node;
        }
}

static void enter_recurrence(Fuser *fuser, const Recurrence *recurrence)
{
    fuser->opening = NULL;
    fuser->epoch++;
    if (!recurrence)
        return;
    fuser->opening = append_site(fuser, (Site){.recurrence = recurrence});
    fuser->step = symbol_create(fuser->sizes, "step",
                                recurrence->scan->shape.extents[recurrence->scan->axis]);
}

StageList form_stages(Planner *planner, const Function *function, bool fusing)
{
    Arena *arena = planner->scratch;
    Fuser fuser = {
        .planner = planner,
        .arena = planner->arena,
        .scratch = arena,
        .sizes = planner->module->sizes,
        .fusing = fusing,
        .states = NEW_ARRAY(arena, NodeState, function->nodes.count),
        .recurrences = find_recurrences(arena, planner->module, function),
        .epoch = 1,
        .variable_buffers.arena = arena,
        .staged_buffers.arena = arena,
        .attentions.arena = arena,
    };
    survey(&fuser, function);
    FOR_EACH (node, fuser.recurrences.order) {
        if (recurrence_of(&fuser, node) != (fuser.opening ? fuser.opening->recurrence : NULL))
            enter_recurrence(&fuser, recurrence_of(&fuser, node));
        fuse_node(&fuser, node);
    }
    enter_recurrence(&fuser, NULL);
    fill_rings(&fuser, function);
    FOR_EACH (site, fuser.sites)
        if (site->stage && site->stage->stores.count)
            LIST_PUSH(arena, fuser.stages, site->stage);
    commit_assignments(&fuser, function);
    return fuser.stages;
}

static void start_plan(Planner *planner, bool fusing)
{
    Plan *plan = planner->plan;
    StageList stages =
        form_stages(planner, module_find_function(planner->module, plan->name), fusing);
    FOR_EACH (stage, stages)
        plan_add_kernel(planner->arena, plan, plain_part(planner->arena, stage));
}

void fuse(Planner *planner)
{
    start_plan(planner, true);
}

void fuse_nothing(Planner *planner)
{
    start_plan(planner, false);
}
