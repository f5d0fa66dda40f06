// Lets a call train on only some of its samples: the first STATE_SAMPLES of an ensemble's member,
// or those that TARGET_SPLIT gives a full-batch optimizer.
//
// Assumes that gradients have not been taken. Guarantees that the loss and the batch statistics are
// those of a call on these samples alone, as long as what the others compute is finite.
#include "passes/passes.h"
#include "passes/rewrite.h"

typedef struct {
    const Symbol *batch;
    Variable *choice; // one of the two
    Node *present;    // bool [batch]
    Node *count;      // i32, at least 1
} Samples;

static void find_present(Builder builder, Samples *samples)
{
    builder.origin = (Origin){.layer = "training"};
    Node *choice = build_load(&builder, samples->choice), *count = NULL;
    if (choice->shape.rank) {
        samples->present = build_with_constant(&builder, OP_EQUAL, choice, SPLIT_TRAINING);
        count =
            build_total(&builder, COMBINE_SUM, build_cast(&builder, samples->present, ELEMENT_I32));
    } else {
        Node *places = build_index(&builder, ELEMENT_I32, SHAPE(samples->batch->value),
                                   size_axis(builder.module->sizes, 0));
        samples->present = build_binary(&builder, OP_LESS, places, choice);
        count = build_binary(&builder, OP_MINIMUM, choice,
                             build_size(&builder, ELEMENT_I32, samples->batch->value));
    }
    samples->count = build_with_constant(&builder, OP_MAXIMUM, count, 1);
}

static Node *reduce_present(Builder *builder, const Samples *samples, const Node *node,
                            Node *operand)
{
    for (int d = 0; d < operand->shape.rank; d++) {
        if (!(node->axes >> d & 1) || operand->shape.extents[d] != samples->batch->value)
            continue;
        Node *nothing =
            build_number(builder, node->element, combiner_identity(node->combiner, node->element));
        Node *present = build_align(builder, samples->present, operand->shape.rank, d);
        operand = build_select(builder, present, operand, nothing);
    }
    return build_like(builder, node, &operand);
}

// A count of elements, such as the divisor of a mean, is a multiple of the batch size.
static Node *count_present(Builder *builder, const Samples *samples, const Node *node)
{
    const Size *factor = size_coefficient(node->index, samples->batch);
    if (!factor || node->index != size_multiply(factor, samples->batch->value))
        return NULL;
    return build_multiply(builder, build_cast(builder, samples->count, node->element),
                          build_size(builder, node->element, factor));
}

static Node *leave_out(Builder *builder, const Node *node, Node *const *operands, void *context)
{
    Samples *samples = context;
    if (!samples->present)
        find_present(*builder, samples);
    if (node->opcode == OP_REDUCE)
        return reduce_present(builder, samples, node, operands[0]);
    if (node->opcode == OP_INDEX && !node->shape.rank)
        return count_present(builder, samples, node);
    return NULL;
}

static Variable *declare_choice(Module *module, const Symbol *batch)
{
    if (!optimizer_is_full_batch(module->optimizer.kind)) {
        Variable *count =
            module_add_variable(module, STATE_SAMPLES, ROLE_STATE, ELEMENT_I32, (Shape){0});
        count->initial.first = INT32_MAX;
        return count;
    }
    Variable *split =
        module_add_variable(module, TARGET_SPLIT, ROLE_TARGET, ELEMENT_I32, SHAPE(batch->value));
    split->low = size_constant(module->sizes, SPLIT_TRAINING);
    split->end = size_constant(module->sizes, SPLIT_UNUSED + 1);
    split->meaning = "part";
    return split;
}

void choose_samples(Module *module)
{
    bool wanted = module->ensemble.members || optimizer_is_full_batch(module->optimizer.kind);
    if (!wanted || !module_function(module, FUNCTION_GRADIENT) || !module->symbols.count ||
        module->ensemble.has_axis || module_find_variable(module, STATE_SAMPLES) ||
        module_find_variable(module, TARGET_SPLIT))
        return;
    const Symbol *batch = module->symbols.items[0];
    Samples samples = {batch, .choice = declare_choice(module, batch)};
    rewrite_function(module, module_function(module, FUNCTION_EVALUATE), leave_out, &samples);
    FOR_EACH (function, module->functions) {
        samples.present = NULL;
        if (function->kind == FUNCTION_GRADIENT)
            rewrite_function(module, function, leave_out, &samples);
    }
}
