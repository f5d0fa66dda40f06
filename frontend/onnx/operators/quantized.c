// Quantized operators, with ONNX's exact rounding. An operator on quantized values takes them
// apart, does what its float twin does, and quantizes the result.
#include "frontend/onnx/formulas.h"
#include "ir/tensor/extremes.h"

// A tensor's operands: its integers, its scale and its zero point. Those that it lacks are -1.
typedef struct {
    int values, scale, zero;
} Places;

static Places from(int first)
{
    return (Places){first, first + 1, first + 2};
}

// Each element `times` times along the axis, up to that length.
static Node *repeat_each(Importer *importer, Node *node, int axis, int64_t times,
                         const Size *length)
{
    Builder *builder = importer->builder;
    check_rank(importer, node->shape.rank + 1);
    if (size_is_constant(length) && times > length->constant)
        times = length->constant;
    Shape once = {0}, whole = node->shape;
    for (int d = 0; d < node->shape.rank; d++) {
        shape_append(&once, node->shape.extents[d]);
        if (d == axis)
            shape_append(&once, fixed_size(importer, 1));
    }
    Shape repeated = once;
    repeated.extents[axis + 1] = fixed_size(importer, times);
    check_shape(importer, &repeated);
    whole.extents[axis] = size_times(whole.extents[axis], times);
    node = build_broadcast(builder, build_reshape(builder, node, once), repeated);
    return build_slice(builder, build_reshape(builder, node, whole), axis, fixed_size(importer, 0),
                       length);
}

// One number for all of x, one for each place along an axis, or one for each block along it.
static Node *spread_over(const OnnxCall *call, int position, const Node *x, int64_t axis_number)
{
    Importer *importer = call->importer;
    Node *node = operand(call, position);
    int64_t block = integer_attribute(call, "block_size", 0);
    if (size_is(shape_count(importer->module->sizes, &node->shape), 1))
        return scalar_operand(call, position);
    int axis = resolve_axis(call, axis_number, x->shape.rank);
    if (block <= 0)
        return broadcast_toward(
            importer,
            node->shape.rank == 1 ? build_align(call->builder, node, x->shape.rank, axis) : node,
            x->shape, "a scale or a zero point");
    Shape blocks = x->shape;
    blocks.extents[axis] = size_over_up(blocks.extents[axis], block);
    return repeat_each(importer, fit_shape(importer, node, blocks, "a scale or a zero point"), axis,
                       block, x->shape.extents[axis]);
}

static Node *scale_of(const OnnxCall *call, Places places, const Node *x, int64_t axis)
{
    if (!element_is_float(operand(call, places.scale)->element))
        refuse(call->importer, "the scales of %s must be floats", call->row->name);
    return spread_over(call, places.scale, x, axis);
}

// A clamp changes nothing, but tells the passes what only the file's type says.
static Node *within_type(const OnnxCall *call, Node *x, const Narrow *narrow)
{
    if (!narrow ||
        extremes_are_within(node_extremes(x), (double)narrow->low, (double)narrow->end - 1))
        return x;
    x = build_with_constant(call->builder, OP_MAXIMUM, x, (double)narrow->low);
    return build_with_constant(call->builder, OP_MINIMUM, x, (double)narrow->end - 1);
}

// The integers less their zero point, as i32.
static Node *centred(const OnnxCall *call, Places places, int64_t axis)
{
    Node *x = operand(call, places.values);
    if (x->element != ELEMENT_I32)
        refuse(call->importer, "%s needs integers of at most 32 bits", call->row->name);
    x = within_type(call, x, call->operands[places.values].narrow);
    if (!has_operand(call, places.zero) || !operand_like(call, places.zero, x))
        return x;
    return build_subtract(call->builder, x,
                          within_type(call, spread_over(call, places.zero, x, axis),
                                      call->operands[places.zero].narrow));
}

static Node *dequantize(const OnnxCall *call, Places places, int64_t axis)
{
    Node *x = centred(call, places, axis), *scale = scale_of(call, places, x, axis);
    return build_multiply(call->builder, build_cast(call->builder, x, scale->element), scale);
}

