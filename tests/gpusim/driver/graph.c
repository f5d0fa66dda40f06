// Builds graphs.
#include "tests/gpusim/driver/driver.h"

#include <stdlib.h>
#include <string.h>

Work copy_work(Work work)
{
    if (work.payload)
        work.payload = memcpy(must_allocate(work.payload_size), work.payload, work.payload_size);
    return work;
}

CUgraph graph_create(void)
{
    return handle_create(HANDLE_GRAPH, sizeof(struct CUgraph_st));
}

static CUgraphNode graph_add(CUgraph graph, Work work, const CUgraphNode *dependencies,
                             size_t count)
{
    CUgraphNode node = handle_create(HANDLE_NODE, sizeof *node);
    node->work = work;
    node->number = graph->nodes.count;
    for (size_t i = 0; i < count; i++)
        LIST_PUSH(driver.arena, node->dependencies, dependencies[i]->number);
    LIST_PUSH(driver.arena, graph->nodes, node);
    return node;
}

void graph_append(CUgraph graph, CUstream stream, Work work)
{
    work.overlaps &= graph->last_stream == stream;
    graph->last_stream = stream;
    graph_add(graph, work, graph->nodes.count ? &LIST_LAST(graph->nodes) : NULL,
              graph->nodes.count > 0);
}

void graph_destroy(CUgraph graph)
{
    FOR_EACH (node, graph->nodes) {
        free(node->work.payload);
        free(node->arguments);
        if (node->child)
            graph_destroy(node->child);
        handle_destroy(node, HANDLE_NODE);
    }
    handle_destroy(graph, HANDLE_GRAPH);
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags)
{
    ENTER(NEEDS_INIT);
    if (!graph || flags)
        return CUDA_ERROR_INVALID_VALUE;
    *graph = graph_create();
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    ENTER(NEEDS_INIT);
    if (!handle_is(graph, HANDLE_GRAPH))
        return CUDA_ERROR_INVALID_VALUE;
    graph_destroy(graph);
    return CUDA_SUCCESS;
}

static bool has_node(CUgraph graph, CUgraphNode wanted)
{
    FOR_EACH_REVERSED (node, graph->nodes)
        if (node == wanted)
            return true;
    return false;
}

static CUresult check_addition(const CUgraphNode *node, CUgraph graph,
                               const CUgraphNode *dependencies, size_t count)
{
    if (!node || !handle_is(graph, HANDLE_GRAPH) || (count && !dependencies))
        return CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0; i < count; i++)
        if (!has_node(graph, dependencies[i]))
            return REFUSE(CUDA_ERROR_INVALID_VALUE, "a dependency is not a node of the graph");
    return CUDA_SUCCESS;
}

static CUgraph copy_graph(CUgraph graph)
{
    CUgraph copy = graph_create();
    FOR_EACH (node, graph->nodes) {
        CUgraphNode added = graph_add(copy, copy_work(node->work), NULL, 0);
        added->dependencies = node->dependencies;
        added->child = node->child ? copy_graph(node->child) : NULL;
    }
    return copy;
}

CUresult cuGraphAddChildGraphNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                                  size_t count, CUgraph child)
{
    ENTER(NEEDS_INIT);
    TRY(check_addition(node, graph, dependencies, count));
    if (!handle_is(child, HANDLE_GRAPH))
        return CUDA_ERROR_INVALID_VALUE;
    CUgraph copy = copy_graph(child);
    *node = graph_add(graph, (Work){.kind = WORK_CHILD}, dependencies, count);
    (*node)->child = copy;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS *parameters)
{
    ENTER(NEEDS_SOUND_CONTEXT);
    TRY(check_addition(node, graph, dependencies, count));
    Work work;
    TRY(launch_prepare(&work, parameters));
    *node = graph_add(graph, work, dependencies, count);
    return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID attribute,
                                       const CUkernelNodeAttrValue *value)
{
    ENTER(NEEDS_SOUND_CONTEXT);
    if (!value || !handle_is(node, HANDLE_NODE) || node->work.kind != WORK_LAUNCH)
        return CUDA_ERROR_INVALID_VALUE;
    if (attribute != CU_KERNEL_NODE_ATTRIBUTE_COOPERATIVE)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "node attribute %d is not simulated", attribute);
    return launch_set_cooperative(&node->work, value->cooperative);
}

