// Line charts over epochs, and scatter plots.
#include "train/report/chart.h"

#include <math.h>

enum { WIDTH = 480, HEIGHT = 290, LEFT = 56, RIGHT = 464, TOP = 18, BOTTOM = 246 };
enum { MOST_DOTS = 120 }; // beyond this they would merge

// Values from `low` to `high` (their logarithms, if logarithmic) lie from pixel `from` to `to`.
typedef struct {
    double low, high, step;
    double from, to;
    bool logarithmic;
} Scale;

static double locate(const Scale *scale, double value)
{
    double fraction =
        ((scale->logarithmic ? log10(value) : value) - scale->low) / (scale->high - scale->low);
    return scale->from + fraction * (scale->to - scale->from);
}

// 1, 2 or 5 times a power of ten, for about five intervals.
static double round_step(double range)
{
    double power = pow(10, floor(log10(range / 5))), leading = range / 5 / power;
    return power * (leading < 1.5 ? 1 : leading < 3.5 ? 2 : leading < 7.5 ? 5 : 10);
}

static Scale epoch_scale(double low, double high)
{
    Scale scale = {.low = low, .high = fmax(high, low + 1), .from = LEFT, .to = RIGHT};
    scale.step = fmax(1, round_step(scale.high - scale.low));
    return scale;
}

static Scale value_scale(double low, double high)
{
    Scale scale = {.from = BOTTOM, .to = TOP, .logarithmic = low > 0 && high / low > 100};
    if (scale.logarithmic) {
        low = log10(low);
        high = log10(high);
    } else if (high - low <= 1e-6 * fabs(high)) {
        double margin = high == 0 ? 1 : fabs(high) / 2;
        low -= margin;
        high += margin;
    }
    scale.step = scale.logarithmic ? fmax(1, round_step(high - low)) : round_step(high - low);
    scale.low = floor(low / scale.step + 1e-6) * scale.step;
    scale.high = ceil(high / scale.step - 1e-6) * scale.step;
    return scale;
}

static double tick(const Scale *scale, int number)
{
    return (ceil(scale->low / scale->step - 1e-6) + number) * scale->step + 0.0; // not -0
}

static bool has_tick(const Scale *scale, int number)
{
    return number < 20 && tick(scale, number) <= scale->high + 1e-6 * scale->step;
}

static void write_axes(Writer *writer, const Scale *x, const Scale *y, const char *x_title)
{
    for (int i = 0; has_tick(y, i); i++) {
        double value = y->logarithmic ? pow(10, tick(y, i)) : tick(y, i), at = locate(y, value);
        writer_line(writer, "<path class='grid' d='M%d %.1fH%d'/>", LEFT, at, RIGHT);
        writer_line(writer, "<text x='%d' y='%.1f' text-anchor='end'>%.6g</text>", LEFT - 8, at + 4,
                    value);
    }
    for (int i = 0; has_tick(x, i); i++) {
        double value = x->logarithmic ? pow(10, tick(x, i)) : tick(x, i);
        writer_line(writer, "<text x='%.1f' y='%d' text-anchor='middle'>%.10g</text>",
                    locate(x, value), BOTTOM + 18, value);
    }
    writer_line(writer, "<text x='%d' y='%d' text-anchor='middle'>%s</text>", (LEFT + RIGHT) / 2,
                HEIGHT - 6, x_title);
}

static void write_series(Writer *writer, const Series *series, const Scale *x, const Scale *y)
{
    writer_print(writer, "<g class='%s'><polyline points='", series->name);
    FOR_EACH (point, series->points)
        writer_print(writer, "%.1f,%.1f ", locate(x, point.x), locate(y, point.y));
    writer_line(writer, "'/>");
    if (series->points.count <= MOST_DOTS)
        FOR_EACH (point, series->points)
            writer_line(
                writer,
                "<circle cx='%.1f' cy='%.1f' r='2'><title>epoch %.0f: %.6g</title></circle>",
                locate(x, point.x), locate(y, point.y), point.x, point.y);
    writer_line(writer, "</g>");
}

static void write_caption(Writer *writer, const Chart *chart, bool logarithmic)
{
    writer_print(writer, "<figcaption><b>%s</b>%s", chart->title,
                 logarithmic ? "<span>logarithmic</span>" : "");
    if (chart->series[1].points.count > 0)
        for (size_t i = 0; i < COUNT_OF(chart->series); i++)
            writer_print(writer, "<span class='key %s'>%s</span>", chart->series[i].name,
                         chart->series[i].name);
    writer_line(writer, "</figcaption>");
}

void chart_write(Writer *writer, const Chart *chart)
{
    ChartPoint low = {INFINITY, INFINITY}, high = {-INFINITY, -INFINITY};
    for (size_t i = 0; i < COUNT_OF(chart->series); i++) {
        FOR_EACH (point, chart->series[i].points) {
            low = (ChartPoint){fmin(low.x, point.x), fmin(low.y, point.y)};
            high = (ChartPoint){fmax(high.x, point.x), fmax(high.y, point.y)};
        }
    }
    if (low.x > high.x)
        return;
    Scale x = epoch_scale(low.x, high.x),
          y = value_scale(chart->from_zero ? fmin(0, low.y) : low.y, high.y);
    writer_line(writer, "<figure>");
    write_caption(writer, chart, y.logarithmic);
    writer_line(writer, "<svg viewBox='0 0 %d %d' role='img' aria-label='%s by epoch'>", WIDTH,
                HEIGHT, chart->title);
    write_axes(writer, &x, &y, "epoch");
    if (chart->marked >= low.x && chart->marked <= high.x) {
        double at = locate(&x, chart->marked);
        writer_line(writer, "<path class='mark' d='M%.1f %dV%d'/>", at, TOP, BOTTOM);
        writer_line(writer, "<text x='%.1f' y='%d' text-anchor='end'>kept</text>", at - 5,
                    (TOP + BOTTOM) / 2 - 8);
    }
    for (size_t i = 0; i < COUNT_OF(chart->series); i++)
        if (chart->series[i].points.count > 0)
            write_series(writer, &chart->series[i], &x, &y);
    writer_line(writer, "</svg>\n</figure>");
}

void scatter_write(Writer *writer, const char *title, const char *subject, const Series *series)
{
    double low = INFINITY, high = -INFINITY;
    FOR_EACH (point, series->points) {
        low = fmin(low, fmin(point.x, point.y));
        high = fmax(high, fmax(point.x, point.y));
    }
    if (low > high)
        return;
    Scale y = value_scale(low, high), x = y;
    x.from = LEFT;
    x.to = RIGHT;
    writer_line(writer, "<figure class='scatter'><figcaption><b>%s</b><span>%s</span></figcaption>",
                title, subject);
    writer_line(writer, "<svg viewBox='0 0 %d %d' role='img' aria-label='%s against the truth'>",
                WIDTH, HEIGHT, title);
    write_axes(writer, &x, &y, "truth");
    writer_line(writer, "<path class='mark' d='M%d %dL%d %d'/>\n<g class='%s'>", LEFT, BOTTOM,
                RIGHT, TOP, series->name);
    FOR_EACH (point, series->points)
        writer_line(writer,
                    "<circle cx='%.1f' cy='%.1f' r='2.5'><title>%.5g for %.5g</title></circle>",
                    locate(&x, point.x), locate(&y, point.y), point.y, point.x);
    writer_line(writer, "</g></svg>\n</figure>");
}
