// Operators that read an image at places that the call gives.
#include "frontend/onnx/formulas.h"
#include "ir/tensor/layers.h"

#include <math.h>

enum { CHANNELS = 1, SPATIAL = 2 }; // positions of axes

// The elements that make up each sample, with an axis for those along each spatial axis.
typedef struct {
    Node *places;  // i32, among the flattened elements
    Node *weights; // NULL while there are none
    Node *inside;  // false for those that count as 0; NULL if none does
} Taps;

static Node *join(Builder *builder, Opcode opcode, Node *so_far, Node *more)
{
    return so_far && more ? build_binary(builder, opcode, so_far, more) : so_far ? so_far : more;
}

// Adds an axis of that length, inside those that the taps have. Places past an edge go to the edge.
static void add_axis(const OnnxCall *call, Taps *taps, const Size *length, Taps along)
{
    Builder *builder = call->builder;
    require_length(call->importer, length, 1, "the length to sample");
    Node *places = FORMULA(call, "_nearest_inside", along.places,
                           build_size(builder, along.places->element, length));
    Node *outer = build_multiply(builder, taps->places, build_size(builder, ELEMENT_I32, length));
    taps->places = build_add(builder, outer, build_cast(builder, places, ELEMENT_I32));
    taps->weights = join(builder, OP_MULTIPLY, taps->weights, along.weights);
    taps->inside = join(builder, OP_MINIMUM, taps->inside, along.inside);
}

// 0, 1, … along one axis of a value of that rank.
static Node *counting(const OnnxCall *call, Element element, const Size *count, int rank, int axis)
{
    return build_align(call->builder, build_positions(call->importer, element, SHAPE(count), 0),
                       rank, axis);
}

static Node *weighted(const OnnxCall *call, Node *table, int axis, const Taps *taps, Shape shape)
{
    check_shape(call->importer, &shape);
    Node *samples = build_gather_along(call->builder, table, axis, taps->places, shape);
    return build_where_present(call->builder, taps->inside,
                               join(call->builder, OP_MULTIPLY, samples, taps->weights), 0);
}

// ---- GridSample ----

static Taps grid_taps(const OnnxCall *call, Node *coordinates, const Size *extent, int axis)
{
    enum { LINEAR, NEAREST, CUBIC, MODES };
    enum { ZEROS, BORDER, REFLECTION };
    Element real = coordinates->element;
    int mode =
        choice_attribute(call, "mode", "linear nearest cubic bilinear nearest bicubic") % MODES;
    int padding = choice_attribute(call, "padding_mode", "zeros border reflection");
    Node *corners = plain_number(call, integer_attribute(call, "align_corners", 0) != 0);
    Node *length = build_size(call->builder, real, extent);
    Node *centres = FORMULA(call, "_to_elements", coordinates, length, corners);
    Taps taps = {.places = FORMULA(call, "round", centres)};
    if (mode != NEAREST) {
        int reach = mode == CUBIC ? 2 : 1;
        taps.places = FORMULA(
            call, "_tap", centres,
            counting(call, real, fixed_size(call->importer, 2L * reach), centres->shape.rank, axis),
            plain_number(call, reach));
        taps.weights = FORMULA(call, mode == CUBIC ? "_cubic_weight" : "_linear_weight",
                               FORMULA(call, "_distance", taps.places, centres));
    }
    if (padding == ZEROS)
        taps.inside = FORMULA(call, "_is_inside", taps.places, length);
    if (padding == REFLECTION)
        taps.places = FORMULA(call, "_reflect", taps.places, length, corners);
    return taps;
}

