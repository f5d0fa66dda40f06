// The first values of an instance's variables.
//
// They are made on the host, so both devices get the same bits. Each depends only on the seed, the
// variable's name and the element's place, so adding a layer does not change the others.
#include "runtime/weights/store.h"

#include <math.h>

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

// Elements [first, first + count) of one member.
typedef struct {
    size_t first, count;
    char *data;
} Stretch;

static void fill_spheres(const nnc_initial *initial, uint64_t key, nnc_element element,
                         Stretch stretch)
{
    size_t width = (size_t)initial->second;
    double squares = 0;
    for (size_t i = 0, index = stretch.first; width > 0 && i < stretch.count; i++, index++) {
        if (i == 0 || index % width == 0) {
            squares = 0;
            for (size_t column = 0; column < width; column++)
                squares += pow(random_normal(key, index - index % width + column), 2);
        }
        nnc_write_element(element, stretch.data, i,
                          initial->first * random_normal(key, index) / sqrt(squares));
    }
}

static void fill_member(const nnc_model *model, int index, uint64_t seed, Stretch stretch)
{
    const nnc_variable *variable = &model->descriptor->variables[index];
    const nnc_initial *initial = &model->initials[index];
    uint64_t key = key_for(seed, variable->name);
    if (variable == model->dropout_seed) {
        for (size_t i = 0; i < stretch.count; i++)
            NNC_WRITE_AS(int32_t, stretch.data, i, random_bits(key, stretch.first + i) >> 33);
    } else if (initial->kind == NNC_INITIAL_SPHERE) {
        fill_spheres(initial, key, variable->element, stretch);
    } else {
        for (size_t i = 0; i < stretch.count; i++)
            nnc_write_element(variable->element, stretch.data, i,
                              initial_value(initial, key, stretch.first + i));
    }
}

// Member k of an ensemble starts as a single model does with the seed + k.
static nnc_status read_initial(void *context, nnc_piece piece)
{
    const nnc_instance *instance = context;
    const nnc_model *model = instance->model;
    if (model->initials[piece.variable].embedded)
        return nnc_read_embedded(instance, piece);
    const nnc_variable *variable = &model->descriptor->variables[piece.variable];
    bool has_members = model->descriptor->members && variable->role != NNC_ROLE_CONSTANT;
    size_t each = nnc_element_count(variable) / (has_members ? model->descriptor->members : 1);
    size_t width = nnc_element_bytes(variable->element), count = piece.bytes / width;
    for (size_t done = 0; done < count;) {
        size_t element = piece.offset / width + done;
        Stretch stretch = {element % each, nnc_minimum(count - done, each - element % each),
                           piece.data + done * width};
        fill_member(model, piece.variable, instance->seed + element / each, stretch);
        done += stretch.count;
    }
    return NNC_OK;
}

nnc_source nnc_initial_values(nnc_instance *instance)
{
    return (nnc_source){read_initial, instance};
}

bool nnc_has_random_weights(const nnc_model *model)
{
    for (int i = 0; i < model->variable_count; i++) {
        const nnc_initial *initial = &model->initials[i];
        if (!initial->embedded && initial->kind != NNC_INITIAL_CONSTANT &&
            !nnc_is_fitted_kind(initial->kind))
            return true;
    }
    return false;
}

static bool starts_as_zeros(const nnc_model *model, int variable)
{
    const nnc_initial *initial = &model->initials[variable];
    return !initial->embedded && initial->kind == NNC_INITIAL_CONSTANT && initial->first == 0 &&
           &model->descriptor->variables[variable] != model->dropout_seed;
}

// Large weights wait until a call needs them, since a `load` may replace them first. A graph that
// the caller captures holds their addresses, so an instance with a stream never shares them.
static nnc_status initialize_weights(nnc_instance *instance, bool may_be_captured)
{
    size_t bytes = 0;
    for (int arena = 0; arena < NNC_ARENA_COUNT; arena++)
        bytes += nnc_holds_weights(arena) && arena != NNC_ARENA_DERIVED
                     ? instance->program->arena_bytes[arena]
                     : 0;
    bool is_small = bytes < NNC_LARGE_WEIGHTS;
    NNC_TRY(nnc_open_embedded(instance));
    NNC_TRY(nnc_create_store(instance, is_small || may_be_captured, &instance->store));
    instance->store->pristine = true;
    return is_small ? nnc_settle_weights(instance) : NNC_OK;
}

nnc_status nnc_initialize_variables(nnc_instance *instance, bool may_be_captured)
{
    const nnc_model *model = instance->model;
    char **arenas = instance->call.arenas;
    for (int arena = 0; arena < NNC_ARENA_COUNT; arena++)
        if (!nnc_holds_weights(arena))
            NNC_TRY(nnc_allocate_zeros(instance, instance->program->arena_bytes[arena],
                                       &arenas[arena]));
    NNC_TRY(initialize_weights(instance, may_be_captured));
    instance->trained = true;
    for (int i = 0; i < model->variable_count; i++) {
        nnc_role role = model->descriptor->variables[i].role;
        if (!nnc_holds_weights(nnc_arena_of(role)) && !starts_as_zeros(model, i))
            NNC_TRY(nnc_write_to_arena(instance, arenas[nnc_arena_of(role)], i,
                                       nnc_initial_values(instance)));
        if (nnc_is_fitted_kind(model->initials[i].kind))
            NNC_TRY(nnc_note_statistics(instance, i));
        if (role == NNC_ROLE_PARAMETER && !model->initials[i].embedded)
            instance->trained = false;
    }
    return NNC_OK;
}
