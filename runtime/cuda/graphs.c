// Turns the launches of a plan into one launch of a CUDA graph.
//
// The plan's host code runs on every call, but only writes its launches on a tape. Each graph keeps
// the tape that it stands for, and the nodes where the two differ are updated. So a graph cannot go
// stale, whatever moves. Nodes are added one by one because a capture would make other threads'
// waits for the whole device fail; only cuBLAS's launches have to be captured.
#include "runtime/cuda/state.h"

#include <stdlib.h>
#include <string.h>

enum {
    GRAPH_COUNT = 16,
    MOST_NODES = 4096,
    // Making a graph costs more than its launches, so sizes that never settle must not make many.
    IDLE_CALLS_BEFORE_EVICTION = 256,
};

// In place of a kernel's number. The arguments are an nnc_gemm.
enum { PRODUCT = -1 };

typedef struct {
    nnc_launch launch;
    int64_t arguments[];
} Item;

typedef struct {
    char *items;
    size_t bytes, count;
} Tape;

typedef struct {
    uint64_t key, last_call;
    Tape tape;    // follows `nodes` in its allocation
    void **nodes; // NULL in a free entry
    void *graph;  // through which the executable's nodes are named
    void *executable;
    bool refused; // by the driver, so its kernels are launched one by one
} Graph;

typedef struct nnc_graphs {
    Tape tape;
    size_t capacity;
    bool spilled; // the tape was too long, and its start has been launched
    bool enabled, starts_early;
    bool may_overlap; // the last item on the tape
    uint64_t calls;
    Graph cache[GRAPH_COUNT];
} Graphs;

static size_t item_bytes(const nnc_launch *launch)
{
    return sizeof(Item) +
           (launch->argument_count + launch->map_count * NNC_MAP_WORDS) * sizeof(int64_t);
}

static Item *item_at(Tape tape, size_t offset)
{
    return (Item *)(tape.items + offset);
}

static size_t offset_after(Tape tape, size_t offset)
{
    return offset + item_bytes(&item_at(tape, offset)->launch);
}

static nnc_gemm gemm_of(const Item *item)
{
    nnc_gemm gemm;
    memcpy(&gemm, item->arguments, sizeof gemm);
    return gemm;
}

// ---- Without a graph ----

static nnc_status launch_item(nnc_gpu *gpu, Item *item)
{
    if (item->launch.kernel == PRODUCT)
        return nnc_blas_multiply(gpu, (nnc_gemm[]){gemm_of(item)});
    void *pointers[item->launch.argument_count + item->launch.map_count + 1];
    nnc_encoded_map maps[item->launch.map_count + 1];
    NNC_TRY(nnc_gpu_point_to_parameters(gpu, &item->launch, item->arguments, maps, pointers));
    return nnc_gpu_launch(gpu, &item->launch, pointers);
}

static nnc_status launch_each(nnc_gpu *gpu, Tape tape)
{
    for (size_t offset = 0; offset < tape.bytes; offset = offset_after(tape, offset))
        NNC_TRY(launch_item(gpu, item_at(tape, offset)));
    return NNC_OK;
}

// ---- One graph ----

// These add the node, after the one before it, or update it if the graph has been instantiated.

static nnc_status set_product_node(nnc_gpu *gpu, Graph *graph, size_t number, const Item *item)
{
    void *child, **node = &graph->nodes[number];
    nnc_status status = nnc_blas_capture(gpu, (nnc_gemm[]){gemm_of(item)}, &child);
    if (status == NNC_OK && graph->executable)
        status = CALL(gpu, cuGraphExecChildGraphNodeSetParams, graph->executable, *node, child);
    else if (status == NNC_OK)
        status = CALL(gpu, cuGraphAddChildGraphNode, node, graph->graph, number ? node - 1 : NULL,
                      number > 0, child);
    if (child)
        gpu->driver.cuGraphDestroy(child);
    return status;
}

static nnc_status add_kernel_node(nnc_gpu *gpu, Graph *graph, size_t number, int64_t attribute,
                                  const nnc_kernel_node *launch)
{
    static const nnc_launch_attribute cooperative = {NNC_CU_LAUNCH_COOPERATIVE, {true}};
    static const nnc_edge early = {.from_port = NNC_CU_KERNEL_NODE_PORT_PROGRAMMATIC,
                                   .type = NNC_CU_DEPENDENCY_PROGRAMMATIC};
    void **node = &graph->nodes[number];
    bool waits = number > 0 && attribute != NNC_LAUNCH_EARLY;
    NNC_TRY(CALL(gpu, cuGraphAddKernelNode, node, graph->graph, waits ? node - 1 : NULL, waits,
                 launch));
    if (attribute == NNC_LAUNCH_EARLY)
        return CALL(gpu, cuGraphAddDependencies, graph->graph, node - 1, node, &early, 1);
    if (attribute == NNC_LAUNCH_COOPERATIVE)
        return CALL(gpu, cuGraphKernelNodeSetAttribute, *node, cooperative.kind, cooperative.value);
    return NNC_OK;
}

