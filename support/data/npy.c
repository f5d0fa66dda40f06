// NumPy's .npy format: a magic number, a Python dictionary that describes the array, its bytes.
#include "support/data/data.h"
#include "support/data/encoding.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof magic - 1, ALIGNMENT = 64, LONGEST_WORD = 4096 };

static const char native_order = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '<' : '>';

typedef struct {
    char order, kind;
    int64_t item_bytes;
    bool fortran_order;
    int rank;
    int64_t shape[ARRAY_MAX_RANK];
} Header;

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " \t");
}

// The text after `'key':`, or "".
static const char *value_of(const char *dictionary, const char *key)
{
    const char *found = strstr(dictionary, key);
    if (!found || (found[strlen(key)] != '\'' && found[strlen(key)] != '"'))
        return "";
    found = skip_spaces(found + strlen(key) + 1);
    return *found == ':' ? skip_spaces(found + 1) : "";
}

static bool parse_shape(const char *text, Header *header)
{
    if (*text != '(')
        return false;
    for (text = skip_spaces(text + 1); isdigit((unsigned char)*text);) {
        if (header->rank == ARRAY_MAX_RANK)
            return false;
        char *end;
        header->shape[header->rank++] = strtoll(text, &end, 10);
        text = end + strspn(end, "L, "); // Python 2 wrote "3L"
    }
    return *text == ')';
}

static bool parse_type(const char *text, Header *header)
{
    if (*text != '\'' && *text != '"')
        return false;
    text++;
    header->order = *text && strchr("<>|=", *text) ? *text++ : '=';
    if (!isalpha((unsigned char)*text))
        return false;
    header->kind = *text++;
    int64_t count = strtoll(text, NULL, 10);
    if (count < 0 || count > LONGEST_WORD)
        return false;
    header->item_bytes = header->kind == 'U' ? 4 * count : count;
    return true;
}

