// The layer graph in graphviz's language: a box for each row of the layer table, inside a frame for
// each launch.
#include "frontend/graph/graph.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

typedef struct Box Box;
struct Box {
    const Site *site;
    LIST(Box *) sources;
    bool infers;           // an output depends on it
    bool is_view;          // no launch names it
    LIST(size_t) launches; // that compute some of it, from 1
    size_t launch;         // the one that it is drawn in, or 0
};

typedef struct {
    Writer *writer;
    const Graph *graph;
    LIST(Box *) boxes;
    Table boxes_by_site;
} Drawing;

// Two calls of one function in a statement have the same name, so this starts with a layer's id.
const char *site_unique_name(Arena *arena, const Site *site)
{
    return arena_format(arena, "%d.%s", site->last->id, site_name(arena, site));
}

Module *graph_lower_for_drawing(const Graph *graph)
{
    Graph copy = *graph;
    copy.options.inference_only = true;
    copy.has_unique_origins = true;
    return graph_lower(&copy);
}

static Box *box_of(Drawing *drawing, const Layer *layer)
{
    Arena *arena = drawing->graph->arena;
    Box *box = table_get_pointer(&drawing->boxes_by_site, layer->site);
    if (box)
        return box;
    box = NEW(arena, Box);
    box->site = layer->site;
    table_put_pointer(&drawing->boxes_by_site, layer->site, box);
    LIST_PUSH(arena, drawing->boxes, box);
    return box;
}

static void connect(Drawing *drawing, const Layer *from, const Layer *to)
{
    Box *source = box_of(drawing, from), *box = box_of(drawing, to);
    FOR_EACH (known, box->sources)
        if (known == source)
            return;
    if (source != box)
        LIST_PUSH(drawing->graph->arena, box->sources, source);
}

static void collect_boxes(Drawing *drawing)
{
    const Graph *graph = drawing->graph;
    const bool *needed = find_needed_in(graph, graph_outputs(graph), PHASE_INFERENCE);
    FOR_EACH (layer, graph->layers) {
        box_of(drawing, layer)->infers |= needed[layer->id];
        FOR_EACH (operand, layer->operands)
            connect(drawing, operand, layer);
        if (layer->successor)
            connect(drawing, layer->successor, layer);
    }
}

static void add_launch(Arena *arena, Box *box, size_t launch)
{
    if (box->launches.count == 0 || LIST_LAST(box->launches) != launch)
        LIST_PUSH(arena, box->launches, launch);
    box->launch = box->launches.items[0];
}

static void assign_launches(Drawing *drawing, LaunchList launches)
{
    FOR_EACH (names, launches)
        FOR_EACH (name, names) {
            size_t id = strtoul(name, NULL, 10);
            if (isdigit((unsigned char)*name) && id < drawing->graph->layers.count)
                add_launch(drawing->graph->arena, box_of(drawing, drawing->graph->layers.items[id]),
                           names_index + 1);
        }
}

// One part of a concat may be copied long before the last is computed.
static void delay_merges(Drawing *drawing)
{
    FOR_EACH (box, drawing->boxes)
        FOR_EACH (source, box->sources) {
            bool feeds_back = source->site->last->is_recurrent;
            if (box->launch && box->launch < source->launch && !feeds_back)
                box->launch = source->launch;
        }
}

// A view has no work of its own, and happens as its first reader loads it.
static void place_views(Drawing *drawing)
{
    FOR_EACH_REVERSED (box, drawing->boxes)
        FOR_EACH (source, box->sources) {
            bool is_earlier = !source->launch || (source->is_view && box->launch < source->launch);
            if (box->launch && is_earlier && source->sources.count > 0) {
                source->launch = box->launch;
                source->is_view = true;
            }
        }
}

// For an HTML-like label.
static const char *escaped(Arena *arena, const char *text)
{
    Writer writer = {.arena = arena};
    for (; *text; text++)
        if (*text == '\\') // graphviz would put the node's name for \N
            writer_append(&writer, "\\\\");
        else
            writer_print(&writer, strchr("<>&\"", *text) ? "&#%d;" : "%c", *text);
    return writer_text(&writer);
}

static const char *kind_colour(Kind kind)
{
    switch (kind) {
    case KIND_SCALAR:
    case KIND_TENSOR:
    case KIND_TERM:
        break;
    case KIND_FF:
    case KIND_STEP:
        return "#dbeafe";
    case KIND_RNN:
        return "#dcfce7";
    case KIND_CNN:
    case KIND_CNN3D:
        return "#fae8ff";
    }
    return "#f3f4f6";
}

