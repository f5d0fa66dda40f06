// The files that a library is built from.
#include "codegen/library/sources.h"

#include "codegen/library/extras.h"
#include "support/embedded.h"

#include <assert.h>
#include <string.h>

extern const EmbeddedFile runtime_sources[], runtime_objects[], linker_script[];

// The tables and calls gain nothing from more.
#define TABLE_FLAGS "-O1"

static void add_bytes(Arena *arena, SourceFileList *files, const char *name, Bytes contents,
                      const char *flags)
{
    SourceFile file = {.name = name, .flags = flags};
    LIST_PUSH(arena, file.parts, contents);
    LIST_PUSH(arena, *files, file);
}

static void add_text(Arena *arena, SourceFileList *files, const char *name, const char *text,
                     const char *flags)
{
    add_bytes(arena, files, name, (Bytes){text, strlen(text)}, flags);
}

// The assembler copies a file far faster than a compiler reads an array.
static void write_inclusion(Writer *writer, const char *symbol, const char *file)
{
    writer_line(writer, "__asm__(\".pushsection .rodata\\n.balign 8\\n\"");
    writer_line(writer, "        \".globl %s\\n.hidden %s\\n\"", symbol, symbol);
    writer_line(writer, "        \"%s: .incbin \\\"%s\\\"\\n.popsection\");", symbol, file);
    writer_line(writer, "extern const char %s[];", symbol);
}

static void add_data(Arena *arena, const LibraryData *data, SourceFileList *files)
{
    if (data->size == 0 || data->file_name)
        return;
    SourceFile file = {.name = "data.bin", .parts = data->parts};
    Writer writer = {.arena = arena};
    writer_line(&writer, "// The embedded weights and constants.");
    write_inclusion(&writer, "nnc_embedded", file.name);
    LIST_PUSH(arena, *files, file);
    add_text(arena, files, "data.c", writer_text(&writer), TABLE_FLAGS);
}

static void add_units(Arena *arena, const Code *code, SourceFileList *files)
{
    FOR_EACH (unit, code->units)
        add_text(arena, files, unit.name, unit.text, join(arena, unit.flags, " "));
}

void add_model_files(const Interface *interface, const LibraryData *data, SourceFileList *files)
{
    Arena *arena = interface->arena;
    const Library *library = interface->library;
    if (library->cpu.program)
        add_units(arena, library->cpu.code, files);
    if (library->cuda.program)
        add_units(arena, library->cuda.code, files);
    add_data(arena, data, files);
    add_text(arena, files, "library.c", tables_text(interface, data), TABLE_FLAGS);
    add_text(arena, files, arena_format(arena, "%s.h", interface->module->name),
             header_text(interface), NULL);
}

const char *add_image_files(const Interface *interface, SourceFileList *files)
{
    Arena *arena = interface->arena;
    const LibraryTarget *cuda = &interface->library->cuda;
    if (!cuda->program)
        return NULL;
    const char *error =
        cuda->code->images.count > 0 ? NULL : cuda->backend->assemble(cuda->backend, cuda->code);
    if (error)
        return error;

    Writer writer = {.arena = arena}, rows = {.arena = arena};
    StringList names = {0};
    writer_line(&writer, "// Each unit of kernels for each architecture: a cubin, then its PTX.");
    writer_line(&writer, "#include \"runtime/core/model.h\"\n");
    size_t unit = 0;
    FOR_EACH (image, cuda->code->images) {
        const char *name = image.arch_name;
        unit = names.count && strcmp(name, LIST_LAST(names)) == 0 ? unit + 1 : 0;
        if (unit)
            name = arena_format(arena, "%s_%zu", name, unit + 1);
        else
            LIST_PUSH(arena, names, name);
        const char *symbol = arena_format(arena, "nnc_%s", name);
        const char *file = arena_format(arena, "%s.bin", name);
        add_bytes(arena, files, file, (Bytes){image.data, image.size}, NULL);
        write_inclusion(&writer, symbol, file);
        writer_line(&rows, "    {%d, %d, %s, %s + %zu},", image.arch, image.kernel_count, symbol,
                    symbol, image.ptx_offset);
    }
    writer_line(&writer, "\nconst nnc_image nnc_images[] = {\n%s    {0},\n};", writer_text(&rows));
    writer_line(&writer, "const char nnc_architectures[] = \"%s\";", join(arena, names, " "));
    add_text(arena, files, "images.c", writer_text(&writer), TABLE_FLAGS);
    return NULL;
}

void add_runtime_files(const Interface *interface, bool prebuilt, SourceFileList *files)
{
    Arena *arena = interface->arena;
    for (const EmbeddedFile *file = runtime_sources; file->path; file++) {
        bool compiled = path_has_extension(file->path, ".c");
        const char *folder = path_name(path_folder(arena, file->path));
        if (!compiled || (!prebuilt && needs_runtime_folder(interface, folder)))
            add_bytes(arena, files, file->path, (Bytes){file->text, file->size},
                      compiled ? RUNTIME_FLAGS : NULL);
    }
    for (const EmbeddedFile *file = runtime_objects; prebuilt && file->path; file++) {
        const char *name = path_name(file->path); // "cuda.o"
        if (needs_runtime_folder(interface, path_with_extension(arena, name, "")))
            add_bytes(arena, files, arena_format(arena, "runtime/%s", name),
                      (Bytes){file->text, file->size}, NULL);
    }
    if (prebuilt)
        add_text(arena, files, "relro.ld", linker_script->text, NULL);
}

// Padding the code and the relocated tables to whole pages would add a quarter to a small
// library. The start-up files serve only to remove the store's fork handlers at unloading.
const char *prebuilt_link_flags(const Interface *interface)
{
    if (needs_runtime_folder(interface, "cuda") || needs_runtime_folder(interface, "store"))
        return "-s -Wl,-z,now";
    return "-s -nostartfiles -fuse-ld=bfd "
           "-Wl,--build-id=none,--hash-style=gnu,-z,now,-z,relro,-z,noseparate-code,-T,relro.ld";
}

const char *runtime_file(const char *name)
{
    const EmbeddedFile *file = runtime_sources;
    while (file->path && strcmp(path_name(file->path), name) != 0)
        file++;
    assert(file->path);
    return file->text;
}

StringList object_names(Arena *arena, SourceFileList files)
{
    StringList names = {0};
    FOR_EACH (file, files)
        if (file.flags || path_has_extension(file.name, ".o"))
            LIST_PUSH(arena, names, path_with_extension(arena, file.name, ".o"));
    return names;
}
