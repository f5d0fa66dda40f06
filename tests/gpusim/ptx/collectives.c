// Translates barriers, fences and the instructions by which the lanes of a warp exchange values.
#include "tests/gpusim/ptx/decoder.h"

static Location narrow_operand(Decoder *decoder, unsigned index)
{
    return value_of(decoder, operand(decoder, index), WIDTH_NARROW);
}

static void make_last_step_collective(Decoder *decoder, Location members)
{
    if (!take(decoder, "sync"))
        reject_statement(decoder, "unknown instruction");
    LIST_LAST(decoder->kernel->code).flow = FLOW_COLLECTIVE;
    LIST_LAST(decoder->kernel->code).members = members.row;
}

// The operands from `first` to before `end` are the barrier's number, and perhaps a count.
static Instruction *add_barrier(Decoder *decoder, BarrierUse use, Location vote, unsigned first,
                                unsigned end)
{
    bool is_counted = end > first + 1;
    Location number = narrow_operand(decoder, first);
    Location count =
        is_counted ? narrow_operand(decoder, first + 1) : constant(decoder, 0, WIDTH_NARROW);
    if (use == BARRIER_ARRIVE && !is_counted)
        reject_statement(decoder, "too few operands");
    bool is_aligned = take(decoder, "aligned") || token_is(decoder->statement.opcode, "bar");
    decoder->kernel->is_asynchronous |= is_counted;
    Instruction *step = add_step(decoder, run_barrier);
    step->flow = FLOW_BARRIER;
    step->immediate = is_aligned && !is_counted ? BARRIER_SYNC_THREADS : use;
    step->a = vote.row;
    step->b = number.row;
    step->c = count.row;
    return step;
}

static void reduce_at_barrier(Decoder *decoder)
{
    unsigned last = decoder->statement.operand_count - 1;
    Location vote = value_of(decoder, operand(decoder, last), WIDTH_PREDICATE);
    Location result = scratch(decoder, WIDTH_NARROW), threads = scratch(decoder, WIDTH_NARROW);
    Instruction *step = add_barrier(decoder, BARRIER_SYNC, vote, 1, last);
    step->d = result.row;
    step->e = threads.row;
    if (take(decoder, "and"))
        result = APPLY(decoder, "setp.eq", "b32", result, threads);
    else if (take(decoder, "or"))
        result = APPLY(decoder, "setp.ne", "b32", result, constant(decoder, 0, WIDTH_NARROW));
    else
        take(decoder, "popc");
    assign(decoder, operand(decoder, 0), result, take_type(decoder));
}

void translate_barrier(Decoder *decoder)
{
    take(decoder, "cta");
    Location no_vote = constant(decoder, 0, WIDTH_PREDICATE);
    if (take(decoder, "warp")) {
        Location members = narrow_operand(decoder, 0);
        add_step(decoder, run_warp_barrier);
        make_last_step_collective(decoder, members);
    } else if (take(decoder, "red")) {
        reduce_at_barrier(decoder);
    } else if (take(decoder, "sync")) {
        add_barrier(decoder, BARRIER_SYNC, no_vote, 0, decoder->statement.operand_count);
    } else if (take(decoder, "arrive")) {
        add_barrier(decoder, BARRIER_ARRIVE, no_vote, 0, decoder->statement.operand_count);
    } else {
        reject_statement(decoder, "unknown instruction");
    }
}

// Scratch rows keep what idle lanes had in them, so other paths may run while this one waits.
void translate_shuffle(Decoder *decoder)
{
    const char *mode =
        arena_format(decoder->arena, "source.%s", take_any(decoder, "up down bfly idx"));
    Type type = take_type(decoder);
    Location value = narrow_operand(decoder, 1), members = narrow_operand(decoder, 4);
    Location lanes =
        APPLY(decoder, mode, type.name, narrow_operand(decoder, 2), narrow_operand(decoder, 3));
    Location result = APPLY(decoder, "shuffle", "b32", value, lanes);
    make_last_step_collective(decoder, members);
    const Operand *target = operand(decoder, 0);
    assign(decoder, target, result, type);
    if (target->second)
        assign(decoder, target->second,
               APPLY(decoder, "setp.lt", "u32", lanes, constant(decoder, LANES, WIDTH_NARROW)),
               type);
}

void translate_vote(Decoder *decoder)
{
    bool all = take(decoder, "all");
    Location vote = value_of(decoder, operand(decoder, 1), WIDTH_PREDICATE);
    Location members = narrow_operand(decoder, 2);
    Location result =
        APPLY(decoder, "ballot", "pred", all ? APPLY(decoder, "not", "pred", vote) : vote);
    make_last_step_collective(decoder, members);
    if (all || take(decoder, "any"))
        result = APPLY(decoder, all ? "setp.eq" : "setp.ne", "b32", result,
                       constant(decoder, 0, WIDTH_NARROW));
    else
        take(decoder, "ballot");
    assign(decoder, operand(decoder, 0), result, take_type(decoder));
}

void translate_warp_reduction(Decoder *decoder)
{
    Token opcode = decoder->statement.opcode;
    const char *name = arena_format(decoder->arena, "%.*s.%s", opcode.length, opcode.text,
                                    take_any(decoder, "add min max and or xor any"));
    Type type = take_type(decoder);
    Location members = narrow_operand(decoder, 2);
    Location result = APPLY(decoder, name, type.name, narrow_operand(decoder, 1));
    make_last_step_collective(decoder, members);
    assign(decoder, operand(decoder, 0), result, type);
}

void translate_active_mask(Decoder *decoder)
{
    Type type = take_type(decoder);
    assign(decoder, operand(decoder, 0), APPLY(decoder, "activemask", type.name, {0}), type);
}

void translate_election(Decoder *decoder)
{
    require_architecture(decoder, false);
    const Operand *target = operand(decoder, 0);
    if (!target->second)
        reject_statement(decoder, "too few operands");
    Location members = narrow_operand(decoder, 1), leader = APPLY(decoder, "leader", "b32", {0});
    make_last_step_collective(decoder, members);
    Location lane = {SPECIAL_ROW(SPECIAL_LANE), WIDTH_NARROW};
    assign(decoder, target->second, APPLY(decoder, "setp.eq", "b32", leader, lane), type("pred"));
    assign(decoder, target, leader, type("b32"));
}

void translate_fence(Decoder *decoder)
{
    if (take(decoder, "proxy")) {
        require_architecture(decoder, false);
        if (!take(decoder, "async"))
            reject_statement(decoder, "unknown instruction");
        take(decoder, "shared::cta shared::cluster");
        add_step(decoder, take(decoder, "global") ? run_nothing : run_proxy_fence);
        return;
    }
    // Within one block, the barrier that must follow mbarrier.init does the work of this fence.
    if (take(decoder, "mbarrier_init"))
        take(decoder, "cluster");
    take(decoder, "sc acq_rel acquire release");
    take(decoder, "cta");
    add_step(decoder, take(decoder, "gl gpu sys") ? run_fence : run_nothing);
}
