// The optimizer settings that each member of an ensemble has for itself.
#pragma once

#include "train/ensemble/cohort.h"

typedef struct {
    const char *name, *variable;
    bool is_fraction; // it must be below 1
} MemberSetting;

// Ends with a null name. A model has only some of them.
extern const MemberSetting member_settings[];

// Applies each --sweep.
bool apply_sweeps(const Model *model);
