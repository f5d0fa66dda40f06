// Where a large model's weights are: parameters, statistics, constants and what is derived from
// them.
//
// The exact value of each is in one place, so that a large model's weights exist once. Instances
// whose weights are equal share one store, and an instance takes its own before it changes any.
// All of this is called between nnc_enter and nnc_leave.
#pragma once

#include "runtime/core/instance.h"

typedef struct nnc_store nnc_store;

typedef enum {
    NNC_PLACE_INITIAL, // not in memory: it is what the seed or the library's data gives
    NNC_PLACE_ARENA,   // row-major, in its role's arena
    NNC_PLACE_PACKED,  // in the derived arena alone
    NNC_PLACE_ASIDE,   // row-major, paged out to a file: see aside.c
} nnc_place;

// Stores of one library with equal keys hold the same.
typedef struct {
    int gpu;     // or -1
    bool loaded; // then `value` is a digest of the weights, and otherwise the seed
    uint64_t value;
} nnc_store_key;

// While the CPU derives variables from weights that are aside.
typedef struct {
    typeof(((nnc_call *)0)->parallel) parallel; // the instance's own
    int64_t portion, work; // operations between drops of pages, and since the last
} nnc_slicing;

struct nnc_store {
    char *arenas[NNC_ARENA_COUNT]; // of the weights; NULL until the first is written
    char *aside[NNC_ARENA_COUNT];  // for a GPU, the host's memory, laid out as those
    bool whole;                    // weights go to their arenas, as training needs. Never shared
    bool settled;                  // every weight is where the functions look for it
    bool pristine;                 // every weight still has its initial value
    bool was_prepared;             // so any change since shows that it will change again
    bool lean; // some weights were set aside. A GPU's arenas then lack room for them

    bool shared; // it is prepared, listed under `key`, and does not change
    nnc_store_key key;
    int users;
    nnc_store *next;

    nnc_slicing slicing;
    nnc_place places[]; // by variable
};

// ---- One store (store.c) ----

static inline bool nnc_is_weight(const nnc_instance *instance, int variable)
{
    return nnc_holds_weights(nnc_arena_of(instance->descriptor->variables[variable].role));
}

nnc_status nnc_create_store(const nnc_instance *instance, bool whole, nnc_store **store);
void nnc_free_store(nnc_instance *instance, nnc_store *store);
// Makes it the instance's, and returns the one that was.
nnc_store *nnc_swap_store(nnc_instance *instance, nnc_store *store);

// A piece of any weight of the instance, wherever it is.
nnc_status nnc_read_weight(nnc_instance *instance, nnc_piece piece);
// Makes room for a weight in a store that is not shared, and says where it is to be written.
nnc_status nnc_choose_place(nnc_instance *instance, nnc_store *store, int variable,
                            nnc_place *place);
nnc_status nnc_store_weight(nnc_instance *instance, nnc_store *store, int variable,
                            nnc_source source);
// Brings every weight of the instance to where the functions look for it.
nnc_status nnc_settle_weights(nnc_instance *instance);
// The same for training, which reads and writes them in their arenas.
nnc_status nnc_make_whole(nnc_instance *instance);
// Settles them, and makes the derived variables.
nnc_status nnc_complete_store(nnc_instance *instance);

// ---- Originals that inference does not read (aside.c) ----

// Makes the derived variables of a settled store that is not whole, and sets such originals aside.
nnc_status nnc_derive_and_set_aside(nnc_instance *instance);
void nnc_read_aside(const nnc_instance *instance, nnc_piece piece);

// ---- Sharing (sharing.c) ----

// Gives the instance the parameters and statistics that the source has: in a store that holds them
// already, or else in a new one that others may then share. A failure changes nothing.
nnc_status nnc_share_loaded(nnc_instance *instance, nnc_source source);
// Frees it with its last user.
void nnc_release_store(nnc_instance *instance, nnc_store *store);
// To be called before any weight changes. `whole` brings them all to their arenas, for good.
nnc_status nnc_own_weights(nnc_instance *instance, bool whole);
// Puts the weights where inference reads them, and makes the derived variables.
nnc_status nnc_ready_weights(nnc_instance *instance);
