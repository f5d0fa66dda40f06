// The optimizers, which follow PyTorch's.
//
// Assumes gradients. Guarantees an update function over the parameters that the loss reaches, and
// that no weight, statistic or moment changes after a loss that was not finite, or after bad data.
// An update is first bounded, or tried without storing anything, and is made only if all is finite.
#include "passes/passes.h"
#include "passes/precision/loss_scale.h"
#include "passes/rewrite.h"
#include "passes/train/bound.h"
#include "passes/train/flaws.h"
#include "passes/train/turns.h"

#include <math.h>

typedef struct {
    Builder builder;
    const char *prefix;         // of the moments' names
    const Optimizer *optimizer; // the one at hand
    bool is_first;
    Node *rate;
    Node *beta1, *beta2, *epsilon;     // of the optimizers that have them
    Node *clip;                        // the factor on every gradient, or NULL
    Node *step_size, *root_correction; // Adam's bias corrections
    Node *mean_square;                 // of the parameter at hand
    LIST(Assignment) changes;          // each parameter's, followed by its moments'
    NodeList corrections;              // the sum of those two, for each optimizer that has them
    NodeList blames;                   // one for each parameter
} Update;

static Variable *state_variable(Module *module, const char *name, Element element, Shape shape)
{
    Variable *variable = module_find_variable(module, name);
    return variable ? variable : module_add_variable(module, name, ROLE_STATE, element, shape);
}

static Node *load_counter(Builder *builder, const char *name)
{
    return build_load(builder, state_variable(builder->module, name, ELEMENT_I32, (Shape){0}));
}

// counter + 1, or `restart` after the largest i32.
static Node *advance(Builder *builder, Node *counter, int32_t restart)
{
    Node *is_full = build_with_constant(builder, OP_EQUAL, counter, INT32_MAX);
    Node *before = build_constant(builder, ELEMENT_I32, restart - 1);
    return build_with_constant(builder, OP_ADD, build_select(builder, is_full, before, counter), 1);
}

// A step's number stays positive, and so large that Adam's corrections are still 1.
static Node *next_step(Builder *builder)
{
    return advance(builder, load_counter(builder, STATE_STEP), STEP_PASS_LAST);
}

// In float64. In an ensemble the first optimizer's are state, so that each member may have its own.
static Node *setting(Update *update, const char *name, double value)
{
    Builder *builder = &update->builder;
    Module *module = builder->module;
    if (!module->ensemble.members || !update->is_first)
        return build_constant(builder, ELEMENT_F64, value);
    Variable *variable = state_variable(module, arena_format(module->arena, "optimizer.%s", name),
                                        ELEMENT_F64, (Shape){0});
    variable->initial.first = value;
    return build_load(builder, variable);
}

static Node *complement(Builder *builder, Node *fraction)
{
    return build_subtract(builder, build_constant(builder, fraction->element, 1), fraction);
}

static Node *times(Builder *builder, Node *value, Node *factor)
{
    return build_multiply(builder, value, build_cast(builder, factor, value->element));
}

// A member of an ensemble that is given no samples sits the step out.
static Node *if_taking_part(Builder *builder, Node *condition)
{
    Variable *samples = module_find_variable(builder->module, STATE_SAMPLES);
    if (!samples)
        return condition;
    Node *none = build_constant(builder, ELEMENT_I32, 0);
    return build_binary(builder, OP_MINIMUM, condition,
                        build_binary(builder, OP_LESS, none, build_load(builder, samples)));
}

static Node *may_learn(Builder *builder, Node *diverged)
{
    Node *finite = build_with_constant(builder, OP_EQUAL, diverged, 0);
    return if_taking_part(builder, build_unless_faulty(builder, finite));
}

