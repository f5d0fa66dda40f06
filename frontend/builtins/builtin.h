// What a primitive is written with: a built-in that the prelude could not define. Each checks its
// arguments, adds layers to the graph, and gives them a function that lowers them.
//
// After an error a call is `failed`, its later errors are dropped, and the functions here return
// NULL or a harmless number. So a built-in takes all its arguments and then tests that once.
#pragma once

#include "frontend/check/value.h"
#include "frontend/graph/lowering.h"

#include <math.h>

typedef struct Expander Expander;
typedef struct Call Call;

// A table of these ends with a null name.
typedef struct {
    const char *name;
    const char *parameters; // "x, units, bias"; "..." first takes any number of values
    Value (*expand)(Call *call);
    int variant; // tells apart built-ins that share `expand`
} Builtin;

extern const Builtin arithmetic_builtins[], attention_builtins[], axis_builtins[], cell_builtins[],
    chance_builtins[], ctc_builtins[], gradient_builtins[], picking_builtins[],
    resampling_builtins[], linear_builtins[], loss_builtins[], statistic_builtins[],
    query_builtins[], onnx_builtins[], position_builtins[], preprocessor_builtins[],
    reduction_builtins[], sequence_builtins[], setting_builtins[], shape_builtins[],
    partial_builtins[], window_builtins[];

struct Call {
    Expander *expander;
    Arena *arena;
    Graph *graph;
    Diagnostics *diagnostics;
    const char *function; // the one that the user called, which may be in the prelude
    Site *site;
    Label *label;
    int variant;
    StringList parameters;
    ValueList arguments; // one for each parameter, and then the further ones
    bool failed;
};

// ---- Messages (messages.c) ----

void call_error(Call *call, Span span, const char *format, ...) PRINTF_LIKE(3, 4);
void call_warning(Call *call, const char *format, ...) PRINTF_LIKE(2, 3);
// Adds the operand's kind, shape and origin to the latest message.
void note_operand(Call *call, const Layer *operand);
// An error at the call, with that note and the fix, which may be NULL. Returns NULL.
Layer *reject_operand(Call *call, const Layer *operand, const char *fix, const char *format, ...)
    PRINTF_LIKE(4, 5);
// "dense needs `expected` for 'units', but gets …".
void reject_value(Call *call, Value value, const char *expected);

// ---- Arguments (arguments.c) ----

enum { REQUIRED = -1 }; // in place of a default

typedef enum { RANGE_ANY, RANGE_POSITIVE, RANGE_NONNEGATIVE, RANGE_UNIT, RANGE_BELOW_ONE } Range;

// Option words, each list ending with NULL.
extern const char *const padding_words[],
    *const axis_words[], *const dtype_words[], *const layout_words[],
                                                   *const initializer_words[],
                                                       *const border_words[],
                                                           *const sampling_words[];
bool is_option_word(const char *word);

bool is_given(const Call *call, const char *parameter);
// Those that "..." stands for.
ValueList further_arguments(const Call *call);
// Reports it if it was left out.
Value take(Call *call, const char *parameter);

// Which of the words the value is, or -1. `numbers_fit` says that the argument takes numbers too,
// so that a constant with a word's name is ambiguous.
int match_word(Call *call, Value value, const char *const *words, bool numbers_fit);
// Also reports any other value. `others` describes what else the argument takes, or is NULL.
int as_word(Call *call, Value value, const char *const *words, const char *others);
int64_t as_whole(Call *call, Value value, int64_t minimum);
// A whole number, `batch`, or a formula of run-time sizes.
const Size *as_extent(Call *call, Value value);
double as_real(Call *call, Value value, Range range);
bool as_flag(Call *call, Value value);
// One number for all `count` axes, or a list.
void as_sizes(Call *call, Value value, int64_t minimum, int count, int64_t *sizes);
const Initializer *as_initializer(Call *call, Value value);
// Numbers become scalars, and lists of numbers vectors.
Layer *as_tensor(Call *call, Value value);
// Whether it names axes by their numbers, and not by words.
bool is_axis_number(Call *call, Value value);
// The position of an axis in x, or -1.
int as_axis(Call *call, Value value, const Layer *x);

int64_t take_count(Call *call, const char *parameter, int64_t fallback);
double take_real(Call *call, const char *parameter, double fallback, Range range);
bool take_flag(Call *call, const char *parameter, bool fallback);
// A tensor, or a value of a kind from ff on.
Layer *take_shaped(Call *call, const char *parameter);
// Something with a batch and features. A tensor is taken by its rank.
Layer *take_data(Call *call, const char *parameter);
// The same, and not indices.
Layer *take_features(Call *call, const char *parameter);
Layer *require_reals(Call *call, Layer *x);
// For a call with the parameter `over`: a tensor stays one if that gives numbers.
Layer *take_along(Call *call, const char *parameter);
// The one axis that `over` gives.
int take_axis(Call *call, const Layer *x, int fallback);
// Refuses a tensor whose features might be its second axis or its last.
void check_features_are_plain(Call *call, const char *parameter);

