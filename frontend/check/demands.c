// The types of a def's parameters, as in `def conv2d(x: real cnn, filters: count, …)`. Each word
// demands something of the argument, and words for kinds convert it as a merge would.
#include "frontend/check/expander.h"

#include <string.h>

typedef enum {
    DEMAND_REAL, // the only one that goes with another, which must be from the next six
    DEMAND_DATA,
    DEMAND_FEATURES,
    DEMAND_FF,
    DEMAND_RNN,
    DEMAND_CNN,
    DEMAND_CNN3D,
    DEMAND_COUNT,
    DEMAND_SIZES,
    DEMAND_AXIS,
    DEMAND_FLAG,
    DEMAND_POSITIVE,
    DEMAND_NONNEGATIVE,
    DEMAND_FRACTION,
    DEMAND_OPTION,
} Demand;

// In the same order.
static const char *const words[] = {"real", "data",     "features",    "ff",       "rnn",
                                    "cnn",  "cnn3d",    "count",       "sizes",    "axis",
                                    "flag", "positive", "nonnegative", "fraction", "option"};

enum { KIND_DEMANDS = (1U << DEMAND_COUNT) - 1 };

static bool has(unsigned demands, Demand demand)
{
    return demands >> demand & 1;
}

// ---- In the definition ----

static void reject_word(Expander *expander, Name word)
{
    StringList known = {0};
    Writer list = {.arena = expander->arena};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        LIST_PUSH(expander->arena, known, words[i]);
        writer_print(&list, "%s%s", i ? ", " : "", words[i]);
    }
    expander_error(expander, word.span, "'%s' is not a type for a parameter", word.text);
    if (!report_suggestion(expander->diagnostics, word.text, known))
        report_help(expander->diagnostics, "the types are %s", writer_text(&list));
}

unsigned read_demands(Expander *expander, const Expression *type)
{
    if (!type)
        return 0;
    unsigned demands = 0;
    FOR_EACH (word, type->items) {
        size_t demand = 0;
        while (demand < COUNT_OF(words) && strcmp(words[demand], word.value->name.text) != 0)
            demand++;
        if (demand == COUNT_OF(words)) {
            reject_word(expander, word.value->name);
            return 0;
        }
        demands |= 1U << demand;
    }
    bool is_real_kind = has(demands, DEMAND_REAL) && !(demands & ~KIND_DEMANDS);
    if (type->items.count > (is_real_kind ? 2 : 1))
        expander_error(expander, type->span, "a type is one word, or 'real' and a kind");
    return demands;
}

bool takes_any_word(unsigned demands)
{
    return has(demands, DEMAND_OPTION) || has(demands, DEMAND_AXIS);
}

// ---- Kinds ----

void line_up_demanded(Call *call, const Callee *callee)
{
    size_t count = call->arguments.count;
    Value *values = NEW_ARRAY(call->arena, Value, count);
    for (size_t i = 0; i < count; i++)
        if (callee->demands[i] & KIND_DEMANDS)
            values[i] = call->arguments.items[i];
    line_up_steps(call, (ValueList){values, .count = count}, false);
    for (size_t i = 0; i < count; i++)
        if (callee->demands[i] & KIND_DEMANDS)
            call->arguments.items[i] = values[i];
}

static Layer *take_kind(Call *call, const char *parameter, unsigned demands)
{
    Value given = take(call, parameter);
    // A vector is nothing but features already.
    if (demands == 1U << DEMAND_FEATURES && given.kind == VALUE_TENSOR &&
        is_vector(call, given.layer))
        return given.layer;
    if (has(demands, DEMAND_FEATURES) || has(demands, DEMAND_FF))
        check_features_are_plain(call, parameter);
    Layer *x = (has(demands, DEMAND_REAL) ? take_features : take_data)(call, parameter);
    if (call->failed)
        return NULL;
    if (has(demands, DEMAND_RNN))
        return to_sequence(call, x);
    if (has(demands, DEMAND_CNN) || has(demands, DEMAND_CNN3D))
        return to_image(call, x, has(demands, DEMAND_CNN) ? KIND_CNN : KIND_CNN3D);
    if (has(demands, DEMAND_FF) && x->type.kind == KIND_RNN)
        return to_steps(call, x, true);
    return has(demands, DEMAND_FF) && kind_is_image(x->type.kind) ? to_flat(call, x) : x;
}

static bool is_step(Value value)
{
    return value.kind == VALUE_TENSOR && value.layer->type.kind == KIND_STEP;
}

Value restore_sequence(Call *call, Value given, Value taken, Value result)
{
    if (is_step(given) || !is_step(taken) || result.kind != VALUE_TENSOR)
        return result;
    Layer *steps = to_steps_like(call, result.layer, taken.layer);
    return steps && steps->type.kind == KIND_STEP ? tensor_value(from_steps(call, steps, true))
                                                  : tensor_value(steps);
}

// ---- Numbers ----

// The first argument, which axes and sizes are about.
static const Layer *take_subject(Call *call)
{
    return take_shaped(call, call->parameters.items[0]);
}

// An ff value has no axis to give a size for, and the def is left to say so.
static Value to_sizes(Call *call, Value value)
{
    const Layer *x = take_subject(call);
    int count = x && x->type.kind != KIND_STEP ? x->type.shape.rank - AXIS_TIME : 0;
    if (count < 1)
        return value;
    int64_t sizes[MAX_TENSOR_RANK];
    as_sizes(call, value, 1, count, sizes);
    ValueList list = {0};
    for (int d = 0; d < count; d++)
        LIST_PUSH(call->arena, list, (Value){VALUE_NUMBER, value.span, .number = (double)sizes[d]});
    return (Value){VALUE_LIST, .list = KEEP(call, list)};
}

static Value to_axis_number(Call *call, Value value)
{
    const Layer *x = take_subject(call);
    int axis = as_axis(call, value, x);
    return axis < 0 ? ERROR_VALUE : number_value(kind_axis_at(x->type.kind, axis));
}

static Value to_number(Call *call, Value value, unsigned demands)
{
    if (has(demands, DEMAND_COUNT))
        return number_value((double)as_whole(call, value, 1));
    if (has(demands, DEMAND_FLAG))
        return (Value){VALUE_FLAG, .number = as_flag(call, value)};
    return number_value(as_real(call, value,
                                has(demands, DEMAND_POSITIVE)      ? RANGE_POSITIVE
                                : has(demands, DEMAND_NONNEGATIVE) ? RANGE_NONNEGATIVE
                                                                   : RANGE_UNIT));
}

void meet_demands(Call *call, size_t position, unsigned demands)
{
    if (!demands || has(demands, DEMAND_OPTION))
        return;
    Value given = call->arguments.items[position];
    Value met = demands & KIND_DEMANDS
                    ? tensor_value(take_kind(call, call->parameters.items[position], demands))
                : has(demands, DEMAND_SIZES) ? to_sizes(call, given)
                : has(demands, DEMAND_AXIS)  ? to_axis_number(call, given)
                                             : to_number(call, given, demands);
    met.span = given.span;
    met.purpose = given.purpose;
    call->arguments.items[position] = met;
    call->failed |= met.kind == VALUE_ERROR;
}
