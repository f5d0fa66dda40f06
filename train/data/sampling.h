// Which samples train, validate and test, and in what order. All follow from the seed alone.
#pragma once

#include "driver/context.h"

// Samples by their rows in the files.
typedef struct {
    const int64_t *rows;
    int64_t count;
} Subset;

// The first three are marks of "training.split". The last is a few of those that train, to score
// on.
typedef enum { PART_TRAINING, PART_VALIDATION, PART_TEST, PART_SAMPLED, PART_COUNT } SplitPart;

// Whether --split is well formed and agrees with --validation and --test. It needs no data.
bool check_split(Context *context);
bool split_samples(Context *context, int64_t samples, int64_t seed, Subset parts[PART_COUNT]);
// At most 1,000 of them, spread evenly.
Subset thin_out(Arena *arena, Subset subset);

int64_t *count_up(Arena *arena, int64_t count); // 0, 1, 2, …
// Fills `order` with that epoch's permutation. Epochs count from 1.
void shuffle(int64_t *order, int64_t count, int64_t seed, int64_t epoch);
