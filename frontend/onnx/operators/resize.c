// Resize and Upsample, one axis at a time. Where each element comes from is worked out in the IR,
// in f64: so it serves for run-time lengths, and for constant ones is hoisted out of the call.
#include "frontend/onnx/formulas.h"
#include "frontend/onnx/found.h"

#include <math.h>

typedef enum { MODE_NEAREST, MODE_LINEAR, MODE_CUBIC } Mode;
typedef enum { ROUND_HALF_DOWN, ROUND_HALF_UP, ROUND_DOWN, ROUND_UP } Rounding;

typedef enum {
    GRID_HALF_PIXEL,
    GRID_HALF_PIXEL_SYMMETRIC,
    GRID_PYTORCH_HALF_PIXEL,
    GRID_ALIGN_CORNERS,
    GRID_ASYMMETRIC,
    GRID_HALF_PIXEL_FOR_NEAREST,
    GRID_CROP,
} Grid;

typedef struct {
    const OnnxCall *call;
    Builder *builder;
    Mode mode;
    Rounding rounding;
    Grid grid;
} Resizing;

typedef struct {
    int axis;
    const Size *from, *to;
    double scale; // if it is given and constant; else 0
    Node
        *moving_scale; // if it is given and only the call knows it, as an f32. Else it is to / from
    double start, end; // of the region, for GRID_CROP
} Stretch;

static Node *real_size(const Resizing *resizing, const Size *size)
{
    return build_size(resizing->builder, ELEMENT_F64, size);
}

// ---- Coordinates ----

static Node *unscale(const Resizing *resizing, const Stretch *stretch, Node *x, double shift)
{
    Builder *builder = resizing->builder;
    x = build_with_constant(builder, OP_ADD, x, shift);
    if (stretch->scale != 0)
        return build_with_constant(builder, OP_DIVIDE, x, stretch->scale);
    if (stretch->moving_scale)
        return build_divide(builder, x, build_cast(builder, stretch->moving_scale, ELEMENT_F64));
    x = build_multiply(builder, x, real_size(resizing, stretch->from));
    return build_divide(builder, x, real_size(resizing, stretch->to));
}

static Node *unless_single(const Resizing *resizing, const Stretch *stretch, Node *x, Node *single)
{
    Builder *builder = resizing->builder;
    Node *is_single = build_with_constant(builder, OP_EQUAL, real_size(resizing, stretch->to), 1);
    return build_select(builder, is_single, single, x);
}

// From `start` to `end` of the way between the first element and the last.
static Node *spread_evenly(const Resizing *resizing, const Stretch *stretch, Node *x, double single)
{
    Builder *builder = resizing->builder;
    Node *last = real_size(resizing, size_plus(stretch->from, -1));
    x = build_with_constant(builder, OP_MULTIPLY, x, stretch->end - stretch->start);
    x = build_divide(builder, build_multiply(builder, x, last),
                     real_size(resizing, size_plus(stretch->to, -1)));
    x = build_add(builder, x, build_with_constant(builder, OP_MULTIPLY, last, stretch->start));
    return unless_single(resizing, stretch, x,
                         build_with_constant(builder, OP_MULTIPLY, last, single));
}

// For each element of the result, its place among the input's.
static Node *source_coordinates(const Resizing *resizing, const Stretch *stretch)
{
    Builder *builder = resizing->builder;
    Node *x = build_positions(resizing->call->importer, ELEMENT_F64, SHAPE(stretch->to), 0);
    Node *centred =
        build_with_constant(builder, OP_SUBTRACT, unscale(resizing, stretch, x, 0.5), 0.5);
    switch (resizing->grid) {
    case GRID_HALF_PIXEL:
        return centred;
    case GRID_HALF_PIXEL_SYMMETRIC: {
        Node *covered = unscale(resizing, stretch, real_size(resizing, stretch->to), 0);
        Node *spare = build_subtract(builder, real_size(resizing, stretch->from), covered);
        return build_add(builder, centred, build_with_constant(builder, OP_MULTIPLY, spare, 0.5));
    }
    case GRID_PYTORCH_HALF_PIXEL:
        return unless_single(resizing, stretch, centred, build_constant(builder, ELEMENT_F64, 0));
    case GRID_ALIGN_CORNERS:
        return spread_evenly(resizing, stretch, x, 0);
    case GRID_ASYMMETRIC:
        return unscale(resizing, stretch, x, 0);
    case GRID_HALF_PIXEL_FOR_NEAREST:
        return unscale(resizing, stretch, x, 0.5);
    case GRID_CROP:
        return spread_evenly(resizing, stretch, x, (stretch->start + stretch->end) / 2);
    }
    return NULL;
}

