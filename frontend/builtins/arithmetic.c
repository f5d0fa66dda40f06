// Operators, element-wise functions and element-wise merges. On numbers they run at compile time.
#include "frontend/check/expander.h"
#include "ir/interpret/interpret.h"

#include <stdlib.h>
#include <string.h>

// A variant is an opcode and any of these.
enum {
    OPCODE_BITS = 0xff,
    SWAPPED = 0x100,
    NEGATED = 0x200,
    AVERAGED = 0x400,
    FLOORED = 0x800,      // `//`
    REMAINDER = 0x1000,   // `%`
    LOGICAL = 0x2000,     // the operands count as true or false
    IN_INTEGERS = 0x4000, // they come from i32
};

static Opcode opcode_of(int variant)
{
    return (Opcode)(variant & OPCODE_BITS);
}

static bool is_comparison(Opcode opcode)
{
    return primitives[opcode].typing == TYPING_COMPARISON;
}

// ---- Lowering ----

// Whether a finite operand can give a result or a gradient that is not.
static bool can_overflow(Opcode opcode, size_t operand)
{
    return opcode == OP_EXP || opcode == OP_LOG || opcode == OP_LOG1P || opcode == OP_SQRT ||
           opcode == OP_POWER || (opcode == OP_DIVIDE && operand == 1);
}

static Node *lower_truth(Lowering *at, size_t position)
{
    Node *x = lower_merged(at, position, &at->shape);
    bool is_cast = x->opcode == OP_CAST && x->operands[0]->element == ELEMENT_BOOL;
    return is_cast ? x->operands[0] : build_cast(at->builder, x, ELEMENT_BOOL);
}

// In one type, which is i64 if the result may be larger than the operands.
static void make_integers(Lowering *at, Opcode opcode, Node **operands, size_t count)
{
    bool grows = opcode == OP_ADD || opcode == OP_SUBTRACT || opcode == OP_MULTIPLY ||
                 opcode == OP_NEGATE || opcode == OP_ABS;
    Element element = grows ? ELEMENT_I64 : ELEMENT_I32;
    for (size_t i = 0; i < count; i++) {
        operands[i] = lower_whole(at, operands[i]);
        element = operands[i]->element == ELEMENT_I64 ? ELEMENT_I64 : element;
    }
    for (size_t i = 0; i < count; i++)
        operands[i] = operands[i]->opcode == OP_CONSTANT
                          ? build_number(at->builder, element, operands[i]->number)
                          : build_cast(at->builder, operands[i], element);
}

// At absent steps an operand is 1 if need be, since a zero gradient times infinity would be NaN.
static Node **lower_operands(Lowering *at, int variant)
{
    Opcode opcode = opcode_of(variant);
    size_t count = at->operands.count, conditions = variant & LOGICAL ? count : opcode == OP_SELECT;
    Node **operands = NEW_ARRAY(at->graph->arena, Node *, count);
    for (size_t i = 0; i < count; i++) {
        operands[i] = i < conditions ? lower_truth(at, i) : lower_merged(at, i, &at->shape);
        if (operands[i]->opcode != OP_CONSTANT && can_overflow(opcode, i))
            operands[i] = build_where_present(at->builder, lower_own_presence(at), operands[i], 1);
    }
    if (variant & IN_INTEGERS)
        make_integers(at, opcode, operands + conditions, count - conditions);
    return operands;
}

// Rounds down, so that a remainder has the sign of the divisor.
static Node *lower_division(Lowering *at, int variant, Node *dividend, Node *divisor)
{
    Builder *builder = at->builder;
    Node *quotient = build_divide(builder, dividend, divisor);
    if (variant & IN_INTEGERS) {
        if (divisor->opcode != OP_CONSTANT)
            lower_fault(at, build_with_constant(builder, OP_EQUAL, divisor, 0),
                        "has a whole number divided by 0");
        Node *product = build_multiply(builder, quotient, divisor);
        Node *rounded_up = build_select(builder, build_with_constant(builder, OP_LESS, divisor, 0),
                                        build_binary(builder, OP_LESS, product, dividend),
                                        build_binary(builder, OP_LESS, dividend, product));
        quotient =
            build_subtract(builder, quotient, build_cast(builder, rounded_up, quotient->element));
    } else {
        quotient = build_unary(builder, OP_FLOOR, quotient);
    }
    return variant & FLOORED
               ? quotient
               : build_subtract(builder, dividend, build_multiply(builder, quotient, divisor));
}

