// The host side of a plan, which is the same on every target.
#include "codegen/common/backend.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

const char *entry_name(const Module *module, const char *target, const Plan *plan)
{
    return arena_format(module->arena, "nnc_%s_%s_%s", module->name, target, plan->name);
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

static const char *name_size(Writer *writer, Table *names, const Size *size, const char *prefix,
                             const char *code)
{
    const char *name = table_get_pointer(names, size);
    if (name)
        return name;
    name = arena_format(writer->arena, "nnc_%s%zu", prefix, names->count);
    writer_line(writer, "const int64_t %s = %s;", name, code);
    table_put_pointer(names, size, name);
    return name;
}

typedef struct {
    const Size *size;
    int64_t typical;
    size_t order;
} Offset;

static int compare_offsets(const void *left, const void *right)
{
    const Offset *first = left, *second = right;
    if (first->typical != second->typical)
        return first->typical < second->typical ? -1 : 1;
    return first->order < second->order ? -1 : first->order > second->order;
}

// An offset in the workspace is the sum of all the slots before it. Written out, these sums would
// take most of the C compiler's time, so each is named, and found from the one before.
static Table name_offsets(Writer *writer, const Plan *plan)
{
    Arena *arena = writer->arena;
    LIST(Offset) offsets = {0};
    Table names = {.arena = arena}, seen = {.arena = arena};
    FOR_EACH (buffer, plan->buffers)
        if (buffer->kind == BUFFER_WORKSPACE && !size_is_constant(buffer->offset) &&
            !table_get_pointer(&seen, buffer->offset)) {
            table_put_pointer(&seen, buffer->offset, buffer);
            LIST_PUSH(arena, offsets,
                      (Offset){buffer->offset, size_typical(buffer->offset), buffer_index});
        }
    if (offsets.count)
        qsort(offsets.items, offsets.count, sizeof(Offset), compare_offsets);
    const Size *before = NULL;
    FOR_EACH (offset, offsets) {
        const Size *gap = before ? size_subtract(offset.size, before) : offset.size;
        const char *code = size_code(gap);
        if (before)
            code = arena_format(
                arena, "%s + %s", (const char *)table_get_pointer(&names, before),
                size_is_constant(gap) ? code : name_size(writer, &names, gap, "bytes", code));
        name_size(writer, &names, offset.size, "offset", code);
        before = offset.size;
    }
    return names;
}

Table write_entry_sizes(Writer *writer, const Program *program, const Plan *plan)
{
    if (!plan->kernels.count)
        writer_line(writer, "(void)call;");
    FOR_EACH (symbol, program->module->symbols)
        writer_line(writer, "__attribute__((unused)) int64_t %s = call->sizes[%zu];", symbol->name,
                    symbol_index);
    if (plan->steps)
        writer_line(writer, "int64_t %s = call->steps;", plan->steps->name);
    return name_offsets(writer, plan);
}

static Address address_within(Arena *arena, const char *memory, const Size *offset,
                              const char *name)
{
    if (size_is_constant(offset))
        return (Address){memory, offset->constant};
    return (Address){arena_format(arena, "(%s + %s)", memory, name ? name : size_code(offset)), 0};
}

int binding_number(const Module *module, const Variable *variable)
{
    int number = 0;
    bool is_kept = variable->role == ROLE_KEPT, is_before = true;
    FOR_EACH (other, module->variables) {
        is_before &= other != variable;
        number += role_is_callers(other->role) ? is_before || is_kept
                                               : is_before && is_kept && other->role == ROLE_KEPT;
    }
    return number;
}

Address buffer_address(const Module *module, const Table *offsets, const Buffer *buffer)
{
    Arena *arena = module->arena;
    const Variable *variable = buffer->variable;
    if (buffer->kind == BUFFER_WORKSPACE)
        return address_within(arena, "call->workspace", buffer->offset,
                              table_get_pointer(offsets, buffer->offset));
    variable = variable->whole ? variable->whole : variable;
    if (role_is_callers(variable->role) || variable->role == ROLE_KEPT)
        return (Address){arena_format(arena, "call->tensors[%d]", binding_number(module, variable)),
                         0};
    if (variable->role == ROLE_STREAM)
        return address_within(arena, "call->stream", variable->stream_offset, NULL);
    char *role = arena_string(arena, role_name(variable->role));
    for (char *at = role; *at; at++)
        *at = (char)toupper(*at);
    return (Address){arena_format(arena, "call->arenas[NNC_ARENA_%s]", role), variable->offset};
}

void write_launches(Writer *writer, const Plan *plan, LaunchWriter *write_launch, void *context)
{
    const Symbol *loop = NULL;
    FOR_EACH (kernel, plan->kernels) {
        if (loop && kernel->loop != loop)
            writer_close_block(writer);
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
