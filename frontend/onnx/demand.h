// How many of NonMaxSuppression's rows a model reads. A detector states no limit there, and keeps
// only the best boxes afterwards. A first import follows the rows through the nodes that leave them
// in place, and counts their readers; a second then chooses no more than are read.
#pragma once

#include "frontend/onnx/operator.h"

struct Demand {
    int readers, explained; // the latter pass the rows on, or cut them
    int64_t rows;           // the most that any cut keeps
};

// For the node's first result, whose first axis has the rows.
Demand *open_demand(const OnnxCall *call);
// After a node is imported.
void follow_demand(const OnnxCall *call);
// For an output of an If, given the values of its branches.
Demand *demand_of_branches(OnnxValue if_true, OnnxValue if_false);

bool has_limited_demand(const Importer *importer);
// What the first import found for this node, or else INT64_MAX.
int64_t rows_in_demand(const OnnxCall *call);
