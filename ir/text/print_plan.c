// Prints a plan's kernels as loop nests, in comments.
#include "ir/kernel/attention.h"
#include "ir/text/spelling.h"
#include "ir/text/text.h"

#include <inttypes.h>
#include <string.h>

static const char *axes_text(Arena *arena, SymbolList axes)
{
    Writer writer = {.arena = arena};
    FOR_EACH (axis, axes)
        writer_print(&writer, "%s%s < %s", axis_index ? ", " : "", axis->name,
                     size_text(axis->extent));
    return axes.count ? writer_text(&writer) : "one point";
}

static const char *guards_text(Arena *arena, SizeList guards)
{
    Writer writer = {.arena = arena};
    FOR_EACH (guard, guards)
        writer_print(&writer, "%s%s", guard_index ? " and " : " if ", size_condition_code(guard));
    return writer_text(&writer);
}

typedef struct {
    Writer *writer;
    Table names; // by scalar
    int count;
} Listing;

static const char *name_scalar(Listing *listing, const Scalar *scalar);

static const char *access_text(Listing *listing, const Access *access)
{
    return arena_format(listing->writer->arena, "%s[%s%s%s]", access->buffer->identifier,
                        size_text(access->offset), access->displacement ? " + " : "",
                        access->displacement ? name_scalar(listing, access->displacement) : "");
}

static const char *scalar_text(Listing *listing, const Scalar *scalar)
{
    Writer text = {.arena = listing->writer->arena};
    switch (scalar->kind) {
    case SCALAR_CONSTANT:
        return number_text(text.arena, scalar->element, scalar->number);
    case SCALAR_INDEX:
        return arena_format(text.arena, "%s(%s)", element_name(scalar->element),
                            size_text(scalar->index));
    case SCALAR_ACCUMULATOR:
        return arena_format(text.arena, "total%d", scalar->accumulator);
    case SCALAR_INSIDE:
        return arena_format(text.arena, "true%s", guards_text(text.arena, scalar->guards));
    case SCALAR_LOAD:
        return arena_format(text.arena, "%s%s", access_text(listing, &scalar->access),
                            guards_text(text.arena, scalar->guards));
    case SCALAR_POINTWISE:
        writer_append(&text, primitives[scalar->opcode].spelling);
        for (int i = 0; i < primitives[scalar->opcode].arity; i++)
            writer_print(&text, "%s%s", i ? ", " : " ", name_scalar(listing, scalar->operands[i]));
        break;
    }
    return writer_text(&text);
}

// Prints the scalar's line the first time it is needed.
static const char *name_scalar(Listing *listing, const Scalar *scalar)
{
    const char *name = table_get_pointer(&listing->names, scalar);
    if (name)
        return name;
    const char *text = scalar_text(listing, scalar);
    if (scalar->kind != SCALAR_POINTWISE && !scalar->guards.count)
        return text;
    name = arena_format(listing->writer->arena, "v%d", listing->count++);
    writer_line(listing->writer, "%s = %s", name, text);
    table_put_pointer(&listing->names, scalar, name);
    return name;
}

static void print_attention(Listing *listing, const Stage *stage)
{
    Writer *writer = listing->writer;
    writer_open_block(writer, "attend %s", axes_text(writer->arena, stage->reduced));
    FOR_EACH (operand, stage->operands)
        writer_line(writer, "%s = %s", stage_operand_name(stage, operand_index),
                    name_scalar(listing, operand));
    FOR_EACH (store, stage->stores)
        writer_line(writer, "%s = %s", access_text(listing, &store.access),
                    yield_names[store.value->accumulator]);
    writer_close_block(writer);
}

static void print_stage(Writer *writer, const Stage *stage)
{
    Arena *arena = writer->arena;
    Listing listing = {writer, .names.arena = arena};
    writer_open_block(writer, "for %s%s%s%s", axes_text(arena, stage->axes),
                      guards_text(arena, stage->guards), stage->loop ? " at each " : "",
                      stage->loop ? stage->loop->name : "");
    if (stage->anchor == ANCHOR_ATTEND) {
        print_attention(&listing, stage);
        writer_close_block(writer);
        return;
    }
    if (stage->anchor != ANCHOR_NONE)
        writer_open_block(writer, "over %s", axes_text(arena, stage->reduced));
    FOR_EACH (accumulator, stage->accumulators)
        writer_line(writer, "total%zu = %s of %s", accumulator_index,
                    combiner_name(accumulator.combiner), name_scalar(&listing, accumulator.term));
    if (stage->accumulators.count)
        writer_close_block(writer);
    listing.names = (Table){.arena = arena};
    FOR_EACH (store, stage->stores) {
        const char *value = name_scalar(&listing, store.value);
        writer_line(writer, "%s %s %s", access_text(&listing, &store.access),
                    stage->anchor == ANCHOR_SCATTER ? "+=" : "=", value);
    }
    if (stage->anchor == ANCHOR_SCATTER)
        writer_close_block(writer);
    writer_close_block(writer);
}

static void print_buffer(Writer *writer, const Buffer *buffer)
{
    writer_line(writer, "%s %s: %s%s%s at %s", buffer->kind == BUFFER_LOCAL ? "local" : "workspace",
                buffer->identifier, element_name(buffer->element),
                shape_text(writer->arena, &buffer->shape),
                layout_text(writer->arena, &buffer->layout, buffer->shape.rank),
                size_text(buffer->offset));
}

static void print_kernel(Writer *writer, const Kernel *kernel)
{
    writer_open_block(writer, "kernel %s", kernel->identifier);
    FOR_EACH (part, kernel->parts) {
        if (part->tiles.count)
            writer_open_block(writer, "tile %s", axes_text(writer->arena, part->tiles));
        if (part->common)
            writer_open_block(writer, "in every block");
        FOR_EACH (local, part->locals)
            print_buffer(writer, local);
        FOR_EACH (stage, part->stages) {
            if (begins_repeat(part, stage_index))
                writer_open_block(writer, "repeat %s", part->steps->name);
            print_stage(writer, stage);
            if (ends_repeat(part, stage_index))
                writer_close_block(writer);
        }
        if (part->tiles.count || part->common)
            writer_close_block(writer);
    }
    writer_close_block(writer);
}

void plan_print(Writer *writer, const Plan *plan)
{
    Writer listing = {.arena = writer->arena};
    writer_open_block(&listing, "plan %s", plan->name);
    FOR_EACH (buffer, plan->buffers)
        if (buffer->kind == BUFFER_WORKSPACE)
            print_buffer(&listing, buffer);
    FOR_EACH (kernel, plan->kernels)
        print_kernel(&listing, kernel);
    writer_close_block(&listing);

    writer_blank_line(writer);
    for (const char *line = writer_text(&listing); *line; line += strcspn(line, "\n") + 1)
        writer_line(writer, "# %.*s", (int)strcspn(line, "\n"), line);
}
