// Copies elements between row-major order and the layout that the CPU's kernels read.
#include "runtime/core/instance.h"

// Elements that follow each other in row-major order, and lie evenly apart when packed.
typedef struct {
    int64_t offset, stride, count;
} Run;

static Run run_from(const nnc_packing *packing, int64_t element)
{
    Run run = {.stride = packing->strides[packing->rank - 1]};
    for (int axis = packing->rank - 1; axis >= 0; axis--) {
        int64_t index = element % packing->extents[axis], left = packing->extents[axis] - index;
        element /= packing->extents[axis];
        if (axis == packing->panel_axis) {
            run.offset += index / packing->panel * packing->panel_stride;
            index %= packing->panel;
            left = nnc_minimum(left, packing->panel - index);
        }
        run.offset += index * packing->strides[axis];
        run.count = axis == packing->rank - 1 ? left : run.count;
    }
    return run;
}

static void copy_strided(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                         int64_t count, size_t width)
{
    if (width == sizeof(uint32_t))
        for (int64_t i = 0; i < count; i++)
            NNC_WRITE_AS(uint32_t, to, i * to_stride, NNC_READ_AS(uint32_t, from, i * from_stride));
    else
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * to_stride * width, from + i * from_stride * width, width);
}

static void move(const nnc_instance *instance, char *derived, nnc_piece piece, bool packs)
{
    const nnc_packing *packing = instance->program->usages[piece.variable].packing;
    size_t width = nnc_element_bytes(instance->descriptor->variables[piece.variable].element);
    for (size_t done = 0; done < piece.bytes;) {
        Run run = run_from(packing, (int64_t)((piece.offset + done) / width));
        int64_t count = nnc_minimum(run.count, (int64_t)((piece.bytes - done) / width));
        char *packed = derived + packing->offset + run.offset * width;
        if (packs)
            copy_strided(packed, run.stride, piece.data + done, 1, count, width);
        else
            copy_strided(piece.data + done, 1, packed, run.stride, count, width);
        done += count * width;
    }
}

static void pack_from_arenas(nnc_instance *instance)
{
    for (int i = 0; i < instance->model->variable_count; i++) {
        const nnc_variable *weight = &instance->descriptor->variables[i];
        if (instance->program->usages[i].packing)
            move(instance, instance->call.arenas[NNC_ARENA_DERIVED],
                 (nnc_piece){i, 0, weight->bytes, nnc_address_of(instance, weight)}, true);
    }
}

const nnc_packing_calls nnc_packing_code = {move, pack_from_arenas};
