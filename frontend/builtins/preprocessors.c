// Conversions between kinds, whether the checker inserts them or the user writes them.
#include "frontend/builtins/builtin.h"

#include <string.h>

// `like` is what a repeat takes its sizes from, or NULL.
typedef Layer *Preprocessor(Call *call, Layer *x, Layer *like);

// ---- The preprocessors ----

static Node *lower_reshape(Lowering *at)
{
    return build_reshape(at->builder, at->operands.items[0], at->shape);
}

static Node *lower_repeat(Lowering *at)
{
    Node *x = lower_to_rank(at, at->operands.items[0], at->shape.rank);
    return shape_equal(&x->shape, &at->shape) ? x : build_broadcast(at->builder, x, at->shape);
}

static Node *lower_rnn_to_cnn(Lowering *at)
{
    IndexMap map = INDEX_MAP(axis_index(at, AXIS_BATCH), axis_index(at, AXIS_HEIGHT),
                             axis_index(at, AXIS_WIDTH));
    return build_view(at->builder, at->operands.items[0], at->shape, map, 0);
}

static Layer *relabel(Call *call, Layer *x, Kind kind)
{
    Type type = x->type;
    type.kind = kind;
    Layer *layer = add_moved(call, lower_unchanged, type, x);
    layer->is_bidirectional = x->is_bidirectional;
    return layer;
}

static Layer *repeat_along(Call *call, Layer *x, Layer *like, Kind kind, int rank)
{
    Type type = {kind, x->type.shape, x->type.indices, like ? like->type.mask : NULL};
    for (int d = AXIS_TIME; d < rank; d++)
        shape_append(&type.shape, like ? like->type.shape.extents[d] : constant_size(call, 1));
    if (like && type.mask)
        type.shape.extents[AXIS_BATCH] = like->type.shape.extents[AXIS_BATCH];
    return ADD_LAYER(call, lower_repeat, type, x, like);
}

static Layer *repeat_over_time(Call *call, Layer *x, Layer *like)
{
    return repeat_along(call, x, like, KIND_RNN, AXIS_TIME + 1);
}

static Layer *repeat_over_pixels(Call *call, Layer *x, Layer *like)
{
    Kind kind = like ? like->type.kind : KIND_CNN;
    return repeat_along(call, x, like, kind, kind_rank(kind));
}

static Node *lower_steps_first(Lowering *at)
{
    return lower_channels_last(at, at->operands.items[0]);
}

static Node *lower_features_first(Lowering *at)
{
    return lower_channels_first(at, at->operands.items[0]);
}

static Layer *tensor_to_kind(Call *call, Layer *x, Layer *like)
{
    (void)like;
    Type type = x->type;
    type.kind = kind_of_rank(type.shape.rank);
    if (type.shape.rank == 1)
        shape_append(&type.shape, constant_size(call, 1));
    type.shape = shape_in_layout(type.shape, type.kind == KIND_RNN);
    const Size *features = graph_resolve(call->graph, type.shape.extents[AXIS_FEATURES]);
    if (!size_is_constant(features))
        return reject_operand(
            call, x, "give axes by their numbers, or use index notation",
            "'%s' takes this tensor as %s, which needs a fixed number of features, but it has %s",
            call->function, kind_name(type.kind), size_text(features));
    if (type.kind != KIND_RNN &&
        !check_not_masked(
            call, x, arena_format(call->arena, "take a masked tensor as %s", kind_name(type.kind))))
        return NULL;
    type.shape.extents[AXIS_FEATURES] = features;
    Lower *lower = type.kind == KIND_RNN     ? lower_features_first
                   : x->type.shape.rank == 1 ? lower_reshape
                                             : lower_unchanged;
    Layer *layer = add_moved(call, lower, type, x);
    layer->name = x->name;
    return layer;
}

static Layer *rnn_to_ff(Call *call, Layer *x, Layer *like)
{
    (void)like;
    return relabel(call, x, KIND_STEP);
}

static Layer *ff_to_rnn(Call *call, Layer *x, Layer *like)
{
    if (x->type.kind == KIND_STEP)
        return x->fold || check_not_recurrent(call, x) ? relabel(call, x, KIND_RNN) : NULL;
    return repeat_over_time(call, x, like);
}

// The number of features that the channels and the axes up to `last` make together, or NULL.
static const Size *merged_features(Call *call, const Layer *x, int last)
{
    const Size *features = constant_size(call, 1);
    for (int d = AXIS_FEATURES; d <= last; d++)
        features = size_multiply(features, extent_of(call, x, d));
    if (size_is_constant(features))
        return features;
    reject_operand(call, x, "declare the sizes, as in 'cnn(3, 32, 32)', or use 'global_avgpool'",
                   "'%s' needs an image of fixed %s", call->function,
                   last == AXIS_HEIGHT  ? "height"
                   : last == AXIS_WIDTH ? "height and width"
                                        : "depth, height and width");
    return NULL;
}

