// The ways to take steps: by batches (descent.c), and on all the samples at once (full_batch.c).
#pragma once

#include "train/loop/trainer.h"

// They fill in the records of this rank's members. All ranks make the same calls.
struct Method {
    // Fits `standardize`, and finds how the members stand.
    bool (*start)(Method *method);
    // Runs one epoch or, if nothing needs the host between them, up to `*epochs` in one call. Sets
    // that to how many it finished.
    bool (*advance)(Method *method, int64_t *epochs);
    // Scores the weights that the model has now.
    bool (*score)(Method *method, SplitPart part);
    // Puts back what it set for single calls, as a user of the weights expects it. May be NULL.
    bool (*tidy)(Method *method);
    // The call that a single model's next step makes. False after an error. May be NULL.
    bool (*next_call)(Method *method, ModelCall *call);
    void (*destroy)(Method *method);
};

Method *descent_create(Trainer *trainer);
Method *full_batch_create(Trainer *trainer);
