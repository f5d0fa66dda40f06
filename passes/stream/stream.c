// Derives the stream function from the run function, for models that never look ahead.
//
// A value that has L(T) steps after T steps of input has its steps [L(p), L(p + n)) in a chunk of
// n that follows p. So strides need no state but p. Steps from before the chunk come from a ring,
// and a reduction over time keeps its running result. Guarantees the results of the whole run.
#include "passes/stream/stream.h"

#include "passes/passes.h"
#include "passes/rewrite.h"

#include <string.h>

typedef struct {
    const Size *start, *count;
} Steps;

typedef struct {
    StreamAnalysis analysis;
    Builder builder;
    SizePool *sizes;
    const Size *before, *after; // the steps of input without and with this chunk
    Node **chunks;              // by the run's node id
    Variable **rings;
} Streamer;

static Flow flow_of(const Streamer *streamer, const Node *node)
{
    return streamer->analysis.flows[node->id];
}

static Steps steps_of(const Streamer *streamer, const Node *node)
{
    const Size *length = node->shape.extents[flow_of(streamer, node).axis];
    const Size *start = length_after(&streamer->analysis.streaming, length, streamer->before);
    return (Steps){
        start,
        size_subtract(length_after(&streamer->analysis.streaming, length, streamer->after), start)};
}

static Shape chunk_shape(const Streamer *streamer, const Node *node)
{
    Shape shape = node->shape;
    if (flow_of(streamer, node).timing == TIMING_STEPS)
        shape.extents[flow_of(streamer, node).axis] = steps_of(streamer, node).count;
    return shape;
}

// An index of the node's as it is within the chunk: steps count from its start, and `time` is the
// length so far.
static const Size *in_chunk(const Streamer *streamer, const Node *node, const Size *index)
{
    Flow flow = flow_of(streamer, node);
    index = size_substitute(index, streamer->analysis.streaming.time, streamer->after);
    if (flow.timing != TIMING_STEPS)
        return index;
    const Size *step = size_axis(streamer->sizes, flow.axis);
    return size_substitute(index, size_as_symbol(step),
                           size_add(step, steps_of(streamer, node).start));
}

static Variable *add_state(Streamer *streamer, const Node *node, Shape shape)
{
    Module *module = streamer->builder.module;
    const char *layer = node->variable       ? node->variable->name
                        : node->origin.layer ? node->origin.layer
                                             : "value";
    const char *name = arena_format(module->arena, "%s.stream", layer);
    for (int number = 2; module_find_variable(module, name); number++)
        name = arena_format(module->arena, "%s.stream%d", layer, number);
    return module_add_variable(module, name, ROLE_STREAM, node->element, shape);
}

static Variable *ring_of(Streamer *streamer, const Node *node)
{
    Flow flow = flow_of(streamer, node);
    Variable **ring = &streamer->rings[node->id];
    if (*ring)
        return *ring;
    Shape shape = node->shape;
    shape.extents[flow.axis] = size_constant(streamer->sizes, flow.history);
    *ring = add_state(streamer, node, shape);
    // Time goes right after the samples, so that each step's features lie together.
    Layout *layout = &(*ring)->layout;
    layout->permuted = true;
    for (int position = 1; position < shape.rank; position++)
        layout->order[position] = position > flow.axis ? position
                                  : position == 1      ? flow.axis
                                                       : position - 1;
    return *ring;
}

// Some steps of a value, as a shape whose time axis, and any axes after the value's own, pick them.
typedef struct {
    Shape shape;
    const Size *step; // counted from the reset, in size_axis(…)
} Selection;

static Node *index_over(Streamer *streamer, Selection selection, const Size *index)
{
    for (int d = 0; d < selection.shape.rank; d++)
        if (!size_depends_on(selection.step, size_as_symbol(size_axis(streamer->sizes, d))))
            selection.shape.extents[d] = size_constant(streamer->sizes, 1);
    return build_index(&streamer->builder, ELEMENT_I32, selection.shape, index);
}

// The ring holds zeros for the steps before the first.
static Node *from_ring(Streamer *streamer, const Node *node, Selection selection)
{
    Builder *builder = &streamer->builder;
    Flow flow = flow_of(streamer, node);
    Node *ring = build_load(builder, ring_of(streamer, node));
    IndexMap map = index_map_identity(streamer->sizes, node->shape.rank);
    map.index[flow.axis] = size_constant(streamer->sizes, 0);
    if (flow.history == 1)
        return build_view(builder, ring, selection.shape, map, 0);
    Node *slots = index_over(streamer, selection,
                             size_modulo(selection.step, ring->shape.extents[flow.axis]));
    IndexMap slots_map = index_map_identity(streamer->sizes, slots->shape.rank);
    for (int d = 0; d < slots_map.rank; d++)
        if (size_is(slots->shape.extents[d], 1))
            slots_map.index[d] = size_constant(streamer->sizes, 0);
    return build_gather(builder, ring, map, flow.axis, slots, slots_map, selection.shape);
}