// The work has the axes [batch, channels, samples, taps…]. The grid lists the last axis first.
static Node *import_grid_sample(OnnxCall *call)
{
    enum { SAMPLES = SPATIAL, TAPS };
    Importer *importer = call->importer;
    Node *x = operand_of_rank(call, 0, SPATIAL + 1, SPATIAL + MAX_WINDOW_RANK);
    int rank = x->shape.rank, count = rank - SPATIAL;
    Shape given = operand_of_rank(call, 1, rank, rank)->shape, result = x->shape;
    given.extents[0] = x->shape.extents[0];
    given.extents[rank - 1] = fixed_size(importer, count);
    Node *grid = shaped_operand(call, 1, x, given);
    grid = reshape_to(importer, grid,
                      SHAPE(given.extents[0], extent_product(importer, &given, 1, rank - 1),
                            given.extents[rank - 1]));
    Taps taps = {.places = build_constant(call->builder, ELEMENT_I32, 0)};
    for (int d = 0; d < count; d++) {
        Node *coordinates = build_slice(call->builder, grid, 2, fixed_size(importer, count - 1 - d),
                                        fixed_size(importer, 1));
        coordinates =
            insert_axes(importer, coordinates, 1U << CHANNELS | axis_range(TAPS + 1, TAPS + count));
        const Size *length = x->shape.extents[SPATIAL + d];
        add_axis(call, &taps, length, grid_taps(call, coordinates, length, TAPS + d));
        result.extents[SPATIAL + d] = given.extents[1 + d];
    }
    Shape shape = taps.places->shape;
    shape.extents[CHANNELS] = x->shape.extents[CHANNELS];
    Node *table = reshape_to(importer, x,
                             SHAPE(shape.extents[0], shape.extents[CHANNELS],
                                   extent_product(importer, &x->shape, SPATIAL, rank)));
    Node *terms = weighted(call, table, SAMPLES, &taps, shape);
    return reshape_to(importer,
                      build_reduce(call->builder, COMBINE_SUM, terms, axis_range(TAPS, shape.rank)),
                      result);
}

// ---- AffineGrid ----

static Node *import_affine_grid(OnnxCall *call)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    Shape image = known_shape(call, 1);
    int count = image.rank - SPATIAL;
    if (count != 2 && count != 3)
        refuse(importer, "AffineGrid needs a size of 4 or 5 numbers");
    Node *theta = shaped_operand(
        call, 0, operand(call, 0),
        SHAPE(image.extents[0], fixed_size(importer, count), fixed_size(importer, count + 1)));
    Node *corners = plain_number(call, integer_attribute(call, "align_corners", 0) != 0),
         *grid = NULL;
    for (int column = 0; column <= count; column++) {
        Node *term =
            build_slice(builder, theta, 2, fixed_size(importer, column), fixed_size(importer, 1));
        term =
            insert_axes(importer, remove_axes(importer, term, 1U << 2), axis_range(1, 1 + count));
        if (column < count) {
            const Size *length = image.extents[image.rank - 1 - column];
            Node *places = counting(call, theta->element, length, image.rank, count - column);
            term = build_multiply(builder, term,
                                  FORMULA(call, "_from_elements", places,
                                          build_size(builder, theta->element, length), corners));
        }
        grid = join(builder, OP_ADD, grid, term);
    }
    return grid;
}

// ---- RoiAlign ----

// The axes of the work are [region, channel], then [bin, sample, tap] for rows and for columns.
enum { BIN, SAMPLE, TAP, AXES_PER_SIDE, REGION_RANK = SPATIAL + 2 * AXES_PER_SIDE };

static Node *region_bound(const OnnxCall *call, Node *regions, int column)
{
    Importer *importer = call->importer;
    bool is_shifted = call->opset >= 16 && !choice_attribute(call, "coordinate_transformation_mode",
                                                             "half_pixel output_half_pixel");
    Node *bound = build_slice(call->builder, regions, 1, fixed_size(importer, column),
                              fixed_size(importer, 1));
    return FORMULA(call, "Affine", insert_axes(importer, bound, axis_range(SPATIAL, REGION_RANK)),
                   plain_number(call, real_attribute(call, "spatial_scale", 1)),
                   plain_number(call, is_shifted ? -0.5 : 0));
}

