// The first values of an instance's variables.
//
// They are made on the host, so both devices get the same bits. Each depends only on the seed, the
// variable's name and the element's place, so adding a layer does not change the others.
#include "runtime/weights/initial.h"

#include "runtime/core/instance.h"

#include <math.h>

static uint64_t key_for(uint64_t seed, const char *name)
{
    uint64_t key = nnc_initial_bits(seed, 0);
    for (; *name; name++)
        key = nnc_initial_bits(key, (unsigned char)*name);
    return key;
}

static void fill_member(const nnc_model *model, int variable, const nnc_stretch *stretch)
{
    const nnc_initial *initial = &model->initials[variable];
    if (initial->kind == NNC_INITIAL_NORMAL || initial->kind == NNC_INITIAL_SPHERE) {
        model->extras.draw_normally(initial, stretch);
        return;
    }
    bool is_seed = &model->descriptor->variables[variable] == model->dropout_seed;
    double value = nnc_is_fitted_kind(initial->kind) ? NAN : initial->first;
    for (size_t i = 0, index = stretch->first; i < stretch->count; i++, index++) {
        if (is_seed)
            value = (int32_t)(nnc_initial_bits(stretch->key, index) >> 33);
        else if (initial->kind == NNC_INITIAL_UNIFORM)
            value = initial->first +
                    (initial->second - initial->first) * nnc_initial_fraction(stretch->key, index);
        nnc_write_element(stretch->element, stretch->data, i, value);
    }
}

// Member k of an ensemble starts as a single model does with the seed + k.
nnc_status nnc_read_initial(void *context, nnc_piece piece)
{
    const nnc_instance *instance = context;
    const nnc_model *model = instance->model;
    if (model->initials[piece.variable].embedded)
        return piece.bytes ? model->extras.data->read(instance, piece) : NNC_OK;
    const nnc_variable *variable = &model->descriptor->variables[piece.variable];
    bool has_members = model->descriptor->members && variable->role != NNC_ROLE_CONSTANT;
    size_t each = nnc_element_count(variable) / (has_members ? model->descriptor->members : 1);
    size_t width = nnc_element_bytes(variable->element), count = piece.bytes / width;
    for (size_t done = 0; done < count;) {
        size_t element = piece.offset / width + done;
        nnc_stretch stretch = {key_for(instance->seed + element / each, variable->name),
                               element % each, nnc_minimum(count - done, each - element % each),
                               variable->element, piece.data + done * width};
        fill_member(model, piece.variable, &stretch);
        done += stretch.count;
    }
    return NNC_OK;
}

static bool starts_as_zeros(const nnc_model *model, int variable)
{
    const nnc_initial *initial = &model->initials[variable];
    return !initial->embedded && initial->kind == NNC_INITIAL_CONSTANT && initial->first == 0 &&
           !signbit(initial->first) &&
           &model->descriptor->variables[variable] != model->dropout_seed;
}

nnc_status nnc_initialize_variables(nnc_instance *instance, bool may_be_captured)
{
    const nnc_model *model = instance->model;
    const nnc_extras *extras = &instance->extras;
    if (extras->data && extras->data->open)
        NNC_TRY(extras->data->open(instance));
    if (extras->store)
        NNC_TRY(extras->store->open(instance, may_be_captured));
    for (int arena = 0; arena < NNC_ARENA_COUNT; arena++)
        if (!nnc_is_in_store(instance, arena))
            NNC_TRY(nnc_allocate_zeros(instance, instance->program->arena_bytes[arena],
                                       &instance->call.arenas[arena]));
    instance->trained = true;
    for (int i = 0; i < model->variable_count; i++) {
        const nnc_variable *variable = &model->descriptor->variables[i];
        if (!nnc_is_in_store(instance, nnc_arena_of(variable->role)) && !starts_as_zeros(model, i))
            NNC_TRY(nnc_write_variable(instance, i, (nnc_source){nnc_read_initial, instance},
                                       nnc_address_of(instance, variable)));
        if (variable->role == NNC_ROLE_PARAMETER && !model->initials[i].embedded)
            instance->trained = false;
    }
    return extras->fitting ? extras->fitting->open(instance) : NNC_OK;
}
