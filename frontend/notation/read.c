// Checks one subscripted value: its rank, the range of each subscript, and its mask.
#include "frontend/notation/notation.h"

Type term_type(const Call *call, const Indices *indices, unsigned used)
{
    Type type = {.kind = indices->count ? KIND_TERM : KIND_SCALAR};
    for (int d = 0; d < indices->count; d++)
        shape_append(&type.shape,
                     used >> d & 1 ? indices->symbols[d]->extent : constant_size(call, 1));
    return type;
}

typedef struct {
    Call *call;
    const Scope *scope;
    Layer *x;
    const char *subject; // x, for messages
    Read read;
    LayerList operands;
    unsigned used;
    LIST(Requirement) requirements;
} Reader;

// ---- Ranges ----

// With the indices whose bits are set at their last value, and the others at 0.
static const Size *at_corner(const Size *subscript, const Indices *indices, unsigned corner)
{
    for (int d = 0; d < indices->count; d++) {
        const Symbol *index = indices->symbols[d];
        subscript = size_substitute(subscript, index,
                                    corner >> d & 1 ? size_plus(index->extent, -1)
                                                    : size_constant(subscript->pool, 0));
    }
    return subscript;
}

static void require_within(Reader *reader, const Size *value, const Size *extent, int position)
{
    Arena *arena = reader->call->arena;
    if (!size_is_nonnegative(value))
        LIST_PUSH(arena, reader->requirements,
                  (Requirement){value, constant_size(reader->call, 0),
                                .message = arena_format(
                                    arena, "reads axis %d of %s at {left}, which is below {right}",
                                    position, reader->subject)});
    if (!size_is_below(value, extent))
        LIST_PUSH(
            arena, reader->requirements,
            (Requirement){extent, size_plus(value, 1),
                          .message = arena_format(
                              arena, "needs {right} elements along axis %d of %s, but gets {left}",
                              position, reader->subject)});
}

// Whether the compiler or the call's sizes settle that the subscript is in range. One that is
// linear in each index is most extreme at a corner.
static bool settle_range(Reader *reader, const Size *subscript, const Size *extent, int position,
                         Span span)
{
    Call *call = reader->call;
    const Indices *indices = &reader->scope->indices;
    if (size_is_nonnegative(subscript) && size_is_below(subscript, extent))
        return true;
    unsigned used = indices_in(subscript, indices);
    bool is_linear = true;
    for (int d = 0; d < indices->count; d++)
        is_linear &= size_coefficient(subscript, indices->symbols[d]) != NULL;
    for (unsigned corner = 0; corner <= used && !call->failed; corner++) {
        if (corner & ~used)
            continue;
        const Size *value = graph_resolve(call->graph, at_corner(subscript, indices, corner));
        if (size_is_below(value, constant_size(call, 0)) ||
            size_is_nonnegative(size_subtract(value, extent))) {
            call_error(call, span, "this subscript reaches %s, but axis %d of %s runs from 0 to %s",
                       size_text(value), position, reader->subject,
                       size_text(size_plus(extent, -1)));
            if (used)
                report_help(call->diagnostics,
                            "give the index a smaller extent, or 'pad' first to read zeros");
        } else if (is_linear) {
            require_within(reader, value, extent, position);
        }
    }
    return is_linear;
}

static void add_subscript(Reader *reader, Value value, int axis)
{
    Call *call = reader->call;
    Layer *term =
        value.kind == VALUE_TENSOR || value_is_numeric(value) ? as_tensor(call, value) : NULL;
    bool is_element = term && (term->type.kind == KIND_TERM || term->type.kind == KIND_SCALAR);
    if (!is_element || !(term->type.indices || term->wholeness)) {
        call_error(call, value.span, "a subscript must be a whole number, but this is %s",
                   is_element && value.kind == VALUE_TENSOR
                       ? "a real one"
                       : describe_value(call->expander, value));
        report_help(
            call->diagnostics,
            "use indices and whole numbers with + - * // and %%, or a subscripted i32 value");
        return;
    }
    const Size *formula = graph_resolve(call->graph, term->formula);
    if (formula && settle_range(reader, formula, extent_of(call, reader->x, axis),
                                kind_axis_at(reader->x->type.kind, axis), value.span)) {
        reader->read.subscripts[axis] = formula;
        reader->used |= indices_in(formula, &reader->scope->indices);
        return;
    }
    LIST_PUSH(call->arena, reader->operands, term);
    for (int d = 0; d < term->type.shape.rank; d++)
        reader->used |= (unsigned)!size_is(extent_of(call, term, d), 1) << d;
}

