// The module's table, and what its formats share.
#include "support/data/codecs/formats.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool codec_fail(CodecError *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    return false;
}

bool starts_with(Encoded file, const char *magic)
{
    return file.size >= strlen(magic) && memcmp(file.data, magic, strlen(magic)) == 0;
}

bool allocate_picture(Picture *picture, CodecError *error)
{
    size_t pixels = (size_t)picture->width * (size_t)picture->height;
    if (pixels > MOST_PIXELS)
        return codec_fail(error, "the picture is too large: %d × %d is over %d million pixels",
                          picture->width, picture->height, MOST_PIXELS / 1000000);
    picture->values = calloc(pixels, (size_t)picture->channels * (picture->white > 255 ? 2 : 1));
    return picture->values || codec_fail(error, "there is no memory for the picture");
}

// By its contents, since many a ".jpg" from the web is a PNG.
static bool decode_picture(Encoded file, Picture *picture, CodecError *error)
{
    *picture = (Picture){.white = 255, .orientation = 1};
    if (starts_with(file, "\x89PNG"))
        return decode_png(file, picture, error);
    if (starts_with(file, "\xff\xd8"))
        return decode_jpeg(file, picture, error);
    return codec_fail(error, file.size ? "it is neither a PNG nor a JPEG picture" : "it is empty");
}

__attribute__((visibility("default")))
const Codecs nnc_codecs = {decode_picture, decode_wav, encode_png, encode_jpeg, encode_wav};
