// The typed calls. Each is described once, and written as a documented prototype or a definition.
#include "codegen/library/interface.h"

#include <dlfcn.h>
#include <string.h>

enum { LINE_WIDTH = 100 };

// In every field, @ stands for the model's name.
typedef struct {
    const char *result, *name, *parameters, *body, *comment;
} TypedCall;

#define MODEL "@_model *model"
#define INSTANCE "(nnc_instance *)model"
#define CONST_INSTANCE "(const nnc_instance *)model"

static const TypedCall lifetime_calls[] = {
    {"nnc_status ", "create", "@_model **model, const nnc_options *options",
     "nnc_instance *instance;\n"
     "nnc_status status = nnc_create_instance(&nnc_tables, model ? &instance : NULL, options);\n"
     "if (model)\n    *model = (@_model *)instance;\n"
     "return status;",
     "`options` may be NULL. On failure, *model is NULL."},
    {"void ", "destroy", MODEL, "nnc_destroy_instance(" INSTANCE ");", "Takes NULL too."},
    {"const char *", "error", "void", "return nnc_message();",
     "The cause of this thread's latest failure, until its next call."},
    {"nnc_device ", "device", "const " MODEL, "return nnc_device_of(" CONST_INSTANCE ");",
     "The device that was chosen, and the same in words, with the reason."},
    {"const char *", "device_text", "const " MODEL,
     "return nnc_device_text_of(" CONST_INSTANCE ");", NULL},
};

static const TypedCall weight_calls[] = {
    {"nnc_status ", "wait", MODEL, "return nnc_wait_for_calls(" INSTANCE ");",
     "Waits for calls that were given only device pointers, and reports what went wrong in them."},
    {"nnc_status ", "get", MODEL ", const char *name, void *data, size_t bytes",
     "return nnc_get_variable(" INSTANCE ", name, data, bytes);",
     "Copy a whole variable, in row-major order. `bytes` must be exactly its size."},
    {"nnc_status ", "set", MODEL ", const char *name, const void *data, size_t bytes",
     "return nnc_set_variable(" INSTANCE ", name, data, bytes);", NULL},
    {"nnc_status ", "save", MODEL ", const char *path",
     "return nnc_save_weights(" INSTANCE ", path);",
     "The weights as safetensors. After a failure, the file and the model are as they were."},
    {"nnc_status ", "load", MODEL ", const char *path",
     "return nnc_load_weights(" INSTANCE ", path);", NULL},
    {"bool ", "is_trained", "const " MODEL, "return nnc_has_trained_weights(" CONST_INSTANCE ");",
     "False while the weights are still their initial values."},
    {"const char *", "get_metadata", "const " MODEL ", const char *key",
     "return nnc_get_text(" CONST_INSTANCE ", key);",
     "UTF-8 text that is saved and loaded with the weights. NULL stands for no value."},
    {"nnc_status ", "set_metadata", MODEL ", const char *key, const char *value",
     "return nnc_set_text(" INSTANCE ", key, value);", NULL},
};

static const TypedCall training_calls[] = {
    {"nnc_status ", "update", MODEL, "return nnc_update_weights(" INSTANCE ");",
     "Applies the optimizer to the gradients."},
    {"nnc_status ", "set_learning_rate", MODEL ", double rate",
     "return nnc_set_rate(" INSTANCE ", rate);", "For the updates that follow."},
    {"nnc_status ", "save_checkpoint", MODEL ", const char *path",
     "return nnc_save_training(" INSTANCE ", path);",
     "The weights, with all that training needs to continue bit for bit."},
    {"nnc_status ", "load_checkpoint", MODEL ", const char *path",
     "return nnc_load_training(" INSTANCE ", path);", NULL},
};

static const TypedCall stream_calls[] = {
    {"nnc_status ", "reset_sample", MODEL ", int64_t sample",
     "return nnc_reset_sample(" INSTANCE ", sample);",
     "Starts a new sequence for one sample, counted from 0. The others go on."},
    {"int64_t ", "position", "const " MODEL ", int64_t sample",
     "return nnc_sample_position(" CONST_INSTANCE ", sample);",
     "The steps that the sample has taken since its reset, or -1 if there is no such sample."},
    {"nnc_status ", "stream_shape",
     MODEL ", int64_t steps, const char *name, int64_t *extents, int *rank",
     "return nnc_named_chunk_extents(" INSTANCE ", name, steps, extents, rank);",
     "A tensor's shape in the next chunk, if that has `steps` steps. An output may get none."},
    {"size_t ", "state_bytes", "const " MODEL, "return nnc_stream_state_size(" CONST_INSTANCE ");",
     "What the stream remembers, in host memory. Setting it needs a `reset` at the same sizes."},
    {"nnc_status ", "get_state", MODEL ", void *data, size_t bytes",
     "return nnc_save_stream(" INSTANCE ", data, bytes);", NULL},
    {"nnc_status ", "set_state", MODEL ", const void *data, size_t bytes",
     "return nnc_restore_stream(" INSTANCE ", data, bytes);", NULL},
};

