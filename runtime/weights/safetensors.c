// Reads safetensors files, trusting nothing in them.
#include "runtime/weights/safetensors.h"

#include "runtime/core/error.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define JSMN_STATIC
#define JSMN_STRICT
#define JSMN_PARENT_LINKS
#include "jsmn.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "safetensors are little-endian");

enum { MAX_HEADER_BYTES = 100 * 1000 * 1000, MAX_TEXTS = 10000 };

// Walks the header's tokens in order.
typedef struct {
    nnc_safetensors *file;
    const jsmntok_t *next, *end;
    const char *data;
    size_t data_bytes;
} Reader;

static nnc_status malformed(const nnc_safetensors *file, const char *problem)
{
    return NNC_FAIL(NNC_ERROR_FILE, "'%s' is not a safetensors file: %s", file->path, problem);
}

// ---- JSON ----

static const jsmntok_t *take(Reader *reader, jsmntype_t type)
{
    return reader->next < reader->end && reader->next->type == type ? reader->next++ : NULL;
}

static char *put_utf8(char *to, uint32_t code)
{
    static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
    int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *to++ = (char)(leads[following] | code >> (6 * following));
    while (following-- > 0)
        *to++ = (char)(0x80 | ((code >> (6 * following)) & 0x3f));
    return to;
}

// `from` is at a backslash and a "u", and jsmn has checked that four digits follow.
static uint32_t take_code_unit(const char **from)
{
    char digits[5] = "";
    memcpy(digits, *from + 2, 4);
    *from += 6;
    return strtoul(digits, NULL, 16);
}

// Returns 0 for what a C string cannot hold.
static uint32_t take_escape(const char **from)
{
    if ((*from)[1] != 'u') {
        static const char letters[] = "bfnrt", meanings[] = "\b\f\n\r\t";
        char letter = (*from)[1];
        const char *found = strchr(letters, letter);
        *from += 2;
        return found ? meanings[found - letters] : letter;
    }
    uint32_t high = take_code_unit(from);
    if (high < 0xd800 || high >= 0xe000)
        return high;
    uint32_t low = strncmp(*from, "\\u", 2) == 0 ? take_code_unit(from) : 0;
    if (high >= 0xdc00 || low < 0xdc00 || low >= 0xe000)
        return 0;
    return 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00);
}

// Decodes it where it is, since no escape is shorter than what it stands for.
static const char *take_string(Reader *reader)
{
    const jsmntok_t *token = take(reader, JSMN_STRING);
    if (!token)
        return NULL;
    char *text = reader->file->header + token->start, *to = text;
    for (const char *from = text; from < reader->file->header + token->end;) {
        if (*from != '\\') {
            *to++ = *from++;
            continue;
        }
        uint32_t code = take_escape(&from);
        if (code == 0)
            return NULL;
        to = put_utf8(to, code);
    }
    *to = '\0';
    return text;
}

static bool take_count(Reader *reader, int64_t *count)
{
    const jsmntok_t *token = take(reader, JSMN_PRIMITIVE);
    if (!token || token->end - token->start > 18)
        return false;
    *count = 0;
    for (int i = token->start; i < token->end; i++) {
        char digit = reader->file->header[i];
        if (digit < '0' || digit > '9')
            return false;
        *count = 10 * *count + (digit - '0');
    }
    return true;
}

// Returns how many there are, or -1.
static int take_counts(Reader *reader, int64_t *counts, int most)
{
    const jsmntok_t *array = take(reader, JSMN_ARRAY);
    if (!array || array->size > most)
        return -1;
    for (int i = 0; i < array->size; i++)
        if (!take_count(reader, &counts[i]))
            return -1;
    return array->size;
}

static void skip_value(Reader *reader)
{
    for (int left = 1; left > 0 && reader->next < reader->end; left--)
        left += reader->next++->size;
}

// ---- The header ----

