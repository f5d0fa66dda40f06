// What the later passes and the emitters may assume of a plan. It is checked after each pass, and
// when it is read. That indices stay in bounds is not proved.
#include "ir/kernel/attention.h"
#include "ir/kernel/plan.h"
#include "ir/text/text.h"

typedef struct {
    const Kernel *kernel;
    const Part *part;
} Writing;

typedef struct {
    Arena *arena;
    const Module *module;
    const Plan *plan;
    const Kernel *kernel;
    const Part *part;
    const Stage *stage;
    bool within_reduction;
    Table writings; // by buffer: the last one so far
} Scope;

static bool has_passed(const Scope *scope, KernelPass pass)
{
    return scope->plan->last_pass >= pass;
}

// ---- Scalars ----

static bool is_unbound(const Symbol *symbol, const void *context)
{
    const Scope *scope = context;
    if (!symbol->extent)
        return !symbols_contain(scope->module->symbols, symbol);
    return symbol != scope->stage->loop && !symbols_contain(scope->part->tiles, symbol) &&
           !symbols_contain(scope->stage->axes, symbol) &&
           !(scope->within_reduction && symbols_contain(scope->stage->reduced, symbol));
}

static bool are_bound(const Scope *scope, const Size *const *sizes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (size_find_symbol(sizes[i], is_unbound, scope))
            return false;
    return true;
}

static bool has_local(const Part *part, const Buffer *buffer)
{
    FOR_EACH (local, part->locals)
        if (local == buffer)
            return true;
    return false;
}

static const char *buffer_problem(const Scope *scope, const Buffer *buffer)
{
    const Part *first = scope->kernel->parts.items[0];
    if (buffer->kind == BUFFER_LOCAL && !has_local(scope->part, buffer) &&
        !(first->common && has_local(first, buffer)))
        return "it uses another part's local";
    if (!buffer->identifier == has_passed(scope, PASS_CHOOSE_NAMES))
        return "buffers have names from choose-names on, and only then";
    if (buffer->kind == BUFFER_WORKSPACE &&
        !buffer->offset == has_passed(scope, PASS_PLAN_WORKSPACE))
        return "buffers have places from plan-workspace on, and only then";
    return NULL;
}

static const char *access_problem(const Scope *scope, const Access *access)
{
    if (!access->offset == has_passed(scope, PASS_FLATTEN_INDICES))
        return "accesses have offsets from flatten-indices on, and indices before";
    if (access->offset ? !are_bound(scope, &access->offset, 1)
                       : !are_bound(scope, access->index, (size_t)access->buffer->shape.rank))
        return "an access uses an axis from elsewhere";
    if (access->displacement && access->displacement->element != ELEMENT_I32)
        return "a displacement is not an i32";
    return buffer_problem(scope, access->buffer);
}

static const char *load_problem(const Scope *scope, const Scalar *load)
{
    const Buffer *buffer = load->access.buffer;
    const Writing *writing = table_get_pointer(&scope->writings, buffer);
    if (load->element != buffer->element)
        return "a load has another type than its buffer";
    if (!writing && !buffer->variable && !scope->stage->loop)
        return "a buffer is read before it is written";
    if (writing && writing->kernel == scope->kernel && writing->part != scope->part &&
        !writing->part->common)
        return "a part reads what another writes in the same launch";
    return access_problem(scope, &load->access);
}

static const char *operation_problem(const Scalar *scalar)
{
    Element operands[COUNT_OF(scalar->operands)];
    for (int i = 0; i < primitives[scalar->opcode].arity; i++)
        operands[i] = scalar->operands[i]->element;
    return typing_problem(scalar->opcode, scalar->element, operands);
}

static const char *scalar_problem(const Scope *scope, const Scalar *scalar)
{
    if (!are_bound(scope, &scalar->index, scalar->index != NULL) ||
        !are_bound(scope, scalar->guards.items, scalar->guards.count))
        return "an index or a guard uses an axis from elsewhere";
    if (scalar->kind == SCALAR_ACCUMULATOR &&
        (scope->within_reduction ||
         (size_t)scalar->accumulator >= scope->stage->accumulators.count))
        return "an accumulator is read before it is finished";
    return scalar->kind == SCALAR_LOAD        ? load_problem(scope, scalar)
           : scalar->kind == SCALAR_POINTWISE ? operation_problem(scalar)
                                              : NULL;
}

// Of all that the stage computes, which is a part of the one in scope.
static const char *scalars_problem(const Scope *scope, const Stage *stage)
{
    ScalarList scalars = stage_scalars(scope->arena, stage);
    const char *problem = NULL;
    FOR_EACH (scalar, scalars)
        problem = problem ? problem : scalar_problem(scope, scalar);
    return problem;
}

// ---- Stages ----

static bool attention_is_whole(const Stage *stage)
{
    FOR_EACH (store, stage->stores)
        if (store.value->kind != SCALAR_ACCUMULATOR ||
            sweep_for(store.value->accumulator) != stage_sweep(stage))
            return false;
    if (stage->reduced.count != ALONG_COUNT)
        return false;
    bool has_more = stage_has_past(stage) || stage_sweep(stage) != SWEEP_FORWARD;
    if (stage->operands.count < (has_more ? ATTEND_MOST_OPERANDS : ATTEND_OPERAND_COUNT))
        return false;
    FOR_EACH (operand, stage->operands)
        if (stage_operand_is_matrix(stage, operand_index) && operand->kind != SCALAR_LOAD)
            return false;
    return true;
}