static Node *lower_operation(Lowering *at, int variant, Node **operands)
{
    Builder *builder = at->builder;
    Opcode opcode = opcode_of(variant);
    size_t count = at->operands.count;
    if (opcode == OP_SELECT)
        return build_select(builder, operands[0], operands[1], operands[2]);
    if (count == 1)
        return variant & LOGICAL ? build_not(builder, operands[0])
                                 : build_unary(builder, opcode, operands[0]);
    if (variant & (FLOORED | REMAINDER))
        return lower_division(at, variant, operands[0], operands[1]);
    if (variant & SWAPPED)
        return build_binary(builder, opcode, operands[1], operands[0]);

    Node *result = operands[0];
    for (size_t i = 1; i < count; i++)
        result = build_binary(builder, opcode, result, operands[i]);
    if (variant & AVERAGED)
        return build_with_constant(builder, OP_DIVIDE, result, (double)count);
    return variant & NEGATED ? build_not(builder, result) : result;
}

static Node *lower_arithmetic(Lowering *at)
{
    if (at->layer->chooses_by_phase) {
        size_t chosen = chosen_operand(at->layer, at->training ? PHASE_TRAINING : PHASE_INFERENCE);
        return build_broadcast(at->builder, lower_merged(at, chosen, &at->shape), at->shape);
    }
    int variant = *(const int *)at->layer->settings;
    const Node *second = optional_operand(at, 1);
    if (variant == OP_POWER && second->opcode == OP_CONSTANT && second->number.real == 2)
        return build_multiply(at->builder, at->operands.items[0], at->operands.items[0]);
    return build_cast(at->builder, lower_operation(at, variant, lower_operands(at, variant)),
                      at->real);
}

// ---- At compile time ----

static double fold(int variant, ValueList values)
{
    Opcode opcode = opcode_of(variant);
    if (opcode == OP_SELECT)
        return values.items[values.items[0].number != 0 ? 1 : 2].number;
    double left = values.items[0].number, right = LIST_LAST(values).number;
    if (variant & LOGICAL)
        return values.count == 1      ? left == 0
               : opcode == OP_MINIMUM ? left != 0 && right != 0
                                      : left != 0 || right != 0;
    if (variant & (FLOORED | REMAINDER))
        return variant & FLOORED ? floor(left / right) : left - floor(left / right) * right;
    if (is_comparison(opcode)) {
        size_t first = variant & SWAPPED ? 1 : 0;
        Number operands[] = {{values.items[first].number}, {values.items[1 - first].number}};
        bool holds = interpret_pointwise(opcode, ELEMENT_BOOL, ELEMENT_F64, operands).integer != 0;
        return holds != ((variant & NEGATED) != 0);
    }
    Number operands[3] = {{values.items[0].number}};
    if (values.count == 1)
        return interpret_pointwise(opcode, ELEMENT_F64, ELEMENT_F64, operands).real;
    for (size_t i = 1; i < values.count; i++) {
        operands[1].real = values.items[i].number;
        operands[0] = interpret_pointwise(opcode, ELEMENT_F64, ELEMENT_F64, operands);
    }
    return operands[0].real / (variant & AVERAGED ? (double)values.count : 1);
}

// ---- Whole numbers ----

// Of the operands that make the result.
static Wholeness common_wholeness(int variant, LayerList operands)
{
    Wholeness most = WHOLENESS_WHOLE;
    for (size_t i = opcode_of(variant) == OP_SELECT; i < operands.count; i++) {
        if (!operands.items[i]->wholeness)
            return WHOLENESS_NONE;
        most = operands.items[i]->wholeness > most ? operands.items[i]->wholeness : most;
    }
    return most;
}

