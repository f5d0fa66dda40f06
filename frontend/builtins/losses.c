// The cross-entropies, and the check that every loss makes of its operands.
#include "frontend/builtins/builtin.h"

#include <float.h>
#include <string.h>

// What the prediction's numbers are.
typedef enum { FORM_PROBABILITIES, FORM_SOFTMAX_SCORES, FORM_SIGMOID_SCORES } Form;

typedef struct {
    Form form;
    double smoothing;
    bool ignores;
    int64_t ignored; // the label that counts as absent
} Entropy;

enum { PREDICTION, TARGET, CLASS_WEIGHTS }; // the operands
enum { FEATURES_ONLY = 1U << AXIS_FEATURES };

// ---- Lowering ----

// A loss is a scalar, so its operands' common shape and mask are the prediction's.
static const Type *compared_type(const Lowering *at)
{
    return &at->layer->operands.items[PREDICTION]->type;
}

static Node *lower_target(Lowering *at)
{
    return lower_merged(at, TARGET, &compared_type(at)->shape);
}

static const Entropy *entropy_of(const Lowering *at)
{
    return at->layer->settings;
}

// Where the loss counts, or NULL if it does everywhere.
static Node *lower_counted(Lowering *at)
{
    Node *present = lower_presence(at, compared_type(at));
    if (!entropy_of(at)->ignores)
        return present;
    Builder *builder = at->builder;
    Node *kept = build_not(builder, build_with_constant(builder, OP_EQUAL, lower_target(at),
                                                        (double)entropy_of(at)->ignored));
    return present ? build_binary(builder, OP_MINIMUM, present, kept) : kept;
}

static Node *lower_average(Lowering *at, Node *terms)
{
    return lower_to_rank(
        at,
        build_present_mean(at->builder, terms, (1U << terms->shape.rank) - 1, lower_counted(at)),
        0);
}

// Stops at −100 as PyTorch's does, so that a probability of 0 gives no NaN.
static Node *lower_log(Lowering *at, Node *p)
{
    const double floor = -100;
    Builder *builder = at->builder;
    Node *vanishes =
        build_with_constant(builder, OP_LESS, p, at->real == ELEMENT_F32 ? FLT_MIN : exp(floor));
    Node *safe = build_select(builder, vanishes, build_constant(builder, at->real, 1), p);
    return build_select(builder, vanishes, build_constant(builder, at->real, floor),
                        build_unary(builder, OP_LOG, safe));
}

// log σ(z) = min(z, 0) − log(1 + exp(−|z|)), by selects, so that the gradient is right at 0 too.
static Node *lower_log_sigmoid(Lowering *at, Node *z)
{
    Builder *builder = at->builder;
    Node *negative = build_with_constant(builder, OP_LESS, z, 0);
    Node *below = build_select(builder, negative, z, build_unary(builder, OP_NEGATE, z));
    Node *tail = build_unary(builder, OP_LOG1P, build_unary(builder, OP_EXP, below));
    return build_subtract(builder, build_where_present(builder, negative, z, 0), tail);
}

static Node *lower_classes(Lowering *at, const Node *prediction)
{
    return lower_positions(at, ELEMENT_I32, prediction->shape.rank, AXIS_FEATURES,
                           prediction->shape.extents[AXIS_FEATURES]);
}

static Node *sum_over_classes(Lowering *at, Node *x)
{
    return build_reduce(at->builder, COMBINE_SUM, x, FEATURES_ONLY);
}

// With labels and weights, the mean is by the labels' weights, as in PyTorch.
static Node *lower_cross_entropy(Lowering *at)
{
    Builder *builder = at->builder;
    const Entropy *entropy = entropy_of(at);
    Node *p = at->operands.items[PREDICTION], *weights = optional_operand(at, CLASS_WEIGHTS);
    Node *t = lower_target(at), *is_label = NULL;
    const Size *classes = p->shape.extents[AXIS_FEATURES];
    Node *logs = entropy->form == FORM_SOFTMAX_SCORES ? build_log_softmax(builder, p, FEATURES_ONLY)
                 : entropy->form == FORM_SIGMOID_SCORES ? lower_log_sigmoid(at, p)
                                                        : lower_log(at, p);
    if (weights) {
        weights = build_align(builder, weights, p->shape.rank, AXIS_FEATURES);
        logs = build_multiply(builder, logs, weights);
    }
    if (t->element == ELEMENT_I32) {
        lower_index_check(
            at, build_where_present(builder, entropy->ignores ? lower_counted(at) : NULL, t, 0),
            classes, "label");
        is_label = build_binary(builder, OP_EQUAL, lower_classes(at, p), t);
    }
    Node *terms = is_label ? build_where_present(builder, is_label, logs, 0)
                           : build_multiply(builder, t, logs);
    if (entropy->smoothing > 0)
        terms = build_add(
            builder, build_with_constant(builder, OP_MULTIPLY, terms, 1 - entropy->smoothing),
            build_multiply(builder, logs,
                           build_divide(builder,
                                        build_constant(builder, at->real, entropy->smoothing),
                                        build_size(builder, at->real, classes))));
    Node *loss = build_unary(builder, OP_NEGATE, lower_average(at, sum_over_classes(at, terms)));
    if (!weights || !is_label)
        return loss;
    Node *scale =
        lower_average(at, sum_over_classes(at, build_where_present(builder, is_label, weights, 0)));
    return build_divide(
        builder, loss,
        build_where_present(builder, build_cast(builder, scale, ELEMENT_BOOL), scale, 1));
}

