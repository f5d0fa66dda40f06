// Gathers and scatters. An index out of range is an error: when compiling if it is known by then,
// and otherwise from the call.
#include "frontend/onnx/formulas.h"
#include "ir/interpret/estimate.h"
#include "ir/tensor/found.h"

#include <string.h>

void check_at_run_time(Importer *importer, Node *is_bad, const char *message)
{
    if (importer->guard)
        is_bad = build_binary(importer->builder, OP_MINIMUM, is_bad, importer->guard);
    const Size *count = extent_product(importer, &is_bad->shape, 0, is_bad->shape.rank);
    Facts facts = facts_of(importer, is_bad);
    if (facts.cells && !facts.from_weights) {
        for (int64_t i = 0; i < count->constant; i++)
            if (facts.cells[i].number.integer)
                refuse(importer, "it %s", message);
        return;
    }
    Region everywhere = whole_region(importer->module->sizes, &is_bad->shape);
    if (size_is(count, 0) || is_always(importer->module, is_bad, &everywhere, false))
        return;
    if (importer->postponed)
        LIST_PUSH(importer->arena, *importer->postponed, (Check){is_bad, message});
    else
        build_fault(
            importer->builder, is_bad,
            arena_format(importer->arena, "%s, at %s", message, importer->builder->origin.layer));
}

static Node *resolve_indices(Importer *importer, Node *indices, const Size *length)
{
    Builder *builder = importer->builder;
    if (element_is_float(indices->element) || indices->element == ELEMENT_BOOL)
        refuse(importer, "the indices must be integers");
    Node *end = build_size(builder, indices->element, length);
    Node *places = build_select(builder, build_with_constant(builder, OP_LESS, indices, 0),
                                build_add(builder, indices, end), indices);
    Node *is_past = build_binary(builder, OP_LESS_EQUAL, end, places);
    check_at_run_time(importer,
                      build_binary(builder, OP_MAXIMUM, is_past,
                                   build_with_constant(builder, OP_LESS, places, 0)),
                      arena_format(importer->arena, "has an index outside an axis of length %s",
                                   size_text(length)));
    return as_literal(importer, build_cast(builder, places, ELEMENT_I32));
}

Node *checked_indices(Importer *importer, Node *indices, const Size *length)
{
    Builder *builder = importer->builder;
    const Size *count = extent_product(importer, &indices->shape, 0, indices->shape.rank);
    if (size_is_found(count))
        module_require(
            importer->module,
            (Requirement){length, size_minimum(count, fixed_size(importer, 1)),
                          .message = arena_format(importer->arena, "%s indexes an empty axis",
                                                  builder->origin.layer)});
    else if (!size_is(count, 0))
        require_length(importer, length, 1, "the length of the indexed axis");
    return resolve_indices(importer, indices, length);
}

// ---- Gathers ----

Node *with_spare_element(Importer *importer, Node *x, int axis)
{
    return build_slice(importer->builder, x, axis, fixed_size(importer, 0),
                       size_maximum(x->shape.extents[axis], fixed_size(importer, 1)));
}

Node *build_take(Importer *importer, Node *x, int axis, Node *indices)
{
    // A branch that is not taken may gather from an empty axis, which then gets a spare element.
    if (importer->guard && !is_at_least(importer, x->shape.extents[axis], 1))
        x = with_spare_element(importer, x, axis);
    int added = indices->shape.rank;
    check_rank(importer, x->shape.rank - 1 + added);
    Shape shape = {0};
    IndexMap table_map = {.rank = x->shape.rank}, indices_map = {.rank = added};
    for (int d = 0; d < x->shape.rank; d++) {
        table_map.index[d] = d == axis ? fixed_size(importer, 0) : axis_size(importer, shape.rank);
        if (d != axis)
            shape_append(&shape, x->shape.extents[d]);
        for (int i = 0; d == axis && i < added; i++) {
            indices_map.index[i] = axis_size(importer, shape.rank);
            shape_append(&shape, indices->shape.extents[i]);
        }
    }
    check_shape(importer, &shape);
    return build_gather(importer->builder, x, table_map, axis, indices, indices_map, shape);
}

