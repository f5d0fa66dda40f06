// AMX. Tiles 0 to 3 hold the sums of two groups of 16 rows and two vectors of columns, 4 and 5
// hold 16 steps of those rows, and 6 and 7 the same steps of those columns.
//
// Each task configures its thread's tiles and releases them, since the host may use them otherwise
// between two calls, and the system saves 8 KB at each switch of a thread that holds them.

enum { NNC_TILE_SIDE = 16, NNC_TILES = 8 };

#define NNC_FOR_EACH_TILE(value) value, value, value, value, value, value, value, value

// All that is not named has to be 0.
static const struct __attribute__((aligned(64))) {
    uint8_t palette, start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} nnc_tile_shapes = {.palette = 1,
                     .row_bytes = {NNC_FOR_EACH_TILE(NNC_VECTOR_BYTES)},
                     .rows = {NNC_FOR_EACH_TILE(NNC_TILE_SIDE)}};

#if NNC_STAND_IN

// With a narrower vector there are fewer columns, but still 16 steps.
static _Thread_local int32_t nnc_tiles[NNC_TILES][NNC_TILE_SIDE][NNC_TILE_SIDE];
static _Thread_local bool nnc_holds_tiles;

NNC_INLINE void nnc_hold_tiles(bool holds)
{
    if (nnc_holds_tiles == holds)
        __builtin_trap();
    nnc_holds_tiles = holds;
}

// A tile of sums is stored if `to` is set, and cleared if `from` is not.
NNC_OUT_OF_LINE void nnc_move_tile(int tile, int32_t *to, const int32_t *from, int64_t step)
{
    const size_t bytes = tile == 4 || tile == 5 ? 64 : nnc_tile_shapes.row_bytes[tile];
    if (!nnc_holds_tiles)
        __builtin_trap();
    for (int row = 0; row < nnc_tile_shapes.rows[tile]; row++)
        if (to)
            __builtin_memcpy(to + row * step, nnc_tiles[tile][row], bytes);
        else if (from)
            __builtin_memcpy(nnc_tiles[tile][row], from + row * step, bytes);
        else
            __builtin_memset(nnc_tiles[tile][row], 0, bytes);
}

NNC_OUT_OF_LINE void nnc_add_tile_product(int sums, int left, int right)
{
    for (int row = 0; row < NNC_TILE_SIDE; row++)
        for (int step = 0; step < NNC_TILE_SIDE; step++)
            NNC_UNALIGNED(nnc_vi32, nnc_tiles[sums][row]) =
                nnc_dot_product(NNC_SPLAT(nnc_vi32, nnc_tiles[left][row][step]),
                                NNC_UNALIGNED(nnc_vi32, nnc_tiles[right][step]),
                                NNC_UNALIGNED(nnc_vi32, nnc_tiles[sums][row]));
}

#define NNC_TAKE_TILES() nnc_hold_tiles(true)
#define NNC_RELEASE_TILES() nnc_hold_tiles(false)
#define NNC_CLEAR_TILE(tile) nnc_move_tile(tile, NULL, NULL, 0)
#define NNC_LOAD_TILE(tile, from, step) nnc_move_tile(tile, NULL, from, step)
#define NNC_STORE_TILE(tile, to, step) nnc_move_tile(tile, to, NULL, step)
#define NNC_ADD_TILE_PRODUCT(sums, left, right) nnc_add_tile_product(sums, left, right)

#else

_Static_assert(NNC_LANES == NNC_TILE_SIDE && sizeof nnc_tile_shapes == 64, "tiles need AVX-512");

// The C compiler does not know the tiles, so it must keep these in order.
#define NNC_TAKE_TILES() __asm__ volatile("ldtilecfg %0" : : "m"(nnc_tile_shapes) : "memory")
#define NNC_RELEASE_TILES() __asm__ volatile("tilerelease" : : : "memory")
#define NNC_CLEAR_TILE(tile) __asm__ volatile("tilezero %%tmm" #tile : : : "memory")
#define NNC_LOAD_TILE(tile, from, step) \
    __asm__ volatile("tileloadd (%0,%1,4), %%tmm" #tile : : "r"(from), "r"(step) : "memory")
#define NNC_STORE_TILE(tile, to, step) \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,4)" : : "r"(to), "r"(step) : "memory")
#define NNC_ADD_TILE_PRODUCT(sums, left, right)                                           \
    __asm__ volatile(NNC_TILE_INSTRUCTION " %%tmm" #right ", %%tmm" #left ", %%tmm" #sums \
                     :                                                                    \
                     :                                                                    \
                     : "memory")

#endif

// In these, the second group of rows starts `below` rows after the first. With 0 there is none.

NNC_INLINE void nnc_start_tiles(const nnc_chunk *chunk, int64_t below)
{
    const int32_t *upper = chunk->sums, *lower = upper + below * chunk->sums_step;
    if (!chunk->adds) {
        NNC_CLEAR_TILE(0);
        NNC_CLEAR_TILE(1);
        NNC_CLEAR_TILE(2);
        NNC_CLEAR_TILE(3);
        return;
    }
    NNC_LOAD_TILE(0, upper, chunk->sums_step);
    NNC_LOAD_TILE(1, upper + NNC_LANES, chunk->sums_step);
    if (below) {
        NNC_LOAD_TILE(2, lower, chunk->sums_step);
        NNC_LOAD_TILE(3, lower + NNC_LANES, chunk->sums_step);
    }
}

// Adds the 16 steps from `first` on, whose right operand starts at `right`.
NNC_INLINE void nnc_add_tiles(const nnc_chunk *chunk, int64_t below, int64_t first,
                              const int32_t *right, int64_t right_step)
{
    NNC_LOAD_TILE(4, chunk->left + first, chunk->left_step);
    NNC_LOAD_TILE(6, right, right_step);
    NNC_ADD_TILE_PRODUCT(0, 4, 6);
    NNC_LOAD_TILE(7, right + NNC_LANES, right_step);
    NNC_ADD_TILE_PRODUCT(1, 4, 7);
    if (below) {
        NNC_LOAD_TILE(5, chunk->left + below * chunk->left_step + first, chunk->left_step);
        NNC_ADD_TILE_PRODUCT(2, 5, 6);
        NNC_ADD_TILE_PRODUCT(3, 5, 7);
    }
}

// Adds all the chunk's steps that fill a tile.
NNC_INLINE void nnc_add_whole_tiles(const nnc_chunk *chunk, int64_t below)
{
    for (int64_t step = 0; step + NNC_TILE_SIDE <= chunk->steps; step += NNC_TILE_SIDE)
        nnc_add_tiles(chunk, below, step, chunk->right + step * chunk->right_step,
                      chunk->right_step);
}

NNC_INLINE void nnc_finish_tiles(const nnc_chunk *chunk, int64_t below)
{
    int32_t *upper = chunk->sums, *lower = upper + below * chunk->sums_step;
    NNC_STORE_TILE(0, upper, chunk->sums_step);
    NNC_STORE_TILE(1, upper + NNC_LANES, chunk->sums_step);
    if (below) {
        NNC_STORE_TILE(2, lower, chunk->sums_step);
        NNC_STORE_TILE(3, lower + NNC_LANES, chunk->sums_step);
    }
}
