#include "train/report/comparison.h"

#include "train/data/batches.h"
#include "train/data/classes.h"
#include "train/media/collection.h"

#include <math.h>
#include <string.h>

// More would not fit a page, or a line of the log.
enum { MOST_CLASSES = 200, MOST_POINTS = 1000, MOST_FEATURES = 4 };

// A tensor's elements are [outer][features][inner].
typedef struct {
    const Dataset *dataset;
    const Model *model;
    const DataBinding *target;
    int output; // among the library's tensors
    int64_t features, target_features, inner;

    // A classifier's: [truth][prediction]. One feature may be a probability or a logit. Under a
    // loss of the user's own only its values tell which, so there are two tables.
    int64_t classes, *counts, *logit_counts;
    bool has_logits;
    bool has_other_truths; // such as several classes at once, or amounts

    json_t *series;        // of [truth, prediction]: for each of a few features, or for all
    int64_t seen, spacing; // of the places, of which one in `spacing` gives a point
} Comparison;

// ---- Which output goes with which target ----

static int64_t count_classes(const Comparison *comparison)
{
    const DataBinding *target = comparison->target;
    int64_t features = comparison->features;
    const Preparation *masks = target->collection ? &target->collection->preparation : NULL;
    bool labels = tensor_is_whole(target->tensor) || tensor_is_label(target->tensor);
    int64_t declared = range_end(comparison->model, target->tensor);
    if (comparison->target_features == 1 && features > 1) {
        bool marks = masks && (int64_t)masks->levels.count == features;
        return marks || (labels && (declared == 0 || declared == features)) ? features : 0;
    }
    if (comparison->target_features != features ||
        !(model_classifies(comparison->model) || (masks && masks->levels.count >= 2)))
        return 0;
    return features > 1 ? features : declared > 2 || (masks && masks->levels.count > 2) ? 0 : 2;
}

// What a masked sequence holds past its end is no truth.
static bool may_be_padded(const Dataset *dataset, const nnc_tensor *tensor)
{
    FOR_EACH (binding, dataset->bindings)
        if (tensor_is_length(binding->tensor))
            return tensor->rank == 3;
    return false;
}

// From the surest: beside labels, a classifier's other targets may be anything.
typedef enum { PAIR_OF_LABELS, PAIR_OF_PROBABILITIES, PAIR_OF_NUMBERS, PAIR_OF_NOTHING } PairKind;

static PairKind try_pair(Comparison *comparison, const DataBinding *target, int output)
{
    const nnc_tensor *tensor = &comparison->model->library->tensors[output];
    int axis = tensor->feature_axis;
    if (tensor->role != NNC_ROLE_OUTPUT || target->tensor->role != NNC_ROLE_TARGET ||
        tensor_is_whole(tensor) || tensor->sample_axis != 0 || target->tensor->sample_axis != 0 ||
        tensor->rank != target->tensor->rank || axis < 0 ||
        may_be_padded(comparison->dataset, tensor))
        return PAIR_OF_NOTHING;
    Array given = model_tensor_layout(comparison->model, output, comparison->dataset->sizes);
    int target_axis = target->tensor->feature_axis;
    if (target_axis < 0 || (target_axis != axis && target->array.shape[target_axis] != 1))
        return PAIR_OF_NOTHING;
    for (int d = 0, other = 0; d < given.rank; d++) {
        other += other == target_axis;
        if (d != axis && given.shape[d] != target->array.shape[other++])
            return PAIR_OF_NOTHING;
    }
    comparison->target = target;
    comparison->output = output;
    comparison->features = given.shape[axis];
    comparison->target_features = target->array.shape[target_axis];
    comparison->inner = given.strides[axis] / storage_bytes(given.storage);
    comparison->classes = count_classes(comparison);
    if (comparison->features != comparison->target_features)
        return comparison->classes ? PAIR_OF_LABELS : PAIR_OF_NOTHING;
    return comparison->classes ? PAIR_OF_PROBABILITIES : PAIR_OF_NUMBERS;
}

static bool find_pair(Comparison *comparison)
{
    for (PairKind kind = 0; kind < PAIR_OF_NOTHING; kind++)
        FOR_EACH (target, comparison->dataset->bindings)
            for (int output = 0; output < comparison->model->library->tensor_count; output++)
                if (try_pair(comparison, target, output) == kind)
                    return true;
    return false;
}

