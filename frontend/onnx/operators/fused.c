// The operators into which ONNX Runtime's optimizer fuses others, taken apart again.
#include "frontend/onnx/formulas.h"

// ---- Products ----

static Node *factor_of(const OnnxCall *call, int position, const char *turns,
                       const char *turns_batch)
{
    Node *x = operand_of_rank(call, position, 1, MAX_RANK);
    int rank = x->shape.rank;
    if (rank > 2 && integer_attribute(call, turns_batch, 0))
        x = move_axis(call->importer, x, 0, rank - 2);
    return rank > 1 && integer_attribute(call, turns, 0)
               ? move_axis(call->importer, x, rank - 1, rank - 2)
               : x;
}

static Node *import_fused_matmul(OnnxCall *call)
{
    Node *left = factor_of(call, 0, "transA", "transBatchA"),
         *right = factor_of(call, 1, "transB", "transBatchB");
    return FORMULA(call, "multiply", delegate(call, "MatMul", NULL, NODES(left, right)),
                   plain_number(call, real_attribute(call, "alpha", 1)));
}

static Node *plus_operand(const OnnxCall *call, Node *x, int position)
{
    if (!has_operand(call, position))
        return x;
    return build_add(
        call->builder, x,
        broadcast_toward(call->importer, operand_like(call, position, x), x->shape, "an addend"));
}

// Its twin has the same name without "Fused".
static Node *import_activated(OnnxCall *call)
{
    Arena *arena = call->importer->arena;
    RealList given = reals_attribute(call, "activation_params"), settings[2] = {0};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        const char *name = i ? "activation_beta" : "activation_alpha";
        if (i < given.count || ATTRIBUTE(call, name, FLOAT))
            LIST_PUSH(arena, settings[i],
                      i < given.count ? given.items[i] : real_attribute(call, name, 0));
    }
    Node *y = delegate(call, call->node->op_type + sizeof "Fused" - 1, NULL,
                       NODES(operand(call, 0), operand(call, 1), operand_or_null(call, 2)));
    y = plus_operand(call, y, 3);
    const char *name = text_attribute(call, "activation", NULL);
    return name ? apply_activation(call, find_activation(call, name, &settings[0], &settings[1]), y)
                : y;
}

// ---- Norms ----

// In this domain, epsilon has another default.
static Node *normalize(const OnnxCall *call, const char *norm, Node *x, Node *scale, Node *shift)
{
    if (!ATTRIBUTE(call, "epsilon", FLOAT))
        refuse(call->importer, "%s lacks its attribute 'epsilon'", call->row->name);
    return delegate(call, norm, NULL, NODES(x, scale, shift));
}

static Node *import_skip_norm(OnnxCall *call)
{
    enum { SUM = 3 }; // the result
    bool centres = call->row->variant;
    Node *sum = plus_operand(call, plus_operand(call, operand(call, 0), 1), 3 + centres);
    set_result(call, SUM, sum);
    return normalize(call, centres ? "LayerNormalization" : "RMSNormalization", sum,
                     operand(call, 2), centres ? operand_or_null(call, 3) : NULL);
}

static Node *import_simplified_norm(OnnxCall *call)
{
    return delegate(call, "RMSNormalization", NULL, NODES(operand(call, 0), operand(call, 1)));
}

static Node *look_up_rows(const OnnxCall *call, int table, Node *indices)
{
    operand_like(call, table, operand(call, 2));
    return delegate(call, "Gather", NULL, NODES(operand_of_rank(call, table, 2, 2), indices));
}

static Node *import_embed_norm(OnnxCall *call)
{
    enum {
        WORDS,
        SEGMENTS,
        WORD_TABLE,
        POSITION_TABLE,
        SEGMENT_TABLE,
        SCALE,
        SHIFT,
        MASK,
        POSITIONS
    };
    Importer *importer = call->importer;
    Node *words = operand_of_rank(call, WORDS, 2, 2);
    Node *positions = has_operand(call, POSITIONS)
                          ? operand(call, POSITIONS)
                          : build_positions(importer, ELEMENT_I32, words->shape, 1);
    Node *sum = FORMULA(call, "add", look_up_rows(call, WORD_TABLE, words),
                        look_up_rows(call, POSITION_TABLE, positions));
    if (has_operand(call, SEGMENTS))
        sum = FORMULA(call, "add", sum, look_up_rows(call, SEGMENT_TABLE, operand(call, SEGMENTS)));
    Node *mask = has_operand(call, MASK) ? shaped_operand(call, MASK, words, words->shape)
                                         : build_filled(importer, words->element, words->shape, 0);
    set_result(
        call, 1,
        remove_axes(importer, build_reduce(call->builder, COMBINE_SUM, mask, 1U << 1), 1U << 1));
    set_result(call, 2, sum);
    return normalize(call, "LayerNormalization", sum, operand(call, SCALE), operand(call, SHIFT));
}

