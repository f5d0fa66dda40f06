// Answers Target.tile_chain by comparing modelled times: the chain in one launch under each tiling,
// against the chain without its newest stage followed by that stage in a launch of its own.
#include "codegen/cuda/cost/tiling.h"

#include "codegen/cuda/cost/questions.h"
#include "codegen/cuda/families/slices.h"

#include <math.h>
#include <string.h>

enum {
    MAX_HEIGHT = 4096,
    MAX_STAGES = 64, // beyond this, a kernel takes long to compile and runs out of parameters
};

// Scores within this ratio, 3% in each scenario, are a tie. It goes to fewer launches, which also
// spare the host's time and the workspace.
static const double near_tie = 1.1;
// Launching each step ties up the host for the whole sequence, which the model does not count. So
// a recurrence stays in one kernel until that is four times as slow in each scenario, unless it can
// be sliced instead.
static const double persistence = 4 * 4 * 4;

typedef struct {
    Tiling tiling;
    Time time;
} Choice;

typedef LIST(Choice) ChoiceList;

typedef struct {
    Arena *arena;
    Model model;
    bool is_unrestricted; // it may have warp chains and slices
} TilingSearch;

static double score(Time time)
{
    double product = 1;
    for (int scenario = 0; scenario < SCENARIO_COUNT; scenario++)
        product *= time.cycles[scenario];
    return product;
}

static Time quicker(Time left, Time right)
{
    return score(left) <= score(right) ? left : right;
}

// ---- The tilings to compare ----

static void consider(const TilingSearch *search, Range range, Tiling tiling, ChoiceList *choices)
{
    FOR_EACH (known, *choices)
        if (known.tiling.depth == tiling.depth && known.tiling.height == tiling.height &&
            known.tiling.most_tiles == tiling.most_tiles && known.tiling.strip == tiling.strip)
            return;
    if (!wastes_sectors(&search->model, range, tiling) &&
        !spoils_large_product(&search->model, range, tiling))
        LIST_PUSH(search->arena, *choices,
                  (Choice){tiling, tiled_time(&search->model, range, tiling)});
}

// The tallest that ties with the quickest.
static Tiling best_in(ChoiceList rising, int scenario)
{
    double least = INFINITY;
    FOR_EACH (choice, rising)
        least = fmin(least, choice.time.cycles[scenario]);
    FOR_EACH_REVERSED (choice, rising)
        if (choice.time.cycles[scenario] <= cbrt(near_tie) * least)
            return choice.tiling;
    return rising.items[0].tiling;
}

// A recurrence has no registers to spare. The share of an ensemble must add as the whole does.
static bool may_grow(const Chain *chain, int depth)
{
    bool varies = false;
    for (int row = 0; row < depth; row++)
        varies |= !size_is_constant(chain->rows.extents[row]);
    FOR_EACH (stage, chain->stages)
        varies &= !stage->loop;
    return varies && !chain->has_members;
}

// Every call has the shared memory of the tallest tile, so that stays near what a large one needs.
static int64_t tallest_from(const Model *model, Range range, Tiling tiling, Tiling for_large_calls)
{
    int64_t bound = size_upper_bound(model->chain->rows.extents[tiling.depth - 1]);
    bool has_locals = !is_split(model, range) && locals_fit(model, tiling);
    int64_t most = has_locals ? 2 * for_large_calls.height : MAX_HEIGHT;
    while (tiling.height < bound && 2 * tiling.height <= most &&
           (!has_locals || locals_fit(model, (Tiling){tiling.depth, .height = 2 * tiling.height})))
        tiling.height *= 2;
    return tiling.height;
}

// Tiles start as low as suits a small call, and grow once there are enough to fill the GPU.
static void consider_growing(const TilingSearch *search, Range range, ChoiceList fixed,
                             ChoiceList *choices)
{
    const Model *model = &search->model;
    int64_t counts[SCENARIO_COUNT + 1] = {model->gpu->processors, 2L * model->gpu->processors};
    for (int scenario = 1; scenario < SCENARIO_COUNT; scenario++)
        counts[scenario + 1] = (int64_t)tile_count(model->chain, best_in(fixed, scenario),
                                                   model->scenarios.at[scenario]);
    for (int scenario = 0; scenario + 1 < SCENARIO_COUNT; scenario++) {
        Tiling tiling = best_in(fixed, scenario);
        tiling.tallest = tallest_from(model, range, tiling, best_in(fixed, SCENARIO_COUNT - 1));
        for (size_t i = 0; i < COUNT_OF(counts) && tiling.tallest > tiling.height; i++) {
            tiling.most_tiles = counts[i];
            consider(search, range, tiling, choices);
        }
    }
}