// Several results of the call.
Value list_value(const Call *call, ValueList results);

// ---- Layers (layer.c) ----

// Leaves out null operands.
Layer *add_layer_over(Call *call, Lower *lower, Type type, Layer *const *operands, size_t count);
#define ADD_LAYER(call, lower, type, ...)                       \
    add_layer_over(call, lower, type, (Layer *[]){__VA_ARGS__}, \
                   COUNT_OF(((Layer *[]){__VA_ARGS__})))
// After adding a layer that only regroups steps as samples, or back: it is no operation.
void waive_operation(const Call *call);
// After adding a layer that draws random numbers: keeps its number from any other such layer.
void reserve_draws(const Call *call);
// A copy that lasts, for Layer.settings.
#define KEEP(call, variable) arena_copy((call)->arena, &(variable), sizeof(variable))

Layer *add_constant(Call *call, double number);
bool is_constant(const Layer *x);
// 1 in a training step, and else 0.
Layer *add_training_flag(Call *call);
// A layer that only moves the elements of x.
Layer *add_moved(Call *call, Lower *lower, Type type, Layer *x);
// Counts this much arithmetic for each element of `elements`.
void count_flops(Call *call, Layer *layer, const Layer *elements, int64_t each);

const Size *constant_size(const Call *call, int64_t value);
// As far as it is known by now.
const Size *extent_of(const Call *call, const Layer *x, int axis);
int64_t features_of(const Layer *x);
Type with_features(const Call *call, Type type, int64_t features);
// An ff type with x's batch and elements.
Type flat_type(const Call *call, const Layer *x, int64_t features);

// `message` follows the layer's name: "needs at least {right} steps, but gets {left}".
void require_at_least(Call *call, Layer *layer, const Size *left, const Size *right,
                      const char *message);
// Declares that x holds indices in [low, end), if it is an input or target.
void declare_range(Layer *x, const Size *low, const Size *end, const char *meaning);
// If x is a target, it is a label. Its range is declared unless some of it may be absent.
void declare_label(Call *call, Layer *x, int64_t classes, bool is_all_present);
// Refuses a tensor that is too large.
void check_elements(Call *call, const Type *type);
// Whether x may be combined across samples, which inside a cell means across steps too.
bool check_not_recurrent(Call *call, const Layer *x);
// Whether x has no mask. `what` is what the call would do: "flatten a masked sequence".
bool check_not_masked(Call *call, const Layer *x, const char *what);

// ---- Parameters (parameters.c) ----

// `init =` on the call overrides `initializer`.
Layer *add_parameter(Call *call, const char *name, Shape shape, Initializer initializer);
// Saved with the weights, but not trained.
Layer *add_statistic(Call *call, const char *name, Shape shape, double initial);
// The mean or deviation of a port's features.
Layer *add_fitted(Call *call, const Port *port, InitialKind kind);
Layer *add_vector(Call *call, const double *values, size_t count);
Initializer constant_initializer(double value);
bool call_is_frozen(const Call *call);

// ---- Kinds (preprocessors.c). Each passes NULL on. ----

// Whether a tensor's first axis counts samples, or has extent 1 in their place.
bool has_batch(const Call *call, const Layer *tensor);
// Whether x is a tensor of one axis that lines up with the features.
bool is_vector(const Call *call, const Layer *x);
// By its rank, or KIND_TENSOR if it has none.
Kind kind_taken_as(const Call *call, const Layer *tensor);
Layer *to_data(Call *call, Layer *x);
// The same elements, with the axes of the default layout.
Layer *to_tensor(Call *call, Layer *x);
Layer *to_real(Call *call, Layer *x);
// As i32 if it holds whole numbers; else x itself.
Layer *to_indices(Call *call, Layer *x);
Layer *to_sequence(Call *call, Layer *x);
Layer *to_image(Call *call, Layer *x, Kind kind);
// An rnn value as ff, step by step, and back. Unless `inserted`, they are part of the call.
Layer *to_steps(Call *call, Layer *x, bool inserted);
Layer *from_steps(Call *call, Layer *x, bool inserted);
Layer *to_flat(Call *call, Layer *image);
// An ff value or a vector as the kind of `like`, which is no lower.
Layer *to_kind_of(Call *call, Layer *x, Layer *like);
// A vector as an ff value with a batch of 1.
Layer *vector_to_ff(Call *call, Layer *vector);
// Whether x is an ff value repeated along axes whose size is left open.
bool is_open_repeat(const Layer *x);

