// A model's interface: its inputs, their run-time sizes, and its outputs.
#include "frontend/onnx/demand.h"
#include "frontend/onnx/found.h"
#include "frontend/onnx/past.h"
#include "ir/tensor/samples.h"
#include "ir/tensor/sizes.h"
#include "ir/tensor/watch.h"
#include "ir/text/spelling.h"
#include "support/file.h"
#include "support/text.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Scope *scope;
    NamedAxisList axes;
    StringList input_names;
    const Onnx__ValueInfoProto *current;
    NodeList outputs;
    size_t position; // of the next input that the caller gives
} Interface;

// ---- Names ----

// Lower case, with '_' for each run of other characters, and `lead` if no letter comes first.
static const char *identifier_from(Arena *arena, const char *text, const char *lead)
{
    char *word = arena_string(arena, printable(arena, text)), *end = word;
    for (const char *letter = word; *letter; letter++)
        if (isascii(*letter) && isalnum(*letter))
            *end++ = (char)tolower(*letter);
        else if (end > word && end[-1] != '_')
            *end++ = '_';
    end[end > word && end[-1] == '_' ? -1 : 0] = '\0';
    return isalpha(*word) ? word : arena_format(arena, "%s%s%s", lead, *word ? "_" : "", word);
}

const char *onnx_size_name(Arena *arena, const char *axis)
{
    const char *name = identifier_from(arena, axis, "axis");
    if (strncmp(name, "nnc_", strlen("nnc_")) == 0)
        return arena_format(arena, "axis_%s_size", name);
    return is_size_name(name) ? name : arena_format(arena, "%s_size", name);
}

// ---- Sizes ----

static bool defines(Importer *importer, const char *definition, const char *axis)
{
    const char *equals = strrchr(definition, '=');
    const char *name = arena_substring(importer->arena, definition,
                                       equals ? (size_t)(equals - definition) : strlen(definition));
    return strcmp(name, axis) == 0 || strcmp(name, onnx_size_name(importer->arena, axis)) == 0;
}

static const Size *defined_size(Importer *importer, const char *axis)
{
    FOR_EACH_REVERSED (definition, importer->options->definitions) {
        if (!defines(importer, definition, axis))
            continue;
        const char *equals = strrchr(definition, '=');
        char *end = NULL;
        int64_t length =
            equals && isdigit((unsigned char)equals[1]) ? strtoll(equals + 1, &end, 10) : -1;
        if (length < 0 || length > INT32_MAX || *end)
            refuse(importer, "-D %s: an axis needs a whole number as its length", definition);
        return fixed_size(importer, length);
    }
    return NULL;
}

static Symbol *new_symbol(Importer *importer, const char *axis)
{
    Module *module = importer->module;
    if (module->symbols.count == MOST_SYMBOLS)
        refuse(importer, "the model has more than %d symbolic axes", MOST_SYMBOLS);
    const char *name = onnx_size_name(importer->arena, axis);
    FOR_EACH (other, module->symbols)
        if (strcmp(other->name, name) == 0)
            return new_symbol(
                importer, arena_format(importer->arena, "axis%zu_%s", module->symbols.count, name));
    Symbol *symbol = symbol_create(module->sizes, name, NULL);
    LIST_PUSH(importer->arena, module->symbols, symbol);
    return symbol;
}

// A past may be empty, and a stream runs along the size that is called time.
static const Size *new_size(Importer *importer, const char *axis)
{
    const Past *past = importer->past;
    bool is_past = past && is_listed(past->axes, axis),
         keeps = past && importer->options->keeps_past;
    if (keeps && is_past)
        return fixed_size(importer, 0);
    Symbol *symbol =
        new_symbol(importer, keeps && is_listed(past->time_axes, axis) ? "time" : axis);
    symbol->least = !is_past && !(past && is_listed(past->cache_axes, axis));
    return symbol->value;
}