static Node *is_outside(const Resizing *resizing, const Stretch *stretch, Node *place)
{
    Builder *builder = resizing->builder;
    Node *last = real_size(resizing, size_plus(stretch->from, -1));
    Node *is_past = build_binary(builder, OP_LESS, last, place);
    return build_binary(builder, OP_MAXIMUM, is_past,
                        build_with_constant(builder, OP_LESS, place, 0));
}

// ---- Sampling ----

// A gather clamps its indices, which repeats the edges.
static Node *sample(const Resizing *resizing, Node *x, int axis, Node *places)
{
    return build_take(resizing->call->importer, x, axis,
                      build_cast(resizing->builder, places, ELEMENT_I32));
}

// A scale such as 0.6 is a little off in f32, so a place that near a tie counts as on it.
static Node *nearest_places(const Resizing *resizing, const Stretch *stretch, Node *places)
{
    Builder *builder = resizing->builder;
    Rounding rounding = resizing->rounding;
    if (stretch->scale != 0 || stretch->moving_scale)
        places = build_cast(builder, build_cast(builder, places, ELEMENT_F32), ELEMENT_F64);
    if (resizing->call->opset < 11) { // rounds up when shrinking, and down otherwise
        Node *shrinks = build_binary(builder, OP_LESS, real_size(resizing, stretch->to),
                                     real_size(resizing, stretch->from));
        return build_select(builder, shrinks, build_ceiling(builder, places),
                            build_unary(builder, OP_FLOOR, places));
    }
    double shift = rounding == ROUND_HALF_DOWN ? -0.5 : rounding == ROUND_HALF_UP ? 0.5 : 0;
    places = build_with_constant(builder, OP_ADD, places, shift);
    return rounding == ROUND_HALF_DOWN || rounding == ROUND_UP
               ? build_ceiling(builder, places)
               : build_unary(builder, OP_FLOOR, places);
}

// The weight of an element at this distance.
static Node *filter(const Resizing *resizing, Node *distance)
{
    const OnnxCall *call = resizing->call;
    if (resizing->mode == MODE_LINEAR)
        return FORMULA(call, "_linear_weight", distance);
    return FORMULA(call, "_cubic_weight", distance,
                   plain_number(call, real_attribute(call, "cubic_coeff_a", -0.75)));
}

// Antialiasing widens the filter by the factor that the axis shrinks by.
static bool widens_filter(const Resizing *resizing, const Stretch *stretch)
{
    return integer_attribute(resizing->call, "antialias", 0) &&
           (stretch->scale != 0
                ? stretch->scale < 1
                : stretch->moving_scale ||
                      !size_is_nonnegative(size_subtract(stretch->to, stretch->from)));
}

// In elements, to each side. It may be more than needed, since those beyond have no weight.
static const Size *filter_reach(const Resizing *resizing, const Stretch *stretch)
{
    Importer *importer = resizing->call->importer;
    int64_t narrow = resizing->mode == MODE_CUBIC ? 2 : 1;
    if (!widens_filter(resizing, stretch))
        return fixed_size(importer, narrow);
    if (stretch->scale != 0)
        return fixed_size(importer,
                          (int64_t)fmin(ceil((double)narrow / stretch->scale), INT32_MAX));
    // A length that follows from a scale may have been rounded up, by less than half of itself.
    const Size *span = size_times(stretch->from, stretch->moving_scale ? 2 * narrow : narrow);
    return size_maximum(size_plus(size_divide(size_plus(span, -1),
                                              size_maximum(stretch->to, fixed_size(importer, 1))),
                                  1),
                        fixed_size(importer, narrow));
}

