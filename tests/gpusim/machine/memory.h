// Checked access to global and shared memory, a warp's request at a time.
#pragma once

#include "tests/gpusim/machine/machine.h"

// wgmma and TMA move shared memory in chunks.
enum { MAX_ACCESS = 16, CHUNK = 16 };

// Permutes the chunks of a row of 32, 64 or 128 bytes by the address bits from 7 on.
static inline uint32_t swizzled(uint32_t address, uint32_t row_bytes)
{
    return row_bytes ? address ^ (address >> 3 & (row_bytes - CHUNK)) : address;
}

typedef struct {
    _Alignas(64) uint64_t address[LANES];
    unsigned char data[LANES * MAX_ACCESS]; // `size` bytes for each lane, packed
    Mask lanes;
    unsigned size;
    unsigned unused_bytes; // see Details
    bool ordered, read_only;
} Request;

// Starts a request by the active lanes, and checks its alignment.
void request_start(Request *request, const Warp *warp, const Address *address, unsigned size);

uint64_t lane_address(const Warp *warp, unsigned lane, const Address *address);
// One lane's offset in shared memory, from an address in that space or a generic one.
uint32_t shared_address(const Warp *warp, unsigned lane, const Address *address,
                        unsigned alignment);

// Calls `function(arguments…, size)` with the common sizes as constants, to be compiled for each.
#define WITH_CONSTANT_SIZE(size, function, ...) \
    ((size) == 4    ? function(__VA_ARGS__, 4)  \
     : (size) == 16 ? function(__VA_ARGS__, 16) \
     : (size) == 8  ? function(__VA_ARGS__, 8)  \
     : (size) == 2  ? function(__VA_ARGS__, 2)  \
                    : function(__VA_ARGS__, size))

// These two need at least one lane.
void global_read(Warp *warp, Request *request);
void global_write(Warp *warp, const Request *request);
// Checks one lane's atomic operation, and returns where its operand lies.
void *global_atomic(Warp *warp, unsigned lane, uint64_t address, unsigned size);
// Reads any number of bytes for one lane.
void global_read_bytes(Warp *warp, unsigned lane, uint64_t address, void *to, unsigned size);
// The same for TMA, which may ask for no bytes. These count their own traffic.
void global_read_span(Warp *warp, unsigned lane, uint64_t address, void *to, unsigned size);
void global_write_span(Warp *warp, unsigned lane, uint64_t address, const void *from,
                       unsigned size);

void shared_create(Machine *machine);
void shared_destroy(Machine *machine);
void shared_start_block(Machine *machine);
void shared_start_turn(Warp *warp);
void shared_note_time(Machine *machine);
// Says where an address lies, by the variable that starts nearest below it.
const char *shared_describe(const Machine *machine, uint64_t address);
void shared_read(Warp *warp, Request *request);
void shared_write(Warp *warp, const Request *request);
void *shared_atomic(Warp *warp, unsigned lane, uint64_t address, unsigned size);
// Between these two calls, nobody may touch the bytes of an asynchronous copy.
void shared_begin_copy(Warp *warp, const Request *request);
void shared_end_copy(Warp *warp, unsigned lane, uint32_t address, unsigned size);
// Nobody may touch these bytes without having waited for the mbarrier's phase. The second checks
// them as a write first.
void shared_hand_over(Warp *warp, Extent extent, const Mbarrier *barrier);
void shared_begin_bulk_copy(Warp *warp, unsigned lane, Extent extent, const Mbarrier *barrier);
// Reads for an asynchronous reader, which sees what `known` covers.
void shared_read_chunks(Warp *warp, unsigned lane, const Knowledge *known, unsigned reader,
                        const uint32_t *addresses, unsigned count, void *to);

// These count a request that has passed its checks.
void traffic_count_global(Machine *machine, const Request *request, bool writes);
void traffic_count_span(Machine *machine, uint64_t address, unsigned size, bool writes);
void traffic_count_shared(Machine *machine, const Request *request);
void traffic_finish(Machine *machine);