static Layer *cnn_to_ff(Call *call, Layer *x, Layer *like)
{
    (void)like;
    const Size *features = merged_features(call, x, x->type.shape.rank - 1);
    return features ? ADD_LAYER(call, lower_reshape, flat_type(call, x, features->constant), x)
                    : NULL;
}

static Layer *cnn_to_rnn(Call *call, Layer *x, Layer *like)
{
    (void)like;
    const Size *features = merged_features(call, x, AXIS_HEIGHT);
    if (!features)
        return NULL;
    const Size *const *extents = x->type.shape.extents;
    Type type = {KIND_RNN, SHAPE(extents[AXIS_BATCH], features, extents[AXIS_WIDTH]),
                 x->type.indices, NULL};
    return ADD_LAYER(call, lower_reshape, type, x);
}

static Layer *rnn_to_cnn(Call *call, Layer *x, Layer *like)
{
    (void)like;
    if (!check_not_masked(call, x, "turn a masked sequence into an image"))
        return NULL;
    const Size *const *extents = x->type.shape.extents;
    Shape shape = SHAPE(extents[AXIS_BATCH], constant_size(call, 1), extents[AXIS_FEATURES],
                        extents[AXIS_TIME]);
    return ADD_LAYER(call, lower_rnn_to_cnn, ((Type){KIND_CNN, shape, x->type.indices, NULL}), x);
}

typedef enum {
    RNN_TO_FF,
    FF_TO_RNN,
    CNN_TO_FF,
    CNN_TO_RNN,
    RNN_TO_CNN,
    OVER_TIME,
    OVER_PIXELS,
    TENSOR_TO_FF,
    TENSOR_TO_RNN,
    TENSOR_TO_CNN,
    TENSOR_TO_CNN3D,
} Conversion;

static const struct {
    const char *name;
    Preprocessor *apply;
    Kind from, to;
} conversions[] = {
    [RNN_TO_FF] = {"rnn_to_ff", rnn_to_ff, KIND_RNN, KIND_FF},
    [FF_TO_RNN] = {"ff_to_rnn", ff_to_rnn, KIND_FF, KIND_RNN},
    [CNN_TO_FF] = {"cnn_to_ff", cnn_to_ff, KIND_CNN, KIND_FF},
    [CNN_TO_RNN] = {"cnn_to_rnn", cnn_to_rnn, KIND_CNN, KIND_RNN},
    [RNN_TO_CNN] = {"rnn_to_cnn", rnn_to_cnn, KIND_RNN, KIND_CNN},
    [OVER_TIME] = {"repeat_over_time", repeat_over_time, KIND_FF, KIND_RNN},
    [OVER_PIXELS] = {"repeat_over_pixels", repeat_over_pixels, KIND_FF, KIND_CNN},
    [TENSOR_TO_FF] = {"tensor_to_ff", tensor_to_kind, KIND_TENSOR, KIND_FF},
    [TENSOR_TO_RNN] = {"tensor_to_rnn", tensor_to_kind, KIND_TENSOR, KIND_RNN},
    [TENSOR_TO_CNN] = {"tensor_to_cnn", tensor_to_kind, KIND_TENSOR, KIND_CNN},
    [TENSOR_TO_CNN3D] = {"tensor_to_cnn3d", tensor_to_kind, KIND_TENSOR, KIND_CNN3D},
};

// ---- Written by hand ----

static Value expand_preprocessor(Call *call)
{
    Kind from = conversions[call->variant].from;
    Kind to = conversions[call->variant].to;
    Layer *x = take_data(call, "x");
    Layer *like = is_given(call, "like") ? take_data(call, "like") : NULL;
    bool has_volume = call->variant == CNN_TO_FF || call->variant == OVER_PIXELS;
    if (x && has_volume && x->type.kind == KIND_CNN3D && from == KIND_CNN)
        from = KIND_CNN3D;
    if (like && has_volume && like->type.kind == KIND_CNN3D)
        to = KIND_CNN3D;
    if (x && x->type.kind != from && !(call->variant == FF_TO_RNN && x->type.kind == KIND_STEP))
        reject_operand(call, x, NULL, "'%s' needs an operand of kind %s", call->function,
                       kind_name(from));
    if (like && like->type.kind != to)
        reject_operand(call, like, NULL, "'%s' needs kind %s for 'like'", call->function,
                       kind_name(to));
    return tensor_value(!x || call->failed ? NULL
                                           : conversions[call->variant].apply(call, x, like));
}