static const Size *named_extent(Importer *importer, Interface *interface, const char *name,
                                const Size *given)
{
    FOR_EACH (axis, interface->axes)
        if (strcmp(axis.name, name) == 0)
            return axis.size;
    const Size *size = defined_size(importer, name);
    size = size ? size : given ? given : new_size(importer, name);
    LIST_PUSH(importer->arena, interface->axes, (NamedAxis){name, size});
    return size;
}

// The extent that the current input declares along axis d. A symbolic axis that is met for the
// first time takes the `given` length, if there is one.
static const Size *declared_extent(Importer *importer, Interface *interface, int d,
                                   const Size *given)
{
    const Onnx__TensorShapeProto__Dimension *axis =
        interface->current->type->tensor_type->shape->dim[d];
    if (axis->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE &&
        axis->dim_value >= 0)
        return fixed_size(importer, axis->dim_value);
    bool named = axis->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM &&
                 axis->dim_param[strspn(axis->dim_param, "?-1")];
    const char *name = named ? axis->dim_param
                             : arena_format(importer->arena, "%s_%d", interface->current->name, d);
    return named_extent(importer, interface, name, given);
}

static Shape input_shape(Importer *importer, Interface *interface, const Shape *given)
{
    const Onnx__TensorShapeProto *declared = interface->current->type->tensor_type->shape;
    if (!declared && !given)
        refuse(importer, "it declares no shape, not even a rank");
    if (!declared)
        return *given;
    check_rank(importer, (int64_t)declared->n_dim);
    Shape shape = {0};
    for (int d = 0; d < (int)declared->n_dim; d++)
        shape_append(&shape, declared_extent(importer, interface, d,
                                             given && d < given->rank ? given->extents[d] : NULL));
    check_shape(importer, &shape);
    if (given && given->rank && shape.rank && size_is(shape.extents[0], 1) &&
        size_as_symbol(given->extents[0]))
        importer->widened_batch = shape.extents[0] = given->extents[0];
    if (given && !shape_equal(&shape, given))
        refuse(importer, "it has the shape %s, but is given %s",
               shape_text(importer->arena, &shape), shape_text(importer->arena, given));
    return shape;
}

// ---- Types ----

// How the caller holds an input or output.
static StoredAs kept_type(const Importer *importer, const Onnx__ValueInfoProto *port)
{
    static const int32_t codes[STORED_AS_COUNT] = {
        [STORED_BF16] = ONNX__TENSOR_PROTO__DATA_TYPE__BFLOAT16,
        [STORED_F16] = ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT16,
        [STORED_U8] = ONNX__TENSOR_PROTO__DATA_TYPE__UINT8,
        [STORED_I8] = ONNX__TENSOR_PROTO__DATA_TYPE__INT8,
        [STORED_U16] = ONNX__TENSOR_PROTO__DATA_TYPE__UINT16,
        [STORED_I16] = ONNX__TENSOR_PROTO__DATA_TYPE__INT16};
    if (!importer->options->keeps_types || !port->type ||
        port->type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
        return STORED_FULL;
    for (int stored = 0; stored < STORED_AS_COUNT; stored++)
        if (codes[stored] == port->type->tensor_type->elem_type)
            return stored;
    return STORED_FULL;
}

static bool has_kept_type(OnnxValue value, StoredAs stored)
{
    return stored_is_half(stored) ? element_is_float(value.node->element)
                                  : value.narrow && value.narrow->low == stored_least(stored) &&
                                        value.narrow->end == stored_most(stored) + 1;
}

// ---- Inputs ----

static const OnnxBinding *find_binding(const Importer *importer, const char *name)
{
    for (size_t i = 0; i < importer->options->bindings.count; i++)
        if (strcmp(importer->options->bindings.items[i].name, name) == 0)
            return &importer->options->bindings.items[i];
    return NULL;
}

static void check_bound_values(Importer *importer, const OnnxBinding *binding, int64_t count,
                               Type type)
{
    if (element_is_float(type.element))
        return;
    double end = type.narrow                    ? (double)type.narrow->end
                 : type.element == ELEMENT_BOOL ? 2
                 : type.element == ELEMENT_I32  ? 0x1p31
                                                : INFINITY;
    double low = type.narrow ? (double)type.narrow->low : type.element == ELEMENT_BOOL ? 0 : -end;
    const double *values =
        convert_elements(importer->arena, binding->data, count, binding->element, ELEMENT_F64);
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(values[i]) || values[i] != floor(values[i]) || values[i] < low ||
            values[i] >= end)
            refuse(importer, "it is bound to %g, which its type cannot hold", values[i]);
}

