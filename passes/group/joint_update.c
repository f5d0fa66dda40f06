// Makes a training step whose update takes one more launch than the gradient, or two in a large
// net.
//
// An update is tried, judged, and only then made. A parameter's trial joins the epilogue that
// finishes its gradient. Every block of the last kernel judges the trials for itself, and then
// makes its share of the update. Scalars that need no gradient, as Adam's corrections, come from
// the first kernel.
//
// Guarantees that all the gradient's kernels but the last serve both functions, and so are compiled
// once.
#include "passes/planner.h"
#include "passes/rewrite.h"

// Joining saves two launches, and has two costs.
enum {
    // The new kernels are compiled beside those that they replace, which is about a fifth more
    // code. Up to this many for the gradient, the saving is at least a tenth of a step's launches.
    MOST_KERNELS = 17,
    // Each weight's trial is stored and read again. In the cost model, that takes as long as the
    // two launches at about this many weights.
    MOST_WEIGHTS = 1500000,
};

typedef struct {
    Planner *planner;
    ScalarPool *pool;
    Arena *arena;
    Table written_before; // buffer → a stage of the earlier kernels that stores it
    Stage *early;         // for the first kernel
    StageList stages;     // of the kernel that finishes the gradients
} Joiner;

static const Scalar *load_of(ScalarPool *pool, Access access)
{
    return scalar_make(pool, (Scalar){SCALAR_LOAD, access.buffer->element, .access = access});
}

static Access with_buffer_like(Joiner *joiner, Access access)
{
    const Buffer *buffer = access.buffer;
    access.buffer =
        buffer_create(joiner->arena, buffer->label, buffer->element, buffer->shape, buffer->layout);
    return access;
}

static bool is_single(const Joiner *joiner, const Buffer *buffer)
{
    return size_is(shape_count(joiner->pool->sizes, &buffer->shape), 1);
}

static bool same_element(const Access *one, const Access *other)
{
    bool same = one->buffer == other->buffer && !one->displacement && !other->displacement;
    for (int d = 0; same && d < one->buffer->shape.rank; d++)
        same = one->index[d] == other->index[d];
    return same;
}

// Returns how many stores there are, and sets the stage and the place of the last.
static int find_stores(StageList stages, const Buffer *buffer, Stage **writer, Store *found)
{
    int count = 0;
    FOR_EACH (stage, stages)
        FOR_EACH (store, stage->stores)
            if (store.access.buffer == buffer) {
                *writer = stage;
                *found = store;
                count++;
            }
    return count;
}

static bool any_writes(StageList stages, const Buffer *buffer)
{
    return find_stores(stages, buffer, &(Stage *){NULL}, &(Store){0}) > 0;
}

// ---- The two halves ----

static bool copy_last_kernel(Joiner *joiner, const Kernel *last)
{
    FOR_EACH (part, last->parts) {
        if (part->tiles.count || !stage_can_tile(part->stages.items[0]))
            return false;
        LIST_PUSH(joiner->arena, joiner->stages, stage_copy(joiner->arena, part->stages.items[0]));
    }
    return !last->loop;
}

// Each function was given its own buffers for the variables.
static void share_variables(Joiner *joiner, StageList update)
{
    Table by_variable = {.arena = joiner->arena}, replacements = {.arena = joiner->arena};
    const Plan *plan = joiner->planner->plan;
    FOR_EACH (kernel, plan->kernels)
        FOR_EACH (argument, kernel->arguments) {
            if (argument.buffer->variable)
                table_put_pointer(&by_variable, argument.buffer->variable, argument.buffer);
            if (argument.written && kernel != LIST_LAST(plan->kernels))
                table_put_pointer(&joiner->written_before, argument.buffer, kernel);
        }
    Kernel all = {0};
    kernel_add_part(joiner->arena, &all, &(Part){.stages = update});
    FOR_EACH (argument, all.arguments)
        table_put_pointer(&replacements, argument.buffer,
                          table_get_pointer(&by_variable, argument.buffer->variable));
    FOR_EACH (stage, update)
        stage_replace_buffers(joiner->pool, stage, &replacements);
}

// ---- Scalars ----

static bool is_known_early(const Joiner *joiner, const Scalar *value)
{
    ScalarList scalars = {0};
    scalar_collect(joiner->arena, value, &scalars);
    FOR_EACH (scalar, scalars) {
        const Buffer *buffer = scalar->access.buffer;
        if (buffer && (!buffer->variable || table_get_pointer(&joiner->written_before, buffer) ||
                       any_writes(joiner->stages, buffer)))
            return false;
    }
    return true;
}

static void move_early_stores(Joiner *joiner, Stage *stage)
{
    size_t kept = 0;
    FOR_EACH (store, stage->stores)
        if (!store.access.buffer->variable && is_known_early(joiner, store.value))
            LIST_PUSH(joiner->arena, joiner->early->stores, store);
        else
            stage->stores.items[kept++] = store;
    if (kept < stage->stores.count)
        FOR_EACH (layer, stage->layers)
            add_layer(joiner->arena, &joiner->early->layers, layer);
    stage->stores.count = kept;
}

