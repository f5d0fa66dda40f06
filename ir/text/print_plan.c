// Prints a plan in the form that parse_plan.c reads.
#include "ir/kernel/attention.h"
#include "ir/text/spelling.h"
#include "ir/text/text.h"

typedef struct {
    Writer *writer;
    Arena *arena;
    SizePool *sizes;
    // Each axis is printed as a new symbol, made when the parser would make its own. The terms of a
    // size then have the same order in both.
    Table axes;
    Table buffer_names, buffer_counts, loop_counts;
    Table scalar_names;
    int scalar_count;
} Printer;

// ---- Sizes ----

static const Size *printed_axis(const Symbol *symbol, void *printer)
{
    const Symbol *printed = table_get_pointer(&((Printer *)printer)->axes, symbol);
    return printed ? printed->value : NULL;
}

static const char *index_text(Printer *printer, const Size *size)
{
    return size_text(size_map(size, printed_axis, printer));
}

static const char *declare_axis(Printer *printer, const Symbol *axis, const char *name)
{
    const Size *extent = size_map(axis->extent, printed_axis, printer);
    table_put_pointer(&printer->axes, axis, symbol_create(printer->sizes, name, extent));
    return arena_format(printer->arena, "%s < %s", name, size_text(extent));
}

static const char *declare_axes(Printer *printer, SymbolList axes, const char *stem)
{
    Writer text = {.arena = printer->arena};
    FOR_EACH (axis, axes)
        writer_print(
            &text, "%s%s", axis_index ? ", " : "",
            declare_axis(printer, axis, arena_format(text.arena, "%s%zu", stem, axis_index)));
    return axes.count ? writer_text(&text) : "one point";
}

// Those that the part is the first to use; if `only_older`, just those that come before its tiles.
static void declare_loops(Printer *printer, const Part *part, bool only_older)
{
    FOR_EACH (stage, part->stages) {
        const Symbol *loop = stage->loop;
        if (!loop || table_get_pointer(&printer->axes, loop) ||
            (only_older && part->tiles.count && !symbol_is_older(loop, part->tiles.items[0])))
            continue;
        writer_line(printer->writer, "loop %s",
                    declare_axis(printer, loop, numbered_name(&printer->loop_counts, loop->name)));
    }
}

static const char *guards_text(Printer *printer, SizeList guards)
{
    Writer text = {.arena = printer->arena};
    FOR_EACH (guard, guards)
        writer_print(&text, "%s%s", guard_index ? " and " : " if ",
                     size_condition_text(size_map(guard, printed_axis, printer)));
    return writer_text(&text);
}

// NULL stands for 0.
static const char *indices_text(Printer *printer, const Size *const *indices, int count)
{
    Writer text = {.arena = printer->arena};
    for (int d = 0; d < count; d++)
        writer_print(&text, "%s%s", d ? ", " : "",
                     indices[d] ? index_text(printer, indices[d]) : "0");
    return writer_text(&text);
}

// ---- Buffers ----

static const char *buffer_name(Printer *printer, const Buffer *buffer)
{
    const char *name = table_get_pointer(&printer->buffer_names, buffer);
    if (name)
        return name;
    name = buffer->variable
               ? arena_format(printer->arena, "@%s", name_text(printer->arena, buffer->label))
               : arena_format(printer->arena, "%%%s",
                              numbered_name(&printer->buffer_counts, buffer->label));
    table_put_pointer(&printer->buffer_names, buffer, name);
    return name;
}

static void declare_buffer(Printer *printer, const Buffer *buffer)
{
    Writer *writer = printer->writer;
    int rank = buffer->shape.rank;
    if (table_get_pointer(&printer->buffer_names, buffer) ||
        (buffer->variable && !buffer->identifier))
        return;
    writer_print(writer, "%s %s", buffer->kind == BUFFER_LOCAL ? "local" : "buffer",
                 buffer_name(printer, buffer));
    if (!buffer->variable)
        writer_print(writer, ": %s%s%s", element_name(buffer->element),
                     shape_text(printer->arena, &buffer->shape),
                     layout_text(printer->arena, &buffer->layout, rank));
    if (buffer->kind == BUFFER_LOCAL)
        writer_print(writer, " from [%s]", indices_text(printer, buffer->origin, rank));
    if (buffer->offset)
        writer_print(writer, " at %s", size_text(buffer->offset));
    if (buffer->identifier)
        writer_print(writer, " named %s", buffer->identifier);
    writer_blank_line(writer);
}

