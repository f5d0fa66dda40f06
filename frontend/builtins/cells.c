// scan, and the states of the cell that it runs.
#include "frontend/check/expander.h"

// ---- Lowering ----

// A lone step cannot be told from the samples once it is folded, and needs no recurrence.
static bool has_scan(const Lowering *at, const Layer *state)
{
    const Size *time = state->type.kind == KIND_STEP ? state->type.shape.extents[AXIS_TIME]
                                                     : graph_resolve(at->graph, state->fold->time);
    return !size_is(time, 1) || !at->graph->folds.count;
}

// A folded state is a scan of [batch, time, …], under a reshape.
static Node *lower_state(Lowering *at)
{
    Builder *builder = at->builder;
    Node *initial = at->operands.items[0];
    if (!has_scan(at, at->layer))
        return build_broadcast(builder, initial, at->shape);
    bool is_step = at->layer->type.kind == KIND_STEP;
    int axis = is_step ? AXIS_TIME : 1;
    Shape shape = is_step ? at->shape : unfolded_shape(at, at->layer->fold, &at->shape),
          first = shape;
    first.extents[axis] = fixed_index(at, 1);
    if (!is_step && initial->shape.rank) {
        Shape given = first;
        for (int d = 0; d < initial->shape.rank; d++)
            given.extents[d + (d > 0)] = initial->shape.extents[d];
        initial = build_reshape(builder, initial, given);
    }
    Node *scan = build_scan(builder, build_broadcast(builder, initial, first), shape, axis,
                            *(const bool *)at->layer->settings);
    return build_reshape(builder, scan, at->shape);
}

Node *scan_of_state(const Lowering *at, const Layer *state)
{
    Node *node = has_scan(at, state) ? at->nodes[state->id] : NULL;
    while (node && node->opcode != OP_SCAN)
        node = node->operands[0];
    return node;
}

// A state passes through absent steps unchanged, so a reverse scan starts at each sample's end.
static Node *lower_next_state(Lowering *at)
{
    Node *state = at->operands.items[0];
    Node *next = build_broadcast(at->builder, lower_merged(at, 1, &at->shape), at->shape);
    Node *present = lower_own_presence(at);
    if (present)
        next = build_select(at->builder, present, next, state);
    Node *scan = scan_of_state(at, at->layer->operands.items[0]);
    if (scan)
        scan_set_next(scan, build_reshape(at->builder, next, scan->shape));
    return next;
}

// ---- States ----

// Whether a value gives each feature of a state one value.
static bool check_fits_state(Call *call, const Layer *value, int64_t features)
{
    const Type *type = &value->type;
    if (type->kind == KIND_SCALAR || features_of(value) == features || features_of(value) == 1)
        return true;
    reject_operand(call, value, NULL, "the state has %d features, but this value has %d",
                   (int)features, (int)features_of(value));
    return false;
}

static Layer *add_flat_state(Call *call, Layer *steps, int64_t features, Layer *first)
{
    if (first->type.kind == KIND_TENSOR && has_batch(call, first))
        first = to_data(call, first);
    if (!first)
        return NULL;
    if (first->type.kind != KIND_SCALAR && first->type.kind != KIND_FF && !is_vector(call, first))
        return reject_operand(call, first,
                              "give a number, a rank-1 param, or an ff value from outside",
                              "a state's first value cannot vary from step to step");
    if (first->type.kind != KIND_SCALAR)
        first = to_kind_of(call, first, steps);
    if (!check_fits_state(call, first, features))
        return NULL;

    Type type = with_features(call, steps->type, features);
    type.indices = false;
    const Size *batch = first->type.kind == KIND_SCALAR ? NULL : extent_of(call, first, AXIS_BATCH);
    if (batch && !size_is(batch, 1) && batch != extent_of(call, steps, AXIS_BATCH))
        return reject_operand(call, first, NULL, "a state needs one first value for each sequence");
    return ADD_LAYER(call, lower_state, type, first, steps);
}

// A first value with the axes of the state, or NULL if it has others.
static Layer *line_up_first(Call *call, Layer *first, Type type)
{
    int rank = type.shape.rank;
    if (first->type.kind == KIND_SCALAR)
        return first;
    if (is_vector(call, first) && rank > 1 && kind_is_data(kind_of_rank(rank)))
        return to_kind_of(call, first, &(Layer){.type = type});
    if (first->type.kind == KIND_STEP || first->type.mask)
        return NULL;
    first = to_tensor(call, first);
    if (first->type.shape.rank == rank - 1 &&
        !size_depends_on(extent_of(call, first, 0), call->graph->batch)) {
        Type one_sample = {KIND_TENSOR, .shape = SHAPE(constant_size(call, 1))};
        for (int d = 0; d < rank - 1; d++)
            shape_append(&one_sample.shape, extent_of(call, first, d));
        first = add_reshape(call, first, one_sample);
    }
    return first->type.shape.rank == rank ? first : NULL;
}