// `zero` may be NULL.
static Node *quantize_by(OnnxCall *call, Node *x, Node *scale, Node *zero, const Narrow *narrow)
{
    if (!narrow || narrow->element != ELEMENT_I32)
        refuse(call->importer, "%s gives only integers of 4, 8 or 16 bits", call->row->name);
    call->narrow = narrow;
    Node *steps = FORMULA(call, "_steps", build_cast(call->builder, x, scale->element), scale);
    Node *whole =
        FORMULA(call, "_saturate", build_unary(call->builder, OP_ROUND, steps),
                zero ? zero : plain_number(call, 0), plain_number(call, (double)narrow->low),
                plain_number(call, (double)narrow->end - 1));
    return build_cast(call->builder, whole, ELEMENT_I32);
}

// Without a zero point, the result has the type `narrow`.
static Node *quantize(OnnxCall *call, Node *x, Places places, int64_t axis, const Narrow *narrow)
{
    bool has_zero = has_operand(call, places.zero);
    return quantize_by(call, x, scale_of(call, places, x, axis),
                       has_zero ? spread_over(call, places.zero, x, axis) : NULL,
                       has_zero ? call->operands[places.zero].narrow : narrow);
}

static const Narrow *unsigned_bytes(const OnnxCall *call)
{
    return type_from_code(call->importer, TYPE_UINT8).narrow;
}

// ---- To and from floats ----

static Node *import_quantize(OnnxCall *call)
{
    int64_t type = integer_attribute(call, "output_dtype", 0);
    return quantize(call, operand(call, 0), from(0), integer_attribute(call, "axis", 1),
                    type ? type_from_code(call->importer, type).narrow : unsigned_bytes(call));
}

static Node *import_dequantize(OnnxCall *call)
{
    Node *x = dequantize(call, from(0), integer_attribute(call, "axis", 1));
    int64_t type = integer_attribute(call, "output_dtype", 0);
    return type ? build_cast(call->builder, x, result_type(call, type).element) : x;
}

typedef struct {
    Node *values, *scale, *zero;
} Quantized;

// The range is that of all the samples together.
static Quantized quantize_by_range(OnnxCall *call, Node *x)
{
    Builder *builder = call->builder;
    Node *least = build_total(builder, COMBINE_MINIMUM, x);
    Node *scale = FORMULA(call, "_dynamic_scale", least, build_total(builder, COMBINE_MAXIMUM, x));
    Node *zero = FORMULA(call, "_dynamic_zero", least, scale);
    return (Quantized){
        quantize_by(call, x, scale, zero, unsigned_bytes(call)), scale,
        within_type(call, build_cast(builder, zero, ELEMENT_I32), unsigned_bytes(call))};
}

static Node *import_dynamic_quantize(OnnxCall *call)
{
    Quantized result = quantize_by_range(call, operand(call, 0));
    set_result(call, 1, result.scale);
    set_result(call, 2, result.zero);
    return result.values;
}

// ---- Products of bytes ----

static Node *centred_bytes(const OnnxCall *call, Places places, int64_t axis)
{
    const Narrow *narrow = call->operands[places.values].narrow;
    if (!narrow || narrow->end - narrow->low > 256 ||
        (has_operand(call, places.zero) && call->operands[places.zero].narrow != narrow))
        refuse(call->importer, "%s needs 8-bit integers, with zero points of their type",
               call->row->name);
    return centred(call, places, axis);
}

