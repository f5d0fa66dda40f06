// Lets stages that read overlapping windows, as convolutions do, share tiles along the windows'
// axis. A tile computes again the points of its neighbours that its later stages read: its halo.
//
// Guarantees that no tile reads what another stores. A result with a halo that is also wanted
// outside the chain is stored by each tile that computes it, with the same bits.
#include "passes/group/chain.h"
#include "passes/train/copy.h"

// Along `dimension`, an access is at stride × row + something in [low, high].
typedef struct {
    int dimension;
    int64_t stride, low, high;
} Footprint;

static int64_t divide_down(int64_t dividend, int64_t positive)
{
    return dividend / positive - (dividend % positive < 0);
}

static int64_t larger(int64_t left, int64_t right)
{
    return left > right ? left : right;
}

static int64_t stride_of(const Size *index, const Symbol *row)
{
    const Size *stride = size_coefficient(index, row);
    return stride && size_is_constant(stride) ? stride->constant : 0;
}

static bool find_footprint(const Access *access, int dimension, const Symbol *row,
                           Footprint *footprint)
{
    const Size *index = access->index[dimension];
    int64_t stride = stride_of(index, row);
    const Size *rest = size_subtract(index, size_times(row->value, stride));
    *footprint = (Footprint){dimension, stride, size_lower_bound(rest), size_upper_bound(rest)};
    return stride > 0 && footprint->low >= INT32_MIN && footprint->high <= INT32_MAX &&
           !access->displacement;
}

// Each point of the row must have elements of its own, along one dimension.
static bool find_store_footprint(const Access *stored, const Symbol *row, Footprint *footprint)
{
    int dimension = -1, count = 0;
    for (int d = 0; d < stored->buffer->shape.rank; d++)
        if (size_depends_on(stored->index[d], row)) {
            dimension = d;
            count++;
        }
    return count == 1 && find_footprint(stored, dimension, row, footprint) &&
           footprint->high - footprint->low < footprint->stride;
}

// ---- Finding the row ----

typedef struct {
    const Table *store_counts;
    ParticipantList participants;
    LinkList links;
    const bool *reduces_rows;
    const Symbol **axes; // by participant
    TileReach *reaches;
    Footprint (*footprints)[2]; // by link: the writer's and the reader's
} HaloPlanner;

// Of the axes that move the index, the one with the longest steps; the others are the window.
static const Symbol *leading_axis(SymbolList axes, const Size *index)
{
    const Symbol *leading = NULL;
    FOR_EACH (axis, axes)
        if (stride_of(index, axis) > (leading ? stride_of(index, leading) : 0))
            leading = axis;
    return leading;
}

// Gives the reader its row, and a scale at which both ends step through the buffer alike.
static bool follow_link(HaloPlanner *planner, const Link *link, Footprint *footprints)
{
    size_t writer = link->ends[0], reader = link->ends[1];
    const Stage *stage = planner->participants.items[reader].stage;
    if (writer >= reader || !planner->axes[writer] ||
        !find_store_footprint(link->accesses[0], planner->axes[writer], &footprints[0]))
        return false;
    int dimension = footprints[0].dimension;
    const Symbol *row = leading_axis(planner->reduces_rows[reader] ? stage->reduced : stage->axes,
                                     link->accesses[1]->index[dimension]);
    if (!row || !find_footprint(link->accesses[1], dimension, row, &footprints[1]))
        return false;
    TileReach *reaches = planner->reaches;
    int64_t step = footprints[0].stride * reaches[writer].scale;
    if (planner->axes[reader])
        return planner->axes[reader] == row && footprints[1].stride * reaches[reader].scale == step;
    int64_t factor = 1;
    while (factor * step % footprints[1].stride)
        factor++;
    for (size_t i = 0; i < planner->participants.count; i++)
        reaches[i].scale *= factor;
    planner->axes[reader] = row;
    reaches[reader].scale = factor * step / footprints[1].stride;
    return reaches[0].scale <= INT16_MAX && reaches[reader].scale <= INT16_MAX;
}

static void widen_writer(TileReach *writer, TileReach reader, const Footprint *footprints)
{
    Footprint stored = footprints[0], read = footprints[1];
    int64_t first = read.low - read.stride * reader.before;
    int64_t last = read.high + read.stride * (reader.after - 1);
    writer->before = larger(writer->before, -divide_down(first - stored.low, stored.stride));
    writer->after = larger(writer->after, divide_down(last - stored.low, stored.stride) + 1);
}

// Whether a tile's own copy of the buffer would hold all that the reader finds in it.
static bool can_be_private(const HaloPlanner *planner, const Link *link)
{
    const Buffer *buffer = link->accesses[0]->buffer;
    int64_t stores = 0;
    FOR_EACH (participant, planner->participants)
        FOR_EACH (store, participant.stage->stores)
            stores += store.access.buffer == buffer;
    // A guarded stage may load beyond what it uses.
    return stores == *(const int64_t *)table_get_pointer(planner->store_counts, buffer) &&
           (!buffer->variable || buffer->variable->role == ROLE_OUTPUT) &&
           buffer->shape.rank < MAX_RANK && !buffer->layout.panel &&
           !planner->participants.items[link->ends[1]].stage->guards.count;
}

