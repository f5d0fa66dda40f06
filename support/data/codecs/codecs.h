// What libnnc_codecs.so offers: PNG, JPEG and WAV, from and to bytes in memory.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CODECS_LIBRARY "libnnc_codecs.so"
#define CODECS_SYMBOL "nnc_codecs"

// A small file can promise any size, and several are decoded at once.
enum { MOST_PIXELS = 100 * 1000 * 1000, MOST_SOUND_VALUES = 250 * 1000 * 1000 };

// As its file stores it, row by row.
typedef struct {
    int width, height;
    int channels;     // 1 to 4: grey, grey and alpha, RGB, or RGBA
    int white;        // 255 for values of uint8_t, or 65535 for uint16_t
    int orientation;  // as EXIF numbers them, from 1
    int palette_size; // if not 0, the one channel holds places in the palette
    uint8_t palette[256][4];
    void *values;
} Picture;

typedef struct {
    int64_t length; // in frames, each with a value for every channel
    int channels, rate;
    float *values; // full scale is 1
} Sound;

typedef struct {
    uint8_t *data;
    size_t size;
} Encoded;

typedef struct {
    char text[256];
} CodecError;

// Any thread may call these. What they fill in is the caller's to free, even after a failure.
typedef struct {
    bool (*decode_picture)(Encoded file, Picture *picture, CodecError *error);
    bool (*decode_sound)(Encoded file, Sound *sound, CodecError *error);
    bool (*encode_png)(const Picture *picture, Encoded *file, CodecError *error);
    bool (*encode_jpeg)(const Picture *picture, Encoded *file, CodecError *error);
    bool (*encode_wav)(const Sound *sound, Encoded *file, CodecError *error);
} Codecs;
