// ONNX models on the command line.
#include "driver/onnx.h"

#include "driver/conditions.h"
#include "driver/inspect/watch.h"
#include "frontend/onnx/onnx.h"
#include "ir/tensor/found.h"
#include "passes/passes.h"
#include "support/data/data.h"
#include "support/text.h"

#include <string.h>

bool is_onnx_model(const char *path)
{
    return path_has_extension(path, ".onnx");
}

// Integers go by way of i64, since f64 would round the large ones that mean "to the end".
static bool read_binding(Context *context, const char *argument, OnnxBinding *binding)
{
    Arena *arena = context->arena;
    const char *equals = strchr(argument, '=');
    if (!equals)
        return misuse(context, "--bind takes NAME=FILE, not '%s'", argument);
    const char *name = arena_substring(arena, argument, (size_t)(equals - argument));
    DataReader reader = data_reader(context);
    Array array;
    bool read = data_read(&reader, equals + 1, &(DataUse){.tensor = name}, &array);
    if (read) {
        bool whole = storage_kind(array.storage) == 'i';
        void *data = NEW_ARRAY(arena, int64_t, (size_t)array_count(&array));
        array_copy(&array, whole ? STORAGE_I64 : STORAGE_F64, data);
        *binding = (OnnxBinding){name, whole ? ELEMENT_I64 : ELEMENT_F64, array.rank,
                                 arena_copy(arena, array.shape, sizeof array.shape), data};
    }
    data_release(&reader);
    return read;
}

// Only fused attention streams, so here that pass is not optional.
static bool prepare_to_stream(Context *context, Module *module)
{
    recognize_attention(module);
    Module *trial = module_clone(module);
    derive_stream(trial, context->options.stream_capacity, STORED_FULL);
    if (module_function(trial, FUNCTION_STREAM))
        return true;
    return fail(context, "--keep-past: '%s' cannot stream: %s", context->options.path,
                trial->streaming.refusal ? trial->streaming.refusal : "it has no sequence");
}

Module *read_onnx(Context *context)
{
    const Options *given = &context->options;
    OnnxOptions options = {.definitions = given->definitions,
                           .double_precision = strcmp(given->precision, "f64") == 0,
                           .keeps_past = given->keep_past,
                           .keeps_types = given->keep_types,
                           .most_turns = given->max_turns,
                           .watched = watched_names(context)};
    FOR_EACH (argument, given->bindings) {
        OnnxBinding binding = {0};
        if (!read_binding(context, argument, &binding))
            return NULL;
        LIST_PUSH(context->arena, options.bindings, binding);
    }
    Module *module = onnx_import(context->arena, given->path, &options, &context->diagnostics);
    deliver_messages(context);
    return module && given->keep_past && !prepare_to_stream(context, module) ? NULL : module;
}

void describe_onnx(Writer *writer, const Module *module)
{
    OutputLengthList lengths;
    module = callers_view(module, &lengths);
    long long counts[ROLE_COUNT] = {0};
    FOR_EACH (variable, module->variables) {
        if (!role_is_callers(variable->role)) {
            counts[variable->role] += shape_count(module->sizes, &variable->shape)->constant;
            continue;
        }
        writer_print(writer, "%-7s", role_name(variable->role));
        writer_quoted(writer, variable->name);
        writer_line(writer, " %s %s", stored_type_name(variable->element, &variable->layout),
                    shape_text(module->arena, &variable->shape));
    }
    FOR_EACH (length, lengths)
        writer_line(writer, "finds  %s%s%s", text_made_safe(module->arena, length.symbol->name, ""),
                    length.most ? " <= " : "", length.most ? size_text(length.most) : "");
    FOR_EACH (requirement, module->requirements)
        if (condition_is_telling(module, requirement_index))
            writer_line(writer, "needs  %s %s %s", size_text(requirement.left),
                        requirement.exact ? "==" : ">=", size_text(requirement.right));
    writer_line(writer, "%lld parameters and %lld statistics", counts[ROLE_PARAMETER],
                counts[ROLE_STATISTIC]);
}
