// Reads a built-in's arguments as the numbers, words and tensors that it expects.
#include "frontend/check/expander.h"

#include <stdlib.h>
#include <string.h>

const char *const padding_words[] = {"valid", "same", "causal", NULL};
const char *const axis_words[] = {"batch",  "features", "channels", "time",
                                  "height", "width",    "depth",    NULL};
// In the order of StoredAs.
const char *const dtype_words[] = {"i32", "bf16", "f16", "u8", "i8", "u16", "i16", NULL};
const char *const layout_words[] = {"channels_first", "channels_last", NULL};
const char *const border_words[] = {"zeros", "reflect", "replicate", "circular", NULL};
const char *const sampling_words[] = {"nearest", "linear", NULL};
const char *const initializer_words[] = {"xavier", "he", "nguyen_widrow", "zeros", "ones", NULL};

static int find_word(const char *const *words, const char *word)
{
    for (int i = 0; word && words[i]; i++)
        if (strcmp(words[i], word) == 0)
            return i;
    return -1;
}

bool is_option_word(const char *word)
{
    static const char *const *const lists[] = {padding_words, axis_words,        dtype_words,
                                               layout_words,  initializer_words, border_words,
                                               sampling_words};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        if (find_word(lists[i], word) >= 0)
            return true;
    return false;
}

static Value find_argument(const Call *call, const char *parameter)
{
    FOR_EACH (name, call->parameters)
        if (strcmp(name, parameter) == 0)
            return call->arguments.items[name_index];
    return (Value){0};
}

static bool callee_takes(const Call *call, const char *parameter)
{
    FOR_EACH (name, call->parameters)
        if (strcmp(name, parameter) == 0)
            return true;
    return false;
}

ValueList further_arguments(const Call *call)
{
    size_t named = call->parameters.count;
    return (ValueList){call->arguments.items + named, .count = call->arguments.count - named};
}

bool is_given(const Call *call, const char *parameter)
{
    ValueKind kind = find_argument(call, parameter).kind;
    return kind != VALUE_ABSENT && kind != VALUE_NONE;
}

Value take(Call *call, const char *parameter)
{
    Value value = find_argument(call, parameter);
    if (value.kind != VALUE_ABSENT)
        return value;
    call_error(call, call->site->span, "'%s' needs the argument '%s'", call->function, parameter);
    return ERROR_VALUE;
}

// ---- Words ----

int match_word(Call *call, Value value, const char *const *words, bool numbers_fit)
{
    int held = value.kind == VALUE_WORD ? find_word(words, value.text) : -1;
    int spelled = find_word(words, value.spelling);
    if (spelled < 0)
        return held;
    bool is_amount =
        value.kind == VALUE_NUMBER || value.kind == VALUE_LIST || value.kind == VALUE_INITIALIZER;
    if ((held >= 0 && held != spelled) || (numbers_fit && is_amount)) {
        call_error(call, value.span, "'%s' is ambiguous here: it is an option word, and also %s",
                   value.spelling, describe_value(call->expander, value));
        report_help(call->diagnostics, "give the value another name");
    }
    return spelled;
}

int as_word(Call *call, Value value, const char *const *words, const char *others)
{
    int position = match_word(call, value, words, others != NULL);
    if (position >= 0 || value.kind == VALUE_ERROR) {
        call->failed |= position < 0;
        return position;
    }
    Writer expected = {.arena = call->arena};
    StringList candidates = {0};
    for (int i = 0; words[i]; i++) {
        const char *separator = words[i + 1] || others ? ", " : " or ";
        writer_print(&expected, "%s%s", i ? separator : "", words[i]);
        LIST_PUSH(call->arena, candidates, words[i]);
    }
    if (others)
        writer_print(&expected, " or %s", others);
    call_error(call, value.span, "'%s' needs %s for '%s', but gets %s", call->function,
               writer_text(&expected), value.purpose ? value.purpose : "this",
               describe_value(call->expander, value));
    if (value.kind == VALUE_STRING && find_word(words, value.text) >= 0)
        report_help(call->diagnostics, "write %s without quotes", value.text);
    else if (value.kind == VALUE_WORD)
        report_suggestion(call->diagnostics, value.text, candidates);
    return -1;
}

// As the user counts them: a step of a sequence has two.
static int visible_rank(const Layer *x)
{
    return x->type.kind == KIND_STEP ? kind_rank(KIND_FF) : x->type.shape.rank;
}

bool is_axis_number(Call *call, Value value)
{
    if (match_word(call, value, axis_words, false) >= 0)
        return false;
    if (value.kind != VALUE_LIST)
        return value.kind == VALUE_NUMBER;
    FOR_EACH (element, *value.list)
        if (!is_axis_number(call, element))
            return false;
    return value.list->count > 0;
}

