// Makes shapes agree before the builder sees them. ONNX compares lengths at run time, where the IR
// wants them to be one expression: so two that may be equal are required to be, and joined by a
// view.
#include "frontend/onnx/operator.h"

#include <string.h>

const Size *fixed_size(const Importer *importer, int64_t value)
{
    return size_constant(importer->module->sizes, value);
}

const Size *axis_size(const Importer *importer, int position)
{
    return size_axis(importer->module->sizes, position);
}

// ---- Requirements ----

static bool is_found_elsewhere(const Symbol *symbol, const void *size)
{
    return symbol->is_found && !size_depends_on(size, symbol);
}

// A requirement on a found size is checked only once that is found, too late for earlier work.
bool is_at_least(const Importer *importer, const Size *size, int64_t least)
{
    const Size *excess = size_plus(size, -least);
    if (size_is_constant(excess) || size_is_nonnegative(excess))
        return size_is_nonnegative(excess);
    FOR_EACH (requirement, importer->module->requirements) {
        const Size *margin = size_subtract(requirement.left, requirement.right);
        if (!size_find_symbol(margin, is_found_elsewhere, size) &&
            size_is_nonnegative(size_subtract(excess, margin)))
            return true;
    }
    return false;
}

void require_length(Importer *importer, const Size *size, int64_t least, const char *what)
{
    if (is_at_least(importer, size, least))
        return;
    const Size *bound = fixed_size(importer, least);
    if (size_is_below(size, bound))
        refuse(importer, "%s must be at least %lld, but is %s", what, (long long)least,
               size_text(size));
    const char *message =
        arena_format(importer->arena, "%s: %s must be at least {right}, but is {left}",
                     importer->builder->origin.layer, what);
    module_require(importer->module, (Requirement){size, bound, .message = message});
}

// A requirement holds for the whole call. This applies only where the guard is true.
static void check_sizes(Importer *importer, Opcode comparison, const Size *left, const Size *right,
                        const char *fault)
{
    Builder *builder = importer->builder;
    Node *holds = build_binary(builder, comparison, build_size(builder, ELEMENT_I64, left),
                               build_size(builder, ELEMENT_I64, right));
    check_at_run_time(
        importer, build_not(builder, holds),
        arena_format(importer->arena, "has sizes that its branch cannot take: %s", fault));
}

void check_equal(Importer *importer, const Size *left, const Size *right, const char *fault)
{
    const char *message =
        arena_format(importer->arena, "%s: %s", importer->builder->origin.layer, fault);
    if (importer->guard)
        check_sizes(importer, OP_EQUAL, left, right, fault);
    else
        module_require(importer->module,
                       (Requirement){left, right, .exact = true, .message = message});
}

const Size *require_equal(Importer *importer, const Size *left, const Size *right, const char *what)
{
    if (left == right)
        return left;
    if (size_is_below(left, right) || size_is_below(right, left))
        refuse(importer, "%s is %s, but must be %s", what, size_text(left), size_text(right));
    check_equal(importer, left, right,
                arena_format(importer->arena, "%s is %s, but must be %s", what,
                             importer->guard ? size_text(left) : "{left}",
                             importer->guard ? size_text(right) : "{right}"));
    if (size_is_constant(left) || size_is_constant(right))
        return size_is_constant(left) ? left : right;
    return strlen(size_text(left)) < strlen(size_text(right)) ? left : right;
}

const Size *checked_length(Importer *importer, const Size *size, int64_t least, const char *what)
{
    const Size *bound = fixed_size(importer, least);
    if (!importer->guard || is_at_least(importer, size, least) || size_is_below(size, bound)) {
        require_length(importer, size, least, what);
        return size;
    }
    check_sizes(importer, OP_LESS_EQUAL, bound, size,
                arena_format(importer->arena, "%s must be at least %lld", what, (long long)least));
    return size_maximum(size, bound);
}

const Size *count_steps(Importer *importer, const Size *distance, int64_t step)
{
    if (is_at_least(importer, size_times(distance, -1), 0))
        return fixed_size(importer, 0);
    if (!is_at_least(importer, distance, 0))
        distance = size_maximum(distance, fixed_size(importer, 0));
    return size_over_up(distance, step);
}

bool is_taken_as_single(Importer *importer)
{
    enum { LAST_BIT = 63 };
    int number = importer->squeeze_count++;
    return importer->squeezed >> (number < LAST_BIT ? number : LAST_BIT) & 1;
}

// ---- Limits ----

void check_rank(Importer *importer, int64_t rank)
{
    if (rank > MAX_RANK)
        refuse(importer, "it needs a tensor with %lld axes, and the most is %d", (long long)rank,
               MAX_RANK);
}

int size_degree(const Size *size)
{
    int degree = 0;
    for (int t = 0; t < size->term_count; t++)
        if (size->terms[t].factor_count > degree)
            degree = (int)size->terms[t].factor_count;
    return degree;
}

