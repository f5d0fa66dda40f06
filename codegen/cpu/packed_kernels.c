#include "codegen/cpu/packed_kernels.h"

#include "support/embedded.h"

#include <stdlib.h>
#include <string.h>

extern const EmbeddedFile cpu_packed[];

// The best first. The last for each kind of operands runs anywhere.
// clang-format off
static const PackedKernel table[] = {
    {"widened",   NULL,   OPERANDS_WIDENED, 4, 1, .reads_in_place = true, .expands = true},
    {"fixed_row", NULL,   OPERANDS_ONE_ROW, 4, .spare_registers = 0},
    {"quads",     "avx2", OPERANDS_BYTES,   1, 2, .reads_in_place = true, .expands = true,
                                                  .needs_small_weights = true},
    {"pairs",     NULL,   OPERANDS_BYTES,   2, 1, .expands = true},
};
// clang-format on

// Then plain C takes the place of its instructions, so that any machine can test it.
static bool stands_in(const PackedKernel *kernel)
{
    const char *name = getenv("NNC_STAND_IN");
    return name && strcmp(name, kernel->name) == 0;
}

static bool has_feature(const Processor *processor, const char *wanted)
{
    for (const char *const *feature = processor->features; *feature; feature++)
        if (strcmp(*feature, wanted) == 0)
            return true;
    return false;
}

const PackedKernel *packed_kernel_for(const Processor *processor, PackedOperands operands,
                                      bool has_small_weights)
{
    const PackedKernel *best = NULL;
    for (const PackedKernel *kernel = table; kernel < table + COUNT_OF(table); kernel++)
        if (kernel->operands == operands && (has_small_weights || !kernel->needs_small_weights) &&
            (stands_in(kernel) ||
             (!best && (!kernel->feature || has_feature(processor, kernel->feature)))))
            best = kernel;
    return best;
}

int packed_block_rows(const PackedKernel *kernel, const Processor *processor)
{
    enum { OPERAND_REGISTERS = 3, MOST_ROWS = 12 };
    int rows = (processor->registers - OPERAND_REGISTERS - kernel->spare_registers) / 2;
    return rows < MOST_ROWS ? rows : MOST_ROWS;
}

static const char *file_text(Arena *arena, const char *name)
{
    const char *path = arena_format(arena, "codegen/cpu/prelude/packed/%s.h", name);
    const EmbeddedFile *file = cpu_packed;
    while (strcmp(file->path, path) != 0)
        file++;
    return file->text;
}

const char *packed_kernel_source(Arena *arena, const PackedKernel *kernel,
                                 const Processor *processor)
{
    return arena_format(
        arena, "#define NNC_BLOCK_ROWS %d\n#define NNC_STAND_IN %d\n\n%s\n%s\n%s",
        packed_block_rows(kernel, processor), stands_in(kernel), file_text(arena, "interface"),
        kernel->expands ? file_text(arena, "expanded") : "", file_text(arena, kernel->name));
}