// Leaves `body` at the array's bytes.
static bool read_header(const DataFile *file, Header *header, Bytes *body)
{
    const unsigned char *bytes = (const unsigned char *)file->bytes.data;
    if (file->bytes.size < MAGIC_BYTES + 6 || memcmp(bytes, magic, MAGIC_BYTES) != 0)
        return data_error(file, 0, "not an .npy file: it does not start as numpy.save starts one");
    int version = bytes[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return data_error(file, 0, ".npy version %d is not known", version);
    size_t start = MAGIC_BYTES + (version == 1 ? 4 : 6), length = 0;
    for (size_t i = start; i > MAGIC_BYTES + 2; i--)
        length = length << 8 | bytes[i - 1];
    if (length > file->bytes.size - start)
        return data_error(file, 0, "the file is cut short within its header");
    *body = (Bytes){file->bytes.data + start + length, file->bytes.size - start - length};

    const char *dictionary = arena_substring(file->arena, file->bytes.data + start, length);
    const char *type = value_of(dictionary, "descr"),
               *order = value_of(dictionary, "fortran_order");
    if (*type == '[')
        return data_error(file, 0, "it holds records with named fields; save a plain array");
    header->fortran_order = *order == 'T';
    if ((*order != 'T' && *order != 'F') || !parse_type(type, header) ||
        !parse_shape(value_of(dictionary, "shape"), header))
        return data_error(file, 0, "the .npy header is damaged, or has more than %d axes",
                          ARRAY_MAX_RANK);
    return true;
}

static bool check_size(const DataFile *file, const Header *header, size_t available)
{
    const char *shape = extents_text(file->arena, header->rank, header->shape);
    // Leave room to widen the elements, even beside an extent of 0.
    const int64_t most_bytes = INT64_MAX / (int64_t)sizeof(long double);
    int64_t bytes = header->item_bytes;
    bool empty = false;
    for (int d = 0; d < header->rank; d++) {
        empty |= header->shape[d] == 0;
        if (header->shape[d] &&
            (__builtin_mul_overflow(bytes, header->shape[d], &bytes) || bytes > most_bytes))
            return data_error(file, 0, "the shape %s is impossibly large", shape);
    }
    size_t needed = empty ? 0 : (size_t)bytes;
    if (available < needed)
        return data_error(file, 0,
                          "the file is cut short: shape %s needs %zu bytes, but %zu follow", shape,
                          needed, available);
    if (available > needed)
        return data_error(file, 0, "%zu bytes follow the array of shape %s; save one array a file",
                          available - needed, shape);
    return true;
}

// Replaces fixed-width strings by their places in the array's `words`.
static bool number_words(const DataFile *file, const Header *header, Array *array)
{
    int64_t count = array_count(array);
    int32_t *places = NEW_ARRAY(file->arena, int32_t, (size_t)count);
    Vocabulary vocabulary = {.places.arena = file->arena};
    const char *narrow = file->encoding ? file->encoding : "UTF-8";
    const char *wide = header->order == '>' ? "UTF-32BE" : "UTF-32LE";
    for (int64_t i = 0; i < count; i++) {
        Bytes item = {array->data + i * header->item_bytes, (size_t)header->item_bytes}, word;
        if (!convert_to_utf8(file->arena, item, header->kind == 'S' ? narrow : wide, &word)) {
            data_error(file, 0, "element %lld is not valid text", (long long)i);
            return header->kind == 'S' && suggest_encoding(file);
        }
        places[i] = vocabulary_place(&vocabulary, word.data);
    }
    array->data = (const char *)places;
    array->words = vocabulary.words;
    return true;
}

static bool find_storage(const DataFile *file, const Header *header, Storage *storage)
{
    for (*storage = 0; (int)*storage < STORAGE_COUNT; ++*storage)
        if (storage_kind(*storage) == header->kind && storage_bytes(*storage) == header->item_bytes)
            return true;
    const char *contents = header->kind == 'c'          ? "complex numbers"
                           : header->kind == 'O'        ? "pickled Python objects"
                           : strchr("SU", header->kind) ? "text"
                           : strchr("Mm", header->kind) ? "dates or durations"
                                                        : "elements of an unknown type";
    return data_error(file, 0, "it holds %s, where real numbers are needed", contents);
}

bool npy_read(const DataFile *file, Array *array)
{
    Header header = {0};
    Bytes body = {0};
    if (!read_header(file, &header, &body))
        return false;
    bool words = (header.kind == 'U' || header.kind == 'S') && header.item_bytes > 0 &&
                 file->use.takes_words;
    Storage storage = STORAGE_I32;
    if ((!words && !find_storage(file, &header, &storage)) || !check_size(file, &header, body.size))
        return false;

    *array = array_over(body.data, storage, header.rank, header.shape);
    if (header.fortran_order)
        for (int d = 0; d < header.rank; d++)
            array->strides[d] =
                d ? array->strides[d - 1] * header.shape[d - 1] : storage_bytes(storage);
    if (words)
        return number_words(file, &header, array);
    array->swapped = (header.order == '<' || header.order == '>') && header.order != native_order;
    return true;
}

Bytes npy_header(Arena *arena, const Array *array)
{
    int bytes = storage_bytes(array->storage);
    Writer writer = {.arena = arena};
    writer_print(&writer, "%sVVLL{'descr': '%c%c%d', 'fortran_order': False, 'shape': (", magic,
                 bytes == 1 ? '|' : native_order, storage_kind(array->storage), bytes);
    for (int d = 0; d < array->rank; d++)
        writer_print(&writer, "%s%lld", d ? ", " : "", (long long)array->shape[d]);
    writer_print(&writer, "%s), }", array->rank == 1 ? "," : "");
    writer_print(&writer, "%*s\n", (int)(ALIGNMENT - 1 - writer.length % ALIGNMENT), "");

    // The version and the length take the place of VVLL.
    size_t length = writer.length - MAGIC_BYTES - 4;
    memcpy(writer.text + MAGIC_BYTES, (unsigned char[]){1, 0, length & 255, length >> 8}, 4);
    return (Bytes){writer.text, writer.length};
}
