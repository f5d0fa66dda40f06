// Sequences of tensors. They are lists of nodes, so their lengths and the places in them must be
// known when compiling.
#include "frontend/onnx/operator.h"

enum { LONGEST_SEQUENCE = 4096 };

static NodeList sequence_operand(const OnnxCall *call)
{
    if (!call->operands[0].sequence)
        refuse(call->importer, "%s needs a sequence", call->row->name);
    return *call->operands[0].sequence;
}

static Node *give_sequence(const OnnxCall *call, NodeList nodes)
{
    refuse_in_layer(call, "a sequence");
    if (call->node->n_output > 1)
        refuse(call->importer, "%s gives one output", call->row->name);
    FOR_EACH (node, nodes)
        if (node->element != nodes.items[0]->element)
            refuse(call->importer, "the tensors of a sequence must have one type");
    call->results[0] =
        (OnnxValue){.sequence = arena_copy(call->importer->arena, &nodes, sizeof nodes),
                    .narrow = call->narrow};
    return NULL;
}

// One of `choices` places, which is the last unless it is given.
static size_t place_operand(const OnnxCall *call, int position, size_t length, size_t choices)
{
    int64_t given =
        has_operand(call, position) ? known_integer(call, position) : (int64_t)choices - 1;
    int64_t place = given < 0 ? given + (int64_t)length : given;
    if (place < 0 || place >= (int64_t)choices)
        refuse(call->importer, "a sequence of %zu has no place %lld", length, (long long)given);
    return (size_t)place;
}

static Node *import_construct(OnnxCall *call)
{
    NodeList nodes = {0};
    for (int i = 0; i < call->operand_count; i++)
        LIST_PUSH(call->importer->arena, nodes, operand(call, i));
    return give_sequence(call, nodes);
}

static Node *import_insert(OnnxCall *call)
{
    NodeList given = sequence_operand(call), nodes = {0};
    size_t place = place_operand(call, 2, given.count, given.count + 1);
    if (given.count >= LONGEST_SEQUENCE)
        refuse(call->importer, "a sequence holds at most %d tensors", LONGEST_SEQUENCE);
    for (size_t i = 0; i <= given.count; i++)
        LIST_PUSH(call->importer->arena, nodes,
                  i == place ? operand(call, 1) : given.items[i - (i > place)]);
    return give_sequence(call, nodes);
}

static Node *import_erase(OnnxCall *call)
{
    NodeList given = sequence_operand(call), nodes = {0};
    size_t place = place_operand(call, 1, given.count, given.count);
    FOR_EACH (node, given)
        if (node_index != place)
            LIST_PUSH(call->importer->arena, nodes, node);
    return give_sequence(call, nodes);
}

static Node *import_at(OnnxCall *call)
{
    NodeList nodes = sequence_operand(call);
    return nodes.items[place_operand(call, 1, nodes.count, nodes.count)];
}

static Node *import_length(OnnxCall *call)
{
    call->narrow = NULL;
    return build_constant(call->builder, ELEMENT_I64, (double)sequence_operand(call).count);
}

static Node *import_join(OnnxCall *call)
{
    NodeList given = sequence_operand(call), parts = {0};
    if (!given.count)
        refuse(call->importer, "an empty sequence cannot be joined");
    bool stacks = integer_attribute(call, "new_axis", 0);
    FOR_EACH (part, given) {
        int axis = resolve_axis(call, required_integer(call, "axis"), part->shape.rank + stacks);
        LIST_PUSH(call->importer->arena, parts,
                  stacks ? insert_axes(call->importer, part, 1U << axis) : part);
    }
    return delegate(call, "Concat", NULL, parts.items, parts.count);
}

static SizeList part_lengths(const OnnxCall *call, const Size *length)
{
    Importer *importer = call->importer;
    if (has_operand(call, 1) && operand(call, 1)->shape.rank)
        return known_sizes(call, 1);
    int64_t each = has_operand(call, 1) ? known_integer(call, 1) : 1;
    if (each < 1 || !size_is_constant(length) || length->constant / each > LONGEST_SEQUENCE)
        refuse(importer,
               "an axis of length %s cannot be split into a fixed number of parts of %lld",
               size_text(length), (long long)each);
    SizeList lengths = {0};
    for (int64_t left = length->constant; left > 0; left -= each)
        LIST_PUSH(importer->arena, lengths, fixed_size(importer, left < each ? left : each));
    return lengths;
}

static Node *import_split(OnnxCall *call)
{
    Importer *importer = call->importer;
    Node *x = operand(call, 0);
    int axis = axis_attribute(call, 0, x->shape.rank);
    bool keeps_axis = has_operand(call, 1) || integer_attribute(call, "keepdims", 1);
    SizeList lengths = part_lengths(call, x->shape.extents[axis]);
    const Size *start = fixed_size(importer, 0);
    NodeList parts = {0};
    FOR_EACH (length, lengths) {
        length = checked_length(importer, length, 0, "the length of a part");
        Node *part = build_slice(call->builder, x, axis, start, length);
        LIST_PUSH(importer->arena, parts,
                  keeps_axis ? part : remove_axes(importer, part, 1U << axis));
        start = size_add(start, length);
    }
    require_equal(importer, start, x->shape.extents[axis], "the sum of the parts");
    return give_sequence(call, parts);
}

const Operator sequence_operators[] = {
    {"SequenceEmpty", import_construct, TAKES_ANY, 0, 0, "dtype", 0},
    {"SequenceConstruct", import_construct, TAKES_ANY, 1, MANY, "", 0},
    {"SequenceInsert", import_insert, TAKES_SEQUENCES, 2, 3, "", 0},
    {"SequenceErase", import_erase, TAKES_SEQUENCES, 1, 2, "", 0},
    {"SequenceAt", import_at, TAKES_SEQUENCES, 2, 2, "", 0},
    {"SequenceLength", import_length, TAKES_SEQUENCES, 1, 1, "", 0},
    {"ConcatFromSequence", import_join, TAKES_SEQUENCES, 1, 1, "axis new_axis", 0},
    {"SplitToSequence", import_split, TAKES_ANY, 1, 2, "axis keepdims", 0},
    {0},
};
