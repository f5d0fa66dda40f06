// Evaluates the element-wise part of the language on IR nodes. The defs are the compiler's own, so
// whatever else it meets is a bug.
#include "frontend/onnx/formulas.h"

#include "frontend/syntax/syntax.h"
#include "ir/interpret/interpret.h"
#include "support/embedded.h"

#include <math.h>
#include <string.h>
#include <strings.h>

extern const EmbeddedFile prelude_files[], onnx_formula_files[];

enum { MOST_ARGUMENTS = 10 };

typedef struct {
    const OnnxCall *call;
    Element element; // of the first argument, for results that follow from numbers and bools alone
    Table names;     // of Arguments
} Frame;

// ---- The defs ----

static void read_definitions(Importer *importer, const EmbeddedFile *files)
{
    Arena *arena = importer->arena;
    for (const EmbeddedFile *file = files; file->path; file++) {
        Source source = {file->path, file->text, file->size};
        StatementList statements;
        if (!parse_source(arena, arena_copy(arena, &source, sizeof source), importer->diagnostics,
                          &statements))
            internal_error("%s does not parse", file->path);
        FOR_EACH (statement, statements)
            table_put_string(&importer->formulas, statement->name.text, statement);
    }
}

static const Statement *find_definition(Importer *importer, const char *name)
{
    if (!importer->formulas.arena) {
        importer->formulas.arena = importer->arena;
        read_definitions(importer, prelude_files);
        read_definitions(importer, onnx_formula_files);
    }
    const Statement *definition = table_get_string(&importer->formulas, name);
    if (!definition || definition->parameters.count > MOST_ARGUMENTS)
        internal_error("'%s' is not a formula", name);
    return definition;
}

// ---- Operations ----

Node *plain_number(const OnnxCall *call, double value)
{
    return build_constant(call->builder, ELEMENT_F64, value);
}

static bool is_number(const Node *node)
{
    return node->opcode == OP_CONSTANT && node->element == ELEMENT_F64;
}

static Node *convert(const Frame *frame, Node *node, Element element)
{
    return is_number(node) ? build_constant(frame->call->builder, element, node->number.real)
                           : build_cast(frame->call->builder, node, element);
}

// The widest type of the tensors among the nodes.
static Element common_element(const Frame *frame, Node *const *nodes, int count)
{
    Element element = ELEMENT_BOOL;
    for (int i = 0; i < count; i++)
        if (!is_number(nodes[i]) && nodes[i]->element > element)
            element = nodes[i]->element;
    return element == ELEMENT_BOOL ? frame->element : element;
}

static Node *operate_in(const Frame *frame, Element element, Opcode opcode, Node *x, Node *y)
{
    const OnnxCall *call = frame->call;
    if (is_number(x) && is_number(y)) {
        bool compares = primitives[opcode].typing == TYPING_COMPARISON;
        Number result = interpret_pointwise(opcode, compares ? ELEMENT_BOOL : ELEMENT_F64,
                                            ELEMENT_F64, (Number[]){x->number, y->number});
        return plain_number(call, compares ? (double)result.integer : result.real);
    }
    Node *pair[] = {convert(frame, x, element), convert(frame, y, element)};
    if (primitives[opcode].arity == 1)
        return build_unary(call->builder, opcode, pair[0]);
    for (int i = 0; i < 2 && opcode == OP_MULTIPLY; i++)
        if (pair[i]->opcode == OP_CONSTANT && number_is(element, pair[i]->number, 1))
            return pair[!i];
    broadcast_together(call->importer, pair, 2);
    return build_binary(call->builder, opcode, pair[0], pair[1]);
}

// A unary operation gets its operand twice.
static Node *operate(const Frame *frame, Opcode opcode, Node *x, Node *y)
{
    return operate_in(frame, common_element(frame, (Node *[]){x, y}, 2), opcode, x, y);
}

static Node *choose(const Frame *frame, Node *condition, Node *if_true, Node *if_false)
{
    if (is_number(condition))
        return condition->number.real != 0 ? if_true : if_false;
    Element element = common_element(frame, (Node *[]){if_true, if_false}, 2);
    Node *nodes[] = {convert(frame, condition, ELEMENT_BOOL), convert(frame, if_true, element),
                     convert(frame, if_false, element)};
    broadcast_together(frame->call->importer, nodes, 3);
    return build_select(frame->call->builder, nodes[0], nodes[1], nodes[2]);
}

