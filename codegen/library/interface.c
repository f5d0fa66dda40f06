// Works out what a library shows of its model.
#include "codegen/library/interface.h"

#include <assert.h>
#include <ctype.h>
#include <string.h>

// ---- Small questions ----

int position_of(VariableList variables, const Variable *variable)
{
    FOR_EACH (candidate, variables)
        if (candidate == variable)
            return (int)candidate_index;
    return -1;
}

int size_index(const Module *module, const Size *size)
{
    FOR_EACH (symbol, module->symbols)
        if (symbol->value == size)
            return (int)symbol_index;
    return -1;
}

bool has_range(const Variable *tensor)
{
    return tensor->role != ROLE_OUTPUT && tensor->low && tensor->end;
}

bool is_fitted(const Variable *variable)
{
    return variable->initial.kind == INITIAL_MEAN || variable->initial.kind == INITIAL_DEVIATION;
}

int64_t variable_count(const Variable *variable)
{
    int64_t count = 1;
    for (int axis = 0; axis < variable->shape.rank; axis++)
        count *= variable->shape.extents[axis]->constant;
    return count;
}

int64_t listed_offset(const Interface *interface, const Variable *variable)
{
    const Variable *gradient = table_get_pointer(&interface->gradients, variable);
    return (gradient ? gradient : variable)->offset;
}

const char *interface_optimizer(const Interface *interface)
{
    static const char *const names[] = {
        [OPTIMIZER_SGD] = "sgd",         [OPTIMIZER_ADAM] = "adam", [OPTIMIZER_ADAMW] = "adamw",
        [OPTIMIZER_RMSPROP] = "rmsprop", [OPTIMIZER_SCG] = "scg",   [OPTIMIZER_LM] = "lm",
    };
    bool trains = interface->entries[NNC_ENTRY_TRAIN_STEP].name;
    return trains ? names[interface->module->optimizer.kind] : NULL;
}

nnc_element runtime_element(Element element)
{
    static const nnc_element elements[ELEMENT_COUNT] = {
        [ELEMENT_BOOL] = NNC_BOOL, [ELEMENT_I32] = NNC_I32, [ELEMENT_I64] = NNC_I64,
        [ELEMENT_F32] = NNC_F32,   [ELEMENT_F64] = NNC_F64,
    };
    return elements[element];
}

const char *comment_text(Arena *arena, const char *text)
{
    // A backslash, or the trigraph for one, would carry the comment on to the next line.
    char *safe = arena_string(arena, text);
    for (char *letter = safe; *letter; letter++)
        if (*letter < ' ' || *letter > '~' || *letter == '\\' || *letter == '?')
            *letter = '_';
    return safe;
}

const char *join(Arena *arena, StringList items, const char *separator)
{
    Writer writer = {.arena = arena};
    FOR_EACH (item, items)
        writer_print(&writer, "%s%s", item_index ? separator : "", item);
    return writer_text(&writer);
}

// ---- Names of parameters ----

// The keywords of C and C++, macros that common headers define, and the calls' own parameters.
static const char taken_words[] =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await"
    " co_return co_yield compl concept const const_cast consteval constexpr constinit continue"
    " decltype default delete do double dynamic_cast else enum explicit export extern false float"
    " for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr operator"
    " or or_eq private protected public register reinterpret_cast requires restrict return short"
    " signed sizeof static static_assert static_cast struct switch template this thread_local throw"
    " true try typedef typeid typename typeof typeof_unqual union unsigned using virtual void"
    " volatile while xor xor_eq complex errno imaginary linux noreturn stderr stdin stdout unix"
    " size_t int32_t int64_t uint8_t char8_t char16_t char32_t wchar_t"
    " model loss name extents rank step_count ";

