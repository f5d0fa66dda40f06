// Sizes an attention's tiles for the kernels in device/attention.cuh, and estimates its time.
#include "codegen/cuda/families/attention.h"

#include "codegen/cuda/cost/rates.h"

#include <math.h>

enum {
    THREADS_PER_ROW = 2, // a warp has 16 own rows
    CHUNK = 16,          // columns
    // For operands, scores and sums. Addresses, bounds and statistics take the rest of 255, or of
    // the 128 that let two blocks share a processor.
    MOST_REGISTERS = 168,
    FEW_REGISTERS = 80,
    // wgmma holds its left operand whole. Without a bias or the like, there is room for more.
    MOST_WARPGROUP_REGISTERS = 144,
    MOST_PLAIN_REGISTERS = 196,
    PANEL = 64, // the rows of a warpgroup, and the side of the squares that it multiplies by
    TILE_ALIGNMENT = 1024, // for wgmma: the period of its swizzle
};

typedef struct {
    int64_t chunks[2]; // of the keys' and the values' depth
    int element_bytes, operand_bytes;
    Sweep sweep;
} Heads;

static Heads heads_of(Element element, OperandFormat format, int64_t depth, int64_t value_depth)
{
    return (Heads){{(depth + CHUNK - 1) / CHUNK, (value_depth + CHUNK - 1) / CHUNK},
                   element_bytes(element),
                   operand_bytes(format, element_bytes(element)),
                   SWEEP_FORWARD};
}

static Heads stage_heads(const Stage *stage, OperandFormat format)
{
    Heads heads = heads_of(stage->stores.items[0].value->element, format,
                           attention_axis(stage, ALONG_DEPTH)->extent->constant,
                           attention_axis(stage, ALONG_VALUE_DEPTH)->extent->constant);
    heads.sweep = stage_sweep(stage);
    return heads;
}

static int least_step(Heads heads)
{
    return heads.operand_bytes == 2 ? 16 : 8; // the depth of one mma
}

// For each row of an Attention::Stage.
static int64_t statistics_bytes(Heads heads)
{
    return 3 * heads.element_bytes + 2 * (int64_t)sizeof(int32_t);
}

// Two of Attention::Stage.
static int64_t shared_bytes(Heads heads, int step)
{
    int64_t row =
        (heads.chunks[0] + heads.chunks[1]) * CHUNK * heads.operand_bytes + 2 * VECTOR_BYTES;
    return 2 * step * (row + statistics_bytes(heads));
}

bool attention_fits(const Gpu *gpu, Element element, int64_t depth, int64_t value_depth)
{
    Heads heads = heads_of(element, FORMAT_FULL, depth, value_depth);
    Heads narrow = heads_of(element, FORMAT_BF16, depth, value_depth);
    return shared_bytes(heads, least_step(heads)) <= gpu->shared_bytes &&
           shared_bytes(narrow, least_step(narrow)) <= gpu->shared_bytes;
}

// The chunks of the results that a sweep sums.
static int64_t summed_chunks(Heads heads, int64_t slice)
{
    int64_t of_keys = heads.chunks[0] < slice ? heads.chunks[0] : slice;
    int64_t of_values = heads.chunks[1] < slice ? heads.chunks[1] : slice;
    return (heads.sweep != SWEEP_FORWARD) * of_keys + (heads.sweep != SWEEP_QUERIES) * of_values;
}

// A thread has 8 of each chunk's 16 × 16 numbers.
static int64_t registers(Heads heads, AttentionShape shape)
{
    bool backward = heads.sweep != SWEEP_FORWARD;
    int64_t own = shape.resident ? heads.chunks[0] + backward * heads.chunks[1] : 1;
    int64_t numbers = 8 * summed_chunks(heads, shape.slice) + (1 + backward) * shape.step / 2;
    return (8 * own * heads.operand_bytes + numbers * heads.element_bytes) / 4;
}

static bool is_aligned(HeadMatrix matrix, int64_t depth)
{
    enum { WIDEST = VECTOR_BYTES / 2 };
    return !matrix.buffer || (depth % WIDEST == 0 && size_is_multiple(matrix.start, WIDEST) &&
                              size_is_multiple(matrix.group_step, WIDEST) &&
                              size_is_multiple(matrix.row_step, WIDEST));
}

static bool all_aligned(const Stage *stage)
{
    int64_t depth = attention_axis(stage, ALONG_DEPTH)->extent->constant;
    int64_t value_depth = attention_axis(stage, ALONG_VALUE_DEPTH)->extent->constant;
    int64_t either = depth | value_depth;
    size_t count = stage_sweep(stage) == SWEEP_FORWARD ? stage->operands.count : ATTEND_STATISTICS;
    bool aligned = true;
    for (size_t i = 0; i < count; i++)
        aligned &=
            !stage_operand_is_matrix(stage, i) || is_aligned(operand_matrix(stage, i), either);
    for (int yield = 0; yield < YIELD_COUNT; yield++)
        aligned &= yield == YIELD_STATISTICS || is_aligned(result_matrix(stage, yield), either);
    return aligned;
}

