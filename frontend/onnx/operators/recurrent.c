// RNN, GRU and LSTM. Values keep the order of X's axes: [time, batch, features] or, with layout 1,
// [batch, time, features]. The equations of a step are the prelude's.
#include "frontend/onnx/formulas.h"
#include "ir/tensor/layers.h"

enum { X, W, R, B, LENGTHS, INITIAL_H, INITIAL_C, PEEPHOLES }; // the operands
enum { FEATURES = 2, MOST_ACTIVATIONS = 3, MOST_STATES = 2 };

typedef enum { CELL_RNN, CELL_GRU, CELL_LSTM } CellKind;

// One direction of a layer.
typedef struct {
    const OnnxCall *call;
    Builder *builder;
    int time_axis, direction, direction_count;
    bool reverse;
    Shape shape; // of a state at every step
    int64_t hidden, gates;
    Activation activations[MOST_ACTIVATIONS];
    Node *projected; // the input's share of every gate
    Node *recurrent_weights, *recurrent_bias;
    Node *present; // whether each step lies within its sample's length; NULL if all do
    Node *before[MOST_STATES], *after[MOST_STATES];
} Run;

// This direction's part of an operand whose first axis is the direction; NULL if it is left out.
static Node *own_part(const Run *run, int position, Shape shape)
{
    Importer *importer = run->call->importer;
    Shape whole = SHAPE(fixed_size(importer, run->direction_count));
    IndexMap map = INDEX_MAP(fixed_size(importer, run->direction));
    for (int d = 0; d < shape.rank; d++) {
        shape_append(&whole, shape.extents[d]);
        map.index[map.rank++] = axis_size(importer, d);
    }
    Node *node = shaped_operand(run->call, position, operand(run->call, X), whole);
    return node ? build_view(run->builder, node, shape, map, 0) : NULL;
}

// Gates [first, first + count) of something that has them all along `axis`.
static Node *take_gates(const Run *run, Node *all, int axis, int64_t first, int64_t count)
{
    const Importer *importer = run->call->importer;
    return build_slice(run->builder, all, axis, fixed_size(importer, first * run->hidden),
                       fixed_size(importer, count * run->hidden));
}

static Node *gate(const Run *run, Node *all, int64_t number)
{
    return take_gates(run, all, FEATURES, number, 1);
}

static Node *add_vector(const Run *run, Node *x, Node *vector)
{
    return vector ? build_add(run->builder, x, raise_rank(run->call->importer, vector, 3)) : x;
}

static Node *project(const Run *run, Node *x, Node *weights)
{
    const Importer *importer = run->call->importer;
    const Size *feature = axis_size(importer, FEATURES), *summed = axis_size(importer, 3);
    Shape shape = x->shape;
    shape.extents[FEATURES] = weights->shape.extents[0];
    check_shape(run->call->importer, &shape);
    return build_contract(
        run->builder, x, INDEX_MAP(axis_size(importer, 0), axis_size(importer, 1), summed), weights,
        INDEX_MAP(feature, summed), shape, SHAPE(x->shape.extents[FEATURES]));
}

// ---- The cells ----

static Node *recurrent_share(const Run *run)
{
    return project(run, run->before[0], run->recurrent_weights);
}

static void step_simple(Run *run)
{
    Argument arguments[] = {{.node = run->projected},
                            {.node = recurrent_share(run)},
                            {.activation = run->activations[0]}};
    run->after[0] = apply_formula(run->call, "_simple_step", arguments, COUNT_OF(arguments));
}

// The reset gate scales either the state, or its product with the candidate's weights.
static void step_gru(Run *run)
{
    enum { UPDATE, RESET, CANDIDATE };
    const OnnxCall *call = run->call;
    Builder *builder = run->builder;
    Node *h = run->before[0];
    bool resets_last = integer_attribute(call, "linear_before_reset", 0);
    Node *recurrent =
        project(run, h, take_gates(run, run->recurrent_weights, 0, 0, 2 + resets_last));
    Node *gates[CANDIDATE];
    for (int i = 0; i < CANDIDATE; i++)
        gates[i] = apply_activation(
            call, run->activations[0],
            build_add(builder, gate(run, recurrent, i), gate(run, run->projected, i)));
    Node *kept = resets_last ? gate(run, recurrent, CANDIDATE)
                             : project(run, build_multiply(builder, gates[RESET], h),
                                       take_gates(run, run->recurrent_weights, 0, CANDIDATE, 1));
    Argument arguments[] = {{.node = h},
                            {.node = resets_last ? gates[RESET] : plain_number(call, 1)},
                            {.node = gates[UPDATE]},
                            {.node = gate(run, run->projected, CANDIDATE)},
                            {.node = add_vector(run, kept, run->recurrent_bias)},
                            {.activation = run->activations[1]}};
    run->after[0] = apply_formula(call, "_gru_step", arguments, COUNT_OF(arguments));
}

