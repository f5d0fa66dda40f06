// Runs the passes in order, verifying and dumping after each.
#include "passes/pipeline.h"

#include "ir/tensor/sizes.h"
#include "ir/text/text.h"
#include "passes/passes.h"
#include "passes/planner.h"
#include "passes/precision/quantize.h"

#include <string.h>

typedef struct {
    const char *name;
    void (*run)(Module *module);
    void (*run_for)(Module *module, const Target *target);
    void (*run_with)(Module *module, const PassOptions *options);
    bool optional;
} Pass;

static void add_stream(Module *module, const PassOptions *options)
{
    if (options->stream_capacity)
        derive_stream(module, options->stream_capacity, options->stored);
}

// Each layer of a stream works out the same positions.
static void tidy_stream(Module *module)
{
    if (module_function(module, FUNCTION_STREAM)) {
        simplify(module);
        share_common_values(module);
    }
}

static void add_loss_scale(Module *module, const PassOptions *options)
{
    if (options->scales_loss)
        scale_loss(module);
}

static void quantize(Module *module, const PassOptions *options)
{
    if (options->weight_bits && options->embeds_steps)
        find_groupings(module, options->weight_bits);
    if (options->weight_bits)
        quantize_module(module, options->weight_bits, options->calibration);
}

static const Pass graph_passes[] = {
    {"lower", .run = require_rows_to_gather},
    {"recognize-attention", .run = recognize_attention, .optional = true},
    {"choose-samples", .run = choose_samples},
    {"scale-loss", .run_with = add_loss_scale},
    {"differentiate", .run = differentiate},
    {"add-update", .run = add_update},
    {"add-search", .run = add_search},
    {"remove-dead-code", .run = remove_dead_code},
    {"simplify", .run = simplify, .optional = true},
    {"share", .run = share_common_values, .optional = true},
    {"fold-norms", .run = fold_norms, .optional = true},
    {"split-moments", .run = split_moments, .optional = true},
    {"join-step", .run = join_step, .optional = true},
    {"split-phases", .run = split_phases},
    {"stream", .run_with = add_stream},
    {"stream-step", .run = add_stream_step, .optional = true},
    {"tidy-stream", .run = tidy_stream, .optional = true},
    {"ensemble", .run = add_member_axis},
    {"quantize", .run_with = quantize},
};

static const Pass target_passes[] = {
    {"trim", .run = trim_values, .optional = true},
    {"convert-halves", .run = convert_halves},
    {"expand-attention", .run_for = expand_attention},
    {"split-attention", .run_for = split_attention, .optional = true},
    {"pack-products", .run_for = pack_products, .optional = true},
    {"normal-cdf", .run_for = recognize_normal_cdf, .optional = true},
    {"winograd", .run_for = use_winograd, .optional = true},
    {"widen-filters", .run_for = widen_filters, .optional = true},
    {"pad-inputs", .run_for = pad_inputs, .optional = true},
    {"choose-layouts", .run_for = choose_layouts, .optional = true},
    {"assign-storage", .run_for = assign_storage, .optional = true},
    {"hoist", .run = hoist_weight_work, .optional = true},
    {"pack-weights", .run_for = pack_weights_on_loading, .optional = true},
};

typedef struct {
    void (*run)(Planner *planner);
    bool optional;
    // These passes, if they are left out, take this one with them.
    bool needs_fuse, needs_group;
    void (*otherwise)(Planner *planner); // what it must do even when it is left out
} PlanPass;

static const PlanPass kernel_passes[KERNEL_PASS_COUNT] = {
    [PASS_FUSE] = {fuse, .optional = true, .otherwise = fuse_nothing},
    [PASS_SPLIT_AXES] = {.run = make_indices_affine},
    [PASS_ORDER_AXES] = {.run = order_axes},
    [PASS_FORGET_STEPS] = {forget_old_steps, .optional = true, .needs_fuse = true},
    [PASS_TILE_MEMBERS] = {tile_members, .optional = true, .needs_group = true},
    [PASS_SPLIT_FOR_POOLS] = {split_for_pools, .optional = true, .needs_group = true},
    [PASS_GROUP] = {group_stages, .optional = true},
    [PASS_DROP_UNREAD_STORES] = {drop_unread_stores, .optional = true},
    [PASS_CHOOSE_LOCALS] = {choose_locals, .optional = true},
    [PASS_REPEAT_STEPS] = {repeat_steps, .optional = true},
    [PASS_SHARE_LAUNCHES] = {share_launches, .optional = true, .needs_group = true,
                             .otherwise = share_no_launches},
    [PASS_FOLD_SMALL_KERNELS] = {fold_small_kernels, .optional = true, .needs_group = true},
    [PASS_JOIN_UPDATE] = {join_update, .optional = true, .needs_fuse = true, .needs_group = true},
    [PASS_FLATTEN_INDICES] = {.run = flatten_indices},
    [PASS_MERGE_AXES] = {.run = merge_axes},
    [PASS_CHOOSE_NAMES] = {.run = choose_names},
    [PASS_PLAN_WORKSPACE] = {.run = plan_workspace},
    [PASS_PREVENT_OVERFLOW] = {.run = prevent_overflow},
};

StringList pass_names(Arena *arena)
{
    StringList names = {0};
    for (size_t i = 0; i < COUNT_OF(graph_passes); i++)
        LIST_PUSH(arena, names, graph_passes[i].name);
    for (size_t i = 0; i < COUNT_OF(target_passes); i++)
        LIST_PUSH(arena, names, target_passes[i].name);
    for (size_t i = 0; i < KERNEL_PASS_COUNT; i++)
        LIST_PUSH(arena, names, kernel_pass_names[i]);
    return names;
}

