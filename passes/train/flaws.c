#include "passes/train/flaws.h"

Node *build_flaw(Builder *builder, Node *value)
{
    return build_with_constant(builder, OP_MULTIPLY, value, 0);
}

Node *build_blame(Builder *builder, Node *flaw, const Variable *parameter)
{
    int number = 0;
    FOR_EACH (variable, builder->module->variables)
        number += variable == parameter || (number && variable->role == ROLE_PARAMETER);
    return build_select(builder, build_with_constant(builder, OP_EQUAL, flaw, 0),
                        build_constant(builder, flaw->element, 0),
                        build_constant(builder, flaw->element, number));
}

void record_culprit(Builder *builder, Node *blame, Node *condition)
{
    Variable *culprit = module_find_variable(builder->module, RESULT_CULPRIT);
    if (!culprit)
        culprit = module_add_variable(builder->module, RESULT_CULPRIT, ROLE_RESULT, ELEMENT_I32,
                                      (Shape){0});
    build_assign(builder, culprit,
                 build_select(builder, condition, build_cast(builder, blame, ELEMENT_I32),
                              build_load(builder, culprit)));
}
