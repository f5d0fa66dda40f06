#include "driver/inspect/watch.h"

#include "ir/tensor/watch.h"
#include "ir/text/text.h"

#include <string.h>

Watch parse_watch(Arena *arena, const char *argument)
{
    const char *equals = strchr(argument, '=');
    return equals
               ? (Watch){arena_substring(arena, argument, (size_t)(equals - argument)), equals + 1}
               : (Watch){argument, NULL};
}

StringList watched_names(const Context *context)
{
    StringList names = {0};
    FOR_EACH (argument, context->options.watches)
        add_layer(context->arena, &names, parse_watch(context->arena, argument).name);
    return names;
}

bool watch_in_graph(Context *context, Graph *graph)
{
    int errors_before = context->diagnostics.error_count;
    StringList names = watched_names(context);
    FOR_EACH (name, names)
        graph_watch(graph, name, watched_output_name(context->arena, name), context->options.entry,
                    &context->diagnostics);
    return context->diagnostics.error_count == errors_before;
}

const char **plain_node_names(Arena *arena, const Function *function)
{
    const char **names = name_nodes(arena, function);
    FOR_EACH (node, function->nodes) {
        const char *name = names[node->id];
        const char *end = name && *name == '"' ? strrchr(name, '"') : NULL;
        if (end)
            names[node->id] =
                arena_format(arena, "%.*s%s", (int)(end - name - 1), name + 1, end + 1);
        else if (node->variable)
            names[node->id] = node->variable->name;
    }
    return names;
}

// As in a dump, % asks for a value and @ for a variable.
static Node *find_node(const Function *function, const char **names, const char *name)
{
    FOR_EACH (node, function->nodes) {
        bool has_mark = *name == (node->variable ? '@' : '%');
        if (names[node->id] && strcmp(names[node->id], name + has_mark) == 0)
            return node;
    }
    return NULL;
}

static bool report_unknown(Context *context, const char *name, const Graph *graph,
                           const Function *function, const char **names)
{
    StringList known = graph ? graph_value_names(graph) : (StringList){0};
    FOR_EACH (node, function->nodes)
        if (names[node->id])
            LIST_PUSH(context->arena, known, names[node->id]);
    misuse(context, "--watch: the model has no value called '%s'", name);
    if (!report_suggestion(&context->diagnostics, name, known))
        report_help(&context->diagnostics, "%s--dump-ir=lower lists the operations",
                    graph ? "nnc check lists the layers, and " : "");
    return false;
}

static bool is_layer_result(const Node *node, const char *name)
{
    const char *layer = node->origin.layer;
    return name && layer && !node->variable && strcspn(name, "'") == strlen(layer) &&
           strncmp(name, layer, strlen(layer)) == 0;
}

bool watch_in_module(Context *context, Module *module, const Graph *graph)
{
    const Options *options = &context->options;
    if (!options->watches.count && !options->watches_layers)
        return true;
    Function *function = options->entry ? module_find_function(module, options->entry) : NULL;
    if (!function || function->kind != FUNCTION_RUN) // a wrong entry is reported later
        function = module_function(module, FUNCTION_RUN);
    if (!function || module->plans.count)
        return misuse(context, "'%s' has %s, so its values cannot be watched", options->path,
                      function ? "kernels already" : "no function `run`");
    Builder builder = {.module = module, .function = function};
    const char **names = plain_node_names(context->arena, function);
    if (options->watches_layers)
        FOR_EACH (node, function->nodes)
            if (is_layer_result(node, names[node->id]))
                add_watched_output(&builder, names[node->id], node);

    StringList watched = watched_names(context);
    FOR_EACH (name, watched) {
        if (module_find_variable(module, watched_output_name(context->arena, name)))
            continue;
        Node *node = find_node(function, names, name);
        if (!node)
            return report_unknown(context, name, graph, function, names);
        add_watched_output(&builder, name, node);
    }
    return true;
}
