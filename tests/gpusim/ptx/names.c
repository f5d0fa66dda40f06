// Scopes, the rows and addresses that names stand for, and the operands that mention them.
#include "tests/gpusim/ptx/decoder.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

void scope_open(Decoder *decoder, Scope *outer)
{
    decoder->scope = NEW(decoder->arena, Scope);
    *decoder->scope = (Scope){{.arena = decoder->arena}, outer};
}

Name *scope_define(Decoder *decoder, Token name, Name meaning)
{
    Name *kept = arena_copy(decoder->arena, &meaning, sizeof meaning);
    table_put(&decoder->scope->names, name.text, name.length, kept);
    return kept;
}

Name *scope_find(const Scope *scope, Token name)
{
    Name *found = NULL;
    for (; scope && !found; scope = scope->outer)
        found = table_get(&scope->names, name.text, name.length);
    return found;
}

Location new_register(Decoder *decoder, Width width)
{
    Kernel *kernel = decoder->kernel;
    if (width != WIDTH_PREDICATE) {
        kernel->register_bytes += LANES * width;
        return (Location){kernel->register_bytes - LANES * width, width};
    }
    // Predicates share a narrow row.
    if (decoder->next_predicate % (LANES * WIDTH_NARROW) == 0)
        decoder->next_predicate = new_register(decoder, WIDTH_NARROW).row;
    decoder->next_predicate += sizeof(Mask);
    return (Location){decoder->next_predicate - sizeof(Mask), width};
}

static Location find_constant(Decoder *decoder, Constant wanted)
{
    uint64_t key[] = {wanted.bits, wanted.width, wanted.parameter_bytes};
    const Location *known = table_get(&decoder->constants, key, sizeof key);
    if (known)
        return *known;
    Location value = new_register(decoder, wanted.width);
    table_put(&decoder->constants, key, sizeof key,
              arena_copy(decoder->arena, &value, sizeof value));
    wanted.row = value.row;
    LIST_PUSH(decoder->program->arena, decoder->kernel->constants, wanted);
    return value;
}

Location constant(Decoder *decoder, uint64_t bits, Width width)
{
    return find_constant(decoder, (Constant){.width = width, .bits = bits});
}

Location parameter_value(Decoder *decoder, uint32_t offset, Type type)
{
    return find_constant(decoder, (Constant){0, type_width(type), offset, type.bytes});
}

Name place_local(Decoder *decoder, Declaration declaration)
{
    uint32_t address = align_up(decoder->kernel->local_bytes, declaration.alignment);
    decoder->kernel->local_bytes = address + declaration.size;
    return (Name){.kind = NAME_VARIABLE, .space = SPACE_LOCAL, .address = address};
}

Name place_shared(Decoder *decoder, Declaration declaration)
{
    Kernel *kernel = decoder->kernel;
    Name name = {.kind = NAME_VARIABLE, .space = SPACE_SHARED};
    if (!declaration.size) {
        if (declaration.alignment > decoder->dynamic_shared_alignment)
            decoder->dynamic_shared_alignment = declaration.alignment;
        name.value = (Location){SPECIAL_ROW(SPECIAL_DYNAMIC_SHARED_START), WIDTH_NARROW};
        return name;
    }
    name.address = align_up(decoder->shared_end + SHARED_GAP, declaration.alignment);
    name.address = align_up(name.address, sizeof(uint32_t));
    decoder->shared_end = name.address + declaration.size;
    kernel->static_shared_bytes =
        align_up(kernel->static_shared_bytes, declaration.alignment) + declaration.size;
    LIST_PUSH(decoder->program->arena, kernel->shared_variables,
              (Extent){name.address, declaration.size});
    return name;
}

// A kernel has room only for those of the module's shared variables that it mentions.
static const Name *find_in_module(Decoder *decoder, Token name)
{
    const Name *known = table_get(&decoder->module_names, name.text, name.length);
    const Variable *variable = table_get(&decoder->program->variables, name.text, name.length);
    if (known || !variable)
        return known;
    Name *placed = NEW(decoder->arena, Name);
    if (variable->allocation)
        *placed =
            (Name){NAME_VARIABLE, .space = SPACE_GLOBAL, .address = variable->allocation->base};
    else
        *placed = place_shared(decoder, variable->declaration);
    table_put(&decoder->module_names, name.text, name.length, placed);
    return placed;
}

static bool find_special(Token name, Location *value)
{
    static const char *const names[SPECIAL_COUNT] = {
        [SPECIAL_THREAD] = "%tid.x",
        "%tid.y",
        "%tid.z",
        [SPECIAL_BLOCK_SIZE] = "%ntid.x",
        "%ntid.y",
        "%ntid.z",
        [SPECIAL_BLOCK] = "%ctaid.x",
        "%ctaid.y",
        "%ctaid.z",
        [SPECIAL_GRID_SIZE] = "%nctaid.x",
        "%nctaid.y",
        "%nctaid.z",
        [SPECIAL_LANE] = "%laneid",
        "%warpid",
        [SPECIAL_DYNAMIC_SHARED_SIZE] = "%dynamic_smem_size",
    };
    for (unsigned special = 0; special < SPECIAL_COUNT; special++) {
        *value = (Location){SPECIAL_ROW(special), WIDTH_NARROW};
        if (names[special] && token_is(name, names[special]))
            return true;
    }
    return false;
}

