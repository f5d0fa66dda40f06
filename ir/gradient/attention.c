// The gradients of attention, which compute the weights again from the saved statistics.
#include "ir/gradient/gradient.h"
#include "ir/tensor/written_out.h"

void attend_gradients(Builder *builder, Node *attend, Node *cotangent, Node **gradients)
{
    Node *products = build_multiply(builder, cotangent, attend);
    Node *saved[] = {
        cotangent,
        build_attend_sibling(builder, attend, YIELD_STATISTICS, NULL),
        build_reduce(builder, COMBINE_SUM, products, 1U << (attend->shape.rank + DEPTH_AXIS)),
    };
    for (int i = ATTEND_QUERIES; i <= ATTEND_VALUES; i++)
        gradients[i] = build_attend_sibling(builder, attend, YIELD_QUERY_GRADIENT + i, saved);
    for (int i = ATTEND_BIAS; i <= ATTEND_FACTOR; i++)
        gradients[i] =
            build_sum_to(builder, write_out_score_gradient(builder, gradients[ATTEND_QUERIES], i),
                         attend->operands[i]->shape);
}
