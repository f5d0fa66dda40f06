// Chooses among the versions of a generated function, by what the processor can do.
#pragma once

#include "codegen/cpu/processor.h"
#include "support/writer.h"

// A function, and what it needs in order to run.
typedef struct {
    const char *name;
    const Processor *processor;
    unsigned extensions;
} Version;

typedef LIST(Version) VersionList;

// Defines a function of one pointer, which goes on to the first of its versions that can run.
// The last is not tested: the runtime has checked for its processor, and it needs no extension.
void write_dispatch(Writer *writer, const char *name, const char *type, const char *parameter,
                    VersionList versions);
