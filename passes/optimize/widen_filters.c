// In inference, gives a convolution with few filters enough of them to fill the vectors: each tap
// of a filter becomes a filter of its own, and the results are shifted and added. Along one axis,
//     y[f, i] = Σ over c, t of x[c, i + t] w[f, c, t]
// becomes
//     z[t, f, j] = Σ over c of x[c, j] w[f, c, t]        y[f, i] = Σ over t of z[t, f, i + t].
// The products are the same ones, so a result still depends only on its own window.
#include "passes/passes.h"
#include "passes/rewrite.h"

#include <math.h>

// In multiply-adds of one vector, from profiles on Zen 3.
enum {
    STORE_COST = 8, // of a vector of z, on its way to the cache and back
    SHIFT_COST = 4, // of one tap of one result
};
static const double least_gain = 1.3;

typedef struct {
    int summed;  // its axis in the contraction
    int sliding; // the result's axis along which the window moves, a step at a time
    int in_image, in_weights;
} Tap;

typedef struct {
    const Node *contract;
    int filter; // the result's axis
    Tap taps[MAX_RANK];
    int tap_count; // innermost first
} Convolution;

typedef struct {
    const bool *fixed;
    int64_t vector_bytes;
} Widening;

static const Size *tap_extent(const Convolution *convolution, const Tap *tap)
{
    const Node *contract = convolution->contract;
    return contract->summed.extents[tap->summed - contract->shape.rank];
}

// The one axis of the result that the weights vary along, if the image does not; otherwise -1.
static int filter_axis(const Node *contract)
{
    const Shape *weights = &contract->operands[1]->shape;
    int rank = contract->shape.rank, filter = -1;
    for (int d = 0; d < weights->rank; d++) {
        int axis = index_map_plain_axis(&contract->maps[1], d);
        if (axis < 0 || (axis < rank && filter >= 0) ||
            index_map_find(&contract->maps[1], axis) != d ||
            weights->extents[d] != (axis < rank ? contract->shape.extents[axis]
                                                : contract->summed.extents[axis - rank]))
            return -1;
        filter = axis < rank ? axis : filter;
    }
    return filter >= 0 && index_map_find(&contract->maps[0], filter) < 0 ? filter : -1;
}

static int count_users(const IndexMap *map, const Symbol *axis)
{
    int count = 0;
    for (int d = 0; d < map->rank; d++)
        count += size_depends_on(map->index[d], axis);
    return count;
}

// False unless the image's index d is place + dilation × tap + a constant.
static bool find_tap(const Node *contract, int d, Tap *tap)
{
    const IndexMap *map = &contract->maps[0];
    const Size *index = map->index[d];
    if (map->divisor[d] || index->term_count != 2)
        return false;
    *tap = (Tap){-1, -1, d, -1};
    for (int axis = 0; axis < contract->shape.rank + contract->summed.rank; axis++) {
        const Symbol *symbol = size_as_symbol(size_axis(index->pool, axis));
        const Size *step = size_coefficient(index, symbol);
        if (!size_depends_on(index, symbol))
            continue;
        if (!step || !size_is_constant(step) || count_users(map, symbol) > 1)
            return false;
        if (axis >= contract->shape.rank)
            tap->summed = axis;
        else if (step->constant == 1)
            tap->sliding = axis;
    }
    tap->in_weights = tap->summed < 0 ? -1 : index_map_find(&contract->maps[1], tap->summed);
    return tap->sliding >= 0 && tap->in_weights >= 0;
}

// For one pixel of the result, if the first `moved` taps become filters.
static double pixel_cost(const Convolution *convolution, int moved, double lanes)
{
    const Node *contract = convolution->contract;
    const Shape *image = &contract->operands[0]->shape;
    double terms = 1, taps = 1, pixels = 1;
    for (int d = 0; d < contract->summed.rank; d++)
        terms *= (double)size_typical(contract->summed.extents[d]);
    for (const Tap *tap = convolution->taps; tap < convolution->taps + moved; tap++) {
        taps *= (double)size_typical(tap_extent(convolution, tap));
        pixels *= (double)size_typical(image->extents[tap->in_image]) /
                  fmax(1, (double)size_typical(contract->shape.extents[tap->sliding]));
    }
    double filters = (double)size_typical(contract->shape.extents[convolution->filter]);
    double vectors = ceil(taps * filters / lanes);
    if (!moved)
        return terms * vectors;
    return pixels * vectors * (terms / taps + STORE_COST) + taps * SHIFT_COST;
}

static int taps_worth_moving(const Convolution *convolution, double lanes)
{
    int best = 0;
    double least = pixel_cost(convolution, 0, lanes) / least_gain;
    for (int moved = 1; moved <= convolution->tap_count; moved++) {
        double cost = pixel_cost(convolution, moved, lanes);
        if (cost < least) {
            least = cost;
            best = moved;
        }
    }
    return best;
}