// A variance can overflow although the loss does not. That counts as a loss that is not finite.
static Node *spoil_by_statistics(Builder *builder, Node *loss)
{
    Function *gradient = builder->function;
    NodeList flaws = {0};
    FOR_EACH (assignment, gradient->assignments)
        if (assignment.variable->role == ROLE_STATISTIC)
            LIST_PUSH(builder->module->arena, flaws, build_flaw(builder, assignment.value));
    if (!flaws.count)
        return loss;
    Node *flaw = build_grand_total(builder, COMBINE_SUM, flaws);
    Node *spoilt =
        build_select(builder, build_with_constant(builder, OP_EQUAL, flaw, 0), loss, flaw);
    for (size_t i = 0; i < gradient->assignments.count; i++)
        if (gradient->assignments.items[i].variable ==
            module_find_variable(builder->module, RESULT_LOSS))
            gradient->assignments.items[i].value = spoilt;
    return spoilt;
}

static void watch_loss(Module *module, Function *gradient, Node *loss)
{
    Builder builder = {module, gradient, {.layer = "training"}};
    loss = spoil_by_statistics(&builder, loss);
    Node *diverged = load_counter(&builder, STATE_DIVERGED),
         *draws = load_counter(&builder, STATE_DRAWS);
    Node *finite =
        build_with_constant(&builder, OP_LESS, build_unary(&builder, OP_ABS, loss), INFINITY);
    Node *step = next_step(&builder);
    Node *now = build_select(&builder, finite, build_constant(&builder, ELEMENT_I32, 0), step);
    Node *first =
        build_select(&builder, build_with_constant(&builder, OP_EQUAL, diverged, 0), now, diverged);
    Node *healthy = may_learn(&builder, first);
    for (size_t i = 0; i < gradient->assignments.count; i++) {
        Assignment *assignment = &gradient->assignments.items[i];
        if (assignment->variable->role == ROLE_STATISTIC)
            assignment->value = build_select(&builder, healthy, assignment->value,
                                             build_load(&builder, assignment->variable));
    }
    Node *drawing = if_taking_part(&builder, build_constant(&builder, ELEMENT_BOOL, 1));
    build_assign(&builder, diverged->variable, first);
    build_assign(&builder, draws->variable,
                 build_select(&builder, drawing, advance(&builder, draws, INT32_MIN + 1), draws));
}

static void assign_if(Builder *builder, Node *condition, Variable *variable, Node *value)
{
    build_assign(builder, variable,
                 build_select(builder, condition, value, build_load(builder, variable)));
}

// moment = decay × moment + term
static Node *accumulate(Update *update, const Variable *parameter, const char *moment, Node *decay,
                        Node *term)
{
    Builder *builder = &update->builder;
    const char *name =
        arena_format(builder->module->arena, "%s.%s.%s", update->prefix, parameter->name, moment);
    Node *old = build_load(
        builder, state_variable(builder->module, name, parameter->element, parameter->shape));
    Node *value = with_purpose(build_add(builder, times(builder, old, decay), term), moment);
    LIST_PUSH(builder->module->arena, update->changes,
              (Assignment){.variable = old->variable, .value = value});
    return value;
}

static Node *with_momentum(Update *update, const Variable *parameter, Node *direction)
{
    double momentum = update->optimizer->momentum;
    if (momentum != 0)
        direction = accumulate(update, parameter, "momentum_buffer",
                               setting(update, "momentum", momentum), direction);
    return build_multiply(&update->builder, direction, update->rate);
}

static Node *root_mean_square(Update *update, const Variable *parameter, const char *moment,
                              Node *gradient)
{
    Builder *builder = &update->builder;
    Node *decay = update->beta2;
    Node *square =
        times(builder, build_multiply(builder, gradient, gradient), complement(builder, decay));
    update->mean_square = accumulate(update, parameter, moment, decay, square);
    return build_unary(builder, OP_SQRT, update->mean_square);
}

