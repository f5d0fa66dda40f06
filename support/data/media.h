// Pictures and sounds as files. Functions that can fail return what went wrong, or NULL.
#pragma once

#include "support/data/codecs/codecs.h"
#include "support/list.h"

typedef enum {
    FILE_OTHER,
    FILE_PICTURE,
    FILE_SOUND,
    FILE_FOREIGN_PICTURE, // in a format that is not read, such as TIFF
    FILE_FOREIGN_SOUND,
} FileKind;

// By its extension, in any case.
FileKind file_kind(const char *path);
// Whether it is a folder, or named as a picture or a sound.
bool is_media_path(const char *path);

// What a folder holds at any depth, by paths within it, in the order of their bytes. Hidden files
// and the folders that archivers and file servers add are left out.
typedef struct {
    StringList files;
    StringList subfolders; // only those directly in it
} FolderListing;

const char *list_folder(Arena *arena, const char *folder, FolderListing *listing);

const char *load_codecs(Arena *arena, const Codecs **codecs);

// Any thread may call these, with an arena of its own. Release the values with rescue_free,
// whatever the result.
const char *read_picture(Arena *arena, const Codecs *codecs, const char *path, Picture *picture);
const char *read_sound(Arena *arena, const Codecs *codecs, const char *path, Sound *sound);

bool is_jpeg_path(const char *path);
// As JPEG if the path says so, and otherwise as PNG.
const char *write_picture(Arena *arena, const Codecs *codecs, const char *path,
                          const Picture *picture);
const char *write_sound(Arena *arena, const Codecs *codecs, const char *path, const Sound *sound);