static bool find_reaches(HaloPlanner *planner)
{
    FOR_EACH (participant, planner->participants) {
        FOR_EACH (link, planner->links)
            if (link.ends[1] == participant_index &&
                !follow_link(planner, &link, planner->footprints[link_index]))
                return false;
        if (!planner->axes[participant_index] || participant.stage->loop)
            return false;
    }
    // Links are in the order of their writers, so a reader's halo is known before it is needed.
    FOR_EACH_REVERSED (link, planner->links)
        widen_writer(&planner->reaches[link.ends[0]], planner->reaches[link.ends[1]],
                     planner->footprints[link_index]);
    FOR_EACH (link, planner->links) {
        if (has_halo(planner->reaches[link.ends[0]]) && !can_be_private(planner, &link))
            return false;
        FOR_EACH (other, planner->links)
            if (other.accesses[0]->buffer == link.accesses[0]->buffer &&
                planner->footprints[other_index]->dimension !=
                    planner->footprints[link_index]->dimension)
                return false;
    }
    return true;
}

bool add_halo_row(const RowFinder *finder, ParticipantList participants, LinkList links,
                  const Symbol *candidate, Chain *chain)
{
    Arena *arena = finder->arena;
    HaloPlanner planner = {&finder->store_counts,
                           participants,
                           links,
                           chain->reduces_rows,
                           NEW_ARRAY(arena, const Symbol *, participants.count),
                           NEW_ARRAY(arena, TileReach, participants.count),
                           arena_allocate(arena, links.count, sizeof(Footprint[2]))};
    planner.axes[0] = candidate;
    planner.reaches[0].scale = 1;
    if (!find_reaches(&planner))
        return false;
    for (size_t i = 0; i < participants.count; i++)
        if (symbols_contain(chain->row_axes[i], planner.axes[i]))
            return false;
    const Size *extent = NULL;
    for (size_t i = 0; i < participants.count; i++) {
        const Size *needed = size_over_up(planner.axes[i]->extent, planner.reaches[i].scale);
        extent = extent ? size_maximum(extent, needed) : needed;
        LIST_PUSH(arena, chain->row_axes[i], planner.axes[i]);
    }
    shape_append(&chain->rows, extent);
    chain->reaches = planner.reaches;
    return true;
}

// ---- Private copies ----

// What one tile has of a buffer, which is one slice of `copy`.
typedef struct {
    const Buffer *original;
    Buffer *copy;
    const Symbol *tile;
    int dimension;
    const Size *origin;
} Window;

static Access access_within(const Window *window, const Access *access)
{
    Access within = {window->copy, .index = {tile_number(window->tile)}};
    for (int d = 0; d < access->buffer->shape.rank; d++)
        within.index[d + 1] = d == window->dimension
                                  ? size_subtract(access->index[d], window->origin)
                                  : access->index[d];
    return within;
}

static Window open_window(Planner *planner, const Chain *chain, const Buffer *buffer,
                          const Symbol *tile, const Size *height)
{
    Footprint footprint = {0};
    int64_t step = 0, before = INT64_MIN, after = INT64_MIN;
    FOR_EACH (stage, chain->stages)
        FOR_EACH (store, stage->stores) {
            if (store.access.buffer != buffer)
                continue;
            TileReach reach = chain->reaches[stage_index];
            find_store_footprint(&store.access, LIST_LAST(chain->row_axes[stage_index]),
                                 &footprint);
            step = footprint.stride * reach.scale;
            before = larger(before, footprint.stride * reach.before - footprint.low);
            after = larger(after, footprint.stride * reach.after + footprint.low);
        }
    Shape shape = buffer->shape;
    shape.extents[footprint.dimension] =
        size_constant(height->pool, step * size_upper_bound(height) + before + after);
    Buffer *copy = buffer_create(planner->arena, buffer->label, buffer->element,
                                 shape_with_first_axis(tile->extent, &shape),
                                 layout_with_first_axis(buffer->layout, shape.rank));
    const Size *start = size_multiply(tile_number(tile), height);
    return (Window){buffer, copy, tile, footprint.dimension,
                    size_plus(size_times(start, step), -before)};
}

static Scalar move_into_window(Scalar scalar, void *context)
{
    const Window *window = context;
    if (scalar.access.buffer == window->original)
        scalar.access = access_within(window, &scalar.access);
    return scalar;
}

// The original is still stored, for the readers that it may have outside the chain.
static void use_window(Planner *planner, const Chain *chain, Window window)
{
    FOR_EACH (stage, chain->stages) {
        const Stage *before = stage_copy(planner->scratch, stage);
        stage_edit(&planner->scalars, stage, move_into_window, &window);
        FOR_EACH (store, before->stores)
            if (store.access.buffer == window.original)
                LIST_PUSH(planner->arena, stage->stores,
                          (Store){store.access, stage->stores.items[store_index].value});
    }
}

void keep_halos_private(Planner *planner, const Chain *chain, const Symbol *tile,
                        const Size *height)
{
    Arena *arena = planner->scratch;
    BufferList buffers = {0};
    FOR_EACH (stage, chain->stages)
        FOR_EACH (store, stage->stores)
            if (has_halo(chain->reaches[stage_index]))
                LIST_PUSH(arena, buffers, store.access.buffer);
    FOR_EACH (buffer, buffers)
        if (any_stage_reads(arena, chain->stages, buffer))
            use_window(planner, chain, open_window(planner, chain, buffer, tile, height));
}