// Without a `sampling_ratio`, a bin has a sample for each element that it spans. There is room for
// as many as a region a little larger than the image needs. Returns whether each sample is used.
static Node *add_region_axis(const OnnxCall *call, Taps *taps, Node *regions, int side,
                             Node **sample_count)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    Element real = regions->element;
    const Size *extent = operand(call, 0)->shape.extents[SPATIAL + side];
    int64_t bins = integer_attribute(call, side ? "output_width" : "output_height", 1),
            ratio = integer_attribute(call, "sampling_ratio", 0);
    if (bins < 1 || bins > INT16_MAX || ratio > INT16_MAX)
        refuse(importer, "RoiAlign needs from 1 to %d bins, and at most as many samples",
               INT16_MAX);
    Node *start = region_bound(call, regions, !side),
         *span = build_subtract(builder, region_bound(call, regions, 2 + !side), start);
    if (call->opset < 16 ||
        choice_attribute(call, "coordinate_transformation_mode", "half_pixel output_half_pixel"))
        span = build_with_constant(builder, OP_MAXIMUM, span, 1);
    const Size *room =
        ratio > 0 ? fixed_size(importer, ratio) : size_plus(size_over_up(extent, bins), 1);
    Node *count =
        ratio > 0
            ? build_size(builder, real, room)
            : build_ceiling(builder, build_with_constant(builder, OP_DIVIDE, span, (double)bins));
    check_at_run_time(
        importer,
        build_total(builder, COMBINE_MAXIMUM,
                    build_binary(builder, OP_LESS, build_size(builder, real, room), count)),
        "has a region that is much larger than the image");
    *sample_count = join(builder, OP_MULTIPLY, *sample_count, build_unary(builder, OP_RELU, count));

    int first = SPATIAL + side * AXES_PER_SIDE;
    Node *samples = counting(call, real, room, REGION_RANK, first + SAMPLE),
         *length = build_size(builder, real, extent);
    Node *centres = FORMULA(
        call, "_bin_sample", start, span, plain_number(call, (double)bins),
        counting(call, real, fixed_size(importer, bins), REGION_RANK, first + BIN), count, samples);
    Node *is_used = build_binary(builder, OP_LESS, samples, count);
    Taps along = {.inside = build_binary(builder, OP_MINIMUM, is_used,
                                         FORMULA(call, "_is_near", centres, length))};
    centres = FORMULA(call, "_nearest_inside", centres, length);
    along.places = FORMULA(call, "_tap", centres,
                           counting(call, real, fixed_size(importer, 2), REGION_RANK, first + TAP),
                           plain_number(call, 1));
    along.weights =
        FORMULA(call, "_linear_weight", FORMULA(call, "_distance", along.places, centres));
    add_axis(call, taps, extent, along);
    return is_used;
}

// As ONNX has it, `max` takes the largest of the weighted elements, not of their sums.
static Node *import_roi_align(OnnxCall *call)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    Node *x = operand_of_rank(call, 0, 4, 4), *images = operand_of_rank(call, 2, 1, 1),
         *count = NULL;
    const Size *const *extents = x->shape.extents;
    operand(call, 1);
    Node *regions =
        shaped_operand(call, 1, x, SHAPE(images->shape.extents[0], fixed_size(importer, 4)));
    Taps taps = {.places = build_align(builder, checked_indices(importer, images, extents[0]),
                                       REGION_RANK, 0)};
    Node *is_used = add_region_axis(call, &taps, regions, 0, &count);
    is_used = build_binary(builder, OP_MINIMUM, is_used,
                           add_region_axis(call, &taps, regions, 1, &count));

    Shape shape = taps.places->shape;
    shape.extents[CHANNELS] = extents[CHANNELS];
    Node *table = reshape_to(
        importer, move_axis(importer, x, CHANNELS, 3),
        SHAPE(size_multiply(extents[0], size_multiply(extents[2], extents[3])), extents[CHANNELS]));
    Node *terms = weighted(call, table, 0, &taps, shape);
    unsigned side = 1U << SAMPLE | 1U << TAP, axes = (side | side << AXES_PER_SIDE) << SPATIAL;
    Node *pooled =
        choice_attribute(call, "mode", "avg max")
            ? build_reduce(builder, COMBINE_MAXIMUM,
                           build_where_present(builder, is_used, terms, -INFINITY), axes)
            : build_divide(builder, build_reduce(builder, COMBINE_SUM, terms, axes), count);
    return remove_axes(
        importer, build_where_present(builder, build_cast(builder, count, ELEMENT_BOOL), pooled, 0),
        axes);
}

const Operator sampling_operators[] = {
    {"GridSample", import_grid_sample, TAKES_FLOATS, 2, 2, "align_corners mode padding_mode", 0},
    {"AffineGrid", import_affine_grid, TAKES_FLOATS, 2, 2, "align_corners", 0},
    {"RoiAlign", import_roi_align, TAKES_FLOATS, 3, 3,
     "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
     0},
    {0},
};