// One index that is known makes a slice, which costs nothing.
static Node *take_known(const OnnxCall *call, Node *x, int axis)
{
    Importer *importer = call->importer;
    const Size *place = known_sizes(call, 1).items[0], *length = x->shape.extents[axis];
    if (is_at_least(importer, size_times(place, -1), 1))
        place = size_add(place, length);
    checked_length(importer, place, 0, "the index, counted from the start of its axis,");
    checked_length(importer, size_subtract(length, place), 1,
                   "the length of the axis past the index");
    Node *slice = build_slice(call->builder, x, axis, place, fixed_size(importer, 1));
    int rank = operand(call, 1)->shape.rank;
    check_rank(importer, x->shape.rank - 1 + rank);
    return insert_axes(importer, remove_axes(importer, slice, 1U << axis),
                       axis_range(axis, axis + rank));
}

static Node *import_gather(OnnxCall *call)
{
    Importer *importer = call->importer;
    Node *x = operand(call, 0), *indices = operand(call, 1);
    int axis = axis_attribute(call, 0, x->shape.rank);
    if (facts_of(importer, indices).cells &&
        size_is(extent_product(importer, &indices->shape, 0, indices->shape.rank), 1))
        return take_known(call, x, axis);
    // In a branch, build_take sees to an empty axis.
    indices = (importer->guard ? resolve_indices : checked_indices)(importer, indices,
                                                                    x->shape.extents[axis]);
    return build_take(importer, x, axis, indices);
}

// What the element-wise and the N-dimensional forms come to: element i of a tensor of `shape` goes
// with table[table_map(i)], but for the index along `axis`, which is indices[indices_map(i)].
typedef struct {
    Node *table, *indices;
    IndexMap table_map, indices_map;
    int axis;
    Shape shape;
} Addressing;

static Addressing address_elements(const OnnxCall *call)
{
    Importer *importer = call->importer;
    Node *x = operand(call, 0), *indices = operand_of_rank(call, 1, x->shape.rank, x->shape.rank);
    int axis = axis_attribute(call, 0, x->shape.rank);
    Shape shape = indices->shape;
    for (int d = 0; d < shape.rank; d++) {
        const Size *spare = size_subtract(x->shape.extents[d], shape.extents[d]);
        if (d == axis || size_is_nonnegative(spare))
            continue;
        shape.extents[d] = x->shape.extents[d]; // lengths that cannot be compared must be equal
    }
    indices = checked_indices(importer, fit_shape(importer, indices, shape, "the indices"),
                              x->shape.extents[axis]);
    IndexMap identity = index_map_identity(importer->module->sizes, shape.rank);
    Addressing addressing = {x, indices, identity, identity, axis, shape};
    addressing.table_map.index[axis] = fixed_size(importer, 0);
    return addressing;
}

// Each tuple along the last axis of the indices, as one place among the axes that it indexes.
static Node *flatten_tuples(Importer *importer, Node *tuples, const Size *const *extents, int count)
{
    Builder *builder = importer->builder;
    int last = tuples->shape.rank - 1;
    Node *flat = NULL;
    for (int i = 0; i < count; i++) {
        Node *part =
            build_slice(builder, tuples, last, fixed_size(importer, i), fixed_size(importer, 1));
        part = checked_indices(importer, part, extents[i]);
        Node *length = build_size(builder, ELEMENT_I32, extents[i]);
        flat = flat ? build_add(builder, build_multiply(builder, flat, length), part) : part;
    }
    return flat;
}

static Addressing address_tuples(const OnnxCall *call)
{
    Importer *importer = call->importer;
    Node *x = operand(call, 0), *tuples = operand_of_rank(call, 1, 1, MAX_RANK);
    int last = tuples->shape.rank - 1;
    int64_t batch = integer_attribute(call, "batch_dims", 0);
    const Size *depth = tuples->shape.extents[last];
    if (batch < 0 || batch > last || !size_is_constant(depth) || depth->constant < 1 ||
        batch + depth->constant > x->shape.rank)
        refuse(importer, "indices of shape %s do not fit data of shape %s",
               shape_text(importer->arena, &tuples->shape), shape_text(importer->arena, &x->shape));
    int end = (int)(batch + depth->constant);
    check_rank(importer, last + x->shape.rank - end);

    Addressing result = {.axis = (int)batch, .shape = tuples->shape};
    memcpy(result.shape.extents, x->shape.extents, (size_t)batch * sizeof *x->shape.extents);
    tuples = fit_shape(importer, tuples, result.shape, "the indices");
    result.indices = flatten_tuples(importer, tuples, x->shape.extents + batch, end - result.axis);
    result.indices_map = index_map_identity(importer->module->sizes, last + 1);
    result.indices_map.index[last] = fixed_size(importer, 0);

    Shape table = x->shape;
    table.rank = result.axis;
    result.shape.rank = last;
    result.table_map = index_map_identity(importer->module->sizes, table.rank);
    result.table_map.index[result.table_map.rank++] = fixed_size(importer, 0);
    shape_append(&table, extent_product(importer, &x->shape, result.axis, end));
    for (int d = end; d < x->shape.rank; d++) {
        result.table_map.index[result.table_map.rank++] = axis_size(importer, result.shape.rank);
        shape_append(&table, x->shape.extents[d]);
        shape_append(&result.shape, x->shape.extents[d]);
    }
    check_shape(importer, &result.shape);
    result.table = reshape_to(importer, x, table);
    return result;
}

