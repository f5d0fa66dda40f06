// Opens data files, and tells their formats apart by what they hold.
#include "support/data/data.h"

#include <string.h>
#include <sys/stat.h>

// Smaller files are read, so that nothing is lost if they change while in use.
static const off_t smallest_mapped = 16 << 20;
static const size_t largest_read = (size_t)16 << 30;

bool data_error(const DataFile *file, int64_t line, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *message = arena_vformat(file->arena, format, arguments);
    va_end(arguments);
    const char *place = line ? arena_format(file->arena, ":%lld", (long long)line) : "";
    report_error(file->diagnostics, (Span){0}, "%s%s: %s", file->path, place, message);
    return false;
}

bool suggest_encoding(const DataFile *file)
{
    report_help(file->diagnostics,
                "give its encoding, as in --encoding windows-1252, windows-1251 or utf-16");
    return false;
}

int32_t vocabulary_place(Vocabulary *vocabulary, const char *word)
{
    Arena *arena = vocabulary->places.arena;
    int32_t *place = table_get_string(&vocabulary->places, word);
    if (!place) {
        place = NEW(arena, int32_t);
        *place = (int32_t)vocabulary->words.count;
        table_put_string(&vocabulary->places, word, place);
        LIST_PUSH(arena, vocabulary->words, arena_string(arena, word));
    }
    return *place;
}

// Both paths and column names may hold colons, so the file system decides.
const char *data_path(Arena *arena, const char *argument)
{
    if (file_exists(argument))
        return argument;
    const char *path = argument;
    for (const char *colon = strchr(argument, ':'); colon; colon = strchr(colon + 1, ':')) {
        path = arena_substring(arena, argument, (size_t)(colon - argument));
        if (file_exists(path))
            break;
    }
    return path;
}

static const char *load(DataReader *reader, const char *path, Bytes *bytes)
{
    struct stat status;
    if (stat(path, &status) != 0 || status.st_size < smallest_mapped)
        return file_read(reader->arena, path, largest_read, bytes);
    const char *error = file_map(reader->arena, path, bytes);
    if (!error)
        LIST_PUSH(reader->arena, reader->mapped, *bytes);
    return error;
}

static bool starts_with(Bytes bytes, const char *magic)
{
    return bytes.size >= strlen(magic) && memcmp(bytes.data, magic, strlen(magic)) == 0;
}

static bool read_format(const DataFile *file, Array *array)
{
    if (file->bytes.size == 0)
        return data_error(file, 0, "the file is empty");
    if (starts_with(file->bytes, "PK\3\4") || path_has_extension(file->path, ".npz"))
        return npz_read(file, array);
    if (starts_with(file->bytes, "\x93NUMPY") || path_has_extension(file->path, ".npy")) {
        if (file->pick)
            return data_error(file, 0, "an .npy file has no columns to pick with ':%s'",
                              file->pick);
        return npy_read(file, array);
    }
    return csv_read(file, array);
}

static bool lists_file(Arena *arena, const char *paths, const char *path)
{
    if (!paths || file_is_same(arena, paths, path))
        return paths != NULL;
    const char *comma = strchr(paths, ',');
    return comma &&
           (lists_file(arena, arena_substring(arena, paths, (size_t)(comma - paths)), path) ||
            lists_file(arena, comma + 1, path));
}

// What is said of one file comes before what is said of all.
static HeaderChoice choose_header(const DataReader *reader, const char *path)
{
    if (lists_file(reader->arena, reader->headed, path))
        return HEADER_PRESENT;
    if (lists_file(reader->arena, reader->headless, path) ||
        (reader->headless && strcmp(reader->headless, "all") == 0))
        return HEADER_ABSENT;
    return reader->headed && strcmp(reader->headed, "all") == 0 ? HEADER_PRESENT : HEADER_UNKNOWN;
}

bool data_read(DataReader *reader, const char *argument, const DataUse *use, Array *array)
{
    FOR_EACH (given, reader->in_memory) {
        if (strcmp(given.name, argument) == 0) {
            *array = given;
            return true;
        }
    }
    DataFile file = {.arena = reader->arena, .diagnostics = reader->diagnostics, .use = *use};
    file.path = data_path(reader->arena, argument);
    file.encoding = reader->encoding;
    file.header = choose_header(reader, file.path);
    if (argument[strlen(file.path)] == ':')
        file.pick = argument + strlen(file.path) + 1;
    const char *error = load(reader, file.path, &file.bytes);
    if (error) {
        report_error(reader->diagnostics, (Span){0}, "%s", error);
        return false;
    }
    if (!read_format(&file, array))
        return false;
    array->name = argument;
    return true;
}

void data_release(DataReader *reader)
{
    FOR_EACH (bytes, reader->mapped)
        file_unmap(bytes);
    reader->mapped.count = 0;
}

bool data_write(Arena *arena, Diagnostics *diagnostics, const char *path, const Array *array)
{
    Array widened;
    if (array->storage == STORAGE_BF16) { // which NumPy lacks, and f32 holds exactly
        float *values = NEW_ARRAY(arena, float, (size_t)array_count(array));
        array_copy(array, STORAGE_F32, values);
        widened = array_over(values, STORAGE_F32, array->rank, array->shape);
        array = &widened;
    }
    const char *error;
    bool tabs = path_has_extension(path, ".tsv");
    if (tabs || path_has_extension(path, ".csv")) {
        Writer writer = {.arena = arena};
        csv_write(&writer, array, tabs ? '\t' : ',');
        error = file_write(arena, path, writer_text(&writer), writer.length);
    } else {
        size_t size = (size_t)(array_count(array) * storage_bytes(array->storage));
        Bytes parts[] = {npy_header(arena, array), {array->data, size}};
        error = file_write_parts(arena, path, parts, COUNT_OF(parts));
    }
    if (error)
        report_error(diagnostics, (Span){0}, "%s", error);
    return !error;
}
