// Connectionist temporal classification: the forward algorithm as a recurrence, whose gradient is
// then the backward algorithm.
//
// An alignment moves through 2 L + 1 places: the labels, with a blank before, between and after.
// Values are [batch, place, time], and hold logarithms.
#include "frontend/builtins/builtin.h"

enum { LOG_PROBABILITIES, LABELS, COUNTS }; // the operands
enum { AXIS_PLACE = AXIS_FEATURES, RANK = AXIS_TIME + 1 };

// Stands for the logarithm of 0, and keeps differences of two such from being NaN.
static const double impossible = -1e30;

static Node *either(Builder *builder, Node *left, Node *right)
{
    return build_binary(builder, OP_MAXIMUM, left, right);
}

// The class at each place: i32 [batch, place, 1].
static Node *lower_classes(Lowering *at, Node *counts, int64_t blank)
{
    Builder *builder = at->builder;
    Node *labels = at->operands.items[LABELS];
    const Size *room = labels->shape.extents[AXIS_TIME];
    build_fault(
        builder,
        either(builder, build_with_constant(builder, OP_LESS, counts, 0),
               build_binary(builder, OP_LESS, build_size(builder, ELEMENT_I32, room), counts)),
        "has a count of labels below 0 or past the end of the labels");
    Node *is_used = build_binary(builder, OP_LESS,
                                 lower_positions(at, ELEMENT_I32, RANK, AXIS_TIME, room), counts);
    build_fault(builder,
                build_binary(builder, OP_MINIMUM, is_used,
                             build_with_constant(builder, OP_EQUAL, labels, (double)blank)),
                arena_format(at->graph->arena, "has the blank, %d, among its labels", (int)blank));
    labels = build_where_present(builder, is_used, labels, (double)blank);
    lower_index_check(at, labels,
                      at->operands.items[LOG_PROBABILITIES]->shape.extents[AXIS_FEATURES], "label");

    IndexMap odd = INDEX_MAP(axis_index(at, AXIS_BATCH), fixed_index(at, 0),
                             size_plus(axis_index(at, AXIS_PLACE), -1));
    odd.divisor[AXIS_TIME] = 2;
    Shape shape = SHAPE(labels->shape.extents[AXIS_BATCH], size_plus(size_times(room, 2), 1),
                        fixed_index(at, 1));
    return build_view(builder, labels, shape, odd, (double)blank);
}

static Node *from_earlier_place(Lowering *at, Node *x, int distance, double fill)
{
    IndexMap map = index_map_identity(at->sizes, RANK);
    map.index[AXIS_PLACE] = size_plus(map.index[AXIS_PLACE], -distance);
    return build_view(at->builder, x, x->shape, map, fill);
}

// An alignment stays, moves on, or skips the blank between two labels that differ.
static Node *lower_arrivals(Lowering *at, Node *before, Node *classes)
{
    Builder *builder = at->builder;
    Node *differs = build_not(
        builder, build_binary(builder, OP_EQUAL, classes, from_earlier_place(at, classes, 2, -1)));
    Node *ways[] = {before, from_earlier_place(at, before, 1, impossible),
                    build_where_present(builder, differs,
                                        from_earlier_place(at, before, 2, impossible), impossible)};
    Node *largest = build_unary(builder, OP_STOP_GRADIENT,
                                either(builder, ways[0], either(builder, ways[1], ways[2])));
    Node *sum = NULL;
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        Node *share = build_unary(builder, OP_EXP, build_subtract(builder, ways[i], largest));
        sum = sum ? build_add(builder, sum, share) : share;
    }
    return build_add(builder, largest, build_unary(builder, OP_LOG, sum));
}

