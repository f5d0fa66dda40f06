// Finds the stages that are plain matrix products, and weighs cuBLAS against the generated kernel.
//
// An epilogue is a launch of its own and not one of cublasLt's, which are few and do not promise to
// pass NaN on.
#include "codegen/cuda/families/blas.h"

#include <math.h>
#include <string.h>

enum {
    // Loading cuBLAS takes time and memory, and narrow products suit the generated tiles better.
    LEAST_EXTENT = 256,
    LEAST_MULTIPLICATIONS = 1 << 27,

    // Assumed of cuBLAS.
    SMALLEST_TILE = 64,
    RAMP_CYCLES = 3000,
};

// The model of cuBLAS is rough, so it must win clearly.
static const double required_gain = 1.1;

// ---- Recognising a product ----

static bool is_plain_load(const Scalar *scalar)
{
    return scalar->kind == SCALAR_LOAD && !scalar->guards.count &&
           element_is_float(scalar->element) && scalar->element == scalar->access.buffer->element;
}

static bool stage_loads(Arena *arena, const Stage *stage, const Buffer *buffer)
{
    ScalarList scalars = stage_scalars(arena, stage);
    FOR_EACH (scalar, scalars)
        if (scalar->kind == SCALAR_LOAD && scalar->access.buffer == buffer)
            return true;
    return false;
}

// cuBLAS rounds sums to bf16 only from operands in bf16, and would overflow f16 to an infinity.
static bool can_hold_sums(const Buffer *result, const Buffer *operand)
{
    return !buffer_is_narrow(result) ||
           (result->layout.stored == STORED_BF16 && buffer_is_narrow(operand));
}

// Whether the stage's sums can be left where it will store through `result`.
static bool as_product(SizePool *pool, const Stage *stage, const Access *result, Product *product)
{
    Arena *arena = size_pool_arena(pool);
    const Scalar *const *operands = stage->accumulators.items[0].term->operands;
    if (!is_plain_load(operands[0]) || !is_plain_load(operands[1]) ||
        result->buffer->element != operands[0]->element ||
        !can_hold_sums(result->buffer, operands[0]->access.buffer) ||
        operands[0]->access.buffer->layout.stored != operands[1]->access.buffer->layout.stored ||
        stage_loads(arena, stage, result->buffer))
        return false;
    Roles roles = stage_roles(arena, stage);
    bool swap = contiguous_axis(result, roles.columns) != NULL;
    SymbolList m = swap ? roles.columns : roles.rows, n = swap ? roles.rows : roles.columns;
    *product =
        (Product){axes_count(pool, m),
                  axes_count(pool, n),
                  axes_count(pool, stage->reduced),
                  axes_count(pool, roles.groups),
                  as_matrix(&operands[swap]->access, stage, roles.groups, m, stage->reduced),
                  as_matrix(&operands[!swap]->access, stage, roles.groups, stage->reduced, n),
                  as_matrix(result, stage, roles.groups, m, n),
                  FORMAT_FULL};
    return product->a.buffer && product->b.buffer && product->c.buffer && !product->c.transposed;
}

static bool is_large(const Product *product, Scenario sizes)
{
    return size_in_scenario(product->m, sizes) >= LEAST_EXTENT &&
           size_in_scenario(product->n, sizes) >= LEAST_EXTENT &&
           size_in_scenario(product->k, sizes) >= LEAST_EXTENT;
}

// Returns the store whose place takes the sums, or NULL if the part is no large, plain product.
static const Store *find_product(const Scheduler *scheduler, const Kernel *kernel, const Part *part,
                                 Product *product)
{
    const Stage *stage = part->stages.items[0];
    if (part->stages.count > 1 || part->tiles.count || part->common || part->steps ||
        stage->anchor != ANCHOR_CONTRACT || stage->guards.count || stage->loop != kernel->loop)
        return NULL;
    for (const Store *store = stage->stores.items;
         store < stage->stores.items + stage->stores.count; store++)
        if (as_product(scheduler->pool, stage, &store->access, product) &&
            (scheduler->generation >= 80 || !buffer_is_narrow(product->a.buffer)) &&
            is_large(product, scheduler->scenarios.at[SCENARIO_COUNT - 1])) {
            product->format =
                product->c.buffer->element == ELEMENT_F32 ? scheduler->format : FORMAT_FULL;
            // cuBLAS would overflow f16 to an infinity, which an activation can hide.
            if (product->format == FORMAT_F16 && !buffer_is_narrow(product->a.buffer))
                product->format = FORMAT_TF32;
            return store;
        }
    return NULL;
}

// ---- The epilogue ----

