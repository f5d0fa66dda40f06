// The forms that take a stage: repeat, each_step, and scan with the states of its cell.
#include "frontend/check/expander.h"

static const Stage *take_stage(Call *call)
{
    Value stage = take(call, "stage");
    if (stage.kind == VALUE_STAGE)
        return stage.stage;
    reject_value(call, stage, "a call without its first argument, such as dense(8),");
    return NULL;
}

// The stage's calls are named within this call's name, under `part` if it is not NULL.
static Value apply_within(Call *call, const Stage *stage, Value x, const char *part)
{
    Label *outer = begin_counting(call->expander, call->label, part);
    Value result = apply_stage(call->expander, stage, x);
    end_counting(call->expander, outer);
    return result;
}

static Value expand_repeat(Call *call)
{
    Value x = take(call, "x");
    int64_t count = as_whole(call, take(call, "n"), 0);
    const Stage *stage = take_stage(call);
    if (x.kind != VALUE_TENSOR && !value_is_numeric(x))
        reject_value(call, x, "a tensor");
    for (int64_t i = 0; i < count && !call->failed && x.kind != VALUE_ERROR; i++)
        x = apply_within(call, stage, x, arena_format(call->arena, "%d", (int)i));
    return x;
}

// ---- Step by step ----

// What a stage made of `steps`, as a sequence.
static Layer *collect_steps(Call *call, const Layer *steps, Value result)
{
    if (result.kind != VALUE_TENSOR) {
        reject_value(call, result, "an ff value from its stage");
        return NULL;
    }
    Layer *y = result.layer;
    const Size *rows =
        size_multiply(extent_of(call, steps, AXIS_BATCH), extent_of(call, steps, AXIS_TIME));
    if (y->type.kind == KIND_STEP)
        return from_steps(call, y, false);
    if (y->type.kind != KIND_FF || extent_of(call, y, AXIS_BATCH) != rows)
        return reject_operand(call, y, "end the stage with 'flatten' or a global pool",
                              "'%s' needs its stage to give ff for each step", call->function);
    // The stage reshaped the steps, and so made them samples.
    Type type = with_features(call, steps->type, features_of(y));
    type.kind = KIND_RNN;
    type.indices = y->type.indices;
    return add_reshape(call, y, type);
}

static Value expand_each_step(Call *call)
{
    Layer *steps = to_steps(call, to_sequence(call, take_data(call, "x")), false);
    const Stage *stage = take_stage(call);
    if (call->failed)
        return ERROR_VALUE;
    call->expander->context.cell = NULL;
    Value result = call->label->is_explicit
                       ? apply_within(call, stage, tensor_value(steps), NULL)
                       : apply_stage(call->expander, stage, tensor_value(steps));
    return tensor_value(collect_steps(call, steps, result));
}

// ---- Cells ----

static Node *lower_state(Lowering *at)
{
    Shape first = at->shape;
    first.extents[AXIS_TIME] = fixed_index(at, 1);
    Node *initial = build_broadcast(at->builder, at->operands.items[0], first);
    return build_scan(at->builder, initial, at->shape, AXIS_TIME,
                      *(const bool *)at->layer->settings);
}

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

