// Operators that keep every element, and rearrange or repeat them.
#include "frontend/onnx/formulas.h"
#include "frontend/onnx/found.h"

static Node *import_identity(OnnxCall *call)
{
    if (!call->operands[0].sequence || call->node->n_output > 1)
        return operand(call, 0);
    call->results[0] = call->operands[0];
    return NULL;
}

// The new shape, where some of it is data. That may hold a 0 or the -1 too, which the call
// replaces.
static SizeList find_new_shape(const OnnxCall *call, const Node *x)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    int64_t rank = count_items(call, 1);
    check_rank(importer, rank);
    Node *lengths[MAX_RANK], *others = build_constant(builder, ELEMENT_I64, 1);
    bool has_open = false;
    for (int d = 0; d < rank; d++) {
        Node *length = integer_at(call, 1, d);
        has_open |= length->opcode == OP_CONSTANT && length->number.integer == -1;
        if (d < x->shape.rank && !integer_attribute(call, "allowzero", 0))
            length = FORMULA(call, "_unless_zero", length,
                             build_size(builder, ELEMENT_I64, x->shape.extents[d]));
        others = FORMULA(call, "_times_length", others, length);
        lengths[d] = length;
    }
    Node *total = build_size(builder, ELEMENT_I64, shape_count(importer->module->sizes, &x->shape));
    SizeList sizes = {0};
    for (int d = 0; d < rank; d++) {
        const Cell *cell = demand_cells(importer, lengths[d]);
        Node *length = cell || has_open ? lengths[d]
                                        : FORMULA(call, "_unless_open", lengths[d], total, others);
        LIST_PUSH(importer->arena, sizes,
                  cell && !cell->size && cell->number.integer == -1
                      ? fixed_size(importer, -1)
                      : find_length(call, length, NULL));
    }
    return sizes;
}

// -1 takes what is left, and 0 the input's own extent unless `allowzero`.
static Node *import_reshape(OnnxCall *call)
{
    Importer *importer = call->importer;
    Node *x = operand(call, 0);
    bool is_known = facts_of(importer, operand(call, 1)).cells;
    bool allows_zero = integer_attribute(call, "allowzero", 0) || !is_known;
    SizeList wanted = is_known ? known_sizes(call, 1) : find_new_shape(call, x);
    check_rank(importer, (int64_t)wanted.count);
    Shape shape = {0};
    int open = -1;
    FOR_EACH (extent, wanted) {
        int d = shape.rank;
        if (size_is(extent, 0) && !allows_zero && d < x->shape.rank)
            extent = x->shape.extents[d];
        if (d == 0 && size_is(extent, 1) && x->shape.rank &&
            x->shape.extents[0] == importer->widened_batch)
            extent = importer->widened_batch;
        bool zero_is_empty = allows_zero || size_is_constant(extent) ||
                             (d < x->shape.rank && x->shape.extents[d] == extent);
        if (size_is(extent, -1) && open < 0)
            open = d;
        else
            extent = checked_length(importer, extent, !zero_is_empty, "a length in the new shape");
        shape_append(&shape, d == open ? fixed_size(importer, 1) : extent);
    }
    check_shape(importer, &shape);
    if (open >= 0) {
        const Size *others = extent_product(importer, &shape, 0, shape.rank);
        if (size_is(others, 0))
            refuse(importer, "a new shape cannot hold both -1 and 0");
        others = checked_length(importer, others, 1, "the product of the lengths beside -1");
        shape.extents[open] =
            size_divide(extent_product(importer, &x->shape, 0, x->shape.rank), others);
    }
    return reshape_to(importer, x, shape);
}

static Node *import_flatten(OnnxCall *call)
{
    Node *x = operand(call, 0);
    int rank = x->shape.rank;
    int axis = integer_attribute(call, "axis", 1) == rank ? rank : axis_attribute(call, 1, rank);
    return reshape_to(call->importer, x,
                      SHAPE(extent_product(call->importer, &x->shape, 0, axis),
                            extent_product(call->importer, &x->shape, axis, rank)));
}

