// What a compiled library takes, gives and needs.
#pragma once

#include "driver/model.h"

// A tensor or a weight.
typedef struct {
    const char *name;
    nnc_role role;
    nnc_element element;
    int rank;
    const nnc_axis *axes; // a weight's have only their extents
} InventoryItem;

typedef struct {
    const nnc_descriptor *library;
    StringList calls, sizes;
    LIST(InventoryItem) items;
    int64_t parameter_count, statistic_count;

    // Only an instance can tell these, so they are zero if there is a `problem`.
    const char *device;
    bool has_embedded_weights;
    const char *problem;
} Inventory;

// Tries to give the model an instance. The inventory lasts while the model is open.
Inventory take_inventory(Model *model);
