// A node's operands, attributes and results, each checked as it is asked for.
#include "frontend/onnx/found.h"

#include <string.h>

// ---- Operands and results ----

static const char *operand_name(const OnnxCall *call, int position)
{
    return printable(call->importer->arena, call->node->input[position]);
}

bool has_operand(const OnnxCall *call, int position)
{
    return position < call->operand_count && call->operands[position].node;
}

Node *operand(const OnnxCall *call, int position)
{
    if (!has_operand(call, position))
        refuse(call->importer, "%s lacks its input %d", call->row->name, position + 1);
    return call->operands[position].node;
}

Node *operand_or_null(const OnnxCall *call, int position)
{
    return has_operand(call, position) ? operand(call, position) : NULL;
}

Node *operand_like(const OnnxCall *call, int position, const Node *model)
{
    Node *node = operand(call, position);
    if (node->element != model->element)
        refuse(call->importer, "'%s' is %s, but %s needs %s there", operand_name(call, position),
               element_name(node->element), call->row->name, element_name(model->element));
    return node;
}

Node *shaped_operand(const OnnxCall *call, int position, const Node *model, Shape shape)
{
    if (!has_operand(call, position))
        return NULL;
    return fit_shape(call->importer, operand_like(call, position, model), shape,
                     arena_format(call->importer->arena, "'%s'", operand_name(call, position)));
}

Node *scalar_operand(const OnnxCall *call, int position)
{
    Node *node = operand(call, position);
    if (!size_is(shape_count(call->importer->module->sizes, &node->shape), 1))
        refuse(call->importer, "'%s' must have one element, but is %s",
               operand_name(call, position), shape_text(call->importer->arena, &node->shape));
    return as_literal(call->importer, build_reshape(call->builder, node, (Shape){0}));
}

Node *operand_of_rank(const OnnxCall *call, int position, int least, int most)
{
    Node *node = operand(call, position);
    if (node->shape.rank < least || node->shape.rank > most)
        refuse(call->importer, "'%s' is %s, but %s needs %s%d axes there",
               operand_name(call, position), shape_text(call->importer->arena, &node->shape),
               call->row->name,
               least == most              ? ""
               : node->shape.rank < least ? "at least "
                                          : "at most ",
               node->shape.rank < least ? least : most);
    return node;
}

Type result_type(OnnxCall *call, int64_t code)
{
    Type type = type_from_code(call->importer, code);
    call->half = type.half;
    return type;
}

bool wants_result(const OnnxCall *call, int position)
{
    return (size_t)position < call->node->n_output && *call->node->output[position];
}

void set_result(const OnnxCall *call, int position, Node *node)
{
    if (wants_result(call, position))
        call->results[position] = (OnnxValue){
            node,
            .narrow = call->narrow && node->element == call->narrow->element ? call->narrow : NULL,
            .half = element_is_float(node->element) ? call->half : STORED_FULL};
}

void refuse_in_layer(const OnnxCall *call, const char *what)
{
    if (call->importer->options->sizes)
        refuse(call->importer, "%s is not supported in a layer, only in a model of its own", what);
}

// ---- Operands that must be known when compiling ----

static int64_t bounded(int64_t value)
{
    const int64_t limit = INT64_C(1) << 40;
    return value > limit ? limit : value < -limit ? -limit : value;
}

const Cell *require_known(const OnnxCall *call, int position)
{
    Importer *importer = call->importer;
    const Node *node = operand(call, position);
    const Cell *cells = demand_cells(importer, node);
    if (!cells)
        refuse(importer, "%s must know '%s' when compiling, but %s", call->row->name,
               operand_name(call, position),
               facts_of(importer, node).from_inputs
                   ? "it depends on an input's values; --bind NAME=FILE makes an input constant"
                   : "cannot work it out; -D AXIS=LENGTH fixes a symbolic axis");
    return cells;
}

static const Cell *known_cells(const OnnxCall *call, int position, size_t *count)
{
    const Shape *shape = &operand(call, position)->shape;
    *count = (size_t)shape_count(call->importer->module->sizes, shape)->constant;
    return require_known(call, position);
}

static _Noreturn void refuse_symbolic(const OnnxCall *call, int position, const Size *size)
{
    refuse(call->importer, "%s needs constants in '%s', not %s; -D AXIS=LENGTH fixes an axis",
           call->row->name, operand_name(call, position), size_text(size));
}

