// What the emitters may assume of a plan.
#include "ir/text/text.h"

typedef struct {
    const Module *module;
    const Kernel *kernel;
    const Part *part;
    const Stage *stage;
    Table written; // the buffers that earlier stages stored to
} Scope;

static bool contains(SymbolList symbols, const Symbol *symbol)
{
    FOR_EACH (known, symbols)
        if (known == symbol)
            return true;
    return false;
}

static bool is_bound(const Scope *scope, const Size *size, bool within_reduction)
{
    SymbolList symbols = {0};
    size_collect_symbols(size, &symbols);
    FOR_EACH (symbol, symbols)
        if (symbol != scope->stage->loop && !contains(scope->kernel->sizes, symbol) &&
            !contains(scope->part->tiles, symbol) && !contains(scope->stage->axes, symbol) &&
            !(within_reduction && contains(scope->stage->reduced, symbol)))
            return false;
    return true;
}

static const char *access_problem(const Scope *scope, const Access *access, bool within_reduction)
{
    bool known = false;
    FOR_EACH (argument, scope->kernel->arguments)
        known |= argument.buffer == access->buffer;
    FOR_EACH (local, scope->part->locals)
        known |= local == access->buffer;
    const Part *first = scope->kernel->parts.items[0];
    FOR_EACH (local, first->locals)
        known |= first->common && local == access->buffer;
    if (!known)
        return "it uses a buffer that it is not given";
    return is_bound(scope, access->offset, within_reduction)
               ? NULL
               : "an offset uses an axis from elsewhere";
}

static const char *scalar_problem(const Scope *scope, const Scalar *scalar, bool within_reduction)
{
    if (scalar->kind == SCALAR_ACCUMULATOR &&
        (within_reduction || (size_t)scalar->accumulator >= scope->stage->accumulators.count))
        return "an accumulator is read before it is finished";
    bool bound = !scalar->index || is_bound(scope, scalar->index, within_reduction);
    FOR_EACH (guard, scalar->guards)
        bound &= is_bound(scope, guard, within_reduction);
    if (!bound)
        return "an index or a guard uses an axis from elsewhere";
    if (scalar->kind != SCALAR_LOAD)
        return NULL;
    const Buffer *buffer = scalar->access.buffer;
    if (!buffer->variable && !scope->stage->loop && !table_get_pointer(&scope->written, buffer))
        return "a buffer is read before it is written";
    return access_problem(scope, &scalar->access, within_reduction);
}

static const char *tree_problem(const Scope *scope, const Scalar *root, bool within_reduction)
{
    ScalarList scalars = {0};
    scalar_collect(scope->module->arena, root, &scalars);
    FOR_EACH (scalar, scalars) {
        const char *problem = scalar_problem(scope, scalar, within_reduction);
        if (problem)
            return problem;
    }
    return NULL;
}

static const char *stage_problem(Scope *scope)
{
    const Stage *stage = scope->stage;
    const char *problem = NULL;
    bool scatter = stage->anchor == ANCHOR_SCATTER, attention = stage->anchor == ANCHOR_ATTEND;
    FOR_EACH (operand, stage->operands)
        problem = problem ? problem : tree_problem(scope, operand, true);
    FOR_EACH (accumulator, stage->accumulators)
        problem = problem ? problem : tree_problem(scope, accumulator.term, true);
    FOR_EACH (store, stage->stores) {
        problem = problem || attention ? problem : tree_problem(scope, store.value, scatter);
        problem = problem ? problem : access_problem(scope, &store.access, scatter || attention);
        if (store.value->element != store.access.buffer->element)
            problem = "a store's value has another type than its buffer";
    }
    FOR_EACH (store, stage->stores)
        table_put_pointer(&scope->written, store.access.buffer, stage);
    return problem;
}

const char *plan_problem(const Module *module, const Plan *plan)
{
    Scope scope = {.module = module, .written.arena = module->arena};
    FOR_EACH (kernel, plan->kernels)
        FOR_EACH (part, kernel->parts)
            FOR_EACH (stage, part->stages) {
                scope.kernel = kernel;
                scope.part = part;
                scope.stage = stage;
                const char *problem = stage_problem(&scope);
                if (problem)
                    return arena_format(module->arena, "%s, %s: %s", plan->name, kernel->identifier,
                                        problem);
            }
    return NULL;
}
