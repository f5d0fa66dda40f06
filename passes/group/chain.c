// Groups stages into parts. A chain starts at the first stage left and takes in each later one that
// reads its results row by row, for as long as the target finds that it pays.
//
// Guarantees parts in an order that can run. A recurrence is one part, or else a part per stage.
#include "passes/group/chain.h"

// Bounds on the search, which keep compile time linear in the number of layers. A part of 48 stages
// has saved nearly all the launches that it could, and a reader is seldom two layers' stages away.
enum { MOST_PARTICIPANTS = 48, MOST_PASSED_OVER = 24 };

typedef struct {
    Planner *planner;
    RowFinder finder;
    ParticipantList waiting; // taken ones have no stage
    Table read_counts;       // by buffer: the loads of it in the whole function

    // The chain being grown.
    Arena *arena;
    ParticipantList participants;
    Chain chain;
    Tiling tiling;
    const char *reason;
    Table written;                   // by the participants
    Table later_written, later_read; // by what must run after it: those passed over, and combining
} Grouper;

// A stage, or all those of a recurrence.
static ParticipantList unit_at(const Grouper *grouper, size_t first)
{
    ParticipantList unit = {grouper->waiting.items + first, 1, 1};
    const Symbol *loop = unit.items->stage->loop;
    while (loop && first + unit.count < grouper->waiting.count && unit.items[unit.count].stage &&
           unit.items[unit.count].stage->loop == loop)
        unit.capacity = ++unit.count;
    return unit;
}

static void note_buffers(ParticipantList unit, Table *written, Table *read)
{
    FOR_EACH (participant, unit) {
        FOR_EACH (store, participant.stage->stores)
            table_put_pointer(written, store.access.buffer, participant.stage);
        FOR_EACH (load, participant.loads)
            if (read)
                table_put_pointer(read, load->access.buffer, participant.stage);
    }
}

static bool reads_any(ParticipantList unit, const Table *buffers)
{
    FOR_EACH (participant, unit)
        FOR_EACH (load, participant.loads)
            if (table_get_pointer(buffers, load->access.buffer))
                return true;
    return false;
}

// Only a variable has a value that a store replaces; a concat's writers fill different slices.
static bool replaces_any(ParticipantList unit, const Table *buffers)
{
    FOR_EACH (participant, unit)
        FOR_EACH (store, participant.stage->stores)
            if (store.access.buffer->variable && table_get_pointer(buffers, store.access.buffer))
                return true;
    return false;
}

static int64_t loads_within(ParticipantList participants, const Buffer *buffer)
{
    int64_t count = 0;
    FOR_EACH (participant, participants)
        FOR_EACH (load, participant.loads)
            count += load->access.buffer == buffer;
    return count;
}

static void count_local_bytes(const Grouper *grouper, ParticipantList participants, Chain *chain)
{
    SizePool *sizes = grouper->planner->module->sizes;
    FOR_EACH (participant, participants)
        FOR_EACH (store, participant.stage->stores) {
            const Buffer *buffer = store.access.buffer;
            TileReach reach =
                chain->reaches ? chain->reaches[participant_index] : (TileReach){.scale = 1};
            const int64_t *reads = table_get_pointer(&grouper->read_counts, buffer);
            int64_t within = reads ? loads_within(participants, buffer) : 0;
            if (!within || (!has_halo(reach) && (buffer->variable || *reads != within)))
                continue;
            SymbolList own = participant.stage->axes;
            FOR_EACH (row, chain->row_axes[participant_index])
                own = axes_replace(grouper->arena, own, row, NULL, NULL);
            const Size *count = axes_count(sizes, own);
            int64_t bytes =
                size_is_constant(count) ? count->constant * element_bytes(buffer->element) : 0;
            chain->local_bytes_per_row += bytes * reach.scale;
            chain->halo_bytes += bytes * (reach.before + reach.after);
        }
}

static const char *first_layer(ParticipantList unit)
{
    const Stage *stage = unit.items->stage;
    return stage->layers.count ? stage->layers.items[0] : "the next stage";
}

