// Decides which values go to memory. The rest are computed where they are read, as a prologue.
//
// A value is stored when a reader needs it to be. If it can, it is stored from the epilogue of the
// last stage that it depends on, so that what that stage accumulated never is.
#include "passes/fuse/fuser.h"

// The most that a reader pays, in recompute_cost, rather than have the value stored. A load
// counts 1.
enum {
    REPEATED_COST = 4, // for every use of an element: a scale, a shift and one of their loads
    PROLOGUE_COST = 8, // once for each tile of a contraction: a norm and a relu
    SCALAR_COST = 12,  // one number, which the C compiler moves out of the loops
    SHARED_COST = 28,  // once by each reader: a few exponentials, about what a trip to memory costs
};

// How much one stage takes on for readers that could have their own.
enum {
    SIBLING_STORES = 8, // more would crowd the registers
    SLICE_STORES = 16,  // into a concat, which needs only one pointer
    // Each search for such a stage ends here, which keeps compile time linear in a chain's length.
    SIBLING_SEARCH_COST = 200,
};

Place place_of(Fuser *fuser, const Node *node)
{
    NodeState *state = state_of(fuser, node);
    if (state->place.buffer)
        return state->place;
    if (node->opcode == OP_LOAD)
        return state->place = (Place){.buffer = variable_buffer(fuser, node->variable)};
    if (!state->concat)
        return state->place =
                   (Place){.buffer = buffer_create(fuser->arena, node_label(fuser->arena, node),
                                                   node->element, node->shape, node->layout)};
    int which = 0;
    while (state->concat->operands[which] != node)
        which++;
    return state->place = slice_of_concat(fuser, state->concat, which);
}

Place slice_of_concat(Fuser *fuser, const Node *concat, int which)
{
    Place place = place_of(fuser, concat);
    const Size **shift = &place.shift[concat->axis];
    for (int i = 0; i < which; i++) {
        const Size *extent = concat->operands[i]->shape.extents[concat->axis];
        *shift = *shift ? size_add(*shift, extent) : extent;
    }
    return place;
}

static bool is_in_memory(const Fuser *fuser, const Node *node)
{
    return node->opcode == OP_LOAD || state_of(fuser, node)->stored;
}

static bool is_view(const Node *node)
{
    return node->opcode == OP_VIEW || node->opcode == OP_RESHAPE || node->opcode == OP_SCAN;
}

// A broadcast or an overlapping window at least doubles them, and padding adds only a few.
static bool has_more_elements(const Fuser *fuser, const Node *user, const Node *operand)
{
    double count = (double)size_typical(shape_count(fuser->sizes, &user->shape));
    return count > 0 &&
           count >= 1.5 * (double)size_typical(shape_count(fuser->sizes, &operand->shape));
}

// What the node needs of an operand, when it is itself computed in place for this use.
static void provide_operand(Fuser *fuser, const Node *node, int which, Use use)
{
    Node *operand = node->operands[which];
    if (node->opcode == OP_GATHER && which == 0) {
        store(fuser, operand);
    } else if (node->opcode == OP_SCAN && which == 1 && is_stepping(fuser, node)) {
        return; // stored when the recurrence reaches it
    } else if (node->opcode == OP_SCAN && which == 0) {
        provide(fuser, operand, operand->opcode == OP_CONSTANT ? USE_ONCE : USE_REPEATED);
    } else {
        provide(fuser, operand,
                use < USE_REPEATED && has_more_elements(fuser, node, operand) ? USE_REPEATED : use);
    }
}

static bool fills_with_zero(const Node *node)
{
    const Node *filler = node->opcode == OP_SCAN ? node->operands[0] : node;
    return (filler->opcode == OP_CONSTANT || filler == node) && filler->number.integer == 0;
}

static int affordable_cost(Fuser *fuser, const Node *node, Use use)
{
    if (use == USE_ONCE)
        return state_of(fuser, node)->users > 1 || trace(fuser, node)->at_home ? SHARED_COST
                                                                               : INT32_MAX;
    if (size_is(shape_count(fuser->sizes, &node->shape), 1))
        return SCALAR_COST;
    return use == USE_PROLOGUE ? PROLOGUE_COST : REPEATED_COST;
}

// The only operand that keeps the node from being computed out of memory, if others read it too.
// Storing that, such as the input of an activation, serves them all.
static bool has_shared_pending_operand(Fuser *fuser, const Node *node)
{
    const Node *pending = NULL;
    for (int i = 0; i < node->operand_count; i++)
        if (trace(fuser, node->operands[i])->pending) {
            if (pending && pending != node->operands[i])
                return false;
            pending = node->operands[i];
        }
    return pending && state_of(fuser, pending)->users > 1;
}

