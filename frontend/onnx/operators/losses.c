// The losses of a classifier, which files hold when they were exported with their labels.
#include "frontend/onnx/operator.h"
#include "ir/tensor/layers.h"

enum { SCORES, LABELS, WEIGHTS };
enum { CLASSES = 1 }; // the axis

static Node *import_loss(OnnxCall *call)
{
    enum { MEAN, SUM, NONE };
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    Node *logs = operand_of_rank(call, SCORES, 2, MAX_RANK);
    if (call->row->variant) {
        logs = build_log_softmax(builder, logs, 1U << CLASSES);
        set_result(call, 1, logs);
    }
    Shape shape = logs->shape;
    const Size *classes = shape.extents[CLASSES];
    shape.extents[CLASSES] = fixed_size(importer, 1);
    Node *labels = operand_of_rank(call, LABELS, shape.rank - 1, shape.rank - 1), *counts = NULL;
    labels = fit_shape(importer, insert_axes(importer, labels, 1U << CLASSES), shape, "the labels");
    if (ATTRIBUTE(call, "ignore_index", INT))
        counts =
            build_not(builder, build_with_constant(builder, OP_EQUAL, labels,
                                                   (double)required_integer(call, "ignore_index")));
    labels = build_where_present(builder, counts, labels, 0);
    check_at_run_time(importer, build_with_constant(builder, OP_LESS, labels, 0),
                      "has a negative label");
    labels = checked_indices(importer, labels, classes);

    Node *weights = shaped_operand(call, WEIGHTS, logs, SHAPE(classes));
    weights = weights ? build_take(importer, weights, 0, labels)
                      : build_filled(importer, logs->element, shape, 1);
    Node *losses =
        build_unary(builder, OP_NEGATE, build_gather_along(builder, logs, CLASSES, labels, shape));
    losses = build_where_present(builder, counts, build_multiply(builder, losses, weights), 0);
    int reduction = choice_attribute(call, "reduction", "mean sum none");
    if (reduction == NONE)
        return remove_axes(importer, losses, 1U << CLASSES);
    Node *total = build_total(builder, COMBINE_SUM, losses);
    return reduction == SUM
               ? total
               : build_divide(builder, total,
                              build_total(builder, COMBINE_SUM,
                                          build_where_present(builder, counts, weights, 0)));
}

const Operator loss_operators[] = {
    {"NegativeLogLikelihoodLoss", import_loss, TAKES_FLOATS, 2, 3, "ignore_index reduction", false},
    {"SoftmaxCrossEntropyLoss", import_loss, TAKES_FLOATS, 2, 3, "ignore_index reduction", true},
    {0},
};
