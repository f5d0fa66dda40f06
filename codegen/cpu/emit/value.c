// Prints a stage's scalars and stores. What varies along the vector axis becomes a vector, and
// whatever has no vector form is done lane by lane.
#include "codegen/cpu/emit/emitter.h"

const char *scalar_type(Element element)
{
    return element == ELEMENT_BOOL ? "int" : element_c_type(element);
}

const char *vector_type(const Emitter *emitter, Element element)
{
    if (element == emitter->nest->real)
        return "nnc_vector";
    return arena_format(emitter->arena, "nnc_v%s", element_name(element));
}

static const char *lane_count(const Emitter *emitter)
{
    return emitter->partial ? "count" : "NNC_LANES";
}

// ---- One point: the scalar's own, or that of the current lane ----

static const Size *size_at_point(const Emitter *emitter, const Size *size, bool in_lane)
{
    const Symbol *axis = emitter->vector_axis;
    return in_lane ? size_substitute(size, axis, size_add(axis->value, emitter->lane->value))
                   : size;
}

static const char *operand_at_point(Emitter *emitter, const Scalar *scalar, bool in_lane)
{
    const char *code = natural_code(emitter, scalar);
    if (!in_lane || !emitter_value(emitter, scalar)->is_vector)
        return code;
    return arena_format(emitter->arena,
                        scalar->element == ELEMENT_BOOL ? "(%s[lane] & 1)" : "%s[lane]", code);
}

static const char *guards_at_point(const Emitter *emitter, SizeList guards, bool in_lane)
{
    SizeList moved = {0};
    FOR_EACH (guard, guards)
        LIST_PUSH(emitter->arena, moved, size_at_point(emitter, guard, in_lane));
    return guards_test(emitter->arena, moved);
}

static const char *element_at_point(Emitter *emitter, const Access *access, bool in_lane)
{
    const char *offset = size_code(size_at_point(emitter, access->offset, in_lane));
    if (access->displacement)
        offset = arena_format(emitter->arena, "%s + %s", offset,
                              operand_at_point(emitter, access->displacement, in_lane));
    return arena_format(emitter->arena, "%s[%s]", buffer_name(emitter->arena, access->buffer),
                        offset);
}

static const char *storage_of(const Access *access)
{
    return storage_code(access->buffer->layout.stored);
}

static const char *code_at_point(Emitter *emitter, const Scalar *scalar, bool in_lane)
{
    Arena *arena = emitter->arena;
    const char *guards = guards_at_point(emitter, scalar->guards, in_lane);
    switch (scalar->kind) {
    case SCALAR_CONSTANT:
        return number_code(arena, scalar->element, scalar->number);
    case SCALAR_INDEX: {
        const char *index = size_operand_code(size_at_point(emitter, scalar->index, in_lane));
        return scalar->element == ELEMENT_BOOL ? arena_format(arena, "%s != 0", index) : index;
    }
    case SCALAR_INSIDE:
        return guards ? guards : "1";
    case SCALAR_LOAD: {
        const char *element = element_at_point(emitter, &scalar->access, in_lane);
        if (buffer_is_narrow(scalar->access.buffer))
            element =
                arena_format(arena, "nnc_widen_one(%s, %s)", storage_of(&scalar->access), element);
        return guards ? arena_format(arena, "%s ? %s : 0", guards, element) : element;
    }
    case SCALAR_POINTWISE: {
        Operation operation = operation_of(scalar);
        for (int i = 0; i < primitives[scalar->opcode].arity; i++)
            operation.operands[i] = operand_at_point(emitter, scalar->operands[i], in_lane);
        return scalar_operation(emitter, &operation);
    }
    case SCALAR_ACCUMULATOR:
        break;
    }
    return emitter->accumulators[scalar->accumulator];
}

// ---- All the lanes at once. These return NULL if they cannot. ----

typedef struct {
    const char *uniform; // the test of the guards that treat all lanes alike, or NULL
    const char *first, *end;
    bool whole;
} LaneRange;

static bool is_assumed(const Emitter *emitter, const Size *guard)
{
    FOR_EACH (assumed, emitter->assumed)
        if (assumed == guard)
            return true;
    return false;
}

