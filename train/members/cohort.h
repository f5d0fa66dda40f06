// Training in which each member has its own split, progress and end: that of an ensemble, and that
// of a single model under a full-batch optimizer, which counts as one member.
#pragma once

#include "train/data/dataset.h"
#include "train/single/checkpoint.h"
#include "train/single/sampling.h"

// The first four are the values of "training.stopped".
typedef enum {
    END_NONE,
    END_VALIDATION,
    END_GRADIENT,
    END_DAMPING,
    END_DIVERGED,
    END_EPOCHS,
    END_COUNT
} End;

// The values of "training.split".
typedef enum { PART_TRAINING, PART_VALIDATION, PART_TEST, PART_UNUSED } SplitPart;

typedef struct {
    // Those of the latest epoch, and in the end those of the weights kept. NaN if not measured.
    double losses[PART_UNUSED];
    double best_loss;
    int64_t epochs, best_epoch;
    End end;
} Record;

// The saved variables of some members on the host, by the library's numbering; NULL for the rest.
typedef struct {
    char **data;
} Values;

typedef struct {
    Context *context;
    const Dataset *dataset;
    const Model *whole; // has every member
    const Model *model; // has this rank's: [first, first + count) of the total
    int64_t first, count, total;
    bool full_batch;
    bool in_step; // shared data makes the members take the same samples at each step
    Subset (*parts)[PART_UNUSED]; // by member
    Record *records;              // by member
    Standing standing;
    double rate; // the mean over the members at the latest step, or NaN
} Cohort;

// A way to train: descent.c or search.c. Each fills in the records of this rank's members.
typedef struct Method {
    bool (*run_epoch)(struct Method *method);
    // Runs `count` epochs of one step each in one call, and sets `done`; or, if the host is needed
    // between them, changes nothing. All ranks decide alike. The standing is left to the caller.
    bool (*leap)(struct Method *method, int64_t count, bool *done);
    // Gives this rank's part of `values` the state to save, and leaves training able to go on.
    bool (*get_kept)(struct Method *method, Values *values);
    // Records the losses of the weights that the model has now.
    bool (*measure)(struct Method *method);
    void (*destroy)(struct Method *method);
} Method;

// They return NULL after an error.
Method *start_descent(Cohort *cohort);
Method *start_search(Cohort *cohort);

// ---- trainer.c ----

bool trains_by_members(const Model *model);
bool train_members(const Dataset *dataset, Standing standing);

// ---- values.c ----

// With room for all the members.
Values values_create(const Cohort *cohort);
// One member's elements of a variable.
void *values_of(const Cohort *cohort, const Values *values, const nnc_variable *variable,
                int64_t member);
// From and to the whole model, or this rank's.
bool values_get(const Cohort *cohort, const Model *model, Values *values);
bool values_set(const Cohort *cohort, const Model *model, const Values *values);
void values_copy_member(const Cohort *cohort, Values *to, const Values *from, int64_t member);
bool values_are_finite(const Cohort *cohort, const Values *values, int64_t member);
void values_exchange(const Cohort *cohort, Values *values);

// A variable with one number for each of the model's members, as doubles.
bool get_each(const Model *model, const char *name, double *numbers);
bool set_each(const Model *model, const char *name, const double *numbers);

// ---- batches.c ----

// The tensors of a call in which each of this rank's members has samples of its own.
typedef struct {
    const Cohort *cohort;
    int64_t capacity;
    int64_t *sizes;
    void **tensors;
    char **staged;   // by tensor
    void **resident; // by tensor: its copy on a GPU, or NULL
    void *losses;
} Batch;

Batch batch_create(const Cohort *cohort, int64_t capacity);
void batch_destroy(Batch *batch);
// `own` has this rank's members' rows, and `shared` those of the shared tensors. A member with
// fewer than `size` is filled up with the row that it first trains on, or with NaN if `blank`.
void batch_gather(Batch *batch, const Subset *own, Subset shared, int64_t size, bool blank);
// Moves what was gathered to the device, if that is a GPU with room for it.
bool batch_settle(Batch *batch);
// `losses` may be NULL. Members that diverge are no error: their losses are not finite.
bool batch_call(Batch *batch, nnc_entry_kind entry, double *losses);
bool batch_take_steps(Batch *batch, int64_t count, double *losses);

// ---- settings.c ----

typedef struct {
    const char *name, *variable;
    bool is_fraction; // it must be below 1
} Setting;

// Ends with a null name. A model has only some of them.
extern const Setting member_settings[];

// Applies --lr and --sweep to the whole model.
bool apply_settings(const Cohort *cohort);

// ---- results.c ----

bool write_member_table(const Cohort *cohort, const char *path);
void print_spread(const Cohort *cohort);
// For the log.
json_t *spread_json(const Cohort *cohort);
// Over the members that have not diverged; NaN if there are none, or the part is empty.
double mean_loss(const Cohort *cohort, SplitPart part);
