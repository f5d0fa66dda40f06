// Keeps quantized weights in their bits, and makes products of two quantized values exact.
//
// Where inference multiplies by such weights or gathers their rows, they become words (words.h),
// which `prepare` makes and the kernel takes apart. A product then has one of two forms, with the
// weights as [groups, columns, taps, blocks, words, fields]:
//
//     contract floats, cast(unsigned fields - zero) × scale
//     contract bytes, signed fields, in i32, with the zero points and scales applied to the sums
//
// Whatever else reads quantized weights gets them widened once, by `hoist`.
#include "ir/tensor/extremes.h"
#include "ir/tensor/views.h"
#include "ir/tensor/words.h"
#include "passes/passes.h"
#include "passes/precision/quantized.h"
#include "passes/rewrite.h"

#include <math.h>

enum { GROUPS, COLUMNS, TAPS, BLOCKS, WORDS, FIELDS, PACKED_RANK };

enum {
    LEAST_BLOCK = 16,
    MOST_TERMS = INT32_MAX / (UINT8_MAX * UINT8_MAX), // so that no sum overflows
};

typedef struct {
    const Target *target;
    const bool *fixed;
    Table multiplied; // the old nodes that are some product's weights, beneath any views
    bool has_packed;
} Packer;

// Quantized weights, and how they are cut.
typedef struct {
    Builder *builder;
    WeightAxes axes;
    Quantized parts;
    int bits;
    int64_t block; // steps of the depth, in whole words
    int64_t panel;
} Weights;

static int64_t round_up(int64_t count, int64_t multiple)
{
    return (count + multiple - 1) / multiple * multiple;
}

static Shape shape_of(const Builder *builder, int rank, const int64_t *extents)
{
    Shape shape = {0};
    for (int d = 0; d < rank; d++)
        shape_append(&shape, size_constant(builder->module->sizes, extents[d]));
    return shape;
}

static Node *lowered_by(Builder *builder, Node *value, double offset)
{
    if (!value)
        return build_constant(builder, ELEMENT_I32, -offset);
    return offset ? build_with_constant(builder, OP_SUBTRACT, value, offset) : value;
}

// The same value, with integers that lie between `low` and `high`. The zero point becomes 0 if that
// will do, and otherwise lies there too if it can.
static Quantized moved_into(Builder *builder, Quantized parts, double low, double high)
{
    Extremes integers = node_extremes(parts.integers);
    Extremes zero = parts.zero ? node_extremes(parts.zero) : (Extremes){0, 0};
    double least = fmin(integers.low, zero.low), greatest = fmax(integers.high, zero.high);
    double offset = integers.low - low;
    if (zero.low == zero.high && extremes_are_within(integers, low + zero.low, high + zero.low))
        offset = zero.low;
    else if (greatest - least <= high - low)
        offset = least >= low && greatest <= high ? 0 : least - low;
    return (Quantized){lowered_by(builder, parts.integers, offset),
                       lowered_by(builder, parts.zero, offset), parts.scale};
}

// ---- The weights ----

static int64_t block_count(const Weights *weights)
{
    return round_up(weights->axes.depth, weights->block) / weights->block;
}

// As [groups, columns, taps, depth].
static Node *arrange(const Weights *weights, Node *part)
{
    const WeightAxes *axes = &weights->axes;
    Builder *builder = weights->builder;
    Shape shape =
        shape_of(builder, 4, (int64_t[]){axes->groups, axes->columns, axes->taps, axes->depth});
    return part->shape.rank
               ? build_reshape(builder, build_permute(builder, part, axes->order), shape)
               : build_broadcast(builder, part, shape);
}

