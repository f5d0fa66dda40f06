// The arithmetic of wgmma, and the layouts that its descriptors name. A is 64 rows of 32 bytes, of
// which each warp has 16. Shared memory is read in chunks of 16 bytes.
#include "tests/gpusim/machine/formats.h"
#include "tests/gpusim/machine/handlers.h"
#include "tests/gpusim/machine/memory.h"

enum { WARP_ROWS = 16, CORE = 8, MAX_DEPTH = 32, MAX_CHUNKS = 2 * MAX_PRODUCT_COLUMNS };

typedef struct {
    uint32_t start, leading, stride;
    uint32_t swizzle; // the bytes of a swizzled row, or 0
} Descriptor;

static Descriptor descriptor_in(const Warp *warp, Row row)
{
    static const uint32_t swizzles[] = {0, 128, 64, 32};
    uint64_t bits = ROW(uint64_t, warp, row)[0];
    if (bits >> 49 & 7)
        warp_fault(warp, 0, FAULT_ILLEGAL, "a descriptor with a base offset is not simulated");
    return (Descriptor){(bits & 0x3fff) * CHUNK, (bits >> 16 & 0x3fff) * CHUNK,
                        (bits >> 32 & 0x3fff) * CHUNK, swizzles[bits >> 62]};
}

// A chunk runs along k. Eight lines (rows of A, or columns of B) lie together.
static uint32_t chunk_along_depth(Descriptor layout, unsigned line, unsigned half)
{
    uint32_t group = layout.start + line / CORE * layout.stride;
    if (!layout.swizzle)
        return group + line % CORE * CHUNK + half * layout.leading;
    return swizzled(group + line % CORE * layout.swizzle + half * CHUNK, layout.swizzle);
}

// Transposed, a chunk holds eight lines at one k, and eight values of k lie together.
static uint32_t chunk_across_lines(Descriptor layout, unsigned group, unsigned k)
{
    if (!layout.swizzle)
        return layout.start + group * layout.stride + k % CORE * CHUNK + k / CORE * layout.leading;
    unsigned groups = layout.swizzle / CHUNK;
    return swizzled(layout.start + group / groups * layout.leading + group % groups * CHUNK +
                        k / CORE * layout.stride + k % CORE * layout.swizzle,
                    layout.swizzle);
}

// Eight lines of an operand, by k and then by line.
typedef float Panel[MAX_DEPTH][CORE];

typedef struct {
    Row descriptor;
    MatrixFormat format;
    unsigned first_line, line_count;
    bool is_transposed;
} Part;

static void read_panels(Warp *warp, const Knowledge *known, Part part, Panel *panels)
{
    MatrixFormat format = part.format;
    Descriptor layout = descriptor_in(warp, part.descriptor);
    uint32_t addresses[MAX_CHUNKS];
    unsigned count = 2 * part.line_count, depth = depth_of(format);
    for (unsigned i = 0; i < count; i++)
        addresses[i] =
            part.is_transposed
                ? chunk_across_lines(layout, part.first_line / CORE + i / depth, i % depth)
                : chunk_along_depth(layout, part.first_line + i / 2, i % 2);
    _Alignas(64) unsigned char chunks[MAX_CHUNKS][CHUNK];
    shared_read_chunks(warp, 0, known, READER_PRODUCTS + warp->number / GROUP_WARPS, addresses,
                       count, chunks);

    for (unsigned panel = 0; panel < part.line_count / CORE; panel++) {
        float values[CORE * MAX_DEPTH];
        const void *from = chunks[panel * 2 * CORE];
        widen(part.is_transposed ? panels[panel][0] : values, from, format, CORE * depth);
        for (unsigned k = 0; k < depth && !part.is_transposed; k++)
            for (unsigned line = 0; line < CORE; line++)
                panels[panel][k][line] = values[line * depth + k];
    }
}

// As for mma.sync, the registers are the upper and lower tiles of one half of k, then of the other.
static void gather_panels(const Warp *warp, const WarpgroupProduct *product, Panel panels[2])
{
    unsigned half = depth_of(product->types.left) / 2;
    for (unsigned i = 0; i < MAX_VECTOR; i++) {
        float values[CORE * MAX_DEPTH / 2];
        widen(values, ROW(void, warp, product->left[i]), product->types.left, CORE * half);
        for (unsigned k = 0; k < half; k++)
            for (unsigned line = 0; line < CORE; line++)
                panels[i % 2][i / 2 * half + k][line] = values[line * half + k];
    }
}

