// Runs the passes in order, verifying and dumping after each.
#include "passes/pipeline.h"

#include "ir/tensor/sizes.h"
#include "ir/text/text.h"
#include "passes/passes.h"
#include "passes/planner.h"

#include <stdio.h>
#include <stdlib.h>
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
    {"stream", .run_with = add_stream},
    {"stream-step", .run = add_stream_step, .optional = true},
    {"tidy-stream", .run = tidy_stream, .optional = true},
    {"ensemble", .run = add_member_axis},
};

static const Pass target_passes[] = {
    {"expand-attention", .run_for = expand_attention},
    {"split-attention", .run_for = split_attention, .optional = true},
    {"winograd", .run_for = use_winograd, .optional = true},
    {"pad-inputs", .run_for = pad_inputs, .optional = true},
    {"choose-layouts", .run_for = choose_layouts, .optional = true},
    {"assign-storage", .run_for = assign_storage, .optional = true},
    {"hoist", .run = hoist_weight_work, .optional = true},
    {"pack-weights", .run_for = pack_weights_on_loading, .optional = true},
};

// These make the kernels. Turned off, each still does the least that it must.
static const char fuse_pass[] = "fuse", group_pass[] = "group";

StringList pass_names(Arena *arena)
{
    StringList names = {0};
    for (size_t i = 0; i < COUNT_OF(graph_passes); i++)
        LIST_PUSH(arena, names, graph_passes[i].name);
    for (size_t i = 0; i < COUNT_OF(target_passes); i++)
        LIST_PUSH(arena, names, target_passes[i].name);
    LIST_PUSH(arena, names, fuse_pass);
    LIST_PUSH(arena, names, group_pass);
    return names;
}

static bool is_enabled(const PassOptions *options, const char *name)
{
    FOR_EACH (skipped, options->skipped)
        if (strcmp(skipped, name) == 0)
            return false;
    return options->optimize;
}

static bool dump(const Module *module, const Target *target, const PassOptions *options,
                 const char *name)
{
    if (!options->dump || (strcmp(options->dump, name) != 0 && strcmp(options->dump, "all") != 0))
        return false;
    Writer *writer = options->dump_writer;
    writer_line(writer, "%s# After %s%s%s", writer->length ? "\n" : "", name,
                target ? ", for " : "", target ? target->name : "");
    module_print(writer, module);
    return true;
}

static void check(const char *problem, const char *pass)
{
    if (problem) {
        fprintf(stderr, "nnc: internal error after the pass %s: %s\n", pass, problem);
        abort();
    }
}

static void run_pass(const Pass *pass, Module *module, const Target *target,
                     const PassOptions *options)
{
    if (!pass->optional || is_enabled(options, pass->name)) {
        if (pass->run)
            pass->run(module);
        if (pass->run_for)
            pass->run_for(module, target);
        if (pass->run_with)
            pass->run_with(module, options);
        check(module_problem(module), pass->name);
    }
    dump(module, target, options, pass->name);
}

void run_graph_passes(Module *module, const PassOptions *options)
{
    for (size_t i = 0; i < COUNT_OF(graph_passes); i++)
        run_pass(&graph_passes[i], module, NULL, options);
}

static void start_plan(Planner *planner, const Function *function, bool fusing)
{
    form_stages(planner, function, fusing);
    FOR_EACH (stage, planner->stages) {
        if (stage->anchor == ANCHOR_ATTEND)
            continue;
        make_indices_affine(planner, stage);
        order_axes(planner, stage);
    }
    if (fusing)
        forget_old_steps(planner);
}

static size_t add_joint_kernels(Planner *planner)
{
    Module *module = planner->module;
    if (!planner->target->joins_update || planner->plan->function != FUNCTION_GRADIENT ||
        !module_function(module, FUNCTION_UPDATE) || module_function(module, FUNCTION_STEP))
        return 0;
    planner->stages = (StageList){0};
    start_plan(planner, update_for_joining(module), true);
    return join_update(planner, planner->stages);
}

// Fills in the function's plan. The gradient's may bring one for the whole training step.
static void make_plan(Program *program, const Function *function, const Target *target, bool fusing,
                      bool grouping)
{
    Module *module = program->module;
    Arena *arena = module->arena;
    Planner planner = {
        .module = module,
        .target = target,
        .scalars = {arena, module->sizes, {.arena = arena}},
        .labels.arena = arena,
        .reasons.arena = arena,
        .store_counts.arena = arena,
        .maybe_unread.arena = arena,
        .plan = NEW(arena, Plan),
    };
    planner.plan->name = function->name;
    planner.plan->function = function->kind;
    start_plan(&planner, function, fusing);
    // One token has no rows to share out, so its small stages are repeated rather than tiled.
    bool folds = grouping && target->joins_update && function->kind == FUNCTION_STREAM_STEP;
    bool by_members = grouping && form_member_part(&planner);
    if (!by_members) {
        if (grouping && target->chains_pools)
            split_into_bands(&planner);
        form_parts(&planner, grouping && !folds);
    }
    drop_unread_stores(&planner);
    choose_locals(&planner);
    if (by_members && function->kind == FUNCTION_STEP)
        repeat_steps(&planner);
    form_kernels(&planner, grouping);
    if (folds)
        fold_small_kernels(&planner);
    size_t joined = fusing && grouping ? add_joint_kernels(&planner) : 0;
    finish_kernels(&planner);
    plan_workspace(&planner);
    prevent_overflow(&planner);
    check(plan_problem(module, planner.plan), grouping ? group_pass : fuse_pass);
    LIST_PUSH(arena, program->plans, planner.plan);
    if (joined)
        LIST_PUSH(arena, program->plans, take_step_plan(arena, planner.plan, joined));
}

static void make_plans(Program *program, const Target *target, bool fusing, bool grouping,
                       Writer *dump_writer)
{
    program->plans.count = 0;
    FOR_EACH (function, program->module->functions)
        make_plan(program, function, target, fusing, grouping);
    FOR_EACH (plan, program->plans)
        if (dump_writer)
            plan_print(dump_writer, plan);
}

Program *run_target_passes(const Module *module, const Target *target, const PassOptions *options)
{
    Program *program = NEW(module->arena, Program);
    Module *own = program->module = module_clone(module);
    for (size_t i = 0; i < COUNT_OF(target_passes); i++)
        run_pass(&target_passes[i], own, target, options);
    plan_arenas(program);

    bool fusing = is_enabled(options, fuse_pass), grouping = is_enabled(options, group_pass);
    if (dump(own, target, options, fuse_pass))
        make_plans(program, target, fusing, false, options->dump_writer);
    bool dumping = dump(own, target, options, group_pass);
    make_plans(program, target, fusing, grouping, dumping ? options->dump_writer : NULL);
    return program;
}