static const TypedCall is_fitted_call = {"bool ", "is_fitted", "const " MODEL,
                                         "return nnc_has_fitted_statistics(" CONST_INSTANCE ");",
                                         "False until `standardize` has been fitted or loaded."};

static const TypedCall descriptor_call = {"const struct nnc_descriptor *", "descriptor", "void",
                                          "return &nnc_description;",
                                          "All of this by name, for programs that take any model."};

static const struct {
    const char *constant, *comment;
} entry_texts[NNC_ENTRY_COUNT] = {
    [NNC_ENTRY_RUN] = {"NNC_ENTRY_RUN", "Computes the outputs."},
    [NNC_ENTRY_EVALUATE] =
        {"NNC_ENTRY_EVALUATE",
         "The loss without dropout, by the running statistics. Changes nothing."},
    [NNC_ENTRY_GRADIENT] = {"NNC_ENTRY_GRADIENT",
                            "Replaces the gradients, and advances the running statistics."},
    [NNC_ENTRY_TRAIN_STEP] = {"NNC_ENTRY_TRAIN_STEP",
                              "The gradient, then the update. `loss` may be NULL, here and above."},
    [NNC_ENTRY_STREAM] =
        {"NNC_ENTRY_STREAM",
         "Takes the next `time` steps. Any chunks give the results of the whole run."},
    [NNC_ENTRY_FIT] = {"NNC_ENTRY_FIT",
                       "Adds a batch of the training data to the statistics of `standardize`."},
};

typedef struct {
    Writer *writer;
    const Interface *interface;
    bool define;
} Output;

static const char *expand(const Interface *interface, const char *text)
{
    Writer writer = {.arena = interface->arena};
    for (const char *at; (at = strchr(text, '@')); text = at + 1)
        writer_print(&writer, "%.*s%s", (int)(at - text), text, interface->module->name);
    writer_append(&writer, text);
    return writer_text(&writer);
}

// Breaks the line between parameters, and lines them up.
static void write_signature(Writer *writer, const char *head, const char *parameters)
{
    int indent = (int)strlen(head), column = indent;
    writer_append(writer, head);
    while (*parameters) {
        int length = (int)strcspn(parameters, ",");
        if (column > indent) {
            bool fits = column + length + (int)strlen(", );") <= LINE_WIDTH;
            writer_print(writer, fits ? ",%*s" : ",\n%*s", fits ? 1 : indent, "");
            column = fits ? column + 2 : indent;
        }
        writer_print(writer, "%.*s", length, parameters);
        column += length;
        parameters += length + strspn(parameters + length, ", ");
    }
    writer_append(writer, ")");
}

static void write_call(const Output *output, TypedCall call)
{
    Writer *writer = output->writer;
    const Interface *interface = output->interface;
    if (output->define || call.comment)
        writer_blank_line(writer);
    if (!output->define && call.comment)
        writer_line(writer, "// %s", call.comment);
    const char *head = arena_format(interface->arena, "%s@_%s(", call.result, call.name);
    write_signature(writer, expand(interface, head), expand(interface, call.parameters));
    if (!output->define) {
        writer_append(writer, ";\n");
        return;
    }
    writer_append(writer, "\n");
    writer_open_block(writer, "%s", "");
    writer_line(writer, "%s", expand(interface, call.body));
    writer_close_block(writer);
}

static void write_all(const Output *output, const TypedCall *calls, size_t count)
{
    for (size_t i = 0; i < count; i++)
        write_call(output, calls[i]);
}

// Declares the sizes in `parameters`, and returns the array of them that the runtime takes.
static const char *pass_sizes(const Interface *interface, IndexList sizes, StringList *parameters)
{
    Arena *arena = interface->arena;
    StringList values = {0};
    while (values.count == 0 || values.count < interface->sizes.count)
        LIST_PUSH(arena, values, "1");
    FOR_EACH (size, sizes) {
        values.items[size] = interface->size_identifiers.items[size];
        LIST_PUSH(arena, *parameters, arena_format(arena, "int64_t %s", values.items[size]));
    }
    return arena_format(arena, "(const int64_t[]){%s}", join(arena, values, ", "));
}

