#include "codegen/cpu/packed_kernels.h"

#include "runtime/core/extensions.h"
#include "support/embedded.h"
#include "support/writer.h"

#include <string.h>

extern const EmbeddedFile cpu_packed[];

enum { TILE_SIDE = 16 };

#define BYTES(files) "words bytes " files, OPERANDS_BYTES
#define IN_PLACE .gathered_bytes = 1, .reads_in_place = true
#define HALVES(files) files " gather_halves halves", OPERANDS_HALVES

// The best first. The last for each kind of operands runs anywhere.
// clang-format off
static const PackedKernel table[] = {
    {"widened",     "words floats widened", OPERANDS_WIDENED, .gathered_bytes = 4,
                                                              .reads_in_place = true},
    {"fixed_row",   "words fixed_row",      OPERANDS_ONE_ROW, .gathered_bytes = 4},

    {"amx_int8",    BYTES("quads tiles byte_tiles"), NNC_AMX | NNC_AVX512_VNNI,
                                                     "vpdpbusd", "tdpbusd", IN_PLACE},
    {"avx512_vnni", BYTES("quads"),          NNC_AVX512_VNNI, "vpdpbusd",         IN_PLACE},
    {"avx_vnni",    BYTES("quads"),          NNC_AVX_VNNI,    "%{vex%} vpdpbusd", IN_PLACE},
    {"usdot",       BYTES("quads"),          NNC_ARM_I8MM,    "usdot",            IN_PLACE,
                                             .flag = "-march=armv8.2-a+i8mm"},
    {"udot",        BYTES("unsigned_quads"), NNC_ARM_DOT,     "udot",             IN_PLACE,
                                             .flag = "-march=armv8.2-a+dotprod"},
    {"quads",       BYTES("quads"),             .feature = "avx2", .spare_registers = 2, IN_PLACE,
                                                .needs_small_weights = true},
    {"split",       BYTES("quads pairs octets split"),
                                                .feature = "avx2", .spare_registers = 2,
                                                .gathered_bytes = 2, .settles = true},
    {"pairs",       BYTES("pairs"),             .spare_registers = 1,
                                                .gathered_bytes = 2, .settles = true},

    {"amx_bf16",    HALVES("bf16 tiles bf16_tiles"), NNC_AMX | NNC_AVX512_BF16,
                                                 "vdpbf16ps", "tdpbf16ps", .gathered_bytes = 2},
    {"avx512_bf16", HALVES("bf16 bf16_pairs"),   NNC_AVX512_BF16, "vdpbf16ps", .gathered_bytes = 2},
    {"bfmmla",      HALVES("bf16 bf16_squares"), NNC_ARM_BF16,    "bfmmla",    .gathered_bytes = 2,
                                                 .flag = "-march=armv8.2-a+bf16"},
    {"floats",      HALVES("floats"),            .gathered_bytes = 4},
};
// clang-format on

const PackedKernel *packed_stand_in(void)
{
    const char *name = getenv("NNC_STAND_IN");
    for (size_t i = 0; name && i < COUNT_OF(table); i++)
        if (strcmp(name, table[i].name) == 0)
            return &table[i];
    return NULL;
}

static bool has_feature(const Processor *processor, const char *wanted)
{
    for (const char *const *feature = processor->features; *feature; feature++)
        if (strcmp(*feature, wanted) == 0)
            return true;
    return false;
}

static bool suits(const PackedKernel *kernel, unsigned extensions, PackedProduct product)
{
    return kernel->operands == product.operands && !(kernel->extensions & ~extensions) &&
           (product.has_small_weights || !kernel->needs_small_weights) &&
           (product.most_rows >= TILE_SIDE || !kernel->tile_instruction);
}

const PackedKernel *packed_kernel_for(const Processor *processor, unsigned extensions,
                                      PackedProduct product)
{
    const PackedKernel *kernel = packed_stand_in();
    if (kernel && suits(kernel, extensions, product))
        return kernel;
    for (kernel = table; !suits(kernel, extensions, product) ||
                         (kernel->feature && !has_feature(processor, kernel->feature));)
        kernel++;
    return kernel;
}

// That the vector registers hold sums for, with two vectors of columns.
static int register_rows(const PackedKernel *kernel, const Processor *processor)
{
    enum { OPERAND_REGISTERS = 3, MOST_ROWS = 12 };
    int rows = (processor->registers - OPERAND_REGISTERS - kernel->spare_registers) / 2;
    return rows < MOST_ROWS ? rows : MOST_ROWS;
}

int packed_block_rows(const PackedKernel *kernel, const Processor *processor)
{
    return kernel->tile_instruction ? TILE_SIDE : register_rows(kernel, processor);
}

const char *packed_kernel_suffix(const PackedKernel *kernel)
{
    return strrchr(kernel->files, ' ') + 1;
}

static void write_files(Writer *writer, const char *names)
{
    do {
        int length = (int)strcspn(names, " ");
        const char *path =
            arena_format(writer->arena, "codegen/cpu/prelude/packed/%.*s.h", length, names);
        const EmbeddedFile *file = cpu_packed;
        while (strcmp(file->path, path) != 0)
            file++;
        writer_print(writer, "\n%s", file->text);
        names += length;
    } while (*names++);
}

const char *packed_kernel_source(Arena *arena, const PackedKernel *kernel,
                                 const Processor *processor)
{
    Writer writer = {.arena = arena};
    writer_line(&writer, "#define NNC_BLOCK_ROWS %d", register_rows(kernel, processor));
    writer_line(&writer, "#define NNC_GATHERED_BYTES %d", kernel->gathered_bytes);
    writer_line(&writer, "#define NNC_STAND_IN %d", packed_stand_in() != NULL);
    if (kernel->instruction)
        writer_line(&writer, "#define NNC_INSTRUCTION \"%s\"", kernel->instruction);
    if (kernel->tile_instruction)
        writer_line(&writer, "#define NNC_TILE_INSTRUCTION \"%s\"", kernel->tile_instruction);
    write_files(&writer, "interface blocks");
    write_files(&writer, kernel->files);
    return writer_text(&writer);
}
