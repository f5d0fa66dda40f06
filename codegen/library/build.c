// Compiles and links a library in a temporary folder, then moves it and its header into place.
#include "codegen/library/objects.h"
#include "support/hold_signals.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    Workshop workshop;
    LibraryData data;
    Watcher watcher;
} Build;

// The prebuilt runtime may not suit another compiler, and would miss flags such as sanitizers.
static bool uses_default_compiler(Arena *arena)
{
    return environment_words(arena, "CC", "").count == 0 &&
           environment_words(arena, "CFLAGS", "").count == 0;
}

// The C compiler works on the host's code while this thread assembles the device's.
static const char *compile(const Build *build, const Interface *interface, StringList *objects)
{
    Arena *arena = interface->arena;
    SourceFileList files = {0}, images = {0};
    add_model_files(interface, &build->data, &files);
    add_runtime_files(interface, uses_default_compiler(arena), &files);
    Objects *host = NULL, *device = NULL;
    const char *error = objects_start(&build->workshop, files, &host);
    if (error)
        return error;
    if (!(error = add_image_files(interface, &images)) &&
        !(error = objects_start(&build->workshop, images, &device)))
        error = objects_finish(device, (Watcher){0});
    const char *host_error = objects_finish(host, build->watcher);
    FOR_EACH (image, images)
        LIST_PUSH(arena, files, image);
    *objects = object_names(arena, files);
    return error ? error : host_error;
}

static const char *link_shared(const Workshop *workshop, const Interface *interface,
                               const char *objects)
{
    Arena *arena = workshop->arena;
    const char *arguments =
        arena_format(arena, "-shared -o result %s %s " LINK_FLAGS, objects,
                     uses_default_compiler(arena) ? prebuilt_link_flags(interface) : "");
    return process_run(arena, compiler_command(workshop, arguments));
}

// The objects become one, in which only the model's calls stay global, so that several models can
// be linked into one program.
static const char *link_static(const Workshop *workshop, const char *objects)
{
    const Command steps[] = {
        tool_command(workshop, "CC", "cc",
                     arena_format(workshop->arena, "-r -nostdlib -o model.o %s", objects)),
        tool_command(workshop, "OBJCOPY", "objcopy", "--localize-hidden model.o"),
        tool_command(workshop, "AR", "ar", "rcsD result model.o"),
    };
    const char *error = NULL;
    for (size_t i = 0; i < COUNT_OF(steps) && !error; i++)
        error = process_run(workshop->arena, steps[i]);
    return error;
}

// The header goes before the library because, being small, it can be put back. A file of weights
// goes first of all, as the likeliest to fail; a library refuses one that is not its own.
static const char *install(const Build *build, const char *path, Bytes library, const char *header)
{
    Arena *arena = build->workshop.arena;
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) // such as /dev/null
        return file_write(arena, path, library.data, library.size);
    const char *error = write_data_file(arena, &build->data, path_folder(arena, path));
    const char *header_path = library_header_path(arena, path);
    Bytes earlier = {0};
    bool existed = file_exists(header_path);
    if (error || (existed && (error = file_read(arena, header_path, INT32_MAX, &earlier))))
        return error;
    sigset_t signals = hold_signals(); // a new header must not be left with the old library
    if (!(error = file_write(arena, header_path, header, strlen(header)))) {
        error = (build->workshop.shared ? file_write_program
                                        : file_write)(arena, path, library.data, library.size);
        if (error && existed)
            file_write(arena, header_path, earlier.data, earlier.size);
        else if (error)
            unlink(header_path);
    }
    release_signals(signals);
    return error;
}

static const char *build_and_install(const Build *build, const Interface *interface,
                                     const char *path)
{
    Arena *arena = build->workshop.arena;
    StringList objects = {0};
    Bytes library;
    const char *error = compile(build, interface, &objects);
    if (error)
        return error;
    watcher_tell(build->watcher, "linking", 0, 0);
    if ((error = build->workshop.shared
                     ? link_shared(&build->workshop, interface, join(arena, objects, " "))
                     : link_static(&build->workshop, join(arena, objects, " "))) ||
        (error = file_map(arena, arena_format(arena, "%s/result", build->workshop.scratch.path),
                          &library)))
        return error;
    error = install(build, path, library, header_text(interface));
    file_unmap(library);
    return error;
}

const char *library_header_path(Arena *arena, const char *path)
{
    return path_with_extension(arena, path, ".h");
}

const char *library_write(Arena *arena, const Library *library, const char *path)
{
    if (path_has_extension(path, ".h"))
        return arena_format(arena, "'%s' would be both the library and its header", path);
    Interface interface = interface_of(arena, library);
    Build build = {.workshop = {.arena = arena,
                                .shared = !path_has_extension(path, ".a"),
                                .cache = library->cache},
                   .data = lay_out_data(&interface, path_name(path)),
                   .watcher = library->watcher};
    const char *error;
    if ((error = check_model_name(&interface)) || (error = file_check_writable(arena, path)) ||
        (error = scratch_open(arena, &build.workshop.scratch)))
        return error;
    error = build_and_install(&build, &interface, path);
    scratch_close(&build.workshop.scratch);
    cache_trim(library->cache, arena);
    return error;
}