// ---- Counting ----

static void count_class(Comparison *comparison, const double *truth, const double *scores)
{
    int64_t classes = comparison->classes, features = comparison->features;
    double label = features == 1 ? *truth > 0.5 : *truth, total = 0;
    if (comparison->target_features > 1) {
        label = (double)highest_place(truth, features);
        for (int64_t k = 0; k < features; k++)
            total += truth[k];
        comparison->has_other_truths |= fabs(total - 1) > 0.01;
    }
    if (!(label >= 0 && label < (double)classes))
        return; // it is one that the loss ignores
    int64_t row = (int64_t)label * classes;
    comparison->counts[row + (features > 1 ? highest_place(scores, features) : *scores > 0.5)]++;
    if (features == 1) {
        comparison->has_other_truths |= *truth < 0 || *truth > 1;
        comparison->logit_counts[row + (*scores > 0)]++;
        comparison->has_logits |= *scores < 0 || *scores > 1;
    }
}

static void add_point(Comparison *comparison, const double *truth, const double *predicted)
{
    bool apart = json_array_size(comparison->series) == (size_t)comparison->features;
    for (int64_t k = 0; k < comparison->features; k++) {
        int64_t number = apart ? comparison->seen : comparison->seen * comparison->features + k;
        if (number % comparison->spacing == 0 && isfinite(truth[k]) && isfinite(predicted[k]))
            json_array_append_new(json_array_get(comparison->series, apart ? (size_t)k : 0),
                                  json_pack("[ff]", truth[k], predicted[k]));
    }
    comparison->seen++;
}

static void compare_batch(Comparison *comparison, Arena *scratch, const Array *truths,
                          const Array *outputs)
{
    int64_t features = comparison->features, width = comparison->target_features;
    int64_t inner = comparison->inner;
    double *all_truths = NEW_ARRAY(scratch, double, (size_t)array_count(truths));
    double *all_outputs = NEW_ARRAY(scratch, double, (size_t)array_count(outputs));
    double *truth = NEW_ARRAY(scratch, double, (size_t)width);
    double *output = NEW_ARRAY(scratch, double, (size_t)features);
    array_copy(truths, STORAGE_F64, all_truths);
    array_copy(outputs, STORAGE_F64, all_outputs);
    for (int64_t place = 0, places = array_count(outputs) / features; place < places; place++) {
        for (int64_t k = 0; k < features; k++)
            output[k] = all_outputs[(place / inner * features + k) * inner + place % inner];
        for (int64_t k = 0; k < width; k++)
            truth[k] = all_truths[(place / inner * width + k) * inner + place % inner];
        (comparison->classes ? count_class : add_point)(comparison, truth, output);
    }
}

static bool run_batch(Comparison *comparison, Arena *scratch, const int64_t *rows, int64_t count)
{
    const Model *model = comparison->model;
    const nnc_descriptor *library = model->library;
    int64_t *sizes = arena_copy(scratch, comparison->dataset->sizes,
                                (size_t)library->size_count * sizeof *sizes);
    sizes[library->sample_size] = count;
    void **tensors = NEW_ARRAY(scratch, void *, (size_t)library->tensor_count);
    for (int i = 0; i < library->tensor_count; i++) {
        Array layout = model_tensor_layout(model, i, sizes);
        if (library->tensors[i].role == NNC_ROLE_OUTPUT)
            tensors[i] = allocate_tensor(scratch, array_bytes(&layout));
    }
    FOR_EACH (binding, comparison->dataset->bindings) {
        Array layout = model_tensor_layout(model, binding->index, sizes);
        tensors[binding->index] = allocate_tensor(scratch, array_bytes(&layout));
        if (!binding_gather(binding, rows, count, tensors[binding->index]))
            return false;
    }
    if (!model_ok(model, library->call(model->instance, NNC_ENTRY_RUN, sizes, tensors, NULL)))
        return false;
    Array truths = model_tensor_layout(model, comparison->target->index, sizes);
    Array outputs = model_tensor_layout(model, comparison->output, sizes);
    truths.data = tensors[comparison->target->index];
    outputs.data = tensors[comparison->output];
    compare_batch(comparison, scratch, &truths, &outputs);
    return true;
}

