// Decodes a kernel, statement by statement. Calls are inlined, so the machine needs no stack.
#include "tests/gpusim/ptx/decoder.h"

#include <string.h>

enum { MAX_CALL_DEPTH = 32 };

// No name in PTX is spelled like this label, which marks the end of an inlined function.
static const Token return_label = {TOKEN_WORD, "(return)", 8};

static void read_block(Decoder *decoder);

static void define_label(Decoder *decoder, Token label)
{
    scope_define(decoder, label, (Name){NAME_LABEL, .address = decoder->kernel->code.count});
}

static void add_jump(Decoder *decoder, Token label)
{
    LIST_PUSH(decoder->arena, decoder->jumps,
              (Jump){decoder->kernel->code.count, label, decoder->scope, decoder->statement.start});
    add_step(decoder, run_nothing)->flow = FLOW_BRANCH;
}

static void translate_exit(Decoder *decoder)
{
    add_step(decoder, run_nothing)->flow = FLOW_EXIT;
}

static void translate_return(Decoder *decoder)
{
    take(decoder, "uni");
    if (decoder->call_depth)
        add_jump(decoder, return_label);
    else
        translate_exit(decoder);
}

static void translate_trap(Decoder *decoder)
{
    add_step(decoder, run_trap);
}

static void translate_branch(Decoder *decoder)
{
    take(decoder, "uni");
    add_jump(decoder, lexer_word(&decoder->lexer));
}

// Becomes a comparison and a branch for each label of a `.branchtargets` list.
static void translate_indexed_branch(Decoder *decoder)
{
    Statement *statement = &decoder->statement;
    take(decoder, "idx");
    take(decoder, "uni");
    Operand index = read_operand(decoder);
    lexer_expect(&decoder->lexer, ",");
    const Name *list = scope_find(decoder->scope, lexer_word(&decoder->lexer));
    if (!list || !list->targets || !statement->guard_flip ||
        statement->guard != constant(decoder, 0, WIDTH_PREDICATE).row)
        reject_statement(decoder, "unknown instruction");
    Lexer labels = lexer_start(list->targets, decoder->lexer.rejection);
    for (unsigned i = 0; i == 0 || lexer_accept(&labels, ","); i++) {
        statement->scratch_used = 0;
        Location chosen = APPLY(decoder, "setp.eq", "b32", value_of(decoder, &index, WIDTH_NARROW),
                                constant(decoder, i, WIDTH_NARROW));
        add_jump(decoder, lexer_word(&labels));
        LIST_LAST(decoder->kernel->code).guard = chosen.row;
        LIST_LAST(decoder->kernel->code).guard_flip = 0;
    }
    translate_trap(decoder);
}

// Gives the caller's `.param` variables, read from `actual`, the names in the callee's list.
static void bind_parameters(Decoder *decoder, Lexer *formal, Lexer *actual, const Scope *caller)
{
    bool listed = lexer_accept(actual, "(");
    if (lexer_accept(formal, "(")) {
        while (!lexer_accept(formal, ")")) {
            lexer_expect(formal, ".param");
            const Name *argument = scope_find(caller, lexer_word(actual));
            if (!argument || argument->kind != NAME_VARIABLE)
                reject_statement(decoder, "an argument is not a parameter variable");
            scope_define(decoder, lexer_declaration(formal).name, *argument);
            lexer_accept(formal, ",");
            lexer_accept(actual, ",");
        }
    }
    if (listed)
        lexer_expect(actual, ")");
}

static void translate_call(Decoder *decoder)
{
    Lexer *lexer = &decoder->lexer, results = *lexer;
    take(decoder, "uni");
    if (token_is(lexer->token, "(")) {
        lexer_skip_group(lexer, "(", ")");
        lexer_expect(lexer, ",");
    }
    Token name = lexer_word(lexer);
    lexer_accept(lexer, ",");
    const Function *callee = table_get(&decoder->program->functions, name.text, name.length);
    if (!callee)
        lexer_reject(lexer, "call of `%.*s`, which the module does not define", name.length,
                     name.text);
    if (decoder->call_depth == MAX_CALL_DEPTH)
        reject_statement(decoder, "recursion is not simulated");

    Scope *caller = decoder->scope;
    scope_open(decoder, NULL);
    Lexer formal_results = callee->results, body = callee->parameters;
    formal_results.rejection = body.rejection = lexer->rejection;
    bind_parameters(decoder, &formal_results, &results, caller);
    bind_parameters(decoder, &body, lexer, caller);
    lexer_skip_past(&body, "{");
    add_jump(decoder, return_label); // for the lanes whose guard is false
    LIST_LAST(decoder->kernel->code).guard_flip ^= ALL_LANES;

    Lexer after = *lexer;
    Statement call = decoder->statement;
    *lexer = body;
    decoder->call_depth++;
    read_block(decoder);
    decoder->call_depth--;
    define_label(decoder, return_label);
    *lexer = after;
    decoder->statement = call;
    decoder->scope = caller;
}