// ---- Steps as samples (folds.c) ----

const Size *fold_rows(const Call *call, const Fold *fold);
// The fold of the steps that a value of KIND_STEP has.
const Fold *fold_of_steps(Call *call, const Layer *steps);
// Such a value as ff, with a sample for each step, and back.
Layer *fold_steps(Call *call, Layer *steps, const Fold *fold);
Layer *unfold_to_steps(Call *call, Layer *x, const Fold *fold);
// y as steps like those, if it is ff with a sample for each of them; else y itself.
Layer *to_steps_like(Call *call, Layer *y, const Layer *steps);
// [batch, time, …], for a value of this shape that has the fold's rows.
Shape unfolded_shape(const Lowering *at, const Fold *fold, const Shape *shape);
// Whether x has a sample for each step.
bool is_folded(const Call *call, const Layer *x, const Fold *fold);
// Where the values mix steps with what has no place for them, folds the former, and repeats at
// every step what comes from outside. With `always`, steps are folded in any case.
void line_up_steps(Call *call, ValueList values, bool always);
// The value that x is such a copy of, or x itself.
Layer *before_lining_up(Layer *x);

// ---- Merges (merge.c) ----

typedef enum {
    MERGE_ELEMENTWISE, // sizes of 1 broadcast
    MERGE_CONCAT,      // features may differ
    MERGE_LOSS,        // nothing is converted; features may differ, and the loss checks them
} MergeRule;

// Converts the operands to one kind and mask, and adds a layer over them with their common shape.
Layer *add_merge(Call *call, Lower *lower, MergeRule rule, Layer *const *operands, size_t count);

// The same for operands that may differ along the axis, which is left to the caller, as the mask
// is.
Layer *add_join(Call *call, Lower *lower, LayerList operands, int axis);

// ---- What one family of layers offers the others ----

// A tensor of real numbers and fixed sizes. `axes` describes them: "[out, in]".
Layer *take_weights(Call *call, const char *parameter, int rank, const char *axes);
// The argument `bias`, with that many elements; NULL if it is left out.
Layer *take_bias_for(Call *call, int64_t count);
Layer *add_concat(Call *call, Layer *const *operands, size_t count);
// The same elements, in the row-major order of the default layouts.
Layer *add_reshape(Call *call, Layer *x, Type type);
// x, with the steps that are absent in `like` absent too.
Layer *add_mask_like(Call *call, Layer *x, Layer *like);
const Mask *derive_mask(Call *call, const Mask *mask, int64_t offset, int64_t stride,
                        int64_t factor);
// Such as `+` or `and`. Takes NULL too.
bool is_operator(const Builtin *builtin);
// Whether x is that operation on its operands, in real numbers.
bool is_operation(const Layer *x, Opcode opcode);
// A layer that gives lesser < greater, or the same with <= or ==.
typedef struct {
    Opcode opcode;
    Layer *lesser, *greater; // NULL if it does anything else
} Ordering;

Ordering ordering_of(const Layer *x);
bool is_noise(const Layer *x);
// Reports the samples of the first operand whose mask leaves them fewer steps.
void lower_shortest(Lowering *at, int64_t shortest);
// Refuses the batch where a mask, or the steps of a partial call, tie each sample to its place in
// it.
bool check_axis(Call *call, const Layer *x, int axis);
// The accuracy of the first output that has a feature for each of the labels' classes, or NULL.
Layer *add_judge(Call *call, const Port *labels);
// The axes that `over` gives, as bits.
unsigned take_axes(Call *call, const Layer *x);
// An rnn value, within each sample's length. Passes NULL on.
Layer *reverse_steps(Call *call, Layer *x);
// The scores that x is the softmax of, over features, or the sigmoid of; or NULL.
Layer *softmax_scores(const Layer *x);
Layer *sigmoid_scores(const Layer *x);
// Whether x is a `linear` whose weights are [out, in].
bool is_plain_linear(const Layer *x);
// The product of such a layer, if its operand comes straight from `attend`; or NULL.
Node *lower_projected_heads(Lowering *at);
// This layer's random numbers in this training step, one for each of the counters.
Node *lower_draws(Lowering *at, Node *counters);
// x, or 0 at that rate by the draws, and scaled to keep its mean.
Node *lower_dropped(Lowering *at, Node *draws, Node *x, double rate);