static Node *peeping_gate(const Run *run, Node *gates, int number, Node *peepholes, Node *c)
{
    Node *sum = gate(run, gates, number);
    if (peepholes) {
        Node *weights =
            raise_rank(run->call->importer, take_gates(run, peepholes, 0, number, 1), 3);
        sum = build_add(run->builder, sum, build_multiply(run->builder, c, weights));
    }
    return apply_activation(run->call, run->activations[0], sum);
}

static void step_lstm(Run *run)
{
    enum { INPUT, OUTPUT, FORGET, CANDIDATE };
    const OnnxCall *call = run->call;
    Builder *builder = run->builder;
    Node *peepholes = own_part(run, PEEPHOLES, SHAPE(fixed_size(call->importer, 3 * run->hidden)));
    Node *gates = build_add(builder, recurrent_share(run), run->projected), *c = run->before[1];
    Node *input = peeping_gate(run, gates, INPUT, peepholes, c);
    Node *forget = integer_attribute(call, "input_forget", 0)
                       ? build_subtract(builder, build_constant(builder, c->element, 1), input)
                       : peeping_gate(run, gates, FORGET, peepholes, c);
    Argument memory[] = {{.node = c},
                         {.node = input},
                         {.node = forget},
                         {.node = gate(run, gates, CANDIDATE)},
                         {.activation = run->activations[1]}};
    c = run->after[1] = apply_formula(call, "_lstm_memory", memory, COUNT_OF(memory));
    Argument output[] = {{.node = c},
                         {.node = peeping_gate(run, gates, OUTPUT, peepholes, c)},
                         {.activation = run->activations[2]}};
    run->after[0] = apply_formula(call, "_lstm_output", output, COUNT_OF(output));
}

// ---- One direction ----

// The two biases are one, but for the candidate's in a GRU, which the reset gate may scale.
static void project_input(Run *run, CellKind kind)
{
    Importer *importer = run->call->importer;
    Node *x = operand(run->call, X);
    const Size *rows = fixed_size(importer, run->gates * run->hidden);
    operand(run->call, W), operand(run->call, R);
    run->projected = project(run, x, own_part(run, W, SHAPE(rows, x->shape.extents[FEATURES])));
    run->recurrent_weights = own_part(run, R, SHAPE(rows, run->shape.extents[FEATURES]));
    Node *biases = own_part(run, B, SHAPE(size_times(rows, 2)));
    if (!biases)
        return;
    Node *second = take_gates(run, biases, 0, run->gates, run->gates);
    if (kind == CELL_GRU) {
        run->recurrent_bias = take_gates(run, second, 0, 2, 1);
        second = take_gates(run, take_gates(run, second, 0, 0, 2), 0, 0, 3); // zeros at the end
    }
    Node *first = take_gates(run, biases, 0, 0, run->gates);
    run->projected = add_vector(run, run->projected, build_add(run->builder, first, second));
}

// The initial states have the direction where the others have time.
static Node *open_state(const Run *run, int position)
{
    Importer *importer = run->call->importer;
    Node *x = operand(run->call, X);
    Shape shape = run->shape;
    shape.extents[run->time_axis] = fixed_size(importer, run->direction_count);
    Node *initial = shaped_operand(run->call, position, x, shape);
    initial = initial ? build_slice(run->builder, initial, run->time_axis,
                                    fixed_size(importer, run->direction), fixed_size(importer, 1))
                      : build_constant(run->builder, x->element, 0);
    if (size_is(run->shape.extents[run->time_axis], 1))
        return build_broadcast(run->builder, initial, run->shape);
    return build_scan(run->builder, initial, run->shape, run->time_axis, run->reverse);
}

// Past its length a sample keeps its state, so a reverse run starts at its last real step.
static void run_direction(Run *run, CellKind kind)
{
    int state_count = kind == CELL_LSTM ? 2 : 1;
    project_input(run, kind);
    for (int i = 0; i < state_count; i++)
        run->before[i] = open_state(run, INITIAL_H + i);
    switch (kind) {
    case CELL_RNN:
        step_simple(run);
        break;
    case CELL_GRU:
        step_gru(run);
        break;
    case CELL_LSTM:
        step_lstm(run);
        break;
    }
    for (int i = 0; i < state_count; i++) {
        if (run->present)
            run->after[i] = build_select(run->builder, run->present, run->after[i], run->before[i]);
        if (run->before[i]->opcode == OP_SCAN)
            scan_set_next(run->before[i], run->after[i]);
    }
}

// Result 0 is the output at every step, and the others are the final states. Those of an
// empty sequence are zeros, as in ONNX Runtime.
static Node *direction_result(const Run *run, int result)
{
    Importer *importer = run->call->importer;
    if (result == 0)
        return insert_axes(importer,
                           build_where_present(run->builder, run->present, run->after[0], 0),
                           2U << run->time_axis);
    const Size *last =
        run->reverse ? fixed_size(importer, 0) : size_plus(run->shape.extents[run->time_axis], -1);
    const Size *one = fixed_size(importer, 1);
    Node *has_steps = run->present ? build_slice(run->builder, run->present, run->time_axis,
                                                 fixed_size(importer, 0), one)
                                   : NULL;
    return build_where_present(
        run->builder, has_steps,
        build_slice(run->builder, run->after[result - 1], run->time_axis, last, one), 0);
}

