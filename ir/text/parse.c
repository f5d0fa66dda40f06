// Reads a module back from the text that print.c writes.
#include "ir/tensor/attention.h"
#include "ir/tensor/sizes.h"
#include "ir/text/reader.h"
#include "ir/text/spelling.h"
#include "ir/text/text.h"

#include <inttypes.h>
#include <string.h>

// A name used before it can be looked up: a scan's next value, or a variable's subject.
typedef struct {
    void *user;
    const char *name, *place;
} Reference;

typedef LIST(Reference) ReferenceList;

static bool read_initial(Reader *reader, Initial *initial)
{
    for (int kind = 0; kind < INITIAL_KIND_COUNT; kind++) {
        if (!reader_accept(reader, initial_names[kind]))
            continue;
        reader_expect(reader, "(");
        *initial = (Initial){kind, read_number(reader, ELEMENT_F64).real, 0};
        if (reader_accept(reader, ","))
            initial->second = read_number(reader, ELEMENT_F64).real;
        reader_expect(reader, ")");
        return true;
    }
    return false;
}

static void read_data(Reader *reader, Variable *variable)
{
    const Size *size = shape_count(reader->module->sizes, &variable->shape);
    int64_t count = 0;
    if (!size_is_constant(size) || size->constant < 0 ||
        size->constant > (int64_t)reader->source->length)
        reader_fail(reader, "the data cannot fill this shape");
    void *data = arena_allocate(reader->arena, size->constant, element_bytes(variable->element));
    while (reader_next_item(reader, count, size->constant))
        number_store(variable->element, data, count++, read_number(reader, variable->element));
    if (count != size->constant)
        reader_fail(reader, "expected %" PRId64 " elements", size->constant);
    variable->data = data;
}

static bool read_variable_attribute(Reader *reader, Variable *variable, ReferenceList *subjects)
{
    if (reader_accept(reader, "of")) {
        reader_expect(reader, "@");
        const char *place = reader->cursor;
        LIST_PUSH(reader->arena, *subjects, (Reference){variable, read_name(reader), place});
    } else if (reader_accept(reader, "part_of")) {
        reader_expect(reader, "@");
        variable->whole = read_variable_name(reader);
    } else if (reader_accept(reader, "declared")) {
        variable->type_text = read_string(reader);
    } else if (reader_accept(reader, "shared")) {
        variable->shared = true;
    } else if (reader_accept(reader, "features")) {
        variable->feature_axis = (int)read_integer(reader, 0, variable->shape.rank - 1);
    } else if (reader_accept(reader, "range")) {
        Shape ends = read_sizes(reader);
        if (ends.rank != 2)
            reader_fail(reader, "a range has two ends");
        variable->low = ends.extents[0];
        variable->end = ends.extents[1];
    } else if (reader_accept(reader, "meaning")) {
        variable->meaning = read_string(reader);
    } else if (reader_accept(reader, "fault")) {
        variable->fault = read_string(reader);
    } else if (reader_accept(reader, "data")) {
        read_data(reader, variable);
    } else {
        return read_initial(reader, &variable->initial);
    }
    return true;
}

static void read_variable(Reader *reader, ReferenceList *subjects)
{
    int role = 0;
    while (!reader_accept(reader, role_name(role)))
        if (++role == ROLE_COUNT)
            reader_fail(reader, "expected a declaration or a function");
    reader_expect(reader, "@");
    const char *name = read_name(reader);
    if (module_find_variable(reader->module, name))
        reader_fail(reader, "@%s is declared twice", name);
    reader_expect(reader, ":");
    Element element = read_element(reader);
    Variable *variable =
        module_add_variable(reader->module, name, role, element, read_shape(reader));
    variable->layout = read_layout(reader, variable->shape.rank);
    while (read_variable_attribute(reader, variable, subjects))
        continue;
}

typedef struct {
    Reader *reader;
    Function *function;
    Table values;
    Table leaves; // loads and constants are written in place, but each is one node
    ReferenceList scans;
} Body;

static Node *find_value(Body *body, const char *name)
{
    Node *node = table_get_string(&body->values, name);
    if (!node)
        reader_fail(body->reader, "this value is not defined");
    return node;
}

static Node *find_leaf(Body *body, Node model)
{
    int64_t key[] = {(intptr_t)model.variable, model.element, model.number.integer};
    Node *leaf = table_get(&body->leaves, key, sizeof key);
    if (!leaf) {
        leaf = function_append(body->reader->module, body->function, &model, NULL);
        table_put(&body->leaves, key, sizeof key, leaf);
    }
    return leaf;
}