// A contraction multiplies the counts of two shapes, and the product must still be a size.
void check_shape(Importer *importer, const Shape *shape)
{
    enum { HIGHEST_DEGREE = MAX_FACTORS / 2, LONGEST_TEXT = 2000 };
    int degree = 0;
    double count = 1;
    for (int d = 0; d < shape->rank; d++) {
        const Size *extent = shape->extents[d];
        int64_t least = size_lower_bound(extent);
        degree += size_degree(extent);
        count *= least > 1 ? (double)least : 1;
        if (size_upper_bound(extent) < 0)
            refuse(importer, "an axis would have the length %s", size_text(extent));
        if (degree > HIGHEST_DEGREE ||
            (!size_is_constant(extent) && strlen(size_text(extent)) > LONGEST_TEXT))
            refuse(importer, "a shape depends on the symbolic axes in too involved a way; "
                             "-D AXIS=LENGTH fixes one");
    }
    if (count > INT32_MAX)
        refuse(importer, "a tensor of shape %s is too large: the limit is 2^31 elements",
               shape_text(importer->arena, shape));
}

const Size *extent_product(const Importer *importer, const Shape *shape, int begin, int end)
{
    const Size *product = fixed_size(importer, 1);
    for (int d = begin; d < end; d++)
        product = size_multiply(product, shape->extents[d]);
    return product;
}

// ---- Changing shapes ----

static Node *view_as(Importer *importer, Node *node, Shape shape)
{
    if (shape_equal(&node->shape, &shape))
        return node;
    return build_view(importer->builder, node, shape,
                      index_map_identity(importer->module->sizes, shape.rank), 0);
}

Node *fit_shape(Importer *importer, Node *node, Shape shape, const char *what)
{
    bool possible = node->shape.rank == shape.rank;
    for (int d = 0; d < shape.rank && possible; d++) {
        const Size *difference = size_subtract(node->shape.extents[d], shape.extents[d]);
        possible = !size_is_constant(difference) || size_is(difference, 0);
    }
    if (!possible)
        refuse(importer, "%s is %s, but must be %s", what,
               shape_text(importer->arena, &node->shape), shape_text(importer->arena, &shape));
    for (int d = 0; d < shape.rank; d++)
        if (node->shape.extents[d] != shape.extents[d])
            require_equal(importer, node->shape.extents[d], shape.extents[d],
                          arena_format(importer->arena, "axis %d of %s", d, what));
    return view_as(importer, node, shape);
}

Node *reshape_to(Importer *importer, Node *node, Shape shape)
{
    check_shape(importer, &shape);
    Shape from = node->shape;
    const Size *have = extent_product(importer, &from, 0, from.rank);
    const Size *want = extent_product(importer, &shape, 0, shape.rank);
    if (size_is_constant(size_subtract(have, want)) && have != want)
        refuse(importer, "%s cannot be reshaped to %s", shape_text(importer->arena, &from),
               shape_text(importer->arena, &shape));
    if (have != want) {
        require_equal(importer, have, want, "the number of elements to reshape");
        node = view_as(importer, build_reshape(importer->builder, node, SHAPE(have)), SHAPE(want));
    }
    if (size_is(want, 0))
        return build_filled(importer, node->element, shape, 0);
    return build_reshape(importer->builder, node->opcode == OP_RESHAPE ? node->operands[0] : node,
                         shape);
}

Node *insert_axes(Importer *importer, Node *node, unsigned axes)
{
    int rank = node->shape.rank + __builtin_popcount(axes);
    check_rank(importer, rank);
    Shape shape = {0};
    for (int d = 0, from = 0; d < rank; d++)
        shape_append(&shape, axes >> d & 1 ? fixed_size(importer, 1) : node->shape.extents[from++]);
    return reshape_to(importer, node, shape);
}

Node *remove_axes(Importer *importer, Node *node, unsigned axes)
{
    Shape shape = {0};
    for (int d = 0; d < node->shape.rank; d++)
        if (!(axes >> d & 1))
            shape_append(&shape, node->shape.extents[d]);
    return reshape_to(importer, node, shape);
}

Node *move_axis(Importer *importer, Node *node, int from, int to)
{
    int order[MAX_RANK];
    for (int d = 0, next = 0; d < node->shape.rank; d++) {
        next += d != to && next == from;
        order[d] = d == to ? from : next++;
    }
    return from == to ? node : build_permute(importer->builder, node, order);
}

Node *raise_rank(Importer *importer, Node *node, int rank)
{
    return insert_axes(importer, node, (1U << (rank - node->shape.rank)) - 1);
}

Node *build_filled(Importer *importer, Element element, Shape shape, double value)
{
    return build_broadcast(importer->builder, build_constant(importer->builder, element, value),
                           shape);
}

Node *build_positions(Importer *importer, Element element, Shape shape, int axis)
{
    for (int d = 0; d < shape.rank; d++)
        if (d != axis)
            shape.extents[d] = fixed_size(importer, 1);
    return build_index(importer->builder, element, shape, axis_size(importer, axis));
}
