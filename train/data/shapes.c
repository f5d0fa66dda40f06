// Lines a file's axes up with a tensor's, and explains it when they do not fit.
#include "train/data/dataset.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

// Gives `array` the file's axes, with one of size 1 wherever `omitted` has a bit. Returns how
// unlikely that reading is, or INT_MAX if it does not fit: one sequence is likelier than many
// sequences of one step.
static int try_omitting(const nnc_tensor *tensor, const Array *file, unsigned omitted, Array *array)
{
    *array = *file;
    array->rank = tensor->rank;
    int cost = 0;
    for (int d = 0, from = 0; d < tensor->rank; d++) {
        bool is_omitted = omitted >> d & 1;
        array->shape[d] = is_omitted ? 1 : file->shape[from];
        array->strides[d] = is_omitted ? 0 : file->strides[from++];
        int64_t wanted = tensor->axes[d].extent;
        if (wanted >= 0 && wanted != array->shape[d])
            return INT_MAX;
        if (wanted < 0)
            cost += is_omitted + 2 * (d != tensor->sample_axis && array->shape[d] == 1);
    }
    return cost;
}

// A row of a table may hold a whole sample of fixed shape, such as an image.
static bool unflatten_rows(const nnc_tensor *tensor, const Array *file, Array *array)
{
    if (!file->lines || file->rank != 2 || tensor->sample_axis != 0 || tensor->rank <= 2)
        return false;
    int64_t shape[ARRAY_MAX_RANK] = {file->shape[0]}, count = 1;
    for (int d = 1; d < tensor->rank; d++) {
        shape[d] = tensor->axes[d].extent;
        if (shape[d] < 0)
            return false;
        count *= shape[d];
    }
    *array = array_over(file->data, file->storage, tensor->rank, shape);
    return count == file->shape[1];
}

static bool fit(const nnc_tensor *tensor, Array file, Array *array)
{
    // A table always has two axes, even for a tensor with fewer.
    while (file.lines && file.rank > tensor->rank && file.shape[file.rank - 1] == 1)
        file.rank--;
    int best = INT_MAX;
    for (unsigned omitted = 0; omitted < 1U << tensor->rank; omitted++) {
        Array candidate;
        int cost = __builtin_popcount(omitted) == tensor->rank - file.rank
                       ? try_omitting(tensor, &file, omitted, &candidate)
                       : INT_MAX;
        if (cost < best) {
            best = cost;
            *array = candidate;
        }
    }
    return best < INT_MAX;
}

// "[batch, time, 483]"
static const char *expected_text(Arena *arena, const nnc_tensor *tensor)
{
    StringList axes = {0};
    for (int d = 0; d < tensor->rank; d++)
        LIST_PUSH(arena, axes, tensor->axes[d].text);
    return arena_format(arena, "[%s]", join_words(arena, axes, ", "));
}

// Finds an order of the file's axes that would fit, with one axis moved or two swapped.
static bool find_better_order(const nnc_tensor *tensor, const Array *file, int64_t *order)
{
    for (int attempt = 0; attempt < 2 * file->rank * file->rank; attempt++) {
        // The last axes are tried first, since they are the ones usually confused.
        int from = file->rank - 1 - attempt % file->rank;
        int to = file->rank - 1 - attempt / file->rank % file->rank;
        bool swap = attempt >= file->rank * file->rank;
        Array moved = *file, fitted;
        for (int d = 0, rest = 0; d < file->rank; d++) {
            rest += rest == from;
            order[d] = d == to ? from : !swap ? rest++ : d == from ? to : d;
            moved.shape[d] = file->shape[order[d]];
        }
        if (fit(tensor, moved, &fitted))
            return true;
    }
    return false;
}

