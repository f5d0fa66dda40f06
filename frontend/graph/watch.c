// Finds a value by the name that the model or its layer table gives it, and makes it an output.
#include "frontend/graph/graph.h"

#include <string.h>

typedef struct {
    const char *name;
    Layer *layer;
} Candidate;

typedef LIST(Candidate) CandidateList;

// A later value of a name that is taken gets 'N, as in a dump.
static void add_candidate(Arena *arena, CandidateList *candidates, Table *counts, Candidate added)
{
    if (added.layer->type.kind == KIND_TERM)
        return;
    int *count = table_get_string(counts, added.name);
    if (!count)
        table_put_string(counts, added.name, count = NEW(arena, int));
    if (++*count > 1)
        added.name = arena_format(arena, "%s'%d", added.name, *count);
    LIST_PUSH(arena, *candidates, added);
}

// Statements come first, and so hide layers of the same name.
static CandidateList list_candidates(const Graph *graph)
{
    Arena *arena = graph->arena;
    CandidateList candidates = {0};
    Table counts = {.arena = arena};
    FOR_EACH (value, graph->named_values) {
        const char *scope = label_path(arena, value.scope);
        const char *name = arena_format(arena, "%s%s%s", scope, *scope ? "." : "", value.name);
        add_candidate(arena, &candidates, &counts, (Candidate){name, value.layer});
    }
    counts = (Table){.arena = arena};
    FOR_EACH (layer, graph->layers)
        if (layer == layer->site->last)
            add_candidate(arena, &candidates, &counts,
                          (Candidate){site_name(arena, layer->site), layer});
    return candidates;
}

StringList graph_value_names(const Graph *graph)
{
    CandidateList candidates = list_candidates(graph);
    StringList names = {0};
    FOR_EACH (candidate, candidates)
        LIST_PUSH(graph->arena, names, candidate.name);
    return names;
}

static void add_output(Graph *graph, Layer *layer, const char *name, const char *entry)
{
    Kind kind = layer->type.kind;
    Port *port = NEW(graph->arena, Port);
    *port = (Port){name, ROLE_OUTPUT, layer->site->span, layer,
                   .channels_last = kind == KIND_RNN || kind == KIND_STEP};
    LIST_PUSH(graph->arena, graph->ports, port);
    for (size_t i = 0; entry && i < graph->entries.count; i++)
        if (strcmp(graph->entries.items[i].name, entry) == 0)
            LIST_PUSH(graph->arena, graph->entries.items[i].outputs, port);
}

bool graph_watch(Graph *graph, const char *name, const char *output, const char *entry,
                 Diagnostics *diagnostics)
{
    CandidateList candidates = list_candidates(graph);
    FOR_EACH (candidate, candidates) {
        if (strcmp(candidate.name, name) != 0)
            continue;
        const Port *target = candidate.layer->target;
        if (target)
            report_error(diagnostics, candidate.layer->site->span,
                         "'%s' depends on the target '%s', which is there only in training", name,
                         target->name);
        else
            add_output(graph, candidate.layer, output, entry);
        return true;
    }
    return false;
}
