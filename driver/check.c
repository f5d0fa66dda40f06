#include "driver/check.h"

#include "driver/driver.h"
#include "driver/onnx.h"
#include "driver/picture.h"

// Only the passes can tell, since any def may look ahead.
static void describe_streaming(Context *context, Writer *writer, const Graph *graph)
{
    Module *module = graph_lower(graph);
    run_graph_passes(module, &(PassOptions){.optimize = true,
                                            .stream_capacity = context->options.stream_capacity});
    const Streaming *streaming = &module->streaming;
    if (module_function(module, FUNCTION_STREAM) && !streaming->capacity)
        writer_line(writer, "It can stream, without end.");
    else if (module_function(module, FUNCTION_STREAM))
        writer_line(writer, "It can stream up to %lld steps.", (long long)streaming->capacity);
    else if (streaming->refusal)
        writer_line(writer, "It cannot stream: %s", streaming->refusal);
}

static bool describe_operations(Context *context, Writer *writer)
{
    const Module *module = read_onnx(context);
    if (!module || (context->options.graph && !draw_operations(context, module)))
        return false;
    describe_onnx(writer, module);
    return true;
}

static bool describe_layers(Context *context, Writer *writer)
{
    const Graph *graph = driver_check(context, true);
    if (!graph || (context->options.graph && !draw_layers(context, graph)))
        return false;
    graph_print(writer, graph);
    describe_streaming(context, writer, graph);
    graph_print_imported(writer, graph);
    return true;
}

const char *describe_source(Context *context)
{
    Writer writer = {.arena = context->arena};
    bool described = is_onnx_model(context->options.path) ? describe_operations(context, &writer)
                                                          : describe_layers(context, &writer);
    return described ? writer_text(&writer) : NULL;
}