// Large heads give up, in turn: long tiles, their own rows in registers, and summing all columns
// in one job, which has each job find the scores again.
static AttentionShape choose_shape(const Gpu *gpu, Heads heads, OperandFormat format)
{
    int longest = format == FORMAT_FULL ? 128 / heads.element_bytes : 64;
    AttentionShape shape = {.step = longest,
                            .resident = true,
                            .format = format,
                            .slice = (int)fmax((double)heads.chunks[0], (double)heads.chunks[1])};
    if (registers(heads, shape) > MOST_REGISTERS)
        shape.step /= 2;
    while (shape.step > least_step(heads) && shared_bytes(heads, shape.step) > gpu->shared_bytes)
        shape.step /= 2;
    shape.resident = registers(heads, shape) <= MOST_REGISTERS;
    while (registers(heads, shape) > MOST_REGISTERS)
        shape.slice = (shape.slice + 1) / 2;
    return shape;
}

static const Size *own_rows(const Stage *stage)
{
    return stage_sweep(stage) == SWEEP_KEYS
               ? attention_axis(stage, ALONG_KEYS)->extent
               : size_multiply(attention_axis(stage, ALONG_GROUP)->extent,
                               attention_axis(stage, ALONG_QUERIES)->extent);
}

// Warps without rows only hold registers, except that they help to fetch a long past.
static int block_threads(const Draft *draft)
{
    bool is_short = size_upper_bound(own_rows(draft->stage)) <= THREADS / 2 / THREADS_PER_ROW;
    return draft->setting.alone && is_short && !stage_has_past(draft->stage) ? THREADS / 2
                                                                             : THREADS;
}

// wgmma also reads the own rows from shared memory, and in tf32 a transposed copy of the rows that
// it sums. Each of the two stages is aligned, and so is their start.
static int64_t warpgroup_bytes(const Draft *draft, Heads heads, AttentionShape shape)
{
    int64_t rows = block_threads(draft) / THREADS_PER_ROW;
    int64_t own = heads.chunks[0] + (heads.sweep != SWEEP_FORWARD) * heads.chunks[1];
    int64_t passing = heads.chunks[0] + heads.chunks[1] +
                      (shape.format == FORMAT_TF32) * summed_chunks(heads, shape.slice);
    int64_t statistics = (shape.step * statistics_bytes(heads) - 1) / TILE_ALIGNMENT + 1;
    return (rows * own + 2 * shape.step * passing) * CHUNK * heads.operand_bytes +
           (2 * statistics + 1) * TILE_ALIGNMENT;
}

static bool warpgroups_fit(const Gpu *hopper, const Draft *draft, Heads heads, AttentionShape shape)
{
    return scratch_offset(draft->setting.part) + warpgroup_bytes(draft, heads, shape) <=
           hopper->shared_bytes;
}

// It sums all columns in one job. Its tiles are whole lines, of which tf32 fills one with half a
// panel.
static AttentionShape warpgroup_shape(const Gpu *hopper, const Draft *draft, Heads heads,
                                      OperandFormat format)
{
    AttentionShape shape = {format, PANEL,
                            (int)fmax((double)heads.chunks[0], (double)heads.chunks[1]),
                            .by_warpgroups = true};
    if (format == FORMAT_TF32 && !warpgroups_fit(hopper, draft, heads, shape))
        shape.step /= 2;
    return shape;
}

// Fewer rows than a warpgroup's, as in decoding, would only give it more zeros to multiply.
static bool suits_warpgroups(const Gpu *hopper, const Draft *draft, Heads heads,
                             AttentionShape shape)
{
    const Stage *stage = draft->stage;
    bool is_plain = !stage_modifies_scores(stage) && !stage_modifies_weights(stage) &&
                    !stage_has_past(stage) && all_aligned(stage);
    return shape.format != FORMAT_FULL && heads.chunks[0] * CHUNK % PANEL == 0 &&
           heads.chunks[1] * CHUNK % PANEL == 0 &&
           registers(heads, shape) <=
               (is_plain ? MOST_PLAIN_REGISTERS : MOST_WARPGROUP_REGISTERS) &&
           size_upper_bound(own_rows(stage)) >= PANEL &&
           warpgroups_fit(hopper, draft, heads, shape);
}

const Size *attention_blocks(const Schedule *schedule)
{
    return size_over_up(own_rows(schedule->stage), schedule->threads / THREADS_PER_ROW);
}

int64_t attention_slices(const Schedule *schedule)
{
    Heads heads = stage_heads(schedule->stage, schedule->attention.format);
    int64_t most = heads.sweep == SWEEP_KEYS
                       ? (int64_t)fmax((double)heads.chunks[0], (double)heads.chunks[1])
                       : heads.chunks[heads.sweep == SWEEP_FORWARD];
    return (most + schedule->attention.slice - 1) / schedule->attention.slice;
}

