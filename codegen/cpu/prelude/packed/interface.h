// What the kernels of packed_kernels.c have in common. A kernel's own files follow, and define:
//
//   nnc_gathered       an element of the left operand, in the form that it multiplies;
//   nnc_gather_left    copies a run of elements into that form;
//   nnc_settle_LAST    (left, rows, length), if the table says so, reworks the gathered rows and
//                      returns the item's `note`;
//   nnc_multiply_LAST  (item, right) stores the item's sums, in whole pairs of vectors.
//
// LAST is the name of its last file. Where NNC_STAND_IN is 1, plain C takes the place of any
// instruction of its own.

#define NNC_OUT_OF_LINE static __attribute__((noinline, unused))

// Some rows of the left operand, and their sums. Steps count elements.
typedef struct {
    void *sums;
    const void *left;
    int64_t sums_step, left_step, rows;
    int64_t note;
} nnc_item;

// Lane by lane from the first halves of two vectors in turn, with a `start` of 0, or the second.
#define NNC_ALTERNATE(lane, start) ((start) + (lane) / 2 + (lane) % 2 * NNC_LANES)
