// Tarjan's strongly connected components, which come out with their operands first.
#include "ir/tensor/recurrence.h"

#include "ir/tensor/attention.h"
#include "ir/tensor/views.h"

#include <assert.h>
#include <stdlib.h>

typedef struct {
    Node *node;
    int next_operand;
} Frame;

typedef struct {
    Arena *arena;
    const Module *module;
    Recurrences found;
    int *number, *lowest; // by node id; numbers start at 1
    bool *placed;
    int counter;
    NodeList open;
} CycleFinder;

static int step_axis_after(SizePool *pool, const Node *node, int which, int operand_axis)
{
    if (node->opcode == OP_RESHAPE) {
        AxisRun runs[MAX_RANK];
        int count = reshape_runs(pool, &node->operands[0]->shape, &node->shape, runs);
        for (const AxisRun *run = runs; run < runs + count; run++)
            if (run->from_begin == operand_axis && run->from_end == operand_axis + 1 &&
                run->to_end == run->to_begin + 1)
                return run->to_begin;
        return -1;
    }
    if (opcode_has_maps(node->opcode) && node->opcode != OP_SCATTER_ADD) {
        int axis = index_map_plain_axis(&node->maps[which], operand_axis);
        return axis < node->shape.rank ? axis : -1;
    }
    bool mixes_steps =
        node->opcode == OP_SCATTER_ADD ||
        (node->opcode == OP_REDUCE && node->axes >> operand_axis & 1) ||
        (node->opcode == OP_ATTEND && operand_axis >= node->shape.rank + GROUP_AXIS) ||
        (node->opcode == OP_CONCAT && node->axis == operand_axis);
    return mixes_steps ? -1 : operand_axis;
}

// The axis along which the node's operands on the cycle have their steps, or -1 unless they agree.
static int inherited_step_axis(const CycleFinder *finder, const Node *node)
{
    const Recurrences *found = &finder->found;
    int axis = -1;
    for (int i = 0; i < node->operand_count; i++) {
        int id = node->operands[i]->id;
        if (found->recurrence_of[id] != found->recurrence_of[node->id])
            continue;
        int its = step_axis_after(finder->module->sizes, node, i, found->step_axis[id]);
        if (its < 0 || (axis >= 0 && its != axis))
            return -1;
        axis = its;
    }
    return axis;
}

// Returns a node that mixes the steps, or NULL.
static const Node *find_step_axes(CycleFinder *finder, const Recurrence *recurrence)
{
    const Node *scan = recurrence->scan;
    FOR_EACH (node, recurrence->nodes) {
        int axis = node->opcode != OP_SCAN          ? inherited_step_axis(finder, node)
                   : node->reverse == scan->reverse ? node->axis
                                                    : -1;
        if (axis < 0 || node->shape.extents[axis] != scan->shape.extents[scan->axis])
            return node;
        finder->found.step_axis[node->id] = axis;
    }
    FOR_EACH (node, recurrence->nodes)
        if (node->opcode == OP_SCAN && inherited_step_axis(finder, node) != node->axis)
            return node;
    return NULL;
}

static int compare_ids(const void *left, const void *right)
{
    return (*(Node *const *)left)->id - (*(Node *const *)right)->id;
}

static void close_component(CycleFinder *finder, const Node *root)
{
    Arena *arena = finder->arena;
    size_t first = finder->open.count;
    assert(first && finder->open.items);
    while (finder->open.items[--first] != root)
        continue;
    size_t count = finder->open.count - first;
    Node **nodes = finder->open.items + first;
    finder->open.count = first;
    qsort(nodes, count, sizeof *nodes, compare_ids);

    bool cyclic = count > 1 || (root->opcode == OP_SCAN && root->operands[1] == root);
    Recurrence *recurrence = cyclic ? NEW(arena, Recurrence) : NULL;
    for (size_t i = 0; i < count; i++) {
        finder->placed[nodes[i]->id] = true;
        finder->found.recurrence_of[nodes[i]->id] = recurrence;
        LIST_PUSH(arena, finder->found.order, nodes[i]);
        if (recurrence)
            LIST_PUSH(arena, recurrence->nodes, nodes[i]);
    }
    if (recurrence) {
        FOR_EACH_REVERSED (node, recurrence->nodes)
            if (node->opcode == OP_SCAN)
                recurrence->scan = node;
        if (!finder->found.mixing)
            finder->found.mixing = find_step_axes(finder, recurrence);
    }
}

static void search_from(CycleFinder *finder, Node *start)
{
    Arena *arena = finder->arena;
    LIST(Frame) frames = {0};
    LIST_PUSH(arena, frames, (Frame){start, 0});
    while (frames.count) {
        Frame *frame = &LIST_LAST(frames);
        Node *node = frame->node;
        int *lowest = &finder->lowest[node->id];
        if (!finder->number[node->id]) {
            *lowest = finder->number[node->id] = ++finder->counter;
            LIST_PUSH(arena, finder->open, node);
        }
        if (frame->next_operand == node->operand_count) {
            frames.count--;
            if (*lowest == finder->number[node->id])
                close_component(finder, node);
            continue;
        }
        Node *operand = node->operands[frame->next_operand];
        if (!finder->number[operand->id]) {
            LIST_PUSH(arena, frames, (Frame){operand, 0});
            continue;
        }
        if (!finder->placed[operand->id] && finder->lowest[operand->id] < *lowest)
            *lowest = finder->lowest[operand->id];
        frame->next_operand++;
    }
}

Recurrences find_recurrences(Arena *arena, const Module *module, const Function *function)
{
    size_t count = function->nodes.count;
    CycleFinder finder = {
        .arena = arena,
        .module = module,
        .found = {.recurrence_of = NEW_ARRAY(arena, Recurrence *, count),
                  .step_axis = NEW_ARRAY(arena, int, count)},
        .number = NEW_ARRAY(arena, int, count),
        .lowest = NEW_ARRAY(arena, int, count),
        .placed = NEW_ARRAY(arena, bool, count),
    };
    FOR_EACH (node, function->nodes)
        if (!finder.number[node->id])
            search_from(&finder, node);
    return finder.found;
}
