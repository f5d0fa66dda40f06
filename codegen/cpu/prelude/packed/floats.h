// Multiplies a chunk that was widened to f32.

static inline nnc_vi32 nnc_add_float_products(nnc_vi32 left, nnc_vi32 right, nnc_vi32 sums)
{
    return (nnc_vi32)nnc_fma((nnc_vector)left, (nnc_vector)right, (nnc_vector)sums);
}

NNC_OUT_OF_LINE void nnc_multiply_chunk(const nnc_chunk *chunk)
{
    nnc_multiply_blocks(*chunk, nnc_add_float_products, true);
}
