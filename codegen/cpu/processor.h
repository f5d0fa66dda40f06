// The instruction sets that the CPU back end writes for.
#pragma once

#include "ir/tensor/type.h"

typedef struct {
    const char *name;  // as --cpu takes it
    const char *label; // part of a C name
    int vector_bytes;
    int registers;           // vector registers that a microkernel may count on
    const char *flag;        // for the C compiler, or NULL
    const char *features[9]; // as __builtin_cpu_supports names them; ends with NULL
    unsigned extensions;     // that some such processors have: runtime/core/extensions.h
} Processor;

typedef LIST(const Processor *) ProcessorList;

// Reads names separated by commas into a list that starts with the widest. Returns what is wrong
// with them, or NULL.
const char *processors_parse(Arena *arena, const char *names, ProcessorList *processors);

// Those of this machine that `native` can use.
unsigned native_extensions(void);

static inline int processor_lanes(const Processor *processor, Element real)
{
    return processor->vector_bytes / element_bytes(real);
}
