// A patience diff: lines that each side has just once are matched first, and then the gaps between
// them. That keeps blocks whole, and the time close to linear.
#include "support/diff.h"

#include "support/table.h"

#include <stdbool.h>
#include <string.h>

// A gap without such lines is searched in full, if it has no more pairs of lines than this.
enum { MOST_PAIRS = 1 << 20, MOST_DEPTH = 64 };

typedef struct {
    size_t uses[2];         // in the gap at hand
    ptrdiff_t place_before; // of its latest use there
} Text;

typedef struct {
    ptrdiff_t begin, end;
} Range;

typedef struct {
    Arena *scratch;
    Text **before, **after; // equal lines share one
    ptrdiff_t *matches;
} Matcher;

StringList split_lines(Arena *arena, const char *text)
{
    StringList lines = {0};
    while (*(text += strspn(text, "\n"))) {
        size_t length = strcspn(text, "\n");
        LIST_PUSH(arena, lines, arena_substring(arena, text, length));
        text += length;
    }
    return lines;
}

static Text **intern(Table *texts, StringList lines)
{
    Text **interned = NEW_ARRAY(texts->arena, Text *, lines.count);
    FOR_EACH (line, lines) {
        line += strspn(line, " ");
        if (!(interned[line_index] = table_get_string(texts, line)))
            table_put_string(texts, line, interned[line_index] = NEW(texts->arena, Text));
    }
    return interned;
}

// The longest common subsequence.
static void match_in_full(Matcher *matcher, Range before, Range after)
{
    ptrdiff_t rows = before.end - before.begin, columns = after.end - after.begin;
    if (!rows || !columns || rows * columns > MOST_PAIRS)
        return;
    Arena *arena = arena_create();
    Text **old = matcher->before + before.begin, **new = matcher->after + after.begin;
    ptrdiff_t below = columns + 1;
    int *longest = NEW_ARRAY(arena, int, (rows + 1) * below); // from that pair on
    for (ptrdiff_t i = rows - 1; i >= 0; i--)
        for (ptrdiff_t j = columns - 1; j >= 0; j--) {
            int *cell = &longest[i * below + j];
            *cell = old[i] == new[j]        ? cell[below + 1] + 1
                    : cell[below] > cell[1] ? cell[below]
                                            : cell[1];
        }
    for (ptrdiff_t i = 0, j = 0; i < rows && j < columns;)
        if (old[i] == new[j])
            matcher->matches[after.begin + j++] = before.begin + i++;
        else if (longest[(i + 1) * below + j] >= longest[i * below + j + 1])
            i++;
        else
            j++;
    arena_destroy(arena);
}

static void count_uses(Matcher *matcher, Range before, Range after)
{
    for (ptrdiff_t j = after.begin; j < after.end; j++)
        *matcher->after[j] = (Text){0};
    for (ptrdiff_t j = after.begin; j < after.end; j++)
        matcher->after[j]->uses[1]++;
    for (ptrdiff_t i = before.begin; i < before.end; i++) {
        matcher->before[i]->uses[0]++;
        matcher->before[i]->place_before = i;
    }
}

// Matches as many of the lines that each side has once as are in the same order in both.
static bool match_unique(Matcher *matcher, Range before, Range after)
{
    count_uses(matcher, before, after);
    ptrdiff_t length = 0, count = after.end - after.begin;
    Text **lines = matcher->after + after.begin;
    ptrdiff_t *ends = NEW_ARRAY(matcher->scratch, ptrdiff_t, count); // of the best run, by length
    ptrdiff_t *previous = NEW_ARRAY(matcher->scratch, ptrdiff_t, count);
    for (ptrdiff_t j = 0; j < count; j++) {
        if (lines[j]->uses[0] != 1 || lines[j]->uses[1] != 1)
            continue;
        ptrdiff_t low = 0;
        for (ptrdiff_t high = length; low < high;) {
            ptrdiff_t middle = (low + high) / 2;
            if (lines[ends[middle]]->place_before < lines[j]->place_before)
                low = middle + 1;
            else
                high = middle;
        }
        previous[j] = low ? ends[low - 1] : NO_LINE;
        ends[low] = j;
        length += low == length;
    }
    for (ptrdiff_t j = length ? ends[length - 1] : NO_LINE; j != NO_LINE; j = previous[j])
        matcher->matches[after.begin + j] = lines[j]->place_before;
    return length > 0;
}

static void match_gap(Matcher *matcher, Range before, Range after, int depth)
{
    while (before.begin < before.end && after.begin < after.end &&
           matcher->before[before.begin] == matcher->after[after.begin])
        matcher->matches[after.begin++] = before.begin++;
    while (before.begin < before.end && after.begin < after.end &&
           matcher->before[before.end - 1] == matcher->after[after.end - 1])
        matcher->matches[--after.end] = --before.end;
    if (before.begin == before.end || after.begin == after.end)
        return;
    if (depth == MOST_DEPTH || !match_unique(matcher, before, after)) {
        match_in_full(matcher, before, after);
        return;
    }
    for (ptrdiff_t j = after.begin; j <= after.end; j++) {
        ptrdiff_t match = j < after.end ? matcher->matches[j] : before.end;
        if (match == NO_LINE)
            continue;
        match_gap(matcher, (Range){before.begin, match}, (Range){after.begin, j}, depth + 1);
        before.begin = match + 1;
        after.begin = j + 1;
    }
}

ptrdiff_t *match_lines(Arena *arena, StringList before, StringList after)
{
    Table texts = {.arena = arena_create()};
    Matcher matcher = {texts.arena, intern(&texts, before), intern(&texts, after),
                       NEW_ARRAY(arena, ptrdiff_t, after.count)};
    for (size_t j = 0; j < after.count; j++)
        matcher.matches[j] = NO_LINE;
    match_gap(&matcher, (Range){0, (ptrdiff_t)before.count}, (Range){0, (ptrdiff_t)after.count}, 0);
    arena_destroy(texts.arena);
    return matcher.matches;
}
