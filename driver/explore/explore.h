// nnc explore: one page that links a model's source to all that the compiler made of it.
#pragma once

#include "driver/survey.h"

// Of the call that --train and the sizes describe, on --device. NULL after an error.
const char *explore_page(Context *context);

// ---- The parts of the page's data, which page.js reads ----

// Sets "files" and "layers" (layers.c).
void describe_layers(json_t *page, const Survey *survey);
// Sets "lines", "texts" and "passes" (passes.c).
void describe_passes(json_t *page, const Survey *survey);
// Sets "kernels" and "functions" (kernels.c). Returns false after an error.
bool describe_kernels(json_t *page, const Survey *survey);

// With '?' for whatever JSON cannot hold, or a page should not.
json_t *safe_string(Arena *arena, const char *text);