// Rounds down. Integers must have a positive divisor.
static Node *quotient(const Frame *frame, Node *x, Node *y)
{
    Node *divided = operate(frame, OP_DIVIDE, x, y);
    if (element_is_float(divided->element))
        return operate(frame, OP_FLOOR, divided, divided);
    Node *rounded_up = operate(frame, OP_LESS, x, operate(frame, OP_MULTIPLY, divided, y));
    return operate(frame, OP_SUBTRACT, divided, rounded_up);
}

static Node *apply_operator(const Frame *frame, const char *name, Node *x, Node *y)
{
    static const Opcode opcodes[] = {OP_ADD,   OP_SUBTRACT, OP_MULTIPLY,   OP_DIVIDE,
                                     OP_POWER, OP_LESS,     OP_LESS_EQUAL, OP_EQUAL};
    int place;
    if (strcmp(name, "unary -") == 0)
        return operate(frame, OP_NEGATE, x, x);
    if (strcmp(name, "not") == 0)
        return operate_in(frame, ELEMENT_BOOL, OP_EQUAL, x, plain_number(frame->call, 0));
    if ((place = find_word("+ - * / ** < <= ==", name)) >= 0)
        return operate(frame, opcodes[place], x, y);
    if ((place = find_word("> >=", name)) >= 0)
        return operate(frame, place ? OP_LESS_EQUAL : OP_LESS, y, x);
    if ((place = find_word("and or", name)) >= 0)
        return operate_in(frame, ELEMENT_BOOL, place ? OP_MAXIMUM : OP_MINIMUM, x, y);
    if (strcmp(name, "!=") == 0)
        return apply_operator(frame, "not", operate(frame, OP_EQUAL, x, y), NULL);
    if (strcmp(name, "//") == 0)
        return quotient(frame, x, y);
    if (strcmp(name, "%") != 0)
        internal_error("a formula uses the operator %s", name);
    return operate(frame, OP_SUBTRACT, x, operate(frame, OP_MULTIPLY, quotient(frame, x, y), y));
}

// ---- Expressions ----

static Node *apply_definition(const Frame *outer, const char *name, const Argument *arguments,
                              size_t count);
static Argument evaluate(const Frame *frame, const Expression *expression);

static Node *apply_function(const Frame *frame, const char *name, const Argument *arguments,
                            size_t count)
{
    if (strcmp(name, "where") == 0)
        return choose(frame, arguments[0].node, arguments[1].node, arguments[2].node);
    for (Opcode opcode = 0; opcode_is_pointwise(opcode); opcode++)
        if (strcmp(primitives[opcode].spelling, name) == 0)
            return operate(frame, opcode, arguments[0].node,
                           arguments[primitives[opcode].arity - 1].node);
    return apply_definition(frame, name, arguments, count);
}

static Node *activate(const Frame *frame, Activation activation, Node *x)
{
    if (activation.limit)
        x = FORMULA(frame->call, "_clamp_both_ways", x, activation.limit);
    Argument arguments[] = {
        {.node = x}, {.node = activation.settings[0]}, {.node = activation.settings[1]}};
    return apply_function(frame, activation.name, arguments, COUNT_OF(arguments));
}

static Argument look_up(const Frame *frame, const char *name)
{
    const Argument *bound = table_get_string(&frame->names, name);
    if (bound)
        return *bound;
    return strcmp(name, "pi") == 0 ? (Argument){.node = plain_number(frame->call, M_PI)}
                                   : (Argument){.activation.name = name};
}

static Node *evaluate_compound(const Frame *frame, const Expression *expression)
{
    Argument items[MOST_ARGUMENTS] = {0};
    FOR_EACH (item, expression->items) {
        if (item.name.text || item_index == MOST_ARGUMENTS)
            internal_error("a formula names an argument, or has too many");
        items[item_index] = evaluate(frame, item.value);
    }
    if (expression->kind == EXPRESSION_OPERATOR)
        return apply_operator(frame, expression->name.text, items[0].node, items[1].node);
    if (expression->kind == EXPRESSION_CALL)
        return apply_function(frame, expression->name.text, items, expression->items.count);
    if (expression->kind == EXPRESSION_CONDITIONAL)
        return choose(frame, items[0].node, items[1].node, items[2].node);
    if (expression->kind != EXPRESSION_PIPE)
        internal_error("a formula is not element-wise");
    Node *x = items[0].node;
    for (size_t i = 1; i < expression->items.count; i++)
        x = activate(frame, items[i].activation, x);
    return x;
}