static Schedule complete(const Scheduler *scheduler, const Draft *draft, OperandFormat format)
{
    const Stage *stage = draft->stage;
    Heads heads = stage_heads(stage, format);
    Schedule schedule = {.kind = SCHEDULE_ATTENTION,
                         .stage = stage,
                         .axes = stage->axes,
                         .lanes.width = 1,
                         .threads = block_threads(draft),
                         .attention = choose_shape(scheduler->gpu, heads, format)};
    Gpu hopper = gpu_for_arch(NNC_SM_90A);
    AttentionShape on_hopper = choose_shape(&hopper, heads, format);
    AttentionShape by_warpgroups = warpgroup_shape(&hopper, draft, heads, format);
    bool suits = suits_warpgroups(&hopper, draft, heads, by_warpgroups);
    if (suits && scheduler->generation == NNC_SM_90A)
        schedule.attention = by_warpgroups;
    schedule.attention.aligned = all_aligned(stage);
    schedule.gains_on_hopper = suits || on_hopper.step > schedule.attention.step;
    schedule.scratch_bytes = schedule.attention.by_warpgroups
                                 ? warpgroup_bytes(draft, heads, schedule.attention)
                                 : shared_bytes(heads, schedule.attention.step);
    // Exact products also hold the other side's numbers, which tensor cores take as they come.
    int few = format == FORMAT_FULL ? FEW_REGISTERS / 2 : FEW_REGISTERS;
    schedule.hungry = registers(heads, schedule.attention) > few || stage_modifies_scores(stage) ||
                      stage_modifies_weights(stage) || stage_has_past(stage) ||
                      !schedule.attention.aligned ||
                      2 * schedule.scratch_bytes > hopper.shared_bytes;
    schedule.jobs = size_times(
        size_multiply(axes_count(scheduler->pool, stage->axes), attention_blocks(&schedule)),
        attention_slices(&schedule));
    return schedule;
}

// A block's warps work side by side, however few of them have rows.
static Cost cost(SizePool *pool, const Schedule *schedule, Scenario sizes)
{
    enum { TURN_LATENCY = 500 }; // a barrier, and whatever of the fetch the work does not hide
    const Stage *stage = schedule->stage;
    Heads heads = stage_heads(stage, schedule->attention.format);
    double blocks = fmax(size_in_scenario(schedule->jobs, sizes), 1);
    double products = size_in_scenario(stage_flops(pool, stage), sizes) / 2 / blocks;
    double busy =
        products / (schedule->attention.by_warpgroups
                        ? warpgroup_products_per_cycle(schedule->attention.format)
                        : multiply_adds_per_cycle(schedule->attention.format, heads.element_bytes));
    AttentionAxis other = heads.sweep == SWEEP_KEYS ? ALONG_QUERIES : ALONG_KEYS;
    double rows = size_in_scenario(
        size_add(attention_axis(stage, other)->extent, attention_axis(stage, ALONG_SLOTS)->extent),
        sizes);
    return (Cost){blocks, busy + ceil(rows / schedule->attention.step) * TURN_LATENCY, busy,
                  (schedule->hungry ? 1.0 : 2.0) * THREADS / schedule->threads};
}

static const char *text(Arena *arena, const Schedule *schedule)
{
    return arena_format(arena, "%s by %d rows%s%s", sweep_name(stage_sweep(schedule->stage)),
                        schedule->attention.step, format_text(schedule->attention.format),
                        schedule->attention.by_warpgroups ? " by wgmma" : "");
}

static DeviceFiles files(const Schedule *schedule)
{
    return FILE_COPIES | FILE_FORMATS | FILE_ATTENTION_PRODUCTS | FILE_ATTENTION |
           (schedule->attention.by_warpgroups ? FILE_WGMMA | FILE_ATTENTION_WARPGROUPS : 0);
}

// ---- On tensor cores ----

static bool matches_rounded(const Scheduler *scheduler, const Draft *draft)
{
    return draft->stage->anchor == ANCHOR_ATTEND && scheduler->format != FORMAT_FULL &&
           draft->stage->stores.items[0].value->element == ELEMENT_F32;
}

static Schedule complete_rounded(const Scheduler *scheduler, const Draft *draft)
{
    return complete(scheduler, draft, scheduler->format);
}

const Family tensor_attention_family = {
    80, matches_rounded, complete_rounded, cost, emit_attention_job, text, files};

// ---- In the model's own precision ----

static bool matches_exact(const Scheduler *scheduler, const Draft *draft)
{
    (void)scheduler;
    return draft->stage->anchor == ANCHOR_ATTEND;
}

static Schedule complete_exact(const Scheduler *scheduler, const Draft *draft)
{
    return complete(scheduler, draft, FORMAT_FULL);
}

const Family exact_attention_family = {
    0, matches_exact, complete_exact, cost, emit_attention_job, text, files};