// Weights get integer kernels (passes/precision/pack_products.c). Between two inputs, a sum of 256
// products of bytes is below 2^24, so the back ends' f32 kernels give it exactly.
static Node *multiply_bytes(const OnnxCall *call, Node *left, Node *right)
{
    enum { EXACT_TERMS = 256, MOST_PIECES = 64 };
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    if (!left->shape.rank || !right->shape.rank)
        refuse(importer, "%s cannot multiply scalars", call->row->name);
    int left_axis = left->shape.rank - 1,
        right_axis = right->shape.rank > 1 ? right->shape.rank - 2 : 0;
    const Size *depth = left->shape.extents[left_axis];
    if (!facts_of(importer, right).from_inputs || depth != right->shape.extents[right_axis] ||
        !size_is_constant(depth) || !depth->constant ||
        depth->constant > (int64_t)EXACT_TERMS * MOST_PIECES)
        return delegate(call, "MatMul", NULL, NODES(left, right));
    Element real = importer->module->real;
    Node *sum = NULL;
    for (int64_t done = 0; done < depth->constant; done += EXACT_TERMS) {
        const Size *start = fixed_size(importer, done);
        const Size *count =
            size_minimum(size_plus(depth, -done), fixed_size(importer, EXACT_TERMS));
        Node *piece = delegate(
            call, "MatMul", NULL,
            NODES(
                build_cast(builder, build_slice(builder, left, left_axis, start, count), real),
                build_cast(builder, build_slice(builder, right, right_axis, start, count), real)));
        piece = build_cast(builder, piece, ELEMENT_I32);
        sum = sum ? build_add(builder, sum, piece) : piece;
    }
    return sum;
}

static Node *convolve_bytes(const OnnxCall *call, Places input, Places weights)
{
    return delegate(call, "Conv", NULL,
                    NODES(centred_bytes(call, input, 1), centred_bytes(call, weights, 0)));
}

static Node *import_integer_matmul(OnnxCall *call)
{
    return multiply_bytes(call, centred_bytes(call, (Places){0, -1, 2}, -2),
                          centred_bytes(call, (Places){1, -1, 3}, -1));
}

static Node *import_integer_conv(OnnxCall *call)
{
    return convolve_bytes(call, (Places){0, -1, 2}, (Places){1, -1, 3});
}

// The sums are scaled once, by the product of the two scales over the result's.
static Node *requantize(OnnxCall *call, Node *sums, Node *left_scale, Node *right_scale,
                        Places result)
{
    Node *x = FORMULA(call, "_rescale", build_cast(call->builder, sums, left_scale->element),
                      left_scale, right_scale, scale_of(call, result, sums, -2));
    return quantize_by(call, x, build_constant(call->builder, x->element, 1),
                       spread_over(call, result.zero, sums, -2),
                       call->operands[result.zero].narrow);
}

static Node *import_linear_matmul(OnnxCall *call)
{
    Node *sums =
        multiply_bytes(call, centred_bytes(call, from(0), -2), centred_bytes(call, from(3), -1));
    return requantize(call, sums, scale_of(call, from(0), sums, -2),
                      scale_of(call, from(3), sums, -1), from(5));
}

static Node *add_integer_bias(const OnnxCall *call, Node *sums, int position, int axis)
{
    if (!has_operand(call, position) || !operand_like(call, position, sums))
        return sums;
    return build_add(call->builder, sums, spread_over(call, position, sums, axis));
}

static Node *import_linear_conv(OnnxCall *call)
{
    Node *sums = add_integer_bias(call, convolve_bytes(call, from(0), from(3)), 8, 1);
    scalar_operand(call, from(0).scale), scalar_operand(call, from(5).scale);
    return requantize(call, sums, scale_of(call, from(0), sums, 1),
                      scale_of(call, from(3), sums, 1), from(5));
}

// ---- ONNX Runtime's own ----

static Node *import_linear_gemm(OnnxCall *call)
{
    enum { BIAS = 6 };
    Importer *importer = call->importer;
    bool turns_left = integer_attribute(call, "transA", 0),
         turns_right = integer_attribute(call, "transB", 0);
    operand_of_rank(call, 0, 2, 2), operand_of_rank(call, 3, 2, 2);
    Node *sums = multiply_bytes(
        call, move_axis(importer, centred_bytes(call, from(0), turns_left), 0, turns_left),
        move_axis(importer, centred_bytes(call, from(3), !turns_right), 0, turns_right));
    sums = add_integer_bias(call, sums, BIAS, 1);
    Node *left_scale =
        build_with_constant(call->builder, OP_MULTIPLY, scale_of(call, from(0), sums, 0),
                            real_attribute(call, "alpha", 1));
    Node *right_scale = scale_of(call, from(3), sums, 1);
    if (has_operand(call, from(BIAS).scale))
        return requantize(call, sums, left_scale, right_scale, from(BIAS));
    return FORMULA(call, "_rescale", sums, left_scale, right_scale, plain_number(call, 1));
}