static bool take_fields(Reader *reader, nnc_stored_tensor *tensor, int64_t offsets[2])
{
    const jsmntok_t *object = take(reader, JSMN_OBJECT);
    int offset_count = -1;
    tensor->rank = -1;
    for (int i = 0; object && i < object->size; i++) {
        const char *field = take_string(reader);
        if (!field)
            return false;
        if (strcmp(field, "dtype") == 0)
            tensor->type = take_string(reader);
        else if (strcmp(field, "shape") == 0)
            tensor->rank = take_counts(reader, tensor->extents, NNC_MAX_RANK);
        else if (strcmp(field, "data_offsets") == 0)
            offset_count = take_counts(reader, offsets, 2);
        else
            skip_value(reader);
    }
    tensor->count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (__builtin_mul_overflow(tensor->count, tensor->extents[axis], &tensor->count))
            return false;
    return tensor->type && tensor->rank >= 0 && offset_count == 2 && offsets[0] <= offsets[1];
}

static nnc_status take_tensor(Reader *reader, const char *name)
{
    nnc_safetensors *file = reader->file;
    nnc_stored_tensor *tensor = &file->tensors[file->tensor_count++];
    int64_t offsets[2] = {0};
    tensor->name = name;
    if (!take_fields(reader, tensor, offsets))
        return NNC_FAIL(NNC_ERROR_FILE,
                        "'%s' is not a safetensors file: %s lacks a valid dtype, shape or "
                        "data_offsets",
                        file->path, name);
    if ((size_t)offsets[1] > reader->data_bytes)
        return NNC_FAIL(NNC_ERROR_FILE, "'%s' is truncated: %s ends at byte %zu of %zu", file->path,
                        name, (size_t)offsets[1], reader->data_bytes);
    tensor->data = reader->data + offsets[0];
    tensor->bytes = offsets[1] - offsets[0];
    return NNC_OK;
}

static nnc_status take_metadata(Reader *reader)
{
    nnc_safetensors *file = reader->file;
    if (take(reader, JSMN_PRIMITIVE)) // null
        return NNC_OK;
    const jsmntok_t *object = take(reader, JSMN_OBJECT);
    if (!object || file->texts || object->size > MAX_TEXTS)
        return malformed(file, "its metadata is not one object of at most 10000 strings");
    if (!(file->texts = calloc(object->size + 1, sizeof *file->texts)))
        return NNC_OUT_OF_MEMORY();
    for (int i = 0; i < object->size; i++) {
        const char *key = take_string(reader), *value = key ? take_string(reader) : NULL;
        if (!value)
            return malformed(file, "its metadata holds something other than strings");
        file->texts[file->text_count++] = (nnc_stored_text){key, value};
    }
    return NNC_OK;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const nnc_stored_tensor *)left)->name,
                  ((const nnc_stored_tensor *)right)->name);
}

static nnc_status take_header(Reader *reader)
{
    nnc_safetensors *file = reader->file;
    const jsmntok_t *object = take(reader, JSMN_OBJECT);
    if (!object)
        return malformed(file, "its header is not a JSON object");
    if (!(file->tensors = calloc(object->size + 1, sizeof *file->tensors)))
        return NNC_OUT_OF_MEMORY();
    for (int i = 0; i < object->size; i++) {
        const char *name = take_string(reader);
        if (!name)
            return malformed(file, "its header has an invalid name");
        NNC_TRY(strcmp(name, "__metadata__") == 0 ? take_metadata(reader)
                                                  : take_tensor(reader, name));
    }
    if (reader->next != reader->end)
        return malformed(file, "its header is not one JSON object");
    qsort(file->tensors, file->tensor_count, sizeof *file->tensors, compare_names);
    for (size_t i = 1; i < file->tensor_count; i++)
        if (compare_names(&file->tensors[i - 1], &file->tensors[i]) == 0)
            return NNC_FAIL(NNC_ERROR_FILE, "'%s' holds %s twice", file->path,
                            file->tensors[i].name);
    return NNC_OK;
}

static int tokenize(const char *text, size_t length, jsmntok_t *tokens, int capacity)
{
    jsmn_parser parser;
    jsmn_init(&parser);
    return jsmn_parse(&parser, text, length, tokens, capacity);
}

static nnc_status parse_header(nnc_safetensors *file, size_t length, const char *data, size_t bytes)
{
    int count = tokenize(file->header, length, NULL, 0);
    if (count <= 0)
        return malformed(file, "its header is not valid JSON");
    jsmntok_t *tokens = calloc(count, sizeof *tokens);
    if (!tokens)
        return NNC_OUT_OF_MEMORY();
    nnc_status status = tokenize(file->header, length, tokens, count) == count
                            ? take_header(&(Reader){file, tokens, tokens + count, data, bytes})
                            : malformed(file, "its header is not valid JSON");
    free(tokens);
    return status;
}

