// From a picture as its file stores it, to upright numbers of the size that a model takes.
#pragma once

#include "support/arena.h"
#include "support/data/codecs/codecs.h"

typedef struct {
    int64_t height, width;
} PictureSize;

PictureSize upright_size(const Picture *picture);

// If the picture is one colour, drawn in its transparency alone, puts it on black or white.
// Dropping its alpha would otherwise leave nothing.
void reveal_drawing(Picture *picture);

// [height][width][channels] from 0 to `white`: grey, grey and alpha, RGB, or RGBA. It is resized
// bilinearly, by a window that widens when it shrinks, so that every pixel counts.
double *picture_values(Arena *arena, const Picture *picture, PictureSize size, int channels,
                       double white);

// What a mask stores at a pixel: a grey value, a place in its palette, or LEVEL_COLOUR + 0xRRGGBB.
typedef int32_t Level;
enum { LEVEL_COLOUR = 1 << 24 };

// [height][width], each from the nearest pixel.
Level *picture_levels(Arena *arena, const Picture *picture, PictureSize size);
const char *level_text(Arena *arena, Level level); // "255", "#ff8000"