// Of all the alignments that are at each place after each sample's last step.
static Node *lower_forward(Lowering *at, Node *classes, Node *places)
{
    Builder *builder = at->builder;
    Node *logs = at->operands.items[LOG_PROBABILITIES];
    Shape shape = logs->shape;
    shape.extents[AXIS_PLACE] = classes->shape.extents[AXIS_PLACE];
    Node *emitted = build_with_constant(
        builder, OP_MAXIMUM, build_gather_along(builder, logs, AXIS_FEATURES, classes, shape),
        impossible);
    Node *start = build_where_present(builder, build_with_constant(builder, OP_EQUAL, places, 0),
                                      build_constant(builder, at->real, 0), impossible);
    Node *before = build_scan(builder, build_broadcast(builder, start, classes->shape), shape,
                              AXIS_TIME, false);
    Node *after = build_add(builder, lower_arrivals(at, before, classes), emitted);
    Node *present = lower_presence(at, &at->layer->operands.items[LOG_PROBABILITIES]->type);
    after = present ? build_select(builder, present, after, before) : after;
    scan_set_next(before, after);
    return build_slice(builder, after, AXIS_TIME, size_plus(shape.extents[AXIS_TIME], -1),
                       fixed_index(at, 1));
}

// As in PyTorch, each sample's loss is divided by its count of labels.
static Node *lower_ctc(Lowering *at)
{
    Builder *builder = at->builder;
    Node *counts = lower_to_rank(at, at->operands.items[COUNTS], RANK);
    Node *classes = lower_classes(at, counts, *(const int64_t *)at->layer->settings);
    Node *places =
        lower_positions(at, ELEMENT_I32, RANK, AXIS_PLACE, classes->shape.extents[AXIS_PLACE]);
    Node *to_go = build_subtract(builder, build_add(builder, counts, counts), places);
    Node *is_final = either(builder, build_with_constant(builder, OP_EQUAL, to_go, 0),
                            build_with_constant(builder, OP_EQUAL, to_go, 1));
    Node *endings =
        build_where_present(builder, is_final, lower_forward(at, classes, places), impossible);

    Node *largest = build_unary(builder, OP_STOP_GRADIENT,
                                build_reduce(builder, COMBINE_MAXIMUM, endings, 1U << AXIS_PLACE));
    build_fault(builder, build_with_constant(builder, OP_LESS, largest, impossible / 2),
                "has labels that no alignment with its steps can give");
    Node *sum = build_reduce(
        builder, COMBINE_SUM,
        build_unary(builder, OP_EXP, build_subtract(builder, endings, largest)), 1U << AXIS_PLACE);
    Node *each = build_divide(
        builder, build_add(builder, largest, build_unary(builder, OP_LOG, sum)),
        build_cast(builder, build_with_constant(builder, OP_MAXIMUM, counts, 1), at->real));
    return build_unary(builder, OP_NEGATE,
                       lower_to_rank(at, build_mean(builder, each, (1U << RANK) - 1), 0));
}

static void check_whole(Call *call, const Layer *x, const Layer *logs, Kind kind, const char *what)
{
    if (x->type.kind != kind || !x->type.indices || features_of(x) != 1 ||
        extent_of(call, x, AXIS_BATCH) != extent_of(call, logs, AXIS_BATCH))
        reject_operand(
            call, x,
            arena_format(call->arena, "declare them as '%s(1, dtype = i32)'", kind_name(kind)),
            "'%s' needs %s for each sample", call->function, what);
}

static Value expand_ctc(Call *call)
{
    Layer *logs = to_sequence(call, take_features(call, "log_probs"));
    Layer *labels = to_indices(call, take_data(call, "labels"));
    Layer *counts = to_indices(call, take_data(call, "counts"));
    int64_t blank = is_given(call, "blank") ? as_whole(call, take(call, "blank"), 0) : 0;
    if (call->failed || !check_not_recurrent(call, logs))
        return ERROR_VALUE;
    check_whole(call, labels, logs, KIND_RNN, "a sequence of i32 labels");
    check_whole(call, counts, logs, KIND_FF, "one i32 count of labels");
    if (blank >= features_of(logs))
        reject_operand(call, logs, NULL, "the blank is class %d, but there are only %d", (int)blank,
                       (int)features_of(logs));
    if (softmax_scores(logs)) {
        call_warning(call, "'%s' takes the logarithms of probabilities, but gets probabilities",
                     call->function);
        report_help(call->diagnostics, "use 'log_softmax'");
    }
    Layer *loss = ADD_LAYER(call, lower_ctc, (Type){.kind = KIND_SCALAR}, logs, labels, counts);
    loss->settings = KEEP(call, blank);
    return tensor_value(loss);
}

const Builtin ctc_builtins[] = {
    {"ctc_loss", "log_probs, labels, counts, blank", expand_ctc, 0},
    {0},
};