// Those of tensors are in the prelude.
const Builtin preprocessor_builtins[] = {
    {"rnn_to_ff", "x", expand_preprocessor, RNN_TO_FF},
    {"ff_to_rnn", "x", expand_preprocessor, FF_TO_RNN},
    {"cnn_to_ff", "x", expand_preprocessor, CNN_TO_FF},
    {"cnn_to_rnn", "x", expand_preprocessor, CNN_TO_RNN},
    {"rnn_to_cnn", "x", expand_preprocessor, RNN_TO_CNN},
    {"repeat_over_time", "x, like", expand_preprocessor, OVER_TIME},
    {"repeat_over_pixels", "x, like", expand_preprocessor, OVER_PIXELS},
    {0},
};

// ---- Inserted ----

static Layer *insert(Call *call, Conversion conversion, Layer *x, Layer *like)
{
    const char *name = conversions[conversion].name;
    bool is_of_tensor = conversions[conversion].from == KIND_TENSOR;
    // The layer table lists neither what a built-in does to its own tensors, nor one call twice.
    if (is_of_tensor && (x->site == call->site || strcmp(name, call->function) == 0))
        return conversions[conversion].apply(call, x, like);
    if (call->graph->options.strict && !is_of_tensor)
        return reject_operand(call, x, arena_format(call->arena, "write '%s' yourself", name),
                              "'%s' needs %s here, and --strict inserts no preprocessors",
                              call->function, name);
    Site *own = call->site;
    call->site = NEW(call->arena, Site);
    *call->site =
        (Site){name, name, own->span, own->label, .inserted = true, .callers = own->callers};
    Layer *converted = conversions[conversion].apply(call, x, like);
    call->site = own;
    return converted;
}

bool has_batch(const Call *call, const Layer *tensor)
{
    const Size *first = extent_of(call, tensor, AXIS_BATCH);
    return size_depends_on(first, call->graph->batch) ||
           (size_is(first, 1) && tensor->type.shape.rank > 1);
}

bool is_vector(const Call *call, const Layer *x)
{
    return x->type.kind == KIND_TENSOR && x->type.shape.rank == 1 &&
           size_is_constant(extent_of(call, x, 0));
}

Kind kind_taken_as(const Call *call, const Layer *tensor)
{
    return has_batch(call, tensor) ? kind_of_rank(tensor->type.shape.rank) : KIND_TENSOR;
}

Layer *to_data(Call *call, Layer *x)
{
    if (!x || x->type.kind != KIND_TENSOR)
        return x;
    if (is_vector(call, x))
        return vector_to_ff(call, x);
    for (Conversion conversion = TENSOR_TO_FF; conversion <= TENSOR_TO_CNN3D; conversion++)
        if (conversions[conversion].to == kind_taken_as(call, x))
            return insert(call, conversion, x, NULL);
    return reject_operand(call, x,
                          "give axes by their numbers, or arrange them with index notation",
                          "'%s' needs an ff, rnn or cnn value, or a tensor of up to five axes "
                          "whose first is the batch",
                          call->function);
}

Layer *to_tensor(Call *call, Layer *x)
{
    if (!x || !kind_is_data(x->type.kind))
        return x;
    bool is_sequence = x->type.kind == KIND_RNN;
    Type type = {KIND_TENSOR, shape_in_layout(x->type.shape, is_sequence), x->type.indices,
                 x->type.mask};
    return add_moved(call, is_sequence ? lower_steps_first : lower_unchanged, type, x);
}

// An input's columns may well be steps, as in a spectrogram. Those of a feature map may be, as in
// reading a line of text, but a grid of patches looks just the same.
static Layer *image_to_sequence(Call *call, Layer *x)
{
    Layer *sequence = insert(call, CNN_TO_RNN, x, NULL);
    bool is_plain_input = x->port && features_of(x) == 1;
    if (!sequence || is_plain_input || size_is(extent_of(call, x, AXIS_HEIGHT), 1))
        return sequence;
    call_warning(call, "'%s' gets cnn, so the inserted cnn_to_rnn makes each column a step",
                 call->function);
    note_operand(call, x);
    report_help(call->diagnostics,
                "for a step for each patch or pixel, use 'reshape(cnn(%d, 1)) -> cnn_to_rnn'; for "
                "columns, write 'cnn_to_rnn'",
                (int)features_of(x));
    return sequence;
}

Layer *to_sequence(Call *call, Layer *x)
{
    if (!x || x->type.kind == KIND_RNN)
        return x;
    if (x->type.kind == KIND_CNN)
        return image_to_sequence(call, x);
    if (x->type.kind == KIND_CNN3D)
        return reject_operand(call, x,
                              "say which axis holds the steps, with 'reshape' or index notation",
                              "'%s' needs rnn, but gets cnn3d", call->function);
    if (x->type.kind == KIND_STEP)
        return reject_operand(call, x,
                              "apply it outside 'each_step' or 'scan', or after 'ff_to_rnn'",
                              "'%s' needs a whole sequence, but gets one step", call->function);
    Layer *sequence = insert(call, FF_TO_RNN, x, NULL);
    call_warning(call, "'%s' gets ff, which ff_to_rnn makes a sequence of one step",
                 call->function);
    note_operand(call, x);
    report_help(call->diagnostics, "if the features hold several steps, use 'reshape(rnn(n))'");
    return sequence;
}