// ---- Masks and labels ----

static bool is_read_at(const Reader *reader, int axis, int index)
{
    const Symbol *symbol = reader->scope->indices.symbols[index];
    return reader->read.subscripts[axis] == symbol->value &&
           graph_resolve(reader->call->graph, symbol->extent) ==
               extent_of(reader->call, reader->x, axis);
}

static const Mask *find_mask(Reader *reader)
{
    const Type *type = &reader->x->type;
    if (type->mask && (reader->scope->result_rank < 2 || !is_read_at(reader, AXIS_BATCH, 0) ||
                       !is_read_at(reader, kind_time_axis(type->kind), 1)))
        reject_operand(reader->call, reader->x,
                       "to combine steps, use a layer such as 'conv1d', 'attend', 'last_step' or "
                       "'sum(over = time)'",
                       "a masked value must be read at the result's own first two indices, or its "
                       "absent steps would become data");
    const Mask *mask = NULL;
    FOR_EACH (operand, reader->operands) {
        if (mask && operand->type.mask && !masks_are_equal(mask, operand->type.mask))
            reject_operand(reader->call, reader->x, NULL,
                           "this value and its subscripts have different masks");
        mask = mask ? mask : operand->type.mask;
    }
    return mask;
}

// A target is a label if all of it serves as a subscript.
static void declare_labels(const Reader *reader)
{
    Call *call = reader->call;
    size_t next = 1;
    for (int axis = 0; axis < reader->x->type.shape.rank; axis++) {
        const Layer *pick = reader->read.subscripts[axis] ? NULL : reader->operands.items[next++];
        if (!pick || pick->lower != lower_read || pick->operands.count > 1)
            continue;
        Layer *labels = pick->operands.items[0];
        SizePool *sizes = call->graph->sizes;
        const Size *classes = extent_of(call, reader->x, axis);
        if (size_is_constant(classes) &&
            shape_count(sizes, &pick->type.shape) == shape_count(sizes, &labels->type.shape))
            declare_label(call, labels, classes->constant, !reader->x->type.mask);
    }
}

// A gradient has the value's axes, and one more for each index that shares a subscript.
static void check_rank(const Reader *reader)
{
    int rank = reader->x->type.shape.rank, spread = rank + __builtin_popcount(reader->used);
    for (int axis = 0; axis < rank; axis++)
        spread -= reader->read.subscripts[axis] &&
                  indices_in(reader->read.subscripts[axis], &reader->scope->indices);
    if (spread > MAX_INDICES + 1)
        call_error(reader->call, reader->call->site->span,
                   "these subscripts are too involved; split the formula in two statements");
}

Layer *add_read(Call *call, const Scope *scope, Layer *x, ValueList subscripts)
{
    Reader reader = {call, scope, x,
                     x->name ? arena_format(call->arena, "'%s'", x->name) : "the value",
                     .read.indices = scope->indices};
    int rank = x->type.shape.rank;
    if (subscripts.count != (size_t)rank)
        return reject_operand(call, x, NULL, "%s takes %d subscript%s, but gets %zu",
                              reader.subject, rank, rank == 1 ? "" : "s", subscripts.count);
    LIST_PUSH(call->arena, reader.operands, x);
    for (int axis = 0; axis < rank && !call->failed; axis++)
        add_subscript(&reader, subscripts.items[kind_axis_at(x->type.kind, axis)], axis);
    if (call->failed)
        return NULL;
    check_rank(&reader);
    declare_labels(&reader);

    Type type = term_type(call, &scope->indices, reader.used);
    type.indices = x->type.indices;
    type.mask = find_mask(&reader);
    Layer *layer =
        add_layer_over(call, lower_read, type, reader.operands.items, reader.operands.count);
    layer->settings = KEEP(call, reader.read);
    layer->wholeness = x->wholeness;
    layer->is_weights = x->is_weights && reader.operands.count == 1;
    FOR_EACH (requirement, reader.requirements)
        LIST_PUSH(call->arena, layer->requirements, requirement);
    return call->failed ? NULL : layer;
}
