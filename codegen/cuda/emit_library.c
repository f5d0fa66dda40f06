// Prints those files of device/ that some launches need, since NVRTC takes time over each.
#include "codegen/cuda/families/family.h"
#include "codegen/cuda/families/slices.h"

#include "runtime/core/random.h"
#include "support/embedded.h"

extern const EmbeddedFile cuda_device_files[];

const char *format_code(OperandFormat format)
{
    static const char *const types[] = {
        [FORMAT_FULL] = NULL, [FORMAT_TF32] = "Tf32", [FORMAT_BF16] = "Bf16", [FORMAT_F16] = "F16"};
    return types[format];
}

const char *operand_format_code(OperandFormat format, const Scalar *operand)
{
    if (format != FORMAT_BYTES)
        return format_code(format);
    return is_word_of_bytes(operand) ? "U8" : "S8";
}

const char *buffer_type(const Buffer *buffer)
{
    static const char *const types[] = {[STORED_BF16] = "Stored<Bf16>",
                                        [STORED_F16] = "Stored<F16>",
                                        [STORED_U8] = "Byte",
                                        [STORED_I8] = "Small<signed char>",
                                        [STORED_U16] = "Small<unsigned short>",
                                        [STORED_I16] = "Small<short>"};
    StoredAs stored = buffer->layout.stored;
    if (stored_is_half(stored) && !buffer_is_narrow(buffer))
        stored = STORED_U16;
    return stored ? types[stored] : element_c_type(buffer->element);
}

static bool converts_halves(Arena *arena, const Stage *stage)
{
    ScalarList scalars = stage_scalars(arena, stage);
    FOR_EACH (scalar, scalars)
        if (scalar->kind == SCALAR_POINTWISE && opcode_converts_halves(scalar->opcode))
            return true;
    return false;
}

void emit_device_library(Writer *writer, LaunchList launches, bool trains)
{
    DeviceFiles needed = FILE_PRELUDE | (trains ? FILE_PICK : 0);
    FOR_EACH (launch, launches) {
        needed |= launch.cooperative ? FILE_SLICES : 0;
        FOR_EACH (part, launch.parts)
            FOR_EACH (schedule, part.stages)
                needed |= schedule.family->files(&schedule) |
                          (converts_halves(writer->arena, schedule.stage) ? FILE_FORMATS : 0);
        FOR_EACH (argument, launch.arguments)
            needed |= stored_is_half(argument.buffer->layout.stored) ? FILE_FORMATS : 0;
    }
    writer_line(writer, "constexpr int THREADS = %d;", THREADS);
    if (needed & FILE_SLICES)
        writer_line(writer, "constexpr int MOST_GROUPS = %d;", MOST_GROUPS);
    writer_line(writer, "constexpr unsigned NNC_MIX_FIRST = %#x, NNC_MIX_SECOND = %#x;",
                NNC_MIX_FIRST, NNC_MIX_SECOND);
    for (int file = 0; needed >> file; file++)
        if (needed >> file & 1)
            writer_print(writer, "\n%s", cuda_device_files[file].text);
}
