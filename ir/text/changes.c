// The short forms of a dump. Both work on the printed lines, whose blocks are marked by braces.
#include "ir/text/history.h"
#include "ir/text/spelling.h"
#include "support/diff.h"

#include <ctype.h>
#include <string.h>

enum { CONTEXT_LINES = 2, MOST_LISTED_LAYERS = 4, SHORTEST_FOLDED_RUN = 16 };

static const char *unindented(const char *line)
{
    return line + strspn(line, " ");
}

static bool starts_with(const char *line, const char *word)
{
    return strncmp(unindented(line), word, strlen(word)) == 0;
}

static bool opens_block(const char *line)
{
    return line[strlen(line) - 1] == '{';
}

// ---- What is new ----

typedef struct {
    Writer *writer;
    const Comparison *comparison;
    const char *pass;
    Table *patterns;
} Summary;

// Lines or blocks in a row that are left out because one like each has been shown.
typedef struct {
    size_t count;
    int indent;
    StringList layers; // the first of each stage
} Repeats;

// Just past the line, or the block that it opens.
static size_t end_of_item(StringList lines, size_t first)
{
    size_t end = first;
    int depth = 0;
    do
        depth += opens_block(lines.items[end]) - starts_with(lines.items[end], "}");
    while (++end < lines.count && depth > 0);
    return end;
}

static bool is_new(const Summary *summary, size_t line)
{
    return summary->comparison->matches[line] == NO_LINE &&
           !starts_with(summary->comparison->after.items[line], "}");
}

static bool has_changed(const Summary *summary, size_t first, size_t end)
{
    while (first < end && !is_new(summary, first))
        first++;
    return first < end;
}

// A plan, a kernel or a part.
static bool holds_stages(const char *line)
{
    return opens_block(line) && !starts_with(line, "for ");
}

// Keeps the line's operations and punctuation, and drops its names, numbers and indices.
static void write_pattern(Writer *pattern, const char *line)
{
    static const char *const plain[] = {"for ",     "layers ",  "kernel", "ends ",
                                        "buffer @", "buffer %", "local "};
    for (size_t i = 0; i < COUNT_OF(plain); i++)
        if (starts_with(line, plain[i])) {
            writer_line(pattern, "%s", plain[i]);
            return;
        }
    bool in_name = false;
    int brackets = 0;
    for (const char *at = unindented(line); *at && *at != '#'; at++) {
        in_name = *at == '%' || *at == '@' || (in_name && (is_name_character(*at) || *at == '\''));
        brackets += (*at == '[') - (*at == ']');
        if (!in_name && !brackets && !isdigit((unsigned char)*at))
            writer_append(pattern, (char[]){*at, '\0'});
    }
    writer_append(pattern, "\n");
}

// What the pass did to a line or a stage. For a block of stages: its heading, and how many it has.
static const char *pattern_of(const Summary *summary, size_t first, size_t end)
{
    StringList lines = summary->comparison->after;
    Writer pattern = {.arena = summary->writer->arena};
    writer_line(&pattern, "%s", summary->pass);
    if (!holds_stages(lines.items[first])) {
        for (size_t i = first; i < end; i++)
            if (is_new(summary, i))
                write_pattern(&pattern, lines.items[i]);
        return writer_text(&pattern);
    }
    if (starts_with(lines.items[first], "tile "))
        writer_append(&pattern, lines.items[first]);
    else
        write_pattern(&pattern, lines.items[first]);
    for (size_t i = first + 1; i < end - 1; i = end_of_item(lines, i))
        writer_append(&pattern, opens_block(lines.items[i]) ? "." : "");
    return writer_text(&pattern);
}

static void remember(Summary *summary, size_t first, size_t end)
{
    table_put_string(summary->patterns, pattern_of(summary, first, end), summary->pass);
}

// Whether the pass has already been shown doing all that it did here.
static bool is_repeat(const Summary *summary, size_t first, size_t end)
{
    StringList lines = summary->comparison->after;
    if (!table_get_string(summary->patterns, pattern_of(summary, first, end)))
        return false;
    for (size_t i = first + 1, next; holds_stages(lines.items[first]) && i < end - 1; i = next) {
        next = end_of_item(lines, i);
        if (has_changed(summary, i, next) && !is_repeat(summary, i, next))
            return false;
    }
    return true;
}

static void add_repeat(Summary *summary, Repeats *repeats, size_t first, size_t end)
{
    Arena *arena = summary->writer->arena;
    const char **lines = summary->comparison->after.items;
    repeats->count++;
    repeats->indent = (int)strspn(lines[first], " ");
    for (size_t i = first; i < end; i++) {
        if (!starts_with(lines[i], "layers "))
            continue;
        const char *layer = unindented(lines[i]) + strlen("layers ");
        add_layer(arena, &repeats->layers, arena_substring(arena, layer, strcspn(layer, ",")));
    }
}

