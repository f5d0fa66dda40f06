#include "runtime/weights/stored.h"

#include "runtime/core/half.h"
#include "runtime/core/instance.h"

static nnc_status read_exact(nnc_fetcher from, size_t start, nnc_piece piece)
{
    unsigned char stored;
    NNC_TRY(from.fetch(from.context, start, &stored, 1));
    size_t shrinkage = stored == NNC_STORED_FULL ? 1 : 2;
    NNC_TRY(from.fetch(from.context, start + 1 + piece.offset / shrinkage, piece.data,
                       piece.bytes / shrinkage));
    // From the end, so that no element is overwritten before it is read.
    for (size_t i = piece.bytes / sizeof(float); stored != NNC_STORED_FULL && i-- > 0;) {
        uint16_t bits = NNC_READ_AS(uint16_t, piece.data, i);
        if (stored == NNC_STORED_BF16)
            NNC_WRITE_AS(uint32_t, piece.data, i, (uint32_t)bits << 16);
        else
            NNC_WRITE_AS(float, piece.data, i, (float)nnc_from_f16(bits));
    }
    return NNC_OK;
}

// The bounds of some successive groups, so that reading a piece allocates nothing.
enum { WINDOW_GROUPS = 1024 };
typedef struct {
    size_t start, group_count; // of all the bounds
    size_t first, end;
    nnc_bounds bounds[WINDOW_GROUPS];
} Window;

static nnc_status move_window(nnc_fetcher from, Window *window, size_t group)
{
    window->first = group;
    window->end = nnc_minimum(group + WINDOW_GROUPS, window->group_count);
    return read_exact(from, window->start,
                      (nnc_piece){.offset = group * sizeof(nnc_bounds),
                                  .bytes = (window->end - group) * sizeof(nnc_bounds),
                                  .data = (char *)window->bounds});
}

static nnc_status read_steps(nnc_fetcher from, const nnc_grouping *grouping, size_t total,
                             nnc_piece piece)
{
    size_t bits = grouping->bits, first = piece.offset / sizeof(float),
           count = piece.bytes / sizeof(float), step_bytes = (count * bits + 7) / 8;
    // At the piece's end, each step is read before the floats reach it.
    unsigned char *fields = (unsigned char *)piece.data + piece.bytes - step_bytes;
    NNC_TRY(from.fetch(from.context, first * bits / 8, fields, step_bytes));
    Window window = {(total * bits + 7) / 8, .group_count = nnc_group_count(grouping, total)};
    nnc_group_cursor cursor = {0};
    nnc_steps steps = {0};
    for (size_t i = 0, current = SIZE_MAX; i < count; i++) {
        size_t group = nnc_next_group(grouping, &cursor, first + i);
        if (group < window.first || group >= window.end)
            NNC_TRY(move_window(from, &window, group));
        if (group != current)
            steps = nnc_steps_between(window.bounds[group - window.first], grouping->bits);
        current = group;
        int step = fields[i * bits / 8] >> (i * bits % 8) & ((1 << bits) - 1);
        NNC_WRITE_AS(float, piece.data, i, nnc_step_value(&steps, step));
    }
    return NNC_OK;
}

nnc_status nnc_read_stored(nnc_fetcher from, const nnc_grouping *grouping, size_t bytes,
                           nnc_piece piece)
{
    return grouping && grouping->bits ? read_steps(from, grouping, bytes / sizeof(float), piece)
                                      : read_exact(from, 0, piece);
}
