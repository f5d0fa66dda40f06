// The forms that take a partial call: repeat and each_step. scan is in cells.c.
#include "frontend/check/expander.h"

#include <ctype.h>
#include <string.h>

const Partial *as_partial(Call *call, Value partial)
{
    if (partial.kind == VALUE_PARTIAL)
        return partial.partial;
    reject_value(call, partial, "a call without its first argument, such as dense(8),");
    return NULL;
}

Value apply_within(Call *call, const Partial *partial, Value x, const char *part)
{
    Label *outer = begin_counting(call->expander, call->label, part);
    Value result = apply_partial(call->expander, partial, x);
    end_counting(call->expander, outer);
    return result;
}

static bool is_suffix(Value value)
{
    if (value.kind != VALUE_STRING)
        return false;
    for (const char *character = value.text; *character; character++)
        if (!isalnum((unsigned char)*character) && *character != '_')
            return false;
    return strlen(value.text) <= MAX_NAME_LENGTH;
}

// With a suffix, the copy's number goes behind that at the end of its parameters' names.
static Value expand_repeat(Call *call)
{
    Value x = take(call, "x"), partials = take(call, "stage");
    Value suffix = is_given(call, "suffix") ? take(call, "suffix") : (Value){0};
    int64_t count = as_whole(call, take(call, "n"), 0);
    bool is_counted = partials.kind == VALUE_LIST && partials.list->count == (size_t)count;
    const Partial *partial = is_counted ? NULL : as_partial(call, partials);
    if (x.kind != VALUE_TENSOR && !value_is_numeric(x) && x.kind != VALUE_LIST)
        reject_value(call, x, "a tensor");
    if (suffix.kind != VALUE_ABSENT && !is_suffix(suffix))
        reject_value(call, suffix, "a string of letters, digits and underscores");
    const char *outer = call->expander->context.copy ? call->expander->context.copy : "";
    for (int64_t i = 0; i < count && !call->failed && x.kind != VALUE_ERROR; i++) {
        const char *number = arena_format(call->arena, "%d", (int)i);
        partial = is_counted ? as_partial(call, partials.list->items[i]) : partial;
        if (suffix.kind == VALUE_STRING)
            call->expander->context.copy =
                arena_format(call->arena, "%s%s%s", outer, suffix.text, number);
        if (partial)
            x = apply_within(call, partial, x, suffix.kind == VALUE_STRING ? NULL : number);
    }
    return x;
}

// ---- Step by step ----

Layer *collect_steps(Call *call, const Layer *steps, Value result)
{
    if (result.kind != VALUE_TENSOR) {
        reject_value(call, result, "an ff value from its partial call");
        return NULL;
    }
    Layer *y = to_steps_like(call, result.layer, steps);
    if (y && y->type.kind != KIND_STEP)
        return reject_operand(call, y, "end the partial call with 'flatten' or a global pool",
                              "'%s' needs its partial call to give ff for each step",
                              call->function);
    Layer *sequence = from_steps(call, y, false);
    if (sequence)
        sequence->is_recurrent = steps->is_recurrent;
    return sequence;
}

static Value expand_each_step(Call *call)
{
    Layer *steps = to_steps(call, to_sequence(call, take_data(call, "x")), false);
    const Partial *partial = as_partial(call, take(call, "stage"));
    if (call->failed)
        return ERROR_VALUE;
    call->expander->context.cell = NULL;
    Value result = call->label->is_explicit
                       ? apply_within(call, partial, tensor_value(steps), NULL)
                       : apply_partial(call->expander, partial, tensor_value(steps));
    return tensor_value(collect_steps(call, steps, result));
}

const Builtin partial_builtins[] = {
    {"repeat", "x, n, stage, suffix", expand_repeat, 0},
    {"each_step", "x, stage", expand_each_step, 0},
    {0},
};