// The rows that the chain would have with `unit` added; `participants` gets them all.
static bool rows_with(const Grouper *grouper, ParticipantList unit, bool reducing,
                      ParticipantList *participants, Chain *chain)
{
    *participants = grouper->participants;
    participants->capacity = participants->count;
    FOR_EACH (participant, unit)
        LIST_PUSH(grouper->arena, *participants, participant);
    bool *reduces_rows = NEW_ARRAY(grouper->arena, bool, participants->count);
    for (size_t i = 0; i < grouper->chain.stages.count; i++)
        reduces_rows[i] = grouper->chain.reduces_rows[i];
    reduces_rows[participants->count - 1] = reducing;
    return find_rows(&grouper->finder, *participants, reduces_rows, chain);
}

// Offers the chain with `unit` added to the target, and keeps it if that accepts.
static bool offer(Grouper *grouper, ParticipantList unit, bool reducing, const char **reason)
{
    ParticipantList participants;
    Chain chain;
    if (!rows_with(grouper, unit, reducing, &participants, &chain))
        return false;
    count_local_bytes(grouper, participants, &chain);
    Tiling tiling = grouper->planner->target->tile_chain(grouper->planner->target, &chain);
    if (!tiling.depth) {
        *reason = *reason || !tiling.reason ? *reason
                                            : arena_format(grouper->arena, "with %s, %s",
                                                           first_layer(unit), tiling.reason);
        return false;
    }
    // Partial results as large as what they sum would only be a copy.
    if (reducing && tiling.height == 1 && tiling.tallest <= 1 &&
        (size_t)tiling.depth == unit.items->stage->reduced.count)
        return false;
    grouper->participants = participants;
    grouper->chain = chain;
    grouper->tiling = tiling;
    return true;
}

static bool can_split(ParticipantList unit)
{
    const Stage *stage = unit.items->stage;
    return !stage->loop && stage->accumulators.count && !unit.items->combines_tiles;
}

// Whether the unit reduces the outermost row, which the chain keeps only by splitting it.
static bool prefers_split(const Grouper *grouper, ParticipantList unit)
{
    ParticipantList participants;
    Chain split;
    SymbolList outer = grouper->chain.stages.count ? grouper->chain.row_axes[0]
                                                   : grouper->participants.items->stage->axes;
    return rows_with(grouper, unit, true, &participants, &split) &&
           split.row_axes[0].items[0] == outer.items[0];
}

static bool try_to_join(Grouper *grouper, ParticipantList unit)
{
    if (!reads_any(unit, &grouper->written))
        return false;
    const char *reason = NULL;
    // It may replace what the participants read: the rows then keep each tile to its own elements.
    if (reads_any(unit, &grouper->later_written) || replaces_any(unit, &grouper->later_read)) {
        reason = arena_format(grouper->arena, "%s also waits for work outside this group",
                              first_layer(unit));
    } else if (stage_can_tile(unit.items->stage)) {
        bool split_first = can_split(unit) && prefers_split(grouper, unit);
        if (offer(grouper, unit, split_first, &reason) ||
            (can_split(unit) && offer(grouper, unit, !split_first, &reason)))
            return true;
    }
    if (!grouper->reason)
        grouper->reason = reason ? reason
                                 : arena_format(grouper->arena, "%s reads across this group's rows",
                                                first_layer(unit));
    return false;
}

static void take(Grouper *grouper, ParticipantList unit)
{
    bool split =
        grouper->chain.stages.count && grouper->chain.reduces_rows[grouper->chain.stages.count - 1];
    note_buffers(unit, split ? &grouper->later_written : &grouper->written, NULL);
    if (split)
        note_buffers(unit, &grouper->later_written, &grouper->later_read);
    for (size_t i = 0; i < unit.count; i++) {
        // A split reduction keeps its place for the stage that will combine its tiles.
        unit.items[i].combines_tiles |= split;
        unit.items[i].stage = split ? unit.items[i].stage : NULL;
    }
}

static void grow(Grouper *grouper, size_t next)
{
    for (int passed_over = 0; next < grouper->waiting.count && passed_over < MOST_PASSED_OVER &&
                              grouper->participants.count < MOST_PARTICIPANTS;) {
        if (!grouper->waiting.items[next].stage) {
            next++;
            continue;
        }
        ParticipantList unit = unit_at(grouper, next);
        next += unit.count;
        if (try_to_join(grouper, unit)) {
            take(grouper, unit);
            grouper->reason = NULL;
        } else {
            note_buffers(unit, &grouper->later_written, &grouper->later_read);
            passed_over++;
        }
    }
}