static const char *pass_tensors(const Interface *interface, nnc_entry_kind kind,
                                StringList *parameters)
{
    Arena *arena = interface->arena;
    StringList values = {0};
    while (values.count == 0 || values.count < interface->tensors.count)
        LIST_PUSH(arena, values, "NULL");
    FOR_EACH (index, interface->entries[kind].tensors) {
        const Variable *tensor = interface->tensors.items[index];
        const char *name = interface->tensor_identifiers.items[index];
        bool written = tensor->role == ROLE_OUTPUT;
        if (written && kind == NNC_ENTRY_TRAIN_STEP) // input gradients are for `gradient`
            continue;
        values.items[index] = written ? name : arena_format(arena, "(void *)%s", name);
        LIST_PUSH(arena, *parameters,
                  arena_format(arena, "%s%s *%s", written ? "" : "const ",
                               stored_c_type(tensor->element, &tensor->layout), name));
    }
    return arena_format(arena, "(void *const[]){%s}", join(arena, values, ", "));
}

static void write_entry_call(const Output *output, nnc_entry_kind kind)
{
    const Interface *interface = output->interface;
    Arena *arena = interface->arena;
    if (!interface->entries[kind].name)
        return;
    StringList parameters = {0};
    LIST_PUSH(arena, parameters, MODEL);
    const char *sizes = pass_sizes(interface, interface->entries[kind].sizes, &parameters);
    const char *tensors = pass_tensors(interface, kind, &parameters);
    bool is_named = kind >= NNC_ENTRY_COUNT;
    bool has_loss =
        !is_named && kind != NNC_ENTRY_RUN && kind != NNC_ENTRY_STREAM && kind != NNC_ENTRY_FIT;
    if (has_loss)
        LIST_PUSH(arena, parameters,
                  arena_format(arena, "%s *loss", element_c_type(interface->module->real)));
    const char *body =
        arena_format(arena, "return nnc_call_entry(" INSTANCE ", %s,\n    %s,\n    %s, %s);",
                     is_named ? arena_format(arena, "%d", kind) : entry_texts[kind].constant, sizes,
                     tensors, has_loss ? "loss" : "NULL");
    write_call(output, (TypedCall){"nnc_status ", interface->entries[kind].name,
                                   join(arena, parameters, ", "), body,
                                   is_named ? "Computes these outputs alone, with the same weights."
                                            : entry_texts[kind].comment});
}

// The outputs' lengths go in and come back through pointers.
static void write_finding_call(const Output *output)
{
    const Interface *interface = output->interface;
    Arena *arena = interface->arena;
    StringList parameters = {0}, values = {0};
    Writer checks = {.arena = arena}, answers = {.arena = arena};
    LIST_PUSH(arena, parameters, MODEL);
    FOR_EACH (name, interface->size_identifiers) {
        bool is_length = (int)name_index >= interface->first_length;
        LIST_PUSH(arena, values, is_length ? arena_format(arena, "*%s", name) : name);
        LIST_PUSH(arena, parameters, arena_format(arena, "int64_t %s", LIST_LAST(values)));
        if (!is_length)
            continue;
        writer_line(&checks, "NNC_REQUIRE(%s, \"%s\");", name, name);
        writer_line(&answers, "*%s = nnc_sizes[%zu];", name, name_index);
    }
    const char *tensors = pass_tensors(interface, NNC_ENTRY_RUN, &parameters);
    const char *body =
        arena_format(arena,
                     "%sint64_t nnc_sizes[] = {%s};\n"
                     "nnc_status nnc_outcome = nnc_run_finding(" INSTANCE ", nnc_sizes,\n    %s);\n"
                     "%sreturn nnc_outcome;",
                     writer_text(&checks), values.count ? join(arena, values, ", ") : "1", tensors,
                     writer_text(&answers));
    write_call(output, (TypedCall){"nnc_status ", "run", join(arena, parameters, ", "), body,
                                   entry_texts[NNC_ENTRY_RUN].comment});
}

static void write_steps_call(const Output *output)
{
    const Interface *interface = output->interface;
    Arena *arena = interface->arena;
    StringList parameters = {0};
    LIST_PUSH(arena, parameters, MODEL ", int64_t step_count");
    const char *sizes =
        pass_sizes(interface, interface->entries[NNC_ENTRY_TRAIN_STEP].sizes, &parameters);
    const char *tensors = pass_tensors(interface, NNC_ENTRY_TRAIN_STEP, &parameters);
    LIST_PUSH(arena, parameters,
              arena_format(arena, "%s *loss", element_c_type(interface->module->real)));
    const char *body = arena_format(
        arena, "return nnc_take_steps(" INSTANCE ", step_count,\n    %s,\n    %s, loss);", sizes,
        tensors);
    write_call(output,
               (TypedCall){"nnc_status ", "train_steps", join(arena, parameters, ", "), body,
                           "That many steps on the same batch. `loss` is that of the last."});
}

