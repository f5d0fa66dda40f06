// Writes a model's header, which is C99 and C++ and needs no other file.
#include "codegen/library/interface.h"
#include "codegen/library/sources.h"

#include <inttypes.h>
#include <string.h>

static const char usage[] =
    "// Tensors are row-major and dense, and outputs must not overlap other tensors. On CUDA each\n"
    "// pointer may be to host or device memory. A call with any host pointer is finished when it\n"
    "// returns; one with only device pointers is queued on the stream.\n"
    "// One thread at a time may use an instance. Instances never affect each other.\n";

static const char *remark_on(const Interface *interface, const Variable *variable)
{
    Arena *arena = interface->arena;
    if (variable->role == ROLE_OUTPUT && variable->subject)
        return arena_format(arena, ", the gradient of %s; may be NULL", variable->subject->name);
    if (stored_is_half(variable->layout.stored))
        return ", as the bits in a uint16_t";
    if (variable->low && variable->end)
        return arena_format(arena, ", from %s to %s", size_text(variable->low),
                            size_text(size_plus(variable->end, -1)));
    return "";
}

static void write_rows(Writer *writer, const Interface *interface, VariableList variables)
{
    Arena *arena = interface->arena;
    int role_width = 0, name_width = 0;
    FOR_EACH (variable, variables) {
        int role = (int)strlen(role_name(variable->role)), name = (int)strlen(variable->name);
        role_width = role > role_width ? role : role_width;
        name_width = name > name_width && name <= 48 ? name : name_width;
    }
    FOR_EACH (variable, variables) {
        const char *row = arena_format(
            arena, "%-*s  %-*s  %s %s%s", role_width, role_name(variable->role), name_width,
            variable->name, stored_type_name(variable->element, &variable->layout),
            shape_text(arena, &variable->shape), remark_on(interface, variable));
        writer_line(writer, "//   %s", comment_text(arena, row));
    }
}

static const char finding_usage[] =
    "// `run` finds these lengths. Pass each as the capacity that the outputs have room for, and "
    "it\n"
    "// comes back as the length, at which they are dense. If one passes its capacity, `run` "
    "writes\n"
    "// only the lengths and returns NNC_ERROR_SIZE, so that you can make room and call again.\n";

static void write_lengths(Writer *writer, const Interface *interface)
{
    if (interface->lengths.count)
        writer_print(writer, "//\n%s", finding_usage);
    FOR_EACH (length, interface->lengths)
        writer_line(writer, "//   %s is %s%s", comment_text(interface->arena, length.symbol->name),
                    length.most ? "at most " : "not bounded by the model",
                    length.most ? size_text(length.most) : "");
}

static void write_variables(Writer *writer, const Interface *interface)
{
    VariableList listed = {0};
    FOR_EACH (variable, interface->variables)
        if (variable->role == ROLE_PARAMETER || variable->role == ROLE_STATISTIC ||
            (strncmp(variable->name, "training.", strlen("training.")) == 0))
            LIST_PUSH(interface->arena, listed, variable);
    if (listed.count == 0)
        return;
    writer_append(writer, "//\n// Variables, for `get` and `set`:\n");
    write_rows(writer, interface, listed);
    if (interface->entries[NNC_ENTRY_GRADIENT].name)
        writer_append(writer,
                      "// A parameter's gradient has its name, followed by \".gradient\".\n");
    const Variable *loss = module_find_variable(interface->module, RESULT_LOSS);
    if (loss && variable_count(loss) > 1)
        writer_line(writer, "// Each `loss` takes %" PRId64 " elements, one for each member.",
                    variable_count(loss));
}

const char *header_text(const Interface *interface)
{
    Writer header = {.arena = interface->arena}, *writer = &header;
    const char *name = interface->module->name;
    writer_line(writer, "// The model %s, compiled by nnc " NNC_VERSION ".\n//", name);
    write_rows(writer, interface, interface->tensors);
    write_lengths(writer, interface);
    writer_print(writer, "//\n%s", usage);
    const char *refusal = interface->module->streaming.refusal;
    if (refusal)
        writer_line(writer, "//\n// It cannot stream: %s.",
                    comment_text(interface->arena, refusal));
    write_variables(writer, interface);
    writer_line(writer, "#ifndef NNC_MODEL_%s_H\n#define NNC_MODEL_%s_H\n", name, name);

    // The copy goes without its opening comment.
    writer_append(writer, strchr(runtime_file("types.h"), '#'));
    writer_line(writer, "\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n");
    writer_line(writer, "typedef struct %s_model %s_model;", name, name);
    write_calls(writer, interface, false);
    writer_line(writer, "\n#ifdef __cplusplus\n}\n#endif\n\n#endif");
    return writer_text(writer);
}
