// The state of the emitters, and the pieces of loop nests that they all print.
#include "codegen/cpu/emit/emitter.h"

#include <inttypes.h>

EmittedScalar *emitter_value(const Emitter *emitter, const Scalar *scalar)
{
    return table_get_pointer(&emitter->values, scalar);
}

static Scope size_scope(const Emitter *emitter, const Size *size)
{
    const Stage *stage = &emitter->nest->stage;
    Scope scope = 0;
    FOR_EACH (axis, stage->axes)
        scope |= (Scope)size_depends_on(size, axis) << axis_index;
    FOR_EACH (axis, stage->reduced)
        scope |= (Scope)size_depends_on(size, axis) << (stage->axes.count + axis_index);
    return scope;
}

Scope axis_scope(const Emitter *emitter, const Symbol *axis)
{
    return axis ? size_scope(emitter, axis->value) : 0;
}

static Scope scalar_scope(const Emitter *emitter, const Scalar *scalar)
{
    Scope scope = 0;
    FOR_EACH (guard, scalar->guards)
        scope |= size_scope(emitter, guard);
    switch (scalar->kind) {
    case SCALAR_CONSTANT:
    case SCALAR_INSIDE:
        break;
    case SCALAR_INDEX:
        return size_scope(emitter, scalar->index);
    case SCALAR_LOAD:
        if (scalar->access.displacement)
            scope |= emitter_value(emitter, scalar->access.displacement)->needs;
        return scope | size_scope(emitter, scalar->access.offset);
    case SCALAR_POINTWISE:
        for (int i = 0; i < primitives[scalar->opcode].arity; i++)
            scope |= emitter_value(emitter, scalar->operands[i])->needs;
        break;
    case SCALAR_ACCUMULATOR:
        return SCOPE_FINISHED | (((Scope)1 << emitter->nest->stage.axes.count) - 1);
    }
    return scope;
}

Emitter emitter_create(const Schedule *schedule, Writer *writer)
{
    const Nest *nest = schedule->nest;
    Arena *arena = nest->arena;
    Emitter emitter = {
        .nest = nest,
        .arena = arena,
        .writer = writer,
        .lanes = schedule->lanes,
        .lane = symbol_create(nest->pool, "lane", size_constant(nest->pool, schedule->lanes)),
        .accumulators = NEW_ARRAY(arena, const char *, nest->stage.accumulators.count + 1),
        .values = {.arena = arena},
    };
    FOR_EACH (scalar, nest->scalars) {
        EmittedScalar *value = NEW(arena, EmittedScalar);
        value->name = arena_format(arena, "v%zu", scalar_index);
        value->needs = scalar_scope(&emitter, scalar);
        table_put_pointer(&emitter.values, scalar, value);
    }
    return emitter;
}

void emitter_forget(Emitter *emitter, size_t mark)
{
    while (emitter->defined.count > mark)
        emitter->defined.items[--emitter->defined.count]->is_defined = false;
}

// The suffix keeps a model's names apart from those in generated code.
const char *buffer_name(Arena *arena, const Buffer *buffer)
{
    return arena_format(arena, "%s_data", buffer->identifier);
}

const char *storage_code(StoredAs stored)
{
    static const char *const names[] = {
        [STORED_FULL] = "NNC_FULL", [STORED_BF16] = "NNC_BF16", [STORED_F16] = "NNC_F16"};
    return names[stored];
}

const char *guards_test(Arena *arena, SizeList guards)
{
    const char *code = NULL;
    FOR_EACH (guard, guards) {
        if (size_is_nonnegative(guard))
            continue;
        const char *test = size_condition_code(guard);
        code = code ? arena_format(arena, "%s && %s", code, test) : test;
    }
    return code;
}

void emit_digits(Writer *writer, SymbolList axes, const char *index)
{
    FOR_EACH_REVERSED (axis, axes) {
        if (axis_index == 0) {
            writer_line(writer, "const int64_t %s = %s;", axis->name, index);
            break;
        }
        const char *extent = size_operand_code(axis->extent);
        writer_line(writer, "const int64_t %s = %s %% %s;", axis->name, index, extent);
        index = arena_format(writer->arena, "%s / %s", index, extent);
    }
}

void emit_piece(Emitter *emitter, const Split *split, const char *index)
{
    if (!split->block)
        return;
    const Symbol *axis = split->axes.items[split->position];
    SymbolList digits = {0};
    for (size_t i = 0; i < split->position; i++)
        LIST_PUSH(emitter->arena, digits, split->axes.items[i]);
    const Symbol *block =
        symbol_create(emitter->nest->pool, arena_format(emitter->arena, "%s_block", axis->name),
                      size_over_up(axis->extent, split->block));
    LIST_PUSH(emitter->arena, digits, block);
    emit_digits(emitter->writer, digits, index);

    const Size *begin = size_times(block->value, split->block);
    const Size *end = size_plus(begin, split->block);
    if (!size_is_multiple(axis->extent, split->block))
        end = size_minimum(end, axis->extent);
    writer_line(emitter->writer, "const int64_t %s_begin = %s, %s_end = %s;", axis->name,
                size_code(begin), axis->name, size_code(end));
}

Range piece_range(Emitter *emitter, const Split *split, const Symbol *axis)
{
    if (!split->block || split->axes.items[split->position] != axis)
        return (Range){"0", size_code(axis->extent)};
    return (Range){arena_format(emitter->arena, "%s_begin", axis->name),
                   arena_format(emitter->arena, "%s_end", axis->name)};
}

void open_loop(Emitter *emitter, const char *variable, Range range, int64_t step)
{
    const char *advance = step == 1 ? "++" : arena_format(emitter->arena, " += %" PRId64, step);
    writer_open_block(emitter->writer, "for (int64_t %s = %s; %s < %s; %s%s)", variable,
                      range.begin, variable, range.end, variable, advance);
}

void emit_lane_count(Emitter *emitter)
{
    const Symbol *axis = emitter->vector_axis;
    emitter->partial = !size_is_multiple(axis->extent, emitter->lanes);
    if (!emitter->partial)
        return;
    if (size_upper_bound(axis->extent) < emitter->lanes)
        writer_line(emitter->writer, "const int count = %s;", size_code(axis->extent));
    else
        writer_line(emitter->writer, "const int count = nnc_minimum(%s, NNC_LANES);",
                    size_code(size_subtract(axis->extent, axis->value)));
}