// ---- The layer ----

static Node *find_presence(const Run *run)
{
    const OnnxCall *call = run->call;
    Builder *builder = run->builder;
    if (!has_operand(call, LENGTHS))
        return NULL;
    int batch_axis = !run->time_axis;
    Node *lengths = build_cast(builder, operand(call, LENGTHS), ELEMENT_I32);
    lengths =
        fit_shape(call->importer, lengths, SHAPE(run->shape.extents[batch_axis]), "the lengths");
    Node *time = build_size(builder, ELEMENT_I32, run->shape.extents[run->time_axis]);
    Node *is_long = build_binary(builder, OP_LESS, time, lengths);
    check_at_run_time(call->importer,
                      build_binary(builder, OP_MAXIMUM, is_long,
                                   build_with_constant(builder, OP_LESS, lengths, 0)),
                      "has a length below 0 or past the end of its sequence");
    Node *steps = build_positions(call->importer, ELEMENT_I32, run->shape, run->time_axis);
    return build_binary(builder, OP_LESS, steps, build_align(builder, lengths, 3, batch_axis));
}

static void read_activations(const OnnxCall *call, CellKind kind, Run *runs)
{
    static const char *const defaults[][MOST_ACTIVATIONS] = {
        [CELL_RNN] = {"Tanh"},
        [CELL_GRU] = {"Sigmoid", "Tanh"},
        [CELL_LSTM] = {"Sigmoid", "Tanh", "Tanh"}};
    size_t each = (size_t)kind + 1, count = each * (size_t)runs->direction_count;
    const Onnx__AttributeProto *names = ATTRIBUTE(call, "activations", STRINGS);
    if (names && names->n_strings < count)
        refuse(call->importer, "'activations' needs %zu names", count);
    RealList alphas = reals_attribute(call, "activation_alpha");
    RealList betas = reals_attribute(call, "activation_beta");
    for (size_t i = 0; i < count; i++) {
        const char *name = names ? bytes_text(call, names->strings[i]) : defaults[kind][i % each];
        Activation *activation = &runs[i / each].activations[i % each];
        *activation = find_activation(call, name, &alphas, &betas);
        if (ATTRIBUTE(call, "clip", FLOAT) && i % each < 2) // an LSTM's memory is not clipped
            activation->limit = plain_number(call, real_attribute(call, "clip", 0));
    }
}

static Run describe_layer(const OnnxCall *call, CellKind kind, bool both_ways)
{
    static const int gates[] = {[CELL_RNN] = 1, [CELL_GRU] = 3, [CELL_LSTM] = 4};
    const Size *hidden = operand_of_rank(call, R, 3, 3)->shape.extents[2];
    if (!size_is_constant(hidden) || hidden->constant < 1 ||
        integer_attribute(call, "hidden_size", hidden->constant) != hidden->constant)
        refuse(call->importer, "'hidden_size' disagrees with the recurrent weights");
    Run run = {call,
               call->builder,
               .time_axis = integer_attribute(call, "layout", 0) != 0,
               .direction_count = 1 + both_ways,
               .shape = operand_of_rank(call, X, 3, 3)->shape,
               .hidden = hidden->constant,
               .gates = gates[kind]};
    run.shape.extents[FEATURES] = hidden;
    run.present = find_presence(&run);
    return run;
}

static Node *import_recurrent(OnnxCall *call)
{
    enum { FORWARD, REVERSE, BOTH };
    CellKind kind = call->row->variant;
    int way = choice_attribute(call, "direction", "forward reverse bidirectional");
    Run runs[2] = {describe_layer(call, kind, way == BOTH)};
    runs[1] = runs[0];
    read_activations(call, kind, runs);
    int count = runs->direction_count;
    for (int i = 0; i < count; i++) {
        runs[i].direction = i;
        runs[i].reverse = i == 1 || way == REVERSE;
        run_direction(&runs[i], kind);
    }
    for (int result = kind == CELL_LSTM ? 2 : 1;; result--) {
        Node *parts[2];
        for (int i = 0; i < count; i++)
            parts[i] = direction_result(&runs[i], result);
        int axis = runs->time_axis + (result == 0);
        Node *whole = count == 1 ? parts[0] : build_concat(call->builder, parts, count, axis);
        if (result == 0)
            return whole;
        set_result(call, result, whole);
    }
}

#define COMMON                                                                        \
    "activation_alpha activation_beta activations clip direction hidden_size layout " \
    "output_sequence"

const Operator recurrent_operators[] = {
    {"RNN", import_recurrent, TAKES_FLOATS, 3, 6, COMMON, CELL_RNN},
    {"GRU", import_recurrent, TAKES_FLOATS, 3, 6, COMMON " linear_before_reset", CELL_GRU},
    {"LSTM", import_recurrent, TAKES_FLOATS, 3, 8, COMMON " input_forget", CELL_LSTM},
    {0},
};
