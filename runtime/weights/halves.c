#include "runtime/weights/halves.h"

#include "runtime/core/half.h"
#include "runtime/core/instance.h"

// From the end, so that no element is overwritten before it is read.
void nnc_widen_piece(int stored, nnc_piece piece)
{
    for (size_t i = piece.bytes / sizeof(float); stored != NNC_STORED_FULL && i-- > 0;) {
        uint16_t bits = NNC_READ_AS(uint16_t, piece.data, i);
        if (stored == NNC_STORED_BF16)
            NNC_WRITE_AS(uint32_t, piece.data, i, (uint32_t)bits << 16);
        else
            NNC_WRITE_AS(float, piece.data, i, (float)nnc_from_f16(bits));
    }
}
