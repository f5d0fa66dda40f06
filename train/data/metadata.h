// What the weights remember of their training data. Each kind of fact is a key of the metadata, and
// holds a JSON object with a field for each tensor.
#pragma once

#include "driver/model.h"

#define CLASSES_KEY "classes"
#define COLUMNS_KEY "columns"

// Empty if there is none. Release it with json_let_go.
json_t *metadata_by_tensor(const Model *model, const char *key);
// Takes the reference to `value`.
bool metadata_set_for_tensor(const Model *model, const char *key, const char *tensor,
                             json_t *value);