static const char *identifier_for(Interface *interface, Table *used, const char *name)
{
    // Lower case, so that no macro in the caller's program is likely to match.
    Arena *arena = interface->arena;
    char *word = arena_string(arena, name);
    for (char *letter = word; *letter; letter++)
        *letter = isascii(*letter) && isalnum(*letter) ? (char)tolower(*letter) : '_';
    if (!isalpha(*word) || strncmp(word, "nnc_", strlen("nnc_")) == 0)
        word = arena_format(arena, "tensor_%s", word + strspn(word, "_"));
    if (strstr(taken_words, arena_format(arena, " %s ", word)))
        word = arena_format(arena, "%s_", word);
    const char *identifier = word;
    for (int number = 2; table_get_string(used, identifier); number++)
        identifier = arena_format(arena, "%s%d", word, number);
    table_put_string(used, identifier, name);
    return identifier;
}

static void name_parameters(Interface *interface)
{
    Arena *arena = interface->arena;
    Table used = {.arena = arena};
    FOR_EACH (symbol, interface->sizes)
        LIST_PUSH(arena, interface->size_identifiers,
                  identifier_for(interface, &used, symbol->name));
    FOR_EACH (tensor, interface->tensors)
        LIST_PUSH(arena, interface->tensor_identifiers,
                  identifier_for(interface, &used, tensor->name));
}

// ---- The whole ----

static int find_sample_size(const Interface *interface)
{
    const Symbol *batch = module_batch(interface->module);
    return batch ? size_index(interface->module, batch->value) : -1;
}

static void sort_variables(Interface *interface)
{
    FOR_EACH (variable, interface->module->variables) {
        assert(variable->whole || !role_is_callers(variable->role) || interface->chunks.count == 0);
        if (variable->whole)
            LIST_PUSH(interface->arena, interface->chunks, variable);
        else if (role_is_callers(variable->role))
            LIST_PUSH(interface->arena, interface->tensors, variable);
        else if (variable->role == ROLE_KEPT)
            interface->kept_count++;
        else if (variable->role != ROLE_DERIVED && variable->role != ROLE_STREAM &&
                 variable->role != ROLE_CONSTANT)
            LIST_PUSH(interface->arena, interface->variables, variable);
    }
    interface->listed_count = interface->variables.count;
    interface->gradients.arena = interface->arena;
    FOR_EACH (variable, interface->variables)
        if (variable->role == ROLE_GRADIENT)
            table_put_pointer(&interface->gradients, variable->subject, variable);
    FOR_EACH (variable, interface->module->variables)
        if (variable->role == ROLE_CONSTANT)
            LIST_PUSH(interface->arena, interface->variables, variable);
}

// One table of variables serves both targets. Only weights may lie differently: see nnc_usage.
static void assert_same_variables(const Module *module, const Module *other)
{
    FOR_EACH (variable, other->variables) {
        const Variable *same = module_find_variable(module, variable->name);
        assert(variable->role == ROLE_DERIVED ||
               (same &&
                (same->offset == variable->offset || variable->role == ROLE_PARAMETER ||
                 variable->role == ROLE_CONSTANT) &&
                same->stream_offset == variable->stream_offset));
    }
}

const Program *interface_program(const Library *library)
{
    return library->cpu.program ? library->cpu.program : library->cuda.program;
}

Interface interface_of(Arena *arena, const Library *library)
{
    const Program *program = interface_program(library);
    assert(program);
    if (library->cuda.program)
        assert_same_variables(program->module, library->cuda.program->module);
    Interface interface = {
        .arena = arena, .library = library, .finds_sizes = module_finds_sizes(program->module)};
    interface.module = callers_view(program->module, &interface.lengths);
    FOR_EACH (symbol, interface.module->symbols)
        if (symbol != program->module->streaming.position)
            LIST_PUSH(arena, interface.sizes, symbol);
    interface.first_length = (int)(interface.sizes.count - interface.lengths.count);
    sort_variables(&interface);
    interface.sample_size = find_sample_size(&interface);
    add_entries(&interface, program);
    name_parameters(&interface);
    return interface;
}
