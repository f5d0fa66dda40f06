#include "support/data/pixels.h"

#include <math.h>
#include <string.h>

enum { RED, GREEN, BLUE, ALPHA };

// ---- Pixels ----

static bool is_transposed(const Picture *picture)
{
    return picture->orientation >= 5;
}

PictureSize upright_size(const Picture *picture)
{
    return is_transposed(picture) ? (PictureSize){picture->width, picture->height}
                                  : (PictureSize){picture->height, picture->width};
}

// The upright picture's pixel (y, x) is the stored one at first + y * down + x * across.
typedef struct {
    int64_t first, down, across;
} Steps;

static Steps upright_steps(const Picture *picture)
{
    int turn = picture->orientation;
    bool from_right = turn == 2 || turn == 3 || turn == 7 || turn == 8;
    bool from_bottom = turn == 3 || turn == 4 || turn == 6 || turn == 7;
    int64_t width = picture->width, column = from_right ? -1 : 1,
            row = from_bottom ? -width : width;
    int64_t first = from_right * (width - 1) + from_bottom * (picture->height - 1) * width;
    return is_transposed(picture) ? (Steps){first, column, row} : (Steps){first, row, column};
}

static inline int stored_value(const Picture *picture, int64_t pixel, int channel)
{
    int64_t place = pixel * picture->channels + channel;
    return picture->white > 255 ? ((const uint16_t *)picture->values)[place]
                                : ((const uint8_t *)picture->values)[place];
}

static inline void read_colour(const Picture *picture, int64_t pixel, int colour[4])
{
    if (picture->palette_size) {
        for (int c = RED; c <= ALPHA; c++)
            colour[c] = picture->palette[stored_value(picture, pixel, 0)][c];
        return;
    }
    for (int c = RED; c <= BLUE; c++)
        colour[c] = stored_value(picture, pixel, picture->channels > 2 ? c : 0);
    colour[ALPHA] = picture->channels % 2 ? picture->white
                                          : stored_value(picture, pixel, picture->channels - 1);
}

static bool is_grey(const int colour[4])
{
    return colour[RED] == colour[GREEN] && colour[GREEN] == colour[BLUE];
}

// By ITU-R BT.601, as JPEG has it.
static double brightness(const int colour[4])
{
    return is_grey(colour) ? colour[RED]
                           : 0.299 * colour[RED] + 0.587 * colour[GREEN] + 0.114 * colour[BLUE];
}

static Picture palette_as_picture(const Picture *picture)
{
    return (Picture){picture->palette_size, 1, .channels = 4, .white = 255,
                     .values = (void *)picture->palette};
}

static bool is_drawn_in_alpha(const Picture *picture)
{
    int first[4], colour[4];
    bool varies = false;
    read_colour(picture, 0, first);
    for (int64_t pixel = 1; pixel < (int64_t)picture->width * picture->height; pixel++) {
        read_colour(picture, pixel, colour);
        if (memcmp(colour, first, ALPHA * sizeof *colour) != 0)
            return false;
        varies |= colour[ALPHA] != first[ALPHA];
    }
    return varies;
}

void reveal_drawing(Picture *picture)
{
    Picture colours = picture->palette_size ? palette_as_picture(picture) : *picture;
    if (colours.channels % 2 || !is_drawn_in_alpha(&colours))
        return;
    int ink[4];
    read_colour(&colours, 0, ink);
    double paper = brightness(ink) < colours.white / 2.0 ? colours.white : 0;
    for (int64_t pixel = 0; pixel < (int64_t)colours.width * colours.height; pixel++) {
        double cover = (double)stored_value(&colours, pixel, colours.channels - 1) / colours.white;
        for (int c = 0; c < colours.channels - 1; c++) {
            long value = lround(paper + cover * (ink[c] - paper));
            if (colours.white > 255)
                ((uint16_t *)colours.values)[pixel * colours.channels + c] = (uint16_t)value;
            else
                ((uint8_t *)colours.values)[pixel * colours.channels + c] = (uint8_t)value;
        }
    }
}

// ---- Values ----

// Result i is a weighted sum of the `span` inputs from firsts[i] on.
typedef struct {
    int64_t count, span;
    int64_t *firsts;
    double *weights;
} Filter;

static Filter triangle_filter(Arena *arena, int64_t from, int64_t to)
{
    double scale = (double)from / (double)to, radius = fmax(scale, 1);
    Filter filter = {to, from == to ? 1 : (int64_t)fmin(ceil(2 * radius), (double)from),
                     NEW_ARRAY(arena, int64_t, (size_t)to), NULL};
    filter.weights = NEW_ARRAY(arena, double, (size_t)(to * filter.span));
    for (int64_t i = 0; i < to; i++) {
        double centre = ((double)i + 0.5) * scale - 0.5, total = 0;
        double *weights = filter.weights + i * filter.span;
        int64_t first =
            (int64_t)fmax(0, fmin(floor(centre - radius) + 1, (double)(from - filter.span)));
        for (int64_t k = 0; k < filter.span; k++)
            total += weights[k] = fmax(0, 1 - fabs((double)(first + k) - centre) / radius);
        for (int64_t k = 0; k < filter.span; k++)
            weights[k] /= total;
        filter.firsts[i] = first;
    }
    return filter;
}

