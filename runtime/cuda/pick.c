// Gathers rows within the GPU's memory, so that shuffled training data can stay there.
#include "runtime/cuda/device.h"

// As in codegen/cuda/device/pick.cuh.
enum { ROWS_IN_ARGUMENTS = 256, THREADS = 256 };

static nnc_status pick(nnc_instance *instance, char *to, const char *from, size_t row_bytes,
                       const int64_t *rows, int64_t count)
{
    if (count <= 0)
        return NNC_OK;
    int32_t bytes = (int32_t)row_bytes, few[ROWS_IN_ARGUMENTS] = {0};
    char *many = NULL;
    if (count > ROWS_IN_ARGUMENTS) {
        NNC_TRY(nnc_reserve(instance, &instance->picked_rows, count * sizeof *rows));
        many = instance->picked_rows.data;
        NNC_TRY(nnc_transfer(instance, NNC_TO_DEVICE, many, rows, count * sizeof *rows));
    }
    for (int64_t i = 0; !many && i < count; i++)
        few[i] = (int32_t)rows[i];
    nnc_launch launch = {
        .kernel = instance->model->cuda->kernel_count - 1, .blocks = count, .threads = THREADS};
    return nnc_gpu_launch(instance->gpu, &launch, (void *[]){&to, &from, &bytes, &many, few});
}

nnc_status nnc_pick_rows(nnc_instance *instance, void *to, const void *from, size_t row_bytes,
                         const int64_t *rows, int64_t count)
{
    NNC_REQUIRE(instance, "the model");
    NNC_REQUIRE(to && from && rows, "a pointer to rows");
    if (!instance->gpu)
        return nnc_pick_rows_refused(instance, to, from, row_bytes, rows, count);
    if (row_bytes > INT32_MAX)
        return NNC_FAIL(NNC_ERROR_ARGUMENT, "rows must be under 2 GB");
    for (int64_t i = 0; i < count; i++)
        if (rows[i] < 0 || rows[i] > INT32_MAX)
            return NNC_FAIL(NNC_ERROR_ARGUMENT, "row numbers must be from 0 to 2^31 - 1");
    NNC_TRY(nnc_enter(instance));
    return nnc_leave(instance, pick(instance, to, from, row_bytes, rows, count));
}
