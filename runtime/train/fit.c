// Fits the means and deviations of `standardize` to batches of data, on the host in float64.
#include "runtime/train/train.h"

#include <math.h>
#include <stdlib.h>

// Sums are taken around the first value seen, so that a large mean does not cancel the deviation.
typedef struct {
    double count, origin, sum, squares;
} Moments;

// The statistics of one variable.
typedef struct {
    bool unfitted;
    Moments *moments; // one for each element, while batches are being added
} Fit;

struct nnc_fitting {
    bool adding; // some variable has moments
    char *room;  // for a piece of any of them, so that a review cannot run out of memory
    Fit fits[];  // by variable
};

// ---- Which statistics need fitting ----

// A NaN stands for a statistic that is not fitted. The pieces come in order.
static void note_elements(nnc_instance *instance, nnc_piece piece)
{
    nnc_element element = instance->descriptor->variables[piece.variable].element;
    Fit *fit = &instance->fitting->fits[piece.variable];
    bool unfitted = piece.offset > 0 && fit->unfitted;
    for (size_t i = 0; i < piece.bytes / nnc_element_bytes(element); i++)
        unfitted = unfitted || isnan(nnc_read_element(element, piece.data, i));
    instance->unfitted_count += unfitted - fit->unfitted;
    fit->unfitted = unfitted;
}

static nnc_status note_piece(void *instance, nnc_piece piece)
{
    note_elements(instance, piece);
    return NNC_OK;
}

static nnc_status review(nnc_instance *instance)
{
    nnc_end_fitting(instance);
    for (int i = 0; i < instance->descriptor->variable_count; i++)
        if (nnc_is_fitted_kind(instance->model->initials[i].kind))
            NNC_TRY(nnc_pour_through(instance, i, (nnc_source){nnc_read_current, instance},
                                     (nnc_sink){note_piece, instance}, instance->fitting->room));
    return NNC_OK;
}

// ---- Fitting them ----

// Row-major data seen as [members][samples][outer][features][inner].
typedef struct {
    size_t members, samples, outer, features, inner;
    bool shared;          // the members all read the same data
    const int32_t *split; // [members][samples], 0 at those that count; or NULL
} Blocks;

static Blocks blocks_of(const nnc_instance *instance, int index, const int64_t *values,
                        const int32_t *split)
{
    int subject = instance->model->initials[index].subject;
    const nnc_tensor *tensor = &instance->descriptor->tensors[subject];
    const int *extents = instance->model->tensors[subject].extents;
    Blocks blocks = {.members = 1, .samples = 1, .outer = 1, .features = 1, .inner = 1};
    for (int axis = 0; axis < tensor->rank; axis++) {
        size_t extent = values[extents[axis]];
        if (axis == tensor->feature_axis)
            blocks.features = extent;
        else if (axis < tensor->sample_axis)
            blocks.members *= extent;
        else if (axis == tensor->sample_axis)
            blocks.samples = extent;
        else if (axis < tensor->feature_axis)
            blocks.outer *= extent;
        else
            blocks.inner *= extent;
    }
    blocks.shared = blocks.members == 1;
    blocks.split = split;
    if (split && instance->descriptor->members)
        blocks.members = (size_t)instance->descriptor->members;
    return blocks;
}

// What is not finite is left out, since padding may hold anything.
static void add_value(Moments *moments, double value)
{
    if (!isfinite(value))
        return;
    if (moments->count++ == 0)
        moments->origin = value;
    double difference = value - moments->origin;
    moments->sum += difference;
    moments->squares += difference * difference;
}

static void add_data(Moments *moments, Blocks blocks, nnc_element element, const void *data)
{
    size_t sample_count = blocks.outer * blocks.features * blocks.inner;
    for (size_t sample = 0; sample < blocks.members * blocks.samples; sample++) {
        if (blocks.split && blocks.split[sample] != 0)
            continue;
        Moments *own = moments + sample / blocks.samples * blocks.features;
        size_t index = (blocks.shared ? sample % blocks.samples : sample) * sample_count;
        for (size_t row = 0; row < blocks.outer * blocks.features; row++)
            for (size_t i = 0; i < blocks.inner; i++)
                add_value(&own[row % blocks.features], nnc_read_element(element, data, index++));
    }
}

// The deviation divides by the count, and is 1 for a feature that never varies.
static double statistic(const Moments *moments, nnc_initial_kind kind)
{
    if (moments->count == 0)
        return NAN;
    double shift = moments->sum / moments->count;
    if (kind == NNC_INITIAL_MEAN)
        return moments->origin + shift;
    double variance = moments->squares / moments->count - shift * shift;
    return variance > 0 ? sqrt(variance) : 1;
}

// Members that share their samples share their `distinct` statistics.
static nnc_status publish(nnc_instance *instance, int index, size_t distinct)
{
    const nnc_variable *variable = &instance->descriptor->variables[index];
    const Moments *moments = instance->fitting->fits[index].moments;
    char *data = malloc(variable->bytes);
    if (!data)
        return NNC_OUT_OF_MEMORY();
    for (size_t i = 0; i < nnc_element_count(variable); i++)
        nnc_write_element(variable->element, data, i,
                          statistic(&moments[i % distinct], instance->model->initials[index].kind));
    nnc_status status =
        nnc_copy_anywhere(instance, nnc_address_of(instance, variable), data, variable->bytes);
    instance->prepared = false;
    if (status == NNC_OK)
        note_elements(instance, (nnc_piece){index, 0, variable->bytes, data});
    free(data);
    return status;
}

