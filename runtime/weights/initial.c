// Gives a new instance's variables their first values.
//
// They are made on the host, so both devices get the same bits. Each depends only on the seed, the
// variable's name and the element's place, so adding a layer does not change the others.
#include "runtime/core/instance.h"

#include <math.h>
#include <stdlib.h>

// Output number `counter` of SplitMix64 (Steele, Lea and Flood, 2014).
static uint64_t random_bits(uint64_t key, uint64_t counter)
{
    uint64_t bits = key + (counter + 1) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31);
}

// In [0, 1).
static double random_fraction(uint64_t key, uint64_t counter)
{
    return (double)(random_bits(key, counter) >> 11) * 0x1p-53;
}

static uint64_t key_for(uint64_t seed, const char *name)
{
    uint64_t key = random_bits(seed, 0);
    for (; *name; name++)
        key = random_bits(key, (unsigned char)*name);
    return key;
}

// Box and Muller.
static double random_normal(uint64_t key, size_t index)
{
    double radius = sqrt(-2 * log(1 - random_fraction(key, 2 * index)));
    return radius * cos(2 * M_PI * random_fraction(key, 2 * index + 1));
}

static double initial_value(const nnc_initial *initial, uint64_t key, size_t index)
{
    switch (initial->kind) {
    case NNC_INITIAL_CONSTANT:
        return initial->first;
    case NNC_INITIAL_UNIFORM:
        return initial->first + (initial->second - initial->first) * random_fraction(key, index);
    case NNC_INITIAL_NORMAL:
        return initial->first + initial->second * random_normal(key, index);
    case NNC_INITIAL_SPHERE:
    case NNC_INITIAL_MEAN:
    case NNC_INITIAL_DEVIATION:
        break;
    }
    return NAN;
}

static void fill_spheres(const nnc_initial *initial, uint64_t key, nnc_element element, char *data,
                         size_t count)
{
    size_t width = (size_t)initial->second;
    for (size_t row = 0; width > 0 && row + width <= count; row += width) {
        double squares = 0;
        for (size_t i = row; i < row + width; i++)
            squares += pow(random_normal(key, i), 2);
        for (size_t i = row; i < row + width; i++)
            nnc_write_element(element, data, i,
                              initial->first * random_normal(key, i) / sqrt(squares));
    }
}

static void initialize_member(const nnc_model *model, int index, uint64_t seed, char *data,
                              size_t count)
{
    const nnc_variable *variable = &model->descriptor->variables[index];
    const nnc_initial *initial = &model->initials[index];
    uint64_t key = key_for(seed, variable->name);
    if (variable == model->dropout_seed) {
        for (size_t i = 0; i < count; i++)
            NNC_WRITE_AS(int32_t, data, i, random_bits(key, i) >> 33);
    } else if (initial->kind == NNC_INITIAL_SPHERE) {
        fill_spheres(initial, key, variable->element, data, count);
    } else {
        for (size_t i = 0; i < count; i++)
            nnc_write_element(variable->element, data, i, initial_value(initial, key, i));
    }
}

// Member k of an ensemble starts as a single model does with the seed + k.
static void initialize(const nnc_model *model, int index, uint64_t seed, char *data)
{
    const nnc_variable *variable = &model->descriptor->variables[index];
    if (model->initials[index].data) {
        memcpy(data, model->initials[index].data, variable->bytes);
        return;
    }
    bool has_members = model->descriptor->members && variable->role != NNC_ROLE_CONSTANT;
    size_t members = has_members ? (size_t)model->descriptor->members : 1;
    for (size_t member = 0; member < members; member++)
        initialize_member(model, index, seed + member, data + member * (variable->bytes / members),
                          nnc_element_count(variable) / members);
}

static void initialize_image(nnc_instance *instance, nnc_arena arena, uint64_t seed, char *image)
{
    const nnc_model *model = instance->model;
    memset(image, 0, instance->program->arena_bytes[arena]);
    for (int i = 0; i < model->variable_count; i++) {
        const nnc_variable *variable = &model->descriptor->variables[i];
        if (nnc_arena_of(variable->role) != arena)
            continue;
        initialize(model, i, seed, image + variable->offset);
        nnc_note_contents(instance, i, image + variable->offset);
        if (variable->role == NNC_ROLE_PARAMETER && !model->initials[i].data)
            instance->trained = false;
    }
}

static nnc_status initialize_arena(nnc_instance *instance, nnc_arena arena, uint64_t seed)
{
    size_t bytes = instance->program->arena_bytes[arena];
    if (!instance->gpu) {
        initialize_image(instance, arena, seed, instance->call.arenas[arena]);
        return NNC_OK;
    }
    char *image = malloc(bytes);
    if (!image)
        return NNC_OUT_OF_MEMORY();
    initialize_image(instance, arena, seed, image);
    nnc_status status = nnc_upload(instance, instance->call.arenas[arena], image, bytes);
    free(image);
    return status;
}

nnc_status nnc_initialize_variables(nnc_instance *instance, uint64_t seed)
{
    instance->trained = true;
    for (int arena = 0; arena < NNC_ARENA_COUNT; arena++)
        if (arena != NNC_ARENA_DERIVED && instance->program->arena_bytes[arena] > 0)
            NNC_TRY(initialize_arena(instance, arena, seed));
    return NNC_OK;
}