// ---- Scalars ----

static const char *name_scalar(Printer *printer, const Scalar *scalar);

static const char *access_text(Printer *printer, const Access *access)
{
    const Scalar *displacement = access->displacement;
    const char *place =
        access->offset ? arena_format(printer->arena, "at %s", index_text(printer, access->offset))
                       : indices_text(printer, access->index, access->buffer->shape.rank);
    return arena_format(printer->arena, "%s[%s%s%s]", buffer_name(printer, access->buffer), place,
                        displacement ? "; " : "",
                        displacement ? name_scalar(printer, displacement) : "");
}

static const char *operation_text(Printer *printer, const Scalar *scalar)
{
    Writer text = {.arena = printer->arena};
    writer_append(&text, primitives[scalar->opcode].spelling);
    for (int i = 0; i < primitives[scalar->opcode].arity; i++)
        writer_print(&text, "%s%s", i ? ", " : " ", name_scalar(printer, scalar->operands[i]));
    if (scalar->element != usual_element(scalar->opcode, scalar->operands))
        writer_print(&text, " : %s", element_name(scalar->element));
    return writer_text(&text);
}

static const char *scalar_text(Printer *printer, const Scalar *scalar)
{
    Arena *arena = printer->arena;
    const char *element = element_name(scalar->element);
    switch (scalar->kind) {
    case SCALAR_CONSTANT:
        return arena_format(arena, "%s(%s)", element,
                            number_text(arena, scalar->element, scalar->number));
    case SCALAR_INDEX:
        return arena_format(arena, "index %s : %s", index_text(printer, scalar->index), element);
    case SCALAR_ACCUMULATOR:
        return arena_format(arena, "total%d", scalar->accumulator);
    case SCALAR_INSIDE:
        return arena_format(arena, "true%s", guards_text(printer, scalar->guards));
    case SCALAR_LOAD:
        return arena_format(arena, "%s%s", access_text(printer, &scalar->access),
                            guards_text(printer, scalar->guards));
    case SCALAR_POINTWISE:
        break;
    }
    return operation_text(printer, scalar);
}

// Prints the scalar's line the first time it is needed. The simplest are written in place.
static const char *name_scalar(Printer *printer, const Scalar *scalar)
{
    const char *name = table_get_pointer(&printer->scalar_names, scalar);
    if (name)
        return name;
    const char *text = scalar_text(printer, scalar);
    if (scalar->kind != SCALAR_POINTWISE && scalar->kind != SCALAR_INDEX && !scalar->guards.count)
        return text;
    name = arena_format(printer->arena, "v%d", printer->scalar_count++);
    writer_line(printer->writer, "%s = %s", name, text);
    table_put_pointer(&printer->scalar_names, scalar, name);
    return name;
}

// ---- Stages ----

static void print_stores(Printer *printer, const Stage *stage)
{
    FOR_EACH (store, stage->stores) {
        const char *value = stage->anchor == ANCHOR_ATTEND ? yield_names[store.value->accumulator]
                                                           : name_scalar(printer, store.value);
        writer_line(printer->writer, "%s %s %s", access_text(printer, &store.access),
                    stage->anchor == ANCHOR_SCATTER ? "+=" : "=", value);
    }
}

