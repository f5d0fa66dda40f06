// Translates wgmma and setmaxnreg.
#include "tests/gpusim/ptx/decoder.h"

static unsigned take_columns(Decoder *decoder, MatrixFormat format)
{
    for (unsigned columns = 8; columns <= MAX_PRODUCT_COLUMNS; columns += 8)
        if (take(decoder, arena_format(decoder->arena, "m64n%uk%d", columns, depth_of(format))))
            return columns;
    reject_statement(decoder, "unknown instruction");
}

static uint64_t literal_operand(const Decoder *decoder, unsigned index)
{
    if (operand(decoder, index)->kind != OPERAND_LITERAL)
        reject_statement(decoder, "the operands do not suit the instruction");
    return operand(decoder, index)->literal.bits;
}

// After the sums, A, B and three scales come the transposes, where they can be chosen. Bytes have
// one scale.
static void read_transposes(Decoder *decoder, WarpgroupProduct *product)
{
    MatrixFormat format = product->types.left;
    unsigned next = is_byte(format) ? 4 : 6;
    if (!is_byte(format) && (literal_operand(decoder, 4) != 1 || literal_operand(decoder, 5) != 1))
        reject_statement(decoder, "negated operands are not simulated");
    if (format == MATRIX_F16 || format == MATRIX_BF16) {
        product->transposes_left =
            !product->left_is_in_registers && literal_operand(decoder, next++);
        product->transposes_right = literal_operand(decoder, next++);
    }
    if (decoder->statement.operand_count != next)
        reject_statement(decoder, "the operands do not suit the instruction");
}

static void multiply(Decoder *decoder)
{
    WarpgroupProduct *product = NEW(decoder->program->arena, WarpgroupProduct);
    product->types = take_matrix_types(decoder);
    product->columns = take_columns(decoder, product->types.left);
    product->left_is_in_registers = operand(decoder, 1)->kind == OPERAND_VECTOR;
    read_transposes(decoder, product);
    result_rows(decoder, product->columns / 2, product->sums);
    Location left = {0}, right = value_of(decoder, operand(decoder, 2), WIDTH_WIDE);
    if (product->left_is_in_registers)
        source_rows(decoder, 1, MAX_VECTOR, WIDTH_NARROW, product->left);
    else
        left = value_of(decoder, operand(decoder, 1), WIDTH_WIDE);
    Location adds = value_of(decoder, operand(decoder, 3), WIDTH_PREDICATE);

    Instruction *step = add_step(decoder, run_warpgroup_product);
    step->product = product;
    step->a = left.row;
    step->b = right.row;
    step->c = adds.row;
    step->flow = FLOW_BARRIER;
    decoder->statement.category = CATEGORY_WGMMA;
    LIST_PUSH(decoder->arena, decoder->products, product);
}

void translate_warpgroup(Decoder *decoder)
{
    require_architecture(decoder, true);
    decoder->kernel->is_asynchronous = true;
    if (take(decoder, "mma_async")) {
        take_all(decoder, "sync aligned");
        multiply(decoder);
    } else if (take(decoder, "fence")) {
        add_matrix_step(decoder, run_fence_products, NULL, 0);
    } else if (take(decoder, "commit_group")) {
        add_matrix_step(decoder, run_commit_products, NULL, 0);
    } else if (take(decoder, "wait_group")) {
        add_matrix_step(decoder, run_wait_for_products, NULL, literal_operand(decoder, 0));
    } else {
        reject_statement(decoder, "unknown instruction");
    }
}

void translate_register_limit(Decoder *decoder)
{
    require_architecture(decoder, true);
    take_all(decoder, "sync aligned u32");
    uint64_t count = literal_operand(decoder, 0);
    const char *direction = take_any(decoder, "inc dec");
    if (!*direction || count < 24 || count > 256 || count % 8)
        reject_statement(decoder, "registers come in eights, from 24 to 256");
    Row wanted = constant(decoder, count, WIDTH_NARROW).row;
    Instruction *step = add_step(decoder, run_set_register_limit);
    step->a = wanted;
    step->immediate = direction[0] == 'i';
    step->flow = FLOW_BARRIER;
    decoder->kernel->is_asynchronous = true;
}