static Node *is_negative(Streamer *streamer, Selection selection, const Size *index)
{
    return build_with_constant(&streamer->builder, OP_LESS, index_over(streamer, selection, index),
                               0);
}

// The selected steps, whether in this chunk or an earlier one; `fill` before the first.
static Node *recall(Streamer *streamer, const Node *node, Selection selection, Number fill)
{
    Builder *builder = &streamer->builder;
    Flow flow = flow_of(streamer, node);
    IndexMap map = index_map_identity(streamer->sizes, node->shape.rank);
    map.index[flow.axis] = size_subtract(selection.step, steps_of(streamer, node).start);
    Node *steps = build_view(builder, streamer->chunks[node->id], selection.shape, map, 0);
    if (flow.history)
        steps = build_select(builder, is_negative(streamer, selection, map.index[flow.axis]),
                             from_ring(streamer, node, selection), steps);
    if (fill.integer != 0)
        steps = build_select(builder, is_negative(streamer, selection, selection.step),
                             build_number(builder, node->element, fill), steps);
    return steps;
}

// Gathers just the steps that a window touches, one axis for each of its taps, so that a wide
// dilation costs no more than a narrow one. Points the map at them.
static Node *recall_window(Streamer *streamer, const Node *node, int which, IndexMap *map)
{
    const Node *operand = node->operands[which];
    Flow own = flow_of(streamer, node);
    int along = flow_of(streamer, operand).axis;
    const Size *index = in_chunk(streamer, node, map->index[along]), *renamed[2 * MAX_RANK] = {0};
    Shape shape = chunk_shape(streamer, node);
    Selection selection = {.shape = operand->shape};
    selection.shape.extents[along] = size_constant(streamer->sizes, 1);
    map->index[along] = size_constant(streamer->sizes, 0);
    for (int axis = 0; axis < shape.rank + node->summed.rank; axis++) {
        const Size *own_axis = size_axis(streamer->sizes, axis);
        if (!size_depends_on(index, size_as_symbol(own_axis)))
            continue;
        int d = own.timing == TIMING_STEPS && axis == own.axis ? along : selection.shape.rank++;
        selection.shape.extents[d] =
            axis < shape.rank ? shape.extents[axis] : node->summed.extents[axis - shape.rank];
        map->index[d] = own_axis;
        renamed[axis] = size_axis(streamer->sizes, d);
    }
    map->rank = selection.shape.rank;
    selection.step = size_apply(index, renamed);
    return recall(streamer, operand, selection, node->number);
}

static void restate_maps(Streamer *streamer, const Node *node, Node *chunk, Node **operands)
{
    for (int i = 0; i < node->operand_count; i++) {
        IndexMap *map = &chunk->maps[i];
        Flow read = flow_of(streamer, node->operands[i]);
        for (int d = 0; d < map->rank; d++)
            if (read.timing != TIMING_STEPS || d != read.axis)
                map->index[d] = in_chunk(streamer, node, map->index[d]);
        if (shifted_read(&streamer->analysis, node, i))
            operands[i] = recall_window(streamer, node, i, map);
    }
}

// The keys are those in the ring and then the chunk's, and the bounds count from the first of them.
static void restate_attention(Streamer *streamer, const Node *node, Node **operands)
{
    int along = node->shape.rank - 2;
    Steps steps = steps_of(streamer, node);
    int64_t history = flow_of(streamer, node->operands[1]).history;
    if (flow_of(streamer, node->operands[2]).history < history)
        history = flow_of(streamer, node->operands[2]).history;
    const Size *past = size_minimum(steps.start, size_constant(streamer->sizes, history));
    const Size *first_key = size_subtract(steps.start, past);
    for (int i = 1; i <= 2; i++) {
        Selection selection = {node->operands[i]->shape,
                               size_add(size_axis(streamer->sizes, along), first_key)};
        selection.shape.extents[along] = size_add(past, steps.count);
        operands[i] = recall(streamer, node->operands[i], selection, (Number){0});
    }
    for (int i = 3; i <= 4; i++)
        if (operands[i]->index)
            operands[i] = build_index(&streamer->builder, ELEMENT_I32, operands[i]->shape,
                                      size_subtract(operands[i]->index, first_key));
}

static Node *has_begun(Streamer *streamer, const Node *node)
{
    Node *start = build_size(&streamer->builder, ELEMENT_I32, steps_of(streamer, node).start);
    return build_not(&streamer->builder,
                     build_with_constant(&streamer->builder, OP_EQUAL, start, 0));
}

static Node *resume_scan(Streamer *streamer, const Node *scan, Node *initial)
{
    Selection selection = {scan->shape, size_plus(steps_of(streamer, scan).start, -1)};
    selection.shape.extents[scan->axis] = size_constant(streamer->sizes, 1);
    Node *latest = from_ring(streamer, scan->operands[1], selection);
    if (initial->opcode == OP_CONSTANT && initial->number.integer == 0)
        return latest;
    return build_select(&streamer->builder, has_begun(streamer, scan), latest, initial);
}

