// The tools with which a translator takes a statement apart and adds steps to the kernel.
#include "tests/gpusim/ptx/decoder.h"

#include <fenv.h>
#include <stdio.h>
#include <string.h>

enum { MAX_KEY = 64 };

void reject_statement(const Decoder *decoder, const char *problem)
{
    const Lexer *start = &decoder->statement.start;
    lexer_reject(start, "%s: %.*s", problem, (int)strcspn(start->token.text, ";\n"),
                 start->token.text);
}

static Token take_at(Statement *statement, unsigned index)
{
    Token taken = statement->modifiers[index];
    memmove(&statement->modifiers[index], &statement->modifiers[index + 1],
            (--statement->modifier_count - index) * sizeof taken);
    return taken;
}

bool take(Decoder *decoder, const char *modifier)
{
    return *take_any(decoder, modifier);
}

static bool is_among(Token token, const char *choices)
{
    while (*choices) {
        size_t length = strcspn(choices, " ");
        if (length == (size_t)token.length && !memcmp(choices, token.text, length))
            return true;
        choices += length + (choices[length] == ' ');
    }
    return false;
}

const char *take_any(Decoder *decoder, const char *choices)
{
    Statement *statement = &decoder->statement;
    for (unsigned i = 0; i < statement->modifier_count; i++) {
        if (is_among(statement->modifiers[i], choices)) {
            Token taken = take_at(statement, i);
            return arena_substring(decoder->arena, taken.text, taken.length);
        }
    }
    return "";
}

void take_all(Decoder *decoder, const char *choices)
{
    while (take(decoder, choices))
        continue;
}

void require_architecture(const Decoder *decoder, bool exactly)
{
    const Program *program = decoder->program;
    if (exactly && (program->architecture != 90 || !program->exact_architecture))
        reject_statement(decoder, "the target must be sm_90a");
    if (program->architecture < 90)
        reject_statement(decoder, "the target must be sm_90 or later");
}

Type take_type(Decoder *decoder)
{
    Statement *statement = &decoder->statement;
    for (unsigned i = 0; i < statement->modifier_count; i++) {
        Type found = type_named(statement->modifiers[i].text, statement->modifiers[i].length);
        if (found.kind != TYPE_NONE) {
            take_at(statement, i);
            return found;
        }
    }
    reject_statement(decoder, "unknown instruction");
}

Type type(const char *name)
{
    return type_named(name, strlen(name));
}

const Operand *operand(const Decoder *decoder, unsigned index)
{
    if (index >= decoder->statement.operand_count)
        reject_statement(decoder, "too few operands");
    return &decoder->statement.operands[index];
}

Location scratch(Decoder *decoder, Width width)
{
    if (decoder->statement.scratch_used == SCRATCH_ROWS)
        reject_statement(decoder, "the instruction takes too many steps");
    Row *row = &decoder->scratch[decoder->statement.scratch_used++][width];
    if (!*row)
        *row = new_register(decoder, width).row;
    return (Location){*row, width};
}

Instruction *add_step(Decoder *decoder, Handler *run)
{
    const Statement *statement = &decoder->statement;
    LIST_PUSH(decoder->arena, decoder->kernel->code,
              (Instruction){.run = run,
                            .guard = statement->guard,
                            .guard_flip = statement->guard_flip,
                            .line = statement->start.line});
    return &LIST_LAST(decoder->kernel->code);
}

static size_t operation_key(char key[MAX_KEY], const char *name, const char *type, size_t length)
{
    size_t name_length = strnlen(name, MAX_KEY / 2);
    memcpy(key, name, name_length);
    key[name_length] = ' ';
    memcpy(key + name_length + 1, type, length);
    return name_length + 1 + length;
}

void index_operations(Decoder *decoder)
{
    const Operation *const tables[] = {integer_operations, float_operations, conversion_operations,
                                       predicate_operations, collective_operations};
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        for (const Operation *operation = tables[i]; operation->name; operation++) {
            for (const char *types = operation->types; *types; types += *types == ' ') {
                char key[MAX_KEY];
                size_t length = strcspn(types, " ");
                table_put(&decoder->operations, key,
                          operation_key(key, operation->name, types, length), operation);
                types += length;
            }
        }
    }
}