Layer *to_image(Call *call, Layer *x, Kind kind)
{
    if (!x || x->type.kind == kind)
        return x;
    if (x->type.kind == KIND_RNN && kind == KIND_CNN)
        return insert(call, RNN_TO_CNN, x, NULL);
    const char *fix = kind == KIND_CNN3D
                          ? "give it a shape with 'reshape(cnn3d(channels, depth, height, width))'"
                      : x->type.kind == KIND_CNN3D
                          ? "use the layers for volumes, such as 'conv3d' and 'maxpool3d'"
                          : "give it a shape with 'reshape(cnn(channels, height, width))'";
    return reject_operand(call, x, fix, "'%s' needs %s, but gets %s", call->function,
                          kind_name(kind), kind_name(x->type.kind));
}

Layer *to_steps(Call *call, Layer *x, bool inserted)
{
    if (!x)
        return NULL;
    return inserted ? insert(call, RNN_TO_FF, x, NULL) : relabel(call, x, KIND_STEP);
}

Layer *from_steps(Call *call, Layer *x, bool inserted)
{
    if (!x)
        return NULL;
    return inserted ? insert(call, FF_TO_RNN, x, NULL) : relabel(call, x, KIND_RNN);
}

Layer *to_flat(Call *call, Layer *image)
{
    return image ? insert(call, CNN_TO_FF, image, NULL) : NULL;
}

// ---- Conversions that need no preprocessor ----

static Node *lower_align(Lowering *at)
{
    return build_reshape(at->builder, at->operands.items[0], at->shape);
}

static Layer *align(Call *call, Layer *vector, Kind kind, int rank)
{
    int axis =
        kind == KIND_TENSOR ? kind_axis_at(kind_of_rank(rank), AXIS_FEATURES) : AXIS_FEATURES;
    Type type = {.kind = kind, .indices = vector->type.indices};
    for (int d = 0; d < rank; d++)
        shape_append(&type.shape, d == axis ? extent_of(call, vector, 0) : constant_size(call, 1));
    return add_moved(call, lower_align, type, vector);
}

Layer *vector_to_ff(Call *call, Layer *vector)
{
    return align(call, vector, KIND_FF, AXIS_FEATURES + 1);
}

Layer *to_kind_of(Call *call, Layer *x, Layer *like)
{
    Kind kind = like->type.kind;
    if (x->type.kind == KIND_TENSOR)
        return align(call, x, kind, like->type.shape.rank);
    if (kind == KIND_STEP)
        return repeat_along(call, x, NULL, KIND_STEP, AXIS_TIME + 1);
    Layer *repeated = insert(call, kind == KIND_RNN ? OVER_TIME : OVER_PIXELS, x, NULL);
    if (repeated && kind == KIND_CNN3D) {
        repeated->type.kind = kind;
        shape_append(&repeated->type.shape, constant_size(call, 1));
    }
    return repeated;
}

bool is_open_repeat(const Layer *x)
{
    return x->lower == lower_align || (x->lower == lower_repeat && x->operands.count == 1);
}

static Node *lower_cast(Lowering *at)
{
    return build_cast(at->builder, at->operands.items[0], at->real);
}

Layer *to_real(Call *call, Layer *x)
{
    if (!x || !x->type.indices)
        return x;
    Type type = x->type;
    type.indices = false;
    Layer *real = ADD_LAYER(call, lower_cast, type, x);
    real->name = x->name;
    real->formula = x->formula;
    real->wholeness = WHOLENESS_EXACT;
    return real;
}

// What i32 cannot hold stays out of range.
static Node *lower_to_indices(Lowering *at)
{
    Node *whole = lower_whole(at, at->operands.items[0]);
    if (whole->element == ELEMENT_I64)
        whole = build_with_constant(at->builder, OP_MAXIMUM,
                                    build_with_constant(at->builder, OP_MINIMUM, whole, INT32_MAX),
                                    INT32_MIN);
    return build_cast(at->builder, whole, ELEMENT_I32);
}

Layer *to_indices(Call *call, Layer *x)
{
    if (!x || x->type.indices || !x->wholeness)
        return x;
    Type type = x->type;
    type.indices = true;
    if (!x->as_indices)
        x->as_indices = ADD_LAYER(call, lower_to_indices, type, x);
    return x->as_indices;
}
