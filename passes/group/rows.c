#include "ir/tensor/sizes.h"
#include "passes/group/chain.h"

// A split reduction's epilogue runs later, so what it updates in place, as the loss's does, need
// tie no rows together. Splitting the loss pays where every block of the update adds it up.
static LinkList find_links(const RowFinder *finder, ParticipantList participants,
                           const bool *reduces_rows)
{
    LinkList links = {0};
    FOR_EACH (writer, participants) {
        bool later = finder->planner->target->launches_are_costly && reduces_rows[writer_index];
        for (size_t s = 0; s < writer.stage->stores.count && !later; s++) {
            const Access *stored = &writer.stage->stores.items[s].access;
            FOR_EACH (reader, participants)
                FOR_EACH (load, reader.loads)
                    if (load->access.buffer == stored->buffer)
                        LIST_PUSH(finder->arena, links,
                                  (Link){{writer_index, reader_index}, {stored, &load->access}});
        }
    }
    return links;
}

static bool leads_index(const Symbol *symbol, const void *index)
{
    const Size *stride = size_coefficient(index, symbol);
    if (!stride || !size_is_constant(stride))
        return false;
    const Size *within = size_subtract(index, size_multiply(stride, symbol->value));
    return size_is_nonnegative(within) && size_is_below(within, stride);
}

const Symbol *window_axis(const Size *index, int64_t *height)
{
    const Symbol *axis = size_as_symbol(index); // as most are
    if (axis) {
        *height = 1;
    } else if ((axis = size_find_symbol(index, leads_index, index))) {
        *height = size_coefficient(index, axis)->constant;
    }
    return axis;
}

// The axis at the far end of the link that indexes what `axis` indexes at the near end.
static const Symbol *axis_across(const Link *link, int near, const Symbol *axis)
{
    for (int d = 0; d < link->accesses[near]->buffer->shape.rank; d++) {
        const Size *index = link->accesses[near]->index[d];
        int64_t near_height = 0, far_height = 0;
        if (size_depends_on(index, axis) && window_axis(index, &near_height) == axis) {
            const Symbol *far = window_axis(link->accesses[!near]->index[d], &far_height);
            bool alike = far && axis && far->extent == axis->extent && far_height == near_height;
            return alike ? far : NULL;
        }
    }
    return NULL;
}

// Spreads axes[0] along the links until every participant has its own name for that row.
static bool spread_row(LinkList links, size_t participant_count, const Symbol **axes)
{
    size_t known = 1;
    for (size_t before = 0; before < known;) {
        before = known;
        FOR_EACH (link, links)
            for (int near = 0; near < 2; near++) {
                if (!axes[link.ends[near]])
                    continue;
                const Symbol *far = axis_across(&link, near, axes[link.ends[near]]),
                             **slot = &axes[link.ends[!near]];
                if (!far || (*slot && *slot != far))
                    return false;
                known += !*slot;
                *slot = far;
            }
    }
    return known == participant_count;
}

// A recurrence over a fixed batch of 1 has no axis for its sample. A row of one point, which no
// stage uses, still lets it loop inside a kernel.
static void add_lone_row(const RowFinder *finder, Chain *chain)
{
    const Symbol *loop = chain->stages.items[0]->loop;
    FOR_EACH (stage, chain->stages)
        if (!loop || stage->loop != loop || !stage_can_tile(stage))
            return;
    SizePool *sizes = finder->planner->module->sizes;
    const Symbol *row = symbol_create(sizes, "row", size_constant(sizes, 1));
    shape_append(&chain->rows, row->extent);
    for (size_t i = 0; i < chain->stages.count; i++)
        LIST_PUSH(finder->arena, chain->row_axes[i], row);
}

bool find_rows(const RowFinder *finder, ParticipantList participants, const bool *reduces_rows,
               Chain *chain)
{
    const Planner *planner = finder->planner;
    Arena *arena = finder->arena;
    SymbolList *row_axes = NEW_ARRAY(arena, SymbolList, participants.count);
    *chain = (Chain){.row_axes = row_axes,
                     .reduces_rows = reduces_rows,
                     .function = function_scheduled_as(planner->module, planner->plan->function),
                     .has_members = planner->module->ensemble.members > 0};
    FOR_EACH (participant, participants)
        LIST_PUSH(arena, chain->stages, participant.stage);
    LinkList links = find_links(finder, participants, reduces_rows);
    const Stage *first = participants.items[0].stage;
    SymbolList candidates = reduces_rows[0] ? first->reduced : first->axes;
    size_t unshared = 0; // the candidates from here on
    FOR_EACH (candidate, candidates) {
        const Symbol **axes = NEW_ARRAY(arena, const Symbol *, participants.count);
        axes[0] = candidate;
        bool shared = chain->rows.rank < MAX_RANK && spread_row(links, participants.count, axes);
        FOR_EACH (participant, participants)
            shared = shared &&
                     symbols_contain(reduces_rows[participant_index] ? participant.stage->reduced
                                                                     : participant.stage->axes,
                                     axes[participant_index]);
        if (!shared)
            continue;
        unshared = candidate_index + 1;
        shape_append(&chain->rows, candidate->extent);
        for (size_t i = 0; i < participants.count; i++)
            LIST_PUSH(arena, row_axes[i], axes[i]);
    }
    for (; planner->target->launches_are_costly && unshared < candidates.count; unshared++)
        if (chain->rows.rank < MAX_RANK &&
            add_halo_row(finder, participants, links, candidates.items[unshared], chain))
            break;
    if (!chain->rows.rank && planner->target->launches_are_costly)
        add_lone_row(finder, chain);
    return chain->rows.rank > 0;
}
