// NumPy's .npz format: a zip archive of .npy files. Arrays that are not compressed stay in place.
//
// That is why libzip does not read it: it cannot say where an entry's bytes are. minizip can, but
// its version 1.1 loses the 64-bit sizes that NumPy writes from 2 GiB on.
#include "support/data/data.h"

#include <limits.h>
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

enum {
    END_SIGNATURE = 0x06054b50,
    END_BYTES = 22,
    WIDE_LOCATOR_SIGNATURE = 0x07064b50,
    WIDE_LOCATOR_BYTES = 20,
    ENTRY_SIGNATURE = 0x02014b50,
    ENTRY_BYTES = 46,
    LOCAL_HEADER_BYTES = 30,
    WIDE_FIELD_TAG = 1,
    METHOD_STORED = 0,
    METHOD_DEFLATED = 8,
    GREATEST_COMPRESSION = 1032, // that deflate can reach
};

typedef struct {
    const char *name; // without ".npy"
    uint64_t method, checksum, packed_size, size, offset;
} ZipEntry;

typedef LIST(ZipEntry) ZipEntryList;

// A little-endian number, or 0 if it is not within the file.
static uint64_t field(Bytes bytes, uint64_t offset, unsigned width)
{
    uint64_t value = 0;
    if (offset <= bytes.size && width <= bytes.size - offset)
        while (width-- > 0)
            value = value << 8 | (unsigned char)bytes.data[offset + width];
    return value;
}

// Finds where the list of entries starts, and how many it has.
static bool find_directory(Bytes bytes, uint64_t *start, uint64_t *count)
{
    for (uint64_t back = END_BYTES; back <= bytes.size && back <= END_BYTES + UINT16_MAX; back++) {
        uint64_t end = bytes.size - back, locator = end - WIDE_LOCATOR_BYTES;
        if (field(bytes, end, 4) != END_SIGNATURE)
            continue;
        bool wide = field(bytes, locator, 4) == WIDE_LOCATOR_SIGNATURE;
        uint64_t wide_end = field(bytes, locator + 8, 8);
        *start = wide ? field(bytes, wide_end + 48, 8) : field(bytes, end + 16, 4);
        *count = wide ? field(bytes, wide_end + 32, 8) : field(bytes, end + 10, 2);
        return true;
    }
    return false;
}

// Sizes that overflow 32 bits are among the entry's extra fields, which lie in [at, end).
static void read_wide_fields(Bytes bytes, uint64_t at, uint64_t end, ZipEntry *entry)
{
    while (at < end && field(bytes, at, 2) != WIDE_FIELD_TAG)
        at += 4 + field(bytes, at + 2, 2);
    uint64_t *values[] = {&entry->size, &entry->packed_size, &entry->offset};
    at += 4;
    for (size_t i = 0; i < COUNT_OF(values) && at < end; i++) {
        if (*values[i] == UINT32_MAX) {
            *values[i] = field(bytes, at, 8);
            at += 8;
        }
    }
}

// No checksum covers a name, but the archive holds each twice.
static bool has_same_name(Bytes bytes, uint64_t header, Bytes name)
{
    return header < bytes.size && bytes.size - header >= LOCAL_HEADER_BYTES + name.size &&
           field(bytes, header + 26, 2) == name.size &&
           memcmp(bytes.data + header + LOCAL_HEADER_BYTES, name.data, name.size) == 0;
}

