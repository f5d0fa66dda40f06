// Works out which of the runtime's code a model needs (runtime/core/extras.h).
#include "codegen/library/extras.h"

#include "runtime/core/model.h"

#include <string.h>

static bool has_entry(const Interface *interface, nnc_entry_kind kind)
{
    return interface->entries[kind].name;
}

static bool has_loss(const Interface *interface)
{
    return has_entry(interface, NNC_ENTRY_EVALUATE) || has_entry(interface, NNC_ENTRY_GRADIENT) ||
           has_entry(interface, NNC_ENTRY_TRAIN_STEP);
}

static bool has_large_weights(const Interface *interface)
{
    const Program *program = interface_program(interface->library);
    return program->arena_bytes[ROLE_PARAMETER] + program->arena_bytes[ROLE_STATISTIC] +
               program->arena_bytes[ROLE_CONSTANT] >=
           NNC_LARGE_WEIGHTS;
}

static bool any(VariableList variables, bool (*test)(const Variable *variable))
{
    FOR_EACH (variable, variables)
        if (test(variable))
            return true;
    return false;
}

static bool is_packed(const Variable *variable)
{
    return variable->role == ROLE_DERIVED && variable->subject;
}

static bool is_embedded(const Variable *variable)
{
    return variable->data;
}

static bool has_stand_in(const Variable *variable)
{
    return variable->data && variable->subject;
}

static bool is_drawn_normally(const Variable *variable)
{
    return !variable->data &&
           (variable->initial.kind == INITIAL_NORMAL || variable->initial.kind == INITIAL_SPHERE);
}

// Weight norm scales each row apart. Its code would add 3% to a library with a single one.
static bool has_rows(const Variable *variable)
{
    const Shape *shape = &variable->shape;
    return variable->role == ROLE_PARAMETER &&
           (shape->rank > 2 || (shape->rank == 2 && !size_is(shape->extents[0], 1)));
}

static bool is_fault(const Variable *variable)
{
    return variable->fault;
}

static bool packs_weights(const Interface *interface)
{
    const Program *cpu = interface->library->cpu.program;
    return cpu && any(cpu->module->variables, is_packed);
}

static bool moves_weights(const Interface *interface, const Program *program)
{
    FOR_EACH (variable, interface->variables)
        if (program && module_find_variable(program->module, variable->name)->offset !=
                           listed_offset(interface, variable))
            return true;
    return false;
}

bool needs_usages(const Interface *interface)
{
    const Library *library = interface->library;
    return has_large_weights(interface) || packs_weights(interface) ||
           moves_weights(interface, library->cpu.program) ||
           moves_weights(interface, library->cuda.program);
}

void write_extras(Writer *writer, const Interface *interface, const LibraryData *data)
{
    VariableList variables = interface->variables;
    const struct {
        const char *field, *symbol;
        bool needed;
    } extras[] = {
        {"cpu", "nnc_cpu_calls", interface->library->cpu.program},
        {"cuda", "nnc_cuda_calls", interface->library->cuda.program},
        {"stream", "nnc_stream_code", has_entry(interface, NNC_ENTRY_STREAM)},
        {"training", "nnc_training_code", has_loss(interface)},
        {"fitting", "nnc_fitting_code", has_entry(interface, NNC_ENTRY_FIT)},
        {"store", "nnc_store_code", has_large_weights(interface)},
        {"packing", "nnc_packing_code", packs_weights(interface)},
        {"data", data->file_name ? "nnc_beside_code" : "nnc_embedded_code",
         any(variables, is_embedded)},
        {"stand_ins", "nnc_stand_in_code", any(variables, has_stand_in)},
        {"norms", "nnc_norm_code", any(variables, has_rows)},
        {"draw_normally", "nnc_draw_normally", any(variables, is_drawn_normally)},
        {"meets_requirements", "nnc_meets_requirements", interface->module->requirements.count > 0},
        {"check_ranges", "nnc_check_ranges", any(interface->tensors, has_range)},
        {"read_results", "nnc_read_results", has_loss(interface) || any(variables, is_fault)},
    };
    for (size_t i = 0; i < COUNT_OF(extras); i++)
        if (extras[i].needed)
            writer_line(writer, ".extras.%s = &%s,", extras[i].field, extras[i].symbol);
}

static void write_group(Writer *writer, const char *group, bool offered)
{
    writer_line(writer, "NNC_%s_CALLS(NNC_%s)", group, offered ? "OFFERED" : "REFUSED");
}

void write_listed_calls(Writer *writer, const Interface *interface)
{
    bool trains = has_entry(interface, NNC_ENTRY_TRAIN_STEP);
    writer_line(writer, "NNC_COMMON_CALLS,");
    write_group(writer, "SIZED", !interface->finds_sizes);
    write_group(writer, "TRAINING", trains);
    write_group(writer, "PICKING", trains && interface->library->cuda.program);
    write_group(writer, "STREAM", has_entry(interface, NNC_ENTRY_STREAM));
}

bool needs_runtime_folder(const Interface *interface, const char *folder)
{
    const struct {
        const char *folder;
        bool needed;
    } optional[] = {
        {"cpu", interface->library->cpu.program},
        {"cuda", interface->library->cuda.program},
        {"store", has_large_weights(interface)},
        {"stream", has_entry(interface, NNC_ENTRY_STREAM)},
        {"train", has_loss(interface) || has_entry(interface, NNC_ENTRY_FIT)},
    };
    for (size_t i = 0; i < COUNT_OF(optional); i++)
        if (strcmp(folder, optional[i].folder) == 0)
            return optional[i].needed;
    return true;
}
