#include "codegen/cpu/emit/steps.h"

#include <inttypes.h>

typedef struct {
    Writer bases, operands;
    Table numbers; // a base's code → its place among them, as text
} Tables;

static void add_operand(Tables *tables, const char *base, int64_t addend)
{
    const char *number = table_get_string(&tables->numbers, base);
    if (!number) {
        number = arena_format(tables->bases.arena, "%zu", tables->numbers.count);
        table_put_string(&tables->numbers, base, number);
        writer_line(&tables->bases, "[%s] = %s,", number, base);
    }
    writer_print(&tables->operands, "{%s, %" PRId64 "},", number, addend);
}

static void add_size(Tables *tables, const Size *size)
{
    add_operand(tables, size_code(size_plus(size, -size->constant)), size->constant);
    writer_append(&tables->operands, " ");
}

// Returns how many operands it has.
static size_t add_task(Tables *tables, const Module *module, const Table *offsets,
                       const Table *serials, const Task *task)
{
    Writer *operands = &tables->operands;
    const Size *zero = size_constant(module->sizes, 0);
    const Size *const leading[] = {task->items, task->work,
                                   task->stage_runs ? task->stage_runs : zero, zero};
    size_t count = COUNT_OF(leading) - !task->stage_runs; // only a tiled task is given the call
    for (size_t i = 0; i < count; i++)
        add_size(tables, leading[i]);
    writer_line(operands, "// %s", task->name);
    operands->depth++;
    FOR_EACH (buffer, task->buffers) {
        Address address = buffer_address(module, offsets, buffer);
        add_operand(tables, arena_format(module->arena, "(intptr_t)%s", address.base),
                    address.bytes);
        writer_line(operands, " // %s", buffer->identifier);
    }
    FOR_EACH (size, task->sizes) {
        const Size *value = table_get_pointer(serials, size);
        add_size(tables, value ? value : size->value);
        writer_line(operands, "// %s", value ? "a serial" : size->name);
    }
    operands->depth--;
    return count + task->buffers.count + task->sizes.count;
}

static void write_array(Writer *writer, const char *declaration, const Writer *elements)
{
    writer_line(writer, "%s[] = {", declaration);
    writer_append(writer, writer_text(elements));
    writer_line(writer, "};");
}

void write_steps(Writer *writer, const Module *module, const Table *offsets, const Table *serials,
                 TaskList tasks)
{
    const Writer blank = {.arena = writer->arena, .depth = 1};
    Tables tables = {blank, blank, {.arena = writer->arena}};
    Writer steps = blank;
    size_t most = 0;
    FOR_EACH (task, tasks) {
        size_t count = add_task(&tables, module, offsets, serials, &task);
        most = count > most ? count : most;
        writer_line(&steps, "{%s, %zu, %s},", task.name, count, task.stage_runs ? "true" : "false");
    }
    writer_open_block(writer, "%s", "");
    write_array(writer, "const int64_t bases", &tables.bases);
    write_array(writer, "static const nnc_step steps", &steps);
    write_array(writer, "static const nnc_operand operands", &tables.operands);
    writer_line(writer, "nnc_argument values[%zu];", most);
    writer_line(writer, "nnc_run_steps(call, steps, %zu, operands, bases, values);", tasks.count);
    writer_close_block(writer);
}
