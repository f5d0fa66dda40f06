// Within `each_step` and `scan`: the steps of a sequence as samples of any kind, and back.
#include "frontend/builtins/builtin.h"

const Size *fold_rows(const Call *call, const Fold *fold)
{
    return graph_resolve(call->graph, size_multiply(fold->batch, fold->time));
}

const Fold *fold_of_steps(Call *call, const Layer *steps)
{
    Fold fold = {extent_of(call, steps, AXIS_BATCH), extent_of(call, steps, AXIS_TIME),
                 steps->type.mask, steps->fold};
    FOR_EACH (known, call->graph->folds)
        if (known->batch == fold.batch && known->time == fold.time && known->mask == fold.mask &&
            known->outer == fold.outer)
            return known;
    LIST_PUSH(call->arena, call->graph->folds, KEEP(call, fold));
    return LIST_LAST(call->graph->folds);
}

bool is_folded(const Call *call, const Layer *x, const Fold *fold)
{
    return x->type.shape.rank && x->type.kind != KIND_STEP &&
           extent_of(call, x, AXIS_BATCH) == fold_rows(call, fold);
}

Shape unfolded_shape(const Lowering *at, const Fold *fold, const Shape *shape)
{
    Shape unfolded =
        SHAPE(graph_resolve(at->graph, fold->batch), graph_resolve(at->graph, fold->time));
    for (int d = 1; d < shape->rank; d++)
        shape_append(&unfolded, shape->extents[d]);
    return unfolded;
}

// The operand is steps, or else a value from outside that every step gets.
static Node *lower_folded(Lowering *at)
{
    Node *x = at->operands.items[0];
    Shape shape = unfolded_shape(at, at->layer->fold, &at->shape), one_step = shape;
    one_step.extents[1] = fixed_index(at, 1);
    x = at->layer->operands.items[0]->type.kind == KIND_STEP
            ? lower_channels_last(at, x)
            : build_reshape(at->builder, x, one_step);
    return build_reshape(at->builder, build_broadcast(at->builder, x, shape), at->shape);
}

// It takes the lengths of the masks as operands, so that they are there when it is.
static Layer *add_folded(Call *call, Layer *x, Type type, const Fold *fold)
{
    type.shape.extents[AXIS_BATCH] = fold_rows(call, fold);
    Layer *layer =
        ADD_LAYER(call, lower_folded, type, x, fold->mask ? (Layer *)fold->mask->lengths : NULL,
                  type.mask ? (Layer *)type.mask->lengths : NULL);
    waive_operation(call);
    layer->fold = fold;
    layer->wholeness = x->wholeness;
    layer->name = x->name;
    return layer;
}

Layer *fold_steps(Call *call, Layer *steps, const Fold *fold)
{
    return add_folded(call, steps, flat_type(call, steps, features_of(steps)), fold);
}

static Layer *repeat_at_steps(Call *call, Layer *x, const Fold *fold);

static const Mask *repeat_mask(Call *call, const Mask *mask, const Fold *fold)
{
    if (!mask)
        return NULL;
    Mask repeated = *mask;
    repeated.lengths = repeat_at_steps(call, (Layer *)mask->lengths, fold);
    repeated.parent = repeat_mask(call, mask->parent, fold);
    return KEEP(call, repeated);
}

// A value is repeated once, so that masks with the same lengths stay equal.
static Layer *repeat_at_steps(Call *call, Layer *x, const Fold *fold)
{
    if (!x->at_steps || x->at_steps->fold != fold) {
        Type type = x->type;
        type.mask = repeat_mask(call, type.mask, fold);
        x->at_steps = add_folded(call, x, type, fold);
    }
    return x->at_steps;
}

Layer *unfold_to_steps(Call *call, Layer *x, const Fold *fold)
{
    Type type = {KIND_STEP, SHAPE(fold->batch, constant_size(call, features_of(x)), fold->time),
                 x->type.indices, fold->mask};
    Layer *steps = add_reshape(call, x, type);
    waive_operation(call);
    steps->fold = fold->outer;
    return steps;
}

Layer *to_steps_like(Call *call, Layer *y, const Layer *steps)
{
    if (y->type.kind == KIND_TENSOR && kind_taken_as(call, y) == KIND_FF)
        y = to_data(call, y);
    if (y && y->type.kind == KIND_FF && y->fold && is_folded(call, y, fold_of_steps(call, steps)))
        y = unfold_to_steps(call, y, fold_of_steps(call, steps));
    return y;
}

// ---- Lining values up ----

static bool is_step(Value value)
{
    return value.kind == VALUE_TENSOR && value.layer->type.kind == KIND_STEP;
}

static bool has_samples_of(const Call *call, const Layer *x, const Size *batch)
{
    return x->type.kind != KIND_SCALAR && x->type.kind != KIND_TERM && x->type.kind != KIND_STEP &&
           !size_is(batch, 1) &&
           extent_of(call, x, AXIS_BATCH) == graph_resolve(call->graph, batch);
}

static bool fits_fold(const Call *call, const Layer *steps, const Fold *fold)
{
    Shape own = SHAPE(extent_of(call, steps, AXIS_BATCH), extent_of(call, steps, AXIS_TIME));
    return shape_broadcasts_to(&own, &SHAPE(graph_resolve(call->graph, fold->batch),
                                            graph_resolve(call->graph, fold->time)));
}

// A sequence as long as the steps is more likely meant step by step than whole, so a merge refuses
// it.
static bool needs_fold(const Call *call, const Layer *x, const Layer *steps)
{
    Kind kind = x->type.kind;
    if (kind == KIND_RNN)
        return extent_of(call, x, AXIS_TIME) != extent_of(call, steps, AXIS_TIME);
    return kind_is_image(kind) ||
           (kind == KIND_TENSOR &&
            size_depends_on(extent_of(call, x, AXIS_BATCH), call->graph->batch));
}

static const Fold *choose_fold(Call *call, ValueList values, bool always)
{
    const Layer *steps = NULL;
    FOR_EACH (value, values)
        if (is_step(value) && (!steps || size_is(extent_of(call, steps, AXIS_TIME), 1)))
            steps = value.layer;
    FOR_EACH (value, values) {
        const Fold *fold = value.kind == VALUE_TENSOR ? value.layer->fold : NULL;
        if (fold && is_folded(call, value.layer, fold) && (!steps || steps->fold != fold))
            return fold;
    }
    FOR_EACH (value, values)
        if (steps && value.kind == VALUE_TENSOR && (always || needs_fold(call, value.layer, steps)))
            return fold_of_steps(call, steps);
    return NULL;
}

void line_up_steps(Call *call, ValueList values, bool always)
{
    const Fold *fold = choose_fold(call, values, always);
    for (Value *value = values.items; fold && value < values.items + values.count; value++) {
        if (is_step(*value) && fits_fold(call, value->layer, fold))
            value->layer = fold_steps(call, value->layer, fold);
        else if (value->kind == VALUE_TENSOR && value->layer->fold != fold &&
                 has_samples_of(call, value->layer, fold->batch))
            value->layer = repeat_at_steps(call, value->layer, fold);
    }
}

Layer *before_lining_up(Layer *x)
{
    while (x->lower == lower_folded)
        x = x->operands.items[0];
    return x;
}
