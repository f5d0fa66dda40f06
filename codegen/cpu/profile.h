// What a library for `nnc bench --profile` has beyond an ordinary one: a timer for each kernel, and
// a measurement of the processor's peak. Its timers are shared, so it serves one instance.
#pragma once

#include "codegen/cpu/emit/routines.h"

// double[profile_timer_count]: each call adds to the timers of the kernels that it runs.
#define PROFILE_SECONDS_SYMBOL "nnc_profile_seconds"
// int: the threads that the latest call had.
#define PROFILE_THREADS_SYMBOL "nnc_profile_threads"
// The calling core's operations a second, in the model's precision, over about a millisecond.
#define PROFILE_PEAK_SYMBOL "nnc_profile_peak"
typedef double PeakFunction(void);

// The timers are in the order of the program's plans, and of the kernels in each.
size_t profile_timer_count(const Program *program);

// For an entry: before its first kernel, and after each.
void write_profile_start(Writer *writer);
void write_profile_lap(Writer *writer, const Program *program, const Kernel *kernel);

// Returns the name of a `void (double *operations)` that does nothing but multiply and add.
const char *emit_peak_loop(Routines *routines, const Processor *processor);
// Defines the symbols above. `peak_loop` names such a function, already declared.
void write_profile_definitions(Writer *writer, const Program *program, const char *peak_loop);
