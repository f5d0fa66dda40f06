// Bytes by bytes on AMX, with both operands read where they lie.
//
// A tile must not reach beyond them. So the last group of rows moves up and repeats some sums, and
// the last steps move back, with zeros for the weights that were already added.

NNC_OUT_OF_LINE void nnc_multiply_byte_tiles(nnc_item item, nnc_packed right)
{
    if (item.rows < NNC_TILE_SIDE || right.count < NNC_TILE_SIDE) {
        nnc_multiply_quads(item, right);
        return;
    }
    const int64_t last = right.count - NNC_TILE_SIDE, rest = right.count % NNC_TILE_SIDE;
    nnc_vi32 last_steps[NNC_TILE_SIDE][2];
    for (int64_t column = 0; column < right.columns; column += 2 * NNC_LANES) {
        nnc_packed part = nnc_from_column(right, column);
        for (int step = 0; rest && step < NNC_TILE_SIDE; step++)
            NNC_UNROLLED for (int vector = 0; vector < 2; vector++) last_steps[step][vector] =
                step < NNC_TILE_SIDE - rest ? (nnc_vi32){0}
                                            : nnc_load_words(&part, last + step, vector);
        nnc_chunk chunk = nnc_chunk_of_words(&item, item.left_step / 4, column, &part, 0, 1);
        chunk.steps = part.count;
        while (chunk.rows > 0) {
            nnc_drop_rows(&chunk, nnc_minimum(chunk.rows - NNC_TILE_SIDE, 0));
            const int64_t below = nnc_minimum(chunk.rows - NNC_TILE_SIDE, NNC_TILE_SIDE);
            nnc_start_tiles(&chunk, below);
            nnc_add_whole_tiles(&chunk, below);
            if (rest)
                nnc_add_tiles(&chunk, below, last, (const int32_t *)last_steps, 2 * NNC_LANES);
            nnc_finish_tiles(&chunk, below);
            nnc_drop_rows(&chunk, NNC_TILE_SIDE + below);
        }
    }
}