static Node *scale_and_add(const OnnxCall *call, Node *sums, Node *left_scale, Places right,
                           int bias)
{
    Node *y = FORMULA(call, "_rescale", sums, left_scale, scale_of(call, right, sums, -1),
                      plain_number(call, 1));
    return has_operand(call, bias) ? FORMULA(call, "add", y, operand_like(call, bias, y)) : y;
}

static Node *import_matmul_to_float(OnnxCall *call)
{
    Places left = {0, 2, 4}, right = {1, 3, 5};
    scalar_operand(call, left.scale);
    Node *sums =
        multiply_bytes(call, centred_bytes(call, left, -2), centred_bytes(call, right, -1));
    return scale_and_add(call, sums, scale_of(call, left, sums, -2), right, 6);
}

static Node *import_dynamic_matmul(OnnxCall *call)
{
    if (!element_is_float(operand(call, 0)->element))
        refuse(call->importer, "%s needs floats on the left", call->row->name);
    Quantized left = quantize_by_range(call, operand(call, 0));
    Node *sums = multiply_bytes(call, build_subtract(call->builder, left.values, left.zero),
                                centred_bytes(call, from(1), -1));
    return scale_and_add(call, sums, left.scale, from(1), 4);
}

// The float twin has the same name without "QLinear". The result's scale follows the inputs.
static Node *import_linear_twin(OnnxCall *call)
{
    enum { PLACES = 3 };
    int count = call->row->variant;
    if (integer_attribute(call, "channels_last", 0))
        refuse(call->importer, "%s is not supported with the channels last", call->row->name);
    Node *inputs[2];
    for (int i = 0; i < count; i++)
        inputs[i] = dequantize(call, from(PLACES * i), 1);
    Node *y =
        delegate(call, call->node->op_type + sizeof "QLinear" - 1, NULL, inputs, (size_t)count);
    return quantize(call, y, from(PLACES * count - 1), 1, call->operands[0].narrow);
}

// [rows, count] from bytes that hold several numbers each, the first in the lowest bits.
static Node *unpack_rows(const OnnxCall *call, int position, int64_t rows, int64_t count,
                         int64_t bits)
{
    Importer *importer = call->importer;
    int64_t each = 8 / bits, bytes = (count + each - 1) / each;
    if (call->operands[position].narrow != unsigned_bytes(call))
        refuse(importer, "%s needs its numbers packed in uint8", call->row->name);
    Node *packed = reshape_to(importer, operand(call, position),
                              shape_from_extents(importer, 3, (int64_t[]){rows, bytes, 1}));
    Node *shifts = build_index(call->builder, ELEMENT_I32,
                               shape_from_extents(importer, 3, (int64_t[]){1, 1, each}),
                               size_times(axis_size(importer, 2), bits));
    Node *digits = build_with_constant(call->builder, OP_AND,
                                       build_binary(call->builder, OP_SHIFT_RIGHT, packed, shifts),
                                       (1 << bits) - 1);
    digits = reshape_to(importer, digits,
                        shape_from_extents(importer, 2, (int64_t[]){rows, bytes * each}));
    return build_slice(call->builder, digits, 1, fixed_size(importer, 0),
                       fixed_size(importer, count));
}

