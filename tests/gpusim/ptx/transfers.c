// Translates the instructions that touch memory, and those that work on matrices.
#include "tests/gpusim/ptx/decoder.h"

#include <string.h>

// None of these changes what a program computes.
static const char cache_hints[] =
    "ca cg cs lu cv wb wt L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last "
    "L1::no_allocate L2::evict_normal L2::evict_first L2::evict_last L2::64B L2::128B L2::256B";

static Space take_space(Decoder *decoder)
{
    return take(decoder, "shared shared::cta")               ? SPACE_SHARED
           : take(decoder, "global const")                   ? SPACE_GLOBAL
           : take(decoder, "local")                          ? SPACE_LOCAL
           : take(decoder, "param param::entry param::func") ? SPACE_PARAMETER
                                                             : SPACE_GENERIC;
}

static Category category_of(Space space)
{
    switch (space) {
    case SPACE_GENERIC:
        return CATEGORY_GENERIC;
    case SPACE_GLOBAL:
        return CATEGORY_GLOBAL;
    case SPACE_SHARED:
        return CATEGORY_SHARED;
    case SPACE_LOCAL:
        return CATEGORY_LOCAL;
    case SPACE_PARAMETER:
        break;
    }
    return CATEGORY_MOVE;
}

Address address_of(Decoder *decoder, unsigned index, Space space, unsigned size)
{
    const Operand *source = operand(decoder, index);
    if (source->kind != OPERAND_ADDRESS || size > MAX_VECTOR * sizeof(uint32_t))
        reject_statement(decoder, "unknown instruction");
    if (source->space != SPACE_GENERIC)
        space = source->space;
    unsigned *smallest = &decoder->kernel->smallest_shared_access;
    if ((space == SPACE_SHARED || space == SPACE_GENERIC) && size < *smallest)
        *smallest = size;
    Location base = source->value.width ? source->value : constant(decoder, 0, WIDTH_WIDE);
    return (Address){space, base.row, base.width, (int64_t)source->literal.bits};
}

static Details *new_details(Decoder *decoder)
{
    Details *details = NEW(decoder->program->arena, Details);
    details->releases = take(decoder, "release acq_rel");
    details->ordered = take(decoder, "volatile relaxed acquire") || details->releases;
    details->read_only = take(decoder, "nc");
    take(decoder, "cta gpu sys weak");
    take_all(decoder, cache_hints);
    return details;
}

static const Operand *element(const Decoder *decoder, unsigned index, unsigned count, unsigned k)
{
    const Operand *whole = operand(decoder, index);
    if ((whole->kind == OPERAND_VECTOR ? whole->items.count : 1) != count)
        reject_statement(decoder, "a vector has the wrong length");
    return count == 1 ? whole : whole->items.items[k];
}

void source_rows(Decoder *decoder, unsigned index, unsigned count, Width width, Row *rows)
{
    for (unsigned k = 0; k < count; k++)
        rows[k] = value_of(decoder, element(decoder, index, count, k), width).row;
}

// A result's own register where that has the right width, else a scratch row.
static Location result_place(Decoder *decoder, const Operand *target, Width width)
{
    bool fits = target->kind == OPERAND_REGISTER && target->value.width == width;
    return fits ? target->value : scratch(decoder, width);
}

static Details *vector_access(Decoder *decoder, unsigned address_index, Type type)
{
    Details *details = new_details(decoder);
    Space space = take_space(decoder);
    details->count = take(decoder, "v4") ? 4 : take(decoder, "v2") ? 2 : 1;
    details->element_bytes = type.bytes;
    details->address = address_of(decoder, address_index, space, details->count * type.bytes);
    decoder->statement.category = category_of(space);
    take(decoder, "L2::cache_hint");
    return details;
}

// A parameter at a known place is the same for the whole launch, and need not be loaded.
static bool is_fixed_parameter(const Decoder *decoder, const Details *details)
{
    uint64_t start = details->address.offset, size = details->count * details->element_bytes;
    uint32_t limit = decoder->kernel->parameter_bytes;
    return operand(decoder, 1)->space == SPACE_PARAMETER && start < limit && start + size <= limit;
}

// Ends a statement by which a block may wait for another.
static void let_others_run(Decoder *decoder)
{
    add_step(decoder, run_yield)->flow = FLOW_POLL;
}

void translate_load(Decoder *decoder)
{
    Type type = take_type(decoder);
    Details *details = vector_access(decoder, 1, type);
    Width width = type_width(type);
    bool fixed = is_fixed_parameter(decoder, details);
    for (unsigned k = 0; k < details->count; k++) {
        Location place =
            fixed ? parameter_value(decoder, details->address.offset + k * type.bytes, type)
                  : result_place(decoder, element(decoder, 0, details->count, k), width);
        details->values[k] = place.row;
    }
    if (!fixed)
        add_step(decoder, run_load)->details = details;
    if (details->count > 1)
        LIST_PUSH(decoder->arena, decoder->vector_loads,
                  (VectorLoad){details, *operand(decoder, 0)});
    for (unsigned k = 0; k < details->count; k++) {
        const Operand *target = element(decoder, 0, details->count, k);
        Location loaded = {details->values[k], width};
        if (type.kind == TYPE_SIGNED)
            loaded = extend(decoder, loaded, type, width);
        if (loaded.row != target->value.row)
            assign(decoder, target, loaded, type);
    }
    if (details->ordered)
        let_others_run(decoder);
}