// Fails unless the guards cut off lanes at the ends only.
static bool find_lane_range(const Emitter *emitter, SizeList guards, LaneRange *range)
{
    Arena *arena = emitter->arena;
    SizeList uniform = {0};
    *range = (LaneRange){.first = "0", .end = lane_count(emitter), .whole = !emitter->partial};
    const Size *first = NULL;
    FOR_EACH (guard, guards) {
        if (is_assumed(emitter, guard))
            continue;
        const Size *slope = nest_stride(emitter->nest, guard, emitter->vector_axis);
        if (slope && size_is(slope, 0)) {
            LIST_PUSH(arena, uniform, guard);
            continue;
        }
        range->whole = false;
        if (slope && size_is(slope, 1))
            first = first ? size_maximum(first, size_times(guard, -1)) : size_times(guard, -1);
        else if (slope && size_is(slope, -1))
            range->end = arena_format(arena, "nnc_minimum(%s, nnc_clamp_lane(%s))", range->end,
                                      size_code(size_plus(guard, 1)));
        else
            return false;
    }
    if (first)
        range->first = arena_format(arena, "nnc_clamp_lane(%s)", size_code(first));
    range->uniform = guards_test(arena, uniform);
    return true;
}

static const char *unless_zero(const Emitter *emitter, const Scalar *scalar, const char *test,
                               const char *code)
{
    if (!test)
        return code;
    return arena_format(emitter->arena, "%s ? %s : (%s){0}", test, code,
                        vector_type(emitter, scalar->element));
}

static const char *vector_inside(const Emitter *emitter, const Scalar *scalar)
{
    LaneRange range;
    if (!find_lane_range(emitter, scalar->guards, &range))
        return NULL;
    const char *code = arena_format(emitter->arena, "nnc_first_lanes(%s) & ~nnc_first_lanes(%s)",
                                    range.end, range.first);
    return unless_zero(emitter, scalar, range.uniform, code);
}

// Fills an array with the load's vectors at the points from `turn` to `turn_end`.
static void emit_turned_load(Emitter *emitter, const Scalar *load, const char *array)
{
    LaneRange range;
    find_lane_range(emitter, load->guards, &range);
    if (range.uniform)
        range.end = arena_format(emitter->arena, "%s ? %s : 0", range.uniform, range.end);
    writer_line(emitter->writer, "nnc_load_turned(%s, &%s, %s, %s, %s, turn_end - turn);", array,
                element_at_point(emitter, &load->access, false),
                size_code(nest_stride(emitter->nest, load->access.offset, emitter->vector_axis)),
                range.first, range.end);
}

void open_turns(Emitter *emitter, const Symbol *axis, Range range, ScalarList loads)
{
    Arena *arena = emitter->arena;
    Writer *writer = emitter->writer;
    open_loop(emitter, "turn", range, emitter->lanes);
    writer_line(writer, "const int64_t turn_end = nnc_minimum(turn + NNC_LANES, %s);", range.end);
    writer_line(writer, "int64_t %s = turn;", axis->name);
    FOR_EACH (load, loads) {
        EmittedScalar *value = emitter_value(emitter, load);
        const char *array = arena_format(arena, "turned_%s", value->name);
        writer_line(writer, "nnc_vector %s[NNC_LANES];", array);
        emit_turned_load(emitter, load, array);
        *value = (EmittedScalar){arena_format(arena, "%s[%s - turn]", array, axis->name),
                                 value->needs, .is_defined = true, .is_vector = true};
    }
    writer_open_block(writer, "for (; %s < turn_end; %s++)", axis->name, axis->name);
}

static const char *repeated_load(Emitter *emitter, const Scalar *scalar)
{
    const Access *access = &scalar->access;
    const Symbol *axis = emitter->vector_axis;
    Repetition runs = offset_repetition(access->offset, axis, emitter->lanes);
    LaneRange range;
    if (!runs.times || scalar->element != emitter->nest->real || access->displacement ||
        buffer_is_narrow(access->buffer) || sizes_depend_on(scalar->guards, axis) ||
        !find_lane_range(emitter, scalar->guards, &range))
        return NULL;
    const char *code =
        arena_format(emitter->arena, "NNC_LOAD_REPEATED(&%s, %d, %d, %s)",
                     element_at_point(emitter, access, false), runs.times, runs.step, range.end);
    return unless_zero(emitter, scalar, range.uniform, code);
}