static Node *lower_complement(Lowering *at, Node *x)
{
    return build_subtract(at->builder, build_constant(at->builder, at->real, 1), x);
}

static Node *lower_binary_cross_entropy(Lowering *at)
{
    Builder *builder = at->builder;
    Node *p = at->operands.items[PREDICTION];
    Node *t = lower_target(at);
    if (entropy_of(at)->form == FORM_SIGMOID_SCORES) {
        // log(1 − σ(z)) = log σ(z) − z
        Node *excess = build_multiply(builder, lower_complement(at, t), p);
        return lower_average(at, build_subtract(builder, excess, lower_log_sigmoid(at, p)));
    }
    Node *yes = build_multiply(builder, t, lower_log(at, p));
    Node *no_log = lower_log(at, lower_complement(at, p));
    Node *no = build_multiply(builder, lower_complement(at, t), no_log);
    return build_unary(builder, OP_NEGATE, lower_average(at, build_add(builder, yes, no)));
}

// The first class with the largest value.
static Node *lower_best_class(Lowering *at, Node *x)
{
    Builder *builder = at->builder;
    Node *is_best = build_binary(builder, OP_EQUAL, x,
                                 build_reduce(builder, COMBINE_MAXIMUM, x, FEATURES_ONLY));
    return build_reduce(builder, COMBINE_MINIMUM,
                        build_where_present(builder, is_best, lower_classes(at, x), INT32_MAX),
                        FEATURES_ONLY);
}

static Node *lower_agreement(Lowering *at, Node *guess, Node *truth)
{
    Node *agrees = build_binary(at->builder, OP_EQUAL, guess, truth);
    return lower_average(at, build_cast(at->builder, agrees, at->real));
}

static Node *lower_accuracy(Lowering *at)
{
    Node *t = lower_target(at);
    Node *guess = lower_best_class(at, at->operands.items[PREDICTION]);
    return lower_agreement(at, guess, t->element == ELEMENT_I32 ? t : lower_best_class(at, t));
}

static Node *lower_binary_accuracy(Lowering *at)
{
    double even = entropy_of(at)->form == FORM_SIGMOID_SCORES ? 0 : 0.5;
    Node *guess =
        build_with_constant(at->builder, OP_LESS_EQUAL, at->operands.items[PREDICTION], even);
    return lower_agreement(at, guess,
                           build_with_constant(at->builder, OP_LESS_EQUAL, lower_target(at), 0.5));
}

static Node *lower_difference(Lowering *at)
{
    return build_subtract(at->builder, at->operands.items[PREDICTION], lower_target(at));
}

// ---- Checking ----

static Layer *add_comparison(Call *call, Lower *lower, Layer *prediction, Layer *target,
                             bool takes_labels)
{
    Layer *operands[] = {prediction, target};
    Layer *layer = add_merge(call, lower, MERGE_LOSS, operands, COUNT_OF(operands));
    if (!layer || !kind_is_data(layer->type.kind))
        return layer;
    prediction = layer->operands.items[PREDICTION];
    target = layer->operands.items[TARGET];
    const Size *features = extent_of(call, prediction, AXIS_FEATURES),
               *given = extent_of(call, target, AXIS_FEATURES);
    layer->type.shape.extents[AXIS_FEATURES] = features;
    bool has_labels = takes_labels && target->type.indices;
    if (has_labels ? size_is(given, 1) : given == features)
        return layer;

    call_error(call, call->site->span, "'%s' cannot compare %s features with %s%s", call->function,
               size_text(features), size_text(given), has_labels ? " labels" : "");
    note_operand(call, prediction);
    note_operand(call, target);
    report_help(call->diagnostics, "%s",
                takes_labels
                    ? "the target is a distribution, or one index with 'dtype = i32'"
                    : "a loss never broadcasts; give the target the shape of the prediction");
    return NULL;
}

