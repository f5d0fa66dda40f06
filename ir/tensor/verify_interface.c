// What the passes and the runtime assume of a module's variables and functions. The front ends
// keep these rules by construction, so only a module that was read from text is checked.
#include "ir/tensor/found.h"
#include "ir/text/text.h"

#include <string.h>

static const struct {
    const char *name;
    Role role;
    bool real; // else i32
} known_variables[] = {
    {STATE_SEED, ROLE_STATE, false},      {STATE_STEP, ROLE_STATE, false},
    {STATE_DRAWS, ROLE_STATE, false},     {STATE_LEARNING_RATE, ROLE_STATE, true},
    {STATE_DIVERGED, ROLE_STATE, false},  {STATE_SAMPLES, ROLE_STATE, false},
    {STATE_STOPPED, ROLE_STATE, false},   {RESULT_LOSS, ROLE_RESULT, true},
    {RESULT_ACCURACY, ROLE_RESULT, true},
};

static bool is_as_the_runtime_knows_it(const Module *module, const Variable *variable)
{
    for (size_t i = 0; i < COUNT_OF(known_variables); i++)
        if (strcmp(variable->name, known_variables[i].name) == 0)
            return variable->role == known_variables[i].role &&
                   variable->element == (known_variables[i].real ? module->real : ELEMENT_I32) &&
                   variable->shape.rank <= module->ensemble.has_axis;
    return true;
}

static bool has_fitting_subject(SizePool *pool, const Variable *variable)
{
    const Variable *subject = variable->subject;
    if (variable->initial.kind == INITIAL_MEAN || variable->initial.kind == INITIAL_DEVIATION)
        return subject && role_is_callers(subject->role) && subject->feature_axis >= 0;
    if (variable->role == ROLE_GRADIENT)
        return subject && subject->role == ROLE_PARAMETER &&
               subject->element == variable->element &&
               shape_equal(&subject->shape, &variable->shape);
    if (variable->role == ROLE_DERIVED && subject)
        return variable->shape.rank > 0 && subject->element == variable->element &&
               shape_count(pool, &subject->shape) == shape_count(pool, &variable->shape);
    return !subject || variable->role != ROLE_OUTPUT ||
           (subject->role == ROLE_INPUT && element_is_float(variable->element) &&
            (subject->element == variable->element || stored_is_half(subject->layout.stored)));
}

static bool is_computed(const Module *module, const Variable *output)
{
    bool assigned = false;
    FOR_EACH (function, module->functions)
        if (output->whole ? function_streams(function->kind) : function->kind == FUNCTION_RUN)
            assigned |= function_assigned(function, output) != NULL;
    return output->subject || assigned;
}

static const char *variable_problem(const Module *module, const Variable *variable)
{
    if (!is_as_the_runtime_knows_it(module, variable))
        return "the runtime knows this name, with another role or type";
    if (!has_fitting_subject(module->sizes, variable))
        return "it is not `of` a variable that suits it";
    if (variable->role == ROLE_OUTPUT && !is_computed(module, variable))
        return "nothing assigns this output";
    if (variable->role == ROLE_PARAMETER && !element_is_float(variable->element))
        return "a parameter is f32 or f64";
    if (variable->whole && variable->layout.stored != variable->whole->layout.stored)
        return "it is stored otherwise than the whole";
    bool is_hidden = variable->role == ROLE_DERIVED || variable->role == ROLE_STREAM;
    if (!is_hidden && (variable->layout.permuted || variable->layout.panel ||
                       (variable->layout.stored && !role_is_callers(variable->role))))
        return "only derived and stream variables have a layout";
    return NULL;
}

const char *interface_problem(const Module *module)
{
    FOR_EACH (variable, module->variables) {
        const char *problem = variable_problem(module, variable);
        if (problem)
            return arena_format(module->arena, "variable %s: %s", variable->name, problem);
    }
    if (!module_function(module, FUNCTION_STREAM) != !module->streaming.position)
        return "a `streams` line and a stream function go together";
    const Function *streamed = module_streamed(module);
    if (module->streaming.entry && (!streamed || streamed->kind != FUNCTION_RUN))
        return "the `streams` line is `of` no entry";
    return found_sizes_problem(module);
}
