// Inference from data files to data files.
#pragma once

#include "train/data/dataset.h"

// Runs the model on --input, and writes the files that --output names. Gives every output.
bool predict(Model *model, DataBindingList *outputs);