// ---- Parameters ----

// Whether the stage's points are the buffer's elements, one to one.
static bool reads_every_element(const Stage *stage, const Access *read)
{
    SymbolList left = stage->axes;
    for (int d = 0; d < read->buffer->shape.rank; d++) {
        const Size *extent = read->buffer->shape.extents[d];
        const Symbol *axis = size_as_symbol(read->index[d]);
        if (!size_is(extent, 1) && !(symbols_contain(left, axis) && axis->extent == extent))
            return false;
        left = axes_replace(size_pool_arena(extent->pool), left, axis, NULL, NULL);
    }
    return !left.count && !read->displacement;
}

static Scalar use_stored_value(Scalar scalar, void *host)
{
    FOR_EACH (store, ((const Stage *)host)->stores)
        if (same_element(&scalar.access, &store.access))
            return *store.value;
    return scalar;
}

// Into the epilogue of the stage that stores what it reads, if there is one in this kernel.
static bool join_epilogue(Joiner *joiner, Stage *stage)
{
    ScalarList loads = stage_loads(joiner->arena, stage);
    FOR_EACH (load, loads) {
        const Access *read = &load->access;
        Stage *host;
        Store store;
        if (find_stores(joiner->stages, read->buffer, &host, &store) != 1 ||
            table_get_pointer(&joiner->written_before, read->buffer) ||
            !reads_every_element(stage, read))
            continue;
        for (int d = 0; d < read->buffer->shape.rank; d++)
            if (size_as_symbol(read->index[d]))
                stage_substitute(joiner->pool, stage, size_as_symbol(read->index[d]),
                                 store.access.index[d]);
        stage_edit(joiner->pool, stage, use_stored_value, host);
        FOR_EACH (own, stage->stores)
            LIST_PUSH(joiner->arena, host->stores, own);
        FOR_EACH (layer, stage->layers)
            add_layer(joiner->arena, &host->layers, layer);
        return true;
    }
    return false;
}

// A stage may read what the kernel stores only where it replaces that element itself.
static bool are_independent(const Joiner *joiner, StageList stages)
{
    FOR_EACH (stage, stages) {
        ScalarList loads = stage_loads(joiner->arena, stage);
        FOR_EACH (load, loads) {
            Stage *writer;
            Store store;
            int count = find_stores(stages, load->access.buffer, &writer, &store);
            if (count > 1 ||
                (count && (writer != stage || !same_element(&load->access, &store.access))))
                return false;
        }
    }
    return true;
}

// Not so the norm of all the gradients.
static bool is_elementwise(Arena *arena, const Stage *stage)
{
    ScalarList loads = stage_loads(arena, stage);
    FOR_EACH (load, loads)
        if (load->guards.count)
            return false;
    return stage->anchor == ANCHOR_NONE && !stage->guards.count;
}

static bool join_trials(Joiner *joiner, StageList trials)
{
    FOR_EACH (stage, trials) {
        if (!is_elementwise(joiner->arena, stage))
            return false;
        if (!stage->axes.count)
            move_early_stores(joiner, stage);
        if (stage->stores.count && !join_epilogue(joiner, stage))
            LIST_PUSH(joiner->arena, joiner->stages, stage);
    }
    return are_independent(joiner, joiner->stages);
}

// ---- The judge ----

// It stores to locals instead, for the updates to read. Returns a stage that publishes them.
static Stage *make_common(Joiner *joiner, Part *common, Stage *judge, StageList updates)
{
    Stage *publishing = NEW(joiner->arena, Stage);
    publishing->layers = judge->layers;
    Table locals = {.arena = joiner->arena};
    for (Store *store = judge->stores.items; store < judge->stores.items + judge->stores.count;
         store++) {
        Access local = with_buffer_like(joiner, store->access);
        if (!is_single(joiner, local.buffer) || !place_local(joiner->planner, common, local.buffer))
            return NULL;
        table_put_pointer(&locals, store->access.buffer, local.buffer);
        if (store->access.buffer->variable)
            LIST_PUSH(joiner->arena, publishing->stores,
                      (Store){store->access, load_of(joiner->pool, local)});
        store->access = local;
    }
    FOR_EACH (reader, updates)
        stage_replace_buffers(joiner->pool, reader, &locals);
    LIST_PUSH(joiner->arena, common->stages, judge);
    return publishing;
}

