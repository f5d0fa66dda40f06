// Takes out of memory the originals of weights that inference reads in another form.
//
// A weight that is folded, transformed or rounded cannot be had back from the result, yet `get`,
// `save` and training need it exactly. So it is paged out to a file (mapping.h), or forgotten if
// the library can give it again. On the CPU it keeps its address. A GPU's arenas end with such
// weights, and are cut short. Where there is no room for the file, the original stays where it is.
#include "runtime/store/mapping.h"
#include "runtime/store/store.h"

// While it derives, the CPU holds about this part of the originals at a time.
enum { PORTIONS = 16 };

static const nnc_variable *described(const nnc_instance *instance, int variable)
{
    return &instance->descriptor->variables[variable];
}

static char *address_aside(const nnc_instance *instance, int variable)
{
    char *const *arenas = instance->gpu ? instance->store->aside : instance->store->arenas;
    return arenas[nnc_arena_of(described(instance, variable)->role)] +
           instance->program->usages[variable].offset;
}

// A fault maps the pages around it too, so the whole weight's are dropped.
void nnc_read_aside(const nnc_instance *instance, nnc_piece piece)
{
    char *address = address_aside(instance, piece.variable);
    memcpy(piece.data, address + piece.offset, piece.bytes);
    nnc_drop_pages(address, described(instance, piece.variable)->bytes);
}

static bool can_be_forgotten(const nnc_instance *instance, int variable)
{
    return instance->store->pristine && instance->model->initials[variable].embedded &&
           instance->program->usages[variable].reading == NNC_READS_NOTHING;
}

static void note_forgotten(nnc_store *store, int variable)
{
    store->places[variable] = NNC_PLACE_INITIAL;
    store->settled = false;
}

// ---- The CPU ----

static void page_out_originals(nnc_instance *instance)
{
    nnc_store *store = instance->store;
    for (int i = 0; i < instance->model->variable_count; i++) {
        if (store->places[i] != NNC_PLACE_ARENA ||
            instance->program->usages[i].reading == NNC_READS_ALL ||
            !nnc_is_worth_paging(described(instance, i)->bytes))
            continue;
        if (!nnc_page_out(address_aside(instance, i), described(instance, i)->bytes))
            return;
        store->places[i] = NNC_PLACE_ASIDE;
        store->lean = true;
    }
}

static void drop_originals(const nnc_instance *instance)
{
    for (int i = 0; i < instance->model->variable_count; i++)
        if (instance->store->places[i] == NNC_PLACE_ASIDE)
            nnc_drop_pages(address_aside(instance, i), described(instance, i)->bytes);
}

// Items of a loop, from `first` on.
typedef struct {
    nnc_task *task;
    const void *arguments;
    int64_t first;
} Slice;

static void run_slice(const void *context, int64_t begin, int64_t end, char *scratch)
{
    const Slice *slice = context;
    slice->task(slice->arguments, slice->first + begin, slice->first + end, scratch);
}

// Stands in for nnc_call.parallel. A loop over weights does about one operation for each byte.
static void run_in_slices(nnc_call *call, nnc_task *task, const void *arguments, int64_t count,
                          int64_t work)
{
    nnc_instance *instance = (nnc_instance *)call;
    nnc_slicing *slicing = &instance->store->slicing;
    int64_t slices = nnc_minimum(nnc_minimum(count, PORTIONS), work / slicing->portion + 1);
    for (int64_t i = 0; i < slices; i++) {
        Slice slice = {task, arguments, count * i / slices};
        slicing->parallel(call, run_slice, &slice, count * (i + 1) / slices - slice.first,
                          work / slices);
        slicing->work += work / slices;
        if (slicing->work >= slicing->portion / 2) {
            drop_originals(instance);
            slicing->work = 0;
        }
    }
}

