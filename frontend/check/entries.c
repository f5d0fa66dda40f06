// `entry NAME = [outputs]`: a further call that computes only some of the outputs.
#include "frontend/check/expander.h"

#include <string.h>

static bool check_name(Expander *expander, Name name)
{
    for (int kind = 0; kind < FUNCTION_KIND_COUNT; kind++)
        if (strcmp(name.text, function_name(kind)) == 0) {
            expander_error(
                expander, name.span,
                "an entry cannot be called '%s', which is one of the compiler's own functions",
                name.text);
            return false;
        }
    FOR_EACH (entry, expander->graph->entries)
        if (strcmp(name.text, entry.name) == 0) {
            expander_error(expander, name.span, "there is already an entry '%s'", name.text);
            report_note(expander->diagnostics, entry.span, "it is here");
            return false;
        }
    return true;
}

static Port *find_output(Expander *expander, const Expression *item)
{
    FOR_EACH (port, expander->graph->ports)
        if (item->kind == EXPRESSION_NAME && port->role == ROLE_OUTPUT &&
            strcmp(port->name, item->name.text) == 0)
            return port;
    if (evaluate(expander, item).kind != VALUE_ERROR) {
        expander_error(expander, item->span,
                       "an entry lists outputs, and this is not the name of one");
        report_help(expander->diagnostics, "declare it first, with 'output NAME = ...'");
    }
    return NULL;
}

void expand_entry(Expander *expander, const Statement *statement)
{
    const Expression *list = statement->value;
    if (list->items.count == 0)
        expander_error(expander, list->span, "an entry needs at least one output");
    if (!check_name(expander, statement->name))
        return;
    NamedEntry entry = {.name = statement->name.text, .span = statement->name.span};
    FOR_EACH (item, list->items) {
        Port *output = find_output(expander, item.value);
        FOR_EACH (earlier, entry.outputs)
            if (earlier == output)
                expander_error(expander, item.value->span, "'%s' is listed twice", output->name);
        if (output)
            LIST_PUSH(expander->arena, entry.outputs, output);
    }
    LIST_PUSH(expander->arena, expander->graph->entries, entry);
}
