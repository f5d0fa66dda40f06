// Completes the gradient function.
//
// Assumes that it assigns the loss. Guarantees that every parameter has a gradient variable, and
// that the function assigns those that the loss reaches, and the gradients of the inputs that ask
// for one. Nothing else is differentiated.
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

void differentiate(Module *module)
{
    Function *function = module_function(module, FUNCTION_GRADIENT);
    Node *loss =
        function ? function_assigned(function, module_find_variable(module, RESULT_LOSS)) : NULL;
    if (!loss || has_gradients(module)) // a dump from a later pass has them already
        return;
    Builder builder = {module, function, loss->origin};
    Table gradients = declare_gradients(module);
    NodeList loads = {0};
    FOR_EACH (node, function->nodes)
        if (node->variable && table_get_pointer(&gradients, node->variable))
            LIST_PUSH(module->arena, loads, node);
    Node *scale = load_loss_scale(&builder);
    // No front end puts an obstacle on the way to a loss.
    Table totals = add_over_loads(&builder, loads, build_gradient(&builder, loss, loads, scale));
    assign_gradients(&builder, &gradients, &totals, scale);
}