static Node *lay_out(const Weights *weights, Node *value, StoredAs stored)
{
    Layout layout = {.stored = stored};
    if (weights->panel)
        layout =
            (Layout){true, {GROUPS, TAPS, BLOCKS, WORDS, FIELDS, COLUMNS}, weights->panel, stored};
    Builder as_weights = *weights->builder;
    if (as_weights.origin.layer)
        as_weights.origin.layer =
            arena_format(as_weights.module->arena, "%s.packed", as_weights.origin.layer);
    return build_copy(&as_weights, value, layout);
}

// The integers in their places, with zeros up to the end of the last block.
static Node *all_fields(const Weights *weights)
{
    const WeightAxes *axes = &weights->axes;
    Builder *builder = weights->builder;
    SizePool *pool = builder->module->sizes;
    int64_t each = WORD_BITS / weights->bits, blocks = block_count(weights);
    Node *padded =
        build_slice(builder, arrange(weights, weights->parts.integers), BLOCKS,
                    size_constant(pool, 0), size_constant(pool, blocks * weights->block));
    return build_reshape(builder, padded,
                         shape_of(builder, PACKED_RANK,
                                  (int64_t[]){axes->groups, axes->columns, axes->taps, blocks,
                                              weights->block / each, each}));
}

static Node *packed_words(const Weights *weights)
{
    return lay_out(weights, build_words(weights->builder, all_fields(weights), weights->bits),
                   STORED_FULL);
}

// A zero point or a scale for each block, or for each column if that will do.
static Node *sample(const Weights *weights, Node *part)
{
    const WeightAxes *axes = &weights->axes;
    SizePool *pool = weights->builder->module->sizes;
    bool by_column = is_even_within(part, axes, 0);
    Shape shape = shape_of(weights->builder, PACKED_RANK,
                           (int64_t[]){axes->groups, axes->columns, by_column ? 1 : axes->taps,
                                       by_column ? 1 : block_count(weights), 1, 1});
    IndexMap map = index_map_identity(pool, BLOCKS + 1);
    map.index[BLOCKS] = size_times(map.index[BLOCKS], weights->block);
    return build_view(weights->builder, arrange(weights, part), shape, map, 0);
}

static bool is_even(const Weights *weights, int64_t block)
{
    return is_even_within(weights->parts.zero, &weights->axes, block) &&
           is_even_within(weights->parts.scale, &weights->axes, block);
}

// Cuts weights that are to be widened into the longest blocks that they allow.
static bool cut_into_blocks(Weights *weights)
{
    Extremes extremes = node_extremes(weights->parts.integers);
    Quantized nibbles = moved_into(weights->builder, weights->parts, 0, (1 << 4) - 1);
    bool fits_4_bits =
        extremes.high - extremes.low < 1 << 4 && node_extremes(nibbles.zero).low >= 0;
    weights->bits = fits_4_bits ? 4 : 8;
    weights->parts =
        fits_4_bits ? nibbles : moved_into(weights->builder, weights->parts, 0, UINT8_MAX);
    if (!extremes_are_within(node_extremes(weights->parts.zero), 0, UINT8_MAX))
        return false;
    int64_t depth = weights->axes.depth;
    weights->block = round_up(depth, WORD_BITS / weights->bits);
    if (is_even(weights, depth))
        return true;
    for (weights->block = INT64_C(1) << (63 - __builtin_clzll((uint64_t)depth));
         weights->block >= LEAST_BLOCK; weights->block /= 2)
        if (is_even(weights, weights->block))
            return true;
    return false;
}

static Quantized pack_to_widen(const Weights *weights)
{
    Node *scale = weights->parts.scale;
    return (Quantized){packed_words(weights),
                       lay_out(weights, sample(weights, weights->parts.zero), STORED_U8),
                       scale ? lay_out(weights, sample(weights, scale), STORED_FULL) : NULL};
}

static Node *widen(const Weights *weights, Quantized packed, Element element)
{
    Builder *builder = weights->builder;
    Node *fields = build_fields(builder, packed.integers, weights->bits, false);
    Node *value = build_cast(builder, build_subtract(builder, fields, packed.zero), element);
    return packed.scale ? build_multiply(builder, value, packed.scale) : value;
}