static Value expand_difference(Call *call)
{
    Layer *y = to_real(call, as_tensor(call, take(call, "y")));
    Layer *t = to_real(call, as_tensor(call, take(call, "t")));
    return tensor_value(add_comparison(call, lower_difference, y, t, false));
}

// Looks through what changes only the type.
static Layer *skip_relabelling(Layer *x)
{
    while (x->lower == lower_unchanged)
        x = x->operands.items[0];
    return x;
}

static bool is_among(const char *name, const char *const *names)
{
    for (; *names; names++)
        if (strcmp(name, *names) == 0)
            return true;
    return false;
}

// The layer whose unbounded results x holds, or NULL if x may be a probability.
static const Layer *source_of_scores(const Layer *x)
{
    static const char *const selecting[] = {
        "dropout", "last_step", "global_avgpool", "global_maxpool", "flatten",
        "reshape", "slice",     "mask",           "upsample",       NULL};
    static const char *const unbounded[] = {"dense",
                                            "linear",
                                            "conv1d",
                                            "conv2d",
                                            "conv2d_transpose",
                                            "conv3d",
                                            "conv1d_transpose",
                                            "conv3d_transpose",
                                            "groupnorm",
                                            "embedding",
                                            "attention",
                                            "batchnorm",
                                            "layernorm",
                                            "lstm",
                                            "gru",
                                            "simple_rnn",
                                            "relu",
                                            "leaky_relu",
                                            "elu",
                                            "gelu",
                                            "swish",
                                            "softplus",
                                            "tanh",
                                            "log",
                                            "log_softmax",
                                            NULL};
    while (!is_among(x->site->function, unbounded)) {
        if (x->lower != lower_unchanged && !is_among(x->site->function, selecting))
            return NULL;
        x = x->operands.items[0];
    }
    return x;
}

static void warn_of_wrong_form(Call *call, Layer *p, bool logits, const char *squash)
{
    const Layer *source = logits ? skip_relabelling(p) : source_of_scores(p);
    if (logits && (softmax_scores(source) || sigmoid_scores(source))) {
        call_warning(call, "'%s' is told that it gets logits, but gets probabilities",
                     call->function);
        note_operand(call, source);
        report_help(call->diagnostics, "remove 'logits = true'");
    } else if (!logits && source) {
        call_warning(call, "'%s' takes probabilities, but the result of '%s' is not one",
                     call->function, source->site->function);
        note_operand(call, source);
        report_help(call->diagnostics, "apply '%s' first, or pass 'logits = true'", squash);
    }
}

// Replaces a softmax or sigmoid by its scores, for the joint form that is stable.
static Form use_scores(Call *call, Layer **p, bool is_binary)
{
    const Layer *squashed = skip_relabelling(*p);
    Layer *scores = is_binary ? NULL : softmax_scores(squashed);
    Form form = scores ? FORM_SOFTMAX_SCORES : FORM_SIGMOID_SCORES;
    scores = scores ? scores : sigmoid_scores(squashed);
    if (!scores || scores->type.shape.rank != (*p)->type.shape.rank)
        return FORM_PROBABILITIES;

    // Messages go on describing what the user passed.
    Layer *stand_in = ADD_LAYER(call, lower_unchanged, (*p)->type, scores);
    stand_in->stands_in_for = squashed;
    stand_in->name = (*p)->name;
    stand_in->site = (*p)->site;
    *p = stand_in;
    return form;
}

// Any of the layers with these values may become an output.
static void mark_as_logit(Layer *x)
{
    for (x->is_logit = true; x->lower == lower_unchanged; x->is_logit = true)
        x = x->operands.items[0];
}

// Here alone an ff value may have a run-time number of features, as a table of the batch's
// similarities has.
static Layer *with_classes(Call *call, Layer *x)
{
    if (!x || x->type.kind != KIND_TENSOR || x->type.shape.rank != kind_rank(KIND_FF) ||
        x->type.mask || !has_batch(call, x) || size_is_constant(extent_of(call, x, AXIS_FEATURES)))
        return to_data(call, x);
    Type type = x->type;
    type.kind = KIND_FF;
    return add_moved(call, lower_unchanged, type, x);
}

