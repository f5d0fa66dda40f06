#include "codegen/cuda/copies.h"

#include <stdlib.h>
#include <string.h>

// A blank's number stands between these in a snippet's text. No name or comment holds them.
#define BLANK_START "\1"
#define BLANK_END "\2"

// A transformer's layer has about 30 stages. The search is quadratic in this.
enum { LONGEST_PERIOD = 64 };

static const char *add_blank(Arena *arena, BlankList *blanks, Blank blank)
{
    LIST_PUSH(arena, *blanks, blank);
    return arena_format(arena, BLANK_START "%zu" BLANK_END, blanks->count - 1);
}

const char *serial_code(const Emitter *emitter, const char *type, const char *code)
{
    if (!emitter->blanks)
        return code;
    return add_blank(emitter->arena, emitter->blanks,
                     (Blank){arena_format(emitter->arena, "%s ", type), code, false});
}

static void blank_buffer(Emitter *emitter, const Table *names, const Buffer *buffer, bool written)
{
    if (table_get_pointer(&emitter->buffers, buffer))
        return;
    Blank blank = {
        arena_format(emitter->arena, "%s%s *", written ? "" : "const ", buffer_type(buffer)),
        table_get_pointer(names, buffer), buffer->kind == BUFFER_LOCAL};
    table_put_pointer(&emitter->buffers, buffer, add_blank(emitter->arena, emitter->blanks, blank));
}

Snippet make_snippet(Emitter *emitter, const Stage *stage, SnippetPrinter *print,
                     const void *subject)
{
    Snippet snippet = {0};
    Writer writer = {.arena = emitter->arena}, *outer = emitter->writer;
    Table names = emitter->buffers;
    emitter->writer = &writer;
    emitter->blanks = &snippet.blanks;
    emitter->buffers = (Table){.arena = emitter->arena};
    FOR_EACH (store, stage->stores)
        blank_buffer(emitter, &names, store.access.buffer, true);
    ScalarList scalars = stage_scalars(emitter->arena, stage);
    FOR_EACH (scalar, scalars)
        if (scalar->kind == SCALAR_LOAD)
            blank_buffer(emitter, &names, whole_buffer(scalar->access.buffer), false);
    print(emitter, subject);
    emitter->writer = outer;
    emitter->blanks = NULL;
    emitter->buffers = names;
    snippet.text = writer_text(&writer);
    return snippet;
}

// A pointer that could be to either memory would need the slower, generic loads.
bool are_copies(const Snippet *left, const Snippet *right)
{
    if (left->blanks.count != right->blanks.count || strcmp(left->text, right->text) != 0)
        return false;
    FOR_EACH (blank, left->blanks) {
        const Blank *other = &right->blanks.items[blank_index];
        if (blank.is_shared != other->is_shared || strcmp(blank.type, other->type) != 0)
            return false;
    }
    return true;
}

void emit_snippet(Emitter *emitter, const Snippet *snippet)
{
    Writer *writer = emitter->writer;
    if (snippet->heading)
        writer_line(writer, "// %s", snippet->heading);
    const char *text = snippet->text;
    for (const char *start; snippet->blanks.count && (start = strchr(text, BLANK_START[0]));) {
        char *end;
        size_t number = strtoul(start + 1, &end, 10);
        writer_print(writer, "%.*s%s", (int)(start - text), text,
                     snippet->blanks.items[number].code);
        text = end + 1;
    }
    writer_append(writer, text);
}

// What one blank holds in each copy, after its type; NULL if that is the same in all.
static const char *variation(Arena *arena, const Snippet *snippets, size_t copies, size_t period,
                             size_t number)
{
    const Blank *first = &snippets->blanks.items[number];
    Writer writer = {.arena = arena};
    writer_append(&writer, first->type);
    bool varies = false;
    for (size_t copy = 0; copy < copies; copy++) {
        const char *code = snippets[copy * period].blanks.items[number].code;
        varies |= strcmp(code, first->code) != 0;
        writer_print(&writer, " %s", code);
    }
    return varies ? writer_text(&writer) : NULL;
}

typedef struct {
    const char *name;
    size_t snippet, blank;
} Varied;

void emit_copies(Emitter *emitter, const Snippet *snippets, size_t count, size_t period)
{
    Arena *arena = emitter->arena;
    Writer *writer = emitter->writer;
    size_t copies = count / period;
    Table names = {.arena = arena};
    LIST(Varied) variables = {0};
    Snippet *general = arena_copy(arena, snippets, period * sizeof *snippets);
    for (size_t i = 0; i < period; i++) {
        general[i].blanks = (BlankList){0};
        FOR_EACH (blank, snippets[i].blanks) {
            const char *key = variation(arena, &snippets[i], copies, period, blank_index);
            const char *name = key ? table_get_string(&names, key) : blank.code;
            if (!name) {
                name = arena_format(arena, "varied%zu", variables.count);
                table_put_string(&names, key, name);
                LIST_PUSH(arena, variables, (Varied){name, i, blank_index});
                writer_line(writer, "%s%s;", blank.type, name);
            }
            LIST_PUSH(arena, general[i].blanks, (Blank){.code = name});
        }
    }
    writer_open_block(writer, "switch (copy)");
    for (size_t copy = 0; copy < copies; copy++) {
        const Snippet *own = snippets + copy * period;
        writer_append(writer,
                      copy + 1 < copies ? arena_format(arena, "case %zu:", copy) : "default:");
        FOR_EACH (variable, variables)
            writer_print(writer, " %s = %s;", variable.name,
                         own[variable.snippet].blanks.items[variable.blank].code);
        writer_line(writer, " break;");
    }
    writer_close_block(writer);
    for (size_t i = 0; i < period; i++) {
        writer_blank_line(writer);
        emit_snippet(emitter, &general[i]);
    }
}

// How many snippets from `first` on are whole periods of that length.
static size_t periodic_run(SnippetList snippets, size_t first, size_t period)
{
    size_t end = first + period;
    while (end < snippets.count && are_copies(&snippets.items[end], &snippets.items[end - period]))
        end++;
    return (end - first) / period * period;
}

void emit_in_order(Emitter *emitter, SnippetList snippets)
{
    Writer *writer = emitter->writer;
    for (size_t first = 0; first < snippets.count;) {
        size_t period = 1, length = 1;
        for (size_t tried = 1; tried <= LONGEST_PERIOD; tried++) {
            size_t run = periodic_run(snippets, first, tried);
            if (run >= FEWEST_COPIES * tried && run - tried > length - period) {
                period = tried;
                length = run;
            }
        }
        writer_blank_line(writer);
        if (length == 1) {
            emit_snippet(emitter, &snippets.items[first]);
        } else {
            writer_line(writer, "#pragma unroll 1");
            writer_open_block(writer, "for (int copy = 0; copy < %zu; copy++)", length / period);
            emit_copies(emitter, &snippets.items[first], length, period);
            writer_close_block(writer);
        }
        first += length;
    }
}
