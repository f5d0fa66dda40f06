// Every way to deal a matrix product to threads gives the exact result, on the simulated driver.
// The cost model picks only a few of them for any model, so here they are forced.
//
// NNC_EVERY_MAPPING=1 tries them all, which takes minutes, in place of an even sample.
#include "codegen/cuda/emit.h"
#include "codegen/cuda/toolkit.h"
#include "tests/gpusim/proofs/harness.h"

#include <stdlib.h>
#include <string.h>

enum { SAMPLE_SIZE = 7 };

typedef struct {
    Element element;
    OperandFormat format;
} Precision;

static const Precision precisions[] = {
    {ELEMENT_F32, FORMAT_FULL}, {ELEMENT_F64, FORMAT_FULL}, {ELEMENT_F32, FORMAT_TF32},
    {ELEMENT_F32, FORMAT_BF16}, {ELEMENT_F32, FORMAT_F16},  {ELEMENT_I32, FORMAT_BYTES},
};

// Sizes that no tile divides. They allow vectors of 4, 2 and 1.
static const struct {
    int rows, columns, depth;
} extents[] = {{268, 44, 140}, {38, 262, 70}, {67, 35, 261}};

typedef struct {
    int rows, columns, depth;
    int strides[2][2];    // of each operand, along its own axis and along the depth
    bool has_prologue[2]; // which keeps it from being copied, and changes nothing
    bool narrow_result;
    Launch launch;
} Product;

typedef struct {
    Arena *arena;
    SizePool *pool;
    Precision precision;
    int arch;
    bool direct; // whether only direct GEMMs are tried, with operands stored in their format
} Bench;

// The elements are then words of four: unsigned bytes on the left, and signed ones on the right.
static bool has_bytes(const Bench *bench)
{
    return bench->precision.element == ELEMENT_I32;
}

// A direct GEMM needs multiples of 8 along its lines only. These have from one turn to more than
// there are buffers, tiles in bands, and results in runs of 1, 2 and 4.
static Product direct_product(size_t number)
{
    static const Product products[] = {
        {.rows = 264, .columns = 136, .depth = 391},
        {.rows = 131, .columns = 72, .depth = 24, .narrow_result = true},
        {.rows = 72, .columns = 263, .depth = 136},
        {.rows = 259, .columns = 1100, .depth = 72},
    };
    return products[number % COUNT_OF(products)];
}

static Product choose_product(const Bench *bench, size_t number)
{
    size_t which = number % COUNT_OF(extents);
    Product product = {.rows = extents[which].rows,
                       .columns = extents[which].columns,
                       .depth = extents[which].depth,
                       .has_prologue = {number % 5 == 4, number % 7 == 5}};
    if (bench->direct)
        product = direct_product(number);
    product.narrow_result &= storage_for(bench->precision.format) != STORED_FULL;
    if (has_bytes(bench))
        product.has_prologue[0] = product.has_prologue[1] = false;
    if (has_bytes(bench) && bench->direct) { // both lie along the depth
        product.depth += -product.depth & 3;
        number = 3;
    }
    int sizes[2] = {product.rows, product.columns};
    for (int side = 0; side < 2; side++) {
        bool along_depth = number >> side & 1;
        product.strides[side][0] = along_depth ? product.depth : 1;
        product.strides[side][1] = along_depth ? 1 : sizes[side];
    }
    return product;
}

static Access add_argument(const Bench *bench, Product *product, const char *name,
                           const Size *offset)
{
    Launch *launch = &product->launch;
    Buffer *buffer = NEW(bench->arena, Buffer);
    *buffer = (Buffer){BUFFER_WORKSPACE, name, bench->precision.element, .shape = {0}};
    bool is_result = launch->arguments.count == 2;
    if (is_result ? product->narrow_result : bench->direct)
        buffer->layout.stored = storage_for(bench->precision.format);
    LIST_PUSH(bench->arena, launch->arguments, (Argument){buffer, is_result});
    if (has_bytes(bench) && launch->arguments.count == 1) {
        Buffer *words = arena_copy(bench->arena, buffer, sizeof *buffer);
        words->bytes = buffer;
        buffer->layout.stored = STORED_U8;
        buffer = words;
    }
    return (Access){.buffer = buffer, .offset = offset};
}

static const Scalar *add_scalar(const Bench *bench, Scalar scalar)
{
    scalar.element = bench->precision.element;
    return arena_copy(bench->arena, &scalar, sizeof scalar);
}