static Node *read_operand(Body *body)
{
    Reader *reader = body->reader;
    const char *layer;
    if (reader_accept(reader, "%"))
        return find_value(body, read_numbered_name(reader, &layer));
    if (reader_accept(reader, "@")) {
        Variable *variable = read_variable_name(reader);
        return find_leaf(body,
                         (Node){OP_LOAD, variable->element, variable->shape, .variable = variable});
    }
    Element element = read_element(reader);
    reader_expect(reader, "(");
    Node *constant =
        find_leaf(body, (Node){OP_CONSTANT, element, .number = read_number(reader, element)});
    reader_expect(reader, ")");
    return constant;
}

// Notes where the node's number is, to be read once the element type is known.
static void read_node_attributes(Reader *reader, Node *node, const char **number)
{
    if (node->opcode == OP_INDEX)
        node->index = read_index(reader);
    if (node->opcode == OP_VIEW && reader_accept(reader, "fill")) {
        *number = reader->cursor;
        read_number(reader, ELEMENT_F64);
    }
    if (node->opcode == OP_CONTRACT) {
        reader_expect(reader, "over");
        node->summed = read_shape(reader);
    }
    if (node->opcode == OP_REDUCE) {
        reader_expect(reader, "by");
        node->combiner = read_combiner(reader);
        reader_expect(reader, "axes");
        for (int count = 0; reader_next_item(reader, count, MAX_RANK); count++)
            node->axes |= 1U << read_integer(reader, 0, MAX_RANK - 1);
    }
    if (reader_accept(reader, "axis"))
        node->axis = (int)read_integer(reader, 0, MAX_RANK - 1);
    node->reverse = node->opcode == OP_SCAN && reader_accept(reader, "reverse");
    if (node->opcode == OP_ATTEND) {
        reader_expect(reader, "scale");
        *number = reader->cursor;
        read_number(reader, ELEMENT_F64);
        reader_expect(reader, "yield");
        while (!reader_accept(reader, yield_names[node->yield]))
            if ((int)++node->yield == YIELD_COUNT)
                reader_fail(reader, "expected mix, statistics or a gradient");
    }
}

static Opcode read_opcode(Reader *reader)
{
    for (int opcode = 0; opcode < OPCODE_COUNT; opcode++)
        if (opcode != OP_LOAD && opcode != OP_CONSTANT &&
            reader_accept(reader, primitives[opcode].spelling))
            return opcode;
    reader_fail(reader, "unknown operation");
}

static void read_node(Body *body)
{
    Reader *reader = body->reader;
    const char *start = reader->cursor, *number = NULL, *layer;
    Node model = {0};
    const char *name = read_numbered_name(reader, &layer);
    const char *stem = layer, *prime = strrchr(name, '\'');
    model.name = arena_format(reader->arena, "%s%s", name_text(reader->arena, stem),
                              strcmp(prime, "'1") == 0 ? "" : prime);
    reader_expect(reader, "=");
    model.opcode = read_opcode(reader);

    NodeList operands = {0};
    Reference next = {0};
    while (primitives[model.opcode].arity && (!operands.count || reader_accept(reader, ","))) {
        bool deferred =
            model.opcode == OP_SCAN && operands.count == 1 && reader_accept(reader, "%");
        if (deferred)
            next = (Reference){.name = read_numbered_name(reader, &layer), .place = start};
        LIST_PUSH(reader->arena, operands, deferred ? NULL : read_operand(body));
        if (opcode_has_maps(model.opcode) && operands.count <= COUNT_OF(model.maps))
            model.maps[operands.count - 1] = read_map(reader);
    }
    model.operand_count = (int)operands.count;
    read_node_attributes(reader, &model, &number);
    reader_expect(reader, ":");
    model.element = read_element(reader);
    model.shape = read_shape(reader);
    model.layout = read_layout(reader, model.shape.rank);

    const char *end = reader->cursor;
    if (number) {
        reader->cursor = number;
        model.number = read_number(reader, model.element);
    }
    reader->cursor = start;
    Node *node = function_append(reader->module, body->function, &model, operands.items);
    const char *problem = node_problem(reader->arena, node);
    if (problem || table_get_string(&body->values, name))
        reader_fail(reader, "%s", problem ? problem : "this value is defined twice");
    reader->cursor = end;
    split_node_name(reader->arena, node, stem, &reader->layers);
    table_put_string(&body->values, name, node);
    next.user = node;
    if (next.name)
        LIST_PUSH(reader->arena, body->scans, next);
}

static void read_assignment(Body *body)
{
    Reader *reader = body->reader;
    reader_expect(reader, "@");
    Assignment assignment = {.variable = read_variable_name(reader)};
    reader_expect(reader, "=");
    assignment.value = read_operand(body);
    LIST_PUSH(reader->arena, body->function->assignments, assignment);
}