static bool keeps_whole(int variant)
{
    static const int variants[] = {OP_NEGATE,
                                   OP_ABS,
                                   OP_RELU,
                                   OP_ADD,
                                   OP_SUBTRACT,
                                   OP_MULTIPLY,
                                   OP_MINIMUM,
                                   OP_MAXIMUM,
                                   OP_SELECT,
                                   OP_DIVIDE | FLOORED,
                                   OP_DIVIDE | REMAINDER};
    for (size_t i = 0; i < COUNT_OF(variants); i++)
        if (variant == variants[i])
            return true;
    return false;
}

// NULL where the algebra of sizes has no such operation, or the result would be too long for it.
static const Size *combine_formulas(int variant, const Size *left, const Size *right)
{
    enum { LONGEST = 64 };
    bool scales = size_is_constant(left) || size_is_constant(right);
    int64_t length = size_length(left) + size_length(right);
    if (length > (opcode_of(variant) == OP_ADD || variant == OP_SUBTRACT || scales
                      ? LONGEST
                      : MAX_FACTORS / 2))
        return NULL;
    bool divides = size_is_nonnegative(size_plus(right, -1));
    switch (variant) {
    case OP_NEGATE:
        return size_times(left, -1);
    case OP_ABS:
        return size_maximum(left, size_times(left, -1));
    case OP_ADD:
        return size_add(left, right);
    case OP_SUBTRACT:
        return size_subtract(left, right);
    case OP_MULTIPLY:
        return size_multiply(left, right);
    case OP_MINIMUM:
        return size_minimum(left, right);
    case OP_MAXIMUM:
        return size_maximum(left, right);
    case OP_DIVIDE:
        return divides && size_is(size_modulo(left, right), 0) ? size_divide(left, right) : NULL;
    case OP_DIVIDE | FLOORED:
        return divides ? size_divide(left, right) : NULL;
    case OP_DIVIDE | REMAINDER:
        return divides ? size_modulo(left, right) : NULL;
    default:
        return NULL;
    }
}

static bool has_modest_numbers(const Size *size)
{
    bool modest = llabs(size->constant) <= INT32_MAX;
    for (int t = 0; t < size->term_count; t++)
        modest &= llabs(size->terms[t].coefficient) <= INT32_MAX;
    return modest;
}

static void describe_phases(Call *call, Layer *layer)
{
    layer->chooses_by_phase = call->variant == OP_SELECT && layer->operands.items[0]->is_phase;
    FOR_EACH (operand, layer->operands)
        if (!operand->is_phase && !is_constant(operand))
            return;
    layer->is_phase = true;
    size_t count = layer->operands.count;
    ValueList values = {NEW_ARRAY(call->arena, Value, count), .count = count};
    for (Phase phase = 0; phase < PHASE_EITHER; phase++) {
        FOR_EACH (operand, layer->operands)
            values.items[operand_index] = number_value(operand->in_phase[phase]);
        layer->in_phase[phase] = fold(call->variant, values);
    }
}

// Sets what is known of the numbers that the layer gives, and how it computes them.
static void describe_result(Call *call, Layer *layer, LayerList operands)
{
    int variant = call->variant;
    Wholeness wholeness = common_wholeness(variant, operands);
    bool compares = is_comparison(opcode_of(variant)) && !(variant & LOGICAL);
    if (keeps_whole(variant))
        layer->wholeness = wholeness;
    if (!layer->wholeness && (compares || variant & (LOGICAL | FLOORED) || variant == OP_FLOOR))
        layer->wholeness = WHOLENESS_WHOLE;

    const Size *left = operands.items[0]->formula, *right = LIST_LAST(operands)->formula;
    const Size *formula = left && right && operands.count <= 2
                              ? combine_formulas(variant, graph_resolve(call->graph, left),
                                                 graph_resolve(call->graph, right))
                              : NULL;
    layer->formula = formula && has_modest_numbers(formula) ? formula : NULL;
    if (layer->formula && !layer->wholeness)
        layer->wholeness = WHOLENESS_WHOLE;

    layer->stops_gradient = variant == OP_STOP_GRADIENT;
    describe_phases(call, layer);
    if (wholeness == WHOLENESS_EXACT && (compares || keeps_whole(variant)))
        variant |= IN_INTEGERS;
    layer->settings = KEEP(call, variant);
}

