// Prints indices, conditions and scalars, for one point or for a vector of neighbouring points.
#include "codegen/common/operations.h"
#include "codegen/common/serials.h"
#include "codegen/cuda/emit.h"

static const Size *printed_symbol(const Symbol *symbol, void *context)
{
    const Emitter *emitter = context;
    if (emitter->lanes.width > 1 && symbol == emitter->lanes.axis)
        return size_add(symbol->value, emitter->lane->value);
    return table_get_pointer(&emitter->symbols, symbol);
}

static const Size *printed(Emitter *emitter, const Size *size)
{
    return size_map_limits(size, &emitter->limits, printed_symbol, emitter);
}

const char *index_code(Emitter *emitter, const Size *size)
{
    return size_code(printed(emitter, size));
}

const char *index_operand(Emitter *emitter, const Size *size)
{
    return size_operand_code(printed(emitter, size));
}

const char *both(Emitter *emitter, const char *left, const char *right)
{
    if (!left || !right)
        return left ? left : right;
    return arena_format(emitter->arena, "%s && %s", left, right);
}

const char *guards_code(Emitter *emitter, SizeList guards)
{
    const char *code = NULL;
    FOR_EACH (guard, guards)
        code = both(emitter, code, size_condition_code(printed(emitter, guard)));
    return code;
}

const char *bound_code(Emitter *emitter, const char *name, const Size *count, int64_t stride)
{
    if (size_is_multiple(count, stride) && size_lower_bound(count) > 0)
        return NULL;
    return arena_format(emitter->arena, "%s < %s", name, index_code(emitter, count));
}

void open_if(Emitter *emitter, const char *condition)
{
    if (condition)
        writer_open_block(emitter->writer, "if (%s)", condition);
}

void close_if(Emitter *emitter, const char *condition)
{
    if (condition)
        writer_close_block(emitter->writer);
}

void emit_coordinates(Emitter *emitter, SymbolList axes, const char *flat)
{
    FOR_EACH_REVERSED (axis, axes) {
        const char *name = index_code(emitter, axis->value);
        if (axis_index == 0)
            writer_line(emitter->writer, "const %s %s = %s;", emitter->integer, name, flat);
        else
            writer_line(emitter->writer, "const %s %s = peel(%s, %s);", emitter->integer, name,
                        flat, index_code(emitter, axis->extent));
    }
}

const char *value_code(const Emitter *emitter, const Scalar *scalar)
{
    return table_get_pointer(&emitter->values, scalar);
}

const char *lane_code(const Emitter *emitter, const char *vector)
{
    return arena_format(emitter->arena, "%s.lanes[%s]", vector,
                        emitter->lanes.width > 1 ? "lane" : "0");
}

const char *buffer_code(const Emitter *emitter, const Buffer *buffer)
{
    const char *name = table_get_pointer(&emitter->buffers, whole_buffer(buffer));
    return buffer->bytes ? arena_format(emitter->arena, "as_words(%s)", name) : name;
}

const char *element_code(Emitter *emitter, const Access *access)
{
    const char *buffer = buffer_code(emitter, access->buffer);
    const char *offset = index_code(emitter, access->offset);
    if (!access->displacement)
        return arena_format(emitter->arena, "%s[%s]", buffer, offset);
    return arena_format(emitter->arena, "%s[%s + %s]", buffer, offset,
                        value_code(emitter, access->displacement));
}

// ---- Scalars ----

static const char *pointwise_code(const Emitter *emitter, const Scalar *scalar)
{
    const char *type = element_c_type(scalar->element);
    Operation operation = operation_of(scalar);
    for (int i = 0; i < primitives[scalar->opcode].arity; i++) {
        const char *code = value_code(emitter, scalar->operands[i]);
        operation.operands[i] =
            operand_is_serial(scalar, i) ? serial_code(emitter, type, code) : code;
    }
    return operation_code(emitter->arena, &operation, type);
}

const char *load_condition(Emitter *emitter, const Scalar *load, int width)
{
    const char *condition = guards_code(emitter, load->guards);
    if (emitter->checks_bounds) {
        const Access *access = &load->access;
        const Size *span =
            layout_span(emitter->pool, &access->buffer->layout, &access->buffer->shape);
        const Size *margins[] = {access->offset,
                                 size_plus(size_subtract(span, access->offset), -width)};
        for (size_t i = 0; i < COUNT_OF(margins); i++)
            if (!size_is_nonnegative(size_plus(margins[i], i ? width - 1 : 0)))
                condition =
                    both(emitter, condition, guards_code(emitter, (SizeList){&margins[i], 1, 1}));
    }
    return condition;
}

// `code` where the load of that many elements is allowed, and otherwise `zero`.
static const char *guarded(Emitter *emitter, const Scalar *load, int width, const char *code,
                           const char *zero)
{
    const char *condition = load_condition(emitter, load, width);
    return condition ? arena_format(emitter->arena, "%s ? %s : %s", condition, code, zero) : code;
}

static const char *new_name(Emitter *emitter)
{
    return arena_format(emitter->arena, "v%d", emitter->value_count++);
}

static const char *declare(Emitter *emitter, const Scalar *scalar, const char *code)
{
    const char *name = new_name(emitter);
    writer_line(emitter->writer, "const %s %s = %s;", element_c_type(scalar->element), name, code);
    return name;
}

