// Winograd's F(2×2, 3×3), in inference: a 3×3 convolution of stride 1 makes each 2×2 tile of its
// result from 16 products for each channel, not 36. Along one axis, with inputs d and weights g:
//     m0 = (d0 - d2) g0                     m1 = (d1 + d2) (g0 + g1 + g2) / 2
//     m2 = (d2 - d1) (g0 - g1 + g2) / 2     m3 = (d3 - d1) g2
//     y0 = m0 + m1 + m2                     y1 = m1 - m2 + m3
//
// y0 never touches d3, nor y1 d0, so a NaN or a huge value reaches only the results whose window
// holds it. Larger tiles save more products, but lose that, and a digit of accuracy.
#include "passes/passes.h"
#include "passes/rewrite.h"

enum { TILE = 2, TAPS = 3, SPAN = TILE + TAPS - 1, PLACES = SPAN * SPAN };
// The axes of a convolution: the result's, then the summed ones. Weights and images have RANK.
enum { SAMPLE, FILTER, ROW, COLUMN, RANK, ROW_TAP = RANK, COLUMN_TAP, CHANNEL };

// In multiply-adds of a microkernel, from profiles on Zen 5.
enum {
    TRANSFORM_COST = 280, // of one channel of one tile, on its way in or out
    FETCH_COST = 16,      // of a weight, which a single image has to bring in from memory
};

typedef struct {
    int inputs;
    double rows[SPAN][SPAN];
} Transform;

static const Transform of_image = {SPAN,
                                   {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, -1, 0, 1}}};
static const Transform of_weights = {TAPS,
                                     {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}}};

// Where the window of the first result starts along an axis, or NULL unless its stride is 1.
static const Size *window_start(const Node *contract, int axis)
{
    const Size *index = contract->maps[0].index[axis];
    const Size *steps =
        size_add(size_axis(index->pool, axis), size_axis(index->pool, axis - ROW + ROW_TAP));
    const Size *start = size_subtract(index, steps);
    return size_is_constant(start) && !contract->maps[0].divisor[axis] ? start : NULL;
}

static bool is_plain_convolution(const Node *node)
{
    if (node->opcode != OP_CONTRACT || !element_is_float(node->element) ||
        node->shape.rank != RANK || node->summed.rank != 3 || node->maps[0].rank != RANK ||
        node->maps[1].rank != RANK)
        return false;
    const Size *const *summed = node->summed.extents;
    const int weight_axes[RANK] = {FILTER, CHANNEL, ROW_TAP, COLUMN_TAP};
    for (int d = 0; d < RANK; d++)
        if (index_map_plain_axis(&node->maps[1], d) != weight_axes[d])
            return false;
    const Shape *image = &node->operands[0]->shape;
    return size_is(summed[0], TAPS) && size_is(summed[1], TAPS) &&
           shape_equal(&node->operands[1]->shape,
                       &SHAPE(node->shape.extents[FILTER], summed[2], summed[0], summed[1])) &&
           index_map_plain_axis(&node->maps[0], 0) == SAMPLE &&
           image->extents[0] == node->shape.extents[SAMPLE] &&
           index_map_plain_axis(&node->maps[0], 1) == CHANNEL && image->extents[1] == summed[2] &&
           window_start(node, ROW) && window_start(node, COLUMN);
}

static bool pays(const Node *convolution)
{
    const Size *const *extents = convolution->shape.extents;
    double filters = (double)size_typical(extents[FILTER]);
    double channels = (double)size_typical(convolution->summed.extents[2]);
    double pixels = (double)size_typical(size_multiply(extents[ROW], extents[COLUMN]));
    double tiles = (double)size_typical(
        size_multiply(size_over_up(extents[ROW], TILE), size_over_up(extents[COLUMN], TILE)));
    double direct = TAPS * TAPS * channels * filters * (pixels + FETCH_COST);
    return direct > PLACES * channels * filters * (tiles + FETCH_COST) +
                        TRANSFORM_COST * (channels + filters) * tiles;
}

// A term whose coefficient is 0 is left out, because it may not be finite.
static Node *combine(Builder *builder, const double *coefficients, Node *const *terms, int count)
{
    Node *sum = NULL;
    for (int sign = 1; sign >= -1; sign -= 2)
        for (int i = 0; i < count; i++) {
            double size = sign * coefficients[i];
            if (size <= 0)
                continue;
            Node *term =
                size == 1 ? terms[i] : build_with_constant(builder, OP_MULTIPLY, terms[i], size);
            sum = sum ? build_binary(builder, sign > 0 ? OP_ADD : OP_SUBTRACT, sum, term) : term;
        }
    return sum;
}

// `windows` is [..., row tap, column tap]. Returns [place, ...].
static Node *transform_windows(Builder *builder, Node *windows, const Transform *transform)
{
    SizePool *pool = builder->module->sizes;
    int rank = windows->shape.rank - 2;
    Shape shape = SHAPE(size_constant(pool, 1));
    IndexMap map = {.rank = rank + 2};
    for (int d = 0; d < rank; d++) {
        shape_append(&shape, windows->shape.extents[d]);
        map.index[d] = size_axis(pool, 1 + d);
    }
    Node *halfway[SPAN][SPAN], *places[PLACES];
    for (int column = 0; column < transform->inputs; column++) {
        Node *taps[SPAN];
        map.index[rank + 1] = size_constant(pool, column);
        for (int row = 0; row < transform->inputs; row++) {
            map.index[rank] = size_constant(pool, row);
            taps[row] = build_view(builder, windows, shape, map, 0);
        }
        for (int row = 0; row < SPAN; row++)
            halfway[row][column] = combine(builder, transform->rows[row], taps, transform->inputs);
    }
    for (int place = 0; place < PLACES; place++)
        places[place] = combine(builder, transform->rows[place % SPAN], halfway[place / SPAN],
                                transform->inputs);
    return build_concat(builder, places, PLACES, 0);
}

