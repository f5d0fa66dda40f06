// A decoder's past: the inputs that come out again with the call's steps appended.
#pragma once

#include "frontend/onnx/importer.h"

// An axis of an input, under its name in the file.
typedef struct {
    const char *name;
    const Size *size;
} NamedAxis;

typedef LIST(NamedAxis) NamedAxisList;

// All by their names in the file, since they are found in one import and used in the next.
struct Past {
    StringList inputs, outputs, axes;
    StringList cache_axes;  // along which other data is appended to an input, given back or not
    StringList time_axes;   // of the appended steps, where those are one symbolic axis
    bool has_fixed_steps;   // somewhere they are not
    const char *read_apart; // an input that serves for more than to be appended to, or NULL
};

// From a finished import.
Past find_past(const Importer *importer, NamedAxisList axes);
bool is_listed(StringList names, const char *name);

// For --keep-past. Refuses a past that no stream can stand for.
void check_kept_past(Importer *importer);
// What a model that keeps its past no longer asks of the caller.
typedef enum { SUPPLIED_NOTHING, SUPPLIED_PAST, SUPPLIED_MASK, SUPPLIED_POSITIONS } Supplied;
Supplied supplied_for(const Importer *importer, const char *input);
Node *build_supplied(Importer *importer, Supplied supplied, Element element, Shape shape);
