// Nodes that stand for other nodes: If, and calls of the model's own functions. Both are inlined,
// and set their results themselves.
#include "frontend/onnx/demand.h"
#include "frontend/onnx/found.h"
#include "ir/interpret/estimate.h"

#include <string.h>

static void check_result_count(const OnnxCall *call, size_t count)
{
    if (call->node->n_output > count)
        refuse(call->importer, "it has %zu outputs, but its body gives %zu", call->node->n_output,
               count);
}

const Onnx__GraphProto *graph_attribute(const OnnxCall *call, const char *name)
{
    const Onnx__AttributeProto *attribute = ATTRIBUTE(call, name, GRAPH);
    if (!attribute || !attribute->g)
        refuse(call->importer, "%s lacks its attribute '%s'", call->row->name, name);
    return attribute->g;
}

OnnxValue *import_body(const OnnxCall *call, const Onnx__GraphProto *graph, const OnnxValue *inputs,
                       size_t count)
{
    Importer *importer = call->importer;
    if (graph->n_input != count)
        refuse(importer, "its body takes %zu inputs, but is given %zu", graph->n_input, count);
    Scope *scope = open_scope(importer, call->scope, graph);
    for (size_t i = 0; i < count; i++)
        define_value(importer, scope, graph->input[i]->name ? graph->input[i]->name : "",
                     inputs[i]);
    import_nodes(importer, scope, graph->n_node, graph->node);
    OnnxValue *outputs = NEW_ARRAY(importer->arena, OnnxValue, graph->n_output);
    for (size_t i = 0; i < graph->n_output; i++) {
        outputs[i] = find_value(importer, scope, graph->output[i]->name);
        if (!is_imported(outputs[i]))
            return NULL;
    }
    return outputs;
}

void add_guard(Importer *importer, Node *condition)
{
    importer->guard = importer->guard
                          ? build_binary(importer->builder, OP_MINIMUM, importer->guard, condition)
                          : condition;
}

// ---- If ----

static Node *condition_of(const OnnxCall *call, bool branch)
{
    Node *condition = build_cast(call->builder, scalar_operand(call, 0), ELEMENT_BOOL);
    return branch ? condition : build_not(call->builder, condition);
}

static OnnxValue *import_branch(const OnnxCall *call, bool branch)
{
    const Onnx__GraphProto *graph = graph_attribute(call, branch ? "then_branch" : "else_branch");
    check_result_count(call, graph->n_output);
    return import_body(call, graph, NULL, 0);
}

static void take_branch(const OnnxCall *call, bool branch)
{
    const OnnxValue *outputs = import_branch(call, branch);
    for (size_t i = 0; outputs && i < call->node->n_output; i++)
        call->results[i] = outputs[i];
}

// A condition on the sizes as a size that is 1 or 0, or else NULL.
static const Size *truth_of(Importer *importer, Spot spot, int depth)
{
    enum { DEEPEST = 4 };
    const Node *node = spot.node;
    const Size *zero = fixed_size(importer, 0), *one = fixed_size(importer, 1);
    const Cell *cell = spot_cell(importer, spot);
    if (cell && !element_is_float(node->element))
        return cell->size ? cell->size : fixed_size(importer, cell->number.integer);
    if (node->element != ELEMENT_BOOL || !opcode_is_pointwise(node->opcode) ||
        node->opcode == OP_SELECT || depth == DEEPEST ||
        !size_is_constant(shape_count(importer->module->sizes, &node->shape)))
        return NULL;
    const Size *sides[] = {zero, zero};
    for (int i = 0; i < node->operand_count; i++)
        if (!(sides[i] = truth_of(importer, operand_spot(importer, spot, i), depth + 1)))
            return NULL;
    const Size *excess = size_subtract(sides[1], sides[0]);
    const Size *differs = size_minimum(size_maximum(excess, size_times(excess, -1)), one);
    if (node->opcode == OP_LESS || node->opcode == OP_LESS_EQUAL)
        return size_minimum(size_maximum(size_plus(excess, node->opcode != OP_LESS), zero), one);
    return node->opcode == OP_EQUAL     ? size_subtract(one, differs)
           : node->opcode == OP_CAST    ? differs
           : node->opcode == OP_MINIMUM ? size_minimum(sides[0], sides[1])
           : node->opcode == OP_MAXIMUM ? size_maximum(sides[0], sides[1])
                                        : NULL;
}

// It is an expression in the sizes if the condition is one, and otherwise the call finds it.
static const Size *chosen_length(const OnnxCall *call, const Size *if_true, const Size *if_false)
{
    enum { LONGEST = 32 }; // in atoms. Each such If would otherwise multiply them
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    Node *condition = condition_of(call, true);
    const Size *truth = truth_of(importer, trace_spot(importer, (Spot){condition, 0}), 0);
    if (!truth || size_is_found(if_true) || size_is_found(if_false) || size_is_found(truth) ||
        size_degree(if_true) > 1 || size_degree(if_false) > 1 || size_length(truth) > LONGEST)
        return find_length(call,
                           build_select(builder, condition,
                                        build_size(builder, ELEMENT_I64, if_true),
                                        build_size(builder, ELEMENT_I64, if_false)),
                           size_maximum(if_true, if_false));
    // The maximum changes nothing, but makes it one factor with a known least value.
    bool is_filled = is_at_least(importer, if_true, 1) && is_at_least(importer, if_false, 1);
    return size_of_atom(ATOM_MAXIMUM,
                        size_add(if_false, size_multiply(truth, size_subtract(if_true, if_false))),
                        fixed_size(importer, is_filled));
}

