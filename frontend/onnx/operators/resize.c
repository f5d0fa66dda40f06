// Resize and Upsample, one axis at a time. Where each element comes from is worked out in the IR,
// in f64: so it serves for run-time lengths, and for constant ones is hoisted out of the call.
#include "frontend/onnx/formulas.h"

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
    double scale;      // as given; 0 if it is to / from
    bool is_quotient;  // to / from was given as a scale, and so is rounded to f32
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
    if (stretch->is_quotient) {
        Node *scale = build_divide(builder, build_size(builder, ELEMENT_F32, stretch->to),
                                   build_size(builder, ELEMENT_F32, stretch->from));
        return build_divide(builder, x, build_cast(builder, scale, ELEMENT_F64));
    }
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
    if (stretch->scale != 0 || stretch->is_quotient)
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
static double filter_width(const Resizing *resizing, const Stretch *stretch)
{
    if (!integer_attribute(resizing->call, "antialias", 0))
        return 1;
    if (stretch->scale != 0)
        return fmax(1 / stretch->scale, 1);
    if (!size_is_constant(stretch->from) || !size_is_constant(stretch->to))
        refuse(resizing->call->importer,
               "antialiasing to a size needs constant lengths; -D AXIS=LENGTH fixes one");
    return fmax((double)stretch->from->constant / (double)stretch->to->constant, 1);
}

static Node *interpolate(const Resizing *resizing, Node *x, const Stretch *stretch, Node *places)
{
    Importer *importer = resizing->call->importer;
    Builder *builder = resizing->builder;
    double width = filter_width(resizing, stretch);
    double reach = fmin(ceil(width * (resizing->mode == MODE_CUBIC ? 2 : 1)), INT32_MAX);
    Shape shape = SHAPE(fixed_size(importer, 2 * (int64_t)reach), stretch->to);
    check_shape(importer, &shape);
    places = raise_rank(importer, places, 2);
    Node *first =
        build_with_constant(builder, OP_ADD, build_unary(builder, OP_FLOOR, places), 1 - reach);
    Node *taps = build_add(builder, first, build_positions(importer, ELEMENT_F64, shape, 0));
    Node *distance = build_unary(builder, OP_ABS, build_subtract(builder, taps, places));
    Node *weights = filter(resizing, build_with_constant(builder, OP_DIVIDE, distance, width));
    bool excludes = integer_attribute(resizing->call, "exclude_outside", 0);
    if (excludes)
        weights = build_select(builder, is_outside(resizing, stretch, taps),
                               build_constant(builder, ELEMENT_F64, 0), weights);
    if (excludes || width > 1)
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

// A length of the simple fraction that the scale stands for. Where rounding makes ONNX's product in
// f32 fall short of that, the call says so.
static const Size *fraction_of_length(const OnnxCall *call, const Size *length, double scale)
{
    enum { LARGEST_DENOMINATOR = 1000 };
    Builder *builder = call->builder;
    for (int denominator = 1; denominator <= LARGEST_DENOMINATOR; denominator++) {
        double numerator = round(scale * denominator);
        if ((float)(numerator / denominator) != (float)scale)
            continue;
        const Size *scaled = size_over(size_times(length, (int64_t)numerator), denominator);
        Node *product = build_with_constant(builder, OP_MULTIPLY,
                                            build_size(builder, ELEMENT_F32, length), scale);
        check_at_run_time(
            call->importer,
            build_binary(builder, OP_LESS, product, build_size(builder, ELEMENT_F32, scaled)),
            "has a length that its scale rounds unevenly; -D AXIS=LENGTH fixes the axis");
        return scaled;
    }
    refuse(call->importer, "a scale of %g needs a constant length; -D AXIS=LENGTH fixes one",
           scale);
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

// Before `sizes`, exporters reached another tensor's length by dividing it by the input's. Returns
// whether each scale is such a quotient, or a constant.
static bool find_quotients(const Resizing *resizing, const Node *scales, Stretch *stretches,
                           size_t count)
{
    Importer *importer = resizing->call->importer;
    if (scales->shape.rank != 1 || !size_is(scales->shape.extents[0], (int64_t)count) ||
        !element_is_float(scales->element))
        return false;
    for (size_t i = 0; i < count; i++) {
        Stretch *stretch = &stretches[i];
        Spot spot = trace_spot(importer, (Spot){scales, (int64_t)i});
        const Cell *cell = spot_cell(importer, spot);
        stretch->is_quotient = !cell || cell->size;
        if (!stretch->is_quotient) {
            stretch->scale = cell->number.real;
            stretch->to = scaled_length(resizing, stretch->from, stretch->scale);
        } else if (spot.node->opcode != OP_DIVIDE ||
                   whole_size(importer, operand_spot(importer, spot, 1)) != stretch->from ||
                   !(stretch->to = whole_size(importer, operand_spot(importer, spot, 0)))) {
            return false;
        }
    }
    return true;
}

// Every axis takes the least, or the greatest, of the scales.
static void keep_aspect_ratio(const OnnxCall *call, Stretch *stretches, size_t count, bool least)
{
    double scale = least ? INFINITY : 0;
    for (const Stretch *stretch = stretches; stretch < stretches + count; stretch++) {
        if (!size_is_constant(stretch->from) || !size_is_constant(stretch->to))
            refuse(call->importer,
                   "keeping the aspect ratio needs constant lengths; -D AXIS=LENGTH fixes one");
        scale = (least ? fmin : fmax)(scale, (double)stretch->to->constant /
                                                 (double)stretch->from->constant);
    }
    for (Stretch *stretch = stretches; stretch < stretches + count; stretch++) {
        double length = floor(scale * (double)stretch->from->constant + 0.5);
        stretch->scale = scale;
        stretch->to = fixed_size(call->importer, number_from(ELEMENT_I64, length).integer);
    }
}

static void find_lengths(const Resizing *resizing, Stretch *stretches, size_t count)
{
    enum { SIZES = 3 };
    const OnnxCall *call = resizing->call;
    int position = call->opset < 11 ? 1 : 2;
    if (has_operand(call, position) && !has_operand(call, SIZES) &&
        find_quotients(resizing, operand(call, position), stretches, count))
        return;
    RealList scales =
        has_operand(call, position) ? known_reals(call, position) : reals_attribute(call, "scales");
    SizeList sizes = has_operand(call, SIZES) ? known_sizes(call, SIZES) : (SizeList){0};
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
        require_length(call->importer, x->shape.extents[axis], 1, "the length to resize");
        stretches[axis_index] = (Stretch){
            (int)axis, x->shape.extents[axis], .start = region.count ? region.items[axis_index] : 0,
            .end = region.count ? region.items[axes.count + axis_index] : 1};
    }
    find_lengths(&resizing, stretches, axes.count);
    for (const Stretch *stretch = stretches; stretch < stretches + axes.count; stretch++) {
        require_length(call->importer, stretch->to, 1, "the new length");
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
