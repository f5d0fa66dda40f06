// Weights of 8 or 4 bits, which lie in words with the first in the lowest bits.

// A thread loads a word's inputs in runs of four. With eight fields, half of the threads begin with the
// second run, so that eight neighbours cover all the banks of shared memory.
template <int FIELDS> DEVICE int first_field()
{
    return FIELDS == 8 ? threadIdx.x & 4 : 0;
}

// The sum of `inputs` times the word's fields less `zero`. The GPU converts integers slowly, so a
// field becomes the last digits of the float 2^23 instead, which the subtraction takes away exactly.
template <int FIELDS> DEVICE float weigh_by_fields(const float (&inputs)[FIELDS], unsigned word, int zero)
{
    constexpr unsigned MASK = FIELDS == 4 ? ~0u : 0x0f0f0f0f;
    constexpr int IN_BYTE = FIELDS / 4;
    const unsigned offset = 0x4b000000 | zero; // it differs from 2^23 in its lowest byte only
    word = __funnelshift_r(word, word, 4 * first_field<FIELDS>());
    float sum = 0;
#pragma unroll
    for (int field = 0; field < FIELDS; field++) {
        const unsigned bytes = word >> field % IN_BYTE * 4 & MASK;
        const float raised = __uint_as_float(__byte_perm(bytes, offset, 0x7650 + field / IN_BYTE));
        sum = fma(inputs[field], raised - __uint_as_float(offset), sum);
    }
    return sum;
}