static ChoiceList list_tilings(const TilingSearch *search, Range range)
{
    const Chain *chain = search->model.chain;
    ChoiceList choices = {0};
    for (int depth = 1; depth <= chain->rows.rank; depth++) {
        ChoiceList fixed = {0};
        int64_t bound = size_upper_bound(chain->rows.extents[depth - 1]);
        for (int64_t height = 1; height <= MAX_HEIGHT && height / 2 < bound; height *= 2)
            consider(search, range, (Tiling){depth, .height = height < bound ? height : bound},
                     &fixed);
        FOR_EACH (choice, fixed)
            LIST_PUSH(search->arena, choices, choice);
        if (fixed.count && may_grow(chain, depth))
            consider_growing(search, range, fixed, &choices);
        Tiling strips = search->is_unrestricted && search->model.format != FORMAT_FULL &&
                                range.end - range.begin > 1
                            ? warp_chain_tiling(&search->model, range, depth)
                            : (Tiling){0};
        if (strips.depth)
            consider(search, range, strips, &choices);
    }
    return choices;
}

// A height that is known when compiling gives simpler code. One that grows keeps the partial
// results small at batches beyond the scenarios, where a warp chain is also much the quickest.
static Choice best_of(const Chain *chain, Range range, ChoiceList choices)
{
    Choice best = {0};
    double least = INFINITY;
    FOR_EACH (choice, choices) {
        bool grows = choice.tiling.most_tiles;
        double its_score = score(choice.time) * (choice.tiling.strip          ? 1 / near_tie
                                                 : !grows                     ? 1
                                                 : has_partials(chain, range) ? 0.99
                                                                              : near_tie);
        if (its_score < least) {
            best = choice;
            least = its_score;
        }
    }
    return best;
}

// ---- The answer ----

// What counts for a chain if the next stage stays out of it. A warp chain gains more at batches
// beyond the scenarios than a launch's price allows for, so only the launch's own time counts
// against it. But in training all the later gradients then read its values back, which no single
// offer shows.
static Time time_if_cut(const Chain *chain, ChoiceList choices, Choice chosen)
{
    if (!chosen.tiling.strip)
        return chosen.time;
    if (!function_trains(chain->function)) {
        Time time = plus_cycles(chosen.time, LAUNCH_CYCLES - LAUNCH_PRICE);
        time.cycles[SCENARIO_COUNT - 1] /= 2;
        return time;
    }
    Time time = add_times(chosen.time, chosen.time);
    FOR_EACH (choice, choices)
        if (!choice.tiling.strip)
            time = quicker(time, choice.time);
    return time;
}

static Time quicker_if_tiled(const TilingSearch *search, Range range, Time time)
{
    const Chain *chain = search->model.chain;
    ChoiceList choices = list_tilings(search, range);
    Choice tiled = best_of(chain, range, choices);
    return tiled.tiling.depth ? quicker(time, time_if_cut(chain, choices, tiled)) : time;
}

static Time separate_time(const TilingSearch *search, Range range)
{
    Time time = {0};
    for (size_t index = range.begin; index < range.end; index++) {
        Range one = {index, index + 1};
        Time alone = untiled_time(&search->model, index);
        if (search->model.chain->stages.count > 1 && is_split(&search->model, one))
            alone = quicker_if_tiled(search, one, alone);
        time = add_times(time, alone);
    }
    return time;
}

static Time time_apart(const Tiler *tiler, const TilingSearch *search, size_t newest)
{
    StageList stages = search->model.chain->stages;
    Range older = {0, newest}, added = {newest, stages.count};
    Time time = separate_time(search, added);
    if (newest == 0)
        return time;
    Time before = separate_time(search, older);
    before = tiler->first == stages.items[0] && tiler->count == newest
                 ? quicker(before, tiler->time)
                 : quicker_if_tiled(search, older, before);
    time = add_times(before, quicker_if_tiled(search, added, time));
    // A sum over the rows would run in the launch that would otherwise add up its tiles.
    if (!has_partials(search->model.chain, added))
        return time;
    return plus_cycles(time, (has_partials(search->model.chain, older) ? 0 : SHARED_LAUNCH_PRICE) -
                                 LAUNCH_PRICE);
}

// Where the newest addition starts: the last stage, or the whole of its loop.
static size_t newest_begin(StageList stages)
{
    size_t begin = stages.count - 1;
    const Symbol *loop = stages.items[begin]->loop;
    while (loop && begin > 0 && stages.items[begin - 1]->loop == loop)
        begin--;
    return begin;
}

