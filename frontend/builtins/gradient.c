// grad: a derivative as a value of the model.
#include "frontend/check/expander.h"
#include "ir/gradient/reverse.h"

enum { RESULT, SOURCE }; // the operands

// Within a cell the gradient is that of one step, so for the while its scans take in nothing from
// the step before. Some of them are still open anyway.
static Gradient build_within_step(Lowering *at, Node *seed)
{
    const LayerList *states = at->layer->settings;
    NodeList scans = {0}, nexts = {0};
    FOR_EACH (state, *states) {
        Node *scan = scan_of_state(at, state);
        if (!scan)
            continue;
        LIST_PUSH(at->graph->arena, scans, scan);
        LIST_PUSH(at->graph->arena, nexts, scan->operands[1]);
        scan->operands[1] = build_constant(at->builder, scan->element, 0);
    }
    NodeList sources = {at->operands.items + SOURCE, .count = 1};
    Gradient gradient = build_gradient(at->builder, at->operands.items[RESULT], sources, seed);
    FOR_EACH (next, nexts)
        scans.items[next_index]->operands[1] = next;
    return gradient;
}

static Node *lower_grad(Lowering *at)
{
    Builder *builder = at->builder;
    Node *present = lower_presence(at, &at->layer->operands.items[RESULT]->type);
    Gradient gradient =
        build_within_step(at, present ? build_cast(builder, present, at->real) : NULL);
    if (gradient.of[0] && !gradient.obstacle)
        return gradient.of[0];

    Diagnostics *diagnostics = at->graph->trial;
    report_error(diagnostics, at->layer->site->span,
                 "'grad' finds no gradient between these two values");
    if (gradient.obstacle)
        report_note(diagnostics, gradient.obstacle->origin.span,
                    "this cannot be differentiated again");
    else
        report_help(
            diagnostics,
            "comparisons, 'floor', 'round', 'sign', 'argmax' and 'stop_gradient' pass none on");
    return at->operands.items[SOURCE];
}

// Marks the layers between the two, and returns whether there is a way from x to y.
static bool mark_between(Call *call, Layer *y, const Layer *x)
{
    const Graph *graph = call->graph;
    bool *follows = NEW_ARRAY(call->arena, bool, graph->layers.count);
    follows[x->id] = true;
    for (bool changed = true; changed;) { // more than twice only for cells
        changed = false;
        for (size_t id = (size_t)x->id; id < graph->layers.count; id++) {
            const Layer *layer = graph->layers.items[id];
            bool did = follows[id];
            follows[id] |= layer->successor && follows[layer->successor->id];
            FOR_EACH (operand, layer->operands)
                follows[id] |= follows[operand->id];
            changed |= follows[id] != did;
        }
    }
    const bool *needed =
        find_needed(graph, (LayerList){arena_copy(call->arena, &y, sizeof y), 1, 1});
    FOR_EACH (layer, graph->layers) {
        layer->is_differentiated |= needed[layer->id] && follows[layer->id];
        if (needed[layer->id] && layer->stands_in_for == x)
            reject_operand(call, x, "take the gradient with respect to the scores",
                           "a cross-entropy works from the scores, and so has no gradient with "
                           "respect to these probabilities");
    }
    return follows[y->id];
}

static Layer *take_real_value(Call *call, const char *parameter)
{
    Value value = take(call, parameter);
    if (value.kind != VALUE_TENSOR || value.layer->type.kind == KIND_TERM) {
        reject_value(call, value, "a value of the model");
        return NULL;
    }
    value.layer = before_lining_up(value.layer);
    return value.layer->type.indices
               ? reject_operand(call, value.layer, NULL,
                                "'%s' needs real numbers, since i32 has no gradient",
                                call->function)
               : value.layer;
}

// The gradient with respect to anything else would be summed over the steps.
static bool is_of_step(const Call *call, const Layer *x, const Cell *cell)
{
    if (x->id < cell->steps->id)
        return false;
    if (x->type.kind != KIND_STEP)
        return x->fold && x->fold != cell->steps->fold;
    return extent_of(call, x, AXIS_BATCH) == extent_of(call, cell->steps, AXIS_BATCH) &&
           extent_of(call, x, AXIS_TIME) == extent_of(call, cell->steps, AXIS_TIME);
}

static Value expand_grad(Call *call)
{
    Layer *y = take_real_value(call, "y"), *x = take_real_value(call, "x");
    const Cell *cell = call->expander->context.innermost;
    if (x && cell && !is_of_step(call, x, cell))
        reject_operand(call, x,
                       "apply it to what the scan gives, or to a value that the cell computes from "
                       "its input or state",
                       "in a cell, '%s' needs a second value that each step has for itself",
                       call->function);
    // Each call walks the graph, and adds as much again to the IR.
    enum { MAX_GRADIENTS = 64 };
    if (++call->graph->gradient_count > MAX_GRADIENTS && !call->expander->halted)
        expander_halt(call->expander, call->site->span, MAX_GRADIENTS, "calls of 'grad'");
    if (!x || !y || call->failed || call->expander->halted)
        return ERROR_VALUE;
    if (!mark_between(call, y, x) && !call->failed) {
        reject_operand(call, y, NULL, "'%s' needs its first value to be computed from its second",
                       call->function);
        note_operand(call, x);
    }
    x->is_source = true;
    Layer *layer = ADD_LAYER(call, lower_grad, x->type, y, x);
    LayerList states = {0};
    for (; cell; cell = cell->outer)
        FOR_EACH (state, cell->states)
            LIST_PUSH(call->arena, states, state);
    layer->settings = KEEP(call, states);
    return tensor_value(layer);
}

const Builtin gradient_builtins[] = {
    {"grad", "y, x", expand_grad, 0},
    {0},
};
