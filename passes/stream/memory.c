// What a stream remembers: rings of earlier steps, caches of keys and values, and running results.
//
// All of it is zeros after a reset. A ring turns with the clock, unless a mask gives the samples
// chunks of different lengths. Then it turns with its sample's own position, as a cache always
// does.
#include "ir/tensor/attention.h"
#include "passes/stream/streamer.h"

Variable *add_stream_variable(Streamer *streamer, const Node *node, Element element, Shape shape)
{
    Module *module = streamer->builder.module;
    const char *layer = node->variable       ? node->variable->name
                        : node->origin.layer ? node->origin.layer
                                             : "value";
    const char *name = arena_format(module->arena, "%s.stream", layer);
    for (int number = 2; module_find_variable(module, name); number++)
        name = arena_format(module->arena, "%s.stream%d", layer, number);
    return module_add_variable(module, name, ROLE_STREAM, element, shape);
}

static Shape with_steps(const Streamer *streamer, const Node *node, const Size *count)
{
    Shape shape = node->shape;
    shape.extents[flow_of(streamer, node).axis] = count;
    return shape;
}

static Variable *add_ring(Streamer *streamer, const Node *node, int64_t slots)
{
    return add_stream_variable(streamer, node, node->element,
                               with_steps(streamer, node, size_constant(streamer->sizes, slots)));
}

static Variable *ring_of(Streamer *streamer, const Node *node)
{
    Flow flow = flow_of(streamer, node);
    Variable **ring = &streamer->memories[node->id].ring;
    if (*ring)
        return *ring;
    *ring = add_ring(streamer, node, flow.history);
    // Time goes right after the samples, so that each step's features lie together.
    Layout *layout = &(*ring)->layout;
    layout->permuted = true;
    for (int position = 1; position < node->shape.rank; position++)
        layout->order[position] = position > flow.axis ? position
                                  : position == 1      ? flow.axis
                                                       : position - 1;
    return *ring;
}

static Node *to_i32(Streamer *streamer, Node *whole)
{
    return build_cast(&streamer->builder, whole, ELEMENT_I32);
}

// Of the step that is `within` steps after the sample's own first in the chunk.
static Node *own_slot(Streamer *streamer, const Node *node, const Variable *ring, Node *within,
                      int rank)
{
    Builder *builder = &streamer->builder;
    Node *step = own_length(streamer, node, BEFORE_CHUNK, rank);
    if (within)
        step = build_add(builder, step, build_cast(builder, within, ELEMENT_I64));
    return to_i32(streamer,
                  build_modulo(builder, step, ring->shape.extents[flow_of(streamer, node).axis]));
}

// ---- Recalling ----

static Node *within_chunk(Streamer *streamer, const Node *node, Selection selection)
{
    return index_within(streamer, ELEMENT_I32, selection.shape,
                        size_subtract(selection.step, steps_of(streamer, node).start));
}

// The ring holds zeros for the steps before the first.
static Node *from_ring(Streamer *streamer, const Node *node, Selection selection)
{
    Builder *builder = &streamer->builder;
    Flow flow = flow_of(streamer, node);
    Node *ring = build_load(builder, ring_of(streamer, node));
    if (flow.history == 1) {
        IndexMap map = index_map_identity(streamer->sizes, node->shape.rank);
        map.index[flow.axis] = size_constant(streamer->sizes, 0);
        return build_view(builder, ring, selection.shape, map, 0);
    }
    Node *slots = streamer->analysis.lengths
                      ? own_slot(streamer, node, ring->variable,
                                 within_chunk(streamer, node, selection), selection.shape.rank)
                      : index_within(streamer, ELEMENT_I32, selection.shape,
                                     size_modulo(selection.step, ring->shape.extents[flow.axis]));
    return build_gather_along(builder, ring, flow.axis, slots, selection.shape);
}

static Node *is_negative(Streamer *streamer, Node *index)
{
    return build_with_constant(&streamer->builder, OP_LESS, index, 0);
}

