// ONNX's element types, and its stored tensors as variables.
#include "frontend/onnx/importer.h"
#include "ir/tensor/words.h"
#include "runtime/core/half.h"

#include <math.h>
#include <string.h>

typedef enum {
    CODING_NONE, // not supported
    CODING_FLOAT,
    CODING_HALF,
    CODING_BFLOAT,
    CODING_SIGNED,
    CODING_UNSIGNED,
} Coding;

typedef struct {
    const char *name;
    Coding coding;
    int bits;
    Element element;
    Narrow narrow; // if it has an end
} StoredType;

// By the numbers of TensorProto.DataType.
static const StoredType stored_types[] = {
    {.name = "undefined"},
    {"float", CODING_FLOAT, 32, .element = ELEMENT_F32},
    {"uint8", CODING_UNSIGNED, 8, ELEMENT_I32, {0, UINT8_MAX + 1, ELEMENT_I32}},
    {"int8", CODING_SIGNED, 8, ELEMENT_I32, {INT8_MIN, INT8_MAX + 1, ELEMENT_I32}},
    {"uint16", CODING_UNSIGNED, 16, ELEMENT_I32, {0, UINT16_MAX + 1, ELEMENT_I32}},
    {"int16", CODING_SIGNED, 16, ELEMENT_I32, {INT16_MIN, INT16_MAX + 1, ELEMENT_I32}},
    {"int32", CODING_SIGNED, 32, .element = ELEMENT_I32},
    {"int64", CODING_SIGNED, 64, .element = ELEMENT_I64},
    {.name = "string"},
    {"bool", CODING_UNSIGNED, 8, .element = ELEMENT_BOOL},
    {"float16", CODING_HALF, 16, .element = ELEMENT_F32},
    {"double", CODING_FLOAT, 64, .element = ELEMENT_F64},
    {"uint32", CODING_UNSIGNED, 32, ELEMENT_I64, {0, INT64_C(1) << 32, ELEMENT_I64}},
    {"uint64", CODING_UNSIGNED, 64, ELEMENT_I64, {0, UINT64_END, ELEMENT_I64}},
    {.name = "complex64"},
    {.name = "complex128"},
    {"bfloat16", CODING_BFLOAT, 16, .element = ELEMENT_F32},
    {.name = "float8e4m3fn"},
    {.name = "float8e4m3fnuz"},
    {.name = "float8e5m2"},
    {.name = "float8e5m2fnuz"},
    {"uint4", CODING_UNSIGNED, 4, ELEMENT_I32, {0, 16, ELEMENT_I32}},
    {"int4", CODING_SIGNED, 4, ELEMENT_I32, {-8, 8, ELEMENT_I32}},
};

Type type_from_code(Importer *importer, int64_t code)
{
    if (code < 0 || code >= (int64_t)COUNT_OF(stored_types))
        refuse(importer, "element type %lld is not supported; those past 22 have 8 bits or fewer",
               (long long)code);
    const StoredType *stored = &stored_types[code];
    if (stored->coding == CODING_NONE)
        refuse(importer, "the element type %s is not supported", stored->name);
    StoredAs half = stored->coding == CODING_HALF     ? STORED_F16
                    : stored->coding == CODING_BFLOAT ? STORED_BF16
                                                      : STORED_FULL;
    if (half && !importer->widened) {
        importer->widened = true;
        LIST_PUSH(
            importer->arena, importer->warnings,
            arena_format(
                importer->arena,
                importer->options->keeps_types
                    ? "%s is widened to %s, and rounded only by Cast and in outputs"
                    : "%s is widened to %s, in inputs and outputs too, and rounded only by Cast",
                stored->name, element_name(importer->module->real)));
    }
    return (Type){stored->element == ELEMENT_F32 ? importer->module->real : stored->element,
                  stored->narrow.end ? &stored->narrow : NULL, half};
}

Shape shape_from_extents(Importer *importer, size_t rank, const int64_t *extents)
{
    check_rank(importer, (int64_t)rank);
    Shape shape = {0};
    for (size_t d = 0; d < rank; d++)
        shape_append(&shape, fixed_size(importer, extents[d]));
    check_shape(importer, &shape);
    return shape;
}

