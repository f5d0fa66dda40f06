// PNG, through libpng. Values come as they are stored, with no correction of gamma.
#include "support/data/codecs/formats.h"

#include <png.h>
#include <stdlib.h>
#include <string.h>

static void leave_with_error(png_structp png, const char *message)
{
    codec_fail(png_get_error_ptr(png), "the picture is damaged (%s)", message);
    png_longjmp(png, 1);
}

// They are about colour profiles and text, which are not used.
static void ignore_warning(png_structp png, const char *message)
{
    (void)png;
    (void)message;
}

static void take_bytes(png_structp png, png_bytep to, size_t count)
{
    Encoded *rest = png_get_io_ptr(png);
    if (count > rest->size)
        png_error(png, "the file is cut short");
    memcpy(to, rest->data, count);
    rest->data += count;
    rest->size -= count;
}

static void read_palette(png_structp png, png_infop info, Picture *picture)
{
    png_colorp colours = NULL;
    png_bytep alphas = NULL;
    int alpha_count = 0;
    png_get_PLTE(png, info, &colours, &picture->palette_size);
    png_get_tRNS(png, info, &alphas, &alpha_count, NULL);
    for (int i = 0; i < picture->palette_size; i++) {
        uint8_t entry[] = {colours[i].red, colours[i].green, colours[i].blue,
                           i < alpha_count ? alphas[i] : 255};
        memcpy(picture->palette[i], entry, sizeof entry);
    }
}

// A palette is not expanded, since the places in it may be labels. Inlined, its variables would
// share a frame with setjmp.
__attribute__((noinline)) static bool read_png(png_structp png, png_infop info, Picture *picture,
                                               CodecError *error)
{
    png_read_info(png, info);
    if (png_get_color_type(png, info) == PNG_COLOR_TYPE_PALETTE) {
        read_palette(png, info, picture);
        png_set_packing(png);
    } else {
        png_set_expand(png);
    }
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__)
        png_set_swap(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    picture->width = (int)png_get_image_width(png, info);
    picture->height = (int)png_get_image_height(png, info);
    picture->channels = png_get_channels(png, info);
    picture->white = png_get_bit_depth(png, info) == 16 ? 65535 : 255;
    if (!allocate_picture(picture, error))
        return false;
    size_t row_bytes = png_get_rowbytes(png, info);
    for (int pass = 0; pass < passes; pass++)
        for (int y = 0; y < picture->height; y++)
            png_read_row(png, (png_bytep)picture->values + (size_t)y * row_bytes, NULL);
    png_read_end(png, info);
    png_uint_32 exif_size;
    png_bytep exif;
    if (png_get_eXIf_1(png, info, &exif_size, &exif))
        picture->orientation = png_orientation((Encoded){exif, exif_size});
    return true;
}

static bool try_reading(png_structp png, png_infop info, Picture *picture, CodecError *error)
{
    if (setjmp(png_jmpbuf(png)))
        return false;
    return read_png(png, info, picture, error);
}

bool decode_png(Encoded file, Picture *picture, CodecError *error)
{
    png_structp png =
        png_create_read_struct(PNG_LIBPNG_VER_STRING, error, leave_with_error, ignore_warning);
    png_infop info = png_create_info_struct(png);
    png_set_read_fn(png, &file, take_bytes);
    bool decoded = info ? try_reading(png, info, picture, error)
                        : codec_fail(error, "there is no memory for the picture");
    png_destroy_read_struct(&png, &info, NULL);
    return decoded;
}

bool encode_png(const Picture *picture, Encoded *file, CodecError *error)
{
    static const png_uint_32 formats[] = {0, PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB,
                                          PNG_FORMAT_RGBA};
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = (png_uint_32)picture->width,
                       .height = (png_uint_32)picture->height,
                       .format = formats[picture->channels] |
                                 (picture->white > 255 ? PNG_FORMAT_FLAG_LINEAR : 0)};
    file->size = PNG_IMAGE_PNG_SIZE_MAX(image);
    if (!(file->data = malloc(file->size)))
        return codec_fail(error, "there is no memory for the picture");
    return png_image_write_to_memory(&image, file->data, &file->size, 0, picture->values, 0,
                                     NULL) ||
           codec_fail(error, "%s", image.message);
}
