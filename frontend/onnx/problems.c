// Refusals. They are gathered by reason, so that one run lists all that stands in a model's way.
#include "frontend/onnx/importer.h"
#include "support/text.h"

#include <string.h>

enum { LONGEST_NAME = 200, MOST_PLACES = 8 };

const char *printable(Arena *arena, const char *text)
{
    return text ? text_made_safe(arena, arena_substring(arena, text, strnlen(text, LONGEST_NAME)),
                                 "")
                : "";
}

void refuse(Importer *importer, const char *format, ...)
{
    if (importer->has_failed) {
        *importer->has_failed = true;
        longjmp(*importer->failure, 1);
    }
    Arena *arena = importer->arena;
    va_list arguments;
    va_start(arguments, format);
    const char *text = arena_vformat(arena, format, arguments);
    va_end(arguments);

    Problem *problem = table_get_string(&importer->problems_by_text, text);
    if (!problem) {
        problem = NEW(arena, Problem);
        problem->text = text;
        table_put_string(&importer->problems_by_text, text, problem);
        LIST_PUSH(arena, importer->problems, problem);
    }
    if (importer->place)
        LIST_PUSH(arena, problem->places, importer->place);
    longjmp(*importer->failure, 1);
}

bool attempt(Importer *importer, const char *place, void (*work)(Importer *, void *), void *context)
{
    jmp_buf failure, *const outer_failure = importer->failure;
    const char *const outer_place = importer->place;
    const Origin outer_origin = importer->builder->origin;
    Node *const outer_guard = importer->guard;
    CheckList *const outer_postponed = importer->postponed;
    volatile bool done = false;
    importer->failure = &failure;
    importer->place = place;
    if (setjmp(failure) == 0) {
        work(importer, context);
        done = true;
    }
    importer->failure = outer_failure;
    importer->place = outer_place;
    importer->builder->origin = outer_origin;
    importer->guard = outer_guard;
    importer->postponed = outer_postponed;
    return done;
}

bool try_quietly(Importer *importer, void (*work)(Importer *, void *), void *context)
{
    bool has_failed = false, *outer = importer->has_failed;
    size_t requirement_count = importer->module->requirements.count,
           found_count = importer->found.count, selection_count = importer->selections.count;
    Function earlier = *importer->builder->function;
    earlier.assignments.items = arena_copy(importer->arena, earlier.assignments.items,
                                           earlier.assignments.count * sizeof(Assignment));
    earlier.assignments.capacity = earlier.assignments.count;
    importer->has_failed = &has_failed;
    attempt(importer, importer->place, work, context);
    importer->has_failed = outer;
    if (has_failed) {
        importer->module->requirements.count = requirement_count;
        importer->found.count = found_count;
        importer->selections.count = selection_count;
        importer->builder->function->assignments =
            earlier.assignments; // checks may use those sizes
    }
    return !has_failed;
}

static const char *problem_text(Arena *arena, const Problem *problem)
{
    Writer writer = {.arena = arena};
    FOR_EACH (place, problem->places) {
        if (place_index == MOST_PLACES) {
            writer_print(&writer, " and %zu more", problem->places.count - MOST_PLACES);
            break;
        }
        writer_print(&writer, "%s%s", place_index ? ", " : "", place);
    }
    writer_print(&writer, "%s%s", problem->places.count ? ": " : "", problem->text);
    return writer_text(&writer);
}

// Several problems are notes on one error, since only so many errors are shown.
bool report_problems(const Importer *importer, Diagnostics *diagnostics)
{
    Span span = importer->options->span;
    size_t count = importer->problems.count;
    FOR_EACH (warning, importer->warnings)
        report_warning(diagnostics, span, "%s: %s", importer->path, warning);
    if (count == 1) {
        report_error(diagnostics, span, "%s: %s", importer->path,
                     problem_text(importer->arena, importer->problems.items[0]));
    } else if (count > 1) {
        report_error(diagnostics, span, "%s cannot be imported, for %zu reasons", importer->path,
                     count);
        FOR_EACH (problem, importer->problems)
            report_note(diagnostics, (Span){0}, "%s", problem_text(importer->arena, problem));
    }
    return count == 0;
}
