// The names of values: the layer, and what the value is for within it.
#include "ir/tensor/attention.h"
#include "ir/text/spelling.h"
#include "ir/text/text.h"
#include "support/text.h"

#include <string.h>

static bool is_written_in_place(const Node *node)
{
    return node->opcode == OP_LOAD || node->opcode == OP_CONSTANT;
}

// For a value that was given no purpose.
static const char *evident_purpose(const Node *node)
{
    bool only_moves = node->opcode == OP_VIEW || node->opcode == OP_RESHAPE ||
                      node->opcode == OP_COPY || node->opcode == OP_CAST;
    if (only_moves && node->operands[0]->variable)
        return variable_short_name(node->operands[0]->variable);
    if (node->opcode == OP_REDUCE)
        return combiner_name(node->combiner);
    if (node->opcode == OP_ATTEND)
        return yield_names[node->yield];
    return node->opcode == OP_CONTRACT ? "product" : primitives[node->opcode].spelling;
}

// By layer: the value that it gives. Where none is marked, as in ONNX, that is its last.
static Table find_results(Arena *arena, const Function *function)
{
    Table results = {.arena = arena};
    FOR_EACH (node, function->nodes) {
        if (!node->origin.layer || is_written_in_place(node))
            continue;
        const Node *known = table_get_string(&results, node->origin.layer);
        if (!known || !known->purpose || *known->purpose)
            table_put_string(&results, node->origin.layer, node);
    }
    return results;
}

static const char *stem_of(Arena *arena, const Node *node, const Table *results)
{
    const char *layer = node->origin.layer;
    if (!layer)
        return node->purpose && *node->purpose ? node->purpose : evident_purpose(node);
    if (node->purpose || table_get_string(results, layer) == node)
        return node_label(arena, node);
    return arena_format(arena, "%s.%s", layer, evident_purpose(node));
}

const char **name_nodes(Arena *arena, const Function *function)
{
    const char **names = NEW_ARRAY(arena, const char *, function->nodes.count);
    Table taken = {.arena = arena}, counts = {.arena = arena};
    FOR_EACH (node, function->nodes)
        if (node->name && !is_written_in_place(node) && !table_get_string(&taken, node->name))
            table_put_string(&taken, node->name, names[node->id] = node->name);
    Table results = find_results(arena, function);
    FOR_EACH (node, function->nodes) {
        if (names[node->id] || is_written_in_place(node))
            continue;
        const char *stem = stem_of(arena, node, &results);
        do
            names[node->id] = numbered_name(&counts, stem);
        while (table_get_string(&taken, names[node->id]));
    }
    return names;
}

void keep_node_names(Module *module)
{
    Arena *scratch = arena_create();
    FOR_EACH (function, module->functions) {
        const char **names = name_nodes(scratch, function);
        FOR_EACH (node, function->nodes)
            if (names[node->id] && names[node->id] != node->name)
                node->name = arena_string(module->arena, names[node->id]);
    }
    arena_destroy(scratch);
}

// ---- Reading them back ----

void layers_print(Writer *writer, const Module *module)
{
    Table listed = {.arena = writer->arena};
    FOR_EACH (function, module->functions)
        FOR_EACH (node, function->nodes) {
            const char *layer = node->origin.layer;
            if (!layer || is_written_in_place(node) || table_get_string(&listed, layer))
                continue;
            writer_print(writer, "%s%s", listed.count ? ", " : "layers ",
                         name_text(writer->arena, layer));
            table_put_string(&listed, layer, layer);
        }
    if (listed.count)
        writer_blank_line(writer);
}

// A value keeps its name when a pass changes its operation.
static bool may_be_evident(const Node *node, const char *purpose)
{
    for (int opcode = 0; opcode < OPCODE_COUNT; opcode++)
        if (strcmp(purpose, primitives[opcode].spelling) == 0)
            return true;
    return strcmp(purpose, evident_purpose(node)) == 0;
}

void split_node_name(Arena *arena, Node *node, const char *stem, const Table *layers)
{
    const char *dot = strrchr(stem, '.'), *layer = NULL;
    if (!layers->count || table_get_string(layers, stem)) {
        layer = stem;
        node->purpose = LAYER_RESULT;
    } else if (dot && (layer = table_get(layers, stem, (size_t)(dot - stem)))) {
        node->purpose = may_be_evident(node, dot + 1) ? NULL : dot + 1;
    }
    node->origin.layer = layer ? text_made_safe(arena, layer, "") : NULL; // plans print it
}
