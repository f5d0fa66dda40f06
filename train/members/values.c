// The members' variables on the host, where they are kept, cut up among ranks and joined again.
#include "train/members/cohort.h"

#include <math.h>
#include <string.h>

static size_t member_bytes(const Cohort *cohort, int index)
{
    return cohort->whole->library->variables[index].bytes / (size_t)cohort->total;
}

Values values_create(const Cohort *cohort)
{
    const nnc_descriptor *library = cohort->whole->library;
    Arena *arena = cohort->context->arena;
    Values values = {NEW_ARRAY(arena, char *, (size_t)library->variable_count)};
    for (int i = 0; i < library->variable_count; i++)
        if (variable_is_saved(&library->variables[i]))
            values.data[i] = allocate_tensor(arena, library->variables[i].bytes);
    return values;
}

void *values_of(const Cohort *cohort, const Values *values, const nnc_variable *variable,
                int64_t member)
{
    int index = (int)(variable - cohort->whole->library->variables);
    return values->data[index] + (size_t)member * member_bytes(cohort, index);
}

static bool transfer(const Cohort *cohort, const Model *model, const Values *values, bool setting)
{
    const nnc_descriptor *whole = cohort->whole->library, *library = model->library;
    int64_t first = model == cohort->whole ? 0 : cohort->first;
    int64_t count = model == cohort->whole ? cohort->total : cohort->count;
    for (int i = 0; i < whole->variable_count; i++) {
        if (!values->data[i])
            continue;
        const char *name = whole->variables[i].name;
        void *data = values_of(cohort, values, &whole->variables[i], first);
        size_t bytes = (size_t)count * member_bytes(cohort, i);
        if (!model_ok(model, setting ? library->set(model->instance, name, data, bytes)
                                     : library->get(model->instance, name, data, bytes)))
            return false;
    }
    return true;
}

bool values_get(const Cohort *cohort, const Model *model, Values *values)
{
    return transfer(cohort, model, values, false);
}

bool values_set(const Cohort *cohort, const Model *model, const Values *values)
{
    return transfer(cohort, model, values, true);
}

void values_copy_member(const Cohort *cohort, Values *to, const Values *from, int64_t member)
{
    for (int i = 0; i < cohort->whole->library->variable_count; i++) {
        size_t bytes = member_bytes(cohort, i), offset = (size_t)member * bytes;
        if (to->data[i])
            memcpy(to->data[i] + offset, from->data[i] + offset, bytes);
    }
}

bool values_are_finite(const Cohort *cohort, const Values *values, int64_t member)
{
    const nnc_descriptor *library = cohort->whole->library;
    bool finite = true;
    for (int i = 0; i < library->variable_count; i++) {
        const nnc_variable *variable = &library->variables[i];
        if (variable->role != NNC_ROLE_PARAMETER && variable->role != NNC_ROLE_STATISTIC)
            continue;
        const void *data = values_of(cohort, values, variable, member);
        size_t count = member_bytes(cohort, i) / nnc_element_bytes(variable->element);
        for (size_t k = 0; k < count && variable->element == NNC_F32; k++)
            finite &= isfinite(((const float *)data)[k]) != 0;
        for (size_t k = 0; k < count && variable->element == NNC_F64; k++)
            finite &= isfinite(((const double *)data)[k]) != 0;
    }
    return finite;
}

void values_exchange(const Cohort *cohort, Values *values)
{
    for (int i = 0; i < cohort->whole->library->variable_count; i++)
        if (values->data[i])
            ranks_exchange(&cohort->context->ranks, values->data[i], cohort->total,
                           member_bytes(cohort, i));
}

bool get_each(const Model *model, const char *name, double *numbers)
{
    const nnc_variable *variable = model_variable(model, name);
    if (!model_ok(model, model->library->get(model->instance, name, numbers, variable->bytes)))
        return false;
    // Widening in place, from the end, overwrites only what was already read.
    Array stored = model_variable_over(variable, numbers);
    for (int64_t i = array_count(&stored); i-- > 0;)
        numbers[i] = array_element(&stored, i);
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
