// The host side of a plan, which is the same on every target.
#include "codegen/common/backend.h"

#include <ctype.h>
#include <inttypes.h>

const char *entry_name(const Module *module, const char *target, const Plan *plan)
{
    return arena_format(module->arena, "%s_%s_%s", module->name, target, plan->name);
}

typedef struct {
    const Module *module;
    const int64_t *sizes;
} Sizes;

static int64_t value_at(const Symbol *symbol, void *context)
{
    const Sizes *given = context;
    FOR_EACH (known, given->module->symbols)
        if (known == symbol)
            return given->sizes[known_index];
    return 0;
}

int64_t size_at(const Module *module, const Size *size, const int64_t *sizes)
{
    return size_evaluate(size, value_at, &(Sizes){module, sizes});
}

const char *layers_comment(Arena *arena, StringList layers)
{
    Writer writer = {.arena = arena};
    FOR_EACH (layer, layers)
        writer_print(&writer, "%s%s", layer_index ? ", " : "", layer);
    // A line break would end the comment, and a backslash or its trigraph would prolong it.
    char *text = arena_string(arena, writer_text(&writer));
    for (char *at = text; *at; at++)
        if (*at < ' ' || *at > '~' || *at == '\\' || *at == '?')
            *at = '_';
    return text;
}

static const char *address_code(const Module *module, const Buffer *buffer)
{
    const Variable *variable = buffer->variable;
    if (buffer->kind == BUFFER_WORKSPACE)
        return arena_format(module->arena, "(call->workspace + %s)",
                            size_operand_code(buffer->offset));
    variable = variable->whole ? variable->whole : variable;
    if (role_is_callers(variable->role)) {
        int number = 0;
        for (size_t i = 0; module->variables.items[i] != variable; i++)
            number += role_is_callers(module->variables.items[i]->role);
        return arena_format(module->arena, "call->tensors[%d]", number);
    }
    if (variable->role == ROLE_STREAM)
        return arena_format(module->arena, "(call->stream + %s)",
                            size_operand_code(variable->stream_offset));
    char *role = arena_string(module->arena, role_name(variable->role));
    for (char *at = role; *at; at++)
        *at = (char)toupper(*at);
    return arena_format(module->arena, "(call->arenas[NNC_ARENA_%s] + %" PRId64 ")", role,
                        variable->offset);
}

void write_entry_body(Writer *writer, const Program *program, const Plan *plan,
                      LaunchWriter *write_launch, void *context)
{
    const Module *module = program->module;
    if (!plan->kernels.count)
        writer_line(writer, "(void)call;");
    FOR_EACH (symbol, module->symbols)
        writer_line(writer, "__attribute__((unused)) int64_t %s = call->sizes[%zu];", symbol->name,
                    symbol_index);
    if (plan->steps)
        writer_line(writer, "int64_t %s = call->steps;", plan->steps->name);
    FOR_EACH (buffer, plan->buffers) {
        const char *type = stored_c_type(buffer->element, &buffer->layout);
        writer_line(writer, "%s *%s = (%s *)%s;", type, buffer->identifier, type,
                    address_code(module, buffer));
    }
    const Symbol *loop = NULL;
    FOR_EACH (kernel, plan->kernels) {
        if (loop && kernel->loop != loop)
            writer_close_block(writer);
        writer_blank_line(writer);
        if (kernel->loop && kernel->loop != loop)
            writer_open_block(writer, "for (int64_t %s = 0; %s < %s; %s++)", kernel->loop->name,
                              kernel->loop->name, size_code(kernel->loop->extent),
                              kernel->loop->name);
        loop = kernel->loop;
        write_launch(writer, kernel, context);
    }
    if (loop)
        writer_close_block(writer);
}

void write_entry(Writer *writer, const Program *program, const char *target, const Plan *plan,
                 LaunchWriter *write_launch, void *context)
{
    writer_line(writer, "__attribute__((visibility(\"hidden\"))) void %s(nnc_call *call)",
                entry_name(program->module, target, plan));
    writer_open_block(writer, "%s", "");
    write_entry_body(writer, program, plan, write_launch, context);
    writer_close_block(writer);
}
