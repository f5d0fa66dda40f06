// Lets a mean and a variance over many rows come from one visit to each row, so that both can
// follow the row's producer in its kernel.
//
// With m a row's own mean, n its length and δ = m - μ, for any μ:
//     Σ (x - μ)² = Σ over rows of [ Σ (x - m)² + δ (2 Σ (x - m) + n δ) ]
// Every difference is between near values, so nothing cancels around a large mean. Σ (x - m) would
// be 0 but for the rounding of m, which it makes up for.
#include "passes/passes.h"
#include "passes/rewrite.h"

// Shorter rows would leave partial results nearly as large as the data.
enum { SHORTEST_ROW = 8 };

typedef struct {
    unsigned axes, row_axes; // all that are reduced, and those within a row; 0 if not split
    Node *sum, *mean, *squares, *residue, *length;
} Moments;

static bool is_sum(const Node *node)
{
    return node->opcode == OP_REDUCE && node->combiner == COMBINE_SUM;
}

// The x - μ of a node that is Σ (x - μ)², or NULL.
static const Node *deviation_of(const Node *node)
{
    const Node *square = is_sum(node) ? node->operands[0] : NULL;
    if (!square || square->opcode != OP_MULTIPLY || square->operands[0] != square->operands[1])
        return NULL;
    const Node *deviation = square->operands[0];
    return deviation->opcode == OP_SUBTRACT && element_is_float(node->element) &&
                   shape_equal(&deviation->operands[1]->shape, &node->shape)
               ? deviation
               : NULL;
}

static unsigned choose_row_axes(const Shape *shape, unsigned axes)
{
    unsigned row_axes = 0;
    double length = 1;
    for (int d = shape->rank - 1; d > 0 && length < SHORTEST_ROW; d--)
        if (axes >> d & 1) {
            row_axes |= 1U << d;
            length *= (double)size_upper_bound(shape->extents[d]);
        }
    return length >= SHORTEST_ROW && axes & 1 ? row_axes : 0;
}

static void measure_rows(Builder *builder, Moments *moments, Node *x)
{
    const Size *length = size_constant(builder->module->sizes, 1);
    for (int d = 0; d < x->shape.rank; d++)
        if (moments->row_axes >> d & 1)
            length = size_multiply(length, x->shape.extents[d]);
    moments->length = build_size(builder, x->element, length);
    Node *sum = build_reduce(builder, COMBINE_SUM, x, moments->row_axes);
    moments->mean = build_divide(builder, sum, moments->length);
    Node *centred = build_subtract(builder, x, moments->mean);
    moments->squares = build_reduce(builder, COMBINE_SUM, build_multiply(builder, centred, centred),
                                    moments->row_axes);
    moments->residue = build_reduce(builder, COMBINE_SUM, centred, moments->row_axes);
    moments->sum = build_add(builder, build_multiply(builder, moments->mean, moments->length),
                             moments->residue);
}

static Node *split(Builder *builder, const Node *node, Node *const *operands, void *context)
{
    if (!is_sum(node))
        return NULL;
    const Node *deviation = deviation_of(node);
    Moments *moments = (Moments *)context + (deviation ? deviation : node)->operands[0]->id;
    if (!moments->row_axes || moments->axes != node->axes || (deviation && !moments->mean))
        return NULL;
    unsigned across_rows = node->axes & ~moments->row_axes;
    if (!deviation) {
        measure_rows(builder, moments, operands[0]);
        return build_reduce(builder, COMBINE_SUM, moments->sum, across_rows);
    }
    Node *whole_mean = operands[0]->operands[0]->operands[1];
    Node *delta = build_subtract(builder, moments->mean, whole_mean);
    Node *slope = build_add(builder, build_add(builder, moments->residue, moments->residue),
                            build_multiply(builder, moments->length, delta));
    Node *squares = build_add(builder, moments->squares, build_multiply(builder, delta, slope));
    return build_reduce(builder, COMBINE_SUM, squares, across_rows);
}

void split_moments(Module *module)
{
    Function *function = module_function(module, FUNCTION_GRADIENT);
    if (!function)
        return;
    Moments *moments = NEW_ARRAY(module->arena, Moments, function->nodes.count);
    FOR_EACH (node, function->nodes) {
        const Node *deviation = deviation_of(node);
        if (deviation)
            moments[deviation->operands[0]->id] = (Moments){
                .axes = node->axes, .row_axes = choose_row_axes(&deviation->shape, node->axes)};
    }
    rewrite_function(module, function, split, moments);
}