// [sample, channel, tile's row, tile's column, row tap, column tap]
static Node *image_windows(Builder *builder, const Node *convolution, Node *image)
{
    SizePool *pool = builder->module->sizes;
    Shape shape = image->shape;
    IndexMap map = index_map_identity(pool, RANK);
    for (int axis = ROW; axis <= COLUMN; axis++) {
        shape.extents[axis] = size_over_up(convolution->shape.extents[axis], TILE);
        const Size *corner =
            size_add(size_times(map.index[axis], TILE), window_start(convolution, axis));
        map.index[axis] = size_add(corner, size_axis(pool, shape.rank));
        shape_append(&shape, size_constant(pool, SPAN));
    }
    return build_view(builder, image, shape, map, 0);
}

// One matrix product for each place: [place, sample, filter, tile's row, tile's column].
static Node *multiply_places(Builder *builder, Node *image, Node *weights)
{
    IndexMap axes = index_map_identity(builder->module->sizes, RANK + 2);
    const Size *const *axis = axes.index;
    Shape shape = image->shape;
    shape.extents[1 + FILTER] = weights->shape.extents[1];
    return build_contract(builder, image, INDEX_MAP(axis[0], axis[1], axis[5], axis[3], axis[4]),
                          weights, INDEX_MAP(axis[0], axis[2], axis[5]), shape,
                          SHAPE(weights->shape.extents[2]));
}

// Result i of a tile adds up the places i + tap, and the sign is negative where both are 1.
static Node *signs(Builder *builder, const Node *terms, int result, int tap)
{
    SizePool *pool = builder->module->sizes;
    Shape shape = terms->shape;
    for (int d = 0; d < shape.rank; d++)
        if (d != result && d != tap)
            shape.extents[d] = size_constant(pool, 1);
    const Size *is_middle =
        size_multiply(size_axis(pool, tap), size_plus(size_times(size_axis(pool, tap), -1), 2));
    const Size *is_negative = size_multiply(size_axis(pool, result), is_middle);
    return build_index(builder, terms->element, shape, size_plus(size_times(is_negative, -2), 1));
}

// As a reduction, so that the bias and all that follows become its epilogue.
static Node *restore_pixels(Builder *builder, Node *products)
{
    enum { TILE_ROW = 2, DOWN, TILE_COLUMN, ACROSS, DOWN_TAP, ACROSS_TAP, AXES };
    SizePool *pool = builder->module->sizes;
    IndexMap axes = index_map_identity(pool, AXES);
    const Size *const *axis = axes.index;
    const Size *const *extents = products->shape.extents + 1;
    const Size *tile = size_constant(pool, TILE), *taps = size_constant(pool, TAPS);
    const Size *place = size_add(size_times(size_add(axis[DOWN], axis[DOWN_TAP]), SPAN),
                                 size_add(axis[ACROSS], axis[ACROSS_TAP]));
    Node *terms = build_view(
        builder, products,
        SHAPE(extents[SAMPLE], extents[FILTER], extents[ROW], tile, extents[COLUMN], tile, taps,
              taps),
        INDEX_MAP(place, axis[SAMPLE], axis[FILTER], axis[TILE_ROW], axis[TILE_COLUMN]), 0);
    Node *sign = build_multiply(builder, signs(builder, terms, DOWN, DOWN_TAP),
                                signs(builder, terms, ACROSS, ACROSS_TAP));
    Node *tiles = build_reduce(builder, COMBINE_SUM, build_multiply(builder, terms, sign),
                               1U << DOWN_TAP | 1U << ACROSS_TAP);
    return build_reshape(builder, tiles,
                         SHAPE(extents[SAMPLE], extents[FILTER], size_times(extents[ROW], TILE),
                               size_times(extents[COLUMN], TILE)));
}

static Node *rewrite_convolution(Builder *builder, const Node *node, Node *const *operands,
                                 void *context)
{
    const bool *fixed = context;
    if (!is_plain_convolution(node) || !fixed[node->operands[1]->id] || fixed[node->id] ||
        !pays(node))
        return NULL;
    const Layout filters_last = {.permuted = true, .order = {2, 3, 1, 0}};
    Node *image = transform_windows(builder, image_windows(builder, node, operands[0]), &of_image);
    Node *weights =
        transform_windows(builder, build_copy(builder, operands[1], filters_last), &of_weights);
    Node *pixels = restore_pixels(builder, multiply_places(builder, image, weights));
    if (shape_equal(&pixels->shape, &node->shape))
        return pixels;
    return build_view(builder, pixels, node->shape,
                      index_map_identity(builder->module->sizes, RANK), 0);
}

// The costs above are those of microkernels in f32.
void use_winograd(Module *module, const Target *target)
{
    FOR_EACH (run, module->functions)
        if (target->vector_bytes && !target->multiplies_halves && run->kind == FUNCTION_RUN)
            rewrite_function(module, run, rewrite_convolution, find_fixed_values(module, run));
}