// ---- Attention ----

enum { QUERIES, KEYS, VALUES, STREAMS };
enum { HEAD = 1, STEP, DEPTH }; // positions of axes

// Here a `scale` of 0 stands for the usual one.
static OnnxCall with_usual_scale(const OnnxCall *call)
{
    Arena *arena = call->importer->arena;
    const Onnx__AttributeProto *scale = ATTRIBUTE(call, "scale", FLOAT);
    Onnx__NodeProto *node = arena_copy(arena, call->node, sizeof *node);
    node->attribute = NEW_ARRAY(arena, Onnx__AttributeProto *, node->n_attribute);
    node->n_attribute = 0;
    for (size_t i = 0; i < call->node->n_attribute; i++)
        if (!scale || scale->f != 0 || find_word("scale", call->node->attribute[i]->name) < 0)
            node->attribute[node->n_attribute++] = call->node->attribute[i];
    OnnxCall plain = *call;
    plain.node = node;
    return plain;
}

// The streams have heads. `past` is the place of the past keys, which the past values follow.
static Node *attend(const OnnxCall *call, Node *const *streams, Node *bias, int past,
                    bool is_causal)
{
    for (int i = KEYS; i <= VALUES; i++) {
        Node *earlier = operand_or_null(call, past + i - KEYS);
        if (wants_result(call, i))
            set_result(call, i,
                       earlier ? delegate(call, "Concat", SETTINGS({"axis", STEP}),
                                          NODES(earlier, streams[i]))
                               : streams[i]);
    }
    if (is_causal)
        require_equal(call->importer, streams[KEYS]->shape.extents[STEP],
                      streams[QUERIES]->shape.extents[STEP],
                      "the number of new keys in causal attention");
    OnnxCall plain = with_usual_scale(call);
    return join_heads(
        call, delegate(&plain, "Attention", SETTINGS({"is_causal", is_causal}),
                       NODES(streams[QUERIES], streams[KEYS], streams[VALUES], bias,
                             operand_or_null(call, past), operand_or_null(call, past + 1))));
}

// Three parts of the last axis, with these lengths.
static void split_streams(const OnnxCall *call, Node *all, const Size *const *lengths,
                          Node **streams)
{
    int last = all->shape.rank - 1;
    const Size *start = fixed_size(call->importer, 0);
    for (int i = 0; i < STREAMS; i++) {
        require_length(call->importer, lengths[i], 1, "the number of features");
        streams[i] = build_slice(call->builder, all, last, start, lengths[i]);
        start = size_add(start, lengths[i]);
    }
    require_equal(call->importer, start, all->shape.extents[last],
                  "the number of features of queries, keys and values");
}

// A mask is each sample's number of keys, or a 1 for each key that counts. A bias follows it.
static Node *mask_as_bias(const OnnxCall *call, int position, int bias_position, const Node *keys)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    Node *bias = has_operand(call, bias_position) ? operand_like(call, bias_position, keys) : NULL;
    if (!has_operand(call, position))
        return bias;
    Node *mask = build_cast(builder, operand_of_rank(call, position, 1, 2), ELEMENT_I32);
    if (mask->shape.rank == 1) {
        mask = fit_shape(importer, mask, SHAPE(keys->shape.extents[0]), "the mask");
        mask = FORMULA(call, "less",
                       build_positions(importer, ELEMENT_I32, SHAPE(keys->shape.extents[STEP]), 0),
                       insert_axes(importer, mask, 1U << 1));
    }
    mask = FORMULA(
        call, "_masking_bias",
        build_cast(builder, insert_axes(importer, mask, 1U << HEAD | 1U << STEP), keys->element),
        plain_number(call, real_attribute(call, "mask_filter_value", -10000)));
    return bias ? FORMULA(call, "add", mask, bias) : mask;
}

static void refuse_operands(const OnnxCall *call, int first, int end, const char *what)
{
    for (int i = first; i < end; i++)
        if (has_operand(call, i))
            refuse(call->importer, "%s is not supported with %s", call->row->name, what);
}