// One block may replace a counter before another has read it, so they all read a copy, which the
// kernel that finishes the gradients makes.
static bool copy_old_values(Joiner *joiner, Stage *judge, StageList updates)
{
    Table copies = {.arena = joiner->arena};
    Stage *copying = NEW(joiner->arena, Stage);
    ScalarList loads = stage_loads(joiner->arena, judge);
    FOR_EACH (load, loads) {
        const Buffer *buffer = load->access.buffer;
        if (!any_writes(updates, buffer) || table_get_pointer(&copies, buffer))
            continue;
        Stage *writer = copying;
        Store store = {load->access, load};
        if (!is_single(joiner, buffer) || find_stores(joiner->stages, buffer, &writer, &store) > 1)
            return false;
        store.access = with_buffer_like(joiner, store.access);
        LIST_PUSH(joiner->arena, writer->stores, store);
        table_put_pointer(&copies, buffer, store.access.buffer);
    }
    stage_replace_buffers(joiner->pool, judge, &copies);
    copying->layers = judge->layers;
    if (copying->stores.count)
        LIST_PUSH(joiner->arena, joiner->stages, copying);
    return true;
}

// ---- The kernels ----

// `common` may be NULL.
static Kernel *kernel_of(Joiner *joiner, Part *common, StageList stages, const char *end_reason)
{
    Kernel *kernel = NEW(joiner->arena, Kernel);
    kernel->end_reason = end_reason;
    if (common)
        kernel_add_part(joiner->arena, kernel, common);
    FOR_EACH (stage, stages)
        kernel_add_part(joiner->arena, kernel, plain_part(joiner->arena, stage));
    return kernel;
}

// The stages of update_for_joining, in their order.
typedef struct {
    StageList trials, chunks, updates;
    Stage *judge;
} Phases;

static bool find_phases(Arena *arena, StageList stages, Phases *phases)
{
    FOR_EACH (stage, stages) {
        if (stage->anchor == ANCHOR_NONE && phases->judge)
            LIST_PUSH(arena, phases->updates, stage);
        else if (stage->anchor == ANCHOR_NONE && !phases->chunks.count)
            LIST_PUSH(arena, phases->trials, stage);
        else if (stage->anchor != ANCHOR_REDUCE || phases->judge || stage->guards.count)
            return false;
        else if (!stage->axes.count)
            phases->judge = stage;
        else
            LIST_PUSH(arena, phases->chunks, stage);
    }
    return phases->judge && phases->trials.count && phases->chunks.count <= 1;
}

static void add_step_kernels(Planner *planner, StageList update)
{
    Arena *arena = planner->arena;
    Joiner joiner = {planner, &planner->scalars, arena, .written_before.arena = arena,
                     .early = NEW(arena, Stage)};
    Plan *plan = planner->plan;
    Phases phases = {0};
    if (!find_phases(arena, update, &phases) ||
        !copy_last_kernel(&joiner, LIST_LAST(plan->kernels)))
        return;
    share_variables(&joiner, update);
    Part *common = NEW(arena, Part);
    common->common = true;
    Stage *publishing = make_common(&joiner, common, phases.judge, phases.updates);
    if (!publishing || !join_trials(&joiner, phases.trials))
        return;
    LIST_PUSH(arena, phases.updates, publishing);
    if (!are_independent(&joiner, phases.updates) ||
        !copy_old_values(&joiner, phases.judge, phases.updates))
        return;
    static const char waits[] = "no weight may change until every update is known to be finite";
    Kernel *trying = kernel_of(&joiner, NULL, joiner.stages, waits);
    Kernel *updating =
        kernel_of(&joiner, common, phases.updates, LIST_LAST(plan->kernels)->end_reason);
    if (trying->arguments.count > MOST_ARGUMENTS || updating->arguments.count > MOST_ARGUMENTS)
        return;
    Part *early = plain_part(arena, joiner.early);
    Kernel added = {0};
    kernel_add_part(planner->scratch, &added, early);
    if (plan->kernels.items[0]->arguments.count + added.arguments.count > MOST_ARGUMENTS)
        return;
    if (joiner.early->stores.count)
        kernel_add_part(arena, plan->kernels.items[0], early);
    size_t before = plan->kernels.count;
    LIST_PUSH(arena, plan->kernels, trying);
    if (phases.chunks.count)
        LIST_PUSH(arena, plan->kernels, kernel_of(&joiner, NULL, phases.chunks, waits));
    LIST_PUSH(arena, plan->kernels, updating);
    plan->step_kernels = plan->kernels.count - before;
}

void join_update(Planner *planner)
{
    Module *module = planner->module;
    KernelList kernels = planner->plan->kernels;
    if (!planner->target->launches_are_costly || planner->plan->function != FUNCTION_GRADIENT ||
        !module_function(module, FUNCTION_UPDATE) || module_function(module, FUNCTION_STEP) ||
        kernels.count < 2 || kernels.count > MOST_KERNELS || kernels.items[0]->loop ||
        count_elements(module, ROLE_PARAMETER) > MOST_WEIGHTS)
        return;
    StageList update = form_stages(planner, update_for_joining(module), true);
    FOR_EACH (stage, update) {
        split_stage_axes(planner, stage);
        order_stage_axes(planner, stage);
    }
    add_step_kernels(planner, update);
}
