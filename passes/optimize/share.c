// Common subexpressions. Guarantees that no two nodes but scans are alike in all but their origin.
#include "passes/passes.h"
#include "passes/rewrite.h"

typedef LIST(intptr_t) Key;

static void add_shape(Arena *arena, Key *key, const Shape *shape)
{
    LIST_PUSH(arena, *key, shape->rank);
    for (int d = 0; d < shape->rank; d++)
        LIST_PUSH(arena, *key, (intptr_t)shape->extents[d]);
}

static Key key_of(Arena *arena, const Node *node, Node *const *operands)
{
    intptr_t fields[] = {node->opcode,   node->element,        (intptr_t)node->variable,
                         node->combiner, node->number.integer, (intptr_t)node->index,
                         node->axes,     node->layout.panel,   node->axis,
                         node->yield,    node->layout.stored};
    Key key = {fields, COUNT_OF(fields), COUNT_OF(fields)};
    add_shape(arena, &key, &node->shape);
    add_shape(arena, &key, &node->summed);
    for (int position = 0; position < node->shape.rank; position++)
        LIST_PUSH(arena, key, layout_axis(&node->layout, position));
    for (size_t i = 0; i < COUNT_OF(node->maps); i++)
        for (int d = 0; d < node->maps[i].rank; d++) {
            LIST_PUSH(arena, key, (intptr_t)node->maps[i].index[d]);
            LIST_PUSH(arena, key, node->maps[i].divisor[d]);
        }
    for (int i = 0; i < node->operand_count; i++)
        LIST_PUSH(arena, key, (intptr_t)operands[i]);
    return key;
}

Node *build_shared(Builder *builder, Table *known, const Node *node, Node *const *operands)
{
    Key key = key_of(known->arena, node, operands);
    Node *shared = table_get(known, key.items, key.count * sizeof *key.items);
    if (!shared) {
        shared = build_like(builder, node, operands);
        table_put(known, key.items, key.count * sizeof *key.items, shared);
    }
    return shared;
}

// A concat that adds one operand to an earlier one starts from that. The two can then lie in one
// buffer, where a chain of them would otherwise copy every operand into each of the later ones.
static Node *extend_concat(Builder *builder, Table *known, const Node *node, Node *const *operands)
{
    Node start = *node, *last = operands[--start.operand_count];
    const Size **extent = &start.shape.extents[node->axis];
    *extent = size_subtract(*extent, last->shape.extents[node->axis]);
    Key key = key_of(known->arena, &start, operands);
    Node *earlier = table_get(known, key.items, key.count * sizeof *key.items);
    if (!earlier)
        return build_shared(builder, known, node, operands);
    Node pair = *node;
    pair.operand_count = 2;
    Node *extended = build_shared(builder, known, &pair, (Node *[]){earlier, last});
    key = key_of(known->arena, node, operands);
    table_put(known, key.items, key.count * sizeof *key.items, extended);
    return extended;
}

static Node *share(Builder *builder, const Node *node, Node *const *operands, void *known)
{
    if (node->opcode == OP_CONCAT && node->operand_count > 2)
        return extend_concat(builder, known, node, operands);
    return node->opcode == OP_SCAN ? NULL : build_shared(builder, known, node, operands);
}

void share_common_values(Module *module)
{
    FOR_EACH (function, module->functions) {
        Table known = {.arena = arena_create()};
        rewrite_function(module, function, share, &known);
        arena_destroy(known.arena);
    }
}
