// Names that the weights remember from their training data: of classes, and of columns. Each is a
// list for each tensor: {"tensor": ["name", …]}.
#include "support/data/encoding.h"
#include "train/data/dataset.h"
#include "train/data/metadata.h"

#include <stdlib.h>
#include <string.h>

static StringList names_in(Arena *arena, const json_t *list)
{
    StringList names = {0};
    for (size_t i = 0; json_is_string(json_array_get(list, i)); i++)
        LIST_PUSH(arena, names, arena_string(arena, json_string_value(json_array_get(list, i))));
    return names;
}

static StringList saved_names(const Model *model, const char *key, const nnc_tensor *tensor)
{
    json_t *lists = metadata_by_tensor(model, key);
    StringList names = names_in(model->context->arena, json_object_get(lists, tensor->name));
    json_let_go(lists);
    return names;
}

StringList class_names(const Model *model, const nnc_tensor *target)
{
    return saved_names(model, CLASSES_KEY, target);
}

static bool save_names(const Model *model, const char *key, const nnc_tensor *tensor,
                       StringList names)
{
    return metadata_set_for_tensor(model, key, tensor->name, words_json(names));
}

const char *some_names_text(Arena *arena, StringList names)
{
    enum { MOST_SHOWN = 20 };
    StringList shown = {names.items, names.count < MOST_SHOWN ? names.count : MOST_SHOWN, 0};
    return arena_format(arena, "%s%s", join_words(arena, shown, ", "),
                        shown.count < names.count ? ", …" : "");
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static int compare_numerals(const void *left, const void *right)
{
    double first = strtod(*(const char *const *)left, NULL);
    double second = strtod(*(const char *const *)right, NULL);
    return first == second ? compare_names(left, right) : first < second ? -1 : 1;
}

static bool are_numerals(StringList names)
{
    FOR_EACH (name, names)
        if (name[strspn(name, "0123456789")])
            return false;
    return true;
}

// A target that is no label holds a distribution, or one number for two classes.
static int64_t count_classes(const Model *model, const nnc_tensor *target)
{
    if (tensor_is_whole(target) || tensor_is_label(target))
        return range_end(model, target);
    int64_t width =
        target->rank > target->sample_axis + 1 ? target->axes[target->rank - 1].extent : 1;
    return width == 1 ? 2 : width;
}

// Sorted, so that the numbers do not depend on the order of the rows. Weights that were trained on
// numbered labels can take a folder's names too, if there is one for each class.
static bool adopt_classes(const Dataset *dataset, DataBinding *binding)
{
    const Model *model = dataset->model;
    Context *context = model->context;
    Vocabulary distinct = {.places.arena = context->arena};
    FOR_EACH (word, binding->file.words)
        vocabulary_place(&distinct, name_composed(context->arena, word));
    StringList names = binding->classes = distinct.words;
    bool of_folders = binding->origin == ORIGIN_SUBFOLDERS;
    bool numbered = of_folders && are_numerals(names);
    if (names.count > 1)
        qsort(names.items, names.count, sizeof *names.items,
              numbered ? compare_numerals : compare_names);

    int64_t count = (int64_t)names.count, wanted = count_classes(model, binding->tensor);
    const char *shown = some_names_text(context->arena, names);
    const char *mismatch = arena_format(
        context->arena, "%s names %zu class%s, but the model has %lld: %s", binding->argument,
        names.count, count == 1 ? "" : "es", (long long)wanted, shown);
    if (wanted && (count > wanted || (count < wanted && !dataset->teaches)))
        return fail(context, "%s", mismatch);
    if (count < wanted && of_folders)
        report_warning(&context->diagnostics, (Span){0}, "%s", mismatch);
    if (!dataset->teaches && !numbered)
        report_warning(&context->diagnostics, (Span){0},
                       "the weights know no class names, so those of %s are numbered in order: %s",
                       binding->argument, shown);
    return !dataset->teaches || save_names(model, CLASSES_KEY, binding->tensor, names);
}

// For each word, the number of its class, or -1. Saved names need not be composed, so one that is
// spelt exactly as the word comes first.
static const int32_t *match_classes(Arena *arena, StringList words, StringList classes)
{
    Table exact = {.arena = arena}, composed = {.arena = arena};
    FOR_EACH_REVERSED (name, classes) {
        table_put_string(&exact, name, &classes.items[name_index]);
        table_put_string(&composed, name_composed(arena, name), &classes.items[name_index]);
    }
    int32_t *numbers = NEW_ARRAY(arena, int32_t, words.count);
    FOR_EACH (word, words) {
        const char **found = table_get_string(&exact, word);
        found = found ? found : table_get_string(&composed, name_composed(arena, word));
        numbers[word_index] = found ? (int32_t)(found - classes.items) : -1;
    }
    return numbers;
}

static bool needs_own_classes(const Dataset *dataset, const DataBinding *binding)
{
    Context *context = dataset->model->context;
    if (binding->classes.count == 0)
        return dataset->teaches || binding->origin == ORIGIN_SUBFOLDERS;
    // A part of some weights may be on its way to another task.
    const int32_t *matches = match_classes(context->arena, binding->file.words, binding->classes);
    for (size_t i = 0;
         dataset->teaches && context->options.partial && i < binding->file.words.count; i++)
        if (matches[i] < 0)
            return true;
    return false;
}

bool number_classes(const Dataset *dataset, DataBinding *binding)
{
    Context *context = dataset->model->context;
    binding->classes = class_names(dataset->model, binding->tensor);
    if (needs_own_classes(dataset, binding) && !adopt_classes(dataset, binding))
        return false;
    StringList classes = binding->classes;
    Array *file = &binding->file;
    const int32_t *matches = match_classes(context->arena, file->words, classes);
    int64_t count = array_count(file);
    int32_t *numbers = NEW_ARRAY(context->arena, int32_t, (size_t)count);
    for (int64_t place = 0; place < count; place++) {
        size_t index = (size_t)array_element(file, place);
        const char *word = file->words.items[index];
        numbers[place] = matches[index];
        if (numbers[place] < 0) {
            fail(context, "%s: the weights know no class called '%s'",
                 binding->origin == ORIGIN_SUBFOLDERS ? file->name
                                                      : place_text(context->arena, file, place),
                 word);
            return suggest(context, word, classes);
        }
    }
    Array numbered = array_over(numbers, STORAGE_I32, file->rank, file->shape);
    numbered.name = file->name;
    numbered.lines = file->lines;
    numbered.columns = file->columns;
    *file = numbered;
    return true;
}

static int64_t row_width(const nnc_tensor *tensor)
{
    return tensor->role == NNC_ROLE_OUTPUT && tensor->rank == 2 ? tensor->axes[1].extent : -1;
}

StringList output_classes(const Model *model, const nnc_tensor *output)
{
    int alike = 0;
    for (int i = 0; i < model->library->tensor_count; i++)
        alike += row_width(&model->library->tensors[i]) == row_width(output);
    json_t *lists = metadata_by_tensor(model, CLASSES_KEY);
    StringList names = {0};
    if (alike == 1 && json_object_size(lists) == 1)
        names = names_in(model->context->arena, json_object_iter_value(json_object_iter(lists)));
    json_let_go(lists);
    return (int64_t)names.count == row_width(output) ? names : (StringList){0};
}

StringList names_for_scores(const Model *model, const nnc_tensor *output)
{
    int64_t width = output->axes[1].extent;
    json_t *lists = metadata_by_tensor(model, CLASSES_KEY);
    StringList names = {0};
    int fitting = 0;
    for (void *item = json_object_iter(lists); item; item = json_object_iter_next(lists, item)) {
        int64_t count = (int64_t)json_array_size(json_object_iter_value(item));
        bool alone = json_object_size(lists) == 1;
        if ((count == (width == 1 ? 2 : width) ||
             (alone && (count < width || tensor_is_whole(output)))) &&
            fitting++ == 0)
            names = names_in(model->context->arena, json_object_iter_value(item));
    }
    json_let_go(lists);
    return fitting == 1 ? names : (StringList){0};
}

bool check_column_order(const Dataset *dataset, const DataBinding *binding)
{
    const Model *model = dataset->model;
    Context *context = model->context;
    StringList now = binding->file.titles,
               before = saved_names(model, COLUMNS_KEY, binding->tensor);
    if (now.count < 2)
        return true;
    // Other names may well mean the same things; a known name in another place does not.
    for (size_t i = 0; now.count == before.count && i < now.count; i++) {
        if (names_are_alike(context->arena, now.items[i], before.items[i]))
            continue;
        FOR_EACH (title, before) {
            if (!*title || !names_are_alike(context->arena, title, now.items[i]))
                continue;
            fail(context,
                 "%s gives '%s' as feature %zu, but the weights were trained with it as %zu",
                 binding->argument, title, i + 1, title_index + 1);
            report_help(&context->diagnostics, "pick the columns in that order: %s:%s",
                        data_path(context->arena, binding->argument),
                        join_words(context->arena, before, ","));
            return false;
        }
    }
    return !dataset->teaches || save_names(model, COLUMNS_KEY, binding->tensor, now);
}
