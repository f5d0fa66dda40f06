#include "ir/text/reader.h"

#include "ir/text/spelling.h"
#include "support/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// These keep a short text from taking long to read. A plan's limit is a maximum of one more size
// for each kind of buffer, so it nests deeper than any shape.
enum { MAX_SIZE_DEPTH = 32, MAX_PLAN_SIZE_DEPTH = 512, MAX_SIZE_TERMS = 64 };

void reader_fail(Reader *reader, const char *format, ...)
{
    int line = 1, column = 1;
    for (const char *at = reader->source->text; at < reader->cursor; at++) {
        line += *at == '\n';
        column = *at == '\n' ? 1 : column + 1;
    }
    va_list arguments;
    va_start(arguments, format);
    reader->error = arena_format(reader->arena, "%s:%d:%d: %s", reader->source->path, line, column,
                                 arena_vformat(reader->arena, format, arguments));
    va_end(arguments);
    longjmp(reader->failure, 1);
}

char reader_peek(Reader *reader)
{
    reader->cursor += strspn(reader->cursor, " \t\r");
    if (*reader->cursor == '#')
        reader->cursor += strcspn(reader->cursor, "\n");
    return *reader->cursor;
}

bool reader_accept(Reader *reader, const char *text)
{
    reader_peek(reader);
    size_t length = strlen(text);
    if (strncmp(reader->cursor, text, length) != 0 ||
        (is_name_character(*text) && is_name_character(reader->cursor[length])))
        return false;
    reader->cursor += length;
    return true;
}

void reader_expect(Reader *reader, const char *text)
{
    if (!reader_accept(reader, text))
        reader_fail(reader, "expected '%s'", text);
}

bool reader_next_line(Reader *reader)
{
    while (reader_peek(reader) == '\n')
        reader->cursor++;
    return *reader->cursor;
}

void reader_end_line(Reader *reader)
{
    if (reader_peek(reader) != '\n' && *reader->cursor)
        reader_fail(reader, "expected the end of the line");
}

bool reader_next_item(Reader *reader, int64_t count, int64_t most)
{
    if (!count)
        reader_expect(reader, "[");
    if (reader_accept(reader, "]"))
        return false;
    if (count)
        reader_expect(reader, ",");
    if (count >= most)
        reader_fail(reader, "expected at most %" PRId64 " items", most);
    return true;
}

const char *read_string(Reader *reader)
{
    reader_expect(reader, "\"");
    char *text = arena_allocate(reader->arena, 1, strcspn(reader->cursor, "\n") + 1), *end = text;
    for (; *reader->cursor != '"'; reader->cursor++) {
        const char *at = reader->cursor;
        bool octal = *at == '\\' && strspn(at + 1, "01234567") >= 3;
        reader->cursor += octal ? 3 : *at == '\\';
        if (!*reader->cursor || *reader->cursor == '\n')
            reader_fail(reader, "this string never ends");
        *end++ =
            (char)(octal ? (at[1] - '0') * 64 + (at[2] - '0') * 8 + at[3] - '0' : *reader->cursor);
    }
    if (!is_utf8(text))
        reader_fail(reader, "this string is not UTF-8");
    reader->cursor++;
    return text;
}

const char *read_name(Reader *reader)
{
    if (reader_peek(reader) == '"')
        return read_string(reader);
    const char *start = reader->cursor;
    while (is_name_character(*reader->cursor))
        reader->cursor++;
    if (reader->cursor == start)
        reader_fail(reader, "expected a name");
    return arena_substring(reader->arena, start, (size_t)(reader->cursor - start));
}

const char *read_identifier(Reader *reader)
{
    char first = reader_peek(reader);
    const char *name = read_name(reader);
    if (first == '"' || isdigit((unsigned char)first) || strchr(name, '.'))
        reader_fail(reader, "expected a C identifier");
    return name;
}

const char *read_numbered_name(Reader *reader, const char **name)
{
    *name = read_name(reader);
    int64_t number = reader_accept(reader, "'") ? read_integer(reader, 2, INT32_MAX) : 1;
    return arena_format(reader->arena, "%s'%" PRId64, *name, number);
}