// ---- The contraction ----

// The weights' axes at these places of their order, counted as one.
static const Size *joint_index(const Node *contract, const WeightAxes *axes, int first, int end)
{
    const Size *index = size_constant(contract->shape.extents[0]->pool, 0);
    for (int place = first; place < end; place++) {
        int d = axes->order[place];
        index = size_add(size_multiply(index, contract->operands[1]->shape.extents[d]),
                         contract->maps[1].index[d]);
    }
    return index;
}

// A contraction like the old one over the taps, blocks, words and fields, without its operands.
static Node cut_depth(const Weights *weights, const Node *old)
{
    const WeightAxes *axes = &weights->axes;
    SizePool *pool = weights->builder->module->sizes;
    int last = old->maps[1].rank - 1, rank = old->shape.rank, added = rank + old->summed.rank;
    int depth_axis = index_map_plain_axis(&old->maps[1], axes->order[last]);
    int64_t each = WORD_BITS / weights->bits;
    const Size *block = size_axis(pool, depth_axis), *word = size_axis(pool, added),
               *field = size_axis(pool, added + 1);
    Node contract = *old;
    contract.summed.extents[depth_axis - rank] = size_constant(pool, block_count(weights));
    shape_append(&contract.summed, size_constant(pool, weights->block / each));
    shape_append(&contract.summed, size_constant(pool, each));
    contract.maps[0].index[index_map_find(&old->maps[0], depth_axis)] =
        size_add(size_add(size_times(block, weights->block), size_times(word, each)), field);
    contract.maps[1] =
        INDEX_MAP(joint_index(old, axes, 0, axes->column_place),
                  old->maps[1].index[axes->order[axes->column_place]],
                  joint_index(old, axes, axes->column_place + 1, last), block, word, field);
    return contract;
}

// Of the left operand.
static int depth_axis_of(const Node *contract)
{
    return index_map_find(&contract->maps[0], contract->shape.rank + contract->summed.rank - 1);
}

static Node *copy_by_depth(Builder *builder, const Node *contract, Node *left, StoredAs stored)
{
    Layout layout = {.permuted = true, .stored = stored};
    int depth = depth_axis_of(contract), last = left->shape.rank - 1;
    for (int position = 0; position <= last; position++)
        layout.order[position] = position == last ? depth : position + (position >= depth);
    return build_copy(builder, left, layout);
}

// The left operand with `fill` wherever the contraction would miss an element, which then reads
// that instead; or NULL if it misses none.
static Node *pad(Builder *builder, Node *contract, Node *left, Node *fill)
{
    SizePool *pool = builder->module->sizes;
    Shape shape = left->shape;
    IndexMap map = index_map_identity(pool, shape.rank);
    bool misses = false;
    for (int d = 0; d < shape.rank; d++) {
        const Size **index = &contract->maps[0].index[d];
        const Size *first = index_extreme(contract, *index, false),
                   *last = index_extreme(contract, *index, true);
        if (size_is_nonnegative(first) && size_is_below(last, shape.extents[d]))
            continue;
        misses = true;
        shape.extents[d] = size_plus(size_subtract(last, first), 1);
        map.index[d] = size_add(map.index[d], first);
        *index = size_subtract(*index, first);
    }
    if (!misses)
        return NULL;
    Node *padded = build_view(builder, left, shape, map, 0);
    if (!fill)
        return padded;
    Node *everywhere =
        build_broadcast(builder, build_constant(builder, ELEMENT_BOOL, 1), left->shape);
    return build_select(builder, build_view(builder, everywhere, shape, map, 0), padded, fill);
}

