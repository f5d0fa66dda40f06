// The page's layers, and the source files that they are called in.
#include "driver/explore/explore.h"
#include "frontend/syntax/syntax.h"
#include "ir/tensor/window_text.h"

#include <string.h>

// An ONNX model has only the names that its operations carry. Its FLOPs are those of its products.
static LayerSummaryList summarize_operations(const Module *module)
{
    Arena *arena = module->arena;
    LayerSummaryList summaries = {0};
    Table by_name = {.arena = arena}, counted = {.arena = arena};
    const Function *run = module_function(module, FUNCTION_RUN);
    for (size_t id = 0; run && id < run->nodes.count; id++) {
        const Node *node = run->nodes.items[id];
        if (!node->origin.layer || !node->operand_count)
            continue;
        LayerSummary *summary = table_get_string(&by_name, node->origin.layer);
        if (!summary) {
            summary = NEW(arena, LayerSummary);
            *summary = (LayerSummary){node->origin.layer, "", "",
                                      .flops = size_constant(module->sizes, 0)};
            table_put_string(&by_name, summary->name, summary);
            LIST_PUSH(arena, summaries, summary);
        }
        summary->shape = node->shape;
        if (node->opcode == OP_CONTRACT)
            summary->flops =
                size_add(summary->flops,
                         size_multiply(size_times(shape_count(module->sizes, &node->shape), 2),
                                       shape_count(module->sizes, &node->summed)));
        for (int i = 0; i < node->operand_count; i++) {
            const Variable *variable = node->operands[i]->variable;
            if (!variable || variable->role != ROLE_PARAMETER ||
                table_get_pointer(&counted, variable))
                continue;
            table_put_pointer(&counted, variable, variable);
            summary->parameters += shape_count(module->sizes, &variable->shape)->constant;
        }
    }
    return summaries;
}

// By the name of a layer.
static Table find_windows(const Module *module)
{
    Table windows = {.arena = module->arena};
    FOR_EACH (function, module->functions)
        FOR_EACH (node, function->nodes)
            if (node->origin.layer && !table_get_string(&windows, node->origin.layer))
                table_put_string(&windows, node->origin.layer, window_text(module->arena, node));
    return windows;
}

// With the first and last line of each def.
static json_t *file_json(Arena *arena, const Source *source)
{
    json_t *definitions = json_array();
    StatementList statements = {0};
    parse_source(arena, source, &(Diagnostics){.arena = arena}, &statements);
    FOR_EACH (statement, statements)
        if (statement->kind == STATEMENT_DEF) {
            Span span = statement->span, end = {source, span.end, span.end};
            json_array_append_new(
                definitions, json_pack("[ii]", span_position(span).line, span_position(end).line));
        }
    return json_pack("{so so so}", "path", safe_string(arena, source->path), "text",
                     safe_string(arena, source->text), "defs", definitions);
}

typedef struct {
    Arena *arena;
    json_t *files;
    LIST(const Source *) sources;
    Table places; // by where they start in a source's text
} Files;

// [file, line]. The model's own file comes first, since every layer's last place is in it.
static json_t *place_json(Files *files, Span span)
{
    const char *start = span.source->text + span.begin;
    json_t *place = table_get_pointer(&files->places, start);
    if (place)
        return json_incref(place);
    size_t file = 0;
    while (file < files->sources.count && files->sources.items[file] != span.source)
        file++;
    if (file == files->sources.count) {
        LIST_PUSH(files->arena, files->sources, span.source);
        json_array_append_new(files->files, file_json(files->arena, span.source));
    }
    table_put_pointer(&files->places, start,
                      place = json_pack("[ii]", (int)file, span_position(span).line));
    return place;
}

static json_t *layer_json(const Survey *survey, const LayerSummary *summary, const char *window)
{
    const Module *module = survey->target.program->module;
    Arena *arena = module->arena;
    int64_t extents[MAX_RANK];
    for (int d = 0; d < summary->shape.rank; d++)
        extents[d] = size_at(module, summary->shape.extents[d], survey->sizes);
    // clang-format off
    return json_pack("{so so ss ss ss ss? sI sI}",
        "name", safe_string(arena, summary->name),
        "function", safe_string(arena, summary->function),
        "kind", summary->kind,
        "shape", extents_text(arena, summary->shape.rank, extents),
        "formula", shape_text(arena, &summary->shape),
        "window", window,
        "parameters", (json_int_t)summary->parameters,
        "flops", (json_int_t)size_at(module, summary->flops, survey->sizes));
    // clang-format on
}

void describe_layers(json_t *page, const Survey *survey)
{
    const Driver *driver = &survey->driver;
    Arena *arena = driver->context->arena;
    LayerSummaryList summaries =
        driver->graph ? graph_summarize(driver->graph) : summarize_operations(driver->reference);
    Table windows = find_windows(driver->reference);
    Files files = {arena, json_array(), .places.arena = arena};
    json_t *layers = json_array();
    FOR_EACH (summary, summaries) {
        json_t *layer = layer_json(survey, summary, table_get_string(&windows, summary->name));
        json_t *places = json_array();
        FOR_EACH_REVERSED (span, summary->places)
            if (span.source)
                json_array_append_new(places, place_json(&files, span));
        json_object_set_new(layer, "places", places);
        json_array_append_new(layers, layer);
    }
    json_object_set_new(page, "files", files.files);
    json_object_set_new(page, "layers", layers);
}
