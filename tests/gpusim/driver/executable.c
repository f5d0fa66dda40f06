// Instantiates, updates and launches graphs. A node runs after those that it depends on, but
// otherwise before older ones, so that a missing dependency shows.
#include "tests/gpusim/driver/driver.h"

#include <stdlib.h>
#include <string.h>

// An executable graph has its own copy of each node's work, and outlives the graph.
typedef struct {
    CUgraphNode origin;
    Work work;
    CUgraphExec child;
} Step;

struct CUgraphExec_st {
    CUcontext context;
    Step *steps;
    size_t *order; // in which they run
    size_t count;
};

static void replace_work(Work *old, Work work)
{
    free(old->payload);
    *old = work;
}

// Returns the new end of the order.
static size_t *place_node(CUgraph graph, size_t number, bool *placed, size_t *end)
{
    if (placed[number])
        return end;
    placed[number] = true;
    FOR_EACH (dependency, graph->nodes.items[number]->dependencies)
        end = place_node(graph, dependency, placed, end);
    *end = number;
    return end + 1;
}

static size_t *order_nodes(CUgraph graph)
{
    size_t *order = must_allocate(graph->nodes.count * sizeof *order), *end = order;
    bool *placed = must_allocate(graph->nodes.count);
    FOR_EACH_REVERSED (node, graph->nodes)
        end = place_node(graph, node->number, placed, end);
    free(placed);
    return order;
}

static CUgraphExec instantiate(CUgraph graph)
{
    Step *steps = must_allocate(graph->nodes.count * sizeof *steps);
    FOR_EACH (node, graph->nodes)
        steps[node_index] =
            (Step){node, copy_work(node->work), node->child ? instantiate(node->child) : NULL};
    CUgraphExec executable = handle_create(HANDLE_EXECUTABLE, sizeof *executable);
    *executable =
        (struct CUgraphExec_st){context_current(), steps, order_nodes(graph), graph->nodes.count};
    return executable;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags)
{
    ENTER(NEEDS_SOUND_CONTEXT);
    if (!executable || !handle_is(graph, HANDLE_GRAPH) || flags)
        return CUDA_ERROR_INVALID_VALUE;
    *executable = instantiate(graph);
    return CUDA_SUCCESS;
}

static void destroy(CUgraphExec executable)
{
    for (Step *step = executable->steps; step < executable->steps + executable->count; step++) {
        free(step->work.payload);
        if (step->child)
            destroy(step->child);
    }
    free(executable->steps);
    free(executable->order);
    handle_destroy(executable, HANDLE_EXECUTABLE);
}

CUresult cuGraphExecDestroy(CUgraphExec executable)
{
    ENTER(NEEDS_INIT);
    if (!handle_is(executable, HANDLE_EXECUTABLE))
        return CUDA_ERROR_INVALID_VALUE;
    destroy(executable);
    return CUDA_SUCCESS;
}

// ---- Updates ----

static CUresult find_step(CUgraphExec executable, CUgraphNode node, Step **step)
{
    if (!handle_is(executable, HANDLE_EXECUTABLE))
        return CUDA_ERROR_INVALID_VALUE;
    if (!handle_is(node, HANDLE_NODE))
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "the node's graph was destroyed");
    if (node->number >= executable->count || executable->steps[node->number].origin != node)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "the node is not of the instantiated graph");
    *step = &executable->steps[node->number];
    return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS *parameters)
{
    ENTER(NEEDS_SOUND_CONTEXT);
    Step *step;
    TRY(find_step(executable, node, &step));
    if (step->work.kind != WORK_LAUNCH)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "the node is not a kernel");
    Work work;
    TRY(launch_prepare(&work, parameters));
    work.overlaps = step->work.overlaps;
    CUresult result = launch_set_cooperative(&work, step->work.launch.cooperative);
    if (result)
        free(work.payload);
    else
        replace_work(&step->work, work);
    return result;
}

// At other sizes cuBLAS may launch another number of kernels, so here it always seems to.
static bool is_other_product(const Work *old, const Work *work)
{
    return work->kind == WORK_PRODUCT &&
           memcmp(old->payload, work->payload, offsetof(Product, matrices)) != 0;
}

static CUgraphExecUpdateResultInfo compare(CUgraphExec executable, CUgraph graph)
{
    CUgraphExecUpdateResultInfo info = {.result = CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED};
    if (executable->count != graph->nodes.count)
        return info;
    FOR_EACH (node, graph->nodes) {
        const Step *step = &executable->steps[node_index];
        if (node->work.kind != step->work.kind)
            return (CUgraphExecUpdateResultInfo){
                .result = CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED, .errorNode = node};
        if (is_other_product(&step->work, &node->work) ||
            node->work.overlaps != step->work.overlaps ||
            (node->work.kind == WORK_LAUNCH &&
             node->work.launch.cooperative != step->work.launch.cooperative) ||
            (node->child && compare(step->child, node->child).result))
            return info;
    }
    return (CUgraphExecUpdateResultInfo){.result = CU_GRAPH_EXEC_UPDATE_SUCCESS};
}

static void update(CUgraphExec executable, CUgraph graph)
{
    FOR_EACH (node, graph->nodes) {
        replace_work(&executable->steps[node_index].work, copy_work(node->work));
        if (node->child)
            update(executable->steps[node_index].child, node->child);
    }
}

CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo *info)
{
    ENTER(NEEDS_SOUND_CONTEXT);
    if (!info || !handle_is(executable, HANDLE_EXECUTABLE) || !handle_is(graph, HANDLE_GRAPH))
        return CUDA_ERROR_INVALID_VALUE;
    *info = compare(executable, graph);
    if (info->result)
        return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
    update(executable, graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec executable, CUgraphNode node, CUgraph child)
{
    ENTER(NEEDS_SOUND_CONTEXT);
    Step *step;
    TRY(find_step(executable, node, &step));
    if (!step->child || !handle_is(child, HANDLE_GRAPH) || compare(step->child, child).result)
        return CUDA_ERROR_INVALID_VALUE;
    update(step->child, child);
    return CUDA_SUCCESS;
}

// ---- Launching ----

static CUresult submit(CUgraphExec executable, CUstream stream)
{
    for (size_t i = 0; i < executable->count; i++) {
        const Step *step = &executable->steps[executable->order[i]];
        Work work = copy_work(step->work);
        work.from_graph = true;
        TRY(step->child ? submit(step->child, stream) : stream_submit(stream, work));
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream)
{
    ENTER(NEEDS_SOUND_CONTEXT);
    TRY(stream_resolve(&stream));
    if (!handle_is(executable, HANDLE_EXECUTABLE) || executable->context != stream->context)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(capture_forbid_on(stream, "launching a graph"));
    driver.graph_launches++;
    return submit(executable, stream);
}
