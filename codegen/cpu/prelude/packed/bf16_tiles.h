// Multiplies a chunk of pairs of bf16 on AMX. Its steps fill whole tiles, and the scratch has spare
// rows up to the end of one, whose sums nothing reads.

NNC_OUT_OF_LINE void nnc_multiply_chunk(const nnc_chunk *whole)
{
    for (nnc_chunk chunk = *whole; chunk.rows > 0; nnc_drop_rows(&chunk, 2 * NNC_TILE_SIDE)) {
        const int64_t below = chunk.rows > NNC_TILE_SIDE ? NNC_TILE_SIDE : 0;
        nnc_prefetch_share(&chunk, 2 * NNC_TILE_SIDE);
        nnc_start_tiles(&chunk, below);
        nnc_add_whole_tiles(&chunk, below);
        nnc_finish_tiles(&chunk, below);
    }
}
