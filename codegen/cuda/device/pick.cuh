// Gathers a batch from samples that stay on the device (nnc_pick_rows in the runtime). A few row
// numbers travel as arguments, which spares an upload.

struct PickedRows {
    int number[256];
};

extern "C" __global__ void pick_rows(char *to, const char *from, int bytes, const int64_t *many, PickedRows few)
{
    to += (int64_t)blockIdx.x * bytes;
    from += (many ? many[blockIdx.x] : few.number[blockIdx.x]) * bytes;
    // Rows of 8-bit and 16-bit elements may start anywhere.
    const int words = ((size_t)to | (size_t)from) % 4 ? 0 : bytes / 4;
    for (int word = threadIdx.x; word < words; word += blockDim.x)
        ((int *)to)[word] = ((const int *)from)[word];
    for (int64_t byte = 4 * words + threadIdx.x; byte < bytes; byte += blockDim.x)
        to[byte] = from[byte];
}
