// The file of tuned choices: a record for each model, precision, set of architectures and call.
#pragma once

#include "codegen/common/tuning.h"
#include "driver/context.h"

// What a record is valid for.
typedef struct {
    const char *model, *precision, *architectures;
} Build;

// The one that --tuning names, or else the one beside the model. It need not exist.
const char *tuning_path(const Context *context);
// All its records, of which a missing file has none; NULL after an error. The result is held,
// as by json_hold.
json_t *tuning_read_records(Context *context);
// Replaces the record of this build and call, and keeps the others. The `facts` join the record.
bool tuning_save(Context *context, Build build, bool training, json_t *facts, json_t *choices);

void tuning_add_answers(Tuning *tuning, bool training, json_t *choices);
// Gives `tuning` the answers that the file has for this build. Returns its records for
// tuning_report, or NULL after an error.
json_t *tuning_load(Context *context, Build build, Tuning *tuning);
// After the back end has run: says which answers it took, and which not. Releases `records`.
void tuning_report(Context *context, json_t *records, Build build, const Tuning *tuning,
                   const Module *module);
