// Attention, with the corrections of onnx 1.22 in every opset: the cap comes before the mask, and a
// query that sees no key gives zeros.
#include "ir/tensor/attention.h"
#include "frontend/onnx/operator.h"

#include <math.h>

enum { QUERIES, KEYS, VALUES, MASK, PAST_KEYS, PAST_VALUES, KEY_COUNTS };
enum { MIX, PRESENT_KEYS, PRESENT_VALUES, SCORES };
// The axes of the operands, and those of the IR's attention.
enum { BATCH, HEAD, STEP, DEPTH, HEADED_RANK };
enum { GROUP = STEP, ROW, COLUMN, GROUPED_RANK };
// What the last result holds.
enum { SCORES_SCALED, SCORES_CAPPED, SCORES_MASKED, SCORES_WEIGHTS };

Node *split_into_heads(const OnnxCall *call, Node *x, const char *attribute)
{
    Importer *importer = call->importer;
    int64_t heads = integer_attribute(call, attribute, 0);
    if (x->shape.rank == HEADED_RANK) {
        if (heads)
            require_equal(importer, x->shape.extents[HEAD], fixed_size(importer, heads),
                          "the number of heads");
        return x;
    }
    const Size *const *extents = x->shape.extents;
    if (heads < 1 || heads > INT32_MAX)
        refuse(importer, "an input of three axes needs a positive '%s'", attribute);
    if (size_is_constant(extents[2]) && extents[2]->constant % heads)
        refuse(importer, "%s features do not divide into %lld heads", size_text(extents[2]),
               (long long)heads);
    x = reshape_to(
        importer, x,
        SHAPE(extents[0], extents[1], fixed_size(importer, heads), size_over(extents[2], heads)));
    return build_permute(call->builder, x, (int[]){BATCH, STEP, HEAD, DEPTH});
}

Node *join_heads(const OnnxCall *call, Node *x)
{
    const Size *const *extents = x->shape.extents;
    return reshape_to(
        call->importer, build_permute(call->builder, x, (int[]){BATCH, STEP, HEAD, DEPTH}),
        SHAPE(extents[BATCH], extents[STEP], size_multiply(extents[HEAD], extents[DEPTH])));
}

static Node *headed_operand(const OnnxCall *call, int position)
{
    int rank = operand_of_rank(call, QUERIES, 3, HEADED_RANK)->shape.rank;
    operand_like(call, position, operand(call, QUERIES));
    return split_into_heads(call, operand_of_rank(call, position, rank, rank),
                            position == QUERIES ? "q_num_heads" : "kv_num_heads");
}

static Node *with_past(const OnnxCall *call, int position, Node *fresh)
{
    if (!has_operand(call, position))
        return fresh;
    Shape shape = fresh->shape;
    shape.extents[STEP] = operand_of_rank(call, PAST_KEYS, 4, 4)->shape.extents[STEP];
    Node *past = shaped_operand(call, position, fresh, shape);
    return size_is(shape.extents[STEP], 0)
               ? fresh
               : build_concat(call->builder, (Node *[]){past, fresh}, 2, STEP);
}

// The heads become [heads / group, group].
static Node *in_groups(Importer *importer, Node *x, int64_t group)
{
    const Size *const *extents = x->shape.extents;
    group = size_is(extents[HEAD], 1) ? 1 : group;
    return reshape_to(importer, x,
                      SHAPE(extents[BATCH], size_over(extents[HEAD], group),
                            fixed_size(importer, group), extents[STEP], extents[DEPTH]));
}

static Node *out_of_groups(Importer *importer, Node *x)
{
    const Size *const *extents = x->shape.extents;
    return reshape_to(importer, x,
                      SHAPE(extents[BATCH], size_multiply(extents[HEAD], extents[GROUP]),
                            extents[ROW], extents[COLUMN]));
}

static int64_t group_size(Importer *importer, const Node *queries, const Node *keys)
{
    const Size *heads = queries->shape.extents[HEAD], *shared = keys->shape.extents[HEAD];
    if (heads == shared)
        return 1;
    if (!size_is_constant(heads) || !size_is_constant(shared) || !heads->constant ||
        !shared->constant || heads->constant % shared->constant)
        refuse(importer, "%s heads of keys cannot be shared among %s heads of queries",
               size_text(shared), size_text(heads));
    return heads->constant / shared->constant;
}

static double scale_of(const OnnxCall *call, const Size *depth)
{
    if (!ATTRIBUTE(call, "scale", FLOAT) && (!size_is_constant(depth) || !depth->constant))
        refuse(call->importer, "heads of the size %s need a 'scale'", size_text(depth));
    return real_attribute(call, "scale", 1 / sqrt((double)depth->constant));
}

