// Finds LSTM and GRU in a recurrence over [batch, features, time], by the formulas of the prelude.
#include "codegen/onnx/exporter.h"

enum { BATCH, FEATURE, TIME, CELL_RANK };
enum { LSTM_WRITE, LSTM_FORGET, LSTM_CANDIDATE, LSTM_READ, LSTM_GATES };
enum { GRU_RESET, GRU_UPDATE, GRU_CANDIDATE, GRU_GATES };

// weight · x + bias
typedef struct {
    const Node *x, *weight, *bias;
} Linear;

typedef struct {
    const char *type;
    int gate_count;
    int order[LSTM_GATES]; // the gates as ONNX has them
    Linear fresh, kept;    // of the input, and of the state
    const Node *memory;    // an LSTM's second state
} Cell;

// An operand, if the node has that opcode. NULL passes through, so that patterns can be chained.
static const Node *part(const Node *node, Opcode opcode, int which)
{
    return node && node->opcode == opcode ? node->operands[which] : NULL;
}

static bool has_map(const Node *node, int which, IndexMap map)
{
    const IndexMap *own = &node->maps[which];
    bool same = own->rank == map.rank;
    for (int d = 0; same && d < map.rank; d++)
        same = own->index[d] == map.index[d] && own->divisor[d] <= 1;
    return same;
}

// The tensor that has this node as the gate of that number among `count`, or NULL.
static const Node *gates_of(const Node *gate, int number, int count)
{
    const Node *gates = part(gate, OP_VIEW, 0);
    if (!gates || gate->shape.rank != CELL_RANK)
        return NULL;
    const Size *units = gate->shape.extents[FEATURE];
    IndexMap map = index_map_identity(units->pool, CELL_RANK);
    map.index[FEATURE] = size_add(map.index[FEATURE], size_times(units, number));
    Shape shape = gate->shape;
    shape.extents[FEATURE] = size_times(units, count);
    return has_map(gate, 0, map) && shape_equal(&gates->shape, &shape) ? gates : NULL;
}

static bool match_product(const Node *product, const Shape *gates, Linear *linear)
{
    if (!part(product, OP_CONTRACT, 0) || !shape_equal(&product->shape, gates) ||
        product->summed.rank != 1)
        return false;
    const Size *const *extents = gates->extents, *depth = product->summed.extents[0];
    SizePool *pool = depth->pool;
    const Size *summed = size_axis(pool, CELL_RANK);
    linear->x = product->operands[0];
    linear->weight = product->operands[1];
    return has_map(product, 0, INDEX_MAP(size_axis(pool, BATCH), summed, size_axis(pool, TIME))) &&
           has_map(product, 1, INDEX_MAP(size_axis(pool, FEATURE), summed)) &&
           shape_equal(&linear->x->shape, &SHAPE(extents[BATCH], depth, extents[TIME])) &&
           shape_equal(&linear->weight->shape, &SHAPE(extents[FEATURE], depth));
}

static bool match_linear(const Node *sum, const Shape *gates, Linear *linear)
{
    const Node *aligned = part(sum, OP_ADD, 1);
    const Size *count = gates->extents[FEATURE], *one = size_constant(count->pool, 1);
    linear->bias = part(aligned, OP_RESHAPE, 0);
    return linear->bias && shape_equal(&aligned->shape, &SHAPE(one, count, one)) &&
           linear->bias->shape.rank == 1 && match_product(sum->operands[0], gates, linear);
}

static const Node *lstm_gates(const Node *product, int which, Opcode squash, int number)
{
    return gates_of(part(part(product, OP_MULTIPLY, which), squash, 0), number, LSTM_GATES);
}

// c' = forget × c + write × tanh(candidate), and h' = read × tanh(c').
static bool match_lstm(const Node *hidden, Cell *cell)
{
    *cell =
        (Cell){"LSTM", LSTM_GATES, .order = {LSTM_WRITE, LSTM_READ, LSTM_FORGET, LSTM_CANDIDATE}};
    const Node *gates = lstm_gates(hidden, 0, OP_SIGMOID, LSTM_READ);
    const Node *memory = part(part(hidden, OP_MULTIPLY, 1), OP_TANH, 0);
    const Node *old = part(memory, OP_ADD, 0), *new = part(memory, OP_ADD, 1);
    cell->memory = part(old, OP_MULTIPLY, 1);
    return gates && lstm_gates(old, 0, OP_SIGMOID, LSTM_FORGET) == gates &&
           lstm_gates(new, 0, OP_SIGMOID, LSTM_WRITE) == gates &&
           lstm_gates(new, 1, OP_TANH, LSTM_CANDIDATE) == gates &&
           part(cell->memory, OP_SCAN, 1) == memory &&
           match_linear(part(gates, OP_ADD, 0), &gates->shape, &cell->fresh) &&
           match_product(part(gates, OP_ADD, 1), &gates->shape, &cell->kept);
}

static bool is_gru_gate(const Node *gate, int number, const Node *fresh, const Node *kept)
{
    const Node *sum = part(gate, OP_SIGMOID, 0);
    return gates_of(part(sum, OP_ADD, 0), number, GRU_GATES) == fresh &&
           gates_of(part(sum, OP_ADD, 1), number, GRU_GATES) == kept;
}

