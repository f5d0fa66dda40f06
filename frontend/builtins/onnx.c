// onnx(x, "file"): an imported model as one layer, whose weights train with the others. It is
// imported once, for the shapes that it is given, and its nodes are copied into each function.
#include "frontend/onnx/onnx.h"
#include "frontend/builtins/builtin.h"
#include "support/file.h"
#include "support/text.h"

#include <string.h>

typedef struct {
    const Graph *graph;
    const Module *module;
    const Variable *output;
    OnnxWeightList weights;
    VariableList variables; // what each of the layer's operands stands for
    int layout;             // of the file's sequences and images: a place in layout_words, or -1
} Imported;

static bool has_channels_last(const Imported *imported, Kind kind)
{
    return imported->layout < 0 ? kind == KIND_RNN
                                : strcmp(layout_words[imported->layout], "channels_last") == 0;
}

// ---- Lowering ----

// A size that was free at the import may have been fixed since.
static void resolve_sizes(const Graph *graph, const Size **sizes, int count)
{
    for (int i = 0; i < count; i++)
        sizes[i] = graph_resolve(graph, sizes[i]);
}

static Node *copy_node(Lowering *at, const Graph *graph, const Node *original, Node *const *copies)
{
    Node node = *original;
    resolve_sizes(graph, node.shape.extents, node.shape.rank);
    resolve_sizes(graph, node.summed.extents, node.summed.rank);
    resolve_sizes(graph, &node.index, 1);
    for (size_t i = 0; i < COUNT_OF(node.maps); i++)
        resolve_sizes(graph, node.maps[i].index, node.maps[i].rank);
    Node **operands = NEW_ARRAY(graph->arena, Node *, (size_t)node.operand_count);
    for (int i = 0; i < node.operand_count; i++)
        operands[i] = copies[node.operands[i]->id];
    return build_like(at->builder, &node, operands);
}

static Node *lower_input(Lowering *at, const Imported *imported, size_t position)
{
    const Variable *input = imported->variables.items[position];
    Node *x = at->operands.items[position];
    if (has_channels_last(imported, at->layer->operands.items[position]->type.kind))
        x = lower_channels_last(at, x);
    Shape shape = input->shape;
    resolve_sizes(imported->graph, shape.extents, shape.rank);
    return build_cast(at->builder, build_reshape(at->builder, x, shape), input->element);
}

static Node *lower_variable(Lowering *at, const Imported *imported, const Variable *variable)
{
    FOR_EACH (given, imported->variables)
        if (given == variable)
            return variable->role == ROLE_INPUT ? lower_input(at, imported, given_index)
                                                : at->operands.items[given_index];
    if (variable->fault)
        return build_constant(at->builder, variable->element, variable->initial.first);
    Module *module = at->builder->module;
    const char *name = arena_format(module->arena, "constant.%d.%s", at->layer->id, variable->name);
    Variable *constant = module_find_variable(module, name);
    if (!constant) {
        constant =
            module_add_variable(module, name, ROLE_CONSTANT, variable->element, variable->shape);
        constant->data = variable->data;
    }
    return build_load(at->builder, constant);
}

// `first` is the first bad sample, or INT32_MAX.
static void carry_fault(Lowering *at, Node *first, const char *message)
{
    Builder *builder = at->builder;
    const Size *batch = at->shape.extents[AXIS_BATCH];
    Node *last = build_size(builder, ELEMENT_I32, size_plus(batch, -1));
    Node *is_it = build_binary(builder, OP_EQUAL, lower_positions(at, ELEMENT_I32, 1, 0, batch),
                               build_binary(builder, OP_MINIMUM, first, last));
    Node *is_any = build_with_constant(builder, OP_LESS, first, INT32_MAX);
    build_fault(builder, build_binary(builder, OP_MINIMUM, is_it, is_any), message);
}

static Node *lower_onnx(Lowering *at)
{
    const Imported *imported = at->layer->settings;
    const Function *function = module_function(imported->module, FUNCTION_RUN);
    Builder *builder = at->builder;
    Origin origin = builder->origin;
    Node **copies = NEW_ARRAY(builder->module->arena, Node *, function->nodes.count);
    FOR_EACH (node, function->nodes) {
        if (node->origin.layer)
            builder->origin.layer =
                arena_format(builder->module->arena, "%s.%s", origin.layer, node->origin.layer);
        copies[node->id] = node->variable ? lower_variable(at, imported, node->variable)
                                          : copy_node(at, imported->graph, node, copies);
    }
    builder->origin = origin;
    FOR_EACH (node, function->nodes)
        if (node->opcode == OP_SCAN)
            scan_set_next(copies[node->id], copies[node->operands[1]->id]);
    FOR_EACH (assignment, function->assignments)
        if (assignment.variable->fault)
            carry_fault(at, copies[assignment.value->id], assignment.variable->fault);

    Node *y = copies[function_assigned(function, imported->output)->id];
    y = lower_to_rank(at, build_cast(builder, y, at->real), at->shape.rank);
    return has_channels_last(imported, at->layer->type.kind) ? lower_channels_first(at, y) : y;
}

