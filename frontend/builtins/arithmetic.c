// Operators, element-wise functions and element-wise merges. On numbers they run at compile time.
#include "frontend/check/expander.h"
#include "ir/interpret/interpret.h"

// A variant is an opcode and any of these.
enum { OPCODE_BITS = 0xff, SWAPPED = 0x100, NEGATED = 0x200, AVERAGED = 0x400 };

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

// At absent steps it is 1 if need be, since a zero gradient times infinity would be NaN.
static Node *lower_operand(Lowering *at, Opcode opcode, size_t position)
{
    Node *operand = lower_merged(at, position, &at->shape);
    if (operand->opcode == OP_CONSTANT || !can_overflow(opcode, position))
        return operand;
    return build_where_present(at->builder, lower_presence(at, &at->layer->type), operand, 1);
}

static Node *lower_where(Lowering *at)
{
    Node *condition = lower_merged(at, 0, &at->shape);
    bool is_cast = condition->opcode == OP_CAST && condition->operands[0]->element == ELEMENT_BOOL;
    condition = is_cast ? condition->operands[0] : build_cast(at->builder, condition, ELEMENT_BOOL);
    return build_select(at->builder, condition, lower_merged(at, 1, &at->shape),
                        lower_merged(at, 2, &at->shape));
}

static Node *lower_comparison(Lowering *at, int variant)
{
    size_t first = variant & SWAPPED ? 1 : 0;
    Node *left = lower_merged(at, first, &at->shape);
    Node *holds = build_binary(at->builder, opcode_of(variant), left,
                               lower_merged(at, 1 - first, &at->shape));
    return build_cast(at->builder, variant & NEGATED ? build_not(at->builder, holds) : holds,
                      at->real);
}

static Node *lower_arithmetic(Lowering *at)
{
    int variant = *(const int *)at->layer->settings;
    Opcode opcode = opcode_of(variant);
    if (opcode == OP_SELECT)
        return lower_where(at);
    if (is_comparison(opcode))
        return lower_comparison(at, variant);

    const Node *second = optional_operand(at, 1);
    if (opcode == OP_POWER && second->opcode == OP_CONSTANT && second->number.real == 2)
        return build_multiply(at->builder, at->operands.items[0], at->operands.items[0]);

    Node *result = lower_operand(at, opcode, 0);
    if (!second)
        return build_unary(at->builder, opcode, result);
    for (size_t i = 1; i < at->operands.count; i++)
        result = build_binary(at->builder, opcode, result, lower_operand(at, opcode, i));
    if (variant & AVERAGED)
        result = build_with_constant(at->builder, OP_DIVIDE, result, (double)at->operands.count);
    return result;
}

// ---- At compile time ----

static double fold(int variant, ValueList values)
{
    Opcode opcode = opcode_of(variant);
    if (opcode == OP_SELECT)
        return values.items[values.items[0].number != 0 ? 1 : 2].number;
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

// ---- The built-ins ----

static Value expand_arithmetic(Call *call)
{
    FOR_EACH (parameter, call->parameters)
        take(call, parameter);
    if (call->parameters.count == 0 && call->arguments.count < 2)
        call_error(call, call->site->span, "'%s' needs two or more values", call->function);
    if (call->failed)
        return ERROR_VALUE;

    bool is_constant = true;
    FOR_EACH (argument, call->arguments)
        is_constant &= value_is_numeric(argument);
    if (is_constant) {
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
        layer->settings = KEEP(call, call->variant);
        count_flops(call, layer, layer, operands.count > 2 ? (int64_t)operands.count - 1 : 1);
    }
    return tensor_value(layer);
}

static Value expand_operator(Call *call)
{
    if (!call->expander->frame->site)
        call->site->title = is_comparison(opcode_of(call->variant))
                                ? "compare"
                                : primitives[opcode_of(call->variant)].spelling;
    for (size_t i = 0; i < call->arguments.count; i++)
        call->arguments.items[i].purpose = NULL;
    return expand_arithmetic(call);
}

// erf(x) is near tanh(2 / √π (x + 2 × 0.044715 x³)).
static Node *lower_approximate_erf(Lowering *at)
{
    Builder *builder = at->builder;
    Node *x = at->operands.items[0];
    Node *bend = build_with_constant(builder, OP_MULTIPLY, build_multiply(builder, x, x),
                                     2 * 0.044715 * M_2_SQRTPI);
    return build_unary(
        builder, OP_TANH,
        build_multiply(builder, x, build_with_constant(builder, OP_ADD, bend, M_2_SQRTPI)));
}

static Value expand_gelu_erf(Call *call)
{
    bool approximate = take_flag(call, "approximate", false);
    call->parameters.count = call->arguments.count = 1;
    Value x = call->arguments.items[0];
    if (approximate && value_is_numeric(x))
        return number_value(tanh(M_2_SQRTPI * x.number * (1 + 2 * 0.044715 * x.number * x.number)));
    Value exact = expand_arithmetic(call);
    if (approximate && exact.kind == VALUE_TENSOR)
        exact.layer->lower = lower_approximate_erf;
    return exact;
}

static Value expand_positive(Call *call)
{
    return number_value(take_real(call, "x", REQUIRED, RANGE_POSITIVE));
}

Layer *sigmoid_scores(const Layer *x)
{
    bool is_sigmoid = x->lower == lower_arithmetic && *(const int *)x->settings == OP_SIGMOID;
    return is_sigmoid ? x->operands.items[0] : NULL;
}

const Builtin arithmetic_builtins[] = {
    {"unary -", "x", expand_operator, OP_NEGATE},
    {"+", "a, b", expand_operator, OP_ADD},
    {"-", "a, b", expand_operator, OP_SUBTRACT},
    {"*", "a, b", expand_operator, OP_MULTIPLY},
    {"/", "a, b", expand_operator, OP_DIVIDE},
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
    {"log", "x", expand_arithmetic, OP_LOG},
    {"log1p", "x", expand_arithmetic, OP_LOG1P},
    {"relu", "x", expand_arithmetic, OP_RELU},
    {"sigmoid", "x", expand_arithmetic, OP_SIGMOID},
    {"sin", "x", expand_arithmetic, OP_SIN},
    {"sqrt", "x", expand_arithmetic, OP_SQRT},
    {"stop_gradient", "x", expand_arithmetic, OP_STOP_GRADIENT},
    {"tanh", "x", expand_arithmetic, OP_TANH},

    {"_erf", "x, approximate", expand_gelu_erf, OP_ERF},
    {"_positive", "x", expand_positive, 0},
    {0},
};
