// A copy on the host of the variables that a file holds.
#include "runtime/weights/snapshot.h"

#include <stdlib.h>

static nnc_status download(nnc_instance *instance, nnc_arena arena, nnc_snapshot *snapshot)
{
    size_t bytes = instance->program->arena_bytes[arena];
    if (!(snapshot->arenas[arena] = malloc(bytes + 1)))
        return NNC_OUT_OF_MEMORY();
    return nnc_download(instance, snapshot->arenas[arena], instance->call.arenas[arena], bytes);
}

static nnc_status download_all(nnc_instance *instance, bool checkpoint, nnc_snapshot *snapshot)
{
    NNC_TRY(download(instance, NNC_ARENA_PARAMETER, snapshot));
    NNC_TRY(download(instance, NNC_ARENA_STATISTIC, snapshot));
    return checkpoint ? download(instance, NNC_ARENA_STATE, snapshot) : NNC_OK;
}

nnc_status nnc_take_snapshot(nnc_instance *instance, bool checkpoint, nnc_snapshot *snapshot)
{
    *snapshot = (nnc_snapshot){0};
    NNC_TRY(nnc_enter(instance));
    return nnc_leave(instance, download_all(instance, checkpoint, snapshot));
}

void nnc_free_snapshot(nnc_snapshot *snapshot)
{
    for (int arena = 0; arena < NNC_ARENA_COUNT; arena++)
        free(snapshot->arenas[arena]);
}

char *nnc_snapshot_data(const nnc_snapshot *snapshot, const nnc_variable *variable)
{
    char *arena = snapshot->arenas[nnc_arena_of(variable->role)];
    return arena ? arena + variable->offset : NULL;
}

static nnc_status upload_copies(nnc_instance *instance, const nnc_snapshot *snapshot, char **copies)
{
    for (int arena = 0; arena < NNC_ARENA_COUNT; arena++) {
        size_t bytes = instance->program->arena_bytes[arena];
        if (!snapshot->arenas[arena])
            continue;
        NNC_TRY(nnc_allocate(instance, bytes, &copies[arena]));
        NNC_TRY(nnc_upload(instance, copies[arena], snapshot->arenas[arena], bytes));
    }
    return NNC_OK;
}

// The arenas stay where they are if the caller's graphs may hold their addresses.
static nnc_status take_copies(nnc_instance *instance, char **copies)
{
    for (int arena = 0; arena < NNC_ARENA_COUNT; arena++) {
        char *own = instance->call.arenas[arena];
        if (copies[arena] && instance->captures.count > 0) {
            NNC_TRY(nnc_transfer(instance, NNC_WITHIN_DEVICE, own, copies[arena],
                                 instance->program->arena_bytes[arena]));
        } else if (copies[arena]) {
            instance->call.arenas[arena] = copies[arena];
            copies[arena] = own;
        }
    }
    return NNC_OK;
}

nnc_status nnc_restore_snapshot(nnc_instance *instance, const nnc_snapshot *snapshot)
{
    char *copies[NNC_ARENA_COUNT] = {0};
    nnc_status status = upload_copies(instance, snapshot, copies);
    if (status == NNC_OK)
        status = take_copies(instance, copies);
    for (int arena = 0; arena < NNC_ARENA_COUNT; arena++)
        nnc_release(instance, copies[arena]);
    return status;
}