// Returns whether the list is whole. If it is not, another array could pass for the only one.
static bool list_arrays(Arena *arena, Bytes bytes, ZipEntryList *entries)
{
    uint64_t at, left;
    if (!find_directory(bytes, &at, &left))
        return false;
    for (; field(bytes, at, 4) == ENTRY_SIGNATURE; left--) {
        uint64_t name = at + ENTRY_BYTES, extra = name + field(bytes, at + 28, 2);
        uint64_t comment = extra + field(bytes, at + 30, 2);
        if (comment > bytes.size)
            return false;
        ZipEntry entry = {.name = arena_substring(arena, bytes.data + name, extra - name),
                          .method = field(bytes, at + 10, 2),
                          .checksum = field(bytes, at + 16, 4),
                          .packed_size = field(bytes, at + 20, 4),
                          .size = field(bytes, at + 24, 4),
                          .offset = field(bytes, at + 42, 4)};
        read_wide_fields(bytes, extra, comment, &entry);
        if (!has_same_name(bytes, entry.offset, (Bytes){bytes.data + name, extra - name}))
            return false;
        if (path_has_extension(entry.name, ".npy")) {
            entry.name = path_with_extension(arena, entry.name, "");
            LIST_PUSH(arena, *entries, entry);
        }
        at = comment + field(bytes, at + 32, 2);
    }
    return left == 0;
}

static bool inflate_all(Bytes packed, char *output, size_t size)
{
    z_stream stream = {.next_in = (const Bytef *)packed.data, .next_out = (Bytef *)output};
    int status = inflateInit2(&stream, -MAX_WBITS);
    while (status == Z_OK) {
        size_t unread = packed.size - stream.total_in, unwritten = size - stream.total_out;
        stream.avail_in = unread < UINT_MAX ? (uInt)unread : UINT_MAX;
        stream.avail_out = unwritten < UINT_MAX ? (uInt)unwritten : UINT_MAX;
        status = inflate(&stream, Z_NO_FLUSH);
    }
    if (status == Z_MEM_ERROR)
        out_of_memory();
    bool whole = status == Z_STREAM_END && stream.total_out == size;
    inflateEnd(&stream);
    return whole;
}

static bool unpack(Arena *arena, Bytes bytes, const ZipEntry *entry, Bytes *contents)
{
    uint64_t start = entry->offset + LOCAL_HEADER_BYTES + field(bytes, entry->offset + 26, 2) +
                     field(bytes, entry->offset + 28, 2);
    if (start > bytes.size || entry->packed_size > bytes.size - start)
        return false;
    *contents = (Bytes){bytes.data + start, entry->packed_size};
    if (entry->method == METHOD_DEFLATED && entry->size / GREATEST_COMPRESSION <= contents->size) {
        char *output = arena_allocate(arena, entry->size, 1);
        if (!inflate_all(*contents, output, entry->size))
            return false;
        *contents = (Bytes){output, entry->size};
    } else if (entry->method != METHOD_STORED) {
        return false;
    }
    return crc32_z(0, (const Bytef *)contents->data, contents->size) == entry->checksum;
}

static const ZipEntry *choose(const DataFile *file, ZipEntryList entries)
{
    if (!file->pick && entries.count == 1)
        return &entries.items[0];
    const char *wanted = file->pick ? file->pick : file->use.tensor;
    Writer names = {.arena = file->arena};
    for (size_t i = 0; i < entries.count; i++) {
        if (wanted && strcmp(entries.items[i].name, wanted) == 0)
            return &entries.items[i];
        writer_print(&names, "%s%s", i ? ", " : "", entries.items[i].name);
    }
    data_error(file, 0, "no array is called '%s'; it holds %s", wanted ? wanted : "",
               writer_text(&names));
    report_help(file->diagnostics, "pick one, as in %s:%s", file->path, entries.items[0].name);
    return NULL;
}

bool npz_read(const DataFile *file, Array *array)
{
    ZipEntryList entries = {0};
    if (!list_arrays(file->arena, file->bytes, &entries))
        return data_error(file, 0,
                          "not a whole .npz file: its list of arrays is missing or damaged");
    if (entries.count == 0)
        return data_error(file, 0, "this archive holds no .npy array; save a spreadsheet as CSV");
    const ZipEntry *entry = choose(file, entries);
    if (!entry)
        return false;
    DataFile member = *file;
    member.path = arena_format(file->arena, "%s:%s", file->path, entry->name);
    if (!unpack(file->arena, file->bytes, entry, &member.bytes))
        return data_error(&member, 0, "the array is damaged, or packed as NumPy does not pack it");
    return npy_read(&member, array);
}
