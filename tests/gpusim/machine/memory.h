// Checked access to global and shared memory, a warp's request at a time.
#pragma once

#include "tests/gpusim/machine/machine.h"

enum { MAX_ACCESS = 16 };

typedef struct {
    _Alignas(64) uint64_t address[LANES];
    unsigned char data[LANES * MAX_ACCESS]; // `size` bytes for each lane, packed
    Mask lanes;
    unsigned size;
    unsigned unused_bytes; // see Details
    bool ordered;
} Request;

// Starts a request by the active lanes, and checks its alignment.
void request_start(Request *request, const Warp *warp, const Address *address, unsigned size);

// Calls `function(arguments…, size)` with the common sizes as constants, to be compiled for each.
#define WITH_CONSTANT_SIZE(size, function, ...) \
    ((size) == 4    ? function(__VA_ARGS__, 4)  \
     : (size) == 16 ? function(__VA_ARGS__, 16) \
     : (size) == 8  ? function(__VA_ARGS__, 8)  \
                    : function(__VA_ARGS__, size))

// These two need at least one lane.
void global_read(Warp *warp, Request *request);
void global_write(Warp *warp, const Request *request);
// Checks one lane's atomic operation, and returns where its operand lies.
void *global_atomic(Warp *warp, unsigned lane, uint64_t address, unsigned size);
// Reads any number of bytes for one lane.
void global_read_bytes(Warp *warp, unsigned lane, uint64_t address, void *to, unsigned size);
// Notes an atomic or ordered access, by which fenced blocks hand data to one another.
void global_synchronise(Machine *machine, bool writes, bool reads);

void shared_create(Machine *machine);
void shared_start_block(Machine *machine);
void shared_pass_barrier(SharedMemory *shared);
void shared_start_turn(SharedMemory *shared);
void shared_synchronise_warp(SharedMemory *shared);
void shared_read(Warp *warp, Request *request);
void shared_write(Warp *warp, const Request *request);
void *shared_atomic(Warp *warp, unsigned lane, uint64_t address, unsigned size);
// Between these two calls, nobody may touch the bytes of an asynchronous copy.
void shared_begin_copy(Warp *warp, const Request *request);
void shared_end_copy(Warp *warp, unsigned lane, uint32_t address, unsigned size);

// These count a request that has passed its checks.
void traffic_count_global(Machine *machine, const Request *request, bool writes);
void traffic_count_shared(Machine *machine, const Request *request);
void traffic_finish(Machine *machine);