static int as_axis_number(Call *call, Value value, const Layer *x)
{
    int rank = visible_rank(x);
    if (value.number == floor(value.number) && value.number >= -rank && value.number < rank)
        return kind_axis_at(x->type.kind, ((int)value.number + rank) % rank);
    call_error(call, value.span, "there is no axis %g: axes count from 0, and this value has %d",
               value.number, rank);
    note_operand(call, x);
    return -1;
}

int as_axis(Call *call, Value value, const Layer *x)
{
    if (value.kind == VALUE_NUMBER && is_axis_number(call, value))
        return x ? as_axis_number(call, value, x) : -1;
    int word = as_word(call, value, axis_words, NULL);
    if (word < 0 || !x)
        return -1;
    const char *name = axis_words[word];
    bool is_features = strcmp(name, "features") == 0 || strcmp(name, "channels") == 0;
    bool is_tensor = x->type.kind == KIND_TENSOR;
    if (is_tensor && is_features && is_vector(call, x))
        return 0;
    if (is_tensor && word == 0 && has_batch(call, x))
        return AXIS_BATCH;
    Kind kind = is_tensor ? kind_taken_as(call, x) : x->type.kind;
    for (int axis = 0; kind_is_data(kind) && axis < visible_rank(x); axis++)
        if (is_features ? axis == AXIS_FEATURES : strcmp(name, kind_axis_name(kind, axis)) == 0)
            return is_tensor ? kind_axis_at(kind, axis) : axis;
    call_error(call, value.span, "%s has no '%s' axis", kind_name(kind), name);
    note_operand(call, x);
    if (is_tensor)
        report_help(call->diagnostics, "give the axis by its number, from 0");
    return -1;
}

// ---- Numbers ----

int64_t as_whole(Call *call, Value value, int64_t minimum)
{
    // A size such as 0.1 * 30 is whole but for rounding.
    double whole = value.kind == VALUE_NUMBER ? round(value.number) : NAN;
    if (whole > INT32_MAX)
        reject_value(call, value, "a number below 2^31");
    else if (whole >= (double)minimum && fabs(whole - value.number) <= 1e-12 * fabs(whole))
        return (int64_t)whole;
    else
        reject_value(call, value,
                     arena_format(call->arena, "a whole number of at least %d", (int)minimum));
    return minimum;
}

const Size *as_extent(Call *call, Value value)
{
    if (value.kind == VALUE_WORD && strcmp(value.text, "batch") == 0)
        return call->graph->batch->value;
    if (value.kind != VALUE_TENSOR)
        return constant_size(call, as_whole(call, value, 1));
    if (value.layer->formula && value.layer->type.kind == KIND_SCALAR)
        return graph_resolve(call->graph, value.layer->formula);
    reject_value(call, value, "a size");
    report_help(call->diagnostics,
                "a size is made of whole numbers and 'size(x, axis)' with + - * // and %%");
    return constant_size(call, 1);
}

static bool is_in_range(double number, Range range)
{
    switch (range) {
    case RANGE_ANY:
        return true;
    case RANGE_POSITIVE:
        return number > 0;
    case RANGE_NONNEGATIVE:
        return number >= 0;
    case RANGE_UNIT:
        return number >= 0 && number <= 1;
    case RANGE_BELOW_ONE:
        return number >= 0 && number < 1;
    }
    abort();
}

double as_real(Call *call, Value value, Range range)
{
    static const char *const descriptions[] = {
        [RANGE_ANY] = "a number",
        [RANGE_POSITIVE] = "a positive number",
        [RANGE_NONNEGATIVE] = "a number of at least 0",
        [RANGE_UNIT] = "a number from 0 to 1",
        [RANGE_BELOW_ONE] = "a number from 0 to below 1",
    };
    if (value.kind == VALUE_NUMBER && is_in_range(value.number, range))
        return value.number;
    reject_value(call, value, descriptions[range]);
    return 0;
}

bool as_flag(Call *call, Value value)
{
    if (value_is_numeric(value) && (value.number == 0 || value.number == 1))
        return value.number == 1;
    reject_value(call, value, "true or false");
    return false;
}

void as_sizes(Call *call, Value value, int64_t minimum, int count, int64_t *sizes)
{
    bool is_list = value.kind == VALUE_LIST && value.list->count == (size_t)count;
    if (value.kind == VALUE_LIST && !is_list)
        reject_value(call, value,
                     count == 1   ? "one number"
                     : count == 2 ? "one number or [height, width]"
                                  : "one number or [depth, height, width]");
    for (int d = 0; d < count; d++) {
        Value size = is_list ? value.list->items[d] : value;
        size.purpose = value.purpose;
        sizes[d] = as_whole(call, size, minimum);
    }
}