typedef struct {
    const char *opcode;
    Translator *translate;
    Category category;
    bool reads_own_operands;
} Form;

// Any other opcode names an operation in the machine's tables, or is unknown.
static const Form forms[] = {
    {"mov", translate_move, CATEGORY_MOVE, false},
    {"ld", translate_load, CATEGORY_GLOBAL, false},
    {"ldu", translate_load, CATEGORY_GLOBAL, false},
    {"st", translate_store, CATEGORY_GLOBAL, false},
    {"setp", translate_comparison, CATEGORY_INTEGER, false},
    {"set", translate_set, CATEGORY_INTEGER, false},
    {"testp", translate_test, CATEGORY_FLOAT, false},
    {"selp", translate_selection, CATEGORY_MOVE, false},
    {"cvt", translate_conversion, CATEGORY_MOVE, false},
    {"cvta", translate_address_conversion, CATEGORY_MOVE, false},
    {"addc", translate_with_carry, CATEGORY_INTEGER, false},
    {"subc", translate_with_carry, CATEGORY_INTEGER, false},
    {"madc", translate_with_carry, CATEGORY_INTEGER, false},
    {"dp2a", translate_dot_product, CATEGORY_INTEGER, false},
    {"dp4a", translate_dot_product, CATEGORY_INTEGER, false},
    {"bra", translate_branch, CATEGORY_CONTROL, true},
    {"brx", translate_indexed_branch, CATEGORY_CONTROL, true},
    {"call", translate_call, CATEGORY_UNCOUNTED, true},
    {"ret", translate_return, CATEGORY_CONTROL, false},
    {"exit", translate_exit, CATEGORY_CONTROL, false},
    {"trap", translate_trap, CATEGORY_CONTROL, false},
    {"bar", translate_barrier, CATEGORY_BARRIER, false},
    {"barrier", translate_barrier, CATEGORY_BARRIER, false},
    {"membar", translate_fence, CATEGORY_BARRIER, false},
    {"fence", translate_fence, CATEGORY_BARRIER, false},
    {"shfl", translate_shuffle, CATEGORY_WARP, false},
    {"vote", translate_vote, CATEGORY_WARP, false},
    {"redux", translate_warp_reduction, CATEGORY_WARP, false},
    {"match", translate_warp_reduction, CATEGORY_WARP, false},
    {"activemask", translate_active_mask, CATEGORY_WARP, false},
    {"atom", translate_atomic, CATEGORY_ATOMIC, false},
    {"red", translate_reduction, CATEGORY_ATOMIC, false},
    {"cp", translate_copy, CATEGORY_ASYNC_COPY, false},
    {"ldmatrix", translate_load_matrices, CATEGORY_LOAD_MATRIX, false},
    {"stmatrix", translate_store_matrices, CATEGORY_SHARED, false},
    {"mma", translate_matrix_product, CATEGORY_MMA, false},
    {"wgmma", translate_warpgroup, CATEGORY_BARRIER, false},
    {"mbarrier", translate_mbarrier, CATEGORY_BARRIER, false},
    {"elect", translate_election, CATEGORY_WARP, false},
    {"mapa", translate_cluster_address, CATEGORY_MOVE, false},
    {"setmaxnreg", translate_register_limit, CATEGORY_CONTROL, false},
    {"griddepcontrol", translate_grid_dependency, CATEGORY_BARRIER, false},
    {"prefetch", translate_hint, CATEGORY_GLOBAL, false},
    {"nanosleep", translate_hint, CATEGORY_CONTROL, false},
};

static Form form_of(Token opcode)
{
    for (const Form *form = forms; form < forms + COUNT_OF(forms); form++)
        if (token_is(opcode, form->opcode))
            return *form;
    return (Form){"", translate_arithmetic, CATEGORY_INTEGER, false};
}

static void read_opcode(Decoder *decoder)
{
    Statement *statement = &decoder->statement;
    Token word = lexer_word(&decoder->lexer), *part = &statement->opcode;
    *part = (Token){TOKEN_WORD, word.text, 0};
    for (const char *at = word.text; at < word.text + word.length; at++) {
        if (*at != '.') {
            part->length++;
            continue;
        }
        if (statement->modifier_count == MAX_MODIFIERS)
            reject_statement(decoder, "unknown instruction");
        part = &statement->modifiers[statement->modifier_count++];
        *part = (Token){TOKEN_WORD, at + 1, 0};
    }
}

