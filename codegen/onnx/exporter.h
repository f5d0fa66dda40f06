// What the exporter's files share. An ONNX value is known by its name.
//
// Every node of the IR is written, each with its own shape and order of axes. A standard operator
// that stands for several nodes is matched at the last of them, and reads past the others, whose
// operations are dropped at the end if nothing else needs them.
#pragma once

#include "ir/tensor/recurrence.h"
#include "support/diagnostics.h"

#include <onnx.pb-c.h>

// The operators used here have one form in both. The later is only for files that hold Attention.
enum { USUAL_OPSET = 18, ATTENTION_OPSET = 23 };

typedef LIST(Onnx__NodeProto *) OperationList;
typedef LIST(Onnx__ValueInfoProto *) PortList;

typedef struct {
    OperationList operations;
    PortList inputs, outputs;
} OnnxGraph;

typedef struct {
    Arena *arena;
    Module *module;
    Function *function;
    Diagnostics *diagnostics;
    Origin origin; // of the node being written
    int opset;

    OnnxGraph main, *graph; // the second is the one being written: `main`, or a Scan's body
    LIST(Onnx__TensorProto *) initializers;
    Table names;     // each one that is taken, with the last number that was put after it
    Table values;    // by node or variable
    Table sizes;     // by size
    Table constants; // by their text
} Exporter;

// ---- Messages (graph.c) ----

// `wanted`, with a number after it if it is taken.
const char *claim_name(Exporter *exporter, const char *wanted);
// An input that is left out is "".
Onnx__NodeProto *add_operation(Exporter *exporter, const char *type, const char *const *inputs,
                               size_t input_count, size_t output_count);
// Adds an operation, and gives its one result.
#define APPLY(exporter, type, ...)                                              \
    ((const char *)add_operation(exporter, type, (const char *[]){__VA_ARGS__}, \
                                 COUNT_OF(((const char *[]){__VA_ARGS__})), 1)  \
         ->output[0])

// These give an attribute to the latest operation.
void set_integer(Exporter *exporter, const char *name, int64_t value);
void set_integers(Exporter *exporter, const char *name, const int64_t *values, int count);
void set_real(Exporter *exporter, const char *name, double value);
void set_text(Exporter *exporter, const char *name, const char *text);
void set_graph(Exporter *exporter, const char *name, const OnnxGraph *graph);

void add_port(Exporter *exporter, PortList *ports, const char *name, Element element,
              const Shape *shape);
// The model's own. One that is stored in 8 or 16 bits has that type, and is cast.
void add_input_port(Exporter *exporter, const Variable *input);
void add_output_port(Exporter *exporter, const Variable *output, const char *value);
void add_initializer(Exporter *exporter, const char *name, Element element, const Shape *shape,
                     const void *data);
const char *write_number(Exporter *exporter, Element element, Number number);
const char *write_scalar(Exporter *exporter, Element element, double value);
const char *write_integers(Exporter *exporter, const int64_t *values, int count);
const char *write_integer(Exporter *exporter, int64_t value); // as a list of one
const char *write_cast(Exporter *exporter, const char *value, Element from, Element to);
// The main graph, without what its outputs do not need.
Onnx__GraphProto *finish_graph(Exporter *exporter);

// ---- Sizes (sizes.c) ----

// A list of one i64.
const char *write_size(Exporter *exporter, const Size *size);
const char *write_sizes(Exporter *exporter, const Size *const *sizes, int count);
// An i64 for each point of the domain, in a tensor that broadcasts to it.
const char *write_index(Exporter *exporter, const Size *index, const Shape *domain);
const char *write_reshape(Exporter *exporter, const char *value, const Shape *from,
                          const Shape *to);
const char *write_expand(Exporter *exporter, const char *value, const Shape *to);

// ---- Index maps (views.c) ----

// Some axes of a domain, which is the space that an index map's indices range over.
typedef struct {
    int count;
    int items[MAX_RANK];
} Axes;

// A value whose axis d runs along the domain's axes[d]. Those of extent 1 may have NO_AXIS.
typedef struct {
    const char *name;
    Shape shape;
    int axes[MAX_RANK];
} Placed;
enum { NO_AXIS = -1 };

Axes axes_in(unsigned bits);
Axes axes_joined(Axes first, Axes second);
Shape shape_along(const Shape *domain, Axes axes);
const Size *count_along(const Exporter *exporter, const Shape *domain, Axes axes);
// A bit for each axis that the index involves.
unsigned axes_of_index(const Size *index);
unsigned axes_of_placed(const Placed *placed);
Placed place(const char *value, const Shape *domain, Axes axes);
// The operand through the map, not yet repeated along the axes that the map ignores.
Placed read_through(Exporter *exporter, const Node *operand, const IndexMap *map,
                    const Shape *domain, Number fill);
// With these axes in this order, repeated along those that it lacks, and then reshaped.
const char *arrange(Exporter *exporter, Placed placed, const Shape *domain, Axes order,
                    const Shape *shape);
// With all the axes that `shape` has, which are the domain's first.
const char *arrange_as(Exporter *exporter, Placed placed, const Shape *shape);
const char *write_transpose(Exporter *exporter, const char *value, const int64_t *order, int rank);
const char *write_slice(Exporter *exporter, const char *value, int axis, const Size *start,
                        const Size *end);
const char *write_reversed(Exporter *exporter, const char *value, int axis);

// ---- Nodes. Those that start with `try` give NULL where they do not apply. ----

// nodes.c
const char *value_of(const Exporter *exporter, const Node *node);
// The reverse: a load, of no variable and in no function, that stands for a value.
Node *node_for(Exporter *exporter, const char *value, Element element, Shape shape);
void write_node(Exporter *exporter, const Node *node);
// Reports the node being written, and gives a name to go on with.
const char *refuse_node(Exporter *exporter, const char *cause);
bool is_number(const Node *node, double value);

// products.c. `bias` is NULL, or a vector to add along the result's axis 1.
Shape domain_of_contract(const Node *contract);
const char *try_gemm(Exporter *exporter, const Node *contract, const char *bias);
const char *write_matmul(Exporter *exporter, const Node *contract);

// windows.c
const char *try_convolution(Exporter *exporter, const Node *contract, const char *bias);
const char *try_pool(Exporter *exporter, const Node *reduce);

// indexing.c
const char *write_gather(Exporter *exporter, const Node *gather);
const char *write_scatter(Exporter *exporter, const Node *scatter);

// attention.c
const char *try_softmax(Exporter *exporter, const Node *node);
const char *write_attention(Exporter *exporter, const Node *attend);

// scans.c and cells.c. `leaving` holds the recurrence's nodes that others read.
const char *write_delay(Exporter *exporter, const Node *scan);
void write_scan(Exporter *exporter, const Recurrences *found, const Recurrence *recurrence,
                NodeList leaving);
const char *try_cell(Exporter *exporter, const Recurrence *recurrence, const Node *hidden);