// What to subtract from the parameter.
static Node *descent(Update *update, const Variable *parameter, Node *gradient)
{
    Builder *builder = &update->builder;
    const Optimizer *optimizer = update->optimizer;
    if (optimizer->kind == OPTIMIZER_SGD)
        return with_momentum(update, parameter, gradient);
    if (optimizer->kind == OPTIMIZER_RMSPROP) {
        Node *scale = root_mean_square(update, parameter, "square_avg", gradient);
        scale = build_add(builder, scale, update->epsilon);
        return with_momentum(update, parameter, build_divide(builder, gradient, scale));
    }
    Node *mean = accumulate(update, parameter, "exp_avg", update->beta1,
                            times(builder, gradient, complement(builder, update->beta1)));
    Node *scale =
        build_multiply(builder, root_mean_square(update, parameter, "exp_avg_sq", gradient),
                       update->root_correction);
    scale = build_add(builder, scale, update->epsilon);
    return build_divide(builder, build_multiply(builder, mean, update->step_size), scale);
}

// In the latest parameter's changes, which start at `first`.
static Node *find_flaw(Update *update, Variable *gradient, size_t first)
{
    Builder *builder = &update->builder;
    if (!update_has_bound(builder->module, update->optimizer)) {
        // A mean square that overflows leaves the weight finite. Any other moment spoils it.
        Node *flaw = build_flaw(builder, update->changes.items[first].value);
        return update->mean_square
                   ? build_add(builder, flaw, build_flaw(builder, update->mean_square))
                   : flaw;
    }
    UpdateInputs inputs = {.optimizer = update->optimizer,
                           .weight = build_load(builder, gradient->subject),
                           .gradient = build_load(builder, gradient),
                           .rate = update->rate};
    for (size_t i = first + 1; i < update->changes.count; i++) {
        Assignment change = update->changes.items[i];
        *(change.value == update->mean_square ? &inputs.mean_square : &inputs.mean) =
            build_load(builder, change.variable);
    }
    return build_bounded_flaw(builder, inputs);
}

static void try_update(Update *update, Variable *gradient_variable)
{
    Builder *builder = &update->builder;
    const Optimizer *optimizer = update->optimizer;
    Variable *parameter = gradient_variable->subject;
    builder->origin = (Origin){arena_format(builder->module->arena, "%s.update", parameter->name),
                               parameter->span};
    Node *old = build_load(builder, parameter), *kept = old;
    Node *gradient = build_load(builder, gradient_variable);
    if (update->clip)
        gradient = build_multiply(builder, gradient, update->clip);
    if (optimizer->weight_decay != 0) {
        Node *decay = times(builder, old, setting(update, "weight_decay", optimizer->weight_decay));
        if (optimizer->kind == OPTIMIZER_ADAMW)
            kept = build_subtract(builder, old, build_multiply(builder, decay, update->rate));
        else
            gradient = build_add(builder, gradient, decay);
    }
    // The moments come after it, so that they join its stage, which still needs their old values.
    Arena *arena = builder->module->arena;
    size_t place = update->changes.count;
    LIST_PUSH(arena, update->changes, (Assignment){.variable = parameter});
    Node *change = with_purpose(descent(update, parameter, gradient), "change");
    update->changes.items[place].value = with_purpose(build_subtract(builder, kept, change), "new");
    Node *blame = build_blame(builder, find_flaw(update, gradient_variable, place), parameter);
    if (module_find_variable(builder->module, STATE_LOSS_SCALE))
        blame = mark_overflow(builder, blame, build_load(builder, gradient_variable));
    LIST_PUSH(arena, update->blames, with_purpose(blame, "blame"));
}

static Node *clip_factor(Builder *builder, VariableList gradients, Node *limit)
{
    NodeList terms = {0};
    FOR_EACH (variable, gradients) {
        Node *gradient = build_load(builder, variable);
        LIST_PUSH(builder->module->arena, terms, build_multiply(builder, gradient, gradient));
    }
    Node *squares = build_grand_total(builder, COMBINE_SUM, terms);
    Node *norm = build_with_constant(builder, OP_ADD, build_unary(builder, OP_SQRT, squares), 1e-6);
    Node *factor = build_with_constant(
        builder, OP_MINIMUM, build_divide(builder, build_cast(builder, limit, norm->element), norm),
        1);
    // A norm of NaN must not put the blame on the parameters whose gradients are finite.
    return build_select(builder, build_binary(builder, OP_EQUAL, norm, norm), factor,
                        build_constant(builder, factor->element, 0));
}