const void *convert_elements(Arena *arena, const void *data, int64_t count, Element from,
                             Element to)
{
    if (from == to)
        return data;
    void *converted = arena_allocate(arena, (size_t)count, (size_t)element_bytes(to));
    for (int64_t i = 0; i < count; i++) {
        Number number = number_load(from, data, i);
        if (element_is_float(from) || element_is_float(to) || to == ELEMENT_BOOL)
            number = number_from(to, element_is_float(from) ? number.real : (double)number.integer);
        number_store(to, converted, i, number);
    }
    return converted;
}

// ---- Decoding ----

// For the 16-bit floats, bool and the narrow integers.
static Number small_value(const StoredType *type, Element element, uint64_t bits)
{
    if (type->coding == CODING_HALF)
        return (Number){.real = nnc_from_f16((uint16_t)bits)};
    if (type->coding == CODING_BFLOAT)
        return (Number){.real = nnc_from_bf16((uint16_t)bits)};
    if (type->bits == 64)
        return (Number){.integer = bits < UINT64_END ? (int64_t)bits : UINT64_END};
    int64_t span = INT64_C(1) << type->bits, value = (int64_t)(bits & (uint64_t)(span - 1));
    return number_from(
        element,
        (double)(type->coding == CODING_SIGNED && value >= span / 2 ? value - span : value));
}

// Where a tensor without raw data keeps its elements.
static const void *typed_field(const Onnx__TensorProto *tensor, size_t *count, size_t *width)
{
    const StoredType *type = &stored_types[tensor->data_type];
    bool real = type->coding == CODING_FLOAT, wide = type->bits == 64;
    if (type->narrow.element == ELEMENT_I64) {
        *width = sizeof(uint64_t);
        *count = tensor->n_uint64_data;
        return tensor->uint64_data;
    }
    *width = wide ? 8 : 4;
    *count = real ? (wide ? tensor->n_double_data : tensor->n_float_data)
                  : (wide ? tensor->n_int64_data : tensor->n_int32_data);
    return real ? (wide ? (void *)tensor->double_data : tensor->float_data)
                : (wide ? (void *)tensor->int64_data : tensor->int32_data);
}

// The elements, or pairs of 4-bit ones, as they are stored: in `*width` bytes each.
static const void *stored_elements(Importer *importer, const Onnx__TensorProto *tensor,
                                   size_t count, size_t *width)
{
    *width = (size_t)(stored_types[tensor->data_type].bits + 7) / 8;
    if (tensor->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL)
        return read_external_data(importer, tensor, count * *width);

    const void *data = tensor->raw_data.data;
    size_t bytes = tensor->raw_data.len;
    if (bytes == 0) {
        data = typed_field(tensor, &bytes, width);
        bytes *= *width;
    }
    if (bytes != count * *width)
        refuse(importer, "the tensor '%s' has %zu elements, but its shape calls for %zu",
               printable(importer->arena, tensor->name), bytes / *width, count);
    return data;
}

static const void *decode(Importer *importer, const Onnx__TensorProto *tensor, int64_t count,
                          Element element)
{
    const StoredType *type = &stored_types[tensor->data_type];
    size_t width, sharing = type->bits == 4 ? 2 : 1;
    const char *stored =
        stored_elements(importer, tensor, ((size_t)count + sharing - 1) / sharing, &width);
    if (type->bits >= 32 && !type->narrow.end)
        return convert_elements(importer->arena, stored, count, type->element, element);
    void *data = arena_allocate(importer->arena, (size_t)count, (size_t)element_bytes(element));
    for (size_t i = 0; i < (size_t)count; i++) {
        uint64_t bits = 0;
        memcpy(&bits, stored + i / sharing * width, width); // both are little-endian
        Number number = small_value(type, element, bits >> i % sharing * 4);
        if (type->narrow.end && number.integer == UINT64_END)
            refuse(importer, "the tensor '%s' has a uint64 of 2^62 or more, which is not supported",
                   printable(importer->arena, tensor->name));
        number_store(element, data, (int64_t)i, number);
    }
    return data;
}

// ---- Variables ----