static Node *bind_input(Importer *importer, Interface *interface, const OnnxBinding *binding,
                        Type type)
{
    Shape given = shape_from_extents(importer, (size_t)binding->rank, binding->extents);
    Shape shape = input_shape(importer, interface, &given);
    int64_t count = shape_count(importer->module->sizes, &shape)->constant;
    check_bound_values(importer, binding, count, type);
    return constant_tensor(
        importer, binding->name, type.element, shape,
        convert_elements(importer->arena, binding->data, count, binding->element, type.element));
}

static Node *declare_input(Importer *importer, Interface *interface, Type type)
{
    const OnnxOptions *options = importer->options;
    size_t position = interface->position++;
    const Shape *given =
        position < options->input_shapes.count ? &options->input_shapes.items[position] : NULL;
    Shape shape = input_shape(importer, interface, given);
    if (module_find_variable(importer->module, interface->current->name) ||
        strcmp(interface->current->name, TARGET_SPLIT) == 0)
        refuse(importer, "its name is taken");
    Variable *input = module_add_variable(importer->module, interface->current->name, ROLE_INPUT,
                                          type.element, shape);
    input->layout.stored = kept_type(importer, interface->current);
    if (type.narrow && !input->layout.stored) {
        input->low = fixed_size(importer, type.narrow->low);
        input->end = fixed_size(importer, type.narrow->end);
        input->meaning = "value";
    }
    return build_load(importer->builder, input);
}

// A mask spans the past too, under a name of its own.
static Node *supply_input(Importer *importer, Interface *interface, Supplied supplied, Type type)
{
    const Onnx__TensorShapeProto *declared = interface->current->type->tensor_type->shape;
    if (supplied == SUPPLIED_PAST || !declared || !declared->n_dim)
        return build_supplied(importer, supplied, type.element,
                              input_shape(importer, interface, NULL));
    check_rank(importer, (int64_t)declared->n_dim);
    Shape shape = {0};
    while (shape.rank + 1 < (int)declared->n_dim)
        shape_append(&shape, declared_extent(importer, interface, shape.rank, NULL));
    shape_append(&shape,
                 named_extent(importer, interface, importer->past->time_axes.items[0], NULL));
    return build_supplied(importer, supplied, type.element, shape);
}

