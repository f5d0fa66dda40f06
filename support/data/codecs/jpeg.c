// JPEG, through libjpeg-turbo.
#include "support/data/codecs/formats.h"

#include <stdlib.h>
#include <turbojpeg.h>

enum { QUALITY = 95 };

static bool report_damage(tjhandle codec, CodecError *error)
{
    return codec_fail(error, "the picture is damaged (%s)", tjGetErrorStr2(codec));
}

// Files store each ink inverted, as Adobe's programs began to.
static void convert_inks(Picture *picture)
{
    uint8_t *values = picture->values;
    for (size_t i = 0; i < (size_t)picture->width * (size_t)picture->height; i++) {
        int black = values[4 * i + 3];
        for (size_t c = 0; c < 3; c++)
            values[3 * i + c] = (uint8_t)((values[4 * i + c] * black + 127) / 255);
    }
    picture->channels = 3;
}

// A file that is cut short gives only a warning, and grey for the rest.
static bool read_jpeg(tjhandle codec, Encoded file, Picture *picture, CodecError *error)
{
    int subsampling, space = -1;
    if (tjDecompressHeader3(codec, file.data, file.size, &picture->width, &picture->height,
                            &subsampling, &space) != 0)
        return report_damage(codec, error);
    if (picture->width == 0)
        return codec_fail(error, "the picture is damaged (it has no pixels)");
    int format = space == TJCS_GRAY                         ? TJPF_GRAY
                 : space == TJCS_CMYK || space == TJCS_YCCK ? TJPF_CMYK
                                                            : TJPF_RGB;
    picture->channels = tjPixelSize[format];
    if (!allocate_picture(picture, error))
        return false;
    if (tjDecompress2(codec, file.data, file.size, picture->values, 0, 0, 0, format,
                      TJFLAG_STOPONWARNING | TJFLAG_LIMITSCANS) != 0)
        return report_damage(codec, error);
    if (format == TJPF_CMYK)
        convert_inks(picture);
    picture->orientation = jpeg_orientation(file);
    return true;
}

bool decode_jpeg(Encoded file, Picture *picture, CodecError *error)
{
    tjhandle codec = tjInitDecompress();
    if (!codec)
        return codec_fail(error, "there is no memory for the picture");
    bool decoded = read_jpeg(codec, file, picture, error);
    tjDestroy(codec);
    return decoded;
}

// The picture is grey or RGB, with 8 bits.
bool encode_jpeg(const Picture *picture, Encoded *file, CodecError *error)
{
    bool grey = picture->channels == 1;
    int subsampling = grey ? TJSAMP_GRAY : TJSAMP_444;
    unsigned long size = tjBufSize(picture->width, picture->height, subsampling);
    tjhandle codec = (file->data = malloc(size)) ? tjInitCompress() : NULL;
    if (!codec)
        return codec_fail(error, "there is no memory for the picture");
    bool encoded = tjCompress2(codec, picture->values, picture->width, 0, picture->height,
                               grey ? TJPF_GRAY : TJPF_RGB, &file->data, &size, subsampling,
                               QUALITY, TJFLAG_NOREALLOC) == 0 ||
                   codec_fail(error, "%s", tjGetErrorStr2(codec));
    file->size = size;
    tjDestroy(codec);
    return encoded;
}
