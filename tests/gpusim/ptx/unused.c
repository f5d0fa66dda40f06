// Finds the elements of vector loads that nothing uses. NVRTC widens three neighbouring loads to a
// vector of four, so the program never asked for the last, which may hold anything.
#include "tests/gpusim/ptx/decoder.h"

static unsigned *mentions_of(Decoder *decoder, Row row)
{
    unsigned *count = table_get(&decoder->mentions, &row, sizeof row);
    if (!count) {
        count = NEW(decoder->arena, unsigned);
        table_put(&decoder->mentions, &row, sizeof row, count);
    }
    return count;
}

void note_mention(Decoder *decoder, Location value)
{
    if (value.width)
        ++*mentions_of(decoder, value.row);
}

void find_unused_elements(Decoder *decoder)
{
    FOR_EACH (load, decoder->vector_loads) {
        unsigned bytes = load.details->element_bytes;
        FOR_EACH (target, load.targets.items)
            if (target->kind == OPERAND_SINK || *mentions_of(decoder, target->value.row) == 1)
                load.details->unused_bytes |= ((1U << bytes) - 1) << (target_index * bytes);
    }
}
