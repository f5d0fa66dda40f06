// The training step of a full-batch optimizer: the search, early stopping, and the best weights.
//
// Assumes a gradient function with no randomness and no running statistics, over the samples that
// TARGET_SPLIT marks for training. Guarantees that the parameters always hold the best weights so
// far, while the search goes on in the optimizer's state, and that nothing changes once it stops.
#include "passes/train/search.h"

#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/train/flaws.h"

#include <math.h>

Node *build_dot(Builder *builder, Node *left, Node *right)
{
    return build_total(builder, COMBINE_SUM, build_multiply(builder, left, right));
}

Node *build_is_finite(Builder *builder, Node *value)
{
    return build_with_constant(builder, OP_LESS, build_unary(builder, OP_ABS, value), INFINITY);
}

static Node *both(Builder *builder, Node *left, Node *right)
{
    return build_binary(builder, OP_MINIMUM, left, right);
}

static Node *either(Builder *builder, Node *left, Node *right)
{
    return build_binary(builder, OP_MAXIMUM, left, right);
}

static Node *any(Builder *builder, Node *conditions)
{
    Node *count =
        build_total(builder, COMBINE_SUM, build_cast(builder, conditions, builder->module->real));
    return build_cast(builder, count, ELEMENT_BOOL);
}

// ---- State ----

static Node *load_state(Search *search, const char *name, Element element, Shape shape)
{
    Module *module = search->builder->module;
    return build_load(search->builder,
                      module_add_variable(module, name, ROLE_STATE, element, shape));
}

static Node *load_count(Search *search, const char *name)
{
    return load_state(search, name, ELEMENT_I32, (Shape){0});
}

Node *search_recall(Search *search, const char *name, Shape shape)
{
    Module *module = search->builder->module;
    return load_state(search, arena_format(module->arena, "optimizer.%s", name), module->real,
                      shape);
}

void search_keep(Search *search, const Node *recalled, Node *value)
{
    Builder *builder = search->builder;
    build_assign(
        builder, recalled->variable,
        build_select(builder, search->running, value, build_load(builder, recalled->variable)));
}

Node *search_setting(Search *search, const char *name, double value)
{
    Node *setting = search_recall(search, name, (Shape){0});
    setting->variable->initial.first = value;
    return setting;
}

// ---- The parameters as one vector ----

static Node *join_vectors(Search *search, Node **parts)
{
    Builder *builder = search->builder;
    for (size_t i = 0; i < search->parameters.count; i++)
        parts[i] = build_reshape(builder, parts[i],
                                 SHAPE(shape_count(builder->module->sizes, &parts[i]->shape)));
    return build_concat(builder, parts, (int)search->parameters.count, 0);
}

static Node *load_weights(Search *search)
{
    Node **parts = NEW_ARRAY(search->builder->module->arena, Node *, search->parameters.count);
    FOR_EACH (parameter, search->parameters)
        parts[parameter_index] = build_load(search->builder, parameter);
    return join_vectors(search, parts);
}

void search_bind(Search *search, Copier *copier, Node *weights)
{
    Builder *builder = search->builder;
    const Size *start = size_constant(builder->module->sizes, 0);
    FOR_EACH (parameter, search->parameters) {
        const Size *count = shape_count(builder->module->sizes, &parameter->shape);
        Node *part = build_slice(builder, weights, 0, start, count);
        // A copy of its own gives the contractions plain loads.
        copier_bind(
            copier, parameter->name,
            build_copy(builder, build_reshape(builder, part, parameter->shape), (Layout){0}));
        start = size_add(start, count);
    }
}

// ---- Measuring ----

static Node *copy_loss(Copier *copier, FunctionKind kind)
{
    const Module *module = copier->builder->module;
    copy_function(copier, module_function(module, kind));
    return copy_of(copier, function_assigned(module_function(module, kind),
                                             module_find_variable(module, RESULT_LOSS)));
}

static SearchPoint measure(Search *search, Copier *copier, Node *weights)
{
    const Module *module = search->builder->module;
    search_bind(search, copier, weights);
    SearchPoint point = {weights, .loss = copy_loss(copier, FUNCTION_GRADIENT)};
    Node **parts = NEW_ARRAY(module->arena, Node *, search->parameters.count), **next = parts;
    FOR_EACH (assignment, module_function(module, FUNCTION_GRADIENT)->assignments)
        if (assignment.variable->role == ROLE_GRADIENT)
            *next++ = copy_of(copier, assignment.value);
    point.gradient = join_vectors(search, parts);
    return point;
}