void translate_store(Decoder *decoder)
{
    Type type = take_type(decoder);
    Details *details = vector_access(decoder, 0, type);
    source_rows(decoder, 1, details->count, type_width(type), details->values);
    decoder->kernel->stores_bytes |=
        details->address.space <= SPACE_GLOBAL && details->count * type.bytes < sizeof(uint32_t);
    add_step(decoder, run_store)->details = details;
    if (details->ordered)
        let_others_run(decoder);
}

static AtomicOperation take_atomic_operation(Decoder *decoder, Type type)
{
    static const char *const names[] = {
        [ATOMIC_ADD] = "add",       [ATOMIC_MIN] = "min",
        [ATOMIC_MAX] = "max",       [ATOMIC_AND] = "and",
        [ATOMIC_OR] = "or",         [ATOMIC_XOR] = "xor",
        [ATOMIC_INCREMENT] = "inc", [ATOMIC_DECREMENT] = "dec",
        [ATOMIC_EXCHANGE] = "exch", [ATOMIC_COMPARE_AND_SWAP] = "cas"};
    if (type.kind == TYPE_FLOAT && !strstr(type.name, "16") && take(decoder, "add"))
        return ATOMIC_ADD_FLOAT;
    if (type.kind == TYPE_SIGNED && take(decoder, "min"))
        return ATOMIC_MIN_SIGNED;
    if (type.kind == TYPE_SIGNED && take(decoder, "max"))
        return ATOMIC_MAX_SIGNED;
    for (size_t i = 0; i < COUNT_OF(names) && type.kind != TYPE_FLOAT && type.bytes >= 4; i++)
        if (names[i] && take(decoder, names[i]))
            return (AtomicOperation)i;
    reject_statement(decoder, "unknown instruction");
}

static Location update_atomically(Decoder *decoder, unsigned address_index)
{
    Type type = take_type(decoder);
    AtomicOperation operation = take_atomic_operation(decoder, type);
    Details *details = new_details(decoder);
    details->element_bytes = type.bytes;
    details->address = address_of(decoder, address_index, take_space(decoder), type.bytes);
    Location a = value_of(decoder, operand(decoder, address_index + 1), type_width(type)), b = a;
    if (operation == ATOMIC_COMPARE_AND_SWAP)
        b = value_of(decoder, operand(decoder, address_index + 2), a.width);
    Location old = scratch(decoder, a.width);
    Instruction *step = add_step(decoder, run_atomic);
    step->details = details;
    step->immediate = operation;
    step->d = old.row;
    step->a = a.row;
    step->b = b.row;
    return old;
}

void translate_atomic(Decoder *decoder)
{
    assign(decoder, operand(decoder, 0), update_atomically(decoder, 1), type("b32"));
    let_others_run(decoder);
}

void translate_reduction(Decoder *decoder)
{
    update_atomically(decoder, 0);
    let_others_run(decoder);
}

void translate_address_conversion(Decoder *decoder)
{
    const char *direction = take(decoder, "to") ? "sub" : "add";
    Location window = constant(decoder, space_window(take_space(decoder)), WIDTH_WIDE);
    Type type = take_type(decoder);
    Location address = value_of(decoder, operand(decoder, 1), type_width(type));
    assign(decoder, operand(decoder, 0), APPLY(decoder, direction, type.name, address, window),
           type);
}

void translate_hint(Decoder *decoder)
{
    decoder->statement.modifier_count = 0;
    add_step(decoder, run_nothing);
}

static void copy_asynchronously(Decoder *decoder)
{
    Details *details = new_details(decoder);
    unsigned optional = decoder->statement.operand_count - 3 - take(decoder, "L2::cache_hint");
    if (!take(decoder, "shared shared::cta") || !take(decoder, "global"))
        reject_statement(decoder, "unknown instruction");
    unsigned size = details->element_bytes = operand(decoder, 2)->literal.bits;
    if (size != 4 && size != 8 && size != 16)
        reject_statement(decoder, "cp.async copies 4, 8 or 16 bytes");
    details->address = address_of(decoder, 0, SPACE_SHARED, size);
    details->source = address_of(decoder, 1, SPACE_GLOBAL, size);

    // The fourth operand is the length of the source, or a predicate that says to ignore it.
    Location length = constant(decoder, size, WIDTH_NARROW);
    if (optional && operand(decoder, 3)->value.width == WIDTH_PREDICATE)
        length = APPLY(decoder, "selp", "b32", constant(decoder, 0, WIDTH_NARROW), length,
                       value_of(decoder, operand(decoder, 3), WIDTH_PREDICATE));
    else if (optional)
        length = value_of(decoder, operand(decoder, 3), WIDTH_NARROW);
    Instruction *step = add_step(decoder, run_async_copy);
    step->details = details;
    step->a = length.row;
}