static nnc_status derive_on_cpu(nnc_instance *instance)
{
    nnc_store *store = instance->store;
    const size_t *bytes = instance->program->arena_bytes;
    if (!store->was_prepared)
        page_out_originals(instance);
    store->slicing = (nnc_slicing){
        instance->call.parallel,
        .portion =
            (int64_t)(bytes[NNC_ARENA_PARAMETER] + bytes[NNC_ARENA_CONSTANT]) / PORTIONS + 1};
    if (store->lean)
        instance->call.parallel = run_in_slices;
    nnc_status status = nnc_perform_at_any_sizes(instance, NNC_FUNCTION_PREPARE);
    instance->call.parallel = store->slicing.parallel;
    NNC_TRY(status);
    drop_originals(instance);
    for (int i = 0; i < instance->model->variable_count; i++) {
        if (store->places[i] == NNC_PLACE_PACKED || !nnc_is_weight(instance, i) ||
            !can_be_forgotten(instance, i))
            continue;
        nnc_forget_pages(address_aside(instance, i), described(instance, i)->bytes);
        note_forgotten(store, i);
    }
    return NNC_OK;
}

// ---- A GPU ----

static bool is_in(const nnc_instance *instance, int variable, nnc_arena arena)
{
    return nnc_arena_of(described(instance, variable)->role) == arena;
}

static size_t bytes_read(const nnc_instance *instance, nnc_arena arena)
{
    size_t bytes = 0;
    for (int i = 0; i < instance->model->variable_count; i++) {
        const nnc_usage *usage = &instance->program->usages[i];
        if (is_in(instance, i, arena) && usage->reading != NNC_READS_NOTHING)
            bytes = nnc_maximum(bytes, usage->offset + described(instance, i)->bytes);
    }
    return bytes;
}

static bool is_beyond(const nnc_instance *instance, int variable, nnc_arena arena, size_t kept)
{
    return is_in(instance, variable, arena) && instance->program->usages[variable].offset >= kept;
}

// Changes nothing that is in use. NNC_ERROR_MEMORY says only that there is no room.
static nnc_status copy_apart(nnc_instance *instance, nnc_arena arena, size_t kept, char **shorter)
{
    nnc_store *store = instance->store;
    NNC_TRY(nnc_allocate(instance, kept, shorter));
    if (!(store->aside[arena] = nnc_map(instance->program->arena_bytes[arena])))
        return NNC_ERROR_MEMORY;
    for (int i = 0; i < instance->model->variable_count; i++) {
        if (!is_beyond(instance, i, arena, kept) || can_be_forgotten(instance, i))
            continue;
        const nnc_variable *weight = described(instance, i);
        char *copy = address_aside(instance, i);
        NNC_TRY(nnc_copy_anywhere(instance, copy, nnc_address_of(instance, weight), weight->bytes));
        if (nnc_is_worth_paging(weight->bytes) && !nnc_page_out(copy, weight->bytes))
            return NNC_ERROR_MEMORY;
    }
    return nnc_transfer(instance, NNC_WITHIN_DEVICE, *shorter, store->arenas[arena], kept);
}

static nnc_status cut_short(nnc_instance *instance, nnc_arena arena)
{
    nnc_store *store = instance->store;
    size_t bytes = instance->program->arena_bytes[arena], kept = bytes_read(instance, arena);
    if (bytes - kept < NNC_LARGE_WEIGHTS)
        return NNC_OK;
    char *shorter;
    nnc_status status = copy_apart(instance, arena, kept, &shorter);
    if (status != NNC_OK) {
        nnc_release(instance, shorter);
        nnc_unmap(store->aside[arena], bytes);
        store->aside[arena] = NULL;
        return status == NNC_ERROR_MEMORY ? NNC_OK : status;
    }
    nnc_release(instance, store->arenas[arena]);
    instance->call.arenas[arena] = store->arenas[arena] = shorter;
    store->lean = true;
    for (int i = 0; i < instance->model->variable_count; i++) {
        if (!is_beyond(instance, i, arena, kept))
            continue;
        store->places[i] = NNC_PLACE_ASIDE;
        if (can_be_forgotten(instance, i))
            note_forgotten(store, i);
    }
    return NNC_OK;
}

static nnc_status derive_on_gpu(nnc_instance *instance)
{
    NNC_TRY(nnc_perform_at_any_sizes(instance, NNC_FUNCTION_PREPARE));
    if (instance->store->was_prepared)
        return NNC_OK;
    NNC_TRY(cut_short(instance, NNC_ARENA_PARAMETER));
    return cut_short(instance, NNC_ARENA_CONSTANT);
}

nnc_status nnc_derive_and_set_aside(nnc_instance *instance)
{
    NNC_TRY(instance->gpu ? derive_on_gpu(instance) : derive_on_cpu(instance));
    instance->store->was_prepared = true;
    return NNC_OK;
}