Layer *add_state(Call *call, const Declared *declared, Value initial)
{
    Cell *cell = call->expander->context.cell;
    if (!cell) {
        call_error(call, call->site->span, "a state belongs in a def that 'scan' runs");
        report_help(call->diagnostics, "apply the def as 'x -> scan(cell(...))'");
        return NULL;
    }
    if (declared->kind != KIND_FF || declared->has_port_options)
        call_error(call, call->site->span, "the type of a state is 'ff(units)'");
    Layer *first = to_real(call, as_tensor(call, initial));
    if (first && first->type.shape.rank > (first->type.kind == KIND_WEIGHT ? 1 : 2))
        reject_operand(call, first, "give a number, a rank-1 param, or an ff value from outside",
                       "a state's first value cannot vary from step to step");
    if (!first || call->failed)
        return NULL;
    if (first->type.kind != KIND_SCALAR)
        first = to_kind_of(call, first, cell->steps);
    if (!check_fits_state(call, first, declared->extents[AXIS_FEATURES]))
        return NULL;

    Type type = with_features(call, cell->steps->type, declared->extents[AXIS_FEATURES]);
    type.indices = false;
    const Size *batch = first->type.kind == KIND_SCALAR ? NULL : extent_of(call, first, AXIS_BATCH);
    if (batch && !size_is(batch, 1) && batch != extent_of(call, cell->steps, AXIS_BATCH))
        return reject_operand(call, first, NULL, "a state needs one first value for each sequence");
    Layer *state = ADD_LAYER(call, lower_state, type, first, cell->steps);
    state->settings = KEEP(call, cell->reverse);
    state->is_recurrent = true;
    cell->state_count++;
    return state;
}

// A state passes through absent steps unchanged, so a reverse scan starts at each sample's end.
static Node *lower_next_state(Lowering *at)
{
    Node *state = at->operands.items[0];
    Node *next = lower_merged(at, 1, &at->shape);
    if (!shape_equal(&next->shape, &at->shape))
        next = build_broadcast(at->builder, next, at->shape);
    Node *present = lower_presence(at, &at->layer->type);
    if (present)
        next = build_select(at->builder, present, next, state);
    scan_set_next(state, next);
    return next;
}

Layer *add_next_state(Call *call, Layer *state, Value next)
{
    Layer *operands[] = {state, to_real(call, as_tensor(call, next))};
    Layer *layer =
        add_merge(call, lower_next_state, MERGE_ELEMENTWISE, operands, COUNT_OF(operands));
    if (!layer || !check_fits_state(call, layer->operands.items[1], features_of(state)))
        return NULL;
    for (int d = 0; d < layer->type.shape.rank; d++)
        if (extent_of(call, layer, d) != extent_of(call, state, d) ||
            layer->operands.items[0] != state)
            return reject_operand(call, operands[1], NULL,
                                  "a state's next value must come from its own sequence");
    state->successor = layer;
    return layer;
}

static Layer *scan_once(Call *call, const Stage *stage, Layer *x, bool reverse)
{
    Cell cell = {to_steps(call, x, false), reverse, 0};
    call->expander->context.cell = &cell;
    Value result = apply_within(call, stage, tensor_value(cell.steps), NULL);
    call->expander->context.cell = NULL;
    if (result.kind != VALUE_ERROR && cell.state_count == 0) {
        call_error(call, call->site->span, "'%s' needs a cell: a def with a 'state'",
                   call->function);
        report_help(call->diagnostics, "for a stage without one, use 'each_step'");
    }
    return collect_steps(call, cell.steps, result);
}

static Value expand_scan(Call *call)
{
    Layer *x = to_sequence(call, call->expander->frame->site ? take_features(call, "x")
                                                             : take_data(call, "x"));
    const Stage *stage = take_stage(call);
    bool bidirectional = take_flag(call, "bidirectional", false);
    if (call->failed)
        return ERROR_VALUE;

    Layer *halves[] = {scan_once(call, stage, x, false), NULL};
    if (!bidirectional || call->failed)
        return tensor_value(halves[0]);
    call->expander->context.suffix = "_reverse";
    halves[1] = scan_once(call, stage, x, true);
    Layer *joined = add_concat(call, halves, COUNT_OF(halves));
    if (joined)
        joined->is_bidirectional = true;
    return tensor_value(joined);
}

const Builtin stage_builtins[] = {
    {"repeat", "x, n, stage", expand_repeat, 0},
    {"each_step", "x, stage", expand_each_step, 0},
    {"scan", "x, stage, bidirectional", expand_scan, 0},
    {0},
};