static bool is_moved(const Convolution *convolution, int axis)
{
    for (int i = 0; i < convolution->tap_count; i++)
        if (convolution->taps[i].summed == axis)
            return true;
    return false;
}

// z above. Its filters count through the moved taps, the last of them outermost, and then f.
static Node *multiply_taps(Builder *builder, const Convolution *convolution, Node *const *operands)
{
    SizePool *pool = builder->module->sizes;
    const Node *contract = convolution->contract;
    Shape shape = contract->shape, summed = {0};
    IndexMap image_map = contract->maps[0];
    int order[MAX_RANK], placed = 0;
    for (int i = convolution->tap_count; i-- > 0;) {
        const Tap *tap = &convolution->taps[i];
        const Size **filters = &shape.extents[convolution->filter];
        *filters = size_multiply(*filters, tap_extent(convolution, tap));
        shape.extents[tap->sliding] = operands[0]->shape.extents[tap->in_image];
        image_map.index[tap->in_image] = size_axis(pool, tap->sliding);
        order[placed++] = tap->in_weights;
    }
    order[placed++] = index_map_find(&contract->maps[1], convolution->filter);

    Shape weights_shape = SHAPE(shape.extents[convolution->filter]);
    IndexMap weights_map = INDEX_MAP(size_axis(pool, convolution->filter));
    const Size *renumbered[2 * MAX_RANK];
    for (int axis = 0; axis < shape.rank + contract->summed.rank; axis++) {
        renumbered[axis] = size_axis(pool, axis < shape.rank ? axis : shape.rank + summed.rank);
        if (axis < shape.rank || is_moved(convolution, axis))
            continue;
        shape_append(&summed, contract->summed.extents[axis - shape.rank]);
        shape_append(&weights_shape, summed.extents[summed.rank - 1]);
        weights_map.index[weights_map.rank++] = renumbered[axis];
        order[placed++] = index_map_find(&contract->maps[1], axis);
    }
    for (int d = 0; d < image_map.rank; d++)
        image_map.index[d] = size_apply(image_map.index[d], renumbered);
    Node *weights =
        build_reshape(builder, build_permute(builder, operands[1], order), weights_shape);
    return build_contract(builder, operands[0], image_map, weights, weights_map, shape, summed);
}

static Node *add_taps(Builder *builder, const Convolution *convolution, Node *products)
{
    SizePool *pool = builder->module->sizes;
    const Node *contract = convolution->contract;
    Shape shape = contract->shape;
    IndexMap map = index_map_identity(pool, shape.rank);
    const Size *step = shape.extents[convolution->filter];
    unsigned taps = 0;
    for (int i = 0; i < convolution->tap_count; i++) {
        const Tap *tap = &convolution->taps[i];
        const Size *axis = size_axis(pool, shape.rank);
        map.index[tap->sliding] =
            size_substitute(contract->maps[0].index[tap->in_image],
                            size_as_symbol(size_axis(pool, tap->summed)), axis);
        map.index[convolution->filter] =
            size_add(map.index[convolution->filter], size_multiply(step, axis));
        step = size_multiply(step, tap_extent(convolution, tap));
        taps |= 1U << shape.rank;
        shape_append(&shape, tap_extent(convolution, tap));
    }
    Node *terms = build_view(builder, products, shape, map, 0);
    return build_reshape(builder, build_reduce(builder, COMBINE_SUM, terms, taps), contract->shape);
}

static Node *widen(Builder *builder, const Node *node, Node *const *operands, void *context)
{
    const Widening *widening = context;
    if (node->opcode != OP_CONTRACT || !element_is_float(node->element) ||
        !widening->fixed[node->operands[1]->id] || widening->fixed[node->id])
        return NULL;
    Convolution convolution = {node, .filter = filter_axis(node)};
    int64_t lanes = widening->vector_bytes / element_bytes(node->element);
    if (convolution.filter < 0 || operands[1]->shape.rank != 1 + node->summed.rank ||
        size_upper_bound(node->shape.extents[convolution.filter]) >= lanes)
        return NULL;
    // One summed axis has to stay, and each tap adds an axis to a view.
    for (int d = node->maps[0].rank; d-- > 0 && convolution.tap_count + 1 < node->summed.rank &&
                                     node->shape.rank + convolution.tap_count < MAX_RANK;)
        convolution.tap_count += find_tap(node, d, &convolution.taps[convolution.tap_count]);
    convolution.tap_count = taps_worth_moving(&convolution, (double)lanes);
    if (!convolution.tap_count)
        return NULL;
    return add_taps(builder, &convolution, multiply_taps(builder, &convolution, operands));
}

void widen_filters(Module *module, const Target *target)
{
    FOR_EACH (run, module->functions)
        if (target->vector_bytes && run->kind == FUNCTION_RUN)
            rewrite_function(module, run, widen,
                             &(Widening){find_fixed_values(module, run), target->vector_bytes});
}