static Stage *product_stage(const Bench *bench, Product *product)
{
    Stage *stage = NEW(bench->arena, Stage);
    stage->anchor = ANCHOR_CONTRACT;
    const Symbol *depth =
        symbol_create(bench->pool, "k0", size_constant(bench->pool, product->depth));
    LIST_PUSH(bench->arena, stage->reduced, depth);
    Scalar term = {.kind = SCALAR_POINTWISE, .opcode = OP_MULTIPLY};
    for (int side = 0; side < 2; side++) {
        const Size *extent = size_constant(bench->pool, side ? product->columns : product->rows);
        LIST_PUSH(bench->arena, stage->axes,
                  symbol_create(bench->pool, side ? "i1" : "i0", extent));
        const Size *offset =
            size_add(size_times(LIST_LAST(stage->axes)->value, product->strides[side][0]),
                     size_times(depth->value, product->strides[side][1]));
        Access access = add_argument(bench, product, side ? "right_input" : "left_input", offset);
        term.operands[side] = add_scalar(bench, (Scalar){.kind = SCALAR_LOAD, .access = access});
        for (int i = 0; i < 2 && product->has_prologue[side]; i++)
            term.operands[side] = add_scalar(bench, (Scalar){.kind = SCALAR_POINTWISE,
                                                             .opcode = OP_NEGATE,
                                                             .operands = {term.operands[side]}});
    }
    LIST_PUSH(bench->arena, stage->accumulators,
              (Accumulator){COMBINE_SUM, add_scalar(bench, term)});
    const Size *offset = size_add(size_times(stage->axes.items[0]->value, product->columns),
                                  stage->axes.items[1]->value);
    LIST_PUSH(bench->arena, stage->stores,
              (Store){add_argument(bench, product, "product_output", offset),
                      add_scalar(bench, (Scalar){.kind = SCALAR_ACCUMULATOR})});
    return stage;
}

static Product schedule_product(const Bench *bench, size_t number, Mapping mapping)
{
    Product product = choose_product(bench, number);
    Gpu gpu = gpu_for_arch(bench->arch);
    Scheduler scheduler = {bench->pool,
                           &gpu,
                           true,
                           bench->precision.format,
                           .scenarios = typical_scenarios(FUNCTION_RUN),
                           .generation = bench->arch};
    PartSchedule part = {.part = NEW(bench->arena, Part), .spread = true};
    Schedule schedule = schedule_stage(&scheduler, product_stage(bench, &product),
                                       (Setting){.part = part.part,
                                                 .alone = number % 5 != 1,
                                                 .takes_maps = number % 3 != 2,
                                                 .mapping = &mapping});
    LIST_PUSH(bench->arena, part.stages, schedule);
    LIST_PUSH(bench->arena, product.launch.parts, part);
    product.launch.kernel = NEW(bench->arena, Kernel);
    FOR_EACH (map, schedule.maps)
        LIST_PUSH(bench->arena, product.launch.maps, map);
    product.launch.threads = schedule.threads ? schedule.threads : THREADS;
    product.launch.wide = bench->direct && number % 5 == 3;
    // A persistent grid may have any size, so a small one gives each block several jobs.
    product.launch.blocks = schedule.has_producer ? size_constant(bench->pool, 2) : schedule.jobs;
    product.launch.shared_bytes = schedule.scratch_bytes;
    return product;
}

// Small whole numbers, whose products and sums are exact in every format.
static double operand_at(int side, int offset)
{
    uint64_t state = 2 * (uint64_t)offset + side;
    random_bits(&state);
    return (int)(random_bits(&state) % 15) - 7;
}

static int32_t word_at(int side, int offset)
{
    uint64_t state = 2 * (uint64_t)offset + side;
    random_bits(&state);
    return (int32_t)random_bits(&state);
}

// Rounds a whole number that the format has room for to nearest, with ties to even.
static uint16_t narrow_bits(OperandFormat format, float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    int dropped = format == FORMAT_BF16 ? 16 : 13;
    uint32_t magnitude = bits & INT32_MAX;
    if (format == FORMAT_F16 && magnitude)
        magnitude -= (127 - 15) << 23;
    magnitude += (1U << (dropped - 1)) - 1 + (magnitude >> dropped & 1);
    return (bits >> 31 << 15) | magnitude >> dropped;
}

