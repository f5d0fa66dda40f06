// What the norms are made of: statistics that training updates, and those that are fitted to the
// training data.
#include "frontend/check/expander.h"

// ---- Updates ----

static Node *lower_update(Lowering *at)
{
    const Parameter *statistic = at->layer->settings; // NULL if it is frozen
    Node *next = at->operands.items[0];
    next = (next->shape.rank ? build_reshape : build_broadcast)(at->builder, next, at->shape);
    if (at->training && statistic)
        table_put_pointer(&at->updates, module_find_variable(at->builder->module, statistic->name),
                          next);
    return next;
}

static Shape without_ones(const Call *call, const Layer *x)
{
    Shape shape = {0};
    for (int d = 0; d < x->type.shape.rank; d++)
        if (!size_is(extent_of(call, x, d), 1))
            shape_append(&shape, extent_of(call, x, d));
    return shape;
}

Layer *add_next_statistic(Call *call, Layer *statistic, Value next)
{
    Layer *value = to_real(call, as_tensor(call, next));
    if (!value)
        return NULL;
    Layer *plain = value->type.kind == KIND_RNN && statistic->type.shape.rank > 1
                       ? to_tensor(call, value)
                       : value;
    Shape given = without_ones(call, plain), wanted = without_ones(call, statistic);
    if (plain->type.kind != KIND_SCALAR &&
        (plain->type.kind == KIND_TERM || !shape_equal(&given, &wanted)))
        return reject_operand(
            call, value, "reduce it over the batch, as with 'mean(x, over = batch)'",
            "a statistic's next value must have its shape, %s, but for axes of size 1",
            type_shape_text(call->graph, &statistic->type));
    Layer *layer = ADD_LAYER(call, lower_update, statistic->type, plain);
    layer->settings = call_is_frozen(call) ? NULL : statistic->parameter;
    statistic->update = call_is_frozen(call) ? NULL : layer;
    return layer;
}

// ---- Fitted to the data ----

static Value expand_fitted(Call *call)
{
    // Integers of 8 and 16 bits are levels of light or sound, which have a mean.
    Layer *x = take_data(call, "x");
    if (!x || (!(x->port && x->port->stored) && !require_reals(call, x)))
        return ERROR_VALUE;
    if (!x->port)
        return tensor_value(reject_operand(
            call, x,
            x->type.mask ? "absent steps cannot be left out of the fit; use 'batchnorm'"
                         : "apply it before anything else, or use 'batchnorm'",
            "'%s' is fitted to the data, so it needs an input or target itself", call->function));
    ValueList both = {0};
    LIST_PUSH(call->arena, both, tensor_value(add_fitted(call, x->port, INITIAL_MEAN)));
    LIST_PUSH(call->arena, both, tensor_value(add_fitted(call, x->port, INITIAL_DEVIATION)));
    return list_value(call, both);
}

const Builtin statistic_builtins[] = {
    {"fitted_moments", "x", expand_fitted, 0},
    {0},
};