int64_t read_integer(Reader *reader, int64_t least, int64_t most)
{
    char *end;
    bool on_this_line = reader_peek(reader) != '\n';
    int64_t value = strtoll(reader->cursor, &end, 10);
    if (!on_this_line || end == reader->cursor || value < least || value > most)
        reader_fail(reader, "expected a whole number from %" PRId64 " to %" PRId64, least, most);
    reader->cursor = end;
    return value;
}

Number read_number(Reader *reader, Element element)
{
    if (element == ELEMENT_BOOL)
        return (Number){.integer = read_integer(reader, 0, 1)};
    if (element == ELEMENT_I32)
        return (Number){.integer = read_integer(reader, INT32_MIN, INT32_MAX)};
    if (element == ELEMENT_I64)
        return (Number){.integer = read_integer(reader, INT64_MIN, INT64_MAX)};
    char *end;
    bool on_this_line = reader_peek(reader) != '\n';
    double value = strtod(reader->cursor, &end);
    if (!on_this_line || end == reader->cursor)
        reader_fail(reader, "expected a number");
    reader->cursor = end;
    return (Number){.real = value};
}

Element read_element(Reader *reader)
{
    for (int element = 0; element < ELEMENT_COUNT; element++)
        if (reader_accept(reader, element_name(element)))
            return element;
    reader_fail(reader, "expected an element type");
}

static const Size *read_symbol(Reader *reader)
{
    const char *start = reader->cursor, *name;
    const Symbol *own =
        reader->axes ? table_get_string(reader->axes, read_numbered_name(reader, &name)) : NULL;
    if (own)
        return own->value;
    reader->cursor = start;
    name = read_identifier(reader);
    FOR_EACH (symbol, reader->module->symbols)
        if (strcmp(symbol->name, name) == 0)
            return symbol->value;
    for (int position = 0; position < 2 * MAX_RANK && !reader->axes; position++) {
        const Size *axis = size_axis(reader->module->sizes, position);
        if (strcmp(size_as_symbol(axis)->name, name) != 0)
            continue;
        if (!reader->in_index)
            reader_fail(reader, "the axis %s can only be part of an index", name);
        return axis;
    }
    reader_fail(reader, "unknown size '%s'", name);
}

// Whether a long proof is found depends on what was proved before. So a plan's sizes, which have
// been simplified once, are taken as they stand.
static const Size *combine(const Reader *reader, AtomKind kind, const Size *left, const Size *right)
{
    if (reader->axes && !(size_is_constant(left) && size_is_constant(right)))
        return size_of_atom(kind, left, right);
    if (kind == ATOM_QUOTIENT)
        return size_divide(left, right);
    return kind == ATOM_MINIMUM ? size_minimum(left, right) : size_maximum(left, right);
}

static const Size *read_factor(Reader *reader)
{
    if (isdigit((unsigned char)reader_peek(reader)))
        return size_constant(reader->module->sizes, read_integer(reader, 0, INT64_MAX));
    bool minimum = reader_accept(reader, "min"), maximum = !minimum && reader_accept(reader, "max");
    if (!minimum && !maximum && reader_peek(reader) != '(')
        return read_symbol(reader);
    reader_expect(reader, "(");
    const Size *size = read_size(reader);
    if (minimum || maximum) {
        reader_expect(reader, ",");
        size = combine(reader, minimum ? ATOM_MINIMUM : ATOM_MAXIMUM, size, read_size(reader));
    }
    reader_expect(reader, ")");
    return size;
}

static int64_t degree(const Size *size)
{
    int64_t most = 0;
    for (int t = 0; t < size->term_count; t++)
        most = size->terms[t].factor_count > most ? size->terms[t].factor_count : most;
    return most;
}

static const Size *read_product(Reader *reader)
{
    const Size *product = read_factor(reader);
    for (char sign = reader_peek(reader); sign == '*' || sign == '/'; sign = reader_peek(reader)) {
        reader->cursor++;
        const Size *factor = read_factor(reader);
        if (degree(product) + degree(factor) > (reader->axes ? MAX_FACTORS : MAX_FACTORS / 2) ||
            product->term_count > MAX_SIZE_TERMS)
            reader_fail(reader, "this size is too involved");
        if (sign == '/' && size_upper_bound(factor) <= 0)
            reader_fail(reader, "a divisor must be positive");
        product = sign == '*' ? size_multiply(product, factor)
                              : combine(reader, ATOM_QUOTIENT, product, factor);
    }
    return product;
}

