// Lays out a library's embedded data, which goes in a file beside it if it is too large to link.
#include "codegen/library/data.h"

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

static void add_digests(Arena *arena, LibraryData *data, VariableList variables)
{
    char *room = NEW_ARRAY(arena, char, NNC_PIECE_BYTES);
    FOR_EACH (variable, variables) {
        data->first_pieces[variable_index] = data->digests.count;
        size_t bytes = data_bytes(variable);
        for (size_t offset = 0; offset < bytes; offset += NNC_PIECE_BYTES)
            LIST_PUSH(arena, data->digests,
                      stored_digest(&data->stored[variable_index], bytes, offset, room));
    }
}

LibraryData lay_out_data(const Interface *interface, const char *library)
{
    Arena *arena = interface->arena;
    VariableList variables = interface->variables;
    LibraryData data = {.variable_count = variables.count,
                        .stored = NEW_ARRAY(arena, StoredData, variables.count),
                        .offsets = NEW_ARRAY(arena, size_t, variables.count),
                        .first_pieces = NEW_ARRAY(arena, size_t, variables.count)};
    FOR_EACH (variable, variables) {
        data.offsets[variable_index] = data.size;
        if (variable->data)
            data.stored[variable_index] = store_data(arena, variable);
        data.size += data.stored[variable_index].size;
    }
    if (data.size > most_linked_bytes()) {
        data.file_name = path_with_extension(arena, library, ".weights");
        add_digests(arena, &data, variables);
        data.identity = nnc_digest(0, data.digests.items, data.digests.count * sizeof(uint64_t));
        nnc_data_header header = {NNC_DATA_MAGIC, data.identity};
        LIST_PUSH(arena, data.parts,
                  (Bytes){arena_copy(arena, &header, sizeof header), sizeof header});
    }
    for (size_t i = 0; i < variables.count; i++)
        FOR_EACH (part, data.stored[i].parts)
            LIST_PUSH(arena, data.parts, part);
    return data;
}

// Returns the code of the table, which only a library with steps has.
static const char *define_groupings(Writer *writer, const LibraryData *data)
{
    bool any = false;
    for (size_t i = 0; i < data->variable_count; i++) {
        const nnc_grouping *grouping = &data->stored[i].grouping;
        if (!grouping->bits)
            continue;
        if (!any)
            writer_line(writer, "\nstatic const nnc_grouping groupings[%zu] = {",
                        data->variable_count);
        any = true;
        writer_line(writer, "    [%zu] = {%d, %zuU, %zuU, %zuU},", i, grouping->bits,
                    grouping->length, grouping->inner, grouping->block);
    }
    if (any)
        writer_line(writer, "};");
    return any ? "groupings" : "NULL";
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
    const char *groupings = define_groupings(writer, data);
    if (!data->file_name) {
        writer_line(writer, "\nextern const char nnc_embedded[];");
        return arena_format(writer->arena, "{%zuU, %s, nnc_embedded}", data->size, groupings);
    }
    writer_append(writer, "\nstatic nnc_data_file data_file = {");
    writer_quoted(writer, data->file_name);
    writer_line(writer, ", -1};\n\nstatic const uint64_t digests[] = {");
    FOR_EACH (digest, data->digests)
        writer_line(writer, "    0x%016" PRIx64 "U,", digest);
    writer_line(writer, "};");
    writer_append(writer, file_keeper);
    return arena_format(writer->arena, "{%zuU, %s, NULL, &data_file, 0x%016" PRIx64 "U, digests}",
                        data->size, groupings, data->identity);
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