static Node *import_projected_attention(OnnxCall *call)
{
    enum { INPUT, WEIGHTS, BIAS, MASK, PAST, SCORE_BIAS, NO_PAST };
    Importer *importer = call->importer;
    refuse_operands(call, PAST, PAST + 1, "a past");
    if (wants_result(call, 1))
        refuse(importer, "%s is not supported with a past", call->row->name);
    Node *all = plus_operand(
        call,
        delegate(call, "MatMul", NULL,
                 NODES(operand_of_rank(call, INPUT, 3, 3), operand_of_rank(call, WEIGHTS, 2, 2))),
        BIAS);
    IntegerList given = integers_attribute(call, "qkv_hidden_sizes");
    const Size *lengths[STREAMS];
    for (size_t i = 0; i < STREAMS; i++)
        lengths[i] = i < given.count ? fixed_size(importer, given.items[i])
                                     : size_over(all->shape.extents[2], STREAMS);
    Node *streams[STREAMS];
    split_streams(call, all, lengths, streams);
    for (int i = 0; i < STREAMS; i++)
        streams[i] = split_into_heads(call, streams[i], "num_heads");
    return attend(call, streams, mask_as_bias(call, MASK, SCORE_BIAS, streams[KEYS]), NO_PAST,
                  integer_attribute(call, "unidirectional", 0));
}

static Node *import_multi_head_attention(OnnxCall *call)
{
    enum { BIAS = STREAMS, MASK, SCORE_BIAS, PAST };
    Node *streams[STREAMS], *biases[STREAMS] = {0};
    const Size *lengths[STREAMS];
    for (int i = 0; i < STREAMS; i++) {
        streams[i] = operand_of_rank(call, i, 3, 3);
        lengths[i] = operand_like(call, i, streams[0])->shape.extents[2];
    }
    if (has_operand(call, PAST))
        refuse_operands(call, MASK, MASK + 1, "both a mask and a past");
    if (has_operand(call, BIAS) && operand_like(call, BIAS, streams[0]))
        split_streams(call, operand_of_rank(call, BIAS, 1, 1), lengths, biases);
    for (int i = 0; i < STREAMS; i++)
        streams[i] = split_into_heads(
            call, biases[i] ? FORMULA(call, "add", streams[i], biases[i]) : streams[i],
            "num_heads");
    return attend(call, streams, mask_as_bias(call, MASK, SCORE_BIAS, streams[KEYS]), PAST,
                  integer_attribute(call, "unidirectional", 0));
}

// x has heads, `positions` is [batch or 1, steps], and the table of sines follows `cosines`.
static Node *rotate(const OnnxCall *call, Node *x, Node *positions, int cosines, bool interleaved)
{
    Node *table = operand_of_rank(call, cosines, 2, 2);
    return delegate(call, "RotaryEmbedding",
                    SETTINGS({"num_heads", 0}, {"interleaved", interleaved},
                             {"rotary_embedding_dim", 2 * table->shape.extents[1]->constant}),
                    NODES(x, table, operand(call, cosines + 1), positions));
}

static Node *count_from(const OnnxCall *call, Node *first, const Size *steps)
{
    return build_add(call->builder,
                     build_positions(call->importer, first->element, SHAPE(steps, steps), 1),
                     first);
}

// One position stands for those that count on from it.
static Node *import_fused_rotary(OnnxCall *call)
{
    enum { INPUT, POSITIONS, COSINES };
    Importer *importer = call->importer;
    Node *given = operand_of_rank(call, INPUT, 3, 4), *x = given,
         *positions = operand_of_rank(call, POSITIONS, 0, 2);
    const Size *turned = size_times(operand_of_rank(call, COSINES, 2, 2)->shape.extents[1], 2);
    int64_t stated = integer_attribute(call, "rotary_embedding_dim", 0);
    if (real_attribute(call, "scale", 1) != 1 || !size_is_constant(turned) || !turned->constant ||
        (stated && stated != turned->constant) || positions->element != ELEMENT_I64)
        refuse(importer,
               "%s needs a scale of 1, int64 positions, and an angle for each pair that it turns",
               call->row->name);
    if (x->shape.rank == 3 && !integer_attribute(call, "num_heads", 0))
        x = move_axis(importer,
                      reshape_to(importer, x,
                                 SHAPE(x->shape.extents[0], x->shape.extents[1],
                                       size_divide(x->shape.extents[2], turned), turned)),
                      STEP, HEAD);
    x = split_into_heads(call, x, "num_heads");
    if (positions->shape.rank < 2)
        positions = count_from(call, scalar_operand(call, POSITIONS), x->shape.extents[STEP]);
    x = rotate(call, x, positions, COSINES, integer_attribute(call, "interleaved", 0));
    return given->shape.rank == 3 ? join_heads(call, x) : x;
}