static void start_statement(Decoder *decoder)
{
    Statement *statement = &decoder->statement;
    statement->start = decoder->lexer;
    statement->modifier_count = statement->operand_count = statement->scratch_used = 0;
    statement->first_step = decoder->kernel->code.count;
    statement->guard = constant(decoder, 0, WIDTH_PREDICATE).row;
    statement->guard_flip = ALL_LANES;
}

static void read_instruction(Decoder *decoder)
{
    Lexer *lexer = &decoder->lexer;
    Statement *statement = &decoder->statement;
    start_statement(decoder);
    if (lexer_accept(lexer, "@")) {
        statement->guard_flip = lexer_accept(lexer, "!") ? ALL_LANES : 0;
        Operand guard = read_operand(decoder);
        statement->guard = value_of(decoder, &guard, WIDTH_PREDICATE).row;
    }
    read_opcode(decoder);
    Form form = form_of(statement->opcode);
    statement->category = form.category;
    for (bool more = !form.reads_own_operands && !token_is(lexer->token, ";"); more;
         more = lexer_accept(lexer, ",")) {
        if (statement->operand_count == MAX_OPERANDS)
            reject_statement(decoder, "unknown instruction");
        statement->operands[statement->operand_count++] = read_operand(decoder);
    }
    form.translate(decoder);
    if (statement->modifier_count)
        reject_statement(decoder, arena_format(decoder->arena, "unknown modifier `.%.*s`",
                                               statement->modifiers[0].length,
                                               statement->modifiers[0].text));
    lexer_expect(lexer, ";");
    note_register_uses(decoder);
    if (decoder->kernel->code.count > statement->first_step && statement->category)
        LIST_LAST(decoder->kernel->code).category = statement->category;
}

static void read_registers(Decoder *decoder)
{
    Lexer *lexer = &decoder->lexer;
    Declaration first = lexer_declaration(lexer);
    Width width = type_width(first.type);
    for (Token name = first.name;; name = lexer_word(lexer)) {
        if (lexer_accept(lexer, "<")) {
            uint32_t count = lexer_literal(lexer).bits;
            lexer_expect(lexer, ">");
            scope_define(decoder, name,
                         (Name){NAME_REGISTERS, .value = {.width = width}, .count = count,
                                .registers = NEW_ARRAY(decoder->arena, Location, count)});
        } else {
            scope_define(decoder, name,
                         (Name){NAME_REGISTER, .value = new_register(decoder, width)});
        }
        if (!lexer_accept(lexer, ","))
            break;
    }
    lexer_expect(lexer, ";");
}

// A function inlined twice has its shared variables once.
static void read_shared_variable(Decoder *decoder)
{
    Declaration declaration = lexer_declaration(&decoder->lexer);
    const Name *earlier = table_get_pointer(&decoder->module_names, declaration.name.text);
    Name name = earlier ? *earlier : place_shared(decoder, declaration);
    table_put_pointer(&decoder->module_names, declaration.name.text,
                      scope_define(decoder, declaration.name, name));
    lexer_expect(&decoder->lexer, ";");
}

static bool read_label(Decoder *decoder)
{
    Lexer ahead = decoder->lexer;
    Token label = lexer_next(&ahead);
    if (label.kind != TOKEN_WORD || !lexer_accept(&ahead, ":"))
        return false;
    define_label(decoder, label);
    if (lexer_accept(&ahead, ".branchtargets")) {
        scope_find(decoder->scope, label)->targets = ahead.token.text;
        lexer_skip_past(&ahead, ";");
    }
    decoder->lexer = ahead;
    return true;
}

// From after an opening brace to after its partner.
static void read_block(Decoder *decoder)
{
    Lexer *lexer = &decoder->lexer;
    while (!lexer_accept(lexer, "}")) {
        if (lexer_accept(lexer, "{")) {
            scope_open(decoder, decoder->scope);
            read_block(decoder);
            decoder->scope = decoder->scope->outer;
        } else if (lexer_accept(lexer, ".reg")) {
            read_registers(decoder);
        } else if (lexer_accept(lexer, ".local") || lexer_accept(lexer, ".param")) {
            Declaration declaration = lexer_declaration(lexer);
            scope_define(decoder, declaration.name, place_local(decoder, declaration));
            lexer_expect(lexer, ";");
        } else if (lexer_accept(lexer, ".shared")) {
            read_shared_variable(decoder);
        } else if (token_is(lexer->token, ".loc")) {
            lexer_skip_line(lexer);
        } else if (lexer_accept(lexer, ".pragma")) {
            lexer_skip_past(lexer, ";");
        } else if (!lexer_accept(lexer, ";") && !read_label(decoder)) {
            read_instruction(decoder);
        }
    }
}

