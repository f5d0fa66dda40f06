// Walks a JSON text in order, trusting nothing in it.
#pragma once

#include "runtime/types.h"

#include <stdbool.h>

typedef struct {
    char *text; // strings are decoded where they are
    void *tokens;
    int next, count;
} nnc_json;

// Gives NNC_ERROR_FILE, and no message, if it is not JSON. Close it whether or not this works.
nnc_status nnc_json_open(nnc_json *json, char *text, size_t length);
void nnc_json_close(nnc_json *json);

// Each takes the next value if that is of its kind. An object's keys and values follow it.
// Returns how many pairs it has, or -1.
int nnc_json_object(nnc_json *json);
// NULL also if a C string cannot hold it.
const char *nnc_json_string(nnc_json *json);
// A list of at most `most` whole numbers, none negative. Returns how many there are, or -1.
int nnc_json_counts(nnc_json *json, int64_t *counts, int most);
bool nnc_json_null(nnc_json *json);
void nnc_json_skip(nnc_json *json);