static CUdeviceptr upload_operand(const Bench *bench, int side, int count)
{
    if (bench->direct && storage_for(bench->precision.format) != STORED_FULL) {
        uint16_t *bits = NEW_ARRAY(bench->arena, uint16_t, count);
        for (int i = 0; i < count; i++)
            bits[i] = narrow_bits(bench->precision.format, (float)operand_at(side, i));
        return upload(bits, count * sizeof *bits);
    }
    Element element = bench->precision.element;
    void *data = arena_allocate(bench->arena, count, element_bytes(element));
    for (int i = 0; i < count; i++)
        number_store(
            element, data, i,
            number_from(element, has_bytes(bench) ? word_at(side, i) : operand_at(side, i)));
    return upload(data, (size_t)count * element_bytes(element));
}

static double expected_term(const Bench *bench, int left, int right)
{
    if (!has_bytes(bench))
        return operand_at(0, left) * operand_at(1, right);
    int32_t words[] = {word_at(0, left), word_at(1, right)}, sum = 0;
    for (int shift = 0; shift < 32; shift += 8)
        sum += (uint8_t)(words[0] >> shift) * (int8_t)(words[1] >> shift);
    return sum;
}

static double expected_sum(const Bench *bench, const Product *product, int row, int column)
{
    double sum = 0;
    for (int k = 0; k < product->depth; k++)
        sum += expected_term(bench, row * product->strides[0][0] + k * product->strides[0][1],
                             column * product->strides[1][0] + k * product->strides[1][1]);
    return sum;
}

