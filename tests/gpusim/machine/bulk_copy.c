// cp.async.bulk: TMA's copies between global and shared memory, of plain bytes or through a tensor
// map. The bytes move at once. A load's may not be touched until its mbarrier has been waited for,
// and a store's may not be overwritten until its group has.
#include "tests/gpusim/machine/formats.h"
#include "tests/gpusim/machine/handlers.h"
#include "tests/gpusim/machine/memory.h"

#include <inttypes.h>

// The longest row of a box has 256 elements of 8 bytes.
enum { MAX_ROW_BYTES = 2048, BOX_ALIGNMENT = 128 };

typedef struct {
    Warp *warp;
    unsigned lane;
    const BulkCopy *copy;
    const Mbarrier *barrier; // NULL for a store
    uint32_t next;           // in shared memory
    uint32_t swizzle;
    bool rounds_to_tf32;
} Transfer;

// `size` bytes of shared memory. Those from `start` to `end` are in the tensor, from `address` on.
typedef struct {
    uint64_t address;
    uint32_t size, start, end;
} Stretch;

static void move_stretch(Transfer *transfer, Stretch stretch)
{
    Warp *warp = transfer->warp;
    unsigned lane = transfer->lane, inside = stretch.end - stretch.start;
    uint32_t addresses[MAX_ROW_BYTES / CHUNK], words[MAX_ROW_BYTES / 4];
    unsigned char *bytes = (unsigned char *)words;
    for (unsigned i = 0; i < stretch.size / CHUNK; i++, transfer->next += CHUNK)
        addresses[i] = swizzled(transfer->next, transfer->swizzle);
    if (transfer->barrier) {
        memset(bytes, 0, stretch.size);
        global_read_span(warp, lane, stretch.address, bytes + stretch.start, inside);
        for (unsigned i = 0; i < stretch.size / 4 && transfer->rounds_to_tf32; i++)
            words[i] = round_to_tf32(words[i], tf32_even_increment(words[i]));
        for (unsigned i = 0; i < stretch.size / CHUNK; i++)
            memcpy(warp->machine->shared.data + addresses[i], bytes + i * CHUNK, CHUNK);
    } else {
        shared_read_chunks(warp, lane, &warp->known, READER_STORES + warp->number, addresses,
                           (stretch.end + CHUNK - 1) / CHUNK, bytes);
        global_write_span(warp, lane, stretch.address, bytes, inside);
    }
}

// Swizzling keeps each chunk within its row, so a copy fills one run of shared memory.
static void start(Transfer *transfer, uint32_t size, unsigned alignment)
{
    Warp *warp = transfer->warp;
    transfer->next = shared_address(warp, transfer->lane, &transfer->copy->shared, alignment);
    if (transfer->barrier)
        shared_begin_bulk_copy(warp, transfer->lane, (Extent){transfer->next, size},
                               transfer->barrier);
    Counters *counters = &warp->machine->outcome->counters;
    *(transfer->barrier ? &counters->tma_loaded_bytes : &counters->tma_stored_bytes) += size;
}

static uint32_t move_bytes(Transfer *transfer)
{
    const Warp *warp = transfer->warp;
    uint64_t address = lane_address(warp, transfer->lane, &transfer->copy->global);
    uint32_t size = ROW(uint32_t, warp, transfer->copy->size)[transfer->lane];
    if (address % CHUNK || size % CHUNK)
        warp_fault(warp, transfer->lane, FAULT_ALIGNMENT,
                   "misaligned bulk copy of %u bytes at address 0x%" PRIx64, size, address);
    start(transfer, size, CHUNK);
    for (uint32_t done = 0; done < size; done += MAX_ROW_BYTES) {
        uint32_t part = size - done < MAX_ROW_BYTES ? size - done : MAX_ROW_BYTES;
        move_stretch(transfer, (Stretch){address + done, part, 0, part});
    }
    return size;
}

