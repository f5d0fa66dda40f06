// Reads and writes the instance's variables.
#include "runtime/core/instance.h"

nnc_arena nnc_arena_of(nnc_role role)
{
    static const uint8_t arenas[] = {
        [NNC_ROLE_PARAMETER] = NNC_ARENA_PARAMETER, [NNC_ROLE_STATISTIC] = NNC_ARENA_STATISTIC,
        [NNC_ROLE_GRADIENT] = NNC_ARENA_GRADIENT,   [NNC_ROLE_STATE] = NNC_ARENA_STATE,
        [NNC_ROLE_RESULT] = NNC_ARENA_RESULT,       [NNC_ROLE_CONSTANT] = NNC_ARENA_CONSTANT,
    };
    return arenas[role];
}

char *nnc_address_of(const nnc_instance *instance, const nnc_variable *variable)
{
    const nnc_usage *usages = instance->program->usages;
    return instance->call.arenas[nnc_arena_of(variable->role)] +
           (usages ? usages[variable - instance->descriptor->variables].offset : variable->offset);
}

bool nnc_is_in_store(const nnc_instance *instance, nnc_arena arena)
{
    return instance->extras.store && nnc_holds_weights(arena);
}

static bool is_in_store(const nnc_instance *instance, const nnc_variable *variable)
{
    return nnc_is_in_store(instance, nnc_arena_of(variable->role));
}

// ---- In pieces ----

nnc_status nnc_read_current(void *context, nnc_piece piece)
{
    nnc_instance *instance = context;
    const nnc_variable *variable = &instance->descriptor->variables[piece.variable];
    if (is_in_store(instance, variable))
        return instance->extras.store->read(instance, piece);
    return nnc_copy_anywhere(instance, piece.data,
                             nnc_address_of(instance, variable) + piece.offset, piece.bytes);
}

typedef struct {
    nnc_instance *instance;
    char *data;
} Destination;

static nnc_status write_piece(void *context, nnc_piece piece)
{
    const Destination *to = context;
    return nnc_copy_anywhere(to->instance, to->data + piece.offset, piece.data, piece.bytes);
}

nnc_status nnc_write_variable(nnc_instance *instance, int variable, nnc_source source, char *to)
{
    return nnc_pour(instance, variable, source,
                    (nnc_sink){write_piece, &(Destination){instance, to}});
}

// ---- get and set ----

static nnc_status find_variable(const nnc_instance *instance, const char *name, const void *data,
                                size_t bytes, int *index)
{
    NNC_REQUIRE(instance, "the model");
    NNC_REQUIRE(name, "the name");
    NNC_REQUIRE(data, "the data");
    const nnc_descriptor *descriptor = instance->descriptor;
    for (*index = 0; *index < descriptor->variable_count; ++*index) {
        const nnc_variable *variable = &descriptor->variables[*index];
        if (strcmp(variable->name, name) != 0)
            continue;
        if (bytes == variable->bytes)
            return NNC_OK;
        nnc_set_message("%s takes %zu bytes, not %zu: it has %zu-byte elements and the shape ",
                        name, variable->bytes, bytes, nnc_element_bytes(variable->element));
        nnc_add_shape_to_message(variable->rank, variable->extents);
        return NNC_ERROR_ARGUMENT;
    }
    return NNC_FAIL(NNC_ERROR_ARGUMENT, "%s has no variable '%s'; its header lists them",
                    descriptor->name, name);
}

nnc_status nnc_get_variable(nnc_instance *instance, const char *name, void *data, size_t bytes)
{
    int index;
    NNC_TRY(find_variable(instance, name, data, bytes, &index));
    const nnc_variable *variable = &instance->descriptor->variables[index];
    NNC_TRY(nnc_enter(instance));
    return nnc_leave(instance, is_in_store(instance, variable)
                                   ? instance->extras.store->get(instance, index, data)
                                   : nnc_copy_anywhere(instance, data,
                                                       nnc_address_of(instance, variable), bytes));
}

static nnc_status replace_variable(nnc_instance *instance, int index, const void *data)
{
    const nnc_variable *variable = &instance->descriptor->variables[index];
    bool fitted = nnc_is_fitted_kind(instance->model->initials[index].kind);
    if (fitted)
        NNC_TRY(nnc_forbid_capture(instance, "set the statistics of `standardize`"));
    NNC_TRY(is_in_store(instance, variable)
                ? instance->extras.store->set(instance, index, data)
                : nnc_copy_anywhere(instance, nnc_address_of(instance, variable), data,
                                    variable->bytes));
    if (nnc_is_saved(variable, false))
        nnc_note_change(instance);
    instance->trained |= variable->role == NNC_ROLE_PARAMETER;
    return fitted ? instance->extras.fitting->review(instance) : NNC_OK;
}

nnc_status nnc_set_variable(nnc_instance *instance, const char *name, const void *data,
                            size_t bytes)
{
    int index;
    NNC_TRY(find_variable(instance, name, data, bytes, &index));
    const nnc_variable *variable = &instance->descriptor->variables[index];
    if (variable->role == NNC_ROLE_RESULT)
        return NNC_FAIL(NNC_ERROR_ARGUMENT, "%s is a result, which cannot be set", name);
    NNC_TRY(nnc_enter(instance));
    return nnc_leave(instance, replace_variable(instance, index, data));
}

// ---- Questions ----

bool nnc_has_trained_weights(const nnc_instance *instance)
{
    return instance && instance->trained;
}

bool nnc_has_fitted_statistics(const nnc_instance *instance)
{
    return instance && instance->unfitted_count == 0;
}
