// How the members of an ensemble fared.
#pragma once

#include "train/loop/trainer.h"

// Whether it counts in the mean and the spread.
bool record_has_loss(const MemberRecord *record, SplitPart part);
// The --members file.
bool write_member_table(const Trainer *trainer, const char *path);
// The counts of their reasons to stop, and lists of their epochs and losses.
json_t *members_json(const Trainer *trainer);
