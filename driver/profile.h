// The time of each kernel, for `nnc bench --profile`.
#pragma once

#include "driver/model.h"

typedef struct Profile Profile;

// Refuses what cannot be profiled, before any compiling, and settles the device.
bool profile_check_options(Context *context);

// Forgets the calls made so far, and measures the peak. Returns NULL after an error.
Profile *profile_start(const Model *model, const int64_t *sizes);
// Takes in the `calls` made since the start, or since the previous time.
void profile_record(Profile *profile, int64_t calls);
// Measures the peak again, in case the core was busy the first time.
void profile_finish(Profile *profile);

void profile_print(const Profile *profile);
void profile_add_json(const Profile *profile, json_t *object);
