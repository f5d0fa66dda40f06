// What the host does to run a kernel: which launches, on which GPUs and at which sizes.
#pragma once

#include "codegen/common/backend.h"
#include "codegen/cuda/families/blas.h"

// A launch, and the device function that does it. Equal launches share a function.
typedef struct {
    Launch launch;
    size_t number; // in Code.kernel_names
    const char *name;
} Call;

typedef struct {
    const Size *condition; // see Variant
    ProductList products;  // for cuBLAS, which the branch then needs too; they come first
    LIST(Call) calls;
} Branch;

typedef LIST(Branch) BranchList;

// How a kernel runs on the GPUs of one generation and of later ones that have no route before it.
typedef struct {
    int generation;
    BranchList branches;
} Route;

typedef LIST(Route) RouteList;

// The C code of the program's entries. `routes` maps each kernel to its RouteList.
Unit host_unit(Arena *arena, const Program *program, Table *routes);