static nnc_status set_kernel_node(nnc_gpu *gpu, Graph *graph, size_t number, Item *item)
{
    void *pointers[item->launch.argument_count + item->launch.map_count + 1];
    nnc_encoded_map maps[item->launch.map_count + 1];
    nnc_kernel_node launch;
    NNC_TRY(nnc_gpu_point_to_parameters(gpu, &item->launch, item->arguments, maps, pointers));
    NNC_TRY(nnc_gpu_describe_launch(gpu, &item->launch, pointers, &launch));
    if (graph->executable)
        return CALL(gpu, cuGraphExecKernelNodeSetParams, graph->executable, graph->nodes[number],
                    &launch);
    return add_kernel_node(gpu, graph, number, item->launch.attribute, &launch);
}

static nnc_status set_nodes(nnc_gpu *gpu, Graph *graph, Tape tape)
{
    for (size_t number = 0, offset = 0; number < tape.count; number++) {
        Item *item = item_at(tape, offset), *held = item_at(graph->tape, offset);
        size_t bytes = item_bytes(&item->launch);
        if (!graph->executable || memcmp(item, held, bytes) != 0) {
            NNC_TRY(item->launch.kernel == PRODUCT ? set_product_node(gpu, graph, number, item)
                                                   : set_kernel_node(gpu, graph, number, item));
            memcpy(held, item, bytes);
        }
        offset += bytes;
    }
    return NNC_OK;
}

// The driver keeps a graph that is still running until it ends.
static void destroy(const nnc_gpu *gpu, Graph *graph)
{
    if (graph->executable)
        gpu->driver.cuGraphExecDestroy(graph->executable);
    if (graph->graph)
        gpu->driver.cuGraphDestroy(graph->graph);
    graph->executable = graph->graph = NULL;
}

static nnc_status instantiate(nnc_gpu *gpu, Graph *graph, Tape tape)
{
    void *made = NULL;
    NNC_TRY(CALL(gpu, cuGraphCreate, &made, 0));
    graph->graph = made;
    NNC_TRY(set_nodes(gpu, graph, tape));
    NNC_TRY(CALL(gpu, cuGraphInstantiateWithFlags, &made, graph->graph, 0));
    graph->executable = made;
    return NNC_OK;
}

// A driver may refuse any update. Returns whether there is a graph to launch.
static bool bring_up_to_date(nnc_gpu *gpu, Graph *graph, Tape tape)
{
    if (graph->refused)
        return false;
    if (graph->executable && set_nodes(gpu, graph, tape) == NNC_OK)
        return true;
    destroy(gpu, graph);
    if (instantiate(gpu, graph, tape) == NNC_OK)
        return true;
    destroy(gpu, graph);
    graph->refused = true;
    nnc_gpu_do_without(gpu, "some graphs");
    return false;
}

// ---- The cache ----

// cuBLAS chooses its kernels by the sizes.
static bool is_same_kernel(const Item *held, const Item *item)
{
    return held->launch.kernel == item->launch.kernel &&
           held->launch.attribute == item->launch.attribute &&
           (item->launch.kernel != PRODUCT ||
            memcmp(held->arguments, item->arguments, offsetof(nnc_gemm, a)) == 0);
}

static bool has_same_kernels(Tape held, Tape tape)
{
    if (held.bytes != tape.bytes || held.count != tape.count)
        return false;
    for (size_t offset = 0; offset < tape.bytes; offset = offset_after(tape, offset))
        if (!is_same_kernel(item_at(held, offset), item_at(tape, offset)))
            return false;
    return true;
}

static nnc_status replace(nnc_gpu *gpu, Graph *graph, Tape tape)
{
    void **nodes = malloc(tape.count * sizeof *nodes + tape.bytes);
    if (!nodes)
        return NNC_OUT_OF_MEMORY();
    destroy(gpu, graph);
    free(graph->nodes);
    *graph = (Graph){.tape = tape, .nodes = nodes};
    graph->tape.items = memcpy(nodes + tape.count, tape.items, tape.bytes);
    return NNC_OK;
}