// 1 / (1 - decay^step). It is taken in float64, where the difference does not cancel.
static Node *bias_correction(Builder *builder, Node *decay, Node *step)
{
    Node *one = build_constant(builder, ELEMENT_F64, 1);
    Node *power = build_binary(builder, OP_POWER, decay, build_cast(builder, step, ELEMENT_F64));
    return build_cast(builder, build_divide(builder, one, build_subtract(builder, one, power)),
                      builder->module->real);
}

static void prepare_moments(Update *update, Node *step)
{
    Builder *builder = &update->builder;
    const Optimizer *optimizer = update->optimizer;
    bool is_adam = optimizer->kind != OPTIMIZER_RMSPROP;
    update->beta2 = setting(update, is_adam ? "beta2" : "alpha", optimizer->beta2);
    update->epsilon =
        build_cast(builder, setting(update, "eps", optimizer->epsilon), builder->module->real);
    if (!is_adam)
        return;
    update->beta1 = setting(update, "beta1", optimizer->beta1);
    update->step_size =
        build_multiply(builder, update->rate, bias_correction(builder, update->beta1, step));
    update->root_correction =
        build_unary(builder, OP_SQRT, bias_correction(builder, update->beta2, step));
    LIST_PUSH(builder->module->arena, update->corrections,
              build_add(builder, with_purpose(update->step_size, "step_size"),
                        with_purpose(update->root_correction, "correction")));
}

// The number of this update. A step that overflows under loss scaling is counted, but is none.
static Node *count_updates(Builder *builder, Node *step)
{
    Variable *skipped = module_find_variable(builder->module, STATE_SKIPPED);
    return skipped ? build_subtract(builder, step, build_load(builder, skipped)) : step;
}

static Node *both(Builder *builder, Node *left, Node *right)
{
    return build_binary(builder, OP_MINIMUM, left, right);
}

// Counts the step, or marks it as diverged. Returns whether to make the update.
static Node *judge_step(Update *update, VariableList gradients, Node *step)
{
    Builder *builder = &update->builder;
    builder->origin = (Origin){.layer = "optimizer"};
    Node *diverged = load_counter(builder, STATE_DIVERGED);
    Node *healthy = may_learn(builder, diverged), *fails = healthy, *updates = healthy;
    Node *blame = build_grand_total(builder, COMBINE_MAXIMUM, update->blames);
    if (module_find_variable(builder->module, STATE_LOSS_SCALE)) {
        Overflow overflow = adjust_loss_scale(builder, blame, step, healthy);
        blame = overflow.blame;
        updates = both(builder, healthy, overflow.finite);
        fails = build_binary(builder, OP_MAXIMUM, updates, overflow.hopeless);
    }
    FOR_EACH (correction, update->corrections) { // a step number below 0 spoils every parameter
        Node *flaw = build_flaw(builder, correction);
        blame = build_binary(builder, OP_MAXIMUM, blame,
                             build_blame(builder, flaw, gradients.items[0]->subject));
    }
    Node *finite = build_with_constant(builder, OP_EQUAL, blame, 0);
    fails = both(builder, fails, build_not(builder, finite));
    record_culprit(builder, blame, fails);
    assign_if(builder, fails, diverged->variable, step);
    // Callers that queue steps, or train many members, find divergence in the losses.
    Variable *loss = module_find_variable(builder->module, RESULT_LOSS);
    Node *is_marked = build_not(builder, build_with_constant(builder, OP_EQUAL, diverged, 0));
    assign_if(builder, build_binary(builder, OP_MAXIMUM, fails, is_marked), loss,
              build_constant(builder, loss->element, NAN));
    assign_if(builder, both(builder, healthy, build_not(builder, fails)),
              module_find_variable(builder->module, STATE_STEP), step);
    return both(builder, updates, finite);
}