SearchPoint search_measure(Search *search, Node *weights)
{
    Copier copier = copier_create(search->builder, NULL);
    return measure(search, &copier, weights);
}

// A point whose weights or gradient are not finite counts as one whose loss is not, so that it is
// never taken.
static void spoil_if_flawed(Search *search)
{
    Builder *builder = search->builder;
    SearchPoint *trial = &search->trial;
    Node *all = build_add(builder, build_flaw(builder, trial->weights),
                          build_flaw(builder, trial->gradient));
    NodeList blames = {0};
    const Size *start = size_constant(builder->module->sizes, 0);
    FOR_EACH (parameter, search->parameters) {
        const Size *count = shape_count(builder->module->sizes, &parameter->shape);
        LIST_PUSH(builder->module->arena, blames,
                  build_blame(builder, build_slice(builder, all, 0, start, count), parameter));
        start = size_add(start, count);
    }
    Node *blame = build_grand_total(builder, COMBINE_MAXIMUM, blames);
    record_culprit(builder, blame,
                   both(builder, search->first, build_is_finite(builder, trial->loss)));
    trial->loss = build_select(builder, build_with_constant(builder, OP_EQUAL, blame, 0),
                               trial->loss, build_constant(builder, blame->element, NAN));
}

// Returns what ranks the points: the validation loss, or without such samples the training loss.
static Node *measure_trial(Search *search, Node *weights)
{
    Builder *builder = search->builder;
    Module *module = builder->module;
    Copier copier = copier_create(builder, NULL);
    search->trial = measure(search, &copier, weights);
    spoil_if_flawed(search);
    FOR_EACH (assignment, module_function(module, FUNCTION_GRADIENT)->assignments)
        if (assignment.variable->fault || assignment.variable->role == ROLE_OUTPUT)
            build_assign(builder, assignment.variable, copy_of(&copier, assignment.value));

    Node *split = build_load(builder, module_find_variable(module, TARGET_SPLIT));
    split = build_with_constant(builder, OP_SUBTRACT, split, SPLIT_VALIDATION - SPLIT_TRAINING);
    copier_bind(&copier, TARGET_SPLIT, split);
    search->validates = any(builder, build_with_constant(builder, OP_EQUAL, split, SPLIT_TRAINING));
    return build_select(builder, search->validates, copy_loss(&copier, FUNCTION_EVALUATE),
                        search->trial.loss);
}

// ---- The step ----

void search_move(Search *search, Node *better)
{
    Builder *builder = search->builder;
    Node *accepted = search->accepted = either(builder, search->first, better);
    const SearchPoint *trial = &search->trial, *old = &search->old;
    search->now = (SearchPoint){build_select(builder, accepted, trial->weights, old->weights),
                                build_select(builder, accepted, trial->loss, old->loss),
                                build_select(builder, accepted, trial->gradient, old->gradient)};
}

// Returns the best step. Without validation that is the latest one accepted.
static Node *keep_best(Search *search, Node *score, Node *weights, const Node *kept)
{
    Builder *builder = search->builder;
    Node *best = search_recall(search, "best_loss", (Shape){0});
    Node *best_step = load_count(search, "optimizer.best_step");
    Node *better = either(builder, build_not(builder, search->validates),
                          build_binary(builder, OP_LESS, score, best));
    Node *improved = either(builder, search->first, both(builder, search->accepted, better));
    search_keep(search, best, build_select(builder, improved, score, best));
    Node *new_best_step = build_select(builder, improved, search->step, best_step);
    search_keep(search, best_step, new_best_step);

    weights = build_select(builder, both(builder, improved, search->running), search->trial.weights,
                           weights);
    search_keep(search, kept, weights);
    Copier parts = copier_create(builder, NULL);
    search_bind(search, &parts, weights);
    FOR_EACH (parameter, search->parameters)
        build_assign(builder, parameter, table_get_string(&parts.bindings, parameter->name));
    return new_best_step;
}

// Whether the best validation loss is too many epochs ago. Steps that were taken back count too.
static Node *build_impatience(Search *search, Node *score, Node *best_step)
{
    Builder *builder = search->builder;
    Node *failures = search_recall(search, "failures", (Shape){0});
    Node *latest = search_recall(search, "validation_loss", (Shape){0});
    Node *count = build_cast(builder, build_binary(builder, OP_SUBTRACT, search->step, best_step),
                             failures->element);
    search_keep(search, failures, count);
    search_keep(search, latest, build_select(builder, search->accepted, score, latest));
    Node *patience = search_setting(search, "patience", SEARCH_PATIENCE);
    Node *applies = both(builder, search->validates, build_cast(builder, patience, ELEMENT_BOOL));
    return both(builder, applies, build_binary(builder, OP_LESS_EQUAL, patience, count));
}