const Initializer *as_initializer(Call *call, Value value)
{
    static const Initializer by_word[] = {
        {.scaling = SCALING_XAVIER},           {.scaling = SCALING_HE},
        {.scaling = SCALING_NGUYEN_WIDROW},    {.initial = {INITIAL_CONSTANT, 0, 0}},
        {.initial = {INITIAL_CONSTANT, 1, 0}},
    };
    if (match_word(call, value, initializer_words, true) < 0) {
        if (value.kind == VALUE_INITIALIZER)
            return value.initializer;
        if (value.kind == VALUE_NUMBER) {
            Initializer constant = constant_initializer(value.number);
            return KEEP(call, constant);
        }
    }
    int word = as_word(call, value, initializer_words, "uniform(lo, hi), normal(std) or a number");
    return &by_word[word < 0 ? 0 : word];
}

int64_t take_count(Call *call, const char *parameter, int64_t fallback)
{
    if (fallback != REQUIRED && !is_given(call, parameter))
        return fallback;
    return as_whole(call, take(call, parameter), 1);
}

double take_real(Call *call, const char *parameter, double fallback, Range range)
{
    if (fallback != REQUIRED && !is_given(call, parameter))
        return fallback;
    return as_real(call, take(call, parameter), range);
}

bool take_flag(Call *call, const char *parameter, bool fallback)
{
    return is_given(call, parameter) ? as_flag(call, take(call, parameter)) : fallback;
}

// ---- Tensors ----

Layer *as_tensor(Call *call, Value value)
{
    if (value.kind == VALUE_TENSOR)
        return value.layer;
    if (value_is_numeric(value))
        return add_constant(call, value.number);
    if (value.kind != VALUE_LIST || value.list->count == 0) {
        reject_value(call, value, "a tensor or a number");
        return NULL;
    }
    double *values = NEW_ARRAY(call->arena, double, value.list->count);
    FOR_EACH (element, *value.list)
        values[element_index] = as_real(call, element, RANGE_ANY);
    return call->failed ? NULL : add_vector(call, values, value.list->count);
}

Layer *take_shaped(Call *call, const char *parameter)
{
    Value value = take(call, parameter);
    Kind kind = value.kind == VALUE_TENSOR ? value.layer->type.kind : KIND_SCALAR;
    if (kind == KIND_TENSOR || kind_is_data(kind))
        return value.layer;
    reject_value(call, value, "an ff, rnn or cnn value");
    if (kind == KIND_TERM)
        report_help(call->diagnostics, "index notation takes only element-wise functions; give "
                                       "this value a statement of its own");
    else if (value.kind == VALUE_NUMBER && strcmp(parameter, call->parameters.items[0]) == 0)
        report_help(call->diagnostics, "the value comes first: 'x -> %s(...)' or '%s(x, ...)'",
                    call->function, call->function);
    return NULL;
}

Layer *take_data(Call *call, const char *parameter)
{
    return to_data(call, take_shaped(call, parameter));
}

Layer *take_along(Call *call, const char *parameter)
{
    Layer *x = take_shaped(call, parameter);
    return is_axis_number(call, find_argument(call, "over")) ? x : to_data(call, x);
}

int take_axis(Call *call, const Layer *x, int fallback)
{
    return is_given(call, "over") || fallback == REQUIRED ? as_axis(call, take(call, "over"), x)
                                                          : fallback;
}

void check_features_are_plain(Call *call, const char *parameter)
{
    Value value = find_argument(call, parameter);
    const Layer *x = value.kind == VALUE_TENSOR ? value.layer : NULL;
    if (!x || x->type.kind != KIND_TENSOR || x->type.shape.rank < kind_rank(KIND_CNN))
        return;
    reject_operand(call, x, NULL, "'%s' cannot tell which axis of this tensor holds the features",
                   call->function);
    if (callee_takes(call, "over"))
        report_help(call->diagnostics, "name the axis by its number, as in 'over = %d'",
                    x->type.shape.rank - 1);
    else
        report_help(call->diagnostics,
                    "for axis 1, apply 'tensor_to_%s' first; for the last axis, 'reshape(rnn(n))', "
                    "or use index notation",
                    kind_name(x->type.shape.rank == kind_rank(KIND_CNN) ? KIND_CNN : KIND_CNN3D));
}

Layer *require_reals(Call *call, Layer *x)
{
    if (x && x->type.indices)
        return reject_operand(call, x,
                              x->port && x->port->stored
                                  ? "scale it first, as in 'x / 255'"
                                  : "look indices up with 'embedding(count, size)'",
                              "'%s' needs real numbers, but gets indices", call->function);
    return x;
}

Layer *take_features(Call *call, const char *parameter)
{
    return require_reals(call, take_data(call, parameter));
}

Value list_value(const Call *call, ValueList results)
{
    for (size_t i = 0; i < results.count; i++)
        results.items[i].span = call->site->span;
    return (Value){VALUE_LIST, .list = KEEP(call, results)};
}
