// What the cost model's own files share: the rates and latencies of one processor, in its cycles.
#pragma once

#include "codegen/cuda/cost/cost.h"

enum {
    LANES_PER_CYCLE = 128,               // single-precision instructions that a processor starts
    WARPGROUP_PRODUCTS_PER_CYCLE = 1950, // multiply-adds of 16 bits, by wgmma
    BYTES_PER_CYCLE = 24,                // from the L2 cache to one processor
    SHARED_BYTES_PER_CYCLE = 128,
    GLOBAL_LATENCY = 400,
    SHARED_LATENCY = 30,
    BARRIER_LATENCY = 40,
};

Effort scalars_effort(ScalarList scalars, const Table *on_chip);
double effort_cycles(Effort effort, double points);
void add_mapping(Mappings *mappings, Mapping mapping);

// direct.c
double warpgroup_products_per_cycle(OperandFormat format);
void add_direct_mappings(Mappings *mappings, const Work *work);
Cost direct_cost(const Work *work, Mapping mapping, const Extents *extents);