// Returns code that can stand as an operand.
static const char *emit_scalar(Emitter *emitter, const Scalar *scalar)
{
    Arena *arena = emitter->arena;
    const char *code = NULL;
    switch (scalar->kind) {
    case SCALAR_CONSTANT:
        code = number_code(arena, scalar->element, scalar->number);
        return code[0] == '-' ? arena_format(arena, "(%s)", code) : code;
    case SCALAR_ACCUMULATOR:
        return lane_code(emitter, arena_format(arena, "total%d", scalar->accumulator));
    case SCALAR_INDEX:
        code = index_code(emitter, scalar->index);
        break;
    case SCALAR_INSIDE:
        code = scalar->guards.count ? guards_code(emitter, scalar->guards) : "true";
        break;
    case SCALAR_LOAD:
        // Beside a plain 0, C++ would convert a number that is stored in 16 bits to int.
        code = guarded(emitter, scalar, 1, element_code(emitter, &scalar->access),
                       buffer_is_narrow(scalar->access.buffer) ? "0.0f" : "0");
        break;
    case SCALAR_POINTWISE:
        code = pointwise_code(emitter, scalar);
        break;
    }
    return declare(emitter, scalar, code);
}

static const char *emit_vector_load(Emitter *emitter, const Scalar *load, int width)
{
    Arena *arena = emitter->arena;
    const char *name = new_name(emitter);
    const char *type = arena_format(arena, "Vector<%s, %d>", element_c_type(load->element), width);
    const char *code =
        arena_format(arena, "load<%d>(&%s)", width, element_code(emitter, &load->access));
    writer_line(emitter->writer, "const %s %s = %s;", type, name,
                guarded(emitter, load, width, code, arena_format(arena, "%s{}", type)));
    return arena_format(arena, "%s.lanes[lane]", name);
}

// `varying` holds those of the scalar's operands that differ between lanes.
static bool varies(const Scalar *scalar, const Symbol *axis, const Table *varying)
{
    for (size_t i = 0; i < COUNT_OF(scalar->operands); i++)
        if (scalar->operands[i] && table_get_pointer(varying, scalar->operands[i]))
            return true;
    const Access *access = &scalar->access;
    return scalar->kind == SCALAR_ACCUMULATOR || sizes_depend_on(scalar->guards, axis) ||
           (scalar->kind == SCALAR_INDEX && size_depends_on(scalar->index, axis)) ||
           (scalar->kind == SCALAR_LOAD &&
            (size_depends_on(access->offset, axis) ||
             (access->displacement && table_get_pointer(varying, access->displacement))));
}

void open_lanes(Emitter *emitter, ScalarList scalars, Lanes lanes)
{
    Table varying = {.arena = emitter->arena};
    ScalarList in_loop = {0};
    FOR_EACH (scalar, scalars) {
        const char *vector = table_get_pointer(&emitter->loaded, scalar);
        if (vector) {
            table_put_pointer(&varying, scalar, scalar);
            table_put_pointer(&emitter->values, scalar,
                              arena_format(emitter->arena, "%s.lanes[%s]", vector,
                                           lanes.width > 1 ? "lane" : "0"));
            continue;
        }
        if (lanes.width == 1 || !varies(scalar, lanes.axis, &varying)) {
            table_put_pointer(&emitter->values, scalar, emit_scalar(emitter, scalar));
            continue;
        }
        table_put_pointer(&varying, scalar, scalar);
        if (scalar->kind == SCALAR_LOAD && access_is_vector(&scalar->access, scalar->guards, lanes))
            table_put_pointer(&emitter->values, scalar,
                              emit_vector_load(emitter, scalar, lanes.width));
        else
            LIST_PUSH(emitter->arena, in_loop, scalar);
    }
    if (lanes.width == 1)
        return;
    emitter->lanes = lanes;
    writer_line(emitter->writer, "#pragma unroll");
    writer_open_block(emitter->writer, "for (int lane = 0; lane < %d; lane++)", lanes.width);
    FOR_EACH (scalar, in_loop)
        table_put_pointer(&emitter->values, scalar, emit_scalar(emitter, scalar));
}

void close_lanes(Emitter *emitter)
{
    if (emitter->lanes.width > 1)
        writer_close_block(emitter->writer);
    emitter->lanes = (Lanes){.width = 1};
}

static const char *destination_code(Emitter *emitter, const Access *store)
{
    if (!offset_is_serial(store))
        return element_code(emitter, store);
    return arena_format(emitter->arena, "%s[%s]",
                        (const char *)table_get_pointer(&emitter->buffers, store->buffer),
                        serial_code(emitter, emitter->integer, size_code(store->offset)));
}

void emit_epilogue(Emitter *emitter, const Stage *stage, Lanes lanes)
{
    Writer *writer = emitter->writer;
    const SizeList no_guards = {0};
    FOR_EACH (store, stage->stores)
        if (access_is_vector(&store.access, no_guards, lanes))
            writer_line(writer, "Vector<%s, %d> result%zu;",
                        element_c_type(store.access.buffer->element), lanes.width, store_index);
    open_lanes(emitter, epilogue_scalars(emitter->arena, stage), lanes);
    FOR_EACH (store, stage->stores) {
        const char *value = value_code(emitter, store.value);
        if (access_is_vector(&store.access, no_guards, lanes))
            writer_line(writer, "result%zu.lanes[lane] = %s;", store_index, value);
        else
            writer_line(writer, "%s = %s;", destination_code(emitter, &store.access), value);
    }
    close_lanes(emitter);
    FOR_EACH (store, stage->stores)
        if (access_is_vector(&store.access, no_guards, lanes))
            writer_line(writer, "store(&%s, result%zu);", element_code(emitter, &store.access),
                        store_index);
}