static const char *free_name(Importer *importer, const char *wanted)
{
    // The runtime keeps its own variables under these names.
    if (!*wanted || !strncmp(wanted, "training.", strlen("training.")) ||
        !strncmp(wanted, "__metadata__", sizeof "__metadata__"))
        wanted = arena_format(importer->arena, "onnx.%s", wanted);
    const char *name = wanted;
    for (size_t number = importer->module->variables.count;
         module_find_variable(importer->module, name) ||
         table_get_string(&importer->reserved, name);
         number++)
        name = arena_format(importer->arena, "%s.%zu", wanted, number);
    return name;
}

Node *load_data(Importer *importer, const char *name, Role role, Element element, Shape shape,
                const void *data)
{
    Variable *variable =
        module_add_variable(importer->module, free_name(importer, name), role, element, shape);
    variable->data = data;
    return build_load(importer->builder, variable);
}

Node *constant_tensor(Importer *importer, const char *name, Element element, Shape shape,
                      const void *data)
{
    int64_t count = shape_count(importer->module->sizes, &shape)->constant;
    if (count > 1)
        return load_data(importer, name, ROLE_CONSTANT, element, shape, data);
    Number only = count ? number_load(element, data, 0) : (Number){0};
    return build_broadcast(importer->builder, build_number(importer->builder, element, only),
                           shape);
}

// The library holds several short integers in each word.
static Node *packed_tensor(Importer *importer, const char *name, const StoredType *type,
                           Shape shape, const int32_t *values)
{
    Builder *builder = importer->builder;
    const Size *count = shape_count(importer->module->sizes, &shape);
    int32_t least = INT32_MAX, greatest = INT32_MIN;
    for (int64_t i = 0; i < count->constant; i++) {
        least = values[i] < least ? values[i] : least;
        greatest = values[i] > greatest ? values[i] : greatest;
    }
    if (least == greatest) // as zero points for each channel often are
        return build_filled(importer, ELEMENT_I32, shape, least);
    int64_t each = WORD_BITS / type->bits, word_count = (count->constant + each - 1) / each;
    uint32_t *words = NEW_ARRAY(importer->arena, uint32_t, (size_t)word_count);
    for (int64_t i = 0; i < count->constant; i++)
        words[i / each] |= (uint32_t)(values[i] - type->narrow.low) << i % each * type->bits;
    Node *packed =
        constant_tensor(importer, name, ELEMENT_I32,
                        SHAPE(fixed_size(importer, word_count), fixed_size(importer, 1)), words);
    Node *fields =
        build_with_constant(builder, OP_ADD, build_fields(builder, packed, type->bits, false),
                            (double)type->narrow.low);
    // This changes none, but tells the passes their range.
    fields = build_with_constant(builder, OP_MINIMUM,
                                 build_with_constant(builder, OP_MAXIMUM, fields, least), greatest);
    fields = reshape_to(importer, fields, SHAPE(fixed_size(importer, word_count * each)));
    return reshape_to(importer,
                      word_count * each == count->constant
                          ? fields
                          : build_slice(builder, fields, 0, fixed_size(importer, 0), count),
                      shape);
}

OnnxValue import_tensor(Importer *importer, const Onnx__TensorProto *tensor, const char *name,
                        bool is_weight)
{
    if (tensor->segment)
        refuse(importer, "tensors stored in segments are not supported");
    Type type = type_from_code(importer, tensor->data_type);
    Shape shape = shape_from_extents(importer, tensor->n_dims, tensor->dims);
    int64_t count = shape_count(importer->module->sizes, &shape)->constant;
    const void *data = table_get_pointer(importer->decoded, tensor);
    if (!data) {
        data = decode(importer, tensor, count, type.element);
        table_put_pointer(importer->decoded, tensor, data);
    }
    if (type.narrow && type.element == ELEMENT_I32 && count > MAX_FOLDED)
        return (OnnxValue){
            packed_tensor(importer, name, &stored_types[tensor->data_type], shape, data),
            .narrow = type.narrow};
    if (!is_weight || !element_is_float(type.element) || shape.rank == 0 || count == 0)
        return (OnnxValue){constant_tensor(importer, name, type.element, shape, data),
                           .narrow = type.narrow, .half = type.half};
    Role role = type.element == importer->module->real ? ROLE_PARAMETER : ROLE_STATISTIC;
    return (OnnxValue){.node = load_data(importer, name, role, type.element, shape, data),
                       .half = type.half};
}