// ---- Checking ----

static LayerList take_inputs(Call *call)
{
    LayerList inputs = {0};
    LIST_PUSH(call->arena, inputs, take_data(call, "x"));
    Value others = is_given(call, "others") ? take(call, "others") : (Value){0};
    if (others.kind == VALUE_LIST)
        FOR_EACH (other, *others.list)
            LIST_PUSH(call->arena, inputs, as_tensor(call, other));
    else if (others.kind != VALUE_ABSENT)
        LIST_PUSH(call->arena, inputs, as_tensor(call, others));
    FOR_EACH (x, inputs) {
        if (x && (!kind_is_data(x->type.kind) || x->type.kind == KIND_STEP))
            reject_operand(call, x, NULL, "'onnx' takes whole ff, rnn and cnn values");
        else if (x)
            check_not_masked(call, x, "pass a masked sequence to an ONNX model");
    }
    return inputs;
}

static const char *take_text(Call *call, const char *parameter)
{
    Value value = take(call, parameter);
    if (value.kind != VALUE_STRING)
        reject_value(call, value, "a string");
    return value.kind == VALUE_STRING ? value.text : "";
}

// Tokens have no feature axis in ONNX models.
static Shape shape_in_file(const Call *call, const Imported *imported, const Layer *x)
{
    Shape shape = x->type.shape;
    resolve_sizes(call->graph, shape.extents, shape.rank);
    if (x->type.kind == KIND_RNN && x->type.indices && features_of(x) == 1)
        return SHAPE(shape.extents[AXIS_BATCH], shape.extents[AXIS_TIME]);
    return shape_in_layout(shape, has_channels_last(imported, x->type.kind));
}

static StringList take_names(Call *call, const char *parameter)
{
    StringList names = {0};
    Value value = is_given(call, parameter) ? take(call, parameter) : (Value){0};
    if (value.kind == VALUE_LIST)
        FOR_EACH (name, *value.list) {
            if (name.kind == VALUE_STRING)
                LIST_PUSH(call->arena, names, name.text);
            else
                reject_value(call, name, "a list of strings");
        }
    else if (value.kind != VALUE_ABSENT)
        reject_value(call, value, "a list of strings");
    return names;
}

static const Module *import_file(Call *call, Imported *imported, LayerList inputs)
{
    const char *path = take_text(call, "path");
    OnnxOptions options = {.double_precision = call->graph->options.double_precision,
                           .sizes = call->graph->sizes,
                           .output = is_given(call, "until") ? take_text(call, "until") : NULL,
                           .span = call->site->span};
    options.frozen = take_names(call, "frozen");
    options.learned = take_names(call, "learned");
    options.tied = take_names(call, "tied");
    if (call->failed)
        return NULL;
    FOR_EACH (x, inputs)
        LIST_PUSH(call->arena, options.input_shapes, shape_in_file(call, imported, x));
    if (*path != '/')
        path = arena_format(call->arena, "%s/%s",
                            path_folder(call->arena, options.span.source->path), path);
    const Module *module =
        onnx_import_layer(call->arena, path, &options, &imported->weights, call->diagnostics);
    call->failed = call->site->failed = !module;
    return module;
}

static Type result_type(Call *call, const Imported *imported, const Layer *x)
{
    static const Kind kinds[] = {KIND_SCALAR, KIND_FF, KIND_FF, KIND_RNN, KIND_CNN};
    Shape given = imported->output->shape;
    Type type = {given.rank < (int)COUNT_OF(kinds) ? kinds[given.rank] : KIND_SCALAR,
                 .shape = given};
    if (given.rank == 1)
        shape_append(&type.shape, constant_size(call, 1));
    else if (type.kind != KIND_SCALAR && has_channels_last(imported, type.kind))
        for (int d = AXIS_FEATURES; d < given.rank; d++)
            type.shape.extents[d] = given.extents[d == AXIS_FEATURES ? given.rank - 1 : d - 1];
    if (type.kind == KIND_SCALAR || given.extents[AXIS_BATCH] != extent_of(call, x, AXIS_BATCH) ||
        !size_is_constant(type.shape.extents[AXIS_FEATURES]) ||
        size_is(shape_count(call->graph->sizes, &given), 0))
        call_error(call, call->site->span,
                   "the model gives %s, but a layer must give the batch, a fixed number of "
                   "features and up to two more axes",
                   shape_text(call->arena, &given));
    return type;
}

