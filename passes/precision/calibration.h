// What --calibrate learns from data. The model is compiled once for each stage, and the first two
// builds report through gauges.
#pragma once

#include "ir/tensor/module.h"

typedef enum {
    CALIBRATION_FINDS_RANGES,
    CALIBRATION_FINDS_ERRORS,
    CALIBRATION_DONE
} CalibrationStage;

// A layer's products with one weight, or an output.
typedef struct {
    const char *name, *weight; // `weight` is NULL for an output
    double least, greatest;    // of what it multiplies by the weight
    // Sums of squares: of its exact results, and of their errors if only it is quantized, and if
    // all the model is.
    double exact, own_error, error;
} Measured;

// An f32 result of each call, which is combined into `total`.
typedef struct {
    const char *variable;
    Combiner combiner;
    double *total;
} Gauge;

typedef struct Calibration {
    CalibrationStage stage;
    LIST(Measured *) measured;
    LIST(Gauge) gauges; // of the latest build
} Calibration;

// NULL if there is none.
Measured *find_measured(const Calibration *calibration, const char *name, const char *weight);
// In the first two stages, this takes the place of quantizing. The outputs stay exact.
void add_gauges(Module *module, Calibration *calibration);
