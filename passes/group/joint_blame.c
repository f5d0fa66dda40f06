// Reshapes the update for joint_update.c, so that its trial needs no reduction for each parameter.
//
// The greatest blame of all (passes/train/flaws.h) is taken over one buffer, which element-wise
// stages fill. A maximum is the same in any order, so the result does not change.
#include "passes/planner.h"
#include "passes/rewrite.h"

enum {
    // Each block of the last kernel reads all the values: 128 for each thread cost about a launch.
    MOST_UNCHUNKED = 1 << 15,
    MOST_CHUNKS = 256,     // beyond that, it reads their maxima instead, one for each thread
    CHUNK_MULTIPLE = 1024, // a vector of four for each thread
};

static bool is_grand_maximum(SizePool *sizes, const Node *node)
{
    return node->opcode == OP_REDUCE && node->combiner == COMBINE_MAXIMUM &&
           size_is(shape_count(sizes, &node->shape), 1);
}

static void collect_terms(Builder *builder, Node *node, NodeList *terms)
{
    Module *module = builder->module;
    if (node->opcode != OP_RESHAPE && node->opcode != OP_CONCAT &&
        !is_grand_maximum(module->sizes, node)) {
        LIST_PUSH(module->arena, *terms,
                  build_reshape(builder, node, SHAPE(shape_count(module->sizes, &node->shape))));
        return;
    }
    for (int i = 0; i < node->operand_count; i++)
        collect_terms(builder, node->operands[i], terms);
}

static Node *reduce_chunks(Builder *builder, Node *values)
{
    SizePool *sizes = builder->module->sizes;
    const Size *count = values->shape.extents[0];
    int64_t length =
        size_over_up(count, (int64_t)MOST_CHUNKS * CHUNK_MULTIPLE)->constant * CHUNK_MULTIPLE;
    const Size *index = size_add(size_times(size_axis(sizes, 0), length), size_axis(sizes, 1));
    Shape shape = SHAPE(size_over_up(count, length), size_constant(sizes, length));
    return build_reduce(builder, COMBINE_MAXIMUM,
                        build_view(builder, values, shape, INDEX_MAP(index), 0), 1U << 1);
}

static Node *gather_blame(Builder *builder, const Node *node, Node *const *operands, void *last)
{
    if (node != last)
        return NULL;
    NodeList terms = {0};
    collect_terms(builder, operands[0], &terms);
    int64_t count = 0;
    FOR_EACH (term, terms)
        count += term->shape.extents[0]->constant;
    if (!terms.count || count > INT32_MAX / 2)
        return NULL;
    Node *all = terms.count > 1 ? build_concat(builder, terms.items, (int)terms.count, 0)
                                : build_copy(builder, terms.items[0], (Layout){0});
    if (count > MOST_UNCHUNKED)
        all = reduce_chunks(builder, all);
    return build_reshape(builder, build_total(builder, COMBINE_MAXIMUM, all), node->shape);
}

const Function *update_for_joining(Module *module)
{
    Function *update = function_clone(module, module_function(module, FUNCTION_UPDATE));
    Node *last = NULL;
    FOR_EACH (node, update->nodes)
        last = is_grand_maximum(module->sizes, node) ? node : last;
    rewrite_function(module, update, gather_blame, last);
    return update;
}