static Node *interpolate(const Resizing *resizing, Node *x, const Stretch *stretch, Node *places)
{
    Importer *importer = resizing->call->importer;
    Builder *builder = resizing->builder;
    const Size *reach = filter_reach(resizing, stretch);
    Shape shape = SHAPE(size_times(reach, 2), stretch->to);
    check_shape(importer, &shape);
    places = raise_rank(importer, places, 2);
    Node *first = build_subtract(builder, build_unary(builder, OP_FLOOR, places),
                                 real_size(resizing, size_plus(reach, -1)));
    Node *taps = build_add(builder, first, build_positions(importer, ELEMENT_F64, shape, 0));
    Node *distance = build_unary(builder, OP_ABS, build_subtract(builder, taps, places));
    bool widens = widens_filter(resizing, stretch);
    if (widens) {
        Node *shrinking = unscale(resizing, stretch, build_constant(builder, ELEMENT_F64, 1), 0);
        distance =
            build_divide(builder, distance, build_with_constant(builder, OP_MAXIMUM, shrinking, 1));
    }
    Node *weights = filter(resizing, distance);
    bool excludes = integer_attribute(resizing->call, "exclude_outside", 0);
    if (excludes)
        weights = build_select(builder, is_outside(resizing, stretch, taps),
                               build_constant(builder, ELEMENT_F64, 0), weights);
    if (excludes || widens)
        weights = build_divide(builder, weights, build_reduce(builder, COMBINE_SUM, weights, 1));

    int axis = stretch->axis;
    Node *samples = sample(resizing, x, axis, taps);
    weights = insert_axes(importer, build_cast(builder, weights, x->element),
                          axis_range(0, samples->shape.rank) & ~axis_range(axis, axis + 2));
    Node *sum =
        build_reduce(builder, COMBINE_SUM, build_multiply(builder, samples, weights), 1U << axis);
    return remove_axes(importer, sum, 1U << axis);
}

// The usual upsampling repeats each element, which is a view and needs no indices.
static Node *try_repeating(const Resizing *resizing, Node *x, const Stretch *stretch)
{
    Importer *importer = resizing->call->importer;
    if (!is_at_least(importer, stretch->from, 1))
        return NULL;
    const Size *factor = size_divide(stretch->to, stretch->from);
    bool centred = resizing->grid == GRID_HALF_PIXEL || resizing->grid == GRID_PYTORCH_HALF_PIXEL;
    bool floors = resizing->rounding == ROUND_DOWN || resizing->call->opset < 11;
    if (!size_is_constant(factor) || size_multiply(factor, stretch->from) != stretch->to ||
        (stretch->scale != 0 && stretch->scale != (double)factor->constant))
        return NULL;
    if (size_is(factor, 1) && resizing->grid < GRID_HALF_PIXEL_FOR_NEAREST)
        return x;
    if (resizing->mode != MODE_NEAREST || !(centred ? resizing->rounding <= ROUND_HALF_UP
                                                    : resizing->grid == GRID_ASYMMETRIC && floors))
        return NULL;
    Node *single = insert_axes(importer, x, 2U << stretch->axis);
    Shape repeated = single->shape, result = x->shape;
    repeated.extents[stretch->axis + 1] = factor;
    result.extents[stretch->axis] = stretch->to;
    return reshape_to(importer, build_broadcast(resizing->builder, single, repeated), result);
}

static Node *resize_axis(const Resizing *resizing, Node *x, const Stretch *stretch)
{
    Builder *builder = resizing->builder;
    Node *result = try_repeating(resizing, x, stretch);
    if (result)
        return result;
    Node *places = source_coordinates(resizing, stretch);
    result = resizing->mode == MODE_NEAREST
                 ? sample(resizing, x, stretch->axis, nearest_places(resizing, stretch, places))
                 : interpolate(resizing, x, stretch, places);
    if (resizing->grid != GRID_CROP)
        return result;
    double fill = real_attribute(resizing->call, "extrapolation_value", 0);
    Node *outside =
        build_align(builder, is_outside(resizing, stretch, places), x->shape.rank, stretch->axis);
    return build_select(builder, outside, build_constant(builder, x->element, fill), result);
}

// ---- The new lengths ----

// ONNX rounds down a product in f32, to which keeping the aspect ratio first adds a half.
static const Size *find_scaled_length(const OnnxCall *call, const Size *length, Node *scale,
                                      double shift)
{
    Builder *builder = call->builder;
    check_at_run_time(call->importer, FORMULA(call, "_is_no_scale", scale),
                      "has a scale that is not above 0 and below 2^24");
    Node *scaled = FORMULA(call, "_scaled_length", build_size(builder, ELEMENT_F32, length), scale,
                           plain_number(call, shift));
    return find_length(call, build_cast(builder, scaled, ELEMENT_I64), NULL);
}

enum { LONGEST_TRIED = 1 << 14 };

// Whether the product in f32 gives the fraction's own result. The call checks any longer axis.
static bool rounds_as_fraction(float scale, int64_t numerator, int64_t denominator)
{
    for (int64_t length = 1; length <= LONGEST_TRIED; length++)
        if ((int64_t)((float)length * scale) != length * numerator / denominator)
            return false;
    return true;
}

