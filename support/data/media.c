#include "support/data/media.h"

#include "support/file.h"
#include "support/modules.h"

#include <dlfcn.h>
#include <errno.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>

static const size_t largest_file = 1 << 30;

// ---- Names ----

// The extensions each end with a space.
static bool has_extension_among(const char *path, const char *extensions)
{
    const char *extension = path_extension(path);
    const char *found = *extension ? strcasestr(extensions, extension) : NULL;
    while (found && found[strlen(extension)] != ' ')
        found = strcasestr(found + 1, extension);
    return found;
}

bool is_jpeg_path(const char *path)
{
    return has_extension_among(path, ".jpg .jpeg .jpe .jfif ");
}

FileKind file_kind(const char *path)
{
    if (path_has_extension(path, ".png") || is_jpeg_path(path))
        return FILE_PICTURE;
    if (path_has_extension(path, ".wav"))
        return FILE_SOUND;
    if (has_extension_among(path, ".avif .bmp .gif .heic .heif .jxl .pgm .ppm .tif .tiff .webp "))
        return FILE_FOREIGN_PICTURE;
    if (has_extension_among(path, ".aac .aif .aiff .flac .m4a .mp3 .ogg .opus "))
        return FILE_FOREIGN_SOUND;
    return FILE_OTHER;
}

bool is_media_path(const char *path)
{
    return file_is_folder(path) || file_kind(path) != FILE_OTHER;
}

// ---- Folders ----

static bool is_stray(const char *name)
{
    return *name == '.' || strcmp(name, "__MACOSX") == 0 || strcmp(name, "@eaDir") == 0 ||
           strcmp(name, "__pycache__") == 0;
}

static int compare_paths(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static void sort_paths(StringList paths)
{
    if (paths.count > 1)
        qsort(paths.items, paths.count, sizeof *paths.items, compare_paths);
}

static void close_walk(void *walk)
{
    fts_close(walk);
}

// A link that leads nowhere is listed, so that reading it names it.
static const char *walk_folder(Arena *arena, FTS *walk, const char *folder, FolderListing *listing)
{
    for (FTSENT *entry; (entry = fts_read(walk));) {
        int kind = entry->fts_info;
        const char *within = entry->fts_path + strlen(folder);
        within += strspn(within, "/");
        if (entry->fts_level > 0 && is_stray(entry->fts_name))
            fts_set(walk, entry, FTS_SKIP);
        else if (kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS)
            return arena_format(arena, "cannot read '%s': %s", entry->fts_path,
                                strerror(entry->fts_errno));
        else if (kind == FTS_F || kind == FTS_SLNONE)
            LIST_PUSH(arena, listing->files, arena_string(arena, within));
        else if (kind == FTS_D && entry->fts_level == 1)
            LIST_PUSH(arena, listing->subfolders, arena_string(arena, within));
    }
    return errno ? arena_format(arena, "cannot read '%s': %s", folder, strerror(errno)) : NULL;
}

const char *list_folder(Arena *arena, const char *folder, FolderListing *listing)
{
    *listing = (FolderListing){0};
    FTS *walk = fts_open((char *[]){(char *)folder, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (!walk)
        return arena_format(arena, "cannot read '%s': %s", folder, strerror(errno));
    rescue_add(close_walk, walk);
    const char *error = walk_folder(arena, walk, folder, listing);
    rescue_forget(walk);
    fts_close(walk);
    sort_paths(listing->files);
    sort_paths(listing->subfolders);
    return error;
}

// ---- Files ----

// The module stays loaded.
const char *load_codecs(Arena *arena, const Codecs **codecs)
{
    void *module = open_module(arena, CODECS_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    *codecs = module ? dlsym(module, CODECS_SYMBOL) : NULL;
    return *codecs ? NULL
                   : arena_format(arena,
                                  "pictures and sounds need " CODECS_LIBRARY
                                  ", with libpng, libturbojpeg, libexif and libsndfile: %s",
                                  dlerror());
}

static const char *read_encoded(Arena *arena, const char *path, Encoded *file)
{
    Bytes bytes = {0};
    const char *error = file_read(arena, path, largest_file, &bytes);
    *file = (Encoded){(uint8_t *)bytes.data, bytes.size};
    return error;
}

const char *read_picture(Arena *arena, const Codecs *codecs, const char *path, Picture *picture)
{
    Encoded file;
    CodecError error;
    const char *unread = read_encoded(arena, path, &file);
    picture->values = NULL;
    bool decoded = !unread && codecs->decode_picture(file, picture, &error);
    rescue_add(free, picture->values);
    return decoded || unread ? unread : arena_format(arena, "%s: %s", path, error.text);
}

const char *read_sound(Arena *arena, const Codecs *codecs, const char *path, Sound *sound)
{
    Encoded file;
    CodecError error;
    const char *unread = read_encoded(arena, path, &file);
    sound->values = NULL;
    bool decoded = !unread && codecs->decode_sound(file, sound, &error);
    rescue_add(free, sound->values);
    return decoded || unread ? unread : arena_format(arena, "%s: %s", path, error.text);
}

// Frees the file's bytes. `error` is NULL if they are whole.
static const char *write_encoded(Arena *arena, const char *path, Encoded file,
                                 const CodecError *error)
{
    rescue_add(free, file.data);
    const char *failure = error ? arena_format(arena, "cannot write '%s': %s", path, error->text)
                                : file_write(arena, path, file.data, file.size);
    rescue_free(file.data);
    return failure;
}

const char *write_picture(Arena *arena, const Codecs *codecs, const char *path,
                          const Picture *picture)
{
    Encoded file = {0};
    CodecError error;
    bool encoded =
        (is_jpeg_path(path) ? codecs->encode_jpeg : codecs->encode_png)(picture, &file, &error);
    return write_encoded(arena, path, file, encoded ? NULL : &error);
}

const char *write_sound(Arena *arena, const Codecs *codecs, const char *path, const Sound *sound)
{
    Encoded file = {0};
    CodecError error;
    bool encoded = codecs->encode_wav(sound, &file, &error);
    return write_encoded(arena, path, file, encoded ? NULL : &error);
}