static TensorMap read_map(Warp *warp, unsigned lane, const BulkCopy *copy)
{
    const Machine *machine = warp->machine;
    TensorMap map = {0};
    uint64_t address = lane_address(warp, lane, &copy->global);
    uint64_t offset = address - space_window(SPACE_PARAMETER);
    if (address % TENSOR_MAP_ALIGNMENT)
        warp_fault(warp, lane, FAULT_ALIGNMENT, "misaligned tensor map at address 0x%" PRIx64,
                   address);
    const Allocation *allocation = heap_find(machine->heap, address, sizeof map);
    if (allocation)
        memcpy(&map, allocation->data + (address - allocation->base), sizeof map);
    else if (offset < machine->kernel->parameter_bytes &&
             offset + sizeof map <= machine->kernel->parameter_bytes)
        memcpy(&map, machine->launch->parameters + offset, sizeof map);
    if (map.signature != TENSOR_MAP_SIGNATURE)
        warp_fault(warp, lane, FAULT_ILLEGAL,
                   "there is no tensor map at 0x%" PRIx64
                   ": it must be a __grid_constant__ parameter, or lie in global memory",
                   address);
    if (map.rank != copy->rank || map.is_im2col != copy->is_im2col)
        warp_fault(warp, lane, FAULT_ILLEGAL, "the tensor map is %s, with %u axes",
                   map.is_im2col ? "for im2col" : "tiled", map.rank);
    return map;
}

static int64_t clamp(int64_t value, int64_t highest)
{
    return value < 0 ? 0 : value > highest ? highest : value;
}

// What lies outside the tensor loads as zeros, and is not stored.
static void move_row(Transfer *transfer, const TensorMap *map, const int64_t *place)
{
    int64_t first = clamp(-place[0], map->box[0]);
    int64_t end = clamp((int64_t)map->sizes[0] - place[0], map->box[0]);
    uint64_t address = map->address + (place[0] + first) * map->element_bytes;
    for (unsigned axis = 1; axis < map->rank; axis++) {
        if ((uint64_t)place[axis] >= map->sizes[axis])
            first = end = 0;
        address += place[axis] * map->strides[axis - 1];
    }
    unsigned bytes = map->element_bytes;
    move_stretch(transfer, (Stretch){address, map->box[0] * bytes, first * bytes, end * bytes});
}

static uint32_t rows_along(const TensorMap *map, unsigned axis)
{
    return (map->box[axis] + map->steps[axis] - 1) / map->steps[axis];
}

static void move_tile(Transfer *transfer, const TensorMap *map, const int64_t *corner,
                      uint32_t rows)
{
    for (uint32_t row = 0; row < rows; row++) {
        int64_t place[MAX_TENSOR_RANK] = {corner[0]};
        for (uint32_t axis = 1, rest = row; axis < map->rank; rest /= rows_along(map, axis++))
            place[axis] = corner[axis] + rest % rows_along(map, axis) * map->steps[axis];
        move_row(transfer, map, place);
    }
}

// The window slides from its first place through one image after another, and gives the pixel at
// the same offsets in each place.
static void move_pixels(Transfer *transfer, const TensorMap *map, int64_t *window, uint32_t rows)
{
    unsigned images = map->rank - 1;
    for (uint32_t row = 0; row < rows; row++) {
        int64_t place[MAX_TENSOR_RANK];
        memcpy(place, window, sizeof place);
        for (unsigned axis = 1; axis < images && transfer->barrier; axis++)
            place[axis] += (uint16_t)ROW(uint32_t, transfer->warp,
                                         transfer->copy->offsets[axis - 1])[transfer->lane];
        move_row(transfer, map, place);
        for (unsigned axis = 1; axis <= images; axis++) {
            window[axis] += map->steps[axis];
            if (axis == images ||
                window[axis] < (int64_t)map->sizes[axis] + map->upper_corner[axis - 1])
                break;
            window[axis] = map->lower_corner[axis - 1];
        }
    }
}

