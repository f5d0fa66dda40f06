// The forms that take a stage: repeat and each_step. scan is in cells.c.
#include "frontend/check/expander.h"

const Stage *as_stage(Call *call, Value stage)
{
    if (stage.kind == VALUE_STAGE)
        return stage.stage;
    reject_value(call, stage, "a call without its first argument, such as dense(8),");
    return NULL;
}

Value apply_within(Call *call, const Stage *stage, Value x, const char *part)
{
    Label *outer = begin_counting(call->expander, call->label, part);
    Value result = apply_stage(call->expander, stage, x);
    end_counting(call->expander, outer);
    return result;
}

// The variant for recurrent layers puts the copy's number at the end of their parameters' names.
static Value expand_repeat(Call *call)
{
    bool stacks = call->variant;
    Value x = take(call, "x"), stages = take(call, "stage");
    int64_t count = as_whole(call, take(call, "n"), stacks);
    bool is_counted = stages.kind == VALUE_LIST && stages.list->count == (size_t)count;
    const Stage *stage = is_counted ? NULL : as_stage(call, stages);
    if (x.kind != VALUE_TENSOR && !value_is_numeric(x) && x.kind != VALUE_LIST)
        reject_value(call, x, "a tensor");
    for (int64_t i = 0; i < count && !call->failed && x.kind != VALUE_ERROR; i++) {
        const char *number = arena_format(call->arena, "%d", (int)i);
        stage = is_counted ? as_stage(call, stages.list->items[i]) : stage;
        if (stacks)
            call->expander->context.layer = number;
        if (stage)
            x = apply_within(call, stage, x, stacks ? NULL : number);
    }
    return x;
}

// ---- Step by step ----

Layer *collect_steps(Call *call, const Layer *steps, Value result)
{
    if (result.kind != VALUE_TENSOR) {
        reject_value(call, result, "an ff value from its stage");
        return NULL;
    }
    Layer *y = result.layer;
    if (y->type.kind == KIND_TENSOR && kind_taken_as(call, y) == KIND_FF)
        y = to_data(call, y);
    if (y && y->type.kind == KIND_FF && y->fold && is_folded(call, y, fold_of_steps(call, steps)))
        y = unfold_to_steps(call, y, fold_of_steps(call, steps));
    if (y && y->type.kind != KIND_STEP)
        return reject_operand(call, y, "end the stage with 'flatten' or a global pool",
                              "'%s' needs its stage to give ff for each step", call->function);
    Layer *sequence = from_steps(call, y, false);
    if (sequence)
        sequence->is_recurrent = steps->is_recurrent;
    return sequence;
}

static Value expand_each_step(Call *call)
{
    Layer *steps = to_steps(call, to_sequence(call, take_data(call, "x")), false);
    const Stage *stage = as_stage(call, take(call, "stage"));
    if (call->failed)
        return ERROR_VALUE;
    call->expander->context.cell = NULL;
    Value result = call->label->is_explicit
                       ? apply_within(call, stage, tensor_value(steps), NULL)
                       : apply_stage(call->expander, stage, tensor_value(steps));
    return tensor_value(collect_steps(call, steps, result));
}

const Builtin stage_builtins[] = {
    {"repeat", "x, n, stage", expand_repeat, 0},
    {"each_step", "x, stage", expand_each_step, 0},
    {"_stack", "x, n, stage", expand_repeat, true},
    {0},
};
