// The table of `nnc check` that says which imported tensors train.
#include "frontend/graph/graph.h"
#include "support/text.h"

#include <string.h>
#include <sys/param.h>

void graph_print_imported(Writer *writer, const Graph *graph)
{
    int name_width = 0, shape_width = 0;
    LIST(const Parameter *) imported = {0};
    FOR_EACH (parameter, graph->parameters) {
        if (!parameter->reason || parameter->is_shared)
            continue;
        LIST_PUSH(graph->arena, imported, parameter);
        name_width = MAX(name_width, (int)strlen(parameter->name));
        shape_width = MAX(shape_width, (int)strlen(shape_text(graph->arena, &parameter->shape)));
    }
    if (imported.count)
        writer_line(writer, "\nThe tensors from ONNX files:");
    FOR_EACH (parameter, imported)
        writer_line(writer, "%-7s  %-*s  %-*s  %s",
                    parameter->role == ROLE_PARAMETER ? "learned" : "frozen", name_width,
                    text_made_safe(graph->arena, parameter->name, ""), shape_width,
                    shape_text(graph->arena, &parameter->shape), parameter->reason);
}