// Only without padding: the past holds exactly the earlier steps of every sample.
static Node *import_grouped_attention(OnnxCall *call)
{
    enum { PAST = STREAMS, LAST_KEYS = PAST + 2, COSINES = LAST_KEYS + 2, FURTHER = COSINES + 2 };
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    refuse_operands(call, FURTHER, call->operand_count, "positions, a bias or sinks");
    int64_t heads = required_integer(call, "num_heads"),
            shared = required_integer(call, "kv_num_heads");
    if (integer_attribute(call, "local_window_size", -1) != -1 ||
        integer_attribute(call, "smooth_softmax", 0) > 0 || heads < 1 || shared < 1)
        refuse(importer, "%s needs heads, and is not supported with a window or a smooth softmax",
               call->row->name);
    Node *streams[STREAMS] = {operand_of_rank(call, QUERIES, 3, 3)};
    const Size *steps = streams[QUERIES]->shape.extents[1],
               *depth = size_over(streams[QUERIES]->shape.extents[2], heads + 2 * shared);
    if (!has_operand(call, KEYS))
        split_streams(call, streams[QUERIES],
                      (const Size *[]){size_times(depth, heads), size_times(depth, shared),
                                       size_times(depth, shared)},
                      streams);
    for (int i = 0; i < STREAMS; i++)
        streams[i] =
            split_into_heads(call, streams[i] ? streams[i] : operand_of_rank(call, i, 3, 3),
                             i == QUERIES ? "num_heads" : "kv_num_heads");

    const Size *before = has_operand(call, PAST)
                             ? operand_of_rank(call, PAST, 4, 4)->shape.extents[STEP]
                             : fixed_size(importer, 0);
    Node *last = build_size(builder, ELEMENT_I32, size_plus(size_add(before, steps), -1));
    check_at_run_time(importer,
                      build_not(builder, build_binary(builder, OP_EQUAL,
                                                      operand_like(call, LAST_KEYS, last), last)),
                      "has padding or spare room in its past, which is not supported");
    for (int i = QUERIES; i <= KEYS && integer_attribute(call, "do_rotary", 0); i++)
        streams[i] = rotate(call, streams[i],
                            count_from(call, build_size(builder, ELEMENT_I64, before), steps),
                            COSINES, integer_attribute(call, "rotary_interleaved", 0));
    return attend(call, streams, NULL, PAST, true);
}

const Operator fused_operators[] = {
    {"com.microsoft.Gelu", import_formula, TAKES_FLOATS, 1, 1, "", 0},
    {"com.microsoft.BiasGelu", import_formula, TAKES_FLOATS, 2, 2, "", 0},
    {"com.microsoft.FastGelu", import_formula, TAKES_FLOATS, 1, 2, "", 0},
    {"com.microsoft.QuickGelu", import_formula, TAKES_FLOATS, 1, 1, "alpha", 0},
    {"com.microsoft.FusedMatMul", import_fused_matmul, TAKES_FLOATS, 2, 2,
     "alpha transA transB transBatchA transBatchB", 0},
    {"com.microsoft.FusedGemm", import_activated, TAKES_FLOATS, 2, 3,
     "activation activation_alpha activation_beta alpha beta transA transB", 0},
    {"com.microsoft.FusedConv", import_activated, TAKES_FLOATS, 2, 4,
     "activation activation_params auto_pad dilations group kernel_shape pads strides", 0},
    {"SimplifiedLayerNormalization", import_simplified_norm, TAKES_FLOATS, 2, 2,
     "axis epsilon stash_type", 0},
    {"com.microsoft.SkipLayerNormalization", import_skip_norm, TAKES_FLOATS, 3, 5, "epsilon", true},
    {"com.microsoft.SkipSimplifiedLayerNormalization", import_skip_norm, TAKES_FLOATS, 3, 4,
     "epsilon", false},
    {"com.microsoft.EmbedLayerNormalization", import_embed_norm, TAKES_NUMBERS, 7, 9,
     "epsilon mask_index_type", 0},
    {"com.microsoft.Attention", import_projected_attention, TAKES_FLOATS, 2, 6,
     "mask_filter_value num_heads qkv_hidden_sizes scale unidirectional", 0},
    {"com.microsoft.MultiHeadAttention", import_multi_head_attention, TAKES_FLOATS, 3, 8,
     "mask_filter_value num_heads scale unidirectional", 0},
    {"com.microsoft.RotaryEmbedding", import_fused_rotary, TAKES_FLOATS, 4, 4,
     "interleaved num_heads rotary_embedding_dim scale", 0},
    {"com.microsoft.GroupQueryAttention", import_grouped_attention, TAKES_FLOATS, 7, MANY,
     "do_rotary kv_num_heads local_window_size num_heads rotary_interleaved scale smooth_softmax "
     "softcap",
     0},
    {0},
};
