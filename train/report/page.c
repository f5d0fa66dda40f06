// The page of nnc report: headline figures, curves, and a table of the epochs.
#include "train/report/page.h"

#include "support/embedded.h"
#include "train/report/chart.h"
#include "train/report/html.h"
#include "train/report/members.h"
#include "train/report/truth.h"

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
    writer_append(writer, html_text(writer->arena, text));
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

static void write_figure(Writer *writer, const char *title, double value)
{
    if (isnan(value))
        return;
    writer_print(writer, "<div><dt>%s</dt><dd>", title);
    if (strstr(title, "accuracy"))
        writer_print(writer, "%.1f%%", 100 * value);
    else
        writer_print(writer, "%.*g", strstr(title, "loss") ? 4 : 10, value);
    writer_line(writer, "</dd></div>");
}

// Members that diverged have no loss.
static double mean_in(const json_t *members, const char *key)
{
    const json_t *losses = json_object_get(members, key);
    double sum = 0, count = 0;
    for (size_t i = 0; i < json_array_size(losses); i++) {
        sum += json_number_value(json_array_get(losses, i));
        count += json_is_number(json_array_get(losses, i));
    }
    return count > 0 ? sum / count : NAN;
}

// Each member keeps an epoch of its own, so no line of the log describes the weights kept.
static void write_member_figures(Writer *writer, const json_t *members)
{
    write_figure(writer, "Training loss", mean_in(members, "training_loss"));
    write_figure(writer, "Validation loss", mean_in(members, "validation_loss"));
    write_figure(writer, "Test loss", mean_in(members, "test_loss"));
}

static void write_test_metrics(Writer *writer, const json_t *ending)
{
    static const char prefix[] = "test_metric_";
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)ending, key, value)
    {
        if (strncmp(key, prefix, strlen(prefix)) == 0)
            writer_line(writer, "<div><dt>Test %s</dt><dd>%.4g</dd></div>",
                        html_text(writer->arena, key + strlen(prefix)), json_number_value(value));
    }
}

// The starting weights may be the ones kept, and have no line either.
static void write_figures(Writer *writer, const json_t *epochs, const json_t *ending)
{
    double kept = number_in(ending, "kept_epoch");
    const json_t *shown = isnan(kept) ? json_array_get(epochs, json_array_size(epochs) - 1) : NULL;
    for (size_t i = 0; i < json_array_size(epochs); i++)
        if (number_in(json_array_get(epochs, i), "epoch") == kept)
            shown = json_array_get(epochs, i);
    write_figure(writer, isnan(kept) ? "Latest epoch" : "Epoch kept",
                 isnan(kept) ? number_in(shown, "epoch") : kept);
    write_figure(writer, "Training loss", number_in(shown, "loss"));
    write_figure(writer, "Validation loss",
                 shown ? number_in(shown, "validation_loss")
                       : number_in(ending, "kept_validation_loss"));
    write_figure(writer, "Test loss", number_in(ending, "test_loss"));
    bool validated = json_object_get(shown, "validation_accuracy") != NULL;
    write_figure(writer, validated ? "Validation accuracy" : "Training accuracy",
                 number_in(shown, validated ? "validation_accuracy" : "accuracy"));
    write_figure(writer, "Test accuracy", number_in(ending, "test_accuracy"));
    write_test_metrics(writer, ending);
}

static void write_chart(Writer *writer, Chart chart, const char *key, const json_t *epochs)
{
    chart.series[0].name = "training";
    chart.series[1].name = "validation";
    const char *keys[] = {key, arena_format(writer->arena, "validation_%s", key)};
    for (size_t i = 0; i < json_array_size(epochs); i++) {
        const json_t *record = json_array_get(epochs, i);
        for (size_t s = 0; s < COUNT_OF(keys); s++) {
            ChartPoint point = {number_in(record, "epoch"), number_in(record, keys[s])};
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

// A title is written as it is, so only what could be a metric's name becomes one.
static void write_metric_charts(Writer *writer, const json_t *epochs, double kept_epoch)
{
    static const char prefix[] = "metric_";
    json_t *last = json_array_get(epochs, json_array_size(epochs) - 1);
    for (void *item = json_object_iter(last); item; item = json_object_iter_next(last, item)) {
        const char *key = json_object_iter_key(item);
        if (strncmp(key, prefix, strlen(prefix)) == 0 && !strpbrk(key, "&<>'\""))
            write_chart(writer, (Chart){key + strlen(prefix), .marked = kept_epoch}, key, epochs);
    }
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
    const json_t *members = json_object_get(ending, "members");
    writer_line(writer, "<dl>");
    if (members)
        write_member_figures(writer, members);
    else
        write_figures(writer, epochs, ending);
    writer_line(writer, "</dl>");
    double kept_epoch = number_in(ending, "kept_epoch");
    writer_line(writer, "<main>");
    write_chart(writer, (Chart){"Loss", .marked = kept_epoch}, "loss", epochs);
    write_chart(writer, (Chart){"Accuracy", .marked = kept_epoch}, "accuracy", epochs);
    write_metric_charts(writer, epochs, kept_epoch);
    write_chart(writer, (Chart){"Learning rate", .from_zero = true}, "learning_rate", epochs);
    write_chart(writer, (Chart){"Seconds an epoch", .from_zero = true}, "seconds", epochs);
    writer_line(writer, "</main>");
    truth_write(writer, ending);
    members_write(writer, members);
    write_table(writer, epochs);
    writer_line(writer, "</html>");
}