void translate_copy(Decoder *decoder)
{
    if (!take(decoder, "async"))
        reject_statement(decoder, "unknown instruction");
    if (take(decoder, "bulk")) {
        translate_bulk_copy(decoder);
    } else if (take(decoder, "mbarrier")) {
        translate_arrival_of_copies(decoder);
    } else if (take(decoder, "commit_group")) {
        add_step(decoder, run_commit_copies);
    } else if (take(decoder, "wait_group")) {
        add_step(decoder, run_wait_for_copies)->immediate = operand(decoder, 0)->literal.bits;
    } else if (take(decoder, "wait_all")) {
        add_step(decoder, run_commit_copies);
        add_step(decoder, run_wait_for_copies);
    } else {
        copy_asynchronously(decoder);
    }
}

void add_matrix_step(Decoder *decoder, Handler *run, const Details *details, unsigned detail)
{
    Row everyone = constant(decoder, ALL_LANES, WIDTH_NARROW).row;
    take_all(decoder, "sync aligned");
    Instruction *step = add_step(decoder, run);
    step->details = details;
    step->immediate = detail;
    step->flow = FLOW_COLLECTIVE;
    step->members = everyone;
}

void result_rows(Decoder *decoder, unsigned count, Row *rows)
{
    for (unsigned k = 0; k < count; k++) {
        const Operand *target = element(decoder, 0, count, k);
        if (target->value.width != WIDTH_NARROW)
            reject_statement(decoder, "the result does not suit the instruction");
        rows[k] = target->value.row;
    }
}

static Details *matrix_access(Decoder *decoder, unsigned address_index)
{
    Details *details = NEW(decoder->program->arena, Details);
    details->count = take(decoder, "x4") ? 4 : take(decoder, "x2") ? 2 : take(decoder, "x1");
    if (!details->count || !take(decoder, "m8n8") || !take(decoder, "b16"))
        reject_statement(decoder, "unknown instruction");
    details->address = address_of(decoder, address_index, take_space(decoder), 16);
    return details;
}

void translate_load_matrices(Decoder *decoder)
{
    Details *details = matrix_access(decoder, 1);
    result_rows(decoder, details->count, details->values);
    add_matrix_step(decoder, run_load_matrices, details, take(decoder, "trans"));
}

void translate_store_matrices(Decoder *decoder)
{
    Details *details = matrix_access(decoder, 0);
    source_rows(decoder, 1, details->count, WIDTH_NARROW, details->values);
    add_matrix_step(decoder, run_store_matrices, details, take(decoder, "trans"));
}

static MatrixFormat take_matrix_format(Decoder *decoder)
{
    static const char *const names[] = {[MATRIX_F16] = "f16",
                                        [MATRIX_BF16] = "bf16",
                                        [MATRIX_TF32] = "tf32",
                                        [MATRIX_S8] = "s8",
                                        [MATRIX_U8] = "u8"};
    const char *name = take_any(decoder, "f16 bf16 tf32 s8 u8");
    for (MatrixFormat format = 0; format < COUNT_OF(names); format++)
        if (!strcmp(name, names[format]))
            return format;
    reject_statement(decoder, "unknown instruction");
}

static void take_sum_type(Decoder *decoder, MatrixTypes types)
{
    if (!take(decoder, is_byte(types.left) ? "s32" : "f32"))
        reject_statement(decoder, "only sums in f32, and those of bytes in s32, are simulated");
}

MatrixTypes take_matrix_types(Decoder *decoder)
{
    MatrixTypes types = {.left = take_matrix_format(decoder)};
    types.right = take_matrix_format(decoder);
    if (types.left != types.right && !(is_byte(types.left) && is_byte(types.right)))
        reject_statement(decoder, "unknown instruction");
    types.saturates = is_byte(types.left) && take(decoder, "satfinite");
    take_sum_type(decoder, types);
    return types;
}

void translate_matrix_product(Decoder *decoder)
{
    Details *details = NEW(decoder->program->arena, Details);
    details->types = take_matrix_types(decoder);
    take_sum_type(decoder, details->types); // of the addend
    unsigned depth = depth_of(details->types.left);
    details->count = take(decoder, arena_format(decoder->arena, "m16n8k%u", depth))
                         ? 2
                         : take(decoder, arena_format(decoder->arena, "m16n8k%u", depth / 2));
    if (!details->count || !take(decoder, "row") || !take(decoder, "col"))
        reject_statement(decoder, "unknown instruction");
    result_rows(decoder, 4, details->values);
    source_rows(decoder, 1, 2 * details->count, WIDTH_NARROW, details->left);
    source_rows(decoder, 2, details->count, WIDTH_NARROW, details->right);
    source_rows(decoder, 3, 4, WIDTH_NARROW, details->addend);
    add_matrix_step(decoder, run_matrix_product, details, 0);
}
