// Walks a graph's nodes, checks each against its operator's row, and keeps the values by name.
#include "frontend/onnx/operator.h"

#include <ctype.h>
#include <string.h>

enum { MOST_NODES = 200000, DEEPEST_SCOPE = 32 };

static const Operator *const families[] = {
    activation_operators, attention_operators,   constant_operators,  control_operators,
    einsum_operators,     elementwise_operators, indexing_operators,  norm_operators,
    product_operators,    recurrent_operators,   reduction_operators, resize_operators,
    rotary_operators,     shaping_operators,     slicing_operators,   window_operators,
};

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

void define_value(Importer *importer, Scope *scope, const char *name, Value value)
{
    if (table_get_string(&scope->values, name))
        refuse(importer, "'%s' is defined twice", printable(importer->arena, name));
    table_put_string(&scope->values, name, arena_copy(importer->arena, &value, sizeof value));
}

// An initializer is read when it is first used, so that one that nothing uses costs nothing.
Value find_value(Importer *importer, const Scope *scope, const char *name)
{
    for (; scope && name; scope = scope->outer) {
        const Value *value = table_get_string(&scope->values, name);
        const Onnx__TensorProto *initializer = table_get_string(&scope->initializers, name);
        if (value)
            return *value;
        if (initializer) {
            Value loaded = import_tensor(importer, initializer, name, true);
            survey_initializer(importer, name, &loaded);
            define_value(importer, (Scope *)scope, name, loaded);
            return loaded;
        }
    }
    refuse(importer, "it uses '%s', which nothing before it defines",
           printable(importer->arena, name));
}

// ---- Checks that need no operands, and so are made even past a refused node ----

static const Operator *find_operator(Importer *importer, const Onnx__NodeProto *node)
{
    const char *name = node->op_type ? node->op_type : "";
    bool standard = is_standard_domain(node->domain);
    for (size_t family = 0; standard && family < COUNT_OF(families); family++)
        for (const Operator *row = families[family]; row->name; row++)
            if (strcmp(row->name, name) == 0)
                return row;
    const Operator *row = function_operator(importer, node);
    if (!row)
        refuse(importer, "the operator %s%s%s is not supported",
               standard ? "" : printable(importer->arena, node->domain), standard ? "" : ".",
               printable(importer->arena, name));
    return row;
}

static void check_form(const Call *call)
{
    Importer *importer = call->importer;
    const Operator *row = call->row;
    if (row->attributes && !call->opset)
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
static bool find_operands(Call *call)
{
    Value *operands = NEW_ARRAY(call->importer->arena, Value, call->node->n_input);
    call->operands = operands;
    call->operand_count = (int)call->node->n_input;
    bool complete = true;
    for (int i = 0; i < call->operand_count; i++) {
        const char *name = call->node->input[i];
        if (*name) {
            operands[i] = find_value(call->importer, call->scope, name);
            complete &= operands[i].node || operands[i].is_left_out;
        }
        call->narrow = call->narrow ? call->narrow : operands[i].narrow;
    }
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
    case TAKES_ANY:
        return true;
    }
    return false;
}

static void check_types(const Call *call)
{
    const Operator *row = call->row;
    if (row->takes == TAKES_ANY)
        return;
    if (call->narrow)
        refuse(call->importer, "%s on 8- and 16-bit integers is not supported", row->name);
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
    Call *call = context;
    call->row = find_operator(importer, call->node);
    check_form(call);
    importer->builder->origin.layer =
        layer_name(importer->arena, call->scope->prefix, node_name(call->node));
    if (!find_operands(call))
        return;
    check_types(call);

    const Call given = *call; // an operator may convert its operands
    size_t number = importer->node_count;
    Node *first = call->row->import(call);
    if (first)
        set_result(call, 0, first);
    for (size_t i = 0; i < call->node->n_output; i++) {
        Value *result = &call->results[i];
        if (!result->node && first && *call->node->output[i])
            refuse(importer, "%s does not give %zu outputs here", call->row->name, i + 1);
        if (result->node) {
            check_shape(importer, &result->node->shape);
            result->node = as_literal(importer, result->node);
        }
    }
    survey_node(&given, number);
}

void import_nodes(Importer *importer, Scope *scope, size_t count, Onnx__NodeProto *const *nodes)
{
    Arena *arena = importer->arena;
    for (size_t n = 0; n < count; n++) {
        if (++importer->node_count > MOST_NODES)
            refuse(importer, "the model has more than %d nodes", MOST_NODES);
        const Onnx__NodeProto *node = nodes[n];
        Call call = {.importer = importer,
                     .builder = importer->builder,
                     .node = node,
                     .scope = scope,
                     .opset = scope->opset,
                     .results = NEW_ARRAY(arena, Value, node->n_output)};
        const char *place =
            arena_format(arena, "node '%s%s'", scope->prefix, printable(arena, node_name(node)));
        bool done = attempt(importer, place, import_node, &call);
        for (size_t i = 0; i < node->n_output; i++)
            if (*node->output[i])
                define_value(importer, scope, node->output[i], done ? call.results[i] : (Value){0});
    }
}
