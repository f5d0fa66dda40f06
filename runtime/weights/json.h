// Walks a JSON text in order, trusting nothing in it.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    char *next; // strings are decoded where they are
} nnc_json;

// Whether the text, up to its first zero byte, is one JSON value. Only such a text may be walked.
bool nnc_json_open(nnc_json *json, char *text);

// Each of these takes the next value, and fails if that is of another kind.
// Returns how many pairs it has, or -1. Its keys and values are next.
int nnc_json_object(nnc_json *json);
// NULL also if a C string cannot hold it.
const char *nnc_json_string(nnc_json *json);
// A list of at most `most` whole numbers, none negative. Returns how many there are, or -1.
int nnc_json_counts(nnc_json *json, int64_t *counts, int most);
void nnc_json_skip(nnc_json *json);

// Takes the next value only if it is null.
bool nnc_json_null(nnc_json *json);