// Without `axes`, the rank would depend on whether a run-time length is 1, so the call must agree
// with the choice that is made here.
static Node *import_squeeze(OnnxCall *call)
{
    Importer *importer = call->importer;
    Node *x = operand(call, 0);
    unsigned listed = resolve_axes(call, moved_integers(call, "axes", 1, 13), x->shape.rank);
    unsigned axes = listed;
    Shape shape = x->shape;
    for (int d = 0; d < shape.rank; d++) {
        const Size *length = shape.extents[d];
        bool is_open = !listed && !size_is_constant(length) && !is_at_least(importer, length, 2);
        if (is_open ? is_taken_as_single(importer) : !listed && size_is(length, 1))
            axes |= 1U << d;
        else if (is_open)
            checked_length(importer, length, 2, "a length that Squeeze is to keep");
        if (axes >> d & 1)
            shape.extents[d] = fixed_size(importer, 1);
    }
    return remove_axes(importer, fit_shape(importer, x, shape, "the input"), axes);
}

static Node *import_unsqueeze(OnnxCall *call)
{
    Node *x = operand(call, 0);
    IntegerList axes = moved_integers(call, "axes", 1, 13);
    check_rank(call->importer, x->shape.rank + (int64_t)axes.count);
    return insert_axes(call->importer, x,
                       resolve_axes(call, axes, x->shape.rank + (int)axes.count));
}

static Node *import_transpose(OnnxCall *call)
{
    Node *x = operand(call, 0);
    int rank = x->shape.rank, order[MAX_RANK];
    IntegerList given = integers_attribute(call, "perm");
    if (given.count && resolve_axes(call, given, rank) != axis_range(0, rank))
        refuse(call->importer, "'perm' needs each of the %d axes", rank);
    for (int d = 0; d < rank; d++)
        order[d] = given.count ? resolve_axis(call, given.items[d], rank) : rank - 1 - d;
    return build_permute(call->builder, x, order);
}

// A detector joins the boxes of each of its classes. They go in groups, each with a length of its
// own, so that no size is a sum of very many.
static Node *join_parts(const OnnxCall *call, NodeList parts, int axis)
{
    enum { GROUP = 10 };
    const Size *zero = fixed_size(call->importer, 0);
    size_t found = 0;
    FOR_EACH (part, parts)
        found += size_is_found(part->shape.extents[axis]);
    if (found <= GROUP || call->importer->postponed)
        return build_concat(call->builder, parts.items, (int)parts.count, axis);
    NodeList groups = {0};
    for (size_t first = 0; first < parts.count; first += GROUP) {
        size_t count = parts.count - first < GROUP ? parts.count - first : GROUP;
        Node *group = count > 1 ? build_concat(call->builder, parts.items + first, (int)count, axis)
                                : parts.items[first];
        const Size *length = group->shape.extents[axis];
        if (length->term_count > 1 && size_is_found(length))
            group = build_slice(call->builder, group, axis, zero, name_length(call, length));
        LIST_PUSH(call->importer->arena, groups, group);
    }
    return join_parts(call, groups, axis);
}

static Node *import_concat(OnnxCall *call)
{
    Importer *importer = call->importer;
    Node *first = operand(call, 0);
    Shape shape = first->shape;
    int axis = resolve_axis(call, required_integer(call, "axis"), shape.rank);
    NodeList parts = {0};
    for (int i = 0; i < call->operand_count; i++) {
        operand_like(call, i, first);
        Node *part = operand_of_rank(call, i, shape.rank, shape.rank);
        shape.extents[axis] = part->shape.extents[axis];
        if (!size_is(shape.extents[axis], 0))
            LIST_PUSH(importer->arena, parts, fit_shape(importer, part, shape, "an input"));
    }
    if (parts.count <= 1)
        return parts.count ? parts.items[0] : first;
    return join_parts(call, parts, axis);
}

static Node *import_expand(OnnxCall *call)
{
    Importer *importer = call->importer;
    Node *x = operand(call, 0);
    Shape wanted = known_shape(call, 1);
    x = x->shape.rank < wanted.rank ? raise_rank(importer, x, wanted.rank) : x;
    Shape shape = x->shape;
    const Size **extents = shape.extents + shape.rank - wanted.rank;
    for (int d = 0; d < wanted.rank; d++)
        extents[d] = broadcast_extent(importer, extents[d], wanted.extents[d]);
    check_shape(importer, &shape);
    return build_broadcast(call->builder, broadcast_toward(importer, x, shape, "the input"), shape);
}

