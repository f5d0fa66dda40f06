// Completes the gradient functions.
//
// Assumes that each assigns the loss. Guarantees that every parameter has a gradient variable, and
// that each function assigns those that its loss reaches and its optimizers take, and the gradients
// of the inputs that ask for one. Nothing else is differentiated.
#include "ir/gradient/reverse.h"
#include "passes/passes.h"
#include "passes/precision/loss_scale.h"

// By variable: the variable that takes its gradient.
static Table declare_gradients(Module *module)
{
    Table gradients = {.arena = module->arena};
    FOR_EACH (variable, module->variables) {
        if (variable->role == ROLE_OUTPUT && variable->subject)
            table_put_pointer(&gradients, variable->subject, variable);
        if (variable->role != ROLE_PARAMETER)
            continue;
        Variable *gradient =
            module_add_variable(module, arena_format(module->arena, "%s.gradient", variable->name),
                                ROLE_GRADIENT, variable->element, variable->shape);
        gradient->subject = variable;
        table_put_pointer(&gradients, variable, gradient);
    }
    return gradients;
}

// By variable: the sum of the gradients of its loads.
static Table add_over_loads(Builder *builder, NodeList loads, Gradient gradient)
{
    Table totals = {.arena = builder->module->arena};
    FOR_EACH_REVERSED (load, loads) {
        Node *share = gradient.of[load_index], *total = table_get_pointer(&totals, load->variable);
        if (!share)
            continue;
        builder->origin = share->origin;
        table_put_pointer(&totals, load->variable,
                          total ? build_add(builder, total, share) : share);
    }
    return totals;
}

static void assign_gradients(Builder *builder, const Table *gradients, const Table *totals,
                             Node *scale)
{
    Node *inverse =
        scale ? build_divide(builder, build_constant(builder, scale->element, 1), scale) : NULL;
    FOR_EACH (variable, builder->module->variables) {
        Variable *gradient = table_get_pointer(gradients, variable);
        Node *total = table_get_pointer(totals, variable);
        if (total && inverse) {
            builder->origin = total->origin;
            total = build_multiply(builder, total, inverse);
        }
        if (gradient && !total && gradient->role == ROLE_OUTPUT)
            total = build_broadcast(builder, build_constant(builder, gradient->element, 0),
                                    gradient->shape);
        if (total)
            build_assign(builder, gradient, total);
    }
}

static bool has_gradients(const Module *module)
{
    FOR_EACH (variable, module->variables)
        if (variable->role == ROLE_GRADIENT)
            return true;
    return false;
}

static void add_backward(Module *module, Function *function, Node *loss, const Table *gradients)
{
    Builder builder = {module, function, loss->origin};
    NodeList loads = {0};
    FOR_EACH (node, function->nodes) {
        const Variable *variable = node->variable;
        if (variable && table_get_pointer(gradients, variable) &&
            (!module->groups.count || variable->role != ROLE_PARAMETER ||
             module_group_of(module, function, variable)))
            LIST_PUSH(module->arena, loads, node);
    }
    Node *scale = load_loss_scale(&builder);
    // No front end puts an obstacle on the way to a loss.
    Table totals = add_over_loads(&builder, loads, build_gradient(&builder, loss, loads, scale));
    assign_gradients(&builder, gradients, &totals, scale);
}

void differentiate(Module *module)
{
    const Function *first = module_function(module, FUNCTION_GRADIENT);
    const Variable *result = module_find_variable(module, RESULT_LOSS);
    // A dump from a later pass has the gradients already.
    if (!first || !function_assigned(first, result) || has_gradients(module))
        return;
    Table gradients = declare_gradients(module);
    FOR_EACH (function, module->functions)
        if (function->kind == FUNCTION_GRADIENT && function_assigned(function, result))
            add_backward(module, function, function_assigned(function, result), &gradients);
}