static void try_optimizer(Update *update, const Optimizer *optimizer, VariableList gradients,
                          Node *rate, Node *step)
{
    Builder *builder = &update->builder;
    builder->origin = (Origin){.layer = "optimizer"};
    double reference = builder->module->optimizer.learning_rate;
    update->optimizer = optimizer;
    update->rate =
        optimizer->learning_rate == reference || reference == 0
            ? rate
            : build_with_constant(builder, OP_MULTIPLY, rate, optimizer->learning_rate / reference);
    update->clip =
        optimizer->clip_norm != 0
            ? clip_factor(builder, gradients, setting(update, "clip_norm", optimizer->clip_norm))
            : NULL;
    update->mean_square = NULL;
    if (optimizer->kind != OPTIMIZER_SGD)
        prepare_moments(update, count_updates(builder, step));
    FOR_EACH (variable, gradients)
        try_update(update, variable);
}

static void try_groups(Update *update, const Function *function, VariableList gradients, Node *rate,
                       Node *step)
{
    const Module *module = update->builder.module;
    for (size_t i = 0; i < module->groups.count; i++) {
        const OptimizerGroup *group = &module->groups.items[i];
        VariableList own = {0};
        FOR_EACH (gradient, gradients)
            if (module_group_of(module, function, gradient->subject) == group)
                LIST_PUSH(module->arena, own, gradient);
        update->is_first = i == 0;
        if (own.count)
            try_optimizer(update, &group->optimizer, own, rate, step);
    }
}

// Fills in `function`, which follows that gradient function.
static void build_update(Module *module, Function *gradient, Function *function)
{
    watch_loss(module, gradient,
               function_assigned(gradient, module_find_variable(module, RESULT_LOSS)));
    VariableList gradients = {0};
    FOR_EACH (assignment, gradient->assignments)
        if (assignment.variable->role == ROLE_GRADIENT)
            LIST_PUSH(module->arena, gradients, assignment.variable);

    Update update = {{module, function, {.layer = "optimizer"}}, "optimizer", .is_first = true};
    if (gradient != module_function(module, FUNCTION_GRADIENT))
        update.prefix = arena_format(module->arena, "optimizer.%s", gradient->name);
    Builder *builder = &update.builder;
    Variable *variable = state_variable(module, STATE_LEARNING_RATE, module->real, (Shape){0});
    variable->initial.first = module->optimizer.learning_rate;
    Node *rate = build_load(builder, variable), *step = next_step(builder);
    if (!gradients.count) {
        assign_if(builder, may_learn(builder, load_counter(builder, STATE_DIVERGED)),
                  module_find_variable(module, STATE_STEP), step);
        return;
    }
    if (module->groups.count)
        try_groups(&update, gradient, gradients, rate, step);
    else
        try_optimizer(&update, &module->optimizer, gradients, rate, step);
    Node *sound = with_purpose(judge_step(&update, gradients, step), "is_sound");
    FOR_EACH (change, update.changes) {
        builder->origin = change.value->origin;
        assign_if(builder, sound, change.variable, change.value);
    }
}

void add_update(Module *module)
{
    const Variable *loss = module_find_variable(module, RESULT_LOSS);
    const Function *first = module_function(module, FUNCTION_GRADIENT);
    OptimizerKind kind = module->optimizer.kind;
    if (!first || !function_assigned(first, loss) || kind == OPTIMIZER_NONE ||
        optimizer_is_full_batch(kind) || module_function(module, FUNCTION_UPDATE) ||
        module_function(module, FUNCTION_STEP))
        return;
    state_variable(module, STATE_SEED, ELEMENT_I32, (Shape){0});
    TurnList turns = {0};
    FOR_EACH (function, module->functions)
        if (function->kind == FUNCTION_GRADIENT && function_assigned(function, loss))
            LIST_PUSH(module->arena, turns, (Turn){function, NEW(module->arena, Function)});
    if (turns.count == 1)
        turns.items[0].update = module_add_function(module, FUNCTION_UPDATE);
    FOR_EACH (turn, turns)
        build_update(module, turn.gradient, turn.update);
    if (turns.count > 1)
        join_turns(module, turns);
}