// What each lane multiplies by, for each k.
typedef struct {
    _Alignas(64) float at[MAX_DEPTH][LANES];
} Factors;

static void accumulate(float *sums, const Factors *left, const Factors *right, unsigned depth)
{
    float totals[LANES];
    memcpy(totals, sums, sizeof totals);
    for (unsigned k = 0; k < depth; k++) {
        VECTORISED
        for (unsigned lane = 0; lane < LANES; lane++)
            totals[lane] += left->at[k][lane] * right->at[k][lane];
    }
    memcpy(sums, totals, sizeof totals);
}

static void accumulate_integers(int32_t *sums, const Factors *left, const Factors *right,
                                bool saturates)
{
    float totals[LANES] = {0};
    accumulate(totals, left, right, MAX_DEPTH);
    for (unsigned lane = 0; lane < LANES; lane++)
        sums[lane] = add_to_integer(sums[lane], totals[lane], saturates);
}

// Lane 4·row + i has columns 2·i and 2·i + 1 of each eight: two registers for that row of the
// warp's upper tile, then two for the lower. Each sum is rounded after each product, as for
// mma.sync.
static void multiply(Warp *warps, const WarpgroupProduct *product, Panel *left, Panel *right)
{
    unsigned depth = depth_of(product->types.left);
    Factors rows[2 * GROUP_WARPS], columns;
    for (unsigned tile = 0; tile < 2 * GROUP_WARPS; tile++)
        for (unsigned k = 0; k < depth; k++)
            for (unsigned lane = 0; lane < LANES; lane++)
                rows[tile].at[k][lane] = left[tile][k][lane / 4];
    for (unsigned panel = 0; panel < product->columns / CORE; panel++) {
        for (unsigned odd = 0; odd < 2; odd++) {
            for (unsigned k = 0; k < depth; k++) {
                const float *from = right[panel][k] + odd;
                float four[] = {from[0], from[2], from[4], from[6]};
                for (unsigned lane = 0; lane < LANES; lane += 4)
                    memcpy(&columns.at[k][lane], four, sizeof four);
            }
            for (unsigned tile = 0; tile < 2 * GROUP_WARPS; tile++) {
                void *sums =
                    ROW(void, &warps[tile / 2], product->sums[4 * panel + tile % 2 * 2 + odd]);
                if (is_byte(product->types.left))
                    accumulate_integers(sums, &rows[tile], &columns, product->types.saturates);
                else
                    accumulate(sums, &rows[tile], &columns, depth);
            }
        }
    }
}

void wgmma_multiply(Warp *warps, const Instruction *instruction)
{
    const WarpgroupProduct *product = instruction->product;
    Panel left[2 * GROUP_WARPS], right[MAX_PRODUCT_COLUMNS / CORE];
    // A warp reads only its own rows of A, but every warp must be able to see all of B.
    Knowledge common = warps[0].known;
    for (unsigned i = 0; i < GROUP_WARPS; i++) {
        Warp *warp = &warps[i];
        knowledge_meet(&common, &warp->known);
        Part rows = {instruction->a, product->types.left, i * WARP_ROWS, WARP_ROWS,
                     product->transposes_left};
        if (product->left_is_in_registers)
            gather_panels(warp, product, &left[2 * i]);
        else
            read_panels(warp, &warp->known, rows, &left[2 * i]);
        for (unsigned k = 0; k < product->columns / 2 && !PREDICATE(warp, instruction->c); k++)
            memset(ROW(float, warp, product->sums[k]), 0, LANES * sizeof(float));
    }
    Part columns = {instruction->b, product->types.right, 0, product->columns,
                    product->transposes_right};
    read_panels(warps, &common, columns, right);
    multiply(warps, product, left, right);
    warps->machine->outcome->counters.tensor_multiply_adds +=
        GROUP_WARPS * WARP_ROWS * product->columns * depth_of(product->types.left);
}