static nnc_status add_tensor(nnc_instance *instance, int subject, Moments *moments, Blocks blocks)
{
    const nnc_binding *binding = &instance->bindings[subject];
    nnc_element element = instance->descriptor->tensors[subject].element;
    if (!instance->gpu || !binding->on_device) {
        add_data(moments, blocks, element, binding->pointer);
        return NNC_OK;
    }
    char *data = malloc(binding->bytes);
    if (!data)
        return NNC_OUT_OF_MEMORY();
    nnc_status status = nnc_copy_anywhere(instance, data, binding->pointer, binding->bytes);
    if (status == NNC_OK)
        add_data(moments, blocks, element, data);
    free(data);
    return status;
}

static nnc_status fit_variable(nnc_instance *instance, int index, const nnc_sizing *sizing,
                               const int32_t *split)
{
    Fit *fit = &instance->fitting->fits[index];
    Blocks blocks = blocks_of(instance, index, sizing->values, split);
    size_t distinct = blocks.members * blocks.features;
    if (distinct == 0)
        return NNC_OK;
    if (!fit->moments && !(fit->moments = calloc(distinct, sizeof(Moments))))
        return NNC_OUT_OF_MEMORY();
    instance->fitting->adding = true;
    NNC_TRY(add_tensor(instance, instance->model->initials[index].subject, fit->moments, blocks));
    return publish(instance, index, distinct);
}

// A copy of the target that marks a full-batch optimizer's training samples, or NULL.
static nnc_status read_split(nnc_instance *instance, int32_t **split)
{
    for (int i = 0; i < instance->descriptor->tensor_count; i++) {
        const nnc_binding *binding = &instance->bindings[i];
        if (strcmp(instance->descriptor->tensors[i].name, "training.split") != 0)
            continue;
        *split = malloc(binding->bytes);
        return *split ? nnc_copy_anywhere(instance, *split, binding->pointer, binding->bytes)
                      : NNC_OUT_OF_MEMORY();
    }
    return NNC_OK;
}

static nnc_status fit_batch(nnc_instance *instance, nnc_request *request)
{
    const nnc_sizing *sizing = &instance->sizings[NNC_ENTRY_FIT];
    NNC_TRY(nnc_admit_tensors(instance, request));
    NNC_TRY(nnc_make_trainable(instance));
    if (instance->unfitted_count == 0 && !instance->fitting->adding)
        return NNC_FAIL(NNC_ERROR_STATE,
                        "`standardize` is already fitted, and the weights depend on that");
    int32_t *split = NULL;
    nnc_status status = read_split(instance, &split);
    for (int i = 0; status == NNC_OK && i < instance->descriptor->variable_count; i++)
        if (instance->fitting->fits[i].unfitted || instance->fitting->fits[i].moments)
            status = fit_variable(instance, i, sizing, split);
    free(split);
    return status;
}

static nnc_status serve(nnc_instance *instance, nnc_request *request)
{
    if (instance->sizings[NNC_ENTRY_FIT].empty)
        return NNC_OK;
    NNC_TRY(nnc_enter(instance));
    return nnc_leave(instance, fit_batch(instance, request));
}

void nnc_end_fitting(nnc_instance *instance)
{
    struct nnc_fitting *fitting = instance->fitting;
    if (!fitting || !fitting->adding)
        return;
    for (int i = 0; i < instance->descriptor->variable_count; i++) {
        free(fitting->fits[i].moments);
        fitting->fits[i].moments = NULL;
    }
    fitting->adding = false;
}

static nnc_status refuse_unfitted(const nnc_instance *instance)
{
    int index = 0;
    while (!instance->fitting->fits[index].unfitted)
        index++;
    return NNC_FAIL(NNC_ERROR_STATE,
                    "`standardize` is not fitted (%s): load trained weights, train with `nnc "
                    "train`, or call %s_fit on the training data",
                    instance->descriptor->variables[index].name, instance->descriptor->name);
}

// ---- The instance's record ----

static nnc_status open_fitting(nnc_instance *instance)
{
    const nnc_descriptor *descriptor = instance->descriptor;
    size_t largest = 1;
    for (int i = 0; i < descriptor->variable_count; i++)
        if (nnc_is_fitted_kind(instance->model->initials[i].kind))
            largest = nnc_maximum(largest, descriptor->variables[i].bytes);
    instance->fitting =
        calloc(1, sizeof *instance->fitting + descriptor->variable_count * sizeof(Fit));
    if (!instance->fitting ||
        !(instance->fitting->room = malloc(nnc_minimum(largest, NNC_PIECE_BYTES))))
        return NNC_OUT_OF_MEMORY();
    return review(instance);
}

static void close_fitting(nnc_instance *instance)
{
    nnc_end_fitting(instance);
    free(instance->fitting->room);
    free(instance->fitting);
}

const nnc_fitting_calls nnc_fitting_code = {open_fitting, serve, review, refuse_unfitted,
                                            close_fitting};
