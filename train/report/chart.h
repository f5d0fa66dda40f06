// Line charts over epochs and scatter plots, as inline SVG that the page's style sheet colours.
#pragma once

#include "support/list.h"
#include "support/writer.h"

#include <stdbool.h>

typedef struct {
    double x, y;
} ChartPoint;

typedef struct {
    const char *name; // also its CSS class
    LIST(ChartPoint) points;
} Series;

typedef struct {
    const char *title;
    Series series[2]; // either may be empty
    double marked;    // the epoch to mark as kept, or 0
    bool from_zero;   // otherwise the scale fits the points, and may be logarithmic
} Chart;

// Writes nothing if there are no points.
void chart_write(Writer *writer, const Chart *chart);
// Predictions (y) against the truth (x), on one scale. The texts are HTML.
void scatter_write(Writer *writer, const char *title, const char *subject, const Series *series);
