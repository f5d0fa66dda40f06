// Decides which chains of stages run depth-first, a tile of rows at a time, and how tall a tile is.
#include "codegen/cpu/schedule/schedule.h"

enum {
    // What a tile touches, and the weights that it shares with the others, stay in the second-level
    // cache, which has 512 KB or more.
    TILE_BYTES = 128 * 1024,
    SHARED_BYTES = 768 * 1024,
    LIVE_BYTES = 1536 * 1024, // at worst, between two stages
    TILE_POINTS = 48,         // for each contraction: a multiple of every usual block of rows
    TILE_WORK = 1 << 18,      // operations that make a tile worth its overhead
    NEGLIGIBLE = 64,          // times less work than the rest of a chain
    PARTIAL_BYTES = 512 * 1024,
    PARTIAL_SHARE = 6, // a tile touches this many times the bytes of its partial results
};

typedef struct {
    double rows, work;
} Contraction;

typedef struct {
    int depth; // of the rows that a tile may cut
    // For one point of those.
    double bytes, work;
    LIST(Contraction) contractions; // that more rows would make quicker
    // For a tile of any size.
    double shared_bytes, partial_bytes;
    bool recurs;
} Profile;

static double larger(double left, double right)
{
    return left > right ? left : right;
}

static double smaller(double left, double right)
{
    return left < right ? left : right;
}

static bool access_uses(const Access *access, const Symbol *axis)
{
    for (int d = 0; d < access->buffer->shape.rank; d++)
        if (size_depends_on(access->index[d], axis))
            return true;
    return false;
}

// Whether the axis is innermost in a buffer that has others, as channels are.
static bool carries_vectors(const Access *access, const Symbol *axis)
{
    const Buffer *buffer = access->buffer;
    int longer_axes = 0;
    bool innermost = false;
    for (int position = 0; position < buffer->shape.rank; position++) {
        int d = layout_axis(&buffer->layout, position);
        if (size_is(buffer->shape.extents[d], 1))
            continue;
        longer_axes++;
        innermost = size_depends_on(access->index[d], axis);
    }
    return innermost && longer_axes > 1 && size_is_constant(axis->extent) &&
           axis->extent->constant <= 4096;
}

static int cuttable_depth(Arena *arena, const Chain *chain)
{
    int depth = chain->rows.rank;
    FOR_EACH (stage, chain->stages) {
        AccessList accesses = stage_accesses(arena, stage);
        FOR_EACH (access, accesses)
            for (int row = 0; row < depth; row++)
                if (carries_vectors(access, chain->row_axes[stage_index].items[row]))
                    depth = row;
    }
    return depth;
}

// Of the axes that are not rows, and that the access uses if there is one.
static double points_outside(SymbolList axes, SymbolList rows, const Access *access)
{
    double points = 1;
    FOR_EACH (axis, axes)
        if ((!access || access_uses(access, axis)) && !symbols_contain(rows, axis))
            points *= (double)likely_extent(axis->extent);
    return points;
}

static double bytes_per_point(const Stage *stage, SymbolList rows, const Access *access)
{
    const Buffer *buffer = access->buffer;
    double touched =
        points_outside(stage->axes, rows, access) * points_outside(stage->reduced, rows, access);
    if (stage->loop && access_uses(access, stage->loop))
        touched *= (double)likely_extent(stage->loop->extent);
    // Windows overlap, so no more than the buffer's other axes hold.
    double held = 1;
    for (int d = 0; d < buffer->shape.rank; d++)
        if (!size_depends_on_any(access->index[d], rows))
            held *= (double)likely_extent(buffer->shape.extents[d]);
    return smaller(touched, held) * buffer_element_bytes(buffer);
}

// Whether more rows make better use of an operand. An ensemble's members share none.
static bool shares_operand(const Stage *contraction, const Symbol *row)
{
    const Scalar *const *operands = contraction->accumulators.items[0].term->operands;
    for (int side = 0; side < 2; side++)
        if (!scalar_depends_on(size_pool_arena(row->value->pool), operands[side], row))
            return true;
    return false;
}