Node *recall(Streamer *streamer, const Node *node, Selection selection, Number fill)
{
    Builder *builder = &streamer->builder;
    Flow flow = flow_of(streamer, node);
    IndexMap map = index_map_identity(streamer->sizes, node->shape.rank);
    map.index[flow.axis] = size_subtract(selection.step, steps_of(streamer, node).start);
    Node *steps = build_view(builder, streamer->chunks[node->id], selection.shape, map, 0);
    Node *within = within_chunk(streamer, node, selection);
    if (flow.history)
        steps = build_select(builder, is_negative(streamer, within),
                             from_ring(streamer, node, selection), steps);
    if (fill.integer == 0)
        return steps;
    Node *own = build_add(builder, own_length(streamer, node, BEFORE_CHUNK, selection.shape.rank),
                          build_cast(builder, within, ELEMENT_I64));
    return build_select(builder, is_negative(streamer, own),
                        build_number(builder, node->element, fill), steps);
}

// `count` steps of each sample, up to its last one at that moment. `first` gets where they start
// within the chunk.
static Node *last_steps(Streamer *streamer, const Node *node, Variable *ring, Moment moment,
                        const Size *count, Node **first)
{
    Builder *builder = &streamer->builder;
    int axis = flow_of(streamer, node).axis, rank = node->shape.rank;
    Shape shape = with_steps(streamer, node, count);
    Node *own = build_subtract(builder, own_length(streamer, node, moment, rank),
                               own_length(streamer, node, BEFORE_CHUNK, rank));
    *first =
        build_subtract(builder, to_i32(streamer, own), build_size(builder, ELEMENT_I32, count));
    Node *within =
        build_add(builder, *first,
                  index_within(streamer, ELEMENT_I32, shape, size_axis(streamer->sizes, axis)));
    Node *chunk = streamer->chunks[node->id];
    const Size *one = size_constant(streamer->sizes, 1), *steps = chunk->shape.extents[axis];
    if (size_lower_bound(steps) < 1) // a gather needs something to read
        chunk = build_slice(builder, chunk, axis, size_plus(one, -1), size_maximum(steps, one));
    Node *earlier = build_gather_along(builder, build_load(builder, ring), axis,
                                       own_slot(streamer, node, ring, within, rank), shape);
    return build_select(builder, is_negative(streamer, within), earlier,
                        build_gather_along(builder, chunk, axis, within, shape));
}

Node *recall_latest(Streamer *streamer, const Node *node, Shape shape)
{
    Node *latest = last_steps(streamer, node, ring_of(streamer, node), PASS_CHUNK,
                              size_constant(streamer->sizes, 1), &(Node *){NULL});
    return build_reshape(&streamer->builder, latest, shape);
}

// A bound moves with its query, so within the chunk it is as in a whole run.
static Node *bound_in_chunk(Streamer *streamer, const Node *bound, const Node *queries)
{
    Shape rows = queries->shape;
    rows.extents[rows.rank + DEPTH_AXIS] = size_constant(streamer->sizes, 1);
    return index_within(streamer, ELEMENT_I32, rows, bound->index);
}

void recall_past(Streamer *streamer, const Node *attend, Node **operands)
{
    Builder *builder = &streamer->builder;
    const Node *keys = attend->operands[ATTEND_KEYS], *first = attend->operands[ATTEND_FIRST];
    int rank = attend->shape.rank;
    for (int i = 0; i < 2; i++) {
        const Node *node = attend->operands[ATTEND_KEYS + i];
        Variable **cache = &streamer->memories[node->id].cache;
        if (!*cache)
            *cache = add_ring(streamer, node, flow_of(streamer, node).cached);
        (*cache)->layout.stored = node->element == ELEMENT_F32 ? streamer->caches : STORED_FULL;
        operands[ATTEND_PAST_KEYS + i] = build_load(builder, *cache);
    }
    operands[ATTEND_NEXT_SLOT] =
        own_slot(streamer, keys, operands[ATTEND_PAST_KEYS]->variable, NULL, rank);
    Node *held =
        build_with_constant(builder, OP_MINIMUM, own_length(streamer, keys, BEFORE_CHUNK, rank),
                            (double)flow_of(streamer, keys).cached);
    operands[ATTEND_FIRST] = build_unary(builder, OP_NEGATE, to_i32(streamer, held));
    if (first->index)
        operands[ATTEND_FIRST] =
            build_binary(builder, OP_MAXIMUM, operands[ATTEND_FIRST],
                         bound_in_chunk(streamer, first, operands[ATTEND_QUERIES]));
    operands[ATTEND_END] =
        bound_in_chunk(streamer, attend->operands[ATTEND_END], operands[ATTEND_QUERIES]);
}