static Node *multiply_widened(const Packer *packer, Weights *weights, const Node *old, Node *left)
{
    Builder *builder = weights->builder;
    if (!weights->parts.scale)
        weights->parts.scale = build_constant(builder, ELEMENT_F32, 1);
    if (!cut_into_blocks(weights))
        return NULL;
    Node contract = cut_depth(weights, old);
    // Kernels that read it in place need whole words at equal distances.
    if (!packer->target->copies_operands) {
        if (weights->axes.depth % weights->block)
            left = pad(builder, &contract, left, NULL);
        if (left->opcode == OP_VIEW || left->opcode == OP_RESHAPE || left->opcode == OP_SCAN)
            left = copy_by_depth(builder, &contract, left, STORED_FULL);
    }
    Node *right = widen(weights, pack_to_widen(weights), ELEMENT_F32);
    return build_like(builder, &contract, (Node *[]){left, right});
}

// ---- Products of integers ----

// From one number for each group and column, to one that broadcasts to the product.
static Node *by_column(Builder *builder, const Node *contract, Node *value)
{
    Shape shape = contract->shape;
    IndexMap map = contract->maps[1];
    for (int d = TAPS; d < PACKED_RANK; d++)
        map.index[d] = size_constant(builder->module->sizes, 0);
    for (int axis = 0; axis < shape.rank; axis++)
        if (index_map_find(&map, axis) < 0)
            shape.extents[axis] = size_constant(builder->module->sizes, 1);
    return build_view(builder, value, shape, map, 0);
}

// Of the bytes that each result multiplies. It is exact in f32, whose sums are the quicker ones.
static Node *sum_bytes(Builder *builder, const Node *contract, Node *bytes)
{
    Shape rows = contract->shape;
    for (int axis = 0; axis < rows.rank; axis++)
        if (index_map_find(&contract->maps[0], axis) < 0)
            rows.extents[axis] = size_constant(builder->module->sizes, 1);
    Shape all = rows;
    for (int d = 0; d < contract->summed.rank; d++)
        shape_append(&all, contract->summed.extents[d]);
    Node *terms =
        build_cast(builder, build_view(builder, bytes, all, contract->maps[0], 0), ELEMENT_F32);
    Node *sums = build_reduce(builder, COMBINE_SUM, terms, (1U << all.rank) - (1U << rows.rank));
    return build_reshape(builder, build_cast(builder, sums, ELEMENT_I32), rows);
}

static bool is_zero(const Node *node)
{
    return extremes_are_within(node_extremes(node), 0, 0);
}

// Σ (a - α)(w - ω) = Σ aw - α Σ w - ω (Σ a - nα), where a is α in any padding. Σ a comes first, so
// that the rest can be the product's epilogue.
static Node *multiply_centred(const Weights *weights, const Node *contract, Node *const *operands,
                              Node *left_zero)
{
    Builder *builder = weights->builder;
    Node *totals = is_zero(weights->parts.zero) ? NULL : sum_bytes(builder, contract, operands[0]);
    Node *product = build_like(builder, contract, operands), *sums = product;
    if (!is_zero(left_zero)) {
        Node *columns = build_reduce(builder, COMBINE_SUM, all_fields(weights),
                                     (1U << PACKED_RANK) - (1U << TAPS));
        sums = build_subtract(
            builder, sums,
            build_multiply(builder, left_zero, by_column(builder, product, columns)));
    }
    if (!totals)
        return sums;
    double terms = (double)(weights->axes.taps * weights->block);
    Node *rows = build_subtract(builder, totals,
                                build_with_constant(builder, OP_MULTIPLY, left_zero, terms));
    Node *zeros = by_column(builder, product, sample(weights, weights->parts.zero));
    return build_subtract(builder, sums, build_multiply(builder, rows, zeros));
}

static bool has_one_range(Builder *builder, Node *value, Quantized *parts)
{
    if (!take_apart(builder, value, parts) || (parts->zero && parts->zero->shape.rank) ||
        (parts->scale && parts->scale->shape.rank))
        return false;
    *parts = moved_into(builder, *parts, 0, UINT8_MAX);
    return extremes_are_within(node_extremes(parts->zero), 0, UINT8_MAX);
}

