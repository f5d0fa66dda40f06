// An operator's row in the tables, and what its function may ask of the node. Everything here
// refuses the node rather than return something unfit.
#pragma once

#include "frontend/onnx/importer.h"

typedef struct Operator Operator;

// One node being imported.
typedef struct {
    Importer *importer;
    Builder *builder;
    const Operator *row;
    const Onnx__NodeProto *node;
    const Scope *scope;
    int64_t opset;
    int operand_count;
    const OnnxValue *operands; // one that is left out has no node
    OnnxValue *results;
    const Narrow
        *narrow;   // of the results that are held as it is; starts as the first such operand's
    StoredAs half; // of the results that are floats; starts as the first float operand's
} OnnxCall;

// What the first operand may hold. The last three admit the narrow integers. TAKES_ANY is for
// operators that move, choose and compare values, or that see to overflow themselves.
typedef enum {
    TAKES_FLOATS,
    TAKES_NUMBERS,
    TAKES_BOOLS,
    TAKES_INTEGERS,
    TAKES_ANY,
    TAKES_SEQUENCES
} Takes;

enum { MANY = INT32_MAX };

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that rows read best
struct Operator {
    const char *name;                // after its domain, unless that is the standard one
    Node *(*import)(OnnxCall *call); // returns the first result, or NULL if it has set them all
    Takes takes;
    int least, most;        // operands
    const char *attributes; // all that it understands, between spaces
    int variant;            // for a function that serves several rows
};

// One table for each file in operators/. Each ends with a null name.
// clang-format off
#define FAMILIES(X) \
    X(activation) X(attention) X(bit) X(classical) X(constant) X(control) X(einsum) \
    X(elementwise) X(fused) X(indexing) X(loop) X(loss) X(norm) X(product) X(quantized) \
    X(random) X(ranking) X(recurrent) X(reduction) X(resize) X(rotary) X(sampling) X(selection) \
    X(sequence) X(shaping) X(signal) X(slicing) X(suppression) X(window)
// clang-format on
#define AS_DECLARATION(family) extern const Operator family##_operators[];
FAMILIES(AS_DECLARATION)

// An array of nodes and its length, as two arguments.
#define NODES(...) (Node *[]){__VA_ARGS__}, COUNT_OF(((Node *[]){__VA_ARGS__}))

typedef struct {
    const char *name;
    int64_t value;
} Setting;

// The first result of a standard operator on other operands. It sees the node's attributes, and
// before those the integer `settings`, which are NULL or end with a null name.
Node *delegate(const OnnxCall *call, const char *name, const Setting *settings,
               Node *const *operands, size_t count);
#define SETTINGS(...) ((const Setting[]){__VA_ARGS__, {0}})

// The nodes of the model's own function that a node calls, or NULL.
const Onnx__FunctionProto *called_function(const Importer *importer, const Onnx__NodeProto *node);
// Stands for a node that calls one of the model's own functions; NULL if there is no such function.
const Operator *function_operator(const Importer *importer, const Onnx__NodeProto *node);

// Records a node that has been imported (tuning/survey.c).
void survey_node(const OnnxCall *call, size_t number);

// ---- Operands and results ----

bool has_operand(const OnnxCall *call, int position);
Node *operand(const OnnxCall *call, int position);
Node *operand_or_null(const OnnxCall *call, int position);
// One with the element type of `model`.
Node *operand_like(const OnnxCall *call, int position, const Node *model);
// The same, of exactly this shape; NULL if it is left out.
Node *shaped_operand(const OnnxCall *call, int position, const Node *model, Shape shape);
// One with a single element, as a scalar.
Node *scalar_operand(const OnnxCall *call, int position);
Node *operand_of_rank(const OnnxCall *call, int position, int least, int most);

// The type with that number in TensorProto.DataType, which the results then have.
Type result_type(OnnxCall *call, int64_t code);
bool wants_result(const OnnxCall *call, int position);
void set_result(const OnnxCall *call, int position, Node *node);

// ---- Operands that must be known when compiling ----

typedef LIST(int64_t) IntegerList;
typedef LIST(double) RealList;

