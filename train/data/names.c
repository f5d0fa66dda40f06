// Names that the weights remember from their training data: of classes, and of columns. Each kind
// is a key of the metadata, and holds JSON: {"tensor": ["name", …]}.
#include "support/data/encoding.h"
#include "train/data/dataset.h"

#include <stdlib.h>
#include <string.h>

static const char classes_key[] = "classes", columns_key[] = "columns";

// A new reference, never NULL.
static json_t *saved_lists(const Model *model, const char *key)
{
    const char *text = model->library->get_metadata(model->instance, key);
    json_t *lists = text ? json_loads(text, 0, NULL) : NULL;
    if (json_is_object(lists))
        return lists;
    json_decref(lists);
    return json_object();
}

static StringList names_in(Arena *arena, const json_t *list)
{
    StringList names = {0};
    for (size_t i = 0; json_is_string(json_array_get(list, i)); i++)
        LIST_PUSH(arena, names, arena_string(arena, json_string_value(json_array_get(list, i))));
    return names;
}

static StringList saved_names(const Model *model, const char *key, const nnc_tensor *tensor)
{
    json_t *lists = saved_lists(model, key);
    StringList names = names_in(model->context->arena, json_object_get(lists, tensor->name));
    json_decref(lists);
    return names;
}

static bool save_names(const Model *model, const char *key, const nnc_tensor *tensor,
                       StringList names)
{
    json_t *lists = saved_lists(model, key), *list = json_array();
    FOR_EACH (name, names)
        json_array_append_new(list, json_string(name));
    json_object_set_new(lists, tensor->name, list);
    const char *text = json_text(model->context->arena, lists);
    return model_ok(model, model->library->set_metadata(model->instance, key, text));
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

// Sorted, so that the numbers do not depend on the order of the rows.
static bool adopt_classes(const Model *model, const DataBinding *binding)
{
    Context *context = model->context;
    Vocabulary distinct = {.places.arena = context->arena};
    FOR_EACH (word, binding->file.words)
        vocabulary_place(&distinct, name_composed(context->arena, word));
    StringList names = distinct.words;
    qsort(names.items, names.count, sizeof *names.items, compare_names);

    int64_t *sizes = NEW_ARRAY(context->arena, int64_t, (size_t)model->library->size_count);
    int64_t low, end;
    if (model->library->range(binding->index, sizes, &low, &end) && (int64_t)names.count > end) {
        enum { MOST_SHOWN = 20 };
        StringList shown = {names.items, names.count < MOST_SHOWN ? names.count : MOST_SHOWN, 0};
        return fail(context, "%s names %zu classes, but the model has %lld: %s%s",
                    binding->argument, names.count, (long long)end,
                    join_words(context->arena, shown, ", "),
                    shown.count < names.count ? ", …" : "");
    }
    return save_names(model, classes_key, binding->tensor, names);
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

bool number_classes(const Dataset *dataset, DataBinding *binding, bool training)
{
    const Model *model = dataset->model;
    Context *context = model->context;
    if (training && saved_names(model, classes_key, binding->tensor).count == 0 &&
        !adopt_classes(model, binding))
        return false;
    StringList classes = saved_names(model, classes_key, binding->tensor);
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
                 place_text(context->arena, file, place), word);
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
    json_t *lists = saved_lists(model, classes_key);
    StringList names = {0};
    if (alike == 1 && json_object_size(lists) == 1)
        names = names_in(model->context->arena, json_object_iter_value(json_object_iter(lists)));
    json_decref(lists);
    return (int64_t)names.count == row_width(output) ? names : (StringList){0};
}

bool check_column_order(const Dataset *dataset, const DataBinding *binding, bool training)
{
    const Model *model = dataset->model;
    Context *context = model->context;
    StringList now = binding->file.titles,
               before = saved_names(model, columns_key, binding->tensor);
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
    return !training || save_names(model, columns_key, binding->tensor, now);
}