SizeList known_sizes(const OnnxCall *call, int position)
{
    if (element_is_float(operand(call, position)->element))
        refuse(call->importer, "'%s' must hold integers", operand_name(call, position));
    size_t count;
    const Cell *cells = known_cells(call, position, &count);
    SizeList sizes = {0};
    for (const Cell *cell = cells; cell < cells + count; cell++)
        LIST_PUSH(call->importer->arena, sizes,
                  cell->size ? cell->size
                             : fixed_size(call->importer, bounded(cell->number.integer)));
    return sizes;
}

IntegerList known_integers(const OnnxCall *call, int position)
{
    IntegerList integers = {0};
    SizeList sizes = known_sizes(call, position);
    FOR_EACH (size, sizes) {
        if (!size_is_constant(size))
            refuse_symbolic(call, position, size);
        LIST_PUSH(call->importer->arena, integers, size->constant);
    }
    return integers;
}

const Size *known_size(const OnnxCall *call, int position)
{
    scalar_operand(call, position);
    return known_sizes(call, position).items[0];
}

int64_t known_integer(const OnnxCall *call, int position)
{
    scalar_operand(call, position);
    return known_integers(call, position).items[0];
}

int64_t count_items(const OnnxCall *call, int position)
{
    const Size *count = operand_of_rank(call, position, 1, 1)->shape.extents[0];
    if (!size_is_constant(count) || count->constant > MAX_FOLDED)
        require_known(call, position);
    return count->constant;
}

SizeList operand_lengths(const OnnxCall *call, int position)
{
    if (facts_of(call->importer, operand(call, position)).cells)
        return known_sizes(call, position);
    SizeList sizes = {0};
    for (int64_t i = 0, count = count_items(call, position); i < count; i++)
        LIST_PUSH(call->importer->arena, sizes, operand_length(call, position, i, NULL));
    return sizes;
}

Shape known_shape(const OnnxCall *call, int position)
{
    SizeList extents = operand_lengths(call, position);
    check_rank(call->importer, (int64_t)extents.count);
    Shape shape = {0};
    FOR_EACH (extent, extents)
        shape_append(&shape, checked_length(call->importer, extent, 0, "a length"));
    check_shape(call->importer, &shape);
    return shape;
}

RealList known_reals(const OnnxCall *call, int position)
{
    bool real = element_is_float(operand(call, position)->element);
    size_t count;
    const Cell *cells = known_cells(call, position, &count);
    RealList reals = {0};
    for (const Cell *cell = cells; cell < cells + count; cell++) {
        if (cell->size)
            refuse_symbolic(call, position, cell->size);
        LIST_PUSH(call->importer->arena, reals,
                  real ? cell->number.real : (double)cell->number.integer);
    }
    return reals;
}

// Whether the list is the operand. One in the form of another opset is refused, not overlooked.
static bool has_moved(const OnnxCall *call, const char *name, int position, int64_t since)
{
    bool moved = call->opset >= since;
    if (moved ? ATTRIBUTE(call, name, INTS) != NULL : has_operand(call, position))
        refuse(call->importer, "in opset %lld, %s takes '%s' as an %s", (long long)call->opset,
               call->row->name, name, moved ? "input" : "attribute");
    return has_operand(call, position);
}

SizeList moved_sizes(const OnnxCall *call, const char *name, int position, int64_t since)
{
    if (has_moved(call, name, position, since))
        return known_sizes(call, position);
    SizeList sizes = {0};
    IntegerList integers = integers_attribute(call, name);
    FOR_EACH (integer, integers)
        LIST_PUSH(call->importer->arena, sizes, fixed_size(call->importer, integer));
    return sizes;
}

IntegerList moved_integers(const OnnxCall *call, const char *name, int position, int64_t since)
{
    return has_moved(call, name, position, since) ? known_integers(call, position)
                                                  : integers_attribute(call, name);
}

// ---- Attributes ----

// In a function, an attribute may stand for one of the caller's.
static const Onnx__AttributeProto *look_up(const Onnx__NodeProto *node, const Scope *scope,
                                           const char *name)
{
    for (size_t i = 0; node && i < node->n_attribute; i++) {
        const Onnx__AttributeProto *attribute = node->attribute[i];
        if (!attribute->name || strcmp(attribute->name, name) != 0)
            continue;
        if (!attribute->ref_attr_name || !*attribute->ref_attr_name)
            return attribute;
        return look_up(scope->caller, scope->callers_scope, attribute->ref_attr_name);
    }
    return NULL;
}

