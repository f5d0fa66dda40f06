// What an instance with large weights does in place of using its own arenas.
#include "runtime/store/store.h"

// The weights wait until a call needs them, since a `load` may replace them first. A graph that
// the caller captures holds their addresses, so an instance with a stream never shares them.
static nnc_status open_store(nnc_instance *instance, bool may_be_captured)
{
    NNC_TRY(nnc_create_store(instance, may_be_captured, &instance->store));
    instance->store->pristine = true;
    return NNC_OK;
}

static void close_store(nnc_instance *instance)
{
    nnc_release_store(instance, instance->store);
}

static nnc_status get(nnc_instance *instance, int index, void *data)
{
    const nnc_variable *variable = &instance->descriptor->variables[index];
    nnc_store *store = instance->store;
    nnc_source current = {nnc_read_current, instance};
    if (store->whole && store->places[index] != NNC_PLACE_ARENA) // so that a capture can repeat it
        NNC_TRY(nnc_store_weight(instance, store, index, current));
    if (store->places[index] != NNC_PLACE_ARENA)
        return nnc_write_variable(instance, index, current, data);
    return nnc_copy_anywhere(instance, data, nnc_address_of(instance, variable), variable->bytes);
}

static nnc_status set(nnc_instance *instance, int index, const void *data)
{
    const nnc_variable *variable = &instance->descriptor->variables[index];
    if (instance->store->places[index] != NNC_PLACE_ARENA)
        NNC_TRY(nnc_forbid_capture(instance, "set a weight for the first time"));
    nnc_place place;
    NNC_TRY(nnc_own_weights(instance, false));
    NNC_TRY(nnc_choose_place(instance, instance->store, index, &place));
    if (place == NNC_PLACE_PACKED)
        instance->extras.packing->move(instance, instance->call.arenas[NNC_ARENA_DERIVED],
                                       (nnc_piece){index, 0, variable->bytes, (char *)data}, true);
    else
        NNC_TRY(
            nnc_copy_anywhere(instance, nnc_address_of(instance, variable), data, variable->bytes));
    instance->store->places[index] = place;
    return NNC_OK;
}

// The caller's graphs may hold the arenas' addresses.
static nnc_status copy_in_place(nnc_instance *instance, const nnc_store *store)
{
    static const nnc_arena loaded[] = {NNC_ARENA_PARAMETER, NNC_ARENA_STATISTIC};
    NNC_TRY(nnc_settle_weights(instance));
    for (size_t i = 0; i < sizeof loaded / sizeof *loaded; i++)
        if (store->arenas[loaded[i]])
            NNC_TRY(nnc_transfer(instance, NNC_WITHIN_DEVICE, instance->call.arenas[loaded[i]],
                                 store->arenas[loaded[i]],
                                 instance->program->arena_bytes[loaded[i]]));
    return NNC_OK;
}

// Leaves in `store` the one that is no longer needed.
static nnc_status load_own_copy(nnc_instance *instance, nnc_source source, nnc_store **store)
{
    NNC_TRY(nnc_create_store(instance, true, store));
    for (int i = 0; i < instance->model->variable_count; i++) {
        nnc_role role = instance->descriptor->variables[i].role;
        if (nnc_holds_weights(nnc_arena_of(role)))
            NNC_TRY(nnc_store_weight(
                instance, *store, i,
                role == NNC_ROLE_CONSTANT ? (nnc_source){nnc_read_initial, instance} : source));
    }
    (*store)->settled = (*store)->arenas[NNC_ARENA_CONSTANT] != NULL;
    instance->prepared = false;
    if (instance->captures.count > 0)
        return copy_in_place(instance, *store);
    *store = nnc_swap_store(instance, *store);
    return NNC_OK;
}

static nnc_status load(nnc_instance *instance, nnc_source source, bool for_training)
{
    if (!for_training && !instance->store->whole) {
        NNC_TRY(nnc_share_loaded(instance, source));
        instance->prepared = true;
        return NNC_OK;
    }
    nnc_store *unneeded = NULL;
    nnc_status status = load_own_copy(instance, source, &unneeded);
    nnc_release_store(instance, unneeded);
    return status;
}

static nnc_status make_trainable(nnc_instance *instance)
{
    return nnc_own_weights(instance, true);
}

const nnc_store_calls nnc_store_code = {
    .open = open_store,
    .close = close_store,
    .fill_with_zeros = nnc_fill_with_zeros,
    .read = nnc_read_weight,
    .get = get,
    .set = set,
    .load = load,
    .prepare = nnc_ready_weights,
    .make_trainable = make_trainable,
};