// Edges have had data since CUDA 12.3, though cuda.h gave this call the plain name only in 13.
#if CUDA_VERSION >= 12030
// A node that may start early runs just after the one that it overlaps, so that must be its only
// dependency.
static CUresult add_edge(CUgraphNode from, CUgraphNode to, CUgraphEdgeData data)
{
    static const CUgraphEdgeData ordinary, early = {CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                                    .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    bool overlaps = memcmp(&data, &early, sizeof data) == 0;
    if (from->number >= to->number || (!overlaps && memcmp(&data, &ordinary, sizeof data) != 0) ||
        to->work.overlaps || (overlaps && to->dependencies.count))
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "such an edge is not simulated");
    FOR_EACH (dependency, to->dependencies)
        if (dependency == from->number)
            return REFUSE(CUDA_ERROR_INVALID_VALUE, "the graph has that edge already");
    if (overlaps && (from->work.kind != WORK_LAUNCH || to->work.kind != WORK_LAUNCH))
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "a programmatic edge must join two kernels");
    TRY(overlaps ? launch_check_overlap() : CUDA_SUCCESS);
    to->work.overlaps = overlaps;
    LIST_PUSH(driver.arena, to->dependencies, from->number);
    return CUDA_SUCCESS;
}

CUresult cuGraphAddDependencies_v2(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                   const CUgraphEdgeData *data, size_t count)
{
    ENTER(NEEDS_SOUND_CONTEXT);
    TRY(check_addition(to, graph, from, count));
    TRY(check_addition(from, graph, to, count));
    for (size_t i = 0; i < count; i++)
        TRY(add_edge(from[i], to[i], data ? data[i] : (CUgraphEdgeData){0}));
    return CUDA_SUCCESS;
}
#endif

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count)
{
    ENTER(NEEDS_INIT);
    if (!count || !handle_is(graph, HANDLE_GRAPH))
        return CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0; nodes && i < *count; i++)
        nodes[i] = i < graph->nodes.count ? graph->nodes.items[i] : NULL;
    if (!nodes || *count > graph->nodes.count)
        *count = graph->nodes.count;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type)
{
    ENTER(NEEDS_INIT);
    if (!type || !handle_is(node, HANDLE_NODE))
        return CUDA_ERROR_INVALID_VALUE;
    *type = node->child                    ? CU_GRAPH_NODE_TYPE_GRAPH
            : node->work.kind == WORK_FILL ? CU_GRAPH_NODE_TYPE_MEMSET
            : node->work.kind == WORK_COPY ? CU_GRAPH_NODE_TYPE_MEMCPY
                                           : CU_GRAPH_NODE_TYPE_KERNEL;
    return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *parameters)
{
    ENTER(NEEDS_INIT);
    if (!parameters || !handle_is(node, HANDLE_NODE) || node->work.kind != WORK_LAUNCH)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(function_decode(node->work.function));
    const Launch *launch = &node->work.launch;
    if (!node->arguments)
        node->arguments = must_allocate(launch->kernel->parameters.count * sizeof(void *));
    FOR_EACH (parameter, launch->kernel->parameters)
        node->arguments[parameter_index] = node->work.payload + parameter.offset;
    *parameters = (CUDA_KERNEL_NODE_PARAMS){node->work.function,
                                            launch->grid[0],
                                            launch->grid[1],
                                            launch->grid[2],
                                            launch->block[0],
                                            launch->block[1],
                                            launch->block[2],
                                            launch->dynamic_shared_bytes,
                                            .kernelParams = node->arguments};
    return CUDA_SUCCESS;
}
