// Gives a model further outputs: the values that --watch names, or those of all its layers.
#pragma once

#include "driver/context.h"
#include "frontend/frontend.h"

typedef struct {
    const char *name;
    const char *path; // or NULL, for a summary
} Watch;

// Of NAME or NAME=FILE.
Watch parse_watch(Arena *arena, const char *argument);
StringList watched_names(const Context *context);

// Each name is looked for first in the front end, and then among the module's values and weights.
bool watch_in_graph(Context *context, Graph *graph);
// `graph` is the one that the module came from, or NULL.
bool watch_in_module(Context *context, Module *module, const Graph *graph);

// The names that dumps give the function's values, by id, without quotes around them.
const char **plain_node_names(Arena *arena, const Function *function);