// A copy of the scalar that loads the sums from `sums` instead of accumulating them.
static const Scalar *with_loaded_sums(Arena *arena, const Scalar *scalar, const Access *sums,
                                      Table *copies)
{
    const Scalar *known = scalar ? table_get_pointer(copies, scalar) : NULL;
    if (!scalar || known)
        return known;
    Scalar *copy = arena_copy(arena, scalar, sizeof *scalar);
    if (scalar->kind == SCALAR_ACCUMULATOR)
        *copy = (Scalar){SCALAR_LOAD, scalar->element, .access = *sums};
    for (size_t i = 0; i < COUNT_OF(copy->operands); i++)
        copy->operands[i] = with_loaded_sums(arena, copy->operands[i], sums, copies);
    copy->access.displacement = with_loaded_sums(arena, copy->access.displacement, sums, copies);
    table_put_pointer(copies, scalar, copy);
    return copy;
}

// What is left of the part once the sums are in their place, or NULL if nothing is.
static Part *epilogue_of(SizePool *pool, const Part *part, const Store *sums)
{
    Arena *arena = size_pool_arena(pool);
    const Stage *whole = part->stages.items[0];
    Stage *stage = NEW(arena, Stage);
    *stage = (Stage){ANCHOR_NONE, whole->axes, .loop = whole->loop, .layers = whole->layers};
    Table copies = {.arena = arena};
    FOR_EACH (store, whole->stores) {
        if (&whole->stores.items[store_index] == sums && store.value->kind == SCALAR_ACCUMULATOR)
            continue;
        Store copy = {store.access, with_loaded_sums(arena, store.value, &sums->access, &copies)};
        copy.access.displacement =
            with_loaded_sums(arena, store.access.displacement, &sums->access, &copies);
        LIST_PUSH(arena, stage->stores, copy);
    }
    Part *rest = arena_copy(arena, part, sizeof *part);
    rest->stages = (StageList){0};
    LIST_PUSH(arena, rest->stages, stage);
    rest->flops = stage_flops(pool, stage);
    return stage->stores.count ? rest : NULL;
}

// ---- The choice ----

static bool uses_tensor_cores(const Gpu *gpu, const Product *product)
{
    return product->format != FORMAT_FULL && gpu->arch >= 80;
}

// On an H100 it is published as reaching 52 TFLOP/s in f32, 402 in tf32 and 789 in bf16. Other GPUs
// are given two thirds of their tensor cores' peak. From f32 operands it may well take tf32 for
// bf16.
static double multiplications_per_cycle(const Gpu *gpu, const Product *product)
{
    bool narrow = buffer_is_narrow(product->a.buffer);
    if (!uses_tensor_cores(gpu, product))
        return 112;
    if (gpu->arch == 90 || gpu->arch == 100)
        return narrow ? 1708 : 870;
    return (narrow ? 1024 : 512) * 2.0 / 3;
}

static double in_whole_tiles(double extent)
{
    return ceil(extent / SMALLEST_TILE) * SMALLEST_TILE;
}

// cuBLAS has tiles and splits enough to keep every processor busy.
double product_cycles(const Gpu *gpu, const Product *product, Scenario sizes)
{
    double m = size_in_scenario(product->m, sizes), n = size_in_scenario(product->n, sizes);
    double k = size_in_scenario(product->k, sizes), count = size_in_scenario(product->count, sizes);
    double computing = count * in_whole_tiles(m) * in_whole_tiles(n) * k /
                       multiplications_per_cycle(gpu, product) / gpu->processors;
    double bytes = count * ((m * k + k * n) * buffer_element_bytes(product->a.buffer) +
                            m * n * buffer_element_bytes(product->c.buffer));
    return RAMP_CYCLES + hypot(computing, memory_floor(gpu, bytes).cycles);
}

Floor product_floor(const Gpu *gpu, const Product *product, Scenario sizes)
{
    const Size *terms = size_multiply(size_multiply(product->count, product->k),
                                      size_multiply(product->m, product->n));
    return (Floor){size_in_scenario(terms, sizes) / multiplications_per_cycle(gpu, product) /
                       gpu->processors,
                   uses_tensor_cores(gpu, product) ? "tensor cores" : "ordinary arithmetic"};
}

static double launches_price(const Gpu *gpu, LaunchList launches, Scenario sizes)
{
    double cycles = 0;
    FOR_EACH (launch, launches)
        cycles += launch_price(gpu, &launch, sizes);
    return cycles;
}

static bool pays(const Gpu *gpu, const Delegation *delegation, VariantList variants, Scenario sizes)
{
    double delegated = launches_price(gpu, delegation->launches, sizes), generated = INFINITY;
    FOR_EACH (product, delegation->products)
        delegated += LAUNCH_PRICE + product_cycles(gpu, &product, sizes);
    FOR_EACH (variant, variants)
        generated = fmin(generated, launches_price(gpu, variant.launches, sizes));
    return required_gain * delegated < generated;
}

