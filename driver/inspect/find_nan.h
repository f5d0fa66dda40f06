// --find-nan: says which operation made a result that is not finite.
#pragma once

#include "driver/inspect/replay.h"

// It fails the first call of inference that gives such an output.
Inspector *nan_inspector(Arena *arena);
// Adds notes to the error about a training step that diverged. The instance is as that step left
// it, and the tensors may be on its device.
void explain_failed_step(const ModelCall *call);
