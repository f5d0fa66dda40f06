// Prints a module for graphviz: a box for each operation, a cluster for each function.
#include "ir/tensor/window_text.h"
#include "ir/text/spelling.h"
#include "ir/text/text.h"

static void print_box(Writer *writer, const char *identifier, const char *title, const Node *node,
                      const char *style)
{
    writer_print(writer, "%s [label = \"", identifier);
    for (const char *at = title; *at; at++)
        writer_print(writer,
                     *at == '&'                  ? "%camp;"
                     : *at == '"' || *at == '\\' ? "\\%c"
                                                 : "%c",
                     *at);
    const char *window = *style ? NULL : window_text(writer->arena, node);
    if (window)
        writer_print(writer, "\\n%s", window);
    writer_line(writer, "\\n%s%s\"%s];", element_name(node->element),
                shape_text(writer->arena, &node->shape), style);
}

static void print_cluster(Writer *writer, const Function *function)
{
    Arena *arena = writer->arena;
    const char *prefix = function->name, **names = name_nodes(arena, function);
    writer_open_block(writer, "subgraph cluster_%s", prefix);
    writer_line(writer, "label = \"%s\";", prefix);
    FOR_EACH (node, function->nodes) {
        const char *title = node->variable    ? name_text(arena, node->variable->name)
                            : names[node->id] ? arena_format(arena, "%s = %s", names[node->id],
                                                             primitives[node->opcode].spelling)
                                              : number_text(arena, node->element, node->number);
        print_box(writer, arena_format(arena, "%s_%d", prefix, node->id), title, node,
                  names[node->id] ? "" : ", shape = plaintext");
        for (int i = 0; i < node->operand_count; i++)
            writer_line(writer, "%s_%d -> %s_%d;", prefix, node->operands[i]->id, prefix, node->id);
    }
    FOR_EACH (assignment, function->assignments) {
        const char *identifier = arena_format(arena, "%s_result_%zu", prefix, assignment_index);
        print_box(writer, identifier, name_text(arena, assignment.variable->name), assignment.value,
                  ", style = filled");
        writer_line(writer, "%s_%d -> %s;", prefix, assignment.value->id, identifier);
    }
    writer_close_block(writer);
}

void module_print_dot(Writer *writer, const Module *module)
{
    writer_open_block(writer, "digraph \"%s\"", module->name);
    writer_line(writer, "node [shape = box, fontname = \"Helvetica\", fontsize = 10];");
    FOR_EACH (function, module->functions)
        print_cluster(writer, function);
    writer_close_block(writer);
}