// Only the weights are quantized, in blocks along the summed axis.
static Node *import_block_matmul(OnnxCall *call)
{
    enum { INPUT, WEIGHTS, SCALES, ZEROS, GROUPS, BIAS };
    Importer *importer = call->importer;
    int64_t depth = required_integer(call, "K"), rows = required_integer(call, "N");
    int64_t bits = integer_attribute(call, "bits", 4), block = required_integer(call, "block_size");
    if (depth < 1 || rows < 1 || block < 1 || (bits != 2 && bits != 4 && bits != 8) ||
        has_operand(call, GROUPS))
        refuse(importer, "MatMulNBits needs positive sizes, 2, 4 or 8 bits, and no 'g_idx'");
    int64_t blocks = (depth + block - 1) / block;
    Shape whole = shape_from_extents(importer, 3, (int64_t[]){rows, blocks, block}),
          per_block = whole;
    per_block.extents[2] = fixed_size(importer, 1);
    Node *x = operand(call, INPUT),
         *zeros = build_constant(call->builder, ELEMENT_I32, 1 << (bits - 1));
    if (!element_is_float(x->element))
        refuse(importer, "MatMulNBits needs floats on the left");
    if (has_operand(call, ZEROS))
        zeros = reshape_to(importer,
                           element_is_float(operand(call, ZEROS)->element)
                               ? operand_like(call, ZEROS, x)
                               : unpack_rows(call, ZEROS, rows, blocks, bits),
                           per_block);
    Node *weights =
        reshape_to(importer, unpack_rows(call, WEIGHTS, rows, blocks * block, bits), whole);
    weights =
        build_subtract(call->builder, build_cast(call->builder, weights, zeros->element), zeros);
    weights = build_multiply(call->builder, build_cast(call->builder, weights, x->element),
                             reshape_to(importer, operand_like(call, SCALES, x), per_block));
    weights = reshape_to(importer, weights,
                         shape_from_extents(importer, 2, (int64_t[]){rows, blocks * block}));
    weights = build_slice(call->builder, weights, 1, fixed_size(importer, 0),
                          fixed_size(importer, depth));
    Node *y = delegate(call, "MatMul", NULL, NODES(x, move_axis(importer, weights, 0, 1)));
    return has_operand(call, BIAS) ? FORMULA(call, "add", y, operand_like(call, BIAS, y)) : y;
}

#define CONVOLUTION "auto_pad dilations group kernel_shape pads strides"

const Operator quantized_operators[] = {
    {"QuantizeLinear", import_quantize, TAKES_ANY, 2, 3, "axis block_size output_dtype saturate",
     0},
    {"DequantizeLinear", import_dequantize, TAKES_ANY, 2, 3, "axis block_size output_dtype", 0},
    {"DynamicQuantizeLinear", import_dynamic_quantize, TAKES_FLOATS, 1, 1, "", 0},
    {"MatMulInteger", import_integer_matmul, TAKES_ANY, 2, 4, "", 0},
    {"ConvInteger", import_integer_conv, TAKES_ANY, 2, 4, CONVOLUTION, 0},
    {"QLinearMatMul", import_linear_matmul, TAKES_ANY, 8, 8, "", 0},
    {"QLinearConv", import_linear_conv, TAKES_ANY, 8, 9, CONVOLUTION, 0},
    {"com.microsoft.QuantizeLinear", import_quantize, TAKES_ANY, 2, 3, "axis", 0},
    {"com.microsoft.DequantizeLinear", import_dequantize, TAKES_ANY, 2, 3, "axis", 0},
    {"com.microsoft.QGemm", import_linear_gemm, TAKES_ANY, 6, 9, "alpha transA transB", 0},
    {"com.microsoft.MatMulIntegerToFloat", import_matmul_to_float, TAKES_ANY, 4, 7, "", 0},
    {"com.microsoft.DynamicQuantizeMatMul", import_dynamic_matmul, TAKES_ANY, 3, 5, "", 0},
    {"com.microsoft.MatMulNBits", import_block_matmul, TAKES_ANY, 3, 6,
     "K N accuracy_level bits block_size", 0},
    {"com.microsoft.QLinearAdd", import_linear_twin, TAKES_ANY, 7, 8, "", 2},
    {"com.microsoft.QLinearMul", import_linear_twin, TAKES_ANY, 7, 8, "", 2},
    {"com.microsoft.QLinearSigmoid", import_linear_twin, TAKES_ANY, 4, 5, "", 1},
    {"com.microsoft.QLinearLeakyRelu", import_linear_twin, TAKES_ANY, 4, 5, "alpha", 1},
    {"com.microsoft.QLinearGlobalAveragePool", import_linear_twin, TAKES_ANY, 5, 5, "channels_last",
     1},
    {0},
};
