// Derives the stream function from the run function, for models that never look ahead.
//
// A value that has L(T) steps after T steps of input has its steps [L(p), L(p + n)) in a chunk of
// n that follows p. So strides need no state but p. Steps from before the chunk come from a ring,
// and a reduction over time keeps its running result. Guarantees the results of the whole run.
#include "ir/tensor/attention.h"
#include "ir/tensor/found.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/stream/streamer.h"
#include "passes/train/copy.h"

#include <string.h>

Steps steps_of(const Streamer *streamer, const Node *node)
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

// Past the end of the table, the view gives its fill.
static Node *read_table(Streamer *streamer, const Node *view, int rows, Node *table)
{
    Builder *builder = &streamer->builder;
    Shape shape = chunk_shape(streamer, view);
    const Size *step = size_axis(streamer->sizes, flow_of(streamer, view).axis);
    Node *steps = own_index(streamer, view, step, shape);
    shape = broadcast_shape((Node *[]){steps, &(Node){.shape = shape}}, 2);
    IndexMap table_map = view->maps[0],
             steps_map = index_map_identity(streamer->sizes, steps->shape.rank);
    table_map.index[rows] = size_constant(streamer->sizes, 0);
    for (int d = 0; d < table_map.rank; d++)
        if (size_is(table->shape.extents[d], 1))
            table_map.index[d] = size_constant(streamer->sizes, 0);
    for (int d = 0; d < steps_map.rank; d++)
        if (size_is(steps->shape.extents[d], 1))
            steps_map.index[d] = size_constant(streamer->sizes, 0);
    Node *inside = build_binary(builder, OP_LESS, steps,
                                build_size(builder, ELEMENT_I64, table->shape.extents[rows]));
    return build_select(builder, inside,
                        build_gather(builder, table, table_map, rows, steps, steps_map, shape),
                        build_number(builder, view->element, view->number));
}

// Whole numbers that count steps stay in 64 bits for as long as the work on them is element-wise.
static Node *stream_index(Streamer *streamer, const Node *node)
{
    Builder *builder = &streamer->builder;
    Shape shape = chunk_shape(streamer, node);
    Node *index = own_index(streamer, node, node->index, shape);
    index = build_broadcast(builder, index,
                            broadcast_shape((Node *[]){index, &(Node){.shape = shape}}, 2));
    return node->element == ELEMENT_I32 ? index : build_cast(builder, index, node->element);
}

static Node *stream_pointwise(Streamer *streamer, const Node *node, Node **operands)
{
    Builder *builder = &streamer->builder;
    Node chunk = *node;
    bool wide = false;
    for (int i = 0; i < node->operand_count; i++)
        wide |= operands[i]->element != node->operands[i]->element && node->opcode != OP_RANDOM;
    for (int i = 0; i < node->operand_count; i++) {
        if (node->operands[i]->element == ELEMENT_I32)
            operands[i] = build_cast(builder, operands[i], wide ? ELEMENT_I64 : ELEMENT_I32);
        operands[i] = to_rank(streamer, operands[i], node->shape.rank);
    }
    if (wide && node->element == ELEMENT_I32)
        chunk.element = ELEMENT_I64;
    return build_like(builder, &chunk, operands);
}

static Node *stream_attention(Streamer *streamer, const Node *node, Node *const *given)
{
    Node *operands[ATTEND_MOST_OPERANDS] = {0};
    memcpy(operands, given, node->operand_count * sizeof *given);
    if (flow_of(streamer, node->operands[ATTEND_KEYS]).cached &&
        flow_of(streamer, node).axis == node->shape.rank + ROW_AXIS)
        recall_past(streamer, node, operands);
    return build_attend(&streamer->builder, node->yield, node->number.real, operands);
}

static Node *stream_structural(Streamer *streamer, const Node *node, Node **operands)
{
    Builder *builder = &streamer->builder;
    Flow flow = flow_of(streamer, node);
    if (node->opcode == OP_ATTEND)
        return stream_attention(streamer, node, operands);
    if (table_axis(&streamer->analysis, node) >= 0)
        return read_table(streamer, node, table_axis(&streamer->analysis, node), operands[0]);
    if (node->opcode == OP_GATHER && shifted_read(&streamer->analysis, node, 0))
        return recall_latest(streamer, node->operands[0], node->shape);
    Node chunk = *node;
    chunk.shape = chunk_shape(streamer, node);
    if (opcode_has_maps(node->opcode))
        restate_maps(streamer, node, &chunk, operands);
    if (node->opcode == OP_SCAN && flow.timing == TIMING_STEPS && node->axis == flow.axis)
        operands[0] = resume_scan(streamer, node, operands[0]);
    Node *built = build_like(builder, &chunk, operands);
    bool over_time = node->opcode == OP_REDUCE && flow.timing == TIMING_SUMMARY &&
                     flow_of(streamer, node->operands[0]).timing == TIMING_STEPS;
    return over_time && flow.gives_output ? keep_running(streamer, node, built) : built;
}

