// To keep its past, a model is imported as it runs on a whole sequence from the start: with an
// empty past, no padding and consecutive positions. The stream of that has the cache.
#include "frontend/onnx/past.h"

#include <string.h>

bool is_listed(StringList names, const char *name)
{
    FOR_EACH (listed, names)
        if (strcmp(listed, name) == 0)
            return true;
    return false;
}

static void add_once(Arena *arena, StringList *names, const char *name)
{
    if (!is_listed(*names, name))
        LIST_PUSH(arena, *names, name);
}

static const char *name_of(NamedAxisList axes, const Size *size)
{
    FOR_EACH (axis, axes)
        if (axis.size == size && size_as_symbol(size))
            return axis.name;
    return NULL;
}

static int count_readers(const Function *function, const Variable *input)
{
    int count = 0;
    FOR_EACH (node, function->nodes)
        for (int i = 0; i < node->operand_count; i++)
            count += node->operands[i]->variable == input;
    return count;
}

// The name of the input's axis along which the node appends something to it, or NULL.
static const char *appended_axis(NamedAxisList axes, const Node *joined)
{
    if (joined->opcode != OP_CONCAT)
        return NULL;
    const Variable *input = joined->operands[0]->variable;
    const Size *length = joined->operands[0]->shape.extents[joined->axis];
    const Size *steps = size_subtract(joined->shape.extents[joined->axis], length);
    const char *name = input && input->role == ROLE_INPUT ? name_of(axes, length) : NULL;
    return name && !size_depends_on(steps, size_as_symbol(length)) ? name : NULL;
}

Past find_past(const Importer *importer, NamedAxisList axes)
{
    Arena *arena = importer->arena;
    Past past = {0};
    FOR_EACH (node, importer->builder->function->nodes)
        if (appended_axis(axes, node))
            add_once(arena, &past.cache_axes, appended_axis(axes, node));
    FOR_EACH (output, importer->builder->function->assignments) {
        const Node *joined = output.value;
        if (output.variable->role != ROLE_OUTPUT || !appended_axis(axes, joined))
            continue;
        const Variable *input = joined->operands[0]->variable;
        const Size *length = joined->operands[0]->shape.extents[joined->axis];
        const Size *steps = size_subtract(joined->shape.extents[joined->axis], length);
        if (count_readers(importer->builder->function, input) > 1)
            past.read_apart = input->name;
        add_once(arena, &past.inputs, input->name);
        add_once(arena, &past.outputs, output.variable->name);
        add_once(arena, &past.axes, name_of(axes, length));
        if (name_of(axes, steps))
            add_once(arena, &past.time_axes, name_of(axes, steps));
        else
            past.has_fixed_steps = true;
    }
    return past;
}

void check_kept_past(Importer *importer)
{
    const Past *past = importer->past;
    if (!past->inputs.count)
        refuse(importer, "--keep-past: the model has no past, which is an input with a symbolic "
                         "axis that an output gives back with new steps appended");
    if (past->has_fixed_steps || past->time_axes.count > 1)
        refuse(importer, "--keep-past: the steps that a call appends to the past must be one "
                         "symbolic axis; export the model with a dynamic sequence length");
    if (past->read_apart)
        refuse(importer,
               "--keep-past: '%s' is also read without the new steps, so the results "
               "depend on where each call starts",
               printable(importer->arena, past->read_apart));
    if (past->outputs.count == importer->model->graph->n_output)
        refuse(importer, "--keep-past: the model has no output besides its past");
}

Supplied supplied_for(const Importer *importer, const char *input)
{
    if (!importer->past || !importer->options->keeps_past)
        return SUPPLIED_NOTHING;
    if (is_listed(importer->past->inputs, input))
        return SUPPLIED_PAST;
    if (strcmp(input, "attention_mask") == 0)
        return SUPPLIED_MASK;
    return strcmp(input, "position_ids") == 0 || strcmp(input, "cache_position") == 0
               ? SUPPLIED_POSITIONS
               : SUPPLIED_NOTHING;
}

Node *build_supplied(Importer *importer, Supplied supplied, Element element, Shape shape)
{
    if (supplied == SUPPLIED_PAST)
        return build_filled(importer, element, shape, 0);
    if (shape.rank != 2 && (supplied == SUPPLIED_MASK || shape.rank != 1))
        refuse(importer, "--keep-past can stand in for it only if its axes are batch and steps");
    if (supplied == SUPPLIED_MASK)
        return build_filled(importer, element, shape, 1);
    Node *positions = build_positions(importer, ELEMENT_I64, shape, shape.rank - 1);
    return build_broadcast(importer->builder, build_cast(importer->builder, positions, element),
                           shape);
}
