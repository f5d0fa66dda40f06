// The layer table of `nnc check`.
#include "frontend/graph/graph.h"

#include <string.h>

// A power of ten between these stands in for each run-time length when FLOPs are counted.
enum { LEAST_EXTENT = 100, MOST_EXTENT = 1000000000 };
enum { NAME, LAYER, KIND, EXTENTS, PARAMETERS, FLOPS, COLUMN_COUNT };

typedef struct {
    const char *cells[COLUMN_COUNT];
} Row;

typedef LIST(Row) RowList;

typedef struct {
    int64_t trained, fixed;
    double flops;
} Cost;

typedef struct {
    const Graph *graph;
    int64_t extent;
} Sample;

static int64_t sample_value(const Symbol *symbol, void *context)
{
    const Sample *sample = context;
    return symbol == sample->graph->batch ? 1 : sample->extent;
}

static bool leaves_a_layer_empty(Sample *sample)
{
    FOR_EACH (layer, sample->graph->layers)
        for (int d = 0; d < layer->type.shape.rank; d++)
            if (size_evaluate(layer->type.shape.extents[d], sample_value, sample) < 1)
                return true;
    return false;
}

// The least that is long enough for every window.
static Sample choose_sample(const Graph *graph)
{
    Sample sample = {graph, LEAST_EXTENT};
    while (sample.extent < MOST_EXTENT && leaves_a_layer_empty(&sample))
        sample.extent *= 10;
    return sample;
}

static void add_cost(Cost *cost, Sample sample, const Layer *layer)
{
    const Parameter *parameter = layer->parameter;
    if (parameter && !parameter->is_shared && parameter->role != ROLE_CONSTANT)
        *(parameter->role == ROLE_PARAMETER ? &cost->trained : &cost->fixed) +=
            shape_count(sample.graph->sizes, &parameter->shape)->constant;
    int64_t flops = layer->flops && !layer->is_training_only
                        ? size_evaluate(layer->flops, sample_value, &sample)
                        : 0;
    cost->flops += flops > 0 ? (double)flops : 0;
}

// "46,400"
static const char *grouped(Arena *arena, double number)
{
    const char *digits = arena_format(arena, "%.0f", number);
    size_t length = strlen(digits);
    Writer text = {.arena = arena};
    for (size_t i = 0; i < length; i++)
        writer_print(&text, "%s%c", i > 0 && (length - i) % 3 == 0 ? "," : "", digits[i]);
    return writer_text(&text);
}

static Row make_row(const Graph *graph, const char *name, const char *function, const Type *type,
                    Cost cost)
{
    Arena *arena = graph->arena;
    return (Row){{
        [NAME] = name,
        [LAYER] = function,
        [KIND] = arena_format(arena, "%s%s%s", kind_name(type->kind), type->indices ? " i32" : "",
                              type->mask ? " masked" : ""),
        [EXTENTS] = type_shape_text(graph, type),
        [PARAMETERS] = cost.trained ? grouped(arena, (double)cost.trained) : "",
        [FLOPS] = cost.flops > 0 ? grouped(arena, cost.flops) : "",
    }};
}

static RowList collect_rows(const Graph *graph, Sample sample, Cost *total)
{
    Arena *arena = graph->arena;
    RowList rows = {0};
    LIST_PUSH(arena, rows, (Row){{"name", "layer", "kind", "shape", "parameters", "FLOPs"}});
    Table costs = {.arena = arena};
    FOR_EACH (layer, graph->layers) {
        const Site *site = layer->site;
        Cost *cost = table_get_pointer(&costs, site);
        if (!cost) {
            cost = NEW(arena, Cost);
            table_put_pointer(&costs, site, cost);
        }
        add_cost(cost, sample, layer);
        add_cost(total, sample, layer);
        const char *function =
            site->inserted ? arena_format(arena, "%s (inserted)", site->title) : site->title;
        if (layer == site->last)
            LIST_PUSH(arena, rows,
                      make_row(graph, site_name(arena, site), function, &layer->type, *cost));
    }
    FOR_EACH (port, graph->ports)
        if (port->role == ROLE_OUTPUT)
            LIST_PUSH(arena, rows,
                      make_row(graph, port->name, "output", &port->layer->type, (Cost){0}));
    return rows;
}

static void print_rows(Writer *writer, RowList rows)
{
    int widths[COLUMN_COUNT] = {0};
    FOR_EACH (row, rows)
        for (int column = 0; column < COLUMN_COUNT; column++)
            if ((int)strlen(row.cells[column]) > widths[column])
                widths[column] = (int)strlen(row.cells[column]);

    FOR_EACH (row, rows) {
        int last = COLUMN_COUNT - 1;
        while (last > EXTENTS && !*row.cells[last])
            last--;
        for (int column = 0; column <= last; column++) {
            int left_aligned = column < last ? -widths[column] : 0;
            writer_print(writer, "%s%*s", column ? "  " : "",
                         column >= PARAMETERS ? widths[column] : left_aligned, row.cells[column]);
        }
        writer_append(writer, "\n");
    }
}

void graph_print(Writer *writer, const Graph *graph)
{
    Arena *arena = graph->arena;
    Cost total = {0};
    Sample sample = choose_sample(graph);
    writer_line(writer, "model %s", graph->name);
    if (graph->members)
        writer_line(writer, "an ensemble of %s; the shapes and counts are for one member",
                    grouped(arena, (double)graph->members));
    writer_blank_line(writer);
    print_rows(writer, collect_rows(graph, sample, &total));
    writer_blank_line(writer);

    writer_print(writer, "%s trainable parameters", grouped(arena, (double)total.trained));
    if (total.fixed)
        writer_print(writer, ", and %s statistics and frozen ones",
                     grouped(arena, (double)total.fixed));
    writer_print(writer, "\n%s FLOPs per sample", grouped(arena, total.flops));
    const char *separator = " at ";
    FOR_EACH (size, graph->free_sizes)
        if (!size->value) {
            writer_print(writer, "%s%s = %lld", separator, size->symbol->name,
                         (long long)sample.extent);
            separator = ", ";
        }
    writer_append(writer, "\n");
}