// Views and reshapes of a mask's lengths keep its 64 bits too.
static bool keeps_width(const Streamer *streamer, const Node *node)
{
    return opcode_is_pointwise(node->opcode) ||
           ((node->opcode == OP_VIEW || node->opcode == OP_RESHAPE) &&
            flow_of(streamer, node->operands[0]).timing == TIMING_SUMMARY);
}

static Node *stream_node(Streamer *streamer, const Node *node)
{
    Builder *builder = &streamer->builder;
    Node **operands = NEW_ARRAY(builder->module->arena, Node *, node->operand_count);
    builder->origin = node->origin;
    for (int i = 0; i < (node->opcode == OP_SCAN ? 1 : node->operand_count); i++) {
        operands[i] = streamer->chunks[node->operands[i]->id];
        if (!keeps_width(streamer, node))
            operands[i] = build_cast(builder, operands[i], node->operands[i]->element);
    }
    if (streamer->memories[node->id].once)
        return build_load(builder, streamer->memories[node->id].once);
    if (flow_of(streamer, node).timing == TIMING_STATIC)
        return build_like(builder, node, operands);
    if (node->opcode == OP_LOAD)
        return node->variable == streamer->analysis.lengths
                   ? build_reshape(builder, steps_taken(streamer, PASS_CHUNK, 0), node->shape)
                   : build_like(builder, node, NULL);
    if (node->opcode == OP_INDEX)
        return stream_index(streamer, node);
    if (opcode_is_pointwise(node->opcode))
        return stream_pointwise(streamer, node, operands);
    Node wide = *node;
    if (keeps_width(streamer, node))
        wide.element = operands[0]->element;
    return stream_structural(streamer, &wide, operands);
}

// ---- Functions ----

static void assign_result(Streamer *streamer, Assignment assignment)
{
    Builder *builder = &streamer->builder;
    Module *module = builder->module;
    Variable *variable = assignment.variable;
    Node *value = build_cast(builder, streamer->chunks[assignment.value->id], variable->element);
    if (variable->role == ROLE_OUTPUT) {
        variable =
            module_add_variable(module, arena_format(module->arena, "%s.chunk", variable->name),
                                ROLE_OUTPUT, value->element, value->shape);
        variable->whole = assignment.variable;
        variable->layout = assignment.variable->layout;
        variable->feature_axis = assignment.variable->feature_axis;
    }
    build_assign(builder, variable, value);
    if (!variable->fault || !streamer->analysis.lengths)
        return;
    Node *is_clear = build_with_constant(builder, OP_EQUAL, value, INT32_MAX);
    streamer->accepted = streamer->accepted
                             ? build_binary(builder, OP_MINIMUM, streamer->accepted, is_clear)
                             : is_clear;
}

static void add_chunk_function(Streamer *streamer)
{
    Builder *builder = &streamer->builder;
    Module *module = builder->module;
    const Function *run = streamer->analysis.run;
    builder->function = module_add_function(module, FUNCTION_STREAM);
    streamer->after = size_add(streamer->before, module->streaming.time->value);
    streamer->chunks = NEW_ARRAY(module->arena, Node *, run->nodes.count);
    streamer->totals = NEW_ARRAY(module->arena, Node *, run->nodes.count);

    // The host checks the lengths of each chunk. That a sample is still too short is no fault.
    bool *skipped = NEW_ARRAY(module->arena, bool, run->nodes.count);
    FOR_EACH (node, run->nodes) {
        Flow flow = flow_of(streamer, node);
        skipped[node->id] = !flow.gives_output && flow.summary && !flow.summary->operand_count;
        for (int i = 0; i < node->operand_count; i++)
            skipped[node->id] |= skipped[node->operands[i]->id];
        if (!skipped[node->id])
            streamer->chunks[node->id] = stream_node(streamer, node);
    }
    FOR_EACH (assignment, run->assignments)
        if (!skipped[assignment.value->id])
            assign_result(streamer, assignment);
    FOR_EACH (node, run->nodes) {
        if (node->opcode == OP_SCAN && streamer->chunks[node->id]->opcode == OP_SCAN)
            scan_set_next(streamer->chunks[node->id], streamer->chunks[node->operands[1]->id]);
        remember(streamer, node);
    }
    if (streamer->taken)
        build_assign(builder, streamer->taken, steps_taken(streamer, AS_KEPT, 0));
    function_drop_dead_nodes(builder->function);
}

