// Translates mbarriers, bulk copies, and what else lets work overlap on sm_90. Clusters are not
// simulated, so `shared::cluster` is the block's own memory.
#include "tests/gpusim/ptx/decoder.h"

static Row narrow_row(Decoder *decoder, unsigned index)
{
    return value_of(decoder, operand(decoder, index), WIDTH_NARROW).row;
}

static Instruction *add_mbarrier_step(Decoder *decoder, Handler *run, unsigned address_index)
{
    Space space =
        take(decoder, "shared shared::cta shared::cluster") ? SPACE_SHARED : SPACE_GENERIC;
    take_all(decoder, "release acquire cta cluster b64");
    Details *details = NEW(decoder->program->arena, Details);
    details->address = address_of(decoder, address_index, space, sizeof(uint64_t));
    decoder->kernel->is_asynchronous = true;
    Instruction *step = add_step(decoder, run);
    step->details = details;
    return step;
}

// Only waits by parity are simulated, so nothing needs the state that an arrival returns.
static void arrive(Decoder *decoder)
{
    Row count = constant(decoder, 1, WIDTH_NARROW).row;
    Row bytes = constant(decoder, 0, WIDTH_NARROW).row;
    if (take(decoder, "expect_tx"))
        bytes = narrow_row(decoder, 2);
    else if (decoder->statement.operand_count > 2)
        count = narrow_row(decoder, 2);
    Instruction *step = add_mbarrier_step(decoder, run_mbarrier_arrive, 1);
    step->a = count;
    step->b = bytes;
}

static void expect_bytes(Decoder *decoder)
{
    take(decoder, "relaxed");
    Row none = constant(decoder, 0, WIDTH_NARROW).row, bytes = narrow_row(decoder, 1);
    Instruction *step = add_mbarrier_step(decoder, run_mbarrier_arrive, 0);
    step->a = none;
    step->b = bytes;
}

static void wait_for_phase(Decoder *decoder, bool is_patient)
{
    if (!take(decoder, "parity") || operand(decoder, 0)->value.width != WIDTH_PREDICATE)
        reject_statement(decoder, "only waits by parity are simulated");
    Row parity = narrow_row(decoder, 2);
    Instruction *step = add_mbarrier_step(decoder, run_mbarrier_wait, 1);
    step->d = operand(decoder, 0)->value.row;
    step->a = parity;
    step->immediate = is_patient;
    step->flow = FLOW_POLL;
}

void translate_mbarrier(Decoder *decoder)
{
    if (take(decoder, "init")) {
        Row count = narrow_row(decoder, 1);
        add_mbarrier_step(decoder, run_mbarrier_init, 0)->a = count;
    } else if (take(decoder, "inval")) {
        add_mbarrier_step(decoder, run_mbarrier_invalidate, 0);
    } else if (take(decoder, "arrive")) {
        arrive(decoder);
    } else if (take(decoder, "expect_tx")) {
        expect_bytes(decoder);
    } else if (take(decoder, "try_wait")) {
        wait_for_phase(decoder, true);
    } else if (take(decoder, "test_wait")) {
        wait_for_phase(decoder, false);
    } else {
        reject_statement(decoder, "unknown instruction");
    }
}

void translate_arrival_of_copies(Decoder *decoder)
{
    if (!take(decoder, "arrive"))
        reject_statement(decoder, "unknown instruction");
    add_mbarrier_step(decoder, run_mbarrier_after_copies, 0)->immediate = take(decoder, "noinc");
    decoder->statement.category = CATEGORY_BARRIER;
}

static void read_coordinates(Decoder *decoder, BulkCopy *copy, const Operand *map)
{
    const char *axes = take_any(decoder, "1d 2d 3d 4d 5d");
    copy->rank = map->items.count;
    copy->is_im2col = take(decoder, copy->is_store ? "im2col_no_offs" : "im2col");
    take(decoder, "tile");
    if (axes[0] - '0' != (int)copy->rank || (copy->is_im2col && copy->rank < 3))
        reject_statement(decoder, "a vector has the wrong length");
    FOR_EACH (coordinate, map->items)
        copy->coordinates[coordinate_index] = value_of(decoder, coordinate, WIDTH_NARROW).row;
    if (copy->is_im2col && !copy->is_store)
        source_rows(decoder, 3, copy->rank - 2, WIDTH_NARROW, copy->offsets);
}

static void copy_in_bulk(Decoder *decoder)
{
    BulkCopy *copy = NEW(decoder->program->arena, BulkCopy);
    copy->is_store = take(decoder, "bulk_group");
    if (!take(decoder, "global") || !take(decoder, "shared::cta shared::cluster") ||
        (!copy->is_store && !take(decoder, "mbarrier::complete_tx::bytes")))
        reject_statement(decoder, "unknown instruction");
    take(decoder, "L2::cache_hint");
    bool is_tensor = take(decoder, "tensor");
    unsigned global_index = copy->is_store ? 0 : 1;
    copy->shared = address_of(decoder, 1 - global_index, SPACE_SHARED, 16);
    copy->global = address_of(decoder, global_index, SPACE_GLOBAL, 16);
    if (is_tensor)
        read_coordinates(decoder, copy, operand(decoder, global_index));
    else
        copy->size = narrow_row(decoder, 2);
    if (!copy->is_store)
        copy->barrier = address_of(decoder, is_tensor ? 2 : 3, SPACE_SHARED, sizeof(uint64_t));
    decoder->kernel->is_asynchronous = true;
    decoder->statement.category = CATEGORY_TMA;
    add_step(decoder, run_bulk_copy)->bulk = copy;
}

void translate_bulk_copy(Decoder *decoder)
{
    require_architecture(decoder, false);
    decoder->statement.category = CATEGORY_BARRIER;
    if (take(decoder, "commit_group")) {
        add_step(decoder, run_commit_stores);
    } else if (take(decoder, "wait_group")) {
        take(decoder, "read");
        add_step(decoder, run_wait_for_stores)->immediate = operand(decoder, 0)->literal.bits;
    } else if (take(decoder, "prefetch")) {
        decoder->statement.category = CATEGORY_GLOBAL;
        translate_hint(decoder);
    } else {
        copy_in_bulk(decoder);
    }
}

void translate_cluster_address(Decoder *decoder)
{
    take(decoder, "shared::cluster");
    Type type = take_type(decoder);
    assign(decoder, operand(decoder, 0), value_of(decoder, operand(decoder, 1), type_width(type)),
           type);
}

void translate_grid_dependency(Decoder *decoder)
{
    require_architecture(decoder, false);
    if (take(decoder, "wait"))
        add_step(decoder, run_wait_for_kernels);
    else if (take(decoder, "launch_dependents"))
        add_step(decoder, run_launch_dependents);
    else
        reject_statement(decoder, "unknown instruction");
}
