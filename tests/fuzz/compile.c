// What a reader accepts, the rest of the compiler must take without aborting.
#include "codegen/common/backend.h"
#include "ir/text/text.h"
#include "passes/pipeline.h"
#include "tests/fuzz/harness.h"

#include <stdlib.h>

// Larger modules would take the fuzzer's time, and show no more.
enum { MOST_NODES = 150, MOST_ELEMENTS = 1 << 16 };

static bool is_small(const Module *module)
{
    size_t nodes = 0;
    FOR_EACH (function, module->functions)
        nodes += function->nodes.count;
    FOR_EACH (variable, module->variables)
        if (variable->data &&
            shape_count(module->sizes, &variable->shape)->constant > MOST_ELEMENTS)
            return false;
    return nodes <= MOST_NODES;
}

static void require_no(const char *problem, const Writer *text)
{
    if (problem) {
        fprintf(stderr, "%s%s\n", writer_text(text), problem);
        abort();
    }
}

static void check_text(const Module *module)
{
    Writer text = {.arena = module->arena};
    module_print(&text, module);
    require_no(module_problem(module), &text);
    const char *error = NULL;
    module_parse(module->arena, &(Source){"printed", writer_text(&text), text.length}, &error);
    require_no(error, &text);
    module_print_dot(&text, module);
}

void compile_module(Module *module, size_t choice)
{
    if (!is_small(module))
        return;
    check_text(module);
    PassOptions passes = {.optimize = choice % 3 != 0, .stream_capacity = 64};
    run_graph_passes(module, &passes);

    BackendOptions options = {.optimize = passes.optimize};
    const char *error = NULL;
    Backend *backend = (choice % 2 ? cpu_backend : cuda_backend)(module->arena, &options, &error);
    assert(backend);
    backend->emit(backend, run_target_passes(module, &backend->target, &passes));
}
