// Between the files of this module.
#pragma once

#include "support/data/codecs/codecs.h"

// Returns false.
__attribute__((format(printf, 2, 3))) bool codec_fail(CodecError *error, const char *format, ...);
bool starts_with(Encoded file, const char *magic);
// Gives a picture that has its size, channels and white room for its values, unless it is too
// large.
bool allocate_picture(Picture *picture, CodecError *error);

bool decode_png(Encoded file, Picture *picture, CodecError *error);
bool decode_jpeg(Encoded file, Picture *picture, CodecError *error);
bool decode_wav(Encoded file, Sound *sound, CodecError *error);
bool encode_png(const Picture *picture, Encoded *file, CodecError *error);
bool encode_jpeg(const Picture *picture, Encoded *file, CodecError *error);
bool encode_wav(const Sound *sound, Encoded *file, CodecError *error);

// 1, for upright, unless the EXIF data says otherwise: that of a whole JPEG file, or a PNG's chunk.
int jpeg_orientation(Encoded file);
int png_orientation(Encoded chunk);
