// Compiles and links a library in a temporary folder, then moves it and its header into place.
#include "codegen/library/sources.h"
#include "support/hold_signals.h"
#include "support/process.h"
#include "support/scratch.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    Arena *arena;
    Scratch scratch;
    bool shared;
    LibraryData data;
} Build;

static void add_words(Arena *arena, StringList *words, StringList more)
{
    FOR_EACH (word, more)
        LIST_PUSH(arena, *words, word);
}

// The tool that an environment variable names, then `arguments`, none of which holds a space.
static Command tool_command(const Build *build, const char *variable, const char *tool,
                            const char *arguments)
{
    Command command = {environment_words(build->arena, variable, tool), build->scratch.path,
                       build->scratch.janitor};
    add_words(build->arena, &command.arguments, split_words(build->arena, arguments));
    return command;
}

static Command compiler_command(const Build *build, const char *arguments)
{
    Command command = tool_command(build, "CC", "cc", arguments);
    add_words(build->arena, &command.arguments, environment_words(build->arena, "CFLAGS", ""));
    return command;
}

// The prebuilt runtime may not suit another compiler, and would miss flags such as sanitizers.
static bool uses_default_compiler(Arena *arena)
{
    return environment_words(arena, "CC", "").count == 0 &&
           environment_words(arena, "CFLAGS", "").count == 0;
}

// These need not survive a crash, so file_write's wait for the disk is spared.
static const char *write_scratch_file(const Build *build, const SourceFile *file)
{
    const char *path = arena_format(build->arena, "%s/%s", build->scratch.path, file->name);
    const char *error = folder_create(build->arena, path_folder(build->arena, path));
    if (error)
        return error;
    FILE *stream = fopen(path, "we");
    bool written = stream;
    FOR_EACH (part, file->parts)
        written = written && fwrite(part.data, 1, part.size, stream) == part.size;
    if ((stream && fclose(stream) != 0) || !written)
        return arena_format(build->arena, "cannot write '%s': %s", path, strerror(errno));
    return NULL;
}

static const char *start_compiling(const Build *build, SourceFileList files, Processes **processes)
{
    Arena *arena = build->arena;
    CommandList commands = {0};
    FOR_EACH (file, files) {
        const char *error = write_scratch_file(build, &file);
        if (error)
            return error;
        if (!file.flags)
            continue;
        const char *arguments = arena_format(
            arena, SOURCE_FLAGS " -pipe %s %s -c %s -o %s", build->shared ? "-DNNC_SHARED" : "",
            file.flags, file.name, path_with_extension(arena, file.name, ".o"));
        LIST_PUSH(arena, commands, compiler_command(build, arguments));
    }
    *processes = processes_start(arena, commands);
    return NULL;
}

// The C compiler works on the host's code while this thread assembles the device's.
static const char *compile(const Build *build, const Interface *interface, StringList *objects)
{
    SourceFileList files = {0}, images = {0};
    add_model_files(interface, &build->data, &files);
    add_runtime_files(build->arena, uses_default_compiler(build->arena), &files);
    Processes *host = NULL, *device = NULL;
    const char *error = start_compiling(build, files, &host);
    if (error)
        return error;
    if (!(error = add_image_files(interface, &images)) &&
        !(error = start_compiling(build, images, &device)))
        error = processes_finish(device);
    const char *host_error = processes_finish(host);
    *objects = object_names(build->arena, files);
    add_words(build->arena, objects, object_names(build->arena, images));
    return error ? error : host_error;
}

static const char *link_shared(const Build *build, const char *objects)
{
    const char *arguments = arena_format(build->arena, "-shared -o result %s " LINK_FLAGS, objects);
    return process_run(build->arena, compiler_command(build, arguments));
}

// The objects become one, in which only the model's calls stay global, so that several models can
// be linked into one program.
static const char *link_static(const Build *build, const char *objects)
{
    const Command steps[] = {
        tool_command(build, "CC", "cc",
                     arena_format(build->arena, "-r -nostdlib -o model.o %s", objects)),
        tool_command(build, "OBJCOPY", "objcopy", "--localize-hidden model.o"),
        tool_command(build, "AR", "ar", "rcsD result model.o"),
    };
    const char *error = NULL;
    for (size_t i = 0; i < COUNT_OF(steps) && !error; i++)
        error = process_run(build->arena, steps[i]);
    return error;
}

// The header goes before the library because, being small, it can be put back. A file of weights
// goes first of all, as the likeliest to fail; a library refuses one that is not its own.
static const char *install(const Build *build, const char *path, Bytes library, const char *header)
{
    Arena *arena = build->arena;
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
        error = (build->shared ? file_write_program : file_write)(arena, path, library.data,
                                                                  library.size);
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
    Arena *arena = build->arena;
    StringList objects = {0};
    Bytes library;
    const char *error;
    if ((error = compile(build, interface, &objects)) ||
        (error = (build->shared ? link_shared : link_static)(build, join(arena, objects, " "))) ||
        (error = file_map(arena, arena_format(arena, "%s/result", build->scratch.path), &library)))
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
    Build build = {.arena = arena,
                   .shared = !path_has_extension(path, ".a"),
                   .data = lay_out_data(&interface, path_name(path))};
    const char *error;
    if ((error = check_model_name(&interface)) || (error = file_check_writable(arena, path)) ||
        (error = scratch_open(arena, &build.scratch)))
        return error;
    error = build_and_install(&build, &interface, path);
    scratch_close(&build.scratch);
    return error;
}
