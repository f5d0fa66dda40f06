// Bounds the indices that fusion composes.
//
// A reshape takes an index apart with a quotient and a remainder, each of which holds all of it. So
// in a chain of reshapes and transposes, indices grow exponentially, and where a value is read
// through several views, so does their number. A stored value starts both anew.
#include "ir/tensor/views.h"
#include "passes/fuse/fuser.h"

#include <string.h>

// A few reshapes and transposes in a row, as in attention or a pixel shuffle, stay well below
// these.
enum {
    LONGEST_INDEX = 64, // in size_length, over all its axes
    MOST_VIEWS = 128,   // at different indices, behind one element
};

// A walk from a value to the stored ones that it is made of, with the indices that lower.c would
// form.
typedef struct {
    Fuser *fuser;
    Table seen;
    int views;
} Probe;

bool index_is_too_long(const Index *index, const Shape *shape)
{
    // The extents are part of any index, and storing does not shorten them.
    int64_t length = 0, longest_extent = 1;
    for (int d = 0; d < shape->rank; d++) {
        length += size_length(index->at[d]);
        if (size_length(shape->extents[d]) > longest_extent)
            longest_extent = size_length(shape->extents[d]);
    }
    return length > LONGEST_INDEX * longest_extent;
}

static Index operand_index(SizePool *sizes, const Node *node, int which, const Index *index)
{
    const Shape *shape = &node->operands[which]->shape;
    Index result = {0};
    if (node->opcode == OP_RESHAPE) {
        reshape_index(sizes, &node->shape, index->at, shape, result.at);
        return result;
    }
    for (int d = 0; d < shape->rank; d++) {
        if (node->opcode != OP_VIEW && node->opcode != OP_GATHER) {
            result.at[d] = size_is(shape->extents[d], 1) ? size_constant(sizes, 0) : index->at[d];
            continue;
        }
        const IndexMap *map = &node->maps[which];
        result.at[d] = size_apply(map->index[d], index->at);
        if (map->divisor[d])
            result.at[d] = size_over(result.at[d], map->divisor[d]);
    }
    return result;
}

static bool ends_walk(const Fuser *fuser, const Node *node)
{
    return !node->operand_count || state_of(fuser, node)->site ||
           (node->opcode == OP_SCAN && recurrence_of(fuser, node));
}

static bool stays_in_bounds(Probe *probe, const Node *node, const Index *index)
{
    if (index_is_too_long(index, &node->shape))
        return false;
    const void *key[1 + MAX_RANK] = {node};
    memcpy(key + 1, index->at, sizeof index->at);
    size_t key_bytes = (size_t)(1 + node->shape.rank) * sizeof *key;
    if (ends_walk(probe->fuser, node) || table_get(&probe->seen, key, key_bytes))
        return true;
    table_put(&probe->seen, key, key_bytes, node);
    if (node->opcode == OP_VIEW && ++probe->views > MOST_VIEWS)
        return false;
    for (int i = node->opcode == OP_GATHER; i < node->operand_count; i++) { // a table is stored
        Index at = operand_index(probe->fuser->sizes, node, i, index);
        if (!stays_in_bounds(probe, node->operands[i], &at))
            return false;
    }
    return true;
}

void bound_indices(Fuser *fuser, const Node *node)
{
    if (ends_walk(fuser, node->operands[0]))
        return;
    Index index = {0};
    SymbolList axes = {0};
    for (int d = 0; d < node->shape.rank; d++)
        index.at[d] = axes_add(fuser->sizes, &axes, node->shape.extents[d]);
    if (!stays_in_bounds(&(Probe){fuser, {.arena = fuser->scratch}, 0}, node, &index))
        store(fuser, node->operands[0]);
}
