// Splits and shuffles the samples.
#include "train/data/sampling.h"

#include "driver/random.h"

#include <math.h>
#include <stdlib.h>

// Enough for an accuracy to within about 0.02, at a cost that does not grow with the data.
enum { MOST_SAMPLED = 1000 };

int64_t *count_up(Arena *arena, int64_t count)
{
    int64_t *numbers = NEW_ARRAY(arena, int64_t, (size_t)count);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = i;
    return numbers;
}

void shuffle(int64_t *order, int64_t count, int64_t seed, int64_t epoch)
{
    uint64_t state = (uint64_t)seed;
    state = random_next(&state) + (uint64_t)epoch;
    state = random_next(&state);
    // Fisher and Yates's shuffle, from the inside out.
    for (int64_t i = 0; i < count; i++) {
        int64_t other = (int64_t)(random_next(&state) % (uint64_t)(i + 1));
        order[i] = order[other];
        order[other] = i;
    }
}

static bool parse_split(Context *context, double *percentages)
{
    const char *text = context->options.split ? context->options.split : "100";
    StringList parts = split_at(context->arena, text, '/');
    bool valid = parts.count <= PART_TEST + 1;
    double total = 0;
    for (size_t i = 0; valid && i < parts.count; i++) {
        char *end;
        total += percentages[i] = strtod(parts.items[i], &end);
        valid = end != parts.items[i] && !*end && percentages[i] >= 0;
    }
    return (valid && percentages[PART_TRAINING] > 0 && fabs(total - 100) < 1e-6) ||
           misuse(context,
                  "--split takes percentages that add up to 100, such as 80/20 or "
                  "70/15/15, not '%s'",
                  text);
}

bool check_split(Context *context)
{
    double percentages[PART_COUNT] = {0};
    const Options *options = &context->options;
    if (!parse_split(context, percentages))
        return false;
    if (percentages[PART_VALIDATION] > 0 && options->validation.count > 0)
        return misuse(context, "--split and --validation both give samples to validate on; for a "
                               "test alone, write --split 85/0/15");
    if (percentages[PART_TEST] > 0 && options->test.count > 0)
        return misuse(context, "--split and --test both give samples to test on; for validation "
                               "alone, write --split 85/15");
    return true;
}

static int64_t share(int64_t samples, double percentage)
{
    return percentage == 0 ? 0 : (int64_t)fmax(1, round((double)samples * percentage / 100));
}

Subset thin_out(Arena *arena, Subset subset)
{
    if (subset.count <= MOST_SAMPLED)
        return subset;
    int64_t *rows = NEW_ARRAY(arena, int64_t, MOST_SAMPLED);
    for (int64_t i = 0; i < MOST_SAMPLED; i++)
        rows[i] = subset.rows[i * subset.count / MOST_SAMPLED];
    return (Subset){rows, MOST_SAMPLED};
}

bool split_samples(Context *context, int64_t samples, int64_t seed, Subset parts[PART_COUNT])
{
    const Options *options = &context->options;
    double percentages[PART_COUNT] = {0};
    if (!parse_split(context, percentages))
        return false;
    if (samples == 0)
        return fail(context, "the data has no samples");
    int64_t validation = share(samples, percentages[PART_VALIDATION]);
    int64_t test = share(samples, percentages[PART_TEST]), training = samples - validation - test;
    if (training < 1)
        return fail(context, "--split %s leaves none of the %lld samples to train on",
                    options->split, (long long)samples);
    int64_t *rows = count_up(context->arena, samples);
    if (training < samples && !options->no_shuffle)
        shuffle(rows, samples, seed, 0);
    parts[PART_TRAINING] = (Subset){rows, training};
    parts[PART_VALIDATION] = (Subset){rows + training, validation};
    parts[PART_TEST] = (Subset){rows + training + validation, test};
    return true;
}