const Cell *require_known(const OnnxCall *call, int position);
// Integers, which may depend on the run-time sizes. Those beyond ±2^40 are cut to that.
SizeList known_sizes(const OnnxCall *call, int position);
// These two take an operand of one element.
const Size *known_size(const OnnxCall *call, int position);
int64_t known_integer(const OnnxCall *call, int position);
IntegerList known_integers(const OnnxCall *call, int position);
// Of an operand that is a short list, whose items need not be known.
int64_t count_items(const OnnxCall *call, int position);
// As known_sizes, but the call finds those that are not known.
SizeList operand_lengths(const OnnxCall *call, int position);
// Its lengths may also be left to the call, though not its rank.
Shape known_shape(const OnnxCall *call, int position);
RealList known_reals(const OnnxCall *call, int position);
// A list that was the attribute `name` before it became an operand in the opset `since`. It is
// empty if it is not given.
SizeList moved_sizes(const OnnxCall *call, const char *name, int position, int64_t since);
IntegerList moved_integers(const OnnxCall *call, const char *name, int position, int64_t since);

// ---- Attributes ----

// NULL if the node does not have it.
const Onnx__AttributeProto *find_attribute(const OnnxCall *call, const char *name,
                                           Onnx__AttributeProto__AttributeType type);
#define ATTRIBUTE(call, name, type) \
    find_attribute(call, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##type)

int64_t integer_attribute(const OnnxCall *call, const char *name, int64_t fallback);
int64_t required_integer(const OnnxCall *call, const char *name);
double real_attribute(const OnnxCall *call, const char *name, double fallback);
const char *bytes_text(const OnnxCall *call, ProtobufCBinaryData bytes);
const char *text_attribute(const OnnxCall *call, const char *name, const char *fallback);
// The place of its text among the words of `choices`, of which the first is the default.
int choice_attribute(const OnnxCall *call, const char *name, const char *choices);
IntegerList integers_attribute(const OnnxCall *call, const char *name);
RealList reals_attribute(const OnnxCall *call, const char *name);
// The place of `word` among words between spaces, or -1.
int find_word(const char *words, const char *word);

// ---- Axes ----

// Negative ones count from the end.
int resolve_axis(const OnnxCall *call, int64_t axis, int rank);
int axis_attribute(const OnnxCall *call, int64_t fallback, int rank);
// Distinct axes, as bits.
unsigned resolve_axes(const OnnxCall *call, IntegerList axes, int rank);
// The same in their order, or every axis if there are none.
IntegerList listed_axes(const OnnxCall *call, IntegerList axes, int rank);
// The axes [begin, end), as bits.
unsigned axis_range(int begin, int end);

// ---- Shared between the families ----

// For operators whose weights a layer could not follow, or that keep state.
void refuse_in_layer(const OnnxCall *call, const char *what);
const Onnx__GraphProto *graph_attribute(const OnnxCall *call, const char *name);
// The outputs of a branch or of one turn of a loop. NULL if any depends on a refused node.
OnnxValue *import_body(const OnnxCall *call, const Onnx__GraphProto *graph, const OnnxValue *inputs,
                       size_t count);
// Until the node is done, checks apply only where the scalar is true too.
void add_guard(Importer *importer, Node *condition);

#define UNHELD_RESULT "has an unsigned result below 0 or past 2^62, which is not supported"
// An integer as the narrow type holds it, which is by its low bits.
Node *wrap_integer(const OnnxCall *call, Node *x, const Narrow *narrow);
Node *build_ceiling(Builder *builder, Node *x);
// Of integers.
Node *build_remainder(Builder *builder, Node *x, Node *divisor, bool sign_of_divisor);
// build_contract, with the weights put on the right whichever side they came on.
Node *build_product(Importer *importer, Node *left, IndexMap left_map, Node *right,
                    IndexMap right_map, Shape shape, Shape summed);
Node *build_is_nan(Builder *builder, Node *x);
// The least or greatest of the `positions` at which x has its `extreme` along the axes.
Node *build_position_of(Builder *builder, Node *x, Node *extreme, Node *positions, unsigned axes,
                        Combiner choice);
// [batch, steps, features] as [batch, heads, steps, depth], with the heads that the attribute
// gives. What has four axes stays as it is.
Node *split_into_heads(const OnnxCall *call, Node *x, const char *attribute);
Node *join_heads(const OnnxCall *call, Node *x);
// The indices along an axis of that length, with the negative ones counted from its end.
Node *checked_indices(Importer *importer, Node *indices, const Size *length);
// The same tensor, but with one zero along the axis if that is empty, so that a gather can read it.
Node *with_spare_element(Importer *importer, Node *x, int axis);
// result[…, i, …] = x[…, indices[i], …], for indices that are in range and of any rank.
Node *build_take(Importer *importer, Node *x, int axis, Node *indices);
// Reports, at each call, what `message` says of a sample for which is_bad has a true element.
void check_at_run_time(Importer *importer, Node *is_bad, const char *message);