static Layer *add_folded_state(Call *call, Layer *steps, const Declared *declared, Layer *given)
{
    const Fold *fold = fold_of_steps(call, steps);
    Type type = {declared->kind, .shape = SHAPE(fold->batch)};
    for (int d = 1; d < declared->rank; d++) {
        bool is_given_by_first =
            given->type.shape.rank == declared->rank && given->type.kind == declared->kind;
        if (!declared->extents[d] && !is_given_by_first) {
            call_error(call, call->site->span, "this state needs its %s",
                       kind_axis_name(type.kind, d));
            report_help(call->diagnostics, "give every size, as a number or as 'size(x, axis)'");
            return NULL;
        }
        shape_append(&type.shape,
                     declared->extents[d] ? declared->extents[d] : extent_of(call, given, d));
    }
    Layer *first = line_up_first(call, given, type);
    bool fits = first;
    for (int d = 0; fits && d < first->type.shape.rank; d++)
        fits = size_is(extent_of(call, first, d), 1) ||
               extent_of(call, first, d) == graph_resolve(call->graph, type.shape.extents[d]);
    if (!fits)
        return reject_operand(
            call, given, "give a number, a param, or a value from outside the cell",
            "this is no first value for a state of shape %s", type_shape_text(call->graph, &type));
    type.shape.extents[AXIS_BATCH] = fold_rows(call, fold);
    Layer *state = ADD_LAYER(call, lower_state, type, first, steps);
    state->fold = fold;
    return state;
}

Layer *add_state(Call *call, const Declared *declared, Value initial)
{
    Cell *cell = call->expander->context.cell;
    if (!cell) {
        call_error(call, call->site->span, "a state belongs in a def that 'scan' runs");
        report_help(call->diagnostics, "apply the def as 'x -> scan(cell(...))'");
        return NULL;
    }
    cell->state_count++;
    if (declared->kind == KIND_RNN || declared->has_port_options ||
        (declared->kind == KIND_TENSOR &&
         !size_depends_on(declared->extents[AXIS_BATCH], call->graph->batch)))
        call_error(call, call->site->span,
                   "the type of a state is ff(units), cnn(...), cnn3d(...) or tensor(batch, ...), "
                   "with sizes only");
    Layer *first = to_real(call, as_tensor(call, initial));
    if (!first || call->failed)
        return NULL;
    Layer *state =
        declared->kind == KIND_FF
            ? add_flat_state(call, cell->steps, declared->extents[AXIS_FEATURES]->constant, first)
            : add_folded_state(call, cell->steps, declared, first);
    if (!state)
        return NULL;
    state->settings = KEEP(call, cell->reverse);
    state->is_recurrent = true;
    LIST_PUSH(call->arena, cell->states, state);
    return state;
}

// In the form that the state has.
static Layer *line_up_next(Call *call, Layer *state, Layer *next)
{
    if (!next || next->type.kind == KIND_SCALAR)
        return next;
    if (state->type.kind != KIND_STEP) {
        Value both[] = {tensor_value(state), tensor_value(next)};
        line_up_steps(call, (ValueList){both, .count = COUNT_OF(both)}, true);
        return state->type.kind == KIND_TENSOR ? to_tensor(call, both[1].layer) : both[1].layer;
    }
    if (next->type.kind == KIND_TENSOR && kind_taken_as(call, next) == KIND_FF)
        next = to_data(call, next);
    const Fold *fold =
        next && next->type.kind == KIND_FF && next->fold ? fold_of_steps(call, state) : NULL;
    return fold && is_folded(call, next, fold) ? unfold_to_steps(call, next, fold) : next;
}

Layer *add_next_state(Call *call, Layer *state, Value next)
{
    Layer *operands[] = {state, line_up_next(call, state, to_real(call, as_tensor(call, next)))};
    Layer *layer =
        add_merge(call, lower_next_state, MERGE_ELEMENTWISE, operands, COUNT_OF(operands));
    if (!layer || (kind_is_data(state->type.kind) &&
                   !check_fits_state(call, layer->operands.items[1], features_of(state))))
        return NULL;
    for (int d = 0; d < layer->type.shape.rank; d++)
        if (layer->operands.items[0] != state ||
            extent_of(call, layer, d) != extent_of(call, state, d))
            return reject_operand(
                call, operands[1], NULL,
                "a state's next value must have its shape, and come from its own sequence");
    state->successor = layer;
    return layer;
}

// ---- scan ----

static Layer *scan_once(Call *call, const Partial *partial, Layer *x, bool reverse)
{
    Context *context = &call->expander->context;
    Cell cell = {to_steps(call, x, false), reverse, .outer = context->innermost};
    context->innermost = context->cell = &cell;
    Value result = apply_within(call, partial, tensor_value(cell.steps), NULL);
    context->cell = NULL;
    context->innermost = cell.outer;
    if (result.kind != VALUE_ERROR && cell.state_count == 0) {
        call_error(call, call->site->span, "'%s' needs a cell: a def with a 'state'",
                   call->function);
        report_help(call->diagnostics, "for a partial call without one, use 'each_step'");
    }
    return collect_steps(call, cell.steps, result);
}

static Value expand_scan(Call *call)
{
    Layer *x = to_sequence(call, take_data(call, "x"));
    const Partial *partial = as_partial(call, take(call, "stage"));
    bool bidirectional = take_flag(call, "bidirectional", false);
    if (call->failed)
        return ERROR_VALUE;

    Layer *halves[] = {scan_once(call, partial, x, false), NULL};
    if (!bidirectional || call->failed)
        return tensor_value(halves[0]);
    call->expander->context.suffix = "_reverse";
    halves[1] = scan_once(call, partial, x, true);
    Layer *joined = add_concat(call, halves, COUNT_OF(halves));
    if (joined)
        joined->is_bidirectional = true;
    return tensor_value(joined);
}

const Builtin cell_builtins[] = {
    {"scan", "x, stage, bidirectional", expand_scan, 0},
    {0},
};