const Size *read_size(Reader *reader)
{
    if (++reader->depth > (reader->axes ? MAX_PLAN_SIZE_DEPTH : MAX_SIZE_DEPTH))
        reader_fail(reader, "this size is nested too deeply");
    const Size *sum = size_constant(reader->module->sizes, 0);
    for (bool first = true;; first = false) {
        bool negative = reader_accept(reader, "-");
        if (!negative && !first && !reader_accept(reader, "+"))
            break;
        sum = (negative ? size_subtract : size_add)(sum, read_product(reader));
    }
    reader->depth--;
    return sum;
}

Shape read_sizes(Reader *reader)
{
    Shape shape = {0};
    while (reader_next_item(reader, shape.rank, MAX_RANK))
        shape_append(&shape, read_size(reader));
    return shape;
}

// Generated code computes indices in 32 bits.
static void check_magnitude(Reader *reader, const Size *size)
{
    bool fits = size->constant >= -INT32_MAX && size->constant <= INT32_MAX;
    for (int t = 0; t < size->term_count; t++)
        fits &= size->terms[t].coefficient >= -INT32_MAX && size->terms[t].coefficient <= INT32_MAX;
    if (!fits)
        reader_fail(reader, "the numbers in a shape or a map must be below 2^31");
}

Shape read_shape(Reader *reader)
{
    Shape shape = read_sizes(reader);
    int64_t factors = 0;
    double count = 1;
    for (int d = 0; d < shape.rank; d++) {
        check_magnitude(reader, shape.extents[d]);
        if (size_upper_bound(shape.extents[d]) < 0)
            reader_fail(reader, "an extent is negative");
        factors += degree(shape.extents[d]);
        count *= fmax(1, (double)size_lower_bound(shape.extents[d]));
    }
    if (factors > MAX_FACTORS / 2)
        reader_fail(reader, "this shape is too involved");
    if (count > INT32_MAX)
        reader_fail(reader, "a tensor must have fewer than 2^31 elements");
    return shape;
}

const Size *read_index(Reader *reader)
{
    reader->in_index = true;
    const Size *index = read_size(reader);
    reader->in_index = false;
    return index;
}

IndexMap read_map(Reader *reader)
{
    IndexMap map = {0};
    for (; reader_next_item(reader, map.rank, MAX_RANK); map.rank++) {
        bool exact = reader_accept(reader, "exact");
        if (exact)
            reader_expect(reader, "(");
        map.index[map.rank] = read_index(reader);
        check_magnitude(reader, map.index[map.rank]);
        if (exact) {
            reader_expect(reader, ",");
            map.divisor[map.rank] = read_integer(reader, 2, INT32_MAX);
            reader_expect(reader, ")");
        }
    }
    return map;
}

Layout read_layout(Reader *reader, int rank)
{
    Layout layout = {.permuted = reader_accept(reader, "order")};
    for (int count = 0; layout.permuted && reader_next_item(reader, count, rank); count++)
        layout.order[count] = (int)read_integer(reader, 0, rank - 1);
    if (reader_accept(reader, "panel"))
        layout.panel = read_integer(reader, 1, INT32_MAX);
    if (reader_accept(reader, "in"))
        while (!reader_accept(reader, stored_name(layout.stored)))
            if ((int)++layout.stored == STORED_AS_COUNT)
                reader_fail(reader, "expected bf16, f16, u8, i8, u16 or i16");
    return layout;
}

Variable *read_variable_name(Reader *reader)
{
    const char *name = read_name(reader);
    Variable *variable = module_find_variable(reader->module, name);
    if (!variable)
        reader_fail(reader, "unknown variable @%s", name);
    return variable;
}

Combiner read_combiner(Reader *reader)
{
    for (int combiner = 0; combiner < COMBINER_COUNT; combiner++)
        if (reader_accept(reader, combiner_name(combiner)))
            return combiner;
    reader_fail(reader, "expected sum, product, minimum or maximum");
}
