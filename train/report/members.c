// Histograms and quantiles of the members' final losses and epochs, and why they stopped.
#include "train/report/members.h"

#include "support/list.h"
#include "train/ensemble/spread.h"

#include <math.h>
#include <stdbool.h>

enum { BINS = 24, BIN_WIDTH = 20, HEIGHT = 120, MARGIN = 20 };

static const struct {
    const char *key, *title, *series;
} figures[] = {
    {"training_loss", "Training loss", "training"},
    {"validation_loss", "Validation loss", "validation"},
    {"test_loss", "Test loss", "validation"},
    {"epochs", "Epochs", "training"},
};

static const struct {
    const char *key, *phrase;
} ends[] = {
    {"epochs", "ran all the epochs"},
    {"validation", "stopped on the validation loss"},
    {"gradient", "reached the least gradient"},
    {"damping", "reached the most damping"},
    {"diverged", "diverged"},
    {"interrupted", "were interrupted"},
};

// A sweep's losses span decades, and then the bins are even in their logarithm.
static void write_histogram(Writer *writer, size_t figure, const Spread *spread)
{
    double least = spread_quantile(spread, 0), most = spread_quantile(spread, 1);
    bool logarithmic = least > 0 && most > 30 * least;
    int counts[BINS] = {0}, tallest = 1;
    for (size_t i = 0; i < spread->count; i++) {
        double value = spread->values[i];
        double place =
            logarithmic ? log(value / least) / log(most / least) : (value - least) / (most - least);
        int count = ++counts[(int)fmin(BINS - 1, isfinite(place) ? BINS * place : 0)];
        tallest = count > tallest ? count : tallest;
    }
    writer_line(writer,
                "<figure><figcaption><b>%s of the members</b><span>%s</span></figcaption>\n"
                "<svg viewBox='0 0 %d %d' class='%s'>",
                figures[figure].title, logarithmic ? "log scale" : "", BINS * BIN_WIDTH,
                HEIGHT + MARGIN, figures[figure].series);
    for (int bin = 0; bin < BINS; bin++) {
        double height = ceil((double)HEIGHT * counts[bin] / tallest);
        if (counts[bin])
            writer_line(writer,
                        "<rect x='%d' y='%.0f' width='%d' height='%.0f'><title>%d</title></rect>",
                        bin * BIN_WIDTH, HEIGHT - height, BIN_WIDTH - 2, height, counts[bin]);
    }
    writer_line(writer,
                "<text y='%d'>%.4g</text><text x='%d' y='%d' text-anchor='end'>%.4g</text>\n"
                "</svg></figure>",
                HEIGHT + MARGIN - 4, least, BINS * BIN_WIDTH, HEIGHT + MARGIN - 4, most);
}

static void write_quantiles(Writer *writer, const Spread *spreads)
{
    writer_line(writer,
                "<details open><summary>Spread</summary>\n<table>\n<tr><th></th>"
                "<th>Least</th><th>25%%</th><th>Median</th><th>75%%</th><th>Most</th></tr>");
    for (size_t i = 0; i < COUNT_OF(figures); i++) {
        if (!spreads[i].count)
            continue;
        writer_print(writer, "<tr><th>%s</th>", figures[i].title);
        for (int quarter = 0; quarter <= 4; quarter++)
            writer_print(writer, "<td>%.4g</td>", spread_quantile(&spreads[i], quarter / 4.0));
        writer_line(writer, "</tr>");
    }
    writer_line(writer, "</table>\n</details>");
}

void members_write(Writer *writer, const json_t *members)
{
    if (!json_is_object(members))
        return;
    writer_print(writer,
                 "<h2>%lld members</h2>\n<p>The figures at the top are their mean with "
                 "the weights kept, and the curves their mean at each epoch",
                 (long long)json_integer_value(json_object_get(members, "count")));
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        const json_t *count = json_object_get(json_object_get(members, "stopped"), ends[i].key);
        if (count)
            writer_print(writer, "; %lld %s", (long long)json_integer_value(count), ends[i].phrase);
    }
    writer_line(writer, ".</p>\n<main>");
    Spread spreads[COUNT_OF(figures)];
    for (size_t i = 0; i < COUNT_OF(figures); i++) {
        spreads[i] = spread_of(writer->arena, json_object_get(members, figures[i].key));
        if (spreads[i].count)
            write_histogram(writer, i, &spreads[i]);
    }
    writer_line(writer, "</main>");
    write_quantiles(writer, spreads);
}