// A last batch too short for the model joins the one before.
static bool run_samples(Comparison *comparison, Subset samples)
{
    const Dataset *dataset = comparison->dataset;
    int64_t batch = comparison->model->context->options.batch, remainder = samples.count % batch;
    if (remainder && comparison->model->library->check_sizes(
                         NNC_ENTRY_RUN, dataset_sizes(dataset, remainder)) == NNC_OK)
        remainder = 0;
    bool done = true;
    for (int64_t first = 0, count; done && first < samples.count; first += count) {
        count = samples.count - first <= batch + remainder ? samples.count - first : batch;
        Arena *scratch = arena_create();
        done = run_batch(comparison, scratch, samples.rows + first, count);
        arena_destroy(scratch);
    }
    return done;
}

// ---- The record ----

static json_t *describe(const Comparison *comparison, const char *part)
{
    return json_pack("{ss* ss ss}", "samples", part, "output",
                     comparison->model->library->tensors[comparison->output].name, "target",
                     comparison->target->tensor->name);
}

static bool add_confusion(Comparison *comparison, Subset samples, const char *part, json_t *record)
{
    Arena *arena = comparison->model->context->arena;
    int64_t classes = comparison->classes;
    comparison->counts = NEW_ARRAY(arena, int64_t, (size_t)(classes * classes));
    comparison->logit_counts = NEW_ARRAY(arena, int64_t, (size_t)(classes * classes));
    comparison->has_logits =
        comparison->features == 1 &&
        tensor_is_logit(&comparison->model->library->tensors[comparison->output]);
    if (!run_samples(comparison, samples))
        return false;
    if (comparison->has_other_truths)
        return true;
    const int64_t *counts = comparison->has_logits ? comparison->logit_counts : comparison->counts;
    StringList names = class_names(comparison->model, comparison->target->tensor);
    names = names.count ? names : comparison->target->classes; // a folder's own
    while ((int64_t)names.count < classes)
        LIST_PUSH(arena, names, arena_format(arena, "%zu", names.count));
    names.count = (size_t)classes;
    json_t *confusion = describe(comparison, part), *rows = json_array();
    for (int64_t truth = 0; truth < classes; truth++) {
        json_t *row = json_array();
        for (int64_t predicted = 0; predicted < classes; predicted++)
            json_array_append_new(row, json_integer(counts[truth * classes + predicted]));
        json_array_append_new(rows, row);
    }
    json_object_set_new(confusion, "classes", words_json(names));
    json_object_set_new(confusion, "counts", rows);
    json_object_set_new(record, "confusion", confusion);
    return true;
}

// The spacing is odd, or it might take the same column of every picture.
static bool add_predictions(Comparison *comparison, Subset samples, const char *part,
                            json_t *record)
{
    const Array *truths = &comparison->target->array;
    int64_t charts = comparison->features <= MOST_FEATURES ? comparison->features : 1;
    samples = thin_out(comparison->model->context->arena, samples);
    int64_t points = array_count(truths) / truths->shape[0] * samples.count / charts;
    comparison->spacing = ((points + MOST_POINTS - 1) / MOST_POINTS) | 1;
    comparison->series = json_hold(json_array());
    for (int64_t i = 0; i < charts; i++)
        json_array_append_new(comparison->series, json_array());
    bool done = run_samples(comparison, samples);
    json_t *predictions = describe(comparison, part);
    json_object_set(predictions, "points", comparison->series);
    json_object_set_new(record, "predictions", predictions);
    json_let_go(comparison->series);
    return done;
}

bool compare_with_truth(const Dataset *dataset, Subset samples, const char *part, json_t *record)
{
    const nnc_descriptor *library = dataset->model->library;
    Comparison comparison = {.dataset = dataset, .model = dataset->model};
    if (library->members || !library->entries[NNC_ENTRY_RUN].name || samples.count == 0 ||
        !find_pair(&comparison) || comparison.classes > MOST_CLASSES)
        return true;
    return (comparison.classes ? add_confusion : add_predictions)(&comparison, samples, part,
                                                                  record);
}
