// Assigns 16-bit storage, under --precision bf16 and f16.
//
// A value is stored in 16 bits if all that reads it is a product, which on tensor cores would round
// it anyway. So residual streams, sums, statistics and the states of recurrences keep their digits.
// Assumes that layouts are chosen. Guarantees that inference reads its weights from narrow copies.
#include "ir/tensor/attention.h"
#include "ir/tensor/views.h"
#include "ir/tensor/words.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

typedef struct {
    const Target *target;
    const bool *fixed; // by node id
    bool inference;
    bool has_rows; // to share the cost of copying an operand
    Table copies;  // by new node
} Storer;

static bool only_moves(const Node *node)
{
    return node->opcode == OP_VIEW || node->opcode == OP_RESHAPE || node->opcode == OP_COPY ||
           node->opcode == OP_CONCAT;
}

static bool has_prepared_weights(const Storer *storer, const Node *contract)
{
    return storer->inference && storer->fixed[contract->operands[1]->id];
}

// The result's points along the axes that only this operand has.
static int64_t own_points(const Node *contract, int side)
{
    const Size *points = size_constant(contract->summed.extents[0]->pool, 1);
    for (int axis = 0; axis < contract->shape.rank; axis++)
        if (index_map_find(&contract->maps[!side], axis) < 0)
            points = size_multiply(points, contract->shape.extents[axis]);
    return size_typical(points);
}

// Rounding a value only to widen it again made MiniLM and ResNet-50 5% slower on Zen 3. Once it
// is too large for the caches, the traffic that is saved makes up for that.
static bool repays_widening(const Node *contract)
{
    enum { CACHED_ELEMENTS = 8 << 20 };
    const Shape *left = &contract->operands[0]->shape;
    return size_typical(shape_count(contract->summed.extents[0]->pool, left)) >= CACHED_ELEMENTS;
}

// See Target.narrow_side. Kernels for quantized weights read their rows in f32.
static bool gains_from_halves(const Storer *storer, const Node *contract)
{
    enum { LEAST_ROWS = 16 }; // fewer only wait for the weights
    const Target *target = storer->target;
    if (!storer->has_rows || !contract->summed.rank || storer->fixed[contract->id] ||
        is_unpacked(contract->operands[1]))
        return false;
    const Size *terms = shape_count(contract->summed.extents[0]->pool, &contract->summed);
    return own_points(contract, 0) >= LEAST_ROWS &&
           own_points(contract, 1) >= target->narrow_side &&
           size_typical(terms) >= target->narrow_side &&
           (target->multiplies_halves ||
            (has_prepared_weights(storer, contract) && repays_widening(contract)));
}

// Whether the node would round its operand of that number.
static bool rounds_operand(const Storer *storer, const Node *node, int which)
{
    bool any = storer->target->rounds_operands;
    if (node->opcode == OP_CONTRACT)
        return any || (which == 1 && has_prepared_weights(storer, node)) ||
               gains_from_halves(storer, node);
    if (node->opcode == OP_ATTEND)
        return which == ATTEND_KEYS || which == ATTEND_VALUES ||
               (any && (which == ATTEND_QUERIES ||
                        (which == ATTEND_COTANGENT && yield_is_gradient(node->yield))));
    if (node->opcode == OP_OVERWRITE)
        return which == 1 && node->operands[0]->variable->layout.stored != STORED_FULL;
    return only_moves(node) && node->layout.stored != STORED_FULL;
}

static void narrow_values(Module *module, const Function *function, const Storer *storer)
{
    bool *needs_digits = NEW_ARRAY(module->arena, bool, function->nodes.count);
    FOR_EACH (assignment, function->assignments)
        needs_digits[assignment.value->id] = true;
    FOR_EACH (node, function->nodes)
        if (node->opcode == OP_SCAN)
            needs_digits[node->operands[1]->id] = true;
    FOR_EACH_REVERSED (node, function->nodes) {
        bool accumulates = node->opcode == OP_SCATTER_ADD; // in memory
        if (!needs_digits[node->id] && node->element == ELEMENT_F32 && node->operand_count &&
            !accumulates)
            node->layout.stored = storer->target->stored;
        for (int i = 0; i < node->operand_count; i++)
            needs_digits[node->operands[i]->id] |= !rounds_operand(storer, node, i);
    }
}

