#include "ir/text/history.h"

#include "ir/text/text.h"
#include "support/diff.h"

#include <string.h>

bool history_wants(const History *history, const char *pass)
{
    return history &&
           (!history->pass || history->form != DUMP_WHOLE || strcmp(history->pass, pass) == 0);
}

// Keeps the text, and drops the pieces that it was made from.
static Section finish_section(Arena *arena, SectionKind kind, const char *function, Writer *writer)
{
    Section section = {kind, function, arena_string(arena, writer_text(writer))};
    arena_destroy(writer->arena);
    return section;
}

SectionList module_sections(Arena *arena, const Module *module)
{
    SectionList sections = {0};
    Writer writer = {.arena = arena_create()};
    declarations_print(&writer, module);
    LIST_PUSH(arena, sections, finish_section(arena, SECTION_DECLARATIONS, "", &writer));
    writer = (Writer){.arena = arena_create()};
    layers_print(&writer, module);
    LIST_PUSH(arena, sections, finish_section(arena, SECTION_LAYERS, "", &writer));
    FOR_EACH (function, module->functions) {
        writer = (Writer){.arena = arena_create()};
        function_print(&writer, function);
        LIST_PUSH(arena, sections,
                  finish_section(arena, SECTION_FUNCTION, function->name, &writer));
    }
    return sections;
}

Section plan_section(Arena *arena, const Module *module, const Plan *plan)
{
    Writer writer = {.arena = arena}; // the names of its axes stay in the pool of sizes
    plan_print(&writer, module, plan);
    return (Section){SECTION_PLAN, plan->name, writer_text(&writer)};
}

void history_add(History *history, const char *pass, const char *target, SectionList sections)
{
    Version *version = NEW(history->arena, Version);
    *version = (Version){pass, target, .sections = sections};
    FOR_EACH (earlier, history->versions)
        if (!earlier->target || (target && strcmp(earlier->target, target) == 0))
            version->previous = earlier;
    LIST_PUSH(history->arena, history->versions, version);
}

static const Section *find_section(const Version *version, const Section *like)
{
    for (size_t i = 0; version && i < version->sections.count; i++) {
        const Section *section = &version->sections.items[i];
        if (section->kind == like->kind && strcmp(section->function, like->function) == 0)
            return section;
    }
    return NULL;
}

const Section *section_before(const Version *version, const Section *section)
{
    return find_section(version->previous, section);
}

Comparison compare_sections(Arena *arena, const Section *before, const Section *after)
{
    Comparison comparison = {split_lines(arena, before ? before->text : ""),
                             .after = split_lines(arena, after->text)};
    if (comparison.before.count && comparison.after.count && after->kind == SECTION_PLAN)
        comparison.before.items[0] = comparison.after.items[0];
    comparison.matches = match_lines(arena, comparison.before, comparison.after);
    for (size_t i = 0; i < comparison.after.count; i++)
        comparison.added += comparison.matches[i] == NO_LINE;
    comparison.removed = comparison.before.count - (comparison.after.count - comparison.added);
    return comparison;
}

// ---- Printing ----

static bool is_chosen(const History *history, const Section *section)
{
    return !history->function || strcmp(history->function, section->function) == 0;
}

static void print_heading(Writer *writer, const Version *version, bool is_first)
{
    writer_print(writer, "%s# After %s%s%s", is_first ? "" : "\n", version->pass,
                 version->target ? ", for " : "", version->target ? version->target : "");
}

typedef struct {
    size_t added, removed;
} Tally;

static Tally print_differences(Writer *writer, History *history, const Version *version)
{
    Tally tally = {0};
    SectionList sections = {0};
    FOR_EACH (section, version->sections)
        LIST_PUSH(writer->arena, sections, section);
    if (version->previous)
        FOR_EACH (section, version->previous->sections)
            if (!find_section(version, &section))
                LIST_PUSH(writer->arena, sections, (Section){section.kind, section.function, ""});

    FOR_EACH (section, sections) {
        const Section *before = section_before(version, &section);
        if (section.kind == SECTION_LAYERS || !is_chosen(history, &section) ||
            (before && strcmp(before->text, section.text) == 0))
            continue;
        Comparison comparison = compare_sections(writer->arena, before, &section);
        tally.added += comparison.added;
        tally.removed += comparison.removed;
        if (history->form == DUMP_DIFF)
            print_diff(writer, &comparison);
        else
            print_changes(writer, &comparison, version->pass, &history->patterns);
    }
    return tally;
}

void history_print(Writer *writer, History *history)
{
    history->patterns.arena = history->arena;
    bool after_no_change = false;
    for (; history->printed < history->versions.count; history->printed++) {
        const Version *version = history->versions.items[history->printed];
        bool is_first = history->pass ? !writer->length : !history->printed;
        if (history->pass && strcmp(history->pass, version->pass) != 0)
            continue;
        if (history->form == DUMP_WHOLE) {
            print_heading(writer, version, is_first);
            writer_blank_line(writer);
            FOR_EACH (section, version->sections)
                writer_append(writer, is_chosen(history, &section) ? section.text : "");
            continue;
        }
        Writer body = {.arena = arena_create()};
        Tally tally = print_differences(&body, history, version);
        bool changed = tally.added || tally.removed;
        print_heading(writer, version, is_first || (after_no_change && !changed));
        if (changed)
            writer_line(writer, ": %zu line%s added, %zu removed", tally.added,
                        tally.added == 1 ? "" : "s", tally.removed);
        else
            writer_line(writer, ": no change");
        writer_append(writer, writer_text(&body));
        arena_destroy(body.arena);
        after_no_change = !changed;
    }
}
