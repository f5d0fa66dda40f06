// Checks a path before the work that will write it.
#pragma once

#include "driver/context.h"

// What is written: its name in messages, and the extensions that it goes by, between spaces.
typedef struct {
    const char *name, *extensions;
} Format;

static const Format weights_format = {"safetensors weights", ".safetensors"};

// Whether `path` can be written, without destroying a file that the command line names to read.
bool check_output(Context *context, const char *path);
// The same, and whether its extension is free of another format's meaning.
bool check_output_as(Context *context, const char *path, Format format);
