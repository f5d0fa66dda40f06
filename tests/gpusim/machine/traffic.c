// Counts what requests would cost on hardware: sectors of global memory, passes over shared banks.
#include "tests/gpusim/machine/memory.h"

#include <stdlib.h>

enum { SECTOR_BYTES = 32, BANKS = 32, BANK_BYTES = 4 };

static unsigned count_first_touches(Machine *machine, uint64_t address, unsigned size, bool writes)
{
    Allocation *allocation = heap_nearest(machine->heap, address);
    if (!allocation->touched) {
        allocation->touched = must_allocate(allocation->size);
        LIST_PUSH(machine->arena, machine->touched, allocation);
    }
    uint64_t offset = address - allocation->base;
    unsigned char bit = writes ? 2 : 1;
    unsigned count = 0;
    for (uint64_t i = offset; i < offset + size && i < allocation->size; i++) {
        count += !(allocation->touched[i] & bit);
        allocation->touched[i] |= bit;
    }
    return count;
}

void traffic_count_global(Machine *machine, const Request *request, bool writes)
{
    if (!machine->checks.count_traffic)
        return;
    Counters *counters = &machine->outcome->counters;
    Traffic *traffic = writes ? &counters->stores : &counters->loads;
    uint64_t sectors[LANES];
    uint32_t used[LANES]; // a bit for each byte of the sector
    unsigned count = 0;
    FOR_EACH_LANE (lane, request->lanes) {
        uint64_t address = request->address[lane];
        unsigned i = count;
        while (i && sectors[i - 1] != address / SECTOR_BYTES)
            i--;
        if (!i) {
            sectors[count] = address / SECTOR_BYTES;
            used[count] = 0;
            i = ++count;
        }
        used[i - 1] |= ((1U << request->size) - 1) << address % SECTOR_BYTES;
        traffic->unique_bytes += count_first_touches(machine, address, request->size, writes);
    }
    traffic->sectors += count;
    for (unsigned i = 0; i < count; i++)
        traffic->bytes += __builtin_popcount(used[i]);
}

void traffic_count_span(Machine *machine, uint64_t address, unsigned size, bool writes)
{
    if (!machine->checks.count_traffic)
        return;
    Counters *counters = &machine->outcome->counters;
    Traffic *traffic = writes ? &counters->stores : &counters->loads;
    traffic->sectors += (address + size - 1) / SECTOR_BYTES - address / SECTOR_BYTES + 1;
    traffic->bytes += size;
    traffic->unique_bytes += count_first_touches(machine, address, size, writes);
}

// The most distinct words that some lanes ask of one bank. Accesses are aligned and of one size,
// so two of them share all of their banks or none, and their first words stand for them.
static unsigned deepest_bank(const Request *request, Mask lanes)
{
    uint32_t words[BANKS][LANES];
    unsigned char depths[BANKS] = {0};
    unsigned deepest = 0;
    FOR_EACH_LANE (lane, lanes) {
        uint32_t word = request->address[lane] / BANK_BYTES;
        unsigned bank = word % BANKS, i = 0;
        while (i < depths[bank] && words[bank][i] != word)
            i++;
        if (i == depths[bank])
            words[bank][depths[bank]++] = word;
        if (depths[bank] > deepest)
            deepest = depths[bank];
    }
    return deepest;
}

// A pass serves 128 bytes: the whole warp, or for 8 and 16 bytes a lane, a half and a quarter.
void traffic_count_shared(Machine *machine, const Request *request)
{
    if (!machine->checks.count_traffic)
        return;
    Counters *counters = &machine->outcome->counters;
    unsigned group = request->size <= BANK_BYTES ? LANES : BANKS * BANK_BYTES / request->size;
    for (unsigned first = 0; first < LANES; first += group) {
        Mask lanes = request->lanes & ALL_LANES >> (LANES - group) << first;
        unsigned passes = deepest_bank(request, lanes);
        counters->shared_transactions += passes;
        counters->bank_conflicts += passes ? passes - 1 : 0;
    }
}

void traffic_finish(Machine *machine)
{
    FOR_EACH (allocation, machine->touched) {
        free(allocation->touched);
        allocation->touched = NULL;
    }
}
