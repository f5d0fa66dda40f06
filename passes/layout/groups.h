// Grouped convolutions whose vectors span several groups.
#pragma once

#include "ir/kernel/target.h"
#include "ir/tensor/module.h"

// The result's axis of groups, if the contraction slides a window and a vector holds the filters of
// two or more groups, which are the next axis; otherwise -1.
int narrow_group_axis(const Target *target, const Node *contract);
