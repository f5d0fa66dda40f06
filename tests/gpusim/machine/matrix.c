// ldmatrix, stmatrix and mma.sync. A register of the warp holds a tile of 8 rows of 16 bytes:
// lane 4·row + i has the row's i-th word, which is one tf32, two 16-bit elements or four bytes.
#include "tests/gpusim/machine/formats.h"
#include "tests/gpusim/machine/handlers.h"
#include "tests/gpusim/machine/memory.h"

enum { TILE = 8, ROW_BYTES = 16, TILE_BYTES = TILE * ROW_BYTES };

static void require_whole_warp(const Warp *warp)
{
    if (warp->active != ALL_LANES)
        warp_fault(warp, __builtin_ctz(warp->active), FAULT_DIVERGENCE,
                   "divergent warp operation: it needs all 32 lanes, and has 0x%08x", warp->active);
}

static void copy_tile(void *to, const void *from, bool transposed)
{
    if (!transposed) {
        memcpy(to, from, TILE_BYTES);
        return;
    }
    for (unsigned row = 0; row < TILE; row++)
        for (unsigned column = 0; column < TILE; column++)
            ((uint16_t *)to)[row * TILE + column] = ((const uint16_t *)from)[column * TILE + row];
}

// Each of the first 8, 16 or 32 lanes gives the address of one row.
static void request_rows(Request *request, Warp *warp, const Details *details)
{
    require_whole_warp(warp);
    warp->active = ALL_LANES >> (LANES - TILE * details->count);
    request_start(request, warp, &details->address, ROW_BYTES);
    if (details->address.space == SPACE_GENERIC)
        FOR_EACH_LANE (lane, request->lanes)
            request->address[lane] -= space_window(SPACE_SHARED);
}

void run_load_matrices(Warp *warp, const Instruction *instruction)
{
    const Details *details = instruction->details;
    Request request;
    request_rows(&request, warp, details);
    shared_read(warp, &request);
    // Every lane has its values before any goes on.
    order_tick(warp->machine);
    for (unsigned i = 0; i < details->count; i++)
        copy_tile(ROW(void, warp, details->values[i]), request.data + i * TILE_BYTES,
                  instruction->immediate);
}

void run_store_matrices(Warp *warp, const Instruction *instruction)
{
    const Details *details = instruction->details;
    Request request;
    request_rows(&request, warp, details);
    for (unsigned i = 0; i < details->count; i++)
        copy_tile(request.data + i * TILE_BYTES, ROW(void, warp, details->values[i]),
                  instruction->immediate);
    shared_write(warp, &request);
}

// A's registers are its upper and lower tiles, for one stretch of k after another. B's are the
// tiles of its transpose. C and D give a lane two neighbouring columns, of the upper tile and then
// of the lower. Products are exact; hardware does not say how it rounds their sum.
ALWAYS_INLINE void multiply(Warp *warp, const Details *details, MatrixFormat format,
                            MatrixFormat right_format)
{
    unsigned columns = depth_of(format) / 2;
    warp->machine->outcome->counters.tensor_multiply_adds +=
        2 * TILE * TILE * columns * details->count;
    float sums[2][TILE * TILE];
    for (unsigned i = 0; i < 4; i++)
        for (unsigned lane = 0; lane < LANES; lane++)
            sums[i / 2][2 * lane + i % 2] =
                is_byte(format) ? 0 : ROW(float, warp, details->addend[i])[lane];

    for (unsigned stretch = 0; stretch < details->count; stretch++) {
        float left[TILE_BYTES], transposed[TILE_BYTES], right[ROW_BYTES][TILE];
        widen(transposed, ROW(void, warp, details->right[stretch]), right_format, TILE * columns);
        for (unsigned k = 0; k < columns; k++)
            for (unsigned n = 0; n < TILE; n++)
                right[k][n] = transposed[n * columns + k];
        for (unsigned half = 0; half < 2; half++) {
            widen(left, ROW(void, warp, details->left[2 * stretch + half]), format, TILE * columns);
            for (unsigned m = 0; m < TILE; m++) {
                for (unsigned k = 0; k < columns; k++) {
                    VECTORISED
                    for (unsigned n = 0; n < TILE; n++)
                        sums[half][m * TILE + n] += left[m * columns + k] * right[k][n];
                }
            }
        }
    }

    // D's registers may be any of C's.
    int32_t addends[4][LANES];
    for (unsigned i = 0; i < 4 && is_byte(format); i++)
        memcpy(addends[i], ROW(void, warp, details->addend[i]), sizeof addends[i]);
    for (unsigned i = 0; i < 4; i++)
        for (unsigned lane = 0; lane < LANES; lane++) {
            float sum = sums[i / 2][2 * lane + i % 2];
            if (is_byte(format))
                ROW(int32_t, warp, details->values[i])
            [lane] = add_to_integer(addends[i][lane], sum, details->types.saturates);
            else ROW(float, warp, details->values[i])[lane] = sum;
        }
}

void run_matrix_product(Warp *warp, const Instruction *instruction)
{
    require_whole_warp(warp);
    const Details *details = instruction->details;
    switch (details->types.left) {
    case MATRIX_F16:
        multiply(warp, details, MATRIX_F16, MATRIX_F16);
        break;
    case MATRIX_BF16:
        multiply(warp, details, MATRIX_BF16, MATRIX_BF16);
        break;
    case MATRIX_TF32:
        multiply(warp, details, MATRIX_TF32, MATRIX_TF32);
        break;
    case MATRIX_S8:
        multiply(warp, details, MATRIX_S8, details->types.right);
        break;
    case MATRIX_U8:
        multiply(warp, details, MATRIX_U8, details->types.right);
        break;
    }
}
