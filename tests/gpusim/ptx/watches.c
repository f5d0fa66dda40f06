// Finds the instructions that touch a register of some wgmma, so that only they pay for the check
// that it has been waited for.
#include "tests/gpusim/ptx/decoder.h"

static void note_operand(Decoder *decoder, Watch *watch, const Operand *operand, bool is_result)
{
    if (operand->value.width == WIDTH_NARROW && is_result)
        LIST_PUSH(decoder->arena, watch->writes, operand->value.row);
    else if (operand->value.width == WIDTH_NARROW)
        LIST_PUSH(decoder->arena, watch->reads, operand->value.row);
    FOR_EACH (item, operand->items)
        note_operand(decoder, watch, item, is_result);
}

void note_register_uses(Decoder *decoder)
{
    const Statement *statement = &decoder->statement;
    if (!decoder->program->exact_architecture || statement->category == CATEGORY_WGMMA ||
        decoder->kernel->code.count == statement->first_step)
        return;
    RegisterUses uses = {.position = statement->first_step};
    for (unsigned i = 0; i < statement->operand_count; i++) {
        const Operand *operand = &statement->operands[i];
        bool is_result =
            !i && operand->kind != OPERAND_ADDRESS && statement->category != CATEGORY_BARRIER;
        note_operand(decoder, &uses.all, operand, is_result);
    }
    uses.all.is_copy = token_is(statement->opcode, "mov") && uses.all.reads.count == 1 &&
                       uses.all.writes.count == 1;
    LIST_PUSH(decoder->arena, decoder->register_uses, uses);
}

static bool *flag_of(bool *flags, Row row)
{
    return &flags[row / (LANES * WIDTH_NARROW)];
}

// Those that a wgmma names, and those to which they are copied.
static bool *find_watched_rows(const Decoder *decoder)
{
    bool *watched =
        NEW_ARRAY(decoder->arena, bool, decoder->kernel->register_bytes / (LANES * WIDTH_NARROW));
    FOR_EACH (product, decoder->products) {
        for (unsigned i = 0; i < product->columns / 2; i++)
            *flag_of(watched, product->sums[i]) = true;
        for (unsigned i = 0; i < MAX_VECTOR && product->left_is_in_registers; i++)
            *flag_of(watched, product->left[i]) = true;
    }
    for (bool grew = true; grew;) {
        grew = false;
        FOR_EACH (uses, decoder->register_uses) {
            if (!uses.all.is_copy || !*flag_of(watched, uses.all.reads.items[0]))
                continue;
            bool *copy = flag_of(watched, uses.all.writes.items[0]);
            grew |= !*copy;
            *copy = true;
        }
    }
    return watched;
}

void add_watches(Decoder *decoder)
{
    if (!decoder->products.count)
        return;
    Kernel *kernel = decoder->kernel;
    Arena *arena = decoder->program->arena;
    bool *watched = find_watched_rows(decoder);
    kernel->watches = NEW_ARRAY(arena, const Watch *, kernel->code.count);
    FOR_EACH (uses, decoder->register_uses) {
        Instruction *step = &kernel->code.items[uses.position];
        Watch watch = {.run = step->run, .is_copy = uses.all.is_copy};
        FOR_EACH (row, uses.all.reads)
            if (*flag_of(watched, row))
                LIST_PUSH(arena, watch.reads, row);
        FOR_EACH (row, uses.all.writes)
            if (*flag_of(watched, row))
                LIST_PUSH(arena, watch.writes, row);
        if (!watch.reads.count && !watch.writes.count)
            continue;
        kernel->watches[uses.position] = arena_copy(arena, &watch, sizeof watch);
        step->run = run_watched;
    }
}
