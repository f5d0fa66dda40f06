// The page of nnc report: headline figures, curves, and a table of the epochs.
#include "train/report/page.h"

#include "support/embedded.h"
#include "train/report/chart.h"
#include "train/report/members.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

extern const EmbeddedFile report_style[];

static const struct {
    const char *key, *title;
} columns[] = {
    {"epoch", "Epoch"},
    {"step", "Step"},
    {"loss", "Loss"},
    {"accuracy", "Accuracy"},
    {"validation_loss", "Validation loss"},
    {"validation_accuracy", "Validation accuracy"},
    {"learning_rate", "Learning rate"},
    {"seconds", "Seconds"},
};

static const struct {
    const char *reason, *sentence;
} endings[] = {
    {"epochs", "It ran all its epochs."},
    {"patience", "It stopped early, when the validation loss no longer fell."},
    {"converged", "It stopped early, when no step could lower the loss any more."},
    {"interrupted", "It was interrupted."},
    {"diverged", "It stopped when the loss was no longer finite."},
};

// NaN if the record has no such number.
static double number_in(const json_t *record, const char *key)
{
    const json_t *value = json_object_get(record, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static void write_text(Writer *writer, const char *text)
{
    for (; *text; text++) {
        if (strchr("&<>'\"", *text))
            writer_print(writer, "&#%d;", *text);
        else
            writer_print(writer, "%c", *text);
    }
}

static void write_summary(Writer *writer, const json_t *epochs, const json_t *ending)
{
    double seconds = 0;
    for (size_t i = 0; i < json_array_size(epochs); i++)
        seconds += fmax(0, number_in(json_array_get(epochs, i), "seconds"));
    writer_print(writer, "<p>%zu epoch%s in %.*f s", json_array_size(epochs),
                 json_array_size(epochs) == 1 ? "" : "s", seconds < 100 ? 2 : 0, seconds);
    const char *device = json_string_value(json_object_get(ending, "device"));
    if (device) {
        writer_append(writer, " on ");
        write_text(writer, device);
    }
    const char *reason = json_string_value(json_object_get(ending, "stopped"));
    const char *sentence = "The run has not ended.";
    for (size_t i = 0; reason && i < COUNT_OF(endings); i++)
        if (strcmp(reason, endings[i].reason) == 0)
            sentence = endings[i].sentence;
    writer_line(writer, ". %s</p>", sentence);
}

static void write_figure(Writer *writer, const char *title, const json_t *record, const char *key)
{
    double value = number_in(record, key);
    if (isnan(value))
        return;
    writer_print(writer, "<div><dt>%s</dt><dd>", title);
    if (strstr(key, "accuracy"))
        writer_print(writer, "%.1f%%", 100 * value);
    else
        writer_print(writer, "%.*g", strcmp(key, "epoch") == 0 ? 10 : 4, value);
    writer_line(writer, "</dd></div>");
}

static void write_figures(Writer *writer, const json_t *epochs, const json_t *ending)
{
    const json_t *shown = json_array_get(epochs, json_array_size(epochs) - 1);
    for (size_t i = 0; i < json_array_size(epochs); i++)
        if (number_in(json_array_get(epochs, i), "epoch") == number_in(ending, "kept_epoch"))
            shown = json_array_get(epochs, i);
    writer_line(writer, "<dl>");
    write_figure(writer, number_in(ending, "kept_epoch") > 0 ? "Epoch kept" : "Latest epoch", shown,
                 "epoch");
    write_figure(writer, "Training loss", shown, "loss");
    write_figure(writer, "Validation loss", shown, "validation_loss");
    write_figure(writer, "Test loss", ending, "test_loss");
    bool validated = json_object_get(shown, "validation_accuracy") != NULL;
    write_figure(writer, validated ? "Validation accuracy" : "Training accuracy", shown,
                 validated ? "validation_accuracy" : "accuracy");
    write_figure(writer, "Test accuracy", ending, "test_accuracy");
    writer_line(writer, "</dl>");
}

static void write_chart(Writer *writer, Chart chart, const char *key, const json_t *epochs)
{
    chart.series[0].name = "training";
    chart.series[1].name = "validation";
    const char *keys[] = {key, arena_format(writer->arena, "validation_%s", key)};
    for (size_t i = 0; i < json_array_size(epochs); i++) {
        const json_t *record = json_array_get(epochs, i);
        for (size_t s = 0; s < COUNT_OF(keys); s++) {
            Point point = {number_in(record, "epoch"), number_in(record, keys[s])};
            if (!isnan(point.y))
                LIST_PUSH(writer->arena, chart.series[s].points, point);
        }
    }
    if (chart.series[1].points.count == 0)
        chart.marked = 0; // without validation, the latest is kept
    chart_write(writer, &chart);
}

static void write_table(Writer *writer, const json_t *epochs)
{
    const json_t *first = json_array_get(epochs, 0);
    writer_print(writer, "<details><summary>Every epoch</summary>\n<table>\n<tr>");
    for (size_t c = 0; c < COUNT_OF(columns); c++)
        if (json_object_get(first, columns[c].key))
            writer_print(writer, "<th>%s</th>", columns[c].title);
    for (size_t i = 0; i < json_array_size(epochs); i++) {
        writer_print(writer, "</tr>\n<tr>");
        for (size_t c = 0; c < COUNT_OF(columns); c++) {
            double value = number_in(json_array_get(epochs, i), columns[c].key);
            if (json_object_get(first, columns[c].key))
                writer_print(writer, "<td>%.*g</td>", value == floor(value) ? 12 : 4, value);
        }
    }
    writer_line(writer, "</tr>\n</table>\n</details>");
}

void page_write(Writer *writer, const char *title, const json_t *epochs, const json_t *ending)
{
    writer_append(writer, "<!DOCTYPE html>\n<html lang='en'>\n<meta charset='utf-8'>\n"
                          "<meta name='viewport' content='width=device-width'>\n<title>");
    write_text(writer, title);
    writer_print(writer, ": training</title>\n<style>\n%s</style>\n<h1>", report_style[0].text);
    write_text(writer, title);
    writer_line(writer, "</h1>");
    write_summary(writer, epochs, ending);
    write_figures(writer, epochs, ending);
    double kept_epoch = number_in(ending, "kept_epoch");
    writer_line(writer, "<main>");
    write_chart(writer, (Chart){"Loss", .marked = kept_epoch}, "loss", epochs);
    write_chart(writer, (Chart){"Accuracy", .marked = kept_epoch}, "accuracy", epochs);
    write_chart(writer, (Chart){"Learning rate", .from_zero = true}, "learning_rate", epochs);
    write_chart(writer, (Chart){"Seconds an epoch", .from_zero = true}, "seconds", epochs);
    writer_line(writer, "</main>");
    members_write(writer, json_object_get(ending, "members"));
    write_table(writer, epochs);
    writer_line(writer, "</html>");
}