static void match_lengths(const OnnxCall *call, Node **if_true, Node **if_false)
{
    const Size *zero = fixed_size(call->importer, 0);
    for (int d = 0; d < (*if_true)->shape.rank; d++) {
        const Size *left = (*if_true)->shape.extents[d], *right = (*if_false)->shape.extents[d];
        if (left == right || (!size_is_found(left) && !size_is_found(right) &&
                              are_surely_equal(call->importer->module, left, right)))
            continue;
        const Size *length = chosen_length(call, left, right);
        *if_true = build_slice(call->builder, *if_true, d, zero, length);
        *if_false = build_slice(call->builder, *if_false, d, zero, length);
    }
}

// Both are computed, but only the one that is chosen can report bad data.
static void take_both_branches(Importer *importer, void *context)
{
    const OnnxCall *call = context;
    Node *outer_guard = importer->guard;
    const OnnxValue *outputs[2];
    for (int branch = 1; branch >= 0; branch--) {
        add_guard(importer, condition_of(call, branch));
        outputs[branch] = import_branch(call, branch);
        importer->guard = outer_guard;
    }
    for (size_t i = 0; outputs[0] && outputs[1] && i < call->node->n_output; i++) {
        Node *if_true = outputs[1][i].node, *if_false = outputs[0][i].node;
        if (!if_true || !if_false || if_true->element != if_false->element)
            refuse(importer,
                   "branches that the call chooses between must give tensors of one type");
        if (if_true->shape.rank == if_false->shape.rank)
            match_lengths(call, &if_true, &if_false);
        if_false = fit_shape(importer, if_false, if_true->shape,
                             "the output of the else branch, which the call may choose,");
        call->results[i] =
            (OnnxValue){build_select(call->builder, condition_of(call, true), if_true, if_false),
                        .narrow = outputs[1][i].narrow, .half = outputs[1][i].half,
                        .demand = demand_of_branches(outputs[1][i], outputs[0][i])};
    }
}

// A condition on the sizes whose branches differ in rank is how PyTorch squeezes an axis if its
// length is 1. As for Squeeze itself, the call must then agree with the choice that is made here.
static Node *import_if(OnnxCall *call)
{
    Importer *importer = call->importer;
    Node *condition = condition_of(call, true);
    const Cell *known = demand_cells(importer, condition);
    if (known && !known->size) {
        take_branch(call, known->number.integer);
        return NULL;
    }
    refuse_in_layer(call, "an If that the call decides");
    if (facts_of(importer, condition).from_inputs) {
        take_both_branches(importer, call);
    } else if (!try_quietly(importer, take_both_branches, call)) {
        bool branch = is_taken_as_single(importer);
        check_at_run_time(
            importer, condition_of(call, !branch),
            "has sizes that choose a branch of another shape; -D AXIS=LENGTH fixes them");
        take_branch(call, branch);
    }
    return NULL;
}

// ---- Functions ----

static bool is_same_text(const char *left, const char *right)
{
    return strcmp(left ? left : "", right ? right : "") == 0;
}

const Onnx__FunctionProto *called_function(const Importer *importer, const Onnx__NodeProto *node)
{
    for (size_t i = 0; i < importer->model->n_functions; i++) {
        const Onnx__FunctionProto *function = importer->model->functions[i];
        if (is_same_text(function->name, node->op_type) &&
            is_same_text(function->domain, node->domain))
            return function;
    }
    return NULL;
}

// These fields are newer than some packaged versions of onnx.proto, and change what a call means.
static void check_function(Importer *importer, const Onnx__FunctionProto *function)
{
    enum { ATTRIBUTE_DEFAULTS = 11, OVERLOAD = 13 };
    for (unsigned i = 0; i < function->base.n_unknown_fields; i++) {
        const ProtobufCMessageUnknownField *field = &function->base.unknown_fields[i];
        if (field->tag == ATTRIBUTE_DEFAULTS || (field->tag == OVERLOAD && field->len > 1))
            refuse(importer, "functions with overloads or default attributes are not supported; "
                             "onnx.inliner can remove them");
    }
}

static Node *import_function(OnnxCall *call)
{
    Importer *importer = call->importer;
    const Onnx__FunctionProto *function = called_function(importer, call->node);
    check_function(importer, function);
    check_result_count(call, function->n_output);
    if (call->node->n_input > function->n_input)
        refuse(importer, "it has more inputs than its function");
    Scope *scope = open_scope(importer, call->scope, NULL);
    scope->outer = NULL;
    scope->caller = call->node;
    scope->callers_scope = call->scope;
    scope->prefix = arena_format(importer->arena, "%s/", call->builder->origin.layer);
    scope->opset = find_opset(importer, function->n_opset_import, function->opset_import);
    for (int i = 0; i < (int)function->n_input; i++)
        define_value(importer, scope, function->input[i],
                     i < call->operand_count && is_imported(call->operands[i])
                         ? call->operands[i]
                         : (OnnxValue){.is_left_out = true});
    import_nodes(importer, scope, function->n_node, function->node);
    for (size_t i = 0; i < call->node->n_output; i++)
        call->results[i] = find_value(importer, scope, function->output[i]);
    return NULL;
}

const Operator *function_operator(const Importer *importer, const Onnx__NodeProto *node)
{
    static const Operator row = {
        "the function", import_function, TAKES_SEQUENCES, 0, MANY, NULL, 0};
    return called_function(importer, node) ? &row : NULL;
}

const Operator control_operators[] = {
    {"If", import_if, TAKES_ANY, 1, 1, "then_branch else_branch", 0},
    {0},
};
