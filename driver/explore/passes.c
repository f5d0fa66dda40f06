// The page's IR. Most lines outlast many passes, so each is stored once, and a text is their
// numbers.
#include "driver/explore/explore.h"

#include "support/diff.h"

typedef struct {
    Arena *arena;
    json_t *lines, *texts;
    Table line_numbers;
    Table text_numbers; // by the text of a section
} Pool;

static json_t *line_number(Pool *pool, const char *line)
{
    json_t *number = table_get_string(&pool->line_numbers, line);
    if (number)
        return json_incref(number);
    table_put_string(&pool->line_numbers, line,
                     number = json_integer((json_int_t)json_array_size(pool->lines)));
    json_array_append_new(pool->lines, safe_string(pool->arena, line));
    return number;
}

static size_t *add_text(Pool *pool, StringList lines)
{
    size_t *number = NEW(pool->arena, size_t);
    *number = json_array_size(pool->texts);
    json_t *text = json_array();
    FOR_EACH (line, lines)
        json_array_append_new(text, line_number(pool, line));
    json_array_append_new(pool->texts, text);
    return number;
}

// Its text, which of those lines are new, and how many went.
static json_t *section_json(Pool *pool, const Version *version, const Section *section)
{
    Arena *scratch = arena_create();
    const Section *before = section_before(version, section);
    Comparison comparison = compare_sections(scratch, before, section);
    size_t *number = before && !comparison.added && !comparison.removed
                         ? table_get_pointer(&pool->text_numbers, before->text)
                         : NULL;
    if (!number)
        number = add_text(pool, comparison.after);
    table_put_pointer(&pool->text_numbers, section->text, number);
    json_t *added = json_array();
    for (size_t i = 0; i < comparison.after.count; i++)
        if (comparison.matches[i] == NO_LINE)
            json_array_append_new(added, json_integer((json_int_t)i));
    arena_destroy(scratch);
    return json_pack("{sI so sI}", "text", (json_int_t)*number, "added", added, "removed",
                     (json_int_t)comparison.removed);
}

// The functions of the call that the page is about, until there are plans for them.
static bool is_shown(const Survey *survey, const Version *version, const Section *section)
{
    const Function *function =
        module_find_function(survey->target.program->module, section->function);
    bool infers =
        function && (function_is_inference(function->kind) || function->kind == FUNCTION_PREPARE);
    return section->kind == LIST_LAST(version->sections).kind &&
           infers != survey->driver.context->options.train;
}

void describe_passes(json_t *page, const Survey *survey)
{
    Arena *arena = survey->driver.context->arena;
    Pool pool = {arena, json_array(), json_array(), {.arena = arena}, {.arena = arena}};
    json_t *passes = json_array();
    FOR_EACH (version, survey->driver.passes.history->versions) {
        json_t *sections = json_array();
        FOR_EACH (section, version->sections)
            if (is_shown(survey, version, &section))
                json_array_append_new(sections, section_json(&pool, version, &section));
        json_array_append_new(passes,
                              json_pack("{ss so}", "name", version->pass, "sections", sections));
    }
    json_object_set_new(page, "lines", pool.lines);
    json_object_set_new(page, "texts", pool.texts);
    json_object_set_new(page, "passes", passes);
}
