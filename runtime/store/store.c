// Keeps each weight in the one place where the kernels read it, and moves it when that changes.
#include "runtime/store/store.h"

#include "runtime/store/mapping.h"

#include <stdlib.h>
#include <sys/mman.h>

// A weight in a store.
typedef struct {
    nnc_instance *instance;
    char *arena;
} Destination;

static const nnc_variable *described(const nnc_instance *instance, int variable)
{
    return &instance->descriptor->variables[variable];
}

static const nnc_usage *usage_of(const nnc_instance *instance, int variable)
{
    return &instance->program->usages[variable];
}

static char *address_in(const nnc_instance *instance, const nnc_store *store, int variable)
{
    return store->arenas[nnc_arena_of(described(instance, variable)->role)] +
           usage_of(instance, variable)->offset;
}

// ---- Memory ----

nnc_status nnc_create_store(const nnc_instance *instance, bool whole, nnc_store **store)
{
    *store = calloc(1, sizeof **store + instance->model->variable_count * sizeof(nnc_place));
    if (!*store)
        return NNC_OUT_OF_MEMORY();
    (*store)->whole = whole;
    return NNC_OK;
}

void nnc_free_store(nnc_instance *instance, nnc_store *store)
{
    for (int arena = 0; store && arena < NNC_ARENA_COUNT; arena++) {
        nnc_unmap(instance->gpu ? store->aside[arena] : store->arenas[arena],
                  instance->program->arena_bytes[arena]);
        if (instance->gpu)
            nnc_release(instance, store->arenas[arena]);
    }
    free(store);
}

nnc_store *nnc_swap_store(nnc_instance *instance, nnc_store *store)
{
    nnc_store *earlier = instance->store;
    instance->store = store;
    for (int arena = 0; arena < NNC_ARENA_COUNT; arena++)
        if (nnc_holds_weights(arena))
            instance->call.arenas[arena] = store->arenas[arena];
    return earlier;
}

static nnc_status allocate_arena(nnc_instance *instance, size_t bytes, char **memory)
{
    if (instance->gpu)
        return nnc_allocate_zeros(instance, bytes, memory);
    if (!(*memory = nnc_map(bytes)))
        return NNC_FAIL(NNC_ERROR_MEMORY, "out of memory: cannot allocate %zu bytes", bytes);
    return NNC_OK;
}

// The arenas keep room for every weight, but on the CPU what is never written takes no memory.
// Kernels read the padding of packed weights, which nothing writes.
static nnc_status allocate_arenas(nnc_instance *instance, nnc_store *store)
{
    _Static_assert(NNC_ARENA_CONSTANT == NNC_ARENA_COUNT - 1, "it is allocated last");
    if (store->arenas[NNC_ARENA_CONSTANT])
        return NNC_OK;
    for (int arena = 0; arena < NNC_ARENA_COUNT; arena++)
        if (nnc_holds_weights(arena) && !store->arenas[arena])
            NNC_TRY(allocate_arena(instance, instance->program->arena_bytes[arena],
                                   &store->arenas[arena]));
    for (int i = 0; i < instance->model->variable_count && !store->whole; i++)
        if (usage_of(instance, i)->packing)
            nnc_vacate(address_in(instance, store, i), described(instance, i)->bytes);
    if (store == instance->store)
        nnc_swap_store(instance, store);
    return NNC_OK;
}

// ---- Reading and writing ----

nnc_status nnc_read_weight(nnc_instance *instance, nnc_piece piece)
{
    nnc_place place = instance->store->places[piece.variable];
    if (place == NNC_PLACE_INITIAL)
        return nnc_read_initial(instance, piece);
    if (place == NNC_PLACE_ASIDE) {
        nnc_read_aside(instance, piece);
        return NNC_OK;
    }
    if (place == NNC_PLACE_PACKED) {
        instance->extras.packing->move(instance, instance->call.arenas[NNC_ARENA_DERIVED], piece,
                                       false);
        return NNC_OK;
    }
    const char *address = nnc_address_of(instance, described(instance, piece.variable));
    return nnc_copy_anywhere(instance, piece.data, address + piece.offset, piece.bytes);
}

static nnc_status write_packed(void *context, nnc_piece piece)
{
    const Destination *to = context;
    to->instance->extras.packing->move(to->instance, to->arena, piece, true);
    return NNC_OK;
}

static nnc_place proper_place(const nnc_instance *instance, const nnc_store *store, int variable)
{
    return !store->whole && usage_of(instance, variable)->packing ? NNC_PLACE_PACKED
                                                                  : NNC_PLACE_ARENA;
}

nnc_status nnc_choose_place(nnc_instance *instance, nnc_store *store, int variable,
                            nnc_place *place)
{
    *place = proper_place(instance, store, variable);
    return allocate_arenas(instance, store);
}

nnc_status nnc_store_weight(nnc_instance *instance, nnc_store *store, int variable,
                            nnc_source source)
{
    nnc_place place;
    NNC_TRY(nnc_choose_place(instance, store, variable, &place));
    if (place == NNC_PLACE_PACKED)
        NNC_TRY(nnc_pour(
            instance, variable, source,
            (nnc_sink){write_packed, &(Destination){instance, store->arenas[NNC_ARENA_DERIVED]}}));
    else
        NNC_TRY(
            nnc_write_variable(instance, variable, source, address_in(instance, store, variable)));
    store->places[variable] = place;
    return NNC_OK;
}

// ---- Making it ready ----

nnc_status nnc_settle_weights(nnc_instance *instance)
{
    nnc_store *store = instance->store;
    if (store->settled)
        return NNC_OK;
    NNC_TRY(
        nnc_forbid_capture(instance, "send the weights to the GPU, which the first call does,"));
    NNC_TRY(allocate_arenas(instance, store));
    for (int i = 0; i < instance->model->variable_count; i++)
        if (nnc_is_weight(instance, i) && store->places[i] != NNC_PLACE_ASIDE &&
            store->places[i] != proper_place(instance, store, i))
            NNC_TRY(nnc_store_weight(instance, store, i, (nnc_source){nnc_read_current, instance}));
    store->settled = true;
    return NNC_OK;
}

nnc_status nnc_make_whole(nnc_instance *instance)
{
    nnc_store *store = instance->store;
    if (!store->whole) {
        store->whole = true;
        store->settled = instance->prepared = false;
        if (!instance->gpu &&
            store->arenas[NNC_ARENA_PARAMETER]) // its holes are about to be filled
            nnc_advise(store->arenas[NNC_ARENA_PARAMETER],
                       instance->program->arena_bytes[NNC_ARENA_PARAMETER], MADV_HUGEPAGE);
    }
    return nnc_settle_weights(instance);
}

nnc_status nnc_complete_store(nnc_instance *instance)
{
    NNC_TRY(nnc_settle_weights(instance));
    return instance->store->whole ? nnc_derive_variables(instance)
                                  : nnc_derive_and_set_aside(instance);
}