// Each mask is a pattern, shifted left by the lane, and perhaps inverted.
static bool find_lane_mask(Decoder *decoder, Token name, Location *value)
{
    static const struct {
        const char *name;
        Mask pattern, flip;
    } masks[] = {{"%lanemask_eq", 1, 0},
                 {"%lanemask_ge", ALL_LANES, 0},
                 {"%lanemask_gt", ALL_LANES - 1, 0},
                 {"%lanemask_lt", ALL_LANES, ALL_LANES},
                 {"%lanemask_le", ALL_LANES - 1, ALL_LANES}};
    for (size_t i = 0; i < COUNT_OF(masks); i++) {
        if (!token_is(name, masks[i].name))
            continue;
        Location lane = {SPECIAL_ROW(SPECIAL_LANE), WIDTH_NARROW};
        Location pattern = constant(decoder, masks[i].pattern, WIDTH_NARROW);
        Location shifted = APPLY(decoder, "shl", "b32", pattern, lane);
        *value =
            APPLY(decoder, "xor", "b32", shifted, constant(decoder, masks[i].flip, WIDTH_NARROW));
        return true;
    }
    return false;
}

// Finds `%r7` by its own name, or as one of `%r<count>`.
static bool find_in_scopes(Decoder *decoder, Token name, Name *found)
{
    Token stem = name;
    while (stem.length > 1 && isdigit((unsigned char)stem.text[stem.length - 1]))
        stem.length--;
    unsigned long index = strtoul(name.text + stem.length, NULL, 10);
    for (const Scope *scope = decoder->scope; scope; scope = scope->outer) {
        const Name *exact = table_get(&scope->names, name.text, name.length);
        if (exact && exact->kind != NAME_REGISTERS) {
            *found = *exact;
            return true;
        }
        Name *range = table_get(&scope->names, stem.text, stem.length);
        if (range && range->kind == NAME_REGISTERS && index < range->count) {
            if (!range->registers[index].width)
                range->registers[index] = new_register(decoder, range->value.width);
            *found = (Name){.kind = NAME_REGISTER, .value = range->registers[index]};
            return true;
        }
    }
    return false;
}

static Operand operand_named(Decoder *decoder, Token token)
{
    Name name = {0};
    if (token_is(token, "_"))
        return (Operand){.kind = OPERAND_SINK};
    if (token_is(token, "WARP_SZ"))
        return (Operand){.kind = OPERAND_LITERAL, .literal = {.bits = LANES}};
    // Each block is a cluster of its own.
    if (token_is(token, "%cluster_ctarank") ||
        (token.length == sizeof "%cluster_ctaid.x" - 1 &&
         !strncmp(token.text, "%cluster_ctaid.", token.length - 1)))
        return (Operand){.kind = OPERAND_LITERAL};
    if (!find_in_scopes(decoder, token, &name) && !find_special(token, &name.value) &&
        !find_lane_mask(decoder, token, &name.value)) {
        const Name *variable = find_in_module(decoder, token);
        if (!variable)
            lexer_reject(&decoder->lexer, "unknown name `%.*s`", token.length, token.text);
        name = *variable;
    }
    note_mention(decoder, name.value);
    return (Operand){.kind = name.value.width ? OPERAND_REGISTER : OPERAND_LITERAL,
                     .value = name.value,
                     .literal = {.bits = name.address},
                     .space = name.space};
}

static Operand read_term(Decoder *decoder)
{
    Lexer *lexer = &decoder->lexer;
    bool negated = lexer_accept(lexer, "!");
    Operand term = {.kind = OPERAND_LITERAL};
    if (lexer->token.kind == TOKEN_WORD)
        term = operand_named(decoder, lexer_next(lexer));
    else
        term.literal = lexer_literal(lexer);
    if (lexer_accept(lexer, "+") || token_is(lexer->token, "-"))
        term.literal.bits += lexer_literal(lexer).bits;
    term.negated = negated;
    return term;
}

static Operand *read_inner_operand(Decoder *decoder)
{
    Operand inner = read_term(decoder);
    return arena_copy(decoder->arena, &inner, sizeof inner);
}

// From after an opening brace to after its partner.
static void read_items(Decoder *decoder, Operand *whole)
{
    do
        LIST_PUSH(decoder->arena, whole->items, read_inner_operand(decoder));
    while (lexer_accept(&decoder->lexer, ","));
    lexer_expect(&decoder->lexer, "}");
}

Operand read_operand(Decoder *decoder)
{
    Lexer *lexer = &decoder->lexer;
    Operand result = {.kind = OPERAND_VECTOR};
    if (lexer_accept(lexer, "{")) {
        read_items(decoder, &result);
        return result.items.count == 1 ? *result.items.items[0] : result;
    }
    if (lexer_accept(lexer, "[")) {
        result = read_term(decoder);
        result.kind = OPERAND_ADDRESS;
        if (lexer_accept(lexer, ",")) {
            lexer_expect(lexer, "{");
            read_items(decoder, &result);
        }
        lexer_expect(lexer, "]");
        return result;
    }
    result = read_term(decoder);
    if (lexer_accept(lexer, "|"))
        result.second = read_inner_operand(decoder);
    return result;
}