// Appends the inputs' variables to `imported`, and then the weights', with a layer for each.
static void add_operands(Call *call, Imported *imported, LayerList *operands)
{
    FOR_EACH (variable, imported->module->variables) {
        if (variable->role != ROLE_INPUT)
            continue;
        const Layer *x = operands->items[imported->variables.count];
        if (!element_is_float(variable->element) && variable->element != ELEMENT_BOOL &&
            !x->type.indices)
            reject_operand(call, x, "declare it with 'dtype = i32'",
                           "the model takes integers here");
        LIST_PUSH(call->arena, imported->variables, variable);
    }
    Table held = {.arena = call->arena};
    FOR_EACH (weight, imported->weights) {
        Layer *layer =
            weight->use == ONNX_LEARNED
                ? add_parameter(call, weight->name, weight->shape, constant_initializer(0))
                : add_statistic(call, weight->name, weight->shape, 0);
        layer->parameter->data = weight->data;
        layer->parameter->reason = weight->reason;
        if (weight->use == ONNX_LEARNED && call_is_frozen(call))
            layer->parameter->reason = "trainable = false";
        table_put_string(&held, weight->name, layer->parameter);
        if (!weight->source || strcmp(weight->source, weight->name) != 0)
            layer->parameter->stand_in =
                table_get_string(&held, weight->source ? weight->source : weight->name);
        LIST_PUSH(call->arena, *operands, layer);
        LIST_PUSH(call->arena, imported->variables, (Variable *)weight->variable);
    }
}

// The undecided weights that are, or are not, shared, as a list in the language. NULL if none.
static const char *list_undecided(const Imported *imported, bool shared)
{
    Arena *arena = imported->graph->arena;
    Writer writer = {.arena = arena};
    const char *last = NULL;
    FOR_EACH (weight, imported->weights) {
        const char *name = shared ? weight->shared_name : weight->name;
        if (weight->use != ONNX_UNDECIDED || shared != (weight->shared_name != NULL) ||
            name == last)
            continue;
        writer_print(&writer, "%s\"%s\"", last ? ", " : "", text_made_safe(arena, name, ""));
        last = name;
    }
    return last ? arena_format(arena, "[%s]", writer_text(&writer)) : NULL;
}

static void check_is_settled(const Layer *layer, Diagnostics *diagnostics)
{
    const char *single = list_undecided(layer->settings, false);
    const char *shared = list_undecided(layer->settings, true);
    if (single) {
        report_error(diagnostics, layer->site->span,
                     "the file does not say whether these are weights or constants: %s", single);
        report_help(diagnostics, "list each in 'frozen = […]' or 'learned = […]'");
    }
    if (shared) {
        report_error(diagnostics, layer->site->span,
                     "several layers use each of these, and the file does not say whether they "
                     "share it or only start out equal: %s",
                     shared);
        report_help(diagnostics, "list each in 'learned = […]' to give every layer its own, in "
                                 "'tied = […]' to share it, or in 'frozen = […]'");
    }
}

static const Size *contraction_flops(const Module *module)
{
    const Size *flops = size_constant(module->sizes, 0);
    FOR_EACH (node, module_function(module, FUNCTION_RUN)->nodes)
        if (node->opcode == OP_CONTRACT)
            flops = size_add(flops, size_multiply(shape_count(module->sizes, &node->shape),
                                                  shape_count(module->sizes, &node->summed)));
    return size_times(flops, 2);
}

static Value expand_onnx(Call *call)
{
    Imported imported = {.graph = call->graph, .layout = -1};
    LayerList operands = take_inputs(call);
    if (is_given(call, "layout"))
        imported.layout = as_word(call, take(call, "layout"), layout_words, NULL);
    if (!(imported.module = import_file(call, &imported, operands)))
        return ERROR_VALUE;
    imported.output = LIST_LAST(imported.module->variables);
    Type type = result_type(call, &imported, operands.items[0]);
    add_operands(call, &imported, &operands);
    if (call->failed)
        return ERROR_VALUE;
    Layer *layer = add_layer_over(call, lower_onnx, type, operands.items, operands.count);
    layer->settings = KEEP(call, imported);
    layer->check_training = call_is_frozen(call) ? NULL : check_is_settled;
    layer->flops = contraction_flops(imported.module);
    FOR_EACH (requirement, imported.module->requirements)
        LIST_PUSH(call->arena, layer->requirements, requirement);
    return tensor_value(layer);
}

const Builtin onnx_builtins[] = {
    {"onnx", "x, path, until, layout, others, frozen, learned, tied", expand_onnx, 0},
    {0},
};
