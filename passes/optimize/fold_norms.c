// Folds a fixed scale and shift after a contraction, such as batch norm in inference, into its
// weights and one bias: ((x·w + b) - mean) × s + shift = x·(w × s) + ((b - mean) × s + shift).
//
// The scaled weights are a new value, so shared and saved weights are untouched, and hoisting has
// them computed again whenever weights change. A value with a second reader is left alone.
#include "ir/tensor/views.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

// A node that is core + shift, where core is a contraction, perhaps reshaped, in the new function.
typedef struct {
    Node *core, *shift;
} Affine;

typedef struct {
    const int *uses;
    const bool *fixed;
    Affine *forms; // by old node id
} Folding;

// A scale that broadcasts to a reshape, as one that broadcasts to its operand; or NULL.
static Node *scale_before_reshape(Builder *builder, const Node *reshape, Node *scale)
{
    SizePool *pool = builder->module->sizes;
    Shape shape = reshape->operands[0]->shape;
    AxisRun runs[MAX_RANK];
    int count = reshape_runs(pool, &shape, &reshape->shape, runs);
    for (const AxisRun *run = runs; run < runs + count; run++) {
        bool whole = true, constant = true;
        for (int d = run->to_begin; d < run->to_end; d++) {
            whole &= scale->shape.extents[d] == reshape->shape.extents[d];
            constant &= size_is(scale->shape.extents[d], 1);
        }
        if (!whole && !constant)
            return NULL;
        for (int d = run->from_begin; d < run->from_end && constant; d++)
            shape.extents[d] = size_constant(pool, 1);
    }
    return build_reshape(builder, scale, shape);
}

// The scale as one that broadcasts to the weights, if it varies only along their own axes.
static Node *scale_for_weights(Builder *builder, const Node *contract, Node *scale)
{
    SizePool *pool = builder->module->sizes;
    Shape shape = contract->operands[1]->shape;
    for (int d = 0; d < shape.rank; d++)
        shape.extents[d] = size_constant(pool, 1);
    IndexMap map = {.rank = scale->shape.rank};
    for (int axis = 0; axis < map.rank; axis++) {
        map.index[axis] = size_constant(pool, 0);
        if (size_is(scale->shape.extents[axis], 1))
            continue;
        int d = index_map_find(&contract->maps[1], axis);
        if (d < 0 || index_map_plain_axis(&contract->maps[1], d) != axis ||
            contract->operands[1]->shape.extents[d] != scale->shape.extents[axis])
            return NULL;
        map.index[axis] = size_axis(pool, d);
        shape.extents[d] = scale->shape.extents[axis];
    }
    return build_view(builder, scale, shape, map, 0);
}

static Node *scale_core(Builder *builder, Opcode opcode, Node *core, Node *scale)
{
    if (scale->shape.rank)
        scale = (core->opcode == OP_RESHAPE ? scale_before_reshape
                                            : scale_for_weights)(builder, core, scale);
    if (!scale)
        return NULL;
    Node *operands[] = {core->operands[0], core->operands[core->operand_count - 1]};
    if (core->opcode == OP_RESHAPE)
        operands[0] = scale_core(builder, opcode, operands[0], scale);
    else
        operands[1] = build_binary(builder, opcode, operands[1], scale);
    Builder as_core = *builder;
    as_core.origin = core->origin;
    return operands[0] ? build_like(&as_core, core, operands) : NULL;
}

// The form of `form opcode fixed`; its core is NULL if there is none.
static Affine extend(Builder *builder, Affine form, Opcode opcode, Node *fixed)
{
    if (opcode == OP_MULTIPLY || opcode == OP_DIVIDE)
        form.core = scale_core(builder, opcode, form.core, fixed);
    if (form.shift)
        form.shift = build_binary(builder, opcode, form.shift, fixed);
    else if (opcode == OP_ADD || opcode == OP_SUBTRACT)
        form.shift = opcode == OP_ADD ? fixed : build_unary(builder, OP_NEGATE, fixed);
    return form;
}

static Node *fold(Builder *builder, const Node *node, Node *const *operands, void *context)
{
    Folding *folding = context;
    Opcode opcode = node->opcode;
    Affine *form = &folding->forms[node->id];
    if (opcode == OP_CONTRACT && folding->fixed[node->operands[1]->id])
        return form->core = build_like(builder, node, operands);
    bool commutes = opcode == OP_ADD || opcode == OP_MULTIPLY;
    if (!commutes && opcode != OP_SUBTRACT && opcode != OP_DIVIDE && opcode != OP_RESHAPE)
        return NULL;

    int varying = commutes && folding->fixed[node->operands[0]->id];
    const Node *source = node->operands[varying];
    Affine before = folding->forms[source->id];
    if (!before.core || folding->uses[source->id] > 1)
        return NULL;
    if (opcode == OP_RESHAPE)
        return before.shift ? NULL : (form->core = build_like(builder, node, operands));
    if (!folding->fixed[node->operands[!varying]->id] ||
        !shape_equal(&source->shape, &node->shape) || !element_is_float(node->element))
        return NULL;
    *form = extend(builder, before, opcode, operands[!varying]);
    return form->core && form->shift ? build_add(builder, form->core, form->shift) : form->core;
}

void fold_norms(Module *module)
{
    FOR_EACH (function, module->functions) {
        if (!function_is_inference(function->kind))
            continue;
        Folding folding = {count_uses(module->arena, function), find_fixed_values(module, function),
                           NEW_ARRAY(module->arena, Affine, function->nodes.count)};
        rewrite_function(module, function, fold, &folding);
    }
}
