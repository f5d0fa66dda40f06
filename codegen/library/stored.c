#include "codegen/library/stored.h"

#include "codegen/library/interface.h"
#include "runtime/core/half.h"
#include "runtime/core/model.h"
#include "runtime/weights/stored.h"

#include <float.h>
#include <string.h>

static void add_part(Arena *arena, StoredData *stored, const void *data, size_t size)
{
    if (size > 0)
        LIST_PUSH(arena, stored->parts, (Bytes){data, size});
    stored->size += size;
}

// ---- Exact forms ----

// The bits in that format, if it holds the value exactly; otherwise some other number's.
static uint16_t narrowed(int stored, float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (stored == NNC_STORED_BF16)
        return (uint16_t)(bits >> 16);
    // Scaling moves the exponent to that of f16, whose subnormal numbers become those of f32.
    float scaled = fabsf(value) * 0x1p-112F;
    uint32_t magnitude;
    memcpy(&magnitude, &scaled, sizeof magnitude);
    return (uint16_t)((bits >> 16 & 0x8000) | (magnitude >> 13 & 0x7fff));
}

static bool fits(int stored, const float *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint16_t bits = narrowed(stored, values[i]);
        if ((stored == NNC_STORED_BF16 ? nnc_from_bf16(bits) : nnc_from_f16(bits)) != values[i])
            return false;
    }
    return true;
}

static void add_exact(Arena *arena, StoredData *stored, Element element, const void *data,
                      size_t count)
{
    static const char forms[] = {NNC_STORED_BF16, NNC_STORED_F16, NNC_STORED_FULL};
    const float *values = data;
    const char *form = forms;
    while (*form != NNC_STORED_FULL && (element != ELEMENT_F32 || !fits(*form, values, count)))
        form++;
    add_part(arena, stored, form, 1);
    if (*form == NNC_STORED_FULL) {
        add_part(arena, stored, data, count * element_bytes(element));
        return;
    }
    uint16_t *halves = NEW_ARRAY(arena, uint16_t, count);
    for (size_t i = 0; i < count; i++)
        halves[i] = narrowed(*form, values[i]);
    add_part(arena, stored, halves, count * sizeof *halves);
}

// ---- Steps ----

// NULL if a weight, or the distance between two, is not finite.
static nnc_bounds *find_bounds(Arena *arena, const nnc_grouping *grouping, const float *values,
                               size_t count)
{
    size_t group_count = nnc_group_count(grouping, count);
    nnc_bounds *bounds = NEW_ARRAY(arena, nnc_bounds, group_count);
    nnc_group_cursor cursor = {0};
    for (size_t i = 0; i < count; i++) {
        if (!(fabsf(values[i]) <= FLT_MAX / 2))
            return NULL;
        nnc_bounds *own = &bounds[nnc_next_group(grouping, &cursor, i)];
        own->least = values[i] < own->least ? values[i] : own->least;
        own->greatest = values[i] > own->greatest ? values[i] : own->greatest;
    }
    for (nnc_bounds *own = bounds; own < bounds + group_count; own++) {
        if (grouping->bits == 8)
            own->least = -(own->greatest = fmaxf(own->greatest, -own->least));
        // A thread may flush so small a scale to zero, and must read the same weights even so.
        if (nnc_steps_between(*own, grouping->bits).scale < FLT_MIN)
            *own = (nnc_bounds){0};
    }
    return bounds;
}

static int nearest_step(const nnc_steps *steps, float value)
{
    if (steps->scale == 0)
        return steps->zero;
    // After a tie, the greatest weight may round to the step before the last.
    int step = (int)lrintf(value / steps->scale) + steps->zero;
    return value == steps->bounds.greatest || step > steps->last ? steps->last : step;
}

static bool add_steps(Arena *arena, StoredData *stored, const nnc_grouping *grouping,
                      const float *values, size_t count)
{
    const nnc_bounds *bounds = find_bounds(arena, grouping, values, count);
    if (!bounds)
        return false;
    size_t bits = grouping->bits, bytes = (count * bits + 7) / 8;
    uint8_t *fields = NEW_ARRAY(arena, uint8_t, bytes);
    nnc_steps steps = {0};
    nnc_group_cursor cursor = {0};
    for (size_t i = 0, current = SIZE_MAX; i < count; i++) {
        size_t group = nnc_next_group(grouping, &cursor, i);
        if (group != current)
            steps = nnc_steps_between(bounds[group], grouping->bits);
        current = group;
        fields[i * bits / 8] |= (uint8_t)(nearest_step(&steps, values[i]) << i * bits % 8);
    }
    stored->grouping = *grouping;
    add_part(arena, stored, fields, bytes);
    add_exact(arena, stored, ELEMENT_F32, bounds, 2 * nnc_group_count(grouping, count));
    return true;
}

StoredData store_data(Arena *arena, const Variable *variable)
{
    StoredData stored = {0};
    size_t count = variable_count(variable);
    if (!variable->grouping || !count ||
        !add_steps(arena, &stored, variable->grouping, variable->data, count))
        add_exact(arena, &stored, variable->element, variable->data, count);
    return stored;
}

// ---- Reading back ----

// What the runtime asks for lies within one part.
static nnc_status fetch(void *context, size_t offset, void *to, size_t bytes)
{
    const Bytes *part = ((const StoredData *)context)->parts.items;
    while (offset >= part->size)
        offset -= part++->size;
    memcpy(to, part->data + offset, bytes);
    return NNC_OK;
}

uint64_t stored_digest(const StoredData *stored, size_t variable_bytes, size_t offset, char *room)
{
    nnc_piece piece = {.offset = offset,
                       .bytes = nnc_minimum(variable_bytes - offset, NNC_PIECE_BYTES),
                       .data = room};
    nnc_read_stored((nnc_fetcher){fetch, (void *)stored}, &stored->grouping, variable_bytes, piece);
    return nnc_digest(0, room, piece.bytes);
}
