#include "ir/tensor/type.h"

#include "support/writer.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name, *c_type;
    int bytes;
} elements[ELEMENT_COUNT] = {
    [ELEMENT_BOOL] = {"bool", "uint8_t", 1}, [ELEMENT_I32] = {"i32", "int32_t", 4},
    [ELEMENT_I64] = {"i64", "int64_t", 8},   [ELEMENT_F32] = {"f32", "float", 4},
    [ELEMENT_F64] = {"f64", "double", 8},
};

const char *element_name(Element element)
{
    return elements[element].name;
}

const char *element_c_type(Element element)
{
    return elements[element].c_type;
}

int element_bytes(Element element)
{
    return elements[element].bytes;
}

bool element_is_float(Element element)
{
    return element == ELEMENT_F32 || element == ELEMENT_F64;
}

Number number_from(Element element, double value)
{
    if (element_is_float(element))
        return (Number){.real = value};
    if (element == ELEMENT_BOOL)
        return (Number){.integer = value != 0};
    int64_t largest = element == ELEMENT_I32 ? INT32_MAX : INT64_MAX;
    if (value >= (double)largest)
        return (Number){.integer = largest};
    if (value <= (double)(-largest - 1))
        return (Number){.integer = -largest - 1};
    return (Number){.integer = isnan(value) ? 0 : (int64_t)value};
}

bool number_is(Element element, Number number, double value)
{
    return element_is_float(element) ? number.real == value : (double)number.integer == value;
}

Number number_load(Element element, const void *data, int64_t position)
{
    switch (element) {
    case ELEMENT_BOOL:
        return (Number){.integer = ((const uint8_t *)data)[position]};
    case ELEMENT_I32:
        return (Number){.integer = ((const int32_t *)data)[position]};
    case ELEMENT_I64:
        return (Number){.integer = ((const int64_t *)data)[position]};
    case ELEMENT_F32:
        return (Number){.real = ((const float *)data)[position]};
    case ELEMENT_F64:
        return (Number){.real = ((const double *)data)[position]};
    }
    abort();
}

void number_store(Element element, void *data, int64_t position, Number number)
{
    switch (element) {
    case ELEMENT_BOOL:
        ((uint8_t *)data)[position] = (uint8_t)number.integer;
        break;
    case ELEMENT_I32:
        ((int32_t *)data)[position] = (int32_t)number.integer;
        break;
    case ELEMENT_I64:
        ((int64_t *)data)[position] = number.integer;
        break;
    case ELEMENT_F32:
        ((float *)data)[position] = (float)number.real;
        break;
    case ELEMENT_F64:
        ((double *)data)[position] = number.real;
        break;
    }
}

// The fewest digits that read back as the same number of that precision.
static const char *shortest_decimal(Arena *arena, double value, bool single)
{
    if (value == floor(value) && fabs(value) < 1e9)
        return arena_format(arena, "%.0f", value);
    for (int digits = 1;; digits++) {
        const char *text = arena_format(arena, "%.*g", digits, value);
        if (single ? strtof(text, NULL) == (float)value : strtod(text, NULL) == value)
            return text;
    }
}

const char *number_text(Arena *arena, Element element, Number number)
{
    if (!element_is_float(element))
        return arena_format(arena, "%" PRId64, number.integer);
    return isnan(number.real) ? "nan" : shortest_decimal(arena, number.real, false);
}

const char *number_code(Arena *arena, Element element, Number number)
{
    if (!element_is_float(element)) {
        const char *suffix = element == ELEMENT_I64 ? "LL" : "";
        if (number.integer == (element == ELEMENT_I64 ? INT64_MIN : INT32_MIN))
            return arena_format(arena, "(%" PRId64 "%s - 1)", number.integer + 1, suffix);
        return arena_format(arena, "%" PRId64 "%s", number.integer, suffix);
    }
    bool single = element == ELEMENT_F32;
    double value = single ? (float)number.real : number.real;
    if (!isfinite(value))
        return arena_format(arena, "%s%s", single ? "" : "(double)",
                            isnan(value) ? "NAN"
                            : value < 0  ? "-INFINITY"
                                         : "INFINITY");
    const char *digits = shortest_decimal(arena, value, single);
    return arena_format(arena, "%s%s%s", digits, strpbrk(digits, ".e") ? "" : ".0",
                        single ? "f" : "");
}

bool shape_equal(const Shape *left, const Shape *right)
{
    return left->rank == right->rank &&
           memcmp(left->extents, right->extents, (size_t)left->rank * sizeof(Size *)) == 0;
}

bool shape_broadcasts_to(const Shape *from, const Shape *to)
{
    if (from->rank && from->rank != to->rank)
        return false;
    for (int d = 0; d < from->rank; d++)
        if (from->extents[d] != to->extents[d] && !size_is(from->extents[d], 1))
            return false;
    return true;
}

