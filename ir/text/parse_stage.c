// Reads one stage of a plan.
#include "ir/kernel/attention.h"
#include "ir/text/plan_reader.h"
#include "ir/text/spelling.h"
#include "support/text.h"

#include <string.h>

// ---- Axes ----

static const char *axis_key(Arena *arena, const char *name)
{
    return arena_format(arena, "%s'1", name);
}

SymbolList read_axes(PlanReader *plans, const char *stem)
{
    Reader *reader = plans->reader;
    SymbolList axes = {0};
    if (reader_accept(reader, "one point"))
        return axes;
    do {
        const char *name = arena_format(reader->arena, "%s%zu", stem, axes.count);
        reader_expect(reader, name);
        reader_expect(reader, "<");
        LIST_PUSH(reader->arena, axes,
                  symbol_create(reader->module->sizes, name, read_size(reader)));
    } while (reader_accept(reader, ","));
    FOR_EACH (axis, axes)
        table_put_string(&plans->axes, axis_key(reader->arena, axis->name), axis);
    return axes;
}

void forget_axes(PlanReader *plans, SymbolList axes)
{
    FOR_EACH (axis, axes)
        table_put_string(&plans->axes, axis_key(plans->reader->arena, axis->name), NULL);
}

const Size *read_condition(Reader *reader)
{
    const Size *left = read_size(reader);
    if (reader_accept(reader, ">="))
        return size_subtract(left, read_size(reader));
    reader_expect(reader, "<");
    return size_plus(size_subtract(read_size(reader), left), -1);
}

static SizeList read_guards(Reader *reader)
{
    SizeList guards = {0};
    while (reader_accept(reader, guards.count ? "and" : "if"))
        LIST_PUSH(reader->arena, guards, read_condition(reader));
    return guards;
}

// ---- Scalars ----

static const Scalar *read_operand(PlanReader *plans);

static bool is_at_buffer(Reader *reader)
{
    return reader_peek(reader) == '@' || reader_peek(reader) == '%';
}

static Buffer *read_buffer(PlanReader *plans)
{
    Reader *reader = plans->reader;
    if (reader_accept(reader, "@"))
        return read_variable_buffer(plans);
    reader_expect(reader, "%");
    const char *label;
    Buffer *buffer = table_get_string(&plans->buffers, read_numbered_name(reader, &label));
    if (!buffer)
        reader_fail(reader, "this buffer is not declared");
    return buffer;
}

static Access read_access(PlanReader *plans)
{
    Reader *reader = plans->reader;
    Access access = {.buffer = read_buffer(plans)};
    reader_expect(reader, "[");
    if (reader_accept(reader, "at"))
        access.offset = read_size(reader);
    for (int d = 0; !access.offset && d < access.buffer->shape.rank; d++) {
        if (d)
            reader_expect(reader, ",");
        access.index[d] = read_size(reader);
    }
    if (reader_accept(reader, ";"))
        access.displacement = read_operand(plans);
    reader_expect(reader, "]");
    return access;
}

static Scalar read_load(PlanReader *plans)
{
    enum { DEEPEST = 256 }; // of loads within displacements, each of which takes stack
    if (++plans->reader->depth > DEEPEST)
        reader_fail(plans->reader, "this load is nested too deeply");
    Access access = read_access(plans);
    plans->reader->depth--;
    return (Scalar){SCALAR_LOAD, access.buffer->element, .access = access};
}

static const Scalar *read_operand(PlanReader *plans)
{
    Reader *reader = plans->reader;
    if (is_at_buffer(reader))
        return scalar_make(&plans->scalars, read_load(plans));
    for (int element = 0; element < ELEMENT_COUNT; element++)
        if (reader_accept(reader, element_name(element))) {
            reader_expect(reader, "(");
            Number number = read_number(reader, element);
            reader_expect(reader, ")");
            return scalar_constant(&plans->scalars, element, number);
        }
    const Scalar *value = table_get_string(&plans->values, read_name(reader));
    if (!value)
        reader_fail(reader, "this value is not defined");
    return value;
}

static Scalar read_operation(PlanReader *plans)
{
    Reader *reader = plans->reader;
    Scalar scalar = {.kind = SCALAR_POINTWISE};
    while (!reader_accept(reader, primitives[scalar.opcode].spelling))
        if (++scalar.opcode == OP_STOP_GRADIENT) // the last, which no kernel has
            reader_fail(reader, "expected an element-wise operation");
    for (int i = 0; i < primitives[scalar.opcode].arity; i++) {
        if (i)
            reader_expect(reader, ",");
        scalar.operands[i] = read_operand(plans);
    }
    scalar.element = reader_accept(reader, ":") ? read_element(reader)
                                                : usual_element(scalar.opcode, scalar.operands);
    return scalar;
}

