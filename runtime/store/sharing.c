// Lets the instances of a library share weights that are equal, until one of them changes any.
#include "runtime/store/store.h"

#include <pthread.h>

// The lock is held while a store is filled, so that instances which start together fill only one.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static nnc_store *shared_stores;

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
    pthread_mutex_unlock(&lock);
}

// A child must not inherit the lock from a thread that it lacks.
__attribute__((constructor)) static void prepare_for_forks(void)
{
    pthread_atfork(take_lock, drop_lock, drop_lock);
}

// ---- The list, under the lock ----

static nnc_store *join(nnc_store_key key)
{
    nnc_store *store = shared_stores;
    while (store && (store->key.gpu != key.gpu || store->key.loaded != key.loaded ||
                     store->key.value != key.value))
        store = store->next;
    if (store)
        store->users++;
    return store;
}

static nnc_status complete_and_list(nnc_instance *instance, nnc_store_key key)
{
    nnc_store *store = instance->store;
    NNC_TRY(nnc_complete_store(instance));
    NNC_TRY(nnc_synchronize(instance));
    store->shared = true;
    store->key = key;
    store->users = 1;
    store->next = shared_stores;
    shared_stores = store;
    return NNC_OK;
}

static void unlist(nnc_store *store)
{
    nnc_store **link = &shared_stores;
    while (*link != store)
        link = &(*link)->next;
    *link = store->next;
    store->shared = false;
}

// ---- Joining ----

// Whether the seed has any say in the weights.
static bool has_random_weights(const nnc_model *model)
{
    for (int i = 0; i < model->variable_count; i++) {
        const nnc_initial *initial = &model->initials[i];
        if (!initial->embedded && initial->kind != NNC_INITIAL_CONSTANT &&
            !nnc_is_fitted_kind(initial->kind))
            return true;
    }
    return false;
}

static nnc_status share_initial(nnc_instance *instance)
{
    nnc_store_key key = {instance->gpu_number, false,
                         has_random_weights(instance->model) ? instance->seed : 0};
    nnc_store *found = join(key);
    if (!found)
        return complete_and_list(instance, key);
    nnc_free_store(instance, nnc_swap_store(instance, found));
    return NNC_OK;
}

nnc_status nnc_ready_weights(nnc_instance *instance)
{
    const nnc_store *store = instance->store;
    if (store->shared || (store->lean && instance->gpu)) // neither ever changes
        return NNC_OK;
    if (store->whole || !store->pristine)
        return nnc_complete_store(instance);
    take_lock();
    nnc_status status = share_initial(instance);
    drop_lock();
    return status;
}

// Passes a source's pieces on. A file's name and time would not prove what it holds.
typedef struct {
    nnc_source source;
    uint64_t digest;
} Digester;

static nnc_status read_and_digest(void *context, nnc_piece piece)
{
    Digester *digester = context;
    NNC_TRY(digester->source.handle(digester->source.context, piece));
    digester->digest = nnc_digest(digester->digest, piece.data, piece.bytes);
    return NNC_OK;
}

static nnc_status discard(void *context, nnc_piece piece)
{
    (void)context, (void)piece;
    return NNC_OK;
}

// Reads the source, into the store if there is one.
static nnc_status find_key(nnc_instance *instance, nnc_source source, nnc_store *store,
                           nnc_store_key *key)
{
    Digester digester = {source, 0};
    nnc_source digesting = {read_and_digest, &digester};
    for (int i = 0; i < instance->descriptor->variable_count; i++)
        if (nnc_is_saved(&instance->descriptor->variables[i], false))
            NNC_TRY(store ? nnc_store_weight(instance, store, i, digesting)
                          : nnc_pour(instance, i, digesting, (nnc_sink){discard, NULL}));
    *key = (nnc_store_key){instance->gpu_number, true, digester.digest};
    return NNC_OK;
}

static nnc_status fill_and_list(nnc_instance *instance, nnc_source source, nnc_store *store)
{
    nnc_store_key key;
    NNC_TRY(find_key(instance, source, store, &key));
    nnc_store *earlier = nnc_swap_store(instance, store);
    nnc_status status = complete_and_list(instance, key);
    nnc_swap_store(instance, earlier);
    return status;
}

static nnc_status find_loaded(nnc_instance *instance, nnc_source source, nnc_store **store)
{
    bool any_loaded = false;
    for (const nnc_store *other = shared_stores; other; other = other->next)
        any_loaded |= other->key.loaded;
    if (any_loaded) {
        nnc_store_key key;
        NNC_TRY(find_key(instance, source, NULL, &key));
        if ((*store = join(key)))
            return NNC_OK;
    }
    NNC_TRY(nnc_create_store(instance, false, store));
    return fill_and_list(instance, source, *store);
}

nnc_status nnc_share_loaded(nnc_instance *instance, nnc_source source)
{
    nnc_store *store = NULL;
    take_lock();
    nnc_status status = find_loaded(instance, source, &store);
    drop_lock();
    nnc_release_store(instance, status == NNC_OK ? nnc_swap_store(instance, store) : store);
    return status;
}

// ---- Leaving ----

void nnc_release_store(nnc_instance *instance, nnc_store *store)
{
    bool is_last = true;
    if (store && store->shared) {
        nnc_synchronize(instance); // the last user waits only for its own work
        take_lock();
        if ((is_last = --store->users == 0))
            unlist(store);
        drop_lock();
    }
    if (is_last)
        nnc_free_store(instance, store);
}

static nnc_status copy_weights(nnc_instance *instance, nnc_store *copy)
{
    for (int i = 0; i < instance->model->variable_count; i++)
        if (instance->store->places[i] != NNC_PLACE_INITIAL)
            NNC_TRY(nnc_store_weight(instance, copy, i, (nnc_source){nnc_read_current, instance}));
    return NNC_OK;
}

static nnc_status take_copy(nnc_instance *instance, bool whole)
{
    nnc_store *copy;
    NNC_TRY(nnc_create_store(instance, whole, &copy));
    copy->was_prepared = true;
    nnc_status status = copy_weights(instance, copy);
    nnc_release_store(instance, status == NNC_OK ? nnc_swap_store(instance, copy) : copy);
    instance->prepared = false;
    return status;
}

// Whether the instance has the store to itself, and no other can join it any more.
static bool claim(nnc_store *store)
{
    if (!store->shared)
        return true;
    take_lock();
    bool is_alone = store->users == 1;
    if (is_alone)
        unlist(store);
    drop_lock();
    return is_alone;
}

// A lean store has no room for its originals on a GPU, and on the CPU no huge pages to train in.
nnc_status nnc_own_weights(nnc_instance *instance, bool whole)
{
    if ((instance->store->lean && (instance->gpu || whole)) || !claim(instance->store))
        NNC_TRY(take_copy(instance, whole));
    instance->store->pristine = false;
    return whole ? nnc_make_whole(instance) : NNC_OK;
}