static bool report_misfit(Context *context, const DataBinding *binding)
{
    Arena *arena = context->arena;
    const nnc_tensor *tensor = binding->tensor;
    const Array *file = &binding->file;
    int64_t order[ARRAY_MAX_RANK];
    bool swapped = find_better_order(tensor, file, order);
    fail(context, "%s has %sshape %s, but '%s' is %s%s%s", file->name,
         swapped ? "its axes swapped: it has " : "", extents_text(arena, file->rank, file->shape),
         tensor->name, tensor->type_text ? tensor->type_text : "",
         tensor->type_text ? ", which is " : "", expected_text(arena, tensor));
    if (tensor->sample_axis == 1)
        report_note(&context->diagnostics, (Span){0},
                    "an ensemble's data is [members, samples, ...], unless its type says "
                    "'shared = true'");
    if (swapped)
        report_help(&context->diagnostics, "save it as numpy.transpose(data, %s)%s",
                    extents_text(arena, file->rank, order),
                    tensor->rank > 2 ? ", or give the type a layout = that matches" : "");
    else if (file->lines && tensor->feature_axis >= 0 &&
             file->shape[1] > tensor->axes[tensor->feature_axis].extent)
        report_help(&context->diagnostics, "pick columns by name or number, as in %s:1..%lld",
                    data_path(arena, file->name),
                    (long long)tensor->axes[tensor->feature_axis].extent);
    return false;
}

static bool report_disagreement(const Dataset *dataset, int size, const DataBinding *first,
                                const DataBinding *second, int64_t extent)
{
    Context *context = dataset->model->context;
    const nnc_descriptor *library = dataset->model->library;
    long long earlier = dataset->sizes[size];
    if (size == library->sample_size)
        fail(context, "%s has %lld samples, but %s has %lld", first->argument, earlier,
             second->argument, (long long)extent);
    else
        fail(context, "%s is %lld in %s, but %lld in %s", library->size_names[size], earlier,
             first->argument, (long long)extent, second->argument);
    const DataBinding *both[] = {first, second};
    for (size_t i = 0; i < COUNT_OF(both); i++)
        report_note(&context->diagnostics, (Span){0}, "%s has shape %s, and '%s' is %s",
                    both[i]->argument,
                    extents_text(context->arena, both[i]->file.rank, both[i]->file.shape),
                    both[i]->tensor->name, expected_text(context->arena, both[i]->tensor));
    if (llabs(earlier - extent) == 1 && (first->file.lines || second->file.lines))
        report_help(&context->diagnostics,
                    "if a table's first row was misjudged, give --header=FILE or --no-header=FILE");
    return false;
}

static bool find_sizes(Dataset *dataset)
{
    const nnc_descriptor *library = dataset->model->library;
    Arena *arena = dataset->model->context->arena;
    const DataBinding **sources =
        NEW_ARRAY(arena, const DataBinding *, (size_t)library->size_count);
    dataset->sizes = NEW_ARRAY(arena, int64_t, (size_t)library->size_count);
    for (int size = 0; size < library->size_count; size++)
        dataset->sizes[size] = 1;
    FOR_EACH (binding, dataset->bindings) {
        for (int d = 0; d < binding->tensor->rank; d++) {
            int size = binding->tensor->axes[d].size;
            int64_t extent = binding->array.shape[d];
            if (size < 0)
                continue;
            if (sources[size] && dataset->sizes[size] != extent)
                return report_disagreement(dataset, size, sources[size], binding, extent);
            sources[size] = binding;
            dataset->sizes[size] = extent;
        }
    }
    dataset->samples = library->sample_size >= 0 ? dataset->sizes[library->sample_size] : 1;
    return true;
}

// Axes such as (time + 1) / 2 can be checked only once the sizes are known.
static bool check_derived_axes(const Dataset *dataset, const DataBinding *binding)
{
    Arena *arena = dataset->model->context->arena;
    Array wanted = model_tensor_layout(dataset->model, binding->index, dataset->sizes);
    if (memcmp(wanted.shape, binding->array.shape, (size_t)wanted.rank * sizeof(int64_t)) == 0)
        return true;
    return fail(dataset->model->context, "%s has shape %s, but '%s' is %s, which here is %s",
                binding->argument, extents_text(arena, binding->file.rank, binding->file.shape),
                binding->tensor->name, expected_text(arena, binding->tensor),
                extents_text(arena, wanted.rank, wanted.shape));
}

bool match_shapes(Dataset *dataset)
{
    bool valid = true;
    FOR_EACH (binding, dataset->bindings)
        if (!unflatten_rows(binding->tensor, &binding->file, &binding->array) &&
            !fit(binding->tensor, binding->file, &binding->array))
            valid = report_misfit(dataset->model->context, binding);
    if (!valid || !find_sizes(dataset))
        return false;
    FOR_EACH (binding, dataset->bindings)
        valid &= check_derived_axes(dataset, binding);
    return valid;
}
