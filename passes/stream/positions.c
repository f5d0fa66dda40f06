// Each sample's own place in its sequence, which is kept in 64 bits so that it never runs out.
#include "passes/stream/streamer.h"

Node *to_rank(Streamer *streamer, Node *value, int rank)
{
    Shape shape = value->shape;
    while (shape.rank && shape.rank < rank)
        shape_append(&shape, size_constant(streamer->sizes, 1));
    return build_reshape(&streamer->builder, value, shape);
}

Node *index_within(Streamer *streamer, Element element, Shape shape, const Size *index)
{
    if (size_is_constant(index))
        return build_constant(&streamer->builder, element, (double)index->constant);
    for (int d = 0; d < shape.rank; d++)
        if (!size_depends_on(index, size_as_symbol(size_axis(streamer->sizes, d))))
            shape.extents[d] = size_constant(streamer->sizes, 1);
    return build_index(&streamer->builder, element, shape, index);
}

static Node *steps_in_chunk(Streamer *streamer, Shape samples)
{
    Builder *builder = &streamer->builder;
    const Variable *lengths = streamer->analysis.lengths;
    if (!lengths)
        return build_size(builder, ELEMENT_I64, size_subtract(streamer->after, streamer->before));
    Node *given = build_reshape(builder, build_load(builder, (Variable *)lengths), samples);
    return build_cast(builder, given, ELEMENT_I64);
}

Node *steps_taken(Streamer *streamer, Moment moment, int rank)
{
    Builder *builder = &streamer->builder;
    Shape samples = {0};
    if (streamer->analysis.by_sample)
        shape_append(&samples, module_batch(builder->module)->value);
    if (!streamer->taken)
        streamer->taken =
            add_stream_variable(streamer, &(Node){.origin.layer = "steps"}, ELEMENT_I64, samples);
    Node *before = build_load(builder, streamer->taken), *taken = before;
    if (moment != BEFORE_CHUNK)
        taken = build_add(builder, before, steps_in_chunk(streamer, samples));
    if (moment == AS_KEPT && streamer->accepted)
        taken = build_select(builder, streamer->accepted, taken, before);
    return to_rank(streamer, taken, rank);
}

// A size with values in place of the length and the step.
typedef struct {
    Streamer *streamer;
    Shape shape;
    const Symbol *symbols[2];
    Node *values[2];
} Binding;

static Node *evaluate(const Binding *binding, const Size *size);

static Node *evaluate_atom(const Binding *binding, const Atom *atom)
{
    Builder *builder = &binding->streamer->builder;
    if (atom->kind == ATOM_SYMBOL)
        return evaluate(binding, atom->symbol->value);
    Node *left = evaluate(binding, atom->left), *right = evaluate(binding, atom->right);
    if (atom->kind == ATOM_QUOTIENT)
        return build_quotient(builder, left, right);
    return build_binary(builder, atom->kind == ATOM_MINIMUM ? OP_MINIMUM : OP_MAXIMUM, left, right);
}

static Node *evaluate(const Binding *binding, const Size *size)
{
    Builder *builder = &binding->streamer->builder;
    bool is_bound = false;
    for (int i = 0; i < 2 && binding->symbols[i]; i++) {
        if (size == binding->symbols[i]->value)
            return binding->values[i];
        is_bound |= size_depends_on(size, binding->symbols[i]);
    }
    if (!is_bound)
        return index_within(binding->streamer, ELEMENT_I64, binding->shape, size);
    Node *sum = build_number(builder, ELEMENT_I64, (Number){.integer = size->constant});
    for (const Term *term = size->terms; term < size->terms + size->term_count; term++) {
        Node *product = build_number(builder, ELEMENT_I64, (Number){.integer = term->coefficient});
        for (int i = 0; i < term->factor_count; i++)
            product = build_multiply(builder, product, evaluate_atom(binding, term->factors[i]));
        sum = build_add(builder, sum, product);
    }
    return sum;
}

Node *own_length(Streamer *streamer, const Node *node, Moment moment, int rank)
{
    const Symbol *time = streamer->analysis.streaming.time;
    const Size *length = node->shape.extents[flow_of(streamer, node).axis];
    Binding binding = {streamer, .symbols = {time}, .values = {steps_taken(streamer, moment, 0)}};
    Node *steps = evaluate(&binding, length);
    if (!size_is_nonnegative(size_substitute(length, time, streamer->before)))
        steps = build_with_constant(&streamer->builder, OP_MAXIMUM, steps, 0);
    return to_rank(streamer, steps, rank);
}

Node *own_index(Streamer *streamer, const Node *node, const Size *index, Shape chunk)
{
    Flow flow = flow_of(streamer, node);
    Binding binding = {streamer,
                       chunk,
                       {streamer->analysis.streaming.time},
                       {steps_taken(streamer, PASS_CHUNK, chunk.rank)}};
    if (flow.timing == TIMING_STEPS) {
        const Size *step = size_axis(streamer->sizes, flow.axis);
        binding.symbols[1] = size_as_symbol(step);
        binding.values[1] =
            build_add(&streamer->builder, own_length(streamer, node, BEFORE_CHUNK, chunk.rank),
                      index_within(streamer, ELEMENT_I64, chunk, step));
    }
    return evaluate(&binding, index);
}
