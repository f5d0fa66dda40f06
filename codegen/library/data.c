// Lays out a library's embedded data, which goes in a file beside it if it is too large to link.
#include "codegen/library/data.h"

#include "runtime/core/half.h"
#include "runtime/core/model.h"
#include "runtime/weights/beside.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Code must reach all of a library's data by offsets of 31 bits.
static size_t most_linked_bytes(void)
{
    const char *chosen = getenv("NNC_MOST_EMBEDDED_BYTES");
    return chosen && *chosen ? strtoull(chosen, NULL, 10) : (size_t)2000 << 20;
}

static size_t data_bytes(const Variable *variable)
{
    return variable->data ? variable_count(variable) * element_bytes(variable->element) : 0;
}

// The bits in that format, if it holds the value exactly; otherwise some other number's.
static uint16_t narrowed(int stored, float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (stored == NNC_STORED_BF16)
        return (uint16_t)(bits >> 16);
    // Scaling moves the exponent to that of f16, whose subnormal numbers become those of f32.
    float scaled = fabsf(value) * 0x1p-112F;
    uint32_t magnitude;
    memcpy(&magnitude, &scaled, sizeof magnitude);
    return (uint16_t)((bits >> 16 & 0x8000) | (magnitude >> 13 & 0x7fff));
}

static bool fits(int stored, const float *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint16_t bits = narrowed(stored, values[i]);
        if ((stored == NNC_STORED_BF16 ? nnc_from_bf16(bits) : nnc_from_f16(bits)) != values[i])
            return false;
    }
    return true;
}

// Appends the variable's data in the form that runtime/weights/halves.h describes.
static void add_data(Arena *arena, BytesList *parts, const Variable *variable)
{
    static const char forms[] = {NNC_STORED_BF16, NNC_STORED_F16, NNC_STORED_FULL};
    const float *values = variable->data;
    size_t count = variable_count(variable);
    const char *form = forms;
    while (*form != NNC_STORED_FULL &&
           (variable->element != ELEMENT_F32 || !fits(*form, values, count)))
        form++;
    Bytes elements = {variable->data, data_bytes(variable)};
    if (*form != NNC_STORED_FULL) {
        uint16_t *halves = NEW_ARRAY(arena, uint16_t, count);
        for (size_t i = 0; i < count; i++)
            halves[i] = narrowed(*form, values[i]);
        elements = (Bytes){(const char *)halves, count * sizeof *halves};
    }
    LIST_PUSH(arena, *parts, (Bytes){form, 1});
    LIST_PUSH(arena, *parts, elements);
}

static void add_digests(Arena *arena, LibraryData *data, const Variable *variable)
{
    for (size_t offset = 0, bytes = data_bytes(variable); offset < bytes; offset += NNC_PIECE_BYTES)
        LIST_PUSH(arena, data->digests,
                  nnc_digest(0, (const char *)variable->data + offset,
                             nnc_minimum(bytes - offset, NNC_PIECE_BYTES)));
}

LibraryData lay_out_data(const Interface *interface, const char *library)
{
    Arena *arena = interface->arena;
    VariableList variables = interface->variables;
    LibraryData data = {.offsets = NEW_ARRAY(arena, size_t, variables.count),
                        .first_pieces = NEW_ARRAY(arena, size_t, variables.count)};
    BytesList parts = {0};
    FOR_EACH (variable, variables) {
        data.offsets[variable_index] = data.size;
        if (!variable->data)
            continue;
        add_data(arena, &parts, variable);
        data.size += 1 + LIST_LAST(parts).size;
    }
    if (data.size > most_linked_bytes()) {
        data.file_name = path_with_extension(arena, library, ".weights");
        FOR_EACH (variable, variables) {
            data.first_pieces[variable_index] = data.digests.count;
            add_digests(arena, &data, variable);
        }
        data.identity = nnc_digest(0, data.digests.items, data.digests.count * sizeof(uint64_t));
        nnc_data_header header = {NNC_DATA_MAGIC, data.identity};
        LIST_PUSH(arena, data.parts,
                  (Bytes){arena_copy(arena, &header, sizeof header), sizeof header});
    }
    FOR_EACH (part, parts)
        if (part.size > 0)
            LIST_PUSH(arena, data.parts, part);
    return data;
}

static const char file_keeper[] =
    "\n// Before the program's own constructors, which may create an instance.\n"
    "__attribute__((constructor(101))) static void find_data_file(void)\n"
    "{\n    nnc_find_data_file(&data_file);\n}\n"
    "\n__attribute__((destructor(101))) static void close_data_file(void)\n"
    "{\n    nnc_close_data_file(&data_file);\n}\n";

const char *define_data(Writer *writer, const LibraryData *data)
{
    if (data->size == 0)
        return "{0}";
    if (!data->file_name) {
        writer_line(writer, "\nextern const char nnc_embedded[];");
        return arena_format(writer->arena, "{%zuU, nnc_embedded}", data->size);
    }
    writer_append(writer, "\nstatic nnc_data_file data_file = {");
    writer_quoted(writer, data->file_name);
    writer_line(writer, ", -1};\n\nstatic const uint64_t digests[] = {");
    FOR_EACH (digest, data->digests)
        writer_line(writer, "    0x%016" PRIx64 "U,", digest);
    writer_line(writer, "};");
    writer_append(writer, file_keeper);
    return arena_format(writer->arena, "{%zuU, NULL, &data_file, 0x%016" PRIx64 "U, digests}",
                        data->size, data->identity);
}

// Other programs use the extension too.
static bool is_somebody_elses(const char *path)
{
    char magic[sizeof NNC_DATA_MAGIC];
    FILE *file = file_is_regular(path) ? fopen(path, "rbe") : NULL;
    if (!file)
        return false;
    size_t length = fread(magic, 1, sizeof magic, file);
    fclose(file);
    return memcmp(magic, NNC_DATA_MAGIC, length) != 0;
}

const char *write_data_file(Arena *arena, const LibraryData *data, const char *folder)
{
    if (!data->file_name)
        return NULL;
    const char *path = arena_format(arena, "%s/%s", folder, data->file_name);
    if (is_somebody_elses(path))
        return arena_format(arena,
                            "the weights are too large for the library and go in '%s', but that "
                            "holds something else; move it, or choose another name with -o",
                            path);
    return file_write_parts(arena, path, data->parts.items, data->parts.count);
}
