// A question names the layers and spells out the extents, so that it lapses when the model changes.
#include "codegen/cuda/cost/questions.h"

#include "support/writer.h"

#include <inttypes.h>
#include <string.h>

static const char *first_layer(const Stage *stage)
{
    return stage->layers.count ? stage->layers.items[0] : "a copy";
}

static const char *extents_text(SizePool *pool, const Stage *stage)
{
    Writer writer = {.arena = size_pool_arena(pool)};
    const SymbolList lists[] = {stage->axes, stage->reduced};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        writer_append(&writer, i ? "] over [" : "[");
        FOR_EACH (axis, lists[i]) {
            int64_t most = size_upper_bound(axis->extent);
            writer_append(&writer, axis_index ? ", " : "");
            if (most == INT64_MAX)
                writer_append(&writer, size_text(axis->extent));
            else
                writer_print(&writer, "%s%" PRId64, size_is(axis->extent, most) ? "" : "up to ",
                             most);
        }
    }
    writer_append(&writer, "]");
    return writer_text(&writer);
}

static const char *mapping_answer(Arena *arena, Mapping mapping)
{
    GemmShape gemm = mapping.shape;
    switch (mapping.kind) {
    case MAPPING_GEMM:
        return arena_format(arena, "GEMM %dx%dx%d, %dx%d a thread", gemm.rows, gemm.columns,
                            gemm.depth, gemm.height, gemm.breadth);
    case MAPPING_DIRECT:
        return arena_format(arena, "direct GEMM %dx%dx%d, %d buffers%s", gemm.rows, gemm.columns,
                            gemm.depth, mapping.buffers, mapping.by_warpgroups ? ", by wgmma" : "");
    case MAPPING_RESIDENT:
        return arena_format(arena, "weights on chip, %d across, %d down", mapping.resident.across,
                            mapping.resident.rows);
    case MAPPING_TEAMS:
        break;
    }
    return arena_format(arena, "teams of %d", mapping.team);
}

static double cycles_when_tuned(const Scheduler *scheduler, const Draft *draft, Mapping mapping)
{
    Scenario sizes = {.module = scheduler->tuning->module, .sizes = scheduler->tuning->sizes};
    const Symbol *loop = draft->stage->loop;
    return (loop ? size_in_scenario(loop->extent, sizes) : 1) *
           elapsed_cycles(scheduler->gpu, draft_cost(scheduler->pool, draft, mapping, sizes));
}

Mapping tuned_mapping(const Scheduler *scheduler, const Draft *draft)
{
    Arena *arena = arena_create();
    Tuning *tuning = scheduler->tuning;
    const char *text =
        arena_format(arena, "threads of %s, %s%s", first_layer(draft->stage),
                     extents_text(scheduler->pool, draft->stage), scheduler->variant);
    Mappings *mappings = NEW(arena, Mappings);
    list_mappings(mappings, draft->work);
    Mapping chosen = draft->mapping;
    FOR_EACH (mapping, *mappings)
        if (tuning_picks(tuning, scheduler->function, text, mapping_answer(arena, mapping)))
            chosen = mapping;

    Question *question = scheduler->asks ? tuning_ask(tuning, scheduler->function, text) : NULL;
    const char *taken = mapping_answer(arena, chosen);
    double cycles = question ? cycles_when_tuned(scheduler, draft, chosen) : 0;
    FOR_EACH (mapping, *mappings) {
        const char *answer = question ? mapping_answer(arena, mapping) : taken;
        if (strcmp(answer, taken) != 0)
            tuning_offer(tuning, question,
                         (Alternative){answer, (1 + MODEL_DOUBT) * cycles -
                                                   cycles_when_tuned(scheduler, draft, mapping)});
    }
    arena_destroy(arena);
    return chosen;
}

const char *chain_question(Arena *arena, const Chain *chain)
{
    const Stage *last = LIST_LAST(chain->stages);
    size_t count = chain->stages.count;
    const char *extents = extents_text(chain->rows.extents[0]->pool, last);
    const char *what = chain->reduces_rows[count - 1] ? "split" : "tiles";
    if (count == 1)
        return arena_format(arena, "%s of %s, %s", what, first_layer(last), extents);
    return arena_format(arena, "%s of %s, %s, as stage %zu from %s", what, first_layer(last),
                        extents, count, first_layer(chain->stages.items[0]));
}

const char *tiling_answer(Arena *arena, Tiling tiling)
{
    if (!tiling.depth)
        return "apart";
    if (tiling.strip)
        return arena_format(arena, "warp chain along row %d", tiling.depth);
    if (!tiling.most_tiles)
        return arena_format(arena, "height %" PRId64 " along row %d", tiling.height, tiling.depth);
    return arena_format(arena,
                        "height %" PRId64 " to %" PRId64 " along row %d, for %" PRId64 " tiles",
                        tiling.height, tiling.tallest, tiling.depth, tiling.most_tiles);
}
