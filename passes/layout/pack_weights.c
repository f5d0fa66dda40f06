// Leaves it to the runtime to pack large weights, so that they need not exist unpacked as well.
//
// Assumes that work on the weights is hoisted. Where a derived variable only rearranges a weight,
// and inference needs nothing else of that weight, `prepare` no longer assigns the variable, and
// the weight becomes its `subject`. A gather from such a weight reads the packed variable instead,
// so a tied embedding exists once too.
#include "passes/passes.h"
#include "passes/rewrite.h"

enum { LEAST_BYTES = 64 << 10 }; // memory is saved only in whole pages

// Whether the layout keeps every bit, and does nothing that the runtime's packing does not.
static bool only_rearranges(const Variable *derived)
{
    Layout plain = {.permuted = true, .panel = derived->layout.panel};
    for (int position = 0; position < derived->shape.rank; position++)
        plain.order[position] = layout_axis(&derived->layout, position);
    return layout_equal(&plain, &derived->layout, &derived->shape);
}

static int count_loads(const Function *function, const Variable *variable)
{
    int count = 0;
    FOR_EACH (node, function->nodes)
        count += node->variable == variable;
    return count;
}

// The weight whose elements, in their order, are the value and serve nothing else; or NULL.
static Variable *copied_weight(const Function *prepare, const Node *value, const int *uses)
{
    while ((value->opcode == OP_COPY || value->opcode == OP_RESHAPE) && uses[value->id] == 1)
        value = value->operands[0];
    if (value->opcode != OP_LOAD || uses[value->id] > 1 ||
        count_loads(prepare, value->variable) > 1)
        return NULL;
    Role role = value->variable->role;
    return role == ROLE_PARAMETER || role == ROLE_STATISTIC || role == ROLE_CONSTANT
               ? value->variable
               : NULL;
}

static bool is_large(const Module *module, const Variable *variable)
{
    return shape_count(module->sizes, &variable->shape)->constant *
               element_bytes(variable->element) >=
           LEAST_BYTES;
}

static bool can_do_without(const Module *module, const Variable *weight, const Variable *packed)
{
    FOR_EACH (function, module->functions) {
        if (!function_is_inference(function->kind))
            continue;
        FOR_EACH (assignment, function->assignments)
            if (assignment.value->variable == weight)
                return false;
        FOR_EACH (node, function->nodes)
            for (int i = 0; i < node->operand_count; i++)
                if (node->operands[i]->variable == weight &&
                    !(node->opcode == OP_GATHER && i == 0 &&
                      shape_equal(&weight->shape, &packed->shape)))
                    return false;
    }
    return true;
}

static Node *read_packed(Builder *builder, const Node *node, Node *const *operands, void *packings)
{
    (void)operands;
    Variable *packed = node->opcode == OP_LOAD ? table_get_pointer(packings, node->variable) : NULL;
    return packed ? build_load(builder, packed) : NULL;
}

void pack_weights_on_loading(Module *module, const Target *target)
{
    Function *prepare = module_function(module, FUNCTION_PREPARE);
    if (!prepare || !target->packs_on_loading)
        return;
    const int *uses = count_uses(module->arena, prepare);
    Table packings = {.arena = module->arena}; // by weight
    size_t kept = 0;
    FOR_EACH (assignment, prepare->assignments) {
        Variable *packed = assignment.variable;
        Variable *weight = is_large(module, packed) && only_rearranges(packed)
                               ? copied_weight(prepare, assignment.value, uses)
                               : NULL;
        if (weight && can_do_without(module, weight, packed)) {
            packed->subject = weight;
            table_put_pointer(&packings, weight, packed);
        } else {
            prepare->assignments.items[kept++] = assignment;
        }
    }
    if (kept == prepare->assignments.count)
        return;
    prepare->assignments.count = kept;
    function_drop_dead_nodes(prepare);
    if (kept == 0)
        module_remove_function(module, prepare);
    FOR_EACH (function, module->functions)
        if (function_is_inference(function->kind))
            rewrite_function(module, function, read_packed, &packings);
}
