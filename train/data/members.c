// Files with one number for each member of an ensemble, such as how many samples each has.
#include "train/data/dataset.h"

#include <math.h>

bool read_one_each(Context *context, const char *argument, int64_t members, double *numbers)
{
    DataReader reader = data_reader(context);
    Array file;
    DataUse use = {.tensor = "", .one_column = true, .is_counted = true};
    bool valid = data_read(&reader, argument, &use, &file);
    if (valid && array_count(&file) != members)
        valid =
            fail(context, "%s has shape %s, but needs one number for each of %lld members",
                 argument, extents_text(context->arena, file.rank, file.shape), (long long)members);
    if (valid)
        array_copy(&file, STORAGE_F64, numbers);
    data_release(&reader);
    return valid;
}

bool read_sample_counts(Dataset *dataset)
{
    Context *context = dataset->model->context;
    const char *argument = context->options.samples;
    int64_t members = dataset->model->library->members;
    if (!argument)
        return true;
    double *numbers = NEW_ARRAY(context->arena, double, (size_t)members);
    if (!read_one_each(context, argument, members, numbers))
        return false;
    dataset->counts = NEW_ARRAY(context->arena, int64_t, (size_t)members);
    for (int64_t member = 0; member < members; member++) {
        double count = numbers[member];
        if (!(count >= 1 && count <= (double)dataset->samples && count == floor(count)))
            return fail(context, "%s gives member %lld %g samples, but the data allows 1 to %lld",
                        argument, (long long)member, count, (long long)dataset->samples);
        dataset->counts[member] = (int64_t)count;
    }
    return true;
}

bool is_past_samples(const Dataset *dataset, const DataBinding *binding, int64_t place)
{
    if (!dataset->counts || binding->tensor->sample_axis != 1)
        return false;
    int64_t sample =
        place / (array_count(&binding->array) / binding->array.shape[0] / dataset->samples);
    return sample % dataset->samples >= dataset->counts[sample / dataset->samples];
}
