// Walks a graph's nodes, checks each against its operator's row, and keeps the values by name.
#include "frontend/onnx/demand.h"

#include <ctype.h>
#include <string.h>

enum { MOST_NODES = 200000, DEEPEST_SCOPE = 32 };

#define AS_TABLE(family) family##_operators,
static const Operator *const families[] = {FAMILIES(AS_TABLE)};

static bool is_standard_domain(const char *domain)
{
    return !domain || !*domain || strcmp(domain, "ai.onnx") == 0;
}

int64_t find_opset(Importer *importer, size_t count, Onnx__OperatorSetIdProto *const *opsets)
{
    for (size_t i = 0; i < count; i++) {
        if (!is_standard_domain(opsets[i]->domain))
            continue;
        if (opsets[i]->version < OLDEST_OPSET || opsets[i]->version > NEWEST_OPSET)
            refuse(importer,
                   "opset %lld is not supported, only %d to %d; onnx.version_converter can "
                   "change it",
                   (long long)opsets[i]->version, OLDEST_OPSET, NEWEST_OPSET);
        return opsets[i]->version;
    }
    return 0;
}

// ---- Scopes ----

Scope *open_scope(Importer *importer, const Scope *outer, const Onnx__GraphProto *graph)
{
    Scope *scope = NEW(importer->arena, Scope);
    *scope = outer ? *outer : (Scope){.prefix = ""};
    scope->outer = outer;
    scope->values = scope->initializers = (Table){.arena = importer->arena};
    if (++scope->depth > DEEPEST_SCOPE)
        refuse(importer, "branches and functions are nested more than %d deep", DEEPEST_SCOPE);
    if (graph && graph->n_sparse_initializer)
        refuse(importer, "sparse initializers are not supported");
    for (size_t i = 0; graph && i < graph->n_initializer; i++)
        if (graph->initializer[i]->name)
            table_put_string(&scope->initializers, graph->initializer[i]->name,
                             graph->initializer[i]);
    return scope;
}

void define_value(Importer *importer, Scope *scope, const char *name, OnnxValue value)
{
    if (table_get_string(&scope->values, name))
        refuse(importer, "'%s' is defined twice", printable(importer->arena, name));
    table_put_string(&scope->values, name, arena_copy(importer->arena, &value, sizeof value));
}

// An initializer is read when it is first used, so that one that nothing uses costs nothing.
OnnxValue find_value(Importer *importer, const Scope *scope, const char *name)
{
    for (; scope && name; scope = scope->outer) {
        const OnnxValue *value = table_get_string(&scope->values, name);
        const Onnx__TensorProto *initializer = table_get_string(&scope->initializers, name);
        if (value && value->demand)
            value->demand->readers++;
        if (value)
            return *value;
        if (initializer) {
            OnnxValue loaded = import_tensor(importer, initializer, name, true);
            survey_initializer(importer, name, &loaded);
            define_value(importer, (Scope *)scope, name, loaded);
            return loaded;
        }
    }
    refuse(importer, "it uses '%s', which nothing before it defines",
           printable(importer->arena, name));
}

// ---- Checks that need no operands, and so are made even past a refused node ----

static const Operator *find_row(const char *name)
{
    for (size_t family = 0; family < COUNT_OF(families); family++)
        for (const Operator *row = families[family]; row->name; row++)
            if (strcmp(row->name, name) == 0)
                return row;
    return NULL;
}

// Outside the standard domain, a function that the model defines comes first.
static const Operator *find_operator(Importer *importer, const Onnx__NodeProto *node)
{
    const char *name = node->op_type ? node->op_type : "";
    bool standard = is_standard_domain(node->domain), is_plain = !strchr(name, '.');
    if (!standard)
        name = arena_format(importer->arena, "%s.%s", node->domain, name);
    const Operator *row = is_plain ? find_row(name) : NULL,
                   *own = function_operator(importer, node);
    if (!row && !own)
        refuse(importer, "the operator %s is not supported", printable(importer->arena, name));
    return row && (standard || !own) ? row : own;
}

