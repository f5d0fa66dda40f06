#include "train/request.h"

#include "driver/call.h"
#include "support/data/encoding.h"
#include "train/data/dataset.h"

#include <math.h>
#include <string.h>

// The others choose a library, a device or weights, which the model already has.
static bool check_options_apply(Context *context)
{
    for (const Option *option = option_table; option->name; option++) {
        bool opens = option->compiles || strcmp(option->name, "--device") == 0 ||
                     strcmp(option->name, "--threads") == 0 ||
                     (strcmp(option->name, "--weights") == 0 && !context->options.partial);
        if (opens && options_given(&context->options, option->name))
            return misuse(context, "%s does not apply here: the model is already loaded",
                          option->name);
    }
    return !context->options.json ||
           misuse(context, "--json does not apply here: nothing is printed");
}

static bool is_well_formed(const nnc_array *given)
{
    if ((unsigned)given->element > NNC_I16 || given->rank < 0 || given->rank > NNC_MAX_RANK)
        return false;
    int64_t bytes = (int64_t)nnc_element_bytes(given->element);
    for (int d = 0; d < given->rank; d++)
        if (given->shape[d] < 0 || __builtin_mul_overflow(bytes, given->shape[d], &bytes))
            return false;
    return given->data || bytes == 0;
}

static bool take_classes(Context *context, const char *const *classes, Array *array)
{
    for (; *classes; classes++) {
        Bytes text = {*classes, strlen(*classes)};
        if (!convert_to_utf8(context->arena, text, "UTF-8", &text))
            return misuse(context, "a class name of %s is not UTF-8", array->name);
        LIST_PUSH(context->arena, array->words, text.data);
    }
    for (int64_t place = 0; place < array_count(array); place++) {
        double value = array_element(array, place);
        if (!(value >= 0 && value < (double)array->words.count && value == floor(value)))
            return misuse(context, "%s holds %g, which is no place among its %zu class names",
                          array->name, value, array->words.count);
    }
    return true;
}

// "validation.x" is the x of --validation, unless a tensor has that whole name.
static const char *option_for(const nnc_descriptor *library, const char **name)
{
    static const char *const flags[] = {"--validation", "--test"};
    for (int i = 0; i < library->tensor_count; i++)
        if (strcmp(library->tensors[i].name, *name) == 0)
            return "--data";
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        const char *word = flags[i] + strlen("--");
        if (strncmp(*name, word, strlen(word)) == 0 && (*name)[strlen(word)] == '.') {
            *name += strlen(word) + 1;
            return flags[i];
        }
    }
    return "--data";
}

static bool take_array(Context *context, const nnc_descriptor *library, const nnc_array *given)
{
    const char *name = arena_format(context->arena, "the array '%s'", given->name);
    if (!is_well_formed(given))
        return misuse(context, "%s has no data, or an impossible type or shape", name);
    Array array = array_over(given->data, storage_of(given->element), given->rank, given->shape);
    array.name = name;
    const char *tensor = given->name, *option = option_for(library, &tensor);
    bool takes_words = false;
    for (int i = 0; i < library->tensor_count; i++)
        takes_words |=
            strcmp(library->tensors[i].name, tensor) == 0 && tensor_is_label(&library->tensors[i]);
    if (given->classes && !takes_words)
        return misuse(context, "%s holds class names, which only a target of labels takes", name);
    if (given->classes && !take_classes(context, given->classes, &array))
        return false;
    LIST_PUSH(context->arena, context->arrays, array);
    if (strcmp(given->name, "training.samples") == 0)
        return options_set(context, "--samples", name);
    return options_set(context, option, arena_format(context->arena, "%s=%s", tensor, name));
}

bool take_request(Context *context, const nnc_model *model, const nnc_array *arrays,
                  const nnc_setting *options)
{
    if (!model || !model->instance)
        return misuse(context, "the model is not loaded");
    const nnc_descriptor *library = model->library;
    if (!library->entries[NNC_ENTRY_TRAIN_STEP].name) {
        context->library_status = NNC_ERROR_STATE;
        return refuse_without_loss(context, library->name);
    }
    for (const nnc_array *array = arrays; array && array->name; array++)
        if (!take_array(context, library, array))
            return false;
    return call_set_options(context, options) && check_options_apply(context);
}
