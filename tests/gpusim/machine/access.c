// Loads, stores and atomics: from registers to requests, and from requests to their spaces.
#include "tests/gpusim/machine/formats.h"
#include "tests/gpusim/machine/handlers.h"
#include "tests/gpusim/machine/memory.h"

#include <inttypes.h>

void request_start(Request *restrict request, const Warp *warp, const Address *address,
                   unsigned size)
{
    request->lanes = warp->active;
    request->size = size;
    request->unused_bytes = 0;
    request->ordered = request->read_only = false;
    uint64_t offset = address->offset, *addresses = request->address, all_bits = 0;
    const void *bases = ROW(void, warp, address->row);
    if (address->width == WIDTH_WIDE)
        for (unsigned lane = 0; lane < LANES; lane++)
            addresses[lane] = ((const uint64_t *)bases)[lane] + offset;
    else
        for (unsigned lane = 0; lane < LANES; lane++)
            addresses[lane] = (uint32_t)(((const uint32_t *)bases)[lane] + offset);
    for (unsigned lane = 0; lane < LANES; lane++)
        all_bits |= addresses[lane];
    if (!(all_bits & (size - 1)))
        return;
    FOR_EACH_LANE (lane, request->lanes)
        if (addresses[lane] & (size - 1))
            warp_fault(warp, lane, FAULT_ALIGNMENT,
                       "misaligned access of %u bytes at address 0x%" PRIx64, size,
                       addresses[lane]);
}

uint64_t lane_address(const Warp *warp, unsigned lane, const Address *address)
{
    if (address->width == WIDTH_WIDE)
        return ROW(uint64_t, warp, address->row)[lane] + address->offset;
    return (uint32_t)(ROW(uint32_t, warp, address->row)[lane] + address->offset);
}

uint32_t shared_address(const Warp *warp, unsigned lane, const Address *address, unsigned alignment)
{
    uint64_t offset = lane_address(warp, lane, address);
    if (address->space == SPACE_GENERIC)
        offset -= space_window(SPACE_SHARED);
    if (offset > UINT32_MAX)
        warp_fault(warp, lane, FAULT_BOUNDS, "out of bounds: the address is not in shared memory");
    if (offset % alignment)
        warp_fault(warp, lane, FAULT_ALIGNMENT, "misaligned access at %s, which needs %u bytes",
                   shared_describe(warp->machine, offset), alignment);
    return offset;
}

static Space space_of(uint64_t address)
{
    for (Space space = SPACE_SHARED; space <= SPACE_PARAMETER; space++)
        if (address >> 56 == space_window(space) >> 56)
            return space;
    return SPACE_GLOBAL;
}

// Local memory and the kernel's parameters need no check but that of bounds.
static void access_private(Warp *warp, Request *request, Space space, bool writes)
{
    const Machine *machine = warp->machine;
    bool local = space == SPACE_LOCAL;
    unsigned size = request->size;
    uint32_t limit = local ? machine->kernel->local_bytes : machine->kernel->parameter_bytes;
    FOR_EACH_LANE (lane, request->lanes) {
        uint64_t address = request->address[lane];
        if (address >= limit || address + size > limit || (writes && !local))
            warp_fault(warp, lane, FAULT_BOUNDS,
                       "out of bounds: %s at offset %" PRId64 " of %u bytes of %s",
                       writes ? "write" : "read", (int64_t)address, limit,
                       local ? "local memory" : "read-only parameters");
        unsigned char *value = request->data + lane * size;
        if (writes)
            memcpy(warp->local + lane * limit + address, value, size);
        else
            memcpy(value,
                   (local ? warp->local + lane * limit : machine->launch->parameters) + address,
                   size);
    }
}

static void access_space(Warp *warp, Request *request, Space space, bool writes);

static void access_generic(Warp *warp, Request *request, bool writes)
{
    Mask lanes[SPACE_PARAMETER + 1] = {0};
    FOR_EACH_LANE (lane, request->lanes) {
        Space space = space_of(request->address[lane]);
        lanes[space] |= 1U << lane;
        request->address[lane] -= space_window(space);
    }
    for (Space space = SPACE_GLOBAL; space <= SPACE_PARAMETER; space++) {
        request->lanes = lanes[space];
        if (request->lanes)
            access_space(warp, request, space, writes);
    }
}

static void access_space(Warp *warp, Request *request, Space space, bool writes)
{
    switch (space) {
    case SPACE_GENERIC:
        access_generic(warp, request, writes);
        break;
    case SPACE_GLOBAL:
        writes ? global_write(warp, request) : global_read(warp, request);
        break;
    case SPACE_SHARED:
        writes ? shared_write(warp, request) : shared_read(warp, request);
        break;
    case SPACE_LOCAL:
    case SPACE_PARAMETER:
        access_private(warp, request, space, writes);
        break;
    }
}

ALWAYS_INLINE void unpack(Warp *warp, const Details *details, const Request *request,
                          unsigned element_bytes, unsigned count)
{
    for (unsigned k = 0; k < count; k++) {
        void *row = ROW(void, warp, details->values[k]);
        uint32_t narrow[LANES];
        uint64_t wide[LANES];
        for (unsigned lane = 0; lane < LANES; lane++) {
            size_t i = (size_t)lane * count + k;
            if (element_bytes == 8)
                wide[lane] = ((const uint64_t *)request->data)[i];
            else
                narrow[lane] = element_bytes == 4   ? ((const uint32_t *)request->data)[i]
                               : element_bytes == 2 ? ((const uint16_t *)request->data)[i]
                                                    : request->data[i];
        }
        if (element_bytes == 8)
            blend_wide(row, wide, warp->active);
        else
            blend_narrow(row, narrow, warp->active);
    }
}