static void encode_map(CUtensorMap *encoded, TensorMap map, CUdeviceptr operand)
{
    int bytes = buffer_element_bytes(map.matrix.buffer);
    int parts = map.matrix.buffer->element == ELEMENT_I32 ? bytes : 1;
    CUtensorMapDataType type = parts > 1    ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                               : bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                            : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): so cuda.h wants it
    OK(cuTensorMapEncodeTiled(encoded, type, 2, (void *)operand,
                              (cuuint64_t[]){parts * map.length->constant, map.lines->constant},
                              (cuuint64_t[]){bytes * map.matrix.leading->constant},
                              (cuuint32_t[]){128 / bytes * parts, map.box_lines},
                              (cuuint32_t[]){1, 1}, CU_TENSOR_MAP_INTERLEAVE_NONE,
                              CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                              CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
}

static void check_product(const Bench *bench, const Product *product, CUmodule module,
                          const char *name)
{
    const Launch *launch = &product->launch;
    Element element = bench->precision.element;
    int count = product->rows * product->columns;
    size_t bytes = (size_t)count * buffer_element_bytes(LIST_LAST(launch->arguments).buffer);
    CUdeviceptr left = upload_operand(bench, 0, product->rows * product->depth);
    CUdeviceptr right = upload_operand(bench, 1, product->columns * product->depth);
    CUdeviceptr result = allocate(bytes);
    CUtensorMap maps[2];
    FOR_EACH (map, launch->maps)
        encode_map(&maps[map_index], map, map_index ? right : left);
    OK(cuFuncSetAttribute(find_kernel(module, name),
                          CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, launch->shared_bytes));
    OK(run_kernel(module, name, launch->blocks->constant, launch->threads, launch->shared_bytes,
                  (void *[]){&left, &right, &result, &maps[0], &maps[1]}));
    void *sums = arena_allocate(bench->arena, 1, bytes);
    download(sums, result, bytes);
    for (int i = 0; i < count; i++) {
        double sum = expected_sum(bench, product, i / product->columns, i % product->columns);
        if (product->narrow_result
                ? ((uint16_t *)sums)[i] != narrow_bits(bench->precision.format, (float)sum)
            : element == ELEMENT_F32 ? ((float *)sums)[i] != sum
            : element == ELEMENT_I32 ? ((int32_t *)sums)[i] != sum
                                     : ((double *)sums)[i] != sum)
            ck_abort_msg("%s, %s: sum %d is wrong", name, launch_text(bench->arena, launch), i);
    }
}

static void list_all_mappings(const Bench *bench, Mappings *mappings)
{
    Product product = choose_product(bench, 0);
    Work work = stage_work(bench->arena, product_stage(bench, &product), NULL);
    work.format = work_format(&work, bench->precision.format, bench->arch);
    work.along = true;
    work.has_warpgroups = bench->arch == NNC_SM_90A;
    work.extents[SCENARIO_COUNT - 1] = (Extents){1, 1024, 1024, 1024, 1};
    work.spare_bytes = gpu_for_arch(bench->arch).shared_bytes;
    list_mappings(mappings, &work);
    size_t kept = 0;
    FOR_EACH (mapping, *mappings)
        if (bench->direct == (mapping.kind == MAPPING_DIRECT))
            mappings->items[kept++] = mapping;
    mappings->count = kept;
}

static void check_mappings(Precision precision, int arch, bool direct, size_t sample_size)
{
    Arena *arena = arena_create();
    Bench bench = {arena, size_pool_create(arena), precision, arch, direct};
    Mappings *mappings = NEW(arena, Mappings);
    list_all_mappings(&bench, mappings);
    size_t count = getenv("NNC_EVERY_MAPPING") ? mappings->count : sample_size;

    ck_assert_uint_gt(count, 1);
    Product *products = NEW_ARRAY(arena, Product, count);
    LaunchList launches = {0};
    for (size_t i = 0; i < count; i++) {
        products[i] =
            schedule_product(&bench, i, mappings->items[i * (mappings->count - 1) / (count - 1)]);
        LIST_PUSH(arena, launches, products[i].launch);
    }
    Writer source = {.arena = arena};
    emit_device_library(&source, launches, true);
    FOR_EACH (launch, launches)
        writer_append(&source,
                      launch_source(bench.pool, &launch,
                                    arena_format(arena, "product%zu", launch_index), NULL));

    const char *error = NULL;
    const Toolkit *toolkit = toolkit_open(arena, NULL, &error);
    ck_assert_pstr_eq(error, NULL);
    Compiled compiled = toolkit_compile(toolkit, arena, writer_text(&source), arch, false);
    ck_assert_msg(compiled.ptx, "%.2000s", compiled.log);
    CUmodule module = start_with(compiled.ptx);
    for (size_t i = 0; i < count; i++)
        check_product(&bench, &products[i], module, arena_format(arena, "product%zu", i));
    arena_destroy(arena);
}

static void check_without_conflicts(Precision precision, int arch, bool direct, size_t sample_size)
{
    bool simulated = !getenv("NNC_REAL_GPU");
    if (simulated)
        ask_for_report();
    check_mappings(precision, arch, direct, sample_size);
    if (!simulated)
        return;
    static const char key[] = "\"bank_conflicts\": ";
    const char *count = strstr(read_report(), key);
    ck_assert_ptr_nonnull(count);
    for (int i = 0; count; count = strstr(count + 1, key), i++)
        ck_assert_msg(count[strlen(key)] == '0', "product%d has %.30s", i, count);
}

START_TEST(products_are_exact_and_free_of_bank_conflicts)
{
    check_without_conflicts(precisions[_i], 80, false, SAMPLE_SIZE);
}
END_TEST

static Precision precision_of(OperandFormat format)
{
    return (Precision){format == FORMAT_BYTES ? ELEMENT_I32 : ELEMENT_F32, format};
}

START_TEST(direct_products_are_exact_and_free_of_bank_conflicts)
{
    check_without_conflicts(precision_of(_i), 80, true, 4 + (_i == FORMAT_BF16));
}
END_TEST

static bool is_hopper(void)
{
    int major = 0;
    OK(cuInit(0));
    OK(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
    return major == 9;
}

START_TEST(warpgroups_are_exact_and_free_of_bank_conflicts)
{
    if (getenv("NNC_REAL_GPU") && !is_hopper())
        return;
    check_without_conflicts(precision_of(_i), NNC_SM_90A, true,
                            _i == FORMAT_BF16   ? 12
                            : _i == FORMAT_TF32 ? 8
                                                : 3);
}
END_TEST

START_TEST(older_gpus_do_without_tensor_cores_and_copies)
{
    check_mappings(precisions[_i], 75, false, 3);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, products_are_exact_and_free_of_bank_conflicts, 0,
                        COUNT_OF(precisions));
    tcase_add_loop_test(tests, direct_products_are_exact_and_free_of_bank_conflicts, FORMAT_FULL,
                        FORMAT_BYTES + 1);
    tcase_add_loop_test(tests, warpgroups_are_exact_and_free_of_bank_conflicts, FORMAT_TF32,
                        FORMAT_BYTES + 1);
    tcase_add_loop_test(tests, older_gpus_do_without_tensor_cores_and_copies, 0,
                        COUNT_OF(precisions));
}