// FUNCTION_KIND_COUNT if there is none.
static int kind_named(const char *name)
{
    int kind = 0;
    while (kind < FUNCTION_KIND_COUNT && strcmp(name, function_name(kind)) != 0)
        kind++;
    return kind;
}

static void read_function(Reader *reader)
{
    const char *name = read_identifier(reader);
    int kind = kind_named(name);
    if (kind == FUNCTION_KIND_COUNT && reader_accept(reader, "as"))
        kind = kind_named(read_identifier(reader));
    if (kind == FUNCTION_KIND_COUNT)
        reader_fail(reader, "unknown function");
    if (module_find_function(reader->module, name))
        reader_fail(reader, "this function is defined twice");
    bool is_turn = kind == FUNCTION_GRADIENT &&
                   module_function(reader->module, FUNCTION_GRADIENT) &&
                   reader->module->groups.count;
    if (kind != FUNCTION_RUN && !is_turn && strcmp(name, function_name(kind)) != 0)
        reader_fail(reader,
                    "a further function must be `as run`, or a further optimizer's `as gradient`");
    Function *function = module_add_named_function(reader->module, name, kind);
    Body body = {reader, function, .values.arena = reader->arena, .leaves.arena = reader->arena};
    reader_expect(reader, "{");
    while (reader_next_line(reader) && reader_peek(reader) != '}') {
        if (reader_accept(reader, "%")) {
            read_node(&body);
        } else {
            read_assignment(&body);
        }
        reader_end_line(reader);
    }
    const char *end = reader->cursor;
    FOR_EACH (next, body.scans) {
        reader->cursor = next.place;
        ((Node *)next.user)->operands[1] = find_value(&body, next.name);
    }
    reader->cursor = end;
    reader_expect(reader, "}");
}

static void read_requirement(Reader *reader)
{
    Requirement requirement = {.left = read_size(reader)};
    requirement.exact = reader_accept(reader, "==");
    if (!requirement.exact)
        reader_expect(reader, ">=");
    requirement.right = read_size(reader);
    reader_expect(reader, "else");
    requirement.message = read_string(reader);
    requirement.training_only = reader_accept(reader, "in_training");
    requirement.uses_targets = reader_accept(reader, "with_targets");
    LIST_PUSH(reader->arena, reader->module->requirements, requirement);
}

static void read_optimizer(Reader *reader, Optimizer *optimizer)
{
    *optimizer = (Optimizer){0};
    while (!reader_accept(reader, optimizer_names[optimizer->kind]))
        if ((int)++optimizer->kind == OPTIMIZER_KIND_COUNT)
            reader_fail(reader, "unknown optimizer");
    for (const OptimizerSetting *setting = optimizer_settings; setting->name; setting++)
        if (reader_accept(reader, setting->name))
            *(double *)((char *)optimizer + setting->offset) =
                read_number(reader, ELEMENT_F64).real;
}

static void read_optimizer_line(Reader *reader)
{
    OptimizerGroup group = {0};
    read_optimizer(reader, &group.optimizer);
    if (!reader_accept(reader, "for")) {
        reader->module->optimizer = group.optimizer;
        return;
    }
    if (group.optimizer.kind == OPTIMIZER_NONE || optimizer_is_full_batch(group.optimizer.kind))
        reader_fail(reader, "this optimizer cannot have only some of the parameters");
    group.function = read_string(reader);
    while (reader_accept(reader, "only"))
        LIST_PUSH(reader->arena, group.only, read_string(reader));
    LIST_PUSH(reader->arena, reader->module->groups, group);
}

static SizeRole read_size_role(Reader *reader)
{
    SizeRole role = COUNTS_SAMPLES;
    while (!reader_accept(reader, size_role_names[role]))
        if ((int)++role == SIZE_ROLE_COUNT)
            reader_fail(reader, "expected samples, steps or elements");
    FOR_EACH (other, reader->module->symbols)
        if (role == COUNTS_SAMPLES && other->role == role)
            reader_fail(reader, "%s already counts the samples", other->name);
    return role;
}

