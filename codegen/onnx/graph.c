// Builds ONNX's messages in the arena.
#include "codegen/onnx/exporter.h"

#include <string.h>

static const Onnx__TensorProto__DataType data_types[ELEMENT_COUNT] = {
    [ELEMENT_BOOL] = ONNX__TENSOR_PROTO__DATA_TYPE__BOOL,
    [ELEMENT_I32] = ONNX__TENSOR_PROTO__DATA_TYPE__INT32,
    [ELEMENT_I64] = ONNX__TENSOR_PROTO__DATA_TYPE__INT64,
    [ELEMENT_F32] = ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT,
    [ELEMENT_F64] = ONNX__TENSOR_PROTO__DATA_TYPE__DOUBLE,
};

static const Onnx__TensorProto__DataType stored_types[STORED_AS_COUNT] = {
    [STORED_BF16] = ONNX__TENSOR_PROTO__DATA_TYPE__BFLOAT16,
    [STORED_F16] = ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT16,
    [STORED_U8] = ONNX__TENSOR_PROTO__DATA_TYPE__UINT8,
    [STORED_I8] = ONNX__TENSOR_PROTO__DATA_TYPE__INT8,
    [STORED_U16] = ONNX__TENSOR_PROTO__DATA_TYPE__UINT16,
    [STORED_I16] = ONNX__TENSOR_PROTO__DATA_TYPE__INT16,
};

const char *claim_name(Exporter *exporter, const char *wanted)
{
    int *repeats = table_get_string(&exporter->names, wanted);
    const char *name = wanted;
    while (repeats && table_get_string(&exporter->names, name))
        name = arena_format(exporter->arena, "%s_%d", wanted, ++*repeats);
    table_put_string(&exporter->names, name, NEW(exporter->arena, int));
    return name;
}

Onnx__NodeProto *add_operation(Exporter *exporter, const char *type, const char *const *inputs,
                               size_t input_count, size_t output_count)
{
    Arena *arena = exporter->arena;
    const char *layer = exporter->origin.layer;
    Onnx__NodeProto *operation = NEW(arena, Onnx__NodeProto);
    onnx__node_proto__init(operation);
    operation->op_type = (char *)type;
    operation->n_input = input_count;
    operation->input = arena_copy(arena, inputs, input_count * sizeof *inputs);
    operation->n_output = output_count;
    operation->output = NEW_ARRAY(arena, char *, output_count);
    for (size_t i = 0; i < output_count; i++)
        operation->output[i] =
            (char *)claim_name(exporter, layer ? arena_format(arena, "%s/%s", layer, type) : type);
    operation->name = operation->output[0];
    LIST_PUSH(arena, exporter->graph->operations, operation);
    return operation;
}

// ---- Attributes ----

static Onnx__AttributeProto *add_attribute(Exporter *exporter, const char *name,
                                           Onnx__AttributeProto__AttributeType type)
{
    enum { MOST_ATTRIBUTES = 8 };
    Onnx__NodeProto *operation = LIST_LAST(exporter->graph->operations);
    if (!operation->attribute)
        operation->attribute = NEW_ARRAY(exporter->arena, Onnx__AttributeProto *, MOST_ATTRIBUTES);
    if (operation->n_attribute == MOST_ATTRIBUTES)
        internal_error("%s has too many attributes", operation->op_type);
    Onnx__AttributeProto *attribute = NEW(exporter->arena, Onnx__AttributeProto);
    onnx__attribute_proto__init(attribute);
    attribute->name = (char *)name;
    attribute->has_type = true;
    attribute->type = type;
    return operation->attribute[operation->n_attribute++] = attribute;
}

void set_integer(Exporter *exporter, const char *name, int64_t value)
{
    Onnx__AttributeProto *attribute =
        add_attribute(exporter, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT);
    attribute->has_i = true;
    attribute->i = value;
}

void set_integers(Exporter *exporter, const char *name, const int64_t *values, int count)
{
    Onnx__AttributeProto *attribute =
        add_attribute(exporter, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS);
    attribute->n_ints = (size_t)count;
    attribute->ints = arena_copy(exporter->arena, values, (size_t)count * sizeof *values);
}

