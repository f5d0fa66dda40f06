#include "train/report/truth.h"

#include "train/report/chart.h"
#include "train/report/html.h"

#include <math.h>

static const char *text_in(const json_t *record, const char *key)
{
    const char *text = json_string_value(json_object_get(record, key));
    return text ? text : "";
}

// "probs against label, on the test samples"
static const char *subject_of(Arena *arena, const json_t *comparison)
{
    return arena_format(arena, "%s against %s, on the %s samples", text_in(comparison, "output"),
                        text_in(comparison, "target"), text_in(comparison, "samples"));
}

// ---- Classes ----

static double count_at(const json_t *counts, size_t truth, size_t predicted)
{
    return fmax(0, json_number_value(json_array_get(json_array_get(counts, truth), predicted)));
}

static void write_class(Writer *writer, const json_t *classes, size_t number, const char *scope)
{
    const char *name = json_string_value(json_array_get(classes, number));
    const char *text = html_text(writer->arena, name ? name : "");
    writer_print(writer, "<th scope='%s' title='%s'><span>%s</span></th>", scope, text, text);
}

static void write_share(Writer *writer, double part, double whole)
{
    if (whole > 0)
        writer_print(writer, "<td class='share'>%.1f%%</td>", 100 * part / whole);
    else
        writer_append(writer, "<td class='share'></td>");
}

// A cell's shade is its share of the row. The root lets a few mistakes show.
static void write_row(Writer *writer, const json_t *counts, size_t truth)
{
    size_t classes = json_array_size(counts);
    double total = 0;
    for (size_t predicted = 0; predicted < classes; predicted++)
        total += count_at(counts, truth, predicted);
    for (size_t predicted = 0; predicted < classes; predicted++) {
        double count = count_at(counts, truth, predicted);
        if (count > 0)
            writer_print(writer, "<td class='%s' style='--shade:%.2f'>%.0f</td>",
                         predicted == truth ? "training" : "validation", sqrt(count / total),
                         count);
        else
            writer_append(writer, "<td></td>");
    }
    write_share(writer, count_at(counts, truth, truth), total);
}

static void write_confusion(Writer *writer, const json_t *confusion)
{
    enum { LONGEST_UPRIGHT_NAME = 4 };
    const json_t *names = json_object_get(confusion, "classes");
    const json_t *counts = json_object_get(confusion, "counts");
    size_t classes = json_array_size(counts);
    bool turned = false;
    for (size_t i = 0; i < classes; i++) {
        if (json_array_size(json_array_get(counts, i)) != classes)
            return;
        turned |=
            classes > 5 && json_string_length(json_array_get(names, i)) > LONGEST_UPRIGHT_NAME;
    }
    writer_line(writer,
                "<figure class='confusion%s'><figcaption><b>Confusion matrix</b><span>%s</span>"
                "</figcaption>",
                turned ? " turned" : "",
                html_text(writer->arena, subject_of(writer->arena, confusion)));
    writer_print(writer, "<div><table>\n<tr><td class='share'>truth ↓ predicted →</td>");
    for (size_t predicted = 0; predicted < classes; predicted++)
        write_class(writer, names, predicted, "col");
    writer_line(writer, "<td class='share'>recall</td></tr>");
    for (size_t truth = 0; truth < classes; truth++) {
        writer_append(writer, "<tr>");
        write_class(writer, names, truth, "row");
        write_row(writer, counts, truth);
        writer_line(writer, "</tr>");
    }
    writer_append(writer, "<tr><td class='share'>precision</td>");
    for (size_t predicted = 0; predicted < classes; predicted++) {
        double total = 0;
        for (size_t truth = 0; truth < classes; truth++)
            total += count_at(counts, truth, predicted);
        write_share(writer, count_at(counts, predicted, predicted), total);
    }
    writer_line(writer, "</tr>\n</table></div></figure>");
}

// ---- Numbers ----

static void write_predictions(Writer *writer, const json_t *predictions)
{
    Arena *arena = writer->arena;
    const json_t *features = json_object_get(predictions, "points");
    writer_line(writer, "<main>");
    for (size_t feature = 0; feature < json_array_size(features); feature++) {
        const json_t *points = json_array_get(features, feature);
        Series series = {.name = "training"};
        for (size_t i = 0; i < json_array_size(points); i++) {
            const json_t *point = json_array_get(points, i);
            LIST_PUSH(arena, series.points,
                      (ChartPoint){json_number_value(json_array_get(point, 0)),
                                   json_number_value(json_array_get(point, 1))});
        }
        const char *title = json_array_size(features) == 1
                                ? "Predictions"
                                : arena_format(arena, "Predictions of feature %zu", feature + 1);
        scatter_write(writer, title, html_text(arena, subject_of(arena, predictions)), &series);
    }
    writer_line(writer, "</main>");
}

void truth_write(Writer *writer, const json_t *ending)
{
    const json_t *confusion = json_object_get(ending, "confusion");
    const json_t *predictions = json_object_get(ending, "predictions");
    if (confusion)
        write_confusion(writer, confusion);
    if (predictions)
        write_predictions(writer, predictions);
}