static void declare_size(Reader *reader)
{
    Module *module = reader->module;
    const char *name = read_identifier(reader);
    if (!is_size_name(name) && strcmp(name, "position") != 0)
        reader_fail(reader,
                    "a size's name must end in batch, time, height, width, size or length, "
                    "as %s_size does",
                    name);
    FOR_EACH (symbol, module->symbols)
        if (strcmp(symbol->name, name) == 0)
            reader_fail(reader, "the size %s is declared twice", name);
    Symbol *symbol = symbol_create(module->sizes, name, NULL);
    if (reader_accept(reader, "counts"))
        symbol->role = read_size_role(reader);
    if (reader_accept(reader, "from"))
        symbol->least = read_integer(reader, 0, 1);
    if (reader_accept(reader, "expect")) {
        int64_t low = read_integer(reader, 1, INT32_MAX);
        symbol->expected = (Expectation){
            low, reader_accept(reader, "to") ? read_integer(reader, low, INT32_MAX) : low};
    }
    symbol->is_found = reader_accept(reader, "found");
    if (symbol->is_found && reader_accept(reader, "up_to"))
        symbol->most = read_size(reader);
    LIST_PUSH(reader->arena, module->symbols, symbol);
}

static const Symbol *read_run_time_size(Reader *reader)
{
    const Symbol *symbol = size_as_symbol(read_size(reader));
    if (!symbol || symbol->position >= 0)
        reader_fail(reader, "expected the name of a size");
    return symbol;
}

static void read_streaming(Reader *reader, Streaming *streaming)
{
    streaming->time = read_run_time_size(reader);
    reader_expect(reader, "from");
    streaming->position = read_run_time_size(reader);
    reader_expect(reader, "horizon");
    streaming->horizon = read_integer(reader, 0, INT32_MAX);
    reader_expect(reader, "period");
    streaming->period = read_integer(reader, 0, INT32_MAX);
    reader_expect(reader, "capacity");
    streaming->capacity = read_integer(reader, 0, INT64_MAX);
    reader_expect(reader, "stride");
    streaming->stride = read_integer(reader, 0, INT32_MAX);
    if (reader_accept(reader, "of"))
        streaming->entry = read_name(reader);
}

static void read_ensemble(Reader *reader, Ensemble *ensemble)
{
    ensemble->members = read_integer(reader, 1, INT32_MAX);
    ensemble->has_axis = reader_accept(reader, "with_axis");
}

static void read_layers(Reader *reader)
{
    do {
        const char *layer = read_name(reader);
        table_put_string(&reader->layers, layer, layer);
    } while (reader_accept(reader, ","));
}

static void read_module(Reader *reader)
{
    reader->cursor += strlen(reader->cursor);
    if (reader->cursor < reader->source->text + reader->source->length)
        reader_fail(reader, "this is not UTF-8 text: it holds a zero byte");
    reader->cursor = reader->source->text;
    reader_accept(reader, "\xef\xbb\xbf"); // a byte-order mark
    reader_next_line(reader);
    reader_expect(reader, "module");
    const char *name = read_identifier(reader);
    Module *module = reader->module =
        module_create(reader->arena, size_pool_create(reader->arena), name, read_element(reader));
    if (!element_is_float(module->real))
        reader_fail(reader, "a module's precision is f32 or f64");
    ReferenceList subjects = {0};
    for (reader_end_line(reader); reader_next_line(reader); reader_end_line(reader))
        if (reader_accept(reader, "size"))
            declare_size(reader);
        else if (reader_accept(reader, "require"))
            read_requirement(reader);
        else if (reader_accept(reader, "streams"))
            read_streaming(reader, &module->streaming);
        else if (reader_accept(reader, "ignore"))
            LIST_PUSH(reader->arena, module->ignored, read_string(reader));
        else if (reader_accept(reader, "layers"))
            read_layers(reader);
        else if (reader_accept(reader, "ensemble"))
            read_ensemble(reader, &module->ensemble);
        else if (reader_accept(reader, "mixes_samples"))
            module->mixes_samples = true;
        else if (reader_accept(reader, "optimizer"))
            read_optimizer_line(reader);
        else if (reader_accept(reader, "function"))
            read_function(reader);
        else if (reader_accept(reader, "plan"))
            read_plan(reader);
        else
            read_variable(reader, &subjects);

    FOR_EACH (subject, subjects) {
        reader->cursor = subject.place;
        ((Variable *)subject.user)->subject = read_variable_name(reader);
    }
    const char *problem = module_problem(module);
    reader->cursor = reader->source->text;
    if (problem || (problem = interface_problem(module)))
        reader_fail(reader, "%s", problem);
    infer_size_roles(module);
}

Module *module_parse(Arena *arena, const Source *source, const char **error)
{
    Reader *reader = NEW(arena, Reader);
    *reader =
        (Reader){.arena = arena, .source = source, .cursor = source->text, .layers.arena = arena};
    if (setjmp(reader->failure)) {
        *error = reader->error;
        return NULL;
    }
    read_module(reader);
    return reader->module;
}
