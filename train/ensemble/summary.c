// The mean and the deviation of an output over the members that did not diverge.
#include "train/ensemble/summary.h"

#include "driver/extract.h"

#include <math.h>

static bool *find_diverged(const Model *model)
{
    const nnc_descriptor *library = model->library;
    bool *diverged = NEW_ARRAY(model->context->arena, bool, (size_t)library->members);
    const char *text = library->get_metadata(model->instance, DIVERGED_KEY);
    json_t *numbers = text ? json_loads(text, 0, NULL) : NULL;
    for (size_t i = 0; i < json_array_size(numbers); i++) {
        json_int_t member = json_integer_value(json_array_get(numbers, i));
        if (member >= 0 && member < library->members)
            diverged[member] = true;
    }
    json_decref(numbers);
    return diverged;
}

static StringList summary_titles(Arena *arena, const Array *output)
{
    StringList titles = {0};
    FOR_EACH (title, output->titles) {
        LIST_PUSH(arena, titles, arena_format(arena, "%s.mean", title));
        LIST_PUSH(arena, titles, arena_format(arena, "%s.std", title));
    }
    return titles;
}

Array summarize_members(const Model *model, const Array *output)
{
    Arena *arena = model->context->arena;
    const bool *diverged = find_diverged(model);
    int64_t count = array_count(output) / output->shape[0];
    double *values = NEW_ARRAY(arena, double, (size_t)count), members = 0;
    double(*moments)[2] = arena_allocate(arena, (size_t)count, sizeof *moments);
    // Welford's method: the running mean, and the sum of squared differences from it.
    for (int64_t member = 0; member < output->shape[0]; member++) {
        if (diverged[member])
            continue;
        Array own = array_slice(output, 0, member, 1);
        array_copy(&own, STORAGE_F64, values);
        members++;
        for (int64_t i = 0; i < count; i++) {
            double difference = values[i] - moments[i][0];
            moments[i][0] += difference / members;
            moments[i][1] += difference * (values[i] - moments[i][0]);
        }
    }
    for (int64_t i = 0; i < count; i++) {
        moments[i][0] = members > 0 ? moments[i][0] : NAN;
        moments[i][1] = sqrt(moments[i][1] / members);
    }

    int64_t shape[ARRAY_MAX_RANK];
    for (int d = 0; d < output->rank; d++)
        shape[d] = d + 1 < output->rank ? output->shape[d + 1] : 2;
    Array exact = array_over(moments, STORAGE_F64, output->rank, shape);
    Storage storage = storage_of(model->library->precision);
    void *data = allocate_tensor(arena, (size_t)(2 * count * storage_bytes(storage)));
    array_copy(&exact, storage, data);
    Array summary = array_over(data, storage, output->rank, shape);
    summary.titles = summary_titles(arena, output);
    return summary;
}