// How much slower the tiled chain may score and still be taken. Splitting a sum saves no launch.
static double allowance_for(const TilingSearch *search, Range added)
{
    const Chain *chain = search->model.chain;
    if (added.begin == 0 && !chain->stages.items[0]->loop)
        return 1;
    if (added.begin == 0)
        return search->is_unrestricted && may_be_sliced(search->arena, chain) ? 1 : persistence;
    return has_partials(chain, added) ? sqrt(near_tie) : near_tie;
}

static const char *reason_to_decline(const Model *model, Range all, size_t newest)
{
    if (is_split(model, all))
        return "the reduction is quicker in one piece";
    return newest == 0 ? "one step has enough work for the whole GPU"
                       : "a block for each tile would cost more than the launch that it saves";
}

static Tiling tuned_tiling(const Tiler *tiler, const TilingSearch *search, ChoiceList choices,
                           Tiling modelled)
{
    const Chain *chain = search->model.chain;
    const char *text = chain_question(search->arena, chain);
    Tiling apart = {.reason = "tuning found that quicker"};
    FOR_EACH (choice, choices)
        if (tuning_picks(tiler->tuning, chain->function, text,
                         tiling_answer(search->arena, choice.tiling)))
            return choice.tiling;
    return tuning_picks(tiler->tuning, chain->function, text, tiling_answer(search->arena, apart))
               ? apart
               : modelled;
}

// Offers the other answers. Once a chain has grown, how it was tiled before no longer matters.
static void ask(Tiler *tiler, const TilingSearch *search, ChoiceList choices, Tiling taken,
                size_t newest)
{
    Tuning *tuning = tiler->tuning;
    const Chain *chain = search->model.chain;
    Question *question = tuning_ask(tuning, chain->function, chain_question(search->arena, chain));
    if (!question)
        return;
    TilingSearch tuned = *search;
    for (int scenario = 0; scenario < SCENARIO_COUNT; scenario++)
        tuned.model.scenarios.at[scenario] =
            (Scenario){.module = tuning->module, .sizes = tuning->sizes};
    Range all = {0, chain->stages.count};
    double apart = time_apart(&(Tiler){0}, &tuned, newest).cycles[0];
    double now = taken.depth ? tiled_time(&tuned.model, all, taken).cycles[0] : apart;
    const char *answer = tiling_answer(search->arena, taken);
    FOR_EACH (choice, choices) {
        double cycles = tiled_time(&tuned.model, all, choice.tiling).cycles[0];
        Alternative other = {tiling_answer(search->arena, choice.tiling),
                             (1 + MODEL_DOUBT) * now - cycles};
        if (strcmp(other.answer, answer) != 0)
            tuning_offer(tuning, question, other);
    }
    if (!taken.depth)
        return;
    if (tiler->question && tiler->first == chain->stages.items[0]) {
        tiler->question->alternatives.count = 0;
        tuning_offer(tuning, tiler->question, tiler->apart);
    }
    tiler->question = question;
    tiler->apart = (Alternative){tiling_answer(tuning->arena, (Tiling){0}),
                                 now - apart + MODEL_DOUBT * LAUNCH_PRICE};
    tuning_offer(tuning, question, tiler->apart);
}

// An ensemble's members must add as they do alone, and a stream's chunks are short.
static bool is_unrestricted(const Tiler *tiler, const Chain *chain)
{
    return tiler->from_sm_80 && !chain->has_members && !function_streams(chain->function);
}

Tiling choose_tiling(Tiler *tiler, const Chain *chain)
{
    Range all = {0, chain->stages.count};
    size_t newest = newest_begin(chain->stages);
    if (newest > 0 && all.end > MAX_STAGES)
        return (Tiling){.reason = "the kernel has as many stages as it can take"};

    Arena *arena = arena_create();
    TilingSearch search = {
        arena, describe_chain(arena, tiler->gpu, tiler->format, &tiler->mappings, chain),
        is_unrestricted(tiler, chain)};
    ChoiceList choices = list_tilings(&search, all);
    Choice fused = best_of(chain, all, choices);
    double allowed = allowance_for(&search, (Range){newest, all.end}) *
                     score(time_apart(tiler, &search, newest));
    Tiling tiling = fused.tiling.depth && score(fused.time) < allowed
                        ? fused.tiling
                        : (Tiling){.reason = reason_to_decline(&search.model, all, newest)};
    if (tuning_concerns(tiler->tuning, chain->function)) {
        tiling = tuned_tiling(tiler, &search, choices, tiling);
        ask(tiler, &search, choices, tiling, newest);
    }
    if (tiling.depth) {
        tiler->first = chain->stages.items[0];
        tiler->count = all.end;
        tiler->time = time_if_cut(chain, choices, fused);
    }
    arena_destroy(arena);
    return tiling;
}