static Node *import_tile(OnnxCall *call)
{
    Importer *importer = call->importer;
    Node *x = operand(call, 0);
    Shape repeats = known_shape(call, 1);
    if (repeats.rank != x->shape.rank)
        refuse(importer, "Tile needs %d repeats, but has %d", x->shape.rank, repeats.rank);
    for (int d = 0; d < repeats.rank; d++) {
        if (size_is(repeats.extents[d], 1))
            continue;
        Node *single = insert_axes(importer, x, 1U << d);
        Shape repeated = single->shape, tiled = x->shape;
        repeated.extents[d] = repeats.extents[d];
        tiled.extents[d] = size_multiply(tiled.extents[d], repeats.extents[d]);
        check_shape(importer, &repeated);
        x = reshape_to(importer, build_broadcast(call->builder, single, repeated), tiled);
    }
    return x;
}

// Moves blocks between the channels and the two spatial axes; the variant says towards the latter.
static Node *import_blocks(OnnxCall *call)
{
    // The parts of the axes, in the spatial form's order.
    enum { BATCH, CHANNEL, ROW, BLOCK_ROW, COLUMN, BLOCK_COLUMN, PARTS };
    static const int deep_orders[][PARTS] = {
        {BATCH, BLOCK_ROW, BLOCK_COLUMN, CHANNEL, ROW, COLUMN},
        {BATCH, CHANNEL, BLOCK_ROW, BLOCK_COLUMN, ROW, COLUMN}};
    Importer *importer = call->importer;
    bool to_space = call->row->variant;
    Node *x = operand_of_rank(call, 0, 4, 4);
    int64_t block = required_integer(call, "blocksize");
    if (block < 1 || block > INT16_MAX)
        refuse(importer, "'blocksize' cannot be %lld", (long long)block);
    const Size *const *extents = x->shape.extents, *side = fixed_size(importer, block);
    const Size *channels = size_over(extents[1], to_space ? block * block : 1);
    const Size *rows = size_over(extents[2], to_space ? 1 : block);
    const Size *columns = size_over(extents[3], to_space ? 1 : block);
    Shape spatial = SHAPE(extents[0], channels, rows, side, columns, side), deep = spatial;

    const int *order = deep_orders[choice_attribute(call, "mode", "DCR CRD")];
    int inverse[PARTS];
    for (int d = 0; d < PARTS; d++) {
        deep.extents[d] = spatial.extents[order[d]];
        inverse[order[d]] = d;
    }
    x = build_permute(call->builder, reshape_to(importer, x, to_space ? deep : spatial),
                      to_space ? inverse : order);
    return reshape_to(
        importer, x,
        to_space ? SHAPE(extents[0], channels, size_times(rows, block), size_times(columns, block))
                 : SHAPE(extents[0], size_times(channels, block * block), rows, columns));
}

const Operator shaping_operators[] = {
    {"Identity", import_identity, TAKES_SEQUENCES, 1, 1, "", 0},
    {"Reshape", import_reshape, TAKES_ANY, 2, 2, "allowzero", 0},
    {"Flatten", import_flatten, TAKES_ANY, 1, 1, "axis", 0},
    {"Squeeze", import_squeeze, TAKES_ANY, 1, 2, "axes", 0},
    {"Unsqueeze", import_unsqueeze, TAKES_ANY, 1, 2, "axes", 0},
    {"Transpose", import_transpose, TAKES_ANY, 1, 1, "perm", 0},
    {"Concat", import_concat, TAKES_ANY, 1, MANY, "axis", 0},
    {"Expand", import_expand, TAKES_ANY, 2, 2, "", 0},
    {"Tile", import_tile, TAKES_ANY, 2, 2, "", 0},
    {"DepthToSpace", import_blocks, TAKES_ANY, 1, 1, "blocksize mode", true},
    {"SpaceToDepth", import_blocks, TAKES_ANY, 1, 1, "blocksize mode", false},
    {0},
};