ALWAYS_INLINE void pack(const Warp *warp, const Details *details, Request *request,
                        unsigned element_bytes, unsigned count)
{
    unsigned stride = element_bytes == 8 ? WIDTH_WIDE : WIDTH_NARROW;
    for (unsigned k = 0; k < count; k++) {
        const unsigned char *row = ROW(unsigned char, warp, details->values[k]);
        for (size_t lane = 0; lane < LANES; lane++)
            memcpy(request->data + (lane * count + k) * element_bytes, row + lane * stride,
                   element_bytes);
    }
}

// Calls `function` with the common shapes of vector as constants.
#define WITH_CONSTANT_SHAPE(bytes, count, function, ...)              \
    ((bytes) == 4 && (count) == 1   ? function(__VA_ARGS__, 4, 1)     \
     : (bytes) == 4 && (count) == 4 ? function(__VA_ARGS__, 4, 4)     \
     : (bytes) == 4 && (count) == 2 ? function(__VA_ARGS__, 4, 2)     \
     : (bytes) == 8 && (count) == 1 ? function(__VA_ARGS__, 8, 1)     \
     : (bytes) == 8 && (count) == 2 ? function(__VA_ARGS__, 8, 2)     \
     : (bytes) == 2                 ? function(__VA_ARGS__, 2, count) \
                                    : function(__VA_ARGS__, 1, count))

void run_load(Warp *warp, const Instruction *instruction)
{
    const Details *details = instruction->details;
    Request request;
    request_start(&request, warp, &details->address, details->element_bytes * details->count);
    request.unused_bytes = details->unused_bytes;
    request.read_only = details->read_only;
    request.ordered = details->ordered;
    access_space(warp, &request, details->address.space, false);
    WITH_CONSTANT_SHAPE(details->element_bytes, details->count, unpack, warp, details, &request);
}

void run_store(Warp *warp, const Instruction *instruction)
{
    const Details *details = instruction->details;
    Request request;
    request_start(&request, warp, &details->address, details->element_bytes * details->count);
    request.ordered = details->ordered;
    warp->machine->fenced |= details->releases;
    WITH_CONSTANT_SHAPE(details->element_bytes, details->count, pack, warp, details, &request);
    access_space(warp, &request, details->address.space, true);
}

static uint64_t add_floats(uint64_t a, uint64_t b, unsigned size)
{
    if (size == sizeof(float))
        return float_bits(float_from_bits(a) + float_from_bits(b));
    union {
        uint64_t bits;
        double value;
    } sum = {a}, addend = {b};
    sum.value += addend.value;
    return sum.bits;
}

static uint64_t atomic_result(AtomicOperation operation, uint64_t old, uint64_t a, uint64_t b,
                              unsigned size)
{
    uint64_t sign = (uint64_t)1 << (8 * size - 1);
    switch (operation) {
    case ATOMIC_ADD:
        return old + a;
    case ATOMIC_ADD_FLOAT:
        return add_floats(old, a, size);
    case ATOMIC_MIN_SIGNED:
        return (a ^ sign) < (old ^ sign) ? a : old;
    case ATOMIC_MAX_SIGNED:
        return (a ^ sign) > (old ^ sign) ? a : old;
    case ATOMIC_MIN:
        return a < old ? a : old;
    case ATOMIC_MAX:
        return a > old ? a : old;
    case ATOMIC_AND:
        return old & a;
    case ATOMIC_OR:
        return old | a;
    case ATOMIC_XOR:
        return old ^ a;
    case ATOMIC_INCREMENT:
        return old >= a ? 0 : old + 1;
    case ATOMIC_DECREMENT:
        return old == 0 || old > a ? a : old - 1;
    case ATOMIC_EXCHANGE:
        return a;
    case ATOMIC_COMPARE_AND_SWAP:
        return old == a ? b : old;
    }
    return old;
}

void run_atomic(Warp *warp, const Instruction *instruction)
{
    const Details *details = instruction->details;
    unsigned size = details->element_bytes;
    Request request;
    request_start(&request, warp, &details->address, size);
    warp->machine->fenced |= details->releases;
    FOR_EACH_LANE (lane, warp->active) {
        uint64_t address = request.address[lane], old = 0, a = 0, b = 0;
        Space space = details->address.space;
        if (space == SPACE_GENERIC && space_of(address) == SPACE_SHARED) {
            space = SPACE_SHARED;
            address -= space_window(space);
        }
        void *target;
        if (space == SPACE_SHARED) {
            target = shared_atomic(warp, lane, address, size);
            request.lanes &= ~(1U << lane);
        } else {
            target = global_atomic(warp, lane, address, size);
        }
        memcpy(&old, target, size);
        memcpy(&a, ROW(char, warp, instruction->a) + lane * size, size);
        memcpy(&b, ROW(char, warp, instruction->b) + lane * size, size);
        uint64_t result = atomic_result(instruction->immediate, old, a, b, size);
        memcpy(target, &result, size);
        memcpy(ROW(char, warp, instruction->d) + lane * size, &old, size);
    }
    if (request.lanes) {
        grid_synchronise(warp, true, true);
        traffic_count_global(warp->machine, &request, true);
    }
}
