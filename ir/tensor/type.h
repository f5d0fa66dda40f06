// Element types, shapes, index maps and memory layouts.
#pragma once

#include "ir/size/size.h"

// A bool is stored as one byte, 0 or 1.
typedef enum { ELEMENT_BOOL, ELEMENT_I32, ELEMENT_I64, ELEMENT_F32, ELEMENT_F64 } Element;
enum { ELEMENT_COUNT = ELEMENT_F64 + 1 };

const char *element_name(Element element);   // "f32"
const char *element_c_type(Element element); // "float"
int element_bytes(Element element);
bool element_is_float(Element element);

// One element: `real` for the float types, `integer` for the others.
typedef union {
    double real;
    int64_t integer;
} Number;

// Toward zero for integers, and the nearest one if it is out of range.
Number number_from(Element element, double value);
bool number_is(Element element, Number number, double value);
Number number_load(Element element, const void *data, int64_t position);
void number_store(Element element, void *data, int64_t position, Number number);
const char *number_text(Arena *arena, Element element, Number number);
// A C expression of the element's type that gives the same bits. May use INFINITY and NAN.
const char *number_code(Arena *arena, Element element, Number number);

enum { MAX_RANK = 12 };

typedef struct {
    int rank;
    const Size *extents[MAX_RANK];
} Shape;

// SHAPE(batch, features); a scalar's is (Shape){0}.
#define SHAPE(...) ((Shape){COUNT_OF(((const Size *[]){__VA_ARGS__})), {__VA_ARGS__}})

bool shape_equal(const Shape *left, const Shape *right);
// Whether it is a scalar, or has the rank of `to` and extents that are the same or 1.
bool shape_broadcasts_to(const Shape *from, const Shape *to);
const Size *shape_count(SizePool *pool, const Shape *shape);
void shape_append(Shape *shape, const Size *extent);
const char *shape_text(Arena *arena, const Shape *shape); // "[batch, 10]"

// Which element of an operand is read: index[d] / divisor[d] along its axis d, where the index is
// affine in size_axis(…). An element is absent if that is out of range or not a whole number.
// A divisor of 0 counts as 1.
typedef struct {
    int rank;
    const Size *index[MAX_RANK];
    int64_t divisor[MAX_RANK];
} IndexMap;

#define INDEX_MAP(...) \
    ((IndexMap){.rank = COUNT_OF(((const Size *[]){__VA_ARGS__})), .index = {__VA_ARGS__}})

IndexMap index_map_identity(SizePool *pool, int rank);
// The position of the axis that index d is exactly, or -1.
int index_map_plain_axis(const IndexMap *map, int d);
// The first d whose index involves the axis, or -1.
int index_map_find(const IndexMap *map, int axis);

// How elements are kept in memory; arithmetic never sees another type than their own. In bf16 and
// f16, a store rounds a float to nearest and a load widens it again, while an i32 is the 16 bits
// themselves (passes/precision/halves.c). The integer forms are for an i32 that fits them. Weights
// of 8 and 4 bits are fields of i32 words instead (quantized.h).
typedef enum {
    STORED_FULL,
    STORED_BF16,
    STORED_F16,
    STORED_U8,
    STORED_I8,
    STORED_U16,
    STORED_I16,
} StoredAs;
enum { STORED_AS_COUNT = STORED_I16 + 1 };

static inline bool stored_is_half(StoredAs stored)
{
    return stored == STORED_BF16 || stored == STORED_F16;
}

static inline bool stored_is_integer(StoredAs stored)
{
    return stored >= STORED_U8;
}

const char *stored_name(StoredAs stored); // "bf16"
// Of an integer form.
int64_t stored_least(StoredAs stored);
int64_t stored_most(StoredAs stored);

// How a tensor lies in memory. Zeroed, it is row-major.
typedef struct {
    bool permuted;
    int order[MAX_RANK]; // if permuted: the axes from outermost to innermost
    // If not 0, the innermost axis is cut into panels this wide, and the panel number is outermost.
    // The last panel is padded: its spare elements may be read, and hold anything.
    int64_t panel;
    StoredAs stored;
} Layout;

// The axis at `position`, counted from the outermost.
int layout_axis(const Layout *layout, int position);
bool layout_equal(const Layout *left, const Layout *right, const Shape *shape);
// Of one element in memory.
int stored_bytes(Element element, const Layout *layout);
const char *stored_c_type(Element element, const Layout *layout);
const char *stored_type_name(Element element, const Layout *layout); // "f32", "u8"
// In elements, with any padding.
const Size *layout_span(SizePool *pool, const Layout *layout, const Shape *shape);
const Size *layout_offset(SizePool *pool, const Layout *layout, const Shape *shape,
                          const Size *const *index);