static const Scalar *read_definition(PlanReader *plans)
{
    Reader *reader = plans->reader;
    Scalar scalar = {SCALAR_INSIDE, .element = ELEMENT_BOOL};
    if (reader_accept(reader, "index")) {
        scalar = (Scalar){SCALAR_INDEX, .index = read_size(reader)};
        reader_expect(reader, ":");
        scalar.element = read_element(reader);
    } else if (is_at_buffer(reader)) {
        scalar = read_load(plans);
        scalar.guards = read_guards(reader);
    } else if (reader_accept(reader, "true")) {
        scalar.guards = read_guards(reader);
    } else {
        scalar = read_operation(plans);
    }
    return scalar_make(&plans->scalars, scalar);
}

// ---- Lines ----

static const Scalar *accumulator_of(PlanReader *plans, Element element, size_t number)
{
    return scalar_make(&plans->scalars,
                       (Scalar){SCALAR_ACCUMULATOR, element, .accumulator = (int)number});
}

static const Scalar *read_yield(PlanReader *plans, Element element)
{
    for (size_t yield = 0; yield < YIELD_COUNT; yield++)
        if (reader_accept(plans->reader, yield_names[yield]))
            return accumulator_of(plans, element, yield);
    reader_fail(plans->reader, "expected mix, statistics or a gradient");
}

static void read_store(PlanReader *plans, Stage *stage)
{
    Access access = read_access(plans);
    reader_expect(plans->reader, stage->anchor == ANCHOR_SCATTER ? "+=" : "=");
    const Scalar *value = stage->anchor == ANCHOR_ATTEND ? read_yield(plans, access.buffer->element)
                                                         : read_operand(plans);
    LIST_PUSH(plans->reader->arena, stage->stores, (Store){access, value});
}

static const Scalar *read_accumulator(PlanReader *plans, Stage *stage)
{
    Accumulator accumulator = {.combiner = read_combiner(plans->reader)};
    reader_expect(plans->reader, "of");
    accumulator.term = read_operand(plans);
    LIST_PUSH(plans->reader->arena, stage->accumulators, accumulator);
    return accumulator_of(plans, accumulator.term->element, stage->accumulators.count - 1);
}

static bool is_next_operand(const Stage *stage, const char *name)
{
    return stage->anchor == ANCHOR_ATTEND && stage->operands.count < ATTEND_MOST_OPERANDS &&
           strcmp(name, stage_operand_name(stage, stage->operands.count)) == 0;
}

static void read_line(PlanReader *plans, Stage *stage)
{
    Reader *reader = plans->reader;
    if (is_at_buffer(reader)) {
        read_store(plans, stage);
        return;
    }
    const char *name = read_identifier(reader);
    if (table_get_string(&plans->values, name))
        reader_fail(reader, "this value is defined twice");
    reader_expect(reader, "=");
    if (is_next_operand(stage, name))
        LIST_PUSH(reader->arena, stage->operands, read_operand(plans));
    else if (strncmp(name, "total", strlen("total")) == 0)
        table_put_string(&plans->values, name, read_accumulator(plans, stage));
    else
        table_put_string(&plans->values, name, read_definition(plans));
}

// False if the line opens none.
static bool read_anchor(PlanReader *plans, Stage *stage)
{
    Reader *reader = plans->reader;
    Anchor anchor = ANCHOR_REDUCE;
    while (!reader_accept(reader, anchor_names[anchor]))
        if (anchor++ == ANCHOR_ATTEND)
            return false;
    if (stage->anchor != ANCHOR_NONE || stage->stores.count)
        reader_fail(reader, "a stage has at most one anchor, before its stores");
    stage->anchor = anchor;
    stage->reduced = read_axes(plans, "k");
    if (anchor == ANCHOR_ATTEND) {
        if (stage->reduced.count != ALONG_COUNT)
            reader_fail(reader, "an attention has %d axes", ALONG_COUNT);
        reader_expect(reader, "scale");
        stage->scale = read_number(reader, ELEMENT_F64).real;
    }
    reader_expect(reader, "{");
    while (block_goes_on(reader))
        read_line(plans, stage);
    forget_axes(plans, stage->reduced);
    return true;
}

static void read_layers(Reader *reader, Stage *stage)
{
    do // plans and profiles print them
        add_layer(reader->arena, &stage->layers,
                  text_made_safe(reader->arena, read_name(reader), ""));
    while (reader_accept(reader, ","));
}

Stage *read_stage(PlanReader *plans)
{
    Reader *reader = plans->reader;
    Stage *stage = NEW(reader->arena, Stage);
    plans->values = (Table){.arena = reader->arena};
    stage->axes = read_axes(plans, "i");
    stage->guards = read_guards(reader);
    if (reader_accept(reader, "at each")) {
        stage->loop = size_as_symbol(read_size(reader));
        if (!table_get_pointer(&plans->loops, stage->loop))
            reader_fail(reader, "expected the name of a loop");
    }
    reader_expect(reader, "{");
    while (block_goes_on(reader))
        if (reader_accept(reader, "layers"))
            read_layers(reader, stage);
        else if (!read_anchor(plans, stage))
            read_line(plans, stage);
    forget_axes(plans, stage->axes);
    return stage;
}