static Addressing address(const OnnxCall *call)
{
    return call->row->variant ? address_tuples(call) : address_elements(call);
}

static Node *import_gather_by_address(OnnxCall *call)
{
    Addressing at = address(call);
    return build_gather(call->builder, at.table, at.table_map, at.axis, at.indices, at.indices_map,
                        at.shape);
}

// ---- Scatters ----

static Node *add_into_zeros(Builder *builder, const Addressing *at, Node *updates)
{
    return build_scatter_add(builder, updates, at->table_map, at->axis, at->indices,
                             at->indices_map, at->table->shape);
}

// ONNX leaves open which of two updates to one place wins, so that is an error.
static Node *replace(Importer *importer, const Addressing *at, Node *updates)
{
    Builder *builder = importer->builder;
    Node *counts = add_into_zeros(builder, at, build_filled(importer, ELEMENT_I32, at->shape, 1));
    check_at_run_time(
        importer, build_binary(builder, OP_LESS, build_constant(builder, ELEMENT_I32, 1), counts),
        "has two updates for one element");
    Element element = updates->element, summable = element == ELEMENT_BOOL ? ELEMENT_I32 : element;
    Node *placed = add_into_zeros(builder, at, build_cast(builder, updates, summable));
    return build_select(builder, build_cast(builder, counts, ELEMENT_BOOL),
                        build_cast(builder, placed, element), at->table);
}

static Node *import_scatter(OnnxCall *call)
{
    Node *x = operand(call, 0);
    Addressing at = address(call);
    operand(call, 2);
    Node *updates = shaped_operand(call, 2, x, at.shape);
    bool adds = choice_attribute(call, "reduction", "none add");
    if (adds && (call->narrow || x->element == ELEMENT_BOOL))
        refuse(call->importer, "%s cannot add bools, or short or unsigned integers",
               call->row->name);
    if (size_is(extent_product(call->importer, &at.shape, 0, at.shape.rank), 0))
        return x;
    Node *result =
        adds ? build_add(call->builder, at.table, add_into_zeros(call->builder, &at, updates))
             : replace(call->importer, &at, updates);
    return reshape_to(call->importer, result, x->shape);
}

// ---- With a number for each sample ----

// It lies along the samples' axis of x, and is from 0 to `most`.
static Node *sample_numbers(const OnnxCall *call, int position, const Node *x, int axis,
                            const Size *most, const char *fault)
{
    Builder *builder = call->builder;
    Node *numbers =
        fit_shape(call->importer, build_cast(builder, operand(call, position), ELEMENT_I64),
                  SHAPE(x->shape.extents[axis]), "the list for the samples");
    check_at_run_time(call->importer,
                      FORMULA(call, "_is_outside", numbers, plain_number(call, 0),
                              build_size(builder, ELEMENT_I64, most)),
                      fault);
    return build_align(builder, numbers, x->shape.rank, axis);
}

