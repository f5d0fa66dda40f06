// Does a product that the stand-in for cuBLAS has queued, with the checks that a kernel would face.
#include "tests/gpusim/driver/driver.h"
#include "tests/gpusim/machine/formats.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { A, B, C };

typedef enum { READING, WRITING } Use;

int64_t stored_rows(const Product *product, int matrix)
{
    const int64_t extents[][2] = {
        {product->m, product->k}, {product->k, product->n}, {product->m, product->n}};
    return extents[matrix][product->matrices[matrix].transposed];
}

static int64_t stored_columns(const Product *product, int matrix)
{
    const int64_t extents[][2] = {
        {product->k, product->m}, {product->n, product->k}, {product->n, product->m}};
    return extents[matrix][product->matrices[matrix].transposed];
}

static double round_to_digits(double value, int digits)
{
    int exponent;
    double fraction = frexp(value, &exponent);
    return isfinite(value) ? ldexp(nearbyint(ldexp(fraction, digits)), exponent - digits) : value;
}

// As much as the compute type allows cuBLAS to lose.
static double round_operand(const Product *product, double value)
{
    if (product->digits >= 24)
        return value;
    value = round_to_digits(value, product->digits);
    return fabs(value) > 65504 && !strcmp(product->arithmetic, "f16") ? value * INFINITY : value;
}

// Copies one matrix of the batch to or from `values`, which is column-major and not transposed.
static bool exchange(CUcontext context, const Product *product, int matrix, int64_t number, Use use,
                     double *values)
{
    ProductMatrix place = product->matrices[matrix];
    int64_t rows = stored_rows(product, matrix), columns = stored_columns(product, matrix);
    int bytes = place.narrow ? 2 : product->element_bytes;
    bool brain = !strcmp(product->arithmetic, "bf16");
    for (int64_t column = 0; column < columns && rows; column++) {
        uint64_t address = place.address + (number * place.stride + column * place.leading) * bytes;
        Allocation *allocation = heap_find(&driver.heap, address, rows * bytes);
        if (!allocation || allocation->device != context->device || address % bytes) {
            fail_context(context, CUDA_ERROR_ILLEGAL_ADDRESS,
                         "a matrix of cuBLAS is out of bounds or misaligned");
            return false;
        }
        unsigned char *data = allocation->data + (address - allocation->base);
        unsigned char *initialised = allocation->initialised + (address - allocation->base);
        history_note(use == WRITING ? &allocation->writes : &allocation->reads, &driver.heap,
                     address - allocation->base, rows * bytes);
        if (use == WRITING) {
            memset(initialised, 1, rows * bytes);
        } else if (!driver.settings.checks.allow_uninitialised &&
                   memchr(initialised, 0, rows * bytes)) {
            fail_context(context, CUDA_ERROR_LAUNCH_FAILED, "uninitialised read by cuBLAS");
            return false;
        }
        for (int64_t row = 0; row < rows; row++) {
            double *value =
                &values[place.transposed ? column + row * columns : row + column * rows];
            uint16_t *half = (uint16_t *)data + row;
            if (place.narrow && use == READING)
                *value = brain ? float_from_bf16(*half) : float_from_f16(*half);
            else if (place.narrow)
                *half = round_to_16_bits(*value, brain ? 7 : 10);
            else if (use == READING)
                *value = bytes == 8 ? ((double *)data)[row] : ((float *)data)[row];
            else if (bytes == 8)
                ((double *)data)[row] = *value;
            else
                ((float *)data)[row] = (float)*value;
            if (matrix != C)
                *value = round_operand(product, *value);
        }
    }
    return true;
}

// Where beta is 0, c is not read, and may hold anything.
static bool multiply_one(CUcontext context, const Product *product, int64_t number, double *a,
                         double *b, double *c)
{
    int64_t m = product->m, n = product->n, k = product->k;
    memset(c, 0, m * n * sizeof *c);
    if (!exchange(context, product, A, number, READING, a) ||
        !exchange(context, product, B, number, READING, b) ||
        (product->beta != 0 && !exchange(context, product, C, number, READING, c)))
        return false;
    for (int64_t column = 0; column < n; column++) {
        double *sums = c + column * m;
        for (int64_t row = 0; row < m; row++)
            sums[row] *= product->beta;
        for (int64_t depth = 0; depth < k; depth++) {
            double factor = product->alpha * b[depth + column * k];
#pragma omp simd
            for (int64_t row = 0; row < m; row++)
                sums[row] += a[row + depth * m] * factor;
        }
    }
    return exchange(context, product, C, number, WRITING, c);
}

void product_perform(CUcontext context, const Work *work)
{
    const Product *product = (const Product *)work->payload;
    if (product->workspace &&
        !heap_find(&driver.heap, product->workspace, product->workspace_bytes)) {
        fail_context(context, CUDA_ERROR_ILLEGAL_ADDRESS,
                     "the workspace of cuBLAS is not allocated");
        return;
    }
    int64_t m = product->m, n = product->n, k = product->k;
    double *values = must_allocate((m * k + k * n + m * n) * sizeof *values);
    for (int64_t number = 0; number < product->count; number++)
        if (!multiply_one(context, product, number, values, values + m * k, values + m * k + k * n))
            break;
    free(values);
    report_product(product, work->from_graph);
}