const Size *shape_count(SizePool *pool, const Shape *shape)
{
    const Size *count = size_constant(pool, 1);
    for (int d = 0; d < shape->rank; d++)
        count = size_multiply(count, shape->extents[d]);
    return count;
}

void shape_append(Shape *shape, const Size *extent)
{
    assert(shape->rank < MAX_RANK);
    shape->extents[shape->rank++] = extent;
}

const char *shape_text(Arena *arena, const Shape *shape)
{
    Writer writer = {.arena = arena};
    writer_append(&writer, "[");
    for (int d = 0; d < shape->rank; d++)
        writer_print(&writer, "%s%s", d ? ", " : "", size_text(shape->extents[d]));
    writer_append(&writer, "]");
    return writer_text(&writer);
}

IndexMap index_map_identity(SizePool *pool, int rank)
{
    IndexMap map = {.rank = rank};
    for (int d = 0; d < rank; d++)
        map.index[d] = size_axis(pool, d);
    return map;
}

int index_map_plain_axis(const IndexMap *map, int d)
{
    const Symbol *symbol = size_as_symbol(map->index[d]);
    return symbol && map->divisor[d] <= 1 ? symbol->position : -1;
}

int index_map_find(const IndexMap *map, int axis)
{
    for (int d = 0; d < map->rank; d++)
        if (size_depends_on(map->index[d], size_as_symbol(size_axis(map->index[d]->pool, axis))))
            return d;
    return -1;
}

int layout_axis(const Layout *layout, int position)
{
    return layout->permuted ? layout->order[position] : position;
}

// Axes of extent 1 can go anywhere without moving an element.
static int next_long_axis(const Layout *layout, const Shape *shape, int *position)
{
    while (*position < shape->rank) {
        int axis = layout_axis(layout, (*position)++);
        if (!size_is(shape->extents[axis], 1))
            return axis;
    }
    return -1;
}

bool layout_equal(const Layout *left, const Layout *right, const Shape *shape)
{
    if (left->panel != right->panel || left->stored != right->stored)
        return false;
    for (int l = 0, r = 0; l < shape->rank;)
        if (next_long_axis(left, shape, &l) != next_long_axis(right, shape, &r))
            return false;
    return true;
}

static const struct {
    const char *name, *c_type;
    int bytes;
    int64_t least, most;
} stored_forms[STORED_AS_COUNT] = {
    [STORED_FULL] = {.name = "full"},
    [STORED_BF16] = {"bf16", "uint16_t", .bytes = 2},
    [STORED_F16] = {"f16", "uint16_t", .bytes = 2},
    [STORED_U8] = {"u8", "uint8_t", 1, 0, UINT8_MAX},
    [STORED_I8] = {"i8", "int8_t", 1, INT8_MIN, INT8_MAX},
    [STORED_U16] = {"u16", "uint16_t", 2, 0, UINT16_MAX},
    [STORED_I16] = {"i16", "int16_t", 2, INT16_MIN, INT16_MAX},
};

const char *stored_name(StoredAs stored)
{
    return stored_forms[stored].name;
}

int64_t stored_least(StoredAs stored)
{
    return stored_forms[stored].least;
}

int64_t stored_most(StoredAs stored)
{
    return stored_forms[stored].most;
}

int stored_bytes(Element element, const Layout *layout)
{
    return layout->stored ? stored_forms[layout->stored].bytes : element_bytes(element);
}

const char *stored_c_type(Element element, const Layout *layout)
{
    return layout->stored ? stored_forms[layout->stored].c_type : element_c_type(element);
}

const char *stored_type_name(Element element, const Layout *layout)
{
    return layout->stored ? stored_name(layout->stored) : element_name(element);
}

const Size *layout_span(SizePool *pool, const Layout *layout, const Shape *shape)
{
    Shape padded = *shape;
    if (layout->panel) {
        const Size **inner = &padded.extents[layout_axis(layout, shape->rank - 1)];
        *inner = size_times(size_over_up(*inner, layout->panel), layout->panel);
    }
    return shape_count(pool, &padded);
}

const Size *layout_offset(SizePool *pool, const Layout *layout, const Shape *shape,
                          const Size *const *index)
{
    const Size *offset = size_constant(pool, 0), *stride = size_constant(pool, 1);
    const Size *panel_number = offset;
    for (int position = shape->rank - 1; position >= 0; position--) {
        int axis = layout_axis(layout, position);
        const Size *along = index[axis], *extent = shape->extents[axis];
        if (layout->panel && position == shape->rank - 1) {
            extent = size_constant(pool, layout->panel);
            panel_number = size_divide(along, extent);
            along = size_modulo(along, extent);
        }
        offset = size_add(offset, size_multiply(along, stride));
        stride = size_multiply(stride, extent);
    }
    return size_add(offset, size_multiply(panel_number, stride));
}
