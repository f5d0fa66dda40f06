// Spells out the conversions of the caller's tensors in f16 and bf16.
//
// Guarantees that each is an i32 of 16 bits, which a primitive widens after its load or makes
// before its store. Fusion then puts those into the kernels that read and write the tensor, in any
// precision, and no product takes it for an operand that is already in its own format.
#include "passes/passes.h"
#include "passes/rewrite.h"

static bool needs_conversion(const Variable *variable)
{
    return role_is_callers(variable->role) && stored_is_half(variable->layout.stored) &&
           element_is_float(variable->element);
}

static Node *widen_load(Builder *builder, const Node *node, Node *const *operands, void *converted)
{
    (void)operands;
    Variable *variable = node->variable;
    if (!variable || !table_get_pointer(converted, variable))
        return NULL;
    Opcode widen = variable->layout.stored == STORED_F16 ? OP_FROM_F16 : OP_FROM_BF16;
    builder->origin.layer = variable->name;
    return build_cast(builder, build_unary(builder, widen, build_load(builder, variable)),
                      node->element);
}

static void narrow_outputs(Module *module, Function *function, const Table *converted)
{
    for (size_t i = 0; i < function->assignments.count; i++) {
        Assignment *output = &function->assignments.items[i];
        if (!table_get_pointer(converted, output->variable))
            continue;
        Builder builder = {module, function, output->value->origin};
        Opcode narrow = output->variable->layout.stored == STORED_F16 ? OP_TO_F16 : OP_TO_BF16;
        output->value =
            build_unary(&builder, narrow, build_cast(&builder, output->value, ELEMENT_F32));
    }
}

void convert_halves(Module *module)
{
    Table converted = {.arena = module->arena};
    FOR_EACH (variable, module->variables)
        if (needs_conversion(variable)) {
            variable->element = ELEMENT_I32;
            table_put_pointer(&converted, variable, variable);
        }
    if (!converted.count)
        return;
    FOR_EACH (function, module->functions) {
        rewrite_function(module, function, widen_load, &converted);
        narrow_outputs(module, function, &converted);
    }
}
