#include "codegen/library/objects.h"

#include "support/writer.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *path;
    Digest key;
} Awaited;

struct Objects {
    const Workshop *workshop;
    Processes *processes;
    LIST(Awaited) awaited; // for the cache
};

Command tool_command(const Workshop *workshop, const char *variable, const char *tool,
                     const char *arguments)
{
    Command command = {environment_words(workshop->arena, variable, tool), workshop->scratch.path,
                       workshop->scratch.janitor};
    StringList words = split_words(workshop->arena, arguments);
    FOR_EACH (word, words)
        LIST_PUSH(workshop->arena, command.arguments, word);
    return command;
}

Command compiler_command(const Workshop *workshop, const char *arguments)
{
    Command command = tool_command(workshop, "CC", "cc", arguments);
    StringList flags = environment_words(workshop->arena, "CFLAGS", "");
    FOR_EACH (flag, flags)
        LIST_PUSH(workshop->arena, command.arguments, flag);
    return command;
}

static const char *scratch_path(const Workshop *workshop, const char *name)
{
    return arena_format(workshop->arena, "%s/%s", workshop->scratch.path, name);
}

// These need not survive a crash, so file_write's wait for the disk is spared.
static const char *write_scratch_file(const Workshop *workshop, const char *name, BytesList parts)
{
    const char *path = scratch_path(workshop, name);
    const char *error = folder_create(workshop->arena, path_folder(workshop->arena, path));
    if (error)
        return error;
    FILE *stream = fopen(path, "we");
    bool written = stream;
    FOR_EACH (part, parts)
        written = written && fwrite(part.data, 1, part.size, stream) == part.size;
    if ((stream && fclose(stream) != 0) || !written)
        return arena_format(workshop->arena, "cannot write '%s': %s", path, strerror(errno));
    return NULL;
}

// ---- What an object depends on ----

static const char *find_text(const SourceFile *file, const char *text)
{
    const char *found = NULL;
    FOR_EACH (part, file->parts)
        found = found ? found : memmem(part.data, part.size, text, strlen(text));
    return found;
}

static void add_contents(Digest *digest, const SourceFile *file)
{
    digest_add_text(digest, file->name);
    FOR_EACH (part, file->parts)
        digest_add(digest, part.data, part.size);
}

// Such flags make the compiler read or write files that nnc does not know of.
static bool has_side_files(StringList words)
{
    static const char *const prefixes[] = {
        "@",         "-B",       "-specs",     "--specs",        "-fplugin",
        "-fprofile", "--config", "--coverage", "-fauto-profile", "-gsplit-dwarf"};
    FOR_EACH (word, words)
        for (size_t i = 0; i < COUNT_OF(prefixes); i++)
            if (strncmp(word, prefixes[i], strlen(prefixes[i])) == 0)
                return true;
    return false;
}

// The programs, and what the preprocessor makes of the system's headers. That includes the macros
// that tell the compiler's version and its target. False if this cannot be known.
static bool digest_compiler(const Workshop *workshop, SourceFileList files, Digest *digest)
{
    Arena *arena = workshop->arena;
    static const char probe[] = "#include <math.h>\n#include <stdbool.h>\n#include <stddef.h>\n"
                                "#include <stdint.h>\n#include <stdio.h>\n#include <stdlib.h>\n"
                                "#include <string.h>\n#include <pthread.h>\n";
    Command command = compiler_command(workshop, SOURCE_FLAGS " -E -P -dD probe.c -o probe.i");
    Bytes source = {probe, strlen(probe)}, expanded;
    if (has_side_files(command.arguments) ||
        write_scratch_file(workshop, "probe.c", (BytesList){&source, 1, 1}) ||
        process_run(arena, command) ||
        file_read(arena, scratch_path(workshop, "probe.i"), INT32_MAX, &expanded))
        return false;
    digest_add(digest, expanded.data, expanded.size);
    StringList programs = environment_words(arena, "CC", "cc");
    LIST_PUSH(arena, programs, "as");
    FOR_EACH (program, programs)
        digest_add_installed(digest, program_path(arena, program));
    FOR_EACH (file, files)
        if (path_has_extension(file.name, ".h") && strchr(file.name, '/'))
            add_contents(digest, &file);
    return true;
}

// The runtime's headers are in `compiler`. The model's counts only where it is included, so that
// models can share the objects of the runtime.
static Digest object_key(Digest compiler, Command command, const SourceFile *file,
                         SourceFileList files)
{
    Digest key = compiler;
    FOR_EACH (argument, command.arguments)
        digest_add_text(&key, argument);
    add_contents(&key, file);
    FOR_EACH (header, files)
        if (path_has_extension(header.name, ".h") && !strchr(header.name, '/') &&
            find_text(file, header.name))
            add_contents(&key, &header);
    return key;
}

// ---- Compiling ----

// Copying a file into an object is as quick as finding it in the cache.
static bool is_worth_caching(const SourceFile *file)
{
    return file->flags && !find_text(file, ".incbin");
}

const char *objects_start(const Workshop *workshop, SourceFileList files, Objects **objects)
{
    Arena *arena = workshop->arena;
    *objects = NEW(arena, Objects);
    (*objects)->workshop = workshop;
    bool caches = false;
    FOR_EACH (file, files) {
        const char *error = write_scratch_file(workshop, file.name, file.parts);
        if (error)
            return error;
        caches |= workshop->cache && is_worth_caching(&file);
    }
    Digest compiler = {0};
    caches = caches && digest_compiler(workshop, files, &compiler);

    CommandList commands = {0};
    FOR_EACH (file, files) {
        if (!file.flags)
            continue;
        const char *object = path_with_extension(arena, file.name, ".o");
        Command command =
            compiler_command(workshop, arena_format(arena, SOURCE_FLAGS " -pipe %s %s -c %s -o %s",
                                                    workshop->shared ? "-DNNC_SHARED" : "",
                                                    file.flags, file.name, object));
        if (caches && is_worth_caching(&file)) {
            Digest key = object_key(compiler, command, &file, files);
            Bytes known;
            if (cache_get(workshop->cache, arena, key, &known) &&
                !write_scratch_file(workshop, object, (BytesList){&known, 1, 1}))
                continue;
            LIST_PUSH(arena, (*objects)->awaited, (Awaited){scratch_path(workshop, object), key});
        }
        LIST_PUSH(arena, commands, command);
    }
    (*objects)->processes = processes_start(arena, commands);
    return NULL;
}

const char *objects_finish(Objects *objects, Watcher watcher)
{
    const Workshop *workshop = objects->workshop;
    processes_join_in(objects->processes, watcher, "compiling C");
    const char *error = processes_finish(objects->processes);
    Bytes object;
    FOR_EACH (awaited, objects->awaited)
        if (!error && !file_read(workshop->arena, awaited.path, INT32_MAX, &object))
            cache_put(workshop->cache, awaited.key, object);
    return error;
}