// A scale that stands for a simple fraction gives an expression, and the call need find nothing. A
// layer cannot, and takes the fraction even if some lengths then are errors.
static const Size *fraction_of_length(const OnnxCall *call, const Size *length, double scale)
{
    enum { LARGEST_DENOMINATOR = 1000 };
    Builder *builder = call->builder;
    for (int denominator = 1; denominator <= LARGEST_DENOMINATOR; denominator++) {
        double numerator = round(scale * denominator);
        if ((float)(numerator / denominator) != (float)scale)
            continue;
        bool is_even = rounds_as_fraction((float)scale, (int64_t)numerator, denominator);
        if (!is_even && !call->importer->options->sizes)
            break;
        const Size *scaled = size_over(size_times(length, (int64_t)numerator), denominator);
        check_at_run_time(
            call->importer,
            FORMULA(call, "_scales_otherwise", build_size(builder, ELEMENT_F32, length),
                    plain_number(call, scale), build_size(builder, ELEMENT_F32, scaled),
                    plain_number(call, is_even ? LONGEST_TRIED : 0)),
            "has a length that its scale rounds unevenly; -D AXIS=LENGTH fixes the axis");
        return scaled;
    }
    return find_scaled_length(call, length, build_constant(builder, ELEMENT_F32, scale), 0);
}

static const Size *scaled_length(const Resizing *resizing, const Size *length, double scale)
{
    Importer *importer = resizing->call->importer;
    if (!(scale > 0x1p-24 && scale < 0x1p24))
        refuse(importer, "a scale cannot be %g", scale);
    Cell product, factors[] = {cell_of_size(ELEMENT_F32, length, 1), {.number.real = scale}};
    if (!combine_cells(importer, OP_MULTIPLY, ELEMENT_F32, ELEMENT_F32, factors, &product))
        return fraction_of_length(resizing->call, length, scale);
    return product.size ? size_over(product.size, product.divisor)
                        : fixed_size(importer, (int64_t)product.number.real);
}

// A whole number that a float holds, or NULL.
static const Size *whole_size(Importer *importer, Spot spot)
{
    const Cell *cell = spot_cell(importer, spot);
    if (!cell || cell->size)
        return cell && cell->divisor == 1 ? cell->size : NULL;
    double value = cell->number.real;
    return value == floor(value) && fabs(value) <= INT32_MAX ? fixed_size(importer, (int64_t)value)
                                                             : NULL;
}

// Before `sizes`, exporters reached another tensor's length by dividing it by the input's.
static void apply_scale(const Resizing *resizing, Node *scales, int64_t number, Stretch *stretch)
{
    Importer *importer = resizing->call->importer;
    Builder *builder = resizing->builder;
    Spot spot = trace_spot(importer, (Spot){scales, number});
    const Cell *cell = spot_cell(importer, spot);
    if (cell && !cell->size) {
        stretch->scale = cell->number.real;
        stretch->to = scaled_length(resizing, stretch->from, stretch->scale);
        return;
    }
    stretch->moving_scale = build_cast(
        builder,
        build_view(builder, scales, (Shape){0}, INDEX_MAP(fixed_size(importer, number)), 0),
        ELEMENT_F32);
    if (spot.node->opcode == OP_DIVIDE &&
        whole_size(importer, operand_spot(importer, spot, 1)) == stretch->from)
        stretch->to = whole_size(importer, operand_spot(importer, spot, 0));
    if (!stretch->to)
        stretch->to = find_scaled_length(resizing->call, stretch->from, stretch->moving_scale, 0);
}

// Every axis takes the least, or the greatest, of the scales.
static void keep_aspect_ratio(const OnnxCall *call, Stretch *stretches, size_t count, bool least)
{
    Builder *builder = call->builder;
    Node *scale = build_constant(builder, ELEMENT_F64, least ? INFINITY : 0);
    for (const Stretch *stretch = stretches; stretch < stretches + count; stretch++)
        scale = build_binary(builder, least ? OP_MINIMUM : OP_MAXIMUM, scale,
                             build_divide(builder, build_size(builder, ELEMENT_F64, stretch->to),
                                          build_size(builder, ELEMENT_F64, stretch->from)));
    const Cell *cell = demand_cells(call->importer, scale);
    for (Stretch *stretch = stretches; stretch < stretches + count; stretch++) {
        if (cell && !cell->size && size_is_constant(stretch->from)) {
            stretch->scale = cell->number.real;
            double length = floor(stretch->scale * (double)stretch->from->constant + 0.5);
            stretch->to = fixed_size(call->importer, number_from(ELEMENT_I64, length).integer);
        } else {
            stretch->moving_scale = build_cast(builder, scale, ELEMENT_F32);
            stretch->to = find_scaled_length(call, stretch->from, stretch->moving_scale, 0.5);
        }
    }
}