static Node *multiply_integers(const Packer *packer, Weights weights, const Node *old,
                               Node *left_value)
{
    Builder *builder = weights.builder;
    Quantized left;
    weights.bits = 8;
    weights.block = round_up(weights.axes.depth, WORD_BITS / weights.bits);
    if (weights.axes.taps * weights.block > MOST_TERMS || !is_even(&weights, 0) ||
        !has_one_range(builder, left_value, &left))
        return NULL;
    weights.parts = moved_into(builder, weights.parts, INT8_MIN, INT8_MAX);
    if (!extremes_are_within(node_extremes(weights.parts.zero), INT8_MIN, INT8_MAX))
        return NULL;

    Node contract = cut_depth(&weights, old);
    contract.element = ELEMENT_I32;
    Node *bytes = copy_by_depth(builder, &contract, left.integers, STORED_U8);
    // Kernels that copy their operands fill in whole words of zeros themselves.
    bool pads_itself = packer->target->copies_operands && is_zero(left.zero) &&
                       weights.axes.depth == weights.block;
    Node *padded = pads_itself ? NULL : pad(builder, &contract, bytes, left.zero);
    if (padded)
        bytes = copy_by_depth(builder, &contract, padded, STORED_U8);
    Node *fields = build_fields(builder, packed_words(&weights), weights.bits, true);
    if (!packer->target->copies_operands &&
        extremes_are_within(node_extremes(weights.parts.integers), -SMALL_WEIGHT, SMALL_WEIGHT))
        fields = build_small(builder, fields);
    Node *sums = build_cast(
        builder, multiply_centred(&weights, &contract, (Node *[]){bytes, fields}, left.zero),
        old->element);
    Node *scale = left.scale;
    if (weights.parts.scale) {
        Node *scales = by_column(builder, &contract, sample(&weights, weights.parts.scale));
        scale = scale ? build_multiply(builder, scale, scales) : scales;
    }
    return scale ? build_multiply(builder, sums, scale) : sums;
}

// ---- Gathers ----

// The result's axis along a row.
static int row_axis(const Node *gather)
{
    return index_map_plain_axis(&gather->maps[0], 1);
}

// From [1, rows, 1, blocks, words, 1] to [the old result's other axes, blocks, words, 1].
static Node *gather_rows(Builder *builder, const Node *old, Node *table, Node *indices)
{
    SizePool *pool = builder->module->sizes;
    const Size *zero = size_constant(pool, 0), *moved[MAX_RANK] = {0};
    Shape shape = {0};
    for (int axis = 0; axis < old->shape.rank; axis++)
        if (axis != row_axis(old)) {
            moved[axis] = size_axis(pool, shape.rank);
            shape_append(&shape, old->shape.extents[axis]);
        }
    IndexMap table_map = INDEX_MAP(zero, zero, zero), indices_map = old->maps[1];
    for (int d = 0; d < indices_map.rank; d++)
        indices_map.index[d] = size_apply(indices_map.index[d], moved);
    for (int d = BLOCKS; d < PACKED_RANK; d++) {
        table_map.index[table_map.rank++] = size_axis(pool, shape.rank);
        shape_append(&shape, table->shape.extents[d]);
    }
    return build_gather(builder, table, table_map, COLUMNS, indices, indices_map, shape);
}