static Argument evaluate(const Frame *frame, const Expression *expression)
{
    if (expression->kind == EXPRESSION_NAME)
        return look_up(frame, expression->name.text);
    if (expression->kind == EXPRESSION_NUMBER || expression->kind == EXPRESSION_FLAG)
        return (Argument){.node = plain_number(frame->call, expression->number)};
    return (Argument){.node = evaluate_compound(frame, expression)};
}

static void bind(Frame *frame, Name name, Argument value)
{
    table_put_string(&frame->names, name.text,
                     arena_copy(frame->names.arena, &value, sizeof value));
}

static Node *apply_definition(const Frame *outer, const char *name, const Argument *arguments,
                              size_t count)
{
    Importer *importer = outer->call->importer;
    const Statement *definition = find_definition(importer, name);
    Frame frame = {outer->call, outer->element, {.arena = importer->arena}};
    FOR_EACH (parameter, definition->parameters) {
        Argument given = parameter_index < count ? arguments[parameter_index] : (Argument){0};
        bind(&frame, parameter.name,
             given.node || given.activation.name ? given : evaluate(&frame, parameter.value));
    }
    FOR_EACH (statement, definition->body) {
        Argument value = evaluate(&frame, statement->value);
        if (statement->kind == STATEMENT_RETURN)
            return value.node;
        bind(&frame, statement->name, value);
    }
    internal_error("the formula '%s' returns nothing", name);
}

// ---- For the operators ----

Node *apply_formula(const OnnxCall *call, const char *name, const Argument *arguments, size_t count)
{
    Frame frame = {call, .element = arguments[0].node->element};
    Node *result = apply_function(&frame, name, arguments, count);
    return is_number(result) ? convert(&frame, result, frame.element) : result;
}

Node *apply_to_nodes(const OnnxCall *call, const char *name, Node *const *nodes, size_t count)
{
    Argument arguments[MOST_ARGUMENTS] = {0};
    for (size_t i = 0; i < count; i++)
        arguments[i].node = nodes[i];
    return apply_formula(call, name, arguments, count);
}

Activation find_activation(const OnnxCall *call, const char *name, RealList *alphas,
                           RealList *betas)
{
    static const char *const known[] = {
        "Relu", "Sigmoid",     "Tanh",      "Affine", "ScaledTanh", "LeakyRelu", "ThresholdedRelu",
        "Elu",  "HardSigmoid", "HardSwish", "Clip",   "Softplus",   "Softsign"};
    for (size_t kind = 0; kind < COUNT_OF(known); kind++) {
        if (strcasecmp(known[kind], name) != 0)
            continue;
        Activation activation = {.name = known[kind]};
        size_t settings = find_definition(call->importer, known[kind])->parameters.count - 1;
        for (size_t i = 0; i < settings; i++) {
            RealList *list = i ? betas : alphas;
            if (list->count) {
                activation.settings[i] = plain_number(call, *list->items++);
                list->count--;
            }
        }
        return activation;
    }
    refuse(call->importer, "the activation '%s' is not supported",
           printable(call->importer->arena, name));
}

Node *apply_activation(const OnnxCall *call, Activation activation, Node *x)
{
    return activate(&(Frame){call, .element = x->element}, activation, x);
}

Node *import_formula(OnnxCall *call)
{
    const char *name = call->node->op_type;
    Node *nodes[MOST_ARGUMENTS] = {0};
    FOR_EACH (parameter, find_definition(call->importer, name)->parameters) {
        int position = (int)parameter_index;
        if (!parameter.value || has_operand(call, position))
            nodes[position] = operand_like(call, position, operand(call, 0));
        else if (ATTRIBUTE(call, parameter.name.text, FLOAT))
            nodes[position] = plain_number(call, real_attribute(call, parameter.name.text, 0));
    }
    return apply_to_nodes(call, name, nodes, MOST_ARGUMENTS);
}