static bool fits_anchor(const Stage *stage)
{
    size_t count = stage->accumulators.count;
    switch (stage->anchor) {
    case ANCHOR_NONE:
        return !count && !stage->reduced.count;
    case ANCHOR_REDUCE:
        return count > 0;
    case ANCHOR_CONTRACT:
        return count == 1 && stage->accumulators.items[0].combiner == COMBINE_SUM &&
               stage->accumulators.items[0].term->kind == SCALAR_POINTWISE &&
               stage->accumulators.items[0].term->opcode == OP_MULTIPLY;
    case ANCHOR_SCATTER:
        return !count && stage->stores.count == 1;
    case ANCHOR_ATTEND:
        return !count && attention_is_whole(stage);
    }
    return false;
}

static const char *store_problem(const Scope *scope, Store store)
{
    const Buffer *buffer = store.access.buffer;
    if (store.value->element != buffer->element)
        return "a store's value has another type than its buffer";
    if (buffer->variable && role_is_read_only(buffer->variable->role))
        return "it stores to a read-only variable";
    return access_problem(scope, &store.access);
}

static const char *stage_problem(Scope *scope)
{
    const Stage *stage = scope->stage;
    if (!stage->stores.count)
        return "a stage stores nothing";
    if (!fits_anchor(stage))
        return "a stage lacks the form that its anchor needs";
    scope->within_reduction = false;
    if (!are_bound(scope, stage->guards.items, stage->guards.count))
        return "a stage's guard uses an axis from elsewhere";
    if (stage->loop && !are_bound(scope, &stage->loop->extent, 1))
        return "a loop's extent uses an axis from elsewhere";

    Stage terms = {.accumulators = stage->accumulators, .operands = stage->operands};
    scope->within_reduction = true;
    const char *problem = scalars_problem(scope, &terms);
    scope->within_reduction = !stage_can_tile(stage);
    if (!problem && stage->anchor != ANCHOR_ATTEND)
        problem = scalars_problem(scope, &(Stage){.stores = stage->stores});

    Writing *writing = NEW(scope->arena, Writing);
    *writing = (Writing){scope->kernel, scope->part};
    FOR_EACH (store, stage->stores) {
        problem = problem ? problem : store_problem(scope, store);
        table_put_pointer(&scope->writings, store.access.buffer, writing);
    }
    return problem;
}

// ---- Kernels ----

static const char *part_problem(Scope *scope)
{
    const Part *part = scope->part;
    if (!part->tiles.count && !part->common && (part->stages.count > 1 || part->locals.count))
        return "a part without tiles is one stage";
    if (part->common && part != scope->kernel->parts.items[0])
        return "a common part is not its kernel's first";
    if ((part->tiles.count && !has_passed(scope, PASS_TILE_MEMBERS)) ||
        (part->locals.count && !has_passed(scope, PASS_CHOOSE_LOCALS)) ||
        (part->steps && !has_passed(scope, PASS_REPEAT_STEPS)) ||
        (part->common && !has_passed(scope, PASS_FOLD_SMALL_KERNELS)))
        return "a part has what only a later pass gives it";
    const char *problem = NULL;
    FOR_EACH (stage, part->stages) {
        scope->stage = stage;
        problem = problem ? problem : stage_problem(scope);
    }
    return problem;
}

static bool is_empty(const Scope *scope, const Buffer *buffer)
{
    return size_is(shape_count(scope->module->sizes, &buffer->shape), 0);
}

static const char *kernel_problem(Scope *scope)
{
    const Kernel *kernel = scope->kernel;
    if (kernel->parts.count > 1 && (kernel->loop || !has_passed(scope, PASS_SHARE_LAUNCHES)))
        return "its parts cannot share a launch";
    if (!kernel->identifier == has_passed(scope, PASS_CHOOSE_NAMES))
        return "kernels have names from choose-names on, and only then";
    Table places = {.arena = scope->arena};
    FOR_EACH (argument, kernel->arguments) {
        const Buffer *buffer = argument.buffer;
        if (!buffer->offset || is_empty(scope, buffer))
            continue;
        if (table_get_pointer(&places, buffer->offset))
            return "two of its buffers have one place in the workspace";
        table_put_pointer(&places, buffer->offset, buffer);
    }
    const char *problem = NULL;
    FOR_EACH (part, kernel->parts) {
        scope->part = part;
        problem = problem ? problem : part_problem(scope);
    }
    return problem;
}

const char *plan_problem(const Module *module, const Plan *plan)
{
    Arena *arena = arena_create();
    Scope scope = {arena, module, plan, .writings.arena = arena};
    const char *problem = NULL;
    FOR_EACH (kernel, plan->kernels) {
        scope.kernel = kernel;
        if (!problem && (problem = kernel_problem(&scope)))
            problem = arena_format(module->arena, "plan %s, kernel %zu: %s", plan->name,
                                   kernel_index + 1, problem);
    }
    arena_destroy(arena);
    return problem;
}