// For a constant number of `lanes`, the sums stay in registers.
static inline void weigh(const double *weights, int64_t span, const double *inputs, int64_t stride,
                         int lanes, double *results)
{
    double sums[4] = {0};
    for (int64_t k = 0; k < span; k++)
#pragma GCC unroll 4
        for (int lane = 0; lane < lanes; lane++)
            sums[lane] += weights[k] * inputs[k * stride + lane];
    memcpy(results, sums, (size_t)lanes * sizeof *sums);
}

// Each input and result is `inner` numbers.
static void apply_filter(const Filter *filter, int64_t inner, const double *inputs, double *results)
{
    for (int64_t i = 0; i < filter->count; i++, results += inner) {
        const double *weights = filter->weights + i * filter->span;
        const double *first = inputs + filter->firsts[i] * inner;
        int64_t j = 0;
        for (; j + 4 <= inner; j += 4)
            weigh(weights, filter->span, first + j, inner, 4, results + j);
        for (; j + 3 <= inner; j += 3)
            weigh(weights, filter->span, first + j, inner, 3, results + j);
        for (; j < inner; j++)
            weigh(weights, filter->span, first + j, inner, 1, results + j);
    }
}

static void read_row(const Picture *picture, int64_t y, int channels, double white, double *row)
{
    Steps steps = upright_steps(picture);
    double scale = white / picture->white;
    if (picture->channels == channels && picture->white == 255 && !picture->palette_size &&
        steps.across == 1) { // as most photos are
        const uint8_t *values = picture->values;
        values += (steps.first + y * steps.down) * channels;
        for (int64_t i = 0, count = upright_size(picture).width * channels; i < count; i++)
            row[i] = values[i] * scale;
        return;
    }
    for (int64_t x = 0, width = upright_size(picture).width; x < width; x++) {
        int colour[4];
        read_colour(picture, steps.first + y * steps.down + x * steps.across, colour);
        if (channels <= 2)
            *row++ = brightness(colour) * scale;
        for (int c = RED; channels > 2 && c <= BLUE; c++)
            *row++ = colour[c] * scale;
        if (channels % 2 == 0)
            *row++ = colour[ALPHA] * scale;
    }
}

double *picture_values(Arena *arena, const Picture *picture, PictureSize size, int channels,
                       double white)
{
    PictureSize own = upright_size(picture);
    int64_t row_count = size.width * channels;
    Filter across = triangle_filter(arena, own.width, size.width);
    double *row = NEW_ARRAY(arena, double, (size_t)(own.width * channels));
    double *rows = NEW_ARRAY(arena, double, (size_t)(own.height * row_count));
    for (int64_t y = 0; y < own.height; y++) {
        read_row(picture, y, channels, white, row);
        apply_filter(&across, channels, row, rows + y * row_count);
    }
    if (own.height == size.height)
        return rows;
    Filter down = triangle_filter(arena, own.height, size.height);
    double *values = NEW_ARRAY(arena, double, (size_t)(size.height * row_count));
    apply_filter(&down, row_count, rows, values);
    return values;
}

// ---- Levels ----

// Programs that make a grey file smaller give it such a palette, in any order.
static bool has_palette_of_greys(const Picture *picture)
{
    bool seen[256] = {0};
    for (int i = 0; i < picture->palette_size; i++) {
        const uint8_t *entry = picture->palette[i];
        if (entry[RED] != entry[GREEN] || entry[RED] != entry[BLUE] || seen[entry[RED]])
            return false;
        seen[entry[RED]] = true;
    }
    return picture->palette_size > 1;
}

static Level level_of_colour(const Picture *picture, int64_t pixel)
{
    int colour[4], shift = picture->white > 255 ? 8 : 0;
    read_colour(picture, pixel, colour);
    return is_grey(colour) ? colour[RED]
                           : LEVEL_COLOUR | colour[RED] >> shift << 16 |
                                 colour[GREEN] >> shift << 8 | colour[BLUE] >> shift;
}

Level *picture_levels(Arena *arena, const Picture *picture, PictureSize size)
{
    PictureSize own = upright_size(picture);
    Steps steps = upright_steps(picture);
    bool as_stored =
        picture->palette_size ? !has_palette_of_greys(picture) : picture->channels <= 2;
    int64_t *columns = NEW_ARRAY(arena, int64_t, (size_t)size.width);
    for (int64_t x = 0; x < size.width; x++)
        columns[x] = (2 * x + 1) * own.width / (2 * size.width) * steps.across;
    Level *levels = NEW_ARRAY(arena, Level, (size_t)(size.height * size.width)), *next = levels;
    for (int64_t y = 0; y < size.height; y++) {
        int64_t row = steps.first + (2 * y + 1) * own.height / (2 * size.height) * steps.down;
        for (int64_t x = 0; x < size.width; x++)
            *next++ = as_stored ? stored_value(picture, row + columns[x], 0)
                                : level_of_colour(picture, row + columns[x]);
    }
    return levels;
}

const char *level_text(Arena *arena, Level level)
{
    return level < LEVEL_COLOUR ? arena_format(arena, "%d", level)
                                : arena_format(arena, "#%06x", level - LEVEL_COLOUR);
}