// cuBLAS is used from the largest scenario down, for as long as it pays. The limit is a number of
// multiplications, which also follows the run-time sizes other than the batch. NULL means never.
static const Size *paying_condition(const Scheduler *scheduler, const Delegation *delegation,
                                    VariantList variants)
{
    const Size *work = size_constant(scheduler->pool, 0), *condition = NULL;
    FOR_EACH (product, delegation->products)
        work = size_add(work, size_multiply(size_multiply(product.count, product.k),
                                            size_multiply(product.m, product.n)));
    for (Scenario sizes = scheduler->scenarios.at[SCENARIO_COUNT - 1];
         sizes.batch > 0 && size_in_scenario(work, sizes) >= LEAST_MULTIPLICATIONS &&
         pays(scheduler->gpu, delegation, variants, sizes);
         sizes.batch /= 2)
        condition = size_plus(work, -(int64_t)size_in_scenario(work, sizes));
    return condition;
}

Delegation delegate_products(const Scheduler *scheduler, const Kernel *kernel, VariantList variants)
{
    Arena *arena = size_pool_arena(scheduler->pool);
    Delegation delegation = {0};
    Kernel *rest = arena_copy(arena, kernel, sizeof *kernel);
    memset(&rest->parts, 0, sizeof rest->parts);
    FOR_EACH (part, kernel->parts) {
        Product product;
        const Store *sums = find_product(scheduler, kernel, part, &product);
        if (sums)
            LIST_PUSH(arena, delegation.products, product);
        Part *left = sums ? epilogue_of(scheduler->pool, part, sums) : part;
        if (left)
            LIST_PUSH(arena, rest->parts, left);
    }
    if (!delegation.products.count)
        return delegation;
    Scheduler large = *scheduler;
    large.varies = false;
    large.scenarios.at[0] = large.scenarios.at[1] = large.scenarios.at[SCENARIO_COUNT - 1];
    if (rest->parts.count && !LIST_LAST(rest->parts)->common)
        delegation.launches = schedule_kernel(&large, rest).items[0].launches;
    delegation.condition = paying_condition(scheduler, &delegation, variants);
    return delegation.condition ? delegation : (Delegation){0};
}

// ---- Text ----

static const char *const format_names[] = {
    [FORMAT_FULL] = "f32", [FORMAT_TF32] = "tf32", [FORMAT_BF16] = "bf16"};

const char *product_text(Arena *arena, const Product *product, Scenario sizes)
{
    double count = size_in_scenario(product->count, sizes);
    bool rounded = product->format != FORMAT_FULL;
    return arena_format(arena, "cuBLAS GEMM %.0f×%.0f×%.0f%s%s%s",
                        size_in_scenario(product->m, sizes), size_in_scenario(product->n, sizes),
                        size_in_scenario(product->k, sizes),
                        count > 1 ? arena_format(arena, " %.0f times", count) : "",
                        rounded ? " in " : "", rounded ? format_names[product->format] : "");
}

static void write_matrix(Writer *writer, const char *name, Matrix matrix)
{
    static const char *const formats[] = {
        [STORED_FULL] = "FULL", [STORED_BF16] = "BF16", [STORED_F16] = "F16"};
    writer_line(writer, "    .%s = {(intptr_t)(%s + %s), %s, %s, %s, NNC_STORED_%s},", name,
                matrix.buffer->identifier, size_operand_code(matrix.offset),
                matrix.transposed ? "true" : "false", size_code(matrix.leading),
                size_code(matrix.stride), formats[matrix.buffer->layout.stored]);
}

void write_product(Writer *writer, const Product *product)
{
    static const char *const arithmetics[] = {
        [FORMAT_FULL] = "F32", [FORMAT_TF32] = "TF32", [FORMAT_BF16] = "BF16"};
    writer_line(writer, "call->multiply(call, &(nnc_gemm){");
    writer_line(
        writer, "    .arithmetic = NNC_GEMM_%s, .m = %s, .n = %s, .k = %s, .count = %s,",
        product->c.buffer->element == ELEMENT_F64
            ? "F64"
            : arithmetics[buffer_is_narrow(product->a.buffer) ? FORMAT_FULL : product->format],
        size_code(product->m), size_code(product->n), size_code(product->k),
        size_code(product->count));
    write_matrix(writer, "a", product->a);
    write_matrix(writer, "b", product->b);
    write_matrix(writer, "c", product->c);
    writer_line(writer, "});");
}
