// Moves the members' variables between the host, a rank's share and the whole model.
#include "train/ensemble/cohort.h"

#include <math.h>
#include <string.h>

double *cohort_numbers(const Cohort *cohort)
{
    return NEW_ARRAY(cohort->whole->context->arena, double, (size_t)cohort->count);
}

static void forget_settings(const Cohort *cohort)
{
    cohort->samples[0] = cohort->rates[0] = NAN;
}

Cohort cohort_create(const Model *model)
{
    int64_t total = model->library->members ? model->library->members : 1;
    Cohort cohort = {.whole = model, .model = model, .count = total, .total = total};
    cohort.samples = cohort_numbers(&cohort);
    cohort.rates = cohort_numbers(&cohort);
    forget_settings(&cohort);
    return cohort;
}

// ---- A number for each member ----

// From the end, it overwrites only what was already read.
void widen(double *numbers, nnc_element element, int64_t count)
{
    Array stored = array_over(numbers, storage_of(element), 1, &count);
    while (count-- > 0)
        numbers[count] = array_element(&stored, count);
}

bool get_each(const Model *model, const char *name, double *numbers)
{
    const nnc_variable *variable = model_variable(model, name);
    if (!model_ok(model, model->library->get(model->instance, name, numbers, variable->bytes)))
        return false;
    widen(numbers, variable->element,
          (int64_t)(variable->bytes / nnc_element_bytes(variable->element)));
    return true;
}

bool set_each(const Model *model, const char *name, const double *numbers)
{
    const nnc_variable *variable = model_variable(model, name);
    Array given = array_over(numbers, STORAGE_F64, variable->rank, variable->extents);
    Arena *scratch = arena_create();
    void *stored = allocate_tensor(scratch, variable->bytes);
    array_copy(&given, storage_of(variable->element), stored);
    nnc_status status = model->library->set(model->instance, name, stored, variable->bytes);
    arena_destroy(scratch);
    return model_ok(model, status);
}

// Returns whether `known` had to change.
static bool update(const Cohort *cohort, double *known, const double *wanted)
{
    bool changed = false;
    for (int64_t i = 0; i < cohort->count; i++) {
        changed |= known[i] != wanted[i];
        known[i] = wanted[i];
    }
    return changed;
}

bool cohort_set_samples(const Cohort *cohort, const double *samples)
{
    static const char name[] = "training.samples";
    return !update(cohort, cohort->samples, samples) || !model_variable(cohort->model, name) ||
           set_each(cohort->model, name, samples);
}

// One rate is a fill, which a GPU queues; several are a copy that it waits for.
bool cohort_set_rates(const Cohort *cohort, const double *rates)
{
    const Model *model = cohort->model;
    if (!update(cohort, cohort->rates, rates))
        return true;
    return cohort->count == 1
               ? model_ok(model, model->library->set_learning_rate(model->instance, *rates))
               : set_each(model, "training.learning_rate", rates);
}

// ---- Snapshots ----

static bool is_weight(const nnc_variable *variable)
{
    return variable->role == NNC_ROLE_PARAMETER || variable->role == NNC_ROLE_STATISTIC;
}

static size_t member_bytes(const Cohort *cohort, int variable)
{
    return cohort->whole->library->variables[variable].bytes / (size_t)cohort->total;
}

static char *member_data(const Cohort *cohort, const Snapshot *snapshot, int variable,
                         int64_t member)
{
    return snapshot->variables[variable] + (size_t)member * member_bytes(cohort, variable);
}

static bool transfer(const Cohort *cohort, const Model *model, const Snapshot *snapshot,
                     bool setting)
{
    const nnc_descriptor *whole = cohort->whole->library, *library = model->library;
    int64_t first = model == cohort->whole ? 0 : cohort->first;
    int64_t count = model == cohort->whole ? cohort->total : cohort->count;
    for (int i = 0; i < whole->variable_count; i++) {
        if (!snapshot->variables[i])
            continue;
        const char *name = whole->variables[i].name;
        void *data = member_data(cohort, snapshot, i, first);
        size_t bytes = (size_t)count * member_bytes(cohort, i);
        if (!model_ok(model, setting ? library->set(model->instance, name, data, bytes)
                                     : library->get(model->instance, name, data, bytes)))
            return false;
    }
    return true;
}

bool snapshot_take(const Cohort *cohort, const Model *model, Snapshot *snapshot)
{
    const nnc_descriptor *library = cohort->whole->library;
    Arena *arena = model->context->arena;
    if (!snapshot->variables) {
        snapshot->variables = NEW_ARRAY(arena, char *, (size_t)library->variable_count);
        for (int i = 0; i < library->variable_count; i++)
            if (is_weight(&library->variables[i]) || library->variables[i].role == NNC_ROLE_STATE)
                snapshot->variables[i] = allocate_tensor(arena, library->variables[i].bytes);
    }
    return transfer(cohort, model, snapshot, false);
}

bool snapshot_restore(const Cohort *cohort, const Model *model, const Snapshot *snapshot)
{
    forget_settings(cohort);
    return transfer(cohort, model, snapshot, true);
}

void snapshot_copy_member(const Cohort *cohort, Snapshot *to, const Snapshot *from, int64_t member)
{
    for (int i = 0; i < cohort->whole->library->variable_count; i++)
        if (to->variables[i])
            memcpy(member_data(cohort, to, i, member), member_data(cohort, from, i, member),
                   member_bytes(cohort, i));
}

bool snapshot_is_finite(const Cohort *cohort, const Snapshot *snapshot, int64_t member)
{
    const nnc_descriptor *library = cohort->whole->library;
    bool finite = true;
    for (int i = 0; i < library->variable_count; i++) {
        const nnc_variable *variable = &library->variables[i];
        if (!is_weight(variable))
            continue;
        const void *data = member_data(cohort, snapshot, i, member);
        size_t count = member_bytes(cohort, i) / nnc_element_bytes(variable->element);
        for (size_t k = 0; k < count && variable->element == NNC_F32; k++)
            finite &= isfinite(((const float *)data)[k]) != 0;
        for (size_t k = 0; k < count && variable->element == NNC_F64; k++)
            finite &= isfinite(((const double *)data)[k]) != 0;
    }
    return finite;
}

void snapshot_exchange(const Cohort *cohort, Snapshot *snapshot)
{
    for (int i = 0; i < cohort->whole->library->variable_count; i++)
        if (snapshot->variables[i])
            ranks_exchange(&cohort->whole->context->ranks, snapshot->variables[i], cohort->total,
                           member_bytes(cohort, i));
}