static const char *vector_load(Emitter *emitter, const Scalar *scalar)
{
    Arena *arena = emitter->arena;
    const Access *access = &scalar->access;
    const Symbol *axis = emitter->vector_axis;
    LanePattern pattern = lane_pattern(emitter->nest, access, scalar->guards, axis, emitter->lanes);
    if (pattern == LANES_SCATTERED)
        return repeated_load(emitter, scalar);
    LaneRange range;
    if (scalar->element != emitter->nest->real ||
        (buffer_is_narrow(access->buffer) && pattern != LANES_CONTIGUOUS) ||
        !find_lane_range(emitter, scalar->guards, &range))
        return NULL;

    const char *element = element_at_point(emitter, access, false);
    const char *code;
    if (pattern != LANES_CONTIGUOUS)
        code = arena_format(arena, "nnc_gather(&%s, %s, %s)", element,
                            size_code(nest_stride(emitter->nest, access->offset, axis)), range.end);
    else if (buffer_is_narrow(access->buffer))
        code = arena_format(arena, "nnc_widen_lanes(%s, &%s, %s, %s)", storage_of(access), element,
                            range.first, range.end);
    else if (range.whole)
        code = arena_format(arena, "nnc_load(&%s)", element);
    else
        code = arena_format(arena, "nnc_load_lanes(&%s, %s, %s)", element, range.first, range.end);
    return unless_zero(emitter, scalar, range.uniform, code);
}

static const char *vector_index(const Emitter *emitter, const Scalar *scalar)
{
    const Size *stride = nest_stride(emitter->nest, scalar->index, emitter->vector_axis);
    if (!stride || scalar->element == ELEMENT_BOOL)
        return NULL;
    bool narrow = scalar->element == ELEMENT_I32 || (size_lower_bound(scalar->index) > INT32_MIN &&
                                                     size_upper_bound(scalar->index) < INT32_MAX);
    Element integer = narrow ? ELEMENT_I32 : ELEMENT_I64;
    const char *type = scalar_type(integer);
    const char *code =
        arena_format(emitter->arena, "NNC_CONVERT(%s, nnc_lane_numbers()) * (%s)%s + (%s)%s",
                     vector_type(emitter, integer), type, size_operand_code(stride), type,
                     size_operand_code(scalar->index));
    if (scalar->element == integer)
        return code;
    return arena_format(emitter->arena, "NNC_CONVERT(%s, %s)",
                        vector_type(emitter, scalar->element), code);
}

// The other operand of such an operation with a constant on its right, or NULL.
static const Scalar *beside_constant(const Scalar *scalar, Opcode opcode, double *constant)
{
    if (!scalar || scalar->kind != SCALAR_POINTWISE || scalar->opcode != opcode ||
        scalar->element != ELEMENT_F32 || scalar->operands[1]->kind != SCALAR_CONSTANT)
        return NULL;
    *constant = scalar->operands[1]->number.real;
    return scalar->operands[0];
}

// Rounding an activation to a byte ends in a clamp and a cast. Together they take 3 instructions,
// and apart 15, since each minds NaN and the cast its range.
static const char *clamped_cast(Emitter *emitter, const Scalar *cast)
{
    if (cast->opcode != OP_CAST || cast->element != ELEMENT_I32 ||
        emitter->nest->real != ELEMENT_F32)
        return NULL;
    double low = 0, high = 0;
    const Scalar *value =
        beside_constant(beside_constant(cast->operands[0], OP_MINIMUM, &high), OP_MAXIMUM, &low);
    if (!value || !(low >= INT16_MIN && low <= 0 && high >= 0 && high <= UINT16_MAX))
        return NULL;
    return arena_format(emitter->arena, "nnc_truncate_within(%s, %d, %d)",
                        vector_code(emitter, value), (int)low, (int)high);
}

// A bound that is a number needs no test for NaN: the instruction passes on its right operand.
static const char *bounded(Emitter *emitter, const Scalar *scalar)
{
    double bound = 0;
    const Scalar *value =
        beside_constant(scalar, scalar->opcode == OP_MINIMUM ? OP_MINIMUM : OP_MAXIMUM, &bound);
    if (!value || emitter->nest->real != ELEMENT_F32 || !(bound < 0 || bound > 0))
        return NULL;
    return arena_format(emitter->arena, "nnc_%s(%s, %s)",
                        scalar->opcode == OP_MINIMUM ? "smaller" : "larger",
                        vector_code(emitter, scalar->operands[1]), vector_code(emitter, value));
}