static Node *gather_widened(Weights *weights, const Node *old, Node *indices)
{
    Builder *builder = weights->builder;
    SizePool *pool = builder->module->sizes;
    if (!cut_into_blocks(weights))
        return NULL;
    Quantized table = pack_to_widen(weights);
    Quantized rows = {gather_rows(builder, old, table.integers, indices),
                      gather_rows(builder, old, table.zero, indices),
                      table.scale ? gather_rows(builder, old, table.scale, indices) : NULL};
    // Stored, so that no reader has to cut its own axis into fields.
    Node *wide = build_copy(builder, widen(weights, rows, old->element), (Layout){0});
    Shape shape = {0};
    IndexMap map = {0};
    for (int axis = 0; axis < old->shape.rank; axis++)
        if (axis != row_axis(old)) {
            map.index[map.rank++] = size_axis(pool, axis);
            shape_append(&shape, old->shape.extents[axis]);
        }
    map.index[map.rank++] = size_axis(pool, row_axis(old));
    shape_append(&shape, size_constant(pool, block_count(weights) * weights->block));
    return build_view(builder, build_reshape(builder, wide, shape), old->shape, map, 0);
}

// ---- The pass ----

static Node *pack(Builder *builder, const Node *node, Node *const *operands, void *context)
{
    enum { PANEL_VECTORS = 2 };
    Packer *packer = context;
    Weights weights = {.builder = builder};
    int which = weight_operand(node);
    if (!find_weight_axes(node, packer->fixed, &weights.axes) ||
        !take_apart(builder, operands[which], &weights.parts) ||
        (node->opcode == OP_GATHER && node->element == ELEMENT_I32 &&
         !is_unpacked(beneath_views(weights.parts.integers))))
        return NULL;
    // A table that is also multiplied by exists once.
    if (table_get_pointer(&packer->multiplied, beneath_views(node->operands[which])))
        weights.panel = PANEL_VECTORS * packer->target->vector_bytes / element_bytes(ELEMENT_I32);
    Node *result = node->opcode == OP_GATHER
                       ? gather_widened(&weights, node, operands[1])
                       : multiply_integers(packer, weights, node, operands[0]);
    if (!result && node->opcode == OP_CONTRACT && node->element == ELEMENT_F32)
        result = multiply_widened(packer, &weights, node, operands[0]);
    packer->has_packed |= result != NULL;
    return result;
}

// Every reader of a value that a product has as bytes gets it from those. A residual connection
// then needs no copy in f32.
static Node *read_bytes(Builder *builder, const Node *node, Node *const *operands, void *copies)
{
    const Node *copy = table_get_pointer(copies, node);
    if (copy)
        return build_copy(builder, build_like(builder, node, operands), copy->layout);
    return node->opcode == OP_COPY && table_get_pointer(copies, node->operands[0]) == node
               ? operands[0]
               : NULL;
}

static void share_bytes(Module *module, Function *function)
{
    Table copies = {.arena = module->arena}; // by what they copy
    const bool *fixed = find_fixed_values(module, function);
    FOR_EACH (node, function->nodes)
        if (node->opcode == OP_COPY && node->layout.stored == STORED_U8 && !fixed[node->id] &&
            node->operands[0]->opcode == OP_CAST)
            table_put_pointer(&copies, node->operands[0], node);
    rewrite_function(module, function, read_bytes, &copies);
}

static bool has_integers(const Function *function)
{
    return function_has(function, OP_AND) || function_has(function, OP_ROUND);
}

void pack_products(Module *module, const Target *target)
{
    Packer packer = {.target = target};
    FOR_EACH (function, module->functions) {
        if (module->real != ELEMENT_F32 || !function_is_inference(function->kind) ||
            !has_integers(function))
            continue;
        packer.fixed = find_fixed_values(module, function);
        packer.multiplied = (Table){.arena = module->arena};
        FOR_EACH (node, function->nodes)
            if (node->opcode == OP_CONTRACT)
                table_put_pointer(&packer.multiplied, beneath_views(node->operands[1]), node);
        rewrite_function(module, function, pack, &packer);
    }
    if (packer.has_packed) { // products of one value then share its bytes, and of one weight its
                             // words
        simplify(module);
        share_common_values(module);
        FOR_EACH (function, module->functions)
            if (!target->copies_operands && function->kind == FUNCTION_RUN)
                share_bytes(module, function);
    }
}