// candidate = tanh(fresh + reset × kept), and h' = candidate + update × (h − candidate).
static bool match_gru(const Node *hidden, Cell *cell)
{
    *cell = (Cell){"GRU", GRU_GATES, .order = {GRU_UPDATE, GRU_RESET, GRU_CANDIDATE}};
    const Node *candidate = part(hidden, OP_ADD, 0), *change = part(hidden, OP_ADD, 1);
    const Node *gap = part(change, OP_MULTIPLY, 1), *sum = part(candidate, OP_TANH, 0);
    const Node *gated = part(sum, OP_ADD, 1);
    const Node *fresh = gates_of(part(sum, OP_ADD, 0), GRU_CANDIDATE, GRU_GATES);
    const Node *kept = gates_of(part(gated, OP_MULTIPLY, 1), GRU_CANDIDATE, GRU_GATES);
    return fresh && kept && part(gap, OP_SUBTRACT, 1) == candidate &&
           is_gru_gate(part(gated, OP_MULTIPLY, 0), GRU_RESET, fresh, kept) &&
           is_gru_gate(part(change, OP_MULTIPLY, 0), GRU_UPDATE, fresh, kept) &&
           match_linear(fresh, &fresh->shape, &cell->fresh) &&
           match_linear(kept, &fresh->shape, &cell->kept) &&
           part(gap, OP_SUBTRACT, 0) == cell->kept.x;
}

// A weight or a bias with its gates in ONNX's order, after an axis for the one direction.
static const char *write_gates(Exporter *exporter, const Cell *cell, const Node *tensor)
{
    const Size *units = size_over(tensor->shape.extents[0], cell->gate_count);
    const char *gates[LSTM_GATES];
    for (int i = 0; i < cell->gate_count; i++)
        gates[i] =
            write_slice(exporter, value_of(exporter, tensor), 0, size_times(units, cell->order[i]),
                        size_times(units, cell->order[i] + 1));
    const char *joined =
        add_operation(exporter, "Concat", gates, (size_t)cell->gate_count, 1)->output[0];
    set_integer(exporter, "axis", 0);
    return APPLY(exporter, "Unsqueeze", joined, write_integer(exporter, 0));
}

static const char *write_biases(Exporter *exporter, const Cell *cell)
{
    const Size *count = cell->fresh.bias->shape.extents[0];
    const char *fresh = write_gates(exporter, cell, cell->fresh.bias);
    const char *kept = cell->kept.bias
                           ? write_gates(exporter, cell, cell->kept.bias)
                           : write_expand(exporter, write_scalar(exporter, ELEMENT_F32, 0),
                                          &SHAPE(size_constant(count->pool, 1), count));
    const char *both = APPLY(exporter, "Concat", fresh, kept);
    set_integer(exporter, "axis", 1);
    return both;
}

static const char *write_time_first(Exporter *exporter, const char *value)
{
    return write_transpose(exporter, value, (int64_t[]){TIME, BATCH, FEATURE}, CELL_RANK);
}

static const char *write_first_state(Exporter *exporter, const Node *scan)
{
    Shape shape = scan->shape;
    shape.extents[TIME] = size_constant(exporter->module->sizes, 1);
    return write_time_first(exporter,
                            write_expand(exporter, value_of(exporter, scan->operands[0]), &shape));
}

static bool is_state(const Node *node, const Node *hidden)
{
    return node->opcode == OP_SCAN && node->axis == TIME &&
           shape_equal(&node->shape, &hidden->shape);
}

// Whether the cell is the whole cycle, so that all else that it reads is already written.
static bool is_whole_cycle(const Exporter *exporter, const Cell *cell, const Node *hidden)
{
    const Node *read[] = {cell->fresh.x, cell->fresh.weight, cell->fresh.bias, cell->kept.weight,
                          cell->kept.bias};
    for (size_t i = 0; i < COUNT_OF(read); i++)
        if (read[i] && !table_get_pointer(&exporter->values, read[i]))
            return false;
    return part(cell->kept.x, OP_SCAN, 1) == hidden && is_state(cell->kept.x, hidden) &&
           (!cell->memory || is_state(cell->memory, hidden));
}

const char *try_cell(Exporter *exporter, const Recurrence *recurrence, const Node *hidden)
{
    Cell cell;
    if (hidden->element != ELEMENT_F32 ||
        (!match_lstm(hidden, &cell) && !match_gru(hidden, &cell)) ||
        !is_whole_cycle(exporter, &cell, hidden))
        return NULL;
    const Size *units = hidden->shape.extents[FEATURE];
    if (!size_is_constant(units) ||
        cell.kept.weight->shape.extents[0] != size_times(units, cell.gate_count))
        return NULL;
    enum { X, W, R, B, LENGTHS, FIRST_HIDDEN, FIRST_MEMORY, INPUT_COUNT };
    bool reverse = recurrence->scan->reverse;
    const char *inputs[INPUT_COUNT] = {[LENGTHS] = ""};
    inputs[X] = write_time_first(exporter, value_of(exporter, cell.fresh.x));
    if (reverse)
        inputs[X] = write_reversed(exporter, inputs[X], 0);
    inputs[W] = write_gates(exporter, &cell, cell.fresh.weight);
    inputs[R] = write_gates(exporter, &cell, cell.kept.weight);
    inputs[B] = write_biases(exporter, &cell);
    inputs[FIRST_HIDDEN] = write_first_state(exporter, cell.kept.x);
    if (cell.memory)
        inputs[FIRST_MEMORY] = write_first_state(exporter, cell.memory);
    const char *steps =
        add_operation(exporter, cell.type, inputs, cell.memory ? INPUT_COUNT : FIRST_MEMORY, 1)
            ->output[0];
    set_integer(exporter, "hidden_size", units->constant);
    if (!cell.memory)
        set_integer(exporter, "linear_before_reset", 1);
    steps = APPLY(exporter, "Squeeze", steps, write_integer(exporter, 1));
    if (reverse)
        steps = write_reversed(exporter, steps, 0);
    return write_transpose(exporter, steps, (int64_t[]){1, 2, 0}, CELL_RANK);
}
