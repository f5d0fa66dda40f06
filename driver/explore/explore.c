#include "driver/explore/explore.h"

#include "driver/sizes.h"
#include "support/embedded.h"
#include "support/text.h"

#include <string.h>

extern const EmbeddedFile explore_page_files[];
enum { PAGE_MARKUP, PAGE_STYLE, PAGE_SCRIPT };

json_t *safe_string(Arena *arena, const char *text)
{
    return text ? json_string(text_made_safe(arena, text, "\r\n\t")) : json_null();
}

// No text of the user's can end the element that holds the data, since it has no '<' left.
static void write_data(Writer *writer, const char *json)
{
    for (size_t length; *json; json += length + (json[length] != 0)) {
        length = strcspn(json, "<");
        writer_print(writer, "%.*s%s", (int)length, json, json[length] ? "\\u003c" : "");
    }
}

const char *explore_page(Context *context)
{
    Arena *arena = context->arena;
    const Options *options = &context->options;
    Survey survey;
    if (!survey_call(context, &survey))
        return NULL;
    json_t *page = json_hold(json_pack("{so ss sb ss}", "model",
                                       safe_string(arena, survey.driver.module->name), "device",
                                       options->device, "training", options->train, "sizes",
                                       sizes_text(arena, survey.size_names, survey.sizes)));
    describe_layers(page, &survey);
    describe_passes(page, &survey);
    bool described = describe_kernels(page, &survey);
    const char *json = json_text_as(arena, json_incref(page), JSON_COMPACT);
    json_let_go(page);
    if (!described)
        return NULL;

    Writer writer = {.arena = arena};
    writer_print(&writer, "%s<style>\n%s</style>\n<script id=\"data\" type=\"application/json\">",
                 explore_page_files[PAGE_MARKUP].text, explore_page_files[PAGE_STYLE].text);
    write_data(&writer, json);
    writer_print(&writer, "</script>\n<script>\n%s</script>\n",
                 explore_page_files[PAGE_SCRIPT].text);
    return writer_text(&writer);
}
