// Memory on the instance's device, whichever that is.
#include "runtime/core/instance.h"

enum { ALIGNMENT = 64 };

nnc_status nnc_enter(nnc_instance *instance)
{
    return instance->gpu ? instance->device->enter(instance) : NNC_OK;
}

nnc_status nnc_leave(nnc_instance *instance, nnc_status status)
{
    return instance->gpu ? instance->device->leave(instance, status) : status;
}

nnc_status nnc_forbid_capture(const nnc_instance *instance, const char *action)
{
    if (!instance->capturing)
        return NNC_OK;
    return NNC_FAIL(NNC_ERROR_STATE, "cannot %s while the stream is being captured", action);
}

nnc_status nnc_synchronize(nnc_instance *instance)
{
    return instance->gpu ? instance->device->synchronize(instance) : NNC_OK;
}

nnc_status nnc_allocate(nnc_instance *instance, size_t bytes, char **memory)
{
    size_t rounded = bytes ? bytes + (-bytes % ALIGNMENT) : ALIGNMENT;
    *memory = NULL;
    return instance->device->allocate(instance, rounded < bytes ? SIZE_MAX : rounded, memory);
}

nnc_status nnc_allocate_zeros(nnc_instance *instance, size_t bytes, char **memory)
{
    NNC_TRY(nnc_allocate(instance, bytes, memory));
    const nnc_store_calls *store = instance->extras.store;
    nnc_status status = store ? store->fill_with_zeros(instance, *memory, bytes)
                              : nnc_fill(instance, *memory, 0, bytes);
    if (status != NNC_OK) {
        nnc_release(instance, *memory);
        *memory = NULL;
    }
    return status;
}

void nnc_release(nnc_instance *instance, char *memory)
{
    if (memory)
        instance->device->release(instance, memory);
}

nnc_status nnc_reserve(nnc_instance *instance, nnc_buffer *buffer, size_t bytes)
{
    if (buffer->data && bytes <= buffer->bytes)
        return NNC_OK;
    if (instance->gpu)
        NNC_TRY(instance->device->outgrow(instance, buffer));
    else
        nnc_release(instance, buffer->data);
    buffer->bytes = bytes;
    return nnc_allocate(instance, bytes, &buffer->data);
}

nnc_status nnc_fill(nnc_instance *instance, char *memory, unsigned char byte, size_t bytes)
{
    return bytes ? instance->device->fill(instance, memory, byte, bytes) : NNC_OK;
}

nnc_status nnc_transfer(nnc_instance *instance, nnc_direction direction, void *to, const void *from,
                        size_t bytes)
{
    return bytes ? instance->device->transfer(instance, direction, to, from, bytes) : NNC_OK;
}

nnc_status nnc_copy_anywhere(nnc_instance *instance, void *to, const void *from, size_t bytes)
{
    return nnc_transfer(instance, NNC_ANYWHERE, to, from, bytes);
}

nnc_status nnc_allocate_for_caller(nnc_instance *instance, size_t bytes, void **memory)
{
    NNC_REQUIRE(instance, "the model");
    NNC_REQUIRE(memory, "the place for the pointer");
    *memory = NULL;
    NNC_TRY(nnc_enter(instance));
    char *allocated;
    nnc_status status = nnc_leave(instance, nnc_allocate(instance, bytes, &allocated));
    if (status == NNC_OK)
        *memory = allocated;
    else
        nnc_release_for_caller(instance, allocated);
    return status;
}

void nnc_release_for_caller(nnc_instance *instance, void *memory)
{
    if (!instance || !memory || nnc_enter(instance) != NNC_OK)
        return;
    nnc_release(instance, memory);
    nnc_leave(instance, NNC_OK);
}

nnc_status nnc_copy_for_caller(nnc_instance *instance, void *to, const void *from, size_t bytes)
{
    NNC_REQUIRE(instance, "the model");
    NNC_REQUIRE((to && from) || bytes == 0, "a pointer to copy from or to");
    NNC_TRY(nnc_enter(instance));
    return nnc_leave(instance, nnc_copy_anywhere(instance, to, from, bytes));
}