// ---- The file ----

static bool starts_with(const char *bytes, size_t size, const char *prefix)
{
    return size >= strlen(prefix) && memcmp(bytes, prefix, strlen(prefix)) == 0;
}

static const char *guess_contents(const char *bytes, size_t size)
{
    if (starts_with(bytes, size, "PK") || starts_with(bytes, size, "\x80\x02"))
        return "it looks like the work of torch.save or numpy.savez; write the weights with "
               "safetensors.torch.save_file";
    if (starts_with(bytes, size, "version https://git-lfs"))
        return "it is a Git LFS pointer; fetch the file itself with `git lfs pull`";
    return size == 0 ? "it is empty" : "it does not start with a header";
}

nnc_status nnc_safetensors_parse(nnc_safetensors *file, const char *path, const char *bytes,
                                 size_t size)
{
    *file = (nnc_safetensors){.path = path};
    uint64_t length = 0;
    if (size > sizeof length)
        memcpy(&length, bytes, sizeof length);
    if (length == 0 || length > MAX_HEADER_BYTES || bytes[sizeof length] != '{')
        return malformed(file, guess_contents(bytes, size));
    if (length > size - sizeof length)
        return NNC_FAIL(NNC_ERROR_FILE, "'%s' is truncated: it ends within its header", path);
    if (!(file->header = calloc(length + 1, 1)))
        return NNC_OUT_OF_MEMORY();
    memcpy(file->header, bytes + sizeof length, length);
    size_t start = sizeof length + length;
    return parse_header(file, length, bytes + start, size - start);
}

// Returns 0 or an errno.
static int map_file(int descriptor, void **mapping, size_t *size)
{
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return errno;
    if (!S_ISREG(status.st_mode))
        return S_ISDIR(status.st_mode) ? EISDIR : ESPIPE;
    if (status.st_size == 0)
        return 0;
    void *mapped = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (mapped == MAP_FAILED)
        return errno;
    *mapping = mapped;
    *size = status.st_size;
    return 0;
}

nnc_status nnc_safetensors_open(nnc_safetensors *file, const char *path)
{
    *file = (nnc_safetensors){.path = path};
    void *mapping = NULL;
    size_t size = 0;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    int cause = descriptor < 0 ? errno : map_file(descriptor, &mapping, &size);
    if (descriptor >= 0)
        close(descriptor);
    if (cause)
        return NNC_FAIL(NNC_ERROR_FILE, "cannot read '%s': %s", path,
                        cause == ESPIPE ? "it is not a regular file" : strerror(cause));
    nnc_status status = nnc_safetensors_parse(file, path, mapping ? mapping : "", size);
    file->mapping = mapping;
    file->mapped_bytes = size;
    return status;
}

void nnc_safetensors_close(nnc_safetensors *file)
{
    if (file->mapping)
        munmap(file->mapping, file->mapped_bytes);
    free(file->header);
    free(file->tensors);
    free(file->texts);
}

typedef struct {
    const char *prefix, *rest;
    size_t prefix_length;
} SplitName;

static int compare_split_name(const void *key, const void *tensor)
{
    const SplitName *split = key;
    const char *name = ((const nnc_stored_tensor *)tensor)->name;
    int order = strncmp(split->prefix, name, split->prefix_length);
    return order ? order : strcmp(split->rest, name + split->prefix_length);
}

const nnc_stored_tensor *nnc_safetensors_find_under(const nnc_safetensors *file, const char *prefix,
                                                    size_t length, const char *name)
{
    return bsearch(&(SplitName){prefix, name, length}, file->tensors, file->tensor_count,
                   sizeof *file->tensors, compare_split_name);
}

const nnc_stored_tensor *nnc_safetensors_find(const nnc_safetensors *file, const char *name)
{
    return nnc_safetensors_find_under(file, "", 0, name);
}

const char *nnc_safetensors_text(const nnc_safetensors *file, const char *key)
{
    for (size_t i = 0; i < file->text_count; i++)
        if (strcmp(file->texts[i].key, key) == 0)
            return file->texts[i].value;
    return NULL;
}