static Node *keep_running(Streamer *streamer, const Node *reduce, Node *of_chunk)
{
    Builder *builder = &streamer->builder;
    Variable *state = add_state(streamer, reduce, reduce->shape);
    Node *total = build_binary(builder, combiner_opcode(reduce->combiner),
                               build_load(builder, state), of_chunk);
    if (reduce->combiner != COMBINE_SUM)
        total = build_select(builder, has_begun(streamer, reduce->operands[0]), total, of_chunk);
    build_assign(builder, state, total);
    return total;
}

static Node *stream_node(Streamer *streamer, const Node *node)
{
    Flow flow = flow_of(streamer, node);
    Node chunk = *node,
         **operands = NEW_ARRAY(streamer->builder.module->arena, Node *, node->operand_count);
    for (int i = 0; i < (node->opcode == OP_SCAN ? 1 : node->operand_count); i++)
        operands[i] = streamer->chunks[node->operands[i]->id];
    streamer->builder.origin = node->origin;
    if (flow.timing == TIMING_STATIC)
        return build_like(&streamer->builder, node, operands);

    chunk.shape = chunk_shape(streamer, node);
    if (node->index)
        chunk.index = in_chunk(streamer, node, node->index);
    if (opcode_has_maps(node->opcode))
        restate_maps(streamer, node, &chunk, operands);
    if (node->opcode == OP_ATTEND)
        restate_attention(streamer, node, operands);
    if (node->opcode == OP_SCAN && flow.timing == TIMING_STEPS && node->axis == flow.axis)
        operands[0] = resume_scan(streamer, node, operands[0]);
    Node *built = build_like(&streamer->builder, &chunk, operands);
    bool over_time = node->opcode == OP_REDUCE && flow.timing == TIMING_SUMMARY &&
                     flow_of(streamer, node->operands[0]).timing == TIMING_STEPS;
    return over_time ? keep_running(streamer, node, built) : built;
}

static void fill_ring(Streamer *streamer, const Node *node)
{
    Builder *builder = &streamer->builder;
    Flow flow = flow_of(streamer, node);
    Steps steps = steps_of(streamer, node);
    const Size *kept = size_minimum(steps.count, size_constant(streamer->sizes, flow.history));
    const Size *skipped = size_subtract(steps.count, kept);
    builder->origin = node->origin;
    Assignment assignment = {
        streamer->rings[node->id],
        build_slice(builder, streamer->chunks[node->id], flow.axis, skipped, kept),
        size_add(steps.start, skipped), flow.axis};
    LIST_PUSH(builder->module->arena, builder->function->assignments, assignment);
}

static void assign_result(Streamer *streamer, Assignment assignment)
{
    Module *module = streamer->builder.module;
    Variable *variable = assignment.variable;
    Node *value = streamer->chunks[assignment.value->id];
    if (variable->role == ROLE_OUTPUT) {
        variable =
            module_add_variable(module, arena_format(module->arena, "%s.chunk", variable->name),
                                ROLE_OUTPUT, value->element, value->shape);
        variable->whole = assignment.variable;
        variable->feature_axis = assignment.variable->feature_axis;
    }
    build_assign(&streamer->builder, variable, value);
}

void derive_stream(Module *module, int64_t attention_capacity)
{
    const Function *run = module->functions[FUNCTION_RUN];
    Streamer streamer = {.analysis = {module, .attention_capacity = attention_capacity},
                         .sizes = module->sizes};
    Streaming *streaming = &streamer.analysis.streaming;
    FOR_EACH (symbol, module->symbols)
        if (strcmp(symbol->name, "time") == 0)
            streaming->time = symbol;
    if (!run || !streaming->time || module->functions[FUNCTION_STREAM])
        return;
    if (!analyse_stream(&streamer.analysis)) {
        module->streaming.refusal = streaming->refusal;
        return;
    }
    streaming->position = symbol_create(module->sizes, "position", NULL);
    LIST_PUSH(module->arena, module->symbols, streaming->position);
    module->streaming = *streaming;
    streamer.builder =
        (Builder){.module = module, .function = module_add_function(module, FUNCTION_STREAM)};
    streamer.before = size_plus(streaming->position->value, -1);
    streamer.after = size_add(streamer.before, streaming->time->value);
    streamer.chunks = NEW_ARRAY(module->arena, Node *, run->nodes.count);
    streamer.rings = NEW_ARRAY(module->arena, Variable *, run->nodes.count);

    FOR_EACH (node, run->nodes)
        streamer.chunks[node->id] = stream_node(&streamer, node);
    FOR_EACH (node, run->nodes) {
        if (node->opcode == OP_SCAN)
            scan_set_next(streamer.chunks[node->id], streamer.chunks[node->operands[1]->id]);
        if (streamer.rings[node->id])
            fill_ring(&streamer, node);
    }
    FOR_EACH (assignment, run->assignments)
        assign_result(&streamer, assignment);
    function_drop_dead_nodes(module->arena, streamer.builder.function);
}
