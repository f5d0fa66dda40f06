// Runs each loss's gradient and update on what the turn before left, in one function.
//
// Guarantees that the step counts once, that its loss is the sum of the turns', and that no weight
// or moment changes unless every turn was sound.
#include "passes/train/turns.h"

#include "passes/train/copy.h"

#include <string.h>

typedef struct {
    Builder builder;
    Copier copier;
    Table results; // by variable
} Step;

static bool is_named(const Variable *variable, const char *name)
{
    return strcmp(variable->name, name) == 0;
}

// Every turn starts from the same two counts, which give Adam its corrections.
static void append(Step *step, const Function *function)
{
    copy_function(&step->copier, function);
    FOR_EACH (assignment, function->assignments) {
        Variable *variable = assignment.variable;
        Node *value = copy_of(&step->copier, assignment.value),
             *earlier = table_get_pointer(&step->results, variable);
        if (is_named(variable, STATE_SKIPPED) && earlier)
            value = build_binary(&step->builder, OP_MAXIMUM, earlier, value);
        if (!is_named(variable, STATE_STEP) && !is_named(variable, STATE_SKIPPED))
            copier_bind(&step->copier, variable->name, value);
        table_put_pointer(&step->results, variable, value);
    }
}

static bool is_learned(const Variable *variable)
{
    return variable->role == ROLE_PARAMETER || variable->role == ROLE_STATISTIC ||
           (variable->role == ROLE_STATE &&
            strncmp(variable->name, "optimizer.", strlen("optimizer.")) == 0);
}

void join_turns(Module *module, TurnList turns)
{
    Step step = {{module, module_add_function(module, FUNCTION_STEP), {.layer = "training"}},
                 .results.arena = module->arena};
    Builder *builder = &step.builder;
    step.copier = copier_create(builder, NULL);
    Variable *loss = module_find_variable(module, RESULT_LOSS);
    Node *total = NULL;
    FOR_EACH (turn, turns) {
        append(&step, turn.gradient);
        append(&step, turn.update);
        Node *own = table_get_pointer(&step.results, loss);
        total = total ? build_add(builder, total, own) : own;
    }
    table_put_pointer(&step.results, loss, total);

    FOR_EACH (variable, module->variables) {
        Node *value = table_get_pointer(&step.results, variable);
        if (value && variable->role != ROLE_GRADIENT && !is_learned(variable))
            build_assign(builder, variable, value);
    }
    Node *diverged =
        function_assigned(builder->function, module_find_variable(module, STATE_DIVERGED));
    Node *sound = build_unless_faulty(builder, build_with_constant(builder, OP_EQUAL, diverged, 0));
    FOR_EACH (variable, module->variables) {
        Node *value = table_get_pointer(&step.results, variable);
        if (!value || !is_learned(variable))
            continue;
        builder->origin = value->origin;
        build_assign(builder, variable,
                     build_select(builder, sound, value, build_load(builder, variable)));
    }
    function_drop_dead_nodes(builder->function);
    FOR_EACH (turn, turns)
        if (turn.gradient != module_function(module, FUNCTION_GRADIENT))
            module_remove_function(module, turn.gradient);
}