static Layer *take_class_weights(Call *call, const Layer *p)
{
    Layer *weights =
        is_given(call, "weight") ? to_real(call, as_tensor(call, take(call, "weight"))) : NULL;
    if (weights && (!is_vector(call, weights) ||
                    extent_of(call, weights, 0) != extent_of(call, p, AXIS_FEATURES)))
        return reject_operand(call, weights, NULL,
                              "'%s' needs a list of %s weights, one for each class", call->function,
                              size_text(extent_of(call, p, AXIS_FEATURES)));
    return weights;
}

static Entropy take_entropy(Call *call, const Layer *t)
{
    Entropy entropy = {.smoothing = take_real(call, "label_smoothing", 0, RANGE_UNIT),
                       .ignores = is_given(call, "ignore_index")};
    if (entropy.ignores)
        entropy.ignored = as_whole(call, take(call, "ignore_index"), -INT32_MAX);
    if (entropy.ignores && !t->type.indices)
        reject_operand(call, t, NULL, "'ignore_index' needs a target of i32 labels");
    return entropy;
}

static Value expand_cross_entropy(Call *call)
{
    bool is_binary = call->variant;
    Layer *p = require_reals(call, with_classes(call, take_shaped(call, "p")));
    Layer *t = as_tensor(call, take(call, "t"));
    if (call->failed || !check_not_recurrent(call, p))
        return ERROR_VALUE;
    if (t->type.kind == KIND_TENSOR && has_batch(call, t))
        t = with_classes(call, t);
    if (!t)
        return ERROR_VALUE;
    const Size *classes = is_binary ? constant_size(call, 2) : extent_of(call, p, AXIS_FEATURES);
    if (!is_binary && kind_is_data(t->type.kind) && size_is(extent_of(call, t, AXIS_FEATURES), 1) &&
        !size_is(classes, 1))
        t = to_indices(call, t);
    Entropy entropy = take_entropy(call, t);
    Layer *weights = take_class_weights(call, p);
    bool logits = take_flag(call, "logits", false);
    warn_of_wrong_form(call, p, logits, is_binary ? "sigmoid" : "softmax");
    entropy.form = logits ? (is_binary ? FORM_SIGMOID_SCORES : FORM_SOFTMAX_SCORES)
                          : use_scores(call, &p, is_binary);
    if (is_binary && entropy.form == FORM_SIGMOID_SCORES)
        mark_as_logit(p);

    Layer *loss = add_comparison(call, is_binary ? lower_binary_cross_entropy : lower_cross_entropy,
                                 p, is_binary ? to_real(call, t) : t, !is_binary);
    if (!loss)
        return ERROR_VALUE;
    bool ignores_other =
        entropy.ignores && (entropy.ignored < 0 || entropy.ignored >= classes->constant);
    if (t->type.indices && !loss->type.mask && !ignores_other && size_is_constant(classes))
        declare_range(t, constant_size(call, 0), classes, "label");
    if (weights)
        LIST_PUSH(call->arena, loss->operands, weights);
    count_flops(call, loss, p, 4);
    loss->type = (Type){.kind = KIND_SCALAR};
    loss->settings = KEEP(call, entropy);
    loss->accuracy = is_binary ? lower_binary_accuracy : lower_accuracy;
    return tensor_value(loss);
}

static bool predicts(const Call *call, const Layer *output, const Port *labels)
{
    const Layer *t = labels->layer;
    bool fits = kind_is_data(t->type.kind) && output->type.kind == t->type.kind &&
                !output->type.indices && features_of(t) == 1 &&
                features_of(output) == labels->classes;
    for (int d = 0; fits && d < t->type.shape.rank; d++)
        fits = d == AXIS_FEATURES || extent_of(call, output, d) == extent_of(call, t, d);
    return fits;
}

Layer *add_judge(Call *call, const Port *labels)
{
    LayerList outputs = graph_outputs(call->graph);
    FOR_EACH (output, outputs)
        if (predicts(call, output, labels)) {
            Layer *judge =
                ADD_LAYER(call, lower_accuracy, (Type){.kind = KIND_SCALAR}, output, labels->layer);
            judge->settings = NEW(call->arena, Entropy);
            judge->accuracy = lower_accuracy;
            return judge;
        }
    return NULL;
}

const Builtin loss_builtins[] = {
    {"cross_entropy", "p, t, logits, weight, label_smoothing, ignore_index", expand_cross_entropy,
     false},
    {"binary_cross_entropy", "p, t, logits", expand_cross_entropy, true},
    {"difference", "y, t", expand_difference, 0},
    {0},
};
