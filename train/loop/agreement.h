// Ranks that share a run must start alike, or they would train something that nobody asked for.
#pragma once

#include "train/loop/trainer.h"

// Every rank must call it, and they all get the same answer.
bool check_ranks_agree(Trainer *trainer);