static void add_part(Grouper *grouper, Part *part)
{
    Planner *planner = grouper->planner;
    plan_add_kernel(planner->arena, planner->plan, part)->end_reason =
        grouper->reason ? arena_string(planner->arena, grouper->reason) : NULL;
}

// Puts each combining stage where the reduction that it finishes was waiting.
static void add_tiled_part(Grouper *grouper, size_t first)
{
    StageList combining = {0};
    add_part(grouper, tile_chain(grouper->planner, &grouper->chain, grouper->tiling, &combining));
    size_t next = 0;
    FOR_EACH (stage, grouper->chain.stages) {
        if (!grouper->chain.reduces_rows[stage_index])
            continue;
        while (grouper->waiting.items[first].stage != stage)
            first++;
        Stage *combiner = combining.items[next++];
        grouper->waiting.items[first] =
            (Participant){combiner, stage_loads(grouper->planner->scratch, combiner), true};
    }
}

static void start_chain(Grouper *grouper)
{
    grouper->finder.arena = grouper->arena = arena_create();
    Table empty = {.arena = grouper->arena};
    grouper->participants = (ParticipantList){0};
    grouper->chain = (Chain){0};
    grouper->tiling = (Tiling){0};
    grouper->reason = NULL;
    grouper->written = grouper->later_written = grouper->later_read = empty;
}

// Such as packing weights, whose rows are not those of the work that follows.
static bool reads_only_weights(const Participant *participant)
{
    FOR_EACH (load, participant->loads) {
        const Variable *variable = load->access.buffer->variable;
        if (!variable || role_is_callers(variable->role) || variable->role == ROLE_KEPT)
            return false;
    }
    return participant->stage->anchor == ANCHOR_NONE;
}

static void form_part_at(Grouper *grouper, size_t first)
{
    start_chain(grouper);
    ParticipantList unit = unit_at(grouper, first), alone = unit;
    alone.items = arena_copy(grouper->arena, unit.items, unit.count * sizeof(Participant));
    const Stage *stage = alone.items->stage;
    bool can_grow = stage_can_tile(stage) && !reads_only_weights(alone.items) &&
                    (!stage->loop || offer(grouper, alone, false, &grouper->reason));
    grouper->participants = alone;
    take(grouper, unit);
    if (can_grow)
        grow(grouper, first + unit.count);

    if (!grouper->tiling.depth && can_split(alone)) {
        grouper->participants = (ParticipantList){0};
        if (offer(grouper, alone, true, &(const char *){NULL})) {
            grouper->waiting.items[first] = *alone.items;
            grouper->reason = "the next launch adds up the tiles of its split reduction";
        }
    }
    if (grouper->tiling.depth)
        add_tiled_part(grouper, first);
    else
        FOR_EACH (participant, alone)
            add_part(grouper, plain_part(grouper->planner->arena, participant.stage));
    arena_destroy(grouper->arena);
}

static void count_use(Table *counts, const Buffer *buffer)
{
    int64_t *count = table_get_pointer(counts, buffer);
    if (!count)
        table_put_pointer(counts, buffer, count = NEW(counts->arena, int64_t));
    ++*count;
}

void group_stages(Planner *planner)
{
    if (folds_small_kernels(planner))
        return;
    Arena *arena = planner->scratch;
    Plan *plan = planner->plan;
    StageList stages = plan_stages(arena, plan);
    Grouper grouper = {planner,
                       {planner, .store_counts = count_stores(arena, stages)},
                       .read_counts.arena = arena};
    // The stages before the members' part, if there is one, are still a kernel each.
    KernelList kernels = plan->kernels;
    size_t plain = 0;
    while (plain < kernels.count && !kernels.items[plain]->parts.items[0]->tiles.count)
        plain++;
    FOR_EACH (stage, stages) {
        ScalarList loads = stage_loads(arena, stage);
        FOR_EACH (load, loads)
            count_use(&grouper.read_counts, load->access.buffer);
        if (stage_index < plain)
            LIST_PUSH(arena, grouper.waiting, (Participant){stage, loads, false});
    }
    plan->kernels = (KernelList){0};
    for (size_t first = 0; first < grouper.waiting.count; first++)
        while (grouper.waiting.items[first].stage)
            form_part_at(&grouper, first);
    for (size_t i = plain; i < kernels.count; i++)
        LIST_PUSH(planner->arena, plan->kernels, kernels.items[i]);
}
