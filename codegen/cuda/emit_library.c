// Prints those files of device/ that some launches need, since NVRTC takes time over each.
#include "codegen/cuda/emit.h"

#include "runtime/core/random.h"
#include "support/embedded.h"

extern const EmbeddedFile cuda_device_files[];

// In the order of cuda_device_files.
enum {
    FILE_PRELUDE,
    FILE_COPIES,
    FILE_GEMM,
    FILE_FORMATS,
    FILE_MMA,
    FILE_RESIDENT,
    FILE_MMA_ROWS,
    FILE_ATTENTION_PRODUCTS,
    FILE_ATTENTION,
    FILE_PICK,
    FILE_COUNT
};

const char *format_code(OperandFormat format)
{
    static const char *const types[] = {
        [FORMAT_FULL] = NULL, [FORMAT_TF32] = "Tf32", [FORMAT_BF16] = "Bf16", [FORMAT_F16] = "F16"};
    return types[format];
}

const char *buffer_type(const Buffer *buffer)
{
    static const char *const types[] = {
        [STORED_BF16] = "Stored<Bf16>", [STORED_F16] = "Stored<F16>"};
    return buffer_is_narrow(buffer) ? types[buffer->layout.stored]
                                    : element_c_type(buffer->element);
}

void emit_device_library(Writer *writer, LaunchList launches, bool trains)
{
    bool needed[FILE_COUNT] = {[FILE_PRELUDE] = true, [FILE_PICK] = trains};
    FOR_EACH (launch, launches)
        FOR_EACH (part, launch.parts)
            FOR_EACH (schedule, part.stages) {
                needed[FILE_ATTENTION] |= schedule.kind == SCHEDULE_ATTENTION;
                needed[FILE_GEMM] |= schedule.kind == SCHEDULE_GEMM;
                needed[FILE_MMA] |= schedule.shape.format != FORMAT_FULL;
                needed[FILE_RESIDENT] |= schedule.kind == SCHEDULE_RESIDENT;
                needed[FILE_MMA_ROWS] |= schedule.resident.format != FORMAT_FULL;
            }
    FOR_EACH (launch, launches)
        FOR_EACH (argument, launch.arguments)
            needed[FILE_FORMATS] |= buffer_is_narrow(argument.buffer);
    needed[FILE_FORMATS] |= needed[FILE_MMA] || needed[FILE_MMA_ROWS] || needed[FILE_ATTENTION];
    needed[FILE_COPIES] = needed[FILE_GEMM] || needed[FILE_ATTENTION];
    needed[FILE_ATTENTION_PRODUCTS] = needed[FILE_ATTENTION];
    writer_line(writer, "constexpr int THREADS = %d;", THREADS);
    writer_line(writer, "constexpr unsigned NNC_MIX_FIRST = %#x, NNC_MIX_SECOND = %#x;",
                NNC_MIX_FIRST, NNC_MIX_SECOND);
    for (int file = 0; file < FILE_COUNT; file++)
        if (needed[file])
            writer_print(writer, "\n%s", cuda_device_files[file].text);
}
