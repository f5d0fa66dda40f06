// Does a library's call again in the interpreter, on Model.reference.
#pragma once

#include "driver/model.h"
#include "ir/interpret/interpret.h"

int64_t call_samples(const ModelCall *call);
// Whether each sample's results follow from that sample alone.
bool call_can_split(const ModelCall *call);
// A copy of the call's tensors for some of its samples.
ModelCall call_part(Arena *arena, const ModelCall *call, int64_t first, int64_t count);
Array call_array(const ModelCall *call, int tensor);
// The entry's tensors of that role, by their numbers in the library.
typedef LIST(int) TensorNumbers;
TensorNumbers call_tensors(Arena *arena, const ModelCall *call, nnc_role role);

// The first element of an output that is not finite. Watched values do not count.
typedef struct {
    const nnc_tensor *tensor; // NULL if there is none
    int64_t at[NNC_MAX_RANK], sample;
    double value;
} BadOutput;

BadOutput find_bad_output(const ModelCall *call);

// The instance's present weights and state, as the interpreter takes them. False after an error.
bool read_instance(const Model *model, Table *values);
// One that has the call's data, and shares those weights.
Machine *machine_for_call(Arena *arena, const ModelCall *call, const Table *values);
// The function of an entry that infers.
const Function *call_function(const ModelCall *call);