static Node *is_first_chunk(Streamer *streamer, const Node *node)
{
    return build_with_constant(&streamer->builder, OP_EQUAL,
                               own_length(streamer, node, BEFORE_CHUNK, node->shape.rank), 0);
}

Node *resume_scan(Streamer *streamer, const Node *scan, Node *initial)
{
    Selection selection = {with_steps(streamer, scan, size_constant(streamer->sizes, 1)),
                           size_plus(steps_of(streamer, scan).start, -1)};
    Node *latest = from_ring(streamer, scan->operands[1], selection);
    if (initial->opcode == OP_CONSTANT && initial->number.integer == 0)
        return latest;
    return build_select(&streamer->builder, is_first_chunk(streamer, scan), initial, latest);
}

// Sums and products are kept in float64, since in float32 a step would soon add nothing.
Node *keep_running(Streamer *streamer, const Node *reduce, Node *of_chunk)
{
    Builder *builder = &streamer->builder;
    bool accumulates = reduce->combiner == COMBINE_SUM || reduce->combiner == COMBINE_PRODUCT;
    Element element = !accumulates                        ? reduce->element
                      : element_is_float(reduce->element) ? ELEMENT_F64
                                                          : ELEMENT_I64;
    Variable **state = &streamer->memories[reduce->id].total;
    if (!*state)
        *state = add_stream_variable(streamer, reduce, element, of_chunk->shape);
    of_chunk = build_cast(builder, of_chunk, element);
    Node *total = build_binary(builder, combiner_opcode(reduce->combiner),
                               build_load(builder, *state), of_chunk);
    if (reduce->combiner != COMBINE_SUM)
        total =
            build_select(builder, is_first_chunk(streamer, reduce->operands[0]), of_chunk, total);
    streamer->totals[reduce->id] = total;
    return build_cast(builder, total, reduce->element);
}

// ---- Remembering ----

static void fill_ring(Streamer *streamer, const Node *node, Variable *ring, bool by_clock)
{
    Builder *builder = &streamer->builder;
    int axis = flow_of(streamer, node).axis;
    Steps steps = steps_of(streamer, node);
    const Size *kept = size_minimum(steps.count, ring->shape.extents[axis]);
    const Size *skipped = size_subtract(steps.count, kept);
    Node *first = build_size(builder, ELEMENT_I32, skipped);
    Node *last = streamer->analysis.lengths
                     ? last_steps(streamer, node, ring, AS_KEPT, kept, &first)
                     : build_slice(builder, streamer->chunks[node->id], axis, skipped, kept);
    Node *start = by_clock || size_is(ring->shape.extents[axis], 1)
                      ? build_size(builder, ELEMENT_I32, size_add(steps.start, skipped))
                      : own_slot(streamer, node, ring, first, node->shape.rank);
    build_assign(builder, ring,
                 build_overwrite(builder, build_load(builder, ring), last, start, axis));
}

void remember(Streamer *streamer, const Node *node)
{
    Builder *builder = &streamer->builder;
    Memory memory = streamer->memories[node->id];
    builder->origin = node->origin;
    if (memory.ring)
        fill_ring(streamer, node, memory.ring, !streamer->analysis.lengths);
    if (memory.cache)
        fill_ring(streamer, node, memory.cache, false);
    Node *total = streamer->totals[node->id];
    if (total && streamer->accepted)
        total = build_select(builder, streamer->accepted, total, build_load(builder, memory.total));
    if (total)
        build_assign(builder, memory.total, total);
}
