// Recognises the grouped convolutions that a target with vectors runs as it does a depthwise one.
#include "passes/layout/groups.h"

#include "ir/tensor/words.h"

static bool is_plain_in(const IndexMap *map, int axis)
{
    int d = index_map_find(map, axis);
    return d >= 0 && index_map_plain_axis(map, d) == axis;
}

int narrow_group_axis(const Target *target, const Node *contract)
{
    if (!element_is_float(contract->element) || is_unpacked(contract->operands[1]))
        return -1;
    const IndexMap *image = &contract->maps[0], *weights = &contract->maps[1];
    int rank = contract->shape.rank;
    int64_t channels = 1;
    bool slides = false;
    for (int d = 0; d < contract->summed.rank; d++) {
        const Size *extent = contract->summed.extents[d];
        if (!size_is_constant(extent))
            return -1;
        if (is_plain_in(image, rank + d))
            channels *= extent->constant;
        else
            slides |= extent->constant > 1;
    }
    int64_t lanes = target->vector_bytes / element_bytes(contract->element);
    // The first axis counts samples or members, which never share a vector.
    for (int group = 1; slides && group + 1 < rank; group++) {
        int64_t filters = size_upper_bound(contract->shape.extents[group + 1]);
        if (is_plain_in(image, group) && is_plain_in(weights, group) &&
            size_lower_bound(contract->shape.extents[group]) > 1 &&
            index_map_find(image, group + 1) < 0 && filters > 1 && filters >= channels &&
            filters < lanes && lanes % filters == 0)
            return group;
    }
    return -1;
}