static void read_parameters(Decoder *decoder)
{
    Lexer *lexer = &decoder->lexer;
    Kernel *kernel = decoder->kernel;
    if (!lexer_accept(lexer, "("))
        return;
    while (!lexer_accept(lexer, ")")) {
        lexer_expect(lexer, ".param");
        Declaration declaration = lexer_declaration(lexer);
        uint32_t offset = align_up(kernel->parameter_bytes, declaration.alignment);
        kernel->parameter_bytes = offset + declaration.size;
        LIST_PUSH(decoder->program->arena, kernel->parameters, (Extent){offset, declaration.size});
        scope_define(decoder, declaration.name,
                     (Name){NAME_VARIABLE, .space = SPACE_PARAMETER, .address = offset});
        lexer_accept(lexer, ",");
    }
}

// A processor's registers go to warps 256 at a time, and a thread has at most 255.
static uint32_t registers_that_fit(uint32_t threads)
{
    uint32_t registers = 65536 / align_up(threads, 4 * LANES) / 8 * 8;
    return registers < 255 ? registers : 255;
}

static void read_launch_bounds(Decoder *decoder)
{
    Lexer *lexer = &decoder->lexer;
    Kernel *kernel = decoder->kernel;
    uint32_t threads = 0, blocks = 0;
    while (!lexer_accept(lexer, "{")) {
        Token directive = lexer_word(lexer);
        uint32_t sizes[3] = {1, 1, 1};
        for (unsigned axis = 0; axis == 0 || (axis < 3 && lexer_accept(lexer, ",")); axis++)
            sizes[axis] = lexer_literal(lexer).bits;
        if (token_is(directive, ".maxntid")) {
            threads = kernel->max_threads = sizes[0] * sizes[1] * sizes[2];
        } else if (token_is(directive, ".reqntid")) {
            threads = sizes[0] * sizes[1] * sizes[2];
            memcpy(kernel->required_block, sizes, sizeof sizes);
        } else if (token_is(directive, ".minnctapersm")) {
            blocks = sizes[0];
        } else if (token_is(directive, ".maxnreg")) {
            kernel->register_limit = sizes[0];
        } else {
            lexer_reject(lexer, "unknown directive `%.*s`", directive.length, directive.text);
        }
    }
    if (!kernel->register_limit && threads && blocks)
        kernel->register_limit = registers_that_fit(align_up(threads, LANES) * blocks);
}

// With no variable before it, it starts at 1024 as on sm_90, which Triton's swizzles rely on. Else
// it is no better aligned than it was declared to be.
static uint32_t place_dynamic_shared(const Decoder *decoder)
{
    if (!decoder->shared_end)
        return 1024;
    uint32_t alignment =
        decoder->dynamic_shared_alignment < 16 ? 16 : decoder->dynamic_shared_alignment;
    return align_up(decoder->shared_end + SHARED_GAP, alignment) | alignment;
}

static void resolve_jumps(Decoder *decoder)
{
    FOR_EACH (jump, decoder->jumps) {
        const Name *label = scope_find(jump.scope, jump.label);
        if (!label || label->kind != NAME_LABEL)
            lexer_reject(&jump.where, "unknown label `%.*s`", jump.label.length, jump.label.text);
        decoder->kernel->code.items[jump.position].immediate = label->address;
    }
}

static bool read_kernel(Decoder *decoder)
{
    if (setjmp(decoder->lexer.rejection->jump))
        return false;
    decoder->mentions.arena = decoder->arena;
    index_operations(decoder);
    scope_open(decoder, NULL);
    read_parameters(decoder);
    read_launch_bounds(decoder);
    read_block(decoder);
    start_statement(decoder);
    translate_exit(decoder);
    resolve_jumps(decoder);
    find_unused_elements(decoder);
    add_watches(decoder);

    Kernel *kernel = decoder->kernel;
    rank_steps(kernel, decoder->arena);
    kernel->code.items = arena_copy(decoder->program->arena, kernel->code.items,
                                    kernel->code.count * sizeof(Instruction));
    kernel->dynamic_shared_start = place_dynamic_shared(decoder);
    return true;
}

const Kernel *program_decode(Program *program, const Function *entry, Rejection *rejection)
{
    Kernel *kernel = NEW(program->arena, Kernel);
    *kernel = (Kernel){.name = entry->name,
                       .text = program->text,
                       .register_bytes = SPECIAL_ROW(SPECIAL_COUNT),
                       .smallest_shared_access = sizeof(uint32_t)};
    Arena *arena = arena_create();
    Decoder decoder = {.program = program, .kernel = kernel, .arena = arena};
    decoder.constants.arena = decoder.operations.arena = decoder.module_names.arena = arena;
    decoder.lexer = entry->parameters;
    decoder.lexer.rejection = rejection;
    bool decoded = read_kernel(&decoder);
    arena_destroy(arena);
    return decoded ? kernel : NULL;
}
