// Multiplies a chunk of pairs of bf16 in vectors.

NNC_OUT_OF_LINE void nnc_multiply_chunk(const nnc_chunk *chunk)
{
    nnc_multiply_blocks(*chunk, nnc_dot_product, true);
}