static Node *bias_of(const OnnxCall *call, Shape scores)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    Node *mask = raise_rank(importer, operand_of_rank(call, MASK, 0, HEADED_RANK), HEADED_RANK);
    Element real = operand(call, QUERIES)->element;
    mask = mask->element != ELEMENT_BOOL
               ? build_cast(builder, mask, real)
               : build_select(builder, mask, build_constant(builder, real, 0),
                              build_constant(builder, real, -INFINITY));
    Shape padded = mask->shape;
    padded.extents[DEPTH] = scores.extents[DEPTH];
    if (call->opset >= 24 && !shape_equal(&padded, &mask->shape)) {
        require_length(importer, size_subtract(padded.extents[DEPTH], mask->shape.extents[DEPTH]),
                       0, "the number of keys past the mask's end");
        mask = build_view(builder, mask, padded,
                          index_map_identity(importer->module->sizes, HEADED_RANK), -INFINITY);
    }
    return broadcast_toward(importer, mask, scores, "the mask");
}

// ---- Which keys a query sees ----

static Node *key_counts_of(const OnnxCall *call, Shape scores)
{
    Builder *builder = call->builder;
    Node *counts = fit_shape(call->importer, operand(call, KEY_COUNTS),
                             SHAPE(scores.extents[BATCH]), "nonpad_kv_seqlen");
    if (counts->element != ELEMENT_I64 || has_operand(call, PAST_KEYS))
        refuse(call->importer, "nonpad_kv_seqlen must be int64, and cannot go with a past");
    Node *most = build_size(builder, ELEMENT_I64, scores.extents[DEPTH]);
    check_at_run_time(call->importer,
                      build_binary(builder, OP_MAXIMUM,
                                   build_binary(builder, OP_LESS, most, counts),
                                   build_with_constant(builder, OP_LESS, counts, 0)),
                      "has a nonpad_kv_seqlen below 0 or above the number of keys");
    return build_align(builder, build_cast(builder, counts, ELEMENT_I32), GROUPED_RANK, BATCH);
}

// The key at a distance from each query's own. With counts, the last query's own is the last key.
static Node *relative_key(const OnnxCall *call, Shape scores, Node *counts, int64_t distance)
{
    Importer *importer = call->importer;
    const Size *one = fixed_size(importer, 1), *queries = scores.extents[STEP];
    const Size *before = has_operand(call, PAST_KEYS)
                             ? operand(call, PAST_KEYS)->shape.extents[STEP]
                             : size_times(queries, counts ? -1 : 0);
    Node *keys = build_index(call->builder, ELEMENT_I32, SHAPE(one, one, one, queries, one),
                             size_plus(size_add(axis_size(importer, ROW), before), distance));
    return counts ? build_add(call->builder, keys, counts) : keys;
}

// Negative if there is no limit.
static int64_t window_side(const OnnxCall *call, const char *name)
{
    enum { WIDEST = 1 << 30 };
    int64_t size = integer_attribute(call, name, -1);
    if (size < -1)
        refuse(call->importer, "'%s' cannot be %lld", name, (long long)size);
    return size < WIDEST ? size : -1;
}

static void set_bounds(const OnnxCall *call, Shape scores, Node **operands)
{
    Node *counts = has_operand(call, KEY_COUNTS) ? key_counts_of(call, scores) : NULL;
    int64_t left = window_side(call, "left_window_size");
    int64_t right = window_side(call, "right_window_size");
    right = integer_attribute(call, "is_causal", 0) ? 0 : right;
    Node *end = right < 0 ? NULL : relative_key(call, scores, counts, right + 1);
    operands[ATTEND_FIRST] = left < 0 ? NULL : relative_key(call, scores, counts, -left);
    operands[ATTEND_END] = end && counts ? build_binary(call->builder, OP_MINIMUM, end, counts)
                           : end         ? end
                                         : counts;
}

// ---- With the scores in memory, for a cap or for the last result ----

// Each query's row against each key's row, or against each column of the values.
static Node *multiply_rows(Importer *importer, Node *rows, Node *matrix, bool by_rows)
{
    SizePool *sizes = importer->module->sizes;
    const Size *summed = axis_size(importer, GROUPED_RANK), *kept = axis_size(importer, COLUMN);
    IndexMap left = index_map_identity(sizes, GROUPED_RANK), right = left;
    left.index[COLUMN] = summed;
    right.index[GROUP] = fixed_size(importer, 0);
    right.index[ROW] = by_rows ? kept : summed;
    right.index[COLUMN] = by_rows ? summed : kept;
    Shape shape = rows->shape;
    shape.extents[COLUMN] = matrix->shape.extents[by_rows ? ROW : COLUMN];
    return build_product(importer, rows, left, matrix, right, shape,
                         SHAPE(rows->shape.extents[COLUMN]));
}