// Whether it is a plain product of matrices that are at least WIDE each way, or may be.
static bool is_wide(SizePool *sizes, const Node *contract)
{
    enum { WIDE = 256 }; // then each element is used so often that one more pass over it is free
    const Size *one = size_constant(sizes, 1),
               *sides[3] = {one, one, shape_count(sizes, &contract->summed)};
    for (int side = 0; side < 2; side++)
        for (int d = 0; d < contract->maps[side].rank; d++) {
            int axis = index_map_plain_axis(&contract->maps[side], d);
            if (axis < 0 && !size_is(contract->maps[side].index[d], 0))
                return false;
            if (axis >= 0 && axis < contract->shape.rank &&
                index_map_find(&contract->maps[!side], axis) < 0)
                sides[side] = size_multiply(sides[side], contract->shape.extents[axis]);
        }
    for (size_t i = 0; i < COUNT_OF(sides); i++)
        if (size_upper_bound(sides[i]) < WIDE)
            return false;
    return true;
}

// Whether it is a convolution, or a gradient of one, with enough channels to fill the tensor cores'
// tiles. Its windows read each element many times, and it takes far longer than the launch that a
// copy may cost.
static bool has_wide_windows(SizePool *sizes, const Node *contract)
{
    enum { CHANNELS = 64, MULTIPLICATIONS = 1 << 30 };
    bool has_window = false;
    for (int side = 0; side < 2; side++) {
        const Node *operand = contract->operands[side];
        bool has_channels = false;
        for (int d = 0; d < contract->maps[side].rank; d++) {
            const Size *extent = operand->shape.extents[d];
            bool plain = index_map_plain_axis(&contract->maps[side], d) >= 0;
            has_window |= !plain && !size_is_constant(contract->maps[side].index[d]);
            has_channels |= plain && size_is_constant(extent) && extent->constant >= CHANNELS &&
                            d == layout_axis(&operand->layout, operand->shape.rank - 1);
        }
        if (!has_channels)
            return false;
    }
    return has_window &&
           size_typical(size_multiply(shape_count(sizes, &contract->shape),
                                      shape_count(sizes, &contract->summed))) >= MULTIPLICATIONS;
}

// Some operands have to keep their digits where they are: the caller's tensors, the master weights,
// a residual stream. Inference gets its weights from a narrow copy, and a wide product both sides.
static Node *copy_operands(Builder *builder, const Node *node, Node *const *operands, void *context)
{
    Storer *storer = context;
    if (node->opcode != OP_CONTRACT || node->element != ELEMENT_F32)
        return NULL;
    bool wide =
        storer->has_rows && storer->target->rounds_operands &&
        (is_wide(builder->module->sizes, node) || has_wide_windows(builder->module->sizes, node));
    Node *sides[2] = {operands[0], operands[1]};
    for (int side = 0; side < 2; side++) {
        bool prepared = side == 1 && has_prepared_weights(storer, node);
        // A narrow value that is cheap would be computed again for each tile, from wide ones.
        const Node *source = beneath_views(sides[side]);
        if ((!wide && !prepared) || (source->layout.stored != STORED_FULL &&
                                     !(wide && opcode_is_pointwise(source->opcode))))
            continue;
        Layout layout = operands[side]->layout;
        layout.stored = storer->target->stored;
        sides[side] = table_get_pointer(&storer->copies, operands[side]);
        if (!sides[side])
            table_put_pointer(&storer->copies, operands[side],
                              sides[side] = build_copy(builder, operands[side], layout));
    }
    return build_like(builder, node, sides);
}

void assign_storage(Module *module, const Target *target)
{
    // Without loss scaling, gradients would vanish in f16.
    bool trains_narrow =
        target->stored != STORED_F16 || module_find_variable(module, STATE_LOSS_SCALE);
    if (target->stored == STORED_FULL)
        return;
    FOR_EACH (function, module->functions) {
        Storer storer = {target, .inference = function_is_inference(function->kind),
                         .has_rows = function->kind != FUNCTION_STREAM_STEP,
                         .copies.arena = module->arena};
        if (!storer.inference &&
            (!trains_narrow || optimizer_is_full_batch(module->optimizer.kind)))
            continue;
        storer.fixed = find_fixed_values(module, function);
        narrow_values(module, function, &storer);
        rewrite_function(module, function, copy_operands, &storer);
    }
}