// ---- The built-ins ----

// Work on sizes and indices, or a choice of the phase, which the layer table does not count.
static bool is_bookkeeping(const Layer *layer)
{
    bool has_formulas = true;
    FOR_EACH (operand, layer->operands)
        has_formulas &= operand->formula != NULL;
    return has_formulas || layer->is_phase || layer->chooses_by_phase;
}

static bool is_lone_list(ValueList values)
{
    return values.count == 1 && values.items[0].kind == VALUE_LIST &&
           values.items[0].list->count > 0;
}

// `multiply([a, b])` is `multiply(a, b)`.
static void spread_list(Call *call)
{
    const ValueList *list = call->arguments.items[0].list;
    call->arguments.count = 0;
    FOR_EACH (element, *list)
        LIST_PUSH(call->arena, call->arguments, element);
    line_up_steps(call, call->arguments, false);
}

static Value expand_arithmetic(Call *call)
{
    FOR_EACH (parameter, call->parameters)
        take(call, parameter);
    if (call->parameters.count == 0 && is_lone_list(call->arguments))
        spread_list(call);
    else if (call->parameters.count == 0 && call->arguments.count < 2)
        call_error(call, call->site->span, "'%s' needs two or more values", call->function);
    if (call->failed)
        return ERROR_VALUE;
    if (call->parameters.count == 0 && call->arguments.count == 1)
        return call->arguments.items[0];

    bool are_numbers = true;
    FOR_EACH (argument, call->arguments)
        are_numbers &= value_is_numeric(argument);
    Value last = LIST_LAST(call->arguments);
    if (call->variant & (FLOORED | REMAINDER) && value_is_numeric(last) && last.number == 0) {
        call_error(call, last.span, "this divides by 0");
        return ERROR_VALUE;
    }
    if (are_numbers) {
        double number = fold(call->variant, call->arguments);
        if (!isfinite(number))
            call_error(call, call->site->span, "this '%s' does not give a finite number",
                       call->function);
        return number_value(number);
    }

    LayerList operands = {0};
    FOR_EACH (argument, call->arguments)
        LIST_PUSH(call->arena, operands, to_real(call, as_tensor(call, argument)));
    Layer *layer =
        add_merge(call, lower_arithmetic, MERGE_ELEMENTWISE, operands.items, operands.count);
    if (layer) {
        describe_result(call, layer, operands);
        if (!is_bookkeeping(layer))
            count_flops(call, layer, layer, operands.count > 2 ? (int64_t)operands.count - 1 : 1);
    }
    return tensor_value(layer);
}

static const char *title_of(int variant)
{
    Opcode opcode = opcode_of(variant);
    return variant & LOGICAL       ? "logic"
           : variant & REMAINDER   ? "remainder"
           : is_comparison(opcode) ? "compare"
                                   : primitives[opcode].spelling;
}

static bool is_text(Value value)
{
    return value.kind == VALUE_STRING || (value.kind == VALUE_WORD && is_option_word(value.text));
}

static bool is_unknown(Value value)
{
    return value.kind == VALUE_WORD && !is_option_word(value.text);
}