void set_real(Exporter *exporter, const char *name, double value)
{
    Onnx__AttributeProto *attribute =
        add_attribute(exporter, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT);
    attribute->has_f = true;
    attribute->f = (float)value;
}

void set_text(Exporter *exporter, const char *name, const char *text)
{
    Onnx__AttributeProto *attribute =
        add_attribute(exporter, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING);
    attribute->has_s = true;
    attribute->s = (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

static Onnx__GraphProto *graph_message(Arena *arena, const OnnxGraph *graph, const char *name)
{
    Onnx__GraphProto *message = NEW(arena, Onnx__GraphProto);
    onnx__graph_proto__init(message);
    message->name = (char *)name;
    message->n_node = graph->operations.count;
    message->node = graph->operations.items;
    message->n_input = graph->inputs.count;
    message->input = graph->inputs.items;
    message->n_output = graph->outputs.count;
    message->output = graph->outputs.items;
    return message;
}

void set_graph(Exporter *exporter, const char *name, const OnnxGraph *graph)
{
    add_attribute(exporter, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__GRAPH)->g =
        graph_message(exporter->arena, graph, LIST_LAST(exporter->graph->operations)->name);
}

// ---- Tensors ----

static Onnx__TensorShapeProto *shape_message(Arena *arena, const Shape *shape)
{
    Onnx__TensorShapeProto *message = NEW(arena, Onnx__TensorShapeProto);
    onnx__tensor_shape_proto__init(message);
    message->n_dim = (size_t)shape->rank;
    message->dim = NEW_ARRAY(arena, Onnx__TensorShapeProto__Dimension *, message->n_dim);
    for (int d = 0; d < shape->rank; d++) {
        Onnx__TensorShapeProto__Dimension *axis = NEW(arena, Onnx__TensorShapeProto__Dimension);
        onnx__tensor_shape_proto__dimension__init(axis);
        if (size_is_constant(shape->extents[d])) {
            axis->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
            axis->dim_value = shape->extents[d]->constant;
        } else {
            axis->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
            axis->dim_param = (char *)size_text(shape->extents[d]);
        }
        message->dim[d] = axis;
    }
    return message;
}

void add_port(Exporter *exporter, PortList *ports, const char *name, Element element,
              const Shape *shape)
{
    Arena *arena = exporter->arena;
    Onnx__TypeProto__Tensor *tensor = NEW(arena, Onnx__TypeProto__Tensor);
    onnx__type_proto__tensor__init(tensor);
    tensor->has_elem_type = true;
    tensor->elem_type = (int32_t)data_types[element];
    tensor->shape = shape_message(arena, shape);
    Onnx__ValueInfoProto *port = NEW(arena, Onnx__ValueInfoProto);
    onnx__value_info_proto__init(port);
    port->name = (char *)name;
    port->type = NEW(arena, Onnx__TypeProto);
    onnx__type_proto__init(port->type);
    port->type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    port->type->tensor_type = tensor;
    LIST_PUSH(arena, *ports, port);
}

void add_input_port(Exporter *exporter, const Variable *input)
{
    add_port(exporter, &exporter->main.inputs, input->name, input->element, &input->shape);
    if (!input->layout.stored)
        return;
    LIST_LAST(exporter->main.inputs)->type->tensor_type->elem_type =
        (int32_t)stored_types[input->layout.stored];
    exporter->origin = (Origin){input->name, input->span};
    table_put_pointer(&exporter->values, input, APPLY(exporter, "Cast", input->name));
    set_integer(exporter, "to", data_types[input->element]);
}

void add_output_port(Exporter *exporter, const Variable *output, const char *value)
{
    StoredAs stored = output->layout.stored;
    exporter->origin = (Origin){output->name, output->span};
    add_operation(exporter, stored ? "Cast" : "Identity", &value, 1, 1)->output[0] =
        (char *)output->name;
    add_port(exporter, &exporter->main.outputs, output->name, output->element, &output->shape);
    if (!stored)
        return;
    set_integer(exporter, "to", stored_types[stored]);
    LIST_LAST(exporter->main.outputs)->type->tensor_type->elem_type = (int32_t)stored_types[stored];
}

void add_initializer(Exporter *exporter, const char *name, Element element, const Shape *shape,
                     const void *data)
{
    Onnx__TensorProto *tensor = NEW(exporter->arena, Onnx__TensorProto);
    onnx__tensor_proto__init(tensor);
    tensor->name = (char *)name;
    tensor->has_data_type = tensor->has_raw_data = true;
    tensor->data_type = (int32_t)data_types[element];
    tensor->n_dims = (size_t)shape->rank;
    tensor->dims = NEW_ARRAY(exporter->arena, int64_t, tensor->n_dims);
    tensor->raw_data = (ProtobufCBinaryData){(size_t)element_bytes(element), (uint8_t *)data};
    for (int d = 0; d < shape->rank; d++) {
        tensor->dims[d] = shape->extents[d]->constant;
        tensor->raw_data.len *= (size_t)tensor->dims[d];
    }
    LIST_PUSH(exporter->arena, exporter->initializers, tensor);
}

// A constant is named after its value, as in "f32(0.5)" and "[0, 2]".
static const char *write_constant(Exporter *exporter, const char *text, Element element,
                                  Shape shape, const void *data)
{
    const char *name = table_get_string(&exporter->constants, text);
    if (!name) {
        name = claim_name(exporter, text);
        table_put_string(&exporter->constants, text, name);
        add_initializer(exporter, name, element, &shape, data);
    }
    return name;
}

const char *write_number(Exporter *exporter, Element element, Number number)
{
    Arena *arena = exporter->arena;
    void *data = NEW(arena, Number);
    number_store(element, data, 0, number);
    const char *text =
        arena_format(arena, "%s(%s)", element_name(element), number_text(arena, element, number));
    return write_constant(exporter, text, element, (Shape){0}, data);
}

const char *write_scalar(Exporter *exporter, Element element, double value)
{
    return write_number(exporter, element, number_from(element, value));
}

const char *write_integers(Exporter *exporter, const int64_t *values, int count)
{
    Writer text = {.arena = exporter->arena};
    writer_append(&text, "[");
    for (int i = 0; i < count; i++)
        writer_print(&text, "%s%lld", i ? ", " : "", (long long)values[i]);
    writer_append(&text, "]");
    return write_constant(exporter, writer_text(&text), ELEMENT_I64,
                          SHAPE(size_constant(exporter->module->sizes, count)),
                          arena_copy(exporter->arena, values, (size_t)count * sizeof *values));
}

const char *write_integer(Exporter *exporter, int64_t value)
{
    return write_integers(exporter, &value, 1);
}

const char *write_cast(Exporter *exporter, const char *value, Element from, Element to)
{
    if (from == to)
        return value;
    const char *result = APPLY(exporter, "Cast", value);
    set_integer(exporter, "to", data_types[to]);
    return result;
}

// ---- Finishing ----

// Names are unique across the graphs, so one table serves a body and what surrounds it.
static void drop_unneeded(Onnx__GraphProto *graph, Table *needed)
{
    for (size_t i = 0; i < graph->n_output; i++)
        table_put_string(needed, graph->output[i]->name, graph);
    size_t first_kept = graph->n_node;
    for (size_t position = graph->n_node; position-- > 0;) {
        Onnx__NodeProto *operation = graph->node[position];
        bool is_needed = false;
        for (size_t i = 0; i < operation->n_output; i++)
            is_needed = is_needed || table_get_string(needed, operation->output[i]);
        if (!is_needed)
            continue;
        graph->node[--first_kept] = operation;
        for (size_t i = 0; i < operation->n_input; i++)
            table_put_string(needed, operation->input[i], graph);
        for (size_t i = 0; i < operation->n_attribute; i++)
            if (operation->attribute[i]->g)
                drop_unneeded(operation->attribute[i]->g, needed);
    }
    graph->node += first_kept;
    graph->n_node -= first_kept;
}

Onnx__GraphProto *finish_graph(Exporter *exporter)
{
    Onnx__GraphProto *graph =
        graph_message(exporter->arena, &exporter->main, exporter->module->name);
    Table needed = {.arena = exporter->arena};
    drop_unneeded(graph, &needed);
    graph->initializer = exporter->initializers.items;
    FOR_EACH (tensor, exporter->initializers)
        if (table_get_string(&needed, tensor->name))
            graph->initializer[graph->n_initializer++] = tensor;
    return graph;
}