// Leaves the list of attributes open.
static void draw_label(Drawing *drawing, const char *title, const char *name, const Type *type,
                       const char *remark)
{
    Arena *arena = drawing->graph->arena;
    Writer *writer = drawing->writer;
    writer_print(writer, "[label=<<b>%s</b> %s<br/>", escaped(arena, title), escaped(arena, name));
    writer_print(writer, "%s%s%s %s", kind_name(type->kind), type->indices ? " i32" : "",
                 type->mask ? " masked" : "",
                 escaped(arena, type_shape_text(drawing->graph, type)));
    if (remark)
        writer_print(writer, "<br/><i>%s</i>", remark);
    writer_print(writer, ">, fillcolor=\"%s\"", kind_colour(type->kind));
}

static const char *remark_on(Arena *arena, const Box *box)
{
    if (!box->infers)
        return "not used in inference";
    Writer remark = {.arena = arena};
    FOR_EACH (launch, box->launches)
        if (launch != box->launch)
            writer_print(&remark, "%s %zu", remark.length ? "," : "also in launch", launch);
    return remark.length ? writer_text(&remark) : NULL;
}

static void draw_box(Drawing *drawing, const Box *box)
{
    Arena *arena = drawing->graph->arena;
    const Site *site = box->site;
    const char *title =
        site->inserted ? arena_format(arena, "%s (inserted)", site->title) : site->title;
    writer_print(drawing->writer, "layer%d ", site->last->id);
    draw_label(drawing, title, label_path(arena, site->label), &site->last->type,
               remark_on(arena, box));
    if (site->inserted)
        writer_append(drawing->writer, ", style=\"filled,dashed\", color=\"#c2410c\", penwidth=2");
    else if (site->last->port)
        writer_append(drawing->writer, ", style=filled, penwidth=2");
    writer_line(drawing->writer, "]");
}

static void draw_boxes(Drawing *drawing, size_t launch)
{
    FOR_EACH (box, drawing->boxes)
        if (box->launch == launch)
            draw_box(drawing, box);
}

static void draw_outputs(Drawing *drawing)
{
    FOR_EACH (port, drawing->graph->ports) {
        if (port->role != ROLE_OUTPUT)
            continue;
        writer_print(drawing->writer, "output%zu ", port_index);
        draw_label(drawing, "output", port->name, &port->layer->type, NULL);
        writer_line(drawing->writer, ", style=filled, penwidth=2]");
        writer_line(drawing->writer, "layer%d -> output%zu", port->layer->site->last->id,
                    port_index);
    }
}

void graph_draw(Writer *writer, const Graph *graph, LaunchList launches, const char *device)
{
    Arena *arena = graph->arena;
    Drawing drawing = {writer, graph, .boxes_by_site.arena = arena};
    collect_boxes(&drawing);
    assign_launches(&drawing, launches);
    delay_merges(&drawing);
    place_views(&drawing);

    writer_open_block(writer, "digraph model");
    writer_line(writer,
                "graph [fontname=Helvetica, newrank=true, ranksep=0.3, labelloc=t, pad=0.2]");
    writer_line(writer, "label=<<b>%s</b>: inference on %s in %zu launch%s>",
                escaped(arena, graph->name), device, launches.count,
                launches.count == 1 ? "" : "es");
    writer_line(writer, "node [shape=box, style=\"filled,rounded\", color=\"#374151\", "
                        "fontname=Helvetica, fontsize=11]");
    writer_line(writer, "edge [color=\"#374151\", arrowsize=0.7]");
    draw_boxes(&drawing, 0);
    for (size_t launch = 1; launch <= launches.count; launch++) {
        writer_open_block(writer, "subgraph cluster_%zu", launch);
        writer_line(writer,
                    "graph [label=\"launch %zu\", labeljust=l, fontsize=10, "
                    "style=\"filled,rounded\", fillcolor=\"#fefce8\", color=\"#ca8a04\"]",
                    launch);
        draw_boxes(&drawing, launch);
        writer_close_block(writer);
    }
    FOR_EACH (box, drawing.boxes)
        FOR_EACH (source, box->sources)
            writer_line(writer, "layer%d -> layer%d%s", source->site->last->id, box->site->last->id,
                        box->infers ? "" : " [style=dotted]");
    draw_outputs(&drawing);
    writer_close_block(writer);
}