static void check_form(const OnnxCall *call)
{
    Importer *importer = call->importer;
    const Operator *row = call->row;
    if (row->attributes && !call->opset && is_standard_domain(call->node->domain))
        refuse(importer, "the model does not say which opset it uses");
    if (call->node->n_input < (size_t)row->least || call->node->n_input > (size_t)row->most)
        refuse(importer, "%s cannot take %zu inputs", row->name, call->node->n_input);
    if (call->node->n_output == 0)
        refuse(importer, "it has no outputs");
    for (size_t i = 0; row->attributes && i < call->node->n_attribute; i++) {
        const char *name = printable(importer->arena, call->node->attribute[i]->name);
        if (find_word(row->attributes, name) < 0 && strncmp(name, "__", 2) != 0)
            refuse(importer, "the attribute '%s' of %s is not supported", name, row->name);
    }
}

// ---- One node ----

// False if one of them comes from a refused node.
static bool find_operands(OnnxCall *call)
{
    OnnxValue *operands = NEW_ARRAY(call->importer->arena, OnnxValue, call->node->n_input);
    call->operands = operands;
    call->operand_count = (int)call->node->n_input;
    bool complete = true;
    for (int i = 0; i < call->operand_count; i++) {
        const char *name = call->node->input[i];
        if (*name) {
            operands[i] = find_value(call->importer, call->scope, name);
            complete &= is_imported(operands[i]) || operands[i].is_left_out;
        }
        call->narrow = call->narrow ? call->narrow : operands[i].narrow;
    }
    for (int i = call->operand_count - 1; i >= 0; i--)
        if (operands[i].node && element_is_float(operands[i].node->element))
            call->half = operands[i].half;
    replace_readings(call->importer, call->importer->node_count, operands);
    return complete;
}

static bool takes(Takes kind, Element element)
{
    switch (kind) {
    case TAKES_FLOATS:
        return element_is_float(element);
    case TAKES_NUMBERS:
        return element != ELEMENT_BOOL;
    case TAKES_BOOLS:
        return element == ELEMENT_BOOL;
    case TAKES_INTEGERS:
        return element != ELEMENT_BOOL && !element_is_float(element);
    case TAKES_ANY:
    case TAKES_SEQUENCES:
        return true;
    }
    return false;
}

static void check_types(const OnnxCall *call)
{
    const Operator *row = call->row;
    for (int i = 0; i < call->operand_count && row->takes != TAKES_SEQUENCES; i++)
        if (call->operands[i].sequence)
            refuse(call->importer, "%s takes tensors, not a sequence", row->name);
    if (row->takes >= TAKES_ANY)
        return;
    if (call->narrow && row->takes != TAKES_INTEGERS)
        refuse(call->importer, "%s on short or unsigned integers is not supported", row->name);
    Element element = operand(call, 0)->element;
    if (!takes(row->takes, element))
        refuse(call->importer, "%s on %s is not supported", row->name, element_name(element));
}

// For the names of layers, which go into comments and messages.
static const char *layer_name(Arena *arena, const char *prefix, const char *name)
{
    char *layer = arena_format(arena, "%s%s", prefix, printable(arena, name + (*name == '/')));
    for (char *letter = layer; *letter; letter++)
        if (!isascii(*letter) || !(isalnum(*letter) || strchr("._/", *letter)))
            *letter = '_';
    return layer;
}

// Nodes need no names, but their outputs have them.
static const char *node_name(const Onnx__NodeProto *node)
{
    if (node->name && *node->name)
        return node->name;
    for (size_t i = 0; i < node->n_output; i++)
        if (*node->output[i])
            return node->output[i];
    return "unnamed";
}

static void import_node(Importer *importer, void *context)
{
    OnnxCall *call = context;
    call->row = find_operator(importer, call->node);
    check_form(call);
    importer->builder->origin.layer =
        layer_name(importer->arena, call->scope->prefix, node_name(call->node));
    if (!find_operands(call))
        return;
    check_types(call);

    const OnnxCall given = *call; // an operator may convert its operands
    size_t number = importer->node_count;
    Node *first = call->row->import(call);
    if (first)
        set_result(call, 0, first);
    for (size_t i = 0; i < call->node->n_output; i++) {
        OnnxValue *result = &call->results[i];
        if (!is_imported(*result) && first && *call->node->output[i])
            refuse(importer, "%s does not give %zu outputs here", call->row->name, i + 1);
        if (result->node) {
            check_shape(importer, &result->node->shape);
            result->node = as_literal(importer, result->node);
        }
    }
    follow_demand(&given);
    survey_node(&given, number);
}

static const char *node_place(Arena *arena, const Scope *scope, const Onnx__NodeProto *node)
{
    return arena_format(arena, "node '%s%s'", scope->prefix, printable(arena, node_name(node)));
}