static void write_shape_call(const Output *output)
{
    const Interface *interface = output->interface;
    Arena *arena = interface->arena;
    IndexList all = {0};
    while (all.count < interface->sizes.count)
        LIST_PUSH(arena, all, (int)all.count);
    StringList parameters = {0};
    const char *sizes = pass_sizes(interface, all, &parameters);
    LIST_PUSH(arena, parameters, "const char *name, int64_t *extents, int *rank");
    const char *body = arena_format(
        arena, "return nnc_named_extents(&nnc_tables, name, %s, extents, rank);", sizes);
    write_call(output,
               (TypedCall){"nnc_status ", "shape", join(arena, parameters, ", "), body,
                           "The shape of a tensor or variable, in at most NNC_MAX_RANK extents. "
                           "`rank` may be NULL."});
}

static void write_stream_calls(const Output *output)
{
    const Interface *interface = output->interface;
    Arena *arena = interface->arena;
    const Entry *entry = &interface->entries[NNC_ENTRY_STREAM];
    if (!entry->name)
        return;
    StringList parameters = {0};
    LIST_PUSH(arena, parameters, MODEL);
    const char *body = arena_format(arena, "return nnc_reset_stream(" INSTANCE ", %s);",
                                    pass_sizes(interface, entry->sizes, &parameters));
    write_call(output,
               (TypedCall){"nnc_status ", "reset", join(arena, parameters, ", "), body,
                           "Starts new sequences, with room for chunks of up to `time` steps."});
    write_entry_call(output, NNC_ENTRY_STREAM);
    write_all(output, stream_calls, COUNT_OF(stream_calls));
}

static void write_training_calls(const Output *output)
{
    const Interface *interface = output->interface;
    write_entry_call(output, NNC_ENTRY_EVALUATE);
    write_entry_call(output, NNC_ENTRY_GRADIENT);
    write_entry_call(output, NNC_ENTRY_TRAIN_STEP);
    if (!interface->entries[NNC_ENTRY_TRAIN_STEP].name)
        return;
    write_steps_call(output);
    write_call(
        output,
        (TypedCall){arena_format(interface->arena, "%s *", element_c_type(interface->module->real)),
                    "gradients", MODEL ", size_t *count",
                    "return nnc_gradient_arena(" INSTANCE ", count);",
                    "All the gradients as one array on the model's device, to sum or "
                    "scale before `update`."});
    write_all(output, training_calls, COUNT_OF(training_calls));
}

void write_calls(Writer *writer, const Interface *interface, bool define)
{
    Output output = {writer, interface, define};
    write_all(&output, lifetime_calls, COUNT_OF(lifetime_calls));
    if (interface->finds_sizes)
        write_finding_call(&output);
    else
        write_entry_call(&output, NNC_ENTRY_RUN);
    for (int kind = NNC_ENTRY_COUNT; kind < interface->entry_count; kind++)
        write_entry_call(&output, kind);
    write_shape_call(&output);
    write_stream_calls(&output);
    write_all(&output, weight_calls, COUNT_OF(weight_calls));
    write_entry_call(&output, NNC_ENTRY_FIT);
    if (interface->entries[NNC_ENTRY_FIT].name)
        write_call(&output, is_fitted_call);
    write_training_calls(&output);
    write_call(&output, descriptor_call);
}

// A model called "sem" would replace sem_wait for the whole program.
static const char *find_clash(const Interface *interface, const TypedCall *calls, size_t count)
{
    void *c_library = dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD);
    if (!c_library)
        return NULL;
    const char *clash = NULL;
    for (size_t i = 0; i < count && !clash; i++) {
        const char *symbol =
            arena_format(interface->arena, "%s_%s", interface->module->name, calls[i].name);
        clash = dlsym(c_library, symbol) ? symbol : NULL;
    }
    dlclose(c_library);
    return clash;
}

const char *check_model_name(const Interface *interface)
{
    const char *name = interface->module->name;
    const char *clash = strcmp(name, "nnc") == 0 ? "nnc_device" : NULL;
    if (!clash && !(clash = find_clash(interface, lifetime_calls, COUNT_OF(lifetime_calls))) &&
        !(clash = find_clash(interface, weight_calls, COUNT_OF(weight_calls))))
        return NULL;
    return arena_format(interface->arena,
                        "a model cannot be called '%s', because %s already means something in C; "
                        "give it another name with `model NAME`",
                        name, clash);
}
