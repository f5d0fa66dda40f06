// NumPy's broadcasting, on lengths that may be symbolic.
//
// An axis that the caller chooses may be 1 in a call, and then stretches to the axis that it meets.
// That takes a gather, whose clamping repeats the one element. Lengths that the model works out are
// nearly always two ways of writing the same, so those are required to be equal, which is free.
#include "frontend/onnx/operator.h"
#include "ir/interpret/estimate.h"
#include "ir/tensor/found.h"

// An axis of the inputs, or the longest of several.
static bool is_chosen_by_caller(const Size *length)
{
    const Term *term = length->terms;
    if (length->constant || length->term_count != 1 || term->coefficient != 1 ||
        term->factor_count != 1)
        return false;
    const Atom *atom = term->factors[0];
    return atom->kind == ATOM_SYMBOL
               ? atom->symbol->least == 1
               : atom->kind == ATOM_MAXIMUM && is_chosen_by_caller(atom->left) &&
                     is_chosen_by_caller(atom->right);
}

static bool may_stretch(Importer *importer, const Size *length, const Size *target)
{
    if (!is_chosen_by_caller(length) || size_is_found(target) ||
        size_is_nonnegative(size_subtract(length, target)) ||
        are_surely_equal(importer->module, length, target))
        return false;
    SymbolList own = {0};
    size_collect_symbols(length, &own);
    if (size_depends_on_any(target, own) && !is_chosen_by_caller(target))
        return false;
    importer->could_stretch = true;
    return importer->stretches;
}

const Size *shared_extent(Importer *importer, const Size *left, const Size *right)
{
    if (size_is(left, 1) || size_is(right, 1))
        return size_is(left, 1) ? right : left;
    return require_equal(importer, right, left, "the length of an axis that two inputs share");
}

const Size *broadcast_extent(Importer *importer, const Size *left, const Size *right)
{
    bool left_may = may_stretch(importer, left, right),
         right_may = may_stretch(importer, right, left);
    return left_may && right_may ? size_maximum(left, right)
           : left_may            ? right
           : right_may           ? left
                                 : shared_extent(importer, left, right);
}

Node *stretch_axis(Importer *importer, Node *node, int axis, const Size *target)
{
    const Size *length = node->shape.extents[axis];
    if (!may_stretch(importer, length, target))
        return node;
    const Size *misfit = size_minimum(size_plus(length, -1), size_subtract(target, length));
    check_equal(importer, misfit, fixed_size(importer, 0),
                arena_format(importer->arena, "an axis of length %s must be 1 or %s, to broadcast",
                             size_text(length), size_text(target)));
    return build_take(importer, node, axis,
                      build_positions(importer, ELEMENT_I32, SHAPE(target), 0));
}

// The scalar of which the node is only a broadcast, or NULL.
static Node *uniform_value(const Node *node)
{
    return node->opcode == OP_VIEW && node->operands[0]->shape.rank == 0 ? node->operands[0] : NULL;
}

Node *broadcast_toward(Importer *importer, Node *node, Shape shape, const char *what)
{
    if (node->shape.rank > shape.rank)
        return fit_shape(importer, node, shape, what);
    if (node->shape.rank == 0)
        return node;
    if (uniform_value(node) && size_is(shape_count(importer->module->sizes, &node->shape), 1))
        return uniform_value(node);
    node = raise_rank(importer, node, shape.rank);
    for (int d = 0; d < shape.rank; d++)
        if (size_is(node->shape.extents[d], 1))
            shape.extents[d] = node->shape.extents[d];
        else
            node = stretch_axis(importer, node, d, shape.extents[d]);
    return fit_shape(importer, node, shape, what);
}

// Whether it follows closely from a product of two activations, as attention's scores do.
static bool is_scores(Importer *importer, const Node *node, int depth)
{
    enum { DEEPEST = 6 };
    if (node->opcode == OP_CONTRACT)
        return facts_of(importer, node->operands[0]).from_inputs &&
               facts_of(importer, node->operands[1]).from_inputs;
    bool passes_on =
        opcode_is_pointwise(node->opcode) || node->opcode == OP_RESHAPE || node->opcode == OP_VIEW;
    for (int i = 0; passes_on && depth < DEEPEST && i < node->operand_count; i++)
        if (is_scores(importer, node->operands[i], depth + 1))
            return true;
    return false;
}

// Scores keep their lengths and a mask stretches to them, or the attention could not be fused.
static Shape common_shape(Importer *importer, Node *const *nodes, int count)
{
    Shape shape = {0};
    for (int i = 0; i < count; i++)
        while (shape.rank < nodes[i]->shape.rank)
            shape_append(&shape, fixed_size(importer, 1));
    unsigned settled = 0;
    for (int i = 0; i < count; i++) {
        int first = shape.rank - nodes[i]->shape.rank;
        bool settles = importer->stretches && is_scores(importer, nodes[i], 0);
        for (int d = first; d < shape.rank; d++) {
            const Size *own = nodes[i]->shape.extents[d - first];
            if (settles && is_chosen_by_caller(own) &&
                (size_is(shape.extents[d], 1) || is_chosen_by_caller(shape.extents[d]))) {
                shape.extents[d] = own;
                settled |= 1U << d;
            } else if (!(settled >> d & 1)) {
                shape.extents[d] = broadcast_extent(importer, shape.extents[d], own);
            }
        }
    }
    check_shape(importer, &shape);
    return shape;
}

void broadcast_together(Importer *importer, Node **nodes, int count)
{
    Shape shape = common_shape(importer, nodes, count);
    bool ranked = false;
    for (int i = 0; i < count; i++) {
        nodes[i] = broadcast_toward(importer, nodes[i], shape, "an input");
        ranked |= nodes[i]->shape.rank == shape.rank;
    }
    if (!ranked) // they have all become scalars
        nodes[0] = raise_rank(importer, nodes[0], shape.rank);
}