static const char *code_of_lanes(Emitter *emitter, const Scalar *scalar)
{
    switch (scalar->kind) {
    case SCALAR_CONSTANT:
        return NULL;
    case SCALAR_INDEX:
        return vector_index(emitter, scalar);
    case SCALAR_INSIDE:
        return vector_inside(emitter, scalar);
    case SCALAR_LOAD:
        return vector_load(emitter, scalar);
    case SCALAR_POINTWISE: {
        const char *clamped = clamped_cast(emitter, scalar);
        if (!clamped)
            clamped = bounded(emitter, scalar);
        if (clamped)
            return clamped;
        Operation operation = operation_of(scalar);
        for (int i = 0; i < primitives[scalar->opcode].arity; i++)
            operation.operands[i] = vector_code(emitter, scalar->operands[i]);
        return vector_operation(emitter, &operation);
    }
    case SCALAR_ACCUMULATOR:
        break;
    }
    return emitter->accumulators[scalar->accumulator];
}

// ---- Definitions ----

// A statement that loads a whole vector of any element type into `name`, or else stores it. NULL
// unless the lanes lie side by side.
static const char *whole_transfer(Emitter *emitter, const Access *access, const char *name,
                                  bool loads)
{
    Arena *arena = emitter->arena;
    if (buffer_is_narrow(access->buffer) ||
        lane_pattern(emitter->nest, access, (SizeList){0}, emitter->vector_axis, emitter->lanes) !=
            LANES_CONTIGUOUS)
        return NULL;
    const char *element = element_at_point(emitter, access, false);
    if (access->buffer->element == ELEMENT_BOOL)
        return loads ? arena_format(arena, "%s = nnc_load_bools(&%s)", name, element)
                     : arena_format(arena, "nnc_store_bools(&%s, %s)", element, name);
    const Layout *layout = &access->buffer->layout;
    if (layout->stored == STORED_U8 && emitter->nest->real == ELEMENT_F32)
        return loads ? arena_format(arena, "%s = nnc_load_bytes(&%s)", name, element)
                     : arena_format(arena, "nnc_store_bytes(&%s, %s)", element, name);
    const char *small = layout->stored ? stored_c_type(access->buffer->element, layout) : NULL;
    if (small)
        return loads ? arena_format(arena, "%s = NNC_LOAD_SMALL(%s, &%s)", name, small, element)
                     : arena_format(arena, "NNC_STORE_SMALL(%s, &%s, %s)", small, element, name);
    const char *whole = arena_format(arena, "NNC_UNALIGNED(%s, &%s)",
                                     vector_type(emitter, access->buffer->element), element);
    return arena_format(arena, "%s = %s", loads ? name : whole, loads ? whole : name);
}

// `whole`, if given, does the same for a full vector.
static void emit_lane_by_lane(const Emitter *emitter, const char *statement, const char *whole)
{
    if (whole && !emitter->partial) {
        writer_line(emitter->writer, "%s;", whole);
        return;
    }
    if (whole)
        writer_print(emitter->writer, "if (count == NNC_LANES)\n    %s;\nelse ", whole);
    writer_line(emitter->writer, "for (int lane = 0; lane < %s; lane++)", lane_count(emitter));
    writer_line(emitter->writer, "    %s;", statement);
}

static void define_vector(Emitter *emitter, const Scalar *scalar, const char *name)
{
    const char *type = vector_type(emitter, scalar->element);
    const char *code = code_of_lanes(emitter, scalar);
    if (code) {
        writer_line(emitter->writer, "const %s %s = %s;", type, name, code);
        return;
    }
    code = code_at_point(emitter, scalar, true);
    if (scalar->element == ELEMENT_BOOL)
        code = arena_format(emitter->arena, "-(%s)", code);
    const char *whole =
        scalar->kind == SCALAR_LOAD && !sizes_depend_on(scalar->guards, emitter->vector_axis)
            ? whole_transfer(emitter, &scalar->access, name, true)
            : NULL;
    const char *inside = whole ? guards_test(emitter->arena, scalar->guards) : NULL;
    if (inside)
        whole = arena_format(emitter->arena, "(void)(%s && (%s, 1))", inside, whole);
    writer_line(emitter->writer, "%s %s = {0};", type, name);
    emit_lane_by_lane(emitter, arena_format(emitter->arena, "%s[lane] = %s", name, code), whole);
}