static uint32_t move_box(Transfer *transfer)
{
    Warp *warp = transfer->warp;
    unsigned lane = transfer->lane;
    TensorMap map = read_map(warp, lane, transfer->copy);
    int64_t corner[MAX_TENSOR_RANK] = {0};
    uint64_t rows = map.is_im2col ? map.box[1] : 1;
    for (unsigned axis = 0; axis < map.rank; axis++) {
        corner[axis] = ROW(int32_t, warp, transfer->copy->coordinates[axis])[lane];
        if (corner[axis] < 0 && !transfer->barrier)
            warp_fault(warp, lane, FAULT_ILLEGAL, "illegal store from a negative coordinate");
        rows *= axis && !map.is_im2col ? rows_along(&map, axis) : 1;
    }
    if (corner[0] * map.element_bytes % CHUNK)
        warp_fault(warp, lane, FAULT_ALIGNMENT,
                   "misaligned box: it starts %" PRId64 " bytes into a row, not a multiple of 16",
                   corner[0] * map.element_bytes);
    uint32_t size = clamp((int64_t)rows * map.box[0] * map.element_bytes, INT32_MAX);
    transfer->swizzle = map.swizzle;
    transfer->rounds_to_tf32 = map.rounds_to_tf32;
    start(transfer, size, BOX_ALIGNMENT);
    if (map.is_im2col)
        move_pixels(transfer, &map, corner, rows);
    else
        move_tile(transfer, &map, corner, rows);
    return size;
}

void run_bulk_copy(Warp *warp, const Instruction *instruction)
{
    const BulkCopy *copy = instruction->bulk;
    Machine *machine = warp->machine;
    FOR_EACH_LANE (lane, warp->active) {
        Mbarrier *barrier = copy->is_store ? NULL : mbarrier_at(warp, lane, &copy->barrier);
        Transfer transfer = {warp, lane, copy, .barrier = barrier};
        uint32_t size = copy->rank ? move_box(&transfer) : move_bytes(&transfer);
        PendingStore store = {
            {machine->heap->clock, warp, instruction}, lane, warp->committed_stores[lane]};
        if (barrier)
            mbarrier_note_copy(warp, barrier, size);
        else
            LIST_PUSH(machine->arena, warp->stores, store);
    }
}

void run_commit_stores(Warp *warp, const Instruction *instruction)
{
    (void)instruction;
    order_tick(warp->machine);
    FOR_EACH_LANE (lane, warp->active)
        warp->committed_stores[lane]++;
}

void run_wait_for_stores(Warp *warp, const Instruction *instruction)
{
    size_t kept = 0;
    FOR_EACH (store, warp->stores)
        if (!(warp->active >> store.lane & 1) ||
            warp->committed_stores[store.lane] - store.group <= instruction->immediate)
            warp->stores.items[kept++] = store;
    warp->stores.count = kept;
    warp->known.readers[READER_STORES + warp->number] =
        kept ? warp->stores.items[0].issue.time : order_tick(warp->machine);
}

static _Noreturn void report_unfinished(Issue issue, const char *kind)
{
    issue.warp->instruction = issue.instruction;
    warp_fault(issue.warp, 0, FAULT_RACE,
               "the block ends, and gives up its shared memory, before this %s has been waited for",
               kind);
}

void bulk_copies_end_block(Machine *machine)
{
    if (!machine->kernel->is_asynchronous || machine->checks.allow_races)
        return;
    order_whole_block(machine);
    FOR_EACH_WARP (warp, machine)
        if (warp->stores.count)
            report_unfinished(warp->stores.items[0].issue, "store");
    for (size_t i = 0; i < machine->mbarriers.count; i++) {
        Issue last = machine->mbarriers.items[i].last_copy;
        if (last.warp && last.time >= machine->warps[0].known.copies[i])
            report_unfinished(last, "copy");
    }
}