static void print_repeats(Writer *writer, Repeats *repeats)
{
    if (!repeats->count)
        return;
    writer_print(writer, "%*s# %zu like those above", repeats->indent, "", repeats->count);
    for (size_t i = 0; i < repeats->layers.count && i <= MOST_LISTED_LAYERS; i++)
        writer_print(writer, "%s %s", i ? "," : ":",
                     i < MOST_LISTED_LAYERS ? repeats->layers.items[i] : "...");
    writer_blank_line(writer);
    *repeats = (Repeats){0};
}

// `may_fold` holds within a plan, outside its stages.
static void print_items(Summary *summary, size_t first, size_t limit, bool may_fold)
{
    StringList lines = summary->comparison->after;
    Repeats repeats = {0};
    for (size_t end; first < limit; first = end) {
        end = end_of_item(lines, first);
        if (!has_changed(summary, first, end))
            continue;
        if (may_fold && is_repeat(summary, first, end)) {
            add_repeat(summary, &repeats, first, end);
            continue;
        }
        if (may_fold)
            remember(summary, first, end);
        print_repeats(summary->writer, &repeats);
        writer_print(summary->writer, "%s", lines.items[first]);
        if (end > first + 1 && !is_new(summary, first + 1) &&
            starts_with(lines.items[first + 1], "layers "))
            writer_print(summary->writer, "  # %s", unindented(lines.items[first + 1]));
        writer_blank_line(summary->writer);
        if (end == first + 1)
            continue;
        print_items(summary, first + 1, end - 1,
                    (!first || may_fold) && holds_stages(lines.items[first]));
        writer_line(summary->writer, "%s", lines.items[end - 1]);
    }
    print_repeats(summary->writer, &repeats);
}

// The values from `first` on whose names agree up to the last dot, which gives their layer.
static size_t end_of_run(StringList lines, size_t first, const char **layer, Arena *arena)
{
    const char *name = unindented(lines.items[first]);
    const char *dot = *name == '%' ? memrchr(name, '.', strcspn(name, " ")) : NULL;
    size_t end = first + 1;
    if (!dot)
        return end;
    *layer = arena_substring(arena, name + 1, (size_t)(dot - name) - 1);
    while (!strncmp(unindented(lines.items[end]), name, (size_t)(dot - name) + 1))
        end++;
    return end;
}

// Short layers are all shown, since they are what the model's author wrote.
static void print_function_changes(Summary *summary)
{
    Writer *writer = summary->writer;
    StringList lines = summary->comparison->after;
    Repeats repeats = {0};
    writer_line(writer, "%s", lines.items[0]);
    for (size_t first = 1, end; first < lines.count - 1; first = end) {
        const char *layer = NULL;
        end = end_of_run(lines, first, &layer, writer->arena);
        size_t count = 0;
        for (size_t i = first; i < end; i++)
            count += is_new(summary, i);
        if (count >= SHORTEST_FOLDED_RUN && is_repeat(summary, first, end)) {
            add_repeat(summary, &repeats, first, end);
            add_layer(writer->arena, &repeats.layers, layer);
        } else if (count) {
            print_repeats(writer, &repeats);
            remember(summary, first, end);
            for (size_t i = first; i < end; i++)
                if (is_new(summary, i))
                    writer_line(writer, "%s", lines.items[i]);
        }
    }
    print_repeats(writer, &repeats);
    writer_line(writer, "}");
}

void print_changes(Writer *writer, const Comparison *comparison, const char *pass, Table *patterns)
{
    Summary summary = {writer, comparison, pass, patterns};
    if (comparison->added && starts_with(comparison->after.items[0], "function "))
        print_function_changes(&summary);
    else
        print_items(&summary, 0, comparison->after.count, false);
}

// ---- A unified diff ----

typedef struct {
    char mark;
    const char *line;
} Edit;

void print_diff(Writer *writer, const Comparison *comparison)
{
    StringList before = comparison->before, after = comparison->after;
    LIST(Edit) edits = {0};
    size_t next_before = 0, next_after = 0;
    for (size_t i = 0; i <= after.count; i++) {
        ptrdiff_t match = i < after.count ? comparison->matches[i] : (ptrdiff_t)before.count;
        if (match == NO_LINE)
            continue;
        while (next_before < (size_t)match)
            LIST_PUSH(writer->arena, edits, (Edit){'-', before.items[next_before++]});
        while (next_after < i)
            LIST_PUSH(writer->arena, edits, (Edit){'+', after.items[next_after++]});
        if (i < after.count)
            LIST_PUSH(writer->arena, edits, (Edit){' ', after.items[next_after++]});
        next_before++;
    }

    const char *title = after.count ? after.items[0] : before.items[0];
    bool in_hunk = false;
    FOR_EACH (edit, edits) {
        bool is_near = false;
        for (size_t i = edit_index > CONTEXT_LINES ? edit_index - CONTEXT_LINES : 0;
             i <= edit_index + CONTEXT_LINES && i < edits.count; i++)
            is_near |= edits.items[i].mark != ' ';
        if (is_near && !in_hunk)
            writer_line(writer, "@@ %.*s", (int)strlen(title) - (opens_block(title) ? 2 : 0),
                        title);
        if ((in_hunk = is_near))
            writer_line(writer, "%c%s", edit.mark, edit.line);
    }
}
