// Hands a kernel's large, plain matrix products to cuBLAS, where the cost model says that it pays.
#pragma once

#include "codegen/cuda/schedule.h"
#include "support/writer.h"

// `count` times, c (m × n) = a (m × k) × b (k × n).
typedef struct {
    const Size *m, *n, *k, *count;
    Matrix a, b, c;
    OperandFormat format;
} Product;

typedef LIST(Product) ProductList;

// Another way to run a kernel: the products, then the launches that do their epilogues in place,
// and the kernel's other parts.
typedef struct {
    ProductList products; // none if it never pays
    LaunchList launches;
    const Size *condition; // it pays where this is >= 0
} Delegation;

// `variants` are the kernel's own.
Delegation delegate_products(const Scheduler *scheduler, const Kernel *kernel,
                             VariantList variants);

// Without its launch.
double product_cycles(const Gpu *gpu, const Product *product, Scenario sizes);
Floor product_floor(const Gpu *gpu, const Product *product, Scenario sizes);
// "cuBLAS GEMM 2048×64×1024 in tf32"
const char *product_text(Arena *arena, const Product *product, Scenario sizes);
// The host's call.
void write_product(Writer *writer, const Product *product);