static Node *find_reason(Search *search, Node *impatient, Node *stalled)
{
    Builder *builder = search->builder;
    Node *norm = build_unary(builder, OP_SQRT,
                             build_dot(builder, search->now.gradient, search->now.gradient));
    Node *least = search_setting(search, "min_gradient", builder->module->optimizer.min_gradient);
    Node *conditions[] = {[STOPPED_VALIDATION] = impatient,
                          [STOPPED_GRADIENT] = build_binary(builder, OP_LESS, norm, least),
                          [STOPPED_DAMPING] = stalled};
    Node *reason = build_constant(builder, ELEMENT_I32, 0);
    for (int code = STOPPED_DAMPING; code >= STOPPED_VALIDATION; code--)
        if (conditions[code])
            reason = build_select(builder, conditions[code],
                                  build_constant(builder, ELEMENT_I32, code), reason);
    return reason;
}

static void build_step(Search *search)
{
    Builder *builder = search->builder;
    Module *module = builder->module;
    Shape vector = SHAPE(search->length);
    Node *zero = build_constant(builder, ELEMENT_I32, 0);
    Node *step = load_count(search, STATE_STEP), *stopped = load_count(search, STATE_STOPPED);
    Node *diverged = load_count(search, STATE_DIVERGED);

    // Weights that were loaded or set since the last step start a new search.
    Node *weights = load_weights(search), *kept = search_recall(search, "kept", vector);
    Node *replaced =
        any(builder, build_not(builder, build_binary(builder, OP_EQUAL, weights, kept)));
    search->first = either(builder, build_binary(builder, OP_EQUAL, step, zero), replaced);
    search->step = build_select(builder, search->first, zero, step);
    search->old = (SearchPoint){search_recall(search, "point", vector),
                                search_recall(search, "loss", (Shape){0}),
                                search_recall(search, "slope", vector)};
    Node *trial = search_recall(search, "trial", vector);
    Node *score = measure_trial(search, build_select(builder, search->first, weights, trial));

    // Later points are taken only if they are better, so only the first can be at fault.
    Node *sound = build_is_finite(builder, search->trial.loss);
    Node *unsound = build_cast(builder, build_not(builder, sound), ELEMENT_I32);
    build_assign(builder, diverged->variable,
                 build_select(builder, search->first, unsound, diverged));
    Node *going = build_binary(builder, OP_EQUAL, stopped, zero);
    search->running =
        build_unless_faulty(builder, build_select(builder, search->first, sound, going));

    Proposal proposal =
        module->optimizer.kind == OPTIMIZER_SCG ? propose_by_scg(search) : propose_by_lm(search);
    search_keep(search, trial, build_add(builder, search->now.weights, proposal.change));
    search_keep(search, search->old.weights, search->now.weights);
    search_keep(search, search->old.loss, search->now.loss);
    search_keep(search, search->old.gradient, search->now.gradient);
    search_keep(search, step, build_with_constant(builder, OP_ADD, search->step, 1));
    Node *impatient = build_impatience(search, score, keep_best(search, score, weights, kept));
    search_keep(search, stopped, find_reason(search, impatient, proposal.stalled));
    build_assign(builder, module_find_variable(module, RESULT_LOSS),
                 build_select(builder, either(builder, search->first, search->running),
                              search->now.loss, search->old.loss));
}

void add_search(Module *module)
{
    const Function *gradient = module_function(module, FUNCTION_GRADIENT);
    if (!optimizer_is_full_batch(module->optimizer.kind) || !gradient ||
        !module_function(module, FUNCTION_EVALUATE) ||
        !module_find_variable(module, TARGET_SPLIT) || module_find_variable(module, STATE_STEP))
        return;
    Builder builder = {.module = module, .origin.layer = "optimizer"};
    Search search = {&builder, .length = size_constant(module->sizes, 0)};
    FOR_EACH (assignment, gradient->assignments) {
        if (assignment.variable->role != ROLE_GRADIENT)
            continue;
        LIST_PUSH(module->arena, search.parameters, assignment.variable->subject);
        search.length =
            size_add(search.length, shape_count(module->sizes, &assignment.variable->shape));
    }
    if (!search.parameters.count)
        return;
    builder.function = module_add_function(module, FUNCTION_STEP);
    build_step(&search);
    function_drop_dead_nodes(builder.function);
}
