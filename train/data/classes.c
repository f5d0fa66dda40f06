#include "train/data/classes.h"

#include "ir/tensor/watch.h"
#include "support/text.h"
#include "train/media/collection.h"

#include <math.h>
#include <string.h>

int64_t highest_place(const double *scores, int64_t count)
{
    int64_t best = 0;
    for (int64_t i = 1; i < count; i++)
        best = scores[i] > scores[best] ? i : best;
    return best;
}

bool choose_class(Context *context, const nnc_tensor *output, const double *features, int64_t count,
                  int64_t *class)
{
    for (int64_t i = 0; i < count; i++)
        if (isnan(features[i]))
            return fail(context, "'%s' holds NaN, which is no class", output->name);
    if (count > 1)
        *class = highest_place(features, count);
    else if (tensor_is_whole(output))
        *class = (int64_t)fmax(INT32_MIN, fmin(*features, INT32_MAX));
    else if (tensor_is_logit(output))
        *class = *features > 0;
    else if (*features >= 0 && *features <= 1)
        *class = *features > 0.5;
    else
        return fail(context,
                    "'%s' has one feature, so it must be a probability, as sigmoid gives; but it "
                    "holds %g",
                    output->name, *features);
    return true;
}

static bool is_row_of_scores(const nnc_tensor *tensor)
{
    return tensor->rank == 2 && tensor->sample_axis <= 0 && tensor->axes[1].extent > 0;
}

DataBinding *find_class_output(const Model *model, DataBindingList outputs)
{
    Context *context = model->context;
    DataBindingList rows = {0}, named = {0};
    FOR_EACH (output, outputs) {
        if (!is_row_of_scores(output->tensor) || watched_value_name(output->tensor->name))
            continue;
        LIST_PUSH(context->arena, rows, output);
        if (output_classes(model, output->tensor).count > 0)
            LIST_PUSH(context->arena, named, output);
    }
    if (rows.count == 1 || named.count == 1)
        return rows.count == 1 ? rows.items[0] : named.items[0];
    misuse(context, rows.count ? "--classes could be about several outputs"
                               : "--classes has no output with one row for each sample to print");
    report_help(&context->diagnostics, "choose one and a path, as in --output %s=%s",
                (rows.count ? rows : outputs).items[0]->tensor->name,
                rows.count ? "classes.csv" : "classes.npy");
    return NULL;
}

static bool is_table_path(const char *path)
{
    return !path || path_has_extension(path, ".csv") || path_has_extension(path, ".tsv");
}

bool check_class_output(const Model *model, const DataBinding *output)
{
    const nnc_tensor *tensor = output->tensor;
    if (is_row_of_scores(tensor) || (tensor->feature_axis >= 0 && !is_table_path(output->argument)))
        return true;
    return misuse(model->context, "--classes cannot write '%s' to %s: it has no %s", tensor->name,
                  output->argument,
                  tensor->feature_axis < 0 ? "axis of features" : "single class for each sample");
}

// Of the two classes that a single feature decides between.
static double chance_of_likelier(const nnc_tensor *output, double feature)
{
    return tensor_is_logit(output) ? 1 / (1 + exp(-fabs(feature))) : fmax(feature, 1 - feature);
}

static const char *class_table(const Dataset *dataset, const DataBinding *output, char delimiter)
{
    Context *context = dataset->model->context;
    const Array *array = &output->array;
    const Collection *source = dataset_collection(dataset);
    StringList names = names_for_scores(dataset->model, output->tensor);
    int64_t width = array->shape[1];
    bool has_files = source && (int64_t)source->files.count == array->shape[0];
    bool has_scores = width > 1 || !tensor_is_whole(output->tensor);
    double *scores = NEW_ARRAY(context->arena, double, (size_t)width);
    Writer table = {.arena = context->arena};
    writer_print(&table, "%s%cclass", has_files ? "file" : "sample", delimiter);
    writer_print(&table, has_scores ? "%cscore\n" : "\n", delimiter);
    for (int64_t row = 0; row < array->shape[0]; row++) {
        Array own = array_slice(array, 0, row, 1);
        array_copy(&own, STORAGE_F64, scores);
        int64_t class = 0;
        if (!choose_class(context, output->tensor, scores, width, &class))
            return NULL;
        if (has_files)
            csv_write_text(&table,
                           text_made_safe(context->arena, source->files.items[row].path, ""));
        else
            writer_print(&table, "%lld", (long long)row);
        writer_print(&table, "%c", delimiter);
        if (class >= 0 && class < (int64_t)names.count)
            csv_write_text(&table, text_made_safe(context->arena, names.items[class], ""));
        else
            writer_print(&table, "%lld", (long long)class);
        if (has_scores)
            writer_print(&table, "%c%.6g", delimiter,
                         width > 1 ? scores[class] : chance_of_likelier(output->tensor, *scores));
        writer_append(&table, "\n");
    }
    return writer_text(&table);
}

// With one feature in place of the scores.
static bool write_class_numbers(Context *context, const DataBinding *output)
{
    Array first = output->array;
    int axis = output->tensor->rank == 2 ? 1 : output->tensor->feature_axis;
    int64_t width = first.shape[axis], stride = first.strides[axis];
    int64_t inner = stride / storage_bytes(first.storage);
    first.shape[axis] = 1;
    int32_t *classes = NEW_ARRAY(context->arena, int32_t, (size_t)array_count(&first));
    double *scores = NEW_ARRAY(context->arena, double, (size_t)width);
    for (int64_t place = 0; place < array_count(&first); place++) {
        int64_t start = place / inner * width * inner + place % inner, class = 0;
        for (int64_t k = 0; k < width; k++)
            scores[k] = array_element(&output->array, start + k * inner);
        if (!choose_class(context, output->tensor, scores, width, &class))
            return false;
        classes[place] = (int32_t) class;
    }
    Array numbers = array_over(classes, STORAGE_I32, first.rank, first.shape);
    return data_write(context->arena, &context->diagnostics, output->argument, &numbers);
}

bool write_classes(const Dataset *dataset, const DataBinding *output)
{
    Context *context = dataset->model->context;
    const char *path = output->argument;
    if (!is_table_path(path))
        return write_class_numbers(context, output);
    const char *table =
        class_table(dataset, output, path && path_has_extension(path, ".tsv") ? '\t' : ',');
    if (!table || !path)
        return table && write_result(context, table);
    return succeeded(context, file_write(context->arena, path, table, strlen(table)));
}
