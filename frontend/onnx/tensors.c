// ONNX's element types, and its stored tensors as variables.
#include "frontend/onnx/importer.h"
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
    int bytes;
    Element element;
    Narrow narrow; // if it has an end
} StoredType;

// By the numbers of TensorProto.DataType.
static const StoredType stored_types[] = {
    {.name = "undefined"},
    {"float", CODING_FLOAT, 4, .element = ELEMENT_F32},
    {"uint8", CODING_UNSIGNED, 1, ELEMENT_I32, {0, UINT8_MAX + 1}},
    {"int8", CODING_SIGNED, 1, ELEMENT_I32, {INT8_MIN, INT8_MAX + 1}},
    {"uint16", CODING_UNSIGNED, 2, ELEMENT_I32, {0, UINT16_MAX + 1}},
    {"int16", CODING_SIGNED, 2, ELEMENT_I32, {INT16_MIN, INT16_MAX + 1}},
    {"int32", CODING_SIGNED, 4, .element = ELEMENT_I32},
    {"int64", CODING_SIGNED, 8, .element = ELEMENT_I64},
    {.name = "string"},
    {"bool", CODING_UNSIGNED, 1, .element = ELEMENT_BOOL},
    {"float16", CODING_HALF, 2, .element = ELEMENT_F32},
    {"double", CODING_FLOAT, 8, .element = ELEMENT_F64},
    {.name = "uint32"},
    {.name = "uint64"},
    {.name = "complex64"},
    {.name = "complex128"},
    {"bfloat16", CODING_BFLOAT, 2, .element = ELEMENT_F32},
};

Type type_from_code(Importer *importer, int64_t code)
{
    if (code < 0 || code >= (int64_t)COUNT_OF(stored_types))
        refuse(importer, "element type %lld is not supported; those past 16 have 8 bits or fewer",
               (long long)code);
    const StoredType *stored = &stored_types[code];
    if (stored->coding == CODING_NONE)
        refuse(importer, "the element type %s is not supported", stored->name);
    if ((stored->coding == CODING_HALF || stored->coding == CODING_BFLOAT) && !importer->widened) {
        importer->widened = true;
        LIST_PUSH(importer->arena, importer->warnings,
                  arena_format(importer->arena,
                               "%s is widened to %s, in inputs and outputs too, and never rounded",
                               stored->name, element_name(importer->module->real)));
    }
    return (Type){stored->element == ELEMENT_F32 ? importer->module->real : stored->element,
                  stored->narrow.end ? &stored->narrow : NULL};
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

// For the types of fewer than 32 bits.
static double small_value(const StoredType *type, int32_t bits)
{
    if (type->coding == CODING_HALF)
        return nnc_from_f16((uint16_t)bits);
    if (type->coding == CODING_BFLOAT)
        return nnc_from_bf16((uint16_t)bits);
    int32_t span = 1 << 8 * type->bytes, value = bits & (span - 1);
    return type->coding == CODING_SIGNED && value >= span / 2 ? value - span : value;
}

// The elements as they are stored: in `*width` bytes each.
static const void *stored_elements(Importer *importer, const Onnx__TensorProto *tensor,
                                   size_t count, size_t *width)
{
    const StoredType *type = &stored_types[tensor->data_type];
    *width = (size_t)type->bytes;
    if (tensor->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL)
        return read_external_data(importer, tensor, count * *width);

    const void *data = tensor->raw_data.data;
    size_t bytes = tensor->raw_data.len;
    if (bytes == 0) {
        bool real = type->coding == CODING_FLOAT, wide = type->bytes == 8;
        *width = wide ? 8 : 4;
        data = real ? (wide ? (void *)tensor->double_data : tensor->float_data)
                    : (wide ? (void *)tensor->int64_data : tensor->int32_data);
        bytes = *width * (real ? (wide ? tensor->n_double_data : tensor->n_float_data)
                               : (wide ? tensor->n_int64_data : tensor->n_int32_data));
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
    size_t width;
    const char *stored = stored_elements(importer, tensor, (size_t)count, &width);
    if (type->bytes >= 4)
        return convert_elements(importer->arena, stored, count, type->element, element);
    void *data = arena_allocate(importer->arena, (size_t)count, (size_t)element_bytes(element));
    for (int64_t i = 0; i < count; i++) {
        int32_t bits = 0;
        memcpy(&bits, stored + (size_t)i * width, width); // both are little-endian
        number_store(element, data, i, number_from(element, small_value(type, bits)));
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

Value import_tensor(Importer *importer, const Onnx__TensorProto *tensor, const char *name,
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
    if (!is_weight || !element_is_float(type.element) || shape.rank == 0 || count == 0)
        return (Value){constant_tensor(importer, name, type.element, shape, data),
                       .narrow = type.narrow};
    Role role = type.element == importer->module->real ? ROLE_PARAMETER : ROLE_STATISTIC;
    return (Value){.node = load_data(importer, name, role, type.element, shape, data)};
}