static void import_input(Importer *importer, void *context)
{
    Interface *interface = context;
    const Onnx__ValueInfoProto *input = interface->current;
    if (!input->type || input->type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
        refuse(importer, "it is not a tensor; a call takes no sequences, maps or optionals");
    Type type = type_from_code(importer, input->type->tensor_type->elem_type);
    const OnnxBinding *binding = find_binding(importer, input->name);
    Supplied supplied = supplied_for(importer, input->name);
    Node *node = binding    ? bind_input(importer, interface, binding, type)
                 : supplied ? supply_input(importer, interface, supplied, type)
                            : declare_input(importer, interface, type);
    define_value(importer, interface->scope, input->name,
                 (OnnxValue){node, .narrow = type.narrow, .half = type.half});
}

// The bound inputs go first, since their shapes may settle axes that others share. An input with
// an initializer is a weight.
static void import_inputs(Importer *importer, Interface *interface, bool bound)
{
    const Onnx__GraphProto *graph = importer->model->graph;
    for (size_t i = 0; i < graph->n_input; i++) {
        const char *name = graph->input[i]->name;
        if (!name || !*name)
            refuse(importer, "an input has no name");
        if (bound != (find_binding(importer, name) != NULL) ||
            (!bound && table_get_string(&interface->scope->initializers, name)))
            continue;
        LIST_PUSH(importer->arena, interface->input_names, name);
        interface->current = graph->input[i];
        const char *place =
            arena_format(importer->arena, "input '%s'", printable(importer->arena, name));
        if (!attempt(importer, place, import_input, interface))
            table_put_string(&interface->scope->values, name, NEW(importer->arena, OnnxValue));
    }
}

static const char *listing(Arena *arena, StringList names)
{
    Writer writer = {.arena = arena};
    FOR_EACH (name, names)
        writer_print(&writer, "%s'%s'", name_index ? ", " : "", printable(arena, name));
    return names.count ? writer_text(&writer) : "none";
}

static void check_options(Importer *importer, const Interface *interface)
{
    const OnnxOptions *options = importer->options;
    FOR_EACH (binding, options->bindings)
        if (!table_get_string(&interface->scope->values, binding.name))
            refuse(importer, "--bind: the model has no input called '%s'; it has %s", binding.name,
                   listing(importer->arena, interface->input_names));
    StringList axis_names = {0};
    FOR_EACH (axis, interface->axes)
        LIST_PUSH(importer->arena, axis_names, axis.name);
    FOR_EACH (definition, options->definitions) {
        bool used = importer->problems.count > 0; // a refused input's axes were not all seen
        FOR_EACH (axis, axis_names)
            used |= defines(importer, definition, axis);
        if (!used)
            refuse(importer, "-D %s: the model has no such symbolic axis; it has %s", definition,
                   listing(importer->arena, axis_names));
    }
    if (options->sizes && options->input_shapes.count != interface->input_names.count)
        refuse(importer, "it is given %zu inputs, but takes %zu: %s", options->input_shapes.count,
               interface->input_names.count, listing(importer->arena, interface->input_names));
}

// ---- Outputs ----

static bool has_other_rank(const Onnx__ValueInfoProto *output, const Node *node)
{
    return output->type && output->type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE &&
           output->type->tensor_type->shape &&
           output->type->tensor_type->shape->n_dim != (size_t)node->shape.rank;
}

static void import_output(Importer *importer, void *context)
{
    Interface *interface = context;
    const char *name = interface->current->name;
    OnnxValue value = find_value(importer, interface->scope, name);
    Node *node = value.node;
    if (value.sequence)
        refuse(importer, "it is a sequence, and a call gives only tensors");
    if (!node)
        return;
    survey_output(importer, value);
    importer->has_other_ranks |= has_other_rank(interface->current, node);
    LIST_PUSH(importer->arena, interface->outputs, node);
    while (module_find_variable(importer->module, name))
        name = arena_format(importer->arena, "%s.output", name);
    StoredAs stored = kept_type(importer, interface->current);
    if (stored && !has_kept_type(value, stored))
        refuse(importer, "it is declared as %s, but its value has another type",
               stored_name(stored));
    Variable *output =
        module_add_variable(importer->module, name, ROLE_OUTPUT, node->element, node->shape);
    output->layout.stored = stored;
    build_assign(importer->builder, output, node);
}

static void import_outputs(Importer *importer, Interface *interface)
{
    const Onnx__GraphProto *graph = importer->model->graph;
    for (size_t i = 0; i < graph->n_output; i++) {
        if (importer->past && importer->options->keeps_past &&
            is_listed(importer->past->outputs, graph->output[i]->name))
            continue;
        interface->current = graph->output[i];
        attempt(importer,
                arena_format(importer->arena, "output '%s'",
                             printable(importer->arena, graph->output[i]->name)),
                import_output, interface);
    }
    FOR_EACH (name, importer->options->watched) {
        const OnnxValue *value = table_get_string(&interface->scope->values, name);
        if (value && value->node)
            add_watched_output(importer->builder, name, value->node);
    }
    infer_size_roles(importer->module);
    // Samples whose lengths differ waste each other's work, so voices and detectors mostly get one.
    FOR_EACH (size, importer->module->symbols)
        if (size->role == COUNTS_SAMPLES && module_finds_sizes(importer->module))
            set_expectation(size, (Expectation){1, 1});
    const Symbol *batch = module_batch(importer->module);
    importer->module->mixes_samples =
        batch &&
        find_mixing_node(importer->arena, importer->builder->function, interface->outputs, batch);
}

// Any value inside the model will do, so that a classifier's last layers can be left off.
static void import_chosen_output(Importer *importer, Interface *interface)
{
    const Onnx__GraphProto *graph = importer->model->graph;
    const char *name = importer->options->output;
    StringList names = {0};
    for (size_t i = 0; i < graph->n_output; i++)
        LIST_PUSH(importer->arena, names, graph->output[i]->name);
    if (!name && names.count > 1)
        refuse(importer, "choose one of its outputs with 'until =': %s",
               listing(importer->arena, names));
    if (name && !table_get_string(&interface->scope->values, name))
        refuse(importer, "it has no value called '%s'; its outputs are %s", name,
               listing(importer->arena, names));
    Onnx__ValueInfoProto chosen = {.name = (char *)(name ? name : graph->output[0]->name)};
    interface->current = &chosen;
    import_output(importer, interface);
    interface->current = NULL;
    const Node *mixing =
        importer->widened_batch
            ? find_mixing_node(importer->arena, importer->builder->function, interface->outputs,
                               size_as_symbol(importer->widened_batch))
            : NULL;
    if (mixing)
        refuse(importer,
               "the model is for a batch of 1, and at '%s' relies on that; export it with a "
               "symbolic batch axis",
               mixing->origin.layer);
}

// ---- The whole ----

// Most constants served only to compute shapes.
static void drop_unused_data(Module *module)
{
    Function *function = module_function(module, FUNCTION_RUN);
    function_drop_dead_nodes(function);
    Table loaded = {.arena = module->arena};
    FOR_EACH (node, function->nodes)
        if (node->variable)
            table_put_pointer(&loaded, node->variable, node);
    size_t kept = 0;
    FOR_EACH (variable, module->variables)
        if (!variable->data || table_get_pointer(&loaded, variable))
            module->variables.items[kept++] = variable;
        else
            table_put_string(&module->variables_by_name, variable->name, NULL);
    module->variables.count = kept;
}

// `found` may be NULL, or else gets the model's past.
static void import_model(Importer *importer, void *found)
{
    bool is_first = !importer->model;
    if (is_first)
        importer->model = read_model(importer);
    const Onnx__ModelProto *model = importer->model;
    const Onnx__GraphProto *graph = model->graph;
    if (graph->n_output == 0)
        refuse(importer, "the model has no outputs");
    for (size_t i = 0; i < graph->n_output; i++) {
        if (!graph->output[i]->name || !*graph->output[i]->name)
            refuse(importer, "an output has no name");
        table_put_string(&importer->reserved, graph->output[i]->name, graph);
    }
    if (importer->past && importer->options->keeps_past)
        check_kept_past(importer);
    Interface interface = {.scope = open_scope(importer, NULL, graph)};
    interface.scope->opset = find_opset(importer, model->n_opset_import, model->opset_import);
    import_inputs(importer, &interface, true);
    import_inputs(importer, &interface, false);
    check_options(importer, &interface);
    import_nodes(importer, interface.scope, graph->n_node, graph->node);
    declare_found_sizes(importer);
    (importer->options->sizes ? import_chosen_output : import_outputs)(importer, &interface);
    if (importer->problems.count)
        return;
    drop_unused_data(importer->module);
    // They go into JSON, in weights files and reports.
    FOR_EACH (variable, importer->module->variables)
        if (!is_utf8(variable->name))
            refuse(importer, "the name '%s' is not UTF-8",
                   printable(importer->arena, variable->name));
    if (found)
        *(Past *)found = find_past(importer, interface.axes);
    if (is_first && importer->survey)
        judge_weights(importer);
}

static Importer importer_create(Arena *arena, const char *path, const OnnxOptions *options,
                                Diagnostics *diagnostics)
{
    Module *module = module_create(arena, options->sizes ? options->sizes : size_pool_create(arena),
                                   identifier_from(arena, path_stem(arena, path), "model"),
                                   options->double_precision ? ELEMENT_F64 : ELEMENT_F32);
    Builder builder = {.module = module, .function = module_add_function(module, FUNCTION_RUN)};
    return (Importer){.arena = arena,
                      .path = path,
                      .options = options,
                      .module = module,
                      .builder = arena_copy(arena, &builder, sizeof builder),
                      .decoded = arena_copy(arena, &(Table){.arena = arena}, sizeof(Table)),
                      .files = &diagnostics->imported_files,
                      .diagnostics = diagnostics,
                      .inspected.arena = arena,
                      .demands.arena = arena,
                      .reserved.arena = arena,
                      .problems_by_text.arena = arena};
}

// For a second import, which reads nothing again.
static Importer importer_after(const Importer *first, Diagnostics *diagnostics)
{
    Importer second = importer_create(first->arena, first->path, first->options, diagnostics);
    second.model = first->model;
    second.decoded = first->decoded;
    second.survey = first->survey;
    second.squeezed = first->squeezed;
    return second;
}

// A rank cannot depend on the call, so an axis that is squeezed if it is 1 is taken to be longer.
// If the rest of the model does not fit that, this tries all such axes as 1, and then each alone.
// The batch is the least likely, so those go from the last.
static void settle_squeezes(Importer *importer, Past *past, Diagnostics *diagnostics)
{
    enum { MOST_TRIED = 8 };
    int count = importer->squeeze_count;
    if (!count || !(importer->problems.count || importer->has_other_ranks))
        return;
    count = count < MOST_TRIED ? count : MOST_TRIED;
    for (int alone = count; alone >= (count == 1); alone--) {
        Importer other = importer_after(importer, diagnostics);
        Past others_past = {0};
        other.squeezed = alone == count ? UINT64_MAX : UINT64_C(1) << alone;
        attempt(&other, NULL, import_model, &others_past);
        if (!other.problems.count && !other.has_other_ranks) {
            *importer = other;
            *past = others_past;
            return;
        }
    }
}

// That a size may be 0 must be known before anything is built from it, so a model with a past is
// imported twice. So is one that reads only some boxes (demand.h), and one whose axes broadcast. A
// decoder's do not: its mask has an axis of its own, which is the sum of the past and the steps.
Module *onnx_import(Arena *arena, const char *path, const OnnxOptions *options,
                    Diagnostics *diagnostics)
{
    Importer importer = importer_create(arena, path, options, diagnostics);
    Past past = {0};
    attempt(&importer, NULL, import_model, &past);
    settle_squeezes(&importer, &past, diagnostics);
    if (!importer.problems.count && (past.cache_axes.count || options->keeps_past ||
                                     importer.could_stretch || has_limited_demand(&importer))) {
        Importer second = importer_after(&importer, diagnostics);
        second.past = &past;
        second.earlier_demands = &importer.demands;
        second.stretches = !past.inputs.count;
        attempt(&second, NULL, import_model, NULL);
        if (!second.problems.count || options->keeps_past)
            importer = second;
    }
    return report_problems(&importer, diagnostics) ? importer.module : NULL;
}

Module *onnx_import_layer(Arena *arena, const char *path, const OnnxOptions *options,
                          OnnxWeightList *weights, Diagnostics *diagnostics)
{
    Importer first = importer_create(arena, path, options, diagnostics);
    first.survey = survey_create(arena);
    attempt(&first, NULL, import_model, NULL);
    if (first.problems.count) {
        report_problems(&first, diagnostics);
        return NULL;
    }
    Importer second = importer_after(&first, diagnostics);
    attempt(&second, NULL, import_model, NULL);
    *weights = list_weights(&second);
    return report_problems(&second, diagnostics) ? second.module : NULL;
}