// The graph of these sizes, or a new one. In a full cache, the idlest with the same kernels, which
// needs only updating; or a new one in place of one that is long idle; or none.
static nnc_status choose_graph(nnc_gpu *gpu, uint64_t key, Tape tape, Graph **chosen)
{
    Graphs *graphs = gpu->graphs;
    Graph *idlest = graphs->cache, *end = graphs->cache + GRAPH_COUNT;
    for (Graph *graph = graphs->cache; graph < end; graph++) {
        if (graph->key == key && has_same_kernels(graph->tape, tape)) {
            *chosen = graph;
            return NNC_OK;
        }
        idlest = graph->last_call < idlest->last_call ? graph : idlest;
    }
    *chosen = NULL;
    for (Graph *graph = graphs->cache; idlest->nodes && graph < end; graph++)
        if ((!*chosen || graph->last_call < (*chosen)->last_call) &&
            has_same_kernels(graph->tape, tape))
            *chosen = graph;
    if (*chosen ||
        (idlest->nodes && graphs->calls - idlest->last_call < IDLE_CALLS_BEFORE_EVICTION))
        return NNC_OK;
    *chosen = idlest;
    return replace(gpu, idlest, tape);
}

static bool is_turned_off(const char *variable)
{
    const char *setting = getenv(variable);
    return setting && strcmp(setting, "0") == 0;
}

nnc_status nnc_graphs_open(nnc_gpu *gpu)
{
    if (!(gpu->graphs = calloc(1, sizeof(Graphs))))
        return NNC_OUT_OF_MEMORY();
    gpu->graphs->enabled = !is_turned_off("NNC_GRAPHS");
    // A driver with no early edges could not put such launches in a graph, ours or the caller's.
    gpu->graphs->starts_early =
        gpu->driver.cuGraphAddDependencies && !is_turned_off("NNC_EARLY_LAUNCHES");
    return NNC_OK;
}

void nnc_graphs_close(nnc_gpu *gpu)
{
    Graphs *graphs = gpu->graphs;
    if (!graphs)
        return;
    for (Graph *graph = graphs->cache; graph < graphs->cache + GRAPH_COUNT; graph++) {
        destroy(gpu, graph);
        free(graph->nodes);
    }
    free(graphs->tape.items);
    free(graphs);
}

// ---- The tape ----

void nnc_gpu_begin_plan(nnc_gpu *gpu)
{
    gpu->graphs->tape.bytes = gpu->graphs->tape.count = 0;
    gpu->graphs->spilled = gpu->graphs->may_overlap = false;
}

static nnc_status make_room(nnc_gpu *gpu, size_t bytes)
{
    Graphs *graphs = gpu->graphs;
    Tape *tape = &graphs->tape;
    if (tape->count == MOST_NODES) {
        NNC_TRY(launch_each(gpu, *tape));
        tape->bytes = tape->count = 0;
        graphs->spilled = true;
    }
    if (tape->bytes + bytes <= graphs->capacity)
        return NNC_OK;
    char *items = realloc(tape->items, 2 * (tape->bytes + bytes));
    if (!items)
        return NNC_OUT_OF_MEMORY();
    tape->items = items;
    graphs->capacity = 2 * (tape->bytes + bytes);
    return NNC_OK;
}

nnc_status nnc_gpu_add_launch(nnc_gpu *gpu, const nnc_launch *launch, const int64_t *arguments)
{
    Graphs *graphs = gpu->graphs;
    if (launch->blocks <= 0)
        return NNC_OK;
    NNC_TRY(make_room(gpu, item_bytes(launch)));
    Tape *tape = &graphs->tape;
    Item *item = item_at(*tape, tape->bytes);
    item->launch = *launch;
    if (launch->attribute == NNC_LAUNCH_EARLY && !(graphs->starts_early && graphs->may_overlap &&
                                                   gpu->kernels[launch->kernel].may_start_early))
        item->launch.attribute = 0;
    graphs->may_overlap = launch->kernel != PRODUCT && launch->attribute != NNC_LAUNCH_COOPERATIVE;
    memcpy(item->arguments, arguments, item_bytes(launch) - sizeof *item);
    tape->bytes += item_bytes(launch);
    tape->count++;
    return NNC_OK;
}

nnc_status nnc_gpu_add_product(nnc_gpu *gpu, const nnc_gemm *gemm)
{
    int64_t words[sizeof *gemm / sizeof(int64_t)];
    memcpy(words, gemm, sizeof words);
    nnc_launch launch = {
        .kernel = PRODUCT, .blocks = 1, .argument_count = sizeof words / sizeof *words};
    return nnc_gpu_add_launch(gpu, &launch, words);
}

nnc_status nnc_gpu_end_plan(nnc_gpu *gpu, uint64_t key)
{
    Graphs *graphs = gpu->graphs;
    Tape tape = graphs->tape;
    if (tape.count < 2 || graphs->spilled || gpu->capturing || !graphs->enabled)
        return launch_each(gpu, tape);
    Graph *graph;
    graphs->calls++;
    NNC_TRY(choose_graph(gpu, key, tape, &graph));
    if (graph) {
        graph->key = key;
        graph->last_call = graphs->calls;
    }
    if (!graph || !bring_up_to_date(gpu, graph, tape))
        return launch_each(gpu, tape);
    return CALL(gpu, cuGraphLaunch, graph->executable, gpu->stream);
}
