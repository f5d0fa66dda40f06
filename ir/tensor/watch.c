#include "ir/tensor/watch.h"

#include <string.h>

static const char prefix[] = "watched value ";

const char *watched_output_name(Arena *arena, const char *value)
{
    return arena_format(arena, "%s%s", prefix, value);
}

const char *watched_value_name(const char *output)
{
    return strncmp(output, prefix, strlen(prefix)) == 0 ? output + strlen(prefix) : NULL;
}

void add_watched_output(Builder *builder, const char *name, Node *value)
{
    const char *output = watched_output_name(builder->module->arena, name);
    if (module_find_variable(builder->module, output))
        return;
    Variable *variable =
        module_add_variable(builder->module, output, ROLE_OUTPUT, value->element, value->shape);
    variable->span = value->origin.span;
    build_assign(builder, variable, value);
}
