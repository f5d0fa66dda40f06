// Sets a model's outputs against the truth, for the log and for nnc evaluate.
#pragma once

#include "train/data/dataset.h"
#include "train/data/sampling.h"

// Runs the model on the samples, and adds "confusion" to the record for a classifier, and otherwise
// "predictions". It adds nothing for an ensemble, or if no output has the shape of a target.
// `part` says in the record which samples they are, unless it is NULL.
bool compare_with_truth(const Dataset *dataset, Subset samples, const char *part, json_t *record);