static bool is_enabled(const PassOptions *options, const char *name)
{
    FOR_EACH (skipped, options->skipped)
        if (strcmp(skipped, name) == 0)
            return false;
    return options->optimize;
}

static void record(Module *module, const Target *target, History *history, const char *pass)
{
    if (!history)
        return;
    keep_node_names(module);
    if (history_wants(history, pass))
        history_add(history, pass, target ? target->name : NULL,
                    module_sections(history->arena, module));
}

static void check(const char *problem, const char *pass)
{
    if (problem)
        internal_error("after the pass %s: %s", pass, problem);
}

static void run_pass(const Pass *pass, Module *module, const Target *target,
                     const PassOptions *options)
{
    // A module that comes with plans has been through these passes, and the plans rest on it.
    if (!module->plans.count && (!pass->optional || is_enabled(options, pass->name))) {
        if (pass->run)
            pass->run(module);
        if (pass->run_for)
            pass->run_for(module, target);
        if (pass->run_with)
            pass->run_with(module, options);
        check(module_problem(module), pass->name);
    }
    record(module, target, options->history, pass->name);
}

void run_graph_passes(Module *module, const PassOptions *options)
{
    for (size_t i = 0; i < COUNT_OF(graph_passes); i++)
        run_pass(&graph_passes[i], module, NULL, options);
}

// ---- Kernels ----

static bool runs(const PassOptions *options, KernelPass which)
{
    const PlanPass *pass = &kernel_passes[which];
    return !pass->optional || (is_enabled(options, kernel_pass_names[which]) &&
                               (!pass->needs_fuse || runs(options, PASS_FUSE)) &&
                               (!pass->needs_group || runs(options, PASS_GROUP)));
}

static void run_kernel_pass(Planner *planner, const PassOptions *options, KernelPass which)
{
    const PlanPass *pass = &kernel_passes[which];
    void (*run)(Planner *) = runs(options, which) ? pass->run : pass->otherwise;
    planner->plan->last_pass = which;
    if (!run)
        return;
    planner->scratch = arena_create();
    run(planner);
    arena_destroy(planner->scratch);
    plan_derive(planner->arena, planner->module, planner->plan);
    check(plan_problem(planner->module, planner->plan), kernel_pass_names[which]);
}

// The plan from which the passes go on, if the module was read with one.
static const Plan *given_plan(const Module *module, const Function *function)
{
    FOR_EACH (plan, module->plans)
        if (strcmp(plan->name, function->name) == 0)
            return plan;
    return NULL;
}

// Plans are made one at a time, each in memory of its own. `texts` has a list for each pass.
static Plan *make_plan(Module *module, const Function *function, const Target *target,
                       const PassOptions *options, SectionList *texts)
{
    Arena *arena = arena_create();
    Planner planner = {module, target,
                       &(Plan){function->name, function->kind, .target = target->name}, arena,
                       .scalars = {arena, module->sizes, {.arena = arena}}};
    const Plan *given = given_plan(module, function);
    if (given)
        planner.plan = plan_copy(&planner.scalars, module, given);
    for (KernelPass which = 0; (int)which < KERNEL_PASS_COUNT; which++) {
        if (!given || which > given->last_pass)
            run_kernel_pass(&planner, options, which);
        if (history_wants(options->history, kernel_pass_names[which]))
            LIST_PUSH(module->arena, texts[which],
                      plan_section(module->arena, module, planner.plan));
    }
    Plan *plan = plan_copy(&(ScalarPool){module->arena, module->sizes, {.arena = arena}}, module,
                           planner.plan);
    arena_destroy(arena);
    return plan;
}

static void run_kernel_passes(Program *program, const Target *target, const PassOptions *options)
{
    Module *module = program->module;
    SectionList texts[KERNEL_PASS_COUNT] = {0};
    if (options->history) {
        // These passes leave the module as it is, so each list starts the same, and moves to grow.
        SectionList sections = module_sections(module->arena, module);
        sections.capacity = sections.count;
        for (size_t i = 0; i < KERNEL_PASS_COUNT; i++)
            texts[i] = sections;
    }
    FOR_EACH (function, module->functions) {
        Plan *plan = make_plan(module, function, target, options, texts);
        LIST_PUSH(module->arena, program->plans, plan);
        if (plan->step_kernels)
            LIST_PUSH(module->arena, program->plans, take_step_plan(module->arena, plan));
    }
    for (size_t i = 0; i < KERNEL_PASS_COUNT; i++)
        if (history_wants(options->history, kernel_pass_names[i]))
            history_add(options->history, kernel_pass_names[i], target->name, texts[i]);
}

Program *run_target_passes(const Module *module, const Target *target, const PassOptions *options)
{
    Program *program = NEW(module->arena, Program);
    program->rounds_rows = options->weight_bits > 0;
    Module *own = program->module = module_clone(module);
    if (own->plans.count && strcmp(own->plans.items[0]->target, target->name) != 0)
        own->plans = (PlanList){0};
    for (size_t i = 0; i < COUNT_OF(target_passes); i++)
        run_pass(&target_passes[i], own, target, options);
    plan_arenas(program);
    put_unread_weights_last(program);
    run_kernel_passes(program, target, options);
    return program;
}