static void find_lengths(const Resizing *resizing, Stretch *stretches, size_t count)
{
    enum { SIZES = 3 };
    const OnnxCall *call = resizing->call;
    int position = call->opset < 11 ? 1 : 2;
    Node *given = has_operand(call, SIZES) ? NULL : operand_or_null(call, position);
    if (given && given->shape.rank == 1 && size_is(given->shape.extents[0], (int64_t)count) &&
        element_is_float(given->element)) {
        for (size_t i = 0; i < count; i++)
            apply_scale(resizing, given, (int64_t)i, &stretches[i]);
        return;
    }
    RealList scales =
        has_operand(call, position) ? known_reals(call, position) : reals_attribute(call, "scales");
    SizeList sizes = has_operand(call, SIZES) ? operand_lengths(call, SIZES) : (SizeList){0};
    if (scales.count + sizes.count != count || (scales.count && sizes.count))
        refuse(call->importer, "%s needs either %zu scales or %zu sizes", call->row->name, count,
               count);
    for (size_t i = 0; i < count; i++) {
        Stretch *stretch = &stretches[i];
        stretch->scale = scales.count ? scales.items[i] : 0;
        stretch->to =
            scales.count ? scaled_length(resizing, stretch->from, stretch->scale) : sizes.items[i];
    }
    int policy =
        choice_attribute(call, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
    if (policy && sizes.count)
        keep_aspect_ratio(call, stretches, count, policy == 1);
}

static Resizing read_settings(const OnnxCall *call)
{
    Resizing resizing = {
        call, call->builder, choice_attribute(call, "mode", "nearest linear cubic"),
        choice_attribute(call, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil"),
        call->opset < 11
            ? GRID_ASYMMETRIC
            : choice_attribute(call, "coordinate_transformation_mode",
                               "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners "
                               "asymmetric tf_half_pixel_for_nn tf_crop_and_resize")};
    if (resizing.mode != MODE_NEAREST && !element_is_float(operand(call, 0)->element))
        refuse(call->importer, "%s interpolates only floats", call->row->name);
    return resizing;
}

// ONNX's reference divided by the length before it was rounded down, and later after it.
static void refuse_if_disputed(const Resizing *resizing, const Stretch *stretch)
{
    if (resizing->grid == GRID_ALIGN_CORNERS && stretch->scale != 0 &&
        size_is_constant(stretch->from) &&
        (float)(stretch->scale * (double)stretch->from->constant) != (float)stretch->to->constant)
        refuse(resizing->call->importer,
               "versions of ONNX disagree on align_corners with a scale that gives no whole "
               "length; export the new size instead of the scale");
}

static Node *import_resize(OnnxCall *call)
{
    Resizing resizing = read_settings(call);
    Node *x = operand_of_rank(call, 0, 1, MAX_RANK - 1);
    IntegerList axes = listed_axes(call, integers_attribute(call, "axes"), x->shape.rank);
    RealList region = resizing.grid == GRID_CROP ? known_reals(call, 1) : (RealList){0};
    if (resizing.grid == GRID_CROP && region.count != 2 * axes.count)
        refuse(call->importer, "the region needs %zu numbers", 2 * axes.count);
    Stretch *stretches = NEW_ARRAY(call->importer->arena, Stretch, axes.count);
    FOR_EACH (axis, axes) {
        checked_length(call->importer, x->shape.extents[axis], 1, "the length to resize");
        stretches[axis_index] = (Stretch){
            (int)axis, x->shape.extents[axis], .start = region.count ? region.items[axis_index] : 0,
            .end = region.count ? region.items[axes.count + axis_index] : 1};
    }
    find_lengths(&resizing, stretches, axes.count);
    for (Stretch *stretch = stretches; stretch < stretches + axes.count; stretch++) {
        stretch->to = checked_length(call->importer, stretch->to, 0, "the new length");
        refuse_if_disputed(&resizing, stretch);
        x = resize_axis(&resizing, x, stretch);
        check_shape(call->importer, &x->shape);
    }
    return x;
}

const Operator resize_operators[] = {
    {"Resize", import_resize, TAKES_ANY, 1, 4,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
     "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
     0},
    {"Upsample", import_resize, TAKES_ANY, 1, 2, "mode scales", 0},
    {0},
};