const Operation *find_operation(const Decoder *decoder, const char *name, const char *type)
{
    char key[MAX_KEY];
    const Operation *operation =
        table_get(&decoder->operations, key, operation_key(key, name, type, strlen(type)));
    if (!operation)
        reject_statement(decoder, "unknown instruction");
    return operation;
}

Location apply(Decoder *decoder, const char *name, const char *type, const Location operands[4])
{
    const Operation *operation = find_operation(decoder, name, type);
    for (unsigned i = 0; i < 4; i++)
        if (operands[i].width != operation->operands[i])
            reject_statement(decoder, "the operands do not suit the instruction");
    Location result = scratch(decoder, operation->result);
    Instruction *step = add_step(decoder, operation->run);
    step->d = result.row;
    step->a = operands[0].row;
    step->b = operands[1].row;
    step->c = operands[2].row;
    step->e = operands[3].row;
    step->kept_width = result.width;
    return result;
}

void round_last_step(Decoder *decoder, const char *mode)
{
    if (!*mode || mode[1] == 'n')
        return;
    Instruction *step = &LIST_LAST(decoder->kernel->code);
    step->inner = step->run;
    step->run = run_rounded;
    step->immediate = mode[1] == 'z' ? FE_TOWARDZERO : mode[1] == 'm' ? FE_DOWNWARD : FE_UPWARD;
}

Location extend(Decoder *decoder, Location value, Type type, Width width)
{
    bool is_signed = type.kind == TYPE_SIGNED;
    if (value.width == WIDTH_WIDE && width == WIDTH_NARROW)
        value = APPLY(decoder, "to.b32", "b64", value);
    if (value.width != WIDTH_NARROW)
        return value;
    if (type.bytes == 1)
        value = APPLY(decoder, "to.b32", is_signed ? "s8" : "u8", value);
    if (type.bytes == 2)
        value = APPLY(decoder, "to.b32", is_signed ? "s16" : "u16", value);
    return width == WIDTH_WIDE ? APPLY(decoder, "to.b64", is_signed ? "s32" : "u32", value) : value;
}

Location value_of(Decoder *decoder, const Operand *source, Width width)
{
    if (source->kind == OPERAND_LITERAL)
        return constant(decoder, literal_bits(source->literal, width), width);
    Location value = source->value;
    if (source->kind != OPERAND_REGISTER ||
        (value.width == WIDTH_PREDICATE) != (width == WIDTH_PREDICATE))
        reject_statement(decoder, "the operands do not suit the instruction");
    if (source->negated)
        return APPLY(decoder, "not", "pred", value);
    if (source->literal.bits)
        value = APPLY(decoder, "add", value.width == WIDTH_WIDE ? "b64" : "b32", value,
                      constant(decoder, source->literal.bits, value.width));
    return extend(decoder, value, type("u32"), width);
}

static bool made_by_last_step(const Decoder *decoder, Location value)
{
    if (decoder->kernel->code.count == decoder->statement.first_step)
        return false;
    const Instruction *last = &LIST_LAST(decoder->kernel->code);
    return last->d == value.row && last->kept_width && decoder->statement.scratch_used &&
           decoder->scratch[decoder->statement.scratch_used - 1][value.width] == value.row;
}

void assign(Decoder *decoder, const Operand *target, Location value, Type type)
{
    if (target->kind == OPERAND_SINK)
        return;
    Width width = target->value.width;
    if (target->kind == OPERAND_REGISTER && width == WIDTH_WIDE && value.width == WIDTH_NARROW)
        value = extend(decoder, value, type, WIDTH_WIDE);
    if (target->kind != OPERAND_REGISTER || width != value.width)
        reject_statement(decoder, "the result does not suit the instruction");
    if (!made_by_last_step(decoder, value))
        APPLY(decoder, "mov",
              width == WIDTH_PREDICATE ? "pred"
              : width == WIDTH_WIDE    ? "b64"
                                       : "b32",
              value);
    LIST_LAST(decoder->kernel->code).d = target->value.row;
}