static void add_stage(Profile *profile, Table *seen, const Stage *stage, SymbolList rows,
                      bool reduces)
{
    AccessList accesses = stage_accesses(seen->arena, stage);
    FOR_EACH (access, accesses) {
        bool is_partial = reduces && access_index < stage->stores.count;
        if (is_partial || table_get_pointer(seen, access->buffer))
            continue;
        table_put_pointer(seen, access->buffer, access);
        double bytes = bytes_per_point(stage, rows, access);
        if (access_uses(access, LIST_LAST(rows)))
            profile->bytes += bytes;
        else
            profile->shared_bytes += bytes;
    }

    bool contracts = stage->anchor == ANCHOR_CONTRACT;
    double results = points_outside(stage->axes, rows, NULL);
    double work = results * points_outside(stage->reduced, rows, NULL) *
                  (contracts ? 2 : 8.0 * (double)accesses.count);
    if (stage->loop)
        work *= (double)likely_extent(stage->loop->extent);
    profile->work += work;
    profile->recurs |= stage->loop != NULL;
    if (reduces)
        profile->partial_bytes += (double)most_points(stage->axes) *
                                  (double)stage->accumulators.count *
                                  element_bytes(stage->accumulators.items[0].term->element);
    if (!contracts || reduces || !shares_operand(stage, LIST_LAST(rows)))
        return;
    // Columns, and axes along which both operands change, add no rows to a matrix product.
    FOR_EACH (axis, stage->axes)
        if (!symbols_contain(rows, axis) &&
            (axis == LIST_LAST(stage->axes) || !shares_operand(stage, axis)))
            results /= (double)likely_extent(axis->extent);
    LIST_PUSH(seen->arena, profile->contractions, (Contraction){results, work});
}

// A classifier at the end of a convolutional network is no reason to take many images at once.
static double points_for_contractions(const Profile *profile)
{
    double points = 1;
    FOR_EACH (contraction, profile->contractions)
        if (contraction.work * NEGLIGIBLE >= profile->work)
            points = larger(points, TILE_POINTS / contraction.rows);
    return points;
}

// As Winograd's transform does, which makes an image four times as large.
static bool spreads_image(const Stage *stage)
{
    size_t copies = 0;
    FOR_EACH (store, stage->stores)
        copies += store.access.buffer == stage->stores.items[0].access.buffer;
    return copies >= 16 && stage->axes.count >= 4;
}

// Tiles would then each take a few rows of every panel, and leave a whole result behind.
static bool cuts_packed_depth(Arena *arena, const Stage *stage, SymbolList rows)
{
    AccessList accesses = stage_accesses(arena, stage);
    FOR_EACH (access, accesses)
        if (access->buffer->layout.panel && access_uses(access, LIST_LAST(rows)))
            return true;
    return false;
}

// Tiles of one height, if a slightly greater one allows that, so that threads finish together.
static int64_t even_height(int64_t extent, int64_t height)
{
    for (int64_t even = height; 2 * even <= 3 * height && even <= 2 * TILE_POINTS; even++)
        if (extent % even == 0)
            return even;
    int64_t tiles = (extent + height - 1) / height;
    return (extent + tiles - 1) / tiles;
}

// The tile nearest to this many points. Cutting a run-time extent keeps the locals bounded, but
// where that is short it makes small tiles, which partial results cannot afford.
static Tiling tile_of(const Chain *chain, const Profile *profile, double points)
{
    int depth = profile->depth;
    for (; depth > 1; depth--) {
        const Size *extent = chain->rows.extents[depth - 1];
        int64_t length =
            profile->partial_bytes > 0 ? likely_extent(extent) : size_upper_bound(extent);
        if ((double)length > points)
            break;
        points /= (double)likely_extent(extent);
    }
    int64_t height = (int64_t)larger(1, points + 0.5);
    const Size *extent = chain->rows.extents[depth - 1];
    if (size_is_constant(extent) && extent->constant > 0)
        height = even_height(extent->constant, height);
    return (Tiling){depth, .height = height};
}

