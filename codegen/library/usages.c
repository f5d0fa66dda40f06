// Tells the runtime where each target keeps a weight, and what its inference needs of it.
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

// Sets of variables, by name, since each target has its own copy of the module.
typedef struct {
    Table loaded, read_whole; // by inference, and by more than gathers
    Table prepared;           // read by `prepare`
    Table packed;             // to the derived variable that the runtime fills
} Uses;

static void note_loads(Table *loaded, const Function *function)
{
    FOR_EACH (node, function->nodes)
        if (node->variable)
            table_put_string(loaded, node->variable->name, node);
}

static void note_whole_reads(Table *read_whole, const Function *function)
{
    FOR_EACH (assignment, function->assignments)
        if (assignment.value->variable)
            table_put_string(read_whole, assignment.value->variable->name, assignment.value);
    FOR_EACH (node, function->nodes)
        for (int i = node->opcode == OP_GATHER; i < node->operand_count; i++)
            if (node->operands[i]->variable)
                table_put_string(read_whole, node->operands[i]->variable->name, node);
}

static Uses find_uses(const Module *module)
{
    Table empty = {.arena = module->arena};
    Uses uses = {empty, empty, empty, empty};
    FOR_EACH (function, module->functions) {
        if (function->kind == FUNCTION_PREPARE)
            note_loads(&uses.prepared, function);
        if (!function_is_inference(function->kind))
            continue;
        note_loads(&uses.loaded, function);
        note_whole_reads(&uses.read_whole, function);
    }
    FOR_EACH (variable, module->variables)
        if (variable->role == ROLE_DERIVED && variable->subject)
            table_put_string(&uses.packed, variable->subject->name, variable);
    return uses;
}

static const char *reading_of(const Uses *uses, const char *name)
{
    if (!table_get_string(&uses->loaded, name))
        return "NOTHING";
    return table_get_string(&uses->prepared, name) && !table_get_string(&uses->read_whole, name)
               ? "ROWS"
               : "ALL";
}

void write_usages(Writer *writer, const Interface *interface, const Program *program,
                  const char *name)
{
    const Module *module = program->module;
    Uses uses = find_uses(module);
    writer_line(writer, "\nstatic const nnc_usage %s[] = {", name);
    FOR_EACH (variable, interface->variables) {
        const Variable *copy = table_get_string(&uses.packed, variable->name);
        writer_line(writer, "    {%" PRId64 ", NNC_READS_%s, %s},",
                    module_find_variable(module, variable->name)->offset,
                    reading_of(&uses, variable->name), copy ? packing_code(module, copy) : "NULL");
    }
    writer_line(writer, "};");
}