static Node *whole_bias(Importer *importer, const Node *scores, Node *const *operands)
{
    Builder *builder = importer->builder;
    Node *keys = build_positions(importer, ELEMENT_I32, scores->shape, COLUMN);
    Node *hidden = build_constant(builder, scores->element, -INFINITY);
    Node *bias = operands[ATTEND_BIAS] ? operands[ATTEND_BIAS]
                                       : build_filled(importer, scores->element, keys->shape, 0);
    if (operands[ATTEND_FIRST])
        bias = build_select(builder, build_binary(builder, OP_LESS, keys, operands[ATTEND_FIRST]),
                            hidden, bias);
    if (operands[ATTEND_END])
        bias = build_select(builder, build_binary(builder, OP_LESS, keys, operands[ATTEND_END]),
                            bias, hidden);
    return bias;
}

static Node *attend_by_scores(const OnnxCall *call, Node *const *operands, double scale, double cap)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    Node *scores[SCORES_WEIGHTS + 1];
    Node *x = multiply_rows(importer, operands[ATTEND_QUERIES], operands[ATTEND_KEYS], true);
    x = scores[SCORES_SCALED] = build_with_constant(builder, OP_MULTIPLY, x, scale);
    if (cap > 0)
        x = build_with_constant(
            builder, OP_MULTIPLY,
            build_unary(builder, OP_TANH, build_with_constant(builder, OP_DIVIDE, x, cap)), cap);
    scores[SCORES_CAPPED] = x;
    Node *bias = whole_bias(importer, x, operands);
    x = scores[SCORES_MASKED] = build_add(builder, x, bias);
    Node *peak = build_reduce(builder, COMBINE_MAXIMUM, bias, 1U << COLUMN);
    x = scores[SCORES_WEIGHTS] = build_select(
        builder, build_with_constant(builder, OP_EQUAL, peak, -INFINITY),
        build_constant(builder, x->element, 0), build_softmax(builder, x, 1U << COLUMN));

    int64_t mode = integer_attribute(call, "qk_matmul_output_mode", SCORES_SCALED);
    if (mode < SCORES_SCALED || mode > SCORES_WEIGHTS)
        refuse(importer, "'qk_matmul_output_mode' cannot be %lld", (long long)mode);
    if (wants_result(call, SCORES))
        set_result(call, SCORES, out_of_groups(importer, scores[mode]));
    return multiply_rows(importer, x, operands[ATTEND_VALUES], false);
}

static Node *import_attention(OnnxCall *call)
{
    Importer *importer = call->importer;
    Node *queries = headed_operand(call, QUERIES), *keys = headed_operand(call, KEYS);
    Node *values = headed_operand(call, VALUES);
    if (has_operand(call, PAST_KEYS) != has_operand(call, PAST_VALUES))
        refuse(importer, "past keys and past values must be given together");
    Shape shape = queries->shape;
    shape.extents[HEAD] = keys->shape.extents[HEAD];
    shape.extents[STEP] = keys->shape.extents[STEP];
    keys = with_past(call, PAST_KEYS, fit_shape(importer, keys, shape, "the keys"));
    shape.extents[DEPTH] = values->shape.extents[DEPTH];
    values = with_past(call, PAST_VALUES, fit_shape(importer, values, shape, "the values"));
    if (wants_result(call, PRESENT_KEYS))
        set_result(call, PRESENT_KEYS, keys);
    if (wants_result(call, PRESENT_VALUES))
        set_result(call, PRESENT_VALUES, values);

    int64_t group = group_size(importer, queries, keys);
    Shape scores = queries->shape;
    scores.extents[DEPTH] = keys->shape.extents[STEP];
    Node *operands[ATTEND_MOST_OPERANDS] = {in_groups(importer, queries, group),
                                            in_groups(importer, keys, 1),
                                            in_groups(importer, values, 1)};
    if (has_operand(call, MASK))
        operands[ATTEND_BIAS] =
            in_groups(importer, raise_rank(importer, bias_of(call, scores), HEADED_RANK), group);
    set_bounds(call, scores, operands);
    double scale = scale_of(call, queries->shape.extents[DEPTH]);
    double cap = real_attribute(call, "softcap", 0);
    Node *mix =
        out_of_groups(importer, cap > 0 || wants_result(call, SCORES)
                                    ? attend_by_scores(call, operands, scale, cap)
                                    : build_attend(call->builder, YIELD_MIX, scale, operands));
    return operand(call, QUERIES)->shape.rank == HEADED_RANK ? mix : join_heads(call, mix);
}

const Operator attention_operators[] = {
    {"Attention", import_attention, TAKES_FLOATS, 3, 7,
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size "
     "scale softcap softmax_precision",
     0},
    {0},
};
