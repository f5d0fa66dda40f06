// What the host does to run a kernel: which launches, on which GPUs and at which sizes.
#pragma once

#include "codegen/common/backend.h"
#include "codegen/cuda/families/blas.h"
#include "codegen/cuda/toolkit.h"

// Equal launches share one.
typedef struct {
    Launch launch; // the first of them
    const char *name;
    size_t number;        // in Code.kernel_names
    int oldest, newest;   // of the generations that launch it
    bool in_newest_route; // of some kernel
} DeviceFunction;

typedef LIST(DeviceFunction *) DeviceFunctionList;

typedef struct {
    Launch launch;
    DeviceFunction *function;
} DeviceCall;

typedef struct {
    const Size *condition; // see Variant
    ProductList products;  // for cuBLAS, which the branch then needs too; they come first
    LIST(DeviceCall) calls;
    // In the first kernel of a recurrence's step: its one call does the whole recurrence, if the
    // GPU has that many processors. See SlicedLoop.
    int slices;
    const Symbol *groups;
} Branch;

typedef LIST(Branch) BranchList;

// How a kernel runs on the GPUs of one generation and of later ones that have no route before it.
typedef struct {
    int generation;
    BranchList branches;
} Route;

typedef LIST(Route) RouteList;

typedef struct {
    bool optimize, blas;
    OperandFormat format;
    ArchList archs;
    ArchList generations; // of those, from the newest
    Tuning *tuning;
    Table routes; // kernel → RouteList *; a loop of the host has its first kernel's
} Routing;

// Adds the routes of the program's kernels. Returns the functions that they launch.
DeviceFunctionList route_program(Arena *arena, Routing *routing, const Program *program);
// Numbers the functions, and fills in their names and their source.
void write_device_code(Arena *arena, const Program *program, ArchList generations,
                       DeviceFunctionList functions, Code *code);
// The C code of the program's entries. `routes` maps each kernel to its RouteList.
Unit host_unit(Arena *arena, const Program *program, Table *routes);
// What the route does at the known sizes. `logs` are the assembler's. In a loop of the host,
// `first` is the route of the step's first kernel.
LaunchReport report_route(Arena *arena, const Gpu *gpu, const Kernel *kernel, const Route *route,
                          const Route *first, Scenario known, StringList logs);