const Onnx__AttributeProto *find_attribute(const OnnxCall *call, const char *name,
                                           Onnx__AttributeProto__AttributeType type)
{
    const Onnx__AttributeProto *attribute = look_up(call->node, call->scope, name);
    if (attribute && attribute->type != type)
        refuse(call->importer, "the attribute '%s' has the wrong type", name);
    return attribute;
}

int64_t integer_attribute(const OnnxCall *call, const char *name, int64_t fallback)
{
    const Onnx__AttributeProto *attribute = ATTRIBUTE(call, name, INT);
    return attribute ? bounded(attribute->i) : fallback;
}

int64_t required_integer(const OnnxCall *call, const char *name)
{
    if (!ATTRIBUTE(call, name, INT))
        refuse(call->importer, "%s lacks its attribute '%s'", call->row->name, name);
    return integer_attribute(call, name, 0);
}

double real_attribute(const OnnxCall *call, const char *name, double fallback)
{
    const Onnx__AttributeProto *attribute = ATTRIBUTE(call, name, FLOAT);
    return attribute ? attribute->f : fallback;
}

const char *bytes_text(const OnnxCall *call, ProtobufCBinaryData bytes)
{
    return arena_substring(call->importer->arena, bytes.len ? (const char *)bytes.data : "",
                           bytes.len);
}

const char *text_attribute(const OnnxCall *call, const char *name, const char *fallback)
{
    const Onnx__AttributeProto *attribute = ATTRIBUTE(call, name, STRING);
    return attribute && attribute->s.len ? bytes_text(call, attribute->s) : fallback;
}

int find_word(const char *words, const char *word)
{
    for (int place = 0; *words; place++) {
        size_t length = strcspn(words, " ");
        if (length == strlen(word) && strncmp(words, word, length) == 0)
            return place;
        words += length + (words[length] == ' ');
    }
    return -1;
}

int choice_attribute(const OnnxCall *call, const char *name, const char *choices)
{
    const char *text = text_attribute(call, name, NULL);
    int choice = text ? find_word(choices, text) : 0;
    if (choice < 0)
        refuse(call->importer, "%s with the %s '%s' is not supported, only: %s", call->row->name,
               name, printable(call->importer->arena, text), choices);
    return choice;
}

IntegerList integers_attribute(const OnnxCall *call, const char *name)
{
    const Onnx__AttributeProto *attribute = ATTRIBUTE(call, name, INTS);
    IntegerList integers = {0};
    for (size_t i = 0; attribute && i < attribute->n_ints; i++)
        LIST_PUSH(call->importer->arena, integers, bounded(attribute->ints[i]));
    return integers;
}

RealList reals_attribute(const OnnxCall *call, const char *name)
{
    const Onnx__AttributeProto *attribute = ATTRIBUTE(call, name, FLOATS);
    RealList reals = {0};
    for (size_t i = 0; attribute && i < attribute->n_floats; i++)
        LIST_PUSH(call->importer->arena, reals, attribute->floats[i]);
    return reals;
}

// ---- Axes ----

int resolve_axis(const OnnxCall *call, int64_t axis, int rank)
{
    if (axis < -rank || axis >= rank)
        refuse(call->importer, "%s names axis %lld of a tensor with %d", call->row->name,
               (long long)axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

int axis_attribute(const OnnxCall *call, int64_t fallback, int rank)
{
    return resolve_axis(call, integer_attribute(call, "axis", fallback), rank);
}

unsigned resolve_axes(const OnnxCall *call, IntegerList axes, int rank)
{
    unsigned bits = 0;
    FOR_EACH (axis, axes) {
        unsigned bit = 1U << resolve_axis(call, axis, rank);
        if (bits & bit)
            refuse(call->importer, "%s names axis %lld twice", call->row->name, (long long)axis);
        bits |= bit;
    }
    return bits;
}

IntegerList listed_axes(const OnnxCall *call, IntegerList axes, int rank)
{
    IntegerList listed = {0};
    if (resolve_axes(call, axes, rank) == 0)
        for (int d = 0; d < rank; d++)
            LIST_PUSH(call->importer->arena, listed, d);
    FOR_EACH (axis, axes)
        LIST_PUSH(call->importer->arena, listed, resolve_axis(call, axis, rank));
    return listed;
}

unsigned axis_range(int begin, int end)
{
    return (1U << end) - (1U << begin);
}