static bool must_store(Fuser *fuser, Node *node, Use use)
{
    if (state_of(fuser, node)->site || node->opcode == OP_COPY)
        return true;
    if (is_view(node))
        return use == USE_LOADED && !fills_with_zero(node);
    if (use >= USE_STORED)
        return true;
    const Trace *needs = trace(fuser, node);
    if (needs->pending && needs->at_home)
        return use != USE_ONCE || !has_shared_pending_operand(fuser, node);
    int affordable = affordable_cost(fuser, node, use);
    return node->operand_count && affordable < INT32_MAX &&
           recompute_cost(fuser, node, affordable, NULL) > affordable;
}

void provide(Fuser *fuser, Node *node, Use use)
{
    NodeState *state = state_of(fuser, node);
    if (is_in_memory(fuser, node) || state->provided >= use)
        return;
    state->provided = use;
    // What the operands store may bring the node's own cost down.
    if (!state->site && !is_view(node) && use < USE_STORED && !trace(fuser, node)->at_home)
        for (int i = 0; i < node->operand_count; i++)
            provide_operand(fuser, node, i, USE_ONCE);
    if (must_store(fuser, node, use)) {
        store(fuser, node);
        return;
    }
    for (int i = 0; i < node->operand_count; i++)
        provide_operand(fuser, node, i, is_view(node) ? use : USE_ONCE);
}

// Provides what the node reads from before its home, and follows the rest within it.
static void provide_epilogue(Fuser *fuser, const Node *node, const Site *home, Table *seen)
{
    if (state_of(fuser, node)->site || table_get_pointer(seen, node))
        return;
    table_put_pointer(seen, node, node);
    for (int i = 0; i < node->operand_count; i++)
        if (trace(fuser, node->operands[i])->latest == home)
            provide_epilogue(fuser, node->operands[i], home, seen);
        else
            provide_operand(fuser, node, i, USE_ONCE);
}

Site *find_sibling(Fuser *fuser, const Node *node, Node *operand, SiteTest *fits)
{
    if (!fuser->fusing || fuser->preparing_epilogue)
        return NULL;
    const Recurrence *recurrence = is_stepping(fuser, node) ? fuser->opening->recurrence : NULL;
    Site *latest = last_needed_site(fuser, node, operand);
    size_t most_stores = state_of(fuser, node)->concat ? SLICE_STORES : SIBLING_STORES;
    NodeList sources = {0};
    recompute_cost(fuser, operand, SIBLING_SEARCH_COST, &sources);
    FOR_EACH (source, sources) {
        if (has_more_elements(fuser, operand, source))
            continue;
        FOR_EACH_REVERSED (site, state_of(fuser, source)->readers)
            if (site != latest && later_site(latest, site) == site &&
                site->recurrence == recurrence &&
                site->stage->stores.count + site->stage->accumulators.count < most_stores &&
                fits(site, node))
                return site;
    }
    return NULL;
}

static bool has_same_elements(const Site *site, const Node *node)
{
    return site->stage->anchor == ANCHOR_NONE && shape_equal(&site->first->shape, &node->shape) &&
           layout_equal(&site->first->layout, &node->layout, &node->shape);
}

static Site *choose_site(Fuser *fuser, Node *node, Index *index)
{
    if (!trace(fuser, node)->at_home && !state_of(fuser, node)->site)
        for (int i = 0; i < node->operand_count; i++)
            provide_operand(fuser, node, i, USE_ONCE);

    // Providing may have opened a stage that is now its home.
    Trace needs = *trace(fuser, node);
    if (needs.at_home) {
        fuser->preparing_epilogue++;
        provide_epilogue(fuser, node, needs.latest, &(Table){.arena = fuser->scratch});
        fuser->preparing_epilogue--;
        *index = needs.index;
        return needs.latest;
    }
    Site *site = find_sibling(fuser, node, node, has_same_elements);
    if (!site)
        site = open_site(fuser, node, last_needed_site(fuser, node, node));
    *index = site->index;
    return site;
}

static Site *add_store(Fuser *fuser, Node *node, Place place, Index *index)
{
    Site *site = choose_site(fuser, node, index);
    LIST_PUSH(fuser->arena, site->stage->stores,
              (Store){access_at(place, index), lower_value(fuser, site, node, index)});
    return site;
}

Site *store_into(Fuser *fuser, Node *node, Place place)
{
    return add_store(fuser, node, place, &(Index){0});
}

void store(Fuser *fuser, Node *node)
{
    if (is_in_memory(fuser, node))
        return;
    NodeState *state = state_of(fuser, node);
    Index index;
    Site *site = add_store(fuser, node, place_of(fuser, node), &index);
    state->site = site;
    state->index = index;
    state->scalar = LIST_LAST(site->stage->stores).value;
    state->stored = true;
    fuser->epoch++;
}
