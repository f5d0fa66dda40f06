// Tells the runtime what inference on the CPU needs of each weight.
#include "codegen/library/interface.h"

#include <inttypes.h>

static int64_t offset_after(const Module *module, const Variable *packed, int axis, int64_t steps)
{
    const Size *index[MAX_RANK];
    for (int d = 0; d < packed->shape.rank; d++)
        index[d] = size_constant(module->sizes, d == axis ? steps : 0);
    return layout_offset(module->sizes, &packed->layout, &packed->shape, index)->constant;
}

static const char *packing_code(const Module *module, const Variable *packed)
{
    Arena *arena = module->arena;
    int rank = packed->shape.rank;
    StringList extents = {0}, strides = {0};
    for (int axis = 0; axis < rank; axis++) {
        LIST_PUSH(arena, extents, size_text(packed->shape.extents[axis]));
        LIST_PUSH(arena, strides,
                  arena_format(arena, "%" PRId64, offset_after(module, packed, axis, 1)));
    }
    int64_t panel = packed->layout.panel;
    int panel_axis = panel ? layout_axis(&packed->layout, rank - 1) : -1;
    return arena_format(
        arena, "&(const nnc_packing){%" PRId64 ", %d, {%s}, {%s}, %d, %" PRId64 ", %" PRId64 "}",
        packed->offset, rank, join(arena, extents, ", "), join(arena, strides, ", "), panel_axis,
        panel, offset_after(module, packed, panel_axis, panel));
}

void write_usages(Writer *writer, const Interface *interface)
{
    const Module *module = interface->library->cpu.program->module;
    Table read = {.arena = interface->arena}, packed = read; // by the weight's name
    FOR_EACH (function, module->functions)
        if (function_is_inference(function->kind))
            FOR_EACH (node, function->nodes)
                if (node->variable)
                    table_put_string(&read, node->variable->name, node);
    FOR_EACH (variable, module->variables)
        if (variable->role == ROLE_DERIVED && variable->subject)
            table_put_string(&packed, variable->subject->name, variable);

    writer_line(writer, "\nstatic const nnc_usage usages[] = {");
    FOR_EACH (variable, interface->variables) {
        const Variable *copy = table_get_string(&packed, variable->name);
        writer_line(writer, "    {%d, %s},", table_get_string(&read, variable->name) != NULL,
                    copy ? packing_code(module, copy) : "NULL");
    }
    writer_line(writer, "};");
}