// Each element of the cache looks for the step of the update that lands on it.
static Node *import_tensor_scatter(OnnxCall *call)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    Node *cache = operand(call, 0);
    int axis = axis_attribute(call, -2, cache->shape.rank);
    if (axis == 0)
        refuse(importer, "TensorScatter cannot write along the samples");
    Shape shape = cache->shape;
    const Size *slots = shape.extents[axis],
               *steps = operand_of_rank(call, 1, shape.rank, shape.rank)->shape.extents[axis];
    shape.extents[axis] = steps;
    Node *update = shaped_operand(call, 1, cache, shape);
    require_length(importer, steps, 1, "the length of the update");
    require_length(importer, size_subtract(slots, steps), 0, "the room that the update leaves");
    bool wraps = choice_attribute(call, "mode", "linear circular");
    Node *places = build_positions(importer, ELEMENT_I64, cache->shape, axis);
    if (has_operand(call, 2))
        places = build_subtract(builder, places,
                                sample_numbers(call, 2, cache, 0,
                                               wraps ? fixed_size(importer, INT64_C(1) << 53)
                                                     : size_subtract(slots, steps),
                                               "writes outside its cache"));
    places = wraps ? build_modulo(builder, places, slots) : places;
    return build_select(
        builder, FORMULA(call, "_is_inside", places, build_size(builder, ELEMENT_I64, steps)),
        build_gather_along(builder, update, axis, places, cache->shape), cache);
}

static Node *import_reverse_sequence(OnnxCall *call)
{
    Node *x = operand_of_rank(call, 0, 2, MAX_RANK);
    int64_t time = integer_attribute(call, "time_axis", 0),
            batch = integer_attribute(call, "batch_axis", 1);
    if (time < 0 || batch < 0 || time + batch != 1)
        refuse(call->importer, "of 'time_axis' and 'batch_axis', one must be 0 and the other 1");
    Node *lengths = sample_numbers(call, 1, x, (int)batch, x->shape.extents[time],
                                   "has a length below 0 or past the end of its sequence");
    Node *places =
        FORMULA(call, "_reversed_place",
                build_positions(call->importer, ELEMENT_I64, x->shape, (int)time), lengths);
    return build_gather_along(call->builder, x, (int)time, places, x->shape);
}

// ---- OneHot ----

// Here an index out of range is defined: it gives a row with no hot element.
static Node *import_one_hot(OnnxCall *call)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    Node *indices = build_cast(builder, operand(call, 0), ELEMENT_I64);
    const Cell *depth =
        demand_cells(importer, build_cast(builder, scalar_operand(call, 1), ELEMENT_I64));
    if (!depth)
        refuse(importer, "OneHot must know its depth when compiling");
    int axis = axis_attribute(call, -1, indices->shape.rank + 1);
    indices = insert_axes(importer, indices, 1U << axis);
    Shape shape = indices->shape;
    shape.extents[axis] = depth->size ? depth->size : fixed_size(importer, depth->number.integer);
    require_length(importer, shape.extents[axis], 1, "the depth");
    check_shape(importer, &shape);
    if (call->opset >= 11)
        indices = build_select(
            builder, build_with_constant(builder, OP_LESS, indices, 0),
            build_add(builder, indices, build_size(builder, ELEMENT_I64, shape.extents[axis])),
            indices);
    Node *is_hot = build_binary(builder, OP_EQUAL, indices,
                                build_positions(importer, ELEMENT_I64, shape, axis));
    Node *values =
        fit_shape(importer, operand(call, 2), SHAPE(fixed_size(importer, 2)), "the values");
    Node *off = build_view(builder, values, (Shape){0}, INDEX_MAP(fixed_size(importer, 0)), 0);
    Node *on = build_view(builder, values, (Shape){0}, INDEX_MAP(fixed_size(importer, 1)), 0);
    call->narrow = call->operands[2].narrow;
    call->half = call->operands[2].half;
    return build_select(builder, is_hot, on, off);
}

const Operator indexing_operators[] = {
    {"Gather", import_gather, TAKES_ANY, 2, 2, "axis", 0},
    {"GatherElements", import_gather_by_address, TAKES_ANY, 2, 2, "axis", false},
    {"GatherND", import_gather_by_address, TAKES_ANY, 2, 2, "batch_dims", true},
    {"Scatter", import_scatter, TAKES_ANY, 3, 3, "axis", false},
    {"ScatterElements", import_scatter, TAKES_ANY, 3, 3, "axis reduction", false},
    {"ScatterND", import_scatter, TAKES_ANY, 3, 3, "reduction", true},
    {"TensorScatter", import_tensor_scatter, TAKES_ANY, 2, 3, "axis mode", 0},
    {"ReverseSequence", import_reverse_sequence, TAKES_ANY, 2, 2, "batch_axis time_axis", 0},
    {"OneHot", import_one_hot, TAKES_ANY, 3, 3, "axis", 0},
    {0},
};