const char *natural_code(Emitter *emitter, const Scalar *scalar)
{
    if (scalar->kind == SCALAR_CONSTANT) {
        const char *code = code_at_point(emitter, scalar, false);
        return code[0] == '-' ? arena_format(emitter->arena, "(%s)", code) : code;
    }
    EmittedScalar *value = emitter_value(emitter, scalar);
    if (value->is_defined)
        return value->name;
    value->is_vector = (value->needs & axis_scope(emitter, emitter->vector_axis)) != 0;
    if (value->is_vector) {
        define_vector(emitter, scalar, value->name);
    } else {
        const char *code = code_at_point(emitter, scalar, false);
        writer_line(emitter->writer, "const %s %s = %s;", scalar_type(scalar->element), value->name,
                    code);
    }
    value->is_defined = true;
    LIST_PUSH(emitter->arena, emitter->defined, value);
    return value->name;
}

const char *vector_code(Emitter *emitter, const Scalar *scalar)
{
    const char *code = natural_code(emitter, scalar);
    if (emitter_value(emitter, scalar)->is_vector)
        return code;
    if (scalar->element == emitter->nest->real)
        return arena_format(emitter->arena, "nnc_splat(%s)", code);
    if (scalar->element == ELEMENT_BOOL)
        return arena_format(emitter->arena, "nnc_splat_bool(%s)", code);
    return arena_format(emitter->arena, "NNC_SPLAT(%s, %s)", vector_type(emitter, scalar->element),
                        code);
}

void emit_available(Emitter *emitter, ScalarList scalars, Scope scope)
{
    FOR_EACH (scalar, scalars)
        if (!(emitter_value(emitter, scalar)->needs & ~scope))
            natural_code(emitter, scalar);
}

// ---- Stores ----

static void emit_store(Emitter *emitter, const Store *store, bool adds)
{
    Arena *arena = emitter->arena;
    const Access *access = &store->access;
    const Symbol *axis = emitter->vector_axis;
    bool in_lanes = symbols_contain(emitter->nest->stage.axes, axis);
    if (!in_lanes || store->value->element != emitter->nest->real ||
        lane_pattern(emitter->nest, access, (SizeList){0}, axis, emitter->lanes) !=
            LANES_CONTIGUOUS) {
        const char *element = element_at_point(emitter, access, in_lanes);
        const char *value = operand_at_point(emitter, store->value, in_lanes);
        if (buffer_is_narrow(access->buffer))
            value = arena_format(arena, "nnc_narrow_one(%s, %s)", storage_of(access), value);
        const char *statement = arena_format(arena, "%s %s %s", element, adds ? "+=" : "=", value);
        const char *whole =
            in_lanes && !adds
                ? whole_transfer(emitter, access, vector_code(emitter, store->value), false)
                : NULL;
        if (in_lanes)
            emit_lane_by_lane(emitter, statement, whole);
        else
            writer_line(emitter->writer, "%s;", statement);
        return;
    }

    const char *element = element_at_point(emitter, access, false);
    const char *value = vector_code(emitter, store->value);
    if (adds)
        value = arena_format(arena, "nnc_load_lanes(&%s, 0, %s) + %s", element, lane_count(emitter),
                             value);
    if (buffer_is_narrow(access->buffer))
        writer_line(emitter->writer, "nnc_narrow_lanes(%s, &%s, %s, %s);", storage_of(access),
                    element, value, lane_count(emitter));
    else if (emitter->partial)
        writer_line(emitter->writer, "nnc_store_lanes(&%s, %s, count);", element, value);
    else
        writer_line(emitter->writer, "nnc_store(&%s, %s);", element, value);
}

void emit_stores(Emitter *emitter)
{
    const Stage *stage = &emitter->nest->stage;
    FOR_EACH (store, stage->stores) {
        natural_code(emitter, store.value);
        if (store.access.displacement)
            natural_code(emitter, store.access.displacement);
    }
    FOR_EACH (store, stage->stores)
        emit_store(emitter, &store, stage->anchor == ANCHOR_SCATTER);
}

void emit_prefetch(Emitter *emitter, const Access *access, int64_t count)
{
    writer_line(emitter->writer, "nnc_prefetch(&%s, %d);", element_at_point(emitter, access, false),
                (int)count * buffer_element_bytes(access->buffer));
}