// For one point of the first `depth` rows.
static double local_bytes_within(const Chain *chain, int depth)
{
    double bytes = (double)chain->local_bytes_per_row;
    for (int row = depth; row < chain->rows.rank; row++)
        bytes *= (double)likely_extent(chain->rows.extents[row]);
    return bytes;
}

// The largest share of the chain's temporaries that is needed at one time.
static double live_share(Arena *arena, const Chain *chain)
{
    Table awaited = {.arena = arena};
    double live = 0, most = 0, all = 1;
    FOR_EACH_REVERSED (stage, chain->stages) {
        double born = 0;
        AccessList accesses = stage_accesses(arena, stage);
        FOR_EACH (access, accesses) {
            const Buffer *buffer = access->buffer;
            bool stores = access_index < stage->stores.count;
            if (buffer->variable || stores != (table_get_pointer(&awaited, buffer) != NULL))
                continue;
            table_put_pointer(&awaited, buffer, stores ? NULL : buffer);
            double size =
                (double)size_typical(shape_count(chain->rows.extents[0]->pool, &buffer->shape));
            *(stores ? &born : &live) += size;
        }
        most = larger(most, live);
        live -= born;
        all += born;
    }
    return smaller(most / all, 1);
}

Tiling tiling_for_caches(const Chain *chain)
{
    Arena *arena = size_pool_arena(chain->rows.extents[0]->pool);
    Profile profile = {.depth = cuttable_depth(arena, chain)};
    if (!profile.depth)
        return (Tiling){.reason = "tiles would cut across the vectors"};
    Table seen = {.arena = arena};
    FOR_EACH (stage, chain->stages) {
        if (profile.depth == 1 && spreads_image(stage))
            return (Tiling){.reason = "a tile would be a whole image, several times over"};
        SymbolList rows = {chain->row_axes[stage_index].items, (size_t)profile.depth, 0};
        if (chain->reduces_rows[stage_index] && cuts_packed_depth(arena, stage, rows))
            return (Tiling){.reason = "tiles would cut across the packed weights"};
        add_stage(&profile, &seen, stage, rows, chain->reduces_rows[stage_index]);
    }

    double points = points_for_contractions(&profile);
    // A recurrence keeps all its steps, so it takes fewer rows if that costs the weights nothing.
    if (profile.recurs && profile.shared_bytes <= SHARED_BYTES)
        points = larger(1, points / 3);
    // Fetching the weights again for each tile is cheaper than passing a large image through
    // memory.
    double sample_bytes = local_bytes_within(chain, 1);
    if (profile.shared_bytes > larger(SHARED_BYTES, sample_bytes / 8) && !profile.recurs)
        return (Tiling){.reason = "the weights would not stay in cache"};
    if (profile.partial_bytes > PARTIAL_BYTES)
        return (Tiling){.reason = "the partial results would be too large"};
    double bytes = larger(profile.bytes, 1); // a stage may compute from its indices alone
    while (points * bytes < PARTIAL_SHARE * profile.partial_bytes ||
           (2 * points * bytes <= TILE_BYTES && points * profile.work < TILE_WORK))
        points *= 2;

    double local_bytes = points * local_bytes_within(chain, profile.depth);
    if (!profile.recurs && local_bytes > LIVE_BYTES &&
        (local_bytes > LOCAL_BYTES || local_bytes * live_share(arena, chain) > LIVE_BYTES))
        return (Tiling){.reason = "a tile would not stay in cache"};
    SymbolList rows = {chain->row_axes[0].items, (size_t)profile.depth, 0};
    if (chain->stages.count == 1 && !profile.recurs && (double)most_points(rows) <= 2 * points)
        return (Tiling){.reason = "the sum is too short to split"};
    return tile_of(chain, &profile, points);
}