// ---- Inside a node that could not be imported ----

static void inspect_node(Importer *importer, void *context)
{
    OnnxCall *call = context;
    call->row = find_operator(importer, call->node);
    check_form(call);
}

static void inspect_bodies(const OnnxCall *call, int depth);

static void inspect_nodes(const OnnxCall *outer, size_t count, Onnx__NodeProto *const *nodes,
                          int depth)
{
    Importer *importer = outer->importer;
    if (!count || depth > DEEPEST_SCOPE || table_get_pointer(&importer->inspected, nodes))
        return;
    table_put_pointer(&importer->inspected, nodes, nodes);
    for (size_t n = 0; n < count; n++) {
        OnnxCall call = *outer;
        call.node = nodes[n];
        attempt(importer, node_place(importer->arena, call.scope, call.node), inspect_node, &call);
        inspect_bodies(&call, depth + 1);
    }
}

// Refuses the unknown operators and attributes in the bodies that were never reached.
static void inspect_bodies(const OnnxCall *call, int depth)
{
    for (size_t i = 0; i < call->node->n_attribute; i++) {
        const Onnx__GraphProto *graph = call->node->attribute[i]->g;
        if (graph)
            inspect_nodes(call, graph->n_node, graph->node, depth);
    }
    const Onnx__FunctionProto *function = called_function(call->importer, call->node);
    if (function)
        inspect_nodes(call, function->n_node, function->node, depth);
}

// ---- A graph ----

void import_nodes(Importer *importer, Scope *scope, size_t count, Onnx__NodeProto *const *nodes)
{
    Arena *arena = importer->arena;
    if (count && !importer->has_failed)
        table_put_pointer(&importer->inspected, nodes, nodes);
    for (size_t n = 0; n < count; n++) {
        if (++importer->node_count > MOST_NODES)
            refuse(importer, "the model has more than %d nodes", MOST_NODES);
        const Onnx__NodeProto *node = nodes[n];
        OnnxCall call = {.importer = importer,
                         .builder = importer->builder,
                         .node = node,
                         .scope = scope,
                         .opset = scope->opset,
                         .results = NEW_ARRAY(arena, OnnxValue, node->n_output)};
        bool done = attempt(importer, node_place(arena, scope, node), import_node, &call);
        if (!importer->has_failed && (!done || (*node->output[0] && !is_imported(*call.results))))
            inspect_bodies(&call, 0);
        for (size_t i = 0; i < node->n_output; i++)
            if (*node->output[i])
                define_value(importer, scope, node->output[i],
                             done ? call.results[i] : (OnnxValue){0});
    }
}

// ---- One operator in terms of another ----

static void add_settings(Arena *arena, Onnx__NodeProto *node, const Setting *settings)
{
    LIST(Onnx__AttributeProto *) attributes = {0};
    for (; settings && settings->name; settings++) {
        Onnx__AttributeProto attribute = {.name = (char *)settings->name,
                                          .type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT,
                                          .i = settings->value};
        LIST_PUSH(arena, attributes, arena_copy(arena, &attribute, sizeof attribute));
    }
    for (size_t i = 0; i < node->n_attribute; i++)
        LIST_PUSH(arena, attributes, node->attribute[i]);
    node->attribute = attributes.items;
    node->n_attribute = attributes.count;
}

Node *delegate(const OnnxCall *call, const char *name, const Setting *settings,
               Node *const *operands, size_t count)
{
    enum { OPSET = 23 };
    Arena *arena = call->importer->arena;
    Onnx__NodeProto node = *call->node;
    add_settings(arena, &node, settings);
    node.op_type = (char *)name;
    node.n_output = 1;
    node.n_input = count;
    node.input = NEW_ARRAY(arena, char *, count);
    OnnxValue *values = NEW_ARRAY(arena, OnnxValue, count), result = {0};
    for (size_t i = 0; i < count; i++) {
        node.input[i] = arena_format(arena, "input %zu of its %s", i + 1, name);
        values[i].node = operands[i];
    }
    OnnxCall inner = {call->importer, call->builder, find_row(name),    &node, call->scope, OPSET,
                      (int)count,     values,        .results = &result};
    check_types(&inner);
    Node *first = inner.row->import(&inner);
    check_shape(call->importer, &first->shape);
    return first;
}