static void print_anchor(Printer *printer, const Stage *stage)
{
    Writer *writer = printer->writer;
    const char *scale = number_text(printer->arena, ELEMENT_F64, (Number){.real = stage->scale});
    bool scaled = stage->anchor == ANCHOR_ATTEND;
    writer_open_block(writer, "%s %s%s%s", anchor_names[stage->anchor],
                      declare_axes(printer, stage->reduced, "k"), scaled ? " scale " : "",
                      scaled ? scale : "");
    FOR_EACH (operand, stage->operands)
        writer_line(writer, "%s = %s", stage_operand_name(stage, operand_index),
                    name_scalar(printer, operand));
    FOR_EACH (accumulator, stage->accumulators)
        writer_line(writer, "total%zu = %s of %s", accumulator_index,
                    combiner_name(accumulator.combiner), name_scalar(printer, accumulator.term));
    if (!stage_can_tile(stage))
        print_stores(printer, stage);
    writer_close_block(writer);
    printer->scalar_names = (Table){.arena = printer->arena};
}

static void print_stage(Printer *printer, const Stage *stage)
{
    Writer *writer = printer->writer;
    printer->scalar_names = (Table){.arena = printer->arena};
    printer->scalar_count = 0;
    const char *axes = declare_axes(printer, stage->axes, "i");
    writer_open_block(writer, "for %s%s%s%s", axes, guards_text(printer, stage->guards),
                      stage->loop ? " at each " : "",
                      stage->loop ? index_text(printer, stage->loop->value) : "");
    FOR_EACH (layer, stage->layers)
        writer_print(writer, "%s%s", layer_index ? ", " : "layers ",
                     name_text(printer->arena, layer));
    if (stage->layers.count)
        writer_blank_line(writer);
    if (stage->anchor != ANCHOR_NONE)
        print_anchor(printer, stage);
    if (stage_can_tile(stage))
        print_stores(printer, stage);
    writer_close_block(writer);
}

// ---- Kernels ----

static void print_part(Printer *printer, const Part *part)
{
    Writer *writer = printer->writer;
    if (part->common) {
        writer_open_block(writer, "in every block");
    } else if (part->tiles.count) {
        writer_open_block(writer, "tile %s%s%s", declare_axes(printer, part->tiles, "tile"),
                          part->of_members ? " of members" : "",
                          part->has_halos ? " with halos" : "");
        writer_line(writer, "flops %s", size_text(part->flops));
    }
    declare_loops(printer, part, false);
    FOR_EACH (local, part->locals)
        declare_buffer(printer, local);
    FOR_EACH (stage, part->stages) {
        if (begins_repeat(part, stage_index))
            writer_open_block(writer, "repeat");
        print_stage(printer, stage);
        if (ends_repeat(part, stage_index))
            writer_close_block(writer);
    }
    if (part->common || part->tiles.count)
        writer_close_block(writer);
}

static void print_kernel(Printer *printer, const Kernel *kernel)
{
    Writer *writer = printer->writer;
    FOR_EACH (part, kernel->parts)
        declare_loops(printer, part, true);
    writer_open_block(writer, "kernel%s%s", kernel->identifier ? " " : "",
                      kernel->identifier ? kernel->identifier : "");
    FOR_EACH (part, kernel->parts)
        print_part(printer, part);
    if (kernel->excess)
        writer_line(writer, "wide if %s", size_condition_text(kernel->excess));
    if (kernel->end_reason) {
        writer_append(writer, "ends ");
        writer_quoted(writer, kernel->end_reason);
        writer_blank_line(writer);
    }
    writer_close_block(writer);
}

void plan_print(Writer *writer, const Module *module, const Plan *plan)
{
    Table empty = {.arena = writer->arena};
    Printer printer = {writer, writer->arena, module->sizes, empty, empty, empty, empty, empty, 0};
    writer_blank_line(writer);
    writer_open_block(writer, "plan %s for %s after %s", plan->name, plan->target,
                      kernel_pass_names[plan->last_pass]);
    if (plan->workspace_bytes) {
        writer_line(writer, "workspace %s", size_text(plan->workspace_bytes));
        writer_line(writer, "largest %s", size_text(plan->largest_buffer));
    }
    FOR_EACH (kernel, plan->kernels)
        FOR_EACH (argument, kernel->arguments)
            declare_buffer(&printer, argument.buffer);
    FOR_EACH (kernel, plan->kernels) {
        if (kernel_index + plan->step_kernels == plan->kernels.count)
            writer_line(writer, "in a step instead");
        print_kernel(&printer, kernel);
    }
    writer_close_block(writer);
}
