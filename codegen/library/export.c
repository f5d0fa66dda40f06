// Writes a library's sources into a folder, to be built without nnc.
#include "codegen/library/sources.h"

#include <string.h>

static const char *makefile_text(const Interface *interface, SourceFileList files)
{
    Arena *arena = interface->arena;
    const char *name = interface->module->name;
    Writer makefile = {.arena = arena}, *writer = &makefile;
    writer_line(writer, "# Builds %s.so, or on request %s.a.", name, name);
    writer_line(writer, "OBJCOPY ?= objcopy\nFLAGS = " SOURCE_FLAGS);
    writer_line(writer, "OBJECTS = %s\n", join(arena, object_names(arena, files), " \\\n    "));

    writer_line(writer, "%s.so: $(OBJECTS) library.c", name);
    writer_line(writer, "\t$(CC) -shared $(FLAGS) -O1 -DNNC_SHARED $(CFLAGS) -o $@ library.c \\");
    writer_line(writer, "\t    $(filter-out library.o,$(OBJECTS)) " LINK_FLAGS "\n");
    writer_line(writer, "%s.a: $(OBJECTS)", name);
    writer_line(writer, "\t$(CC) -r -nostdlib -o whole.o $(OBJECTS)");
    writer_line(writer, "\t$(OBJCOPY) --localize-hidden whole.o\n\t$(AR) rcs $@ whole.o\n");
    writer_line(writer, "%%.o: %%.c\n\t$(CC) $(FLAGS) $(OWN_FLAGS) $(CFLAGS) -c $< -o $@\n");
    FOR_EACH (file, files)
        if (file.flags)
            writer_line(writer, "%s: OWN_FLAGS = %s", path_with_extension(arena, file.name, ".o"),
                        file.flags);
    return writer_text(writer);
}

static const char *write_text(Arena *arena, const char *folder, const char *name, const char *text)
{
    return file_write(arena, arena_format(arena, "%s/%s", folder, name), text, strlen(text));
}

const char *library_write_sources(Arena *arena, const Library *library, const char *folder)
{
    Interface interface = interface_of(arena, library);
    SourceFileList files = {0};
    const char *error;
    if ((error = check_model_name(&interface)) || (error = add_image_files(&interface, &files)))
        return error;
    LibraryData data =
        lay_out_data(&interface, arena_format(arena, "%s.so", interface.module->name));
    if ((error = write_data_file(arena, &data, folder)))
        return error;
    add_model_files(&interface, &data, &files);
    add_runtime_files(&interface, false, &files);
    FOR_EACH (file, files)
        if ((error = file_write_parts(arena, arena_format(arena, "%s/%s", folder, file.name),
                                      file.parts.items, file.parts.count)))
            return error;
    // The build uses the assembled images; this is what they were made from.
    if (library->cuda.program &&
        (error = write_text(arena, folder, "kernels.cu", library->cuda.code->device_source)))
        return error;
    return write_text(arena, folder, "Makefile", makefile_text(&interface, files));
}
