// The layer graph in graphviz's language. Layers that follow one another in one launch share a
// card. A frame around a whole launch would keep its branches from lying beside those of the
// others.
#include "frontend/graph/graph.h"
#include "ir/tensor/window_text.h"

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
    const char *window;    // or NULL
    int reader_count;
    Box *head, *next; // on its card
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

// By the name that site_unique_name gave it, or NULL.
static Box *box_named(Drawing *drawing, const char *name)
{
    size_t id = name && isdigit((unsigned char)*name) ? strtoul(name, NULL, 10) : SIZE_MAX;
    return id < drawing->graph->layers.count ? box_of(drawing, drawing->graph->layers.items[id])
                                             : NULL;
}

static void assign_launches(Drawing *drawing, LaunchList launches)
{
    FOR_EACH (names, launches)
        FOR_EACH (name, names)
            if (box_named(drawing, name))
                add_launch(drawing->graph->arena, box_named(drawing, name), names_index + 1);
}

static void find_windows(Drawing *drawing)
{
    const Function *run = module_function(graph_lower_for_drawing(drawing->graph), FUNCTION_RUN);
    FOR_EACH (node, run->nodes) {
        Box *box = box_named(drawing, node->origin.layer);
        // The nodes of an ONNX model within this one have longer names, and many windows.
        if (box && !box->window &&
            strcmp(node->origin.layer, site_unique_name(drawing->graph->arena, box->site)) == 0)
            box->window = window_text(drawing->graph->arena, node);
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

// A box goes under its one source, if it is that one's only reader.
static void stack_cards(Drawing *drawing)
{
    FOR_EACH (port, drawing->graph->ports)
        box_of(drawing, port->layer)->reader_count += port->role == ROLE_OUTPUT;
    FOR_EACH (box, drawing->boxes)
        FOR_EACH (source, box->sources)
            source->reader_count++;
    FOR_EACH (box, drawing->boxes) {
        Box *source = box->sources.count == 1 ? box->sources.items[0] : NULL;
        bool follows = source && source->head && source->reader_count == 1 &&
                       source->launch == box->launch && source->infers == box->infers &&
                       !source->site->last->port;
        box->head = follows ? source->head : box;
        if (follows)
            source->next = box;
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

// Dark enough for white text. Neighbours in this list are far apart in hue.
static const char *launch_colour(size_t launch)
{
    static const char *const colours[] = {"#1d4ed8", "#b45309", "#047857", "#be185d",
                                          "#0e7490", "#7e22ce", "#4d7c0f", "#b91c1c"};
    return launch ? colours[(launch - 1) % COUNT_OF(colours)] : "#6b7280";
}

static const char *type_text(const Drawing *drawing, const Type *type)
{
    return arena_format(drawing->graph->arena, "%s%s%s %s", kind_name(type->kind),
                        type->indices ? " i32" : "", type->mask ? " masked" : "",
                        type_shape_text(drawing->graph, type));
}

// A line of small print, unless `text` is NULL.
static void draw_detail(Drawing *drawing, const char *text)
{
    if (text)
        writer_print(drawing->writer, " <br/><font point-size=\"9\">%s</font>",
                     escaped(drawing->graph->arena, text));
}

static void open_card(Drawing *drawing, const char *identifier, size_t launch)
{
    Writer *writer = drawing->writer;
    writer_print(writer,
                 "%s [label=<<table border=\"1\" color=\"%s\" cellborder=\"0\" cellspacing=\"0\" "
                 "cellpadding=\"3\">",
                 identifier, launch_colour(launch));
    if (launch)
        writer_print(writer,
                     "<tr><td bgcolor=\"%s\" cellpadding=\"1\"><font color=\"white\" "
                     "point-size=\"9\">launch %zu</font></td></tr>",
                     launch_colour(launch), launch);
}

static void open_row(Drawing *drawing, const char *colour, const char *title, const char *name)
{
    Arena *arena = drawing->graph->arena;
    writer_print(drawing->writer, "<tr><td bgcolor=\"%s\"><b>%s</b> %s", colour,
                 escaped(arena, title), escaped(arena, name));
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

// A type is left out if the row above has it too.
static void draw_card(Drawing *drawing, const Box *head)
{
    Arena *arena = drawing->graph->arena;
    open_card(drawing, arena_format(arena, "layer%d", head->site->last->id), head->launch);
    const char *above = "";
    for (const Box *box = head; box; box = box->next) {
        const Site *site = box->site;
        const char *type = type_text(drawing, &site->last->type);
        writer_append(drawing->writer, box == head ? "" : "<hr/>");
        open_row(drawing, site->inserted ? "#fed7aa" : kind_colour(site->last->type.kind),
                 site->inserted ? arena_format(arena, "%s (inserted)", site->title) : site->title,
                 label_path(arena, site->label));
        draw_detail(drawing, box->window);
        draw_detail(drawing, strcmp(type, above) == 0 ? NULL : type);
        draw_detail(drawing, box->infers || box == head ? remark_on(arena, box) : NULL);
        writer_append(drawing->writer, "</td></tr>");
        above = type;
    }
    writer_line(drawing->writer, "</table>>]");
}

static void draw_edges(Drawing *drawing, const Box *head)
{
    FOR_EACH (source, head->sources) {
        bool is_fused = head->launch && source->launch == head->launch;
        writer_line(drawing->writer, "layer%d -> layer%d [color=\"%s\"%s]",
                    source->head->site->last->id, head->site->last->id,
                    launch_colour(is_fused ? head->launch : 0),
                    is_fused       ? ", penwidth=2"
                    : head->infers ? ""
                                   : ", style=dotted");
    }
}

static void draw_outputs(Drawing *drawing)
{
    FOR_EACH (port, drawing->graph->ports) {
        if (port->role != ROLE_OUTPUT)
            continue;
        open_card(drawing, arena_format(drawing->graph->arena, "output%zu", port_index), 0);
        open_row(drawing, kind_colour(port->layer->type.kind), "output", port->name);
        draw_detail(drawing, type_text(drawing, &port->layer->type));
        writer_line(drawing->writer, "</td></tr></table>>]");
        writer_line(drawing->writer, "layer%d -> output%zu",
                    box_of(drawing, port->layer)->head->site->last->id, port_index);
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
    find_windows(&drawing);
    stack_cards(&drawing);

    writer_open_block(writer, "digraph model");
    writer_line(writer, "graph [fontname=Helvetica, ranksep=0.3, labelloc=t, pad=0.2]");
    writer_line(writer, "label=<<b>%s</b>: inference on %s in %zu launch%s>",
                escaped(arena, graph->name), device, launches.count,
                launches.count == 1 ? "" : "es");
    writer_line(writer, "node [shape=plain, fontname=Helvetica, fontsize=11]");
    writer_line(writer, "edge [color=\"%s\", arrowsize=0.7]", launch_colour(0));
    FOR_EACH (box, drawing.boxes)
        if (box->head == box)
            draw_card(&drawing, box);
    FOR_EACH (box, drawing.boxes)
        if (box->head == box)
            draw_edges(&drawing, box);
    draw_outputs(&drawing);
    writer_close_block(writer);
}