static Value expand_operator(Call *call)
{
    Value left = call->arguments.items[0], right = LIST_LAST(call->arguments);
    bool equates = (call->variant & ~NEGATED) == OP_EQUAL;
    if (equates && is_text(left) && is_text(right))
        return number_value((strcmp(left.text, right.text) == 0) == (call->variant == OP_EQUAL));
    if (equates && (left.kind == VALUE_NONE || right.kind == VALUE_NONE) && !is_unknown(left) &&
        !is_unknown(right))
        return number_value((left.kind == right.kind) == (call->variant == OP_EQUAL));
    if (!call->expander->frame->site)
        call->site->title = title_of(call->variant);
    for (size_t i = 0; i < call->arguments.count; i++)
        call->arguments.items[i].purpose = NULL;
    return expand_arithmetic(call);
}

bool is_operator(const Builtin *builtin)
{
    return builtin && builtin->expand == expand_operator;
}

bool is_operation(const Layer *x, Opcode opcode)
{
    return x->lower == lower_arithmetic && *(const int *)x->settings == (int)opcode;
}

Ordering ordering_of(const Layer *x)
{
    int variant = x->lower == lower_arithmetic ? *(const int *)x->settings : NEGATED;
    if (variant & (NEGATED | LOGICAL) || !is_comparison(opcode_of(variant)))
        return (Ordering){0};
    size_t lesser = variant & SWAPPED ? 1 : 0;
    return (Ordering){opcode_of(variant), x->operands.items[lesser], x->operands.items[1 - lesser]};
}

Layer *sigmoid_scores(const Layer *x)
{
    return is_operation(x, OP_SIGMOID) ? x->operands.items[0] : NULL;
}

const Builtin arithmetic_builtins[] = {
    {"unary -", "x", expand_operator, OP_NEGATE},
    {"+", "a, b", expand_operator, OP_ADD},
    {"-", "a, b", expand_operator, OP_SUBTRACT},
    {"*", "a, b", expand_operator, OP_MULTIPLY},
    {"/", "a, b", expand_operator, OP_DIVIDE},
    {"//", "a, b", expand_operator, OP_DIVIDE | FLOORED},
    {"%", "a, b", expand_operator, OP_DIVIDE | REMAINDER},
    {"and", "a, b", expand_operator, OP_MINIMUM | LOGICAL},
    {"or", "a, b", expand_operator, OP_MAXIMUM | LOGICAL},
    {"not", "x", expand_operator, OP_EQUAL | LOGICAL},
    {"**", "a, b", expand_operator, OP_POWER},
    {"<", "a, b", expand_operator, OP_LESS},
    {">", "a, b", expand_operator, OP_LESS | SWAPPED},
    {"<=", "a, b", expand_operator, OP_LESS_EQUAL},
    {">=", "a, b", expand_operator, OP_LESS_EQUAL | SWAPPED},
    {"==", "a, b", expand_operator, OP_EQUAL},
    {"!=", "a, b", expand_operator, OP_EQUAL | NEGATED},

    {"add", "...", expand_arithmetic, OP_ADD},
    {"average", "...", expand_arithmetic, OP_ADD | AVERAGED},
    {"multiply", "...", expand_arithmetic, OP_MULTIPLY},
    {"maximum", "...", expand_arithmetic, OP_MAXIMUM},
    {"minimum", "...", expand_arithmetic, OP_MINIMUM},
    {"where", "c, a, b", expand_arithmetic, OP_SELECT},

    {"abs", "x", expand_arithmetic, OP_ABS},
    {"cos", "x", expand_arithmetic, OP_COS},
    {"erf", "x", expand_arithmetic, OP_ERF},
    {"exp", "x", expand_arithmetic, OP_EXP},
    {"floor", "x", expand_arithmetic, OP_FLOOR},
    {"log", "x", expand_arithmetic, OP_LOG},
    {"log1p", "x", expand_arithmetic, OP_LOG1P},
    {"relu", "x", expand_arithmetic, OP_RELU},
    {"sigmoid", "x", expand_arithmetic, OP_SIGMOID},
    {"sin", "x", expand_arithmetic, OP_SIN},
    {"sqrt", "x", expand_arithmetic, OP_SQRT},
    {"stop_gradient", "x", expand_arithmetic, OP_STOP_GRADIENT},
    {"tanh", "x", expand_arithmetic, OP_TANH},
    {0},
};