// The keys and values of another sequence, such as an encoder's, are the same in every chunk.
static void add_start_function(Streamer *streamer)
{
    Builder *builder = &streamer->builder;
    Module *module = builder->module;
    const Function *run = streamer->analysis.run;
    const bool *fixed = find_fixed_values(module, run);
    const Symbol *batch = module_batch(module);
    NodeList kept = {0};
    FOR_EACH (node, run->nodes)
        for (int i = ATTEND_KEYS; node->opcode == OP_ATTEND && i <= ATTEND_VALUES; i++) {
            Node *matrix = node->operands[i];
            Variable **once = &streamer->memories[matrix->id].once;
            if (*once || fixed[matrix->id] || flow_of(streamer, matrix).timing != TIMING_STATIC ||
                flow_of(streamer, node).timing != TIMING_STEPS ||
                (batch && matrix->shape.extents[0] != batch->value))
                continue;
            *once = add_stream_variable(streamer, matrix, matrix->element, matrix->shape);
            (*once)->layout.stored =
                matrix->element == ELEMENT_F32 ? streamer->caches : STORED_FULL;
            LIST_PUSH(module->arena, kept, matrix);
        }
    if (!kept.count)
        return;
    builder->function = module_add_function(module, FUNCTION_STREAM_START);
    Copier copier = copier_create(builder, NULL);
    copy_function(&copier, run);
    FOR_EACH (matrix, kept)
        build_assign(builder, streamer->memories[matrix->id].once, copy_of(&copier, matrix));
    function_drop_dead_nodes(builder->function);
}

static bool reaches_output(const Function *run, const Symbol *time)
{
    FOR_EACH (assignment, run->assignments)
        for (int d = 0; d < assignment.value->shape.rank; d++)
            if (size_depends_on(assignment.value->shape.extents[d], time))
                return true;
    return false;
}

static bool has_static_output(const StreamAnalysis *analysis)
{
    FOR_EACH (assignment, analysis->run->assignments)
        if (assignment.variable->role == ROLE_OUTPUT &&
            analysis->flows[assignment.value->id].timing == TIMING_STATIC)
            return true;
    return false;
}

// Of several sequences, the stream is the first along which nothing looks ahead. The refusal is
// about one that an output has, if there is such.
static bool choose_time(Module *module, StreamAnalysis *analysis)
{
    StreamAnalysis blank = *analysis;
    FOR_EACH (symbol, module->symbols) {
        if (symbol->role != COUNTS_STEPS)
            continue;
        *analysis = blank;
        analysis->streaming.time = symbol;
        if (analyse_stream(analysis) && !(analysis->streaming.entry && has_static_output(analysis)))
            return true;
        if (!analysis->streaming.entry &&
            (!module->streaming.refusal || reaches_output(analysis->run, symbol)))
            module->streaming.refusal = analysis->streaming.refusal;
    }
    return false;
}

// An output that no step changes, such as an encoder's, would be computed again for each chunk. So
// an entry without one is better.
static bool choose_function(Module *module, StreamAnalysis *analysis)
{
    StreamAnalysis blank = *analysis;
    bool streams = choose_time(module, analysis);
    if (streams && !has_static_output(analysis))
        return true;
    FOR_EACH (function, module->functions) {
        StreamAnalysis entry = blank;
        entry.run = function;
        entry.streaming.entry = function->name;
        if (function->kind == FUNCTION_RUN && function != blank.run &&
            choose_time(module, &entry)) {
            *analysis = entry;
            return true;
        }
    }
    return streams;
}

void derive_stream(Module *module, int64_t attention_capacity, StoredAs caches)
{
    const Function *run = module_function(module, FUNCTION_RUN);
    Streamer streamer = {.analysis = {module, run, .attention_capacity = attention_capacity},
                         .builder.module = module,
                         .sizes = module->sizes,
                         .caches = caches};
    if (module_finds_sizes(module)) {
        module->streaming.refusal = "it finds a length from its data";
        return;
    }
    if (!run || module_function(module, FUNCTION_STREAM) ||
        !choose_function(module, &streamer.analysis))
        return;
    Streaming *streaming = &streamer.analysis.streaming;
    Symbol *position = symbol_create(module->sizes, "position", NULL);
    position->role = COUNTS_ELEMENTS; // it is the length of no sequence
    streaming->position = position;
    LIST_PUSH(module->arena, module->symbols, streaming->position);
    module->streaming = *streaming;
    streamer.before = size_plus(streaming->position->value, -1);
    streamer.memories = NEW_ARRAY(module->arena, Memory, run->nodes.count);

    add_start_function(&streamer);
    add_chunk_function(&streamer);
}
